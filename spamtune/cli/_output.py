"""The .cf file that `--output` names."""

import os
from pathlib import Path

from spamtune.errors import UsageError


def check_output(path: Path, begin: str, end: str, advice: str) -> None:
    """Before the long part, and so that a slip cannot replace the admin's own configuration."""
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise UsageError(f"cannot write {path}; name a file in a writable directory")
    if path.exists():
        text = path.read_bytes().strip() if path.is_file() else b"?"
        if text and not (text.startswith(begin.encode()) and text.endswith(end.encode())):
            raise UsageError(f"{path} holds something other than spamtune's scores; {advice}")
