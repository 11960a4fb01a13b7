"""The frozen data that passes between the stages. It needs no heavy library."""

import hashlib
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum, StrEnum
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, NewType

from spamtune.errors import UsageError

# --- Labelled mail.


class Label(StrEnum):
    HAM = "ham"
    SPAM = "spam"


class Basis(IntEnum):
    """What a label rests on."""

    SORTED = 0  # a person put it in a folder of ham or of spam
    CONFIRMED = 1  # it lies in a user's mailbox, and a person answered it, moved it or decided
    PLACED = 2  # it lies in a user's mailbox: sure if against the filter's verdict, else weak


@dataclass(frozen=True, slots=True)
class Mail:
    """One distinct labelled message. Its cleaned bytes are in the store, under `key`."""

    key: str  # hex digest of the content
    label: Label
    path: str  # where it was last seen; `path.offset` inside an mbox
    mailbox: str  # the folder or mailbox that held it
    received: int | None  # delivery, in seconds since 1970
    labelled: float  # when it got this label
    sender: str  # opaque: equal for mail from one list, or else one sender's domain
    sketch: bytes  # near-duplicates have similar sketches
    basis: Basis = Basis.SORTED
    flagged: bool | None = None  # the filter's verdict at delivery, where a record shows it
    weight: float = 1.0  # how many messages it stands for, where mail was sampled


# --- The mail or logs that a command was given.

Location = NewType("Location", str)  # of a mailbox: a path or glob, or an IMAP address


def is_address(location: str) -> bool:
    return bool(re.match(r"[a-zA-Z]\w+://", location))


@dataclass(frozen=True)
class Inputs:
    """All empty means the site's own labelled mail."""

    ham: tuple[Path, ...] = ()
    spam: tuple[Path, ...] = ()
    ham_logs: tuple[Path, ...] = ()
    spam_logs: tuple[Path, ...] = ()
    mailboxes: tuple[Location, ...] = ()
    fair_sample: bool = False  # kept with the mail or logs that it was said of

    def __post_init__(self) -> None:
        if self.has_mail and self.has_logs:
            raise UsageError(
                "give mail (--mailbox, --ham, --spam) or logs (--ham-log, --spam-log), not both"
            )

    @property
    def has_mail(self) -> bool:
        return bool(self.ham or self.spam or self.mailboxes)

    @property
    def has_logs(self) -> bool:
        return bool(self.ham_logs or self.spam_logs)


# --- The result of reading the mail folders.

MESSAGE_BYTES = 40_000_000  # no larger message is read or stored


class Skipped(NamedTuple):
    path: str
    reason: str


class Conflict(NamedTuple):
    key: str
    ham_path: str
    spam_path: str


@dataclass(frozen=True)
class Intake:
    mail: list[Mail]  # by delivery time, then by key
    fingerprint: str  # of the keys and their labels
    changed: bool  # since the last intake of these folders, by any process
    skipped: list[Skipped]
    conflicts: list[Conflict]
    notes: list[str]  # skips, conflicts and missing folders, in words for the admin


# --- SpamAssassin's resolved configuration.

Scores = tuple[float, float, float, float]  # one for each score set

NETWORK_BIT = 1
BAYES_BIT = 2

# Plug-ins that bring their own score for each message.
DYNAMIC_RULES = frozenset({"AWL", "TXREP", "SHORTCIRCUIT"})
OUT_OF_REACH = 50.0  # points: tuned scores do not add up to a change of such a verdict


@dataclass(frozen=True, slots=True)
class Rule:
    name: str
    kind: str  # the directive: header, body, rawbody, full, uri, mimeheader, meta, askdns, ...
    definition: str  # what follows the name, such as `Subject =~ /x/i` or `eval:f('1')`
    scores: Scores
    tflags: frozenset[str] = frozenset()  # as written, without what a meta inherits
    depends_on: tuple[str, ...] = ()  # the names that a meta mentions
    description: str = ""
    defined_in: str = ""
    scored_in: str = ""  # the file with the winning score line, if any
    priority: int = 0
    shortcircuit: str = ""  # on, spam or ham, where a hit ends the scan

    @property
    def is_subrule(self) -> bool:
        return self.name.startswith("__")


