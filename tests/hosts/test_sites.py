"""spamtune's whole life on real mail servers, from the package to the purge."""

import re
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.hosts import package, sites
from tests.hosts.manual import CONFIG, ask, examples, type_in
from tests.hosts.package import PROJECT
from tests.hosts.sites import LOCAL_CF, USERS
from tests.hosts.traffic import Letter, all_scanned_meanwhile, deliver, letters, sort

LEAST_AGREEMENT = 0.995
SIEVE_DIR = "/etc/dovecot/sieve"
SIEVE_CONF = "/etc/dovecot/conf.d/99-spamtune.conf"


@pytest.fixture
def guest(site):
    with package.ready_for_it(site) as booted:
        yield booted


def on(site):
    return pytest.mark.parametrize("site", [site], ids=[""])


@on(sites.MILTER)
def test_postfix_with_spamass_milter(site, guest):
    own_scores = guest.read(LOCAL_CF)
    install(guest)
    doctor_sees_what_the_sandbox_hides(guest)
    tune_and_apply(site, guest)
    copy_mail_as_users_move_it(guest, "2.3")
    roll_back(guest, own_scores)
    uninstall(site, guest)


@on(sites.AMAVIS)
def test_amavis_with_redis(site, guest):
    own_scores = guest.read(LOCAL_CF)
    _, marking_all_mail = examples("amavis.md")
    guest.write("/etc/amavis/conf.d/60-marks", f"{marking_all_mail}1;\n")
    guest.run("systemctl restart amavis")
    site.wait_until_ready(guest)
    install(guest)
    get_a_proposal(guest, is_fair_sample=True)  # so that it teaches Bayes
    amavis_dies_on_the_new_scores(guest)
    apply(site, guest)
    a_message_that_amavis_cuts_short_keeps_its_record(guest)
    copy_mail_as_users_move_it(guest, "2.3")
    roll_back(guest, own_scores, has_taught=True)
    uninstall(site, guest, forgets_dovecot=True)


@on(sites.SQL)
def test_spamd_with_sql_bayes_and_preferences(site, guest):
    own_scores = guest.read(LOCAL_CF)
    assert any("Each recipient has their own Bayes" in note for note in install(guest))
    tune_and_apply(site, guest)
    one_recipient_trains_bayes(guest)
    roll_back(guest, own_scores, has_taught=True)
    uninstall(site, guest)


@on(sites.EXIM)
def test_exim_on_debian_13(site, guest):
    own_scores = guest.read(LOCAL_CF)
    install(guest)
    tune_and_apply(site, guest)
    copy_mail_as_users_move_it(guest, "2.4")
    roll_back(guest, own_scores)
    uninstall(site, guest)


@on(sites.OLD)
def test_spamassassin_3_4_6(site, guest):
    assert "version 3.4.6" in guest.run("spamassassin --version")
    own_scores = guest.read(LOCAL_CF)
    install(guest)
    tune_and_apply(site, guest)
    roll_back(guest, own_scores)
    uninstall(site, guest)


def tune_and_apply(site, guest):
    get_a_proposal(guest)
    apply(site, guest)


# --- The tutorial's steps.


def tutorial(guest, heading):
    (commands,) = examples("tutorial.md", heading)
    return type_in(guest, commands)


def install(guest):
    """Returns the notes of `doctor`."""
    installing, setting_up = examples("tutorial.md", "1. Install")[0].splitlines()
    type_in(guest, installing)
    # A mailbox that is first made after init waits for a timer, so each user has some mail.
    assert {x.user for x in deliver(guest, letters(range(10_000, 10_006)))} == set(USERS)
    print(type_in(guest, setting_up))
    found = doctor(guest)
    assert not found["problem"]
    return found["note"]


