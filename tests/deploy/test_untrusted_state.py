"""The daemon's account controls the state directory; root's apply must stay within the policy."""

import json
import os
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

from spamtune import privileges
from spamtune.deploy.plan import vet
from spamtune.errors import SpamtuneError
from spamtune.mail import messages
from spamtune.model import BayesBand, Label, Proposal, SubruleMeta, Tally, Tuning
from spamtune.siteconf.block import BEGIN
from spamtune.spamassassin.learning import read_backup
from spamtune.store.database import DATABASE_NAME, open_database
from spamtune.store.results import PROPOSAL_NAME, load_proposal, save_proposal
from tests.support.small_site import NOBODY, TUNED, mail, small_site

pytestmark = pytest.mark.needs("spamassassin")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes user")
SECRET = "root:hunter2"
ONE, MINUS = (1, 0, 0, 0), (-1, 0, 0, 0)


@pytest.fixture(scope="module")
def check():
    with small_site() as site:
        site.configure(pinned=["MIN*"])
        stock_rules, config = site.read().stock_rules, site.config
    return lambda tuning: vet(tuning, stock_rules, config)


def with_rule(rule, scores=ONE):
    return Tuning(5, {rule.name: scores}, (rule,))


@pytest.mark.parametrize(
    ("tuning", "objection"),
    [
        (Tuning(4.9), "required_score"),
        (Tuning(7.001), "required_score"),
        (Tuning(5, {"PILLS": (6.001, 2, 2, 2)}), "may not score"),
        (Tuning(5, {"PILLS": (-1, 2, 2, 2)}), "may not score"),
        (Tuning(5, {"PILLS": (2, 2, 2, 0)}), "may not score"),
        (Tuning(5, {"BAYES_99": (0, 0, 0, 3)}), "may not score"),
        (Tuning(5, {"BAYES_99": (0, 0, 1e-13, 3)}), "may not score"),
        (Tuning(5, {"SWITCHED_OFF": ONE}), "scores nothing"),
        (Tuning(5, {"LISTED": (1, 1, 0, 1)}), "score set 0"),
        (Tuning(5, {"__CHEAP": (0, 0, 0, 0)}), "scores nothing"),
        (Tuning(5, {"HOUSE_RULE": (1, 3, 3, 3)}), "site policy"),
        (Tuning(5, {"URIBL_BLOCKED": (1, 1, 1, 1)}), "site policy"),
        (Tuning(5, {"CERTAIN": (1, 100, 100, 100)}), "beyond 6"),
        (Tuning(5, {"MINUTES": (-2, -1, -1, -1)}), "pinned"),
        (Tuning(5, {"USER_IN_WELCOMELIST": ONE}), "no such rule"),
        (Tuning(5, {}, (SubruleMeta(("__CHEAP",)),)), "no score"),
        (with_rule(SubruleMeta(("__CHEAP",)), (7, 0, 0, 0)), "out of range"),
        (with_rule(SubruleMeta(("HOUSE_RULE",))), "site policy"),
        (with_rule(SubruleMeta(("MINUTES",))), "pinned"),
        (with_rule(SubruleMeta(("exit",))), "no such rule"),
        (with_rule(SubruleMeta(("PILLS",))), "not a sub-rule"),
        (with_rule(SubruleMeta(("__CHEAP",)), MINUS), "out of range"),
        (with_rule(Tally(("__CHEAP",), (1,), 1)), "out of range"),
        (with_rule(Tally(("__CHEAP",), (1,), 0), MINUS), "every message"),
        (with_rule(Tally(("__CHEAP",), (101,), 1), MINUS), "weight"),
        (with_rule(Tally(("PILLS", "PILLS"), (1, 1), 1), MINUS), "different terms"),
        (with_rule(Tally(("HOUSE_RULE",), (1,), 1), MINUS), "site policy"),
        (with_rule(BayesBand(0.5, 2)), "edges"),
        (with_rule(BayesBand(0.5, 0.5000001)), "edges"),
        (Tuning(5, {}, tuple(BayesBand(0, n / 1000) for n in range(1, 502))), "more than 500"),
    ],
)
def test_a_proposal_beyond_the_policy_is_refused(check, tuning, objection):
    with pytest.raises(SpamtuneError, match=objection):
        check(tuning)


