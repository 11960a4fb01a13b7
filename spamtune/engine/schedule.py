"""Group a program's tests into steps, in an order that gives SpamAssassin's results.

Order matters in one way only: some eval functions edit the body lines that later rules see.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from spamtune.engine.captures import Tag, TemplateRules, captured_tags
from spamtune.engine.eval_rules import BodyEdit, Edit, EvalRules
from spamtune.engine.evals.freemail import body_editor
from spamtune.engine.foreign_rules import ForeignRule
from spamtune.engine.header_rules import HeaderRules
from spamtune.engine.matching import PatternRule
from spamtune.engine.mime_rules import MimeRules, Selection
from spamtune.engine.prefilter import Filters
from spamtune.engine.program import Field, PatternTest, Program, Target, texts_of
from spamtune.engine.rules import definition_of, eval_call, is_pattern
from spamtune.engine.settings import Settings, is_number
from spamtune.engine.steps import Step
from spamtune.engine.text_rules import text_steps
from spamtune.errors import Unknown
from spamtune.model import Rule, RuleSet

_PRIORITY_OF_CAPTURES = -10_000


def body_edits(rules: RuleSet, settings: Settings) -> dict[str, Edit]:
    """By rule. They happen whenever the rule is on, even if its own hits are not wanted."""
    edits = {}
    for rule in rules.rules.values():
        if rule.definition.startswith("eval:") and rule.scores[0] and "net" not in rule.tflags:
            with suppress(Unknown):
                function, arguments = eval_call(rule)
                if edit := body_editor(function, settings, arguments):
                    edits[rule.name] = edit
    return edits


def schedule(program: Program, filters: Filters) -> list[Step]:
    rules, priorities = program.rules.rules, _priorities(program.rules, program.settings)

    compiled = set(program.rules.settings.get("compiled_body_rules", "").split())

    def position(rule: Rule) -> tuple[float, bool, bool, bool]:
        """Within a priority: what sa-compile took over, then headers, and patterns before evals."""
        captures = is_pattern(rule) and captured_tags(definition_of(rule))
        priority = priorities.get(rule.name, _PRIORITY_OF_CAPTURES if captures else 0)
        return priority, rule.name not in compiled, rule.kind != "header", not is_pattern(rule)

    edits = body_edits(program.rules, program.settings) if program.reads_mail else {}
    editors = sorted(edits, key=lambda name: position(rules[name]))
    positions = [position(rules[name]) for name in editors]
    phases: list[set[str]] = [set() for _ in range(len(editors) + 1)]
    for name in [*program.patterns, *program.foreign, *program.checks]:
        reads_body = rules[name].kind == "body" or name in program.checks
        phases[bisect_left(positions, position(rules[name])) if reads_body else 0].add(name)

    tests = program.patterns.items()
    plain = {name for name, test in tests if rules[name].kind == "body" and not test.tag}
    body = [*_other_steps(program, plain, filters)]
    steps = [*_header_steps(program, filters), *body]
    steps += _other_steps(program, phases[0] - plain, filters)
    for number, editor in enumerate(editors, 1):
        if later := sorted(name for phase in phases[number:] for name in phase):
            steps.append(BodyEdit(edits[editor], later, body))
            steps += _other_steps(program, phases[number] - plain, filters)
    return steps


def _priorities(rules: RuleSet, settings: Settings) -> dict[str, float]:
    """As set, and lowered to that of any meta above."""
    lines = (value.split() for value in settings.values("priority"))
    valid = (words for words in lines if len(words) == 2 and is_number(words[1]))
    priorities = {name.decode("latin-1"): float(priority) for name, priority in valid}
    pending = [name for name in priorities if name in rules.rules]
    while pending:
        name = pending.pop()
        for below in rules.rules[name].depends_on:
            if below in rules.rules and priorities[name] < priorities.get(below, 0):
                priorities[below] = priorities[name]
                pending.append(below)
    return priorities


def _header_steps(program: Program, filters: Filters) -> Iterator[Step]:
    patterns: dict[str, list[PatternRule]] = defaultdict(list)
    existence: dict[str, list[str]] = defaultdict(list)
    for test in program.patterns.values():
        if isinstance(test.target, Field) and not test.tag:
            patterns[test.target.spec].append(test.rule)
    for name, spec in program.existence.items():
        existence[spec].append(name)
    if patterns or existence:
        yield HeaderRules(patterns, existence, filters)


def _other_steps(program: Program, names: set[str], filters: Filters) -> Iterator[Step]:
    groups: dict[tuple[Target, Tag | None], list[PatternTest]] = defaultdict(list)
    for name, test in program.patterns.items():
        if name in names:
            groups[test.target, test.tag].append(test)
    for (target, tag), tests in groups.items():
        if tag:
            templates = [(test.rule, test.template) for test in tests if test.template]
            yield TemplateRules(texts_of(target), tag, templates, filters)
        elif isinstance(target, Selection):
            yield MimeRules(target, [test.rule for test in tests], filters)
        elif isinstance(target, str):
            yield from text_steps(target, [test.rule for test in tests], filters)
    for name in sorted(names & program.foreign.keys()):
        yield ForeignRule(program.foreign[name].rule, texts_of(program.foreign[name].target))
    if checks := {name: check for name, check in program.checks.items() if name in names}:
        yield EvalRules(checks)
