"""Whose Bayes database is read and taught: in files, SQL and Redis."""

import os
import pickle
import shutil
import socket
import sqlite3
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from spamtune.errors import NoProposalError
from spamtune.evidence.gather import gather
from spamtune.model import Inputs
from spamtune.privileges import read_as_owner
from spamtune.spamassassin import learning
from spamtune.store.database import open_database
from tests.support.service import mail_site, message, wait_for
from tests.support.spamd import free_port, running_spamd

pytestmark = [
    pytest.mark.needs("spamassassin", "spamd", "spamc"),
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change user"),
]

_COUNTS = "spam_count INT DEFAULT 0, ham_count INT DEFAULT 0"
TABLES = f"""
CREATE TABLE bayes_global_vars (variable, value);
INSERT INTO bayes_global_vars VALUES ('VERSION', '3');
CREATE TABLE bayes_expire (id INT, runtime INT);
CREATE TABLE bayes_seen (id INT, msgid, flag, PRIMARY KEY (id, msgid));
CREATE TABLE bayes_token (id INT, token, {_COUNTS}, atime INT, PRIMARY KEY (id, token));
CREATE TABLE bayes_vars (id INTEGER PRIMARY KEY, username, {_COUNTS}, token_count INT DEFAULT 0,
  last_expire INT DEFAULT 0, last_atime_delta INT DEFAULT 0, last_expire_reduce INT DEFAULT 0,
  oldest_token_age INT DEFAULT 2147483647, newest_token_age INT DEFAULT 0);
"""


@pytest.fixture
def site():
    with mail_site() as site:
        for number in range(12):
            site.file("spam" if number % 2 else "ham", number, message(number, spam=number % 2))
        site.configure(bayes={"user": "daemon"}, score_set=2)
        yield site


def use_sql(site):
    with closing(sqlite3.connect(site.bayes / "sql")) as database:
        database.executescript(TABLES)
    (site.bayes / "sql").chmod(0o666)
    shutil.copy(Path(__file__).parents[1] / "support/SiteSQL.pm", site.site)
    site.add_lines(
        "loadplugin SiteSQL SiteSQL.pm\nbayes_store_module SQLiteStore\n"
        f"bayes_sql_dsn DBI:SQLite:{site.bayes}/sql\n"
    )


@contextmanager
def running_redis(site):
    port = free_port()
    site.add_lines(
        "bayes_store_module Mail::SpamAssassin::BayesStore::Redis\n"
        f"bayes_sql_dsn server=127.0.0.1:{port}\n"
    )
    line = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(line, cwd=site.root, stdout=subprocess.DEVNULL) as server:
        try:
            ping = ["redis-cli", "-p", str(port), "ping"]
            wait_for(lambda: b"PONG" in subprocess.run(ping, capture_output=True).stdout)
            yield
        finally:
            server.kill()


def as_the_daemon(site, work):
    for path in (site.state, *site.state.iterdir()):
        shutil.chown(path, "nobody")
    return pickle.loads(next(read_as_owner(site.state, lambda: [pickle.dumps(work(site.config))])))


def held(config):
    backup = learning.read_backup(config)
    return backup and (backup.ham_messages, backup.spam_messages, len(backup.seen))


@pytest.mark.needs("redis-server")
def test_the_daemon_reads_another_accounts_redis(site):
    with running_redis(site):
        assert as_the_daemon(site, held) == (0, 0, 0)
        site.run("learn")
        assert as_the_daemon(site, held) == (6, 6, 12)
    assert as_the_daemon(site, held) is None


def test_the_daemon_reads_another_accounts_sql(site):
    use_sql(site)
    assert as_the_daemon(site, held) == (0, 0, 0)
    site.run("learn")
    assert as_the_daemon(site, held) == (6, 6, 12)
    (site.bayes / "sql").chmod(0o600)
    assert as_the_daemon(site, held) is None


def test_files_that_the_daemon_may_not_read_are_not_taken_for_empty(site, monkeypatch):
    def refusal(config):
        with open_database(config.state_dir) as database:
            automatic = gather(database, replace(config, score_set=0), Inputs())
            with pytest.raises(NoProposalError) as raised:
                gather(database, config, Inputs())
        return len(automatic.mail), str(raised.value)

    site.add_lines("bayes_file_mode 0700\n")
    site.configure(bayes={"user": "daemon"}, score_set=2, scan={"engine": "spamassassin"})
    monkeypatch.setattr(learning, "BACKUP_SOCKET", str(site.root / "socket"))
    assert as_the_daemon(site, held) == (0, 0, 0)
    site.run("learn")
    messages, reason = as_the_daemon(site, refusal)
    assert messages == 12 and "cannot read the scanner's Bayes database" in reason

    backup = subprocess.run(site.command("learn", "--backup"), capture_output=True).stdout
    replies = {backup: (6, 6, 12), backup[:-60]: None, backup[:-2] + b"x\n": None}
    with socket.socket(socket.AF_UNIX) as unit:
        unit.bind(learning.BACKUP_SOCKET)
        unit.listen()
        os.chmod(learning.BACKUP_SOCKET, 0o666)

        def serve():
            for reply in replies:
                with unit.accept()[0] as connection:
                    connection.sendall(reply)

        threading.Thread(target=serve, daemon=True).start()
        assert [as_the_daemon(site, held) for _ in replies] == list(replies.values())


def test_an_sql_row_is_taught_only_once_scans_are_seen_to_use_it(site):
    use_sql(site)
    site.install_plugin()
    site.configure(bayes={"user": "nobody"})

    def sets():
        with open_database(site.state) as database:
            return list(gather(database, site.config, Inputs()).matrices)

    with running_spamd(site.site, rules_dir=site.rules) as spamd:
        assert "chooses a database for each recipient" in site.run("learn", status=1).stderr
        for user in ("alice", "bob"):
            spamd.spamc(message(100), "-u", user)
        assert "none of the last 2 scans used" in site.run("learn", status=1).stderr
        assert (held(site.config), sets()) == ((0, 0, 0), [0])
        assert "Bayes is not taught" in site.status()["agreement"]["differences"][0]

        for number in range(20):
            spamd.spamc(message(number + 200), "-u", "nobody")
        assert sets() == [2, 0]
        site.run("learn")
        spamd.spamc(message(101), "-u", "nobody")
    assert site.records()[-1]["set"] == 2
