import json

import pytest

from spamtune.mail import messages
from tests.support.mail import key, mbox, message, put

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
    spamtune("forget", *arguments, cwd=tmp_path)
    assert before - stored(stocked) == set(map(key, erased))


@pytest.mark.parametrize("arguments", [["--deleted"], ["ham/a"]])
def test_mail_that_has_left_the_folders(stocked, spamtune, tmp_path, arguments):
    (stocked.ham / "a").unlink()
    stocked.take_in()
    result = spamtune("forget", *arguments, "--json", cwd=tmp_path)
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
    "arguments", [[], ["typo"], ["--all", "--deleted"], ["--undo", "--deleted"]]
)
def test_an_unclear_request_erases_nothing(stocked, spamtune, arguments):
    spamtune("forget", *arguments, status=2)
    assert len(stored(stocked)) == 4
