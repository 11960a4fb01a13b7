"""The daemon's neighbours: its child processes, what they tell it, and systemd."""

import fcntl
import logging
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Self

from spamtune.store.codec import decode, encode

log = logging.getLogger(__name__)


# --- What passes between the daemon and a survey.

TREE = "**"  # in place of a glob: everything, at any depth


@dataclass(frozen=True)
class Findings:
    fingerprint: str  # of the stock rules; empty where the rules cannot be read
    setup: str  # a digest of the rules and the config
    labels: str  # a digest of the labelled mail
    ham: int
    spam: int
    directories: dict[str, list[str]]  # to watch, with globs for the names that matter in each
    notes: list[str]

    @property
    def work(self) -> str:
        return f"{self.setup}-{self.labels}"

    def to_json(self) -> str:
        return encode(self).decode()

    @classmethod
    def from_json(cls, data: bytes) -> Self:
        return decode(data, cls)


# --- Tell systemd how the service is doing, as sd_notify(3) describes. Silent without systemd.

VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_PINGS_A_PERIOD = 3


def notify(*assignments: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
        channel.settimeout(1)
        channel.sendto(
            "\n".join(assignments).encode(errors="replace"),
            "\0" + address[1:] if address.startswith("@") else address,
        )


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def seconds_between_pings() -> float:
    """Infinite unless systemd's watchdog is set on this process."""
    period = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    if period.isdecimal() and int(period) and is_ours:
        return int(period) / 1e6 / _PINGS_A_PERIOD
    return float("inf")


# --- A job in a process group of its own, which can fail or be ended without harm to the daemon.

SECONDS_TO_CLEAN_UP = 5
_LONGEST_LINE = 2000


class Child:
    """Runs `python -m ARGUMENTS`, logs what it logs, and calls `on_exit` from another thread."""

    def __init__(
        self, arguments: Sequence[str], on_exit: Callable[[], None], given: bytes = b""
    ) -> None:
        self.started = time.monotonic()
        self.status: int | None = None  # set last, once the rest is complete
        self.output = b""
        self._last_line = ""
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _finish)
        lifeline, held_end = os.pipe()
        self._lifeline = open(held_end, "wb")  # noqa: SIM115
        with open(lifeline, "rb"), tempfile.TemporaryFile(buffering=0) as input_file:
            input_file.write(given)
            input_file.seek(0)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", *arguments],
                stdin=input_file,
                stdout=self._output_file,
                stderr=subprocess.PIPE,
                env=_environment(),
                pass_fds=[lifeline],
                start_new_session=True,
            )
            _end_group_when_closed(lifeline, self._process.pid)
        self._waiter = threading.Thread(target=self._finish, args=[on_exit], daemon=True)
        self._waiter.start()

    @property
    def failure(self) -> str:
        if self.status is not None and self.status < 0:
            return f"it was ended by a signal ({signal.strsignal(-self.status)})"
        return self._last_line.removeprefix("spamtune: ") or f"it exited with status {self.status}"

    def cancel(self) -> None:
        for request in (signal.SIGTERM, signal.SIGKILL):
            if self._process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(self._process.pid, request)
            self._waiter.join(SECONDS_TO_CLEAN_UP)

    def _finish(self, on_exit: Callable[[], None]) -> None:
        relay = threading.Thread(target=self._relay, args=[self._process.stderr], daemon=True)
        relay.start()
        with self._lifeline:
            status = self._process.wait()
        relay.join(SECONDS_TO_CLEAN_UP)
        with self._output_file as output:
            output.seek(0)
            self.output = output.read()
        self.status = status
        on_exit()

    def _relay(self, stream: IO[bytes]) -> None:
        with stream:
            while data := stream.readline(_LONGEST_LINE):
                if line := data.decode(errors="replace").rstrip():
                    self._last_line = line
                    log.info("%s", line)


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in VARIABLES}
    # The same spamtune as this process runs, whatever the working directory holds.
    return inherited | {"PYTHONPATH": os.pathsep.join(sys.path)}


def _end_group_when_closed(pipe: int, group: int) -> None:
    """Have the kernel send the group SIGIO once the daemon's end closes, even by a kill."""
    with suppress(ProcessLookupError):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
