"""Links in running text. The installed SpamAssassin's own pattern finds the candidates."""

import re
from collections.abc import Iterator

from spamtune.engine.message.uris.escapes import normalise_escapes
from spamtune.engine.patterns import Pattern
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

_PUNCTUATION = b"!#&'()*+,-.:;=?@^_~"
_SCHEMES = (b"http", b"https", b"ftp", b"mailto")
_LABELS = (b"", b"e-mail", b"email", b"mail", b"skype")  # as in "Email:name@example.com"
_WEB_HOST = re.compile(rb"www\d{0,2}\.", re.I)
_HINT = re.compile(rb"[.:@]\S")
_NUMERIC_MAILBOX = re.compile(rb"mailto:[^@]*@[\d.]+(?:[?&]|$)", re.I)
_AT_IN_PATH = re.compile(rb"/.+@")


def find_uris(lines: list[bytes], settings: Settings) -> Iterator[tuple[bytes, list[bytes]]]:
    """Each with a scheme, and with the types that say how it was written."""
    candidates = (line for line in dict.fromkeys(lines) if _HINT.search(line))
    matches = (match for line in candidates for match in settings.derived(_finder).find_all(line))
    for linked, address, bare in (match.groups()[:3] for match in matches):
        written = _without_punctuation(linked or address or bare)
        if (uri := _with_scheme(written, is_host=bool(bare))) and not _NUMERIC_MAILBOX.match(uri):
            types = [b"parsed", b"schemeless"] if uri != written else [b"parsed"]
            if bare and b"@" not in written:
                types.append(b"unlinked")
            yield _unescaped(uri) if uri[:7].lower() == b"mailto:" else uri, types


def _unescaped(mail_link: bytes) -> bytes:
    if b"%20" in mail_link.partition(b"?")[0]:
        raise Unknown("the message has a mail address with an escaped space")
    return normalise_escapes(mail_link)


def _finder(settings: Settings) -> Pattern:
    return settings.derived(Tables).pattern("text_uri")


def _without_punctuation(text: bytes) -> bytes:
    """A closing bracket that opened before the link ends it."""
    before = text.partition(b")")[0]
    return (text if b"(" in before else before).rstrip(_PUNCTUATION)


def _with_scheme(text: bytes, *, is_host: bool) -> bytes | None:
    first, colon, rest = text.partition(b":")
    label = first.lower() if colon else None
    if label in _SCHEMES:
        return text
    if label == b"cid":
        return None
    if text[:4].lower() == b"ftp.":
        return b"ftp://" + text
    if _WEB_HOST.match(text) or _AT_IN_PATH.search(text):
        return b"http://" + text
    if b"@" not in text:
        return b"http://" + text if is_host else None
    return b"mailto:" + (rest if label in _LABELS else text)
