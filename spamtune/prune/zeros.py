"""The file that switches pruned rules off. The admin installs it, and deletes it to undo that.

It is no part of spamtune's block, so the tuner takes its zeros for the site's own.
"""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from spamtune.config import Config
from spamtune.model import RuleSet, Scores
from spamtune.siteconf import site
from spamtune.siteconf.block import UNDO_PREFIX, score_line

BEGIN = "# BEGIN pruned by spamtune"
END = "# END pruned by spamtune"
_FIRST_LINE = re.compile(rf"^{BEGIN} in score sets ([0-3 ]+)".encode(), re.MULTILINE)


def install_path(config: Config) -> Path:
    """It must load after the block, which would switch a meta on again without its sub-rules."""
    stem = max(config.apply.file, "zz_spamtune.cf").removesuffix(".cf")
    return config.site_dir / f"{stem}_pruned.cf"


def render(scores: Mapping[str, Scores], score_sets: Iterable[int], name: str) -> str:
    lines = [
        f"{BEGIN} in score sets {' '.join(map(str, sorted(score_sets)))}",
        f"# Install this as {name}: it must load after the tuned scores.",
        "# Zero switches a rule off. Delete the whole file to undo that, never single lines:",
        "# a meta rule needs its sub-rules. After a rule update, run `spamtune doctor`.",
        *(score_line(rule, scores[rule]) for rule in sorted(scores)),
    ]
    return "\n".join([*lines, END, ""])


def installed(config: Config) -> dict[Path, list[int]]:
    """Each pruning among the site's files, with its score sets."""
    return {
        path: [int(digit) for digit in found[1].split()]
        for path, text in site.texts(site.config_files(config.site_dir))
        if (found := _FIRST_LINE.search(text))
    }


def stranded_metas(in_force: RuleSet, path: Path, score_sets: Iterable[int]) -> set[str]:
    """The metas that are on, though the file switches off a rule that they name."""
    files = {rule.scored_in for rule in in_force.rules.values() if rule.scored_in}
    aliases = {file for file in files if Path(file).resolve() == path.resolve()}
    pruned = {name for name, rule in in_force.rules.items() if rule.scored_in in aliases}
    return {
        name
        for score_set in score_sets
        for name, rule in in_force.rules.items()
        if rule.scores[score_set] and pruned.intersection(rule.depends_on)
        if not name.startswith(UNDO_PREFIX)  # which rightly falls silent with its rule
    }
