"""`spamtune rules` as text and as CSV."""

import csv
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import PurePath

from spamtune.report.drafts import Draft
from spamtune.report.figures import SET_NAMES, percent, points
from spamtune.report.layout import print_clipped, print_figures
from spamtune.report.listing import Listing
from spamtune.report.rule_stats import RuleStats
from spamtune.terminal import print_table, say
from spamtune.text import counted, spreadsheet_cell

_REMARKS = {"hurts": "Hurt here", "everything": "Hit everything", "duplicate": "Duplicates"}
_RATES = ("Ham", "Spam", "Share")


def show_rules(listing: Listing) -> None:
    rules, sides = listing.rules, ("stock", "live", "proposed")[: 2 + listing.has_proposal]
    say(
        f"{counted(len(rules), 'rule')} in score set {listing.score_set} "
        f"({SET_NAMES[listing.score_set]}), on {listing.ham:,} ham and {listing.spam:,} spam."
    )
    say()
    print_figures("Rule", [*_RATES, *("Stock", "Live", "New")[: len(sides)]])
    for rule in rules:
        scores = (points(getattr(rule, side)) for side in sides)
        print_figures(rule.name, [*_rates(rule), *scores], _words(rule))
    say()
    say(
        "Ham and Spam are hit rates. Share is the part of a rule's hits that would be spam if "
        "there were as much spam as good mail."
    )
    kinds = Counter(remark.kind for rule in rules for remark in rule.remarks)
    if found := [f"{words}: {kinds[kind]:,}." for kind, words in _REMARKS.items() if kinds[kind]]:
        say(f"{' '.join(found)} --remarks lists only these.")


def write_csv(rules: Sequence[RuleStats]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(field.name for field in fields(RuleStats))
    for rule in rules:
        row = asdict(rule) | {"remarks": " ".join(remark.text for remark in rule.remarks)}
        writer.writerow(map(spreadsheet_cell, row.values()))


def show_draft(draft: Draft, ham_cost: float) -> None:
    print_figures("Draft rule", [*_RATES, "Hits", "Written", "Earns"])
    for rule in draft.rules:
        stats = rule.stats
        scores = (f"{stats.ham + stats.spam:,}", points(stats.live), points(rule.earned))
        print_figures(stats.name, [*_rates(stats), *scores], _words(stats, with_file=False))
        for example in rule.examples:
            what = f"{example.subject} ({example.sender})" if example.sender else example.key
            print_clipped(f"{'spam' if example.is_spam else 'ham '}  {what}", indent=4)
    say()
    outcomes = {
        "Live scores alone": draft.without,
        "With the draft as written": draft.as_written,
        "With the scores it earns": draft.as_earned,
    }
    rows = [
        (name, f"{e.false_positives:,}", f"{e.false_negatives:,}", f"{e.cost(ham_cost):,g}")
        for name, e in outcomes.items()
    ]
    print_table(["", "Good mail lost", "Spam missed", "Cost"], rows, "lrrr")
    say()
    worth = counted(round(draft.gain), "missed spam")
    gain = f"gain as much as {worth}" if round(draft.gain) > 0 else "gain nothing"
    say(f"The earned scores {gain}, judged on mail that they were not fitted to.")


def _rates(rule: RuleStats) -> list[str]:
    return [percent(rule.ham_rate), percent(rule.spam_rate), percent(rule.spam_share)]


def _words(rule: RuleStats, *, with_file: bool = True) -> list[str]:
    facts = [f"Set in {PurePath(rule.file).name}."] if rule.file and with_file else []
    if rule.overlaps:
        facts.append(f"{percent(rule.overlap)} overlap with {rule.overlaps}.")
    return [rule.description, " ".join(facts), *(f"! {remark.text}" for remark in rule.remarks)]
