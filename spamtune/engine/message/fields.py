"""Header fields, raw and with their encoded words (RFC 2047) decoded."""

import re
from itertools import groupby
from operator import itemgetter

from spamtune.engine.message.charsets import header_to_utf8, word_to_utf8
from spamtune.engine.message.transfer import decode_base64, decode_quoted_printable

Field = tuple[bytes, bytes]  # the name as written; the raw value, folds and final newline included

_FOLD = re.compile(rb"\n[ \t]+")
_RAW_FOLD = re.compile(rb"\r?\n\s+")
_ENCODED_WORD = re.compile(rb"=\?([\w*-]+)\?([BbQq])\?([^?]*+)\?=")
_WORD = rb"=\?[\w*-]++\?[BbQq]\?[^?]*+\?="
_GAP = re.compile(rb"(%s)\s++(?=%s)" % (_WORD, _WORD))
_NEVER_ENCODED = re.compile(
    rb"received|references|in-reply-to|mime-version|list-.*|(?:resent-)?(?:date|message-id)", re.S
)


class Fields:
    """A header section. Look-ups take a lower-case name and give every value, top first."""

    def __init__(self, fields: list[Field]) -> None:
        self.fields = fields
        self._raw: dict[bytes, list[bytes]] = {}
        for name, value in fields:
            self._raw.setdefault(name.lower(), []).append(value)
        self._decoded: dict[bytes, list[bytes]] = {}

    def raw_header(self, name: bytes) -> list[bytes]:
        return self._raw.get(name, [])

    def header(self, name: bytes) -> list[bytes]:
        """Unfolded, trimmed and decoded, each with a final newline."""
        if (decoded := self._decoded.get(name)) is None:
            decoded = []
            for value in self._raw.get(name, ()):
                decoded.append(decode_value(name, value) + b"\n")
            self._decoded[name] = decoded
        return decoded

    def decoded_fields(self) -> list[Field]:
        values = {name: iter(self.header(name)) for name in self._raw}
        return [(name, next(values[name.lower()])) for name, _ in self.fields]

    def all_headers(self, raw: bool) -> bytes:
        """Every field as `name: value`. Even raw values are unfolded."""
        if raw:
            return b"".join(b"%s: %s" % (n, _RAW_FOLD.sub(b" ", v)) for n, v in self.fields)
        return b"".join(b"%s: %s" % field for field in self.decoded_fields())

    def last_header(self, name: bytes) -> bytes:
        """The bottom value, without the newline: the one that steers MIME parsing."""
        values = self.header(name)
        return values[-1][:-1] if values else b""


def decode_value(name: bytes, raw: bytes) -> bytes:
    value = raw.strip()
    if b"\n" in value:
        value = _FOLD.sub(b" ", value).replace(b"\r\n", b"").replace(b"\n", b"")
    if not value.isascii():
        value = header_to_utf8(value)
    if b"=?" not in value or _NEVER_ENCODED.fullmatch(name):
        return value
    return _decode_words(value)


def _decode_words(value: bytes) -> bytes:
    """Neighbouring words in one charset are recoded together: senders split characters."""
    first, *rest = _ENCODED_WORD.split(_GAP.sub(rb"\1", value))
    runs = [(b"", first)]
    for at in range(0, len(rest), 4):
        charset, encoding, payload, gap = rest[at : at + 4]
        if encoding in b"Bb":
            runs.append((charset.lower(), decode_base64(payload)))
        else:
            runs.append((charset.lower(), decode_quoted_printable(payload.replace(b"_", b"=20"))))
        if gap:
            runs.append((b"", gap))
    decoded = []
    for label, run in groupby(runs, itemgetter(0)):
        text = b"".join(piece for _, piece in run)
        charset = label.partition(b"*")[0]  # a language may follow, RFC 2231 section 5
        decoded.append(word_to_utf8(text, charset) if charset else text)
    return b"".join(decoded)
