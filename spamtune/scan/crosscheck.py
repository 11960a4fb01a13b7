"""Check the native engine against SpamAssassin."""

import time
from collections.abc import Mapping, Sequence

from spamtune.engine.identity import engine_digest
from spamtune.engine.release import COMPARED_BUILDS, FOLLOWED_VERSION
from spamtune.model import TOKEN_BYTES, BayesTokens, Scanned
from spamtune.scan.native import TOKENS
from spamtune.scan.plan import Job, uses_a_tag
from spamtune.spamassassin.resolved import digest
from spamtune.spamassassin.site import recall, remember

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

FILE_NAME = "samples.memo"
AGREEMENTS_THAT_EARN_TRUST = 10


class TrackRecord:
    """Starts afresh when a rule that the job runs, SpamAssassin or the engine changes."""

    def __init__(self, job: Job) -> None:
        resolved = job.resolved
        self._memo = job.config.state_dir / FILE_NAME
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
