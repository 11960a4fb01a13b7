import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spamtune
from spamtune.files import code_digest

SHOW = """
from spamtune.engine.identity import engine_digest
from spamtune.files import code_digest
print(engine_digest(), code_digest("tune"), code_digest())
"""


def test_a_digest_changes_with_just_the_code_that_it_covers(tmp_path):
    package = shutil.copytree(Path(spamtune.__file__).parent, tmp_path / "spamtune")

    def digests():
        return subprocess.check_output([sys.executable, "-c", SHOW], cwd=tmp_path).split()

    def changed_by(name):
        before = digests()
        with (package / name).open("a") as source:
            source.write("# changed\n")
        return [old != new for old, new in zip(before, digests(), strict=True)]

    assert changed_by("scoring/metas.py") == [True, False, True]
    assert changed_by("scoring/expressions.py") == [True, False, True]
    assert changed_by("engine/message/text.py") == [True, False, True]
    assert changed_by("tune/guards.py") == [False, True, True]


def test_a_misspelt_name_is_not_an_empty_digest():
    with pytest.raises(FileNotFoundError):
        code_digest("tuen")
