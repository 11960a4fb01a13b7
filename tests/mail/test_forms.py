"""Mail as programs really store it gives the same messages as clean mail, or a reason."""

import base64
import bz2
import codecs
import gzip
import lzma
import os

import lz4.block
import lz4.frame
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from spamtune.errors import UsageError
from spamtune.mail import formats as mbox_format
from tests.support.mail import DELIVERED, key, maildir, mbox, message, multipart, put

MAIL = [
    message(0),
    message(1, body="Hello\n\nFrom here on it is harder.\n>From a quote\n"),
    message(2, body="Ends in blank lines\n\n\n"),
]


def dovecot_lz4(data):
    blocks = (
        lz4.block.compress(data[n : n + 99], store_size=False) for n in range(0, len(data), 99)
    )
    start = b"Dovecot-LZ4\r\x2a\x9b\xc5" + (65536).to_bytes(4)
    return start + b"".join(len(block).to_bytes(4) + block for block in blocks)


COMPRESSORS = [
    gzip.compress,
    bz2.compress,
    lzma.compress,
    zstandard.compress,
    lz4.frame.compress,
    dovecot_lz4,
]
INTERNAL = (
    b"From MAILER_DAEMON  Tue Nov 14 22:13:20 2023\n"
    b"From: Mail System Internal Data <MAILER-DAEMON@site.test>\n"
    b"Subject: DON'T DELETE THIS MESSAGE -- FOLDER INTERNAL DATA\n"
    b"X-IMAP: 1700000000 0000000003\n\nKept by the server.\n\n"
)
MBOXES = {
    "plain": mbox(MAIL),
    "thunderbird": mbox(
        MAIL,
        b"From - Tue Nov 14 22:13:20 2023\n",
        b"X-Mozilla-Status: 0001\nX-Mozilla-Status2: 00000000\nX-Mozilla-Keys: junk    \n",
    ),
    "thunderbird without dates": mbox(MAIL, b"From \n"),
    "takeout": mbox(
        MAIL,
        b"From 1782580000000000000@xxx Tue Nov 14 22:13:20 +0000 2023\n",
        b"X-GM-THRID: 17825\nX-Gmail-Labels: Inbox,Opened\n",
    ),
    "dovecot": INTERNAL + mbox(MAIL, headers=b"X-UID: 7\nStatus: RO\nX-Keywords: $NotJunk  \n"),
    "wrong content-length": mbox(MAIL, headers=b"Content-Length: 700\nLines: 3\n"),
    "no blank lines between": b"".join(mbox([each])[:-1] for each in MAIL[:2]) + mbox(MAIL[2:]),
    "mark and blank lines first": codecs.BOM_UTF8 + b"\n\n" + mbox(MAIL),
}


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize("dialect", MBOXES)
def test_an_mbox_gives_the_original_bytes(site, dialect, line_end):
    put(site.ham / "Inbox", MBOXES[dialect].replace(b"\n", line_end))
    assert site.contents() == MAIL


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compressed_files_are_known_by_content(site, compress):
    put(site.ham / "archive", compress(mbox(MAIL[:2])))
    put(maildir(site.ham / "box") / "cur/1700000000.M1P2.host,S=400:2,S", compress(MAIL[2]))
    assert site.contents() == MAIL


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_a_cut_off_compressed_file_is_reported(site, compress):
    put(site.ham / "mail", compress(MAIL[0])[:-12])
    assert site.contents() == []
    assert site.reasons() == ["compressed, but damaged or cut short"]


def test_content_length_protects_an_unquoted_message_in_a_body(site):
    body = mbox([message(7)]).decode() + ">From the author\n"
    outer = message(0, body=body)
    entry = b"From a Tue Nov 14 22:13:20 2023\nContent-Length: %d\n%b\n" % (len(body), outer)
    put(site.ham / "mutt", entry + mbox([message(1)]))
    assert site.contents() == [outer, message(1)]


