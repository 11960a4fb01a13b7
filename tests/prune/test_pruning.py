"""The command against the real SpamAssassin, on a site whose every rule has a known fate."""

import json
import random
import subprocess
from email.utils import formatdate

import pytest

from spamtune.model import SubruleMeta
from spamtune.prune import tradeoff
from tests.support.small_site import mail, small_site

pytestmark = pytest.mark.needs("spamassassin")

RULES = r"""
loadplugin Mail::SpamAssassin::Plugin::Shortcircuit
body   __SLOW    /(?:\w+\s+){1,30}\d{9}|extra/
body   __SHARED  /\bmore\b/
meta   IDLE      __SLOW && __SHARED && !__POLITE
score  IDLE      0.1 0.2 0.3 0.4
body   __POLITE  /\bregards\b/
body   FED       /\bextra\b/
score  FED       0.01
meta   DECISIVE  PILLS && __SHARED && FED
score  DECISIVE  5
body   UNSEEN    /\bnever\b/
body   PINNED    /\bextra\b/
score  PINNED    0.01
body   STOPS     /\bextra\b/
score  STOPS     0.01
shortcircuit STOPS on
priority STOPS 900
body   TAGS      /(?<WORD>extra)/
score  TAGS      0.01
body   __TERM    /\bextra\b/
body   TUNED     /\bextra\b/
score  TUNED     0.01
"""
INSTALLED = "zz_spamtune_pruned.cf"


def write_mail(site, spam_body, ham=90, spam=90):
    rng = random.Random(0)
    bodies = {
        "ham": lambda n: "minutes regards" + " extra more" * (n % 2),
        "spam": spam_body,
    }
    for label, count in (("ham", ham), ("spam", spam)):
        (site.root / label).mkdir(exist_ok=True)
        for n in range(count):
            filler = " ".join("".join(rng.choices("bcdfgklmnp", k=7)) for _ in range(60))
            date = f"Received: by mx.example.org; {formatdate(1_000_000_000 + n * 86_400)}\n"
            text = mail(f"{bodies[label](n)} {filler}", n + 10_000 * (label == "spam"), date)
            (site.root / label / str(n)).write_bytes(text)


def prune(site, *arguments, status=0):
    folders = ["--ham", site.root / "ham", "--spam", site.root / "spam", "--engine=spamassassin"]
    aim = ["--save=100", "--folds=0", "--sample=30", "--score-set=0"]
    return site.run("prune", *folders, *aim, *arguments, status=status)


def pruning(site, *arguments, status=0):
    return json.loads(prune(site, "--json", *arguments, status=status).stdout)["pruning"]


def usual_spam(n):
    return "pills extra more" if n % 3 else "regards"


@pytest.fixture
def site():
    with small_site() as site:
        (site.rules / "20_more.cf").write_text(RULES)
        site.configure(pinned=["PIN*"])
        yield site


def test_a_pruning_from_proposal_to_undoing(site):
    write_mail(site, usual_spam)
    term = SubruleMeta(("__TERM",))
    site.propose({"TUNED": (0.02, 0.5, 0.01, 0.01), term.name: (0.01,) * 4}, (term,))
    site.run("apply", "--yes")
    before = site.local_cf.read_bytes()
    output = site.root / "pruned.cf"
    found = pruning(site, "--output", output)

    assert found["removed"] == ["IDLE", "TUNED", "__SLOW"]
    rules = {rule["name"]: rule for rule in found["rules"]}
    reasons = {
        "HOUSE_RULE": "policy",
        "CERTAIN": "policy",
        "PINNED": "policy",
        "MINUTES": "speaks for good mail",
        "__POLITE": "speaks for good mail",
        "STOPS": "policy",
        "TAGS": "does more than score",
        "__TERM": "term of a generated rule",
        "UNSEEN": "too little mail to judge",
    }
    assert {name: rules[name]["protected"] for name in reasons} == reasons
    (trial,) = found["trials"]
    assert trial["before"] == trial["after"]
    assert trial["rescanned"] == 30
    assert [line for line in output.read_text().splitlines() if not line.startswith("#")] == [
        "score IDLE 0.000 0.200 0.300 0.400",
        "score TUNED 0.000 0.500 0.010 0.010",
        "score __SLOW 0.000 1.000 1.000 1.000",
    ]
    assert site.local_cf.read_bytes() == before
    assert not (site.site / INSTALLED).exists()

    output.rename(site.site / INSTALLED)
    assert site.read().stock_rules.rules["TUNED"].scores[0] == 0
    assert "move it out of" in prune(site, status=1).stderr
    assert "no rule that a running meta needs" in doctor(site)
    assert "overrides" not in doctor(site)
    site.run("rollback", "--yes")
    (site.rules / "30_update.cf").write_text("meta NEWCOMER PILLS && !__SLOW\n")
    assert "rules needed by NEWCOMER" in doctor(site)
    (site.site / INSTALLED).unlink()
    assert site.read().stock_rules.rules["IDLE"].scores[0] == 0.1


