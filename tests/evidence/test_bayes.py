import os
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from spamtune.analyse.evaluate import evaluate
from spamtune.analyse.scores import judged_by
from spamtune.config import Bayes
from spamtune.errors import NoProposalError, SpamtuneError, UsageError
from spamtune.evidence.gather import gather
from spamtune.model import Inputs, Label, Proposal, Tuning
from spamtune.scoring.bayes import probabilities
from spamtune.scoring.metrics import Weights
from spamtune.scoring.totals import totals
from spamtune.spamassassin import learning
from spamtune.store.database import open_database
from spamtune.store.results import save_proposal
from tests.support.mail import message, prose
from tests.support.scanning import ScanSite, hits_of
from tests.support.small_site import NOBODY, small_site

pytestmark = pytest.mark.needs("spamassassin", "sa-learn")

BAYES_RULES = """
bayes_min_ham_num 5
bayes_min_spam_num 5
body   BAYES_LOW  eval:check_bayes('0.00', '0.5')
body   BAYES_HIGH eval:check_bayes('0.5', '1.00')
tflags BAYES_LOW  learn nice
tflags BAYES_HIGH learn
score  BAYES_LOW  0 0 -1 -1
score  BAYES_HIGH 0 0 2 2
meta   SURE       BAYES_HIGH && PILLS
meta   UNSURE     PILLS && !BAYES_HIGH
"""
WORDS = prose("vocabulary", 160).split()


def body(number):
    """Odd numbers are spam. Few enough tokens that no tie decides which 150 count."""
    rng = random.Random(number)
    words = WORDS[50:] if number % 2 else WORDS[:110]
    return " ".join([*rng.sample(words, 12), "pills" * (number % 3 == 0), "\n"])


def label(number):
    return "spam" if number % 2 else "ham"


@pytest.fixture
def site(site):
    site.add_lines(BAYES_RULES)
    for number in range(24):
        site.file(label(number), number, body=body(number))
    site.configure(score_set=2)
    return site


def teach(site, paths):
    for kind in ("ham", "spam"):
        site.sa_learn(f"--{kind}", *(p for p in map(str, paths) if f"/{kind}/" in p))


def twin_site(tmp_path):
    """The same rules with a database of its own."""
    other = ScanSite(tmp_path / "there")
    other.add_lines(BAYES_RULES)
    return other


def test_a_stand_in_says_of_unseen_mail_what_sa_learn_and_spamassassin_say(site, tmp_path):
    # Same recipient, date and body, so sa-learn takes it for a repeat.
    site.file("ham", 100, body=body(0), subject="another subject")
    for number in range(101, 111):
        site.file(label(number), number, body=body(number))
    gathered = site.gather()
    matrix = gathered.matrices[2]
    paths = np.array([mail.path for mail in gathered.mail])
    train = np.arange(len(paths)) < 25
    assert matrix.bayes_counts.needs_teaching
    assert paths[~matrix.bayes_counts.learned].tolist() == [str(site.ham / "100")]

    judge = twin_site(tmp_path)
    teach(judge, paths[train])
    expected = [bayes for _, bayes, _ in judge.second_opinion(paths[~train])]
    found = probabilities(matrix.bayes_counts, matrix.is_spam, train)[~train]
    assert found == pytest.approx(expected, abs=1e-9)
    assert len({round(value, 3) for value in expected}) > 3


@pytest.mark.parametrize("may_teach", [True, False])
def test_each_message_is_judged_by_productions_database_without_it(site, tmp_path, may_teach):
    older = twin_site(tmp_path)
    unlabelled = [older.file(label(n), n, body=body(n)) for n in range(200, 220)]
    labelled = [site.root / label(n) / str(n) for n in range(24)]
    teach(site, unlabelled + labelled[:12])
    site.sa_learn("--spam", labelled[12])  # ham, wrongly learned
    before = site.sa_learn("--backup")

    matrix = site.gather(bayes=Bayes(teach=may_teach)).matrices[2]
    assert site.sa_learn("--backup") == before
    assert matrix.bayes_counts.known(matrix.is_spam).tolist() == [n < 12 for n in range(24)]
    assert matrix.bayes_counts.needs_teaching == may_teach

    site.sa_learn("--forget", labelled[12])
    if may_teach:
        teach(site, labelled)
    for row in (0, 3, 15):
        site.sa_learn("--forget", labelled[row])
        [(total, bayes, hits)] = site.second_opinion([labelled[row]])
        assert matrix.bayes[row] == pytest.approx(bayes, abs=1e-9)
        assert hits_of(matrix)[row] == hits
        assert totals(matrix, site.gather().site.stock_rules)[row] == total
        if matrix.bayes_counts.learned[row]:
            site.sa_learn(f"--{label(row)}", labelled[row])


def test_metas_over_bayes_follow_it_and_the_twin_has_neither(site):
    matrices = site.gather().matrices
    assert list(matrices) == [2, 0]
    with_pills = [hits for hits in hits_of(matrices[2]) if "PILLS" in hits]
    kinds = {("BAYES_HIGH" in hits, "SURE" in hits, "UNSURE" in hits) for hits in with_pills}
    assert kinds == {(True, True, False), (False, False, True)}
    assert set(matrices[0].names) == {"PILLS", "UNSURE"}
    assert hits_of(matrices[0]) == [{"PILLS": 1, "UNSURE": 1}, {}, {}] * 8


def test_ignored_senders_get_no_bayes_hit_and_are_not_learned(site):
    site.add_lines("bayes_ignore_from *@quiet.org")
    site.file("ham", 100, body=body(100), author="list@quiet.org")
    matrix = site.gather().matrices[2]
    assert np.isnan(matrix.bayes).tolist() == [False] * 24 + [True]
    assert matrix.bayes_counts.learned.tolist() == [True] * 24 + [False]


