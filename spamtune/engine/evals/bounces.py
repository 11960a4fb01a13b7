"""VBounce: whether a bounce quotes a message that left through the site's own relays."""

import re

from spamtune.engine.evals._common import never, with_old_names
from spamtune.engine.evals.globs import address_list
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function

_QUOTED_FIELD = re.compile(rb"[> ]*+received:", re.I)
_RAW_FIELD = re.compile(rb"^[> ]*+received:.*(?>(?:\n[ \t\r\f\v].*)*)", re.I | re.M)
# A name takes the blank after it, so that of two names in a row only the first is seen.
_NAME_IN_TEXT = re.compile(rb" (?=\S[^\s.]*+\.\S)(\S++) ")
_NAME_IN_FIELD = re.compile(rb"\s(?=\S[^\s.]*+\.\S)(\S++)\s")


@eval_function("VBounce")
def have_any_bounce_relays(rule: EvalRule) -> Check:
    has_relays = bool(address_list(rule.settings, "welcomelist_bounce_relays"))
    return lambda message: has_relays


def _quoted_names(message: Message) -> list[bytes]:
    rendered = filter(_QUOTED_FIELD.match, message.body_lines)
    names = [name for line in rendered for name in _NAME_IN_TEXT.findall(line)]
    # An indented field counts only if it is the first; later ones continue the line above.
    fields = enumerate(_RAW_FIELD.findall(message.pristine_body))
    unfolded = (field.replace(b"\n", b"") for at, field in fields if at == 0 or field[:1] != b" ")
    return names + [name for field in unfolded for name in _NAME_IN_FIELD.findall(field)]


@eval_function("VBounce", *with_old_names("check_welcomelist_bounce_relays"))
def check_bounce_relays(rule: EvalRule) -> Check:
    relays = address_list(rule.settings, "welcomelist_bounce_relays")
    return (
        (lambda message: any(name in relays for name in _quoted_names(message)))
        if relays
        else never
    )
