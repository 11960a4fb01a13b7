"""diff, apply, rollback and history, as an admin uses them."""

import os
import stat

import pytest

from spamtune.deploy import history
from spamtune.model import Tuning
from spamtune.siteconf.block import BEGIN, END
from tests.support.small_site import NOBODY, TUNED

pytestmark = pytest.mark.needs("spamassassin")
SECOND = {"OFFER": (1.5, 0.6, 0.7, 0.8)}


def test_apply_adds_one_block_and_leaves_the_stock_scores_as_they_were(site):
    before, stock_rules = site.local_cf.read_bytes(), site.read().stock_rules
    proposal = site.propose(required_score=5.5)
    assert "Applied" in site.run("apply", "--yes").stdout
    after = site.local_cf.read_bytes()
    assert after.startswith(before + BEGIN.encode()) and after.endswith(f"{END}\n".encode())
    assert b"\nrequired_score 5.500\nscore PILLS 5.500 2.000 2.000 2.000\n" in after
    assert site.read().live == proposal.tuning
    assert site.read().stock_rules == stock_rules


def test_diff_compares_with_the_live_scores(site):
    site.propose()
    site.run("apply", "--yes")
    site.propose(SECOND, required_score=6)
    shown = site.json("diff")
    assert [(c["name"], c["live"][0], c["proposed"][0]) for c in shown["changes"]] == [
        ("PILLS", 5.5, 2.0),
        ("OFFER", 0.5, 1.5),
    ]
    assert shown["required_score"] == {"stock": 5, "live": 5, "proposed": 6}
    text = site.run("diff").stdout
    assert ["PILLS", "0", "5.500", "2.000", "Talks", "of", "pills"] in map(
        str.split, text.split("\n")
    )
    assert "required_score goes from 5 to 6." in text


@pytest.mark.parametrize("command", ["diff", "apply"])
def test_without_a_proposal_the_status_is_3_and_no_trace_is_left(site, command):
    assert "no proposal is waiting" in site.run(command, status=3).stderr
    assert not history.directory(site.config).exists()


def test_a_dry_run_changes_nothing(site):
    site.propose()
    before = {path: path.read_bytes() for path in site.site.iterdir()}
    assert "Lint passes" in site.run("apply", "--dry-run").stdout
    assert {path: path.read_bytes() for path in site.site.iterdir()} == before


@pytest.mark.parametrize(("answer", "status"), [("y\n", 0), ("n\n", 1), ("", 1)])
def test_apply_asks_first(site, answer, status):
    site.propose()
    site.run("apply", input=answer, status=status)
    assert (BEGIN in site.local_cf.read_text()) == (status == 0)


def test_an_unchanged_file_is_neither_written_nor_reloaded(site):
    site.configure(apply={"reload_command": f"echo reload >> {site.root}/reloads"})
    site.propose()
    assert site.json("apply", "--yes")["changed"]
    inode = site.local_cf.stat().st_ino
    assert not site.json("apply", "--yes")["changed"]
    assert site.local_cf.stat().st_ino == inode
    assert (site.root / "reloads").read_text() == "reload\n"


def test_rollback_walks_back_through_the_history_whatever_the_clock_said(site):
    original = site.local_cf.read_bytes()
    site.propose()
    jump = "import time, spamtune.cli as c; time.time = lambda: 4e9; c.main()"
    site.run("apply", "--yes", python=("-c", jump))
    first = site.local_cf.read_bytes()
    site.propose(SECOND)
    site.run("apply", "--yes")
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == first
    assert site.json("history")["in_force"] == 1
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == original
    assert "no apply to undo" in site.run("rollback", "--yes", status=1).stderr
    entries = history.entries(site.config)
    assert [(e.action, e.undoes) for e in entries] == [
        ("apply", None),
        ("apply", None),
        ("rollback", 2),
        ("rollback", 1),
    ]
    assert (entries[1].before, entries[1].after) == (Tuning(5, TUNED), Tuning(5, SECOND))
    assert "rollback of 2" in site.run("history").stdout


def test_rollback_keeps_what_the_admin_wrote_since(site):
    original = site.local_cf.read_text()
    site.propose()
    site.run("apply", "--yes")
    site.local_cf.write_text(f"# above\n{site.local_cf.read_text()}score OFFER 3\n")
    site.run("rollback", "--yes")
    assert site.local_cf.read_text() == f"# above\n{original}score OFFER 3\n"


def test_rollback_works_while_another_file_fails_lint(site):
    original = site.local_cf.read_bytes()
    site.propose()
    site.run("apply", "--yes")
    (site.site / "broken.cf").write_text("no_such_setting 1\n")
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == original


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("rules/20_update.cf", "body NEW /new/"),
        ("rules/20_update.cf", "score OFFER 2"),
        ("site/10_mine.cf", "required_hits 4"),
    ],
)
def test_a_proposal_for_other_rules_is_refused(site, file, line):
    site.propose()
    (site.root / file).write_text(f"{line}\n")
    assert "changed since the proposal" in site.run("apply", "--yes", status=1).stderr
    assert BEGIN not in site.local_cf.read_text()


