"""Folders of mail: what each is for, and the files in them."""

import glob
import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from spamtune.mail.formats import MARKED_DELETED, start_of
from spamtune.mail.parsing import Unusable, split_message
from spamtune.mail.verdicts import claim_in
from spamtune.model import Label, Skipped

# --- Tell what a folder is for, by the names that mail programs give it and by what it holds.


class Role(IntEnum):
    """Of a folder and those that it lies in, the later role in this list counts."""

    KEPT = 0
    INBOX = 1
    SUSPECT = 2  # it may be Junk, so it is never ham
    JUNK = 3
    OWN = 4  # sent mail, drafts, notes: nothing that was delivered
    TRASH = 5


def _plain(name: str) -> str:
    """Without case, accents or punctuation, which differ between programs."""
    letters = unicodedata.normalize("NFKD", name.casefold().replace("\u0131", "i"))
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(re.split(r"[-\s_.!'\u2019()\[\]]+", bare)).strip()


_NAMES = {
    Role.INBOX: "inbox, maildir, posteingang, boîte de réception, bandeja de entrada",
    Role.SUSPECT: "werbung, reklama, infected items, virus, viruses, blocked, suspicious",
    Role.JUNK: """spam, spams, junk, junk mail, junkmail, junk email, junk e-mail, bulk, bulk mail,
        quarantine, caughtspam, spambox, spam mail, spam folder, probably spam, spamverdacht,
        unerwünscht, quarantäne, courrier indésirable, courriers indésirables, indésirable,
        indésirables, pourriel, pourriels, posta indesiderata, indesiderata, correo no deseado,
        no deseado, no deseados, correo basura, correu brossa, correu no desitjat,
        lixo eletrônico, lixo electrónico, e-mail de lixo, correio não solicitado,
        ongewenste e-mail, ongewenste mail, ongewenst, ongewenste berichten, skräppost, søppelpost,
        uønsket post, uønsket mail, uønsket e-post, uønsket, roskaposti, ruslpóstur, rämpspost,
        wiadomości-śmieci, niechciane, nevyžádaná pošta, nevyžádané, levélszemét, kéretlen,
        e-mail nedorit, mesaje nesolicitate, neželjena pošta, neželena pošta, bezvrijedna e-pošta,
        nevēlamais e-pasts, mēstules, šlamštas, brukalas, спам, нежелательная почта, небажана пошта,
        нежелана поща, ανεπιθύμητα, ανεπιθύμητη αλληλογραφία, gereksiz, gereksiz e-posta,
        istenmeyen, istenmeyen e-posta, önemsiz, önemsiz e-posta, דואר זבל, ספאם,
        البريد العشوائي, بريد عشوائي, البريد الإلكتروني غير الهام, غير هام, هرزنامه, स्पैम, जंक,
        อีเมลขยะ, จดหมายขยะ, สแปม, thư rác, email sampah, 迷惑メール, 스팸, 스팸함, 스팸메일함,
        스팸편지함, 정크 메일, 垃圾邮件, 垃圾郵件, 垃圾信件""",
    Role.OWN: """sent, sent items, sent messages, sent mail, sentmail, draft, drafts, templates,
        outbox, unsent messages, postponed, postponed-msgs, scheduled, notes, calendar, contacts,
        tasks, journal, chats, conversation history, sync issues, rss feeds, gesendet, gesendete,
        gesendete elemente, gesendete objekte, gesendete nachrichten, entwurf, entwürfe, vorlagen,
        postausgang, notizen, envoyés, éléments envoyés, messages envoyés, objets envoyés,
        brouillons, modèles, boîte d'envoi, enviados, enviadas, elementos enviados, itens enviados,
        mensajes enviados, borradores, plantillas, bandeja de salida, notas, rascunhos,
        caixa de saída, enviats, esborranys, posta inviata, inviata, inviati, bozze, modelli,
        posta in uscita, verzonden, verzonden items, verzonden berichten, concepten, sjablonen,
        postvak uit, notities, skickat, skickade, skickade meddelanden, utkast, utkorg, sendt,
        sendt post, sendte elementer, kladder, udbakke, lähetetyt, luonnokset, saadetud, mustandid,
        wysłane, elementy wysłane, robocze, kopie robocze, wersje robocze, szkice, odeslané,
        odeslaná pošta, odoslané, odoslaná pošta, koncepty, elküldött, elküldött elemek,
        piszkozatok, trimise, elemente trimise, ciorne, poslano, poslane stavke, skice, osnutki,
        отправленные, исходящие, черновики, шаблоны, заметки, надіслані, чернетки, изпратени,
        чернови, απεσταλμένα, πρόχειρα, gönderilmiş öğeler, gönderilenler, gönderilen, giden,
        taslaklar, פריטים שנשלחו, נשלח, טיוטות, العناصر المرسلة, المرسل, المسودات, مسودات,
        đã gửi, thư đã gửi, thư nháp, terkirim, draf, รายการที่ส่ง, 送信済み, 送信済みアイテム,
        送信済みメール, 送信済みトレイ, 送信トレイ, 下書き, 보낸 편지함, 보낸편지함, 보낸메일함,
        임시 보관함, 임시보관함, 已发送, 已发送邮件, 已发邮件, 发件箱, 草稿, 草稿箱, 寄件備份""",
    Role.TRASH: """trash, trashes, bin, recycle bin, wastebasket, deleted, deleted items,
        deleted messages, deleted mail, expunged, papierkorb, gelöscht, gelöschte, mülleimer,
        gelöschte elemente, gelöschte objekte, gelöschte nachrichten, corbeille, éléments supprimés,
        messages supprimés, papelera, elementos eliminados, eliminados, paperera, cestino,
        posta eliminata, prullenbak, prullenmand, verwijderde items, verwijderde berichten, lixeira,
        lixo, reciclagem, itens excluídos, itens eliminados, papperskorg, papperskorgen, borttaget,
        borttagna objekt, papirkurv, slettet post, slettede elementer, roskakori, poistetut,
        prügikast, kosz, elementy usunięte, koš, odstraněná pošta, odstránené položky, kuka, lomtár,
        törölt elemek, coș de gunoi, elemente șterse, smeće, smeti, izbrisane stavke, šiukšlinė,
        miskaste, корзина, удаленные, кошик, видалені, кошче, изтрити, κάδος, κάδος απορριμμάτων,
        απορρίμματα, διαγραμμένα, çöp, çöp kutusu, silinmiş öğeler, אשפה, פריטים שנמחקו,
        المهملات, سلة المهملات, العناصر المحذوفة, ถังขยะ, thùng rác, sampah, ゴミ箱, ごみ箱,
        削除済みアイテム, 휴지통, 지운 편지함, 已删除, 已删除邮件, 废件箱, 垃圾箱,
        垃圾桶, 刪除的郵件""",
}
_ROLES = {_plain(name): role for role, names in _NAMES.items() for name in names.split(",")}
_YEAR = re.compile(r"(?: (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))? ?\d{4}(?: \d\d)?$")
_HINT_OF_JUNK = re.compile(
    r"spam(?!assassin|tune)|\bjunk|спам|quarant|phish|indesi|no desead|ongewenst|unerwunscht"
    r"|迷惑|垃圾"
)
_NOT_JUNK = re.compile(r"\b(?:ham|false positives?|(?:not?|non|kein|pas|geen|не) ?(?:spam|junk))\b")
_CONTAINER_SUFFIX = re.compile(r"(?:\.(?:mbox|mbx|sbd|gz|bz2|xz|zst))+$")
_DOTTED = re.compile(r"(?:INBOX|\[[\w ]+\])?\.")


