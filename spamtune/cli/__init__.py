"""The command line. Each public module here is one command and exports it as `command`.

`--help` loads them all, so each puts off its slow imports until it runs.
"""

import importlib
import io
import logging
import os
import pkgutil
import signal
import sys

import click

from spamtune.errors import SpamtuneError
from spamtune.output import plain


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
      spamtune diff && spamtune apply
    """


def main() -> None:
    # The arrays are small and the parallel work is in processes; BLAS threads only get in the way.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    handler = logging.StreamHandler()
    handler.setFormatter(_PlainLines())
    log = logging.getLogger("spamtune")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # As an exception, so that clean-up runs.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        spamtune(prog_name="spamtune")
    except SpamtuneError as error:
        log.error("spamtune: %s", error)
        sys.exit(error.exit_status)
    except OSError as error:
        where = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str) else ""
        log.error("spamtune: %s%s", where, error.strerror or error)
        sys.exit(1)
