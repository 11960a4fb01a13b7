"""Find the files that may hold mail: in directories, Maildirs and MH folders, and by globs."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from spamtune.mail.formats import MARKED_DELETED, start_of
from spamtune.mail.parsing import Unusable, split_message
from spamtune.mail.roles import Role, names_in, role_by_content, role_of, says_not_junk
from spamtune.mail.verdicts import claim_in
from spamtune.model import Label, Skipped

_INDEX = re.compile(
    r"dovecot[.-](?:index|list|mailbox|uid|keywords|acl|shared|sieve|svbin|lda).*|subscriptions"
    r"|maildirsize|maildirfolder|courier(?:imap|pop)\w+|cyrus\.\w+|table_of_contents|.*\.msf"
    r"|msgFilterRules\.dat|popstate\.dat|(?:filter|junk)log\.html|.*\.mozmsgs"
)
_UNFINISHED = re.compile(r".*\.(?:part|partial|filepart|crdownload|tmp|lock)")
_TRASHED_NAME = re.compile(r".*[:;!]2,[A-Z]*T[A-Za-z]*|[,#]\d+")  # Maildir's flag, MH's prefix
_HEADERS_TO_JUDGE_BY, _HEADER_BYTES = 30, 1 << 16
_NOT_DELIVERED = "a folder of deleted, sent or draft mail; list it by name to use it"
_SPAM_AMONG_HAM = "a spam folder among the good mail; list it by name to use it"


class Source(NamedTuple):
    """A configured path or glob."""

    pattern: str
    label: Label
    reports: bool = False


class MailFile(NamedTuple):
    source: Source
    folder: str  # the Maildir or directory that holds it
    path: str
    status: os.stat_result


def expand(pattern: str) -> list[str]:
    """The existing paths that a path or glob names."""
    return [pattern] if os.path.lexists(pattern) else sorted(glob.glob(pattern, recursive=True))


def open_file(path: str) -> BinaryIO:
    """Open for reading, without waiting if a pipe has taken the file's place."""
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


class Walk:
    """One pass over the sources. Iterate for the files; the rest is filled in on the way."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.skipped: list[Skipped] = []
        self.unmatched: list[Source] = []
        self.unsettled: set[str] = set()  # folders and files that could not be read in full
        self._visited: set[tuple[Label, int, int]] = set()
        self._roots = [(source, path) for source in sources for path in self._matches(source)]
        # A folder inside another source, as .Junk is in a Maildir, belongs to its own source.
        self._named = {os.path.realpath(path) for _, path in self._roots}

    def __iter__(self) -> Iterator[MailFile]:
        for source, root in self._roots:
            pending = [(_folder_of(root), root, os.path.realpath(root))]
            while pending:
                folder, path, real_path = pending.pop()
                try:
                    status = os.stat(path)
                    if stat.S_ISDIR(status.st_mode):
                        inner = self._enter(source, path, real_path, status)
                        pending += reversed(list(inner))
                    elif stat.S_ISREG(status.st_mode):
                        yield MailFile(source, folder, path, status)
                    else:
                        self.skipped.append(Skipped(path, "not a regular file"))
                except OSError as error:
                    self.failed(folder, path, error)

    def refused(self) -> set[str]:
        """The folders that turned out to hold another kind of mail than their source's."""
        return {path for path, why in self.skipped if why in (_NOT_DELIVERED, _SPAM_AMONG_HAM)}

    def failed(self, folder: str, path: str, error: OSError) -> None:
        """Record that a file or directory could not be read."""
        self.unsettled |= {folder, path}
        if not isinstance(error, FileNotFoundError):
            self.skipped.append(Skipped(path, f"cannot be read: {error.strerror}"))
        elif os.path.islink(path):
            self.skipped.append(Skipped(path, "a link to nothing"))

    def _matches(self, source: Source) -> Iterator[str]:
        paths = expand(source.pattern)
        if not paths:
            self.unmatched.append(source)
        for path in paths:
            reasons = (
                _reason_to_pass(part, os.path.isdir(part), source.label)
                for part in _matched_by_wildcards(source.pattern, path)
            )
            if reason := next(filter(None, reasons), None):
                self.skipped.append(Skipped(path, reason))
            else:
                yield path.rstrip("/") or "/"

    def _enter(
        self, source: Source, path: str, real_path: str, status: os.stat_result
    ) -> Iterable[tuple[str, str, str]]:
        identity = (source.label, status.st_dev, status.st_ino)
        if identity in self._visited:
            self.skipped.append(Skipped(path, "a folder already read under another name"))
            return
        self._visited.add(identity)
        folder = _folder_of(path)
        with os.scandir(path) as listing:
            # new/ before cur/, so that a message on its way between them is seen at least once.
            entries = sorted(listing, key=lambda entry: (entry.name != "new", entry.name))
        for entry in entries:
            is_link = entry.is_symlink()
            real = os.path.realpath(entry) if is_link else f"{real_path}/{entry.name}"
            is_directory = os.path.isdir(entry) if is_link else entry.is_dir()
            if real in self._named or (entry.name == "tmp" and is_maildir(path)):
                continue
            if reason := _reason_to_pass(entry.path, is_directory, source.label):
                self.skipped.append(Skipped(entry.path, reason))
            else:
                yield folder, entry.path, real