def get_a_proposal(guest, is_fair_sample=False):
    """The daemon waits for changes to pause, so a shorter pause spares the test two minutes."""
    config = guest.read(CONFIG)
    if is_fair_sample:
        config = config.replace("  mailboxes:", "  fair_sample: true\n  mailboxes:")

    def set_pause(seconds):
        guest.write(CONFIG, f"{config}daemon:\n  quiet_seconds: {seconds}\n")
        guest.run("systemctl reload spamtune")

    def tuned():
        status = ask(guest, "status")
        assert not status["daemon"]["failure"]
        has_tuned = status["last_retune"] and status["last_retune"]["ham"]
        return has_tuned and not status["daemon"]["retuning"] and status

    set_pause(3600)
    delivered = deliver(guest, letters(range(100, 260)))
    assert share_of_quiet_spam_flagged(delivered) < 0.5
    sort(guest, delivered)
    set_pause(1)
    status = guest.wait_for("the daemon to tune", tuned)
    set_pause(3600)
    assert status["proposal"], status["last_retune"]
    assert status["plugin"]["matched"] >= len(delivered)
    print(tutorial(guest, "2. Read the proposal"))
    assert "RCVD_IN_PSBL" in guest.read(PROJECT / "report.html")


def apply(site, guest):
    with all_scanned_meanwhile(guest, 20_000):
        said = tutorial(guest, "3. Apply it")
    print(said)
    assert said.index("RCVD_IN_PSBL") < said.index("[y/N]") < said.index(f"Reloaded {site.unit}")
    delivered = deliver(guest, letters(range(300, 348)) + letters(range(400, 412), is_odd=True))
    assert share_of_quiet_spam_flagged(delivered) > 0.75
    assert sum(not copy.is_flagged for copy in delivered.values()) >= len(delivered) / 3
    verdicts_are_as_predicted(guest, delivered)

    guest.reboot()
    site.wait_until_ready(guest)
    assert share_of_quiet_spam_flagged(deliver(guest, quiet_spam(500))) > 0.5
    assert ask(guest, "status")["daemon"]["running"]
    assert not doctor(guest)["problem"]


def verdicts_are_as_predicted(guest, delivered):
    """Mail is filed by the verdict that it got, so each error of `evaluate` is a wrong forecast."""
    guest.run("rm -rf INBOX Junk state")
    for letter, copy in delivered.items():
        guest.write(f"/root/{copy.folder}/{letter.number}", copy.data)
    found = ask(guest, "evaluate live --state-dir /root/state --ham INBOX --spam Junk")
    errors = found["scores"][0]["overall"]
    assert errors["ham"] + errors["spam"] == len(delivered), found["notes"]
    wrong = errors["false_positives"] + errors["false_negatives"]
    assert 1 - wrong / len(delivered) >= LEAST_AGREEMENT
    totals_are_as_predicted(guest, delivered)


def totals_are_as_predicted(guest, delivered):
    def checked():
        agreement = ask(guest, "status")["agreement"]
        return agreement and agreement["scans"] >= len(delivered) and agreement

    guest.run("systemctl reload spamtune")
    agreement = guest.wait_for("the daemon to check its totals", checked)
    print(agreement)
    assert agreement["share"] >= LEAST_AGREEMENT, agreement


def roll_back(guest, own_scores, has_taught=False):
    with all_scanned_meanwhile(guest, 30_000):
        tutorial(guest, "4. Undo it")
    assert guest.read(LOCAL_CF) == own_scores
    delivered = deliver(guest, quiet_spam(600))
    assert has_taught or share_of_quiet_spam_flagged(delivered) < 0.5
    totals_are_as_predicted(guest, delivered)


def uninstall(site, guest, forgets_dovecot=False):
    purging, _, removing_the_rest = examples("uninstall.md")
    if not forgets_dovecot:
        guest.run(f"rm -rf {SIEVE_CONF} {SIEVE_DIR}; systemctl reload dovecot")
    with all_scanned_meanwhile(guest, 40_000):
        type_in(guest, purging + removing_the_rest)
    assert ("spamtune" in guest.read("/etc/group")) == forgets_dovecot
    assert not guest.run(
        "find /etc /usr /var /run -xdev -iname '*spamtune*' ! -path '/etc/dovecot/*'"
    )
    guest.run(f"systemctl restart dovecot {site.unit}")
    site.wait_until_ready(guest)
    delivered = deliver(guest, letters([12, 13]))
    assert [copy.folder for copy in delivered.values()] == ["INBOX", "Junk"]


def quiet_spam(first_number):
    """It is on a blocklist, and shows no other sign."""
    return [Letter(first_number + n, is_spam=True) for n in range(6)]


