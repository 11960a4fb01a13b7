"""Where a host name's registered domain starts."""

from collections.abc import Callable

Labels = list[bytes]

_LONGEST_SUFFIX = 4
_SECOND_LEVELS = frozenset(b"ac co com edu go gob gov mil ne net or org".split())


def _looks_public(suffix: Labels) -> bool:
    """A rule of thumb, good enough to group mail by."""
    return len(suffix) == 2 and len(suffix[1]) == 2 and suffix[0] in _SECOND_LEVELS


def registered_labels(host: bytes, is_public: Callable[[Labels], bool]) -> Labels:
    """The longest suffix under which the public registers names, and the label before it."""
    labels = [label for label in host.split(b".") if label]
    lengths = range(min(len(labels), _LONGEST_SUFFIX), 1, -1)
    length = next((length for length in lengths if is_public(labels[-length:])), 1)
    return labels[-length - 1 :]


def registered_domain(host: bytes) -> bytes:
    """`example.org` or `example.co.uk`, where no list of suffixes is at hand."""
    return b".".join(registered_labels(host.lower(), _looks_public))
