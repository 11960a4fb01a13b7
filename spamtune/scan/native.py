"""How far the native engine is trusted: its check against SpamAssassin, and the rules it lost."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spamtune.config import Config
from spamtune.engine.identity import engine_digest
from spamtune.engine.release import COMPARED_BUILDS, FOLLOWED_VERSION
from spamtune.errors import SpamtuneError
from spamtune.model import TOKEN_BYTES, BayesTokens, Scanned
from spamtune.scan.plan import Job, Read, Results, uses_a_tag
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.resolved import Resolved, digest
from spamtune.spamassassin.site import recall, remember
from spamtune.store.state import read_state_file, write_state_file

# --- Check the engine against SpamAssassin on some of a scan's messages.

SMALLEST_SAMPLE = 3
LARGEST_SAMPLE = 100
MESSAGES_FOR_EACH_SAMPLED = 400
CAUTION = 10  # times as many for another version, and after a disagreement


def choose(job: Job, keys: Sequence[str], after_disagreement: bool) -> list[str]:
    """Keys are digests of the mail, so the lowest are a random choice that can be repeated."""
    size = min(SMALLEST_SAMPLE + len(keys) // MESSAGES_FOR_EACH_SAMPLED, LARGEST_SAMPLE)
    is_cautious = after_disagreement or job.rules.version not in COMPARED_BUILDS
    return sorted(keys)[: size * CAUTION if is_cautious else size]


def disagreements(job: Job, ours: Mapping[str, object], theirs: Mapping[str, object]) -> set[str]:
    """The rules at fault on any message, without the metas that only follow them."""
    rules = job.rules.rules
    # On 4.0.1 their hits depend on what the process has scanned before; see `Scanner.begin_with`.
    templates = [name for name in job.names if uses_a_tag(rules[name])]
    is_erratic = job.rules.version == FOLLOWED_VERSION
    compared = job.names - job.rules.with_dependents(templates if is_erratic else [])
    at_fault: set[str] = set()
    for key, one in ours.items():
        if isinstance(one, Scanned) and isinstance(other := theirs[key], Scanned):
            differing = compared & {name for name, _ in one.hits.items() ^ other.hits.items()}
            at_fault |= {name for name in differing if differing.isdisjoint(rules[name].depends_on)}
            if one.tokens and other.tokens and _comparable(one.tokens) != _comparable(other.tokens):
                at_fault.add(TOKENS)
    return at_fault


def _comparable(tokens: BayesTokens) -> tuple[object, ...]:
    starts = range(0, len(tokens.hashes), TOKEN_BYTES)
    hashes = {tokens.hashes[start : start + TOKEN_BYTES] for start in starts}
    return hashes, tokens.learned_as, tokens.message_id, tokens.ignored


# --- How the engine has fared in the samples, so that a small scan need not start SpamAssassin.

SAMPLES_NAME = "samples.memo"
AGREEMENTS_THAT_EARN_TRUST = 10


class TrackRecord:
    """Starts afresh when a rule that the job runs, SpamAssassin or the engine changes."""

    def __init__(self, job: Job) -> None:
        resolved = job.resolved
        self._memo = job.config.state_dir / SAMPLES_NAME
        self._is_followed = job.rules.version == FOLLOWED_VERSION
        self._subject = digest(
            engine_digest(),
            [resolved.signatures[name] for name in sorted(job.names)],
            job.tokens and resolved.token_signature,
        )
        self._agreed, self._unchecked = map(
            int, (recall(self._memo, self._subject) or b"0 0").split()
        )

    def excuses(self, messages: int) -> bool:
        """Whether a scan may go without a sample. If so, it counts towards the next one."""
        unchecked = self._unchecked + messages
        is_trusted = self._is_followed and self._agreed >= AGREEMENTS_THAT_EARN_TRUST
        if is_excused := is_trusted and unchecked <= MESSAGES_FOR_EACH_SAMPLED:
            self._save(self._agreed, unchecked)
        return is_excused

    def note_agreement(self, messages: int) -> None:
        self._save(self._agreed + messages, 0)

    def note_disagreement(self) -> None:
        self._save(0, 0)

    def _save(self, agreed: int, unchecked: int) -> None:
        self._agreed, self._unchecked = agreed, unchecked
        remember(self._memo, self._subject, b"%d %d" % (agreed, unchecked), [], time.time())


# --- The rules on which the engine has disagreed with SpamAssassin, and is no longer trusted.
# A demotion lasts until the rule, SpamAssassin or the engine changes.

FILE_NAME = "demoted.json"
TOKENS = "Bayes tokens"  # stands among the names of rules
_LARGEST_FILE = 16 << 20


def demoted(state_dir: Path, resolved: Resolved) -> frozenset[str]:
    entries = _load(state_dir / FILE_NAME)
    return frozenset(name for name, stamp in entries.items() if stamp == _stamp(resolved, name))


def demote(state_dir: Path, resolved: Resolved, names: Iterable[str]) -> None:
    entries = {name: _stamp(resolved, name) for name in {*demoted(state_dir, resolved), *names}}
    write_state_file(state_dir / FILE_NAME, json.dumps(entries, indent=1, sort_keys=True).encode())


def _stamp(resolved: Resolved, name: str) -> str:
    signature = resolved.token_signature if name == TOKENS else resolved.signatures.get(name)
    return f"{signature} {engine_digest()}"


def _load(path: Path) -> dict[str, object]:
    try:
        return {**json.loads(read_state_file(path, limit=_LARGEST_FILE) or "{}")}
    except (ValueError, TypeError, RecursionError):
        raise SpamtuneError(f"{path} is damaged; remove it") from None


# --- The native engine as a source of hits: alone, or with SpamAssassin behind it (`auto`).
# Most commands find every hit in the cache, so the engine itself is imported only when needed.


@dataclass(frozen=True)
class NativeShare:
    native: int  # how many of the rules that a rescan runs need no SpamAssassin
    not_native: Mapping[str, str]  # the others, each with the reason
    doubts: Sequence[str]  # reasons why `auto` lets SpamAssassin run every rule
    reading_doubts: Sequence[str]  # reasons why it lets SpamAssassin read the mail


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    from spamtune.scan import workers

    return workers.scan(job, keys, read)


def signatures(config: Config, resolved: Resolved) -> tuple[dict[str, str], str]:
    """Those of the rules and the tokens, made to change with the engine and with a demotion."""
    distrusted = demoted(config.state_dir, resolved)

    def stamp(name: str, signature: str) -> str:
        return f"{signature}{engine_digest()}{'-demoted' if name in distrusted else ''}"

    rules = {name: stamp(name, signature) for name, signature in resolved.signatures.items()}
    return rules, stamp(TOKENS, resolved.token_signature)


def native_share(config: Config, resolved: Resolved) -> NativeShare:
    from spamtune.engine.doubts import doubts
    from spamtune.engine.prefilter import Filters
    from spamtune.scan.plan import ScanPlan
    from spamtune.scan.workers import program_for
    from spamtune.scoring import metas

    plan = ScanPlan(resolved.rules)
    job = Job(config, plan.rules, plan.names, False, resolved)
    distrusted = demoted(config.state_dir, resolved)
    program = program_for(job, distrusted, is_installed())
    program.drop_broken_patterns(Filters())
    broken = {name: why for name, why in metas.problems(plan.rules).items() if name in plan.names}
    reasons = dict(sorted((program.not_native | broken).items()))
    native = len(plan.names) - len(reasons) - len(program.delegated)
    return NativeShare(native, reasons, *doubts(resolved))