@dataclass(frozen=True)
class OwnConfig:
    """What the site's own files say, apart from spamtune's block."""

    rules: frozenset[str] = frozenset()  # that they define
    # The values on their lines above the block, for each rule and "required_score".
    scores: Mapping[str, str] = field(default_factory=dict)
    in_local_cf: frozenset[str] = frozenset()  # of those, the ones there or in the block's file
    edited: frozenset[str] = frozenset()  # of those, the ones changed after an apply
    decisive: frozenset[str] = frozenset()  # rules that they give `required_score` or more


@dataclass(frozen=True)
class RuleSet:
    rules: Mapping[str, Rule]
    required_score: float
    fingerprint: str  # changes with any rule, score or setting that bears on a total
    version: str = ""  # SpamAssassin's
    # Resolved values under SpamAssassin's own names: use_bayes, bayes_auto_learn, ...
    settings: Mapping[str, str] = field(default_factory=dict)
    # Rules, and "required_score", that the admin set below spamtune's block or after an apply.
    held: frozenset[str] = frozenset()
    own: OwnConfig = OwnConfig()

    @cached_property
    def short_circuits(self) -> tuple[Rule, ...]:
        return tuple(rule for rule in self.rules.values() if rule.shortcircuit)

    @cached_property
    def exempting(self) -> tuple[str, ...]:
        """Mail that hits one of these is exempt from tuning, which could else outweigh them."""
        rules = (self.rules[name] for name in sorted(self.own.decisive))
        return tuple(r.name for r in rules if max(r.scores) < OUT_OF_REACH and not r.shortcircuit)

    def with_dependents(self, names: Iterable[str]) -> frozenset[str]:
        """`names`, and every meta that rests on one of them at any depth."""
        found = set(names)
        pending = list(found)
        while pending:
            fresh = self._users.get(pending.pop(), set()) - found
            found |= fresh
            pending.extend(fresh)
        return frozenset(found)

    @cached_property
    def network_rules(self) -> frozenset[str]:
        """The rules that a local rescan cannot judge."""
        return self.with_dependents(n for n, rule in self.rules.items() if "net" in rule.tflags)

    @cached_property
    def _users(self) -> dict[str, set[str]]:
        users: dict[str, set[str]] = {}
        for rule in self.rules.values():
            for name in rule.depends_on:
                users.setdefault(name, set()).add(rule.name)
        return users


# --- What running rules over one message gives.

TOKEN_BYTES = 5


def token_hash(token: bytes) -> bytes:
    """How a Bayes database names a token."""
    return hashlib.sha1(token).digest()[-TOKEN_BYTES:]


@dataclass(frozen=True, slots=True)
class BayesTokens:
    hashes: bytes  # distinct, TOKEN_BYTES each, in any order
    learned_as: bytes  # the id that SpamAssassin makes up for it and files it under
    message_id: bytes  # without its angle brackets; older databases filed it under this
    ignored: bool  # by bayes_ignore_from or bayes_ignore_to, so that no Bayes rule hits


@dataclass(frozen=True, slots=True)
class Scanned:
    hits: Mapping[str, int]  # how often each rule hit; a rule that did not is left out
    tokens: BayesTokens | None = None
    unknown: frozenset[str] = frozenset()  # rules that the engine could not evaluate


@dataclass(frozen=True, slots=True)
class Failed:
    """Nothing is known about the message, which is not to say that nothing hit."""

    reason: str


# --- What spamtune changes in a configuration: names and numbers only.

GENERATED_PREFIX = "SPAMTUNE_"
SCORE_DECIMALS = 3
SMALLEST_SCORE = 0.001  # zero would switch a rule off
SCORE_LIMIT = 6.0  # no tuned score is larger in either direction; larger ones are policy
_LONGEST_NAME = 40  # lint warns of longer ones


def generated_name(source: str, prefix: str = GENERATED_PREFIX, digits: int = 4) -> str:
    """A name of ours for a rule that rests on `source`. The digest tells shortened names apart."""
    digest = hashlib.sha256(source.encode()).hexdigest()[:digits].upper()
    stem = prefix + source.strip("_").upper()
    return f"{stem[: _LONGEST_NAME - digits - 1]}_{digest}"


