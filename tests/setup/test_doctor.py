"""`spamtune doctor` finds each fault, and none in a sound set-up."""

import json
import os
import shutil

import pytest

from spamtune.config import Bayes, Config
from spamtune.files import shipped_directory
from spamtune.setup.detect import Tree, detect
from spamtune.setup.doctor import wrong_account
from tests.support.small_site import mail
from tests.support.spamd import running_spamd

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture(autouse=True)
def folders(site):
    for name in ("ham", "spam", "logs"):
        (site.root / name).mkdir()
    (site.root / "ham/1.eml").write_bytes(mail("the minutes"))
    site.configure(folders={"ham": "ham", "spam": "spam"}, live={"logs": str(site.root / "logs")})


def problems(site, topic):
    result = site.json("doctor", status=1)
    found = [f for f in result["findings"] if (f["topic"], f["level"]) == (topic, "problem")]
    return " ".join(f"{finding['text']} {finding['mend']}" for finding in found)


def install_plugin(site):
    (site.root / "logs").chmod(0o777)
    shutil.copytree(shipped_directory("sa_rules"), site.site, dirs_exist_ok=True)
    site.append(f"spamtune_log_dir {site.root}/logs\n")


@pytest.mark.needs("spamd", "spamc")
def test_a_sound_set_up_has_no_problem_until_a_dns_list_refuses_it(site):
    install_plugin(site)
    assert "newly installed" in site.run("doctor").stdout
    os.utime(site.site / "Spamtune.pm", (0, 0))
    assert "recorded nothing yet" in problems(site, "plug-in")
    with running_spamd(site.site, rules_dir=site.rules) as server:
        server.deliver(mail("pills"))
        report = site.run("doctor").stdout
        assert "last recorded a scan" in report and f"(process {server.process.pid})" in report
        assert max(map(len, report.splitlines())) <= 80
        server.deliver(mail("refused"))
    assert "URIBL_BLOCKED hit up to 50%" in problems(site, "plug-in")


@pytest.mark.skipif(os.geteuid() != 0, reason="changes user")
def test_what_the_daemon_cannot_read_is_found_by_root(site):
    (site.site / "secret.cf").touch(0o600)
    (site.root / "ham/1.eml").chmod(0o600)
    (site.root / "logs").chmod(0o700)
    site.give_state_to_nobody()
    findings = json.dumps(site.json("doctor", status=1))
    for name in ("site/secret.cf", "ham/1.eml"):
        assert f"nobody cannot read {site.root}/{name}" in findings
    assert f"cannot read the plug-in's log {site.root}/logs" in findings


def test_a_missing_folder(site):
    (site.root / "spam").rmdir()
    assert f"finds nothing at {site.root}/spam" in problems(site, "mail")


def test_a_lost_block_and_one_in_the_wrong_file(site):
    original = site.local_cf.read_bytes()
    site.propose()
    site.run("apply", "--yes")
    site.local_cf.rename(site.site / "copy.cf")
    site.local_cf.write_bytes(original)
    found = problems(site, "scores")
    assert "block of change 1 is gone" in found and "copy.cf holds a spamtune block" in found


def test_an_overriding_file(site):
    site.propose()
    site.run("apply", "--yes")
    (site.site / "zz.cf").write_text("score PILLS 1\nscore OFFER 1\n")
    assert "zz.cf overrides the tuned score of PILLS." in problems(site, "scores")


def test_failing_lint_does_not_stop_the_other_checks(site):
    site.append("no_such_setting 1\n")
    findings = site.json("doctor", status=1)["findings"]
    assert "no_such_setting" in findings[0]["text"]
    assert ("mail", "ok") in [(finding["topic"], finding["level"]) for finding in findings]


def test_teaching_without_knowing_the_database(site):
    site.local_cf.write_text("dns_available no\n")
    assert "set bayes.user" in problems(site, "bayes")


def test_a_rule_that_is_not_native_is_named_with_the_reason(site):
    (site.site / "Own.pm").write_text(
        "package Own; use parent 'Mail::SpamAssassin::Plugin'; sub own_test { 0 }\n"
        "sub new { my $s = shift->SUPER::new(@_); $s->register_eval_rule('own_test'); $s } 1;\n"
    )
    site.append("loadplugin Own Own.pm\nheader OWN eval:own_test()\n")
    found = [f for f in site.json("doctor")["findings"] if f["topic"] == "engine"]
    details = [detail for finding in found for detail in finding["details"]]
    assert any(detail.startswith("OWN: ") and "own_test" in detail for detail in details)


def test_the_wrong_bayes_account(root):
    (root / "etc/amavisd.conf").write_text("$daemon_user = 'amavis';\n")
    host = detect(Tree(root))
    (finding,) = wrong_account(Config(bayes=Bayes(user="root")), host)
    assert finding.mend == "Set bayes.user to amavis."
    assert not list(wrong_account(Config(bayes=Bayes(user="amavis")), host))
