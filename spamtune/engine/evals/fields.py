"""HeaderEval: senders, recipients, the subject and the make-up of fields."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, islice
from math import comb

from spamtune.engine.evals._common import bounds, count_bytes, header, simple
from spamtune.engine.evals.locales import has_other_capitals
from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.steps import NeedsFields
from spamtune.engine.tables import Tables

_MOST_RECIPIENTS = 256
_FEWEST_SORTED = 7
_FEWEST_SIMILAR = 5


@simple("HeaderEval")
def check_for_matching_env_and_hdr_from(message: Message) -> bool:
    return header(message, "EnvelopeFrom:addr").lower() == header(message, "From:addr").lower()


@simple("HeaderEval")
def check_equal_from_domains(message: Message) -> bool:
    """Despite its name, it hits when the last two labels differ."""
    author, sender = (_short_domain(header(message, n)) for n in ("From:addr", "EnvelopeFrom:addr"))
    return bool(author and sender) and author != sender


def _short_domain(address: bytes) -> bytes:
    host = address.rpartition(b"@")[2].lower() if b"@" in address else b""
    labels = host.rsplit(b".", 2)
    return b".".join(labels[-2:]) if all(labels) else host


@simple("HeaderEval")
def check_for_missing_to_header(message: Message) -> bool:
    return not message.raw_header(b"to") and not message.raw_header(b"apparently-to")


def _recipients(message: Message) -> list[bytes]:
    headers = message.derived(Headers)
    addresses = headers.values("ToCc:addr")
    if len(addresses) < _FEWEST_SIMILAR:
        addresses = addresses + headers.values("Bcc:addr")
    runs = groupby(addresses, bytes.lower)
    return [next(run) for _, run in islice(runs, _MOST_RECIPIENTS)]


@simple("HeaderEval")
def sorted_recipients(message: Message) -> bool:
    addresses = message.derived(_recipients)
    return len(addresses) >= _FEWEST_SORTED and addresses == sorted(addresses)


def _similarity(addresses: list[bytes]) -> float:
    """Pairs that begin alike, and pairs whose different hosts begin alike, per pair."""
    if len(addresses) < _FEWEST_SIMILAR:
        return 0
    hosts = [address.partition(b"@")[2] for address in addresses]
    alike = _equal_pairs(a[:2] for a in addresses) + _equal_pairs(host[:2] for host in hosts)
    return (alike - _equal_pairs(hosts)) / comb(len(addresses), 2)


def _equal_pairs(items: Iterable[bytes]) -> int:
    return sum(comb(count, 2) for count in Counter(items).values())


@eval_function("HeaderEval")
def similar_recipients(rule: EvalRule, least: bytes, most: bytes) -> Check:
    low, high = bounds(least, most)
    return lambda message: low <= _similarity(message.derived(_recipients)) < high


_CHARSET_LABEL = re.compile(rb"=\?([-\w]++)(?=\?)")


@simple("HeaderEval")
def subject_is_all_caps(message: Message) -> bool:
    subject = header(message, "Subject").strip()
    if subject.rpartition(b":")[2].islower():  # spares most mail the table
        return False
    if b":" in subject:
        subject = message.settings.derived(Tables).pattern("reply_marks").replace(subject, b"")
    if not subject.isupper() or len(subject) < 10 or len(subject.split()) < 2:
        return False
    labels = _CHARSET_LABEL.findall(header(message, "Subject:raw"))
    return not any(has_other_capitals(message, label) for label in labels)


@eval_function("HeaderEval")
def check_for_to_in_subject(rule: EvalRule, part: bytes) -> Check:
    def check(message: Message) -> bool:
        address, subject = header(message, "To:addr"), header(message, "Subject").lower()
        user = address.partition(b"@")[0].lower()
        if not address or user not in subject:
            return False
        if part == b"address":
            return re.search(rb"(?i)\b%s\b" % re.escape(address), subject) is not None
        if subject.startswith((user, b",")) or subject.rstrip().endswith(user):
            raise NeedsFields("its subject may greet the recipient")
        return False

    return check


_CONTROLS = bytes(set(range(32)) - set(b"\t\n\r"))
_ILLEGAL = _CONTROLS + bytes(range(127, 256))
_COMMON_SIGNS = "¢£®".encode("latin-1")  # one is let pass in a subject


@eval_function("HeaderEval")
def check_illegal_chars(rule: EvalRule, name: bytes, ratio: bytes, count: bytes) -> Check:
    spec = name.decode("latin-1").removesuffix(":raw") + ":raw"
    least_share, least_count = float(ratio), float(count)

    def check(message: Message) -> bool:
        text = header(message, spec)
        illegal = count_bytes(text, _ILLEGAL)
        if not text.strip() or (not text.isascii() and _is_clean_utf8(text)):
            return False
        if spec.lower() == "subject:raw" and count_bytes(text, _COMMON_SIGNS) == 1:
            illegal -= 1
        return illegal >= least_count and illegal / len(text) >= least_share

    return check


def _is_clean_utf8(text: bytes) -> bool:
    return not count_bytes(text, _CONTROLS) and text.decode(errors="ignore").encode() == text


@eval_function("HeaderEval")
def check_header_count_range(rule: EvalRule, name: bytes, least: bytes, most: bytes) -> Check:
    spec, low, high = name.decode("latin-1"), float(least), float(most)
    return lambda message: low <= len(set(message.derived(Headers).values(spec))) <= high


_PLACEHOLDER = re.compile(rb"%[A-Z][-A-Z_]")


@simple("HeaderEval")
def check_unresolved_template(message: Message) -> bool:
    text = header(message, "ALL")
    if not _PLACEHOLDER.search(text):
        return False
    is_allowed = message.settings.derived(Tables).pattern("templates_allowed").matches
    return any(_PLACEHOLDER.search(line) and not is_allowed(line) for line in text.split(b"\n"))
