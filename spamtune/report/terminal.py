"""`explain`, `rules`, `review` and `evaluate` on the terminal."""

import csv
import shutil
import sqlite3
import sys
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, fields
from pathlib import PurePath
from typing import TYPE_CHECKING

from spamtune.analyse.messages import SHORT_KEY, shortened
from spamtune.analyse.rules import Listing, RuleStats
from spamtune.mail import messages
from spamtune.mail.parsing import split_message, without_markup
from spamtune.model import Label
from spamtune.output import (
    SET_NAMES,
    counted,
    day,
    figure,
    percent,
    plain,
    points,
    print_table,
    say,
    spreadsheet_cell,
    when,
)
from spamtune.scoring.metrics import TCR_HAM_COSTS, Measures, Weights

if TYPE_CHECKING:  # each command loads only its own analysis
    from spamtune.analyse.drafts import Draft
    from spamtune.analyse.evaluate import Evaluation
    from spamtune.analyse.explain import Explanation
    from spamtune.analyse.review import Review, Suspect

# --- Terminal lists whose entries have a line of figures, and words below it.

_LINE_WIDTH = 79
_FIGURE_WIDTH = 8
_LONGEST_NAME = 44


def print_figures(name: str, figures: Sequence[str], below: Sequence[str] = ()) -> None:
    """Up to six figures. A name too long to stand beside them gets its own line."""
    name = plain(name)
    width = _FIGURE_WIDTH if len(figures) > 3 else _FIGURE_WIDTH + 2
    room = min(_LONGEST_NAME, _LINE_WIDTH - width * len(figures))
    if len(name) > room:
        print(name)
        name = ""
    print(name.ljust(room) + "".join(f" {figure}".rjust(width) for figure in figures))
    for line in filter(None, below):
        say(line, indent=2)


def print_clipped(text: str, *, indent: int) -> None:
    """One line that fits the terminal, however wide its characters are."""
    from rich.cells import cell_len, set_cell_size

    room = shutil.get_terminal_size().columns - indent
    text = shortened(text, 1000)
    print(" " * indent + (text if cell_len(text) <= room else set_cell_size(text, room - 1) + "…"))


# --- `spamtune explain` as text.

_MARKS = {"delivery": " (at delivery)"}


def show_explanation(explanation: "Explanation") -> None:
    print_clipped(f"From:     {explanation.sender}", indent=0)
    print_clipped(f"Subject:  {explanation.subject}", indent=0)
    print(f"Labelled: {explanation.label or 'no'}")
    totals = explanation.totals
    say()
    print_figures("Rule", [side.capitalize() for side in totals])
    for hit in explanation.hits:
        name = hit.name + (f" x{hit.count}" if hit.count > 1 else "")
        words = hit.description + _MARKS.get(hit.source, "")
        print_figures(name, [points(hit.points[side]) for side in totals], [words.strip()])
    say()
    print_figures("Total", [points(total.points) for total in totals.values()])
    print_figures("required_score", [points(total.required_score) for total in totals.values()])
    print_figures("Verdict", ["flagged" if t.is_spam else "delivered" for t in totals.values()])
    say()
    now, *later = dict.fromkeys(total.score_set for total in totals.values())
    afterwards = "".join(f", and set {number} under the proposal" for number in later)
    say(f"Score set {now} ({SET_NAMES[now]}){afterwards}.")
    for line in explanation.evidence:
        say(line)


# --- `spamtune rules` as text and as CSV.

_REMARKS = {"hurts": "Hurt here", "everything": "Hit everything", "duplicate": "Duplicates"}
_RATES = ("Ham", "Spam", "S/O")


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
        "Ham and Spam are hit rates. S/O is the part of a rule's hits that would be spam if "
        "there were as much spam as good mail."
        + " New is the proposed score."
        * listing.has_proposal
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


def show_draft(draft: "Draft", ham_cost: float) -> None:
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


# --- `spamtune review` as text, and as a dialogue.

_QUESTION = "[h]am, [s]pam, [v]iew, Enter to skip, [q]uit: "
_LABELS = {"h": Label.HAM, "s": Label.SPAM}
_PREVIEW = 1500  # characters
_MOST_HTML = 100_000


def show_review(review: "Review") -> None:
    decided = f", leaving out {review.decided:,} that you have decided" if review.decided else ""
    say(f"{review.doubtful:,} of {counted(review.labelled, 'label')} look wrong{decided}.")
    if review.suspects:
        say(f"The {len(review.suspects):,} most doubtful, judged by the other mail:")
    for suspect in review.suspects:
        _show_suspect(suspect, review.can_decide)
    say()
    if review.can_decide:
        say("To decide: `spamtune review -i`, or --mark-ham KEY and --mark-spam KEY.")
    else:
        say("To mend a label, move its line to the other log.")
    if review.newly_flagged:
        _show_newly_flagged(review)


def ask_about(database: sqlite3.Connection, suspects: Sequence["Suspect"]) -> dict[str, Label]:
    """Each decision is saved as it is made."""
    decided = {}
    for suspect in suspects:
        _show_suspect(suspect, has_key=True)
        while (reply := _reply()) not in (*_LABELS, "", "q"):
            if reply == "v":
                say(_preview(messages.read_bytes(database, suspect.key)), indent=4)
        if reply == "q":
            break
        if reply:
            messages.relabel(database, suspect.key, _LABELS[reply])
            decided[suspect.key] = _LABELS[reply]
    say()
    return decided


