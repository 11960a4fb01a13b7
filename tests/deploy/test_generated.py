"""Generated rules do in SpamAssassin what spamtune predicts of them."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from spamtune.model import BayesBand, RuleSet, SubruleMeta, Tally, Tuning
from spamtune.scoring.matrix import HitMatrix
from spamtune.scoring.totals import totals
from spamtune.siteconf import block
from spamtune.siteconf.block import number, render
from spamtune.spamassassin.site import lint
from tests.support.dns import dns_server, listed
from tests.support.small_site import RULES, mail
from tests.support.spamd import running_spamd

needs_spamd = pytest.mark.needs("spamassassin", "spamd", "spamc")
META, TALLY = SubruleMeta(("__CHEAP",)), Tally(("__CHEAP",), (1,), 1)
LOW, HIGH = BayesBand(0, 0.000001), BayesBand(0.5, 1)


def apply(site, scores):
    proposal = site.propose({rule.name: four for rule, four in scores.items()}, tuple(scores))
    site.run("apply", "--yes", "--no-reload")
    return proposal


@needs_spamd
def test_a_meta_hits_once_and_not_at_all_where_it_scores_zero(site):
    proposal = apply(site, {META: (1.5, 0, 0, 0), TALLY: (0, -4, -4, -4)})
    live = site.read().live
    assert (live.scores, set(live.generated)) == (proposal.tuning.scores, {META, TALLY})
    with running_spamd(site.site, rules_dir=site.rules) as server:
        answer = server.check(mail("cheap cheap cheap pills"))
        assert (answer.score, answer.hits) == (3.5, ["PILLS", META.name])
        assert server.check(mail("dear")).hits == []


@needs_spamd
def test_a_meta_falls_silent_when_an_update_removes_a_term(site):
    apply(site, {META: (1.5, 0, 0, 0), TALLY: (-1, 0, 0, 0)})
    kept = (line for line in RULES.splitlines(keepends=True) if "__CHEAP" not in line)
    (site.rules / "10_rules.cf").write_text("".join(kept))
    lint(site.config, fresh=True)
    assert set(site.read().live.generated) == {META, TALLY}
    with running_spamd(site.site, rules_dir=site.rules) as server:
        assert server.check(mail("cheap pills")).hits == ["PILLS"]


@needs_spamd
@pytest.mark.parametrize("terms_gone", [False, True])
def test_tallies_give_the_predicted_totals(site, terms_gone):
    update = site.rules / "20_more.cf"
    more = tuple(f"__A_SIGN_OF_GOOD_MAIL_NUMBER_{n}" for n in range(36))
    update.write_text("".join(f"body {name} /minutes/\n" for name in more))
    site.append("body __OFFER /offer/\nbody __PILLS /pills/\nmeta __LISTED LISTED\n")
    terms = ("__CHEAP", "__OFFER", "__PILLS", "__LISTED", *more)
    weights = (3, 4, 12, 100, *[1] * 36)
    tallies = {Tally(terms, weights, least): (-0.25, 0, 0, 0) for least in (3, 6, 7, 15, 39, 55)}
    tuning = apply(site, tallies).tuning
    assert set(site.read().live.generated) == set(tallies)
    if terms_gone:
        update.unlink()
        lint(site.config, fresh=True)
    counts = np.array(list(product((0, 1, 3), (0, 1), (0, 1), (0, 1))))
    words, names = ("cheap ", "offer ", "pills ", "minutes "), (*terms[:3], "MINUTES")
    names += () if terms_gone else more
    hits = csr_array(counts[:, [*(min(column, 3) for column in range(len(names))), 1, 2]])
    names += ("OFFER", "PILLS")
    none = np.zeros(len(counts))
    matrix = HitMatrix(0, names, hits, *[none] * 9)
    with running_spamd(site.site, rules_dir=site.rules) as server:
        answers = [server.check(mail("".join(map(str.__mul__, words, row)))) for row in counts]
    stock_rules = site.read().stock_rules
    real = [
        sum((tuning.scores.get(name) or stock_rules.rules[name].scores)[0] for name in answer.hits)
        for answer in answers
    ]
    assert real == totals(matrix, stock_rules, tuning).tolist()
    assert real != totals(matrix, stock_rules).tolist()


@needs_spamd
@pytest.mark.parametrize("network", [True, False])
def test_a_meta_over_a_network_rule_waits_for_its_answer(site, network):
    site.append("meta __LISTED_PILLS LISTED && PILLS\n")
    rule = SubruleMeta(("__LISTED_PILLS",))
    zone = {listed("93.184.216.34", "list.example"): {"A": ["127.0.0.2"]}}
    with dns_server(zone) as dns:
        site.append(dns.spamassassin_config)
        apply(site, {rule: (1, 2.5, 0, 0)})
        with running_spamd(site.site, rules_dir=site.rules, network=network) as server:
            scores = [
                server.check(mail("pills", headers=f"Received: from a (a [{ip}]) by mx\n")).score
                for ip in ("93.184.216.34", "93.184.216.35")
            ]
    assert scores == ([5.5, 2] if network else [2, 2])


@needs_spamd
def test_bands_hit_by_probability_once_bayes_has_learned(site):
    site.append("bayes_min_ham_num 5\nbayes_min_spam_num 5\nbayes_file_mode 0777\n")
    words = {label: " ".join(f"{label}word{n}" for n in range(40)) for label in ("ham", "spam")}
    for offset, label in enumerate(words):
        (site.root / label).mkdir()
        for n in range(offset * 10, offset * 10 + 10):
            (site.root / label / str(n)).write_bytes(mail(f"{words[label]} {n}", n))
    folders = ("--ham", site.root / "ham", "--spam", site.root / "spam")
    assert [site.json("learn", *folders)["learned"] for _ in range(2)] == [20, 0]
    apply(site, {LOW: (0, 0, -2, 0), HIGH: (0, 0, 1.5, 0)})
    with running_spamd(site.site, rules_dir=site.rules) as server:
        assert server.check(mail(words["ham"], 99)).hits == [LOW.name]
        assert server.check(mail(words["spam"], 99)).score == 4.5


@pytest.mark.needs("spamassassin")
def test_bands_lint_without_the_bayes_plugin(site):
    apply(site, {HIGH: (0, 0, 1.5, 0)})
    pre = site.site / "init.pre"
    pre.write_text("loadplugin Mail::SpamAssassin::Plugin::Check\n")
    (site.rules / "10_rules.cf").write_text("body A /a/\n")
    lint(site.config, fresh=True)


def test_generated_rules_stay_out_of_auto_learning():
    scores = {META.name: (1, 0, 0, 0), LOW.name: (0, 0, -1, 0), HIGH.name: (0, 0, 1, 0)}
    text = render(Tuning(5, scores, (META, LOW, HIGH)), RuleSet({}, 5, ""), assumes_learned=True)
    assert [line for line in text.splitlines() if line.startswith("tflags")] == [
        f"tflags {META.name} noautolearn",
        f"tflags {LOW.name} learn nice",
        f"tflags {HIGH.name} learn",
    ]
    assert f"describe {HIGH.name} Its wording gives a 50 to 100% chance of spam\n" in text
    assert "assume that Bayes has learned" in text


@pytest.mark.parametrize(
    ("value", "text"),
    [(1e-05, "0.00001"), (-0.0, "0.000"), (0.5, "0.500"), (1.1 + 2.2, "3.300"), (-6, "-6.000")],
)
def test_numbers_are_written_as_spamassassin_reads_them(value, text):
    assert number(value) == text


points = st.integers(-6000, 6000).map(lambda thousandths: thousandths / 1000)
edges = st.integers(0, 10**6).map(lambda millionths: millionths / 1e6)
names = st.from_regex(r"[A-Za-z_][A-Za-z0-9_]{0,30}", fullmatch=True)
tallies = st.dictionaries(names, st.integers(1, 100), min_size=1).map(
    lambda signs: Tally(tuple(signs), tuple(signs.values()), sum(signs.values()))
)
rules = tallies | st.builds(BayesBand, edges, edges) | st.builds(SubruleMeta, st.tuples(names))


@given(points, st.dictionaries(names | rules, st.tuples(points, points, points, points)))
def test_what_is_rendered_is_read_back(threshold, entries):
    generated = tuple(key for key in entries if not isinstance(key, str))
    scores = {key if isinstance(key, str) else key.name: four for key, four in entries.items()}
    text = render(Tuning(threshold, scores, generated), RuleSet({}, 5, ""))
    read = block.parse(block.split(text.encode(), Path("x")), Path("x"), 5)
    assert (read.required_score, read.scores) == (threshold, scores)
    assert set(read.generated) == set(generated)
