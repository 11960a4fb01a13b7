"""The engine's view of a message beside the real SpamAssassin's, fact by fact."""

import marshal
import subprocess
from collections import Counter
from pathlib import Path

from spamtune.engine.config import resolve
from spamtune.engine.message import Message
from spamtune.engine.message.characters import from_utf8, narrow
from spamtune.engine.message.html import MEASURES
from spamtune.engine.message.tokens import bayes_tokens, token_hashes
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from tests.support.differential import configured
from tests.support.tables import with_tables

DUMPER = Path(__file__).with_name("view_dump.pl")
FLAGS = ("missing_mime_headers", "missing_mime_head_body_separator", "mime_epilogue_exists")


def ask_spamassassin(messages, site_dir, rules_dir, scratch):
    paths = [scratch / f"{number}.eml" for number in range(len(messages))]
    for path, message in zip(paths, messages, strict=True):
        path.write_bytes(message)
    with (scratch / "dump").open("wb") as dump:
        subprocess.run(
            ["perl", DUMPER, site_dir, rules_dir],
            input="".join(f"{path}\n" for path in paths).encode(),
            stdout=dump,
            check=True,
        )
    return list(read_dump(scratch / "dump"))


def read_dump(path):
    with open(path, "rb") as dump:
        while dump.peek(1):
            yield narrowed(marshal.load(dump))


def narrowed(value):
    if isinstance(value, dict):
        return {narrowed(key): narrowed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [narrowed(item) for item in value]
    return narrow(value) if isinstance(value, str) else value


def structure(message, real):
    """Triples of a fact's name, our value and SpamAssassin's."""
    yield "full", message.full, real[b"full"]
    yield "head", message.head, real[b"head"]
    for flag in ("missing_head_body_separator", "truncated_header"):
        yield flag, getattr(message, flag), bool(real[flag.encode()])
    for flag in FLAGS:
        yield flag, getattr(message.tree, flag), bool(real[flag.encode()])
    state = {key: int(value) for key, value in (real[b"mime_boundary_state"] or {}).items()}
    yield "boundaries", message.tree.boundary_state, state
    yield "types", [part.type for part in message.parts], [p[b"type"] for p in real[b"parts"]]
    for part, theirs in zip(message.parts, real[b"parts"], strict=False):
        yield "field names", [name for name, _ in part.fields], theirs[b"names"]
        for name, values in theirs[b"decoded"].items():
            yield "raw field", part.raw_header(name), theirs[b"raw"][name]
            yield "decoded field", part.header(name), [value + b"\n" for value in values]
        yield "is leaf", part.is_leaf, theirs[b"leaf"] == b"1"
        if b"body" in theirs:
            yield "charset", part.charset, theirs[b"charset"]
            yield "file name", part.name, theirs[b"name"]
            yield "raw body", part.raw, theirs[b"body"]
            yield "content", part.content, theirs[b"content"]


def html(message, real):
    for part, theirs in zip(message.parts, real[b"parts"], strict=True):
        facts = theirs.get(b"html")
        yield "is html", bool(part.is_leaf and part.html), bool(facts)
        if not facts:
            continue
        document = part.html
        yield (
            "open elements",
            {from_utf8(k): n for k, n in document.inside.items()},
            numbers(facts[b"inside"] or {}),
        )
        yield "comments", gathered(document.comments), facts[b"comment"] or []
        yield "scripts", gathered(document.scripts), facts[b"script"] or []
        yield "rendered", narrow(document.text), theirs[b"rendered"]
        yield "invisible", narrow(document.invisible), theirs[b"invisible"]
        yield "visible", narrow(document.visible), theirs[b"visible"]
        yield "titles", gathered(document.titles), facts[b"title"] or []
        yield "anchors", gathered(document.anchors), facts[b"anchor"] or []
        measures = {k: v for k, v in facts.items() if v and k.decode() in MEASURES}
        ours = {name.encode(): value for name, value in document.measures.items()}
        yield "measures", numbers(ours), numbers(measures)
        links = {narrow(uri): (k.types, k.anchor_text) for uri, k in document.links.items()}
        real_links = {
            uri: (set(link.get(b"types", ())), link.get(b"anchor_text", []))
            for uri, link in (facts[b"uri_detail"] or {}).items()
        }
        yield "links", links, real_links


def gathered(texts):
    return [from_utf8(bytes(text)) for text in texts]


def numbers(values):
    return {name: float(f"{float(value):.15g}") for name, value in values.items()}


def text(message, real):
    for part, theirs in zip(message.parts, real[b"parts"], strict=True):
        if part.is_leaf:
            yield "text", narrowed(part.rendered), theirs[b"rendered"]
    yield "body", message.body_lines, real[b"body"]
    yield "rawbody", message.rawbody_chunks, real[b"rawbody"]


def uris(message, real):
    yield "found", set(message.uri_details), set(real[b"details"])
    for uri, theirs in real[b"details"].items():
        ours = message.uri_details[uri]
        yield (
            "cleaned",
            {uri: set(map(narrow, ours.cleaned))},
            {uri: set(theirs.get(b"cleaned", ()))},
        )
        yield "hosts", {uri: ours.hosts}, {uri: theirs.get(b"hosts", {})}
        yield "uri types", {uri: ours.types}, {uri: set(theirs.get(b"types", ()))}
        yield "anchor text", ours.anchor_text, theirs.get(b"anchor_text", [])
    yield "uris", Counter(message.uris + message.wide_uris), Counter(real[b"uris"])


def tokens(message, real):
    ours = {digest.hex().encode() for digest in token_hashes(message)}
    words = real[b"tokens"]
    yield "tokens", {words.get(digest, digest) for digest in ours}, set(words.values())
    found = bayes_tokens(message)
    yield "generated id", found.learned_as, real[b"generated_id"]
    yield "message id", found.message_id, real[b"message_id"] or b""


ASPECTS = (structure, html, text, uris, tokens)


def compare(messages, config, scratch):
    """Check every fact of every message. Return the reasons where the engine did not know."""
    with configured(config) as (site_dir, rules_dir):
        answers = ask_spamassassin(messages, site_dir, rules_dir, scratch)
        resolved = resolve(site_dir, rules_dir)
    settings = with_tables(Settings.of(resolved.directives, resolved.plugins))
    reasons = []
    for data, real in zip(messages, answers, strict=True):
        try:
            message = Message(data, settings)
            for aspect in ASPECTS:
                for fact, ours, theirs in aspect(message, real):
                    assert ours == theirs, f"{fact}: {contrast(ours, theirs)} in {data!r:.300}"
        except Unknown as unknown:
            reasons.append(str(unknown))
    return reasons


def contrast(ours, theirs):
    if isinstance(ours, set):
        ours, theirs = ours - theirs, theirs - ours
    ours, theirs = repr(ours), repr(theirs)
    unequal = (at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b)
    start = max(next(unequal, len(ours)) - 60, 0)
    return f"ours {ours[start:]:.200}, SpamAssassin's {theirs[start:]:.200}"
