"""What a proposal would do and what it risks, in the words of both the page and the terminal."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import compress

from spamtune.analyse import scores
from spamtune.delivery.production import uses_bayes
from spamtune.evidence.gather import Evidence
from spamtune.model import (
    BAYES_BIT,
    LOCAL_ONLY,
    NETWORK_BIT,
    Errors,
    Outcome,
    Proposal,
    SiteRules,
    Trial,
)
from spamtune.output import SET_NAMES, counted
from spamtune.scoring.bayes import is_on
from spamtune.scoring.matrix import HeldOut, HitMatrix

_NOTABLE_SHARE = 0.05  # of the site's mail, in one score set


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
    risks: tuple[str, ...]  # sentences, with commands in backticks


def effect(before: Errors, after: Errors, *, is_estimate: bool = False) -> str:
    """Such as "catch 12 more spam and lose no good mail"."""
    caught = before.false_negatives - after.false_negatives
    lost = after.false_positives - before.false_positives
    about = "about " * is_estimate
    spam = f"{'catch' if caught > 0 else 'miss'} {about}{abs(caught):,} more spam"
    if lost:
        noun = f"{'more' if lost > 0 else 'fewer'} good message"
        ham = f"lose {about}{counted(abs(lost), noun)}"
    else:
        ham = "lose no more good mail" if after.false_positives else "lose no good mail"
    joint = "but" if caught * lost > 0 else "and"
    return f"{spam if caught else 'catch as much spam'} {joint} {ham}"


def set_name(score_set: int) -> str:
    return f"score set {score_set} ({SET_NAMES[score_set]})"


@dataclass(frozen=True)
class Findings:
    """What is known of the last retune. There may have been none."""

    evidence: Evidence
    matrix: HitMatrix  # of the score set in question, with its weak labels weighed
    outcome: Outcome | None
    held_out: HeldOut | None
    proposal: Proposal | None
    is_taught: bool = False  # Bayes has learned what the proposal teaches

    @property
    def site(self) -> SiteRules:
        return self.evidence.site

    @cached_property
    def judged(self) -> HeldOut:
        return self.held_out or scores.judged_by(self.evidence, self.site.live)

    @cached_property
    def label_notes(self) -> dict[str, str]:
        return scores.weak_labels(self.evidence, self.matrix, self.judged)

    @cached_property
    def trial(self) -> Trial | None:
        """The one that `held_out` comes from."""
        trials = self.outcome.trials[:1] if self.outcome and self.held_out else ()
        return next((each for each in trials if each.proposed == self._errors[2]), None)

    @property
    def only_teaches(self) -> bool:
        return bool(self.trial and not self.trial.front)

    @property
    def is_flattered(self) -> bool:
        """Tuned live scores have seen the held-out mail, so new ones are set against stock."""
        stock, live, _ = self._errors
        return self.held_out is not None and live != stock and not self.only_teaches

    @property
    def lists_the_test(self) -> bool:
        """Whether `listed` is the test on held-out mail, and not the proposal's own doing."""
        is_waiting = self.standing in (Standing.READY, Standing.STALE)
        return bool(self.trial) and not (is_waiting and self.is_flattered)

    @cached_property
    def listed(self) -> HeldOut:
        """Whose changed verdicts to show. Flattered live scores meet the proposal, which is too."""
        if self.proposal and self.trial and not self.lists_the_test:
            tuning, taught = self.proposal.tuning, self.proposal.teach
            return scores.judged_by(self.evidence, tuning, taught, explained=True)
        return self.judged

    @cached_property
    def standing(self) -> Standing:
        proposal = self.proposal
        if proposal is None:
            return Standing.REFUSED if self.outcome and self.outcome.reason else Standing.UNTUNED
        if scores.is_live(self.site, proposal.tuning) and (self.is_taught or not proposal.teach):
            return Standing.APPLIED
        is_current = proposal.fingerprint == self.site.stock_rules.fingerprint
        return Standing.READY if is_current else Standing.STALE

    @cached_property
    def answer(self) -> Answer:
        stock, live, proposed = self._errors
        advice = self.outcome.advice if self.outcome else ()
        risks = (
            *(each for each in advice if each == LOCAL_ONLY),
            *self._changes_beyond_scores(),
            *self._other_score_sets(),
            *self._doubts_about_figures(),
            *(each for each in advice if each != LOCAL_ONLY),
        )
        judged = proposed if self.held_out else None
        return Answer(self.standing, self._sentence(), stock, live, judged, risks)

    @cached_property
    def _errors(self) -> list[Errors]:
        return scores.errors(self.judged)

    def _sentence(self) -> str:
        stock, live, proposed = self._errors
        is_estimate = bool(self.label_notes)
        about = "about " * is_estimate
        lost = counted(live.false_positives, "good message")
        today = f"Your live scores lose {about}{lost} and miss {live.false_negatives:,} spam."
        gain = effect(stock if self.is_flattered else live, proposed, is_estimate=is_estimate)
        if self.standing is Standing.REFUSED:
            if self.trial and self.trial.passed:
                return f"No change is proposed, though tuning would {gain}."
            return f"No change is proposed. {today}"
        if self.proposal and not self.proposal.score_sets:
            return "The proposal only brings the live scores in line with today's rules and edits."
        if not self.held_out:
            return today
        if self.only_teaches:
            return f"With Bayes taught, the same scores {gain}."
        taught = ", with Bayes taught," * bool(self.proposal and self.proposal.teach)
        if self.is_flattered:
            return f"Against the stock scores, the new ones{taught} {gain}."
        return f"The new scores{taught} {gain}."

    def _changes_beyond_scores(self) -> Iterator[str]:
        if not (proposal := self.proposal):
            return
        is_done, lessons = self.standing is Standing.APPLIED, len(proposal.teach)
        if lessons:
            teaching = "Bayes was taught" if is_done else "Applying it teaches Bayes"
            yield (
                f"{teaching} {counted(lessons, 'message')}, for good: `spamtune rollback` brings "
                "back old scores, but Bayes does not unlearn."
            )
        elif proposal.score_sets and any(map(_could_be_taught, self.evidence.matrices.values())):
            yield "Bayes is not taught: it stays as it is."
        old, new = self.site.live.required_score, proposal.tuning.required_score
        if old != new:
            yield f"required_score goes from {old:g} to {new:g}."

    def _other_score_sets(self) -> Iterator[str]:
        """A proposal changes only the score sets that it was tested in."""
        if not (self.proposal and self.proposal.score_sets and self.outcome):
            return
        tuned, switches = self.proposal.score_sets, self._switches_bayes_on
        if switches and self.standing is not Standing.APPLIED:
            yield (
                "Bayes has learned too little to be in use today, and teaching switches it on. So "
                f"the test compares {set_name(tuned[0] & ~BAYES_BIT)} with {set_name(tuned[0])}."
            )
        tried = {trial.score_set for trial in self.outcome.trials}
        for score_set, how_much in self._sets_in_use().items():
            if (score_set := score_set | BAYES_BIT * switches) in tried:
                continue
            there = "so expect none of this gain there"
            if self.proposal.teach and score_set & BAYES_BIT:
                there = "and what the taught Bayes does there was not tested"
            yield (
                f"These figures are for {set_name(tuned[0])}, but {how_much} "
                f"{set_name(score_set)}. Its scores stay as they are, {there}."
            )
        for trial in self.outcome.trials[1:]:
            name = set_name(trial.score_set)
            if failed := next((guard for guard in trial.guards if not guard.passed), None):
                yield f"The scores of {name} stay as they are. {failed.detail}"
            elif trial.front:
                gain = effect(trial.stock, trial.proposed, is_estimate=bool(self.label_notes))
                yield f"The scores of {name} change too. Against the stock ones, they {gain}."

    @property
    def _switches_bayes_on(self) -> bool:
        teaches = bool(self.proposal and self.proposal.teach and self.matrix.score_set & BAYES_BIT)
        return teaches and not is_on(self.matrix, self.site.stock_rules)

    def _sets_in_use(self) -> dict[int, str]:
        """Each with the words that lead up to its name. Without records, it is a guess."""
        production, score_set = self.evidence.production, self.matrix.score_set
        if production is None or (self.proposal and self.proposal.is_local_only):
            return {}
        if production.shares:
            return {
                each: f"{share:.0%} of this site's mail is scanned in"
                for each, share in production.shares.items()
                if share >= _NOTABLE_SHARE
            }
        network = NETWORK_BIT * production.runs_network_tests
        usual = network | score_set & BAYES_BIT
        sets = {usual: "this site seems to run"}
        is_bayes_unread = production.config.score_set in (0, NETWORK_BIT)
        if is_bayes_unread and uses_bayes(self.site.stock_rules) and usual == score_set:
            sets[usual | BAYES_BIT] = "whenever Bayes has learned enough, this site runs"
        return sets

    def _doubts_about_figures(self) -> Iterator[str]:
        listed, notes = self.listed, self.label_notes
        is_new = listed.is_changed & (listed.margins("proposed") >= 0) & ~listed.is_spam
        newly_lost = list(compress(listed.keys, is_new)) if self.proposal else []
        where = "In the test" if self.lists_the_test else "Of the labelled mail"
        unsure = sum(key in notes for key in newly_lost)
        if sure := len(newly_lost) - unsure:
            yield f"{where}, {counted(sure, 'good message')} that got through before would be lost."
        if unsure:
            yield (
                f"{where}, {counted(unsure, 'message')} from inboxes would newly be flagged. "
                "The figures count such mail as good, but it may be spam that nobody reported."
            )
        if notes:
            yield (
                f"The figures are estimates: {counted(len(notes), 'label')} only repeat the "
                "filter's verdict, as nobody moved the message. Each such message counts as "
                "whatever it most likely is."
            )
        if self.is_flattered:
            checks = self.trial.guards if self.trial else ()
            against_live = [each.detail for each in checks if each.name == "beats the live scores"]
            yield " ".join(
                [
                    "This site's scores had been tuned before, probably on this very mail, which "
                    "flatters them. So the new ones are compared with the stock scores.",
                    *against_live,
                ]
            )


def _could_be_taught(matrix: HitMatrix) -> bool:
    return bool(matrix.bayes_counts and matrix.bayes_counts.needs_teaching)
