"""Restore a message to what the filter was given."""

import base64
import binascii
import codecs
import hashlib
import ipaddress
import re
from dataclasses import dataclass

from spamtune.engine.suffixes import registered_domain
from spamtune.mail import parsing
from spamtune.mail.parsing import (
    FIELD_START,
    HEADER_BYTES,
    HEADER_LINES,
    MESSAGE_LINES,
    TOO_LARGE,
    Unusable,
    field_pattern,
    parameter,
    split_message,
    value,
    values,
)
from spamtune.model import MESSAGE_BYTES

# --- Undo what spam filters do to a message, so that their verdict cannot be learned as evidence.
# Any of these marks can also be written by a sender. Dropping a header costs nothing, but putting
# other content in a message's place is done only on signs that a sender cannot arrange.

# Not here: X-OutGoing-Spam-Status, X-MailScanner and outbound X-Forefront-Antispam-Report. They
# come from the sender's side, and SpamAssassin's own rules read them.
_VERDICTS = field_pattern(
    rb"X-(?:Spam(?:[-_][\w-]*|d-[\w-]+|tune[\w-]*|Score|Flag|Status|Level|Report|Check|Info)?"
    rb"|(?:Rspamd?|Amavis|DSPAM|CRM114|Spambayes|SpamCop|SpamPal|SA-Exim|Barracuda|ASG-Tag"
    rb"|Proofpoint|Mimecast-Spam|PMX|KLMS|Virus|Pm-Spam|GMX-Antispam|UI-Filterresults|Assp)[\w-]*"
    rb"|(?!OutGoing-|Report-)[\w-]{1,40}-Spam"
    rb"(?:-?(?:Status|Score|Flag|Level|Report|Check|Action|Stamp))?"
    rb"|Bogosity|Scanned-By|Pyzor|DCC-[\w.-]+-Metrics|YahooFilteredBulk|Gm-(?:Spam|Phishy)"
    rb"|MS-Exchange-Organization-(?:SCL|PCL)|Microsoft-Antispam-Mailbox-Delivery"
    rb"|Forefront-Antispam-Report(?=:(?:[^\n]|\n[ \t]){0,4000}?DIR:INB))"
)
_SUBJECT = re.compile(rb"\nSubject:[ \t]*", re.IGNORECASE)
_SPAM_WORD = rb"(?:(?:possible|probable|suspected|likely) )?(?:spam|junk)\??(?:[ :(=]+[\d./]+\)?)?"
_COMMON_TAGS = re.compile(
    rb"(?:(?:\*{1,9} ?%b ?\*{1,9}|\[ ?%b ?\]|\{%b\})(?:\([\d.]+\))?:? ?)+" % ((_SPAM_WORD,) * 3),
    re.IGNORECASE,
)
_PLAIN_TAG = re.compile(rb"(?:%b: ?)+" % _SPAM_WORD, re.IGNORECASE)
_ENCODED_WORD = re.compile(
    rb"(?>(?:\n?[ \t])*)"
    rb"(?P<start>=\?[\w*.:-]{1,60}\?(?:(?P<base64>[Bb])|[Qq])\?)(?P<text>[^?\n]*+)\?="
)
_QUOTED_BYTE = re.compile(rb"=[0-9A-Fa-f]{2}|.")
_MOST_TAG_WORDS = 4
# Where the programs that host SpamAssassin, and Rspamd, say that they flagged a message.
_HOST_VERDICTS = rb"X-Spam(?:[-_]Flag|[-_]Status)?|X-(?:[\w-]{1,40}-)?MailScanner-SpamCheck"
_LONGEST_TAG = 80
_WRAPPER_HOP = re.compile(rb"\nReceived: from localhost by \S+\s+with SpamAssassin \(version ")
_WRAPPER_BOUNDARY = re.compile(rb"-{10}=_[0-9A-F]{8}\.[0-9A-F]{8}(?:/[0-9A-F]{8})*")
_MIMEDEFANG_BOUNDARY = re.compile(rb"-{10}=_\d+-\d+-\d+")
_REPORT_NAME = b"SpamAssassinReport.txt"
_MIME_FIELDS = field_pattern(rb"MIME-Version|Content-(?:Type|Transfer-Encoding)")
_CLIENT_ADDRESS = re.compile(rb"[\[(](?:IPv6:)?([0-9a-fA-F]*[.:][0-9a-fA-F.:]{2,45})[\])]")
_LOCAL_NETWORKS = [
    ipaddress.ip_network(network)
    for network in (
        "127.0.0.0/8",
        "10.0.0.0/8",
        "172.16.0.0/12",
        "192.168.0.0/16",
        "::1",
        "fc00::/7",
    )
]


