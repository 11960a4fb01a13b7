"""What the site's filter said of a message at delivery, by headers that a sender can write too."""

import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from spamtune.engine.suffixes import registered_domain
from spamtune.mail import messages
from spamtune.mail.clean import is_internal
from spamtune.mail.parsing import field_pattern, value
from spamtune.model import Basis, Label, Mail

_HOPS_AND_VERDICTS = field_pattern(rb"Received|X-Spam(?:[-_]Flag|[-_]Status)?")
_YES_OR_NO = re.compile(rb"\s*(?:(yes|true)|no|false)\b", re.IGNORECASE)
_HOST = re.compile(rb" (?:on|at) ([\w.-]{1,255})")
# A filter that marks this share of all mail, or of the spam, is the site's own.
_SHARE_OF_ALL, _SHARE_OF_SPAM = 0.2, 0.5
_NEARLY_ALL = 0.9


class Claim(NamedTuple):
    """A header's verdict, not yet believed."""

    flagged: bool
    domain: str  # of the host that it names, if any
    on_top: bool  # above the hop that brought the message in, where no sender can write


def claim_in(header: bytes) -> Claim | None:
    said: list[bool] = []
    hops: list[bytes] = []
    on_top = True
    for name, text in _HOPS_AND_VERDICTS.findall(b"\n" + header):
        if name.lower() == b"received":
            hops.append(text)
        elif answer := _YES_OR_NO.match(text):
            if on_top and not all(is_internal(b" ".join(hop.split())) for hop in hops):
                if said:
                    break
                on_top = False
            said.append(bool(answer[1]))
            hops.clear()
    if len(set(said)) != 1:
        return None
    named = value(header, b"X-Spam-Checker-Version") or value(header, b"X-Virus-Scanned")
    host = _HOST.search(named)
    return Claim(said[0], registered_domain(host[1]).decode() if host else "", on_top)


class Trust:
    """Which claims to believe, learned from all the mail: the site's filter marks much of it."""

    def __init__(
        self, claims: Iterable[tuple[Claim | None, bool]], trusted_hosts: Collection[str]
    ) -> None:
        """Each claim comes with whether its message lies among the spam."""
        tally = Counter(claims)
        spam = sum(number for (_, is_spam), number in tally.items() if is_spam)
        marked: Counter[str] = Counter()
        marked_spam: Counter[str] = Counter()
        on_top: Counter[str] = Counter()
        for (claim, is_spam), number in tally.items():
            if claim:
                marked[claim.domain] += number
                marked_spam[claim.domain] += number * is_spam
                on_top[claim.domain] += number * claim.on_top
        everything = tally.total()
        self._ours = {registered_domain(host.encode()).decode() for host in trusted_hosts} | {
            domain
            for domain, number in marked.items()
            if number >= _SHARE_OF_ALL * everything or marked_spam[domain] > _SHARE_OF_SPAM * spam
        }
        # Milters and Exim write below the hops. If they mark all mail, a forgery is a second claim.
        self._writes_below = {
            domain
            for domain, number in marked.items()
            if number >= _NEARLY_ALL * everything and 2 * on_top[domain] < number
        }

    def verdict(self, claim: Claim | None, *, in_junk: bool) -> bool | None:
        if claim is None or claim.domain not in self._ours:
            return None
        # Only this forgery would pay: it makes spam look like good mail that someone rescued.
        if claim.flagged and not (in_junk or claim.on_top or claim.domain in self._writes_below):
            return None
        return claim.flagged


def with_header_verdicts(
    database: sqlite3.Connection, mail: Sequence[Mail], trusted_hosts: Collection[str]
) -> list[Mail]:
    """Give sorted mail its verdicts. Its labels do not rest on them, so less proof is needed."""

    def claim(key: str) -> Claim | None:
        fields = messages.verdict_headers(database, key)
        return claim_in("".join(f"{name}: {text}\n" for name, text in fields).encode())

    claims = {m.key: (claim(m.key), m.label is Label.SPAM) for m in mail if m.basis is Basis.SORTED}
    trust = Trust(claims.values(), trusted_hosts)
    return [
        replace(m, flagged=trust.verdict(claims[m.key][0], in_junk=True)) if m.key in claims else m
        for m in mail
    ]


def without_unproven_rescues(
    mail: Sequence[Mail], flagged: Mapping[str, bool | None]
) -> list[Mail]:
    """`flagged` has verdicts that no header showed. Flagged mail in an inbox was rescued only if
    such mail goes to that mailbox's Junk as a rule."""
    lead: defaultdict[str, float] = defaultdict(float)
    for m in mail:
        if flagged[m.key]:
            lead[m.mailbox] += m.weight if m.label is Label.SPAM else -m.weight
    return [
        m
        for m in mail
        if not (m.basis is Basis.PLACED and m.label is Label.HAM and flagged[m.key])
        or m.flagged
        or lead[m.mailbox] > 0
    ]
