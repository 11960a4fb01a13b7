"""Take a rule's definition apart."""

import os
import re
from dataclasses import dataclass

from spamtune.errors import Unknown
from spamtune.model import Rule

PATTERN_KINDS = frozenset({"header", "body", "rawbody", "full", "uri", "mimeheader"})

_HEADER_TEST = re.compile(
    rb"(?P<header>[!-~]+?):?\s*(?P<operator>[=!])~\s*(?P<pattern>.+?)"
    rb"(?:\s+\[if-unset:\s+(?P<if_unset>.+)\])?"
)
_CALL = re.compile(rb"eval:(\w+)\s*(?:\((.*)\))?")
_ARGUMENT = re.compile(rb"""\s*(?:'(.*?)'|"(.*?)"|([\w.:-]+))\s*(?:,|\Z)""")


@dataclass(frozen=True)
class HeaderTest:
    header: str  # with its modifiers
    is_negated: bool
    pattern: bytes
    if_unset: bytes


def definition_of(rule: Rule) -> bytes:
    return rule.definition.encode(errors="surrogateescape")


def is_pattern(rule: Rule) -> bool:
    return rule.kind in PATTERN_KINDS and not rule.definition.startswith(("eval:", "exists:"))


def header_test(rule: Rule) -> HeaderTest:
    if not (test := _HEADER_TEST.fullmatch(definition_of(rule))):
        raise Unknown("it is not of the form `Header =~ /pattern/`")
    header = os.fsdecode(test["header"])
    return HeaderTest(header, test["operator"] == b"!", test["pattern"], test["if_unset"] or b"")


def eval_call(rule: Rule) -> tuple[str, list[bytes]]:
    """The function's name and its arguments, without their quotes."""
    if not (call := _CALL.fullmatch(definition_of(rule))):
        raise Unknown("it is not of the form `eval:function(arguments)`")
    text, arguments = (call[2] or b"").strip(), []
    while text:
        if not (argument := _ARGUMENT.match(text)):
            raise Unknown("its arguments are not a list of strings and numbers")
        arguments.append(argument[argument.lastindex or 0])
        text = text[argument.end() :]
    return call[1].decode(), arguments
