"""The package works away from the checkout, with nothing but what it ships."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.study import study_site

CHECKOUT = Path(__file__).parent.parent


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def installed(request, tmp_path_factory):
    if request.param == "git URL" and not (CHECKOUT / ".git").exists():
        pytest.skip("not a git checkout")
    target = tmp_path_factory.mktemp("installed")
    source = f"git+{CHECKOUT.as_uri()}"
    if request.param == "wheel":
        built = tmp_path_factory.mktemp("built")
        build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", built, CHECKOUT]
        subprocess.run(build, check=True, capture_output=True)
        source = next(built.glob("*.whl"))
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--no-compile"]
    subprocess.run([*pip, "--no-build-isolation", "--target", target, source], check=True)
    return target


def run(installed, line, **environment):
    environment = os.environ | {"PYTHONPATH": str(installed)} | environment
    done = subprocess.run(line, cwd=installed, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_demo_needs_no_spamassassin(installed, tmp_path):
    line = [sys.executable, "-m", "spamtune", "demo", "--json", "--output", tmp_path / "demo.html"]
    result = run(installed, line, PATH=str(tmp_path))
    stock, proposed = (result["trials"][0][scores] for scores in ("stock", "proposed"))
    assert proposed["false_positives"] < stock["false_positives"]
    assert proposed["false_negatives"] < stock["false_negatives"]
    assert "<html" in (tmp_path / "demo.html").read_text()
    assert (installed / "spamtune/sa_rules/Spamtune.pm").exists()
    assert (installed / "spamtune/systemd/spamtune.service").exists()


@pytest.mark.needs("spamassassin")
def test_tune(installed, tmp_path):
    site = study_site(tmp_path)
    assert run(installed, site.line("tune", "--json", *site.mail))["proposal"]["scores"]
