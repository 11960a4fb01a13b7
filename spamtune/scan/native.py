"""The native engine as a back end, and how far it is trusted."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spamtune.config import Config
from spamtune.engine.identity import engine_digest
from spamtune.errors import SpamtuneError
from spamtune.scan.plan import Job, Read, Results
from spamtune.spamassassin.helper import is_installed
from spamtune.spamassassin.resolved import Resolved
from spamtune.store.state import read_state_file, write_state_file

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
