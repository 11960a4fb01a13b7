import os
import shutil
from dataclasses import replace

import pytest

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.spamassassin import site as site_module
from spamtune.spamassassin.site import LintError, lint, read_rules, resolve
from tests.support.scanning import RULES
from tests.support.small_site import NOBODY, small_site

pytestmark = pytest.mark.needs("spamassassin")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")


@pytest.fixture
def starts(monkeypatch):
    """Counts the helpers that are started."""
    started = []
    real = site_module.Helper

    def start(*arguments, **options):
        started.append(arguments)
        return real(*arguments, **options)

    monkeypatch.setattr(site_module, "Helper", start)
    return started


def test_every_kind_of_rule_keeps_its_definition(site):
    definitions = {
        "A": ("header", "Subject =~ /a\\b/i [if-unset: none]"),
        "B": ("header", "exists:List-Id"),
        "C": ("header", "eval:check_rbl('set', 'bl.test.')"),
        "D": ("rawbody", "/<b>/"),
        "E": ("full", "/^X: 1/m"),
        "F": ("uri", "m{^https://}"),
        "G": ("mimeheader", "Content-Type =~ /zip/"),
        "H": ("uri_detail", "text =~ /click/"),
        "META": ("meta", "A && (B + GONE > 1)"),
    }
    site.add_lines("mimeheader G Content-Type =~ /old/", "body D /replaced/")
    site.add_lines(*(f"{kind} {name} {text}" for name, (kind, text) in definitions.items()))
    rules = read_rules(site.config).rules
    assert {n: (rules[n].kind, rules[n].definition) for n in definitions} == definitions
    assert rules["META"].depends_on == ("A", "B", "GONE")


def test_scores_resolve_as_spamassassin_resolves_them(site):
    site.add_lines(
        "score PILLS (0.5)",
        "body PLAIN /a/",
        "body T_TRIAL /a/",
        "body KIND /a/",
        "tflags KIND multiple",
        "tflags KIND nice",
        "score SHOUTS .5",
        "score NO_SUCH_RULE 3",
        "required_hits 6.5",
    )
    (site.site / "99_early.cf").write_text("score VERY_CHEAP 9\nrequired_score 4\n")
    (site.site / "zz.cf").write_text("score VERY_CHEAP 1 2 3 4\n")
    found = read_rules(site.config)
    firsts = {name: rule.scores[0] for name, rule in found.rules.items() if not rule.is_subrule}
    assert firsts == {
        "PILLS": 2.5, "PLAIN": 1, "T_TRIAL": 0.01, "KIND": -1, "SHOUTS": 0.25, "VERY_CHEAP": 1
    }  # fmt: skip
    assert found.required_score == 6.5
    assert found.rules["KIND"].tflags == {"nice"}
    assert found.rules["VERY_CHEAP"].scores == (1, 2, 3, 4)
    assert found.rules["VERY_CHEAP"].scored_in == str(site.site / "zz.cf")
    assert found.rules["SHOUTS"].scored_in == str(site.rules / "10_rules.cf")
    assert found.rules["PILLS"].description == "Talks of pills"


def test_a_meta_does_not_keep_an_inherited_net_flag(site):
    site.add_lines("header L eval:check_rbl('s', 'bl.test.')", "tflags L net")
    site.add_lines("meta ABOVE L && PILLS", "meta TOP ABOVE")
    found = read_rules(site.config)
    assert found.rules["ABOVE"].tflags == set()
    assert found.network_rules == {"L", "ABOVE", "TOP"}


def test_settings_are_the_sites_own_and_hold_no_secret(site):
    assert read_rules(site.config).settings["use_bayes"] == "1"
    site.add_lines("use_bayes no", "bayes_min_ham_num 7", "bayes_sql_password hunter2")
    settings = read_rules(site.config).settings
    assert (settings["use_bayes"], settings["bayes_min_ham_num"]) == ("0", "7")
    assert "hunter2" not in settings.values()


def test_the_stock_fingerprint_is_the_same_for_a_copy_and_a_second_run(site_dir, tmp_path):
    config = Config(site_dir=site_dir, state_dir=tmp_path)
    copy = shutil.copytree(site_dir, tmp_path / "copy")
    (copy / "comment.cf").write_text("# nothing\n")
    first = read_rules(config, fresh=True)
    assert len(first.rules) > 1000
    assert read_rules(config, copy).fingerprint == first.fingerprint


