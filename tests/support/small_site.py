"""A private site with a handful of rules, for the commands that change or check one."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from spamtune.config_file import load_config
from spamtune.model import Proposal, Tuning
from spamtune.siteconf.site import read_site
from spamtune.store.results import save_proposal

NOBODY = 65534
PLUGINS = ("Check", "Bayes", "AutoLearnThreshold", "DNSEval")
RULES = r"""
util_rb_tld com org net example
add_header all Status _YESNO_, score=_SCORE_ tests=_TESTS_
body     PILLS      /\bpills\b/
describe PILLS      Talks of pills
score    PILLS      2.0
body     OFFER      /\boffer\b/
score    OFFER      0.5 0.6 0.7 0.8
body     MINUTES    /\bminutes\b/
tflags   MINUTES    nice
score    MINUTES    -1.0
body     FINE       /\bfine\b/
score    FINE       0.0001
body     __CHEAP    /\bcheap\b/
tflags   __CHEAP    multiple maxhits=5
body     SWITCHED_OFF /\boff\b/
score    SWITCHED_OFF 0
body     HOUSE_RULE /\bhouse\b/
tflags   HOUSE_RULE userconf
score    HOUSE_RULE 3
body     CERTAIN    /\bcertain\b/
score    CERTAIN    100
body     URIBL_BLOCKED /\brefused\b/
score    URIBL_BLOCKED 0.001
header   LISTED     eval:check_rbl('list', 'list.example.')
tflags   LISTED     net
score    LISTED     0 1 0 1
body     BAYES_99   eval:check_bayes('0.99', '1.00')
tflags   BAYES_99   learn
score    BAYES_99   0 0 3 3
"""
TUNED = {"PILLS": (5.5, 2.0, 2.0, 2.0)}

# Answers `show` from a file beside it, logs every other call, and runs a script for it if any.
_SYSTEMCTL = """#!/bin/sh
here=$(dirname "$0")
if [ "$1" = show ]; then cat "$here/units" 2>/dev/null; exit 0; fi
echo "$@" >> "$here/calls"
if [ -f "$here/action" ]; then . "$here/action"; fi
"""


def mail(body, number=0, headers=""):
    return (
        f"{headers}From: sender{number}@site{number}.example\nTo: you@example.org\n"
        f"Subject: note {number}\nMessage-ID: <{number}@site{number}.example>\n\n{body}\n"
    ).encode()


@dataclass(frozen=True)
class SmallSite:
    root: Path

    def __getattr__(self, name):
        names = {"local_cf": "site/local.cf", "config_file": "spamtune.yaml"}
        if name not in (*names, "site", "rules", "state", "bin", "bayes"):
            raise AttributeError(name)
        return self.root / names.get(name, name)

    @property
    def config(self):
        return load_config(self.config_file)

    def configure(self, **settings):
        places = {"site_dir": "site", "state_dir": "state", "scan": {"rules_dir": "rules"}}
        self.config_file.write_text(json.dumps(places | settings))

    def append(self, text):
        self.local_cf.write_bytes(self.local_cf.read_bytes() + text.encode())

    def read(self):
        return read_site(self.config)

    def propose(self, scores=TUNED, generated=(), required_score=None, teach=None, created=1000):
        stock_rules = self.read().stock_rules
        tuning = Tuning(required_score or stock_rules.required_score, scores, generated)
        proposal = Proposal(tuning, stock_rules.fingerprint, (0,), created, teach or {})
        save_proposal(self.state, proposal)
        return proposal

    def run(self, command, *arguments, status=0, python=("-m", "spamtune"), **options):
        """The real command, with a stand-in for systemctl so that no real service is touched."""
        line = [sys.executable, *python, command, "--config", self.config_file, *arguments]
        environment = os.environ | {"PATH": f"{self.bin}:{os.environ['PATH']}", "COLUMNS": "80"}
        if "input" not in options:
            options["stdin"] = subprocess.DEVNULL
        result = subprocess.run(
            list(map(str, line)), capture_output=True, text=True, env=environment, **options
        )
        assert "Traceback" not in result.stderr, result.stderr
        assert status is None or result.returncode == status, result.stdout + result.stderr
        return result

    def json(self, command, *arguments, status=0):
        return json.loads(self.run(command, *arguments, "--json", status=status).stdout)

    def systemctl_calls(self):
        calls = self.bin / "calls"
        return calls.read_text().splitlines() if calls.exists() else []

    def give_state_to_nobody(self):
        for path in (self.state, *self.state.rglob("*")):
            os.chown(path, NOBODY, NOBODY, follow_symlinks=False)


@contextmanager
def small_site():
    """Not under pytest's own folder, which other accounts cannot enter."""
    site = SmallSite(Path(tempfile.mkdtemp(prefix="spamtune-test-")))
    try:
        site.root.chmod(0o755)
        for directory in (site.site, site.rules, site.state, site.bin, site.bayes):
            directory.mkdir()
        site.bayes.chmod(0o777)
        loads = (f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in PLUGINS)
        (site.site / "init.pre").write_text("".join(loads))
        (site.rules / "10_rules.cf").write_text(RULES)
        site.local_cf.write_text(
            f"# The admin's own\nbayes_path {site.bayes}/bayes\nbayes_auto_learn 0\n"
            "dns_available no\n"
        )
        (site.bin / "systemctl").write_text(_SYSTEMCTL)
        (site.bin / "systemctl").chmod(0o755)
        site.configure()
        yield site
    finally:
        shutil.rmtree(site.root)
