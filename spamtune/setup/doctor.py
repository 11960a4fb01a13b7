"""`spamtune doctor`: the checks of a set-up."""

import glob
import os
import pwd
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from spamtune.config import LOG_DIRECTORY, Config
from spamtune.daemon.notices import sendmail
from spamtune.delivery import (
    agreement,
    scans,
    traffic,  # noqa: F401  The daemon's account may be unable to import it later.
)
from spamtune.delivery.production import Production, observe, other_bayes, uses_bayes
from spamtune.delivery.records import Record, parse_record, take_in_scans
from spamtune.deploy import apply, history, services
from spamtune.errors import SpamtuneError
from spamtune.evidence.bayes import NoBayesError, UnreadableBayesError, site_database
from spamtune.mail import imap
from spamtune.mail.folders import Source, Walk, expand
from spamtune.mail.index import Unreachable
from spamtune.model import BAYES_BIT, Label, is_address
from spamtune.output import counted
from spamtune.privileges import is_readable_by, read_as_owner
from spamtune.prune import zeros
from spamtune.scan.native import native_share
from spamtune.setup.detect import Host, Tree, detect
from spamtune.setup.init import DAEMON_UNIT, PLUGIN_FILES
from spamtune.siteconf import block, site
from spamtune.siteconf.block import BEGIN
from spamtune.siteconf.policy import THRESHOLD, is_blocked_notice
from spamtune.siteconf.site import read_target, target_path
from spamtune.spamassassin import hosts, learning
from spamtune.spamassassin.site import read_rules, resolve
from spamtune.store.codec import decode, encode
from spamtune.store.database import open_database
from spamtune.store.state import LOCK_NAME, is_running

# --- What a check says.

_NAMES_SHOWN = 4


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "note", "problem"]
    text: str
    mend: str = ""
    details: tuple[str, ...] = ()


def some(names: Iterable[object]) -> str:
    listed = sorted(map(str, names))
    more = f" and {len(listed) - _NAMES_SHOWN:,} more" if listed[_NAMES_SHOWN:] else ""
    return ", ".join(listed[:_NAMES_SHOWN]) + more


# --- Checks of SpamAssassin's side. They read nothing that the daemon can write.


def configuration(config: Config) -> Iterator[Finding]:
    if failure := apply.lint_failure(config, {}):
        yield Finding("problem", failure)
    elif hidden := [
        path
        for path in site.config_files(config.site_dir)
        if not is_readable_by(config.bayes.user, path)
    ]:
        account = config.bayes.user or "This account"
        yield Finding("problem", f"{account} cannot read {some(hidden)}.", "Make that readable.")
    else:
        rule_set = read_rules(config, fresh=True)
        count = counted(len(rule_set.rules), "rule")
        yield Finding("ok", f"SpamAssassin {rule_set.version} loads {count} and passes lint.")


def scores(config: Config) -> Iterator[Finding]:
    target = read_target(target_path(config))
    applied = history.in_force(history.entries(config))
    written = block.parse(target.parts, target.path, 0)
    if history.pending_path(config).exists():
        yield Finding("problem", "A change was cut short.", "Run `spamtune rollback`.")
    elif applied and not target.parts.block:
        yield Finding(
            "problem",
            f"The block of change {applied.number} is gone from {target.path}.",
            "If a control panel or package upgrade rewrites that file, set apply.file to "
            "zz_spamtune.cf. Then run `spamtune apply`. If you removed it, run "
            "`spamtune rollback` until nothing is left to undo.",
        )
    elif trouble := history.block_trouble(config, applied):
        what, _, remedy = trouble.partition(". ")
        yield Finding("problem", f"{what.rstrip('.')}.", remedy)
    elif target.parts.block:
        yield Finding("ok", f"{target.path} holds {counted(len(written.scores), 'tuned score')}.")
    else:
        yield Finding("ok", f"No tuned scores are in {target.path} yet.")
    for path, text in site.texts(site.config_files(config.site_dir)):
        if BEGIN.encode() in text and path.resolve() != target.path.resolve():
            yield Finding(
                "problem",
                f"{path} holds a spamtune block too, whose scores count as your own.",
                "Delete that block, or name its file in apply.file.",
            )
    ours = {THRESHOLD, *written.scores} if target.parts.block else set()
    later = site.set_later(target.path, target.parts.after)
    for path in sorted(set(later.values()) - zeros.installed(config).keys()):
        names = {name for name in later if later[name] == path}
        yield _override(path, names, names & ours - {THRESHOLD})