def names_in(file_name: str) -> list[str]:
    """The folders that a file's name spells: several in Maildir++'s `.Lists.Tea`."""
    name = _CONTAINER_SUFFIX.sub("", file_name)
    return name.strip(".").split(".") if _DOTTED.match(name) else [name]


def role_of(names: Iterable[str]) -> Role:
    """By a folder's name, and those of the folders above it, outermost first."""
    plain = list(map(_decoded, names)) or ["inbox"]
    role = max(map(_role_of_one, plain))
    if role is Role.JUNK and _NOT_JUNK.search(plain[-1]):
        return Role.SUSPECT
    return _role_of_one(plain[-1]) if role is Role.INBOX else role


def says_not_junk(name: str) -> bool:
    """Such a folder is expected to hold what the filter flagged."""
    return bool(_NOT_JUNK.search(_decoded(name)))


@lru_cache(1024)
def _decoded(name: str) -> str:
    if re.search(r"&[\w+,]*-", name):
        from imapclient import imap_utf7

        with suppress(ValueError):
            name = imap_utf7.decode(name.encode("ascii"))
    return _plain(name)


def _role_of_one(name: str) -> Role:
    role = _ROLES.get(_YEAR.sub("", name))
    if role is not None:
        return role
    return Role.SUSPECT if _HINT_OF_JUNK.search(name) and not _NOT_JUNK.search(name) else Role.KEPT


_FEWEST_TO_JUDGE_BY = 5
_SUSPECT_SHARE = 0.25  # far more than a filter flags of good mail


def role_by_content(messages: int, flagged: int, own: int) -> Role:
    """For a folder whose name says nothing. `own` counts mail that its owner wrote."""
    if 2 * own > messages:
        return Role.OWN
    if flagged < _FEWEST_TO_JUDGE_BY or flagged < _SUSPECT_SHARE * messages:
        return Role.KEPT
    return Role.JUNK if 2 * flagged > messages else Role.SUSPECT


# --- Find the files that may hold mail: in directories, Maildirs and MH folders, and by globs.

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
