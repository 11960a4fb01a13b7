"""Made-up mail for the stock rules, and the senders and users who handle it over SMTP and IMAP."""

import email
import email.policy
import imaplib
import random
import re
import smtplib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from email.message import EmailMessage
from email.utils import formatdate
from itertools import count, product

from tests.hosts.images import DOMAIN

USERS = ("alice", "bob")
PASSWORD = "only in a guest"
SHAPES = ("plain", "alternative", "bare", "attachment", "encoded")
_GOOD_NETWORK, _BAD_NETWORK = "198.18.1", "198.18.2"
_NAMELESS = range(200, 250)  # addresses without reverse DNS
_WORDS = [
    "".join(map("".join, zip(rng.sample("bdfgklmnprst", 3), rng.sample("aeiou", 3), strict=True)))
    for rng in map(random.Random, range(900))
]


def _host(network, number):
    return f"mail.{_WORDS[number + 300 * (network == _BAD_NETWORK)]}.test"


def dns_records():
    """For dnsmasq: the senders' names, and two blocklists that know the spammers' network."""
    lines = [
        f"host-record={_host(network, number)},{network}.{number}"
        for network in (_GOOD_NETWORK, _BAD_NETWORK)
        for number in range(1, _NAMELESS.start)
    ]
    lines += ["address=/test/198.18.0.1", "local=/test/"]
    lines += ["address=/2.18.198.psbl.surriel.com/127.0.0.2"]
    lines += [
        f'txt-record={number}.2.18.198.bl.spamcop.net,"Blocked by spamcop"'
        for number in range(150, _NAMELESS.stop)
    ]
    return "\n".join([*lines, ""])


