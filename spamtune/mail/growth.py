"""Tell that a file is a longer version of one seen before: a copy finished, or an mbox added to."""

import os
from typing import BinaryIO
from zlib import crc32

_BYTES_COMPARED = 4096


def open_file(path: str) -> BinaryIO:
    """Open for reading, without waiting if a pipe has taken the file's place."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def ending(file: BinaryIO, size: int) -> str:
    """Stands for how the file's first `size` bytes end."""
    length = min(size, _BYTES_COMPARED)
    return f"{size} {crc32(os.pread(file.fileno(), length, size - length))}"


def has_grown(file: BinaryIO, earlier_ending: str) -> bool:
    size = int(earlier_ending.partition(" ")[0])
    return os.fstat(file.fileno()).st_size > size and ending(file, size) == earlier_ending
