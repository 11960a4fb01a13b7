"""Read `.pre` and `.cf` files in SpamAssassin's order into the lines that are in force."""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from spamtune.engine import release
from spamtune.engine.config.conditions import Abilities
from spamtune.engine.settings import canonical_name
from spamtune.errors import SpamtuneError

MOST_FILES = 10_000  # read for one configuration, counting each inclusion
DEEPEST_INCLUDE = 50

_COMMENT = re.compile(rb"(?<!\\)#.*")
_VERSION = re.compile(r"4\.\d{6}", re.ASCII)


class Line(NamedTuple):
    directive: str
    value: str  # bytes that are not UTF-8 are kept as surrogates
    file: str


class Reader:
    """`edited` maps files to the bytes to read in their place."""

    def __init__(self, edited: Mapping[Path, bytes]) -> None:
        self.abilities = Abilities()
        self.lines: list[Line] = []
        self._edited = {path.resolve(): text for path, text in edited.items()}
        self._version_is_fixed = False
        self._files_read = 0

    def read_site(self, site_dir: Path, rules_dir: Path) -> None:
        if not (rule_files := _listing(rules_dir, ".cf")):
            raise SpamtuneError(f"there are no .cf files in {rules_dir}; check --rules")
        for path in _listing(site_dir, ".pre") + _listing(rules_dir, ".pre"):
            self._read_file(path)
        if "Check" not in self.abilities.plugins:  # rules alone, without the files of a site
            loads = [
                f"loadplugin {release.PLUGIN_PREFIX}{name}" for name in release.DEFAULT_PLUGINS
            ]
            text = "\n".join(["enable_compat welcomelist_blocklist", *sorted(loads)])
            self.read_text(text.encode(), rules_dir)
        for path in rule_files + _listing(site_dir, ".cf"):
            self._read_file(path)

    def read_text(self, text: bytes, path: Path, depth: int = 0) -> None:
        conditions: list[bool] = []
        file = str(path)
        for directive, value in _directives(text):
            if directive in ("if", "ifplugin"):
                condition = value if directive == "if" else f"plugin({value})"
                conditions.append(all(conditions) and self.abilities.holds(condition))
            elif directive == "else":
                conditions[-1:] = [not holds for holds in conditions[-1:]]
            elif directive == "endif":
                del conditions[-1:]
            elif not all(conditions):
                continue
            elif directive == "require_version":
                if not self._accepts(value):
                    return
            elif directive == "include":
                self._include(path.parent / os.path.expanduser(value.replace("\0", "")), depth + 1)
            else:
                self._take(Line(directive, value, file))

    def _take(self, line: Line) -> None:
        if line.directive in ("loadplugin", "tryplugin") and (words := line.value.split()):
            if all(os.path.isfile(Path(line.file).parent / file) for file in words[1:2]):
                self.abilities.plugins.add(release.plugin_name(words[0]))
        elif line.directive == "enable_compat":
            self.abilities.compatibilities.add(line.value)
        self.lines.append(line)

    def _accepts(self, required: str) -> bool:
        """With no SpamAssassin to ask, the first 4.x that the rules require is the version."""
        if not _VERSION.fullmatch(required):
            return required == "@@VERSION@@"  # rules straight from the source tree
        if not self._version_is_fixed:
            self.abilities.version, self._version_is_fixed = required, True
        return required == self.abilities.version

    def _include(self, path: Path, depth: int) -> None:
        if depth > DEEPEST_INCLUDE or self._files_read > MOST_FILES:
            raise SpamtuneError(f"{path} is included without end; remove the `include` that loops")
        for file in [path] if os.path.isfile(path) else _listing(path, ".cf"):
            self._read_file(file, depth)

    def _read_file(self, path: Path, depth: int = 0) -> None:
        self._files_read += 1
        try:
            edited = self._edited.get(path.resolve()) if self._edited else None
            text = path.read_bytes() if edited is None else edited
        except OSError as error:
            raise SpamtuneError(f"cannot read {path}: {error.strerror}") from error
        if text.startswith((codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise SpamtuneError(
                f"{path} starts with a byte-order mark, which SpamAssassin cannot read; "
                "save it as UTF-8 without one"
            )
        self.read_text(text, path, depth)


def _listing(directory: Path, suffix: str) -> list[Path]:
    """In byte order. Hidden files count, and so does the suffix in any case."""
    try:
        names = sorted(os.listdir(directory), key=os.fsencode) if os.path.isdir(directory) else []
    except OSError as error:
        raise SpamtuneError(f"cannot read {directory}: {error.strerror}") from error
    paths = (directory / name for name in names if name.lower().endswith(suffix))
    return [path for path in paths if os.path.isfile(path)]


def _directives(text: bytes) -> Iterator[tuple[str, str]]:
    for line in _COMMENT.sub(b"", text).replace(b"\\#", b"#").split(b"\n"):
        name, *value = line.split(None, 1) or [b"lang"]
        if name != b"lang":  # translations: spamtune speaks English
            yield (
                canonical_name(name.decode("latin-1")),
                value[0].rstrip().decode(errors="surrogateescape") if value else "",
            )