def test_an_unquoted_from_in_a_body_starts_no_message(site):
    mail = [message(0, body="Hi\n\nFrom 10:30 on we meet\nPlace: here\n\nBye\n"), message(1)]
    put(site.ham / "box", b"".join(b"From a Tue Nov 14 22:13:20 2023\n%b\n" % m for m in mail))
    assert site.contents() == mail


def test_a_message_in_an_mbox_is_named_by_its_offset(site):
    box = put(site.ham / "box", mbox(MAIL[:2]))
    places = [(mail.path, mail.mailbox) for mail in site.take_in().mail]
    assert places == [(f"{box}.0", str(box)), (f"{box}.{len(mbox(MAIL[:1]))}", str(box))]


@given(st.integers(1, 700))
def test_splitting_does_not_depend_on_where_reads_end(size):
    data = mbox(MAIL)
    chunks = (data[n : n + size] for n in range(0, len(data), size))
    assert [entry for _, entry in mbox_format.split(chunks)] == [mbox([each]) for each in MAIL]


@pytest.mark.parametrize(
    "mark", [b"X-Mozilla-Status: 0009\n", b"X-Status: D\n", b"X-Gmail-Labels: Opened,Spam\n"]
)
def test_what_was_moved_out_of_an_mbox_is_not_ham(site, mark):
    put(site.ham / "Inbox", mbox(MAIL[:1]) + mbox(MAIL[1:2], headers=mark))
    put(site.spam / "Reported", mbox(MAIL[1:2]))
    assert site.labels() == {key(MAIL[0]): "ham", key(MAIL[1]): "spam"}
    assert len(site.reasons()) == 1


ONE = MAIL[1]
SINGLE_FILES = {
    "mark.eml": codecs.BOM_UTF8 + ONE,
    "blank lines.eml": b"\r\n\r\n" + ONE,
    "windows.eml": ONE.replace(b"\n", b"\r\n"),
    "old mac": ONE.replace(b"\n", b"\r"),
    "mixed line ends": b"X-UID: 1\n" + ONE.replace(b"\n", b"\r\n"),
    "procmail": b"From ann@example.org  Tue Nov 14 22:13:20 2023\n" + ONE,
    "lone.mbox": mbox([ONE]),
    "12.emlx": b"%-10d\n%b<?xml version='1.0'?>\n<plist><dict/></plist>\n" % (len(ONE), ONE),
    os.fsdecode(b"caf\xe9 \n.eml"): ONE,
    "spam.eml": ONE,
}


@pytest.mark.parametrize("name", SINGLE_FILES, ids=ascii)
def test_a_single_file_gives_the_original_bytes(site, name):
    path = put(site.ham / name, SINGLE_FILES[name])
    assert site.contents() == [ONE]
    assert site.take_in().mail[0].path.startswith(str(path))


def test_every_copy_of_a_message_is_one_message(site):
    for name, data in SINGLE_FILES.items():
        put(site.ham / name, data)
    put(site.ham / "mboxo", mbox([ONE, ONE]).replace(b">>From", b">From"))
    assert site.labels() == {key(ONE): "ham"}


