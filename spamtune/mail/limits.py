"""What is left out, and why."""

from spamtune.model.intake import MESSAGE_BYTES

HEADER_BYTES = 1_000_000
HEADER_LINES = 10_000
MIME_DEPTH = 40
MIME_PARTS = 2_000
EXPANSION = 200  # a compressed file may grow this many times, or to one message of any size

TOO_LARGE = f"larger than {MESSAGE_BYTES // 10**6} MB"


class Unusable(Exception):
    """A file or message is skipped. The text is the reason, the same for all of its kind."""
