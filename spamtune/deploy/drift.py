"""How the live scores do on mail labelled since they were applied, beside the previous ones."""

from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spamtune.config import Config
from spamtune.deploy import history
from spamtune.deploy.history import Entry
from spamtune.evidence.gather import Evidence
from spamtune.model import Basis, Drift, Errors, Label, Tuning
from spamtune.scoring.matrix import HitMatrix, Mask
from spamtune.scoring.totals import margins
from spamtune.store.results import save_drift


class _Judged(NamedTuple):
    is_spam: bool
    group: int | str  # equal for near-duplicates
    live_is_wrong: bool
    previous_is_wrong: bool


def update_drift(config: Config, evidence: Evidence, weighed: HitMatrix | None = None) -> None:
    """Measure and save the drift of the apply that is in force, if one is.

    Users correct only the live scores' mistakes, so corrections alone would always favour the
    previous ones. The weak labels that the tuner has `weighed` and is sure of count too.
    """
    entries = history.entries(config)
    applied = history.in_force(entries)
    sure = weighed.take(np.flatnonzero(weighed.beliefs == 1)) if applied and weighed else None
    believed = dict(zip(sure.keys, sure.is_spam.tolist(), strict=True)) if sure else {}
    judged = list(_judged(evidence, applied, entries, believed)) if applied else []
    drift = _drift(applied, judged) if applied else None
    save_drift(config.state_dir, drift)


def _judged(
    evidence: Evidence, applied: Entry, entries: Sequence[Entry], believed: Mapping[str, bool]
) -> Iterator[_Judged]:
    """The verdict really given stands for the scores that gave it; the other is worked out."""
    site = evidence.site
    previous = applied.before or Tuning(site.stock_rules.required_score)
    predicted: dict[str, tuple[bool | None, bool | None, int | str]] = {}
    for part in evidence.as_scanned():
        flagged = (margins(part, site.stock_rules, each) >= 0 for each in (site.live, previous))
        predicted |= dict(zip(part.keys, zip(*flagged, part.duplicates, strict=True), strict=True))
    times = [entry.time for entry in entries]
    periods = [entries[0].before, *(entry.after for entry in entries)]
    was_live = [tuning == applied.after for tuning in periods]
    was_previous = [tuning == applied.before for tuning in periods]

    for message in evidence.labelled:
        if message.labelled <= applied.time:
            continue
        verdict = evidence.verdicts[message.key]
        given, period = verdict.flagged, bisect(times, verdict.time)
        now, before, group = predicted.get(message.key, (None, None, message.key))
        if given is not None and was_live[period]:
            now, before = given, given if now == before else before
        elif given is not None and was_previous[period]:
            now, before = given if now == before else now, given
        if now is None:
            continue
        is_spam = message.label is Label.SPAM
        # Mail that lies where the filter put it only repeats that verdict, right or wrong.
        is_sure = message.basis is not Basis.PLACED or is_spam != (now if given is None else given)
        if not is_sure and message.key in believed:
            is_spam, is_sure = believed[message.key], True
        yield _Judged(is_spam, group, is_sure and now != is_spam, is_sure and before != is_spam)


def _drift(applied: Entry, judged: Sequence[_Judged]) -> Drift:
    is_spam = np.array([each.is_spam for each in judged], bool)
    wrong_now = np.array([each.live_is_wrong for each in judged], bool)
    wrong_before = np.array([each.previous_is_wrong for each in judged], bool)

    def errors(wrong: Mask, groups: np.ndarray) -> Errors:
        ham, spam = ~is_spam, is_spam
        return Errors(*(len(set(groups[rows])) for rows in (ham, spam, wrong & ham, wrong & spam)))

    each_message, groups = np.arange(len(judged)), np.array([each.group for each in judged], object)
    return Drift(
        applied.number,
        live=errors(wrong_now, each_message),
        previous=errors(wrong_before, each_message),
        only_live=errors(wrong_now & ~wrong_before, groups),
        only_previous=errors(wrong_before & ~wrong_now, groups),
    )
