"""Read labels from where the mail of one mailbox lies, and from what was done with it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

from spamtune.mail import index
from spamtune.mail.folders import Role, role_by_content, says_not_junk
from spamtune.mail.index import Copy, Folder, History, Index, Mailbox
from spamtune.mail.verdicts import Trust
from spamtune.model import Basis, Label

# A mail program that filters marks all it sees; a person marks the odd mistake.
_LATEST_MESSAGES, _SHARE_MARKED_BY_HAND, _FEWEST_MARKED_BY_A_FILTER = 200, 0.2, 5

FRESH = "too new for the user to have seen"
UNPROVEN = "flagged as spam but outside Junk, with no sign that a person rescued them"
CONTRARY = "both in Junk and elsewhere, or with a junk mark that contradicts their folder"
UNDELIVERED = "with no Received header or other sign of delivery"
UNSURE = "in folders that could hold either spam or good mail"


class Clock(NamedTuple):
    now: float
    store: float  # see filings.store_clock
    last: float  # the same, at the last intake
    fresh_seconds: float
    kept_seconds: float


@dataclass(slots=True)
class Placed:
    """A message with a label."""

    identity: str
    history: History
    path: bytes
    arrived: int
    basis: Basis
    flagged: bool | None
    lies: tuple[Folder, Copy] | None  # unless it was deleted

    @property
    def is_corrected(self) -> bool:
        return self.history.was_moved or self.flagged == (self.history.label is Label.HAM)


class _Lying(NamedTuple):
    folder: Folder
    copy: Copy
    role: Role
    flagged: bool | None


class Placement:
    """One reading of one mailbox. It brings the index's histories up to date."""

    def __init__(self, mailbox: Mailbox, held: Index, trust: Trust, clock: Clock) -> None:
        self.mailbox, self.index, self._clock = mailbox, held, clock
        self.left_out: Counter[str] = Counter()
        self.moved_keys: list[str] = []
        self._guessed_junk: bytes | None = None
        lying = self._with_roles_by_content(list(_lying(held, trust)))
        self._learn_habits(lying)
        copies: dict[str, list[_Lying]] = {}
        for each in lying:
            copies.setdefault(each.copy.facts.identity, []).append(each)
        self.mail = [placed for found in copies.values() if (placed := self._placed(found))]
        self.mail += self._deleted_spam(held.histories.keys() - copies.keys())

    def withdraw_deleted(self, identities: set[str]) -> None:
        """These were not deleted from Junk, but moved."""
        moved = {each.identity for each in self.mail if not each.lies} & identities
        self.mail = [each for each in self.mail if each.identity not in moved]
        for identity in moved:
            del self.index.histories[identity]

    def _with_roles_by_content(self, lying: list[_Lying]) -> list[_Lying]:
        inbox = Counter(each.copy.facts.recipient for each in lying if each.role is Role.INBOX)
        owner = next((address for address, _ in inbox.most_common(2) if address), None)
        named: dict[bytes, list[_Lying]] = {}
        for each in lying:
            if each.role in (Role.KEPT, Role.SUSPECT):
                named.setdefault(each.folder.name, []).append(each)
        all_flagged = sum(bool(each.flagged) for each in lying)
        has_junk = any(each.role is Role.JUNK for each in lying)
        roles = {}
        for name, held in named.items():
            if says_not_junk(name.rpartition(b"/")[2].decode(errors="replace")):
                continue
            facts = [each.copy.facts for each in held]
            # Unproven claims count too: here they can only keep mail from being ham.
            claimed = sum(
                bool(each.copy.marks & index.JUNK or (f.claim and f.claim.flagged))
                for each, f in zip(held, facts, strict=True)
            )
            own = sum(not f.is_delivered or f.author == owner for f in facts)
            role = role_by_content(len(held), claimed, own)
            if role is Role.JUNK:
                # It could be rescued mail, unless it is where most flagged mail goes.
                if has_junk or 2 * claimed <= all_flagged:
                    role = Role.SUSPECT
                else:
                    self._guessed_junk = name
            if role is not Role.KEPT:
                roles[name] = role
        return [
            each._replace(role=roles[each.folder.name])
            if each.folder.name in roles and each.role is not Role.JUNK
            else each
            for each in lying
        ]

    def _learn_habits(self, lying: list[_Lying]) -> None:
        kept = [each for each in lying if each.role <= Role.INBOX]
        filed = sum(bool(each.flagged) for each in lying if each.role is Role.JUNK)
        self._files_spam = filed > sum(bool(each.flagged) for each in kept)
        read = [each.copy.arrived for each in kept if each.copy.marks & index.SEEN]
        self._last_read = max(read, default=None)
        latest = sorted(kept, key=lambda each: each.copy.arrived)[-_LATEST_MESSAGES:]
        marked = sum(bool(each.copy.marks & (index.JUNK | index.NOT_JUNK)) for each in latest)
        self._has_own_filter = marked >= max(
            _FEWEST_MARKED_BY_A_FILTER, _SHARE_MARKED_BY_HAND * len(latest)
        )

    def _placed(self, copies: list[_Lying]) -> Placed | None:
        folder, copy, role, flagged = (
            copies[0] if len(copies) == 1 else max(copies, key=attrgetter("role"))
        )
        identity, marks = copy.facts.identity, 0
        for each in copies:
            marks |= each.copy.marks
        if role is Role.JUNK and any(each.role is not Role.JUNK for each in copies):
            self.left_out[CONTRARY] += 1  # perhaps half way through a move, so its history stays
            return None
        if role in (Role.SUSPECT, Role.OWN) or marks & index.DRAFT or not copy.facts.is_delivered:
            if role is not Role.OWN and not marks & index.DRAFT:
                self.left_out[UNSURE if role is Role.SUSPECT else UNDELIVERED] += 1
            self.index.histories.pop(identity, None)
            return None
        # An export may carry no flags at all.
        is_read = bool(marks & index.SEEN) or self._last_read is None
        by_hand = (
            marks & (index.JUNK | index.NOT_JUNK) if is_read and not self._has_own_filter else 0
        )
        label = Label.SPAM if role is Role.JUNK or by_hand == index.JUNK else Label.HAM
        history = self._history(identity, label, folder.name)
        history.last = None
        if label is Label.HAM:
            is_confirmed = history.was_moved or bool(by_hand or marks & index.VALUED)
            is_contrary = bool(marks & index.JUNK) and not history.was_moved
        else:
            # A mail program's filter moves mail too, while that is new and unread.
            was_new = history.since - copy.arrived < self._clock.fresh_seconds
            is_reported = history.was_moved and (is_read or not was_new)
            is_confirmed = by_hand == index.JUNK or (is_reported and not self._has_own_filter)
            is_contrary = bool(by_hand & index.NOT_JUNK) and not history.was_moved
            is_programs = self._has_own_filter or not is_read or folder.name == self._guessed_junk
            if (is_programs or marks & index.HELD) and not is_confirmed:
                flagged = True
        reason = CONTRARY if is_contrary else None
        if not (reason or is_confirmed):
            if self._is_fresh(copy, marks, label):
                reason = FRESH
            elif label is Label.HAM and flagged and not (self._files_spam and is_read):
                reason = UNPROVEN
        if reason:
            self.left_out[reason] += 1
            return None
        basis, path = (
            Basis.CONFIRMED if is_confirmed else Basis.PLACED,
            self.mailbox.path(folder, copy),
        )
        if label is Label.SPAM:
            history.last = (path, copy.arrived, basis, flagged)
        return Placed(identity, history, path, copy.arrived, basis, flagged, (folder, copy))

    def _history(self, identity: str, label: Label, folder: bytes) -> History:
        history = self.index.histories.get(identity)
        if history is None:
            history = self.index.histories[identity] = History(
                label, folder, self._clock.now, False
            )
        elif history.label is not label:
            history.label, history.since = label, self._clock.now
            history.was_moved = history.folder != folder
            self.moved_keys.append(history.key)
        history.folder, history.gone = folder, None
        return history

    def _is_fresh(self, copy: Copy, marks: int, label: Label) -> bool:
        if marks & index.SEEN:
            return False
        is_away = self._last_read is not None and self._last_read < copy.arrived
        if is_away and marks & index.UNLISTED and label is Label.HAM:
            return True
        return self._clock.now - copy.arrived < self._clock.fresh_seconds

    def _deleted_spam(self, identities: set[str]) -> Iterator[Placed]:
        """Emptying Junk is no change of mind. What was deleted from an inbox may be spam."""
        for identity in sorted(identities):
            history = self.index.histories[identity]
            if history.gone is None:
                history.gone = self._clock.last
            if history.last and self._clock.store - history.gone <= self._clock.kept_seconds:
                path, arrived, basis, flagged = history.last
                yield Placed(identity, history, path, arrived, Basis(basis), flagged, None)
            else:
                del self.index.histories[identity]


def _lying(held: Index, trust: Trust) -> Iterator[_Lying]:
    for folder in held.folders:
        for copy in folder.copies if folder.role is not Role.TRASH else ():
            if not copy.marks & index.DELETED:
                role = Role.JUNK if copy.marks & index.IN_JUNK else folder.role
                flagged = trust.verdict(copy.facts.claim, in_junk=role is Role.JUNK)
                yield _Lying(folder, copy, role, flagged)
