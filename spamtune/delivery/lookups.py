"""spamtune's own network look-ups, and their stored results."""

import json
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TYPE_CHECKING

from spamtune.config import Config
from spamtune.delivery import scans
from spamtune.mail.messages import read_bytes
from spamtune.model import Mail, RuleSet
from spamtune.output import counted

if TYPE_CHECKING:
    from spamtune.engine.network.checker import NetworkChecker


# --- The results of spamtune's own network look-ups.

Results = dict[str, bool | None]  # by rule; None where a look-up failed


def not_due(database: sqlite3.Connection, most_attempts: int, tried_since: float) -> set[str]:
    """The messages whose results are complete, or not to be tried again now."""
    query = "SELECT key FROM lookups WHERE is_complete OR attempts >= ? OR attempted > ?"
    return {key for (key,) in database.execute(query, (most_attempts, tried_since))}


def results_of(database: sqlite3.Connection, key: str) -> Results:
    row = database.execute("SELECT results FROM lookups WHERE key = ?", (key,)).fetchone()
    return _unpacked(row[0]) if row else {}


def all_results(database: sqlite3.Connection) -> Iterator[tuple[str, Results]]:
    for key, packed in database.execute("SELECT key, results FROM lookups"):
        yield key, _unpacked(packed)


def count_lookups(database: sqlite3.Connection) -> int:
    total: int = database.execute("SELECT count(*) FROM lookups").fetchone()[0]
    return total


def save_lookups(database: sqlite3.Connection, key: str, results: Results, now: float) -> None:
    """A result that is already known stays. A message that was forgotten meanwhile gets none."""
    with database:
        known = {name: hit for name, hit in results_of(database, key).items() if hit is not None}
        merged = results | known
        database.execute(
            "INSERT INTO lookups SELECT key, 1, ?, ?, ? FROM messages WHERE key = ? "
            "ON CONFLICT (key) DO UPDATE SET attempts = attempts + 1, "
            "attempted = excluded.attempted, is_complete = excluded.is_complete, "
            "results = excluded.results",
            (now, None not in merged.values(), zlib.compress(json.dumps(merged).encode()), key),
        )


def _unpacked(packed: bytes) -> Results:
    results: Results = json.loads(zlib.decompress(packed))
    return results


# --- Network rules run by spamtune itself, on mail fresh enough for the answers to be delivery's.

MESSAGES_AT_ONCE = 32
SECONDS_A_RUN = 120  # no batch is started after this; the rest waits for the next run
MOST_ATTEMPTS = 3
SECONDS_BETWEEN_ATTEMPTS = 600
_CLOCK_SKEW_SECONDS = 900
# A rule that failed for more of the mail stays unknown. For less, that mail is left out instead.
_RARE_FAILURE = 0.05


@dataclass(frozen=True)
class NetworkHits:
    hits: dict[str, int]
    evaluated: frozenset[str]


def look_up_fresh(
    database: sqlite3.Connection, config: Config, mail: Sequence[Mail], now: float | None = None
) -> list[str]:
    """Call it straight after intake. It returns notes for the admin."""
    now = time.time() if now is None else now
    if not config.network.enabled or not (due := _due(database, config, mail, now)):
        return []
    import dns.resolver

    from spamtune.engine.network.checker import NetworkChecker
    from spamtune.engine.network.client import DnsClient, RateLimit, site_resolver
    from spamtune.engine.settings import Settings
    from spamtune.scan.rescan import resolved_site

    resolved = resolved_site(config)
    settings = Settings.of(resolved.directives, resolved.plugins)
    if settings.last("dns_available") == b"no":
        return ["Looked nothing up: network.enabled is set, but SpamAssassin has dns_available no."]
    try:
        resolver = site_resolver(settings, config.network.timeout)
    except (dns.resolver.NoResolverConfiguration, ValueError):
        return ["Looked nothing up: no usable DNS server in dns_server or /etc/resolv.conf."]
    with DnsClient(resolver, RateLimit(config.network.queries_per_second), settings) as client:
        left = _run(database, NetworkChecker(resolved.rules, settings, client), due, now)
    if left:
        return [f"Put off the look-ups for {counted(left, 'fresh message')} until the next run."]
    return []


def _due(
    database: sqlite3.Connection, config: Config, mail: Sequence[Mail], now: float
) -> list[str]:
    """Oldest first, since those are about to go stale."""
    earliest, latest = now - 3600 * config.network.fresh_hours, now + _CLOCK_SKEW_SECONDS
    fresh = sorted(
        (m.received, m.key) for m in mail if m.received and earliest <= m.received <= latest
    )
    if not fresh:
        return []
    done = not_due(database, MOST_ATTEMPTS, now - SECONDS_BETWEEN_ATTEMPTS)
    done.update(scans.attached(database))
    return [key for _, key in fresh if key not in done]


def _run(
    database: sqlite3.Connection, checker: "NetworkChecker", keys: list[str], now: float
) -> int:
    """Return how many messages there was no time for."""
    deadline = time.monotonic() + SECONDS_A_RUN
    with ThreadPoolExecutor(MESSAGES_AT_ONCE) as pool:
        while keys and time.monotonic() < deadline:
            batch, keys = keys[:MESSAGES_AT_ONCE], keys[MESSAGES_AT_ONCE:]
            texts = [read_bytes(database, key) for key in batch]
            settled = [_known(results_of(database, key)) for key in batch]
            for key, results in zip(batch, pool.map(checker.check, texts, settled), strict=True):
                save_lookups(database, key, results, now)
    return len(keys)


def _known(results: Results) -> frozenset[str]:
    return frozenset(name for name, hit in results.items() if hit is not None)


def looked_up(
    database: sqlite3.Connection, stock_rules: RuleSet, keys: Collection[str], notes: list[str]
) -> dict[str, NetworkHits]:
    """The stored results for these messages, by key. They count even once look-ups are off."""
    found, failed = {}, {}
    shared: dict[frozenset[str], frozenset[str]] = {}
    for key, stored in all_results(database):
        if key in keys:
            results = {name: hit for name, hit in stored.items() if name in stock_rules.rules}
            known = _known(results)
            hits = {name: 1 for name, hit in results.items() if hit}
            found[key] = NetworkHits(hits, shared.setdefault(known, known))
            failed[key] = results.keys() - known
    failures = Counter(name for names in failed.values() for name in names)
    common = {name for name, count in failures.items() if count > _RARE_FAILURE * len(found)}
    if scored := sorted(name for name in common if not stock_rules.rules[name].is_subrule):
        notes.append(
            f"Look-ups often failed or were refused for {counted(len(scored), 'rule')}, such as "
            f"{scored[0]}, which keep their scores. Many lists refuse shared resolvers: "
            "run your own."
        )
    return {key: one for key, one in found.items() if failed[key] <= common}