def test_bands_may_change_sign_and_informational_rules_may_grow(check):
    check(Tuning(7, {"BAYES_99": (0, 0, -6, 3), "FINE": (6, 0.0001, 0.0001, 0.0001)}))


def test_apply_enforces_the_policy(site):
    site.propose({"HOUSE_RULE": (1, 3, 3, 3)})
    assert "site policy" in site.run("apply", "--yes", status=1).stderr
    assert BEGIN not in site.local_cf.read_text()


def test_a_proposal_survives_saving_and_can_be_withdrawn(tmp_path):
    rules = (BayesBand(0.1, 0.2), SubruleMeta(("__B",)), Tally(("A", "B"), (3, 4), 5))
    tuning = Tuning(5.5, TUNED | {rule.name: ONE for rule in rules}, rules)
    proposal = Proposal(tuning, "f", (2, 0), 7, {"ab": Label.HAM, "cd": Label.SPAM})
    save_proposal(tmp_path, proposal)
    assert load_proposal(tmp_path) == proposal
    save_proposal(tmp_path, None)
    assert load_proposal(tmp_path) is None


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"PILLS"', json.dumps(f"PILLS 1\nloadplugin X {SECRET}\nscore PILLS")),
        ('"PILLS"', json.dumps("PILLS\n")),
        ('"generated": []', f'"generated": [{{"terms": ["A || system({SECRET})"]}}]'),
        ('"generated": []', '"generated": [{"low": "0\'); x(\'", "high": 1}]'),
        ('"generated": []', '"generated": [{"terms": ["A"], "weights": ["1;x"], "least": 1}]'),
        ('"generated": []', '"generated": [{"terms": ["A"], "weights": [], "least": 1}]'),
        ('"generated": []', '"generated": [{"terms": ["__A", "__B"]}]'),
        ('"generated": []', '"generated": [{"terms": []}]'),
        ('"generated": []', '"generated": [7]'),
        ('"ham": []', f'"{SECRET}": []'),
        ('"ham": []', '"ham": ["../../etc/shadow"]'),
        ('"created": 1', '"created": 1' + "0" * 30),
        *(("5.5", bad) for bad in ("NaN", "1e999", "true", "9" * 5000, "[" * 100_000, SECRET)),
    ],
    ids=lambda text: text[:20],
)
def test_forged_text_is_refused_and_never_repeated(tmp_path, old, new):
    save_proposal(tmp_path, Proposal(Tuning(5, TUNED), "f", (0,), 1))
    path = tmp_path / PROPOSAL_NAME
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(SpamtuneError, match="not a usable proposal") as refusal:
        load_proposal(tmp_path)
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("kind", ["link", "pipe", "huge"])
def test_a_proposal_that_is_no_small_plain_file_is_not_read(site, kind):
    site.propose()
    path = site.state / PROPOSAL_NAME
    if kind == "huge":
        os.truncate(path, 1 << 36)
    else:
        path.rename(site.root / "elsewhere")
        path.symlink_to(site.root / "elsewhere") if kind == "link" else os.mkfifo(path)
    assert PROPOSAL_NAME in site.run("apply", "--yes", status=1, timeout=100).stderr
    assert BEGIN not in site.local_cf.read_text()


def test_apply_opens_nothing_in_the_state_directory_but_the_proposal(site):
    """All else is read by a child that runs as the directory's owner."""
    site.propose()
    script = (
        "import os, sys, spamtune.cli as c; pid = os.getpid();"
        "sys.addaudithook(lambda event, given: event == 'open' and os.getpid() == pid and "
        f"str(given[0]).startswith({str(site.state)!r}) and print(given[0], file=sys.stderr));"
        "c.main()"
    )
    opened = site.run("apply", "--yes", python=("-c", script)).stderr.split()
    assert set(opened) == {str(site.state / PROPOSAL_NAME)}


@pytest.fixture
def stored(site):
    """Ten stored messages that Bayes has not learned, and their labels."""
    from spamtune.mail.intake import take_in
    from spamtune.model import Inputs

    for number in range(10):
        folder = site.root / ("spam" if number < 4 else "ham")
        folder.mkdir(exist_ok=True)
        (folder / str(number)).write_bytes(mail(f"words of message {number}", number))
    with open_database(site.state) as database:
        intake = take_in(database, site.config, Inputs((site.root / "ham",), (site.root / "spam",)))
    return {message.key: message.label for message in intake.mail}


