"""Small pieces that several eval functions share."""

import math
from collections.abc import Callable

from spamtune.engine.headers import Headers
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.errors import Unknown


def header(message: Message, spec: str) -> bytes:
    return message.derived(Headers).text(spec)


def simple(plugin: str, *names: str) -> Callable[[Check], Check]:
    """Register a check that takes no arguments, under `names` or its own name."""

    def register(check: Check) -> Check:
        def bind(rule: EvalRule) -> Check:
            return check

        eval_function(plugin, *(names or (check.__name__,)))(bind)
        return check

    return register


def misses_unless(
    has_work: Check, plugin: str, functions: str, unknown: type[Unknown] = Unknown
) -> None:
    """Register functions that miss most mail, and leave the rest to SpamAssassin."""

    def check(message: Message) -> bool:
        if message.derived(has_work):
            raise unknown(f"the {plugin} plug-in has to look at it")
        return False

    def bind(rule: EvalRule, *arguments: bytes) -> Check:
        return check

    eval_function(plugin, *functions.split())(bind)


def never(message: Message) -> bool:
    return False


def bounds(least: bytes, most: bytes) -> tuple[float, float]:
    """Two arguments, of which either may be `undef` for no bound."""
    return (
        -math.inf if least == b"undef" else float(least),
        math.inf if most == b"undef" else float(most),
    )


def with_old_names(*names: str) -> list[str]:
    """Each name as it is spelt since SpamAssassin 4, and as it was before."""
    old = (
        name.replace("welcomelist", "whitelist").replace("blocklist", "blacklist") for name in names
    )
    return list(dict.fromkeys([*names, *old]))


def is_mail_link(uri: bytes | str) -> bool:
    return uri[:7].lower() in (b"mailto:", "mailto:")


def ends_with_word(text: bytes, ending: bytes) -> bool:
    """Whether it ends so, with no letter, digit or underscore just before."""
    before = text[: len(text) - len(ending)][-1:]
    return text.endswith(ending) and not (before.isalnum() or before == b"_")


def count_bytes(text: bytes, kind: bytes) -> int:
    return len(text) - len(text.translate(None, kind))
