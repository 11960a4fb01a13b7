"""A user's whole mailbox on an IMAP server. Folders are only examined, so no flag changes."""

import imaplib
import ipaddress
import logging
import os
import ssl
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from imapclient import IMAPClient

from spamtune.config import Imap
from spamtune.errors import UsageError
from spamtune.mail.clean import CleanMessage, clean
from spamtune.mail.folders import Role, role_of
from spamtune.mail.index import (
    HEADER_BYTES_READ,
    Copy,
    Folder,
    Unreachable,
    facts_in,
    header_of,
    marks_of,
)
from spamtune.mail.parsing import Unusable
from spamtune.model import MESSAGE_BYTES

Answer = TypeVar("Answer")

PASSWORD_VARIABLE = "SPAMTUNE_IMAP_PASSWORD"
_PORTS = {"imap": 143, "imaps": 993}
_SECONDS_TO_ANSWER = 60
_TRIES = 3
_HEADERS_AT_ONCE, _MESSAGES_AT_ONCE = 500, 10
_SPECIAL_USE = {  # RFC 6154
    b"\\junk": Role.JUNK,
    b"\\spam": Role.JUNK,
    b"\\trash": Role.TRASH,
    b"\\sent": Role.OWN,
    b"\\drafts": Role.OWN,
}
_NO_MAIL_OF_ITS_OWN = {b"\\noselect", b"\\nonexistent", b"\\all", b"\\flagged", b"\\important"}

# Its debugging output holds logins and mail.
logging.getLogger("imapclient").setLevel(logging.WARNING)


@dataclass
class _Server:
    scheme: str
    host: str
    port: int
    where: str  # host and port, as they were written
    settings: Imap
    failure: Unreachable | None = None  # so that the other accounts do not wait for it in turn

    def connect(self) -> Any:
        if self.failure:
            raise self.failure
        try:
            return self._secured()
        except ssl.SSLCertVerificationError as error:
            problem = (
                f"its certificate is not trusted ({error.verify_message}); use the name that is "
                "in it, or give its authority in folders.imap.ca_file"
            )
        except (ConnectionResetError, ssl.SSLEOFError):
            raise  # dropped, so worth another try
        except (OSError, UnicodeError) as error:
            problem = f"{_cause(error)}; check the address, and that the server is running"
        self.failure = Unreachable(f"cannot connect to {self.scheme}://{self.where}: {problem}")
        raise self.failure

    def _secured(self) -> Any:
        try:
            context = ssl.create_default_context(cafile=self.settings.ca_file)
        except OSError as error:
            raise UsageError(
                f"cannot use {self.settings.ca_file}: {_cause(error)}; folders.imap.ca_file must "
                "hold certificates in PEM form"
            ) from None
        is_tls = self.scheme == "imaps"
        client = IMAPClient(
            self.host, self.port, ssl=is_tls, ssl_context=context, timeout=_SECONDS_TO_ANSWER
        )
        client.folder_encode = False
        try:
            if not (is_tls or _is_loopback(client)):
                if not client.has_capability("STARTTLS"):
                    raise Unreachable(
                        f"the server at {self.where} offers no STARTTLS; use imaps://"
                    )
                client.starttls(context)
        except BaseException:
            _hang_up(client)
            raise
        return client


def mailboxes(address: str, settings: Imap) -> list["ImapMailbox"]:
    """The account that an address names, or those that its wildcards match."""
    try:
        parts = urlsplit(address)
        port = parts.port or _PORTS[parts.scheme]
        if not (parts.hostname and parts.username) or parts.path.strip("/") or parts.query:
            raise ValueError
    except (ValueError, KeyError):
        raise UsageError(f"{address} is not a mailbox's address; write imaps://USER@HOST") from None
    server = _Server(parts.scheme, parts.hostname, port, parts.netloc.rpartition("@")[2], settings)
    user = unquote(parts.username)
    if "*" not in user:
        return [ImapMailbox(server, user, address)]
    if not settings.users_file:
        raise UsageError(
            f"{address} needs a list of accounts; save what `doveadm user '*'` prints, and name "
            "that file in folders.imap.users_file"
        )
    listed = dict.fromkeys(_text(settings.users_file).split())
    users = [name for name in listed if fnmatchcase(name, user)]
    if not users:
        raise UsageError(f"no account in {settings.users_file} matches {user}")
    return [
        ImapMailbox(server, name, f"{server.scheme}://{quote(name, '@+')}@{server.where}")
        for name in users
    ]


