"""One HTML part, read in a single pass. Text is held as UTF-8 until the end."""

import re
from dataclasses import dataclass

from spamtune.engine.message.characters import SPACES, WIDE_SPACE, Text, from_utf8, narrow, widen
from spamtune.engine.message.html.entities import AMPERSAND, decode_text
from spamtune.engine.message.html.lexer import Lexer
from spamtune.engine.message.html.styles import STYLED, USUAL_LOOK, USUAL_SIZE, Look, changed
from spamtune.engine.message.html.tags import KNOWN_TAGS, Kind, Notes, Tag, learn_tag
from spamtune.engine.message.html.targets import as_base, resolve
from spamtune.engine.message.limits import MAX_LINKS, require

MAX_URI_LENGTH = 8192
_FLAGS = "html embeds font_face_bad font_invalid_color font_low_contrast form_action_mailto"
_NUMBERS = """length non_space_len image_area max_size uri_truncated
    bad_tag_ratio closed_extra_ratio non_element_ratio obfuscation_ratio"""
MEASURES = frozenset(f"{_FLAGS} {_NUMBERS}".split())

_SELF_CLOSED = re.compile(r"(<\w++)\s*+/>")
_BEYOND_LATIN_1 = re.compile(rb"[\xc4-\xff]")
_ASCII_SPACES = b" \t\n\r\f\v"
_IN_WORDS = frozenset(range(256)) - set(_ASCII_SPACES + rb"""!"#$%&'()*+,-./:;<=>?@[\]^_`{|}~""")
_WIDE_SPACES = tuple(space.encode() for space in SPACES if not space.isascii())
_GARBLED_SPACE = "\xc2\xa0".encode()  # a no-break space that was encoded twice
_GATHERING = frozenset({b"a", b"script", b"style", b"title"})  # their text is kept apart
_ENDED_BY = {b"td": (b"font", b"td"), b"tr": (b"font", b"td", b"tr")}


@dataclass(slots=True)
class Link:
    types: set[bytes]  # the elements that lead to it
    anchors: list[bytearray]

    @property
    def anchor_text(self) -> list[Text]:
        return [from_utf8(bytes(anchor)) for anchor in self.anchors]


class _Flow:
    """The text so far, in the pieces that markup cuts it into."""

    def __init__(self, is_wide: bool) -> None:
        self.pieces: list[bytes] = []
        self.hidden: set[int] = set()
        self.broken_words = 0
        self._is_wide = is_wide  # whether the source is characters, and so is all of its text
        self._spacings = 0
        self._follows_spacing = False

    def add_spacing(self, spacing: bytes) -> None:
        pieces = self.pieces
        if pieces and not self._follows_spacing and len(pieces) - 1 not in self.hidden:
            pieces[-1] = pieces[-1].removesuffix(b" ")
        pieces.append(spacing)
        self._spacings += 1
        self._follows_spacing = True

    def add_blank(self) -> None:
        self.pieces.append(b"" if self._follows_spacing else b" ")
        self._follows_spacing = False

    def add_words(self, text: bytes, *, is_hidden: bool) -> None:
        pieces = self.pieces
        piece = b" ".join(text.split()).replace(_GARBLED_SPACE, b" ")
        if text[0] in _ASCII_SPACES:
            piece = b" " + piece
        elif text[0] in _IN_WORDS and pieces and (last := pieces[-1]) and last[-1] in _IN_WORDS:
            self.broken_words += not (
                (last.endswith(_WIDE_SPACES) and self._holds_characters(last))
                or (text.startswith(_WIDE_SPACES) and self._holds_characters(text))
            )
        if is_hidden:
            self.hidden.add(len(pieces))
        elif self._follows_spacing:
            piece = piece.removeprefix(b" ")
        pieces.append(piece + b" " if text[-1] in _ASCII_SPACES else piece)
        self._follows_spacing = False

    def texts(self) -> tuple[Text, Text, Text]:
        """All of it, what is seen and what is hidden."""
        whole = self._join(self.pieces, self._spacings)
        if not self.hidden:
            return whole, whole, b""
        seen = [piece for at, piece in enumerate(self.pieces) if at not in self.hidden]
        hidden = [self.pieces[at] for at in sorted(self.hidden)]
        return whole, self._join(seen, self._spacings), self._join(hidden, 0)

    def _join(self, pieces: list[bytes], spacings: int) -> Text:
        text = b"".join(pieces)
        return text.decode() if self._is_wide and len(pieces) > spacings else from_utf8(text)

    def _holds_characters(self, piece: bytes) -> bool:
        return self._is_wide or bool(_BEYOND_LATIN_1.search(piece))