@dataclass(frozen=True)
class Letter:
    """Spam is listed, but only blatant spam reaches the stock threshold."""

    number: int
    is_spam: bool
    is_blatant: bool = False
    is_odd: bool = False  # comes from the other kind's network
    padding: int = 0  # lines

    @property
    def id(self):
        return f"<{random.Random(repr(self)).getrandbits(64):x}@{self.domain}>"

    @property
    def user(self):
        return USERS[self.number // 2 % len(USERS)]

    @property
    def client(self):
        network = _BAD_NETWORK if self.is_spam != self.is_odd else _GOOD_NETWORK
        named = range(1, _NAMELESS.start + (0 if self.is_spam else 10))
        return network, random.Random(self.number).choice(_NAMELESS if self.is_blatant else named)

    @property
    def domain(self):
        return _host(*self.client).removeprefix("mail.")

    def data(self):
        rng = random.Random(repr(self))
        words = _WORDS[100:] if self.is_spam else _WORDS[:-100]
        lines = [
            "{} {} of {} {}, to {} {} a {} {}.".format(*rng.sample(words, 8))
            for _ in range(8 + self.padding)
        ]
        subject = " ".join(rng.sample(words, 4))
        if self.is_blatant:
            lines.append("This is 100% guaranteed, or your money back.")
        text = "\n".join([*lines, ""])
        message = EmailMessage(email.policy.SMTP)
        message["From"] = f"{rng.choice(words).title()} <office@{self.domain}>"
        message["To"] = f"{self.user}@{DOMAIN}"
        message["Subject"] = subject.upper() if self.is_blatant else subject
        message["Date"] = formatdate()
        message["Message-ID"] = self.id
        shape = SHAPES[self.number // 6 % len(SHAPES)]
        if shape == "bare":
            message.set_payload(text)
        elif shape == "encoded":
            message.set_content(f"{text}Grüße\n", cte="quoted-printable")
        else:
            message.set_content(text)
        if shape == "alternative":
            message.add_alternative(f"<html><body><p>\n{text}</p></body></html>", subtype="html")
        elif shape == "attachment":
            message.add_attachment(rng.randbytes(300), "application", "pdf", filename="a.pdf")
        return message.as_bytes()


def letters(numbers, **traits):
    """Half is spam, and a third of that is blatant."""
    return [Letter(number, number % 2 == 1, number % 6 == 1, **traits) for number in numbers]


@dataclass(frozen=True)
class Delivered:
    folder: str
    uid: str
    data: bytes

    @property
    def score(self):
        """None if no scanner marked it."""
        head = email.message_from_bytes(self.data)
        found = re.search(r"score=(-?[\d.]+)", head["X-Spam-Status"] or "")
        text = found[1] if found else head["X-Spam_score"]
        return float(text) if text else None

    @property
    def is_flagged(self):
        """As Sieve saw it; ask before a user moves the message."""
        return self.folder == "Junk"


def send(guest, mail):
    """Over SMTP, from each sender's own address, two at a time."""

    def send_one(letter):
        network, number = letter.client
        client = smtplib.SMTP(local_hostname=_host(network, number))
        client.sock = guest.connect(25, f"{network}.{number}")
        with client:
            assert client.getreply()[0] == 220
            client.sendmail(f"office@{letter.domain}", f"{letter.user}@{DOMAIN}", letter.data())

    with ThreadPoolExecutor(2) as senders:
        list(senders.map(send_one, mail))


@contextmanager
def imap(guest, user):
    class Client(imaplib.IMAP4):
        def _create_socket(self, timeout):
            return guest.connect(143)

    with Client() as client:
        client.login(user, PASSWORD)
        yield client


def mailboxes(guest):
    """What lies in the users' INBOX and Junk, by Message-ID."""
    found = {}
    for user in USERS:
        with imap(guest, user) as client:
            for folder in ("INBOX", "Junk"):
                if client.select(folder) == ("OK", [b"0"]):
                    continue
                for part in client.uid("FETCH", "1:*", "(UID BODY.PEEK[])")[1]:
                    if isinstance(part, tuple):
                        uid = re.search(rb"UID (\d+)", part[0])[1].decode()
                        name = email.message_from_bytes(part[1])["Message-ID"]
                        found[name] = Delivered(folder, uid, part[1])
    return found


def receive(guest, mail):
    """Wait until all of it is delivered. Returns each letter's copy."""

    def copies():
        found = mailboxes(guest)
        return all(letter.id in found for letter in mail) and {x: found[x.id] for x in mail}

    return guest.wait_for("the mail to arrive", copies)


def deliver(guest, mail):
    send(guest, mail)
    return receive(guest, mail)


def _next_uids(client):
    return [client.status(folder, "(UIDNEXT)") for folder in ("INBOX", "Junk")]


@contextmanager
def all_scanned_meanwhile(guest, first_number):
    """Mail keeps coming while the block runs, and none of it may pass the scanner by."""
    mail, over = [], threading.Event()

    def keep_sending(user):
        """One at a time, or a queue would grow faster than the scanner can empty it."""
        with imap(guest, user) as client:
            for number in count(first_number):
                (letter,) = letters([number])
                if letter.user == user:
                    before = _next_uids(client)
                    mail.append(letter)
                    send(guest, [letter])
                    while not over.wait(0.2) and _next_uids(client) == before:
                        pass
                if over.is_set():
                    break

    with ThreadPoolExecutor(len(USERS)) as senders:
        sending = [senders.submit(keep_sending, user) for user in USERS]
        try:
            yield
        finally:
            over.set()
    for sender in sending:
        sender.result()
    unscanned = [x.number for x, copy in receive(guest, mail).items() if copy.score is None]
    assert mail and not unscanned, f"{unscanned} of {len(mail)} messages went unscanned"


def sort(guest, delivered, good="Archive"):
    """As careful users do: they read it all, put spam in Junk and good mail in `good`."""
    for user in USERS:
        with imap(guest, user) as client:
            for source, is_spam in product(("Junk", "INBOX"), (False, True)):
                target = "Junk" if is_spam else good
                uids = [
                    copy.uid
                    for letter, copy in delivered.items()
                    if (letter.user, letter.is_spam, copy.folder) == (user, is_spam, source)
                ]
                if uids:
                    client.select(source)
                    client.uid("STORE", ",".join(uids), "+FLAGS", r"(\Seen)")
                if uids and source != target:
                    assert client.uid("MOVE", ",".join(uids), target)[0] == "OK"
