"""Work out what each rule tests, or why the engine cannot run it."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType

from spamtune.engine.captures import Capturer, Tag, captured_tags, filled, used_tag
from spamtune.engine.eval_rules import bind, unedited_lines
from spamtune.engine.evals._common import never
from spamtune.engine.header_rules import header_key, header_texts
from spamtune.engine.headers import is_pseudo
from spamtune.engine.long_lists import pattern_of_any_length
from spamtune.engine.matching import PatternRule
from spamtune.engine.message import Message
from spamtune.engine.mime_rules import MOST_HITS, Selection, is_ordinary
from spamtune.engine.patterns import Pattern, split_delimited
from spamtune.engine.prefilter import Filters, pattern_key
from spamtune.engine.registry import Check
from spamtune.engine.replace import Replacer
from spamtune.engine.rules import PATTERN_KINDS, definition_of, header_test, is_pattern
from spamtune.engine.settings import Settings
from spamtune.engine.tables import Tables
from spamtune.engine.text_rules import TEXTS, Texts
from spamtune.errors import Unknown
from spamtune.model import Rule, RuleSet, hit_limit

_EXISTS = re.compile(r"exists:([!-9;-~]+):?")
_VERSIONS_THAT_FIX_TAGS = ("4.0.0", "4.0.1")
_ANY_TEXT = rb"(?s:.*)"


@dataclass(frozen=True)
class Field:
    spec: str  # a header's name and modifiers
    if_unset: bytes = b""


Target = str | Field | Selection  # a string is a key of TEXTS


@dataclass(frozen=True)
class PatternTest:
    target: Target
    rule: PatternRule
    tag: Tag | None = None
    template: Pattern | None = None  # with `%{TAG}`; in `rule`, any text stands in for that


class Program:
    """The rules among `names` that can hit with local tests and no Bayes."""

    def __init__(
        self,
        rules: RuleSet,
        settings: Settings,
        names: Iterable[str],
        withheld: Mapping[str, str] = MappingProxyType({}),
        *,
        reads_mail: bool = True,
    ) -> None:
        """`withheld` names rules that are to stay unknown, each with the reason.

        Unless the engine `reads_mail`, it runs only patterns and metas, over a `Reading`.
        """
        self.reads_mail = reads_mail
        self.has_old_tags = rules.version in _VERSIONS_THAT_FIX_TAGS
        self.delegated: set[str] = set()  # to SpamAssassin, since it reads the mail
        self.foreign: dict[str, PatternTest] = {}  # not native, but only for their pattern
        self.rules = rules
        self.settings = settings
        self.patterns: dict[str, PatternTest] = {}
        self.existence: dict[str, str] = {}  # the header that each rule asks for
        self.checks: dict[str, Check] = {}
        self.metas: list[str] = []
        self.not_native = dict(withheld)
        self._blank = Message(b"\n", settings)
        self._replacer = Replacer(settings)
        for name in sorted({*names} - withheld.keys()):
            try:
                self._add(rules.rules[name])
            except Unknown as reason:
                self.not_native[name] = str(reason)

    def drop_broken_patterns(self, filters: Filters) -> None:
        for name, test in list(self.patterns.items()):
            try:
                if pattern_key(test.rule.pattern) not in filters.literals:
                    test.rule.pattern.check()
            except Unknown as reason:
                del self.patterns[name]
                self.not_native[name] = str(reason)
                if not test.tag and not isinstance(test.target, Selection):
                    self.foreign[name] = test

    @property
    def header_specs(self) -> set[str]:
        """Every header that the patterns read, with its modifiers."""
        tests = [*self.patterns.values(), *self.foreign.values()]
        capturing = (rule for rules in self._capturing.values() for rule in rules)
        return {
            *(test.target.spec for test in tests if isinstance(test.target, Field)),
            *(header_key(header_test(r).header) for r in capturing if r.kind == "header"),
            *self.existence.values(),
        }

    @property
    def mime_specs(self) -> list[str]:
        """The same for the headers of MIME parts, in the order that a `Reading` has them."""
        targets = (test.target for test in self.patterns.values())
        return sorted({target.header for target in targets if isinstance(target, Selection)})

    def _add(self, rule: Rule) -> None:
        if rule.kind == "mimeheader" and not self.reads_mail and not is_ordinary(rule):
            self.delegated.add(rule.name)
        elif is_pattern(rule):
            self.patterns[rule.name] = self._with_tag(self._pattern_test(rule))
        elif rule.kind == "header" and (exists := _EXISTS.fullmatch(rule.definition)):
            self.existence[rule.name] = header_key(exists[1])
        elif rule.kind == "meta":
            self.metas.append(rule.name)
        elif rule.kind not in ("reuse", "askdns") and not _is_skipped_locally(rule):
            if self.reads_mail:
                self.checks[rule.name] = bind(rule, self.settings)
            elif not self._never_hits(rule):
                self.delegated.add(rule.name)

    def _never_hits(self, rule: Rule) -> bool:
        """As with an empty list or a network function, however the mail is read."""
        try:
            return bind(rule, self.settings) is never
        except Unknown:
            return False

    def _pattern_test(self, rule: Rule) -> PatternTest:
        limit = hit_limit(rule)
        if limit == 0:
            raise Unknown("its tflags have maxhits=0")
        if rule.kind == "uri":
            self.settings.derived(Tables).source("text_uri")
        if rule.kind in TEXTS:
            pattern = self._pattern(rule, definition_of(rule))
            skips_subject = rule.kind == "body" and "nosubject" in rule.tflags
            target = "body nosubject" if skips_subject else rule.kind
            return PatternTest(target, PatternRule(rule.name, pattern, limit))
        test = header_test(rule)
        matcher = PatternRule(
            rule.name, self._pattern(rule, test.pattern), limit, test.is_negated, test.if_unset
        )
        if rule.kind == "mimeheader":
            return PatternTest(Selection.of(rule, test), replace(matcher, limit=limit or MOST_HITS))
        if self.reads_mail and is_pseudo(test.header.partition(":")[0]):
            header_texts(test.header, b"", self._blank)  # unknown if a plug-in supplies it
        if test.is_negated and limit != 1:
            raise Unknown("it has both !~ and tflags multiple")
        return PatternTest(Field(header_key(test.header), test.if_unset), matcher)

    def _pattern(self, rule: Rule, delimited: bytes) -> Pattern:
        source, flags = split_delimited(delimited)
        if rule.kind != "mimeheader":
            source = self._replacer.expand(rule.name, source)
        return pattern_of_any_length(source, flags)

    def _with_tag(self, test: PatternTest) -> PatternTest:
        template = test.rule.pattern
        if (name := used_tag(template.source)) is None or isinstance(test.target, Selection):
            return test
        capturers = tuple(self._capturer(rule) for rule in self._capturing.get(name, ()))
        tag = Tag(name, capturers, is_needed=self.has_old_tags)
        if not tag.capturers and not tag.is_header:
            raise Unknown(f"no rule that is switched on captures the tag {name}")
        if tag.is_header and not self.reads_mail:
            raise Unknown("its tag is a header")
        if not self.has_old_tags and (test.rule.is_negated or template.source.count(b"%{") > 1):
            raise Unknown("its version of SpamAssassin may fill in such a pattern otherwise")
        rule = replace(test.rule, pattern=filled(template, name, _ANY_TEXT))
        return PatternTest(test.target, rule, tag, template)

    def _capturer(self, rule: Rule) -> Capturer:
        test = self._pattern_test(rule)
        if isinstance(test.target, Selection) or test.rule.is_negated:
            raise Unknown(
                f"its tag comes from {rule.name}, whose captures the engine cannot follow"
            )
        test.rule.pattern.check()
        # Rules that capture run before all others, so before any edit to the lines.
        return Capturer(
            test.rule, unedited_lines if test.target == "body" else texts_of(test.target)
        )

    @cached_property
    def _capturing(self) -> dict[str, list[Rule]]:
        capturing: dict[str, list[Rule]] = {}
        for rule in self.rules.rules.values():
            if rule.scores[0] and rule.kind in PATTERN_KINDS and "(?" in rule.definition:
                for tag in captured_tags(definition_of(rule)):
                    capturing.setdefault(tag, []).append(rule)
        return capturing


def texts_of(target: Target) -> Texts:
    if isinstance(target, Field):
        return partial(header_texts, target.spec, target.if_unset)
    return TEXTS[target] if isinstance(target, str) else target.texts


def _is_skipped_locally(rule: Rule) -> bool:
    return not rule.tflags.isdisjoint(("net", "learn"))
