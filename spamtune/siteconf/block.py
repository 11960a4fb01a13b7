"""spamtune's marked block: writing it, finding it and reading it back."""

import codecs
import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from spamtune.errors import SpamtuneError
from spamtune.model import (
    GENERATED_PREFIX,
    SCORE_DECIMALS,
    BayesBand,
    GeneratedRule,
    RuleSet,
    Scores,
    SubruleMeta,
    Tally,
    Tuning,
    generated_name,
)
from spamtune.siteconf.policy import THRESHOLD
from spamtune.store.results import RULE_NAME

# --- Write a Tuning as SpamAssassin configuration. The text is built from names and numbers alone.

BEGIN = "# BEGIN spamtune"
END = "# END spamtune"
BAYES_GUARD = "ifplugin Mail::SpamAssassin::Plugin::Bayes"

_PREAMBLE = (
    "# `spamtune apply` rewrites this block. To overrule a score, set it below the block.",
    "# The four values are for: local tests, with network, with Bayes, with both.",
)
_ASSUMES_LEARNED = "# These scores assume that Bayes has learned the labelled mail."
_NOTES = "# How things stood then, so that later edits and rule updates are noticed:"
_EXEMPTION = "# Mail that hits a rule of yours worth required_score keeps its stock verdict."
_EXEMPT = f"__{GENERATED_PREFIX}EXEMPT"
UNDO_PREFIX = f"{GENERATED_PREFIX}UNDO_"
_MOST_DECIMALS = 12


def render(tuning: Tuning, stock_rules: RuleSet, *, assumes_learned: bool = False) -> str:
    """The marked block, which is also a complete .cf file. Equal tunings give equal text."""
    generated = sorted(tuning.generated, key=lambda rule: rule.name)
    bands = [rule for rule in generated if isinstance(rule, BayesBand)]
    metas = [rule for rule in generated if not isinstance(rule, BayesBand)]
    lines = [BEGIN, *_PREAMBLE]
    if assumes_learned:
        lines.append(_ASSUMES_LEARNED)
    # Only changes are written, so that updates and the admin's edits still reach the rest.
    if tuning.required_score != stock_rules.required_score:
        lines.append(f"required_score {number(tuning.required_score)}")
    rescored = [
        name
        for name in sorted(tuning.scores.keys() - {rule.name for rule in generated})
        if name not in stock_rules.rules or tuning.scores[name] != stock_rules.rules[name].scores
    ]
    lines += (score_line(name, tuning.scores[name]) for name in rescored)
    for rule in metas:
        lines += _generated_lines(rule, tuning.scores[rule.name])
    if bands:
        lines.append(BAYES_GUARD)
        for band in bands:
            lines += _generated_lines(band, tuning.scores[band.name])
        lines.append("endif")
    lines += _exemption_lines(tuning, stock_rules)
    return "\n".join([*lines, *_note_lines(rescored, stock_rules), END, ""])


def undoing(tuning: Tuning, stock_rules: RuleSet) -> dict[str, tuple[str, Scores]]:
    """The metas that take each change back for exempt mail: their expressions and scores."""
    if not stock_rules.exempting:
        return {}
    metas = {}
    if rise := tuning.required_score - stock_rules.required_score:
        metas[f"{UNDO_PREFIX}THRESHOLD"] = (_EXEMPT, (rise, rise, rise, rise))
    for name, tuned in sorted(tuning.scores.items()):
        stock = stock_rules.rules[name].scores if name in stock_rules.rules else (0, 0, 0, 0)
        a, b, c, d = (old - new for old, new in zip(stock, tuned, strict=True))
        if a or b or c or d:
            metas[generated_name(name, UNDO_PREFIX, 8)] = (f"{_EXEMPT} && {name}", (a, b, c, d))
    return metas


def added_rules(tuning: Tuning, stock_rules: RuleSet) -> list[str]:
    """The name of every rule that the block defines."""
    return [_EXEMPT, *undoing(tuning, stock_rules), *(rule.name for rule in tuning.generated)]


def number(value: float) -> str:
    """Fixed notation, the only one SpamAssassin reads. A finer stock score keeps its digits."""
    whole, decimals = f"{value + 0.0:.{_MOST_DECIMALS}f}".split(".")
    return f"{whole}.{decimals.rstrip('0').ljust(SCORE_DECIMALS, '0')}"


def describe(rule: GeneratedRule) -> str:
    """For mail users, who see it in their spam reports."""
    if isinstance(rule, BayesBand):
        return f"Its wording gives a {rule.low * 100:g} to {rule.high * 100:g}% chance of spam"
    if isinstance(rule, Tally):
        return f"Resembles the good mail received here (level {rule.least})"
    return "Has a trait common in the spam received here"


