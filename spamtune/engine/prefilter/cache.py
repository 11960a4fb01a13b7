"""Keep each pattern's literals between runs, so that a new rule costs only its own analysis."""

import json
import time
from collections.abc import Iterable
from pathlib import Path

from spamtune.engine.identity import engine_digest
from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import LiteralTable, analyse, pattern_key
from spamtune.spamassassin.memo import recall, remember

CACHE_NAME = "patterns.memo"
MOST_PATTERNS = 50_000  # the oldest go first

# Analysing a pattern costs about as much as running it over this many messages.
_MESSAGES_THAT_REPAY_ANALYSIS = 200
_PATTERNS_ALWAYS_ANALYSED = 100


def literal_table(state_dir: Path, patterns: Iterable[Pattern], messages: int) -> LiteralTable:
    """As much of the table as is worth having for a scan of this many messages."""
    memo = state_dir / CACHE_NAME
    table = dict(json.loads(recall(memo, engine_digest()) or "[]"))
    missing = [pattern for pattern in patterns if pattern_key(pattern) not in table]
    is_worthwhile = (
        messages >= _MESSAGES_THAT_REPAY_ANALYSIS or len(missing) <= _PATTERNS_ALWAYS_ANALYSED
    )
    if is_worthwhile and (fresh := analyse(missing)):
        table.update(fresh)
        kept = json.dumps(list(table.items())[-MOST_PATTERNS:])
        remember(memo, engine_digest(), kept.encode(), [], time.time())
    return table
