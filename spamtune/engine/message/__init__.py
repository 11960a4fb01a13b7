"""SpamAssassin's view of a message, byte for byte: MIME, charsets, HTML, URIs and Bayes tokens."""

from spamtune.engine.message.part import Part
from spamtune.engine.message.view import Message

__all__ = ["Message", "Part"]

DIRECTIVES = frozenset(
    {
        "body_part_scan_size",
        "clear_util_rb",
        "normalize_charset",
        "parse_dkim_uris",
        "rawbody_part_scan_size",
        "redirector_pattern",
        "util_rb_2tld",
        "util_rb_3tld",
        "util_rb_tld",
    }
)
