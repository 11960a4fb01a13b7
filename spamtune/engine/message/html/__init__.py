"""HTML parts: the text that a reader sees, the text that is hidden, and facts about the markup."""

from spamtune.engine.message.html.document import MEASURES, Document

__all__ = ["MEASURES", "Document"]
