"""What a comparison is asked to do, and the evidence that it works on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scipy.sparse import csr_array

from spamtune.config.schema import Config
from spamtune.model.evidence import Floats, HitMatrix
from spamtune.model.rules import RuleSet


@dataclass(frozen=True)
class Plan:
    contenders: tuple[str, ...]  # algorithms, rivals and the names in `verdicts`
    schemes: tuple[str, ...]
    runs: int
    folds: int
    verdicts: Mapping[str, Path] = field(default_factory=dict)  # outside filters
    restart: bool = False  # ignore the runs that are already done


@dataclass(frozen=True)
class Corpus:
    """All that a worker needs."""

    config: Config
    baseline: RuleSet
    matrix: HitMatrix
    twins: Sequence[HitMatrix] = ()  # the same mail in the other score sets that `tune` looks at
    outside: Mapping[str, Floats] = field(default_factory=dict)  # each outside filter's margins
    messages: Sequence[bytes] = ()  # only for the rivals that read mail
    words: csr_array | None = None  # only for SpamBayes
    scratch: Path | None = None  # for their files; removed even if a worker is killed
