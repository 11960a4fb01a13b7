"""Python's codecs in the place of Perl's: which label means which, and where they differ."""

import codecs
import re

from spamtune.engine.message.limits import MAX_TEXT_BYTES, require
from spamtune.errors import Unknown

_NONCHARACTERS = re.compile(rb"\xef\xb7[\x90-\xaf]|\xbf[\xbe\xbf]")
_UTF8_SEQUENCE = re.compile(
    rb"[\xc0-\xdf]%b?|[\xe0-\xef]%b{,2}|[\xf0-\xf7]%b{,3}|[\xf8-\xfb]%b{,4}|[\xfc-\xff]%b{,5}|%b"
    % ((rb"[\x80-\xbf]",) * 6)
)
_SURROGATE = re.compile("[\ud800-\udfff]")
_EIGHT_BIT = re.compile(rb"[\x80-\xff]")
_CODE_PAGES = "125[0-8]|437|737|775|85[0257]|86[0-369]|874|932|936|949|950"
_LABELS = [
    (re.compile(label), codec)
    for label, codec in {
        r"(?:.*\b)?(?:us-?)?ascii|ansi_x3\.4-1968|c|(?:.*\b)?iso[-_]?646[-_]?us": "ascii",
        r"(?:.*\b)?utf[-_]?8": "utf-8",
        r"(?:.*\b)?iso[-_]?8859[-_](1[013-6]|[1-9])": r"iso8859-\1",
        r"(?:iso[-_]?)?latin[-_]?([1-4])": r"iso8859-\1",
        rf"(?:.*\b)?(?:cp|ibm|ms|windows)[-_]?({_CODE_PAGES})": r"cp\1",
        r"(?:.*\b)?koi8[-_]*([ru])": r"koi8-\1",
        r"tis-?620": "iso8859-11",
        r"macintosh": "mac-roman",
        r"(?:.*\b)?gb[-_]?2312(?!-?raw).*|euc-cn": "gb2312",
        r"gbk": "gbk",
        r"(?:.*\b)?big-?5": "big5",
        r"(?:.*\b)?ks_c_5601-1987": "cp949",
        r"(?:.*\b)?euc[-_]?(kr|jp)": r"euc-\1",
        r"(?:.*\b)?(?:shift[-_]?jis|sjis)": "shift_jis",
        r"windows-31j": "cp932",
        r"iso-2022-jp": "iso-2022-jp",
        r"(?:unicode-1-1-)?utf-?7": "utf-7",
    }.items()
]
# Perl has no decoder for a label without one of these in it, nor for the ones below.
_MAYBE_KNOWN = re.compile(
    r"\b(?:iso|cp|ibm|ms|win|mac|euc|utf|ucs|koi|gb|ks|big|jis|shift|hz|johab|latin|adobe|gsm|hp"
    r"|mime|null|posix|next|symbol|ding|zapf|viscii|ascii|roman8|ujis|uhc|tca|hk|646|thai|tis"
    r"|cyrillic|arabic|greek|hebrew|ebcdic|unicode.)"
)
_NOT_KNOWN = re.compile(
    r"x-gbk|ksc5601|iso-8859-[68]-[ie]|win-125\d|iso-125\d|iso-8859|iso-8859-\d{3,}"
    r"|.*(?:[\"'<>]|flowed)"
)
_SAME_CODEC = {"cp936": "gbk"}
_HALF_KNOWN = ("iso-2022-jp", "utf-7", "euc-jp")  # Perl accepts more than Python
_STAND_INS = {"big5": "cp950"}
# Two-byte characters that Perl's tables and Python's disagree on: mostly vendors' additions.
_DISPUTED = {
    "gbk": rb"[\x80\xff]|[\xa1-\xa7][\x40-\x7e\x80-\xa0]|[\xaa-\xaf\xf8-\xfe][\xa1-\xfe]",
    "cp949": rb"[\x80\xff]|[\xc9\xfe][\xa1-\xfe]",
    "cp950": rb"[\x80\xff]|\xc6[\xa1-\xfe]|[\x81-\xa0\xc7\xc8\xfa-\xfe][\x40-\x7e\xa1-\xfe]",
    "big5": rb"\xa2[\xcc-\xce]|\xc2\x55|\xc6[\xa1-\xfe]|[\xc7\xc8][\x40-\x7e\xa1-\xfe]",
    "euc-kr": rb"\xa4\xd4",
}
_UNDISPUTED_RUNS = {
    codec: re.compile(rb"((?>(?:(?!%s)(?:[\x81-\xfe].|.))*))(?:%s|\Z)" % (disputed, disputed), re.S)
    for codec, disputed in _DISPUTED.items()
}


