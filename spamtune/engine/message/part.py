"""One node of the MIME tree."""

import re

from spamtune.engine.message.characters import Text
from spamtune.engine.message.charsets import to_text
from spamtune.engine.message.content_type import parse_content_type
from spamtune.engine.message.fields import Field, Fields
from spamtune.engine.message.html import Document
from spamtune.engine.message.lazy import lazy
from spamtune.engine.message.transfer import decode_base64, decode_quoted_printable

_DISPOSITION_NAME = re.compile(rb'name=\s*"?([^";]+)', re.I)
_WEB_PAGE = re.compile(rb"\.s?html?$", re.I)


class Part(Fields):
    def __init__(self, fields: list[Field], raw: bytes) -> None:
        super().__init__(fields)
        self.raw = raw  # the body as sent
        self.content_type = parse_content_type(self.last_header(b"content-type"))
        self.type = self.content_type.type
        self.boundary = self.content_type.boundary
        self.charset = self.content_type.charset
        self.children: list[Part] = []
        self.is_leaf = True

    @lazy
    def name(self) -> bytes | None:
        """The attachment's file name."""
        disposition = _DISPOSITION_NAME.search(self.last_header(b"content-disposition"))
        return disposition[1] if disposition else self.content_type.name

    @lazy
    def shown_as(self) -> bytes:
        """The type, except that a file named like a web page is HTML: it opens in a browser."""
        return b"text/html" if _WEB_PAGE.search(self.name or b"") else self.type

    @property
    def transfer_encoding(self) -> bytes:
        return self.last_header(b"content-transfer-encoding").lower()

    @lazy
    def content(self) -> bytes:
        """The body without its transfer encoding."""
        if self.transfer_encoding == b"quoted-printable":
            return decode_quoted_printable(self.raw).replace(b"\r\n", b"\n")
        if self.transfer_encoding == b"base64":
            content = decode_base64(self.raw)
            is_text = self.type.startswith((b"text/", b"message/"))
            return content.replace(b"\r\n", b"\n") if is_text else content
        return self.raw

    @lazy
    def html(self) -> Document | None:
        if self.shown_as != b"text/html" or not self.content:
            return None
        return Document(to_text(self.content, self.charset))

    @lazy
    def rendered(self) -> Text | None:
        """The text that a reader gets, if the part has any."""
        if self.shown_as not in (b"text/plain", b"text/html"):
            return None
        return self.html.text if self.html else to_text(self.content, self.charset)
