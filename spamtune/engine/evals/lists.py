"""WLBLEval and WelcomeListSubject: the admin's welcome and block lists."""

import re
from collections.abc import Callable

from spamtune.engine.evals._common import header, is_mail_link, never, simple, with_old_names
from spamtune.engine.evals.globs import Globs, address_list, named_list
from spamtune.engine.headers import Headers, Relay
from spamtune.engine.headers.hosts import is_host_name
from spamtune.engine.headers.ips import Networks
from spamtune.engine.headers.relays import relays_of
from spamtune.engine.headers.words import between
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings

Addresses = Callable[[Message], list[bytes]]

_SENDER_FIELDS = ("From", "Envelope-Sender", "Resent-Sender", "X-Envelope-From", "EnvelopeFrom")
_RECIPIENT_FIELDS = (
    *("To", "Cc", "Apparently-To", "Apparently-Resent-To", "Delivered-To", "Envelope-Recipients"),
    *("Envelope-To", "X-Delivered-To", "X-Envelope-To", "X-Original-To", "X-Rcpt-To", "X-Real-To"),
)
_REMOVED_BY = {
    "welcomelist_from": "unwelcomelist_from",
    "blocklist_from": "unblocklist_from",
    "welcomelist_auth": "unwelcomelist_auth",
    "def_welcomelist_auth": "unwelcomelist_auth",
}
_DOTS = re.compile(rb"\.\.+")
_FOR_CLAUSE = re.compile(rb" for <?+((?>[^\s@]+@)[^\s;]+?)>?;")


def senders(message: Message) -> list[bytes]:
    headers = message.derived(Headers)
    return headers.values("Resent-From:first:addr") or [
        _DOTS.sub(b".", address)
        for name in _SENDER_FIELDS
        for address in headers.values(f"{name}:addr")
    ]


def recipients(message: Message) -> list[bytes]:
    headers = message.derived(Headers)
    if resent := headers.values("Resent-To:first:addr") + headers.values("Resent-Cc:first:addr"):
        return resent
    clauses = filter(None, map(_FOR_CLAUSE.search, headers.values("Received")[:3]))
    delivered = [found[1] for found in clauses if is_host_name(found[1].rpartition(b"@")[2])]
    return delivered + [a for name in _RECIPIENT_FIELDS for a in headers.values(f"{name}:addr")]


def _reply_to(message: Message) -> list[bytes]:
    return message.derived(Headers).values("Reply-To:addr")[:1]


def configured(settings: Settings, name: str) -> Globs:
    return address_list(settings, name, _REMOVED_BY.get(name, ""))


def _any_listed(settings: Settings, name: str, addresses: Addresses) -> Check:
    listed = configured(settings, name)
    return (
        (lambda message: any(a in listed for a in message.derived(addresses))) if listed else never
    )


def _register_fixed_list(function: str, name: str, addresses: Addresses) -> None:
    @eval_function("WLBLEval", *with_old_names(function))
    def bind(rule: EvalRule) -> Check:
        return _any_listed(rule.settings, name, addresses)


def _register_named_list(function: str, addresses: Addresses) -> None:
    @eval_function("WLBLEval", function)
    def bind(rule: EvalRule, name: bytes) -> Check:
        return _any_listed(rule.settings, name.decode("latin-1"), addresses)


_register_fixed_list("check_from_in_blocklist", "blocklist_from", senders)
_register_fixed_list("check_to_in_blocklist", "blocklist_to", recipients)
_register_fixed_list("check_to_in_welcomelist", "welcomelist_to", recipients)
_register_fixed_list("check_to_in_more_spam", "more_spam_to", recipients)
_register_fixed_list("check_to_in_all_spam", "all_spam_to", recipients)
_register_named_list("check_from_in_list", senders)
_register_named_list("check_to_in_list", recipients)
_register_named_list("check_replyto_in_list", _reply_to)


def _handovers(message: Message) -> list[Relay]:
    """The relays whose name and address can be believed and may be the sender's."""
    relays = message.derived(relays_of)
    return relays.untrusted[:1] or relays.trusted


def _is_relay(wanted: bytes, relay: Relay) -> bool:
    address, closed, mask = wanted[1:].rpartition(b"]")
    if wanted.startswith(b"[") and closed and (not mask or between(mask, b"/", b"").isdigit()):
        return relay.ip in Networks([address + mask])
    return (b"." + relay.rdns.lower()).endswith(b"." + wanted)


