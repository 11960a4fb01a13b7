"""Getting spamtune onto a server that already has mail, upgrading it, and taking it off again."""

import email
import re
import subprocess
from dataclasses import replace

import pytest

from spamtune.cli import spamtune as commands
from tests.hosts import package, sites
from tests.hosts.images import HOST_NAME
from tests.hosts.manual import CONFIG, ask, examples, type_in
from tests.hosts.sites import LOCAL_CF
from tests.hosts.traffic import (
    PASSWORD,
    USERS,
    Letter,
    all_scanned_meanwhile,
    deliver,
    letters,
    send,
    sort,
)

OLD_MAIL = letters(range(100, 260))
UNFLAGGED = [letter for letter in OLD_MAIL if not letter.is_blatant]
OVER_IMAP = f"""
state_dir: /root/state
folders: {{imap: {{password_file: /root/password}}}}
live: {{trusted_hosts: [{HOST_NAME}]}}
"""


def changed(site, script):
    return replace(site, set_up=site.set_up + script)


# Dovecot has no mailbox for root, so the mail server keeps root's mail where Debian puts it.
_USERS_ONLY = ",".join(f"{user}=lmtp:inet:127.0.0.1:24" for user in USERS)
DEBIAN_12 = changed(
    sites.MILTER,
    f"postconf -e mailbox_transport= 'mailbox_transport_maps=inline:{{{_USERS_ONLY}}}'\n",
)
DEBIAN_13 = changed(
    sites.EXIM,
    "echo ' local_parts = !root' >> /etc/exim4/conf.d/router/250_dovecot; update-exim4.conf\n",
)
QUARANTINE = changed(
    sites.AMAVIS,
    "sed -i 's/D_PASS;/D_DISCARD; $sa_tag_level_deflt = -999;/' /etc/amavis/conf.d/50-user\n",
)


@pytest.fixture
def guest(site):
    with package.ready_for_it(site) as booted:
        yield booted


def test_lintian_finds_nothing_that_is_not_explained():
    line = ["lintian", "--allow-root", "--fail-on=error,warning", package.built()]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("site", "roots_mailbox"),
    [(DEBIAN_12, "/var/mail/root"), (DEBIAN_13, "/var/mail/mail")],
    ids=["debian_12", "debian_13"],
)
def test_three_commands_tune_on_the_mail_that_is_there(site, guest, roots_mailbox):
    sort(guest, deliver(guest, OLD_MAIL), good="INBOX")
    assert not flags_quiet_spam(guest, 1)

    guest.run(package.INSTALL)
    guest.run("spamtune init", stdin="y\n")
    # The admin answers once the notice is there: an applied proposal is no news.
    notice = f"until grep -qs 'proposal is waiting' {roots_mailbox}; do sleep 1; done; echo y"
    said = guest.run(f"spamtune apply < <(exec 2>&-; {notice})")
    assert re.search(r"(?s)RCVD_IN_PSBL.* good\smessages.*Write these scores", said)
    assert f"Reloaded {site.unit}" in said
    assert flags_quiet_spam(guest, 3)
    (good,) = deliver(guest, letters([2])).values()
    assert not good.is_flagged

    guest.run("systemctl start spamtune-notify spamtune-access")
    (text,) = re.split(r"(?m)^From .*\n", guest.read(roots_mailbox))[1:]
    body = " ".join(email.message_from_string(text).get_payload().split())
    assert re.search(r"lose \d+ of \d+ good messages .* Next: sudo spamtune apply$", body)
    assert not guest.run("systemctl list-units --failed --no-legend 'spamtune*'")
    has_its_manual_and_completion(guest)
    works_with_this_releases_libraries(guest)
    remove_and_purge(site, guest)


