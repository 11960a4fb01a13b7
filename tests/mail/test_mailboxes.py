"""Whole mailboxes: what each message's place says, and how sure that is."""

import gzip
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest

from spamtune.config_file import parse_config
from spamtune.errors import UsageError
from spamtune.mail import filings, forgetting, mailboxes, messages
from spamtune.mail.intake import take_in
from spamtune.mail.verdicts import with_header_verdicts, without_unproven_rescues
from spamtune.model import Basis, Inputs, Label
from tests.support.mail import DELIVERED, key, mbox, message, put
from tests.support.mailboxes import PLACED, SURE, delivered, file_in, found, move, verdict


@pytest.fixture
def box(site, tmp_path):
    """Ten good messages in the inbox, and ten that the filter put in Junk."""
    root = tmp_path / "ann"
    for number in range(100, 110):
        file_in(root, "", number)
        file_in(root, ".Junk", number + 10, delivered(number + 10, True))
    site.configure(mailboxes=(str(root),))
    return root


def stored(site):
    with site.database() as database:
        return messages.stored_keys(database)


def test_labels_and_their_grounds(site, box):
    file_in(box, ".Junk", 0)
    file_in(box, "", 1, delivered(1, True))
    file_in(box, ".Lists.Tea", 2, flags="RS")
    file_in(box, "", 3, flags="FS")
    file_in(box, ".Junk", 4, gzip.compress(delivered(4, True)), flags="RS")
    file_in(box, "", 5, message(5))
    intake = site.take_in()
    assert [found(intake, number) for number in (100, 110, *range(6))] == [
        ("ham", PLACED, False),
        ("spam", PLACED, True),
        ("spam", PLACED, False),
        ("ham", PLACED, True),
        ("ham", SURE, False),
        ("ham", SURE, False),
        ("spam", PLACED, True),
        ("ham", PLACED, None),
    ]
    assert {(mail.mailbox, mail.weight) for mail in intake.mail} == {(str(box), 1)}
    assert not site.take_in().changed


def test_what_is_never_ham_is_not_even_stored(site, box):
    for number, folder in enumerate((".Sent", ".Drafts", ".Trash", ".Trash.Old", ".Learn spam")):
        file_in(box, folder, number)
    file_in(box, "", 10, flags="ST")
    file_in(box, "", 11, b"From: bob@site.test\nSubject: never sent\n\ntext\n")
    file_in(box, ".Seolta", 12, message(12, author="bob@site.test"))
    file_in(box, ".Archive", 0)  # as Gmail shows sent mail in All Mail
    assert len(site.take_in().mail) == len(stored(site)) == 20


def test_fresh_mail_waits_until_it_could_have_been_seen(site, box):
    now = int(time.time()) - DELIVERED
    file_in(box, "", now, flags="")
    file_in(box, ".Junk", now - 1, delivered(now - 1, True), flags=None)
    file_in(box, "", now - 9 * 86_400)
    file_in(box, "", now - 8 * 86_400, flags=None)  # the user has been away since
    file_in(box, "", 0, flags=None)
    intake = site.take_in()
    assert len(intake.mail) == 22
    assert "Left out 3 messages: too new for the user to have seen." in intake.notes


def test_new_unread_mail_that_moves_to_junk_was_moved_by_a_program(site, box):
    number = int(time.time()) - DELIVERED
    path = file_in(box, "", number, flags=None)
    site.take_in()
    path.rename(box / ".Junk/new" / path.name)
    assert found(site.take_in(), number) is None


def test_a_move_is_sure_and_overrules_a_decision(site, box):
    path = file_in(box, "", 0, message(0))
    site.take_in()
    with site.database() as database:
        messages.relabel(database, key(message(0)), Label.HAM)
    assert found(site.take_in(), 0) == ("ham", SURE, None)
    path = move(path, box, ".Junk")
    assert found(site.take_in(), 0) == ("spam", SURE, None)
    path = move(path, box, ".Trash")
    assert found(site.take_in(), 0) == ("spam", SURE, None)
    path = move(path, box, ".Receipts")
    assert found(site.take_in(), 0) == ("ham", SURE, None)
    move(path, box, ".Trash")
    assert found(site.take_in(), 0) is None
    assert key(message(0)) not in stored(site)


