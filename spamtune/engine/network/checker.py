"""Run a configuration's network rules on messages."""

import logging
from collections.abc import Container
from contextlib import suppress

from spamtune.engine.message import Message

# Importing these registers their functions.
from spamtune.engine.network import relay_lists, sender_policy, signers, uri_lists  # noqa: F401
from spamtune.engine.network.client import DnsClient
from spamtune.engine.network.inquiry import FUNCTIONS, Check, Inquiry, Site
from spamtune.engine.network.templates import bind_template
from spamtune.engine.rules import eval_call
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import BAYES_BIT, NETWORK_BIT, Rule, RuleSet

log = logging.getLogger(__name__)


class NetworkChecker:
    """Safe to call from several threads. Metas are left to the caller."""

    def __init__(self, rules: RuleSet, settings: Settings, dns: DnsClient) -> None:
        running = {
            name: rule
            for name, rule in rules.rules.items()
            if rule.scores[NETWORK_BIT] or rule.scores[NETWORK_BIT | BAYES_BIT]
        }
        self._site = Site(settings, running, rules.version)
        self._dns = dns
        self._checks: dict[str, Check] = {}
        for name, rule in rules.rules.items():
            # A rule that is switched off is bound too: it may describe a list's refusal.
            with suppress(Unknown, TypeError, ValueError):
                if (check := _bind(self._site, rule)) and name in running:
                    self._checks[name] = check

    def check(self, data: bytes, skipped: Container[str] = ()) -> dict[str, bool | None]:
        """For each rule, whether it hits; None where that could not be found out."""
        checks = {name: check for name, check in self._checks.items() if name not in skipped}
        try:
            inquiry = Inquiry(Message(data, self._site.settings), self._dns, self._site)
        except Unknown:
            return dict.fromkeys(checks)
        return {name: _outcome(check, inquiry) for name, check in checks.items()}


def _bind(site: Site, rule: Rule) -> Check | None:
    if rule.kind == "askdns":
        return bind_template(site, rule)
    if not rule.definition.startswith("eval:"):
        return None
    function, arguments = eval_call(rule)
    return FUNCTIONS[function](site, rule, *arguments) if function in FUNCTIONS else None


def _outcome(check: Check, inquiry: Inquiry) -> bool | None:
    try:
        return check(inquiry)
    except Unknown:
        return None
    except Exception:  # one message must not stop the rest while they are still fresh
        log.exception("a network rule failed on a message; please report this")
        return None