def unwrapped(header: bytes, body: bytes) -> bytes | None:
    """The original inside a `report_safe` wrapper, if this is one that the site made."""
    original = _wrapped_part(header, body) if b"----------=_" in header else None
    if original is None:
        return None
    hop = _WRAPPER_HOP.search(b"\n" + header)
    if hop is None:
        return _under_its_own_header(header, original)
    later, own = header[: hop.start()], header[hop.start() :]
    # A scan of a forged wrapper moves the X-Spam headers above the forged hop.
    is_last_scan = value(own, b"X-Spam-(?:Checker-Version|Flag|Status)")
    return original if is_last_scan and all(map(is_internal, values(later, b"Received"))) else None


def _wrapped_part(header: bytes, body: bytes) -> bytes | None:
    boundary = parameter(value(header, b"Content-Type"), b"boundary")
    if not _WRAPPER_BOUNDARY.fullmatch(boundary):
        return None
    pieces = body.split(b"\n--" + boundary, 4)
    if len(pieces) != 4 or not pieces[3].startswith(b"--"):
        return None
    part_header, original = split_message(pieces[2][1:])
    is_original = parameter(value(part_header, b"Content-Type"), b"x-spam-type") == b"original"
    return original[1:] if is_original else None


def _under_its_own_header(header: bytes, original: bytes) -> bytes | None:
    """A milter wraps only the body, as any sender could. So only the body is taken back.

    The header inside is not used either: the milter made up its first lines.
    """
    inner, body = split_message(original)
    # The server may have added what the original lacked.
    is_same = all(value(inner, n) in (value(header, n), b"") for n in (b"Message-ID", b"Date"))
    if not (_was_flagged(header) and is_same):
        return None
    subject, tagged = value(inner, b"Subject"), value(header, b"Subject")
    if tagged.endswith(subject) and len(tagged) - len(subject) <= _LONGEST_TAG:
        header = _with_field_of(inner, b"Subject", header)
    return _with_field_of(inner, b"Content-Type", header) + body


def _with_field_of(source: bytes, name: bytes, header: bytes) -> bytes:
    """`header` with the field as `source` has it, in the same place, or without it."""
    pattern = field_pattern(name)
    field = found[0] if (found := pattern.search(b"\n" + source)) else b""
    changed, count = pattern.subn(lambda _: field, b"\n" + header, count=1)
    return changed[1:] if count else (changed[:-1] + field + b"\n")[1:]


def without_attached_report(header: bytes, body: bytes) -> tuple[bytes, bytes]:
    """MIMEDefang adds a last part to flagged mail, which it first makes multipart if need be."""
    boundary = parameter(value(header, b"Content-Type"), b"boundary")
    verdict = boundary and field_pattern(b"X-Spam-(?:Score|Flag|Status)").search(b"\n" + header)
    if not verdict or _REPORT_NAME not in body:
        return header, body
    delimiter = b"\n--" + boundary
    rest, _, epilogue = body.rpartition(delimiter + b"--")
    rest, _, report = rest.rpartition(delimiter + b"\n")
    if parameter(value(split_message(report)[0], b"Content-Type"), b"name") != _REPORT_NAME:
        return header, body
    if not _MIMEDEFANG_BOUNDARY.fullmatch(boundary) or rest.count(delimiter) != 1:
        return header, rest + delimiter + b"--" + epilogue
    inner, body = split_message(rest.partition(delimiter + b"\n")[2])
    # Fields that it had to add come after its verdict.
    added = header[verdict.end() :]
    header = header[: verdict.end()] + _MIME_FIELDS.sub(b"", b"\n" + added)[1:]
    if value(added, b"Content-Type"):
        inner = field_pattern(b"Content-Type").sub(b"", b"\n" + inner)[1:]
    for name in (b"Type", b"Transfer-Encoding", b"Disposition", b"Language", b"Description", b"ID"):
        header = _with_field_of(inner, b"Content-" + name, header)
    return header, body