def test_emptied_junk_is_kept_until_the_retention_ends(site, box, monkeypatch):
    site.take_in()
    shutil.rmtree(box / ".Junk")
    assert len(site.take_in().mail) == 20
    later = time.time() + 2 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    site.configure(retention_days=1)
    assert len(site.take_in().mail) == len(stored(site)) == 10


def test_a_mailbox_that_is_away_changes_nothing_and_one_taken_out_goes(site, box):
    before = site.take_in().mail
    box.rename(box.with_name("away"))
    intake = site.take_in()
    assert intake.mail == before
    assert "Cannot read the mailbox" in intake.notes[0]
    site.configure(mailboxes=())
    assert site.take_in().mail == []
    with site.database() as database:
        assert database.execute("SELECT count(*) FROM mailbox_indexes").fetchone() == (0,)


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (message(0, headers=verdict(True)), None),
        (verdict(True, "evil.example").encode() + message(0), None),
        (delivered(0, headers=verdict(True)), False),
    ],
)
def test_a_forged_verdict_makes_no_rescue(site, box, data, expected):
    file_in(box, "", 0, data)
    assert found(site.take_in(), 0) == ("ham", PLACED, expected)


def test_a_milter_writes_below_the_hops(site, tmp_path):
    for number in range(20):
        data = message(number, headers=verdict(number < 5))
        file_in(tmp_path / "box", ".Junk" if 0 < number < 5 else "", number, data)
    file_in(tmp_path / "box", "", 20, message(20, headers=verdict(True) + verdict(False)))
    site.configure(mailboxes=(str(tmp_path / "box"),))
    intake = site.take_in()
    assert (found(intake, 0), found(intake, 20)) == (("ham", PLACED, True), ("ham", PLACED, None))


def test_flagged_mail_in_the_inbox_is_no_rescue_where_nothing_files_it(site, box):
    file_in(box, "", 0, delivered(0, True), flags="")
    assert found(site.take_in(), 0) is None
    for number in range(1, 12):
        file_in(box, "", number, delivered(number, True), flags="RS" if number == 1 else "S")
    intake = site.take_in()
    assert (found(intake, 1), found(intake, 2)) == (("ham", SURE, True), None)


def test_nor_is_it_by_the_plug_ins_verdict(site, box):
    mail = site.take_in().mail
    assert without_unproven_rescues(mail, {m.key: m.flagged or m is mail[0] for m in mail}) == mail
    assert without_unproven_rescues(mail, {m.key: m is mail[0] for m in mail}) == mail[1:]


def test_keywords_count_only_where_no_program_sets_them(site, box):
    for folder in ("", ".Junk"):
        put(box / folder / "dovecot-keywords", b"0 NonJunk\n1 $Junk\n")
    file_in(box, "", 0, flags="Sa")
    file_in(box, "", 1, flags="Sb")
    file_in(box, ".Junk", 2, flags="Sb")
    file_in(box, ".Junk", 3, flags="")  # unread: some program put it there
    file_in(box, ".Junk", 4, flags="Sa")
    weak_spam = ("spam", PLACED, True)
    intake = site.take_in()
    assert [found(intake, number) for number in range(5)] == [
        *[("ham", SURE, False), ("spam", SURE, False), ("spam", SURE, False), weak_spam, None]
    ]
    for number in range(10, 20):
        file_in(box, "", number, flags="Sa")
    intake = site.take_in()
    assert [found(intake, n) for n in range(3)] == [("ham", PLACED, False), None, weak_spam]


