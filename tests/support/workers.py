"""Work for pools of workers, which must be able to import it, and a Dask cluster on loopback."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def squaring(directory):
    def note(event):
        with (directory / f"worker-{os.getpid()}").open("a") as history:
            history.write(f"{event} ")

    def work(item):
        if item == "hang":
            time.sleep(3600)
        if item == "die once":
            if (directory / "died").exists():
                return 0
            (directory / "died").touch()
        if isinstance(item, str):
            os.kill(os.getpid(), signal.SIGKILL)
        return item * item

    note("start")
    yield work
    note("end")


@contextmanager
def dask_cluster(directory, address, *options, workers=2):
    """Yield the scheduler's process and the workers'."""
    protocol, _, place = address.partition("://")
    host, port = place.split(":")
    common = ["--no-dashboard", "--host", host, "--dashboard-address", f"{host}:0", *options]
    scheduler = ["scheduler", "--port", port, "--protocol", protocol]
    worker = ["worker", address, "--no-nanny", "--nthreads=1", f"--local-directory={directory}"]
    with ExitStack() as stack:
        log = stack.enter_context((directory / "dask.log").open("ab"))
        started = []
        for words in (scheduler, *[worker] * workers):
            process = subprocess.Popen(
                [sys.executable, "-m", "dask", *words, *map(str, common)],
                stdout=log,
                stderr=log,
                cwd=Path(__file__).parents[2],
            )
            stack.callback(_end, process)
            started.append(process)
        yield started


def _end(process):
    with suppress(ProcessLookupError):
        process.kill()
    process.wait()
