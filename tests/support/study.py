"""A small site, with mail and logs whose rule hits say something about their labels."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse import csr_array

from spamtune.model import Rule, RuleSet
from spamtune.scoring.matrix import BayesCounts, HitMatrix
from tests.support.mail import DELIVERED, message, put

# Each rule hits its own word: (score, chance in ham, chance in spam).
WORDS = {
    "PILLS": (1.0, 0.02, 0.6),
    "OFFER": (1.0, 0.1, 0.7),
    "WINNER": (0.5, 0.02, 0.5),
    "TABLE": (4.0, 0.4, 0.1),
    "PICTURE": (2.0, 0.3, 0.3),
    "MINUTES": (-1.0, 0.5, 0.05),
}
BANDS = {"BAYES_00": (0, 0.4, -1.0), "BAYES_50": (0.4, 0.6, 0.5), "BAYES_99": (0.6, 1, 2.0)}
HAM = SPAM = 60
_DAY = 86_400


def stock_rules():
    rules = [Rule(n, "body", f"/{n.lower()}/", (score,) * 4) for n, (score, _, _) in WORDS.items()]
    rules += [
        Rule(name, "body", f"eval:check_bayes('{low}', '{high}')", (0, 0, score, score))
        for name, (low, high, score) in BANDS.items()
    ]
    settings = {"bayes_min_ham_num": "10", "bayes_min_spam_num": "10"}
    return RuleSet({rule.name: rule for rule in rules}, 5.0, "small", settings=settings)


def matrix(ham=HAM, spam=SPAM, *, telling_tokens=0.1):
    """With Bayes tokens but no Bayes hits yet. Most tokens are a message's own."""
    rng = np.random.default_rng(0)
    size = ham + spam
    is_spam = rng.permutation(np.arange(size) >= ham)
    chances = np.array([chances for _, *chances in WORDS.values()]).T
    hits = rng.random((size, len(WORDS))) < chances[is_spam.astype(int)]
    shared = (rng.random((size, 40)) < telling_tokens) & (np.arange(40) % 2 == is_spam[:, None])
    tokens = csr_array(np.hstack([shared, np.eye(size).repeat(5, axis=1)]).astype(np.int8))
    none, nobody = np.zeros(tokens.shape[1], np.int64), np.zeros(size, bool)
    folders = np.char.add(rng.choice(["alice/", "bob/"], size), np.where(is_spam, "spam", "ham"))
    return HitMatrix(
        score_set=2,
        names=tuple(WORDS),
        hits=csr_array(hits.astype(np.int32)),
        is_spam=is_spam,
        received=DELIVERED + np.arange(size) * _DAY // 4,
        keys=np.array([f"{folder}/m{row}" for row, folder in enumerate(folders)], object),
        mailboxes=folders.astype(object),
        origins=np.zeros(size, np.int8),
        duplicates=np.arange(size),
        senders=np.arange(size),
        offsets=np.zeros(size),
        bayes=np.full(size, np.nan),
        bayes_counts=BayesCounts(tokens, none, none, 0, 0, ~nobody, nobody, needs_teaching=True),
    )


@dataclass(frozen=True)
class StudySite:
    root: Path

    @property
    def logs(self):
        return "--ham-log", self.root / "ham.log", "--spam-log", self.root / "spam.log"

    @property
    def mail(self):
        folders = (
            (f"--{k}", self.root / who / k) for who in ("alice", "bob") for k in ("ham", "spam")
        )
        return (
            *(word for pair in folders for word in pair),
            "--engine=spamassassin",
            "--score-set=2",
        )

    def line(self, command, *arguments):
        places = {"state-dir": "state", "site-dir": "site", "rules": "rules"}
        options = [f"--{option}={self.root / name}" for option, name in places.items()]
        return [sys.executable, "-m", "spamtune", command, *options, *map(str, arguments)]

    def run(self, command, *arguments, status=0, **options):
        line = self.line(command, *arguments)
        result = subprocess.run(line, capture_output=True, text=True, **options)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, command, *arguments):
        return json.loads(self.run(command, "--json", *arguments).stdout)


def study_site(root):
    rules = [
        f"body {n} {r.definition}\nscore {n} {' '.join(map(str, r.scores))}"
        for n, r in stock_rules().rules.items()
    ]
    rules += [f"tflags {name} learn" for name in BANDS]
    rules += ["meta BOTH PILLS && OFFER", "score BOTH 1", "util_rb_tld org test"]
    put(root / "rules/10_small.cf", "\n".join([*rules, ""]).encode())
    plugins = (f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in ("Check", "Bayes"))
    put(root / "site/init.pre", "".join(plugins).encode())
    settings = "bayes_min_ham_num 10\nbayes_min_spam_num 10\ndns_available no\n"
    put(root / "site/local.cf", f"bayes_path {root}/bayes\n{settings}".encode())
    _write_mail(root, matrix())
    return StudySite(root)


def _write_mail(root, evidence):
    logs = {False: [], True: []}
    for row, key in enumerate(evidence.keys):
        names = [evidence.names[column] for column in evidence.hits[[row]].indices]
        columns = evidence.bayes_counts.tokens[[row]].indices
        words = [*map(str.lower, names), *(f"word{column}x" for column in columns)]
        seconds = int(evidence.received[row] - DELIVERED)
        put(root / key, message(seconds, subject="Hello", body=" ".join(words) + "\n"))
        names += ["BOTH"] * ({"PILLS", "OFFER"} <= set(names))
        line = f".  0 {key} {','.join(names)} time={evidence.received[row]},set=0\n"
        logs[evidence.is_spam[row]].append(line)
    put(root / "ham.log", "".join(logs[False]).encode())
    put(root / "spam.log", "".join(logs[True]).encode())