def test_junk_is_known_by_what_it_holds(site, box):
    (box / ".Junk").rename(box / ".Sothach")
    assert found(site.take_in(), 110) == ("spam", PLACED, True)
    file_in(box, ".Junk", 0, delivered(0, True))
    assert found(site.take_in(), 110) is None  # it may be Trash, or rescued mail


@pytest.mark.parametrize(
    "names",
    [
        ("INBOX", "Lists/Tea", "Skr&AOQ-ppost", "Sent"),  # Dovecot
        ("Inbox", "Inbox.sbd/Tea", "Junk", "Trash.sbd/Old"),  # Thunderbird
    ],
)
def test_mbox_trees(site, tmp_path, names):
    root = tmp_path / "mail"
    marks = (b"X-Mozilla-Status: 0003\n", b"Status: RO\n", b"Status: RO\n", b"")
    for number, (name, mark) in enumerate(zip(names, marks, strict=True)):
        put(root / name, mbox([delivered(number), delivered(number + 10)], headers=mark))
    with (root / names[0]).open("ab") as file:
        file.write(mbox([delivered(20)], headers=b"X-Mozilla-Status: 0009\n"))
    put(root / "Inbox.msf", b"// mork")
    site.configure(mailboxes=(str(root),))
    intake = site.take_in()
    assert [found(intake, number) for number in (10, 11, 12, 13, 20)] == [
        *[("ham", SURE, False), ("ham", PLACED, False), ("spam", PLACED, False), None, None]
    ]
    assert intake.notes == []


def test_takeout_has_labels_for_folders(site, tmp_path):
    labels = (b"Inbox,Opened", b"Spam,Opened", b"Trash", b"Sent")
    entries = (
        mbox([message(n)], headers=b"X-Gmail-Labels: %b\n" % x) for n, x in enumerate(labels)
    )
    site.configure(mailboxes=(str(put(tmp_path / "All mail.mbox", b"".join(entries))),))
    assert site.labels() == {key(message(0)): "ham", key(message(1)): "spam"}


def test_nested_maildirs_and_globs(site, tmp_path):
    for number, user in enumerate(("bin", "a.sent.b")):
        file_in(tmp_path / "vmail" / user, "Lists/Tea", number)
        file_in(tmp_path / "vmail" / user, "INBOX/Spam", number + 10)
    site.configure(mailboxes=(str(tmp_path / "vmail/*"),))
    assert [mail.label for mail in site.take_in().mail] == ["ham", "ham", "spam", "spam"]


def test_a_quarantine_gives_only_weak_spam(site, tmp_path):
    for number, name in enumerate(("a/spam-aB3.gz", "b/virus-bB3", "banned-cB3")):
        put(tmp_path / "virusmails" / name, gzip.compress(message(number)))
    site.configure(mailboxes=(str(tmp_path / "virusmails"),))
    assert [(m.label, m.flagged) for m in site.take_in().mail] == [("spam", True)]


def test_only_new_files_are_opened(site, box, monkeypatch):
    site.take_in()
    opened, open_file = set(), mailboxes.open_file
    monkeypatch.setattr(mailboxes, "open_file", lambda path: opened.add(path) or open_file(path))
    new = file_in(box, "", 0)
    (box / "cur/100.M0.mx:2,S").rename(box / "cur/100.M0.mx:2,RS")
    assert found(site.take_in(), 100) == ("ham", SURE, False)
    assert {path for path in opened if "/cur/" in path} == {str(new)}


def test_a_sorted_copy_wins_and_has_its_verdict(site, box):
    put(site.spam / "1", delivered(100))
    mail = site.take_in().mail
    assert len(mail) == 20
    with site.database() as database:
        first = with_header_verdicts(database, mail, ())[0]
    assert (first.label, first.basis, first.flagged) == ("spam", Basis.SORTED, False)


def test_a_report_beats_another_users_silence(site, box, tmp_path):
    file_in(tmp_path / "bob", ".Junk", 100)
    site.configure(mailboxes=(str(box), str(tmp_path / "bob")))
    assert found(site.take_in(), 100) == ("spam", PLACED, False)


