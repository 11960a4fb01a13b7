"""A real spamd on a loopback port of its own."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

SECONDS_TO_START = 120


@dataclass(frozen=True)
class Answer:
    is_spam: bool
    score: float
    required: float
    hits: list[str]


@dataclass(frozen=True)
class Spamd:
    process: subprocess.Popen
    port: int
    log: Path

    def spamc(self, message, *options):
        line = ["spamc", "-F", os.devnull, "-x", "-d", "127.0.0.1", "-p", str(self.port), *options]
        return subprocess.run(line, input=message, capture_output=True)

    def deliver(self, message):
        """The message as spamc hands it on, with SpamAssassin's markup."""
        result = self.spamc(message)
        assert result.returncode == 0, self.log.read_text()
        return result.stdout

    def check(self, message):
        result = self.spamc(message, "-c")
        assert result.returncode in (0, 1), self.log.read_text()
        score, required = map(float, result.stdout.split(b"/"))
        hits = self.spamc(message, "-y").stdout.decode().strip()
        return Answer(result.returncode == 1, score, required, hits.split(",") if hits else [])

    def wait_until_ready(self):
        deadline = time.monotonic() + SECONDS_TO_START
        while self.spamc(b"", "-K", "--connect-retries=1", "--retry-sleep=0").returncode:
            assert self.process.poll() is None, self.log.read_text()
            assert time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.1)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def running_spamd(site_dir, *options, rules_dir=None, network=False, changes_user=False):
    """Start spamd on `site_dir`, with local tests only unless `network`.

    Under root it runs as `nobody`, unless it `changes_user` to the one that spamc names.
    """
    port = free_port()
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o777)
        log = Path(scratch) / "spamd.log"
        line = [
            shutil.which("spamd"),
            f"--siteconfigpath={site_dir}",
            *([f"--configpath={rules_dir}"] if rules_dir else []),
            *([] if network else ["--local"]),
            f"--listen=127.0.0.1:{port}",
            *(["--username=nobody"] if os.geteuid() == 0 and not changes_user else []),
            f"--helper-home-dir={scratch}",
            "--nouser-config",
            "--max-children=1",
            "--syslog=stderr",
            *options,
        ]
        with log.open("ab") as output:
            process = subprocess.Popen(line, stdout=output, stderr=output, start_new_session=True)
        try:
            spamd = Spamd(process, port, log)
            spamd.wait_until_ready()
            yield spamd
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