def doctor(site):
    return " ".join(site.run("doctor", status=None).stdout.split())


def test_spamassassin_itself_stops_running_what_the_file_names(site):
    write_mail(site, usual_spam)
    site.append("shortcircuit STOPS off\nadd_header all Sub _SUBTESTS_\nreport_safe 0\n")

    def headers():
        command = ["spamassassin", "-Lx", "-C", site.rules, "--siteconfigpath", site.site]
        command += ["-p", "/dev/null", site.root / "spam/1"]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    shown = prune(site, "--output", site.root / "pruned.cf", "--folds=2").stdout
    assert INSTALLED in shown
    assert "AdaBoost" in shown
    assert max(map(len, shown.splitlines())) <= 80
    before = headers()
    (site.root / "pruned.cf").rename(site.site / INSTALLED)
    after = headers()
    assert all(name in before and name not in after for name in ("IDLE", "__SLOW"))
    assert all(name in after for name in ("DECISIVE", "__SHARED", "Status: Yes"))


def test_a_rule_that_only_newer_spam_needs_fails_the_guard(site):
    (site.rules / "30_new.cf").write_text("body LATELY /\\bnovel\\b/\nscore LATELY 5\n")
    write_mail(site, lambda n: "novel" if n >= 75 else "certain" + " novel" * (n % 5 == 0))
    output = site.root / "pruned.cf"
    found = pruning(site, "--output", output, "--tolerance=50", status=3)
    assert "LATELY" in found["removed"]
    assert "errors cost 15, against 0 today" in found["reason"]
    assert not output.exists()


def test_the_rescan_finds_what_the_hits_cannot_show(site):
    """A plug-in may read another rule's result."""
    (site.site / "Peek.pm").write_text(
        "package Peek; use parent 'Mail::SpamAssassin::Plugin';\n"
        "sub new { my $s = shift->SUPER::new(@_); $s->register_eval_rule('peek'); $s }\n"
        "sub peek { $_[1]{tests_already_hit}{TUNED} ? 1 : 0 }\n1;\n"
    )
    site.append("loadplugin Peek Peek.pm\nfull PEEKS eval:peek()\nscore PEEKS -0.1\n")
    write_mail(site, usual_spam)
    assert "such as PEEKS" in pruning(site)["reason"]


def test_only_a_large_corpus_may_give_up_a_rule_that_it_never_hit(site):
    write_mail(site, usual_spam, ham=200, spam=tradeoff.LARGE_CORPUS)
    output = site.root / "pruned.cf"
    assert "over six months old" in prune(site, "--output", output, status=3).stderr
    assert not output.exists()
    assert "UNSEEN" in pruning(site, "--output", output, "--old-mail")["removed"]


def test_too_little_mail_gives_no_pruning(site):
    write_mail(site, usual_spam, ham=20, spam=20)
    assert "label 30 more good messages" in pruning(site)["reason"]


def test_logs_give_the_selection_but_no_pruning(site):
    for label, hits in (("ham", "MINUTES"), ("spam", "PILLS")):
        lines = [f". 0 /{label}/{n} {hits},OFFER time={10**9 + n},set=0\n" for n in range(60)]
        (site.root / label).write_text("".join(lines))
    logs = ["--ham-log", site.root / "ham", "--spam-log", site.root / "spam"]
    result = site.json("prune", *logs, "--output", site.root / "pruned.cf", status=3)
    assert "OFFER" not in result["selection"]["selected"]
    assert "Logs cannot be timed" in result["pruning"]["reason"]


def test_the_output_never_replaces_or_joins_the_sites_files(site):
    assert "would go live" in prune(site, "--output", site.site / "new.cf", status=2).stderr
    assert "spamtune reads" in prune(site, "--output", site.rules / "10_rules.cf", status=2).stderr