def without_markup(header: bytes) -> tuple[bytes, list[tuple[str, str]]]:
    """The header without verdicts and tags, and the verdict fields that it had."""
    verdicts = _VERDICTS.findall(b"\n" + header)
    bare = b"\n" + header
    if verdicts:
        bare = _VERDICTS.sub(b"", bare)
        if _was_flagged(header):
            for name in (b"Subject", b"From", b"To"):
                bare = _restored(bare, name, header)
    if subject := _SUBJECT.search(bare):
        bare = bare[: subject.end()] + _without_tags(bare[subject.end() :], header)
    return bare[1:], [
        (name.decode(), text.strip().decode(errors="replace")) for name, text in verdicts
    ]


def _without_tags(text: bytes, header: bytes) -> bytes:
    """`text` starts with the subject. A tag is plain, or else inside its first encoded words."""
    text = text[_tags_length(text, header) :]
    words: list[re.Match[bytes]] = []
    while len(words) < _MOST_TAG_WORDS and (
        word := _ENCODED_WORD.match(text, words[-1].end() if words else 0)
    ):
        words.append(word)
    contents = [*map(_word_content, words)]
    length = _tags_length(b"".join(contents), header) if words else 0
    if not length:
        return text
    for word, content in zip(words, contents, strict=True):
        if length < len(content):
            if word["base64"]:
                rest = base64.b64encode(content[length:])
            else:
                rest = b"".join(_QUOTED_BYTE.findall(word["text"])[length:])
            return word["start"] + rest + text[word.end("text") :]
        length -= len(content)
    return re.sub(rb"\A(?:\n?[ \t])+", b"", text[words[-1].end() :])


def _word_content(word: re.Match[bytes]) -> bytes:
    if not word["base64"]:
        return binascii.a2b_qp(word["text"], header=True)
    return parsing.from_base64(word["text"])


def _tags_length(subject: bytes, header: bytes) -> int:
    if prefix := _PLAIN_TAG.match(subject):
        # People write that too, so it takes a filter's header that does not say otherwise.
        said = values(header, _HOST_VERDICTS)
        is_tag = _host_flagged(header) if said else values(header, rb"X-Spam[\w-]*")
        return prefix.end() if is_tag else 0
    tags = _COMMON_TAGS.match(subject)
    # Mail often arrives with another system's `[SPAM]`, which the site's rules then did see.
    return tags.end() if tags and (not tags[0].startswith(b"[") or _host_flagged(header)) else 0


def _was_flagged(header: bytes) -> bool:
    said = values(header, b"X-Spam-Flag|X-Spam-Status")
    return bool(said) and all(verdict[:3].lower() == b"yes" for verdict in said)


def _restored(bare: bytes, name: bytes, marked: bytes) -> bytes:
    """Take off a `rewrite_header` tag. X-Spam-Prev-* can only shorten a field, not replace it."""
    saved = field_pattern(b"X-Spam-Prev-" + name).findall(b"\n" + marked)
    field = field_pattern(name).search(bare)
    if not saved or field is None:
        return bare
    before: bytes = saved[-1][1].partition(b"\n")[0]  # SpamAssassin's own comes last
    tagged = field[2].partition(b"\n")[0]
    if before.strip() == b"(nonexistent)" and len(field[2]) <= _LONGEST_TAG:
        return bare[: field.start()] + bare[field.end() :]
    if tagged.endswith(before.lstrip()) and len(tagged) - len(before) <= _LONGEST_TAG:
        return bare[: field.start(2)] + before + bare[field.start(2) + len(tagged) :]
    return bare


def _host_flagged(header: bytes) -> bool:
    said = values(header, _HOST_VERDICTS)
    return any(verdict.lower().startswith((b"yes", b"spam")) for verdict in said)


def is_internal(hop: bytes) -> bool:
    """Whether a Received field records a hand-over within the recipient's own systems."""
    addresses = _CLIENT_ADDRESS.finditer(hop, 0, max(hop.rfind(b" by "), 0))
    public = next((found for found in addresses if _is_public(found[1])), None)
    if public is None:
        return True
    server = hop[public.end() :].partition(b" by ")[2]
    # The client's name as the server looked it up. Other names in the field are its own claim.
    pattern = rb"^from ([\w.-]+) \(\Z" if b"(Exim " in server else rb"\(([\w.-]{1,255}) \Z"
    client = re.search(pattern, hop[: public.start()])
    server_and_recipient = re.findall(
        rb"(?:^| for <?[\w.+=-]+@)([\w.-]+)", re.sub(rb"\([^()]*\)", b"", server)
    )
    ours = map(registered_domain, server_and_recipient)
    return client is not None and registered_domain(client[1]) in ours


