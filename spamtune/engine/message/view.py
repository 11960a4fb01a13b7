"""The message that rules are run on. Each piece is worked out when first asked for."""

from collections.abc import Callable
from typing import Any, TypeVar

from spamtune.engine.message.characters import Text, narrow
from spamtune.engine.message.domains import Domains
from spamtune.engine.message.envelope import Envelope
from spamtune.engine.message.fields import Fields
from spamtune.engine.message.html import Document
from spamtune.engine.message.lazy import lazy
from spamtune.engine.message.limits import MAX_TEXT_BYTES, require
from spamtune.engine.message.part import Part
from spamtune.engine.message.text import body_lines, rawbody_chunks, split_lines
from spamtune.engine.message.tree import Tree, walk
from spamtune.engine.message.uris import UriDetail, collect_details
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

Derived = TypeVar("Derived")


class Message(Envelope, Fields):
    """Any property may raise `Unknown`."""

    subject_line_count = 1  # what `tflags nosubject` skips, however many lines the Subject makes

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

    def release(self) -> None:
        """Facts refer back to the message. Without this it would wait for the garbage collector."""
        self._derived.clear()

    @lazy
    def tree(self) -> Tree:
        return Tree(self)

    @lazy
    def parts(self) -> list[Part]:
        """Every node, depth first."""
        parts = [part for part in walk(self.tree.root) if part.type]
        pages = (part for part in parts if part.is_leaf and part.shown_as == b"text/html")
        require(sum(len(page.content) for page in pages), MAX_TEXT_BYTES, "bytes of HTML")
        if not self.settings.derived(_normalises) and not all(map(_is_ascii, parts)):
            raise Unknown("normalize_charset is off and the message has text beyond ASCII")
        return parts

    @lazy
    def leaves(self) -> list[Part]:
        return [part for part in self.parts if part.is_leaf]

    @property
    def domains(self) -> Domains:
        return self.settings.derived(Domains)

    @lazy
    def html(self) -> list[Document]:
        return [part.html for part in self.leaves if part.html]

    @lazy
    def subject_lines(self) -> list[bytes]:
        return split_lines(self.last_header(b"subject") + b"\n")

    @lazy
    def rendered_lines(self) -> list[bytes]:
        """The Subject, then a line for each paragraph."""
        if not self.leaves:
            return []
        return self.subject_lines + self._lines([part.rendered for part in self.leaves])

    @lazy
    def body_lines(self) -> list[bytes]:
        """What `body` rules see. FreeMail's functions replace it with an edited copy."""
        return self.rendered_lines

    @lazy
    def visible_lines(self) -> list[bytes]:
        if not any(document.invisible for document in self.html):
            return self.rendered_lines
        texts = [part.html.visible if part.html else part.rendered for part in self.leaves]
        return self.subject_lines + self._lines(texts)

    @lazy
    def invisible_lines(self) -> list[bytes]:
        return self._lines([part.html.invisible if part.html else None for part in self.leaves])

    @lazy
    def rawbody_chunks(self) -> list[bytes]:
        limit = int(self.settings.number("rawbody_part_scan_size", 500_000))
        return rawbody_chunks(self.leaves, limit)

    @lazy
    def uri_details(self) -> dict[Text, UriDetail]:
        return collect_details(self.rendered_lines, self.html, self, self.settings)

    @lazy
    def all_uris(self) -> list[Text]:
        forms = [form for detail in self.uri_details.values() for form in detail.cleaned]
        return list({narrow(form): form for form in forms}.values())

    @lazy
    def uris(self) -> list[bytes]:
        """What `uri` rules see, along with `wide_uris`."""
        return [uri for uri in map(narrow, self.all_uris) if isinstance(uri, bytes)]

    @lazy
    def wide_uris(self) -> list[str]:
        """Links with characters beyond Latin-1, which patterns match character by character."""
        return [uri for uri in map(narrow, self.all_uris) if isinstance(uri, str)]

    def text_for(self, rule_kind: str) -> list[bytes]:
        """What an eval function is handed to read."""
        return self.rawbody_chunks if rule_kind == "rawbody" else self.body_lines

    def _lines(self, texts: list[Text | None]) -> list[bytes]:
        return body_lines(texts, int(self.settings.number("body_part_scan_size", 50_000)))


def _normalises(settings: Settings) -> bool:
    return settings.flag("normalize_charset", True)


def _is_ascii(part: Part) -> bool:
    texts = [part.rendered or b"", *(part.html.links if part.html else ())]
    is_source_ascii = part.rendered is None or part.content.isascii()
    return is_source_ascii and all(isinstance(text, bytes) and text.isascii() for text in texts)
