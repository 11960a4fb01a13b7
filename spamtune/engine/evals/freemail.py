"""FreeMail: free mailboxes among the senders, the reply addresses and the text."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from spamtune.engine.evals._body_addresses import addresses_in, without_quoted_addresses
from spamtune.engine.evals._common import ends_with_word, header, is_mail_link, never
from spamtune.engine.evals.lists import senders
from spamtune.engine.headers import Headers
from spamtune.engine.headers.words import between, hex_outline
from spamtune.engine.message import Message
from spamtune.engine.patterns import compile_bare
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown

_MOST_LINKED = 20
_MOST_READ = 40

_ROLES = {
    *b"abuse contact helpdesk info kontakt sales support bounce- bounced-".split(),
    *b"domainmaster hostmaster postmaster".split(),
}
_ID_OUTLINES = {b"00000000.00000000", b"00000000-0000-0000-0000-000000000000"}
_BULK_PREFIXES = tuple(b"sentto- owner- return- bounce- bounced- grbounce- grbounced-".split())
_BULK_ENDINGS = tuple(b"-request -bounce -bounces -admin -owner".split())
_BULK_NAMES = {b"domainmaster", b"hostmaster", b"postmaster", b"double-bounce"}
_JOINTS = [b"", *(bytes([byte]) for byte in b"._`abcdefghijklmnopqrst")]  # but no hyphen
_NO_REPLY = tuple(b"no" + joint + word for joint in _JOINTS for word in (b"reply", b"replies"))


def _is_machine_made(user: bytes) -> bool:
    """An id, or an address that a forwarder has packed into another with equals signs."""
    return (
        user.startswith(b"undisclosed")
        or hex_outline(user) in _ID_OUTLINES
        or hex_outline(between(user, b"request-", b"")) == b"0" * 16
        or b"=" in user[1:].partition(b"=")[2][1:-1]
    )


def _refuses_replies(user: bytes) -> bool:
    return any(
        ends_with_word(user, lead + ending)
        for ending in filter(user.endswith, _NO_REPLY)
        for lead in (b"", *(b"do" + joint for joint in _JOINTS))
    )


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

    def among(self, addresses: Iterable[bytes]) -> list[bytes]:
        return [address for address in map(bytes.lower, addresses) if self._holds(address)]

    def _holds(self, address: bytes) -> bool:
        user, _, domain = address.rpartition(b"@")
        return (
            (domain in self.domains or self._wild.fullmatch(domain) is not None)
            and self._excepted.isdisjoint((address, domain))
            and not (user in _ROLES or _is_machine_made(user))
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
    found = (next(addresses_in(uri, message), None) for uri in links)
    return {match[0].lower() for match in found if match and match.start() == 7}


def _read_body(message: Message) -> _Body:
    settings, lines = message.settings, list(message.body_lines)
    seen = _linked_addresses(message)
    if len(seen) > _MOST_LINKED:
        raise Unknown("SpamAssassin reads a chance selection of this message's mailto links")
    for number, line in enumerate(lines):
        if (b"@" in line or b"%40" in line) and len(seen) < _MOST_READ:
            lines[number] = line = without_quoted_addresses(line, message)
            for found in addresses_in(line, message):
                if len(seen) < _MOST_READ:
                    seen.add(found[0].lower())
    free = settings.derived(_Providers).among(seen)
    too_many = 0 < settings.number("freemail_max_body_emails", 5) <= len(seen) or (
        0 < settings.number("freemail_max_body_freemails", 3) <= len(free)
    )
    return _Body(
        lines, [] if too_many and settings.number("freemail_skip_when_over_max", 1) else free
    )


def _is_from_list_server(message: Message) -> bool:
    user, at, _ = header(message, "EnvelopeFrom").lower().rpartition(b"@")
    return bool(at) and (
        user in _BULK_NAMES
        or user.endswith(_BULK_ENDINGS)
        or user[:-1].startswith(_BULK_PREFIXES)
        or b"=" in user[1:-1]
        or _refuses_replies(user)
    )


def _reply_addresses(message: Message, mode: bytes) -> list[bytes] | bool:
    """The addresses to compare with the text, or the answer if the header settles it."""
    headers, providers = message.derived(Headers), message.settings.derived(_Providers)
    authors, replies = headers.values("From:addr"), headers.values("Reply-To:addr")
    free_author, free_reply = providers.among(authors), providers.among(replies)
    if not free_reply and not (free_author and mode == b"reply" and not replies):
        return False
    if message.settings.derived(_skips_lists) and _is_from_list_server(message):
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
    if function == "check_freemail_body":
        return _edited_lines
    if function != "check_freemail_replyto" or mode not in (b"reply", b"replyto"):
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