def _matched_by_wildcards(pattern: str, path: str) -> Iterator[str]:
    """The path and those of its parents whose names the pattern does not spell out."""
    wanted, found = PurePath(pattern).parts, PurePath(path).parts
    literal = next((n for n, part in enumerate(wanted) if glob.has_magic(part)), len(found))
    for depth in range(literal, len(found)):
        if found[depth] not in wanted[literal:]:
            yield os.path.join(*found[: depth + 1])


def is_maildir(path: str) -> bool:
    return os.path.isdir(f"{path}/cur") or os.path.isdir(f"{path}/new")


def _folder_of(path: str) -> str:
    directory = path if os.path.isdir(path) else os.path.dirname(path)
    parent, name = os.path.split(directory)
    return parent if name in ("cur", "new") else directory


def _reason_to_pass(path: str, is_directory: bool, label: Label) -> str | None:
    """Why not to read something that a glob or a listing turned up, and nobody named."""
    directory, _, name = path.rpartition("/")
    role = role_of(names_in(name))
    if role >= Role.OWN:
        return _NOT_DELIVERED
    if label is Label.HAM and (role is Role.JUNK or (is_directory and _may_be_junk(path, role))):
        return _SPAM_AMONG_HAM
    if name == "tmp" and is_maildir(directory):
        return "still being delivered"
    if _INDEX.fullmatch(name):
        return "a mail program's index"
    if name.startswith(".") and not (is_directory and is_maildir(path)):
        return "hidden"
    if not is_directory and _UNFINISHED.fullmatch(name):
        return "a temporary file"
    return MARKED_DELETED if _TRASHED_NAME.fullmatch(name) else None


def is_bookkeeping(name: str) -> bool:
    return bool(_INDEX.fullmatch(name) or _UNFINISHED.fullmatch(name))


def _may_be_junk(path: str, role: Role) -> bool:
    """By its name, or, for a folder inside a Maildir, by the verdicts on some of its mail."""
    parent, name = os.path.split(path)
    if (
        role is not Role.KEPT
        or says_not_junk(name)
        or not (is_maildir(parent) and is_maildir(path))
    ):
        return role is Role.SUSPECT
    files = sorted(glob.glob(f"{glob.escape(path)}/[cn][ue][rw]/*"))
    claims = []
    for file in files[:: len(files) // _HEADERS_TO_JUDGE_BY + 1]:
        with suppress(OSError, Unusable), open_file(file) as stream:
            start = start_of(stream, _HEADER_BYTES).replace(b"\r\n", b"\n")
            claims.append(claim_in(split_message(start)[0]))
    flagged = sum(claim.flagged for claim in claims if claim)
    return role_by_content(len(claims), flagged, 0) is Role.JUNK
