"""Reading a DNS list's answers: listed, not listed, or could not tell."""

import re
from collections.abc import Callable, Iterable
from ipaddress import IPv4Address

from spamtune.engine.headers.ips import is_ipv4
from spamtune.engine.network.inquiry import Inquiry, Site
from spamtune.errors import Unknown
from spamtune.model import Rule

Test = Callable[[bytes], bool]

_ERROR_CODES = b"127.255.255."  # by common practice, never a listing
_NUMBER = rb"(\d+(?:\.\d+){3}|0x[\da-fA-F]{1,8}|\d+)"
_NUMERIC_TEST = re.compile(rb"%s(?:([-/])%s)?" % (_NUMBER, _NUMBER))


def anything(record: bytes) -> bool:
    return True


def is_code(record: bytes) -> bool:
    return record.startswith(b"127.")


def numeric_test(text: bytes) -> Test:
    """An address, a bit mask, a range `low-high` or `value/mask`, applied to an A record."""
    found = _NUMERIC_TEST.fullmatch(text)
    if not found:
        raise Unknown("its sub-test is not a number, an address, a range or a mask")
    first, operator, second = _number(found[1]), found[2], _number(found[3] or found[1])

    def test(record: bytes) -> bool:
        if not is_ipv4(record):
            return record == text
        code = _number(record)
        if operator == b"/":
            return code & second == first & second
        if operator or b"." in text:
            return first <= code <= second
        return is_code(record) and code & first != 0

    return test


def _number(text: bytes) -> int:
    if b"." in text:
        return int(IPv4Address(text.decode()))
    return int(text, 16 if text.startswith(b"0x") else 10)


def note_refusal(site: Site, rule: Rule, zone: bytes, test: Test) -> None:
    """If the rule exists to report a refusal, its answer leaves the zone's other rules unknown."""
    reporters = {value.split()[0] for value in site.settings.values("dns_block_rule") if value}
    if "_BLOCKED" in rule.name or rule.name.encode() in reporters:
        site.refusals.setdefault(zone, []).append(test)


def listings(
    inquiry: Inquiry, keys: Iterable[bytes], zone: bytes, kind: str, test: Test
) -> list[bool | None]:
    """For each key, whether the zone has a record for it that passes the test."""
    names = [key + b"." + zone if zone else key for key in keys]
    refusals = inquiry.site.refusals.get(zone, ())

    def verdict(name: bytes, records: tuple[bytes, ...]) -> bool | None:
        codes = records
        if kind == "TXT" and records and zone:  # a refusal has its text too
            if (answer := inquiry.dns.ask_all([name], "A")[0]) is None:
                return None
            codes = answer.records
        if any(
            c.startswith(_ERROR_CODES) or any(refuses(c) for refuses in refusals) for c in codes
        ):
            return None
        return any(map(test, records))

    answers = zip(names, inquiry.dns.ask_all(names, kind), strict=True)
    return [None if answer is None else verdict(name, answer.records) for name, answer in answers]