def share_of_quiet_spam_flagged(delivered):
    quiet = [x for x in delivered if x.is_spam and not (x.is_blatant or x.is_odd)]
    return sum(delivered[letter].is_flagged for letter in quiet) / len(quiet)


def doctor(guest):
    """What it says, by level."""
    found = defaultdict(list)
    for finding in ask(guest, "doctor")["findings"]:
        found[finding["level"]].append(finding["text"])
    return found


# --- What only some sites go through.


def copy_mail_as_users_move_it(guest, version):
    *settings, script, program = examples("dovecot.md", "Copy mail as users move it")
    settings = dict(zip(("2.3", "2.4"), settings, strict=True))
    guest.write(SIEVE_CONF, settings[version] + "mail_access_groups = spamtune\n")
    guest.write(f"{SIEVE_DIR}/spam.sieve", script)
    guest.write(f"{SIEVE_DIR}/ham.sieve", script.replace('"spam"', '"ham"'))
    guest.write(f"{SIEVE_DIR}/spamtune-label", program)
    guest.run("systemctl reload dovecot")
    compiling = f"cd {SIEVE_DIR}; chmod +x spamtune-label; sievec spam.sieve; sievec ham.sieve"
    guest.wait_for("Dovecot's new settings", lambda: guest.attempt(compiling).returncode == 0)
    good, blatant = deliver(guest, letters([6, 7])).items()
    mistaken = {replace(letter, is_spam=not letter.is_spam): x for letter, x in (good, blatant)}
    sort(guest, mistaken, good="INBOX")
    for label, (letter, _) in (("spam", good), ("ham", blatant)):
        assert letter.id in guest.run(f"sudo -u spamtune sh -c 'cat /var/lib/spamtune/{label}/*'")


def doctor_sees_what_the_sandbox_hides(guest):
    guest.write("/run/systemd/system/spamtune.service.d/home.conf", "[Service]\nProtectHome=yes\n")
    guest.run("systemctl daemon-reload; systemctl restart spamtune")
    (problem,) = doctor(guest)["problem"]
    assert re.search("sandbox .* hides /home/alice/Maildir", problem)
    guest.run("rm -r /run/systemd/system/spamtune.service.d")
    guest.run("systemctl daemon-reload; systemctl restart spamtune")


def amavis_dies_on_the_new_scores(guest):
    """It passes its own test of the config, and systemd calls it active, but it never listens."""
    own_scores, trap = guest.read(LOCAL_CF), "/etc/amavis/conf.d/60-trap"
    guest.write(trap, f"die if `grep 'BEGIN spamtune' {LOCAL_CF}`;\n1;\n")
    with all_scanned_meanwhile(guest, 50_000):
        said = guest.run("spamtune apply --yes", status=1)
    assert "is as it was, and reloaded" in " ".join(said.split()) and "Reloaded" not in said
    assert guest.read(LOCAL_CF) == own_scores
    guest.run(f"rm {trap}")


def a_message_that_amavis_cuts_short_keeps_its_record(guest):
    (copy,) = deliver(guest, [Letter(11, is_spam=True, padding=2000)]).values()
    assert len(copy.data) > 200 * 1024
    guest.write("/root/large", copy.data)
    explained = ask(guest, "explain --engine spamassassin large")
    assert "Network rules: the plug-in's record of the delivery." in explained["evidence"]
    assert explained["totals"]["live"]["points"] == pytest.approx(copy.score, abs=0.002)


def one_recipient_trains_bayes(guest):
    """The site then runs in two score sets and with two thresholds."""
    for letter in letters(range(700, 748)):
        guest.write(f"/root/{'spam' if letter.is_spam else 'ham'}/{letter.number}", letter.data())
    guest.run("sa-learn -u alice --ham ham; sa-learn -u alice --spam spam")
    delivered = deliver(guest, letters(range(800, 824)) + letters(range(824, 836), is_odd=True))
    for letter, copy in delivered.items():
        is_alice = letter.user == "alice"
        assert (b"BAYES_" in copy.data, b"required=4.0" in copy.data) == (is_alice, not is_alice)
    verdicts_are_as_predicted(guest, delivered)