def _password(settings: Imap, login: str) -> str:
    path = settings.password_file
    if path is None:
        if password := os.environ.get(PASSWORD_VARIABLE):
            return password
        raise UsageError(
            f"there is no IMAP password for {login}; put it in a private file and name that in "
            f"folders.imap.password_file, or set {PASSWORD_VARIABLE}"
        )
    path = path / login.replace("/", "_") if os.path.isdir(path) else path
    password = _text(path).strip("\r\n")
    if path.stat().st_mode & stat.S_IROTH:
        raise UsageError(f"anyone may read the password in {path}; run `chmod o-r` on it")
    if not password or "\n" in password:
        raise UsageError(f"{path} must hold one line: the password")
    return password


def _text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"{path} is not UTF-8 text; save it as that") from None


def _cause(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error)[:200]


def _is_loopback(client: Any) -> bool:
    return ipaddress.ip_address(client.socket().getpeername()[0]).is_loopback


def _hang_up(client: Any) -> None:
    with suppress(OSError):
        client.shutdown()


class ImapMailbox:
    def __init__(self, server: _Server, user: str, name: str) -> None:
        self.name = name
        self._server, self._user = server, user
        self._client: Any = None
        self._examined: tuple[bytes, int] | None = None  # a folder, and its UIDVALIDITY

    def folders(self, known: Mapping[bytes, Folder]) -> list[Folder]:
        try:
            found = []
            for folder in self._retried(self._listed):
                before = known.get(folder.place)
                copies = {copy.place: copy for copy in before.copies} if before else {}
                if self._retried(partial(self._fill, folder, before, copies)):
                    found.append(folder)
                elif before:
                    found.append(before)
            return found
        finally:
            self._close()

    def fetch(
        self, wanted: Iterable[tuple[Folder, Sequence[Copy]]]
    ) -> Iterator[tuple[Copy, CleanMessage | str]]:
        try:
            for folder, copies in wanted:
                for start in range(0, len(copies), _MESSAGES_AT_ONCE):
                    batch = copies[start : start + _MESSAGES_AT_ONCE]
                    for copy, data in self._retried(partial(self._bodies, folder, batch)):
                        try:
                            yield copy, clean(data)
                        except Unusable as reason:
                            yield copy, str(reason)
        finally:
            self._close()

    def try_login(self) -> None:
        try:
            self._retried(self._listed)
        finally:
            self._close()

    def path(self, folder: Folder, copy: Copy) -> bytes:
        """As RFC 5092 writes it."""
        return os.fsencode(f"{self.name.rstrip('/')}/{quote(folder.place)}") + copy.place

    def _retried(self, step: Callable[[], Answer]) -> Answer:
        """Each step can be repeated on a new connection."""
        for _ in range(_TRIES):
            try:
                if self._client is None:
                    self._log_in()
                return step()
            except (OSError, imaplib.IMAP4.error) as error:
                cause = _cause(error)
                self._close(politely=False)
        raise Unreachable(f"lost the connection to {self.name} ({cause}); try again later")

    def _log_in(self) -> None:
        master = self._server.settings.master_user
        password = _password(self._server.settings, master or self._user)
        client = self._client = self._server.connect()
        try:
            if master:
                client.plain_login(master, password, self._user)
            elif client.has_capability("AUTH=PLAIN") or not (password + self._user).isascii():
                client.plain_login(self._user, password)
            else:
                client.login(self._user, password)
        except imaplib.IMAP4.error as error:
            if any(isinstance(each, imaplib.IMAP4.abort) for each in (error, error.__context__)):
                raise imaplib.IMAP4.abort("at login") from None
            # Not the server's words, which could repeat the password.
            as_master = f" as {master}" if master else ""
            raise Unreachable(
                f"the login to {self.name}{as_master} was refused; check the name and the password"
            ) from None

    def _close(self, *, politely: bool = True) -> None:
        client, self._client, self._examined = self._client, None, None
        if client is not None:
            if politely:
                with suppress(OSError, imaplib.IMAP4.error):
                    client.logout()
            _hang_up(client)

    def _listed(self) -> list[Folder]:
        client = self._client
        _, *others = client.namespace() if client.has_capability("NAMESPACE") else [None]
        shared = tuple(_bytes(prefix) for kind in others for prefix, _ in kind or () if prefix)
        listing = [
            ({flag.lower() for flag in flags}, separator or b"/", _bytes(name))
            for flags, separator, name in client.list_folders()
        ]
        marked = {
            name: _SPECIAL_USE[flag]
            for flags, _, name in listing
            for flag in flags & {*_SPECIAL_USE}
        }
        # Gmail's archive is \All. Elsewhere that is a view, which may show Junk and Trash too.
        views = _NO_MAIL_OF_ITS_OWN - ({b"\\all"} if client.has_capability("X-GM-EXT-1") else set())
        folders = []
        for flags, separator, name in listing:
            names = name.split(separator)
            above = (separator.join(names[: depth + 1]) for depth in range(len(names)))
            by_name = role_of(map(os.fsdecode, names))
            role = marked.get(name) or max(by_name, *(marked.get(a, by_name) for a in above))
            if not (role is Role.TRASH or flags & views or name.startswith(shared)):
                folders.append(Folder(name, b"/".join(names), role, "", []))
        return folders

    def _fill(self, folder: Folder, before: Folder | None, known: dict[bytes, Copy]) -> bool:
        """False where the server will not show the folder. `known` outlasts a lost connection."""
        client = self._client
        try:
            if client.has_capability("CONDSTORE"):  # so it counts changes of flags too
                asked = ["UIDVALIDITY", "UIDNEXT", "MESSAGES", "HIGHESTMODSEQ"]
                status = client.folder_status(folder.place, asked)
                folder.stamp = str(sorted(status.items())) if status.get(b"HIGHESTMODSEQ") else ""
            if before and folder.stamp and folder.stamp == before.stamp:
                folder.copies = before.copies
                return True
            validity = self._examine(folder)
        except imaplib.IMAP4.abort:
            raise
        except imaplib.IMAP4.error:
            return False
        marks = {
            uid: marks_of(map(os.fsdecode, map(_bytes, data.get(b"FLAGS", ()))))
            for uid, data in self._fetched(client.search("ALL"), ["FLAGS"])
        }
        new = [uid for uid in marks if _place(validity, uid) not in known]
        asked = ["INTERNALDATE", f"BODY.PEEK[HEADER]<0.{HEADER_BYTES_READ}>"]
        for uid, data in self._fetched(new, asked):
            if header := _content(data):
                facts, stored = facts_in(header_of(header)), data.get(b"INTERNALDATE")
                arrived = facts.received or (int(stored.timestamp()) if stored else 0)
                known[_place(validity, uid)] = Copy(_place(validity, uid), facts, 0, arrived)
        folder.copies = [
            Copy(copy.place, copy.facts, marks[uid], copy.arrived)
            for uid in sorted(marks)
            if (copy := known.get(_place(validity, uid)))
        ]
        return True

    def _examine(self, folder: Folder) -> int:
        if not self._examined or self._examined[0] != folder.place:
            self._examined = None
            answer = self._client.select_folder(folder.place, readonly=True)
            self._examined = (folder.place, answer.get(b"UIDVALIDITY", 0))
        return self._examined[1]

    def _fetched(self, uids: Sequence[int], asked: list[str]) -> Iterator[tuple[int, Any]]:
        for start in range(0, len(uids), _HEADERS_AT_ONCE):
            yield from self._client.fetch(uids[start : start + _HEADERS_AT_ONCE], asked).items()

    def _bodies(self, folder: Folder, copies: Sequence[Copy]) -> list[tuple[Copy, bytes]]:
        validity = self._examine(folder)
        wanted = {
            uid: copy
            for copy in copies
            if copy.place == _place(validity, uid := int(copy.place.rpartition(b"=")[2]))
        }
        answers = self._fetched(list(wanted), [f"BODY.PEEK[]<0.{MESSAGE_BYTES + 1}>"])
        return [(wanted[uid], body) for uid, data in answers if (body := _content(data))]


def _place(validity: int, uid: int) -> bytes:
    """A UID means nothing once its folder's UIDVALIDITY has changed."""
    return b";UIDVALIDITY=%d/;UID=%d" % (validity, uid)


def _bytes(name: bytes | str | int) -> bytes:
    """The library gives a name such as 2024 as a number."""
    return name if isinstance(name, bytes) else str(name).encode()


def _content(data: Mapping[bytes, Any]) -> bytes | None:
    return next((part for name, part in data.items() if name.startswith(b"BODY[")), None)
