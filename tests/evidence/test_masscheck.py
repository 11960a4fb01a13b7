"""Mass-check logs in and out."""

import codecs
import gzip
import os
from dataclasses import replace

import numpy as np
import pytest

from spamtune.errors import NoProposalError, UsageError
from spamtune.evidence.masscheck import read_logs, write_log
from spamtune.model import Rule, RuleSet
from tests.support.mail import put

WIDE = [f"__W{number}" for number in range(30)]


def rule_set(*extra):
    rules = [
        Rule("A", "body", "/a/", (2.5,) * 4),
        Rule("B", "body", "/b/", (-1.2,) * 4),
        Rule("OFF", "body", "/o/", (0,) * 4),
        Rule("LOCAL_ONLY", "body", "/l/", (1, 0, 1, 0)),
        Rule("LISTED", "header", "eval:check_rbl()", (0, 3, 0, 3), frozenset({"net"})),
        Rule("UNLISTED_A", "meta", "A && !LISTED", (1,) * 4, depends_on=("A", "LISTED")),
        Rule("BAYES_99", "body", "eval:check_bayes('0.99', '1.00')", (0, 0, 3, 3)),
        *(Rule(name, "body", "/s/", (1,) * 4) for name in ("__S", *WIDE)),
        *extra,
    ]
    return RuleSet({rule.name: rule for rule in rules}, 5.0, "rules")


STOCK_RULES = rule_set()
HAM = (
    b"# mass-check results\n"
    b". -1 /mail/box.205 B,__S(3) time=1704067200,scantime=0,format=m,reuse=no,set=0\n"
    b".  0 /mail/ham/2  time=1704067300,scantime=0,format=f,reuse=no,set=0\n"
)
SPAM = b"Y  7 /mail/spam/1 A(3),__S time=1704067400,mid=<a b,c@d>,reuse=no,set=0\n"
HITS = [{"B": 1, "__S": 3}, {}, {"A": 3, "__S": 1}]


@pytest.fixture
def read(tmp_path):
    def run(ham, spam=SPAM, score_set=None, stock_rules=STOCK_RULES):
        logs = [put(tmp_path / "ham.log", ham)], [put(tmp_path / "spam.log", spam)]
        return read_logs(*logs, stock_rules, score_set)

    return run


def hits(matrix):
    rows = matrix.hits.toarray()
    return [{name: n for name, n in zip(matrix.names, row, strict=True) if n} for row in rows]


@pytest.mark.parametrize(
    "saved",
    [
        HAM,
        gzip.compress(HAM),
        gzip.compress(HAM[:50]) + gzip.compress(HAM[50:]),
        codecs.BOM_UTF8 + HAM.replace(b"\n", b"\r\n"),
        HAM.replace(b"\n", b"\r"),
        HAM.rstrip(),
        HAM.replace(b"\n", b"  \n\n"),
        HAM.replace(b" ", b"\t"),
        HAM.replace(b"__S(3)", b"__S,__S,__S"),
        HAM.replace(b". -1", b"Y 99"),
    ],
    ids=range(10),
)
def test_a_log_however_it_was_saved(read, saved):
    matrix, notes = read(saved)
    assert hits(matrix) == HITS
    assert matrix.is_spam.tolist() == [False, False, True]
    assert matrix.received.tolist() == [1704067200, 1704067300, 1704067400]
    assert matrix.mailboxes.tolist() == ["/mail/box", "/mail/ham", "/mail/spam"]
    assert (matrix.score_set, matrix.unknown, notes) == (0, frozenset(), [])


def test_the_old_form_has_no_times_and_its_set_shows_in_its_hits(read):
    matrix, notes = read(b". 0 /box:<1@a>\n. 2 /box:<2@a> A,LISTED\n", b"Y 9 /s LISTED,BAYES_99\n")
    assert hits(matrix) == [{}, {"A": 1, "LISTED": 1}, {"LISTED": 1}]
    assert matrix.score_set == 1  # Bayes ran on the spam alone, which would give the label away
    assert matrix.received.tolist() == [0, 0, 0]
    assert "The logs give no time for 3 messages." in notes


def test_a_last_line_that_was_cut_off_is_not_a_short_hit_list(read):
    matrix, notes = read(HAM + b".  1 /mail/ham/3 A")
    assert hits(matrix) == HITS
    assert "first line 4" in notes[0]


def test_unknown_names_are_reported_and_ignored(read):
    matrix, notes = read(HAM.replace(b"B,", b"B,GONE(2),OFF,SPAMTUNE_X,"))
    assert hits(matrix) == HITS
    assert notes == ["Ignored 2 unknown rule names in the logs: GONE, SPAMTUNE_X."]


OLD, NEW = "USER_IN_WHITELIST", "USER_IN_WELCOMELIST"


@pytest.mark.parametrize("logged", [OLD, NEW, f"{NEW},{OLD}"])
@pytest.mark.parametrize("defined", [[OLD], [NEW], [NEW, OLD]])
def test_a_welcome_list_hit_counts_once_under_any_name(read, logged, defined):
    rules = (Rule(name, "meta", "", (-100,) * 4, depends_on=(NEW,)) for name in defined)
    matrix, _ = read(f". 0 /1 {logged}\n".encode(), stock_rules=rule_set(*rules))
    assert hits(matrix)[0] == dict.fromkeys(defined, 1)


