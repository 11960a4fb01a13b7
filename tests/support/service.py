"""A small mail site with a blocklist, for the plug-in and the daemon."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import formatdate
from pathlib import Path

from spamtune.config_file import load_config
from spamtune.files import shipped_directory
from tests.support.dns import listed

PATIENCE = 180  # seconds; only a failing test waits this long
HOST = "mx.site.test"
BLOCKLIST = "bl.site.test"
ZONE = {listed(f"93.184.1.{n}", BLOCKLIST): {"A": ["127.0.0.2"]} for n in range(256)}

PLUGINS = ("Check", "Bayes", "DNSEval", "Shortcircuit")
RULES = f"""
required_score 5
report_safe 0
util_rb_tld com
bayes_stopword_en (?:the|and)
report_hostname {HOST}
add_header all Checker-Version SpamAssassin _VERSION_ on _HOSTNAME_
add_header all Status _YESNO_, score=_SCORE_ required=_REQD_ tests=_TESTS_ version=_VERSION_

header __LISTED  eval:check_rbl('test', '{BLOCKLIST}.')
tflags __LISTED  net
header RCVD_IN_BL eval:check_rbl_sub('test', '127.0.0.2')
tflags RCVD_IN_BL net
score  RCVD_IN_BL 0 2.5 0 2.5

body   OFFER     /special offer/
score  OFFER     1.5
body   __CASH    /cash/
tflags __CASH    multiple
meta   MUCH_CASH __CASH > 2
score  MUCH_CASH 0.5

body   BAYES_00  eval:check_bayes('0.00', '0.01')
body   BAYES_50  eval:check_bayes('0.01', '0.99')
body   BAYES_99  eval:check_bayes('0.99', '1.00')
tflags BAYES_00  learn nice
tflags BAYES_50  learn
tflags BAYES_99  learn
score  BAYES_00  0 0 -0.3 -0.3
score  BAYES_50  0 0 0.1 0.1
score  BAYES_99  0 0 0.3 0.3
"""
_WORDS = ["".join(random.Random(n).choices("bdefgiklmnoprstu", k=7)) for n in range(600)]


def message(number, *, spam=False, text=None, delivered=None):
    """Distinct mail, an hour apart. Only the blocklist tells the spam from the ham for sure."""
    rng = random.Random(f"{number}{spam}")
    date = formatdate(1_750_000_000 + number * 3600 if delivered is None else delivered)
    domain = f"{rng.choice(_WORDS)}{number}.test"
    if text is None:
        text = "special offer" if rng.random() < (0.9 if spam else 0.3) else ""
    lines = [" ".join(rng.sample(_WORDS, 9)) for _ in range(6)]
    return (
        f"Received: from {domain} ({domain} [93.184.{1 if spam else 2}.{number % 250 + 1}])\n"
        f"\tby {HOST} (Postfix) with ESMTP id {rng.getrandbits(40):X}; {date}\n"
        f"From: {rng.choice(_WORDS)}@{domain}\nTo: user@site.test\nDate: {date}\n"
        f"Message-ID: <{rng.getrandbits(60):x}@{domain}>\nSubject: {lines[0][:23]}\n\n"
        + "\n".join([*lines, text, ""])
    ).encode()


@dataclass(frozen=True)
class Site:
    root: Path

    def __getattr__(self, name):
        """The directories: site, rules, log, bayes, state, ham and spam."""
        return self.root / name

    @property
    def config_file(self):
        return self.root / "spamtune.yaml"

    @property
    def config(self):
        return load_config(self.config_file)

    def configure(self, **changes):
        settings = {
            "folders": {"ham": [str(self.ham)], "spam": [str(self.spam)]},
            "site_dir": str(self.site),
            "state_dir": str(self.state),
            "scan": {"rules_dir": str(self.rules), "jobs": 1},
            "live": {"logs": [str(self.log)]},
            "daemon": {"quiet_seconds": 1},
        }
        for key, value in changes.items():
            settings[key] = settings.get(key, {}) | value if isinstance(value, dict) else value
        self.config_file.write_text(json.dumps(settings))

    def add_lines(self, text):
        with (self.site / "local.cf").open("a") as file:
            file.write(text)

    def install_plugin(self):
        for file in shipped_directory("sa_rules").iterdir():
            shutil.copy(file, self.site)
        self.add_lines(f"spamtune_log_dir {self.log}\n")
        if os.geteuid() == 0:
            shutil.chown(self.log, "nobody")  # whom spamd scans as

    def file(self, label, name, data):
        (self.root / label / str(name)).write_bytes(data)

    def records(self):
        logs = (log.read_bytes() for log in self.log.glob("hits-*.jsonl"))
        lines = (json.loads(line) for log in logs for line in log.split())
        return sorted(lines, key=lambda record: record["time"])

    def command(self, name, *arguments):
        return [sys.executable, "-m", "spamtune", name, f"--config={self.config_file}", *arguments]

    def run(self, name, *arguments, status=0):
        result = subprocess.run(self.command(name, *arguments), capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def status(self):
        return json.loads(self.run("status", "--json").stdout)


@contextmanager
def mail_site():
    """Outside pytest's own folders, which other users cannot enter."""
    with tempfile.TemporaryDirectory() as root:
        site = Site(Path(root).resolve())
        for name in ("site", "rules", "log", "bayes", "state", "ham", "spam"):
            (site.root / name).mkdir()
        site.root.chmod(0o755)
        site.bayes.chmod(0o777)
        plugins = "".join(f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in PLUGINS)
        (site.site / "init.pre").write_text(plugins)
        (site.rules / "rules.cf").write_text(RULES)
        site.add_lines(
            f"bayes_path {site.bayes}/bayes\nbayes_file_mode 0777\nbayes_auto_learn 0\n"
            "bayes_min_ham_num 5\nbayes_min_spam_num 5\ndns_available no\n"
        )
        site.configure()
        yield site


def wait_for(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.05)
    return result


@dataclass(frozen=True)
class Daemon:
    process: subprocess.Popen
    log_file: Path

    @property
    def log(self):
        return self.log_file.read_text()

    @property
    def children(self):
        listings = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        found = []
        for listing in listings:
            with suppress(OSError):
                found += map(int, listing.read_text().split())
        return found

    def wait_for(self, condition):
        def holds():
            assert self.process.poll() is None, self.log
            return condition()

        return wait_for(holds, lambda: self.log)

    def wait_for_line(self, text, times=1):
        self.wait_for(lambda: self.log.count(text) >= times)

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(PATIENCE)


@contextmanager
def running_daemon(site, *, env=None, **options):
    with tempfile.NamedTemporaryFile() as log:
        env = os.environ | (env or {})
        line = [options.pop("python", sys.executable), *site.command("daemon")[1:]]
        process = subprocess.Popen(line, stderr=log, env=env, **options)
        daemon = Daemon(process, Path(log.name))
        try:
            yield daemon
        finally:
            process.kill()
            process.wait()
        assert "Traceback" not in daemon.log, daemon.log
