"""Keep each pattern's filters between runs, so that a new rule costs only its own."""

import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from spamtune.engine.patterns import Pattern
from spamtune.engine.prefilter import Filters, compile_outlines, find_literals, pattern_key
from spamtune.engine.program import Program
from spamtune.engine.text_rules import LONG_TEXTS
from spamtune.files import code_digest
from spamtune.spamassassin.site import recall, remember

Entry = TypeVar("Entry")

LITERALS_FILE = "literals.memo"
OUTLINES_FILE = "outlines.memo"
PLAIN_OUTLINES_FILE = "plain-outlines.memo"
_MAKERS = ("engine.prefilter", "engine.patterns", "engine.dialect", "engine.long_lists")
MOST_PATTERNS = 50_000  # the oldest go first

# A smaller scan would spend most of its time on making the filters.
_MESSAGES_THAT_REPAY_LITERALS = 50
_MESSAGES_THAT_REPAY_OUTLINES = 500
_FEW_PATTERNS = 20


def filters_for(program: Program, state_dir: Path, messages: int) -> Filters:
    """The filters that are cached, and those that a scan of this many messages repays."""
    tests = program.patterns.values()
    patterns = [test.rule.pattern for test in tests]
    repays = messages >= _MESSAGES_THAT_REPAY_LITERALS
    literals = _cached(state_dir / LITERALS_FILE, patterns, find_literals, repays)
    outlined = [test for test in tests if literals.get(pattern_key(test.rule.pattern)) == []]
    repays = messages >= _MESSAGES_THAT_REPAY_OUTLINES

    def outlines(file: str, for_plain_text: bool) -> dict[str, str]:
        found: dict[str, str] = {}
        make = partial(compile_outlines, for_plain_text=for_plain_text)
        for kind in sorted(LONG_TEXTS):  # apart, so that a database runs over one kind of text
            patterns = [test.rule.pattern for test in outlined if test.target == kind]
            found |= _cached(state_dir / file, patterns, make, repays)
        return found

    return Filters(literals, outlines(OUTLINES_FILE, False), outlines(PLAIN_OUTLINES_FILE, True))


def _cached(
    memo: Path,
    patterns: Sequence[Pattern],
    make: Callable[[list[Pattern]], dict[str, Entry]],
    repays: bool,
) -> dict[str, Entry]:
    if not patterns:
        return {}
    entries: dict[str, Entry] = dict(json.loads(recall(memo, code_digest(*_MAKERS)) or "[]"))
    known = {key for keys in entries for key in keys.split()}
    missing = [pattern for pattern in patterns if pattern_key(pattern) not in known]
    if (repays or len(missing) <= _FEW_PATTERNS) and (fresh := make(missing)):
        entries |= fresh
        kept = json.dumps(list(entries.items())[-MOST_PATTERNS:])
        remember(memo, code_digest(*_MAKERS), kept.encode(), [], time.time())
    return entries
