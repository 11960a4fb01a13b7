"""What a retune found, whether or not it made a proposal."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Errors:
    ham: int  # messages judged
    spam: int
    false_positives: int
    false_negatives: int

    def cost(self, ham_cost: float) -> float:
        return ham_cost * self.false_positives + self.false_negatives


@dataclass(frozen=True)
class Guard:
    name: str
    passed: bool
    detail: str  # a sentence for the admin


@dataclass(frozen=True)
class OperatingPoint:
    """A point of the trade-off front: what `--ham-cost` with this value does on held-out mail."""

    ham_cost: float
    errors: Errors


@dataclass(frozen=True)
class Trial:
    """One score set, judged on held-out mail."""

    score_set: int
    stock: Errors
    live: Errors
    proposed: Errors
    front: tuple[OperatingPoint, ...]
    guards: tuple[Guard, ...]

    @property
    def passed(self) -> bool:
        return all(guard.passed for guard in self.guards)


@dataclass(frozen=True)
class Outcome:
    created: int
    algorithm: str
    ham_cost: float
    ham: int  # labelled messages used
    spam: int
    trials: tuple[Trial, ...]  # the site's score set first
    reason: str | None  # why there is no proposal
    advice: tuple[str, ...] = ()
