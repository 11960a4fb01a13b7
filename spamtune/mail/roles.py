"""Tell what a folder is for, by the names that mail programs give it and by what it holds."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache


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