class Document:
    def __init__(self, source: Text) -> None:
        self.length = len(source)
        self.image_area = 0
        self.flags = {"html"}
        self.inside: dict[bytes, int] = {}  # each element met, and how many are left open
        self.links: dict[Text, Link] = {}
        self.anchors: list[bytearray] = []
        self.comments: list[bytes] = []
        self.scripts: list[bytes] = []
        self.titles: list[bytearray] = []
        self._is_wide = isinstance(source, str)
        self._base = b""
        self._base_size = self._max_size = USUAL_SIZE
        self._extra_ends = 0
        flow = _Flow(self._is_wide)
        tags = self._read(_prepared(source), flow)
        self.text, self.visible, self.invisible = flow.texts()
        self.measures = self._measure(tags, flow.broken_words)

    def _read(self, html: bytes, flow: _Flow) -> list[Tag]:
        """This loop runs for every tag, so it keeps what it needs in local names."""
        inside, tags = self.inside, []
        look = USUAL_LOOK
        outer: list[tuple[bytes, Look]] = []  # each open element, and the look around it
        open_styles = dict.fromkeys(STYLED, 0)
        start, end, known = Kind.START, Kind.END, KNOWN_TAGS.get
        is_gathering = False
        for text, markup in Lexer(html):
            if text:
                if is_gathering or not text.isspace():
                    self._add_text(text, look, flow)
                else:
                    flow.add_blank()
            if not markup:
                continue
            tag = known(markup) or learn_tag(markup)
            kind, name, styled_as = tag.kind, tag.name, tag.styled_as
            if kind is start:
                inside[name] = inside.get(name, 0) + 1
                if tag.notes:
                    self._note(name, tag.notes)
                if styled_as:
                    if styled_as in _ENDED_BY and open_styles[styled_as]:
                        while outer and outer[-1][0] in _ENDED_BY[styled_as]:
                            closed, look = outer.pop()
                            open_styles[closed] -= 1
                    outer.append((styled_as, look))
                    open_styles[styled_as] += 1
                    if change := tag.change:
                        look = changed(look, change, self._base_size)
                        if look.size > self._max_size and change.is_measured:
                            self._max_size = look.size
            elif kind is end:
                if depth := inside.setdefault(name, 0):
                    inside[name] = depth - 1
                else:
                    self._extra_ends += 1
                if styled_as and open_styles[styled_as]:
                    closed = b""
                    while closed != styled_as:
                        closed, look = outer.pop()
                        open_styles[closed] -= 1
            elif kind is Kind.DOCTYPE:
                inside[name] = 0
            else:
                if kind is Kind.COMMENT:
                    self.comments.append(markup[markup.startswith(b"<<") :])
                continue
            tags.append(tag)
            if tag.spacing:
                flow.add_spacing(tag.spacing)
            if name in _GATHERING:
                is_gathering = any(map(inside.get, _GATHERING))
        return tags

    def _add_text(self, text: bytes, look: Look, flow: _Flow) -> None:
        if AMPERSAND in text:
            text = decode_text(text)
        is_inside = self.inside.get
        if is_inside(b"script"):
            self.scripts.append(text)
        elif not is_inside(b"style"):
            if is_inside(b"a"):
                self.anchors[-1] += text
            if is_inside(b"title"):
                self.titles[-1] += text
            if text.isspace():
                flow.add_blank()
            else:
                is_blank = look.hides and text.replace(_GARBLED_SPACE, b" ").isspace()
                flow.add_words(text, is_hidden=look.hides and not is_blank)
                if look.flaw and not is_blank:
                    self.flags.add(look.flaw)

    def _note(self, name: bytes, notes: Notes) -> None:
        for uri in notes.uris:
            if uri := self._tidied(uri):
                self._link(resolve(self._base, uri)).types.add(name)
                if name == b"base":
                    self._base = as_base(uri) or self._base
        if notes.flag:
            self.flags.add(notes.flag)
        if name == b"a":
            self.anchors.append(bytearray())
            self._link(self._tidied(notes.href)).anchors.append(self.anchors[-1])
        elif name == b"img":
            self.image_area += notes.area
            if self.inside.get(b"a"):
                self.anchors[-1] += b"<img>\n"
        elif name == b"title":
            self.titles.append(bytearray())
        elif notes.base_size is not None:
            self._base_size = notes.base_size

    def _tidied(self, uri: bytes) -> bytes:
        if uri.isascii() and len(uri) <= MAX_URI_LENGTH:
            return uri.strip()
        text = uri.decode()
        is_wide = self._is_wide or isinstance(narrow(text), str)
        text = text.strip(SPACES if is_wide else _ASCII_SPACES.decode())
        if len(text) > MAX_URI_LENGTH:
            self.flags.add("uri_truncated")
        return text[:MAX_URI_LENGTH].encode()

    def _link(self, uri: bytes) -> Link:
        key = uri.decode() if self._is_wide and not uri.isascii() else from_utf8(uri)
        if not (link := self.links.get(key)):
            link = self.links[key] = Link(set(), [])
            require(len(self.links), MAX_LINKS, "links")
        return link

    def _measure(self, tags: list[Tag], broken_words: int) -> dict[str, float]:
        measures: dict[str, float] = dict.fromkeys(self.flags, 1)
        measures |= {"length": self.length, "image_area": self.image_area}
        measures |= {"max_size": self._max_size, "non_space_len": _count_non_spaces(self.text)}
        if tags:
            strangers = [tag.name for tag in tags if not tag.is_element]
            if len(strangers) < len(tags):
                measures["bad_tag_ratio"] = len(strangers) / len(tags)
            measures["closed_extra_ratio"] = self._extra_ends / len(tags)
            if broken_words:
                measures["obfuscation_ratio"] = broken_words / len(tags)
            if (names := self.inside.keys() - {b"!doctype"}) > set(strangers):
                measures["non_element_ratio"] = len(set(strangers)) / len(names)
        return measures


def _prepared(source: Text) -> bytes:
    """`<br/>` counts as `<br>`, `&nbsp;` as a space and curly quotes as straight, everywhere."""
    text = widen(source).replace("&nbsp;", " ").replace("\u201c", '"').replace("\u201d", '"')
    return (_SELF_CLOSED.sub(r"\1>", text) if "/>" in text else text).encode()


def _count_non_spaces(text: Text) -> int:
    if isinstance(text, str):
        text = WIDE_SPACE.sub("", text).encode("latin-1", "replace")
    return len(text.translate(None, _ASCII_SPACES))
