"""Each rule's stock, live and proposed score, side by side."""

from collections.abc import Sequence
from dataclasses import dataclass

from scipy.sparse import csr_array, hstack

from spamtune.deploy.render import describe
from spamtune.deploy.site import changes_only
from spamtune.model.evidence import HitMatrix
from spamtune.model.tuning import SiteRules, Tuning
from spamtune.verdict.scoring import generated_hits

BLOCK = "spamtune's block"


@dataclass(frozen=True)
class RuleScores:
    """A score is None where the rule does not exist, or has no score of its own."""

    name: str
    description: str
    stock: float | None
    live: float | None
    proposed: float | None
    file: str  # that sets the live score, or else defines the rule

    @property
    def change(self) -> float:
        """What the proposal adds; only meaningful where there is one."""
        return (self.proposed or 0.0) - (self.live or 0.0)


class ScoreBook:
    """The scores of one score set. `block_file` holds spamtune's block."""

    def __init__(
        self, site: SiteRules, proposed: Tuning | None, score_set: int, block_file: str = BLOCK
    ) -> None:
        self._site = site
        self._proposed = proposed
        self._score_set = score_set
        self._block_file = block_file
        tunings = [tuning for tuning in (site.live, proposed) if tuning]
        self.generated = {rule.name: rule for tuning in tunings for rule in tuning.generated}
        self.tuned = {
            name
            for tuning in tunings
            for name in tuning.scores
            if self.knows(name) and (self._score(name, tuning) or 0) != (self._score(name) or 0)
        }

    def knows(self, name: str) -> bool:
        return name in self._site.baseline.rules or name in self.generated

    def scores(self, name: str) -> RuleScores:
        rule, live = self._site.baseline.rules.get(name), self._site.live
        file = (rule.scored_in or rule.defined_in) if rule else ""
        return RuleScores(
            name,
            description=rule.description if rule else describe(self.generated[name]),
            stock=self._score(name),
            live=self._score(name, live),
            proposed=self._score(name, self._proposed) if self._proposed else None,
            file=self._block_file if name in live.scores else file,
        )

    def _score(self, name: str, tuning: Tuning | None = None) -> float | None:
        if tuning and name in tuning.scores:
            return tuning.scores[name][self._score_set]
        rule = self._site.baseline.rules.get(name)
        return rule.scores[self._score_set] if rule and not rule.is_subrule else None


def hit_counts(matrix: HitMatrix, book: ScoreBook, names: Sequence[str]) -> csr_array:
    """Messages x `names`, which may be of generated rules and of rules that never hit."""
    generated = generated_hits(matrix, list(book.generated.values()))
    every = hstack([matrix.hits, generated, csr_array((len(matrix), 1))], format="csr")
    columns = matrix.columns | {n: at for at, n in enumerate(book.generated, len(matrix.names))}
    return every[:, [columns.get(name, every.shape[1] - 1) for name in names]]


def is_live(site: SiteRules, tuning: Tuning) -> bool:
    tuning = changes_only(tuning, site.baseline)
    return (tuning.required_score, tuning.scores) == (site.live.required_score, site.live.scores)
