"""Undo what spam filters do to a message, so that their verdict cannot be learned as evidence.

Any of these marks can also be written by a sender. Dropping a header costs nothing, but putting
other content in a message's place is done only on signs that a sender cannot arrange.
"""

import ipaddress
import re

from spamtune.mail.header import field_pattern, parameter, split_message, value, values
from spamtune.mail.limits import Unusable
from spamtune.mail.origin import registered_domain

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
# Where the programs that host SpamAssassin, and Rspamd, say that they flagged a message.
_HOST_VERDICTS = rb"X-Spam(?:[-_]Flag|[-_]Status)?|X-(?:[\w-]{1,40}-)?MailScanner-SpamCheck"
_LONGEST_TAG = 80
_WRAPPER_HOP = re.compile(rb"\nReceived: from localhost by \S+\s+with SpamAssassin \(version ")
_WRAPPER_BOUNDARY = re.compile(rb"-{10}=_[0-9A-F]{8}\.[0-9A-F]{8}(?:/[0-9A-F]{8})*")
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
        _refuse_milters_wrapper(header, original)
        return None
    later, own = header[: hop.start()], header[hop.start() :]
    # A scan of a forged wrapper moves the X-Spam headers above the forged hop.
    is_last_scan = value(own, b"X-Spam-(?:Checker-Version|Flag|Status)")
    return original if is_last_scan and all(map(_is_internal, values(later, b"Received"))) else None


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


def _refuse_milters_wrapper(header: bytes, original: bytes) -> None:
    """A milter puts the wrapper's body under the message's own header, as any sender could."""
    inner_id = value(split_message(original)[0], b"Message-ID")
    if _was_flagged(header) and value(header, b"Message-ID") == inner_id:
        raise Unusable("wrapped by a milter, which a sender could forge; set `report_safe 0`")


def without_markup(header: bytes) -> tuple[bytes, list[tuple[str, str]]]:
    """The header without verdicts and tags, and the verdict fields that it had."""
    verdicts = _VERDICTS.findall(b"\n" + header)
    bare = b"\n" + header
    if verdicts:
        bare = _VERDICTS.sub(b"", bare)
        if _was_flagged(header):
            for name in (b"Subject", b"From", b"To"):
                bare = _restored(bare, name, header)
    subject = _SUBJECT.search(bare)
    tags = subject and _COMMON_TAGS.match(bare, subject.end())
    # Mail often arrives with another system's `[SPAM]`, which the site's rules then did see.
    if tags and (not tags[0].startswith(b"[") or _host_flagged(header)):
        bare = bare[: tags.start()] + bare[tags.end() :]
    return bare[1:], [
        (name.decode(), text.strip().decode(errors="replace")) for name, text in verdicts
    ]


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


def _is_internal(hop: bytes) -> bool:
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
