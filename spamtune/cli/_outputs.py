"""The files that output options name: which may be replaced, and which `forget` must find."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import click

from spamtune.errors import UsageError

if TYPE_CHECKING:
    from spamtune.config import Config

force_option = click.option(
    "--force", is_flag=True, help="Let the output replace a file that spamtune did not write."
)


# --- Know spamtune's own files by their content, which a copy or a new state directory keeps.

IsOwn = Callable[[BinaryIO], bool]

_LARGEST = 1 << 26
_REPORT = re.compile(rb"\s*<!doctype html>.{0,2000}?<title>spamtune: ", re.DOTALL)
_LOG_LINE = re.compile(
    rb"[Y.] +-?\d+ \S+ \S* (?:time=\d+,)?scantime=0,format=[mf],"
    rb"(?:bayes=[^,]+,)?(?:path=[^,]+,)?reuse=(?:yes|no),set=\d"
)
_RESULTS = re.compile(rb'\{\s*"messages": \{.{0,200}"score_set": \d,\s*"ham_cost"', re.DOTALL)
_PLOT_NAME = re.compile(
    r"(?:whole|folds|time|pooled)-(?:fronts|surfaces|attainment|differences|tcr|weeks)\.png"
)
_TABLE_NAME = re.compile(r"(?:summary|runs|tests|fronts|mailboxes|weeks)\.csv")
RESULTS_NAME = "results.json"


def is_report(file: BinaryIO) -> bool:
    return bool(_REPORT.match(file.read(4096)))


def is_block(begin: str, end: str) -> IsOwn:
    def is_own(file: BinaryIO) -> bool:
        text = file.read(_LARGEST).strip()
        return text.startswith(begin.encode()) and text.endswith(end.encode())

    return is_own


def is_log(file: BinaryIO) -> bool:
    """mass-check's own logs have a heading, more fields and real scan times."""
    lines = _log_lines(file)
    return bool(_LOG_LINE.fullmatch(next(lines, b""))) and all(map(_LOG_LINE.fullmatch, lines))


def is_log_made_here(file: BinaryIO) -> bool:
    """One of mail that is not on this machine came from elsewhere, and cannot be made again."""
    from spamtune.evidence.log_lines import parse_line

    lines = filter(None, map(parse_line, islice(_log_lines(file), 1000)))
    is_here = any(os.path.exists(line.mailbox) for line in lines)
    file.seek(0)
    return is_here and is_log(file)


def _log_lines(file: BinaryIO) -> Iterator[bytes]:
    from spamtune.evidence.log_lines import split_lines
    from spamtune.mail.formats import chunks
    from spamtune.mail.parsing import LOG_BYTES, Unusable

    try:
        yield from filter(None, split_lines(chunks(file, always_allowed=LOG_BYTES)))
    except Unusable:
        yield b""


def _is_results(file: BinaryIO) -> bool:
    return bool(_RESULTS.match(file.read(4096)))


def _is_table(file: BinaryIO) -> bool:
    return bool(re.match(rb"(?:\xef\xbb\xbf)?scheme,", file.read(16)))


def _passes(path: Path, is_own: IsOwn) -> bool:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return is_own(file)
    return False


# --- Check an output before the long part, so that a slip destroys nothing.


def check_output(config: "Config", path: Path, is_own: IsOwn, force: bool) -> None:
    real = path.resolve()
    if (real.exists() and not real.is_file()) or not os.access(real.parent, os.W_OK):
        raise UsageError(f"cannot write {path}; name a plain file in a writable directory")
    if not real.exists():
        return
    inputs = set(_inputs(config))
    if real not in inputs and _passes(real, is_own):
        return
    is_in_state = real.parent == config.state_dir.resolve() and real.suffix != ".html"
    is_rules = real.suffix in (".cf", ".pre") and real.parent == config.site_dir.resolve()
    if is_in_state or is_rules or not inputs.isdisjoint((real, *real.parents)):
        raise UsageError(f"{path} is one of the files that spamtune reads; name another to write")
    if real.stat().st_size and not force:
        raise UsageError(
            f"{path} holds something other than spamtune's earlier output; name a new file, or "
            "replace it with --force"
        )