def pruning(config: Config) -> Iterator[Finding]:
    for path, score_sets in zeros.installed(config).items():
        if metas := zeros.stranded_metas(read_rules(config, fresh=True), path, score_sets):
            yield Finding(
                "problem",
                f"{path} switches off rules needed by {some(metas)}, which may now hit wrongly.",
                "Delete that file, reload SpamAssassin and run `spamtune prune` again.",
            )
        else:
            yield Finding("ok", f"{path} switches off no rule that a running meta needs.")


def reloading(config: Config) -> Iterator[Finding]:
    found = services.find_services(config)
    for service in found:
        if service.address and not hosts.answers(service.address):
            yield Finding(
                "problem",
                f"{service.name} does not answer spamtune, so a reload cannot be checked.",
                "See its log, or set apply.probe to where it listens.",
            )
        else:
            yield Finding("ok", f"`spamtune apply` will reload {service.name}.")
    if not found:
        yield Finding(
            "note",
            f"Found no running scanner that uses {config.site_dir}.",
            "If there is one, set apply.reload_command.",
        )


def bayes(config: Config) -> Iterator[Finding]:
    rules = read_rules(config, fresh=True)
    settings = rules.settings
    if settings.get("use_bayes") != "1":
        yield Finding("ok", "This site does not use Bayes.")
        return
    host = detect(Tree())
    is_this_host = host.site_dir.resolve() == config.site_dir.resolve()
    if is_this_host:
        yield from wrong_account(config, host)
    if not learning.find_database(config, rules):
        yield Finding(
            "problem" if config.bayes.teach else "note",
            "Each account has its own Bayes database, so spamtune can neither read nor teach one.",
            "If one account scans all mail, set bayes.user to it."
            + " Otherwise set bayes.teach to false." * config.bayes.teach,
        )
        return
    if (backup := learning.read_backup(config)) is None:
        mend = "Run doctor as root. If you did, see that the database's server or files are there."
        yield Finding("problem", f"{_account()} cannot read the Bayes database.", mend)
        return
    ham, spam = backup.ham_messages, backup.spam_messages
    whose = f"The Bayes database of {config.bayes.user}" if config.bayes.user else "Bayes"
    holds = f"{whose} holds {ham:,} good messages and {spam:,} spam"
    least_ham, least_spam = (int(settings[f"bayes_min_{kind}_num"]) for kind in ("ham", "spam"))
    if ham >= least_ham and spam >= least_spam:
        yield Finding("ok", f"{holds}.")
    elif is_this_host and host.scanner and not (host.has_one_bayes_database or config.bayes.teach):
        yield Finding("note", "Each recipient has their own Bayes database, so none is taught.")
    else:
        yield Finding(
            "note",
            f"{holds}, and is not used until it has {least_ham} and {least_spam}.",
            "If you have trained it, bayes.user names the wrong account. "
            "Otherwise `spamtune learn` teaches it.",
        )


def wrong_account(config: Config, host: Host) -> Iterator[Finding]:
    scanner = host.scanner
    if scanner and scanner.user and config.bayes.user not in (None, scanner.user):
        yield Finding(
            "problem",
            f"{scanner.name} scans as {scanner.user}, but bayes.user is {config.bayes.user}.",
            f"Set bayes.user to {scanner.user}.",
        )


def _override(path: Path, names: set[str], overridden: set[str]) -> Finding:
    if overridden:
        return Finding(
            "problem",
            f"{path} overrides the tuned score of {some(overridden)}.",
            "Remove those lines, or run `spamtune tune` to fit the other scores around them.",
        )
    return Finding(
        "note",
        f"{path} sets {some(names)} after spamtune's block, so tuning leaves that alone.",
        "To have it tuned, move those lines above the block.",
    )


# --- Checks of the daemon's side. Under root they run in its sandbox, to see as it does.

_RECENT_SCANS = 1000
_SILENT_HOURS = 24
_BLOCKED_SHARE = 0.02


def state(config: Config) -> Iterator[Finding]:
    if not config.state_dir.is_dir():
        yield Finding("problem", f"There is no {config.state_dir}.", "Run `spamtune init`.")
        return
    with open_database(config.state_dir):
        pass
    if is_running(config.state_dir):
        yield Finding("ok", "The daemon is running.")
    else:
        yield Finding("note", "The daemon is not running.", "Run `systemctl start spamtune`.")
    site_files = [f for kind in (".pre", ".cf") for f in site.config_files(config.site_dir, kind)]
    if hidden := [path for path in site_files if not os.access(path, os.R_OK)]:
        yield Finding(
            "problem",
            f"{_account()} cannot read {some(hidden)}, so it tunes other rules than are in use.",
            f"Run `setfacl -m u:{_account()}:r` on them.",
        )