def score_line(name: str, scores: Scores) -> str:
    return f"score {name} {' '.join(map(number, scores))}"


def _expression(rule: GeneratedRule) -> str:
    if not isinstance(rule, Tally):
        return rule.terms[0]
    pairs = zip(rule.terms, rule.weights, strict=True)
    return f"({' + '.join(f'{weight} * ({term} > 0)' for term, weight in pairs)}) >= {rule.least}"


def _generated_lines(rule: GeneratedRule, scores: Scores) -> Iterator[str]:
    if isinstance(rule, BayesBand):
        yield f"body {rule.name} eval:check_bayes('{rule.low:.6f}', '{rule.high:.6f}')"
        flag = "learn"
    else:
        yield f"meta {rule.name} {_expression(rule)}"
        flag = "noautolearn"
    yield f"describe {rule.name} {describe(rule)}"
    yield f"tflags {rule.name} {flag}{' nice' if min(scores) < 0 else ''}"
    yield score_line(rule.name, scores)


def _exemption_lines(tuning: Tuning, stock_rules: RuleSet) -> Iterator[str]:
    if metas := undoing(tuning, stock_rules):
        yield _EXEMPTION
        yield f"meta {_EXEMPT} {' || '.join(stock_rules.exempting)}"
    for name, (expression, scores) in metas.items():
        yield f"meta {name} {expression}"
        yield f"describe {name} Correction, so that this site's own rule decides"
        yield f"tflags {name} noautolearn"
        yield score_line(name, scores)


def _note_lines(rescored: list[str], stock_rules: RuleSet) -> Iterator[str]:
    own = stock_rules.own
    yield _NOTES
    for name in rescored:
        if rule := stock_rules.rules.get(name):
            yield f"# stock {name} {' '.join(map(number, rule.scores))}"
    # Not all of the site's lines: a downloaded rule set may have thousands.
    for name in sorted(own.scores.keys() & {THRESHOLD, *rescored, *own.in_local_cf, *own.edited}):
        yield f"# yours {name} {own.scores[name]}".rstrip()
        if name in own.edited:
            yield f"# edited {name}"


# --- Find, read and replace spamtune's block in a file whose other bytes are the admin's.

