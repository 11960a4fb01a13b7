"""The installed SpamAssassin, and a Perl process with its library loaded."""

import math
import os
import pwd
import re
import resource
import select
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from pathlib import Path
from typing import Any, Self

from spamtune.config import Config
from spamtune.errors import SpamtuneError, UsageError

# --- Find the installed SpamAssassin, and the Perl and directories that it was built for.

_INTERPRETER = re.compile(r"#!\s*(\S*perl\S*)")
_LIBRARY = re.compile(r"^use lib '(/[^']*)';", re.MULTILINE)
_DIRECTORY = re.compile(r"^my \$(PREFIX|\w+_DIR)\s*= '(/[^']*)';", re.MULTILINE)


@dataclass(frozen=True)
class Installation:
    perl: tuple[str, ...]  # the start of a command line
    directories: dict[str, str]  # under the names that the library's constructor takes


def is_installed() -> bool:
    return shutil.which("spamassassin") is not None


def find_installation() -> Installation:
    """Read both from the `spamassassin` script, where the build wrote them."""
    program = shutil.which("spamassassin")
    if program is None:
        raise SpamtuneError(
            "SpamAssassin is not installed (no `spamassassin` on PATH); install it, or name a "
            "directory of rules with --rules"
        )
    script = os.fsdecode(Path(program).read_bytes())
    interpreter = _INTERPRETER.match(script)
    libraries = (f"-I{directory}" for directory in _LIBRARY.findall(script))
    perl = (interpreter[1] if interpreter else "perl", *libraries)
    return Installation(perl, dict(_DIRECTORY.findall(script)))


# --- One Perl process with SpamAssassin's library loaded. helper.pl describes the requests.

SECONDS_TO_START = 300
SCRIPT = Path(__file__).with_name("helper.pl")
_READ_SIZE = 1 << 16

NO_GLOBAL_STATE = {"skip_prng_reseeding": "1"}  # which also skips making ~/.spamassassin
# No user's preferences or state are read or made, and no Bayes database is opened.
ISOLATED = NO_GLOBAL_STATE | {"userstate_dir": os.devnull, "post_config_text": "use_bayes 0"}


class HelperError(SpamtuneError):
    """SpamAssassin failed, died or ran out of time. The helper is of no further use."""


class HelperTimeoutError(HelperError):
    pass


def rule_directories(config: Config, site_dir: Path | None = None) -> dict[str, str]:
    """The constructor's options for this site. The library would pass over a missing directory."""
    site_dir, rules_dir = site_dir or config.site_dir, config.scan.rules_dir
    if not site_dir.is_dir():
        raise UsageError(
            f"{site_dir} is not a directory; name SpamAssassin's site configuration with --site-dir"
        )
    if rules_dir is None:
        return {"site_rules_filename": str(site_dir)}
    if not rules_dir.exists():
        raise UsageError(f"{rules_dir} does not exist; --rules takes a directory of .cf files")
    return {"site_rules_filename": str(site_dir), "rules_filename": str(rules_dir)}