def folders(config: Config, existing: Mapping[str, list[str]]) -> Iterator[Finding]:
    """`existing` is what each path or glob names outside the daemon's sandbox."""
    given = config.folders
    if not given.names_mail:
        yield Finding("problem", "No mail folders are configured.", "Run `spamtune init`.")
        return
    ham = (*given.ham, *given.ham_reports)
    walk = Walk([Source(str(p), Label.HAM if p in ham else Label.SPAM) for p in given.patterns])
    files = {file.path: os.access(file.path, os.R_OK) for file in walk}
    unreadable = [path for path, is_readable in files.items() if not is_readable]
    unreadable += [skip.path for skip in walk.skipped if skip.reason.startswith("cannot be read")]
    hidden = [path for paths in existing.values() for path in paths if not os.path.exists(path)]
    unmatched = [source.pattern for source in walk.unmatched if not existing[source.pattern]]
    for pattern in unmatched:
        if pattern in given.mailboxes and glob.has_magic(pattern):
            yield Finding("note", f"There is no mailbox at {pattern} yet.")
        else:
            yield Finding("problem", f"{_account()} finds nothing at {pattern}.", "Mend the path.")
    if hidden:
        yield Finding(
            "problem",
            f"The daemon's sandbox or a closed directory hides {some(hidden)} from {_account()}.",
            "Run `spamtune init`, which gives the daemon access.",
        )
    if unreadable:
        yield Finding(
            "problem",
            f"{_account()} cannot read {some(unreadable)}.",
            "Run `spamtune init`, which opens users' mail to it. Give other files its group and "
            "mode 640.",
        )
    if given.patterns and not (unmatched or hidden or unreadable):
        yield Finding("ok", f"{_account()} can read the folders' {counted(len(files), 'file')}.")
    for address in filter(is_address, given.mailboxes):
        yield _imap_login(address, config)


def _imap_login(address: str, config: Config) -> Finding:
    try:
        first = imap.mailboxes(address, config.folders.imap)[0]
        first.try_login()
    except (SpamtuneError, Unreachable) as error:
        return Finding("problem", f"{_account()} cannot use {address}: {error}.")
    return Finding("ok", f"{_account()} can log in to {first.name}.")


def mail(config: Config) -> Iterator[Finding]:
    existing = {
        pattern: [path for path in expand(pattern) if os.path.exists(path)]
        for pattern in map(str, config.folders.patterns)
    }
    return _as_daemon(partial(folders, existing=existing))(config)


def notices(config: Config) -> Iterator[Finding]:
    if config.notices.to and not sendmail():
        yield Finding("note", "Found no sendmail, so no notice is sent.", "Install one.")


def live_scans(config: Config) -> Iterator[Finding]:
    """The plug-in, and what its records show about DNS lists and Bayes."""
    if not config.state_dir.is_dir():
        return
    with open_database(config.state_dir) as database:
        notes = take_in_scans(database, config.live)
        lines = list(scans.latest_scans(database, None, _RECENT_SCANS))
    records = [record for line in lines if (record := parse_record(line))]
    for note in notes:
        if note.startswith("cannot read"):
            mend = f"Give the directory the group of {_account()} and mode 2750."
            yield Finding("problem", note.removesuffix("; run `spamtune doctor`") + ".", mend)
    yield _plugin(config, records)
    yield from _blocked_lists(records)
    is_untold = records and not records[0].database  # else `predictions` knows whose it is
    if is_untold and config.bayes.user and not any(r.score_set & BAYES_BIT for r in records):
        yield Finding(
            "note",
            f"None of the last {counted(len(records), 'scan')} used Bayes.",
            f"If the database of {config.bayes.user} is trained, the scanner reads another: "
            "mend bayes.user.",
        )


def predictions(config: Config) -> Iterator[Finding]:
    if not config.state_dir.is_dir():
        return
    with open_database(config.state_dir) as database:
        production = observe(database, config, site.read_site(config))
    found = agreement.check(production).for_score_set(config.score_set)
    if found.scans:
        yield Finding("ok" if found.agreeing == found.scans else "note", found.summary)
    for sentence in found.differences:
        if sentence == found.refusal:
            yield Finding("problem", sentence, "Until then no proposal is made.")
        else:
            yield Finding("note", sentence)
    rules = production.site.stock_rules
    if uses_bayes(rules) and not other_bayes(config, rules, production.recent):
        yield from _bayes_for_daemon(production)


