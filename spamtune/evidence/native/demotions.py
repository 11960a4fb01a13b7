"""The rules on which the engine has disagreed with SpamAssassin, and is no longer trusted.

A demotion lasts until the rule, SpamAssassin or the engine changes.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from spamtune.engine.identity import engine_digest
from spamtune.errors import SpamtuneError
from spamtune.spamassassin.resolved import Resolved
from spamtune.store.state import read_state_file, write_state_file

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
