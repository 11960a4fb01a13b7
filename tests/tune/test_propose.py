from dataclasses import replace

import numpy as np
import pytest

from spamtune.config import Config
from spamtune.deploy.plan import vet
from spamtune.model import BayesBand, SiteRules, SubruleMeta, Tally, Tuning
from spamtune.scoring.bayes import with_bayes
from spamtune.scoring.matrix import joined
from spamtune.scoring.totals import margins, totals
from spamtune.tune.guards import costs
from spamtune.tune.propose import Context, propose
from spamtune.tune.replay import Task, rounds
from spamtune.tune.unseen import advice
from tests.support import study
from tests.support.evidence import RULES, from_columns, mail, rule, site, with_recorded_bayes

SITE = site()


def tuned(matrix, on=SITE, **settings):
    config = Config(**settings)
    result = propose(on, {matrix.score_set: matrix}, config)
    vet(result.tuning, on.stock_rules, config)
    return result


def flagged(matrix, tuning=None, on=SITE):
    return totals(matrix, on.stock_rules, tuning) >= 5


def cost(matrix, tuning=None, on=SITE):
    return costs(matrix.is_spam, flagged(matrix, tuning, on), 9).sum()


@pytest.fixture(scope="module")
def usual():
    return tuned(mail())


def test_it_halves_the_cost_on_other_mail(usual):
    assert usual.reason is None
    assert cost(mail(seed=1), usual.tuning) < cost(mail(seed=1)) / 2


def test_only_the_set_with_evidence_changes(usual):
    for name, scores in usual.tuning.scores.items():
        assert scores[1:] == ((RULES[name][0],) * 3 if name in RULES else (0, 0, 0))
    assert usual.tuning.required_score == 5


def test_signs_of_spam_get_metas_and_signs_of_good_mail_share_a_capped_tally(usual):
    generated, scores = usual.tuning.generated, usual.tuning.scores
    assert [r.terms for r in generated if isinstance(r, SubruleMeta)] == [("__HURRY",)]
    assert {r.terms for r in generated if isinstance(r, Tally)} == {("__QUOTED", "__SIGNED")}
    earned = sum(scores[r.name][0] for r in generated if isinstance(r, Tally))
    assert -5 < earned + scores["MINUTES"][0] - RULES["MINUTES"][0] < 0


def test_generated_rules_can_be_turned_off():
    result = tuned(with_recorded_bayes(mail(), SITE.stock_rules), generated_rules=False)
    assert result.reason is None
    assert result.tuning.generated == ()


def test_a_subrule_that_only_the_earlier_mail_favours_is_not_used():
    matrix = mail(__FAD=(0, 0))
    hits = matrix.hits.tolil()
    hits[:, -1] = (matrix.is_spam == (np.arange(len(matrix)) < 450))[:, None]
    on = site(rule("__FAD", 1))
    generated = tuned(replace(matrix, hits=hits.tocsr()), on).tuning.generated
    assert generated
    assert all("__FAD" not in each.terms for each in generated)


def test_the_middle_bayes_band_is_split_and_the_ladder_rises():
    result = tuned(with_recorded_bayes(mail(), SITE.stock_rules))
    scores = {name: four[2] for name, four in result.tuning.scores.items()}
    upper_half = scores["BAYES_50"] + scores[BayesBand(0.5, 0.6).name]
    assert scores["BAYES_00"] < -1 and 1 < scores["BAYES_50"] < upper_half <= scores["BAYES_99"]
    assert upper_half <= 3.501  # an undecided Bayes never convicts by itself


def test_beside_a_junk_buttons_corrections_an_undecided_bayes_counts_for_less():
    def undecided(matrix):
        scores = tuned(matrix).tuning.scores
        return scores["BAYES_50"][2] + scores[BayesBand(0.5, 0.6).name][2]

    matrix = with_recorded_bayes(mail(), SITE.stock_rules)
    all_missed = replace(matrix, flagged=np.zeros(len(matrix)))
    assert undecided(all_missed) <= 2.001 < undecided(matrix)


def test_policy_and_unproven_rules_stay_as_they_are():
    fixed = [
        rule("HOUSE_RULE", 1, tflags=["userconf"]),
        rule("URIBL_BLOCKED", 0.001),
        rule("CERTAIN", 100),
        rule("MY_OWN", 1),
        rule("NOT_RUN", 1),
        rule("SPOOFED", 1, "meta", "!SPF_OK", depends_on=("SPF_OK",)),
    ]
    on = site(*fixed, rule("SPF_OK", (0, -1, 0, -1), tflags=["net"]))
    matrix = replace(mail(**{r.name: (0, 0.2) for r in fixed}), unknown=frozenset({"NOT_RUN"}))
    result = tuned(matrix, on, pinned=("MY_*",))
    assert "PILLS" in result.tuning.scores
    assert not {r.name for r in fixed} & result.tuning.scores.keys()


