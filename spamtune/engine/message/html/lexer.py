"""Cuts HTML into text and markup where SpamAssassin's parser, HTML::Parser, cuts it.

The cuts matter as well as the text: rules count the words that markup breaks up.
"""

import re
from collections.abc import Iterator
from itertools import chain

from spamtune.errors import Unknown

Token = tuple[bytes, bytes]  # text, then the markup after it; either may be empty

ATTRIBUTE = rb"""([^\s>][^\s=>]*+)\s*+(?:=\s*+("[^"]*+"|'[^']*+'|(?!["'])[^\s>]*+)\s*+|(?!=))"""
_START_TAG = rb"[A-Za-z_:][^\s>]*+\s*+(?>(?:%s)*)>" % re.sub(rb"\((?!\?)", b"(?:", ATTRIBUTE)
_PLAIN_TAG = rb'[a-z]++(?>(?: [a-z-]++="[^"]*+")*)>'  # the commonest kind, tried first
_END_TAG = rb"""/[^\s>]*+(?>(?:[^>"']++|(?<=[ =])(?:"[^"]*+"|'[^']*+')|(?<![ =])["'])*)>"""
_DECLARED = rb"!(?i:doctype|entity)(?![\w.:-])"
_DECLARATION = _DECLARED + rb"""(?>(?:\s++|"[^"]*+"|'[^']*+'|(?>--.*?--)|[^\s>"'-][^\s>]*+)*)"""
_SECTION = rb"!\[\s*+(?>(?:[A-Za-z_:][\w.:-]*+\s*+)*)(?:\[|--)"
_REMARK = rb"\?[^>]*+>|%s(?:>|-(?!-)[^>]*+>)|(?!%s|%s|!--)![^>]*+>" % (
    _DECLARATION,
    _DECLARED,
    _SECTION,
)
_OPENS_MARKUP = rb"<(?:[A-Za-z_:/!?]|(?<!<<)\Z)"
_TEXT = rb"([^<]++|(?!%s)<[^<]*+)?" % _OPENS_MARKUP
_LITERAL = rb"(?i:script|style|xmp|iframe|plaintext|title|textarea)(?=[\s>])"
# What is neither text nor markup uses up the rest, as a match without groups.
# Once a comment has proved endless, the first `>` closes each one.
_STRICT, _LENIENT = (
    re.compile(
        rb"%s(?:(<(?:/\w++>|(?!%s)(?:%s|%s)|%s|%s|%s))|(?(1)|.+))"
        % (_TEXT, _LITERAL, _PLAIN_TAG, _START_TAG, _END_TAG, comment, _REMARK),
        re.S,
    )
    for comment in (rb"!--.*?--\s*+>", rb"!--[^>]*+>")
)
_LITERAL_START = re.compile(rb"<(?=(%s))%s" % (_LITERAL, _START_TAG))
_WHOLE_DECLARATION = re.compile(b"<%s>" % _DECLARATION, re.S)
_SECTION_START = re.compile(rb"<" + _SECTION)
_LAST_WORD = re.compile(rb"\S*+\s*+")  # of a reversed text
_CDATA = re.compile(rb"<!\[\s*cdata\s*\[(.*?)\]\]>", re.S | re.I)
_CODE = (b"script", b"style")
_ESCAPED = (b"title", b"textarea")


class Lexer:
    def __init__(self, html: bytes) -> None:
        self._html = html
        self._at = 0
        self._pattern = _STRICT
        self._unclosed: set[bytes] = set()
        self._owed = b""  # the end tag of a title that has none

    def __iter__(self) -> Iterator[Token]:
        return chain.from_iterable(self._runs())

    def _runs(self) -> Iterator[list[Token]]:
        while self._at < len(self._html):
            yield self._ordinary()
            if self._at < len(self._html):
                yield self._special()
        if self._owed:
            yield [(b"", self._owed)]

    def _ordinary(self) -> list[Token]:
        """The tokens up to the end, or to markup that changes the rules or never closes."""
        tokens: list[Token] = self._pattern.findall(self._html, self._at)
        while tokens and tokens[-1] == (b"", b""):
            tokens.pop()
        self._at += sum(map(len, chain.from_iterable(tokens)))
        if self._at == len(self._html) and tokens and not tokens[-1][1]:
            tokens[-1:] = _split_last_word(tokens[-1][0])
        return self._settle(tokens) if self._owed else tokens

    def _settle(self, tokens: list[Token]) -> list[Token]:
        """An unclosed title ends just before the next tag."""
        for index, (text, markup) in enumerate(tokens):
            if markup and not is_comment(markup):
                tokens[index : index + 1] = [(text, self._owed), (b"", markup)]
                self._owed = b""
                break
        return tokens

    def _special(self) -> list[Token]:
        html, at = self._html, self._at
        if start := _LITERAL_START.match(html, at):
            return self._settle([(b"", start[0])]) + self._literal(start[1].lower(), start.end())
        if _SECTION_START.match(html, at):
            if not (section := _CDATA.match(html, at)):
                raise Unknown("the message's HTML has an unusual marked section")
            self._at = section.end()
            # Its opening counts as markup that means nothing, and its content as text.
            return self._settle([(b"", b"<?>"), (_verbatim(section[1]), b"")])
        if self._pattern is _STRICT:
            self._pattern = _LENIENT
            return []
        self._at = len(html)
        return [(b"", b"<" + html[at:])]

    def _literal(self, name: bytes, at: int) -> list[Token]:
        """The content of an element inside which tags are only text."""
        closing = re.compile(rb"</%s\s*>" % name, re.I)
        is_endless = name == b"plaintext" or name in self._unclosed
        end = None if is_endless else closing.search(self._html, at)
        if not end and name == b"title" and at < len(self._html):
            self._unclosed.add(name)
            self._at, self._owed = at, b"</title>"
            return []
        if not end and name in _CODE and (self._unclosed or self._pattern is _LENIENT):
            raise Unknown("the message's HTML has an unclosed script or style after other faults")
        text = self._html[at : end.start() if end else None]
        self._at = end.end() if end else len(self._html)
        end_tag = b"</%s>" % name if end or name in _CODE else b""
        return [(text if name in _ESCAPED else _verbatim(text), end_tag)]


def is_comment(markup: bytes) -> bool:
    """Anything malformed is a comment too. What never closes comes with a second `<`."""
    if markup[1:2].isalpha():
        return False
    if markup.startswith(b"<!"):
        return not _WHOLE_DECLARATION.fullmatch(markup)
    return markup.startswith((b"<<", b"</>")) or (markup[1:2] == b"/" and markup[2:3].isspace())


def _verbatim(text: bytes) -> bytes:
    return text.replace(b"&", b"&amp;")


def _split_last_word(text: bytes) -> list[Token]:
    """The parser holds the last word back, in case more input is to come."""
    last = _LAST_WORD.match(text[::-1])
    assert last
    cut = 0 if text[:-1] == b"<" else len(text) - last.end()
    return [(text[:cut], b""), (text[cut:], b"")]
