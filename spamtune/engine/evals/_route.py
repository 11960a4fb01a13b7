"""What several eval functions ask of the text of the Received fields."""

from collections.abc import Iterator

from spamtune.engine.evals._common import header
from spamtune.engine.headers.words import between, clauses
from spamtune.engine.message import Message

_QMAIL_INVOKER_BYTES = range(3, 21)


def is_below(host: bytes, *domains: bytes) -> bool:
    return host[1:].endswith(tuple(b"." + domain for domain in domains))


def qmail_runs(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The HOW and WHEN of each `(qmail 123 invoked HOW); WHEN`."""
    for process, rest in clauses(text, b"qmail"):
        if process.isdigit():
            how, _, when = between(rest, b"invoked ", b"").partition(b"); ")
            yield how, when


def _is_dated_run(how: bytes, when: bytes) -> bool:
    day, _, rest = when.partition(b" ")
    is_dated = day.isdigit() and rest[3:4] == b" " and rest[4:5].isdigit()
    return is_dated and (
        how == b"from network" or len(between(how, b"by ", b"")) in _QMAIL_INVOKER_BYTES
    )


def _is_from_ezmlm(message: Message) -> bool:
    contacts = (
        between(line, b"contact ", b"; run by ezmlm")
        for line in header(message, "Mailing-List").split(b"\n")
    )
    if not any(b"@" in contact[1:-1] and b" " not in contact for contact in contacts):
        return False
    lists = (
        between(line, b"mailing list ", b"").partition(b" ")[0]
        for line in header(message, "Delivered-To").split(b"\n")
    )
    return any(b"@" in address[1:-1] for address in lists) and any(
        _is_dated_run(*run) for run in qmail_runs(header(message, "Received"))
    )


def was_removed(message: Message) -> bool:
    """The fields are missing, or a list server that drops the earlier ones has had the message."""
    received = header(message, "Received")
    notes = (note for note, _ in clauses(received, b"from groups.msn.com"))
    return (
        not received
        or any(is_below(between(note, b"(", b""), b"msn.com") for note in notes)
        or _is_from_ezmlm(message)
    )
