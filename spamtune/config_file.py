"""Read the YAML file against the schema.

Scalars are read from their text by the type that the schema wants, so YAML's own guesses
(`no` as false, `1e-3` as text, `010` as octal) play no part.
"""

import difflib
import math
import os
import re
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

import yaml

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.model import Location, is_address

DEFAULT_PATH = Path("/etc/spamtune/spamtune.yaml")
_LARGEST_FILE = 1 << 20
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_CURLY_QUOTES = ("\u201c", "\u201e", "\u2018")
_BETWEEN_WORDS = re.compile(r"[,;\s]+")
_BETWEEN_PATHS = re.compile(r"[,;]\s+|[,;\s]+(?=[/~])")


def load_config(path: Path | None = None) -> Config:
    """Read `path`, else $SPAMTUNE_CONFIG, else the default file if there is one."""
    if path is None and os.environ.get("SPAMTUNE_CONFIG"):
        path = Path(os.environ["SPAMTUNE_CONFIG"])
    if path is None and not os.path.exists(DEFAULT_PATH):
        if os.geteuid() == 0:
            return Config()
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        return Config(state_dir=Path(home) / "spamtune")
    path = path or DEFAULT_PATH
    try:
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the config file {path}: {error.strerror}") from error
    if len(data) > _LARGEST_FILE:
        raise UsageError(f"{path} is over 1 MB, too large for a config file; check the path")
    return parse_config(data, path)


def parse_config(data: bytes, path: Path) -> Config:
    try:
        root = yaml.compose(data, Loader=yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(
            f"{path}:{line}: not valid YAML ({error.problem}); indent with spaces, put a space "
            "after each colon, and quote a value that starts with * or holds [ ]"
        ) from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        raise UsageError(f"{path} is not YAML text; save it as UTF-8") from error
    config: Config = _Reader(path).section(root, Config, "") if root else Config()
    return config


class _Reader:
    def __init__(self, path: Path) -> None:
        self.path = path

    def refuse(self, node: yaml.Node, problem: str) -> UsageError:
        return UsageError(f"{self.path}:{node.start_mark.line + 1}: {problem}")

    def section(self, node: yaml.Node, schema: Any, prefix: str) -> Any:
        if _is_empty(node):
            return schema()
        if not isinstance(node, yaml.MappingNode):
            raise self.refuse(node, f"{prefix[:-1] or 'the file'} must hold `key: value` lines")
        kinds = get_type_hints(schema)
        limits = {field.name: field.metadata for field in fields(schema)}
        values: dict[str, Any] = {}
        for key, value in node.value:
            name = key.value if isinstance(key, yaml.ScalarNode) else "?"
            if name not in kinds:
                raise self.refuse(key, f"unknown key {prefix}{name}; {_hint(name, kinds)}")
            if name in values:
                raise self.refuse(key, f"{prefix}{name} is set twice; keep one")
            values[name] = self.value(value, kinds[name], prefix + name, limits[name])
        return schema(**values)

    def value(self, node: yaml.Node, kind: Any, name: str, limits: Mapping[str, Any]) -> Any:
        if is_dataclass(kind):
            return self.section(node, kind, f"{name}.")
        choices = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        if NoneType in choices and _is_empty(node):
            return None
        kind = next(choice for choice in choices if choice is not NoneType)
        if get_origin(kind) is tuple:
            items = self.items(node, name, get_args(kind)[0])
            return tuple(self.value(item, get_args(kind)[0], name, limits) for item in items)
        if not isinstance(node, yaml.ScalarNode) or _is_empty(node) or not node.value.strip():
            raise self.refuse(node, f"{name} needs a single value")
        if node.value.startswith(_CURLY_QUOTES):
            raise self.refuse(node, f"{name} has curly quotes; type plain ones, or none")
        if "\0" in node.value:
            raise self.refuse(node, f"{name} holds a control character; use single quotes")
        try:
            return self.scalar(node.value.strip(), kind, limits)
        except ValueError as wanted:
            raise self.refuse(node, f"{name} is {node.value!r} but must be {wanted}") from None

    def items(self, node: yaml.Node, name: str, kind: Any) -> list[yaml.Node]:
        """A list's items. One may stand alone, unless it looks like a list that was mistyped."""
        if isinstance(node, yaml.SequenceNode):
            return list(node.value)
        if _is_empty(node):
            return []
        if isinstance(node, yaml.ScalarNode) and not node.style:
            if re.match(r"-[^\d.]", node.value):
                raise self.refuse(node, f"{name} is {node.value!r}; put a space after each -")
            between = _BETWEEN_PATHS if kind in (Path, Location) else _BETWEEN_WORDS
            if len(words := between.split(node.value)) > 1:
                advice = f"write a list as [{', '.join(words)}], or quote a single value"
                raise self.refuse(node, f"{name} is {node.value!r}; {advice}")
        return [node]

    def scalar(self, text: str, kind: Any, limits: Mapping[str, Any]) -> Any:
        if kind is str:
            return text
        if kind is Location:
            return text if is_address(text) else str(self.scalar(text, Path, limits))
        if kind is Path:
            return self.path.absolute().parent / os.path.expanduser(text)
        if kind in (int, float):
            return _number(text, kind, limits["least"], limits["most"])
        words = _BOOLEANS if kind is bool else {str(word): word for word in get_args(kind)}
        if text.lower() not in words:
            raise ValueError("true or false" if kind is bool else f"one of {', '.join(words)}")
        return words[text.lower()]


def _hint(name: str, kinds: Mapping[str, Any]) -> str:
    sections = {key: get_type_hints(kind) for key, kind in kinds.items() if is_dataclass(kind)}
    if section := next((key for key, inner in sections.items() if name in inner), None):
        return f"indent it under {section}:"
    close = difflib.get_close_matches(name.lower(), kinds, n=1)
    return f"did you mean {close[0]}?" if close else f"known are {', '.join(kinds)}"


def _is_empty(node: yaml.Node) -> bool:
    return node.tag == "tag:yaml.org,2002:null"


def _number(text: str, kind: type, least: float | None, most: float | None) -> Any:
    try:
        number = kind(text)
        is_finite = math.isfinite(number)
    except (ValueError, OverflowError):
        is_finite = False
    if not is_finite:
        raise ValueError("a whole number" if kind is int else "a number such as 9 or 0.001")
    if least is not None and number < least:
        raise ValueError(f"at least {least}")
    if most is not None and number > most:
        raise ValueError(f"at most {most}")
    return number
