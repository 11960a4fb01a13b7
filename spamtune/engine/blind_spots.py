"""Messages that SpamAssassin sees otherwise than the engine, because of what a site has added."""

from collections.abc import Callable, Iterator
from functools import partial

from spamtune.engine.message import Message
from spamtune.engine.message.charsets import is_mislabelled
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import RuleSet

# Plug-ins that add an attachment's text or links to what rules see, and the types that they open.
_ATTACHMENT_READERS = {
    "ExtractText": b"",
    "OLEVBMacro": b"application/",
    "PDFInfo": b"application/",
}
_RENDERED_TYPES = (b"text/plain", b"text/html")


def refusals(rules: RuleSet, settings: Settings) -> Iterator[Callable[[Message], None]]:
    """Checks that raise `Unknown` for such a message."""
    for plugin in settings.plugins & _ATTACHMENT_READERS.keys():
        yield partial(_refuse_attachments, plugin)
    if rules.settings.get("has_encode_detect") == "1":
        yield _refuse_mislabelled_text


def _refuse_attachments(plugin: str, message: Message) -> None:
    for part in message.leaves:
        if part.type.startswith(_ATTACHMENT_READERS[plugin]) and part.type not in _RENDERED_TYPES:
            raise Unknown(f"the {plugin} plug-in reads its attachments")


def _refuse_mislabelled_text(message: Message) -> None:
    texts = [(value, None) for part in message.parts for _, value in part.fields]
    bodies = (
        (part.content, part.charset) for part in message.leaves if part.shown_as in _RENDERED_TYPES
    )
    if any(is_mislabelled(data, charset) for data, charset in [*texts, *bodies]):
        raise Unknown("Encode::Detect guesses its character set")
