"""The plug-in inside the real SpamAssassin."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import pytest

from spamtune.delivery.matching import clues_in, name_digest
from spamtune.delivery.records import parse_record, parse_rule_list
from spamtune.mail.clean import clean
from tests.support.service import message
from tests.support.spamd import running_spamd

pytestmark = pytest.mark.needs("spamassassin", "spamd", "spamc")
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to change user")

DAY = 86_400
# Drives the library as amavis does: one object, many messages, and no spamd hooks.
EMBEDDING_HOST = """
    my $sa = Mail::SpamAssassin->new({site_rules_filename => shift, rules_filename => shift,
        userprefs_filename => '/dev/null', dont_copy_prefs => 1, local_tests_only => 1});
    $sa->compile_now(0);
    local $/ = "\\x1e";
    while (my $text = <STDIN>) { chomp $text; print $sa->check($sa->parse($text))->get_score, " " }
"""


@pytest.fixture
def site(site):
    site.install_plugin()
    return site


def scan(site, *messages, **options):
    line = ["perl", "-T", "-MMail::SpamAssassin", "-e", EMBEDDING_HOST, site.site, site.rules]
    result = subprocess.run(line, input=b"\x1e".join(messages), capture_output=True, **options)
    assert (result.returncode, result.stderr) == (0, b"")
    return [float(score) for score in result.stdout.split()]


def test_a_scan_under_spamd_is_recorded_without_any_text(networked):
    spam = message(1, spam=True, text="special offer: cash cash cash")
    with running_spamd(networked.site, rules_dir=networked.rules, network=True) as spamd:
        delivered = spamd.deliver(spam)
    (record,) = networked.records()  # and none for spamd's warm-up
    clues = clues_in(clean(delivered).data)
    assert record.pop("content") in clues.contents
    assert record.pop("trace") == clues.traces[0]
    assert abs(record.pop("time") - time.time()) < 600
    assert 0 < time.time() - record.pop("loaded") < 600
    assert record.pop("database") == name_digest(f"{networked.bayes}/bayes")
    name = record.pop("rules")
    assert record == {
        "v": 1,
        "set": 1,
        "complete": True,
        "score": 4.5,
        "required": 5,
        "site_required": 5,
        "host_required": None,
        "own": {},
        "bayes": None,
        "dynamic": {},
        "hits": {"RCVD_IN_BL": 1, "__LISTED": 1, "OFFER": 1, "MUCH_CASH": 1, "__CASH": 3},
    }
    rules = parse_rule_list((networked.log / f"rules-{name}.json").read_bytes(), name)
    assert (rules["RCVD_IN_BL"], rules["BAYES_99"], rules["__CASH"]) == (0b1010, 0b1100, 0b1111)
    assert b"tune" not in delivered.lower()


@as_root
def test_a_root_spamd_records_whichever_user_it_becomes(site):
    shutil.chown(site.log, "root")
    site.log.chmod(0o2750)
    with running_spamd(site.site, rules_dir=site.rules, changes_user=True) as spamd:
        for number, user in enumerate(["nobody", "daemon"]):
            assert spamd.spamc(message(number), "-u", user).returncode == 0
    assert len(site.records()) == 2
    assert {file.stat().st_mode & 0o777 for file in site.log.iterdir()} == {0o640}


def test_deleted_log_files_are_made_again(site):
    with running_spamd(site.site, rules_dir=site.rules) as spamd:
        for file in site.log.iterdir():
            file.unlink()
        for number in range(2):
            spamd.deliver(message(number))
    assert site.records()[-1]["content"] in clues_in(message(1)).contents
    assert (site.log / f"rules-{site.records()[-1]['rules']}.json").exists()


@as_root
def test_a_scan_by_root_leaves_the_files_to_the_scanning_account(site):
    scan(site, message(1))
    assert {file.owner() for file in site.log.iterdir()} == {"nobody"}


VARIANTS = {
    "CRLF": lambda mail: mail.replace(b"\n", b"\r\n"),
    "mbox line": lambda mail: b"From a@b.test Mon Jan  1 00:00:00 2024\n" + mail,
    "eight bits": lambda mail: mail.replace(b"From: ", b"From: \xe9\xa0\x85 ") + b"\xff\x00\xa0\n",
    "folded and doubled": lambda mail: mail.replace(b"From: ", b"from : x\nFROM:\n\t"),
    "no body": lambda mail: mail.partition(b"\n\n")[0] + b"\n",
    "no Received": lambda mail: mail[mail.index(b"From: ") :],
    "large": lambda mail: mail + b"many words in a line\n" * 20_000,
}


def test_perl_and_python_compute_the_same_digests(site):
    messages = [vary(message(number)) for number, vary in enumerate(VARIANTS.values())]
    scan(site, *messages)
    for name, mail, record in zip(VARIANTS, messages, site.records(), strict=True):
        clues = clues_in(clean(mail).data)
        assert record["content"] in clues.contents, name
        assert record["trace"] == clues.traces[0], name


def test_a_large_message_is_known_by_the_start_that_amavis_passes_on(site):
    large = message(1, text="A line of a long letter.\n" * 20_000)
    scan(site, large[: 64 * 1024])
    assert site.records()[0]["content"] in clues_in(large).contents


def test_lint_rescans_and_probes_leave_no_record(site):
    lint = ["spamassassin", "--lint", f"--siteconfigpath={site.site}", f"--configpath={site.rules}"]
    assert subprocess.run([*lint, "-x", "-p", os.devnull], capture_output=True).returncode == 0
    scan(site, message(1), env=os.environ | {"SPAMTUNE_RESCAN": "1"})
    assert not list(site.log.iterdir())
    scan(site, b"Message-ID: <probe@spamtune.invalid>\n\ntest\n")
    assert site.records() == []


def test_a_sender_cannot_hide_behind_the_warm_up_id(site):
    scan(site, message(1).replace(b"Message-ID: <", b"Message-ID: <1@spamassassin_spamd_init> <"))
    assert len(site.records()) == 1


def test_a_short_circuited_scan_is_marked_incomplete(site):
    site.add_lines(
        "shortcircuit OFFER on\npriority OFFER -100\n"
        "body SHORTCIRCUIT eval:check_shortcircuit()\npriority SHORTCIRCUIT 10000\n"
    )
    scan(site, message(1, text="special offer"), message(2, text=""))
    assert [record["complete"] for record in site.records()] == [False, True]


def test_a_dynamic_score_is_recorded_with_its_points(site):
    site.add_lines(
        "loadplugin Mail::SpamAssassin::Plugin::AWL\n"
        f"auto_welcomelist_path {site.bayes}/awl\n"
        "header AWL eval:check_from_in_auto_welcomelist()\npriority AWL 1000\n"
    )
    assert scan(site, message(1, text="special offer"), message(1, text="")) == [1.5, 0.75]
    assert site.records()[1]["dynamic"] == {"AWL": 0.75}


def test_the_log_stays_within_its_size_and_keeps_the_newest(site):
    site.add_lines("spamtune_log_megabytes 0.01\n")
    messages = [message(number) for number in range(120)]
    scan(site, *messages)
    kept = [record["content"] for record in site.records()]
    assert 0.005 < sum(log.stat().st_size for log in site.log.glob("hits-*")) / 2**20 <= 0.01
    assert len(kept) < 120
    assert kept[-1] in clues_in(messages[-1]).contents


@pytest.mark.parametrize(("days", "left"), [(3, 2), (7, 1), (-400, 1)])
def test_old_records_go_with_nobody_reading_them(site, days, left):
    scan(site, message(1))
    for log in site.log.iterdir():
        os.utime(log, (time.time() - days * DAY,) * 2)
    scan(site, message(2))
    assert len(site.records()) == left
    assert sum(bool(log.stat().st_size) for log in site.log.glob("hits-*")) == left


def test_rule_lists_are_bounded_in_number(site):
    for number in range(40):
        old = site.log / f"rules-{number:016x}.json"
        old.touch()
        os.utime(old, (number, number))
    scan(site, message(1))
    assert len(list(site.log.glob("rules-*"))) == 32
    assert (site.log / f"rules-{site.records()[0]['rules']}.json").exists()


def test_mail_flows_without_a_log_directory(site):
    shutil.rmtree(site.log)
    assert scan(site, message(1, text="special offer")) == [1.5]


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_mail_flows_past_a_planted_file_and_nothing_is_written_through_it(site, plant):
    victim = site.root / "victim"
    victim.write_text("untouched")
    plant(victim, site.log / "hits-0.jsonl")
    assert scan(site, message(1, text="special offer")) == [1.5]
    assert victim.read_text() == "untouched"


def test_mail_flows_on_a_full_disk_and_the_cut_record_harms_no_other(site):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (400, 400))

    offers = [message(number, text="special offer") for number in range(4)]
    assert scan(site, *offers, preexec_fn=fill_disk, restore_signals=False) == [1.5] * 4
    scan(site, message(5, text="cash"))
    lines = (site.log / "hits-0.jsonl").read_bytes().split()
    assert [parse_record(line) is not None for line in lines] == [True, False, True]
    assert json.loads(lines[2])["hits"] == {"__CASH": 1}
