"""Character references. SpamAssassin's parser knows those of HTML 4, and `&apos;`."""

import re
from functools import lru_cache
from html.entities import name2codepoint

from spamtune.engine.message.encodings import is_noncharacter

AMPERSAND = ord("&")  # a number is found in bytes several times as fast as a string is

_CODES = {name.encode(): code for name, code in name2codepoint.items()} | {b"apos": ord("'")}
_ANYWHERE = {name: chr(code).encode() for name, code in _CODES.items() if code < 256}
_WITH_SEMICOLON = {name + b";": chr(code).encode() for name, code in _CODES.items()}
_LONGEST_NAME = max(map(len, _ANYWHERE))
_REFERENCE = re.compile(rb"&(#[xX][0-9a-fA-F]+;?|#[0-9]+;?|\w+;?)")
_SURROGATE_PAIR = re.compile(rb"\xed[\xa0-\xbf][\x80-\xbf](?:\xed[\xb0-\xbf][\x80-\xbf])?")


def decode_text(text: bytes) -> bytes:
    """In running text a name also counts when letters follow it, as in `&copy2024`."""
    return _decode(text, in_text=True)


def decode_attribute(value: bytes) -> bytes:
    return _decode(value, in_text=False) if AMPERSAND in value else value


def _decode(text: bytes, *, in_text: bool) -> bytes:
    pieces = _REFERENCE.split(text)
    pieces[1::2] = [_resolve(reference, in_text) for reference in pieces[1::2]]
    text = b"".join(pieces)
    return _SURROGATE_PAIR.sub(_join_surrogates, text) if 0xED in text else text


@lru_cache(maxsize=512)
def _resolve(reference: bytes, in_text: bool) -> bytes:
    if reference.startswith(b"#"):
        return _numbered(reference[1:].rstrip(b";").lower()) or b"&" + reference
    if character := _WITH_SEMICOLON.get(reference) or _ANYWHERE.get(reference):
        return character
    for length in range(_LONGEST_NAME if in_text else 0, 1, -1):
        if character := _ANYWHERE.get(reference[:length]):
            return character + reference[length:]
    return b"&" + reference


def _numbered(number: bytes) -> bytes:
    digits = number.lstrip(b"x0")
    code = int(digits, 16 if number.startswith(b"x") else 10) if 0 < len(digits) < 8 else 0
    if not 0 < code <= 0x10FFFF or code in (0xFFFE, 0xFFFF):
        return b""
    return chr(0xFFFD if is_noncharacter(code) else code).encode(errors="surrogatepass")


def _join_surrogates(match: re.Match[bytes]) -> bytes:
    halves = match[0].decode(errors="surrogatepass").encode("utf-16-be", "surrogatepass")
    return halves.decode("utf-16-be", "replace").encode()