@pytest.mark.parametrize(
    ("line", "changes_totals", "changed_rules"),
    [
        ("describe PILLS Other words", False, set()),
        ("report_safe 0", False, set()),
        ("bayes_path /elsewhere/bayes", False, set()),
        ("score PILLS 2.1", True, set()),
        ("required_score 6", True, set()),
        ("bayes_auto_learn 0", True, set()),
        ("tflags PILLS nosubject", True, {"PILLS"}),
        ("replace_tag VOWEL [aeiouy]", True, {"TAGGED"}),
        ("welcomelist_from ann@example.org", True, {"WELCOME"}),
        ("trusted_networks 192.0.2.1", True, "all"),
    ],
)
def test_what_a_line_bears_on(site, line, changes_totals, changed_rules):
    site.add_lines("replace_tag VOWEL [aeiou]", "body TAGGED /p<VOWEL>t/", "replace_rules TAGGED")
    site.add_lines("header WELCOME eval:check_from_in_welcomelist()")
    before = resolve(site.config)
    site.add_lines(line)
    after = resolve(site.config)
    changed = {name for name, _ in before.signatures.items() ^ after.signatures.items()}
    assert changed == (set(before.signatures) if changed_rules == "all" else changed_rules)
    assert (before.rules.fingerprint != after.rules.fingerprint) == changes_totals


def test_edits_stand_in_for_files_that_exist_or_not(site):
    site.add_lines("score PILLS 4")
    edited = {site.local_cf: b"score SHOUTS 3", site.site / "a.cf": b"score SHOUTS 9\nbody N /n/"}
    rules = read_rules(site.config, edited=edited).rules
    assert (rules["PILLS"].scores[0], rules["SHOUTS"].scores[0]) == (2, 3)
    assert rules["N"].defined_in == str(site.site / "a.cf")
    with pytest.raises(LintError, match="nonsense"):
        lint(site.config, edited={site.site / "a.cf": b"nonsense 1"})


def test_lint_names_the_line_and_is_asked_again_after_a_failure(site):
    site.add_lines("score PILLS 1e-05")
    for _ in range(2):
        with pytest.raises(LintError, match=r"local\.cf \(line 2\): score PILLS 1e-05"):
            lint(site.config)


@pytest.mark.parametrize(
    ("encoding", "cause"),
    [("utf-8-sig", "starts with a byte-order mark"), ("utf-16", "is saved as UTF-16")],
)
def test_lint_names_a_byte_order_mark(site, encoding, cause):
    site.local_cf.write_text("# mine\nscore PILLS 3\n", encoding)
    with pytest.raises(LintError, match=rf"local\.cf {cause}"):
        lint(site.config)


def test_answers_are_remembered_until_any_source_changes(site, starts):
    site.add_lines("include more/late.cf")

    def score():
        lint(site.config)
        return read_rules(site.config).rules["PILLS"].scores[0]

    assert (score(), score(), len(starts)) == (2, 2, 2)
    stamp = (site.rules / "10_rules.cf").stat()
    site.write_rules(RULES.replace("2.0", "2.5"))
    os.utime(site.rules / "10_rules.cf", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert score() == 2.5
    (site.site / "more").mkdir()
    (site.site / "more/late.cf").write_text("score PILLS 3\n")
    assert score() == 3
    (site.site / "zz.CF").write_text("score PILLS 4\n")
    assert score() == 4


def test_a_damaged_memo_is_ignored(site):
    expected = read_rules(site.config)
    memo = site.state / "rules.memo"
    for damaged in (memo.read_bytes().replace(b"Talks", b"Balks"), b"", b"7 x\n"):
        memo.write_bytes(damaged)
        assert read_rules(site.config) == expected


def test_fresh_answers_leave_the_state_directory_alone(site, starts):
    read_rules(site.config, fresh=True)
    lint(site.config, fresh=True)
    assert list(site.state.iterdir()) == []
    read_rules(site.config)
    read_rules(site.config, fresh=True)
    assert len(starts) == 4


@as_root
def test_root_neither_reads_nor_writes_memos_in_the_daemons_directory(site, starts):
    read_rules(site.config)
    os.chown(site.state, NOBODY, NOBODY)
    read_rules(site.config)
    assert len(starts) == 2
    lint(site.config)
    assert [path.name for path in site.state.iterdir()] == ["rules.memo"]


@as_root
def test_lint_as_the_scanning_user_warns_of_a_file_that_it_cannot_read(caplog):
    with small_site() as open_site:
        lint(open_site.config, user="nobody")
        assert not caplog.messages
        open_site.local_cf.chmod(0o600)
        lint(open_site.config, user="nobody")
        assert f"nobody cannot read {open_site.local_cf}" in caplog.text


def test_missing_directories_are_named(site):
    with pytest.raises(UsageError, match="nowhere is not a directory"):
        read_rules(replace(site.config, site_dir=site.root / "nowhere"))
    site.configure(scan={"rules_dir": site.root / "no-rules"})
    with pytest.raises(UsageError, match="no-rules does not exist"):
        read_rules(site.config)
