"""Rules that call an `eval:` function."""

from collections.abc import Callable, Mapping, Sequence

from spamtune.engine.evals._common import never  # the package registers the functions
from spamtune.engine.message import Message
from spamtune.engine.registry import FUNCTIONS, Check, EvalRule
from spamtune.engine.rules import definition_of, eval_call
from spamtune.engine.settings import Settings
from spamtune.engine.steps import Cases, Findings, Step
from spamtune.errors import Unknown
from spamtune.model import Rule

Edit = Callable[[Message], list[bytes] | None]


def bind(rule: Rule, settings: Settings) -> Check:
    is_call = rule.definition.startswith("eval:")
    name, arguments = eval_call(rule) if is_call else (rule.kind, [definition_of(rule)])
    function = FUNCTIONS.get(name)
    if function is None or function.plugin not in settings.plugins:
        raise Unknown(f"the engine has no {name}{'()' if is_call else ' rules'}")
    try:
        return function.bind(EvalRule(rule.name, rule.kind, rule.tflags, settings), *arguments)
    except (TypeError, ValueError):
        raise Unknown(f"the engine's {name} does not take these arguments") from None


class EvalRules(Step):
    def __init__(self, checks: Mapping[str, Check]) -> None:
        self.names = [*checks]
        self._checks = [item for item in checks.items() if item[1] is not never]

    def run_all(self, cases: Cases) -> None:
        for name, check in self._checks:
            for message, findings in cases:
                try:
                    if value := check(message):
                        findings.values[name] = max(int(value), 1)
                except Exception as error:
                    findings.give_up([name], error)


def unedited_lines(message: Message) -> list[bytes]:
    return message.derived(_first_lines)


def _first_lines(message: Message) -> list[bytes]:
    return message.body_lines


class BodyEdit(Step):
    """An eval function's change to the lines that later rules see.

    It is rare, so `patterns` run every body rule beforehand, and again only after a change.
    """

    def __init__(self, edit: Edit, affected: list[str], patterns: Sequence[Step]) -> None:
        self.names = affected
        self._edit = edit
        self._patterns = patterns
        self._redone = {name for step in patterns for name in step.names}.intersection(affected)

    def run(self, message: Message, findings: Findings) -> None:
        if (lines := self._edit(message)) is None or lines == message.body_lines:
            return
        unedited_lines(message)
        message.body_lines = lines
        again = Findings()
        for step in self._patterns:
            step.run_all([(message, again)])
        for name in self._redone:
            findings.values.pop(name, None)
        findings.values.update(item for item in again.values.items() if item[0] in self._redone)
        findings.unknown |= again.unknown & self._redone
