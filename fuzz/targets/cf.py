"""SpamAssassin's config language, and spamtune's block in it."""

from contextlib import suppress
from pathlib import Path

from spamtune.engine.config import describe
from spamtune.engine.config.reader import Reader
from spamtune.errors import SpamtuneError
from spamtune.siteconf import block
from spamtune.siteconf.block import BEGIN, END

_PATH = Path("local.cf")
SEEDS = [
    rb"""loadplugin Mail::SpamAssassin::Plugin::Check
require_version 4.000001
header A Subject:raw =~ /a\#/i [if-unset: x]
body __B m{b+}
tflags __B multiple maxhits=2
meta C (A + __B > 1) && !D
score A 1 2 0 -0.5
score A (1)
describe A Text
if (version >= 3.004) && can(Mail::SpamAssassin::Conf::feature_subjprefix)
uri D /d/
else
full E eval:f('1', 2)
endif
required_score 5
priority A -9
""",
    f"# mine\r\n{BEGIN}\nrequired_score 5.5\nmeta SPAMTUNE_A A && __B\nscore A 1 2 3 4\n"
    f"body SPAMTUNE_B eval:check_bayes('0.5', '1.0')\n{END}\n".encode(),
    f"{BEGIN}\nscore A 1\n{END}".encode(),
]


def check(data: bytes) -> None:
    with suppress(SpamtuneError):
        parts = block.split(data, _PATH)
        assert parts.before + parts.block + parts.after == data
        block.parse(parts, _PATH, 5.0)
    if b"include" in data.lower():  # it would read this machine's files
        return
    with suppress(SpamtuneError):
        reader = Reader({})
        reader.read_text(data, _PATH)
        describe(reader)
