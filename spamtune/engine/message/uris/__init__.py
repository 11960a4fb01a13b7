"""The URIs of a message: found in text and HTML, with the forms that a browser would follow."""

from spamtune.engine.message.uris.details import UriDetail, collect_details

__all__ = ["UriDetail", "collect_details"]
