"""One pass over an HTML part."""

import re
from dataclasses import dataclass, field
from itertools import compress

from spamtune.engine.message.characters import SPACES, Text, from_utf8, widen
from spamtune.engine.message.html.colours import INVALID, is_low_contrast
from spamtune.engine.message.html.entities import decode_text
from spamtune.engine.message.html.lexer import Lexer, is_comment
from spamtune.engine.message.html.styles import Styles
from spamtune.engine.message.html.tags import Notes, read_tag
from spamtune.engine.message.html.targets import as_base, resolve
from spamtune.engine.message.lazy import lazy

MAX_URI_LENGTH = 8192
MEASURES = frozenset(
    """html embeds font_face_bad font_invalid_color font_low_contrast form_action_mailto length
    html_length non_space_len ratio image_area min_size max_size closed_extra_ratio bad_tag_ratio
    non_element_ratio obfuscation_ratio""".split()  # noqa: SIM905
)

_EMPTY_ELEMENT = re.compile(rb"<(\w++)\s*+/>")
_MISREAD_SPACE = "\xc2\xa0".encode()  # a no-break space in UTF-8 that was taken for Latin-1
_PIXELS = re.compile(rb"(\d{1,15})(%?)$")
_SCREEN = (800, 600)
_USUAL_SIDE = 200
_WORD_BYTES = frozenset(range(256)) - frozenset(b" \t\n\r\f\v!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~")

# What a piece of the text is.
_VISIBLE, _INVISIBLE, _SPACING = range(3)


@dataclass
class Link:
    types: set[bytes] = field(default_factory=set)  # the elements that name it
    anchors: list[bytearray] = field(default_factory=list)  # in UTF-8, like all that is gathered

    @property
    def anchor_text(self) -> list[Text]:
        return [from_utf8(bytes(anchor)) for anchor in self.anchors]


