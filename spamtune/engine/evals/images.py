"""The ImageInfo plug-in: how many pictures are attached, and how large they say they are."""

import math
import struct
from collections.abc import Callable
from typing import NamedTuple

from spamtune.engine.evals._common import never
from spamtune.engine.message import Message
from spamtune.engine.patterns import compile_bare
from spamtune.engine.registry import Check, EvalRule, eval_function

_KINDS = {b"image/gif": b"gif", b"image/png": b"png", b"image/jpeg": b"jpeg", b"image/jpg": b"jpeg"}
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_ENDS = (0xD9, 0xDA)


class _Image(NamedTuple):
    kind: bytes
    height: int  # 0 if it cannot be read
    width: int
    name: bytes | None


def _gif_size(data: bytes) -> tuple[int, ...]:
    return struct.unpack_from("<6xHH", data)[::-1] if data[:6] in (b"GIF87a", b"GIF89a") else (0, 0)


def _png_size(data: bytes) -> tuple[int, ...]:
    """The header chunk is looked for at every eighth byte."""
    if data.startswith(_PNG_SIGNATURE):
        for at in range(8, len(data), 8):
            if data.startswith(b"IEND", at + 4):
                break
            if data.startswith(b"\0\0\0\rIHDR", at):
                return struct.unpack_from(">II4x", data, at + 8)[::-1]
    return 0, 0


def _jpeg_size(data: bytes) -> tuple[int, ...]:
    at = 2
    while data.startswith(b"\xff\xd8"):
        escape, marker, length = struct.unpack_from(">BBH", data, at)
        if escape != 0xFF or marker in _JPEG_ENDS or length < 2:
            break
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">5xHH", data[at : at + 2 + length])
        at += 2 + length
    return 0, 0


_SIZE_READERS = {b"gif": _gif_size, b"png": _png_size, b"jpeg": _jpeg_size}


def _images(message: Message) -> list[_Image]:
    images = []
    for part in message.leaves:
        if (kind := _KINDS.get(part.type)) and part.transfer_encoding == b"base64":
            try:
                height, width = _SIZE_READERS[kind](part.content)
            except struct.error:  # cut short
                height = width = 0
            images.append(_Image(kind, height, width, part.name))
    return images


def _over(kind: bytes, test: Callable[[list[_Image], Message], bool]) -> Check:
    if kind != b"all" and kind not in _SIZE_READERS:
        return never

    def check(message: Message) -> bool:
        images = message.derived(_images)
        return test(images and [i for i in images if kind in (b"all", i.kind)], message)

    return check


def _area(images: list[_Image]) -> int:
    return sum(image.height * image.width for image in images)


def _names(message: Message) -> list[bytes]:
    return [image.name for image in message.derived(_images) if image.name and _area([image])]


@eval_function("ImageInfo")
def image_count(rule: EvalRule, kind: bytes, least: bytes, most: bytes = b"inf") -> Check:
    low, high = float(least), float(most)
    return _over(kind, lambda images, _: low <= len(images) <= high)


@eval_function("ImageInfo")
def pixel_coverage(rule: EvalRule, kind: bytes, least: bytes, most: bytes = b"inf") -> Check:
    low, high = float(least), float(most)
    return _over(kind, lambda images, _: low <= _area(images) <= high)


@eval_function("ImageInfo")
def image_to_text_ratio(rule: EvalRule, kind: bytes, least: bytes, most: bytes) -> Check:
    low, high = float(least), float(most)

    def test(images: list[_Image], message: Message) -> bool:
        area = _area(images)
        length = sum(map(len, message.text_for(rule.kind))) if area else 0
        return length > 0 and low <= length / area < high

    return _over(kind, test)


@eval_function("ImageInfo")
def image_size_exact(rule: EvalRule, kind: bytes, height: bytes, width: bytes) -> Check:
    return image_size_range(rule, kind, height, width, height, width)


@eval_function("ImageInfo")
def image_size_range(
    rule: EvalRule, kind: bytes, least_height: bytes, least_width: bytes, *most: bytes
) -> Check:
    shortest, narrowest = max(float(least_height), 1), max(float(least_width), 1)
    tallest, widest, *_ = *map(float, most), math.inf, math.inf

    def fits(image: _Image) -> bool:
        return shortest <= image.height <= tallest and narrowest <= image.width <= widest

    return _over(kind, lambda images, _: any(map(fits, images)))


@eval_function("ImageInfo")
def image_named(rule: EvalRule, name: bytes) -> Check:
    return lambda message: name in _names(message)


@eval_function("ImageInfo")
def image_name_regex(rule: EvalRule, source: bytes) -> Check:
    pattern = compile_bare(source)
    return lambda message: any(map(pattern.matches, _names(message)))
