"""Run a comparison from start to end."""

import json
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from spamtune.config.schema import Config
from spamtune.evidence.bayes_counts import learned_messages
from spamtune.evidence.gather import gather
from spamtune.files import write_atomically
from spamtune.model.inputs import Inputs
from spamtune.model.rules import BAYES_BIT
from spamtune.study.corpus import build_corpus, check_programs
from spamtune.study.plan import Corpus, Plan
from spamtune.study.runner import play
from spamtune.study.schemes import Split, splits_by_run
from spamtune.study.standings import Standing
from spamtune.study.tables import Tables, as_csv, tabulate
from spamtune.study.wording import evidence_notes
from spamtune.text import counted
from spamtune.verdict.bayes import least_messages


@dataclass(frozen=True)
class Comparison:
    corpus: Corpus
    schemes: Mapping[str, Sequence[Standing]]
    tables: Tables
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        matrix, config = self.corpus.matrix, self.corpus.config
        spam = int(matrix.is_spam.sum())
        return {
            "messages": {"ham": len(matrix) - spam, "spam": spam},
            "score_set": matrix.score_set,
            "ham_cost": config.ham_cost,
            "seed": config.seed,
            "notes": self.notes,
            **self.tables,
        }

    def write(self, directory: Path) -> None:
        for name, content in self._files():
            write_atomically(directory / name, content, mode=0o644)

    def _files(self) -> Iterator[tuple[str, bytes]]:
        from spamtune.study.plots import draw  # matplotlib is slow to load

        yield "results.json", json.dumps(self.as_json(), indent=2, allow_nan=False).encode()
        for name, rows in self.tables.items():
            if rows:
                yield f"{name}.csv", as_csv(rows)
        for scheme, standings in self.schemes.items():
            for name, image in draw(standings, self.corpus.matrix):
                yield f"{scheme}-{name}.png", image


def compare(database: sqlite3.Connection, config: Config, inputs: Inputs, plan: Plan) -> Comparison:
    check_programs(plan)
    gathered = gather(database, config, inputs)
    corpus = build_corpus(database, config, gathered, plan)
    schemes = play(database, plan, corpus)
    notes = [*evidence_notes(gathered), *_notes(plan, corpus)]
    return Comparison(corpus, schemes, tabulate(schemes, corpus.matrix), notes)


def _fills_bayes(corpus: Corpus, split: Split) -> bool:
    counts, is_spam = corpus.matrix.bayes_counts, corpus.matrix.is_spam
    if counts is None:
        return True
    learned = replace(
        counts, learned=counts.learned & np.isin(np.arange(len(is_spam)), split.train)
    )
    return all(
        have >= least_messages(corpus.baseline, label)
        for label, have in learned_messages(learned, is_spam).items()
    )


def _notes(plan: Plan, corpus: Corpus) -> Iterator[str]:
    matrix = corpus.matrix
    if matrix.score_set & BAYES_BIT and matrix.bayes_counts is None:
        yield (
            "The Bayes hits are as recorded, not trained inside each split. If Bayes had already "
            "learned this mail, every figure here is too good."
        )
    for scheme in plan.schemes:
        if not all(_fills_bayes(corpus, split) for split in splits_by_run(scheme, plan, corpus)[0]):
            yield (
                f"The {scheme} scheme trains Bayes on less mail than SpamAssassin wants before it "
                "uses Bayes at all. Its hits count here all the same."
            )
    if "satrain" in plan.contenders:
        yield "satrain ran as published, on Bayes hits that give its training labels away."
    if "spambayes" in plan.contenders:
        yield "spambayes is a reimplementation of SpamBayes's method, not its own code."
    for name, margins in corpus.outside.items():
        if lacking := int(np.isnan(margins).sum()):
            yield f"Nobody is judged on the {counted(lacking, 'message')} that {name} did not see."
