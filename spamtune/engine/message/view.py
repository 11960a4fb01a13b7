"""The message that rules are run on. Each piece is worked out when first asked for."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from spamtune.engine.message.domains import Domains
from spamtune.engine.message.envelope import Envelope
from spamtune.engine.message.fields import Fields
from spamtune.engine.message.html import Document
from spamtune.engine.message.part import Part
from spamtune.engine.message.text import body_lines, rawbody_chunks
from spamtune.engine.message.tree import Tree, walk
from spamtune.engine.message.uris import UriDetail, collect_details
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

    @property
    def domains(self) -> Domains:
        return self.settings.derived(Domains)

    @cached_property
    def html(self) -> list[Document]:
        return [part.html for part in self.leaves if part.html]

    @cached_property
    def body_lines(self) -> list[bytes]:
        """What `body` rules see: the Subject, then a line for each paragraph."""
        return self._lines(self._subject, [part.rendered for part in self.leaves])

    @cached_property
    def subject_line_count(self) -> int:
        """How many of `body_lines` a rule with `tflags nosubject` skips."""
        return 1

    @cached_property
    def visible_lines(self) -> list[bytes]:
        if not any(document.invisible for document in self.html):
            return self.body_lines
        texts = [part.html.visible if part.html else part.rendered for part in self.leaves]
        return self._lines(self._subject, texts)

    @cached_property
    def invisible_lines(self) -> list[bytes]:
        return self._lines(b"", [part.html and part.html.invisible for part in self.leaves])

    @cached_property
    def rawbody_chunks(self) -> list[bytes]:
        limit = int(self.settings.number("rawbody_part_scan_size", 500_000))
        return rawbody_chunks(self.leaves, limit)

    @cached_property
    def uri_details(self) -> dict[bytes, UriDetail]:
        return collect_details(self.body_lines, self.html, self, self.settings)

    @cached_property
    def uris(self) -> list[bytes]:
        """What `uri` rules see."""
        forms = (form for detail in self.uri_details.values() for form in detail.cleaned)
        return list(dict.fromkeys(forms))

    @property
    def _subject(self) -> bytes:
        return self.last_header(b"subject") + b"\n"

    def _lines(self, heading: bytes, texts: list[str | bytes | None]) -> list[bytes]:
        return body_lines(heading, texts, int(self.settings.number("body_part_scan_size", 50_000)))
