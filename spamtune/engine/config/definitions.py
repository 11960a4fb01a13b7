"""Work out rules, scores and settings from the lines of a configuration."""

import re
from collections.abc import Iterator
from fnmatch import filter as matching

from spamtune.engine import release
from spamtune.engine.config.reader import Line
from spamtune.engine.replace import Replacer
from spamtune.engine.rules import PATTERN_KINDS
from spamtune.engine.settings import Settings, is_number
from spamtune.errors import Unknown
from spamtune.model import RULES_MATCHING

Record = tuple[str, str, str, str]

# For each directive that defines a rule, the plug-in that it needs.
_DEFINED_BY = dict.fromkeys([*PATTERN_KINDS, "meta", "reuse"], "Check") | {
    "mimeheader": "MIMEHeader",
    "uri_detail": "URIDetail",
    "askdns": "AskDNS",
    **{f"uri_block_{what}": "URILocalBL" for what in ("cc", "cont", "isp", "cidr")},
}
_NAMED = re.compile(r"([A-Za-z_]\w{0,127})(?:\s+(.*)|\Z)", re.ASCII | re.DOTALL)
_NAME_IN_META = re.compile(r"\b(?!local_tests_only\b)[A-Za-z_]\w*", re.ASCII)
_SWITCHES = {"yes": "1", "no": "0"}


class Definitions:
    """Gives the records that `spamassassin.resolved.Description` takes from the Perl helper."""

    def __init__(self, lines: list[Line], plugins: set[str]) -> None:
        self._plugins = plugins
        self._rules: dict[str, tuple[str, str]] = {}  # kind and definition
        self._scores: dict[str, list[float]] = {}
        self._tflags: dict[str, str] = {}
        self._settings = dict(release.DEFAULT_SETTINGS)
        self._lines = [line for line in lines if self._accept(line.directive, line.value)]
        self._replacer = Replacer(Settings.of((line[:2] for line in self._lines), ()))

    def records(self) -> Iterator[Record]:
        yield from (("line", *line) for line in self._lines)
        yield from (("setting", name, value, "") for name, value in self._settings.items())
        for name, (kind, definition) in self._rules.items():
            scores = " ".join(map(str, self._scores.get(name) or [self._implicit_score(name)] * 4))
            needs = " ".join(self._mentioned(name, definition)) if kind == "meta" else ""
            facts = scores, self._tflags.get(name, ""), needs, self._expanded(name, definition)
            yield "rule", name, kind, "\n".join(facts)

    def _expanded(self, name: str, definition: str) -> str:
        try:
            text = self._replacer.expand(name, definition.encode(errors="surrogateescape"))
        except Unknown:
            return ""
        return text.decode("latin-1")

    def _accept(self, directive: str, value: str) -> bool:
        """Take in a line, unless SpamAssassin would refuse it."""
        if directive in self._settings:
            return self._set(directive, _SWITCHES.get(value.lower(), value))
        if directive not in _DEFINED_BY and directive not in ("score", "tflags"):
            return True
        if not (named := _NAMED.match(value)):
            return False
        name, rest = named[1], named[2] or ""
        if directive == "score":
            return self._score(name, rest)
        if directive == "tflags":
            self._tflags[name] = " ".join(rest.split())
        elif directive == "reuse":
            self._rules.setdefault(name, (directive, rest))
        elif rest and _DEFINED_BY[directive] in self._plugins:
            self._rules[name] = directive, rest
        else:
            return False
        return True

    def _set(self, name: str, value: str) -> bool:
        if is_valid := _is_number(value):
            self._settings[name] = f"{float(value):.15g}"
        return is_valid

    def _score(self, name: str, text: str) -> bool:
        words = text.replace("(", "").replace(")", "").split()
        if len(words) not in (1, 4) or not all(map(_is_number, words)):
            return False
        earlier = self._scores.get(name) if "(" in text else [0.0] * 4
        if earlier is None:
            return False
        # Perl prints 15 digits, which hides the error of a sum.
        sums = (old + float(new) for old, new in zip(earlier, words * 4, strict=False))
        self._scores[name] = [float(f"{score:.15g}") for score in sums]
        return True

    def _implicit_score(self, name: str) -> float:
        size = 0.01 if name.startswith("T_") else 1.0
        return -size if "nice" in self._tflags.get(name, "").split() else size

    def _mentioned(self, meta: str, expression: str) -> list[str]:
        def expand(call: re.Match[str]) -> str:
            return " ".join(sorted(matching((self._rules.keys() | self._scores) - {meta}, call[1])))

        return _NAME_IN_META.findall(RULES_MATCHING.sub(expand, expression))


def _is_number(text: str) -> bool:
    return text.isascii() and is_number(text.encode())
