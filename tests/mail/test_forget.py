import json
import os
import time

import pytest

from spamtune.mail import clean, filings, messages
from spamtune.model import Label
from tests.support.mail import FLAGGED, key, mbox, message, put

A, B = message(0), message(1, author="eve@secret-sender.example")
C = message(200_000, headers="Cc: Kim <kim@site.test>\n")


@pytest.fixture
def stocked(site):
    put(site.ham / "a", A)
    put(site.ham / "eve/b", B)
    put(site.spam / "box", mbox([C, message(200_001)]))
    site.take_in()
    return site


def stored(site):
    with site.database() as database:
        return messages.stored_keys(database)


@pytest.mark.parametrize(
    ("arguments", "erased"),
    [
        (["ham/a"], [A]),
        (["ham"], [A, B]),
        (["spam/box.0"], [C]),
        ([key(B)], [B]),
        ([key(B)[:12]], [B]),
        ([key(B)[:12].upper()], [B]),
        (["--address", "KIM@site.test"], [C]),
        (["--address", "@secret-sender.example"], [B]),
        (["--before", "2023-11-16"], [A, B]),
        (["ham", "--address", "example.org"], [A]),
        (["--deleted"], []),
        (["--all", "--dry-run"], []),
    ],
)
def test_selection(stocked, spamtune, tmp_path, arguments, erased):
    before = stored(stocked)
    spamtune("forget", *arguments, "--yes", cwd=tmp_path)
    assert before - stored(stocked) == set(map(key, erased))


@pytest.mark.parametrize("arguments", [["--deleted"], ["ham/a"]])
def test_mail_that_has_left_the_folders(stocked, spamtune, tmp_path, arguments):
    (stocked.ham / "a").unlink()
    stocked.take_in()
    result = spamtune("forget", *arguments, "--yes", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["forgotten"] == 1
    assert key(A) not in stored(stocked)


def test_no_trace_is_left_on_disk_while_another_process_has_the_store_open(stocked, spamtune):
    def on_disk():
        return b"".join(path.read_bytes() for path in stocked.state.iterdir())

    with stocked.database() as database:
        (content,) = database.execute(
            "SELECT content FROM message_copies WHERE key = ?", (key(B),)
        ).fetchone()
        put(stocked.state / "spamtune.db.damaged-1", content)
        put(stocked.state / "report.html", b"eve@secret-sender.example")
        spamtune("forget", key(B))
        assert content[-60:] not in on_disk()
        assert b"secret-sender" not in on_disk()
        assert b"example.org" in on_disk()


def test_whatever_refers_to_a_message_goes_with_it(site):
    with site.database() as database:
        links = database.execute(
            """SELECT tables.name, links.on_delete
               FROM sqlite_master AS tables, pragma_foreign_key_list(tables.name) AS links
               WHERE links."table" = 'messages'"""
        ).fetchall()
    assert ("message_copies", "CASCADE") in links
    assert {action for _, action in links} == {"CASCADE"}


def test_a_forgotten_message_stays_out_until_that_is_undone(stocked, spamtune):
    spamtune("forget", stocked.ham / "a")
    put(stocked.spam / "copy", A)
    for given in ({}, {"ham": [stocked.ham]}):
        intake = stocked.take_in(**given)
        assert key(A) not in {mail.key for mail in intake.mail}
        assert "spamtune forget --undo" in intake.notes[0]
    (stocked.spam / "copy").unlink()
    assert "1 message will be read again" in spamtune("forget", "--undo", "--all").stdout
    assert stocked.labels()[key(A)] == "ham"


@pytest.mark.parametrize(
    "arguments",
    [[], [""], ["--address", ""], ["typo"], ["--all", "--deleted"], ["--undo", "--deleted"]],
)
def test_an_unclear_request_erases_nothing(stocked, spamtune, arguments):
    spamtune("forget", *arguments, status=2)
    assert len(stored(stocked)) == 4


@pytest.mark.parametrize("arguments", [["--all"], ["--before", "2030-01-01"]])
@pytest.mark.parametrize(("answer", "left"), [("n\n", 4), ("", 4), ("y\n", 0)])
def test_it_asks_without_a_terminal_too(stocked, spamtune, arguments, answer, left):
    spamtune("forget", *arguments, input=answer, status=1 if left else 0)
    assert len(stored(stocked)) == left


def test_the_admins_own_files_in_the_state_directory_stay(stocked, spamtune):
    own = [put(stocked.state / name, b"<p>Mine") for name in ("notes.html", "ham/1", "a.json")]
    spamtune("forget", "--all", "--yes")
    assert [path.read_bytes() for path in own] == [b"<p>Mine"] * 3


def test_a_forgotten_file_is_not_named_again_by_later_runs(site, spamtune):
    path = put(site.ham / "letter-from-eve.eml", B)
    put(site.ham / "a", A)
    site.take_in()
    site.take_in(ham=[path])
    spamtune("forget", path)
    notes = site.take_in().notes
    assert notes and "from-eve" not in str(notes)
    assert not any(b"from-eve" in file.read_bytes() for file in site.state.iterdir())


@pytest.mark.parametrize("damage", [b"", b"junk" * 5000])
def test_forgotten_mail_stays_out_when_the_database_is_lost(stocked, spamtune, damage):
    spamtune("forget", key(B))
    (stocked.state / "spamtune.db").write_bytes(damage)
    spamtune("status", status=None)  # which replaces it
    assert key(A) in stocked.labels()
    assert key(B) not in stored(stocked)


def test_a_restored_backup_does_not_bring_forgotten_mail_back(stocked, spamtune):
    backup = (stocked.state / "spamtune.db").read_bytes()
    spamtune("forget", key(B))
    (stocked.state / "spamtune.db").write_bytes(backup)
    assert key(B) not in stocked.labels()
    assert key(B) not in stored(stocked)


@pytest.mark.parametrize("runs", [[200], [1, 190], [31] * 6])
def test_retention_holds_however_rare_the_runs(stocked, monkeypatch, runs):
    damaged = put(stocked.state / "spamtune.db.damaged-1", B)
    report = put(stocked.state / "report.html", b"<code>%b</code>" % key(B)[:12].encode())
    os.unlink(stocked.ham / "eve/b")
    now = time.time()
    for days in runs:
        assert key(B) in stored(stocked)
        now += days * 86_400
        monkeypatch.setattr(time, "time", lambda now=now: now)
        stocked.take_in()
    assert len(stored(stocked)) == 3
    assert not (damaged.exists() or report.exists())
    assert b"eve/b" not in (stocked.state / "spamtune.db").read_bytes()


def test_mail_whose_key_has_changed_since_format_1_keeps_its_fate(site, spamtune, monkeypatch):
    tagged = [FLAGGED + message(number, subject="SPAM: Hi") for number in range(2)]
    put(site.ham / "box", mbox(tagged))
    with monkeypatch.context() as as_before:
        as_before.setattr(clean, "_without_tags", lambda text, header: text)
        as_before.setattr(filings, "_path_digest", os.fsencode)
        site.take_in()
        with site.database() as database:
            messages.forget(database, [key(tagged[0])])
            messages.relabel(database, key(tagged[1]), Label.SPAM)
    assert site.labels() == {key(message(1, subject="Hi")): "spam"}
    assert len(stored(site)) == 1
