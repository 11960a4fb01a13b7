"""The native engine as a source of hits: alone, or with SpamAssassin behind it (`auto`).

Most commands find every hit in the cache, so the engine itself is imported only when needed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from spamtune.config.schema import Config
from spamtune.engine.identity import engine_digest
from spamtune.evidence.job import Job, Read, Results
from spamtune.evidence.native.demotions import TOKENS, demoted
from spamtune.spamassassin.resolved import Resolved


@dataclass(frozen=True)
class Coverage:
    native: int  # how many of the rules that a rescan runs need no SpamAssassin
    not_native: Mapping[str, str]  # the others, each with the reason
    doubts: Sequence[str]  # reasons why `auto` lets SpamAssassin run every rule


def scan(job: Job, keys: Sequence[str], read: Read) -> Results:
    from spamtune.evidence.native import run

    return run.scan(job, keys, read)


def signatures(config: Config, resolved: Resolved) -> tuple[dict[str, str], str]:
    """Those of the rules and the tokens, made to change with the engine and with a demotion."""
    distrusted = demoted(config.state_dir, resolved)

    def stamp(name: str, signature: str) -> str:
        return f"{signature}{engine_digest()}{'-demoted' if name in distrusted else ''}"

    rules = {name: stamp(name, signature) for name, signature in resolved.signatures.items()}
    return rules, stamp(TOKENS, resolved.token_signature)


def coverage(config: Config, resolved: Resolved) -> Coverage:
    from spamtune.engine import metas
    from spamtune.engine.doubts import doubts
    from spamtune.engine.prefilter import Filters
    from spamtune.evidence.native.worker import program_for
    from spamtune.evidence.plan import Plan

    plan = Plan(resolved.rules)
    job = Job(config, plan.rules, plan.names, False, resolved)
    distrusted = demoted(config.state_dir, resolved)
    program = program_for(job, distrusted)
    program.drop_broken_patterns(Filters())
    broken = {name: why for name, why in metas.problems(plan.rules).items() if name in plan.names}
    reasons = dict(sorted((program.not_native | broken).items()))
    return Coverage(len(plan.names) - len(reasons), reasons, doubts(resolved))
