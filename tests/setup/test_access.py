"""`init` finds users' mail, lets the daemon read it and nobody else, and takes that back."""

import os
import re
import subprocess

import pytest

from spamtune.config_file import load_config
from spamtune.setup.detect import Tree, detect, find_mail

ALICE, BOB = 2001, 2002
PASSWD = """root:x:0:0::/root:/bin/sh
alice:x:2001:2001::/home/alice:/bin/sh
bob:x:2002:2002::/home/bob:/bin/sh
vmail:x:500:500::/srv/vmail:/bin/false
"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="changes user")


def put(root, name, text="", owner=None, mode=0o600):
    """With an owner, the directories from the second level down are that account's alone."""
    path = root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    if owner:
        for each in (path, *path.parents[: len(name.split("/")) - 2]):
            if each.stat().st_uid != owner:
                os.chown(each, owner, owner)
                each.chmod(0o700 if each.is_dir() else mode)
    return path


@pytest.mark.parametrize(
    ("settings", "maildir", "pattern"),
    [
        ("mail_location = maildir:~/Maildir", "home/alice/Maildir", "/home/*/Maildir"),
        ("mail_location = maildir:~/Maildir", None, "/home/*/Maildir"),
        ("mail_location = maildir:/var/vmail/%Ld/%n:LAYOUT=fs", None, "/var/vmail/*/*"),
        ("mail_location = maildir:/m/%2.256Nn/%{user}/", None, "/m/*/*"),
        ("mail_home = /v/%d/%n\nmail_location = maildir:%h/mail", "v/a/b/mail", "/v/*/*/mail"),
        ("mail_location = maildir:~\nuserdb {\n args = uid=a home=/v/%u\n}", "v/a", "/v/*"),
        ("mail_location = maildir:~/Maildir", "srv/vmail/a/b/Maildir", "/srv/vmail/*/*/Maildir"),
        (
            "mail_location = maildir:~/m\nuserdb {\n args = /etc/dovecot/sql.ext\n}",
            "sql/a/b/m",
            "/sql/*/*/m",
        ),
        (
            "mail_driver = maildir\nmail_home = /v/%{user | domain}/%{user | username}\n"
            "mail_path = %{home}/Maildir\nmail_inbox_path =",
            "v/a/b/Maildir",
            "/v/*/*/Maildir",
        ),
        (
            "mail_driver = maildir\nmail_path = ~/Maildir\n"
            "userdb static {\n fields {\n  home = /v/%{user}\n }\n}",
            "v/a/Maildir",
            "/v/*/Maildir",
        ),
    ],
)
def test_dovecots_mailboxes_are_found(root, settings, maildir, pattern):
    put(root, "etc/passwd", PASSWD)
    put(root, "etc/dovecot/conf.d/10-mail.conf", f"#mail_location = mdbox:/x\n{settings}\n")
    put(root, "etc/dovecot/sql.ext", "user_query = SELECT '/sql/%d/%n' AS home FROM users\n")
    if maildir:
        put(root, f"{maildir}/cur/1")
    assert find_mail(Tree(root), detect(Tree(root))).patterns == (pattern,)


def test_a_format_that_only_dovecot_reads_is_named(root):
    put(root, "etc/dovecot/dovecot.conf", "mail_location = mdbox:~/mdbox\n")
    found = find_mail(Tree(root), detect(Tree(root)))
    assert (found.patterns, found.unreadable_format) == ((), "mdbox")


@as_root
def test_an_mbox_inbox_is_listed_unless_its_mode_would_have_to_change(root):
    put(root, "etc/dovecot/dovecot.conf", "mail_location = mbox:~/mail:INBOX=/var/mail/%u\n")
    for name, uid, mode in (("alice", ALICE, 0o660), ("bob", BOB, 0o600), ("root", 0, 0o660)):
        os.chown(inbox := put(root, f"var/mail/{name}"), uid, 8)
        inbox.chmod(mode)
    found = find_mail(Tree(root), detect(Tree(root)))
    assert found.patterns == ("/home/*/mail", "/var/mail/alice")


@pytest.mark.parametrize(
    ("destiny", "patterns"), [("D_DISCARD", ("/var/lib/amavis/virusmails",)), ("D_PASS", ())]
)
def test_the_quarantine_is_listed_where_it_holds_the_only_copy(root, destiny, patterns):
    settings = '$QUARANTINEDIR = "$MYHOME/virusmails";\n$sa_kill_level_deflt = 6.31;\n'
    put(root, "etc/amavis/conf.d/20-defaults", f"{settings}$final_spam_destiny = {destiny};\n")
    assert find_mail(Tree(root), detect(Tree(root))).patterns == patterns


@pytest.fixture
def message(root):
    put(root, "etc/passwd", PASSWD)
    put(root, "etc/dovecot/dovecot.conf", "mail_location = maildir:~/Maildir\n")
    return put(root, "home/alice/Maildir/cur/1", "Subject: hello\n", ALICE)