class Helper:
    def __init__(
        self,
        options: Mapping[str, str],
        *,
        user: str | None = None,
        taint: bool = False,
        seconds_to_end: float = 0,
    ) -> None:
        """Start Perl as `user` and pass `options` to `Mail::SpamAssassin->new`.

        When closed it is killed, after `seconds_to_end` in which to close a database.
        """
        self._seconds_to_end = seconds_to_end
        installation = find_installation()
        identity = _identity(user)
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # By descriptor, because `user` may be unable to enter the directory that holds it.
        with SCRIPT.open("rb") as script:
            self._process = subprocess.Popen(
                [*installation.perl, *(["-T"] if taint else []), f"/dev/fd/{script.fileno()}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                bufsize=0,
                pass_fds=[script.fileno()],
                cwd="/",
                process_group=0,  # Ctrl-C is for spamtune, which then ends this
                **identity,
            )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin.fileno(), self._process.stdout.fileno()
        os.set_blocking(self._input, False)
        self.ask("create", *chain(*{**installation.directories, **options}.items()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._errors.closed:
            return
        with self._errors, self._process:
            for pipe in filter(None, (self._process.stdin, self._process.stdout)):
                pipe.close()
            try:
                self._process.wait(self._seconds_to_end)
            except subprocess.TimeoutExpired:
                os.killpg(self._process.pid, signal.SIGKILL)

    def ask(
        self, request: str, *fields: str | bytes, seconds: float = SECONDS_TO_START
    ) -> list[bytes]:
        """Send a request and return its reply. Any failure ends the process."""
        deadline = time.monotonic() + seconds
        alarm = str(math.ceil(seconds) + 1)  # for when nobody is left here to kill it
        try:
            self._send(pack([os.fsencode(field) for field in (request, alarm, *fields)]), deadline)
            status, *reply = self._receive(deadline)
            if status != b"ok":
                raise HelperError(
                    f"SpamAssassin failed: {reply[0].decode(errors='replace').strip()}"
                )
        except (BrokenPipeError, EOFError):
            last_words = "".join(f": {line}" for line in self.complaints()[-1:])
            self.close()
            raise HelperError(f"SpamAssassin died{last_words}") from None
        except TimeoutError:
            self.close()
            raise HelperTimeoutError(f"SpamAssassin took more than {seconds:g} s") from None
        except BaseException:
            self.close()
            raise
        return reply

    def limit_memory(self, most_bytes: int) -> None:
        """Past this it dies, as after any failure. A lower limit that is in force stays."""
        soft, hard = resource.prlimit(self._process.pid, resource.RLIMIT_DATA)
        if soft == resource.RLIM_INFINITY or soft > most_bytes:
            resource.prlimit(self._process.pid, resource.RLIMIT_DATA, (most_bytes, hard))

    def complaints(self) -> list[str]:
        """The lines that it has written to standard error."""
        descriptor = self._errors.fileno()
        text = os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]

    def _send(self, data: bytes, deadline: float) -> None:
        rest = memoryview(data)
        while rest:
            _wait_for(self._input, select.POLLOUT, deadline)
            rest = rest[os.write(self._input, rest) :]

    def _receive(self, deadline: float) -> list[bytes]:
        data = bytearray()

        def read_until(done: Callable[[], bool]) -> None:
            while not done():
                _wait_for(self._output, select.POLLIN, deadline)
                if not (chunk := os.read(self._output, _READ_SIZE)):
                    raise EOFError
                data.extend(chunk)

        read_until(lambda: b"\n" in data)
        offsets = _offsets(data)
        read_until(lambda: len(data) >= offsets[-1])
        return unpack(bytes(data))


def pack(fields: list[bytes]) -> bytes:
    return b"".join([b" ".join(b"%d" % len(field) for field in fields), b"\n", *fields])


def unpack(data: bytes) -> list[bytes]:
    return [data[start:end] for start, end in pairwise(_offsets(data))]


def _offsets(data: bytes | bytearray) -> list[int]:
    end = data.index(b"\n")
    return list(accumulate(map(int, data[:end].split()), initial=end + 1))


def _wait_for(descriptor: int, event: int, deadline: float) -> None:
    poll = select.poll()
    poll.register(descriptor, event)
    if not poll.poll(max(0, deadline - time.monotonic()) * 1000):
        raise TimeoutError


def _identity(user: str | None) -> dict[str, Any]:
    """Popen's arguments for running as `user`, in an environment that cannot change a result."""
    environment = {name: os.environ[name] for name in ("PATH", "HOME", "TZ") if name in os.environ}
    environment |= {"LC_ALL": "C", "PERL_HASH_SEED": "0", "SPAMTUNE_RESCAN": "1"}
    if user is None:
        return {"env": environment}
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise UsageError(f"there is no account named {user}; mend the config file") from None
    environment["HOME"] = account.pw_dir
    if account.pw_uid == os.geteuid():
        return {"env": environment}
    if os.geteuid() != 0:
        raise HelperError(f"only root can run SpamAssassin as {user}")
    groups = os.getgrouplist(user, account.pw_gid)
    return {"env": environment, "user": user, "group": account.pw_gid, "extra_groups": groups}