def check_study_directory(config: "Config", directory: Path, force: bool) -> None:
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    check_output(config, directory / RESULTS_NAME, _is_results, force)
    has_results = _passes(directory / RESULTS_NAME, _is_results)
    for path in sorted(directory.iterdir()):
        if _TABLE_NAME.fullmatch(path.name):
            check_output(config, path, _is_table, force)
        elif _PLOT_NAME.fullmatch(path.name):
            check_output(config, path, lambda _: has_results, force)


def _inputs(config: "Config") -> Iterator[Path]:
    """Every file and folder that this run may read, with links resolved."""
    from spamtune.config_file import DEFAULT_PATH
    from spamtune.mail.filings import last_inputs
    from spamtune.mail.folders import expand
    from spamtune.store.database import DATABASE_NAME, open_database

    context = click.get_current_context()
    is_scan = context.command.name == "scan"
    written = ("ham_log", "spam_log") if is_scan else ("output",)
    given: list[object] = [
        tuple(map(Path, value)) if name == "mailboxes" else value
        for name, value in context.params.items()
        if name not in (*written, "state_dir", "site_dir")
    ]
    given += [*config.folders.patterns, config.scan.rules_dir, DEFAULT_PATH]
    given += [Path(name) for name in [os.environ.get("SPAMTUNE_CONFIG")] if name]
    given += [path for path in config.site_dir.glob("*") if path.is_symlink() and path.is_file()]
    # Logs that an earlier command was given are no input to `scan`, which may write them anew.
    if (config.state_dir / DATABASE_NAME).exists():
        with open_database(config.state_dir) as database:
            last = last_inputs(database)
        given += [*last.ham, *last.spam, *map(Path, last.mailboxes)]
        given += [] if is_scan else [*last.ham_logs, *last.spam_logs]
    for value in given:
        for path in value if isinstance(value, tuple) else (value,):
            if isinstance(path, Path):
                yield from (Path(name).resolve() for name in expand(os.path.expanduser(path)))


# --- Remember the outputs that name mail, wherever they were written.

_LIST_NAME = "outputs.json"
_MOST_REMEMBERED = 10_000


def remember_output(state_dir: Path, path: Path) -> None:
    """Call it before writing, so that what a kill leaves half written is found too."""
    from spamtune.store.state import make_state_dir, taking_turns, write_state_file

    make_state_dir(state_dir)
    with taking_turns(state_dir):
        paths = dict.fromkeys(map(str, [*remembered_outputs(state_dir), path.resolve()]))
        text = json.dumps(list(paths)[-_MOST_REMEMBERED:])
        write_state_file(state_dir / _LIST_NAME, text.encode())


def remembered_outputs(state_dir: Path) -> list[Path]:
    from spamtune.store.state import read_state_file

    try:
        text = read_state_file(state_dir / _LIST_NAME, limit=_LARGEST) or b"[]"
        return [Path(name) for name in json.loads(text) if "\0" not in name]
    except (ValueError, TypeError):
        return []


def outputs_naming_mail(state_dir: Path) -> list[Path]:
    """Those that are still spamtune's, and reports that lie in the state directory."""
    paths = {*remembered_outputs(state_dir), *state_dir.resolve().glob("*.html")}
    return sorted(path for path in paths if not path.is_symlink() and _passes(path, _names_mail))


def remove_outputs(state_dir: Path, paths: list[Path], everything: bool) -> None:
    from spamtune.files import remove_leftovers

    for path in paths:
        _remove(path)
    for path in remembered_outputs(state_dir):
        remove_leftovers(path.parent, path.name)
    if everything:
        (state_dir / _LIST_NAME).unlink(missing_ok=True)


def _remove(path: Path) -> None:
    """The daemon's user can edit the list, so root looks at the very file that it removes."""
    directory = os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY)
    try:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(os.open(path.name, flags, dir_fd=directory), "rb") as file:
            if _names_mail(file):
                os.unlink(path.name, dir_fd=directory)
    finally:
        os.close(directory)


def _names_mail(file: BinaryIO) -> bool:
    for is_own in (is_report, _is_results, _is_table, is_log):
        file.seek(0)
        if is_own(file):
            return True
    return False
