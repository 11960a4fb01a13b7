"""Rules for the native engine: their patterns, tags and expressions, run over a message."""

from contextlib import suppress
from pathlib import Path

from spamtune.engine.config import describe
from spamtune.engine.config.reader import Reader
from spamtune.engine.prefilter import Filters, compile_outlines, find_literals, pattern_key
from spamtune.engine.program import Program
from spamtune.engine.release import DEFAULT_PLUGINS, PLUGIN_PREFIX
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from spamtune.errors import SpamtuneError

_PLUGINS = "".join(f"loadplugin {PLUGIN_PREFIX}{name}\n" for name in DEFAULT_PLUGINS).encode()
_MESSAGE = b"Subject: caf\xe9 offer\nTo: ann@x.com\n\nDear ann, an OFFER: http://x.com/a{1} 12\n"
SEEDS = [
    rb"""body A /\boff[e3]r\b|(?:dear\s+){1,2}ann/i
body B m{(?<=a)(n)\1, (?i:AN)}
body C /caf\x{c9}(?!x) off/i
body D /http:\/\/[^\/]+ \/a \{/x
tflags D multiple maxhits=2 nosubject
meta E (A + B) / 2 > 0.5 ? !C : rules_matching(?) ^ 1
""",
    rb"""replace_tag O [o0]
replace_inter GAP \W?
rawbody A /<inter GAP><O><O>|OFFER/
replace_rules A
header B To:addr =~ /(?<NAME>\w+)@/ [if-unset: x]
full C /Dear %{NAME}/
mimeheader D Subject:raw !~ /x/
tflags D range=1-2 concat
header E eval:check_header_count_range('To', 1, "2")
header F exists:To
""",
]


def check(data: bytes) -> None:
    """Nothing may crash, and the prefilter may change no result."""
    if b"include" in data.lower():  # it would read this machine's files
        return
    with suppress(SpamtuneError):
        reader = Reader({})
        reader.read_text(_PLUGINS + data, Path("local.cf"))
        resolved = describe(reader)
        settings = Settings.of(resolved.directives, resolved.plugins)
        program = Program(resolved.rules, settings, resolved.rules.rules)
        patterns = [test.rule.pattern for test in program.patterns.values()]
        literals = find_literals(patterns)
        filtered = (one for one in patterns if pattern_key(one) in literals)
        outlines = compile_outlines(filtered, for_plain_text=False)
        choices = Filters(), Filters(literals), Filters(literals, outlines)
        scanners = [Scanner(program, filters) for filters in choices]
        plain, *others = (one.conclude([one.examine(_MESSAGE)])[0] for one in scanners)
        assert others == [plain, plain] or plain.unknown
