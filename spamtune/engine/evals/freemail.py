"""FreeMail: free mailboxes among the senders, the reply addresses and the text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from spamtune.engine.evals._common import header, is_mail_link, never
from spamtune.engine.evals.lists import senders
from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.patterns import compile_bare
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings
from spamtune.engine.tables import MissingTable, Tables
from spamtune.errors import Unknown

_MOST_LINKED = 20
_MOST_READ = 40


class _Providers:
    def __init__(self, settings: Settings) -> None:
        if any(settings.number(f"freemail_import_{d}welcomelist_auth", 0) for d in ("", "def_")):
            raise Unknown("SpamAssassin's use of imported welcome lists varies from run to run")
        words = b" ".join(settings.values("freemail_domains")).lower().split()
        self.domains = {word for word in words if re.fullmatch(rb"[-a-z\d.*?]+", word)}
        wild = (
            domain.replace(b".", rb"\.").replace(b"?", b".").replace(b"*", b"[^.]*")
            for domain in sorted(self.domains)
            if b"*" in domain or b"?" in domain
        )
        self._wild = re.compile(b"|".join(wild) or b"(?!)")
        self._excepted = {word.lower() for word in settings.words("freemail_welcomelist")}
        if self.domains:
            tables = settings.derived(Tables)
            self._is_exception = tables.pattern("freemail_exceptions").matches
            self.is_bulk_sender = tables.pattern("freemail_bulk_senders").matches
            self.address = tables.pattern("freemail_address")
            self.quotations = tables.substitutions("freemail_quotations")

    def among(self, addresses: Iterable[bytes]) -> list[bytes]:
        return [address for address in map(bytes.lower, addresses) if self._holds(address)]

    def _holds(self, address: bytes) -> bool:
        domain = address.rpartition(b"@")[2]
        return (
            (domain in self.domains or self._wild.fullmatch(domain) is not None)
            and self._excepted.isdisjoint((address, domain))
            and not self._is_exception(address)
        )


@dataclass(frozen=True)
class _Body:
    lines: list[bytes]  # as reading them leaves them
    free_addresses: list[bytes]  # none if there are so many that it looks like a list


def _linked_addresses(message: Message) -> set[bytes]:
    links = (
        uri if isinstance(uri, bytes) else uri.encode(errors="replace")
        for uri, detail in message.uri_details.items()
        if is_mail_link(uri) and b"a" in detail.types and b"parsed" not in detail.types
    )
    found = map(message.settings.derived(_Providers).address.search, links)
    return {match[0].lower() for match in found if match and match.start() == 7}


def _read_body(message: Message) -> _Body:
    settings, lines = message.settings, list(message.body_lines)
    providers, seen = settings.derived(_Providers), _linked_addresses(message)
    if len(seen) > _MOST_LINKED:
        raise Unknown("SpamAssassin reads a chance selection of this message's mailto links")
    for number, line in enumerate(lines):
        if (b"@" in line or b"%40" in line) and len(seen) < _MOST_READ:
            for quotation, blank in providers.quotations:
                lines[number] = line = quotation.replace(line, blank)
            for found in providers.address.find_all(line):
                if len(seen) < _MOST_READ:
                    seen.add(found[0].lower())
    free = providers.among(seen)
    too_many = 0 < settings.number("freemail_max_body_emails", 5) <= len(seen) or (
        0 < settings.number("freemail_max_body_freemails", 3) <= len(free)
    )
    return _Body(
        lines, [] if too_many and settings.number("freemail_skip_when_over_max", 1) else free
    )


def _reply_addresses(message: Message, mode: bytes) -> list[bytes] | bool:
    """The addresses to compare with the text, or the answer if the header settles it."""
    headers, providers = message.derived(Headers), message.settings.derived(_Providers)
    authors, replies = headers.values("From:addr"), headers.values("Reply-To:addr")
    free_author, free_reply = providers.among(authors), providers.among(replies)
    if not free_reply and not (free_author and mode == b"reply" and not replies):
        return False
    if message.settings.derived(_skips_lists) and providers.is_bulk_sender(
        header(message, "EnvelopeFrom")
    ):
        return False
    authors, replies = [*map(bytes.lower, authors)], [*map(bytes.lower, replies)]
    if free_author and free_reply and set(authors).isdisjoint(replies):
        return True
    return False if mode == b"reply" and not free_author else replies or authors


def _skips_lists(settings: Settings) -> bool:
    return settings.number("freemail_skip_bulk_envfrom", 1) != 0


@eval_function("FreeMail")
def check_freemail_replyto(rule: EvalRule, mode: bytes = b"replyto") -> Check:
    def check(message: Message) -> bool:
        replies = _reply_addresses(message, mode)
        if isinstance(replies, bool):
            return replies
        named = message.derived(_read_body).free_addresses
        return any(address != reply for address in named for reply in replies)

    has_providers = rule.settings.derived(_Providers).domains
    return check if has_providers and mode in (b"reply", b"replyto") else never


def body_editor(
    function: str, settings: Settings, arguments: Sequence[bytes]
) -> Callable[[Message], list[bytes] | None] | None:
    """Reading the text blanks quoted addresses in the lines that later body rules see.

    For a rule that may do so, return what gives those lines, or None if it leaves them unread.
    """
    mode = arguments[0] if arguments else b"replyto"
    if function not in ("check_freemail_body", "check_freemail_replyto"):
        return None
    try:
        settings.derived(Tables).source("freemail_address")
    except MissingTable:
        return None  # there is no SpamAssassin whose quirk this could be
    if function == "check_freemail_body":
        return _edited_lines
    if mode not in (b"reply", b"replyto"):
        return None

    def edited(message: Message) -> list[bytes] | None:
        try:
            reads = not isinstance(_reply_addresses(message, mode), bool)
        except Unknown:
            if _edited_lines(message) not in (None, message.body_lines):
                raise
            return None  # read or not, the lines are the same
        return _edited_lines(message) if reads else None

    return edited


def _edited_lines(message: Message) -> list[bytes] | None:
    has_providers = message.settings.derived(_Providers).domains
    return message.derived(_read_body).lines if has_providers else None


def _patterns_in_use(settings: Settings) -> dict[str, set[bytes]]:
    return {}


def _any_free(
    rule: EvalRule, function: str, source: bytes | None, addresses: Callable[[Message], list[bytes]]
) -> Check:
    providers = rule.settings.derived(_Providers)
    if not providers.domains:
        return never
    if source is None:
        return lambda message: bool(providers.among(addresses(message)))
    pattern = compile_bare(source)
    rivals = rule.settings.derived(_patterns_in_use).setdefault(function, set())
    rivals.add(source)

    def check(message: Message) -> bool:
        free = providers.among(addresses(message))
        if free and len(rivals) > 1:
            raise Unknown(f"SpamAssassin gives every {function} rule the first pattern it used")
        return any(map(pattern.matches, free))

    return check


@eval_function("FreeMail")
def check_freemail_from(rule: EvalRule, source: bytes | None = None) -> Check:
    return _any_free(rule, "check_freemail_from", source, lambda message: message.derived(senders))


@eval_function("FreeMail")
def check_freemail_header(rule: EvalRule, name: bytes, source: bytes | None = None) -> Check:
    spec = name.decode("latin-1") + ":addr"
    return _any_free(
        rule, "check_freemail_header", source, lambda m: m.derived(Headers).values(spec)
    )


@eval_function("FreeMail")
def check_freemail_body(rule: EvalRule, source: bytes | None = None) -> Check:
    return _any_free(
        rule, "check_freemail_body", source, lambda m: m.derived(_read_body).free_addresses
    )
