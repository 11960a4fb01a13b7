"""Write a Tuning as SpamAssassin configuration. The text is built from names and numbers alone."""

from collections.abc import Iterator

from spamtune.model.rules import RuleSet, Scores
from spamtune.model.tuning import (
    SCORE_DECIMALS,
    BayesBand,
    Conjunction,
    GeneratedRule,
    Tally,
    Tuning,
)

BEGIN = "# BEGIN spamtune"
END = "# END spamtune"
BAYES_GUARD = "ifplugin Mail::SpamAssassin::Plugin::Bayes"

_PREAMBLE = (
    "# `spamtune apply` rewrites this block. To overrule a score, set it below the block.",
    "# The four values are for: local tests, with network, with Bayes, with both.",
)
_ASSUMES_LEARNED = "# These scores assume that Bayes has learned the labelled mail."
_MOST_DECIMALS = 12


def render(tuning: Tuning, baseline: RuleSet, *, assumes_learned: bool = False) -> str:
    """The marked block, which is also a complete .cf file. Equal tunings give equal text."""
    generated = sorted(tuning.generated, key=lambda rule: rule.name)
    bands = [rule for rule in generated if isinstance(rule, BayesBand)]
    metas = [rule for rule in generated if not isinstance(rule, BayesBand)]
    lines = [BEGIN, *_PREAMBLE]
    if assumes_learned:
        lines.append(_ASSUMES_LEARNED)
    lines.append(f"required_score {number(tuning.required_score)}")
    for name in sorted(tuning.scores.keys() - {rule.name for rule in generated}):
        # Only changes are written, so that upstream's corrections to the rest still arrive.
        if name not in baseline.rules or tuning.scores[name] != baseline.rules[name].scores:
            lines.append(score_line(name, tuning.scores[name]))
    for rule in metas:
        lines += _generated_lines(rule, tuning.scores[rule.name])
    if bands:
        lines.append(BAYES_GUARD)
        for band in bands:
            lines += _generated_lines(band, tuning.scores[band.name])
        lines.append("endif")
    return "\n".join([*lines, END, ""])


def number(value: float) -> str:
    """Fixed notation, the only one SpamAssassin reads. A finer stock score keeps its digits."""
    whole, decimals = f"{value + 0.0:.{_MOST_DECIMALS}f}".split(".")
    return f"{whole}.{decimals.rstrip('0').ljust(SCORE_DECIMALS, '0')}"


def describe(rule: GeneratedRule) -> str:
    if isinstance(rule, BayesBand):
        return f"Bayes spam probability is {rule.low * 100:g} to {rule.high * 100:g}%"
    if isinstance(rule, Tally):
        return f"Signs of good mail add up to {rule.least}"
    return f"Hit {' and '.join(rule.terms)}"


def score_line(name: str, scores: Scores) -> str:
    return f"score {name} {' '.join(map(number, scores))}"


def _expression(rule: Conjunction | Tally) -> str:
    if isinstance(rule, Conjunction):
        return " && ".join(rule.terms)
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