@pytest.mark.parametrize("site", [QUARANTINE], ids=[""])
def test_the_daemon_learns_from_amavis_quarantine(guest):
    discarded = [letter for letter in OLD_MAIL if letter.is_blatant]
    send(guest, discarded)
    sort(guest, deliver(guest, UNFLAGGED), good="INBOX")
    kept = guest.run("find /var/lib/amavis/virusmails -name 'spam-*'").split()
    assert len(kept) == len(discarded)
    guest.run(package.INSTALL)
    assert "/var/lib/amavis/virusmails" in guest.run("spamtune init --no-start", stdin="y\n")
    # Nobody has read that mail, so it would count only in some days.
    guest.write(CONFIG, guest.read(CONFIG).replace("\n  ham:", "\n  fresh_days: 0\n  ham:"))
    guest.run("spamtune init")
    guest.run("spamtune apply", stdin="y\n")
    assert ask(guest, "status")["messages"] == {"ham": 80, "spam": 80}

    send(guest, letters([7]))
    count = "cd /; sudo -u spamtune find /var/lib/amavis/virusmails -type f -readable | wc -l"
    guest.wait_for("new spam in quarantine", lambda: int(guest.run(count)) > len(kept), 120)


@pytest.fixture
def wheels(tmp_path):
    (tmp_path / "wheels").mkdir()
    return tmp_path / "wheels"


@pytest.fixture
def old_guest(tmp_path, wheels):
    """With the last release in /opt, by that release's manual."""
    package.released_clone(tmp_path)
    package.fetch_wheels(tmp_path, wheels)
    steps = re.search(r"(?s)```sh\n(.*?)```", (tmp_path / "docs/install.md").read_text())[1]
    with package.ready_for_it(DEBIAN_12, [tmp_path]) as guest:
        use_only(guest, wheels)
        for step in steps.splitlines():
            guest.run(f"cd {tmp_path}; {step}", stdin="y\n", status=None if "doctor" in step else 0)
        yield guest


def test_the_package_takes_over_from_the_last_release(old_guest):
    guest, own_scores = old_guest, old_guest.read(LOCAL_CF)
    guest.run("systemctl enable --now spamtune-apply.timer")
    guest.write(CONFIG, "daemon:\n  quiet_seconds: 5\n", append=True)
    for letter, copy in deliver(guest, UNFLAGGED).items():  # that release skips a milter's wrapper
        guest.write(f"/root/{'spam' if letter.is_spam else 'ham'}/{letter.number}", copy.data)
    guest.run("for kind in ham spam; do install -m 640 $kind/* /var/lib/spamtune/$kind/; done")
    guest.run("systemctl reload spamtune")
    guest.wait_for("a proposal", lambda: ask(guest, "status")["proposal"])
    guest.run("spamtune apply --yes")
    # From here on, the store alone has this mail.
    guest.run("systemctl stop spamtune; rm /var/lib/spamtune/*am/1??; systemctl start spamtune")
    files, before = guest.run(f"cat {CONFIG} {LOCAL_CF}"), ask(guest, "status")
    assert "0.1.0" in guest.run("spamtune --version") and before["applied"]

    with all_scanned_meanwhile(guest, 10_000):
        said = guest.run(package.INSTALL)
    assert "not set up" not in said
    assert "/opt" not in guest.run("ps -u spamtune -o args=")
    guest.run("mv /opt/spamtune /opt/gone")
    guest.reboot()
    DEBIAN_12.wait_until_ready(guest)
    guest.run("for unit in spamtune spamtune-apply.timer; do systemctl is-active $unit; done")
    guest.run("spamtune doctor")
    assert guest.run(f"cat {CONFIG} {LOCAL_CF}") == files
    after = ask(guest, "status")
    assert after["messages"] == before["messages"] == {"ham": 80, "spam": 53}
    assert after["plugin"]["matched"] >= before["plugin"]["matched"] > 0
    assert flags_quiet_spam(guest, 3)

    guest.run("spamtune rollback --yes")
    assert guest.read(LOCAL_CF) == own_scores and not flags_quiet_spam(guest, 5)
    guest.run("apt-get purge -y -qq spamtune")
    assert len(guest.run("find /var/lib/spamtune -type f").split()) == 50  # the admin's own mail
    assert not guest.run("find /etc -name '*pamtune*'")
    mail_flows(guest)


@pytest.fixture
def bare_guest(wheels):
    package.fetch_wheels(package.PROJECT, wheels)
    with DEBIAN_12.booted([package.PROJECT, wheels]) as guest:
        use_only(guest, wheels)
        yield guest


