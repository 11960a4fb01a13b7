import json

import pytest

from spamtune.mail.messages import stored_keys
from spamtune.model import Label, Proposal, SubruleMeta, Tally, Tuning
from spamtune.siteconf.block import render
from spamtune.siteconf.site import read_site
from spamtune.store.database import open_database
from spamtune.store.results import save_proposal
from tests.support import service
from tests.support.logged import log_scan
from tests.support.mail import key, mbox, message, put
from tests.support.report import HOSTILE, SHOWN
from tests.support.scanning import RULES, ScanSite

pytestmark = pytest.mark.needs("spamassassin")

BAYES = """
body BAYES_00 eval:check_bayes('0.00', '0.50')
body BAYES_99 eval:check_bayes('0.50', '1.00')
tflags BAYES_00 learn nice
tflags BAYES_99 learn
score BAYES_00 0 0 -1 -1
score BAYES_99 0 0 3 3
score PILLS 2 2 1.5 1.5
"""
TEXT = "cheap cheap cheap pills !! !! !!\n"


@pytest.fixture
def site(tmp_path):
    site = ScanSite(tmp_path, RULES + BAYES)
    site.add_lines("bayes_min_ham_num 3", "bayes_min_spam_num 3", "bayes_auto_learn 0")
    return site


@pytest.fixture
def explain(site, spamtune):
    def run(*arguments, command="explain", **options):
        places = ("--site-dir", site.site, "--rules", site.rules)
        return spamtune(command, *places, *arguments, **options)

    return run


def as_json(explain, *arguments, **options):
    return json.loads(explain("--json", *arguments, **options).stdout)


def assert_agrees(site, path, explanation, side):
    ((total, _, hits),) = site.second_opinion([path])
    points = {h["name"]: h["points"][side] for h in explanation["hits"] if h["points"][side]}
    assert explanation["totals"][side]["points"] == total == pytest.approx(sum(points.values()))
    assert points.keys() == {name for name in hits if not name.startswith("__")}


def test_totals_are_spamassassins_before_and_after_a_proposal(site, explain):
    path = put(site.root / "new.eml", message(body=TEXT))
    meta, signs = SubruleMeta(("__CHEAP",)), Tally(("SHOUTS", "__CHEAP"), (1, 2), 3)
    scores = {"SHOUTS": (0.125,) * 4, meta.name: (0.5,) * 4, signs.name: (-2.0,) * 4}
    tuning, stock_rules = Tuning(6.0, scores, (meta, signs)), read_site(site.config).stock_rules
    save_proposal(site.state, Proposal(tuning, stock_rules.fingerprint, (0,), 0))
    before = as_json(explain, path)
    assert_agrees(site, path, before, "live")
    site.add_lines(render(tuning, stock_rules))
    assert_agrees(site, path, before, "proposed")
    after = as_json(explain, path)
    assert after["totals"] == {
        "stock": before["totals"]["live"],
        "live": before["totals"]["proposed"],
    }
    assert [total["is_spam"] for total in after["totals"].values()] == [True, False]


@pytest.mark.needs("sa-learn")
def test_bayes_is_as_production_has_it_and_then_as_the_proposal_teaches_it(site, explain):
    teach = {
        key(
            site.file(
                label, number + 10 * (label == "spam"), body=f"{text} {number}\n"
            ).read_bytes()
        ): Label(label)
        for label, text in (("ham", "minutes agenda"), ("spam", "lottery winner prize"))
        for number in range(5)
    }
    stock_rules = site.gather().site.stock_rules
    tuning = Tuning(5.0, {"BAYES_99": (0, 0, 4.0, 4.0)})
    save_proposal(site.state, Proposal(tuning, stock_rules.fingerprint, (2,), 0, teach))
    path = put(site.root / "new.eml", message(99, body="lottery winner prize pills\n"))
    untaught = as_json(explain, path)
    assert_agrees(site, path, untaught, "live")
    assert [total["score_set"] for total in untaught["totals"].values()] == [0, 0, 2]
    site.sa_learn("--ham", site.ham)
    site.sa_learn("--spam", site.spam)
    taught = as_json(explain, path)
    assert_agrees(site, path, taught, "live")
    assert taught["totals"]["live"]["points"] == 4.5
    assert taught["totals"]["proposed"] == untaught["totals"]["proposed"]
    # A message that production has learned does not vouch for itself.
    odd = put(site.root / "odd.eml", message(98, body="minutes zebra quagga okapi tapir gnu\n"))
    ((unlearned, *_),) = site.second_opinion([odd])
    site.sa_learn("--spam", odd)
    ((learned, *_),) = site.second_opinion([odd])
    assert as_json(explain, odd)["totals"]["live"]["points"] == unlearned != learned


def test_a_message_is_found_by_file_key_pipe_or_old_path_and_a_new_one_is_not_kept(site, explain):
    path = site.file("spam", 1, body=TEXT, subject=HOSTILE)
    data = path.read_bytes()
    site.gather()
    by_file = as_json(explain, path)
    assert (by_file["label"], by_file["path"]) == ("spam", str(path))
    path.unlink()
    assert as_json(explain, path) == as_json(explain, key(data)[:12]) == by_file
    text = explain("-", input=data.replace(b"\n", b"\r\n").decode()).stdout
    assert f"Subject:  {SHOWN}" in text
    assert "SHOUTS x3" in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert as_json(explain, "-", input=message(2).decode())["label"] is None
    with open_database(site.state) as database:
        assert stored_keys(database) == {key(data)}


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "is not a file"),
        (b"", "empty"),
        (b"Dear diary\n", "not mail"),
        (mbox([message(1), message(2)]), "several messages"),
    ],
)
def test_what_is_not_one_message_gets_one_line(site, explain, content, complaint):
    path = site.root / "given"
    if content is not None:
        path.write_bytes(content)
    (line,) = explain(path, status=2).stderr.splitlines()
    assert complaint in line


def test_network_hits_come_from_the_record_of_the_delivery():
    with service.mail_site() as site:
        data = service.message(1, text="special offer")
        path = put(site.root / "delivered.eml", data)
        unrecorded = json.loads(site.run("explain", "--json", path).stdout)
        hits = {"RCVD_IN_BL": 1, "__LISTED": 1, "OFFER": 1, "BAYES_99": 1}
        log_scan(site.log, data, read_site(site.config).stock_rules, hits=hits, bayes=0.995)
        recorded = json.loads(site.run("explain", "--json", path).stdout)
    assert unrecorded["totals"]["live"]["points"] == 1.5
    assert any("none were recorded" in line for line in unrecorded["evidence"])
    assert recorded["totals"]["live"]["points"] == 4.3
    sources = {hit["name"]: hit["source"] for hit in recorded["hits"]}
    assert sources == {"RCVD_IN_BL": "delivery", "OFFER": "scan", "BAYES_99": "bayes"}
