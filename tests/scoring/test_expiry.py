"""Teaching ends with an expiry run; the model must lose the tokens that SpamAssassin loses."""

import email.utils
import json
import subprocess

import numpy as np
import pytest

from spamtune.config import Config, Scan
from spamtune.evidence.gather import gather
from spamtune.model import Inputs
from spamtune.scoring.bayes import after_learning
from spamtune.store.database import open_database

DAY = 86_400


def write(path, day, words):
    date = email.utils.formatdate(1_700_000_000 + day * DAY)
    text = "\n".join(" ".join(words[at : at + 8]) for at in range(0, len(words), 8))
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"Received: from a.example by mx.example; {date}\nDate: {date}\n"
        f"Message-ID: <{path.parent.name}{path.name}@a.example>\nSubject: x\n\n{text}\n"
    )


@pytest.mark.needs("spamassassin")
def test_the_oldest_tokens_are_gone_after_teaching(site_dir, tmp_path, spamtune):
    rng = np.random.default_rng(0)
    letters = rng.integers(97, 123, (40, 4000, 8), np.uint8)
    texts = [[bytes(word).decode() for word in message] for message in letters]
    for number, words in enumerate(texts):
        write(tmp_path / ("spam" if number % 2 else "ham") / str(number), number, words)
    # Each probe repeats words of one spam: the oldest, which expires, and the newest.
    for name, words in (("old", texts[1]), ("new", texts[-1])):
        write(tmp_path / "probes" / name, 40, words[:50])
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/bayes.cf").write_text(
        "body BAYES_99 eval:check_bayes('0.99', '1.00')\ntflags BAYES_99 learn\n"
        "score BAYES_99 0 0 3 3\nbayes_min_ham_num 1\nbayes_min_spam_num 1\nbayes_auto_learn 0\n"
    )
    settings = {"site_dir": str(site_dir), "scan": {"rules_dir": str(tmp_path / "rules")}}
    (tmp_path / "c.yaml").write_text(json.dumps(settings))
    scan = Scan(rules_dir=tmp_path / "rules")
    config = Config(site_dir=site_dir, state_dir=tmp_path / "model", score_set=2, scan=scan)
    inputs = Inputs((tmp_path / "ham", tmp_path / "probes"), (tmp_path / "spam",))
    with open_database(config.state_dir) as database:
        evidence = gather(database, config, inputs)
    paths = [message.path for message in evidence.mail]
    probes = np.array([paths.index(str(tmp_path / "probes" / name)) for name in ("old", "new")])
    lessons = ~np.isin(np.arange(len(paths)), probes)
    taught = after_learning(evidence.matrices[2], evidence.site.stock_rules, lessons, rows=probes)

    given = ("--ham", tmp_path / "ham", "--spam", tmp_path / "spam")
    spamtune("learn", "--config", tmp_path / "c.yaml", *given)
    line = ["spamassassin", "-Lt", "-C", tmp_path / "rules", f"--siteconfigpath={site_dir}"]
    line += ["-p", "/dev/null", "--cf=add_header all Tests _TESTS_"]
    scans = [subprocess.check_output([*line, paths[row]], text=True) for row in probes]
    assert ["BAYES_99" in scan for scan in scans] == (taught.bayes > 0.99).tolist() == [False, True]
