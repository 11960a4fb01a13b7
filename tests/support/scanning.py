"""A site with a few rules, mail to scan with it, and the plain library as a second opinion."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

from spamtune.config import Config, Folders, Live, Scan
from spamtune.evidence.gather import gather
from spamtune.model import Inputs
from spamtune.spamassassin.hosts import read_process
from spamtune.store.database import open_database
from tests.support.mail import message

PATIENCE = 180  # seconds; only a failing test waits this long
PLUGINS = ("Check", "Bayes", "DNSEval", "WLBLEval", "MIMEHeader", "ReplaceTags", "URIDetail")
RULES = r"""
util_rb_tld com org test
body     PILLS      /\bpills\b/
describe PILLS      Talks of pills
score    PILLS      2.0
body     __CHEAP    /\bcheap\b/
tflags   __CHEAP    multiple maxhits=5
meta     VERY_CHEAP __CHEAP > 2
score    VERY_CHEAP 3.5
body     SHOUTS     /!!/
tflags   SHOUTS     multiple
score    SHOUTS     0.25
"""

_SECOND_OPINION = r"""
use Mail::SpamAssassin;
my ($site, $rules, @paths) = @ARGV;
my $main = Mail::SpamAssassin->new({ site_rules_filename => $site, rules_filename => $rules,
  userstate_dir => $site, home_dir_for_helpers => $site, userprefs_filename => '/dev/null',
  local_tests_only => 1, dont_copy_prefs => 1, post_config_text => 'bayes_auto_learn 0' });
for my $path (@paths) {
  open my $file, '<', $path or die $!;
  my $status = $main->check($main->parse(do { local $/; <$file> }));
  print join("\t", $status->get_score, $status->{bayes_score} // 'nan',
    $status->get_names_of_tests_hit, $status->get_names_of_subtests_hit), "\n";
}
"""


class ScanSite:
    def __init__(self, root, rules=RULES):
        self.root = root
        names = ("site", "rules", "state", "ham", "spam", "bayes")
        self.site, self.rules, self.state, self.ham, self.spam, self.bayes = (
            root / name for name in names
        )
        for name in names:
            (root / name).mkdir(mode=0o755, parents=True)
        self.load(*PLUGINS)
        self.write_rules(rules)
        self.local_cf = self.site / "local.cf"
        self.local_cf.write_text(f"bayes_path {self.bayes}/bayes\n")
        self.config = Config(
            folders=Folders((self.ham,), (self.spam,)),
            site_dir=self.site,
            state_dir=self.state,
            score_set=0,
            scan=Scan(engine="spamassassin", jobs=1, rules_dir=self.rules),
            live=Live(logs=()),
        )

    def load(self, *plugins):
        with (self.site / "init.pre").open("a") as file:
            file.writelines(f"loadplugin Mail::SpamAssassin::Plugin::{n}\n" for n in plugins)

    def write_rules(self, text):
        (self.rules / "10_rules.cf").write_text(text)

    def add_lines(self, *lines):
        with self.local_cf.open("a") as file:
            file.writelines(f"{line}\n" for line in lines)

    def add_probe(self, *names):
        """Rules that always hit, and that `runs` lists."""
        shutil.copy(Path(__file__).with_name("Probe.pm"), self.site)
        self.add_lines("loadplugin Probe Probe.pm", *(f"header {n} eval:probe()" for n in names))

    def runs(self):
        """Each run of a probe, as (process, rule, subject)."""
        log = self.root / "runs"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        return [(int(pid), rule, text) for pid, rule, text in (n.split("\t") for n in lines)]

    def file(self, label, number, **parts):
        path = self.root / label / str(number)
        path.write_bytes(message(number, **parts))
        return path

    def configure(self, scan=None, **settings):
        self.config = replace(self.config, scan=replace(self.config.scan, **scan or {}), **settings)

    def gather(self, inputs=None, **settings):
        with open_database(self.state) as database:
            return gather(database, replace(self.config, **settings), inputs or Inputs())

    def command(self, *options, timeout=60, engine="spamassassin"):
        config_file = self.root / "spamtune.yaml"
        config_file.write_text(json.dumps({"scan": {"timeout": timeout}}))
        places = {
            "config": config_file,
            "state-dir": self.state,
            "site-dir": self.site,
            "rules": self.rules,
            "ham": self.ham,
            "spam": self.spam,
            "ham-log": self.root / "ham.log",
            "spam-log": self.root / "spam.log",
            "engine": engine,
        }
        words = (f"--{name}={value}" for name, value in places.items())
        return [sys.executable, "-m", "spamtune", "scan", *words, *map(str, options)]

    def scan(self, *options, status=0, env=None, **settings):
        line = self.command(*options, **settings)
        result = subprocess.run(line, capture_output=True, text=True, env=env, timeout=PATIENCE)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def start_scan(self, *options, **settings):
        line = self.command(*options, **settings)
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def logs(self):
        return [(self.root / f"{label}.log").read_text() for label in ("ham", "spam")]

    def sa_learn(self, *arguments):
        line = ["sa-learn", "-L", f"--siteconfigpath={self.site}", f"--configpath={self.rules}"]
        line += ["-p", os.devnull, *map(str, arguments)]
        return subprocess.run(line, check=True, capture_output=True, text=True).stdout

    def second_opinion(self, paths):
        """For each file, the plain library's (total, Bayes probability, hits)."""
        line = ["perl", "-e", _SECOND_OPINION, self.site, self.rules, *paths]
        output = subprocess.check_output(line, text=True)
        rows = (row.split("\t") for row in output.splitlines() if "\t" in row)
        return [
            (float(total), float(bayes), Counter(filter(None, f"{hits},{subrules}".split(","))))
            for total, bayes, hits, subrules in rows
        ]


def hits_of(matrix):
    """Each row's counts by name."""
    rows = matrix.hits.toarray().tolist()
    return [{n: count for n, count in zip(matrix.names, row, strict=True) if count} for row in rows]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def wait_until_gone(pids):
    wait_until(lambda: not any(map(read_process, pids)))
