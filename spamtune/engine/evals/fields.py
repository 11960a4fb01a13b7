"""HeaderEval: senders, recipients, the subject and the make-up of fields."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import groupby, islice
from math import comb

from spamtune.engine.evals._common import bounds, count_bytes, ends_with_word, header, never, simple
from spamtune.engine.evals.locales import has_other_capitals
from spamtune.engine.headers import Headers
from spamtune.engine.headers.words import between
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function

_MOST_RECIPIENTS = 256
_FEWEST_SORTED = 7
_FEWEST_SIMILAR = 5
_AFTER_GREETING = b"!,-:;?"

simple("HeaderEval", "check_for_unique_subject_id")(never)  # withdrawn, but still registered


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
def check_ratware_envelope_from(message: Message) -> bool:
    """The envelope sender is built from the recipient: `example.com-ann@...`."""
    sender = header(message, "EnvelopeFrom:addr").lower()
    user, _, host = header(message, "To:addr").lower().partition(b"@")
    is_forwarded = sender[:3] == b"srs" and sender[3:4].isdigit() and sender[4:5] in b"+-="
    if not user or not host or user + b"@" not in sender or is_forwarded:
        return False
    domain = message.domains.trim(host)
    return message.domains.is_valid(domain) and any(
        ends_with_word(text[:-1], domain) for text in sender.split(user + b"@")[:-1]
    )


_RATWARE_CAPITALS = 28


@simple("HeaderEval")
def check_ratware_name_id(message: Message) -> bool:
    """The Message-ID is 28 capitals and the sender's address."""
    for piece in header(message, "MESSAGEID").split(b"<")[1:]:
        own_id, closed, _ = piece.partition(b">")
        lead, _, address = own_id.partition(b".")
        if len(lead) == _RATWARE_CAPITALS and lead.isalpha() and lead.isupper() and address:
            names = header(message, "From").split(b"<%s>" % address)[:-1] if closed else []
            return any(map(_ends_with_quotation, names))
    return False


def _ends_with_quotation(text: bytes) -> bool:
    _, opened, quoted = between(text.rstrip(), b"", b'"').rpartition(b'"')
    return bool(opened and quoted)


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


_REPLY_MARKS = frozenset(b"antwort aw fw fwd re sv vb vl vs wg".split())
_CHARSET_LABEL = re.compile(rb"=\?([-\w]++)(?=\?)")


def _without_reply_marks(subject: bytes) -> bytes:
    mark, colon, rest = subject.partition(b":")
    while colon and mark.lower() in _REPLY_MARKS:
        subject = rest.lstrip()
        mark, colon, rest = subject.partition(b":")
    return subject


@simple("HeaderEval")
def subject_is_all_caps(message: Message) -> bool:
    subject = _without_reply_marks(header(message, "Subject").strip())
    if not subject.isupper() or len(subject) < 10 or len(subject.split()) < 2:
        return False
    return not any(map(has_other_capitals, _CHARSET_LABEL.findall(header(message, "Subject:raw"))))


@eval_function("HeaderEval")
def check_for_to_in_subject(rule: EvalRule, part: bytes) -> Check:
    def check(message: Message) -> bool:
        address, subject = header(message, "To:addr"), header(message, "Subject")
        user = address.partition(b"@")[0]
        if not address or user.lower() not in subject.lower():
            return False
        if part == b"address":
            return re.search(rb"(?i)\b%s\b" % re.escape(address), subject) is not None
        return part == b"user" and _greets(subject.removesuffix(b"\n"), user)

    return check


def _greets(subject: bytes, user: bytes) -> bool:
    """`ann, look`, `Ann`, `Re: hello ann` or `, ann!`."""
    after_name = subject[len(user) :].split()[:1] if subject.startswith(user) else []
    if after_name and len(after_name[0]) == 1 and after_name[0] in _AFTER_GREETING:
        return True
    subject, user = subject.lower(), user.lower()
    if subject.endswith(user) and _is_short_lead(subject[: len(subject) - len(user)]):
        return True
    inner = subject[1:-1].lstrip()
    return subject.startswith(b",") and inner == user and subject[-1:] in _AFTER_GREETING


def _is_short_lead(lead: bytes) -> bool:
    """Nothing, or a reply mark and at most one word."""
    word = lead[3:].strip().replace(b"_", b"0")
    is_short = not word or (word.isalnum() and lead[-1:].isspace())
    return not lead or (lead.startswith((b"fw:", b"re:")) and is_short)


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
_MAY_HOLD_PERCENT = tuple(
    name + b":"
    for name in b"from to cc subject references in-reply-to x-face x-uidl x-vms-to".split()
    + [prefix + b"message-id" for prefix in (b"", b"x-", b"resent-", b"x-original-")]
)


@simple("HeaderEval")
def check_unresolved_template(message: Message) -> bool:
    text = header(message, "ALL")
    return _PLACEHOLDER.search(text) is not None and any(
        _PLACEHOLDER.search(line) and not line.lower().startswith(_MAY_HOLD_PERCENT)
        for line in text.split(b"\n")
    )
