"""Write mail and mail folders, and take them in."""

import random
from dataclasses import replace
from email.utils import formatdate
from string import ascii_lowercase

from spamtune.config import Config, Folders
from spamtune.mail.clean import clean
from spamtune.mail.intake import take_in
from spamtune.mail.messages import read_bytes
from spamtune.model import Inputs
from spamtune.store.database import open_database

DELIVERED = 1_700_000_000
FLAGGED = b"X-Spam-Flag: YES\nX-Spam-Status: Yes, score=9.0 required=5.0 tests=A,\n\tB\n"


def prose(seed, words=80):
    rng = random.Random(seed)
    text = ["".join(rng.choices(ascii_lowercase, k=rng.randint(2, 8))) for _ in range(words)]
    return "".join(" ".join(text[n : n + 10]) + "\n" for n in range(0, words, 10))


def message(number=0, *, body=None, headers="", subject=None, author="ann@example.org"):
    return (
        f"Return-Path: <{author}>\n"
        "Received: from out.example.org (out.example.org [203.0.113.9])\n"
        f"\tby mx.site.test (Postfix) with ESMTP id {number:X};\n"
        f"\t{formatdate(DELIVERED + number)}\n"
        f"From: Ann <{author}>\n"
        "To: bob@site.test\n"
        f"Subject: {subject or f'Note {number}'}\n"
        "Date: Mon, 01 Jan 2001 00:00:00 +0000\n"
        f"Message-ID: <{number}@example.org>\n"
        f"{headers}\n"
        f"{prose(number) if body is None else body}"
    ).encode()


def multipart(number, *parts, boundary="cut"):
    """Each part is its header, a blank line and its body."""
    body = "".join(f"--{boundary}\n{part}\n" for part in parts) + f"--{boundary}--\n"
    kind = f'MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary="{boundary}"\n'
    return message(number, headers=kind, body=body)


def mbox(messages, from_line=b"From ann@example.org Tue Nov 14 22:13:20 2023\n", headers=b""):
    quoted = (
        m.replace(b"\n>From ", b"\n>>From ").replace(b"\nFrom ", b"\n>From ") for m in messages
    )
    return b"".join(from_line + headers + each + b"\n" for each in quoted)


def wrapper(original):
    """What `report_safe 1` makes of a message."""
    boundary = b"----------=_6553F100.0A1B2C3D"
    return (
        b"Received: from localhost by mx.site.test\n\twith SpamAssassin (version 4.0.1);\n"
        b"\tWed, 15 Nov 2023 00:00:00 +0000\nFrom: a@example.org\nSubject: Outer\n%b"
        b'Content-Type: multipart/mixed; boundary="%b"\n\nPreamble\n--%b\n\nReport\n--%b\n'
        b"Content-Type: message/rfc822; x-spam-type=original\n\n%b\n--%b--\n\n"
    ) % (FLAGGED, boundary, boundary, boundary, original, boundary)


def key(data):
    return clean(data).key


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def maildir(path):
    for part in ("cur", "new", "tmp"):
        (path / part).mkdir(parents=True)
    return path


class Site:
    """Watched ham and spam folders with a state directory."""

    def __init__(self, root):
        self.ham, self.spam, self.state = root / "ham", root / "spam", root / "state"
        self.ham.mkdir()
        self.spam.mkdir()
        self.config = Config(folders=Folders((self.ham,), (self.spam,)), state_dir=self.state)

    def configure(self, **folders):
        self.config = replace(self.config, folders=replace(self.config.folders, **folders))

    def database(self):
        return open_database(self.state)

    def take_in(self, ham=(), spam=()):
        with self.database() as database:
            return take_in(database, self.config, Inputs(tuple(ham), tuple(spam)))

    def labels(self, **given):
        return {mail.key: mail.label for mail in self.take_in(**given).mail}

    def contents(self):
        mail = self.take_in().mail
        with self.database() as database:
            return [read_bytes(database, each.key) for each in mail]

    def reasons(self):
        return [skipped.reason for skipped in self.take_in().skipped]
