"""HeaderEval and MIMEEval: character sets that the site's `ok_locales` do not cover."""

import re
from collections.abc import Callable

from spamtune.engine.evals._common import count_bytes, header, never
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings

# Names in capitals, with only their letters and digits.
_NAMES_EVERYWHERE = frozenset(b"ASCII IBM852 ISO USASCII XUNKNOWN".split())
_FAMILIES_EVERYWHERE = tuple(
    b"CP125 ISO10646 ISO8859 UCS UNICODE11UTF7 UNICODE11UTF8 UTF WINDOWS".split()
)
_CYRILLIC = b"CP866 GEORGIANPS ISOIR111 KOI8R KOI8T KOI8U PT154"
_BY_LANGUAGE = {
    **dict.fromkeys(b"be bg ka ru tg uk".split(), _CYRILLIC),
    b"ja": b"EUCJP ISO2022JP JIS7 SHIFTJIS SJIS JISX0201 JISX0208 JISX0212 JISX020119760 "
    b"JISX020819830 JISX020819900 JISX020819970 JISX021219900 JISX021320001 JISX021320002",
    b"ko": b"EUCKR KSC56011987",
    b"th": b"TIS620",
    b"zh": b"BIG5 BIG5HKSCS EUCTW GB1988 GB2312 GB231219800 GB18030 GBK ISO2022CN",
}
_OTHER_CAPITALS = b"big5 cp1251 euc gb georgianps isoir jis jp koi pt154 tis windows-1251".split()
_HIGH_BYTES = bytes(range(128, 256))
_DECLARATIONS = tuple(
    re.compile(rb"(?i)charset=" + value) for value in (rb'"([^"]+)"', rb"'([^']+)'", rb"(\S+)")
)


def has_other_capitals(charset: bytes) -> bool:
    """Text in these character sets looks like capitals when read as ASCII."""
    name = charset.lower()
    return bool(re.fullmatch(rb"[-\w]+", name)) and any(part in name for part in _OTHER_CAPITALS)


def declared_charset(message: Message) -> bytes | None:
    """The top Content-Type's, read more crudely than for decoding: a `;` stays."""
    value = header(message, "Content-Type")
    return next((found[1] for form in _DECLARATIONS if (found := form.search(value))), None)


def foreign_test(settings: Settings) -> Callable[[bytes], bool] | None:
    """Whether a character set is foreign here. None if the site takes them all."""
    locales = settings.last("ok_locales", b"all").split()
    if b"all" in locales:
        return None
    allowed = {name for locale in locales for name in _BY_LANGUAGE.get(locale[:2], b"").split()}

    def is_foreign(charset: bytes) -> bool:
        name = re.sub(rb"[^A-Z\d]+", b"", charset.upper()).removeprefix(b"3D")
        return not (
            name in allowed or name in _NAMES_EVERYWHERE or name.startswith(_FAMILIES_EVERYWHERE)
        )

    return is_foreign


@eval_function("HeaderEval")
def check_for_faraway_charset_in_headers(rule: EvalRule) -> Check:
    is_foreign = foreign_test(rule.settings)
    if is_foreign is None:
        return never

    def check(message: Message) -> bool:
        text = header(message, "From:raw") + header(message, "Subject:raw")
        return any(is_foreign(label) for line in text.split(b"\n") for label in _labels(line))

    return check


def _labels(line: bytes) -> list[bytes]:
    """Between `=?` and `?x?` of each encoded word, however broken."""
    labels, at = [], 0
    while (start := line.find(b"=?", at)) >= 0 and (middle := _ENCODING.search(line, start + 3)):
        at = line.find(b"?=", middle.end()) + 2
        if at < 2:
            break
        labels.append(line[start + 2 : middle.start()])
    return labels


_ENCODING = re.compile(rb"\?.\?")


@eval_function("MIMEEval")
def check_for_faraway_charset(rule: EvalRule) -> Check:
    is_foreign = foreign_test(rule.settings)
    if is_foreign is None:
        return never

    def check(message: Message) -> bool:
        charset = declared_charset(message)
        if charset is None or not is_foreign(charset):
            return False
        text = b"\n".join(message.body_lines)
        high = count_bytes(text, _HIGH_BYTES)
        return high > 3 and 2 * high >= len(text)

    return check
