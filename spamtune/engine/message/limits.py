"""Bounds, far above real mail, on the shapes that cost a hundred times their size in memory."""

import re
from collections.abc import Callable

from spamtune.errors import Unknown

MAX_HEADER_BYTES = 1 << 20  # of the header section, and of all the parts' headers together
MAX_TEXT_BYTES = 4 << 20  # of all the HTML, of what body rules see, and of an East Asian text
MAX_NESTED_BYTES = 256 << 20  # each level of the MIME tree holds a copy of those below it
MAX_PARTS = 10_000
MAX_LINKS = 20_000
MAX_REPAIRS = 500_000


def require(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise Unknown(f"the message has over {limit:,} {what}")


def repair(
    flaw: re.Pattern[bytes], mended: bytes | Callable[[re.Match[bytes]], bytes], text: bytes
) -> bytes:
    """`flaw.sub(mended, text)`, which holds every piece until it is done."""
    text, count = flaw.subn(mended, text, MAX_REPAIRS + 1)
    require(count, MAX_REPAIRS, "flaws in its lines or their encoding")
    return text
