"""Scan messages with SpamAssassin, for their hits or for the time that it takes."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.model import BayesTokens, Failed, Scanned, token_hash
from spamtune.spamassassin.helper import (
    ISOLATED,
    Helper,
    HelperError,
    HelperTimeoutError,
    pack,
    rule_directories,
)
from spamtune.spamassassin.resolved import Resolved
from spamtune.spamassassin.site import NO_EDITS, Edits, resolved_from, start_helper

log = logging.getLogger(__name__)


# --- Run chosen rules over messages in a persistent helper, in score set 0 with no side effects.

_PROBE_WORD = b"zymurgist"
PROBE = b"Subject: probe\nMessage-ID: <probe@spamtune.invalid>\n\n" + _PROBE_WORD + b"\n"

_MOST_BYTES = 950_000_000  # of data, for one helper


class RulesChangedError(SpamtuneError):
    """A helper found other rules than those that it was asked to run."""


@dataclass(frozen=True)
class Work:
    signatures: Mapping[str, str]  # the rules to switch on, as they are expected to be
    token_signature: str | None  # None if no Bayes tokens are wanted
    # Shown to every helper first, so that all of them fix a rule's %{TAG} to the same value.
    first_messages: tuple[bytes, ...] = ()
    watched: tuple[tuple[str, str], ...] = ()  # for a reading: each header, after its field's name


class PerlScanner:
    """Starts its helper on the first message, and again whenever one is lost."""

    def __init__(self, config: Config, work: Work) -> None:
        self._config = config
        self._work = work
        self._helper: Helper | None = None
        self._wants_tags = False
        self._has_tags: Helper | None = None  # the helper that has seen the first messages

    def want_tags(self) -> None:
        """Call this before asking about a rule with a %{TAG}. Other rules are spared the time."""
        self._wants_tags = True

    def scan(self, message: bytes) -> Scanned | Failed:
        self.want_tags()
        request = "scan" if self._work.signatures else "tokenize"
        reply = self.ask(request, message, "1" if self._work.token_signature else "")
        if isinstance(reply, Failed):
            return reply
        hits, *tokens = reply
        return Scanned(dict(count_hits(hits)), _tokens(*tokens) if tokens else None)

    def tokens(self, message: bytes) -> BayesTokens | Failed:
        reply = self.ask("tokenize", message)
        return reply if isinstance(reply, Failed) else _tokens(*reply[1:])

    def ask(self, request: str, *fields: str | bytes) -> list[bytes] | Failed:
        """Any request of helper.pl's about one message."""
        # The first death may be no fault of this message's.
        with suppress(_DiedError):
            return self._attempt(request, *fields)
        try:
            return self._attempt(request, *fields)
        except _DiedError as error:
            return Failed(str(error))

    def close(self) -> None:
        if self._helper:
            self._helper.close()
        self._helper = None

    def _attempt(self, request: str, *fields: str | bytes) -> list[bytes] | Failed:
        self._helper = self._helper or self._start()
        if self._wants_tags and self._has_tags is not self._helper:
            self._helper = self._has_tags = self._with_tags(self._helper)
        try:
            return self._helper.ask(request, *fields, seconds=self._config.scan.timeout)
        except HelperError as error:
            self._helper = None
            if isinstance(error, HelperTimeoutError) or "out of memory" in str(error).lower():
                return Failed(str(error))
            raise _DiedError(error) from None

    def _start(self) -> Helper:
        helper = Helper(rule_directories(self._config) | ISOLATED)
        try:
            helper.limit_memory(_MOST_BYTES)
            self._compare_rules(resolved_from(pack(helper.ask("load"))))
            helper.ask("isolate", *self._work.signatures)
            if self._work.token_signature:
                _test_tokenizer(helper)
            helper.ask("compile", PROBE)
            helper.ask("watch", *chain(*self._work.watched))
        except BaseException:
            helper.close()
            raise
        return helper

    def _with_tags(self, helper: Helper) -> Helper:
        first = self._work.first_messages
        for number, message in enumerate(first):
            try:
                helper.ask("fix_tags", message, seconds=self._config.scan.timeout)
            except HelperError:
                others = first[:number] + first[number + 1 :]
                self._work = replace(self._work, first_messages=others)
                return self._with_tags(self._start())
        return helper

    def _compare_rules(self, found: Resolved) -> None:
        differing = [n for n, s in self._work.signatures.items() if found.signatures.get(n) != s]
        if self._work.token_signature not in (None, found.token_signature):
            differing.append("the Bayes settings")
        if differing:
            raise RulesChangedError(
                f"a worker's SpamAssassin configuration differs from the one that the scan began "
                f"with ({min(differing)}, for one); give every machine the same SpamAssassin, "
                f"rules and {self._config.site_dir}, and run again"
            )


