"""Find the installed SpamAssassin, and the Perl and directories that it was built for."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from spamtune.errors import SpamtuneError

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