def _reply() -> str:
    print(_QUESTION, end="", flush=True)
    line = sys.stdin.readline()
    if not (line and sys.stdin.isatty()):
        print()
    reply = line.strip().lower() if line else "q"
    return reply[0] if reply in ("ham", "spam", "view", "quit") else reply


def _show_suspect(suspect: "Suspect", has_key: bool) -> None:
    other = Label.HAM if suspect.label is Label.SPAM else Label.SPAM
    facts = (
        suspect.key[:SHORT_KEY] * has_key,
        f"labelled {suspect.label}, {percent(suspect.doubt)} likely {other}",
        day(suspect.received or 0),
    )
    print("\n" + "  ".join(filter(None, facts)))
    if has_key:
        print_clipped(f"From: {suspect.sender}", indent=2)
        print_clipped(f"Subject: {suspect.subject}", indent=2)
    say(suspect.path, indent=2)


def _show_newly_flagged(review: "Review") -> None:
    say()
    say(
        f"The proposal would newly flag {counted(review.newly_flagged_count, 'live message')} that "
        "nobody has labelled. These are the most worth labelling; find them by time in the mail "
        "log. The latest:"
    )
    say()
    rows = [
        (
            when(m.scanned) + f":{m.scanned % 60:02}",
            points(m.live),
            points(m.proposed),
            " ".join(m.raised_by),
        )
        for m in review.newly_flagged
    ]
    print_table(["Scanned", "Live", "Proposed", "Raised most by"], rows, "lrrw")


def _preview(message: bytes) -> str:
    import mailparser

    try:
        parsed = mailparser.parse_from_bytes(message)
        html = " ".join(parsed.text_html)[:_MOST_HTML].encode(errors="replace")
        text = " ".join(parsed.text_plain) or without_markup(html).decode()
    except Exception:  # hostile mail makes the parser raise many kinds of error
        text = split_message(message)[1].decode(errors="replace")
    return shortened(" ".join(text.split()), _PREVIEW) or "(no text)"


# --- An evaluation on the terminal.

_ROOM_FOR_COLUMNS = 44  # of 80, beside the longest label
_WIDEST_FIGURE = 8
_PART_COLUMNS = (
    ("Ham", "ham", ","),
    ("Spam", "spam", ","),
    ("FP", "false_positives", ","),
    ("FN", "false_negatives", ","),
    ("FP%", "ham_error", ".2%"),
    ("FN%", "spam_error", ".2%"),
    ("AUC", "auc", ".4f"),
)


def show_evaluation(evaluation: "Evaluation", by: Collection[str]) -> None:
    scores = evaluation.scores
    ham, spam = (int(scores[0].overall[label] or 0) for label in ("ham", "spam"))
    mail = f"{counted(ham, 'good message')} and {counted(spam, 'spam')}"
    say(f"On {mail}, in score set {evaluation.score_set}:")
    say()
    rows = [["Threshold", *(f"{each.required_score:g}" for each in scores)]]
    for label, measure, form in _lines(evaluation.weights):
        rows.append([label, *(figure(each.overall[measure], form) for each in scores)])
    headings = _headings([each.name for each in scores])
    print_table(["", *headings], rows, "l" + "r" * len(scores))
    for each in scores:
        for heading, parts in ("mailbox", each.mailboxes), ("week", each.weeks):
            if heading in by:
                say()
                say(f"{each.name}, by {heading}:")
                _show_parts(heading.capitalize(), parts)
    for note in evaluation.notes:
        say()
        say(note)


def _headings(names: list[str]) -> list[str]:
    """Number the columns, and say which is which, if the names would not fit."""
    if sum(max(len(name), _WIDEST_FIGURE) + 2 for name in names) <= _ROOM_FOR_COLUMNS:
        return names
    numbers = [f"({number})" for number in range(1, len(names) + 1)]
    for number, name in zip(numbers, names, strict=True):
        print(number, plain(name))
    say()
    return numbers


def _lines(weights: Weights) -> list[tuple[str, str, str]]:
    mix = f" at {weights.spam_to_ham:g} to 1" if weights.spam_to_ham else ""
    return [
        ("Good mail lost (FP)", "false_positives", ","),
        ("Spam missed (FN)", "false_negatives", ","),
        (f"Cost ({weights.ham_cost:g} x FP + FN)", "cost", ",.10g"),
        ("FP% (ham error, strike rate)", "ham_error", ".3%"),
        ("FN% (spam error)", "spam_error", ".3%"),
        ("All errors", "error", ".3%"),
        (f"Cost-sensitive error{mix}", "cost_sensitive_error", ".3%"),
        ("Precision", "precision", ".4f"),
        ("Recall (hit rate)", "recall", ".4f"),
        (f"F{weights.beta:g}", "f_score", ".4f"),
        *((f"Total cost ratio at {cost}", f"tcr_{cost}", ",.2f") for cost in TCR_HAM_COSTS),
        ("Area under the ROC curve", "auc", ".4f"),
    ]


def _show_parts(heading: str, parts: Mapping[str, Measures]) -> None:
    rows = [
        [part, *(figure(found[measure], form) for _, measure, form in _PART_COLUMNS)]
        for part, found in parts.items()
    ]
    headings = [heading, *(title for title, _, _ in _PART_COLUMNS)]
    print_table(headings, rows, "w" + "r" * len(_PART_COLUMNS))
