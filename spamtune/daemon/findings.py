"""What passes between the daemon and a survey."""

import json
from dataclasses import asdict, dataclass
from typing import Self

TREE = "**"  # in place of a glob: everything, at any depth


@dataclass(frozen=True)
class Findings:
    fingerprint: str  # of the baseline; empty where the rules cannot be read
    setup: str  # a digest of the rules and the config
    labels: str  # a digest of the labelled mail
    ham: int
    spam: int
    directories: dict[str, list[str]]  # to watch, with globs for the names that matter in each
    notes: list[str]

    @property
    def work(self) -> str:
        return f"{self.setup}-{self.labels}"

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        return cls(**json.loads(data))