def test_a_new_comment_does_not_spoil_a_proposal(site):
    site.propose()
    site.append("# thinking aloud\n")
    site.run("apply", "--yes")


def test_a_later_file_that_would_override_is_named(site):
    site.propose()
    (site.site / "zz.cf").write_text("score PILLS 2\n")
    assert f"{site.site}/zz.cf sets PILLS" in site.run("apply", "--yes", status=1).stderr


def test_an_override_that_only_spamassassin_sees_is_named_and_undone(site):
    (site.site / "zz.cf").write_text("lang C score PILLS 2\nlang en score PILLS 2\n")
    original = site.local_cf.read_bytes()
    site.propose()
    failure = site.run("apply", "--yes", status=1).stderr
    assert "zz.cf" in failure and "as it was" in failure
    assert site.local_cf.read_bytes() == original


def test_lines_after_the_block_are_stock_and_stay_the_admins(site):
    site.propose(TUNED | SECOND)
    site.run("apply", "--yes")
    site.append("score PILLS 3\nscore OFFER (1)\n")
    (site.site / "zz.cf").write_text("required_hits 7\n")
    rules = site.read()
    assert rules.stock_rules.held == {"PILLS", "OFFER", "required_score"}
    assert rules.stock_rules.rules["PILLS"].scores == (3, 3, 3, 3)
    assert rules.live == Tuning(7, {"OFFER": (2.5, 1.6, 1.7, 1.8)})
    site.propose({"MINUTES": (-2, -1, -1, -1)})
    site.run("apply", "--yes")
    assert site.local_cf.read_text().endswith(f"{END}\nscore PILLS 3\nscore OFFER (1)\n")


def test_a_block_that_a_condition_hides_is_not_live(site):
    site.propose(required_score=6)
    site.run("apply", "--yes")
    site.local_cf.write_text(site.local_cf.read_text().replace(BEGIN, f"if (0)\n{BEGIN}"))
    site.append("endif\n")
    assert site.read().live == Tuning(5)


def test_the_admins_own_scores_above_the_block_are_the_stock_ones(site):
    site.append("required_score 4.2\nscore PILLS 1.25\n")
    site.propose({"PILLS": (3, 1.25, 1.25, 1.25)})
    site.run("apply", "--yes")
    rules = site.read()
    assert (rules.stock_rules.required_score, rules.stock_rules.rules["PILLS"].scores[0]) == (
        4.2,
        1.25,
    )
    assert rules.live == Tuning(4.2, {"PILLS": (3, 1.25, 1.25, 1.25)})


def test_a_site_that_fails_lint_is_left_alone(site):
    site.append("ifplugin No::Such::Plugin\n")
    original = site.local_cf.read_bytes()
    site.propose()
    assert "fails lint" in site.run("apply", "--yes", status=1).stderr
    assert site.local_cf.read_bytes() == original


@pytest.mark.skipif(os.geteuid() != 0, reason="changes user")
def test_a_file_that_the_scanner_cannot_read_is_refused(site):
    site.configure(bayes={"user": "nobody"})
    site.local_cf.chmod(0o600)
    site.propose()
    complaint = f"nobody cannot read {site.local_cf}"
    assert complaint in site.run("apply", "--yes", status=1).stderr
    assert complaint in site.json("doctor", status=1)["findings"][0]["text"]


def test_owner_mode_and_symlink_are_kept(site):
    real = site.root / "managed.cf"
    site.local_cf.rename(real)
    site.local_cf.symlink_to(real)
    real.chmod(0o640)
    owner = NOBODY if os.geteuid() == 0 else os.geteuid()
    os.chown(real, owner, -1)
    site.propose()
    for command in ("apply", "rollback"):
        site.run(command, "--yes", umask=0o077)
        assert site.local_cf.is_symlink()
        assert (real.stat().st_uid, stat.S_IMODE(real.stat().st_mode)) == (owner, 0o640)
        assert (BEGIN in real.read_text()) == (command == "apply")


def test_a_file_of_its_own_is_made_readable_and_removed_again(site):
    site.configure(apply={"file": "zz_spamtune.cf"})
    site.propose()
    site.run("apply", "--yes", umask=0o077)
    own = site.site / "zz_spamtune.cf"
    assert stat.S_IMODE(own.stat().st_mode) == 0o644
    assert site.read().live.scores == TUNED
    site.run("rollback", "--yes")
    assert not own.exists()


@pytest.mark.parametrize("name", ["../other.cf", "scores.txt"])
def test_a_file_that_spamassassin_would_not_load_is_refused(site, name):
    site.propose()
    site.configure(apply={"file": name})
    assert "apply.file" in site.run("apply", "--yes", status=2).stderr


def test_anyone_may_read_the_history_but_not_the_checkpoints(site):
    site.propose()
    site.run("apply", "--yes", umask=0o077)
    directory = history.directory(site.config)
    modes = {p.name: stat.S_IMODE(p.stat().st_mode) for p in (directory, *directory.iterdir())}
    assert modes == {
        directory.name: 0o755,
        "000001.json": 0o644,
        "000001.before": 0o600,
        "lock": 0o600,
    }
