"""Kills, full disks, damage, rivals and other users: a clear message, and the next run recovers."""

import multiprocessing
import os
import pwd
import resource
import signal
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, nullcontext
from pathlib import Path

import pytest

from spamtune.errors import SpamtuneError
from spamtune.mail import collect, filings, messages
from spamtune.store import state
from tests.support.mail import Site, key, message, put

MAIL = [message(number) for number in range(300)]
NOBODY = pwd.getpwnam("nobody")
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as two users")


def started(work):
    """Run in a forked process; the returned function waits for the result or the error's text."""
    context = multiprocessing.get_context("fork")
    results = context.SimpleQueue()

    def run():
        try:
            results.put(work())
        except SpamtuneError as error:
            results.put(str(error))

    process = context.Process(target=run)
    process.start()

    def result():
        process.join()
        return process.exitcode or results.get()

    return result


def unprivileged(work):
    def run():
        if os.geteuid() == 0:
            os.setgid(NOBODY.pw_gid)
            os.setuid(NOBODY.pw_uid)
        return work()

    return started(run)()


def fill(site, mail=MAIL):
    for number, data in enumerate(mail):
        put(site.ham / str(number), data)


@pytest.fixture
def daemons_site():
    """A site whose state directory belongs to an unprivileged user."""
    with tempfile.TemporaryDirectory() as root:
        os.chmod(root, 0o755)
        site = Site(Path(root))
        site.state.mkdir(0o700)
        if os.geteuid() == 0:
            os.chown(site.state, NOBODY.pw_uid, NOBODY.pw_gid)
        fill(site, MAIL[:2])
        yield site


def test_the_store_is_private_and_compressed(site):
    put(site.ham / "1", message(body="A confidential line.\n" * 50_000))
    site.take_in()
    assert site.state.stat().st_mode & 0o777 == 0o700
    (database,) = site.state.iterdir()
    assert database.stat().st_mode & 0o777 == 0o600
    assert database.stat().st_size < 500_000


def test_intake_is_light_enough_for_the_daemon():
    code = "import sys, spamtune.mail.intake; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "spamtune.mail.collect" in modules
    assert not {"numpy", "scipy", "rich"} & set(modules)


@pytest.mark.parametrize(
    ("module", "step", "calls"),
    [
        (messages, "add", 5),
        (collect, "save_seen_file", 9),
        (collect, "keep_only_seen_files", 1),
        (filings, "save", 1),
        (filings, "count_intake", 1),
        (filings, "save_fingerprint", 1),
    ],
)
def test_a_kill_loses_no_label_and_makes_no_order(site, module, step, calls):
    put(site.ham / "moved", MAIL[20])
    site.take_in()
    put(site.spam / "moved", MAIL[20])
    fill(site, MAIL[:10])
    put(site.spam / "both", MAIL[0])

    def killed():
        original, remaining = getattr(module, step), iter(range(calls - 1, -1, -1))

        def fatal(*arguments, **options):
            original(*arguments, **options)
            if not next(remaining):
                os.kill(os.getpid(), signal.SIGKILL)

        setattr(module, step, fatal)
        collect._SECONDS_BETWEEN_COMMITS = 0
        site.take_in()

    assert started(killed)() == -signal.SIGKILL
    intake = site.take_in()
    assert intake.changed
    assert site.labels() == {key(MAIL[20]): "spam"} | dict.fromkeys(map(key, MAIL[1:10]), "ham")
    assert [conflict.key for conflict in intake.conflicts] == [key(MAIL[0])]


def test_commands_at_once_each_get_their_own_mail(site):
    fill(site)
    put(site.spam / "1", message(999))
    jobs = [{}, {"ham": [site.ham]}, {"spam": [site.spam]}, {}]
    waits = [started(lambda given=given: len(site.take_in(**given).mail)) for given in jobs]
    assert [wait() for wait in waits] == [301, 300, 1, 301]


def test_a_file_renamed_during_the_pass_is_no_relabel(site, monkeypatch):
    path = put(site.ham / "1", MAIL[0])
    site.take_in()
    put(site.spam / "1", MAIL[0])
    site.take_in()
    path.touch()
    open_file = collect.open_file
    with monkeypatch.context() as patch:
        patch.setattr(
            collect,
            "open_file",
            lambda name: path.rename(site.ham / "1:2,S") and open_file(name),
        )
        assert site.take_in().skipped == []
    assert site.labels() == {key(MAIL[0]): "spam"}


def test_a_full_disk(site):
    fill(site, MAIL[:5])
    site.take_in()
    fill(site)

    def without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))
        site.take_in()

    assert "full" in started(without_room)()
    with site.database() as database:
        assert messages.counts(database)["ham"] == 5
    assert site.contents() == MAIL