def _is_public(address: bytes) -> bool:
    try:
        parsed = ipaddress.ip_address(address.decode())
    except ValueError:
        return False
    return not any(parsed in network for network in _LOCAL_NETWORKS)


# --- Turn one raw message into the message that the site's SpamAssassin was given.

# Added by mail stores and readers. They differ between copies, and some name the folder.
_BOOKKEEPING = field_pattern(
    rb"Status|Content-Length|Lines|X-(?:Status|Keywords|UIDL?|IMAP(?:base)?|Mozilla-(?:Status2?"
    rb"|Keys)|Account-Key|GM-THRID|GM-MSGID|Gmail-Labels|Label|Evolution(?:-Source)?|TUID)"
)
_USUAL_FIELDS = field_pattern(rb"Received|From|To|Subject|Date|Message-ID|Return-Path")
_STARTS_WITH_A_FIELD = re.compile(FIELD_START)
_FROM_LINE = re.compile(rb">?From (?![ \t]*:)[^\n]*\n")
_QUOTED_FROM = re.compile(rb"\n>+From ")
_KEY_LENGTH = 32


@dataclass(frozen=True, slots=True)
class CleanMessage:
    data: bytes  # with LF line ends, and no mbox `From ` line
    key: str  # the same for every copy, however it was stored
    verdicts: list[tuple[str, str]]  # the filters' fields that were dropped, top first
    received: int | None


def clean(data: bytes) -> CleanMessage:
    """Raises Unusable for what is not mail or is past a limit."""
    from_line, header, body = _taken_apart(data)
    delivered = parsing.delivery_time(header, from_line)
    header, body = without_attached_report(header, body)
    original = unwrapped(header, body)
    header, verdicts = without_markup(header)
    if original is not None:
        _, header, body = _taken_apart(original)
        delivered = parsing.delivery_time(header, b"") or delivered
        header, _ = without_markup(header)
    data = _BOOKKEEPING.sub(b"", b"\n" + header)[1:] + body
    return CleanMessage(data, _key(data), verdicts, delivered)


def _taken_apart(data: bytes) -> tuple[bytes, bytes, bytes]:
    if len(data) > MESSAGE_BYTES:
        raise Unusable(TOO_LARGE)
    data = data.removeprefix(codecs.BOM_UTF8).lstrip()
    from_line = found[0] if (found := _FROM_LINE.match(data)) else b""
    header, body = split_message(_with_lf(data[len(from_line) :]))
    usual = _USUAL_FIELDS.finditer(b"\n" + header[:HEADER_BYTES])
    if not (next(usual, None) and (_STARTS_WITH_A_FIELD.match(header) or next(usual, None))):
        raise Unusable("not mail: it has no mail header")
    if len(header) > HEADER_BYTES or header.count(b"\n") > HEADER_LINES:
        raise Unusable(f"a header of over {HEADER_LINES:,} lines or {HEADER_BYTES // 10**6} MB")
    if len(body) > MESSAGE_LINES and body.count(b"\n") > MESSAGE_LINES:
        raise Unusable(f"more than {MESSAGE_LINES:,} lines")
    return from_line, header, body


def _with_lf(data: bytes) -> bytes:
    """Convert a message's line ends. A stray CR in an LF message is content, and stays."""
    first_line = data[: data.find(b"\n") + 1]
    if not first_line:
        return data.replace(b"\r", b"\n")
    if first_line.endswith(b"\r\n") or b"\r\n\r\n" in split_message(data)[0]:
        return data.replace(b"\r\n", b"\n")
    return data


def _key(data: bytes) -> str:
    """A digest that ignores what a trip through an mbox or another system does to a message."""
    content = data.replace(b"\r", b"").rstrip(b"\n")
    if b">From " in content:
        content = _QUOTED_FROM.sub(b"\nFrom ", content)
    return hashlib.sha256(content).hexdigest()[:_KEY_LENGTH]