def test_pip_works_too_and_root_hears_of_what_happens_unattended(bare_guest):
    guest = bare_guest
    sort(guest, deliver(guest, OLD_MAIL), good="INBOX")
    (steps,) = examples("install.md", "Install with pip")
    type_in(guest, steps)
    wait_for_notice(guest, "a proposal is waiting")
    guest.run("systemctl start spamtune-apply")  # as its timer would
    assert flags_quiet_spam(guest, 3)
    wait_for_notice(guest, "a proposal was applied")

    guest.write(CONFIG, "no_such_key: 1\n", append=True)
    guest.run("systemctl restart spamtune", status=1)
    guest.run("systemctl is-active spamtune-notify.timer")
    guest.run("systemctl start spamtune-notify", status=1)
    an_hour_later = r"""sed -i 's/\("failing_since": *\)[0-9]*/\11/' /var/lib/spamtune-notices/*"""
    guest.run(f"{an_hour_later}; systemctl start spamtune-notify", status=1)
    wait_for_notice(guest, "the daemon is down")
    assert guest.run("grep -c ^Subject: /var/mail/root") == "3\n"

    (steps,) = [code for code in examples("uninstall.md") if "--undo" in code]
    type_in(guest, steps)
    assert not guest.run("find /etc /opt /usr/bin -name '*pamtune*'")
    mail_flows(guest)


def wait_for_notice(guest, subject):
    guest.wait_for(subject, lambda: subject in guest.attempt("cat /var/mail/root").stdout, 300)


def use_only(guest, wheels):
    guest.write("/etc/pip.conf", f"[global]\nno-index = true\nfind-links = {wheels}\n")


def flags_quiet_spam(guest, number):
    """Whether spam that is only on a blocklist lands in Junk, as only tuned scores make it."""
    (copy,) = deliver(guest, [Letter(number, is_spam=True)]).values()
    assert copy.score is not None
    return copy.is_flagged


def mail_flows(guest):
    guest.run("spamassassin --lint")
    delivered = deliver(guest, letters([12, 13]))
    assert [copy.folder for copy in delivered.values()] == ["INBOX", "Junk"]


def has_its_manual_and_completion(guest):
    pages = guest.run("cd /usr/share/man; ls man?/spamtune*").split()
    wanted = [f"man1/spamtune-{name}.1.gz" for name in commands.list_commands(None)]
    assert set(pages) == {"man1/spamtune.1.gz", "man5/spamtune.yaml.5.gz", *wanted}
    guest.run("cd /usr/share/doc/spamtune; ls CHANGELOG.md NOTICE docs/tutorial.md")
    pressing_tab = """
        . /usr/share/bash-completion/completions/spamtune
        COMP_WORDS=(spamtune roll) COMP_CWORD=1; _spamtune_completion spamtune; echo $COMPREPLY
    """
    assert guest.run(pressing_tab) == "rollback\n"


def works_with_this_releases_libraries(guest):
    """Debian's are older than those that the other tests run on."""
    guest.run("spamtune demo --output demo.html; spamtune report --output report.html")
    mailboxes = " ".join(f"--mailbox imap://{user}@127.0.0.1" for user in USERS)
    guest.write("/root/password", PASSWORD)
    guest.write("/root/own.yaml", OVER_IMAP)
    guest.run("chmod 600 password")
    tuned = ask(guest, f"tune --config own.yaml --algorithm cmaes {mailboxes}")
    assert tuned["trials"] and (tuned["ham"], tuned["spam"]) == (80, 80), tuned


def has_access_lists(guest):
    listing = guest.run("find /home /var -path '*/Maildir*' -exec ls -ld {} +")
    return re.search(r"(?m)^\S{10}\+.*", listing)


def remove_and_purge(site, guest):
    tuned = guest.read(LOCAL_CF)
    assert has_access_lists(guest)
    with all_scanned_meanwhile(guest, 10_000):
        guest.run("apt-get remove -y -qq spamtune")
    guest.run(f"ls {CONFIG} /var/lib/spamtune/spamtune.db")
    assert not guest.run("ps -u spamtune -o args=", status=1)
    assert not guest.run("systemctl list-units --no-legend 'spamtune*'")
    assert not has_access_lists(guest)
    with all_scanned_meanwhile(guest, 20_000):
        guest.run("apt-get purge -y -qq spamtune")
    assert not guest.run("find /etc /usr /var -xdev -iname '*spamtune*'")
    assert guest.read(LOCAL_CF) == tuned
    guest.run(f"systemctl restart {site.unit}")
    site.wait_until_ready(guest)
    assert flags_quiet_spam(guest, 5)
    mail_flows(guest)