def test_forgotten_mail_stays_out(site, box):
    site.take_in()
    with site.database() as database:
        forgetting.forget(database, site.state, [key(message(110))])
    for _ in range(2):
        assert b"110.M0" not in (site.state / "spamtune.db").read_bytes()
        intake = site.take_in()
        assert len(intake.mail) == len(stored(site)) == 19
        assert "110" not in " ".join(intake.notes)


def test_a_rescue_into_an_inbox_that_lies_apart(site, box, tmp_path):
    site.configure(mailboxes=(str(box), str(tmp_path / "spool")))
    site.take_in()
    put(tmp_path / "spool", mbox([delivered(110, True)]))
    (box / ".Junk/cur/110.M0.mx:2,S").unlink()
    assert found(site.take_in(), 110) is None


@pytest.mark.parametrize(("goal", "label"), [(".Trash", "spam"), (".Old", None), ("", None)])
def test_mail_that_leaves_a_listed_junk_folder(site, box, goal, label):
    site.configure(mailboxes=(), spam=(box / ".Junk",))
    path = move(box / ".Junk/cur/110.M0.mx:2,S", box, ".Junk")
    site.take_in()
    path = move(path, box, ".Trash")
    site.take_in()
    move(path, box, goal)
    labels = site.labels()
    assert labels.get(key(message(110))) == label
    assert len(labels) == len(stored(site)) == 9 + bool(label)


def test_or_a_listed_junk_mbox(site, tmp_path):
    junk = put(tmp_path / "mail/Junk", mbox([message(0), message(1), message(2)]))
    site.configure(spam=(junk,))
    site.take_in()
    put(junk, mbox([message(1), message(2)]))
    put(tmp_path / "mail/INBOX", mbox([message(0), message(3)]))
    assert set(site.labels()) == {key(message(1)), key(message(2))}


def test_given_mailboxes_are_remembered_with_the_admins_word(site, box):
    config = replace(site.config, folders=type(site.config.folders)())
    inputs = Inputs(mailboxes=(str(box),), fair_sample=True)
    with site.database() as database:
        with pytest.raises(UsageError, match=r"--mailbox .*: no such file"):
            take_in(database, config, Inputs(mailboxes=(str(box / "none"),)))
        take_in(database, config, inputs)
        assert filings.last_inputs(database) == inputs
        file_in(box, "", 0)
        assert len(take_in(database, config, Inputs()).mail) == 21


def test_the_config_takes_paths_and_addresses_but_no_password():
    text = b"folders:\n  mailboxes: [vmail/*, 'imaps://ann@example.org@host:993']\n"
    folders = parse_config(text, Path("/etc/c.yaml")).folders
    assert folders.mailboxes == ("/etc/vmail/*", "imaps://ann@example.org@host:993")
    assert folders.patterns == (Path("/etc/vmail/*"),)
    with pytest.raises(UsageError, match="must not hold a password") as refusal:
        parse_config(text.replace(b".org@", b".org:s3/cr@t@"), Path("/etc/c.yaml"))
    assert "s3" not in str(refusal.value)


def test_a_sample_is_steady_and_keeps_corrections(site, box, tmp_path):
    for number in range(200, 800):
        file_in(box, "", number)
    for number in range(10):
        file_in(box, ".Junk", number)
    file_in(tmp_path / "small", "", 1000)
    site.configure(mailboxes=(str(box), str(tmp_path / "small")), sample_size=150)
    intake = site.take_in()
    assert 120 < len(intake.mail) == len(stored(site)) < 180
    assert all(found(intake, number) for number in (*range(10), 1000))
    assert sum(m.weight for m in intake.mail if m.label == "ham") == pytest.approx(611, rel=0.2)
    assert not site.take_in().changed
    for number in range(800, 830):
        file_in(box, "", number)
    after = site.labels()
    assert len({m.key for m in intake.mail} - set(after)) < 15
    assert set(after) == stored(site)
