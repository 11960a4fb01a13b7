"""The report's first lines: what the new scores would do, and what to do about it."""

from dataclasses import dataclass
from enum import StrEnum

from spamtune.model.outcome import Errors, Outcome
from spamtune.model.tuning import Proposal, SiteRules
from spamtune.report.scores import is_live
from spamtune.text import counted


class Standing(StrEnum):
    READY = "ready"
    APPLIED = "applied"
    STALE = "stale"  # the rules have changed since
    REFUSED = "refused"  # the retune gave no proposal
    UNTUNED = "untuned"


@dataclass(frozen=True)
class Answer:
    standing: Standing
    sentence: str
    stock: Errors
    live: Errors  # when the scores were judged
    proposed: Errors | None  # None where no new scores were judged


def answer(
    site: SiteRules,
    outcome: Outcome | None,
    proposal: Proposal | None,
    stock: Errors,
    live: Errors,
    proposed: Errors | None,
) -> Answer:
    """New scores are set against the stock ones, since tuned live ones have seen this mail."""
    standing = _standing(site, outcome, proposal)
    lost = counted(live.false_positives, "good message")
    sentence = f"Your live scores lose {lost} and miss {live.false_negatives:,} spam."
    if proposed and standing is not Standing.REFUSED:
        subject = "The new scores" if live == stock else "Against the stock scores, the new ones"
        sentence = f"{subject} {effect(stock, proposed)}."
    elif proposed and outcome and any(trial.passed for trial in outcome.trials[:1]):
        sentence = f"No change is proposed, though tuning would {effect(stock, proposed)}."
    elif standing is Standing.REFUSED:
        sentence = f"No change is proposed. {sentence}"
    return Answer(standing, sentence, stock, live, proposed)


def effect(before: Errors, after: Errors) -> str:
    """Such as "catch 12 more spam and lose no good mail"."""
    caught = before.false_negatives - after.false_negatives
    lost = after.false_positives - before.false_positives
    spam = f"{'catch' if caught > 0 else 'miss'} {abs(caught):,} more spam"
    if lost:
        noun = f"{'more' if lost > 0 else 'fewer'} good message"
        ham = f"lose {counted(abs(lost), noun)}"
    else:
        ham = "lose no more good mail" if after.false_positives else "lose no good mail"
    joint = "but" if caught * lost > 0 else "and"
    return f"{spam if caught else 'catch as much spam'} {joint} {ham}"


def _standing(site: SiteRules, outcome: Outcome | None, proposal: Proposal | None) -> Standing:
    if proposal is None:
        return Standing.REFUSED if outcome and outcome.reason else Standing.UNTUNED
    if is_live(site, proposal.tuning):
        return Standing.APPLIED
    return Standing.READY if proposal.fingerprint == site.baseline.fingerprint else Standing.STALE
