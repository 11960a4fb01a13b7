"""Words and figures that `compare` and `evaluate` share."""

from spamtune.evidence.gather import Gathered


def evidence_notes(gathered: Gathered) -> list[str]:
    missing = [f"Only the local rules count here: {gathered.missing}."] if gathered.missing else []
    return [*gathered.notes, *missing]


def figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)