def test_a_rule_that_points_the_wrong_way_keeps_its_sign_and_stays_on():
    on = site(rule("WRONG", 0.5), use_bayes="0")
    assert tuned(mail(WRONG=(0.7, 0.05)), on).tuning.scores["WRONG"][0] == 0.001


def test_a_blocked_list_is_neither_leant_on_nor_made_up_for():
    on = site(rule("RCVD_IN_LIST", 2), use_bayes="0")
    blocked = mail(RCVD_IN_LIST=(1, 1))
    tuning = tuned(blocked, on).tuning
    assert tuning.scores["RCVD_IN_LIST"][0] == 0.001
    assert cost(mail(seed=1), tuning, on) < cost(mail(seed=1)) / 2
    assert "RCVD_IN_LIST hits nearly all mail" in advice(blocked, on.stock_rules)[-1]


def test_one_rule_that_tells_the_classes_apart_may_convict_alone():
    is_spam = np.arange(200) % 2
    matrix = from_columns(is_spam, {"PILLS": is_spam})
    result = tuned(matrix)
    assert result.reason is None
    assert cost(matrix, result.tuning) == 0


def test_newsletters_that_nobody_labelled_are_not_lost():
    result = tuned(mail(2000, 1000, HTML_MESSAGE=(0, 0.6)))
    like_ham = {name: (ham, ham) for name, (_, ham, _) in RULES.items()}
    unquoted = {"HTML_MESSAGE": (1, 1), "__QUOTED": (0, 0), "__SIGNED": (0, 0)}
    newsletters = mail(1000, 0, **like_ham | unquoted)
    assert flagged(newsletters, result.tuning).sum() <= flagged(newsletters).sum()
    assert "HTML mail" in advice(mail(HTML_MESSAGE=(0, 0.6)), SITE.stock_rules)[0]


def test_personal_mail_is_not_lost_when_only_list_mail_is_labelled():
    on = site(rule("__VIA_ML", 1))
    result = tuned(with_recorded_bayes(mail(2000, 1000, __VIA_ML=(1, 0)), on.stock_rules), on)
    plain = dict.fromkeys(RULES, (0, 0)) | {"OFFER": (0.5, 0)}
    strangers = with_bayes(
        replace(mail(1000, 0, **plain), score_set=2), on.stock_rules, np.full(1000, 0.55)
    )
    assert flagged(strangers, result.tuning, on).sum() <= flagged(strangers, None, on).sum()


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_labels_give_no_proposal(seed):
    matrix = mail()
    shuffled = replace(matrix, is_spam=np.random.default_rng(seed).permutation(matrix.is_spam))
    assert "cannot tell the two apart" in tuned(shuffled).reason


def test_swapped_folders_are_named():
    matrix = mail(TABLE=(0, 0.5))
    assert "swapped" in tuned(replace(matrix, is_spam=~matrix.is_spam)).reason


def test_a_higher_ham_cost_loses_less_good_mail(usual):
    front = [point.errors for point in usual.trials[0].front]
    assert front[0].false_positives > front[-1].false_positives
    assert front[0].false_negatives < front[-1].false_negatives
    assert tuned(mail(), ham_cost=1).trials[0].proposed == front[0]


def test_max_fp_rate_picks_a_safer_point():
    free, limited = (
        tuned(mail(3000, 2000), ham_cost=1, max_fp_rate=rate) for rate in (None, 0.005)
    )
    assert limited.reason is None
    assert limited.trials[0].proposed.false_positives <= 9 < free.trials[0].proposed.false_positives


def test_the_threshold_moves_only_with_evidence_for_every_set():
    # Nothing but the threshold can save the good mail that this fixed rule pushes over it.
    on = site(rule("HOUSE_RULE", 5.5, tflags=["userconf"]))
    is_spam = np.arange(1000) % 2
    columns = {"HOUSE_RULE": np.arange(1000) % 10 == 0, "PILLS": is_spam, "OFFER": is_spam}
    matrices = {0: from_columns(is_spam, columns)}
    assert propose(on, matrices, Config()).tuning.required_score == 5
    assert propose(on, matrices, Config(), Context(has_every_set=True)).tuning.required_score == 6


def test_other_sets_keep_what_is_live_unless_it_is_now_pinned():
    live = Tuning(5, {"PILLS": (1, 2.5, 1, 1), "OFFER": (1, 2.5, 1, 1), "GONE": (1, 2, 1, 1)})
    scores = tuned(mail(), SiteRules(SITE.stock_rules, live), pinned=("OFFER",)).tuning.scores
    assert scores["PILLS"][1] == 2.5
    assert not {"OFFER", "GONE"} & scores.keys()


def test_a_second_retune_on_the_same_mail_is_up_to_date(usual):
    assert "up to date" in tuned(mail(), SiteRules(SITE.stock_rules, usual.tuning)).reason


