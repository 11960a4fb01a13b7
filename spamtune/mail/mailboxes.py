"""A user's whole mailbox on disk: Maildir++, nested Maildirs, or a tree of mbox files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from string import ascii_lowercase

from msgspec.structs import replace

from spamtune.mail import formats, index
from spamtune.mail.clean import CleanMessage
from spamtune.mail.folders import Role, is_bookkeeping, is_maildir, names_in, open_file, role_of
from spamtune.mail.index import Copy, Folder, Unreachable, facts_in, header_of, marks_of
from spamtune.mail.parsing import TOO_LARGE, Unusable, value, values
from spamtune.model import Skipped

_INFO = re.compile(rb"[:;!]2,")  # before a Maildir file's flags
_MAILDIR_FLAGS = {
    "S": "\\Seen",
    "R": "\\Answered",
    "F": "\\Flagged",
    "P": "$Forwarded",
    "T": "\\Deleted",
    "D": "\\Draft",
}
_MBOX_FLAGS = {"A": "\\Answered", "F": "\\Flagged", "D": "\\Deleted", "T": "\\Draft"}
_THUNDERBIRD_FLAGS = {
    1: "\\Seen",
    2: "\\Answered",
    4: "\\Flagged",
    8: "\\Deleted",
    4096: "$Forwarded",
}
_TAKEOUT_FLAGS = {"Opened": "\\Seen", "Starred": "\\Flagged"}
_TAKEOUT_ROLES = {Role.JUNK: index.IN_JUNK, Role.OWN: index.DRAFT, Role.TRASH: index.DELETED}
_SIGNS_OF_A_MAILBOX = ("cur", "INBOX", "Inbox", "inbox", ".imap", ".subscriptions")
_QUARANTINES = ("virusmails", "quarantine")
_DEEPEST = 50


def mailbox_around(folder: str) -> str | None:
    """The mailbox that a folder of spam is part of, if it is part of one."""
    parent, name = os.path.split(folder)
    if not (name.startswith(".") or role_of(names_in(name)) in (Role.JUNK, Role.SUSPECT)):
        return None
    if os.path.basename(parent).lower() in ("inbox", "inbox.sbd"):
        parent = os.path.dirname(parent)
    return parent if any(os.path.exists(f"{parent}/{s}") for s in _SIGNS_OF_A_MAILBOX) else None


class LocalMailbox:
    def __init__(self, root: str, skipped: list[Skipped]) -> None:
        self.name = root
        self._skipped = skipped
        self._known: Mapping[bytes, Folder] = {}

    def folders(self, known: Mapping[bytes, Folder]) -> list[Folder]:
        self._known = known
        name = os.path.basename(self.name)
        # The root is named after its owner, unless it is itself a folder of a larger mailbox.
        names = names_in(name) if mailbox_around(self.name) else []
        try:
            if name in _QUARANTINES and os.path.isdir(self.name) and not is_maildir(self.name):
                return list(self._quarantine())
            read = self._directory if os.path.isdir(self.name) else self._file
            return list(read(self.name, names))
        except OSError as error:
            raise Unreachable(f"cannot read the mailbox {self.name}: {error.strerror}") from error

    def fetch(
        self, wanted: Iterable[tuple[Folder, Sequence[Copy]]]
    ) -> Iterator[tuple[Copy, CleanMessage | str]]:
        for folder, copies in wanted:
            if folder.stamp:
                yield from _fetched(os.fsdecode(folder.place), copies)
            else:
                for copy in copies:
                    yield from _fetched(os.fsdecode(self.path(folder, copy)), [copy])

    def path(self, folder: Folder, copy: Copy) -> bytes:
        return folder.place + copy.place

    def _directory(self, path: str, names: list[str]) -> Iterator[Folder]:
        with os.scandir(path) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        if holds_mail := is_maildir(path):
            yield self._maildir(path, names)
        for entry in entries:
            inner = [*names, *names_in(entry.name)]
            if holds_mail and (entry.name in ("cur", "new", "tmp") or not entry.is_dir()):
                continue
            if entry.name.startswith(".") and not is_maildir(entry.path):
                continue
            if is_bookkeeping(entry.name) or role_of(inner) is Role.TRASH:
                continue
            try:
                if entry.is_file():
                    yield from self._file(entry.path, inner)
                elif entry.is_dir(follow_symlinks=False) and len(names) < _DEEPEST:
                    yield from self._directory(entry.path, inner)
                else:
                    self._skipped.append(Skipped(entry.path, "not a folder of this mailbox's own"))
            except FileNotFoundError:
                continue
            except OSError as error:
                self._skipped.append(Skipped(entry.path, f"cannot be read: {error.strerror}"))
                place = os.fsencode(entry.path)
                inside = place + b"/"
                yield from (f for at, f in self._known.items() if (at + b"/").startswith(inside))

    def _quarantine(self) -> Iterator[Folder]:
        """amavis names each file for why it was held. Only its spam has a label."""
        os.listdir(self.name)  # a glob says nothing of a directory that it cannot read
        for path in sorted(glob.glob(f"{glob.escape(self.name)}/**/spam-*", recursive=True)):
            try:
                for folder in self._file(path, ["Junk"]):
                    copies = [replace(copy, marks=index.HELD) for copy in folder.copies]
                    yield replace(folder, copies=copies)
            except FileNotFoundError:
                continue
            except OSError as error:
                self._skipped.append(Skipped(path, f"cannot be read: {error.strerror}"))

    def _maildir(self, path: str, names: list[str]) -> Folder:
        place = os.fsencode(path)
        before = self._known[place].copies if place in self._known else []
        unchanged = {copy.place: copy for copy in before}
        renamed: dict[bytes, Copy] | None = None
        flags = _MAILDIR_FLAGS | _keywords(path)
        copies = []
        for file in _maildir_files(place):
            if file in unchanged:
                copies.append(unchanged[file])
                continue
            if renamed is None:
                renamed = {_unique_name(copy.place): copy for copy in before}
            letters = os.fsdecode(b"".join(_INFO.split(file)[1:]))
            marks = marks_of(flags.get(letter, "") for letter in letters)
            marks |= index.UNLISTED * file.startswith(b"/new/")
            if old := renamed.get(_unique_name(file)):
                copies.append(Copy(file, old.facts, marks, old.arrived))
            else:
                copies += self._new_in_maildir(place, file, marks)
        return Folder(place, _joined(names), role_of(names), "", copies)

    def _new_in_maildir(self, folder: bytes, file: bytes, marks: int) -> Iterator[Copy]:
        path = os.fsdecode(folder + file)
        try:
            with open_file(path) as stream:
                facts = facts_in(header_of(formats.start_of(stream, index.HEADER_BYTES_READ)))
                arrived = facts.received or int(os.fstat(stream.fileno()).st_mtime)
            yield Copy(file, facts, marks, arrived)
        except Unusable as reason:
            self._skipped.append(Skipped(path, str(reason)))
        except FileNotFoundError:
            pass  # moved since the listing
        except OSError as error:
            self._skipped.append(Skipped(path, f"cannot be read: {error.strerror}"))

    def _file(self, path: str, names: list[str]) -> Iterator[Folder]:
        """An mbox is read whole when it changes, since flags are rewritten in place."""
        place, status = os.fsencode(path), os.stat(path)
        stamp = f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        if place in self._known and self._known[place].stamp == stamp:
            yield self._known[place]
            return
        copies = []
        try:
            with open_file(path) as stream:
                for offset, entry in formats.entries_in(stream, path) if status.st_size else ():
                    if entry is None:
                        self._skipped.append(Skipped(f"{path}.{offset}", TOO_LARGE))
                        continue
                    facts = facts_in(header := header_of(entry))
                    if formats.is_servers_own(header):
                        continue
                    arrived = facts.received or int(status.st_mtime)
                    copies.append(Copy(_place(offset), facts, _marks_in(header), arrived))
        except Unusable as reason:
            self._skipped.append(Skipped(path, str(reason)))
            stamp = "unusable"  # so that it is reported each time
        role = role_of(names)
        is_loose = role is Role.KEPT and [copy.place for copy in copies] == [b""]
        names = names[:-1] if is_loose else names
        yield Folder(place, _joined(names), role_of(names), stamp, copies)


def _joined(names: Iterable[str]) -> bytes:
    return os.fsencode("/".join(names))


def _maildir_files(maildir: bytes) -> Iterator[bytes]:
    # new/ before cur/, so that a message on its way between them is seen at least once.
    for part in (b"/new/", b"/cur/"):
        with suppress(FileNotFoundError), os.scandir(maildir + part) as listing:
            names = (entry.name for entry in listing if entry.is_file())
            yield from (part + name for name in sorted(names) if not name.startswith(b"."))


def _unique_name(file: bytes) -> bytes:
    return _INFO.split(file.rpartition(b"/")[2])[0]


def _keywords(maildir: str) -> dict[str, str]:
    """Dovecot's letters for a folder's keywords."""
    try:
        with open_file(f"{maildir}/dovecot-keywords") as file:
            text = (file.read(1 << 16) or b"").decode(errors="replace")
    except OSError:
        return {}
    numbered = dict(re.findall(r"^(\d+) (\S+)", text, re.MULTILINE))
    return {letter: numbered.get(str(n), "") for n, letter in enumerate(ascii_lowercase)}


def _marks_in(header: bytes) -> int:
    """Thunderbird and Takeout write above the hops; other programs, below the sender's fields."""
    top = re.split(rb"(?i)\nReceived:", header, maxsplit=1)[0]

    def last(name: bytes) -> str:
        return b"".join(values(header, name)[-1:]).decode(errors="replace")

    if status := re.fullmatch(rb"[0-9a-fA-F]{4}", value(top, b"X-Mozilla-Status")):
        flags = [flag for bit, flag in _THUNDERBIRD_FLAGS.items() if int(status[0], 16) & bit]
        return marks_of([*flags, *value(top, b"X-Mozilla-Keys").decode(errors="replace").split()])
    if listed := value(top, b"X-Gmail-Labels"):
        labels = [label.strip() for label in listed.decode(errors="replace").split(",")]
        role = max(role_of([label]) for label in labels)
        marks = marks_of(_TAKEOUT_FLAGS.get(label, "") for label in labels)
        return marks | _TAKEOUT_ROLES.get(role, 0)
    flags = ["\\Seen" * ("R" in last(b"Status")), *last(b"X-Keywords").replace(",", " ").split()]
    if re.fullmatch(r"[AFDT]+", letters := last(b"X-Status")):
        flags += (_MBOX_FLAGS[letter] for letter in letters)
    return marks_of(flags)


def _place(offset: int | None) -> bytes:
    return b"" if offset is None else b".%d" % offset


def _fetched(path: str, copies: Sequence[Copy]) -> Iterator[tuple[Copy, CleanMessage | str]]:
    wanted = {copy.facts.identity: copy for copy in copies}
    places = {copy.place for copy in copies}
    with suppress(OSError, Unusable), open_file(path) as stream:
        for offset, entry in formats.entries_in(stream, path):
            if entry is None or not (offset is None or _place(offset) in places):
                continue
            if copy := wanted.pop(facts_in(header_of(entry)).identity, None):
                try:
                    yield copy, formats.message_of(entry, offset is not None, path, None)
                except Unusable as reason:
                    yield copy, str(reason)
            if not wanted:
                return
