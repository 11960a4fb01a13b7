"""`spamtune explain` as text."""

from spamtune.report.explain import Explanation
from spamtune.report.figures import SET_NAMES, points
from spamtune.report.layout import print_clipped, print_figures
from spamtune.terminal import say

_MARKS = {"delivery": " (at delivery)"}


def show_explanation(explanation: Explanation) -> None:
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
    print_figures("Verdict", ["spam" if total.is_spam else "ham" for total in totals.values()])
    say()
    now, *later = dict.fromkeys(total.score_set for total in totals.values())
    afterwards = "".join(f", and set {number} under the proposal" for number in later)
    say(f"Score set {now} ({SET_NAMES[now]}){afterwards}.")
    for line in explanation.evidence:
        say(line)
