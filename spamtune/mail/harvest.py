"""One pass over users' mailboxes: index them, label their mail, and store a sample of it."""

import hashlib
import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.mail import index, messages
from spamtune.mail.collect import FORGOTTEN, Keeper
from spamtune.mail.filings import Corpus, Filing
from spamtune.mail.folders import Role, expand
from spamtune.mail.index import Copy, Folder, Index, Mailbox, Saved, Unreachable
from spamtune.mail.mailboxes import LocalMailbox, mailbox_around
from spamtune.mail.parsing import Unusable
from spamtune.mail.placement import Clock, Placed, Placement
from spamtune.mail.verdicts import Trust
from spamtune.model import Basis, Label, Skipped, is_address
from spamtune.output import counted, track

# --- How likely each message is to be used, where there is more mail than a tune needs.
# Each message has a fixed lot between 0 and 1, and is used if its chance is above that. So new
# mail displaces only a little of the sample, and one over the chance is an unbiased weight
# (Horvitz and Thompson, 1952).

_MONTH = 30 * 86_400
_MONTHS_TO_HALVE = 6
_LEAST_INTEREST = 1 / 8  # of the oldest mail, beside the newest: this bounds the weights
_SHARE_FOR_CORRECTIONS = 0.4  # at most, of each label
_SHARE_FOR_SMALL_MAILBOXES = 0.25
_FEWEST_OF_A_MAILBOX = 10  # of each label


class Candidate(NamedTuple):
    mailbox: str
    label: Label
    month: int
    is_corrected: bool


def lot(identity: str) -> float:
    return int.from_bytes(hashlib.sha256(identity.encode()).digest()[:6]) / (1 << 48)


def chances(candidates: Sequence[Candidate], size: int) -> dict[Candidate, float]:
    """They add up to `size` over all the candidates, unless every chance is 1."""
    kinds = Counter(candidates)
    if len(candidates) <= size:
        return dict.fromkeys(kinds, 1.0)
    found: dict[Candidate, float] = {}
    taken: dict[Label, float] = {}
    usual = Counter({kind: number for kind, number in kinds.items() if not kind.is_corrected})
    for label in Label:
        corrected = {k: n for k, n in kinds.items() if k.is_corrected and k.label is label}
        room = max(_SHARE_FOR_CORRECTIONS * size, (size - usual.total()) / len(Label))
        found |= _spread(corrected, room, {})
        taken[label] = min(room, sum(corrected.values()))
    left = size - sum(taken.values())
    sizes: Counter[tuple[str, Label]] = Counter()
    for kind, number in usual.items():
        sizes[kind.mailbox, kind.label] += number
    fewest = min(_FEWEST_OF_A_MAILBOX, _SHARE_FOR_SMALL_MAILBOXES * left / max(len(sizes), 1))
    floors = {kind: fewest / sizes[kind.mailbox, kind.label] for kind in usual}
    groups = {label: {k: n for k, n in usual.items() if k.label is label} for label in Label}
    # Each label may have half of the sample, and takes what the other does not need.
    for_ham = max(size / 2 - taken[Label.HAM], left - sum(groups[Label.SPAM].values()))
    for_ham = min(for_ham, sum(groups[Label.HAM].values()))
    found |= _spread(groups[Label.HAM], for_ham, floors)
    found |= _spread(groups[Label.SPAM], left - for_ham, floors)
    return found


def _spread(
    kinds: dict[Candidate, int], room: float, floors: dict[Candidate, float]
) -> dict[Candidate, float]:
    """Chances that fall with age and fill the room."""
    if sum(kinds.values()) <= room:
        return dict.fromkeys(kinds, 1.0)
    newest = max(kind.month for kind in kinds)
    interest = {
        kind: max(0.5 ** ((newest - kind.month) / _MONTHS_TO_HALVE), _LEAST_INTEREST)
        for kind in kinds
    }

    def scaled(scale: float) -> dict[Candidate, float]:
        return {k: min(max(scale * interest[k], floors.get(k, 0)), 1.0) for k in kinds}

    low, high = 0.0, 1 / _LEAST_INTEREST
    for _ in range(24):
        middle = (low + high) / 2
        if sum(chance * kinds[kind] for kind, chance in scaled(middle).items()) > room:
            high = middle
        else:
            low = middle
    return scaled(high)


# --- The pass itself.


