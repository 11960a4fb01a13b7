"""SpamAssassin's view of a message, byte for byte: MIME, charsets, HTML, URIs and Bayes tokens."""

from spamtune.engine.message.part import Part
from spamtune.engine.message.view import Message

__all__ = ["Message", "Part"]
