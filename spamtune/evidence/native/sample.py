"""Check the engine against SpamAssassin on some of a scan's messages."""

from collections.abc import Sequence

from spamtune.engine.release import FOLLOWED_VERSION
from spamtune.evidence.job import Job
from spamtune.evidence.native.demotions import TOKENS
from spamtune.evidence.plan import uses_a_tag
from spamtune.model.scans import TOKEN_BYTES, BayesTokens, Scanned

SMALLEST_SAMPLE = 3
LARGEST_SAMPLE = 100
MESSAGES_FOR_EACH_SAMPLED = 400
CAUTION = 10  # times as many for another version, and after a disagreement


def choose(job: Job, keys: Sequence[str], *, after_disagreement: bool) -> list[str]:
    """Keys are digests of the mail, so the lowest are a random choice that can be repeated."""
    size = min(SMALLEST_SAMPLE + len(keys) // MESSAGES_FOR_EACH_SAMPLED, LARGEST_SAMPLE)
    is_cautious = after_disagreement or job.rules.version != FOLLOWED_VERSION
    return sorted(keys)[: size * CAUTION if is_cautious else size]


class Comparison:
    def __init__(self, job: Job) -> None:
        self._rules = job.rules.rules
        # Their hits depend on what the process has scanned before; see `Scanner.begin_with`.
        templates = (name for name in job.names if uses_a_tag(self._rules[name]))
        self._compared = job.names - job.rules.with_dependents(templates)

    def disagreements(self, ours: Scanned, theirs: Scanned) -> set[str]:
        """The rules at fault, without the metas that only follow them."""
        differing = {
            name
            for name in self._compared.intersection({*ours.hits, *theirs.hits}) - ours.unknown
            if ours.hits.get(name) != theirs.hits.get(name)
        }
        at_fault = {
            name for name in differing if differing.isdisjoint(self._rules[name].depends_on)
        }
        if ours.tokens and theirs.tokens and _comparable(ours.tokens) != _comparable(theirs.tokens):
            at_fault.add(TOKENS)
        return at_fault


def _comparable(tokens: BayesTokens) -> tuple[object, ...]:
    starts = range(0, len(tokens.hashes), TOKEN_BYTES)
    hashes = {tokens.hashes[start : start + TOKEN_BYTES] for start in starts}
    return hashes, tokens.learned_as, tokens.message_id, tokens.ignored