class _DiedError(Exception):
    pass


def count_hits(names: bytes) -> Counter[str]:
    return Counter(filter(None, names.decode(errors="replace").split(",")))


def _tokens(hashes: bytes, learned_as: bytes, message_id: bytes, ignored: bytes) -> BayesTokens:
    return BayesTokens(hashes, learned_as, message_id, bool(ignored))


def _test_tokenizer(helper: Helper) -> None:
    """Tokens come from calls that SpamAssassin does not promise to keep, so try them first."""
    try:
        tokens = _tokens(*helper.ask("probe", PROBE)[1:])
        works = token_hash(_PROBE_WORD) in tokens.hashes and bool(tokens.learned_as)
        cause = "they gave unexpected tokens"
    except HelperError as error:
        works, cause = False, str(error)
    if not works:
        raise SpamtuneError(
            f"cannot use this SpamAssassin's Bayes routines ({cause}); "
            "tune without Bayes, with --score-set 0 or 1"
        )


# --- What a scan costs in CPU time, with the rules that the site's own scores switch on.

NONE_FINISHED = "SpamAssassin finished none of the messages; raise scan.timeout"


@dataclass(frozen=True)
class Timing:
    seconds: float
    hits: Counter[str]
    by_rule: Mapping[str, float]  # empty unless asked for, since it slows the scan


@dataclass(frozen=True)
class Profile:
    """CPU seconds for the average message. Work that rules share goes to the first to need it."""

    messages: int
    seconds: float  # parsing and bookkeeping included
    by_rule: Mapping[str, float]


class Stopwatch:
    """A SpamAssassin that runs a score set's local rules, started again if a message ends it."""

    def __init__(
        self, config: Config, score_set: int, edited: Edits = NO_EDITS, *, by_rule: bool = False
    ) -> None:
        self._config = config
        self._score_set = score_set
        self._edited = edited
        self._by_rule = by_rule
        self._helper: Helper | None = None

    def close(self) -> None:
        if self._helper:
            self._helper.close()

    def measure(self, message: bytes) -> Timing | None:
        """None if SpamAssassin cannot finish the message."""
        helper = self._helper or self._start()
        try:
            seconds, hits = helper.ask("measure", message, seconds=self._config.scan.timeout)
        except HelperError as error:
            log.warning("Left a message out of the timing: %s.", error)
            self._helper = None
            return None
        spent = helper.ask("spent")
        by_rule = {n.decode(): float(s) for n, s in zip(spent[::2], spent[1::2], strict=True)}
        return Timing(float(seconds), count_hits(hits), by_rule)

    def _start(self) -> Helper:
        self._helper = helper = start_helper(self._config, None, self._edited)
        helper.ask("load")
        helper.ask("adopt", str(self._score_set))
        if self._by_rule:
            helper.ask("profile")
        helper.ask("compile", PROBE)
        helper.ask("spent")
        return helper


def profile(config: Config, score_set: int, messages: Iterable[bytes]) -> Profile:
    seconds = []
    by_rule: defaultdict[str, float] = defaultdict(float)
    with closing(Stopwatch(config, score_set, by_rule=True)) as stopwatch:
        for measured in filter(None, map(stopwatch.measure, messages)):
            seconds.append(measured.seconds)
            for name, spent in measured.by_rule.items():
                by_rule[name] += spent
    if not (count := len(seconds)):
        raise HelperError(NONE_FINISHED)
    return Profile(count, sum(seconds) / count, {n: spent / count for n, spent in by_rule.items()})