class GeneratedRule:
    """A rule that spamtune makes up: a BayesBand, a SubruleMeta or a Tally."""

    __slots__ = ()
    terms: tuple[str, ...]  # the sub-rules that it rests on

    @property
    def name(self) -> str:
        raise NotImplementedError


@dataclass(frozen=True, slots=True)
class BayesBand(GeneratedRule):
    """Hits once where `low < probability <= high`. The edges have at most six decimals."""

    low: float
    high: float
    terms = ()

    @property
    def name(self) -> str:
        low, high = (f"{round(edge * 1e6):07d}" for edge in (self.low, self.high))
        return f"{GENERATED_PREFIX}BAYES_{low}_{high}"


@dataclass(frozen=True, slots=True)
class SubruleMeta(GeneratedRule):
    """Gives points to one sub-rule, a sign of spam. It falls silent if an update removes that."""

    terms: tuple[str]

    @property
    def name(self) -> str:
        return generated_name(self.terms[0])


@dataclass(frozen=True, slots=True)
class Tally(GeneratedRule):
    """Hits once where the weights of the terms that hit add up to `least`.

    A few tallies over the same terms score many signs of good mail, yet cap what all of them
    can earn together. Weights are positive, so a term that is gone only makes it hit less.
    """

    terms: tuple[str, ...]
    weights: tuple[int, ...]
    least: int

    @property
    def name(self) -> str:
        digest = hashlib.sha256(repr((self.terms, self.weights)).encode()).hexdigest()[:6].upper()
        return f"{GENERATED_PREFIX}GOOD_SIGNS_{self.least}_{digest}"