class _Welcome:
    """Senders who are welcome, some of them only through their own relays."""

    def __init__(self, settings: Settings, prefix: str) -> None:
        self._anywhere = Globs(()) if prefix else configured(settings, "welcomelist_from")
        relays: dict[bytes, list[bytes]] = {}
        adding = f"{prefix}welcomelist_from_rcvd"
        for directive, value in settings.lines(adding, "unwelcomelist_from_rcvd"):
            words = value.lower().split()
            if directive != adding:
                relays = {sender: names for sender, names in relays.items() if sender not in words}
            elif len(words) == 2:
                relays.setdefault(words[0], []).append(words[1])
        self._tied = Globs(relays)
        self._relays = [(Globs([sender]), names) for sender, names in relays.items()]

    def holds(self, message: Message) -> bool:
        if not self._anywhere and not self._tied:
            return False
        addresses = message.derived(senders)
        if any(address in self._anywhere for address in addresses):
            return True
        tied = [address for address in addresses if address in self._tied]
        if not tied or not (handovers := _handovers(message)):
            return False
        wanted = (
            n for globs, names in self._relays if any(a in globs for a in tied) for n in names
        )
        return any(_is_relay(name, relay) for name in wanted for relay in handovers)


def _register_welcome(suffix: str, prefix: str) -> None:
    @eval_function("WLBLEval", *with_old_names(f"check_from_in_{suffix}"))
    def welcome(rule: EvalRule) -> Check:
        return _Welcome(rule.settings, prefix).holds


_register_welcome("welcomelist", "")
_register_welcome("default_welcomelist", "def_")


@simple("WLBLEval")
def check_mailfrom_matches_rcvd(message: Message) -> bool:
    host = header(message, "EnvelopeFrom:addr").rpartition(b"@")[2]
    if b"." not in host[1:-1]:
        return False
    trim = message.domains.trim
    return any(relay.rdns and trim(relay.rdns) == trim(host) for relay in _handovers(message))


_HOST_SHORTHANDS = {"blocklist_uri_host": b"BLOCK", "welcomelist_uri_host": b"WELCOME"}
_MOST_HOST_LABELS = 11


def _host_lists(settings: Settings) -> dict[bytes, dict[bytes, bool]]:
    """By list, each host and whether it is listed or excepted."""
    lists: dict[bytes, dict[bytes, bool]] = {}
    for directive, value in settings.lines("enlist_uri_host", "delist_uri_host", *_HOST_SHORTHANDS):
        name, hosts = named_list(value)
        if directive == "delist_uri_host":
            for listed in [lists.get(name, {})] if name else lists.values():
                for host in hosts:
                    listed.pop(host.removeprefix(b"!"), None)
        elif name := _HOST_SHORTHANDS.get(directive, name):
            listed = lists.setdefault(name, {})
            listed.update((host.removeprefix(b"!"), not host.startswith(b"!")) for host in hosts)
    return lists


def _linked_hosts(message: Message) -> list[list[bytes]]:
    """For each host, the names under which it may be listed, the narrowest first."""
    details = (d for uri, d in message.uri_details.items() if not is_mail_link(uri))
    return [_listing_names(host) for host in {host for d in details for host in d.hosts}]


def _listing_names(host: bytes) -> list[bytes]:
    if host.startswith(b"[") and host.endswith(b"]"):
        return [host[1:-1]]
    labels = host.split(b".")[-_MOST_HOST_LABELS:]
    if host.count(b".") == 3 and all(map(bytes.isdigit, labels)):
        return [host]
    return [b".".join(labels[start:]) for start in range(len(labels))]


@eval_function("WLBLEval")
def check_uri_host_listed(rule: EvalRule, name: bytes) -> Check:
    listed = rule.settings.derived(_host_lists).get(name)
    if not listed:
        return never
    return lambda message: any(
        next((listed[name] for name in names if name in listed), False)
        for names in message.derived(_linked_hosts)
        if not listed.keys().isdisjoint(names)
    )


def _register_kind(kind: str) -> None:
    @eval_function("WLBLEval", *with_old_names(f"check_uri_host_in_{kind}"))
    def host_listed(rule: EvalRule) -> Check:
        return check_uri_host_listed(rule, _HOST_SHORTHANDS[f"{kind}_uri_host"])

    @eval_function("WelcomeListSubject", *with_old_names(f"check_subject_in_{kind}"))
    def subject_listed(rule: EvalRule) -> Check:
        phrases = [b"*%s*" % phrase for phrase in rule.settings.values(f"{kind}_subject")]
        listed = Globs(phrases, verbatim=True)
        if not listed:
            return never
        return lambda message: any(
            line in listed for line in header(message, "Subject").splitlines()
        )


_register_kind("welcomelist")
_register_kind("blocklist")
