"""What running rules over one message gives."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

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
