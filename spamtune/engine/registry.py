"""How an `eval:` function is registered and bound to a rule."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from spamtune.engine.settings import Settings

if TYPE_CHECKING:
    from spamtune.engine.message import Message

# The rule's value for a message, as a meta sees it; any value but 0 is one hit.
Check = Callable[["Message"], int]
Binder = TypeVar("Binder", bound=Callable[..., Check])


@dataclass(frozen=True)
class EvalRule:
    """The rule that calls the function."""

    name: str
    kind: str  # header, body, rawbody or full
    tflags: frozenset[str]
    settings: Settings


@dataclass(frozen=True)
class EvalFunction:
    plugin: str  # it exists only while this plug-in is loaded
    bind: Callable[..., Check]


FUNCTIONS: dict[str, EvalFunction] = {}


def eval_function(plugin: str, *names: str) -> Callable[[Binder], Binder]:
    """Register `bind(rule: EvalRule, *arguments: bytes) -> Check` under `names`, or its own name.

    `bind` runs once for each rule, so it parses the arguments and builds tables; the check runs
    for each message. Either may raise `Unknown`. Arguments that `bind` does not accept
    (`TypeError`, `ValueError`) make the rule not native.
    """

    def register(bind: Binder) -> Binder:
        for name in names or (bind.__name__,):
            FUNCTIONS[name] = EvalFunction(plugin, bind)
        return bind

    return register