@as_root
def test_apply_teaches_bayes_as_its_own_user(site, stored):
    site.configure(bayes={"user": "nobody"})
    site.propose(teach=stored)
    site.give_state_to_nobody()
    assert site.json("apply", "--yes")["taught"] == 10
    backup = read_backup(site.config)
    assert (backup.ham_messages, backup.spam_messages) == (6, 4)
    assert {p.stat().st_uid for p in (*site.bayes.iterdir(), *site.state.iterdir())} == {NOBODY}
    assert "assume that Bayes has learned" in site.local_cf.read_text()


def test_scores_that_need_mail_which_is_gone_are_not_applied(site, stored):
    site.propose(teach=stored)
    with open_database(site.state) as database:
        messages.forget(database, list(stored)[:5])
    assert "only 5 are still stored" in site.run("apply", "--yes", status=1).stderr
    assert BEGIN not in site.local_cf.read_text()


def test_bayes_is_not_taught_against_the_config(site, stored):
    site.propose(teach=stored)
    site.configure(bayes={"teach": False})
    assert "bayes.teach is off" in site.run("apply", "--yes", status=1).stderr
    assert not list(site.bayes.iterdir())


@as_root
@pytest.mark.parametrize("kind", ["link", "crafted"])
def test_a_planted_database_reaches_no_file_of_roots(site, stored, kind):
    site.propose(teach=stored)
    database, private = site.state / DATABASE_NAME, site.root / "private.db"
    private.write_bytes(content := database.read_bytes())
    private.chmod(0o600)
    if kind == "link":
        database.unlink()
        database.symlink_to(private)
    else:
        with closing(sqlite3.connect(database)) as crafted, crafted:
            crafted.execute("UPDATE filings SET path = 1, mailbox = 2")
    site.give_state_to_nobody()
    assert str(site.state) in site.run("apply", "--yes", status=1).stderr
    assert private.read_bytes() == content and BEGIN not in site.local_cf.read_text()


@as_root
def test_the_store_is_read_with_its_owners_rights_and_none_of_roots_files(site):
    site.give_state_to_nobody()
    with site.config_file.open() as roots:

        def rights():
            is_open = os.path.exists(f"/proc/self/fd/{roots.fileno()}")
            yield repr((os.getresuid(), 0 in (*os.getresgid(), *os.getgroups()), is_open)).encode()

        seen = list(privileges.read_as_owner(site.state, rights))
    assert seen == [repr(((NOBODY,) * 3, False, False)).encode()]


def test_a_reader_that_stalls_is_ended(site, monkeypatch):
    monkeypatch.setattr(privileges, "SECONDS_OF_SILENCE", 0.1)
    os.mkfifo(site.state / "pipe")
    with pytest.raises(SpamtuneError, match="stalled"):
        list(privileges.read_as_owner(site.state, lambda: [(site.state / "pipe").read_bytes()]))


@as_root
def test_root_leaves_the_proposal_to_the_directorys_owner(site):
    proposal = site.propose()
    site.give_state_to_nobody()
    save_proposal(site.state, replace(proposal, created=2))
    assert (site.state / PROPOSAL_NAME).stat().st_uid == NOBODY


@as_root
@pytest.mark.parametrize("has_block", [False, True])
def test_a_proposal_may_teach_bayes_and_leave_the_file_alone(site, stored, has_block):
    site.configure(bayes={"user": "nobody"})
    if has_block:
        site.propose()
        site.run("apply", "--yes")
    before = site.local_cf.read_bytes(), site.local_cf.stat().st_ino
    site.propose(TUNED if has_block else {}, teach=stored, created=2000)
    assert "changes no score. It teaches Bayes 10" in site.run("diff").stdout
    said = site.run("apply", "--yes" if has_block else "--auto").stdout
    assert "10 new messages" in said and read_backup(site.config).spam_messages == 4
    assert not site.json("apply", "--yes")["changed"]
    assert site.json("status")["proposal"] is None
    assert site.json("history")["in_force"] == (1 if has_block else None)
    assert "only taught Bayes" in site.run("rollback", "--yes").stdout
    assert "no score changed" in " ".join(site.run("history").stdout.split())
    assert (site.local_cf.read_bytes(), site.local_cf.stat().st_ino) == before
    site.run("rollback", "--yes", status=0 if has_block else 1)
    assert BEGIN not in site.local_cf.read_text()
