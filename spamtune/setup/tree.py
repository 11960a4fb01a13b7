"""The file system that is being set up: this machine's, or another's under a directory."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from spamtune.errors import SpamtuneError

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


@dataclass(frozen=True)
class Tree:
    root: Path = Path("/")

    @property
    def is_live(self) -> bool:
        return self.root.resolve() == Path("/")

    def locate(self, path: str | Path) -> Path:
        """Where the tree's `path` is for us."""
        return self.root / os.path.normpath(path).lstrip("/")

    def locate_for_writing(self, path: Path) -> Path:
        located = self.locate(path)
        if not located.parent.resolve().is_relative_to(self.root.resolve()):
            raise SpamtuneError(f"{located} leads out of {self.root} through a link; mend the link")
        return located

    def own_name(self, given: Path) -> Path:
        """The tree's name for a path that was given with or without the root in front."""
        path, root = Path(os.path.abspath(given)), os.path.abspath(self.root)
        return "/" / path.relative_to(root) if path.is_relative_to(root) else path

    def settings(self, *patterns: str) -> str:
        """The text of the readable files that match, in order, without comment lines."""
        texts = []
        for pattern in patterns:
            for name in sorted(glob.glob(pattern.lstrip("/"), root_dir=self.root)):
                path = self.root / name
                if os.path.isfile(path) and os.access(path, os.R_OK):
                    texts.append(path.read_text(errors="replace"))
        return _COMMENT.sub("", "\n".join(texts))
