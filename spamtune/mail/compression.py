"""Read a file that may be compressed, whatever its name, as a stream of chunks."""

import bz2
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import BinaryIO

import lz4.block
import lz4.frame
import zstandard

from spamtune.mail.limits import EXPANSION, Unusable
from spamtune.model.intake import MESSAGE_BYTES

CHUNK_BYTES = 1 << 18
_DOVECOT_LZ4 = b"Dovecot-LZ4\r\x2a\x9b\xc5"
_LARGEST_LZ4_BLOCK = 1 << 20
_DAMAGE = (
    EOFError,
    RuntimeError,  # lz4.frame's
    gzip.BadGzipFile,
    lz4.block.LZ4BlockError,
    lzma.LZMAError,
    zlib.error,
    zstandard.ZstdError,
)


def chunks(file: BinaryIO, *, always_allowed: int = 2 * MESSAGE_BYTES) -> Iterator[bytes]:
    """The content from the file's position on. Raises Unusable for damage or a bomb."""
    start = file.read(CHUNK_BYTES)
    unpack = next((unpack for magic, unpack in _FORMATS if start.startswith(magic)), None)
    if unpack is None:
        yield start
        yield from _read_all(file)
        return
    allowance = max(always_allowed, os.fstat(file.fileno()).st_size * EXPANSION)
    try:
        for chunk in unpack(io.BufferedReader(_Rejoined(start, file))):
            if (allowance := allowance - len(chunk)) < 0:
                raise Unusable(f"compressed, and expands more than {EXPANSION} times")
            yield chunk
    except (OSError, *_DAMAGE) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports damage as a bare OSError
            raise
        raise Unusable("compressed, but damaged or cut short") from error


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, as a pipe cannot seek."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start, self._rest = io.BytesIO(start), rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self._start.read(len(buffer)) or self._rest.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _read_all(stream: BinaryIO | io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read, CHUNK_BYTES), b"")


def _zstd(file: BinaryIO) -> Iterator[bytes]:
    """Fed in small pieces to bound the output; the library's reader misses a cut-off frame."""
    frame = zstandard.ZstdDecompressor().decompressobj()
    for piece in iter(partial(file.read, 256), b""):
        while piece:
            if frame.eof:
                frame = zstandard.ZstdDecompressor().decompressobj()
            yield frame.decompress(piece)
            piece = frame.unused_data
    if not frame.eof:
        raise EOFError


def _xz(file: BinaryIO) -> Iterator[bytes]:
    with lzma.open(file) as stream:
        yield from _read_all(stream)


def _lz4(file: BinaryIO) -> Iterator[bytes]:
    with lz4.frame.open(file) as stream:
        yield from _read_all(stream)


def _dovecot_lz4(file: BinaryIO) -> Iterator[bytes]:
    """After the magic come the largest block's size, then blocks that each follow their length."""
    file.read(len(_DOVECOT_LZ4) + 4)
    while prefix := file.read(4):
        block = file.read(min(int.from_bytes(prefix), 2 * _LARGEST_LZ4_BLOCK))
        yield lz4.block.decompress(block, uncompressed_size=_LARGEST_LZ4_BLOCK)


_FORMATS: list[tuple[bytes, Callable[[BinaryIO], Iterator[bytes]]]] = [
    (b"\x1f\x8b", lambda file: _read_all(gzip.GzipFile(fileobj=file))),
    (b"BZh", lambda file: _read_all(bz2.BZ2File(file))),
    (b"\xfd7zXZ\0", _xz),
    (b"\x28\xb5\x2f\xfd", _zstd),
    (b"\x04\x22\x4d\x18", _lz4),
    (_DOVECOT_LZ4, _dovecot_lz4),
]
