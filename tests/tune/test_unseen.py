"""Good mail that the labels lack fares no worse, whatever Bayes is taught."""

from dataclasses import replace

import numpy as np
import pytest

from spamtune.config import Config, Folders
from spamtune.model import SiteRules
from spamtune.scoring.bayes import with_bayes
from spamtune.scoring.matrix import joined
from spamtune.scoring.totals import margins
from spamtune.tune.propose import Context, propose
from tests.support import study
from tests.support.evidence import RULES, mail, rule, site

FAIR = Config(folders=Folders(fair_sample=True))
MARKS = [f"__MARK_{number}" for number in range(24)]
SITE = site(*(rule(name, 1) for name in MARKS), use_bayes="0")


def receipts(size, seed):
    """Good mail that makes offers, with marks that no labelled mail has."""
    quiet = dict.fromkeys(RULES, (0, 0)) | {"OFFER": (1, 0), "WINNER": (0.5, 0)}
    return mail(size, 0, seed, **quiet | dict.fromkeys(MARKS, (0.95, 0)))


def lost(matrix, decision, on=SITE):
    tuning = None if decision.reason else decision.tuning
    return int((margins(matrix, on.stock_rules, tuning) >= 0).sum())


@pytest.mark.parametrize(("config", "is_spared"), [(Config(), True), (FAIR, False)])
def test_the_reference_is_spared_unless_the_sample_is_fair(config, is_spared):
    decision = propose(SITE, {0: mail()}, config, Context(reference=receipts(150, 1)))
    assert decision.reason is None
    assert (lost(receipts(500, 2), decision) == 0) == is_spared
    assert any("--fair-sample" in sentence for sentence in decision.advice) == is_spared


def test_delivered_traffic_overrules_the_word_that_the_sample_is_fair():
    traffic = replace(receipts(300, 1), keys=np.full(300, "", object))
    decision = propose(SITE, {0: mail()}, FAIR, Context(traffic={0: traffic}))
    assert decision.reason is None and lost(receipts(500, 2), decision) == 0


def test_ample_traffic_shows_that_a_site_gets_no_such_mail():
    traffic = mail(2000, 0, 3)
    context = Context(receipts(150, 1), {0: replace(traffic, keys=np.full(2000, "", object))})
    assert not propose(SITE, {0: mail()}, Config(), context).advice


@pytest.mark.parametrize(("config", "is_spared"), [(Config(), True), (FAIR, False)])
def test_a_list_of_which_only_spam_is_labelled_keeps_its_good_mail(config, is_spared):
    def postings(ham, spam):
        traits = {"__VIA_ML": (1, 1), "RELAYED": (1, 1)}
        posted = mail(ham, spam, 1, **dict.fromkeys(RULES, (0, 0)) | traits)
        keys, duplicates = posted.keys + "list", posted.duplicates + 10_000
        dates = 1_700_000_000 + np.linspace(0, 3600 * 1000, ham + spam).astype(int)
        senders = np.full(ham + spam, 10_000)
        return replace(posted, keys=keys, duplicates=duplicates, senders=senders, received=dates)

    on = site(rule("__VIA_ML", 1), rule("RELAYED", 3), use_bayes="0")
    others = mail(__VIA_ML=(0.3, 0.3), RELAYED=(0, 0))
    decision = propose(on, {0: joined([others, postings(0, 80)])}, config)
    assert decision.reason is None
    assert lost(postings(100, 0), decision, on) == (0 if is_spared else 100)


def with_and_without_bayes(*changed):
    rules = study.stock_rules()
    more = {each.name: each for each in (*(rule(name, 1) for name in MARKS), *changed)}
    taught = study.matrix(400, 400, telling_tokens=0.3)
    on = SiteRules.untuned(replace(rules, rules={**rules.rules, **more}))
    return on, {2: taught, 0: replace(taught, score_set=0, bayes_counts=None)}


def test_bayes_is_left_untaught_where_its_scores_cannot_be_held_back():
    strong = replace(study.stock_rules().rules["BAYES_99"], scores=(0, 0, 6, 6))
    on, matrices = with_and_without_bayes(strong)
    config = Config(pinned=("BAYES_*",), generated_rules=False)
    decision = propose(on, matrices, config, Context(receipts(150, 1)))
    assert not decision.teach and decision.trials[0].score_set == 0
    assert propose(on, matrices, config).teach


def test_a_taught_bayes_may_condemn_unseen_mail_without_losing_it():
    on, matrices = with_and_without_bayes()
    later = with_bayes(replace(receipts(500, 2), score_set=2), on.stock_rules, np.ones(500))
    bold, careful = (
        propose(on, matrices, config, Context(receipts(150, 1))) for config in (FAIR, Config())
    )
    assert bold.teach and lost(later, bold, on) > 100
    assert careful.teach and careful.reason is None and lost(later, careful, on) == 0


def test_bayes_is_left_untaught_where_a_rollback_would_leave_it_doing_harm():
    backwards = replace(study.stock_rules().rules["BAYES_00"], scores=(0, 0, 4, 4))
    on, matrices = with_and_without_bayes(backwards)
    decision = propose(on, matrices, FAIR)
    failed = [guard.name for guard in decision.trials[1].guards if not guard.passed]
    assert (decision.reason, decision.teach, failed) == (None, {}, ["safe to roll back"])
