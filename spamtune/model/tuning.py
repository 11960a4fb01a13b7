"""What spamtune changes in a configuration: names and numbers only."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field

from spamtune.model.mail import Label
from spamtune.model.rules import RuleSet, Scores

GENERATED_PREFIX = "SPAMTUNE_"
SCORE_DECIMALS = 3
SMALLEST_SCORE = 0.001  # zero would switch a rule off
SCORE_LIMIT = 6.0  # no tuned score is larger in either direction; larger ones are policy
_LONGEST_NAME = 40  # lint warns of longer ones


@dataclass(frozen=True, slots=True)
class BayesBand:
    """Hits once where `low < probability <= high`. The edges have at most six decimals."""

    low: float
    high: float

    @property
    def name(self) -> str:
        low, high = (f"{round(edge * 1e6):07d}" for edge in (self.low, self.high))
        return f"{GENERATED_PREFIX}BAYES_{low}_{high}"


@dataclass(frozen=True, slots=True)
class Conjunction:
    """Hits once where all of `terms` hit. Without negation, it falls silent if a term is gone."""

    terms: tuple[str, ...]

    @property
    def name(self) -> str:
        digest = hashlib.sha256(" ".join(self.terms).encode()).hexdigest()[:4].upper()
        stem = GENERATED_PREFIX + "_".join(term.strip("_").upper() for term in self.terms)
        return f"{stem[: _LONGEST_NAME - 5]}_{digest}"


@dataclass(frozen=True, slots=True)
class Tally:
    """Hits once where the weights of the terms that hit add up to `least`.

    A few tallies over the same terms score many signs of good mail, yet cap what all of them
    can earn together. Weights are positive, so a term that is gone only makes it hit less.
    """

    terms: tuple[str, ...]
    weights: tuple[int, ...]
    least: int

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr((self.terms, self.weights)).encode()).hexdigest()[:6].upper()
        return f"{GENERATED_PREFIX}GOOD_SIGNS_{self.least}_{digest}"


GeneratedRule = BayesBand | Conjunction | Tally


@dataclass(frozen=True)
class Tuning:
    """The difference from the baseline. `scores` also holds each generated rule's, by name."""

    required_score: float
    scores: Mapping[str, Scores] = field(default_factory=dict)
    generated: tuple[GeneratedRule, ...] = ()


@dataclass(frozen=True)
class SiteRules:
    baseline: RuleSet  # everything but spamtune's block: the "stock" scores
    live: Tuning  # what the block adds, as it is in force

    @classmethod
    def untuned(cls, baseline: RuleSet) -> "SiteRules":
        return cls(baseline, Tuning(baseline.required_score))


@dataclass(frozen=True)
class Proposal:
    tuning: Tuning  # the whole new block
    fingerprint: str  # of the baseline that it was fitted to
    score_sets: tuple[int, ...]  # the sets that it was proven on
    created: int
    # Messages that production's Bayes must have learned for the scores to hold.
    teach: Mapping[str, Label] = field(default_factory=dict)