class Document:
    def __init__(self, source: Text, encoded_length: int) -> None:
        self.length = len(source)
        self.inside: dict[bytes, int] = {}  # how often each element seen is still open
        self.flags: set[str] = {"html"}
        self.links: dict[Text, Link] = {}
        self.anchors: list[bytearray] = []
        self.titles: list[bytearray] = []
        self.comments: list[bytes] = []
        self.scripts: list[bytes] = []
        self.image_area = 0
        self._encoded_length = encoded_length
        self._tags = self._elements = self._closed_extra = self._obfuscation = 0
        self._is_element: dict[bytes, bool] = {}
        self._styles = Styles()
        self._base = b""
        self._pieces: list[bytes] = [b""]
        self._kinds: list[int] = [_INVISIBLE]
        self._is_wide = isinstance(source, str)
        self._read(_tidy(source))
        self.text = self._select(_VISIBLE, _INVISIBLE, _SPACING)

    @lazy
    def visible(self) -> Text:
        return self._select(_VISIBLE, _SPACING)

    @lazy
    def invisible(self) -> Text:
        return self._select(_INVISIBLE)

    def _select(self, *kinds: int) -> Text:
        present = set(self._kinds[1:])
        if present.issubset(kinds):
            text = b"".join(self._pieces)
        else:
            text = b"".join(compress(self._pieces, map(kinds.__contains__, self._kinds)))
        has_source_text = bool(present.intersection(kinds) - {_SPACING})
        return text.decode() if self._is_wide and has_source_text else from_utf8(text)

    @lazy
    def measures(self) -> dict[str, float]:
        """The numbers that rules test, by SpamAssassin's names. One that has no value is absent."""
        text = widen(self.text)
        spaces = SPACES if isinstance(self.text, str) else " \n"
        measures: dict[str, float] = dict.fromkeys(self.flags, 1) | {
            "length": self.length,
            "html_length": len(text),
            "non_space_len": len(text) - sum(map(text.count, spaces)),
            "ratio": (self._encoded_length - len(text)) / self._encoded_length,
            "image_area": self.image_area,
            "min_size": min(self._styles.sizes),
            "max_size": max(self._styles.sizes),
        }
        if self._tags:
            measures["closed_extra_ratio"] = self._closed_extra / self._tags
        if self._elements:
            measures["bad_tag_ratio"] = (self._tags - self._elements) / self._tags
        if known := sum(self._is_element.values()):
            seen = len(self._is_element)
            measures["non_element_ratio"] = (seen - known) / seen
        if self._tags and self._obfuscation:
            measures["obfuscation_ratio"] = self._obfuscation / self._tags
        return measures

    def _read(self, html: bytes) -> None:
        pieces, kinds, inside = self._pieces, self._kinds, self.inside
        for text, markup in Lexer(html):
            if text:
                self._add_text(decode_text(text) if b"&" in text else text)
            if not markup or (markup[1] in b"!?</" and self._add_remark(markup)):
                continue
            name, is_start, is_element, spacing, styled_as, change, notes = read_tag(markup)
            self._tags += 1
            self._elements += is_element
            depth = inside.get(name)
            if depth is None:
                depth = inside[name] = 0
                self._is_element[name] = is_element
            if is_start:
                inside[name] = depth + 1
            elif depth:
                inside[name] = depth - 1
            else:
                self._closed_extra += 1
            if change:
                self._styles.open(styled_as, change)
            elif styled_as:
                self._styles.close(styled_as)
            if spacing:
                if kinds[-1] == _VISIBLE:
                    pieces[-1] = pieces[-1].removesuffix(b" ")
                pieces.append(spacing)
                kinds.append(_SPACING)
            if notes:
                self._note(name, notes)

    def _add_remark(self, markup: bytes) -> bool:
        """Takes markup that is no tag, and says whether it was such."""
        if is_comment(markup):
            self.comments.append(markup[1:] if markup.startswith(b"<<") else markup)
        elif markup[:9].lower() == b"<!doctype":
            self._tags += 1
            self._elements += 1
            self.inside[b"!doctype"] = 0
        elif markup.startswith(b"</"):
            return False
        return True

    def _add_text(self, text: bytes) -> None:
        inside = self.inside
        if inside.get(b"script"):
            self.scripts.append(text)
            return
        if inside.get(b"style"):
            return
        if inside.get(b"a"):
            self.anchors[-1] += text
        if inside.get(b"title"):
            self.titles[-1] += text
        kind = _VISIBLE
        if text.isspace():
            text = b" "
        else:
            self._obfuscation += self._continues_word(self._pieces[-1], text)
            text = _squeeze(text)
            if not text.isspace() and self._is_hidden():
                kind = _INVISIBLE
        if kind == _VISIBLE and self._kinds[-1] == _SPACING:
            text = text.removeprefix(b" ")
        self._pieces.append(text)
        self._kinds.append(kind)

    def _continues_word(self, before: bytes, after: bytes) -> bool:
        """Whether only markup parts two letters or digits."""
        if not before or before[-1] not in _WORD_BYTES or after[0] not in _WORD_BYTES:
            return False
        return not (self._is_wide_space(before, -1) or self._is_wide_space(after, 0))

    def _is_wide_space(self, piece: bytes, end: int) -> bool:
        if piece[end] < 0x80:
            return False
        text = piece.decode() if self._is_wide else from_utf8(piece)
        return isinstance(text, str) and text[end] in SPACES

    def _is_hidden(self) -> bool:
        _, ink, paper, size, undisplayed, hidden = self._styles.stack[-1]
        if is_low_contrast(ink, paper):
            self.flags.add("font_low_contrast")
        elif INVALID in (ink, paper):
            self.flags.add("font_invalid_color")
        else:
            return size <= 1 or undisplayed or hidden
        return True

    def _note(self, name: bytes, notes: Notes) -> None:
        attributes, uris, flag = notes
        if flag:
            self.flags.add(flag)
        for uri in filter(None, map(self._trim_uri, uris)):
            if target := resolve(self._base, uri):
                self._link(target).types.add(name)
            if name == b"base":
                self._base = as_base(uri) or self._base
        if name == b"a":
            self.anchors.append(bytearray())
            written = self._trim_uri(attributes.get(b"href", b""))
            self._link(written).anchors.append(self.anchors[-1])
        elif name == b"img":
            self.image_area += _image_area(attributes)
            if self.inside.get(b"a"):
                self.anchors[-1] += b"<img>\n"
        elif name == b"title":
            self.titles.append(bytearray())

    def _link(self, uri: bytes) -> Link:
        key = uri.decode() if self._is_wide and not uri.isascii() else from_utf8(uri)
        return self.links.get(key) or self.links.setdefault(key, Link())

    def _trim_uri(self, uri: bytes) -> bytes:
        text = uri.decode().strip(SPACES if self._is_wide else " \t\n\r\f\v\xa0")
        if len(text) > MAX_URI_LENGTH:
            self.flags.add("uri_truncated")
        return text[:MAX_URI_LENGTH].encode()


def _tidy(source: Text) -> bytes:
    if isinstance(source, str):
        source = source.replace("\u201c", '"').replace("\u201d", '"').encode()
    html = source.replace(b"&nbsp;", b" ")
    return _EMPTY_ELEMENT.sub(rb"<\1>", html) if b"/>" in html else html


def _squeeze(text: bytes) -> bytes:
    """One space for each run of white space. The dots keep those at the ends."""
    return b" ".join((b".%s." % text).split())[1:-1].replace(_MISREAD_SPACE, b" ")


def _image_area(attributes: dict[bytes, bytes]) -> int:
    if b"width" not in attributes or b"height" not in attributes:
        return 0
    area = 1
    for key, screen in zip((b"width", b"height"), _SCREEN, strict=True):
        side = _PIXELS.match(attributes[key])
        pixels = int(side[1]) * (screen // 100 if side[2] else 1) if side else 0
        area *= pixels or _USUAL_SIDE
    return area
