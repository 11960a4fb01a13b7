"""TextCat: text in a language that the site's `ok_languages` do not cover."""

import re

from spamtune.engine.evals._common import never
from spamtune.engine.languages import language_metadata, wanted_languages
from spamtune.engine.message import Message
from spamtune.engine.registry import Check, EvalRule, eval_function
from spamtune.engine.tables import Tables
from spamtune.errors import Unknown

_EIGHT_HIGH_BYTES = re.compile(rb"[\x80-\xff]{8}")


@eval_function("TextCat")
def check_language(rule: EvalRule) -> Check:
    wanted = set(wanted_languages(rule.settings))

    def check(message: Message) -> bool:
        models = message.derived(language_metadata)[b"x-languages"].split()
        found = {name.partition(b".")[0] for name in models}
        is_unwanted = bool(found) and found.isdisjoint(wanted)
        if is_unwanted and b"sco" in found | wanted:
            raise Unknown("Scots may count as English")
        return is_unwanted

    return never if b"all" in wanted else check


@eval_function("TextCat")
def check_body_8bits(rule: EvalRule) -> Check:
    wanted = wanted_languages(rule.settings)
    if b"all" in wanted:
        return never
    if any(map(rule.settings.derived(Tables).pattern("languages_8bit").matches, wanted)):
        return never
    return lambda message: any(
        not line.isascii() and _EIGHT_HIGH_BYTES.search(line) for line in message.body_lines
    )