def daemon(root):
    return int(re.search(r"(?m)^spamtune:x:(\d+)", (root / "etc/passwd").read_text())[1])


def can(uid, *command, group=None):
    options = {"user": uid, "group": group or uid, "extra_groups": [], "capture_output": True}
    return subprocess.run(command, **options).returncode == 0


def rights(directory):
    return {path: (path.lstat().st_mode, os.listxattr(path)) for path in directory.rglob("*")}


@as_root
@pytest.mark.needs("systemd-sysusers", "systemd-tmpfiles")
class TestAccess:
    def test_only_the_daemon_gains_and_only_reading_until_undo(self, root, init, message):
        diary = put(root, "home/alice/diary", "private", ALICE)
        before = rights(root / "home")
        assert init("--dry-run")["reads"] == ["/home/*/Maildir"]
        assert "--yes" in init(status=1) and rights(root / "home") == before

        init("--yes")
        config = load_config(root / "etc/spamtune/spamtune.yaml")
        assert config.folders.mailboxes == ("/home/*/Maildir",)
        assert can(daemon(root), "cat", message)
        assert not can(daemon(root), "test", "-w", message)
        assert not can(daemon(root), "cat", diary) and not can(daemon(root), "ls", diary.parent)
        assert not can(BOB, "cat", message, group=ALICE)

        later = message.with_name("2")
        assert can(ALICE, "sh", "-c", f"umask 0; echo > {later}")
        assert can(daemon(root), "cat", later) and not can(BOB, "cat", later, group=ALICE)

        init("--undo", "--yes")
        assert rights(root / "home") == before | {later: (0o100600, [])}

    def test_the_daemon_can_list_what_a_glob_stands_for(self, root, init, message):
        put(root, "etc/dovecot/dovecot.conf", "mail_location = maildir:/srv/vmail/%d/%n\n")
        put(root, "srv/vmail/example.org/carol/cur/1", "Subject: hello\n", 500)
        init("--yes")
        assert can(daemon(root), "sh", "-c", f"cat {root}/srv/vmail/*/*/cur/1")

    def test_new_users_and_private_files_are_opened_by_the_timer(self, root, init, message):
        init("--yes")
        init("--renew-access")
        private = message.with_name("2")
        assert can(ALICE, "sh", "-c", f"echo > {private}; chmod 600 {private}")
        newcomer = put(root, "home/bob/Maildir/.Junk/cur/1", "Subject: spam\n", BOB)
        assert not can(daemon(root), "cat", private) and not can(daemon(root), "cat", newcomer)
        assert init("--renew-access")["notes"] == []
        assert can(daemon(root), "cat", private, newcomer)

    def test_nothing_is_opened_without_consent(self, root, init, message):
        init("--yes", "--no-mailboxes")
        (root / "etc/spamtune/spamtune.yaml").write_text("folders: {mailboxes: /home/*/Maildir}\n")
        init("--renew-access")
        init("--upgrade")
        assert "--yes" in init(status=1)
        assert not can(daemon(root), "cat", message)
        init("--yes")
        assert can(daemon(root), "cat", message)
        (root / "etc/spamtune/spamtune.yaml").write_text("ham_cost: 9\n")
        init("--yes")
        assert not can(daemon(root), "cat", message)

    def test_a_users_links_open_nothing_else(self, root, init, message):
        secret = put(root, "etc/secrets/cur/key", "key")
        secret.chmod(0o600)
        (message.parent / "link").symlink_to(secret)
        put(root, "home/bob/profile", "", BOB)
        (root / "home/bob/Maildir").symlink_to(secret.parents[1])
        secret.parents[1].chmod(0o750)
        before = rights(root / "etc/secrets")
        assert "Could not let the daemon into 1 mailbox" in init("--yes")["notes"][0]
        assert rights(root / "etc/secrets") == before and not os.listxattr(secret.parents[1])

    def test_a_mailbox_whose_group_dovecot_could_not_give_is_left_alone(self, root, init, message):
        os.chown(message.parents[1], ALICE, 0)
        before = rights(root / "home")
        assert "its group is not its owner's" in init("--yes")["notes"][0]
        assert rights(root / "home") == before

    @pytest.mark.needs("setfacl")
    def test_the_admins_own_entries_keep_their_effect(self, root, init, message):
        masked = put(root, "home/alice/Maildir/cur/2", "", ALICE)
        subprocess.run(["setfacl", "-R", "-m", f"u:{BOB}:rX", root / "home/alice"], check=True)
        masked.chmod(0o600)
        for arguments in ((), ("--undo",)):
            init("--yes", *arguments)
            assert can(BOB, "cat", message) and not can(BOB, "cat", masked)
            assert can(daemon(root), "cat", masked) == (not arguments)
