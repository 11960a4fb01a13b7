"""Base64 and quoted-printable, as forgiving as SpamAssassin is with them."""

import re
import string
from binascii import a2b_base64, a2b_qp

from spamtune.engine.message.limits import repair

_ALPHABET = (string.ascii_letters + string.digits + "+/=").encode()
_OUTSIDE_ALPHABET = bytes(set(range(256)) - set(_ALPHABET))
_BLANKS = string.whitespace.encode()
_TIDY_ENDING = re.compile(rb"[A-Za-z0-9+/=]++(?<!===)")
_TRAILING_BLANKS = re.compile(rb"(?<![ \t])[ \t]++(?=\r?\n)")
_STRAY_EQUALS = re.compile(rb"=(?![0-9A-Fa-f]{2})")


def decode_base64(data: bytes) -> bytes:
    """Foreign characters are skipped, and padding in mid-stream does not end the data."""
    compact = data.translate(None, _BLANKS)
    digits = compact.translate(None, _OUTSIDE_ALPHABET).rstrip(b"=")
    if b"=" in digits:
        is_tidy = len(compact) % 4 == 0 and _TIDY_ENDING.fullmatch(compact)
        digits = digits.replace(b"=", b"A" if is_tidy else b"/")
    if len(digits) % 4 == 1:
        digits = digits[:-1]
    return a2b_base64(digits + b"==")


def decode_quoted_printable(data: bytes) -> bytes:
    """An `=` that starts neither an escape nor a soft line break stays as it is."""
    if b" \n" in data or b"\t\n" in data or b"\r" in data:
        data = repair(_TRAILING_BLANKS, b"", data).replace(b"=\r\n", b"=\n")
    return a2b_qp(repair(_STRAY_EQUALS, b"=3D", data.replace(b"=\n", b"")))
