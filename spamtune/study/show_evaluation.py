"""An evaluation on the terminal."""

from collections.abc import Collection, Mapping

from spamtune.study.evaluate import Evaluation
from spamtune.study.wording import figure
from spamtune.terminal import print_table, say
from spamtune.text import counted, plain
from spamtune.verdict.metrics import TCR_HAM_COSTS, Measures, Weights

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


def show_evaluation(evaluation: Evaluation, by: Collection[str]) -> None:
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
