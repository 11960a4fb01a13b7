"""A mass-check log is read or refused, and what was read can be written and read again."""

from fuzz.targets import saved
from spamtune.errors import SpamtuneError
from spamtune.evidence.masscheck import read_logs, write_log
from spamtune.model import Rule, RuleSet

_RULES = [Rule(name, "body", "/x/", (1, 1, 1, 1)) for name in ("A", "__S", "IN_WELCOMELIST")]
_BASELINE = RuleSet({rule.name: rule for rule in _RULES}, 5.0, "")
SEEDS = [
    b"# comment\nY  7 /a.20 A(3),__S,GONE time=1704067200,format=m,bayes=0.5,reuse=yes,set=2\n",
    b".  0 /b  time=5,path=/b%20c,set=0\r\n. -1 /box:<1@a> IN_WHITELIST,A,A\n",
]


def check(data: bytes) -> None:
    with saved(data) as path:
        try:
            matrix, _ = read_logs([path], [], _BASELINE)
        except SpamtuneError:
            return
        assert (matrix.hits.data > 0).all()
        write_log(path, matrix, _BASELINE, matrix.keys)
        again, _ = read_logs([path], [], _BASELINE)
    assert set(again.keys) == set(matrix.keys)