class Harvest:
    """Indexes and copies are committed as they come. The caller saves the filings."""

    def __init__(
        self,
        database: sqlite3.Connection,
        config: Config,
        corpus: Corpus,
        clock: Clock,
        *,
        insist: bool,
    ) -> None:
        """With `insist`, a mailbox that is named without a wildcard must be read."""
        self._insist = insist
        self._database, self._config, self._corpus, self._clock = database, config, corpus, clock
        self._saved = index.saved_indexes(database, corpus)
        self._indexes: dict[str, Index] = {}
        self._sources: dict[str, str] = {}
        self._unreachable: set[str] = set()
        self.skipped: list[Skipped] = []
        self.notes: list[str] = []

    def filings(self, sources: Sequence[str]) -> list[Filing]:
        """The sample of the mailboxes that these paths, globs and addresses name."""
        found = {box.name: (box, source) for source in sources for box in self._mailboxes(source)}
        for mailbox, source in track(found.values(), "Reading mailboxes", len(found)):
            self._read(mailbox, source)
        trust = Trust(
            (
                (copy.facts.claim, folder.role is Role.JUNK)
                for held in self._indexes.values()
                for folder in held.folders
                for copy in folder.copies
                if copy.facts.is_delivered
            ),
            self._config.live.trusted_hosts,
        )
        placements = [
            Placement(found[name][0], held, trust, self._clock)
            for name, held in self._indexes.items()
        ]
        # A user's inbox and other folders may be two mailboxes here, as /var/mail/ann and ~/mail.
        kept = {identity for held in self._indexes.values() for identity in held.outside_junk()}
        for placement in placements:
            placement.withdraw_deleted(kept)
        left_out = sum((placement.left_out for placement in placements), Counter[str]())
        self.notes += (f"Left out {counted(n, 'message')}: {why}." for why, n in left_out.items())
        return _merged(self._sampled(placements)) if placements else []

    def rescued(self, missing_spam: Iterable[Filing]) -> list[Filing]:
        """Those that now lie elsewhere in the mailbox whose Junk folder they left."""
        by_folder: dict[bytes, list[Filing]] = {}
        for filing in missing_spam:
            by_folder.setdefault(filing.mailbox, []).append(filing)
        found: list[Filing] = []
        for folder, filings in by_folder.items():
            root = mailbox_around(os.fsdecode(folder))
            if root and root not in self._indexes:
                with suppress(Unreachable):
                    self._refresh(LocalMailbox(root, []), "")
            if root in self._indexes:
                identities = self._indexes[root].outside_junk(but=folder)
                names = {identity[: index.SENT_AS_LENGTH] for identity in identities}
                found += (filing for filing in filings if self._sent_as(filing.key) in names)
        return found

    def drop_unused_indexes(self) -> None:
        index.drop_indexes(self._database, self._corpus, self._saved.keys() - self._indexes.keys())

    def _sent_as(self, key: str) -> str:
        return index.sent_as(index.header_of(messages.read_bytes(self._database, key)))

    def _mailboxes(self, source: str) -> Iterator[Mailbox]:
        if is_address(source):
            from spamtune.mail import imap

            yield from imap.mailboxes(source, self._config.folders.imap)
            return
        paths = [os.path.normpath(path) for path in expand(source)]
        if not paths:  # a disk may be away for a while
            paths = [name for name, saved in self._saved.items() if saved.source == source]
            self.notes += [] if paths else [f"The mailbox {source} does not exist."]
        yield from (LocalMailbox(path, self.skipped) for path in paths)

    def _read(self, mailbox: Mailbox, source: str) -> None:
        self._sources[mailbox.name] = source
        try:
            self._refresh(mailbox, source)
        except Unreachable as error:
            self._failed(mailbox, error)
            saved = self._saved.get(mailbox.name)
            if saved and self._clock.store - saved.reached <= self._clock.kept_seconds:
                self._indexes[mailbox.name] = self._load(mailbox)

    def _load(self, mailbox: Mailbox) -> Index:
        return index.load_index(self._database, self._corpus, mailbox.name)

    def _refresh(self, mailbox: Mailbox, source: str) -> None:
        held = self._load(mailbox)
        before, held.folders = held.folders, mailbox.folders({f.place: f for f in held.folders})
        self._indexes[mailbox.name] = held
        with self._database:
            saved = Saved(source, self._clock.store)
            index.note_reached(self._database, self._corpus, mailbox.name, saved)
            if held.folders != before:
                index.save_index(self._database, self._corpus, mailbox.name, held)

    def _failed(self, mailbox: Mailbox, error: Unreachable) -> None:
        if self._insist and self._sources[mailbox.name] == mailbox.name:
            raise SpamtuneError(str(error)) from None
        self._unreachable.add(mailbox.name)
        note = f"{str(error)[0].upper()}{str(error)[1:]}."
        self.notes += [note] * (note not in self.notes)

    def _sampled(self, placements: list[Placement]) -> Iterator[Filing]:
        database, keeper = self._database, Keeper(self._database)
        decided = messages.decisions(database)
        kinds = [[self._candidate(each, placed) for placed in each.mail] for each in placements]
        population = [kind for of_one in kinds for kind in of_one]
        chance_of = chances(population, self._config.folders.sample_size)
        for placement, of_one in track(
            zip(placements, kinds, strict=True), "Reading mail", len(placements)
        ):
            chosen = []
            for placed, kind in zip(placement.mail, of_one, strict=True):
                chance = 1.0 if placed.history.key in decided else chance_of[kind]
                if chance == 1 or lot(placed.identity) < chance:
                    chosen.append((placed, 1 / chance))
            name = placement.mailbox.name
            with database:
                self._fetch(placement.mailbox, [placed for placed, _ in chosen], keeper)
                messages.drop_decisions(database, placement.moved_keys)
                index.save_index(database, self._corpus, name, placement.index)
            for placed, weight in chosen:
                problem = placed.history.problem
                if problem := FORGOTTEN if placed.history.key in keeper.forgotten else problem:
                    self.skipped.append(Skipped(os.fsdecode(placed.path), problem))
                elif placed.history.key in keeper.known:
                    yield _filing(placed, self._sources[name], name, weight)
        if len(population) > self._config.folders.sample_size:
            self.notes.append(
                f"The mailboxes hold more than {self._config.folders.sample_size:,} messages, so "
                "a sample is used."
            )

    def _candidate(self, placement: Placement, placed: Placed) -> Candidate:
        arrived = min(placed.arrived, self._clock.now)
        month = int(arrived // _MONTH)
        return Candidate(placement.mailbox.name, placed.history.label, month, placed.is_corrected)

    def _fetch(self, mailbox: Mailbox, chosen: list[Placed], keeper: Keeper) -> None:
        wanted: dict[bytes, tuple[Folder, list[Copy]]] = {}
        histories = {placed.identity: placed.history for placed in chosen}
        for placed in chosen:
            if placed.lies and not (placed.history.problem or placed.history.key in keeper.known):
                folder, copy = placed.lies
                wanted.setdefault(folder.place, (folder, []))[1].append(copy)
        if not wanted or mailbox.name in self._unreachable:
            return
        try:
            for copy, message in mailbox.fetch(wanted.values()):
                history = histories[copy.facts.identity]
                try:
                    if isinstance(message, str):
                        raise Unusable(message)
                    keeper.keep(message)
                    history.key = message.key
                except Unusable as reason:
                    history.problem = str(reason)
                keeper.commit_now_and_then()
        except Unreachable as error:
            self._failed(mailbox, error)


def _filing(placed: Placed, source: str, mailbox: str, weight: float) -> Filing:
    history = placed.history
    return Filing(
        key=history.key,
        label=history.label,
        source=os.fsencode(source),
        mailbox=os.fsencode(mailbox),
        path=placed.path,
        inode="",
        ending="",
        copies=1,
        turn=0,
        labelled=history.since,
        gone=history.gone,
        in_use=True,
        basis=placed.basis,
        flagged=placed.flagged,
        weight=weight,
    )


def _merged(filings: Iterable[Filing]) -> list[Filing]:
    """One filing for a message that several users got. Where they differ, a sure label wins."""

    def is_sure(filing: Filing) -> bool:
        return filing.basis == Basis.CONFIRMED or filing.flagged == (filing.label == Label.HAM)

    by_key: dict[str, list[Filing]] = {}
    for filing in filings:
        by_key.setdefault(filing.key, []).append(filing)
    merged = []
    for copies in by_key.values():
        best = list(filter(is_sure, copies)) or copies
        if len({filing.label for filing in best}) == 1:
            merged.append(best[0]._replace(weight=sum(filing.weight for filing in copies)))
    return merged
