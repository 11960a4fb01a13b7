"""Replay the public corpus on a site that tunes itself, so that its errors can feed on themselves.

The mail arrives in ten steps. Each is delivered by the installed SpamAssassin under the site's
scores and Bayes of that moment, and users correct some mistakes. Then come the commands that the
daemon and its timer run: `tune` on the mailbox, and `apply --auto`.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.corpora import Corpus, parser, print_markdown, total
from benchmarks.habits import corrected
from spamtune.scoring.metrics import ages, count_errors
from spamtune.scoring.totals import margins

STEPS = 10
SCANNERS = 2
_A_WEEK = 7 * 86_400
_SCAN = r"""
use Mail::SpamAssassin;
my $filter = Mail::SpamAssassin->new({site_rules_filename => shift, local_tests_only => 1,
    userprefs_filename => '/dev/null', userstate_dir => shift, dont_copy_prefs => 1});
for my $path (@ARGV) {
    open my $file, '<:raw', $path or die "$path: $!";
    my $scan = $filter->check(my $message = $filter->parse($file));
    printf "%s, score=%.1f required=%.1f tests=%s\n", $scan->is_spam ? 'Yes' : 'No',
        $scan->get_score, $scan->get_required_score, $scan->get_names_of_tests_hit || 'none';
    $_->finish for $scan, $message;
}
"""


class Site:
    def __init__(self, root: Path) -> None:
        self.root, self.mailbox = root, root / "Maildir"
        shutil.copytree("/etc/spamassassin", root / "site")
        with (root / "site/local.cf").open("a") as local:
            local.write(f"bayes_path {root}/bayes\nbayes_auto_learn 0\ndns_available no\n")
        for folder in (self.mailbox, self.mailbox / ".Junk"):
            for part in ("cur", "new", "tmp"):
                (folder / part).mkdir(parents=True)
        config = {"site_dir": "site", "state_dir": "state", "score_set": 2}
        (root / "spamtune.yaml").write_text(
            json.dumps(config | {"folders": {"mailboxes": ["Maildir"]}})
        )

    def scan(self, paths: list[Path]) -> list[str]:
        """Each message's X-Spam-Status."""

        def share(some: np.ndarray) -> list[str]:
            line = ["perl", "-e", _SCAN, self.root / "site", self.root, *some]
            return subprocess.check_output(line, text=True).splitlines()

        with ThreadPoolExecutor(SCANNERS) as pool:
            return [s for lines in pool.map(share, np.array_split(paths, SCANNERS)) for s in lines]

    def file(self, path: Path, status: str, in_junk: bool) -> None:
        message = path.read_bytes()
        message = message.partition(b"\n")[2] if message.startswith(b"From ") else message
        markup = (
            f"X-Spam-Checker-Version: SpamAssassin on mx.example.org\nX-Spam-Status: {status}\n"
        )
        folder = self.mailbox / ".Junk" if in_junk else self.mailbox
        (folder / "cur" / f"{path.name}:2,S").write_bytes(markup.encode() + message)

    def retune(self) -> str:
        self._run("tune", statuses=(0, 3))
        message = self._run("apply", "--auto", "--no-reload")["message"]
        self._let_a_week_pass()
        return message

    def _run(self, *words: str, statuses: tuple[int, ...] = (0,)) -> dict:
        line = [sys.executable, "-m", "spamtune", *words, "--json", "--config", "spamtune.yaml"]
        result = subprocess.run(line, cwd=self.root, capture_output=True, text=True)
        if result.returncode not in statuses:
            sys.exit(result.stderr)
        return json.loads(result.stdout)

    def _let_a_week_pass(self) -> None:
        """Automatic applies are days apart."""
        history = self.root / "site/spamtune-history"
        (history / "last-attempt").unlink(missing_ok=True)
        for path in history.glob("[0-9]*.json"):
            entry = json.loads(path.read_text())
            path.write_text(json.dumps(entry | {"time": entry["time"] - _A_WEEK}))


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--reported", type=float, default=0.7, help="of the missed spam")
    arguments.add_argument("--rescued", type=float, default=0.3, help="of the lost good mail")
    arguments.add_argument("--seed", type=int, default=0)
    options = arguments.parse_args()
    corpus = Corpus(options.corpora / "public", options.state_dir)
    mail, rng = corpus.matrices[0], np.random.default_rng(options.seed)
    steps, stock_flags = (
        (ages(mail) * STEPS).astype(int),
        margins(mail, corpus.site.stock_rules) >= 0,
    )

    results = []
    with tempfile.TemporaryDirectory() as scratch:
        site = Site(Path(scratch))
        for step in range(STEPS):
            rows = np.flatnonzero(steps == step)
            paths = [corpus.directory / "all" / name for name in corpus.names[rows]]
            statuses, is_spam = site.scan(paths), mail.is_spam[rows]
            flagged = np.array([status.startswith("Yes") for status in statuses])
            moved = corrected(flagged, is_spam, options.reported, options.rescued, rng)
            for delivery in zip(paths, statuses, flagged != moved, strict=True):
                site.file(*delivery)
            errors = count_errors(is_spam, stock_flags[rows]), count_errors(is_spam, flagged)
            results.append((step + 1, *errors, site.retune() if step + 1 < STEPS else ""))
            print(results[-1], file=sys.stderr, flush=True)

    results.append(("All", *(total(row[at] for row in results) for at in (1, 2)), ""))
    table = [["Step", "Untuned", "Tuned", "Then"]]
    for step, *errors, then in results:
        costs = (f"{e.cost(9):g} ({e.false_positives}/{e.false_negatives})" for e in errors)
        table.append([step, *costs, then])
    print_markdown(table)


if __name__ == "__main__":
    main()
