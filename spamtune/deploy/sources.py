"""The site's config files as text: their order, their includes, and who has the last word."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from spamtune.model.policy import THRESHOLD

_INCLUDE = re.compile(rb"^[ \t]*include[ \t]+([^#\n\0]+)", re.MULTILINE | re.IGNORECASE)
_SETS_A_SCORE = re.compile(
    rb"^[ \t]*(?:score[ \t]+(\w+)|required[-_](?:score|hits))[ \t]", re.MULTILINE | re.IGNORECASE
)


def config_files(directory: Path, suffix: str = ".cf") -> list[Path]:
    """The files that SpamAssassin loads from a directory, in its order."""
    found = (path for path in directory.iterdir() if path.name.lower().endswith(suffix))
    return sorted((path for path in found if os.path.isfile(path)), key=os.fsencode)


def texts(paths: Iterable[Path], seen: set[str] | None = None) -> Iterator[tuple[Path, bytes]]:
    """Each readable file and all that it includes, once. SpamAssassin skips the others too."""
    seen = set() if seen is None else seen
    for path in paths:
        real = os.path.realpath(path)
        if real not in seen and os.path.isfile(real):
            seen.add(real)
            with suppress(OSError):
                text = path.read_bytes()
                yield path, text
                yield from texts(_included(path, text), seen)


def set_later(path: Path, rest: bytes) -> dict[str, Path]:
    """The scores, and THRESHOLD, that are set in `rest` of `path` or in a file loaded after it.

    Conditions are not evaluated: a line that may come into force counts.
    """
    later = [file for file in config_files(path.parent) if os.fsencode(file) > os.fsencode(path)]
    return {
        match[1].decode() if match[1] else THRESHOLD: file
        for file, text in [(path, rest), *texts([*_included(path, rest), *later])]
        for match in _SETS_A_SCORE.finditer(text)
    }


def _included(path: Path, text: bytes) -> list[Path]:
    return [path.parent / os.fsdecode(match[1].strip()) for match in _INCLUDE.finditer(text)]
