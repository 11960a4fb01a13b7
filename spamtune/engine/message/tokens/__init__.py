"""A message's Bayes tokens, as the hashes that SpamAssassin's database would hold."""

import re
from hashlib import sha1

from spamtune.engine.evals import lists
from spamtune.engine.evals.globs import Globs
from spamtune.engine.message import Message
from spamtune.engine.message.tokens.header import header_texts
from spamtune.engine.message.tokens.words import Region, Vocabulary
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.model import BayesTokens, token_hash

_ODD_BREAK = re.compile(rb"[\xa1-\xff](?:--|\.\.\.)|(?:--|\.\.\.)[\xa1-\xff]|[\x80-\xff][\x85\xa0]")
_USUAL_SOURCES = frozenset({b"header", b"visible", b"invisible", b"uri"})


def bayes_tokens(message: Message) -> BayesTokens:
    hashes = b"".join(token_hashes(message))
    return BayesTokens(hashes, _generated_id(message), _message_id(message), _is_ignored(message))


def token_hashes(message: Message) -> set[bytes]:
    sources = message.settings.derived(_sources)
    vocabulary = message.settings.derived(Vocabulary)
    hashes: set[bytes] = set()
    if b"visible" in sources:
        hashes.update(vocabulary.hashes(message.visible_lines, b"", Region.BODY))
    if b"invisible" in sources and message.html:
        hashes.update(vocabulary.hashes(message.invisible_lines, b"I*:", Region.BODY))
    if b"uri" in sources:
        plain = [uri for uri in message.all_uris if isinstance(uri, bytes)]
        hashes.update(vocabulary.hashes(plain, b"", Region.URI))
        if wide := [_as_latin_1(uri) for uri in message.all_uris if isinstance(uri, str)]:
            hashes.update(vocabulary.hashes(wide, b"", Region.WIDE_URI))
    if b"header" in sources:
        for name, text in header_texts(message).items():
            hashes.update(vocabulary.hashes([text], b"H%s:" % name, Region.HEADER))
    hashes.discard(token_hash(b""))
    return hashes


def _as_latin_1(uri: str) -> bytes:
    """A character beyond Latin-1 parts words, as the `?` in its place does."""
    data = uri.encode("latin-1", "replace")
    if _ODD_BREAK.search(data):
        raise Unknown("the message has a link with punctuation amid accented letters")
    return data


def _sources(settings: Settings) -> frozenset[bytes]:
    sources = _USUAL_SOURCES
    for word in map(bytes.lower, settings.words("bayes_token_sources")):
        name = b"all" if word == b"none" else word.removeprefix(b"no")
        named = _USUAL_SOURCES | {b"mimepart"} if name == b"all" else {name}
        sources = sources - named if word.startswith(b"no") else sources | named
    if b"mimepart" in sources:
        raise Unknown("bayes_token_sources includes mimepart")
    return sources


def _generated_id(message: Message) -> bytes:
    """What SpamAssassin files a learned message under."""
    body = _digest(message.pristine_body.replace(message.line_ending, b"\n"))
    to, date = (b"".join(message.header(name)[-1:]) for name in (b"to", b"date"))
    return _digest(b"\0".join([to, date, body])) + b"@sa_generated"


def _digest(data: bytes) -> bytes:
    return sha1(data, usedforsecurity=False).hexdigest().encode()


def _message_id(message: Message) -> bytes:
    value = message.last_header(b"message-id")
    return value[1:-1] if value.startswith(b"<") and value.endswith(b">") else b""


def _is_ignored(message: Message) -> bool:
    sides = (("bayes_ignore_from", lists.senders), ("bayes_ignore_to", lists.recipients))
    for name, addresses in sides:
        listed = message.settings.derived(_ignore_lists)[name]
        if listed and any(address in listed for address in addresses(message)):
            return True
    return False


def _ignore_lists(settings: Settings) -> dict[str, Globs]:
    return {
        name: lists.configured(settings, name) for name in ("bayes_ignore_from", "bayes_ignore_to")
    }
