"""The host that is being set up: its files, its scanner, its mail, and the config that fits."""

import glob
import json
import os
import re
import shutil
import stat
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from spamtune.errors import SpamtuneError
from spamtune.files import write_atomically
from spamtune.spamassassin import hosts

# --- The file system that is being set up: this machine's, or another's under a directory.

_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)


class Account(NamedTuple):
    name: str
    uid: int
    home: str


@dataclass(frozen=True)
class Tree:
    root: Path = Path("/")

    @property
    def is_live(self) -> bool:
        return self.root.resolve() == Path("/")

    def locate(self, path: str | Path) -> Path:
        """Where the tree's `path` is for us."""
        return self.root / os.path.normpath(path).lstrip("/")

    def locate_for_writing(self, path: Path) -> Path:
        located = self.locate(path)
        if not located.parent.resolve().is_relative_to(self.root.resolve()):
            raise SpamtuneError(f"{located} leads out of {self.root} through a link; mend the link")
        return located

    def write(self, path: Path, data: bytes) -> None:
        self.make_directory(path.parent)
        write_atomically(self.locate_for_writing(path), data, mode=0o644)

    def remove(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self.locate_for_writing(path).unlink(missing_ok=True)

    def make_directory(self, path: Path, mode: int = 0o755) -> None:
        """Whatever the umask, since other accounts must get through."""
        if not self.locate(path).is_dir():
            if path != path.parent:
                self.make_directory(path.parent)
                self.locate_for_writing(path)
            self.locate(path).mkdir()
            self.locate(path).chmod(mode)

    def own_name(self, given: Path) -> Path:
        """The tree's name for a path that was given with or without the root in front."""
        path, root = Path(os.path.abspath(given)), os.path.abspath(self.root)
        return "/" / path.relative_to(root) if path.is_relative_to(root) else path

    def matches(self, pattern: str) -> list[str]:
        """What a path or glob names, relative to the root."""
        name = pattern.lstrip("/")
        if os.path.lexists(self.root / name):
            return [name]
        return sorted(glob.glob(name, root_dir=self.root, recursive=True))

    def accounts(self) -> list[Account]:
        rows = re.findall(
            r"(?m)^([^:\n]+):[^:]*:(\d+):[^:]*:[^:]*:([^:]*)", self.settings("/etc/passwd")
        )
        return [Account(name, int(uid), home) for name, uid, home in rows]

    def settings(self, *patterns: str) -> str:
        """The text of the readable files that match, in order, without comment lines."""
        texts = []
        for pattern in patterns:
            for name in sorted(glob.glob(pattern.lstrip("/"), root_dir=self.root)):
                path = self.root / name
                if os.path.isfile(path) and os.access(path, os.R_OK):
                    texts.append(path.read_text(errors="replace"))
        return _COMMENT.sub("", "\n".join(texts))


# --- Find out from a host's own config files how it runs SpamAssassin.

_AMAVIS_FILES = ("/etc/amavis/conf.d/*", "/etc/amavisd/amavisd.conf", "/etc/amavisd.conf")
_NUMBER = r"(\d+(?:\.\d+)?)"
_EXIM_TEST = re.compile(
    r"^\s*(accept|deny|discard|drop|warn|defer|require)\b"
    r"|>(=?)\s*\{\$spam_score_int\}\s*\{(\d+)\}",
    re.MULTILINE,
)


@dataclass(frozen=True)
class HostProgram:
    """A program that runs SpamAssassin's library."""

    name: str
    units: tuple[str, ...]
    user: str | None  # None: it changes to each recipient
    is_local: bool  # runs no network tests
    thresholds: tuple[float, ...] = ()
    reject_levels: tuple[float, ...] = ()
    site_dir: Path | None = None
    spamd: hosts.Options | None = None
    bayes_path: Path | None = None  # if it keeps Bayes outside its account's home


@dataclass(frozen=True)
class Host:
    site_dir: Path
    scanner: HostProgram | None
    uses_bayes: bool
    bayes_user: str | None
    bayes_path: Path | None
    has_one_bayes_database: bool
    thresholds: tuple[float, ...]
    reject_levels: tuple[float, ...]
    names: tuple[str, ...]

    @property
    def log_owner(self) -> str:
        """Who reads the configuration, and so opens the plug-in's log."""
        return (self.scanner and self.scanner.user) or "root"


def detect(tree: Tree, site_dir: Path | None = None) -> Host:
    scanner = _chosen(tree, list(_scanners(tree)))
    installed = (path for path in hosts.STANDARD_SITE_DIRS if tree.locate(path).is_dir())
    site_dir = site_dir or (scanner and scanner.site_dir) or next(installed, None)
    site_dir = site_dir or hosts.STANDARD_SITE_DIRS[0]
    site = tree.settings(f"{glob.escape(str(site_dir))}/*.cf")
    store = _last(r"^\s*bayes_store_module\s+(\S+)", site) or ""
    is_shared = "Redis" in store or bool(
        _last(r"^\s*(bayes_path\s+/|bayes_sql_override_username\s)", site)
    )
    user = scanner.user if scanner else None
    spamd = scanner.spamd if scanner else None
    follows_recipient = bool(spamd and spamd.bayes_follows_recipient(is_sql="SQL" in store))
    levels = [*_exim_levels(tree), *_milter_levels(tree)]
    if scanner:
        levels += [(level, False) for level in scanner.thresholds]
        levels += [(level, True) for level in scanner.reject_levels]
    return Host(
        site_dir=site_dir,
        scanner=scanner,
        uses_bayes=_last(r"^\s*use_bayes\s+(\w+)", site) not in ("0", "no"),
        bayes_user=user or _owner_of_bayes_files(tree, site),
        bayes_path=scanner.bayes_path if scanner and not (is_shared or "SQL" in store) else None,
        has_one_bayes_database=is_shared or (bool(user) and not follows_recipient),
        thresholds=tuple(sorted({level for level, rejects in levels if not rejects})),
        reject_levels=tuple(sorted({level for level, rejects in levels if rejects})),
        names=_names(tree, scanner),
    )


def _chosen(tree: Tree, scanners: list[HostProgram]) -> HostProgram | None:
    """The one that runs, where that can be known. spamd is often installed but idle."""
    if tree.is_live and len(scanners) > 1:
        running = [scanner for scanner in scanners if hosts.active_units(scanner.units)]
        scanners = running or scanners
    return scanners[0] if scanners else None


def _scanners(tree: Tree) -> Iterator[HostProgram]:
    amavis = tree.settings(*_AMAVIS_FILES)
    if amavis:
        yield _amavis(amavis)
    if prefs := tree.settings("/etc/mail/sa-mimedefang.cf"):
        script = tree.settings("/etc/mail/mimedefang-filter")
        is_local = _perl_value("SALocalTestsOnly", script) != "0"
        required = _numbers(_last(rf"^\s*required_(?:hits|score)\s+{_NUMBER}", prefs))
        units = ("mimedefang-multiplexor.service",)
        yield HostProgram("MIMEDefang", units, "defang", is_local, required)
    if text := tree.settings("/etc/MailScanner/MailScanner.conf", "/etc/MailScanner/conf.d/*.conf"):
        yield _mailscanner(text)
    if text := tree.settings("/etc/default/spampd", "/etc/sysconfig/spampd"):
        user = _shell_value("USERID", text) or _last(r"--u(?:ser)?[= ](\w[\w-]*)", text)
        is_local = _shell_value("LOCALONLY", text) == "1" or bool(
            _last(r"(--L|--local-only)", text)
        )
        home = _last(r"--homedir[= ](/[^\s'\"]*)", text) or "/var/cache/spampd"
        units = ("spampd.service",)
        yield HostProgram(
            "spampd", units, user or "spampd", is_local, bayes_path=Path(home, "bayes")
        )
    text = tree.settings(
        "/etc/default/spamassassin", "/etc/default/spamd", "/etc/sysconfig/spamassassin"
    )
    if (words := _shell_value("(?:SPAMD)?OPTIONS", text)) is not None:
        options = hosts.parse_options(words.split())
        yield HostProgram(
            "spamd",
            ("spamd.service", "spamassassin.service"),
            options.user,
            options.is_local,
            site_dir=options.site_dir,
            spamd=options,
        )


def _amavis(text: str) -> HostProgram:
    flag, kill = (_numbers(_perl_value(f"sa_{n}_level_deflt", text)) for n in ("tag2", "kill"))
    is_delivered = _perl_value("final_spam_destiny", text) == "D_PASS"
    return HostProgram(
        "amavis",
        ("amavis.service", "amavisd.service"),
        _perl_value("daemon_user", text) or "amavis",
        _perl_value("sa_local_tests_only", text) == "1",
        thresholds=flag + kill if is_delivered else flag,
        reject_levels=() if is_delivered else kill,
    )


def _mailscanner(text: str) -> HostProgram:
    def value(name: str) -> str | None:
        return _last(rf"^{name}[ \t]*=[ \t]*(\S+)", text)

    required, high = (_numbers(value(f"{n} SpamAssassin Score")) for n in ("Required", "High"))
    return HostProgram(
        "MailScanner", ("mailscanner.service",), value("Run As User"), False, required, high
    )


def _exim_levels(tree: Tree) -> Iterator[tuple[float, bool]]:
    """Each score that an ACL tests, and whether mail is refused at it."""
    text = tree.settings(
        "/etc/exim4/exim4.conf.template", "/etc/exim4/conf.d/acl/*", "/etc/exim/exim.conf"
    )
    verb = ""
    for match in _EXIM_TEST.finditer(text):
        if match[1]:
            verb = match[1]
        else:  # in tenths, truncated
            yield (int(match[3]) + (not match[2])) / 10, verb in ("deny", "discard", "drop")


def _milter_levels(tree: Tree) -> Iterator[tuple[float, bool]]:
    text = tree.settings("/etc/default/spamass-milter", "/etc/sysconfig/spamass-milter")
    for level in _numbers(_last(r"[\s\"']-r\s*(\d+)", text)):
        yield level, True


def _owner_of_bayes_files(tree: Tree, site: str) -> str | None:
    prefix = _last(r"^\s*bayes_path\s+(/\S+)", site)
    try:
        uid = tree.locate(f"{prefix}_toks").stat().st_uid if prefix else 0
    except OSError:
        return None
    return next((each.name for each in tree.accounts() if uid and each.uid == uid), None)


def _names(tree: Tree, scanner: HostProgram | None) -> tuple[str, ...]:
    """What this host calls itself in verdict headers, found without asking DNS."""
    own = tree.settings("/etc/hostname").lower().split()[:1]
    aliases = tree.settings("/etc/hosts").lower().split()
    full = [alias for name in own for alias in aliases if alias.startswith(f"{name}.")]
    if scanner and scanner.name == "amavis":
        own += tree.settings("/etc/mailname").lower().split()[:1]
        own += (_perl_value("myhostname", tree.settings(*_AMAVIS_FILES)) or "").lower().split()
    return tuple(name for name in dict.fromkeys(full + own) if not name.startswith("localhost"))


def _last(pattern: str, text: str) -> str | None:
    found: list[str] = re.findall(pattern, text, re.MULTILINE)
    return found[-1] if found else None


def _perl_value(name: str, text: str) -> str | None:
    return _last(rf"^\s*\${name}\s*=\s*['\"]?([\w.-]+)['\"]?\s*;", text)


def _shell_value(name: str, text: str) -> str | None:
    return _last(rf"^\s*{name}=['\"]?([^'\"\n]*)", text)


def _numbers(text: str | None) -> tuple[float, ...]:
    return (float(text),) if text and re.fullmatch(_NUMBER, text) else ()


# --- Find where the host keeps its users' mail.

_DOVECOT_FILES = ("dovecot.conf", "conf.d/*.conf", "local.conf")
_DOVECOT_HOME = re.compile(r"^~|%h|%\{home\}|%\{userdb:home\}")
_DOVECOT_VARIABLE = re.compile(r"%[\d.A-Z-]*(?:\{[^}]*\}|[a-z])")
_LOGIN_UIDS = range(1000, 60_000)


@dataclass(frozen=True)
class MailStore:
    patterns: tuple[str, ...] = ()  # for `folders.mailboxes`
    unreadable_format: str | None = None  # Dovecot's own, such as mdbox


def find_mail(tree: Tree, host: Host) -> MailStore:
    text = _dovecot_settings(tree)
    driver, path, inbox = _dovecot_location(text)
    is_readable = driver in ("", "auto", "maildir", "mbox")
    patterns = _dovecot_mailboxes(tree, text, driver, path) if text and is_readable else []
    if driver == "mbox" and inbox.startswith("/"):
        # Dovecot stumbles over an inbox whose mode changes, so only those that need no change.
        inboxes = {f"/{name}": (tree.root / name).lstat() for name in tree.matches(_globbed(inbox))}
        patterns += [
            glob.escape(name)
            for name, status in inboxes.items()
            if status.st_uid in _LOGIN_UIDS and status.st_mode & stat.S_IRGRP
        ]
    if host.scanner and host.scanner.name == "amavis":
        patterns += _quarantine(tree, host.scanner)
    return MailStore(tuple(patterns), None if is_readable else driver)


def _dovecot_settings(tree: Tree) -> str:
    """doveconf follows includes, so it is asked where it can be."""
    if tree.is_live and shutil.which("doveconf"):
        shown = subprocess.run(["doveconf", "-n"], capture_output=True, text=True, errors="replace")
        if shown.returncode == 0:
            return shown.stdout
    return tree.settings(*(f"/etc/dovecot/{name}" for name in _DOVECOT_FILES))


def _dovecot_location(text: str) -> tuple[str, str, str]:
    """The format, the mailbox's path and the inbox's, as Dovecot 2.3 or 2.4 spells them."""

    def value(name: str) -> str:
        return (_last(rf"^{name}[ \t]*=(.*)", text) or "").strip(" \t\r\"'")

    if location := value("mail_location"):
        driver, path, *options = [*re.sub(r"%\{userdb:home\}", "%h", location).split(":"), ""]
        inboxes = (each.removeprefix("INBOX=") for each in options if each.startswith("INBOX="))
        return driver, path, next(inboxes, "")
    return value("mail_driver"), value("mail_path"), value("mail_inbox_path")


def _dovecot_mailboxes(tree: Tree, text: str, driver: str, path: str) -> list[str]:
    path = path or ("~/mail" if driver == "mbox" else "~/Maildir")
    homes = _homes(tree, text) if _DOVECOT_HOME.search(path) else [""]
    candidates = [_globbed(_DOVECOT_HOME.sub(home.replace("\\", ""), path)) for home in homes]
    candidates = [pattern for pattern in dict.fromkeys(candidates) if pattern.startswith("/")]
    sign = ".imap" if driver == "mbox" else "cur"
    # Where nobody has mail yet, the likeliest place.
    return [pattern for pattern in candidates if tree.matches(f"{pattern}/{sign}")] or candidates[
        :1
    ]


def _homes(tree: Tree, text: str) -> list[str]:
    """Templates of the users' homes, likeliest first."""
    named = re.findall(r"(?:\b(?:args|\w+_path)[ \t]*=|\s)[ \t]*(/etc/dovecot/[\w./-]+)", text)
    databases = tree.settings(*named)
    unspaced = _DOVECOT_VARIABLE.sub("%u", f"{text}\n{databases}")
    homes = re.findall(r"(?:\b|_)home(?::default)?[ \t]*=[ \t]*\"?(/[^\s\"]*%[^\s\"]*)", unspaced)
    homes += re.findall(r"(?i)'(/[^']*%[^']*)'\s+AS\s+home", unspaced)
    listed = re.findall(r"(?m)^(?:[^:\n]*:){5}(/[^:\n]+)", databases)
    accounts = tree.accounts()
    listed += [each.home for each in accounts if each.uid in _LOGIN_UIDS and each.name != "vmail"]
    homes += sorted({f"{parent}/%u" for home in listed if (parent := os.path.dirname(home)) != "/"})
    owner = _last(r"\b(?:mail_)?uid[ \t]*=[ \t]*(\w+)", text) or "vmail"
    for account in accounts:
        if owner in (account.name, str(account.uid)) and account.home != "/":
            homes += [f"{account.home}/%d/%n", f"{account.home}/%u"]
    return homes or ["/home/%u"]


def _globbed(template: str) -> str:
    return os.path.normpath("*".join(map(glob.escape, _DOVECOT_VARIABLE.split(template))))


def _quarantine(tree: Tree, amavis: HostProgram) -> list[str]:
    """Only where it holds the sole copy of spam: mail that is passed on is in the mailboxes."""
    text = tree.settings(*_AMAVIS_FILES)
    folder = _last(r"^\s*\$QUARANTINEDIR\s*=\s*['\"]([^'\"]+)", text) or ""
    home = _last(r"^\s*\$MYHOME\s*=\s*['\"]([^'\"]+)", text) or "/var/lib/amavis"
    folder = folder.replace("$MYHOME", home)
    return [glob.escape(folder)] if amavis.reject_levels and folder.startswith("/") else []


# --- The config that fits what was found.


def config_text(
    host: Host,
    state_dir: Path,
    ham: Sequence[Path] = (),
    spam: Sequence[Path] = (),
    mailboxes: Sequence[str] = (),
) -> str:
    lines = [
        "# spamtune's settings. After a change: systemctl reload spamtune",
        "folders:  # directories, Maildirs or mailboxes; globs too",
        f"  ham: {_yaml(ham or [state_dir / 'ham'])}",
        f"  spam: {_yaml(spam or [state_dir / 'spam'])}",
        f"  mailboxes: {_yaml(mailboxes)}  # users' whole mailboxes, unsorted",
        f"site_dir: {_yaml(host.site_dir)}",
        f"state_dir: {_yaml(state_dir)}",
        "ham_cost: 9  # losing a good message is nine times worse than missing a spam",
    ]
    if host.scanner and host.scanner.is_local:
        score_set = 2 if host.uses_bayes else 0
        lines.append(f"score_set: {score_set}  # {host.scanner.name} runs no network tests")
    if host.scanner and host.scanner.name in ("MailScanner", "MIMEDefang"):
        # The plug-in reads amavis's level from amavis itself.
        for level in host.scanner.thresholds[:1]:
            lines.append(f"host_threshold: {level}  # {host.scanner.name} flags mail at this")
    if host.thresholds:
        lines.append(f"outside_thresholds: {_yaml(host.thresholds)}  # mail is flagged at these")
    if host.reject_levels:
        lines.append(f"reject_levels: {_yaml(host.reject_levels)}  # and refused at these")
    if host.bayes_user or not host.has_one_bayes_database:
        lines.append("bayes:")
    if host.bayes_user:
        lines.append(f"  user: {_yaml(host.bayes_user)}")
    if host.bayes_path:
        lines.append(f"  path: {_yaml(host.bayes_path)}")
    if not host.has_one_bayes_database:
        lines.append("  teach: false  # found no single Bayes database for all recipients")
    lines += ["live:  # verdict headers are believed only from these hosts"]
    lines += [f"  trusted_hosts: {_yaml(host.names)}"]
    return "\n".join([*lines, ""])


def _yaml(value: object) -> str:
    return json.dumps(value, default=str, ensure_ascii=False)
