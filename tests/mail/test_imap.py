"""Mailboxes on a real Dovecot."""

import logging
from contextlib import closing
from dataclasses import replace
from itertools import count

import pytest

from spamtune.config import Imap
from spamtune.errors import SpamtuneError, UsageError
from spamtune.mail import imap
from spamtune.mail.intake import take_in
from spamtune.model import Inputs
from spamtune.setup import doctor
from tests.support.dovecot import MASTER_PASSWORD, PASSWORD, Relay, running_dovecot
from tests.support.mail import message, put
from tests.support.mailboxes import PLACED, SURE, delivered, found

pytestmark = pytest.mark.needs("dovecot", "openssl")
USERS = [f"user{number}@site.test" for number in range(30)]
NUMBERS = count()


@pytest.fixture(scope="module")
def server():
    with running_dovecot(USERS) as running:
        yield running


@pytest.fixture
def user(server, site, tmp_path):
    """A new account with ten messages in use, which the site reads by imaps."""
    name = USERS[next(NUMBERS)]
    with server.as_user(name) as client:
        for folder in ("Listes/Thé", "2024", "Sothach/Old"):
            client.create_folder(folder)
        for number in range(5):
            client.append("INBOX", delivered(number), ["\\Seen"] * (number < 4))
        client.append("Listes/Thé", delivered(5), ["\\Seen", "\\Answered"])
        client.append("2024", delivered(6), ["\\Seen", "$NotJunk"])
        client.append("Sothach", delivered(7, True))
        client.append("Sothach", delivered(8), ["\\Seen"])
        client.append("Sothach/Old", delivered(9, True))
        client.append("Bruscar", delivered(10))
        client.append("Uile", delivered(10))
        client.append("Seolta", delivered(11))
        client.append("INBOX", delivered(12), ["\\Deleted"])
        client.select_folder("INBOX")
    site.configure(
        mailboxes=(f"imaps://{name}@localhost:{server.tls_port}",),
        imap=Imap(secret(tmp_path / "password", PASSWORD), ca_file=server.ca_file),
    )
    return name


@pytest.fixture
def relay(server, site, user):
    with closing(Relay(server.port)) as running:
        site.configure(mailboxes=(f"imap://{user}@127.0.0.1:{running.port}",))
        yield running


def secret(path, text):
    put(path, f"{text}\r\n".encode()).chmod(0o600)
    return path


def given(site, address):
    with site.database() as database:
        return take_in(database, site.config, Inputs(mailboxes=(address,)))


def all_flags(server, user):
    with server.as_user(user) as client:
        return [
            client.select_folder(name, readonly=True) and client.fetch(client.search(), ["FLAGS"])
            for *_, name in client.list_folders()
            if name != "Listes"
        ]


def test_special_use_and_flags_are_read_and_left_alone(server, site, user, caplog):
    before = all_flags(server, user)
    with caplog.at_level(logging.DEBUG):
        intake = site.take_in()
    assert [found(intake, number) for number in range(4, 13)] == [
        *[("ham", PLACED, False), ("ham", SURE, False), ("ham", SURE, False)],
        *[("spam", PLACED, True), ("spam", PLACED, False), ("spam", PLACED, True)],
        *[None] * 3,
    ]
    assert site.contents() == [message(number) for number in range(10)]
    assert all_flags(server, user) == before
    assert not [record for record in caplog.records if record.name.startswith("imap")]
    assert not [path for path in site.state.iterdir() if PASSWORD.encode() in path.read_bytes()]


def test_only_what_is_new_is_fetched(server, site, user, relay):
    site.take_in()
    relay.requests = b""
    assert not site.take_in().changed
    assert b"FETCH" not in relay.requests
    with server.as_user(user) as client:
        client.select_folder("INBOX")
        client.move([1], "Sothach")
        client.add_flags([2], ["\\Flagged"])
        client.append("INBOX", delivered(20), ["\\Seen"])
    intake = site.take_in()
    assert [found(intake, number)[:2] for number in (0, 1, 20)] == [
        *[("spam", SURE), ("ham", SURE), ("ham", PLACED)]
    ]
    assert relay.requests.count(b"BODY.PEEK[]") == 1


