"""The engine's view of a message beside the real SpamAssassin's, fact by fact."""

import marshal
import subprocess
from pathlib import Path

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
            yield as_bytes(marshal.load(dump) | marshal.load(dump))


def as_bytes(value):
    if isinstance(value, dict):
        return {as_bytes(key): as_bytes(item) for key, item in value.items()}
    if isinstance(value, list):
        return [as_bytes(item) for item in value]
    return value.encode(errors="surrogatepass") if isinstance(value, str) else value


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