def test_a_read_only_state_directory(daemons_site):
    site = daemons_site
    for _ in ("before there is a database", "and after"):
        site.state.chmod(0o500)
        assert "make it writable" in unprivileged(site.take_in)
        site.state.chmod(0o700)
        assert unprivileged(site.contents) == MAIL[:2]


@pytest.mark.parametrize("name", ["1", "."])
def test_unreadable_mail_is_reported_and_read_once_it_can_be(daemons_site, name):
    site = daemons_site
    (site.ham / name).chmod(0)
    skipped = unprivileged(lambda: site.take_in().skipped)
    assert skipped == [(str(site.ham / name), "cannot be read: Permission denied")]
    (site.ham / name).chmod(0o755)
    assert unprivileged(site.contents) == MAIL[:2]


def test_a_newer_format_is_refused_untouched(site):
    site.take_in()
    path = site.state / "spamtune.db"
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version=99")
    before = path.read_bytes()
    with pytest.raises(SpamtuneError, match="newer spamtune"):
        site.take_in()
    assert path.read_bytes() == before


@pytest.mark.parametrize("damage", [lambda data: b"x" * len(data), lambda data: data[:50_000]])
def test_a_ruined_database_is_set_aside_and_rebuilt(site, damage):
    fill(site)
    site.take_in()
    path = site.state / "spamtune.db"
    ruined = put(path, damage(path.read_bytes())).read_bytes()
    with pytest.raises(SpamtuneError, match=r"damaged.*spamtune.db.damaged-1; run this again"):
        site.take_in()
    assert (site.state / "spamtune.db.damaged-1").read_bytes() == ruined
    assert site.contents() == MAIL


def test_what_only_the_store_knew_survives_a_bad_page(site):
    fill(site, MAIL[:3])
    site.take_in()
    (site.ham / "0").unlink()
    with site.database() as database:
        messages.relabel(database, key(MAIL[1]), "spam")
        messages.forget(database, [key(MAIL[2])])
        query = "SELECT rootpage FROM sqlite_master WHERE name = 'seen_files'"
        (page,) = database.execute(query).fetchone()
    with (site.state / "spamtune.db").open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    with pytest.raises(SpamtuneError, match="damaged"):
        site.take_in()
    assert site.labels() == {key(MAIL[0]): "ham", key(MAIL[1]): "spam"}


@pytest.mark.parametrize("spoil", [lambda c: c[:-9], lambda c: c[:-2] + b"xx", lambda c: b"x"])
def test_a_damaged_copy_is_read_afresh(site, spoil):
    fill(site, MAIL[:1])
    site.take_in()
    with site.database() as database, database:
        (content,) = database.execute("SELECT content FROM message_copies").fetchone()
        database.execute("UPDATE message_copies SET content = ?", (spoil(content),))
    with pytest.raises(SpamtuneError, match="damaged"):
        site.contents()
    assert site.contents() == MAIL[:1]


def test_a_database_with_a_trigger_is_refused(site):
    with site.database() as database:
        database.execute("CREATE TRIGGER t AFTER INSERT ON intakes BEGIN SELECT 1; END")
    with pytest.raises(SpamtuneError, match="holds code"):
        site.take_in()


@needs_root
def test_root_does_not_lock_the_daemon_out(daemons_site):
    site = daemons_site
    state.write_state_file(site.state / "result.json", b"{}")
    with site.database(), state.state_lock(site.state / "lock", busy=""):
        assert site.contents() == MAIL[:2]
        owners = {path.name: path.stat().st_uid for path in site.state.iterdir()}
    assert {"spamtune.db-wal", "spamtune.db-shm", "lock", "result.json"} <= set(owners)
    assert set(owners.values()) == {NOBODY.pw_uid}
    assert (os.geteuid(), os.getegid()) == (0, 0)
    assert unprivileged(site.contents) == MAIL[:2]


@needs_root
def test_root_can_use_a_directory_that_its_owner_cannot_reach(site):
    site.state.mkdir()
    os.chown(site.state, NOBODY.pw_uid, NOBODY.pw_gid)
    site.state.parent.chmod(0o700)
    fill(site, MAIL[:1])
    assert site.contents() == MAIL[:1]


@needs_root
@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, name: os.mkfifo(name)])
@pytest.mark.parametrize("suffix", ["", "-wal", "-shm", "-journal"])
def test_root_follows_nothing_planted_in_the_state_directory(daemons_site, plant, suffix):
    site = daemons_site
    roots_own = put(site.state.parent / "private", b"")
    planted = site.state / f"spamtune.db{suffix}"
    plant(roots_own, planted)
    for attempt in (site.take_in, lambda: state.read_state_file(planted, limit=9)):
        with pytest.raises(SpamtuneError, match="link or special file"):
            attempt()
    with pytest.raises(SpamtuneError, match="plain file") if planted.is_fifo() else nullcontext():
        state.write_state_file(planted, b"new")
    assert (roots_own.read_bytes(), roots_own.stat().st_uid) == (b"", 0)