def test_the_twin_is_tuned_too():
    matrices = {2: with_recorded_bayes(mail(), SITE.stock_rules), 0: mail()}
    result = propose(SITE, matrices, Config())
    assert [(t.score_set, t.passed) for t in result.trials] == [(2, True), (0, True)]
    assert [score != 1 for score in result.tuning.scores["PILLS"]] == [True, False, True, False]


def test_the_last_mail_has_no_say_in_how_it_or_earlier_mail_is_judged():
    matrix = mail()
    last = rounds(Task(SITE, matrix, Config(), np.zeros(len(matrix), bool)))[-2].later_rows
    order = np.arange(len(matrix))
    order[last] = last[::-1]
    before, after = (tuned(m).held_out for m in (matrix, replace(matrix, hits=matrix.hits[order])))
    assert after.proposed[: -len(last)].tolist() == before.proposed[: -len(last)].tolist()
    assert after.proposed[-len(last) :].tolist() == before.proposed[-len(last) :][::-1].tolist()


def test_bayes_never_knows_a_message_from_its_own_words():
    secretive = study.matrix(telling_tokens=0)
    on = SiteRules.untuned(study.stock_rules())
    for each in rounds(Task(on, secretive, Config(), secretive.bayes_counts.learned)):
        assert np.isnan(each.train.bayes).all() and np.isnan(each.later.bayes).all()


@pytest.mark.parametrize("algorithm", ["nsga2", "logistic"])
def test_other_algorithms_are_judged_the_same_way(algorithm):
    result = tuned(mail(), algorithm=algorithm)
    assert result.reason is None
    assert result.tuning.generated == ()
    assert cost(mail(seed=1), result.tuning) < cost(mail(seed=1))


def bayes_and_twin():
    matrix = study.matrix(300, 300, telling_tokens=0.3)
    return {2: matrix, 0: replace(matrix, score_set=0, bayes_counts=None)}


def test_before_is_the_site_without_the_bayes_that_it_would_be_taught():
    decision = propose(SiteRules.untuned(study.stock_rules()), bayes_and_twin(), Config())
    taught, twin = decision.trials
    assert (taught.score_set, len(decision.teach)) == (2, 600)
    assert taught.live == twin.live != taught.proposed


def test_teaching_alone_can_be_the_proposal():
    rules = study.stock_rules()
    strong = replace(rules.rules["BAYES_99"], scores=(0, 0, 4.5, 4.5))
    on = SiteRules.untuned(replace(rules, rules={**rules.rules, "BAYES_99": strong}))
    decision = propose(on, bayes_and_twin(), Config(pinned=("*",), generated_rules=False))
    assert (decision.reason, decision.tuning, len(decision.teach)) == (None, Tuning(5), 600)


def test_each_set_in_use_is_judged_on_its_own_mail():
    everyone = mail()
    with_bayes = with_recorded_bayes(everyone, SITE.stock_rules).take(np.arange(60))
    decision = propose(
        SITE, {2: with_bayes, 0: everyone}, Config(), Context(shares={2: 0.6, 0: 0.4})
    )
    assert decision.reason is None
    assert [score != 1 for score in decision.tuning.scores["PILLS"]] == [True, False, False, False]


def test_recipients_own_thresholds_are_what_the_scores_must_suit():
    strict = replace(mail(), thresholds=np.full(1000, 3.0))
    later = replace(mail(seed=1), thresholds=strict.thresholds)
    lost = [
        (margins(later, SITE.stock_rules, tuned(matrix).tuning)[~later.is_spam] >= 0).sum()
        for matrix in (strict, mail())
    ]
    assert lost[0] < lost[1] * 0.6


@pytest.mark.parametrize(("has_changed", "is_proposed"), [(False, False), (True, True)])
def test_the_live_scores_yield_only_to_better_ones(has_changed, is_proposed):
    on = site(rule("CRYPTO", 0.5))
    old = mail(CRYPTO=(0, 0))
    calm = dict.fromkeys(("PILLS", "OFFER", "WINNER", "__HURRY"), (0.02, 0.02))
    new = mail(seed=2, **(calm | {"CRYPTO": (0, 0.9)} if has_changed else {"CRYPTO": (0, 0)}))
    both = joined([old, replace(new, received=new.received + 10**7)])
    live = SiteRules(on.stock_rules, tuned(old, on).tuning)
    context = Context(seen_by_live=lambda matrix: matrix.received <= old.received.max())
    decision = propose(live, {0: both}, Config(), context)
    (guard,) = (each for each in decision.trials[0].guards if each.name == "beats the live scores")
    assert (guard.passed, decision.reason is None) == (is_proposed, is_proposed)


def test_a_rule_that_sways_no_verdict_keeps_its_score():
    on = site(rule("RARE", 1))
    matrix = mail(RARE=(0, 0))
    hits = matrix.hits.tolil()
    hits[np.argmax(totals(matrix, on.stock_rules, tuned(matrix, on).tuning)), -1] = 1
    assert "RARE" not in tuned(replace(matrix, hits=hits.tocsr()), on).tuning.scores
