"""A job in a process group of its own, which can fail or be ended without harm to the daemon."""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import IO

from spamtune.daemon import notify

log = logging.getLogger(__name__)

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
    inherited = {name: value for name, value in os.environ.items() if name not in notify.VARIABLES}
    # The same spamtune as this process runs, whatever the working directory holds.
    return inherited | {"PYTHONPATH": os.pathsep.join(sys.path)}


def _end_group_when_closed(pipe: int, group: int) -> None:
    """Have the kernel send the group SIGIO once the daemon's end closes, even by a kill."""
    with suppress(ProcessLookupError):
        fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
        fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
