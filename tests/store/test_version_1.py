"""What version 0.1 stored opens whole.

version-1.tar.xz was written by that version and its plug-in, from made-up mail: spamd delivered
seven messages, then came `tune`, `apply`, one `forget` and one relabelling. Never make it anew
with later code.
"""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from spamtune.config import Live
from spamtune.delivery.records import take_in_scans
from spamtune.delivery.scans import summary
from spamtune.deploy import history
from spamtune.mail import messages
from spamtune.model import Label
from spamtune.siteconf.site import refreshed, tuned_sets
from spamtune.store.database import DATABASE_NAME, FORMAT_VERSION, open_database
from spamtune.store.results import count_fitted, load_outcome, load_proposal
from tests.support.small_site import small_site

# The others are caches, which a migration may empty.
LASTING_TABLES = (
    *("messages", "message_copies", "filings", "decisions", "forgotten", "last_inputs"),
    *("live_scans", "live_mail", "live_rule_lists", "rule_ages", "fits"),
)


@pytest.fixture
def site():
    with small_site() as site, tarfile.open(Path(__file__).parent / "version-1.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (site.root / member.name).parent.mkdir(exist_ok=True)
            (site.root / member.name).write_bytes(archive.extractfile(member).read())
        yield site


def test_the_database_keeps_every_row(site):
    with closing(sqlite3.connect(site.state / DATABASE_NAME)) as old:
        assert old.execute("PRAGMA user_version").fetchone() == (1,)
        before = {}
        for table in LASTING_TABLES:
            rows = old.execute(f"SELECT * FROM {table}")
            columns = ", ".join(column[0] for column in rows.description)
            before[f"SELECT {columns} FROM {table}"] = set(rows)
    with open_database(site.state) as database:
        assert database.execute("PRAGMA user_version").fetchone()[0] == FORMAT_VERSION
        assert not database.execute("PRAGMA foreign_key_check").fetchall()
        assert {query: set(map(tuple, database.execute(query))) for query in before} == before
        mail = messages.current_mail(database)
        assert messages.counts(database) == {Label.HAM: 108, Label.SPAM: 111}
        assert all(b"\nSubject: note " in messages.read_bytes(database, m.key) for m in mail)
        tuning = load_proposal(site.state).tuning
        assert count_fitted(database, tuning, (m.key for m in mail)) == 219


def test_the_plug_ins_log_is_read_whole(site, tmp_path):
    settings = Live(logs=(str(site.root / "spool"),), keep_days=36_500)
    for state in tmp_path, site.state:  # which has read it before, and gains no second copy
        with open_database(state) as database:
            assert take_in_scans(database, settings) == []
            assert summary(database).scans == 7


@pytest.mark.needs("spamassassin")
def test_the_block_is_the_proposal_and_can_be_rolled_back(site):
    proposal, (entry,) = load_proposal(site.state), history.entries(site.config)
    assert history.find([entry], proposal) == entry
    assert load_outcome(site.state).trials[0].proposed.false_positives == 1
    rules = site.read()
    assert rules.live.scores == proposal.tuning.scores
    assert set(rules.live.generated) == set(proposal.tuning.generated) != set()
    assert tuned_sets(rules) == {0} and refreshed(rules, (), True, ()) is None
    assert history.block_trouble(site.config, entry) is None
    assert site.json("status")["applied"]["number"] == 1
    site.run("rollback", "--yes")
    assert site.local_cf.read_text() == "# The admin's own\ndns_available no\n"