def test_tokens_are_cached_until_a_bayes_setting_changes(site):
    site.gather(score_set=0)
    assert [site.gather().scanned for _ in range(2)] == [24, 0]
    site.add_lines("bayes_ignore_header Subject")
    assert site.gather().scanned == 24


@pytest.mark.parametrize(
    ("line", "bayes", "cause"),
    [
        ("bayes_min_spam_num 20", Bayes(), "learned 8 more spam"),
        ("", Bayes(teach=False), "bayes.teach forbids"),
        ("use_bayes 0", Bayes(), "switched off"),
    ],
)
def test_a_set_with_bayes_is_refused_where_production_would_not_be_in_it(site, line, bayes, cause):
    site.add_lines(line)
    with pytest.raises(NoProposalError, match=f"{cause}.*--score-set 0"):
        site.gather(bayes=bayes)
    assert list(site.gather(bayes=bayes, score_set="auto").matrices) == [0]


def test_a_tokenizer_that_has_changed_is_caught_at_start_up(site):
    (site.site / "Odd.pm").write_text(
        "package Odd; our @ISA = 'Mail::SpamAssassin::Plugin';\n"
        "*Mail::SpamAssassin::Plugin::Bayes::tokenize = sub { { return { plain => 1 } } }; 1;\n"
    )
    site.add_lines("loadplugin Odd Odd.pm")
    with pytest.raises(SpamtuneError, match="cannot use this SpamAssassin's Bayes routines"):
        site.gather()


def taught(count):
    return [(Label(label(n)), message(n, body=body(n))) for n in range(count)]


def test_learning_gives_the_database_that_sa_learn_gives(site, tmp_path):
    judge = twin_site(tmp_path)
    teach(judge, [*site.ham.iterdir(), *site.spam.iterdir()])
    assert [learning.learn(site.config, taught(n)) for n in (10, 24)] == [10, 14]
    ours, theirs = (sorted(each.sa_learn("--backup").splitlines()) for each in (site, judge))
    assert ours == theirs


def test_interrupted_learning_leaves_the_database_whole_and_unlocked(site):
    def interrupted():
        yield from taught(6)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        learning.learn(site.config, interrupted())
    assert not list(site.bayes.glob("*lock*"))
    assert learning.learn(site.config, taught(8)) == 2


def test_reading_the_database_leaves_even_a_long_journal_alone(site):
    site.add_lines("bayes_journal_max_size 1")
    teach(site, [*site.ham.iterdir(), *site.spam.iterdir()])
    (site.bayes / "bayes_journal").write_text("n 1 0\n")
    before = {path: path.read_bytes() for path in site.bayes.iterdir()}
    assert learning.read_backup(site.config).ham_messages == 12
    assert {path: path.read_bytes() for path in site.bayes.iterdir()} == before


def test_a_database_that_cannot_be_written_is_an_error(site):
    shutil.rmtree(site.bayes)
    site.bayes.touch()
    with pytest.raises(SpamtuneError, match="cannot teach Bayes"):
        learning.learn(site.config, taught(1))


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_root_teaches_as_productions_user_and_never_its_own_database():
    with small_site() as open_site:
        config = replace(open_site.config, bayes=Bayes(user="nobody"))
        assert learning.learn(config, taught(3)) == 3
        assert {path.stat().st_uid for path in open_site.bayes.iterdir()} == {NOBODY}
        backup = learning.read_backup(config)
        assert (backup.ham_messages, backup.spam_messages) == (2, 1)

        for path in open_site.bayes.iterdir():
            path.unlink()
        os.chown(open_site.bayes, NOBODY, NOBODY)
        assert learning.learn(open_site.config, taught(3)) == 3
        assert {path.stat().st_uid for path in open_site.bayes.iterdir()} == {NOBODY}

        open_site.local_cf.write_text("")
        with pytest.raises(UsageError, match=r"set bayes\.user"):
            learning.learn(open_site.config, taught(1))
        by_path = replace(open_site.config, bayes=Bayes(path=open_site.bayes / "bayes"))
        assert learning.read_backup(by_path) == backup


@pytest.mark.parametrize("is_on", [True, False])
def test_live_figures_have_bayes_as_it_is_and_proposed_ones_as_taught(site, is_on):
    """Production has learned other mail, in which this spam's words were the good ones."""
    older = twin_site(site.root)
    teach(
        site, [older.file(label(n + 1), n, body=body(n)) for n in range(200, 220 if is_on else 204)]
    )
    site.add_lines("required_score 2.5")
    evidence = site.gather()
    really = site.second_opinion([mail.path for mail in evidence.mail])
    missed = sum(total < 2.5 for total, *_ in really[1::2])

    with open_database(site.state) as database:
        stock_rules = evidence.site.stock_rules
        lessons = {mail.key: mail.label for mail in evidence.mail}
        save_proposal(site.state, Proposal(Tuning(2.5), stock_rules.fingerprint, (2,), 0, lessons))
        live, proposed = evaluate(database, site.config, Inputs(), (), Weights(9)).scores
    assert proposed.overall["false_negatives"] != live.overall["false_negatives"] == missed
    judged = judged_by(evidence, Tuning(2.5), lessons)
    assert judged.live.tolist() == [total for total, *_ in really]
    assert judged.proposed.tolist() == totals(evidence.matrices[2], stock_rules).tolist()


def test_the_tuner_falls_back_on_the_twin_while_bayes_would_stay_off(site):
    site.add_lines("bayes_min_spam_num 20")
    with open_database(site.state) as database:
        evidence = gather(database, site.config, Inputs(), bayes_is_optional=True)
    assert (list(evidence.matrices), evidence.missing) == ([0], None)
    assert "learned 8 more spam" in evidence.notes[-1]
