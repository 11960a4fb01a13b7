"""What is left out, and why."""

from spamtune.model.intake import MESSAGE_BYTES

HEADER_BYTES = 1_000_000
HEADER_LINES = 10_000
MIME_DEPTH = 40
MIME_PARTS = 2_000
EXPANSION = 200  # a compressed file may grow this many times, unless it stays small
MBOX_ENTRIES = 20_000  # in one file, and one more for each MBOX_ENTRY_BYTES of it on disk
MBOX_ENTRY_BYTES = 50
LOG_LINE_BYTES = 1_000_000
LOG_BYTES = 2_000_000_000  # what "small" means for a compressed log

TOO_LARGE = f"larger than {MESSAGE_BYTES // 10**6} MB"


class Unusable(Exception):
    """A file or message is skipped. The text is the reason, the same for all of its kind."""