@dataclass(frozen=True)
class Tuning:
    """The difference from the stock scores. `scores` also holds each generated rule's, by name."""

    required_score: float
    scores: Mapping[str, Scores] = field(default_factory=dict)
    generated: tuple[GeneratedRule, ...] = ()
    # The exempting rules of a block that was read back. None is those of the stock rules.
    exempt: tuple[str, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class SiteRules:
    stock_rules: RuleSet  # everything but spamtune's block: the "stock" scores
    live: Tuning  # what the block adds, as it is in force
    written_over: Mapping[str, Scores] = field(default_factory=dict)  # the stock scores back then

    @classmethod
    def untuned(cls, stock_rules: RuleSet) -> "SiteRules":
        return cls(stock_rules, Tuning(stock_rules.required_score))


@dataclass(frozen=True)
class Proposal:
    tuning: Tuning  # the whole new block
    fingerprint: str  # of the stock rules that it was fitted to
    score_sets: tuple[int, ...]  # the sets that it was proven on
    created: int
    # Messages that production's Bayes must have learned for the scores to hold.
    teach: Mapping[str, Label] = field(default_factory=dict)
    is_local_only: bool = False  # see LOCAL_ONLY


LOCAL_ONLY = (
    "These scores are for local tests only (score set 0). This site seems to run network tests, "
    "so they would change none of its verdicts. To tune the scores in use, run `spamtune init`."
)


# --- What a retune found, whether or not it made a proposal.


@dataclass(frozen=True)
class Errors:
    ham: int  # messages judged
    spam: int
    false_positives: int
    false_negatives: int

    def cost(self, ham_cost: float) -> float:
        return ham_cost * self.false_positives + self.false_negatives


@dataclass(frozen=True)
class Guard:
    name: str
    passed: bool
    detail: str  # a sentence for the admin


@dataclass(frozen=True)
class OperatingPoint:
    """A point of the trade-off front: what `--ham-cost` with this value does on held-out mail."""

    ham_cost: float
    errors: Errors


@dataclass(frozen=True)
class Trial:
    """One score set, judged on held-out mail."""

    score_set: int
    stock: Errors
    live: Errors
    proposed: Errors
    front: tuple[OperatingPoint, ...]
    guards: tuple[Guard, ...]

    @property
    def passed(self) -> bool:
        return all(guard.passed for guard in self.guards)


@dataclass(frozen=True)
class Outcome:
    created: int
    algorithm: str
    ham_cost: float
    ham: int  # labelled messages used
    spam: int
    trials: tuple[Trial, ...]  # the site's score set first
    reason: str | None  # why there is no proposal
    advice: tuple[str, ...] = ()
    options: tuple[str, ...] = ()  # of `tune`, that it would take to search the same way again


# --- How the service, a waiting proposal and the live scores are doing.

_ONE_SIDED_95 = 1.645


@dataclass(frozen=True)
class Shadow:
    """What the proposal would have done to recent live traffic."""

    proposal_created: int
    latest_scan: int  # seconds since 1970
    scans: int
    flagged: int  # by the live scores
    newly_flagged: int
    newly_delivered: int


@dataclass(frozen=True)
class Agreement:
    """How spamtune's predictions match the scans since the configuration last changed."""

    fingerprint: str  # of the stock rules
    rules_since: float  # when those last changed
    since: float  # when any of the configuration did
    scans: int
    agreeing: int  # in total and threshold
    score_sets: dict[int, float]  # the share of the traffic in each
    differences: tuple[str, ...] = ()  # sentences: what differs, why, and how to mend it
    refusal: str | None = None  # the one that forbids a proposal

    @property
    def summary(self) -> str:
        sets = " and ".join(f"{each} ({share:.0%})" for each, share in self.score_sets.items())
        return (
            f"Total and threshold were as predicted in {self.agreeing:,} of the last "
            f"{self.scans:,} scans. The score set is {sets}."
        )

    def for_score_set(self, wanted: int | str) -> "Agreement":
        """Also hold the `score_set` setting against the traffic. Teaching may yet add Bayes."""
        if isinstance(wanted, str) or not self.score_sets:
            return self
        if not self.score_sets.keys().isdisjoint({wanted, wanted & ~BAYES_BIT}):
            return self
        used = " and ".join(map(str, sorted(self.score_sets)))
        wrong = f"Mail is scanned in score set {used}, not {wanted}; set score_set to auto."
        return replace(self, differences=(wrong, *self.differences), refusal=wrong)


@dataclass(frozen=True)
class Drift:
    """The live scores and the ones before them, on mail labelled since an apply."""

    entry: int  # that apply's number in the history
    live: Errors
    previous: Errors
    # Where only one of the two is wrong. Near-duplicates count once.
    only_live: Errors
    only_previous: Errors

    def shows_harm(self, ham_cost: float) -> bool:
        """Whether the live scores cost more, beyond chance and by two good messages' worth."""
        excess = self.only_live.cost(ham_cost) - self.only_previous.cost(ham_cost)
        variance = self.only_live.cost(ham_cost**2) + self.only_previous.cost(ham_cost**2)
        return excess > _ONE_SIDED_95 * math.sqrt(variance) and excess >= 2 * ham_cost


@dataclass(frozen=True)
class DaemonState:
    """What the daemon last knew. It outlives the daemon, so that a restart picks up its work."""

    tuned: str = ""  # a digest of what the last finished retune started from
    is_retuning: bool = False
    next_retune: int | None = None  # seconds since 1970; None with nothing to do
    retune_failure: str | None = None
    survey_failure: str | None = None
    notes: tuple[str, ...] = ()
    fingerprint: str = ""  # of the stock rules at the last survey

    @property
    def activity(self) -> str:
        if self.is_retuning:
            return "retuning"
        if self.survey_failure:
            return f"cannot look at the folders: {self.survey_failure}"
        if self.retune_failure:
            return f"the last retune failed: {self.retune_failure}"
        return "watching" if self.next_retune is None else "waiting to retune"


RULES_MATCHING = re.compile(r"\brules_matching\(\s*([\w*?]+)\s*\)", re.ASCII)


def tflag_value(rule: Rule, name: str) -> str | None:
    values = sorted(flag for flag in rule.tflags if flag.startswith(f"{name}="))
    return values[0].partition("=")[2] if values else None


def hit_limit(rule: Rule) -> int | None:
    """How often the rule can hit one message; None for no limit."""
    if "multiple" not in rule.tflags or rule.kind == "meta":
        return 1
    limit = tflag_value(rule, "maxhits") or ""
    return int(limit) if limit.isascii() and limit.isdigit() else None


def expanded_meta(rule: Rule) -> str:
    """A meta's expression, with a sum in place of each `rules_matching`."""

    def total(call: re.Match[str]) -> str:
        return f"({' + '.join(n for n in rule.depends_on if fnmatchcase(n, call[1])) or 0})"

    return RULES_MATCHING.sub(total, rule.definition)
