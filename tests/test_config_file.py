"""The config file as people type and save it."""

import codecs
from pathlib import Path

import pytest

from spamtune.config import Config, Folders
from spamtune.config_file import load_config
from spamtune.errors import UsageError

TEXT = """\
folders:
  ham: [/mail/ham, /mail/Entwürfe]   # two
  spam:
    - /var/vmail/*/*/.Junk
ham_cost: 20
max_fp_rate: 0.001
generated_rules: false
score_set: 3
"""
MEANING = Config(
    folders=Folders((Path("/mail/ham"), Path("/mail/Entwürfe")), (Path("/var/vmail/*/*/.Junk"),)),
    ham_cost=20,
    max_fp_rate=0.001,
    generated_rules=False,
    score_set=3,
)


@pytest.fixture
def load(tmp_path):
    def run(content):
        path = tmp_path / "spamtune.yaml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return run


@pytest.mark.parametrize(
    "saved",
    [
        TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "  \n\n"),
        codecs.BOM_UTF8 + TEXT.encode(),
        TEXT.encode("utf-16"),
        f"---\n{TEXT}...\n",
        TEXT.replace("0.001", "1e-3"),
        TEXT.replace("0.001", ".001"),
        TEXT.replace("20", "020"),
        TEXT.replace("20", '"20"'),
        TEXT.replace("false", "No"),
        TEXT.replace("\n    - ", " "),
        TEXT.replace(".Junk", ".Junk/"),
        TEXT + "scan:\n  # jobs: 2\npinned:\n",
    ],
    ids=range(15),
)
def test_every_spelling_means_the_same(load, saved):
    assert load(saved) == MEANING


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n"])
def test_an_empty_file_gives_the_defaults(load, text):
    assert load(text) == Config()


def test_paths_are_relative_to_the_file_or_to_home(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    config = load("state_dir: state\nfolders: {ham: ~/Maildir, spam: no way}\n")
    assert config.state_dir == tmp_path / "state"
    assert config.folders.patterns == (Path("/home/ann/Maildir"), tmp_path / "no way")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("seed: 1\nham-cost: 9\n", ":2: unknown key ham-cost; did you mean ham_cost?"),
        ("folders:\n  hamm: /a\n", ":2: unknown key folders.hamm; did you mean ham?"),
        ("folders:\nham: /a\n", ":2: unknown key ham; indent it under folders:"),
        ("seed: 1\nseed: 2\n", ":2: seed is set twice"),
        ("ham_cost: 1,5\n", ":1: ham_cost is '1,5' but must be a number"),
        ("ham_cost: nan\n", "must be a number"),
        ("ham_cost: -1\n", "must be at least 0.01"),
        ("max_fp_rate: 0.1%\n", "must be a number such as"),
        ("seed: 1.5\n", "must be a whole number"),
        ("score_set: 4\n", "must be one of auto, 0, 1, 2, 3"),
        ("generated_rules: maybe\n", "must be true or false"),
        ("ham_cost: [1, 2]\n", "needs a single value"),
        ("folders: /mail\n", ":1: folders must hold `key: value` lines"),
        ("ham_cost=9\n", "must hold `key: value` lines"),
        ("folders:\n\tham: /a\n", ":2: not valid YAML"),
        ("seed:\t1\n", "found character '\\t'"),
        ("pinned: *_BLOCKED\n", "quote a value that starts with *"),
        ("pinned: A, B\n", ":1: pinned is 'A, B'; write a list as [A, B]"),
        ("folders:\n  ham: /a, /b\n", "write a list as [/a, /b]"),
        ("folders:\n  ham:\n    -/a\n    -/b\n", "put a space after each -"),
        ("folders:\n  ham: ''\n", ":2: folders.ham needs a single value"),
        ("state_dir: \u201c/var/x\u201d\n", ":1: state_dir has curly quotes"),
        ('state_dir: "/a\\0b"\n', "control character"),
        ("state_dir: /café\n".encode("latin-1"), "save it as UTF-8"),
        ('state_dir: "C:\\U99999999"\n', "not YAML"),
        ("[" * 100_000, "not YAML"),
        ("#" * 2_000_000, "too large"),
    ],
    ids=range(27),
)
def test_a_mistake_is_named_with_its_line(load, text, complaint):
    with pytest.raises(UsageError, match=r"spamtune\.yaml") as refusal:
        load(text)
    assert complaint in str(refusal.value)


def test_the_command_reports_a_missing_file_in_one_line(spamtune, tmp_path):
    result = spamtune("forget", "--all", "--config", tmp_path / "none.yaml", status=2)
    assert result.stderr.count("\n") == 1
    assert "none.yaml: No such file" in result.stderr
