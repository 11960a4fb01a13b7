"""What the service costs: the plug-in's share of a scan, the idle daemon, and a burst of files.

    python -m benchmarks.service HAM_DIR SPAM_DIR

Each directory holds one message a file. It needs SpamAssassin, and Linux for /proc.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

from spamtune.delivery.matching import clues_in
from spamtune.delivery.records import parse_record
from spamtune.files import shipped_directory
from spamtune.mail import messages
from spamtune.mail.clean import clean
from spamtune.mail.parsing import Unusable
from spamtune.store.database import open_database

# The plug-in's one hook is timed inside each scan, since the difference between two runs of
# SpamAssassin is larger than the whole of it. Local tests are the quickest scan there is.
TIMED_SCANS = r"""
    use Time::HiRes 'time';
    my $sa = Mail::SpamAssassin->new({site_rules_filename => shift, local_tests_only => 1,
        userprefs_filename => '/dev/null', dont_copy_prefs => 1});
    my ($all, $plugin) = (0, 0);
    require Mail::SpamAssassin::PluginHandler;
    my $call = \&Mail::SpamAssassin::PluginHandler::callback;
    *Mail::SpamAssassin::PluginHandler::callback = sub {
        return &$call if $_[1] ne 'check_end';
        my $start = time;
        &$call;
        $plugin += time - $start;
    };
    $sa->compile_now(0);
    $plugin = 0;
    while (my $path = <STDIN>) {
        chomp $path;
        open my $file, '<:raw', $path or die "$path: $!";
        my $start = time;
        my $mail = $sa->parse($file);
        $sa->check($mail)->finish;
        $mail->finish;
        $all += time - $start;
    }
    print "$all $plugin";
"""


def make_site(root: Path) -> None:
    for name in ("site", "log", "ham", "spam"):
        (root / name).mkdir()
    for file in (
        *Path("/etc/spamassassin").glob("*.pre"),
        *shipped_directory("sa_rules").iterdir(),
    ):
        shutil.copy(file, root / "site")
    (root / "site/local.cf").write_text(f"use_bayes 0\nspamtune_log_dir {root}/log\n")
    config = {
        "folders": {"ham": ["ham"], "spam": ["spam"]},
        "site_dir": "site",
        "state_dir": "state",
        "live": {"logs": [str(root / "log")]},
        "score_set": 0,
    }
    (root / "spamtune.yaml").write_text(json.dumps(config))


def plugin_overhead(root: Path, files: list[Path]) -> None:
    line = ["perl", "-MMail::SpamAssassin", "-e", TIMED_SCANS, root / "site"]
    paths = b"".join(os.fsencode(file) + b"\n" for file in files)
    result = subprocess.run(line, input=paths, stdout=subprocess.PIPE, check=True)
    total, plugin = (float(seconds) / len(files) for seconds in result.stdout.split())
    lines = [line for log in (root / "log").glob("hits-*") for line in log.read_bytes().split()]
    logged = {record.content for line in lines if (record := parse_record(line))}
    record_bytes = sum(map(len, lines)) // len(lines)
    found = sum(not logged.isdisjoint(clues_in(cleaned(file)).contents) for file in files)
    print(
        f"plug-in: {plugin * 1e3:.3f} ms on a scan of {(total - plugin) * 1e3:.1f} ms "
        f"({plugin / (total - plugin):.2%}); {record_bytes:,} bytes a record; "
        f"{found:,} of {len(files):,} messages found again"
    )


def cleaned(file: Path) -> bytes:
    try:
        return clean(file.read_bytes()).data
    except Unusable:
        return b""


@contextmanager
def running_daemon(root: Path) -> Iterator[subprocess.Popen[bytes]]:
    line = [
        sys.executable,
        "-m",
        "spamtune",
        "daemon",
        "--json",
        "--config",
        root / "spamtune.yaml",
    ]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as daemon:
        try:
            yield daemon
        finally:
            daemon.terminate()


def wait_until_tuned(daemon: subprocess.Popen[bytes]) -> None:
    for line in daemon.stdout or ():
        state = json.loads(line)
        if failure := state["retune_failure"] or state["survey_failure"]:
            sys.exit(failure)
        if state["tuned"] and state["next_retune"] is None:
            return
    sys.exit("the daemon stopped")


def burst(root: Path, corpus: dict[str, list[Path]], size: int) -> None:
    originals = [(label, data) for label in corpus for f in corpus[label] if (data := cleaned(f))]
    started = time.monotonic()
    for number, (label, data) in enumerate(islice(cycle(originals), size)):
        (root / label / str(number)).write_bytes(b"X-Copy: %d\n" % number + data)
    written, stored = time.monotonic() - started, 0
    while stored < size and time.monotonic() < started + 900:
        time.sleep(0.5)
        with open_database(root / "state") as database:
            stored = sum(messages.counts(database).values())
    print(
        f"burst: {stored:,} of {size:,} files taken in after {time.monotonic() - started:.1f} s "
        f"(writing them took {written:.1f} s)"
    )


def cpu_seconds(pid: int) -> float:
    """The process's own, and its finished children's."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def idle(pid: int, seconds: float) -> None:
    time.sleep(15)  # for the survey that follows a retune
    before = cpu_seconds(pid)
    time.sleep(seconds)
    used = cpu_seconds(pid) - before
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    megabytes = int(status["VmHWM"].split()[0]) / 1024
    print(f"idle: {megabytes:.0f} MB at most; {used:.2f} s of CPU in {seconds:.0f} s, with polls")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("ham", type=Path)
    parser.add_argument("spam", type=Path)
    parser.add_argument("--scans", type=int, default=500, help="messages to time the plug-in on")
    parser.add_argument("--burst", type=int, default=10_000, help="files to drop at once")
    parser.add_argument("--idle", type=float, default=330, help="seconds; a poll comes every 300")
    options = parser.parse_args()
    corpus = {label: sorted(getattr(options, label).iterdir()) for label in ("ham", "spam")}
    files = corpus["ham"] + corpus["spam"]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        make_site(root)
        plugin_overhead(root, files[:: max(len(files) // options.scans, 1)][: options.scans])
        with running_daemon(root) as daemon:
            while not (root / "state/spamtune.db").exists() and daemon.poll() is None:
                time.sleep(0.1)
            burst(root, corpus, options.burst)
            wait_until_tuned(daemon)
            idle(daemon.pid, options.idle)


if __name__ == "__main__":
    main()
