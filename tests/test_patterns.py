"""Before 3.11.5, and so on Debian 12, Python's `re` mismatches a possessive repeat of a group."""

import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path
from re import _constants, _parser


def repeats_a_group_possessively(node):
    if isinstance(node, tuple) and node and node[0] is _constants.POSSESSIVE_REPEAT:
        repeated = node[1][2]
        if repeated.getwidth() != (1, 1) or repeated[0][0] is _constants.BRANCH:
            return True
    is_branch = isinstance(node, tuple | list | _parser.SubPattern)
    return is_branch and any(map(repeats_a_group_possessively, node))


def faulty_patterns():
    compiled = set()
    real = re._compile
    re._compile = lambda *arguments: compiled.add(found := real(*arguments)) or found
    for package in ("engine", "mail", "evidence", "deploy"):
        path = importlib.import_module(f"spamtune.{package}").__path__
        for module in pkgutil.walk_packages(path, f"spamtune.{package}."):
            importlib.import_module(module.name)
    assert len(compiled) > 100
    parsed = {each.pattern: _parser.parse(each.pattern, each.flags) for each in compiled}
    return [pattern for pattern, tree in parsed.items() if repeats_a_group_possessively(tree)]


def test_an_atomic_group_is_used_instead():
    assert repeats_a_group_possessively(_parser.parse("x(?:ab)*+"))
    assert not repeats_a_group_possessively(_parser.parse("x(?>(?:a++b)*)"))
    code = "from tests.test_patterns import faulty_patterns; print(faulty_patterns())"
    checkout = Path(__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", code], cwd=checkout, text=True) == "[]\n"