def _bayes_for_daemon(production: Production) -> Iterator[Finding]:
    try:
        site_database(production)
    except UnreadableBayesError:
        if is_running(production.config.state_dir):  # and with it the unit that hands it a copy
            yield Finding(
                "problem",
                f"{_account()} cannot read the Bayes database, so it cannot predict Bayes's hits.",
                "Run `spamtune init`, which installs spamtune-bayes.socket, and see "
                "`journalctl -u 'spamtune-bayes@*'`.",
            )
    except NoBayesError as error:
        yield Finding("problem", f"{error}.")


def engine(config: Config) -> Iterator[Finding]:
    found = native_share(config, resolve(config, fresh=True))
    total = counted(found.native + len(found.not_native), "local rule")
    if found.doubts:
        text = "SpamAssassin runs every rule in a rescan, which is right but slower:"
        yield Finding("note", text, details=tuple(found.doubts))
    elif found.reading_doubts:
        text = "SpamAssassin reads the mail in a rescan, and the native engine runs the patterns:"
        yield Finding("note", text, details=tuple(found.reading_doubts))
    if found.not_native:
        yield Finding(
            "note",
            f"The native engine can run {found.native:,} of {total}. SpamAssassin runs these:",
            details=tuple(f"{name}: {reason}" for name, reason in found.not_native.items()),
        )
    elif not (found.doubts or found.reading_doubts):
        yield Finding("ok", f"The native engine runs all {total}.")


def _plugin(config: Config, records: list[Record]) -> Finding:
    hours = (time.time() - records[0].time) / 3600 if records else None
    if hours is not None and hours < _SILENT_HOURS:
        return Finding("ok", f"The plug-in last recorded a scan {hours * 60:.0f} minutes ago.")
    if not all((config.site_dir / name).exists() for name in PLUGIN_FILES):
        return Finding(
            "note",
            f"The plug-in is not in {config.site_dir}, so network hits are not being recorded.",
            "Run `spamtune init`.",
        )
    installed = (config.site_dir / PLUGIN_FILES[0]).stat().st_mtime
    if time.time() - installed < _SILENT_HOURS * 3600:
        return Finding("ok", "The plug-in is newly installed, and waits for the next message.")
    return Finding(
        "problem",
        f"The plug-in has recorded nothing {f'for {hours:.0f} hours' if hours else 'yet'}.",
        "If mail has been scanned, reload the scanner, and see that the account it runs as "
        f"owns {(*config.live.logs, LOG_DIRECTORY)[0]}.",
    )


def _blocked_lists(records: list[Record]) -> Iterator[Finding]:
    hits = Counter(name for record in records for name in record.hits if is_blocked_notice(name))
    if blocked := [name for name, count in hits.items() if count >= _BLOCKED_SHARE * len(records)]:
        yield Finding(
            "problem",
            f"DNS lists refuse this host's queries: {some(blocked)} hit up to "
            f"{max(hits.values()) / len(records):.0%} of recent scans.",
            "Run a local resolver that does not forward, such as unbound, and put "
            "`dns_server 127.0.0.1` in local.cf.",
        )


def _account() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


# --- Run every check. One that fails is a finding, and the rest still run.

Check = Callable[[Config], Iterator[Finding]]


def _as_daemon(check: Check) -> Check:
    def run(config: Config) -> Iterator[Finding]:
        def encoded() -> Iterator[bytes]:
            return (encode(finding) for finding in check(config))

        items = read_as_owner(config.state_dir, encoded, _daemon_process(config))
        return (decode(item, Finding) for item in items)

    return run


def _daemon_process(config: Config) -> int | None:
    """The service's, if it works in this state directory and we may step into its sandbox."""
    if os.geteuid() != 0 or not is_running(config.state_dir):
        return None
    for unit in hosts.active_units([DAEMON_UNIT]):
        for descriptor in Path(f"/proc/{unit.pid}/fd").glob("*"):
            with suppress(OSError):
                if descriptor.samefile(config.state_dir / LOCK_NAME):
                    return unit.pid
    return None


CHECKS: dict[str, Check] = {
    "rules": configuration,
    "scores": scores,
    "pruning": pruning,
    "reload": reloading,
    "bayes": bayes,
    "daemon": _as_daemon(state),
    "mail": mail,
    "plug-in": _as_daemon(live_scans),
    "verdicts": _as_daemon(predictions),
    "notices": notices,
    "engine": _as_daemon(engine),
}


def examine(config: Config) -> Iterator[tuple[str, Finding]]:
    failures = set()
    for topic, check in CHECKS.items():
        try:
            for finding in check(config):
                failures.add(finding.text)
                yield topic, finding
        except (SpamtuneError, OSError) as error:
            if str(error) not in failures:  # one cause can stop several checks
                failures.add(str(error))
                yield topic, Finding("problem", str(error))
