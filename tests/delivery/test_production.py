"""Predictions beside a real spamd, whose recipients and configuration differ from the site's."""

import json
import os
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

from spamtune.analyse.scores import errors, judged_by
from spamtune.delivery.agreement import check
from spamtune.delivery.production import observe
from spamtune.evidence.gather import gather
from spamtune.model import Inputs, SiteRules
from spamtune.scoring.totals import margins, totals
from spamtune.store.database import open_database
from tests.delivery.test_plugin import EMBEDDING_HOST
from tests.support.logged import STOCK_RULES, log_scan
from tests.support.service import message
from tests.support.spamd import running_spamd

real = pytest.mark.needs("spamassassin", "spamd", "spamc", "sa-learn")


def gathered(site, **settings):
    with open_database(site.state) as database:
        return gather(database, replace(site.config, **settings), Inputs())


def fresh(number, spam=False, text="special offer"):
    return message(number, spam=spam, text=text, delivered=time.time())


def predicted(evidence):
    """Each message's score set, total and verdict, by file name."""
    site = evidence.site
    names = {mail.key: mail.path.rpartition("/")[2] for mail in evidence.labelled}
    return {
        names[key]: (part.score_set, total, margin >= 0)
        for part in evidence.as_scanned()
        for key, total, margin in zip(
            part.keys,
            totals(part, site.stock_rules, site.live),
            margins(part, site.stock_rules, site.live),
            strict=True,
        )
    }


def give_each_recipient_a_home(site, preferences):
    local_cf = site.site / "local.cf"
    local_cf.write_text(local_cf.read_text().replace("bayes_path", "#"))
    for user, text in preferences.items():
        (site.bayes / user).mkdir()
        (site.bayes / user).chmod(0o777)
        (site.bayes / user / "user_prefs").write_text(text)
    return f"--virtual-config-dir={site.bayes}/%u"


def train(site, prefix):
    for label in ("ham", "spam"):
        folder = site.root / f"old-{label}"
        folder.mkdir()
        for number in range(100, 106):
            (folder / str(number)).write_bytes(message(number, spam=label == "spam"))
        places = [f"--siteconfigpath={site.site}", f"--configpath={site.rules}"]
        subprocess.run(
            ["sa-learn", *places, f"--dbpath={prefix}", f"--{label}", folder], check=True
        )


@real
@pytest.mark.parametrize("network", [1, 0])
def test_each_recipient_is_predicted_in_their_own_set_at_their_own_threshold(networked, network):
    site = networked
    site.install_plugin()
    site.add_lines("header VIP eval:check_from_in_welcomelist()\nscore VIP -3\n")
    with (site.site / "init.pre").open("a") as file:
        file.write("loadplugin Mail::SpamAssassin::Plugin::WLBLEval\n")
    homes = give_each_recipient_a_home(
        site,
        {
            "trained": "required_score 1\n",
            "plain": "",
            "odd": "score OFFER 5.25\nwelcomelist_from *1?.test\n",
        },
    )
    train(site, site.bayes / "trained/bayes")
    users = ["trained"] * 6 + ["plain"] * 2 + ["odd"] * 4
    with running_spamd(site.site, homes, rules_dir=site.rules, network=network) as spamd:
        for number, user in enumerate(users + ["trained"] * 4):
            mail = fresh(number, spam=bool(number % 2))
            site.file("spam" if number % 2 else "ham", number, spamd.spamc(mail, "-u", user).stdout)
    really = {
        str(number): (each["set"], each["score"], each["score"] >= each["required"])
        for number, each in enumerate(site.records())
    }
    assert [really[n][1:] for n in ("6", "8", "10")] == [(1.5, False), (5.25, True), (2.25, False)]

    evidence = gathered(site)
    assert predicted(evidence) == really
    assert evidence.shares == {2 + network: 10 / 16, network: 6 / 16}
    assert [(n, len(m)) for n, m in evidence.matrices.items()] == [(2 + network, 10), (network, 16)]
    assert evidence.matrices[2 + network].thresholds.tolist() == [1] * 10
    assert evidence.matrices[network].flagged.sum() == sum(each[2] for each in really.values())
    assert evidence.missing is None and evidence.site.stock_rules.held == {"OFFER"}
    assert "a rescan gives other hits: VIP." in " ".join(evidence.notes)
    assert [*map(len, evidence.on_the_same_mail().matrices.values())] == [10, 10]

    found = site.status()["agreement"]
    assert (found["scans"], found["share"], found["refusal"]) == (16, 1, None)
    assert "the score of OFFER" in found["differences"][0]
    if network:
        overall = json.loads(site.run("evaluate", "live", "--json").stdout)["scores"][0]["overall"]
        lost = sum(each[2] for name, each in really.items() if int(name) % 2 == 0)
        assert (overall["ham"], overall["false_positives"]) == (8, lost)
        explained = json.loads(site.run("explain", str(site.ham / "0"), "--json").stdout)
        live = explained["totals"]["live"]
        assert (live["score_set"], live["points"], live["is_spam"]) == really["0"]
        assert live["required_score"] == 1


