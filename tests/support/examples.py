"""The examples in the docs that the tests of hosts carry out, word for word."""

import re
import textwrap
from pathlib import Path

_DOCS = Path(__file__).parents[2] / "docs"
_BLOCK = re.compile(r"^( *)```\w*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

# Each is known by words that it holds, whichever page it is on.
MARKS = {
    "amavis marks all mail": "$sa_tag_level_deflt = ",
    "Dovecot 2.3 copies mail": "imapsieve_mailbox1_name",
    "Dovecot 2.4 copies mail": "imapsieve_from",
    "spam.sieve": 'pipe :copy "spamtune-label"',
    "spamtune-label": 'mktemp "/var/lib/spamtune/',
    "remove the package": "apt purge spamtune",
    "remove the account": "userdel spamtune",
}


def examples(name):
    blocks = (code for page in _DOCS.rglob("*.md") for _, code in _BLOCK.findall(page.read_text()))
    return {textwrap.dedent(code) for code in blocks if MARKS[name] in code}


def example(name):
    (found,) = examples(name)
    return found
