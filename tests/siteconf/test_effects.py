"""Short circuits and the site's decisive rules keep their effect, in spamd and in predictions."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from scipy.sparse import csr_array

from spamtune.model import SubruleMeta, Tally
from spamtune.scoring.matrix import HitMatrix
from spamtune.scoring.totals import generated_hits, margins, totals, within_policy
from tests.support.small_site import mail
from tests.support.spamd import running_spamd

pytestmark = pytest.mark.needs("spamassassin", "spamd", "spamc")
OWN = """
loadplugin Mail::SpamAssassin::Plugin::Shortcircuit
body     STOP  /stop/
body     __STOP /stop/
full     EARLY /early/
priority EARLY -900
score    EARLY 1.5
rawbody  LATE  /late/
score    LATE  -0.7
"""
# One rule a stage, as SpamAssassin's order within a stage is arbitrary.
APART = "priority STOP -7\npriority __STOP -8\npriority __CHEAP -3\n"
WORDS = {"STOP": "stop", "EARLY": "early", "LATE": "late", "__CHEAP": "cheap", "PILLS": "pills"}
META, TALLY = SubruleMeta(("__CHEAP",)), Tally(("__CHEAP",), (1,), 1)
COUNTS = np.array(list(product((0, 1), repeat=len(WORDS))))
HITS = csr_array(np.hstack([COUNTS, COUNTS[:, :1]]))
MATRIX = HitMatrix(0, (*WORDS, "__STOP"), HITS, *[np.zeros(len(COUNTS))] * 9)


def real_totals(site):
    with running_spamd(site.site, rules_dir=site.rules) as server:
        texts = (" ".join(map(str.__mul__, WORDS.values(), row)) for row in COUNTS)
        return [server.check(mail(text)).score for text in texts]


def assert_linear_for_the_optimisers(stock_rules, tuning):
    names = sorted(tuning.scores.keys() & WORDS.keys())
    columns = COUNTS[:, [MATRIX.columns[name] for name in names]]
    hits = csr_array(np.hstack([columns, generated_hits(MATRIX, tuning.generated).toarray()]))
    hits, offsets = within_policy(MATRIX, stock_rules, names, tuning.generated, hits, None)
    scores = [tuning.scores[name][0] for name in (*names, *(r.name for r in tuning.generated))]
    assert hits @ scores + offsets == pytest.approx(totals(MATRIX, stock_rules, tuning))


@pytest.mark.parametrize(
    "lines",
    [
        "score STOP 5.5\nshortcircuit STOP on",
        "score STOP 5.5\nshortcircuit STOP on\npriority STOP -500",
        "shortcircuit STOP spam",
        "shortcircuit __STOP spam",
        "shortcircuit STOP ham\nshortcircuit_ham_score -60\npriority STOP 10",
        f"{APART}shortcircuit_max_spam_score 1.6",
        f"{APART}priority LATE -5\nshortcircuit_min_ham_score -1",
    ],
)
def test_short_circuited_totals_are_spamassassins(site, lines):
    site.append(f"{OWN}{lines}\n")
    scores = {"EARLY": (1.7,) * 4, "LATE": (-1.2,) * 4, "PILLS": (3,) * 4, META.name: (0.4,) * 4}
    tuning = site.propose(scores, (META,)).tuning
    site.run("apply", "--yes", "--no-reload")
    stock_rules = site.read().stock_rules
    assert totals(MATRIX, stock_rules, tuning) == pytest.approx(real_totals(site), abs=0.002)
    if APART not in lines:
        assert_linear_for_the_optimisers(stock_rules, tuning)


@pytest.mark.parametrize("file", ["local.cf", "zz.cf"])
def test_mail_that_hits_a_decisive_rule_keeps_its_stock_verdict(site, file):
    site.append(OWN)
    with (site.site / file).open("a") as own:
        own.write("score STOP 5\n")
    site.propose({"STOP": (4, 5, 5, 5)})
    assert "STOP" in site.run("apply", "--yes", status=1).stderr
    scores = {"EARLY": (0.1,) * 4, "LATE": (-3,) * 4, "PILLS": (3,) * 4, TALLY.name: (-2,) * 4}
    tuning = site.propose(scores, (TALLY,), required_score=6).tuning
    assert "hits STOP keeps the stock" in site.run("apply", "--yes", "--no-reload").stdout
    rules = site.read()
    assert (rules.live, rules.live.exempt) == (tuning, ("STOP",))
    real, hits_it = np.array(real_totals(site)), COUNTS[:, 0] > 0
    for each in tuning, rules.live:
        assert totals(MATRIX, rules.stock_rules, each) == pytest.approx(real)
    untuned = margins(MATRIX, rules.stock_rules)
    assert real[hits_it] - 6 == pytest.approx(untuned[hits_it])
    assert (real[~hits_it] - 6 != untuned[~hits_it]).any()
    assert_linear_for_the_optimisers(rules.stock_rules, replace(tuning, required_score=5))