def test_a_new_uidvalidity_gives_old_uids_to_other_mail(server, site, user):
    site.take_in()
    with server.as_user(user) as client:
        old = client.folder_status("2024")[b"UIDVALIDITY"]
        client.delete_folder("2024")
        client.create_folder("2024")
        client.append("2024", delivered(20), ["\\Seen"])
        assert client.folder_status("2024")[b"UIDVALIDITY"] != old
    server.admin("mailbox", "update", "-u", user, "--uid-validity", "77", "INBOX")
    intake = site.take_in()
    assert (found(intake, 6), found(intake, 20)) == (None, ("ham", PLACED, False))
    assert len(intake.mail) == 10
    assert ";UIDVALIDITY=77/" in intake.mail[0].path


@pytest.mark.parametrize(
    "cuts", [[20], [200], [900], [2500, 2500], [6000, 1 << 30, 3000], [1 << 30, 4000, 4000]]
)
def test_a_dropped_connection_is_made_again(site, relay, cuts):
    relay.cuts = list(cuts)
    assert site.contents() == [message(number) for number in range(10)]
    assert not relay.cuts


def test_a_server_that_stays_away_changes_no_label(site, relay):
    before = site.take_in().mail
    relay.cuts = [900] * 3
    intake = site.take_in()
    assert (intake.mail, intake.notes[0][:19]) == (before, "Lost the connection")
    relay.close()
    intake = site.take_in()
    assert (intake.mail, intake.notes[0][:14]) == (before, "Cannot connect")


def test_the_certificate_is_checked(server, site, user):
    with pytest.raises(SpamtuneError, match=r"not trusted.*mismatch"):
        given(site, f"imaps://{user}@127.0.0.1:{server.tls_port}")
    site.configure(imap=replace(site.config.folders.imap, ca_file=None))
    with pytest.raises(SpamtuneError, match=r"not trusted.*self.signed"):
        given(site, site.config.folders.mailboxes[0])


def test_beyond_loopback_the_password_waits_for_starttls(site, user, relay, monkeypatch):
    monkeypatch.setattr(imap, "_is_loopback", lambda _: False)
    assert len(given(site, f"imap://{user}@localhost:{relay.port}").mail) == 10
    assert b"STARTTLS" in relay.requests
    assert b"AUTHENTICATE" not in relay.requests
    with pytest.raises(SpamtuneError, match="not trusted"):
        given(site, f"imap://{user}@127.0.0.1:{relay.port}")


def test_the_master_user_reads_every_account(server, site, user, tmp_path):
    other = USERS[next(NUMBERS)]
    with server.as_user(other) as client:
        client.append("INBOX", delivered(30), ["\\Seen"])
    listed = put(tmp_path / "users", f"{user}\r\n{other}\n\nann@other.test\n".encode())
    site.configure(
        mailboxes=(f"imaps://*@site.test@localhost:{server.tls_port}",),
        imap=Imap(secret(tmp_path / "master", MASTER_PASSWORD), "boss", listed, server.ca_file),
    )
    intake = site.take_in()
    assert (len(intake.mail), len({m.mailbox for m in intake.mail}), intake.notes) == (11, 2, [])


def test_doctor_tries_the_login(site, user):
    site.configure(ham=(), spam=())
    assert [finding.level for finding in doctor.folders(site.config, {})] == ["ok"]
    secret(site.config.folders.imap.password_file, "wrong")
    assert "was refused" in next(doctor.folders(site.config, {})).text


def test_passwords(site, user, tmp_path, monkeypatch):
    address, settings = site.config.folders.mailboxes[0], site.config.folders.imap
    secret(settings.password_file, "wrong")
    with pytest.raises(SpamtuneError, match="was refused"):
        given(site, address)
    settings.password_file.chmod(0o644)
    with pytest.raises(UsageError, match="anyone may read"):
        given(site, address)
    site.configure(imap=replace(settings, password_file=None))
    with pytest.raises(UsageError, match="no IMAP password"):
        given(site, address)
    monkeypatch.setenv(imap.PASSWORD_VARIABLE, PASSWORD)
    assert len(given(site, address).mail) == 10
    monkeypatch.delenv(imap.PASSWORD_VARIABLE)
    secret(tmp_path / "all" / user, PASSWORD)
    site.configure(imap=replace(settings, password_file=tmp_path / "all"))
    assert len(given(site, address).mail) == 10


@pytest.mark.parametrize(
    "address",
    ["imaps://localhost", "pop3://a@localhost", "imap://a@localhost:x", "imap://a@localhost/Junk"],
)
def test_a_bad_address_is_explained(site, address):
    with pytest.raises(UsageError, match="write imaps://USER@HOST"):
        given(site, address)
