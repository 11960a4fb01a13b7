"""The message that rules are run on. Each piece is worked out when first asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from spamtune.engine.message.envelope import Envelope
from spamtune.engine.message.fields import Fields
from spamtune.engine.message.part import Part
from spamtune.engine.message.tree import Tree, walk
from spamtune.engine.settings import Settings

Derived = TypeVar("Derived")


class Message(Envelope, Fields):
    """Any property may raise `Unknown`."""

    def __init__(self, data: bytes, settings: Settings) -> None:
        Envelope.__init__(self, data)
        Fields.__init__(self, self.fields)
        self.settings = settings
        self._derived: dict[Callable[[Message], Any], Any] = {}

    def derived(self, build: Callable[["Message"], Derived]) -> Derived:
        """`build(self)`, worked out once: for facts that several rules share."""
        if build not in self._derived:
            self._derived[build] = build(self)
        result: Derived = self._derived[build]
        return result

    @cached_property
    def tree(self) -> Tree:
        return Tree(self)

    @cached_property
    def parts(self) -> list[Part]:
        """Every node, depth first."""
        return [part for part in walk(self.tree.root) if part.type]

    @cached_property
    def leaves(self) -> list[Part]:
        return [part for part in self.parts if part.is_leaf]
