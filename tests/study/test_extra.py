"""spamtune on a mail server, without the `study` extra."""

import os
import subprocess
import sys

import pytest

from tests.support.study import study_site

IMPORT_ALL = """
import importlib, pkgutil, spamtune
for module in pkgutil.walk_packages(spamtune.__path__, "spamtune."):
    if not module.name.endswith("__main__"):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError:
            print(module.name)
"""
HOW = "pip install '.[study]'"


@pytest.fixture
def bare(tmp_path):
    (tmp_path / "bare").mkdir()
    (tmp_path / "bare/sitecustomize.py").write_text(
        "import sys\nsys.modules.update(matplotlib=None, sklearn=None, arff=None)\n"
    )
    paths = filter(None, [str(tmp_path / "bare"), os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_only_the_studies_import_it(bare):
    failed = subprocess.check_output([sys.executable, "-c", IMPORT_ALL], env=bare, text=True)
    assert failed.split() == [
        "spamtune.prune.classifiers",
        "spamtune.prune.table",
        "spamtune.study.plots",
    ]


@pytest.mark.parametrize("line", ["compare --output out", "prune table.csv", "prune --folds 3"])
def test_a_command_says_how_to_get_it_before_any_work(spamtune, bare, tmp_path, line):
    assert HOW in spamtune(*line.split(), status=2, env=bare, cwd=tmp_path).stderr
    assert not (tmp_path / "out").exists()
    assert not (tmp_path / "state").exists()


@pytest.mark.needs("spamassassin")
def test_prune_goes_on_without_the_classifiers(bare, tmp_path):
    site = study_site(tmp_path)
    line = site.line("prune", "--sample", "20", *site.mail)
    done = subprocess.run(line, env=bare, capture_output=True, text=True, check=True)
    assert HOW in " ".join(done.stderr.split())
    assert "Rules kept" in done.stdout
    assert "Classifier" not in done.stdout
