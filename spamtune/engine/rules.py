"""Take a rule's definition apart."""

import os
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from spamtune.engine.unknown import Unknown
from spamtune.model.rules import Rule

PATTERN_KINDS = frozenset({"header", "body", "rawbody", "full", "uri", "mimeheader"})
RULES_MATCHING = re.compile(r"\brules_matching\(\s*([\w*?]+)\s*\)", re.ASCII)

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


def tflag_value(rule: Rule, name: str) -> str | None:
    values = sorted(flag for flag in rule.tflags if flag.startswith(f"{name}="))
    return values[0].partition("=")[2] if values else None


def hit_limit(rule: Rule) -> int | None:
    """How often the rule can hit one message; None for no limit."""
    if "multiple" not in rule.tflags or rule.kind == "meta":
        return 1
    limit = tflag_value(rule, "maxhits") or ""
    return int(limit) if limit.isascii() and limit.isdigit() else None


def expanded_meta(rule: Rule) -> str:
    """A meta's expression, with a sum in place of each `rules_matching`."""

    def total(call: re.Match[str]) -> str:
        return f"({' + '.join(n for n in rule.depends_on if fnmatchcase(n, call[1])) or 0})"

    return RULES_MATCHING.sub(total, rule.definition)