@pytest.mark.parametrize("name", ["box/cur/1", "mh/1", "one.eml"])
def test_a_sender_cannot_split_a_file_that_holds_one_message(site, name):
    maildir(site.ham / "box")
    put(site.ham / "mh/.mh_sequences", b"cur: 1\n")
    outer = message(0, body="\n" + mbox([message(7)]).decode())
    put(site.ham / name, b"From a Tue Nov 14 22:13:20 2023\n" + outer)
    assert site.contents() == [outer]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"CRYPTED\x03\x07\x02\x00\x00", "doveadm"),
        (b"2 M1e C6553f100\n\x01\x02N 0000000000000190\n" + ONE, "doveadm"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(600), "Outlook .msg"),
        (b"!BDN" + bytes(60), "Outlook .pst"),
        (b"PK\x03\x04" + ONE, "archive"),
        (gzip.compress(bytes(257) + b"ustar\0" + bytes(249) + ONE), "archive"),
        (ONE.decode().encode("utf-16"), "UTF-16"),
        (b"Y  7 /mail/1 A,B time=1\n", "--ham-log"),
        (b"Shopping list\n\nmilk\n", "not mail"),
        (b"From the desk of Ann\n\nDear Bob\n", "not mail"),
        (b"\n\n", "not mail"),
        (b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_a_message_is_named_with_the_cause(site, data, cause):
    path = put(site.ham / "file", data)
    for _ in range(2):  # also once it is known
        intake = site.take_in()
        assert intake.mail == []
        (note,) = intake.notes
        assert str(path) in note
        assert cause in note


def test_maildir_plus_plus(site):
    box = maildir(site.ham / "Maildir")
    put(box / "new/1.a.host", message(0))
    put(box / "cur/2.a.host:2,S", message(1))
    put(maildir(box / ".Lists.Tea") / "cur/3.a.host:2,RS", message(2))
    put(maildir(box / ".Junk") / "cur/4.a.host:2,", message(3))
    unwanted = ["tmp/5.a.host", "cur/6.a.host:2,ST", "dovecot.index.cache", "dovecot-uidlist"]
    for name in (".Trash", ".INBOX.Trash.Old", ".Deleted Items", ".Sent", ".Drafts", ".Spam"):
        maildir(box / name)
        unwanted.append(f"{name}/cur/7.a.host:2,S")
    for number, name in enumerate(unwanted, 10):
        put(box / name, message(number))
    site.configure(spam=(box / ".Junk",))
    found = [(mail.label, mail.mailbox) for mail in site.take_in().mail]
    assert found == [
        ("ham", str(box)),
        ("ham", str(box)),
        ("ham", f"{box}/.Lists.Tea"),
        ("spam", f"{box}/.Junk"),
    ]


def test_mh_folder_and_stray_files(site):
    put(site.ham / "1", MAIL[0])
    for name in (",2", ".mh_sequences", ".DS_Store", "._1", "3.part", "Inbox.msf", ".git/4"):
        put(site.ham / name, MAIL[1])
    os.mkfifo(site.ham / "pipe")
    assert site.contents() == MAIL[:1]
    assert len(site.reasons()) == 8


@pytest.mark.parametrize("pattern", ["*/.*", "*/.*/cur", "*/.*/*", "*/.*/cur/*"])
def test_a_glob_never_makes_trash_ham(site, pattern):
    put(maildir(site.ham / "ann/.Archive") / "cur/1", MAIL[0])
    put(site.ham / "ann/.Archive/tmp/2", MAIL[1])
    trash = put(maildir(site.ham / "ann/.Trash") / "cur/3", MAIL[2]).parent.parent
    site.configure(ham=(site.ham / pattern,))
    assert site.contents() == MAIL[:1]
    assert any(skipped.path.startswith(str(trash)) for skipped in site.take_in().skipped)


def test_trash_is_read_when_it_is_named(site):
    put(maildir(site.ham / "ann/.Trash") / "cur/1", MAIL[0])
    site.configure(ham=(site.ham / "*/.Trash",))
    assert site.contents() == MAIL[:1]


def test_a_folder_with_glob_characters_in_its_name(site):
    folder = put(site.ham / "[Gmail]/1", MAIL[0]).parent
    assert site.labels(ham=[folder]) == {key(MAIL[0]): "ham"}


def test_symlinks_are_followed_once(site, tmp_path):
    (site.ham / "elsewhere").symlink_to(put(tmp_path / "other/1", MAIL[0]).parent)
    (site.ham / "loop").symlink_to(site.ham)
    (tmp_path / "other/back").symlink_to(tmp_path / "other")
    (site.ham / "self").symlink_to(site.ham / "self")
    (site.ham / "dangling").symlink_to(tmp_path / "nothing")
    assert site.contents() == MAIL[:1]
    assert {os.path.basename(s.path) for s in site.take_in().skipped} == {
        "back",
        "self",
        "dangling",
    }


def test_a_missing_folder_stops_a_command_but_not_the_service(site):
    with pytest.raises(UsageError, match=r"--spam .*/typo: no such file"):
        site.take_in(ham=[site.ham], spam=[site.spam / "typo"])
    site.spam.rmdir()
    assert site.take_in().notes == [f"The spam folder {site.spam} does not exist."]


def test_reports_give_their_attachments(site, tmp_path):
    report = multipart(
        9,
        "Content-Type: text/plain\n\nThese got through.",
        f"Content-Type: message/rfc822\n\n{MAIL[0].decode()}",
        'Content-Type: application/octet-stream; name="b.EML"\nContent-Transfer-Encoding: base64'
        f"\n\n{base64.encodebytes(MAIL[1]).decode()}",
        'Content-Disposition: attachment; filename="c.msg"\nContent-Transfer-Encoding: base64'
        "\n\n0M8R4KGxGuE=",
    )
    put(tmp_path / "reports/1", report)
    put(tmp_path / "reports/2", message(8, body="> inline forward\n"))
    site.configure(spam_reports=(tmp_path / "reports",))
    assert site.contents() == MAIL[:2]
    assert [(m.label, m.received - DELIVERED) for m in site.take_in().mail] == [
        ("spam", 0),
        ("spam", 1),
    ]
    outlook, inline = site.reasons()
    assert "Outlook" in outlook
    assert "not inline" in inline


@pytest.mark.parametrize(
    "naming",
    [
        "Content-Disposition: attachment; filename*=UTF-8''Gr%C3%B6%C3%9Fe.eml",
        "Content-Disposition: attachment;\n filename*0*=UTF-8''%C3%B6;\n filename*1*=e%2Eeml",
        'Content-Type: application/octet-stream; name="=?UTF-8?B?R3LDtsOfZS5lbWw=?="',
        'Content-Type: application/octet-stream; name="=?latin1?Q?Gr=F6?=\n =?latin1?Q?e=2Eeml?="',
        'Content-Type: application/octet-stream; name="Größe.eml"',
    ],
)
def test_an_attachment_is_found_under_any_spelling_of_its_name(site, tmp_path, naming):
    put(tmp_path / "reports/1", multipart(9, f"{naming}\n\n{MAIL[0].decode()}"))
    site.configure(spam_reports=(tmp_path / "reports",))
    assert site.contents() == MAIL[:1]


def test_the_parts_of_a_digest_are_messages_unless_they_say_otherwise(site, tmp_path):
    parts = ("Content-Type: text/plain\n\nContents", *(f"\n{m.decode()}" for m in MAIL[:2]))
    put(tmp_path / "reports/1", multipart(9, *parts).replace(b"/mixed", b"/digest"))
    site.configure(spam_reports=(tmp_path / "reports",))
    assert site.contents() == MAIL[:2]


@pytest.mark.parametrize("name", ["all.eml", "ALL.EML"])
def test_an_mbox_is_one_whatever_its_name(site, name):
    put(site.ham / name, mbox(MAIL[:2]))
    assert site.contents() == MAIL[:2]


def test_an_mbox_attached_to_a_saved_message_does_not_split_it(site):
    outer = multipart(9, f"Content-Type: application/mbox\n\n{mbox(MAIL[:2]).decode()}")
    put(site.ham / "one.eml", b"From a Tue Nov 14 22:13:20 2023\n" + outer)
    assert site.contents() == [outer]


def test_attachments_stay_attached_in_other_folders(site):
    forward = multipart(9, f"Content-Type: message/rfc822\n\n{MAIL[0].decode()}")
    put(site.ham / "1", forward)
    assert site.contents() == [forward]


def test_the_folders_are_left_as_they_were(site):
    put(maildir(site.ham / "box") / "new/1", MAIL[0])
    put(site.ham / "mbox", mbox(MAIL))

    def listing():
        return {path: path.stat().st_ctime_ns for path in site.ham.rglob("*")}

    before = listing()
    assert len(site.take_in().mail) == 3
    assert listing() == before
