"""Base64 and quoted-printable, as forgiving as SpamAssassin is with them."""

import re
import string
from binascii import a2b_base64, a2b_qp

_ALPHABET = (string.ascii_letters + string.digits + "+/=").encode()
_OUTSIDE_ALPHABET = bytes(set(range(256)) - set(_ALPHABET))
_TRAILING_BLANKS = re.compile(rb"(?<![ \t])[ \t]++(?=\r?\n)")
_STRAY_EQUALS = re.compile(rb"=(?![0-9A-Fa-f]{2})")


def decode_base64(data: bytes) -> bytes:
    """Skips foreign characters. Padding in mid-stream does not end the data: its bits are ones."""
    digits = data.translate(None, _OUTSIDE_ALPHABET).rstrip(b"=")
    digits = digits.replace(b"=", b"/")
    if len(digits) % 4 == 1:
        digits = digits[:-1]
    return a2b_base64(digits + b"==")


def decode_quoted_printable(data: bytes) -> bytes:
    """An `=` that starts neither an escape nor a soft line break stays as it is."""
    if b" \n" in data or b"\t\n" in data or b"\r" in data:
        data = _TRAILING_BLANKS.sub(b"", data).replace(b"=\r\n", b"=\n")
    return a2b_qp(_STRAY_EQUALS.sub(b"=3D", data.replace(b"=\n", b"")))