@real
def test_a_scanner_that_was_not_reloaded_stops_proposals_until_it_is(site):
    site.install_plugin()
    with running_spamd(site.site, rules_dir=site.rules) as spamd:
        for number in range(4):
            site.file("ham", number, spamd.deliver(fresh(number)))
        assert gathered(site).missing is None and site.status()["agreement"]["share"] == 1
        site.add_lines("score OFFER 2\n")
        assert site.status()["agreement"] is None
        assert gathered(site).missing is None  # those were right for their time
        for number in range(4, 8):
            spamd.deliver(fresh(number))
    assert "4 of the last 4 scans ran without the changes" in gathered(site).missing
    site.run("tune", status=3)
    status = site.status()
    assert "reload the scanner" in status["reason"] and status["agreement"]["share"] == 0
    assert "spamtune_agreeing_scans 0\n" in site.run("status", "--prometheus").stdout
    findings = json.loads(site.run("doctor", "--json", status=1).stdout)["findings"]
    problems = [f["text"] for f in findings if (f["topic"], f["level"]) == ("verdicts", "problem")]
    assert problems == [status["agreement"]["refusal"]]

    with running_spamd(site.site, rules_dir=site.rules) as spamd:
        spamd.deliver(fresh(8))
    assert gathered(site).missing is None
    assert "as predicted in 1 of the last 1" in " ".join(site.run("status").stdout.split())
    site.configure(score_set=1)
    assert "scanned in score set 0, not 1" in site.status()["agreement"]["refusal"]


@real
@pytest.mark.parametrize(
    ("line", "cause", "mend"),
    [
        ("score OFFER 3", "often when OFFER hit", {}),
        ("required_score 1", "flagged mail at 1, not at 5", {"host_threshold": 1}),
    ],
)
def test_a_scanner_with_settings_of_its_own_is_found_out(site, line, cause, mend):
    site.install_plugin()
    with running_spamd(site.site, f"--cf={line}", rules_dir=site.rules) as spamd:
        for number in range(6):
            mail = fresh(number, text="special offer" * (number < 4) + " cash cash cash")
            site.file("ham", number, spamd.deliver(mail))
    assert cause in gathered(site).missing
    if mend:
        evidence = gathered(site, **mend)
        assert evidence.missing is None
        assert sum(verdict for *_, verdict in predicted(evidence).values()) == 4


@real
@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change user")
def test_a_trained_database_that_the_scanner_cannot_read_is_not_counted_on(site):
    site.install_plugin()
    train(site, site.bayes / "bayes")
    (site.bayes / "bayes_toks").chmod(0o600)
    with running_spamd(site.site, rules_dir=site.rules) as spamd:
        for number in range(3):
            site.file("ham", number, spamd.deliver(fresh(number)))
    assert list(gathered(site).matrices) == [0]
    assert "3 of the last 3 scans ran without" in " ".join(
        site.run("doctor", status=1).stdout.split()
    )


@real
def test_under_amavis_its_level_decides(site):
    site.install_plugin()
    levels = "$Amavis::Conf::sa_tag2_level_deflt = 1.25; $Amavis::Conf::sa_kill_level_deflt = 8;"
    mail = [fresh(0), fresh(1, text=""), fresh(2)]
    line = ["perl", "-MMail::SpamAssassin", "-e", levels + EMBEDDING_HOST, site.site, site.rules]
    subprocess.run(line, input=b"\x1e".join(mail), check=True, capture_output=True)
    lenient = (
        b"X-Virus-Scanned: Debian amavis at mx.site.test\n"
        b"X-Spam-Status: No, score=1 tagged_above=-999 required=7 tests=[AM.WBL=-0.5, OFFER=1.5]\n"
    )
    for number, data in enumerate([*mail[:2], lenient + mail[2], fresh(3)]):
        site.file("ham", number, data)
    site.configure(live={"trusted_hosts": ["mx.site.test"]})
    evidence = gathered(site)
    assert predicted(evidence) == {
        "0": (0, 1.5, True),
        "1": (0, 0, False),
        "2": (0, 1, False),
        "3": (0, 1.5, True),
    }
    judged = judged_by(evidence, evidence.site.live)
    assert (errors(judged)[1].false_positives, judged.usual_threshold("live")) == (2, 1.25)
    assert sorted(evidence.matrices[0].thresholds) == [1.25, 1.25, 1.25, 7]
    assert (evidence.missing, np.nansum(evidence.matrices[0].flagged)) == (None, 1)


def observed(site):
    with open_database(site.state) as database:
        return observe(database, site.config, SiteRules.untuned(STOCK_RULES))


@pytest.mark.parametrize(
    ("scores", "is_refused"),
    [
        ([0] * 2, False),
        ([1.5] * 96 + [0] * 4, False),
        ([1.5] * 94 + [0] * 6, True),
        ([1.5] * 97 + [9] * 3, True),
        ([0] * 60 + [1.5] * 100, False),
    ],
    ids=["too few to tell", "odd recipients", "many totals", "some verdicts", "mended since"],
)
def test_how_much_may_differ(site, scores, is_refused):
    for number, score in enumerate(scores):
        log_scan(site.log, message(number), time=time.time(), hits={"OFFER": 1}, score=score)
    found = check(observed(site))
    assert (found.scans, found.agreeing) == (len(scores), scores.count(1.5))
    assert bool(found.refusal) == is_refused
    assert "run `spamtune init`" in found.differences[0]


@pytest.mark.parametrize(
    ("required", "age", "threshold"),
    [(5, 0, None), (3, 0, 3), (8, 0, 8), (3, 99, 3), (8, 99, None)],
)
def test_an_older_plug_ins_threshold_is_the_recipients_unless_it_may_be_an_old_higher_one(
    site, required, age, threshold
):
    log_scan(site.log, message(1), time=time.time() - age, required=required)
    production = observed(site)
    assert production.threshold_of(production.recent[0]) == threshold


def test_a_database_that_has_learned_enough_leaves_its_earlier_set_behind(site):
    for number, (database, score_set) in enumerate([("a", 1), ("a", 1), ("b", 1), ("a", 3)]):
        log_scan(site.log, message(number), set=score_set, database=database * 32)
    assert observed(site).shares == {3: 0.75, 1: 0.25}
