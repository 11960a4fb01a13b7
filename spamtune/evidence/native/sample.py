"""Check the engine against SpamAssassin on some of a scan's messages."""

from collections.abc import Mapping, Sequence

from spamtune.engine.release import FOLLOWED_VERSION
from spamtune.evidence.job import Job
from spamtune.evidence.native.demotions import TOKENS
from spamtune.evidence.plan import uses_a_tag
from spamtune.model.scans import TOKEN_BYTES, BayesTokens, Scanned

SMALLEST_SAMPLE = 3
LARGEST_SAMPLE = 100
MESSAGES_FOR_EACH_SAMPLED = 400
CAUTION = 10  # times as many for another version, and after a disagreement


def choose(job: Job, keys: Sequence[str], after_disagreement: bool) -> list[str]:
    """Keys are digests of the mail, so the lowest are a random choice that can be repeated."""
    size = min(SMALLEST_SAMPLE + len(keys) // MESSAGES_FOR_EACH_SAMPLED, LARGEST_SAMPLE)
    is_cautious = after_disagreement or job.rules.version != FOLLOWED_VERSION
    return sorted(keys)[: size * CAUTION if is_cautious else size]


def disagreements(job: Job, ours: Mapping[str, object], theirs: Mapping[str, object]) -> set[str]:
    """The rules at fault on any message, without the metas that only follow them."""
    rules = job.rules.rules
    # Their hits depend on what the process has scanned before; see `Scanner.begin_with`.
    templates = [name for name in job.names if uses_a_tag(rules[name])]
    compared = job.names - job.rules.with_dependents(templates)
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