_MARKER = re.compile(
    rb"(?:^|(?<=\A%s))[ \t]*(%s|%s)[ \t\r]*(?:\n|\Z)"
    % (codecs.BOM_UTF8, BEGIN.encode(), END.encode()),
    re.MULTILINE,
)
_NUMBER = r"-?[0-9]{1,6}(?:\.[0-9]{1,20})?"
_OURS = rf"{GENERATED_PREFIX}[A-Z0-9_]+"
_THRESHOLD = re.compile(rf"required_score ({_NUMBER})")
_SCORE = re.compile(rf"score ({RULE_NAME})((?: {_NUMBER}){{4}}| {_NUMBER})")
_BAND = re.compile(rf"body ({_OURS}) eval:check_bayes\('({_NUMBER})', '({_NUMBER})'\)")
_META = re.compile(rf"meta ({_OURS}) ({RULE_NAME})")
_SIGN = rf"([0-9]{{1,6}}) \* \(({RULE_NAME}) > 0\)"
_TALLY = re.compile(rf"meta ({_OURS}) \({_SIGN}(?: \+ {_SIGN})*\) >= (?P<least>[0-9]{{1,6}})")
_EXEMPTING = re.compile(rf"meta {_EXEMPT} ({RULE_NAME}(?: \|\| {RULE_NAME})*)")
_UNDOING = re.compile(rf"meta ({UNDO_PREFIX}[A-Z0-9_]+) {_EXEMPT}(?: && {RULE_NAME})?")
_DERIVED = re.compile(rf"|{BAYES_GUARD}|endif|(?:describe|tflags) {_OURS} .*")
_NOTE = re.compile(rf"^[ \t]*# (stock|yours|edited) ({RULE_NAME})\b(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Parts:
    """A file, cut around the block. Without a block, all of it is `before`."""

    before: bytes
    block: bytes = b""
    after: bytes = b""

    def with_block(self, block: bytes) -> bytes:
        """The file with `block`, in the file's own line ends, in place of the present one."""
        first_line = (self.before + self.block).partition(b"\n")[0]
        newline = b"\r\n" if first_line.endswith(b"\r") else b"\n"
        is_open = self.before.removeprefix(codecs.BOM_UTF8)[-1:] not in (b"", b"\n")
        lines = block.splitlines()
        gap = newline if lines and is_open else b""
        return self.before + gap + b"".join(line + newline for line in lines) + self.after


def split(data: bytes, path: Path) -> Parts:
    markers = list(_MARKER.finditer(data))
    if not markers:
        return Parts(data)
    kinds = [marker[1].decode() for marker in markers]
    if kinds == [BEGIN, END]:
        start, end = markers[0].start(), markers[1].end()
        return Parts(data[:start], data[start:end], data[end:])
    lines = [data.count(b"\n", 0, marker.start()) + 1 for marker in markers[:4]]
    if kinds[:4] == [BEGIN, END] * 2:
        raise SpamtuneError(
            f"{path} holds more than one spamtune block (lines {lines[0]}-{lines[1]} and "
            f"{lines[2]}-{lines[3]}); delete all but one"
        )
    found = ", ".join(f"`{kind}` on line {line}" for kind, line in zip(kinds, lines, strict=False))
    raise SpamtuneError(
        f"spamtune's block in {path} is damaged (found {found}); leave one `{BEGIN}` above its "
        f"lines and one `{END}` below them, or delete them all"
    )


def parse(parts: Parts, path: Path, required_score: float) -> Tuning:
    """What the block says. A line that the next `apply` would silently drop is refused."""
    scores: dict[str, Scores] = {}
    generated: dict[str, GeneratedRule] = {}
    exempt: tuple[str, ...] = ()
    undone = set()
    for number, raw in enumerate(_directives(parts), parts.before.count(b"\n") + 1):
        line = raw.decode("latin-1")
        if match := _THRESHOLD.fullmatch(line):
            required_score = float(match[1])
        elif match := _SCORE.fullmatch(line):
            first, second, third, fourth = map(float, (match[2].split() * 4)[:4])
            scores[match[1]] = (first, second, third, fourth)
        elif rule := _generated_rule(line):
            generated[rule.name] = rule
        elif match := _EXEMPTING.fullmatch(line):
            exempt = tuple(match[1].split(" || "))
        elif match := _UNDOING.fullmatch(line):
            undone.add(match[1])
        elif not _DERIVED.fullmatch(line):
            raise SpamtuneError(
                f"{path}:{number}: this line is inside spamtune's block but is not spamtune's; "
                f"move it below `{END}`"
            )
    if unscored := (generated.keys() | undone) - scores.keys():
        raise SpamtuneError(
            f"spamtune's block in {path} is damaged: {min(unscored)} has no score; "
            "delete that rule's other lines too"
        )
    scores = {name: four for name, four in scores.items() if name not in undone}
    return Tuning(required_score, scores, tuple(generated.values()), exempt)


@dataclass(frozen=True)
class Notes:
    """What the block's comments say of the configuration that it was written over."""

    stock: Mapping[str, Scores]
    yours: Mapping[str, str]  # as in OwnConfig.scores
    edited: frozenset[str]


def parse_notes(parts: Parts) -> Notes | None:
    """None without a block, and for one from version 0.1."""
    text = parts.block.decode("latin-1")
    if _NOTES not in text:
        return None
    found: dict[str, dict[str, str]] = {"stock": {}, "yours": {}, "edited": {}}
    for kind, name, rest in _NOTE.findall(text):
        found[kind][name] = " ".join(rest.split())
    stock = {}
    for name, values in found["stock"].items():
        if re.fullmatch(rf"{_NUMBER}(?: {_NUMBER}){{3}}", values):
            a, b, c, d = map(float, values.split())
            stock[name] = (a, b, c, d)
    return Notes(stock, found["yours"], frozenset(found["edited"]))


def directives_digest(parts: Parts) -> str:
    return hashlib.sha256(b"\n".join(filter(None, _directives(parts)))).hexdigest()


def _directives(parts: Parts) -> list[bytes]:
    """The block's lines as SpamAssassin reads them: without comments and needless blanks."""
    return [b" ".join(line.partition(b"#")[0].split()) for line in parts.block.split(b"\n")]


def _generated_rule(line: str) -> GeneratedRule | None:
    rule: GeneratedRule
    if match := _BAND.fullmatch(line):
        rule = BayesBand(float(match[2]), float(match[3]))
    elif match := _META.fullmatch(line):
        rule = SubruleMeta((match[2],))
    elif match := _TALLY.fullmatch(line):
        weights, terms = zip(*re.findall(_SIGN, line), strict=True)
        rule = Tally(terms, tuple(map(int, weights)), int(match["least"]))
    else:
        return None
    return rule if rule.name == match[1] else None
