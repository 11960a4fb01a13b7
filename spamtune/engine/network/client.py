"""DNS questions, asked concurrently, once each, and no faster than allowed."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import dns.exception
import dns.name
import dns.nameserver
import dns.rdata
import dns.resolver

from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

MAX_IN_FLIGHT = 64
MAX_CACHED = 50_000


class Answer(NamedTuple):
    """Each record as text: an address, a host name without the final dot, or joined strings."""

    records: tuple[bytes, ...] = ()
    exists: bool = True


class RateLimit:
    """Spaces calls to `wait` evenly, across threads."""

    def __init__(
        self,
        per_second: float,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._interval, self._clock, self._sleep = 1 / per_second, clock, sleep
        self._next_turn = clock()
        self._lock = threading.Lock()

    def wait(self) -> None:
        with self._lock:
            now = self._clock()
            turn = max(self._next_turn, now)
            self._next_turn = turn + self._interval
        self._sleep(turn - now)


class DnsClient:
    """For one short run: answers and failures are kept whatever their time to live."""

    def __init__(
        self, resolver: dns.resolver.Resolver, limit: RateLimit, settings: Settings
    ) -> None:
        self._resolver, self._limit = resolver, limit
        self._restrictions = _restrictions(settings)
        self._pool = ThreadPoolExecutor(MAX_IN_FLIGHT, "dns")
        self._asked: OrderedDict[tuple[bytes, str], Future[Answer | None]] = OrderedDict()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def ask(self, name: bytes, kind: str) -> Answer:
        if (answer := self.ask_all([name], kind)[0]) is None:
            raise Unknown("a DNS look-up failed")
        return answer

    def ask_all(self, names: Iterable[bytes], kind: str) -> list[Answer | None]:
        """None stands for a time-out or a server's failure."""
        return [future.result() for future in [self._start(name, kind) for name in names]]

    def _start(self, name: bytes, kind: str) -> Future[Answer | None]:
        question = (name.lower().rstrip(b"."), kind)
        with self._lock:
            if question not in self._asked:
                self._asked[question] = self._pool.submit(self._resolve, *question)
                if len(self._asked) > MAX_CACHED:
                    self._asked.popitem(last=False)
            return self._asked[question]

    def _resolve(self, name: bytes, kind: str) -> Answer | None:
        labels = name.split(b".")
        try:  # label by label, so that nothing in a message is read as an escape
            absolute = dns.name.Name([*labels, b""])
        except dns.exception.DNSException:
            return Answer(exists=False)
        if not self._is_allowed(labels):
            return Answer()
        self._limit.wait()
        try:
            found = self._resolver.resolve(absolute, kind, raise_on_no_answer=False, search=False)
        except dns.resolver.NXDOMAIN:
            return Answer(exists=False)
        except (dns.exception.DNSException, OSError):
            return None
        return Answer(tuple(map(_as_text, found.rrset or ())))

    def _is_allowed(self, labels: list[bytes]) -> bool:
        parents = [b".".join(labels[start:]) for start in range(len(labels))]
        verdicts = (self._restrictions.get(name) for name in (*parents, b"*"))
        return next((verdict for verdict in verdicts if verdict is not None), True)


def _restrictions(settings: Settings) -> dict[bytes, bool]:
    lines = settings.values("dns_query_restriction", "clear_dns_query_restriction")
    return {
        domain.strip(b"."): words[0] == b"allow"
        for words in (line.lower().split() for line in lines)
        if words and words[0] in (b"allow", b"deny")
        for domain in words[1:]
    }


def _as_text(record: dns.rdata.Rdata) -> bytes:
    if strings := getattr(record, "strings", None):
        return b"".join(strings)
    return record.to_text().encode().rstrip(b".")


def site_resolver(settings: Settings, timeout: float) -> dns.resolver.Resolver:
    """The servers that SpamAssassin uses: those in `dns_server` lines, or else the system's."""
    servers = settings.values("dns_server", "clear_dns_servers")
    resolver = dns.resolver.Resolver(configure=not servers)
    if servers:
        resolver.nameservers = [_nameserver(server.decode("latin-1")) for server in servers]
    resolver.lifetime = timeout
    resolver.use_edns(payload=1232)
    return resolver


def _nameserver(text: str) -> dns.nameserver.Nameserver:
    address, _, port = text.rpartition(":")
    if not address.endswith("]") and text.count(":") != 1:
        address, port = text, "53"
    return dns.nameserver.Do53Nameserver(address.strip("[]"), int(port))
