"""What network functions are given, and how they are registered."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.network.client import DnsClient
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import Rule

Derived = TypeVar("Derived")
Binder = TypeVar("Binder", bound=Callable[..., "Check"])


@dataclass(frozen=True)
class Site:
    settings: Settings
    rules: Mapping[str, Rule]  # those that run with network tests
    version: str  # SpamAssassin's
    # By zone, tests for the answers with which a list says that it will not answer.
    refusals: dict[bytes, list[Callable[[bytes], bool]]] = field(default_factory=dict)


class Inquiry:
    """One message's look-ups."""

    def __init__(self, message: Message, dns: DnsClient, site: Site) -> None:
        self.message, self.dns, self.site = message, dns, site
        self.headers = message.derived(Headers)
        self._derived: dict[Callable[[Inquiry], Any], Any] = {}

    def derived(self, build: Callable[["Inquiry"], Derived]) -> Derived:
        if build not in self._derived:
            self._derived[build] = build(self)
        result: Derived = self._derived[build]
        return result


Check = Callable[[Inquiry], bool]

FUNCTIONS: dict[str, Callable[..., Check]] = {}


def network_function(*names: str) -> Callable[[Binder], Binder]:
    """Register `bind(site, rule, *arguments) -> Check`. Either may raise Unknown."""

    def register(bind: Binder) -> Binder:
        FUNCTIONS.update(dict.fromkeys(names or (bind.__name__,), bind))
        return bind

    return register


def misses(inquiry: Inquiry) -> bool:
    return False


def any_known(results: Iterable[bool | None]) -> bool:
    """One hit settles it. Otherwise a result that is not known might have been one."""
    outcomes = set(results)
    if None in outcomes and True not in outcomes:
        raise Unknown("a look-up failed or was refused")
    return True in outcomes
