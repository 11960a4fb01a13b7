"""Hold spamtune's predictions against the plug-in's records, and say why they differ."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spamtune.delivery.production import Production, other_bayes
from spamtune.delivery.records import Record
from spamtune.model import Agreement
from spamtune.output import counted, when
from spamtune.store.results import save_agreement

_ROUNDING = 0.0015  # Perl and numpy may round a sum's last digit apart
# More than these shares of the scans, and no proposal is made.
_MOST_OTHER_TOTALS = 0.05
_MOST_OTHER_VERDICTS = 0.02
_FEWEST_TO_REFUSE = 3
_LATEST = 100  # a fault that these scans do not show has been mended
_RULES_NAMED = 3
_SCORED_RULE = re.compile(r"(?!__)\w{1,128}", re.ASCII)  # a forged record may name anything


class _Checked(NamedTuple):
    record: Record
    same_total: bool
    same_threshold: bool
    same_verdict: bool

    @property
    def agrees(self) -> bool:
        return self.same_total and self.same_threshold


def check(production: Production) -> Agreement:
    """Saves the result for `status`, where there was anything to check."""
    checked = sorted(_checked(production), key=lambda each: -each.record.time)
    causes = _causes(production, checked)
    is_wrong = _is_too_wrong(checked) and _is_too_wrong(checked[:_LATEST])
    agreement = Agreement(
        fingerprint=production.site.stock_rules.fingerprint,
        rules_since=production.rules_since,
        since=production.since,
        scans=len(checked),
        agreeing=sum(each.agrees for each in checked),
        score_sets=production.shares,
        differences=(*causes, *_allowed_for(production)),
        refusal=causes[0] if is_wrong else None,
    )
    if checked:
        save_agreement(production.config.state_dir, agreement)
    return agreement


def _checked(production: Production) -> Iterator[_Checked]:
    complete = [record for record in production.current if record.complete]
    if not complete:
        return
    # numpy, which an idle site's surveys do without
    from spamtune.delivery.traffic import as_matrix
    from spamtune.scoring.totals import totals

    site = production.site
    for score_set in {record.score_set for record in complete}:
        records = [record for record in complete if record.score_set == score_set]
        matrix = as_matrix(records, site.stock_rules, score_set, production)
        predicted = totals(matrix, site.stock_rules, site.live).tolist()
        for record, total in zip(records, predicted, strict=True):
            own = production.threshold_of(record)
            threshold = site.live.required_score if own is None else own
            applied = production.applied_threshold(record)
            yield _Checked(
                record,
                same_total=abs(total - record.score) < _ROUNDING,
                same_threshold=abs(threshold - applied) < _ROUNDING,
                same_verdict=(total >= threshold) == production.flagged(record),
            )


def _is_too_wrong(checked: Sequence[_Checked]) -> bool:
    differing = [each for each in checked if not each.agrees]
    verdicts = sum(not each.same_verdict for each in differing)
    return any(
        count >= _FEWEST_TO_REFUSE and count > most * len(checked)
        for count, most in ((len(differing), _MOST_OTHER_TOTALS), (verdicts, _MOST_OTHER_VERDICTS))
    )


def _causes(production: Production, checked: Sequence[_Checked]) -> list[str]:
    """The commonest first."""
    site_dir, live = production.config.site_dir, production.site.live
    stale, thresholds, totals = [], [], []
    for each in checked:
        if each.agrees:
            continue
        if each.record.loaded is not None and each.record.loaded < production.since:
            stale.append(each.record)
        elif each.same_total:
            thresholds.append(each.record)
        else:
            totals.append(each.record)

    causes = []
    if stale:
        what = f"ran without the changes of {when(int(production.since))}; reload the scanner"
        causes.append((len(stale), what))
    if thresholds:
        what = (
            f"flagged mail at {production.applied_threshold(thresholds[0]):g}, not at "
            f"{production.host_threshold or live.required_score:g}; if the scanner has a "
            "threshold of its own, put it in host_threshold"
        )
        causes.append((len(thresholds), what))
    if totals:
        suspects = _suspects(totals, [each.record for each in checked if each.same_total])
        mend = "see that every scanner reads those files and no others, and reload it"
        if totals[0].loaded is None:
            mend = "run `spamtune init` to upgrade the plug-in, which then records the cause"
        what = f"gave other totals than the rules in {site_dir} give{suspects}; {mend}"
        causes.append((len(totals), what))
    of_all = f"of the last {counted(len(checked), 'scan')}"
    return [f"{count:,} {of_all} {what}." for count, what in sorted(causes, reverse=True)]


def _suspects(differing: Sequence[Record], agreeing: Sequence[Record]) -> str:
    cleared = {name for record in agreeing for name in record.hits}
    counts = Counter(
        name
        for record in differing
        for name in record.hits
        if name not in cleared and _SCORED_RULE.fullmatch(name)
    )
    names = ", ".join(name for name, _ in counts.most_common(_RULES_NAMED))
    return names and f", often when {names} hit"


def _allowed_for(production: Production) -> Iterator[str]:
    """What differs from the settings, but is taken from the records."""
    config = production.config
    if names := sorted(production.overridden):
        more = f" and {len(names) - _RULES_NAMED:,} more" if names[_RULES_NAMED:] else ""
        yield (
            f"Recipients' preferences or a plug-in often set the score of "
            f"{', '.join(names[:_RULES_NAMED])}{more}, so tuning leaves that alone."
        )
    rules, recent = production.site.stock_rules, production.recent
    is_shown = config.bayes.teach and any(record.database for record in recent)
    if is_shown and (reason := other_bayes(config, rules, recent)):
        yield f"Bayes is not taught: {reason}."