def test_unrelated_rules_with_such_names_stay_apart(read):
    rules = (Rule(name, "body", "/x/", (1,) * 4) for name in ("MY_BLACKLIST", "MY_BLOCKLIST"))
    matrix, _ = read(b". 0 /1 MY_BLACKLIST(2)\n", stock_rules=rule_set(*rules))
    assert hits(matrix)[0] == {"MY_BLACKLIST": 2}


LIVE_HAM = b". 0 /1 B bayes=0.25,set=3\n. 0 /2 A set=1\n. 0 /3 LISTED reuse=yes,set=0\n"
LIVE_SPAM = b"Y 9 /4 LISTED,BAYES_99 bayes=0.999,set=3\nY 9 /5 A set=3\nY 5 /6 A,UNLISTED_A set=2\n"


def test_mixed_sets_keep_the_lines_that_had_the_tests(read):
    matrix, notes = read(LIVE_HAM, LIVE_SPAM)
    assert matrix.score_set == 3
    assert matrix.keys.tolist() == ["/1", "/2", "/3", "/4", "/5"]
    np.testing.assert_equal(matrix.bayes, [0.25, np.nan, np.nan, 0.999, np.nan])
    assert notes[0].startswith("Left out 1 log line scanned without")


def test_a_lower_set_does_not_know_what_the_logged_one_left_out(read):
    matrix, _ = read(LIVE_HAM, LIVE_SPAM, score_set=0)
    assert set(matrix.names) == {"A", "B", "UNLISTED_A"}
    assert {"LOCAL_ONLY", "UNLISTED_A", "__S"} <= matrix.unknown
    assert not {"A", "B"} & matrix.unknown
    assert np.isnan(matrix.bayes).all()


@pytest.mark.parametrize(("score_set", "lacking"), [(1, "network"), (2, "Bayes")])
def test_a_set_without_evidence_is_refused(read, score_set, lacking):
    with pytest.raises(NoProposalError, match=f"needs {lacking} hits.*--score-set 0"):
        read(HAM, LIVE_SPAM, score_set)


def test_subrules_logged_for_one_class_only_are_unknown(read):
    matrix, _ = read(HAM, SPAM.replace(b",__S", b""))
    assert "__S" in matrix.unknown
    assert hits(matrix) == [{"B": 1}, {}, {"A": 3}]


def test_bad_repeated_and_contradictory_lines_are_left_out_and_counted(read):
    extra = b"Y 9 /cut SHORTCIRCUIT,A set=0\nwarning: oops\n. 0 /x A time=soon\n"
    matrix, notes = read(HAM + HAM + extra + SPAM, SPAM + SPAM.replace(b"/1", b"/2"))
    assert matrix.keys.tolist() == ["/mail/box.205", "/mail/ham/2", "/mail/spam/2"]
    for part in ("2 lines", "first line 8", "short-circuited", "both ham and spam", "2 repeated"):
        assert part in " ".join(notes)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"From: a@b\n\nHello\n", r"ham.log:1: not a mass-check log"),
        (HAM.decode().encode("utf-16"), "UTF-8"),
        (gzip.compress(HAM)[:-9], "damaged or cut short"),
        (b"# nothing\n", "no complete scan"),
    ],
    ids=range(4),
)
def test_what_is_not_a_log_is_refused(read, data, cause):
    with pytest.raises(UsageError, match=cause):
        read(data, b"")


def test_only_long_equal_hit_lists_close_in_time_are_duplicates(read):
    wide = ",".join(WIDE)
    rows = [("B", 0), ("B", 0), (wide, 0), (wide, 60), (wide, 9_000_000), (f"A,{wide}", 0)]
    log = "".join(f". 0 /{n} {names} time={10**9 + t}\n" for n, (names, t) in enumerate(rows))
    groups = read(log.encode())[0].duplicates.tolist()
    assert [groups.index(group) for group in groups] == [0, 1, 2, 2, 4, 5, 6]


def test_lines_are_written_as_mass_check_writes_them(read, tmp_path):
    matrix, _ = read(HAM)
    write_log(tmp_path / "out.log", matrix, STOCK_RULES, ["/mail/box.205", "/a b", "/c"])
    assert (tmp_path / "out.log").read_text().splitlines() == [
        ". -1 /mail/box.205 B,__S(3) time=1704067200,scantime=0,format=m,reuse=no,set=0",
        ".  0 /a_b  time=1704067300,scantime=0,format=f,path=/a%20b,reuse=no,set=0",
        "Y  7 /c A(3),__S time=1704067400,scantime=0,format=f,reuse=no,set=0",
    ]


@pytest.mark.parametrize("name", ["out.log", "out.log.gz"])
def test_a_written_log_reads_back(read, tmp_path, name):
    matrix, _ = read(LIVE_HAM, LIVE_SPAM)
    matrix = replace(matrix, received=np.arange(5))
    paths = ["/a b\tc\n", os.fsdecode(b"/caf\xe9"), "/é,set=0,time=9", "/100%20", "/x:<y>\u2028"]
    write_log(tmp_path / name, matrix, STOCK_RULES, paths)
    again, _ = read_logs([tmp_path / name], [], STOCK_RULES)
    assert (again.keys.tolist(), hits(again), again.score_set) == (paths, hits(matrix), 3)
    np.testing.assert_equal([again.bayes, again.received], [matrix.bayes, matrix.received])