def find_codec(label: bytes) -> str | None:
    """The codec for a lower-case label, or None where Perl has none."""
    name = b"".join(label.split()).decode("latin-1")
    if len(name) <= 80:
        for pattern, codec in _LABELS:
            if match := pattern.fullmatch(name):
                codec = match.expand(codec)
                return _SAME_CODEC.get(codec, codec)
    if _MAYBE_KNOWN.search(name) and not _NOT_KNOWN.fullmatch(name):
        raise Unknown("the message has text in a rare character set")
    return None


def decode_utf8(data: bytes) -> str | None:
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return None
    is_suspect = (0xB7 in data or 0xBF in data) and _NONCHARACTERS.search(data)
    if is_suspect and any(map(is_noncharacter, map(ord, set(text)))):
        return None
    return text


def is_noncharacter(code: int) -> bool:
    return 0xFDD0 <= code <= 0xFDEF or code & 0xFFFE == 0xFFFE


def decode_as(data: bytes, codec: str, *, forgiving: bool) -> str | None:
    """None where the data is not valid, unless `forgiving`."""
    if codec in _UNDISPUTED_RUNS:
        require(len(data), MAX_TEXT_BYTES, f"bytes of {codec} text")
    if codec == "utf-8":
        return decode_utf8(_UTF8_SEQUENCE.sub(_mend_sequence, data) if forgiving else data)
    if codec == "iso-2022-jp":
        data = _EIGHT_BIT.split(data, maxsplit=1)[0]  # Perl stops there without complaint
    runs = _UNDISPUTED_RUNS.get(codec)
    undisputed = b"".join(runs.findall(data)) if runs else data
    text = _decode(undisputed, codec, "strict")
    if codec in _HALF_KNOWN and (text is None or _SURROGATE.search(text)):
        raise Unknown(f"the message has invalid or rare {codec} text")
    if text is None and not forgiving:
        return None
    if len(undisputed) < len(data) or (text is None and runs and re.search(_DISPUTED[codec], data)):
        raise Unknown(f"the message has rare {codec} characters")
    return _decode(data, codec, "replace") if text is None else text


def _decode(data: bytes, codec: str, errors: str) -> str | None:
    """Half a character at the very end is dropped."""
    name = _STAND_INS.get(codec, codec)
    decoder = codecs.getincrementaldecoder(name)(errors)
    try:
        text = decoder.decode(data)
        return text if _is_lead(decoder.getstate()[0], codec) else text + decoder.decode(b"", True)
    except UnicodeError:
        return None


def _is_lead(byte: bytes, codec: str) -> bool:
    if len(byte) != 1 or codec.startswith(("utf", "iso")):
        return False
    pairs = [byte + bytes([second]) for second in (0xA1, 0xB1, 0xFC)]
    if codec in _DISPUTED and re.fullmatch(_DISPUTED[codec], pairs[0]):
        return True
    name = _STAND_INS.get(codec, codec)
    return any("\ufffd" not in pair.decode(name, "replace") for pair in pairs)


def _mend_sequence(sequence: re.Match[bytes]) -> bytes:
    following = sequence.string[sequence.end() : sequence.end() + 1]
    if sequence[0] < b"\xc0" and not following.isascii():
        raise Unknown("the message has an encoded word with badly broken UTF-8")
    return sequence[0] if decode_utf8(sequence[0]) else "\ufffd".encode()
