"""The command line. Each public module here is one command and exports it as `command`.

`--help` loads them all, so each puts off its slow imports until it runs.
"""

import atexit
import gc
import importlib
import io
import logging
import os
import pkgutil
import signal
import sys
from contextlib import suppress

import click

from spamtune.errors import SpamtuneError
from spamtune.output import has_printed_json, plain, print_json


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return sorted(name.replace("_", "-") for name in names if not name.startswith("_"))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command


class _PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno == logging.WARNING else ""
        return prefix + plain(record.getMessage())


@click.group("spamtune", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spamtune")
def spamtune() -> None:
    """Fit SpamAssassin's scores to your own mail, and put them live safely.

    \b
    Examples:
      spamtune demo
      spamtune tune --ham ~/Maildir --spam ~/Maildir/.Junk
      sudo spamtune init && sudo spamtune apply
    """


def main() -> None:
    # The arrays are small and the parallel work is in processes; BLAS threads only get in the way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # a last search for garbage takes a tenth of a short command
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainLines())
    log = logging.getLogger("spamtune")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # As an exception, so that clean-up runs. Under nohup, a lost terminal stays ignored.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(spamtune.main(prog_name="spamtune", standalone_mode=False))
    except click.ClickException as error:
        error.show()
        sys.exit(_failed(error.format_message(), error.exit_code))
    except click.Abort:
        reason, status = "interrupted", 1
    except SpamtuneError as error:
        reason, status = str(error), error.exit_status
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str) else ""
        reason, status = f"{where}{error.strerror or error}", 1
    except MemoryError:
        reason, status = "out of memory; give it more, or fewer --jobs", 1
    except Exception as error:
        _failed(f"a bug in spamtune: {type(error).__name__}", 1)
        raise
    log.error("spamtune: %s", reason)
    sys.exit(_failed(reason, status))


def _failed(reason: str, status: int) -> int:
    """A script that asked for JSON gets one document, however the run ends."""
    if "--json" in sys.argv and not has_printed_json.get():
        with suppress(OSError):
            print_json({"error": reason, "exit_status": status})
    return status
