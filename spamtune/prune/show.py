"""`prune`'s results on a terminal."""

from typing import TYPE_CHECKING

from spamtune.output import SET_NAMES, counted, print_table, say
from spamtune.prune.pruning import Pruning, Trial
from spamtune.prune.tradeoff import LARGE_CORPUS, LEAST_HITS

if TYPE_CHECKING:  # it needs the `study` extra
    from spamtune.prune.classifiers import Selection

_SLOWEST_SHOWN = 10
_NAMES_SHOWN = 40


def show_selection(selection: "Selection", noun: str) -> None:
    names, sizes = selection.selected, selection.selected_in_folds
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if names[_NAMES_SHOWN:] else ""
    say(
        f"On {selection.ham:,} ham and {selection.spam:,} spam, CFS selects {len(names):,} of "
        f"{counted(selection.features, noun)}{':' if names else '.'}"
    )
    if names:
        say(", ".join(names[:_NAMES_SHOWN]) + more, indent=2)
    say()
    say(
        f"Means of {selection.folds} folds, with all of them and then with the "
        f"{sum(sizes) / len(sizes):.0f} or so that each fold selects for itself:"
    )
    print_table(
        ("Classifier", "F1", "after", "AUC", "after", "CPU seconds", "after"),
        [
            (
                each.name,
                *(
                    f"{getattr(performance, measure):.3f}"
                    for measure in ("f1", "auc", "seconds")
                    for performance in (each.before, each.after)
                ),
            )
            for each in selection.classifiers
        ],
        "lrrrrrr",
    )


def show_pruning(pruning: Pruning, ham_cost: float) -> None:
    if pruning.rules:
        _show_slowest(pruning)
        _show_trade_off(pruning, ham_cost)
    if pruning.trials:
        say(f"With {len(pruning.removed):,} of {counted(len(pruning.rules), 'rule')} switched off:")
        say()
    for trial in pruning.trials:
        _show_trial(trial)
    if pruning.is_small:
        say(
            f"With fewer than {LARGE_CORPUS:,} distinct spams, every rule that hit fewer than "
            f"{LEAST_HITS} of the older messages stays. Label more spam to prune further."
        )
        say()


def _show_slowest(pruning: Pruning) -> None:
    say(f"The slowest rules, timed in SpamAssassin on {counted(pruning.profiled, 'message')}:")
    print_table(
        ("Rule", "ms", "Hits", "Fate"),
        [
            (
                rule.name,
                f"{rule.seconds * 1000:.3f}",
                f"{rule.hits:,}",
                "removed" if rule.is_removed else "protected" if rule.protected else "kept",
            )
            for rule in pruning.rules[:_SLOWEST_SHOWN]
        ],
        "wrrl",
    )
    say()
    say(f"{sum(pruning.protected.values()):,} of {counted(len(pruning.rules), 'rule')} must stay:")
    for reason, count in pruning.protected.items():
        say(f"{count:>6,}  {reason}")
    say()


def _show_trade_off(pruning: Pruning, ham_cost: float) -> None:
    errors = pruning.trade_off[0].errors
    say(
        f"On the newest {counted(errors.ham, 'good message')} and {counted(errors.spam, 'spam')}, "
        f"which had no say in the order of removal (score set {pruning.score_sets[0]}; a lost "
        f"good message costs {ham_cost:g}):"
    )
    print_table(
        ("Rules kept", "Time saved (est.)", "Good mail lost", "Spam missed", "Cost", ""),
        [
            (
                f"{point.rules_kept:,}",
                f"{point.time_saved:.0%}",
                f"{point.errors.false_positives:,}",
                f"{point.errors.false_negatives:,}",
                f"{point.cost:,g}",
                "chosen" if point.is_chosen else "",
            )
            for point in pruning.trade_off
        ],
        "rrrrrl",
    )
    say()


def _show_trial(trial: Trial) -> None:
    saved = 1 - trial.seconds_after / trial.seconds_before
    say(
        f"Score set {trial.score_set} ({SET_NAMES[trial.score_set]}): on {trial.rescanned:,} of "
        f"those messages, SpamAssassin's local rules take {trial.seconds_after * 1000:.1f} ms of "
        f"CPU each, against {trial.seconds_before * 1000:.1f} today: {abs(saved):.0%} "
        f"{'less' if saved >= 0 else 'more'}."
    )
    for guard in trial.guards:
        say(f"{'ok' if guard.passed else 'FAILED'}: {guard.detail}", indent=2, hang=2)
    say()
