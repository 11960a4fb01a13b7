"""Checks of SpamAssassin's side. They read nothing that the daemon can write."""

from collections.abc import Iterator
from pathlib import Path

from spamtune.config.schema import Config
from spamtune.deploy import block, checks, history, pruned, services, sources, spamd
from spamtune.deploy.render import BEGIN
from spamtune.deploy.target import read_target, target_path
from spamtune.model.policy import THRESHOLD
from spamtune.privileges import is_readable_by
from spamtune.setup.detect import Host, detect
from spamtune.setup.finding import Finding, some
from spamtune.setup.tree import Tree
from spamtune.spamassassin import learning
from spamtune.spamassassin.site import read_rules
from spamtune.text import counted


def configuration(config: Config) -> Iterator[Finding]:
    if failure := checks.lint_failure(config, {}):
        yield Finding("problem", failure)
    elif hidden := [
        path
        for path in sources.config_files(config.site_dir)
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
    elif target.parts.block:
        yield Finding("ok", f"{target.path} holds {counted(len(written.scores), 'tuned score')}.")
    else:
        yield Finding("ok", f"No tuned scores are in {target.path} yet.")
    for path, text in sources.texts(sources.config_files(config.site_dir)):
        if BEGIN.encode() in text and path.resolve() != target.path.resolve():
            yield Finding(
                "problem",
                f"{path} holds a spamtune block too, whose scores count as your own.",
                "Delete that block, or name its file in apply.file.",
            )
    ours = {THRESHOLD, *written.scores} if target.parts.block else set()
    later = sources.set_later(target.path, target.parts.after)
    for path in sorted(set(later.values()) - pruned.installed(config).keys()):
        names = {name for name in later if later[name] == path}
        yield _override(path, names, names & ours - {THRESHOLD})


def pruning(config: Config) -> Iterator[Finding]:
    for path, score_sets in pruned.installed(config).items():
        if metas := pruned.stranded_metas(read_rules(config, fresh=True), path, score_sets):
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
        if service.address and not spamd.answers(service.address):
            yield Finding(
                "problem",
                f"{service.name} does not answer spamtune, so a reload cannot be checked.",
                "See its log, or set apply.probe to where it listens.",
            )
        else:
            yield Finding("ok", f"After an apply, the reload goes to {service.name}.")
    if not found:
        yield Finding(
            "note",
            f"Found no running scanner that uses {config.site_dir}.",
            "If there is one, set apply.reload_command.",
        )


def bayes(config: Config) -> Iterator[Finding]:
    settings = read_rules(config, fresh=True).settings
    if settings.get("use_bayes") != "1":
        yield Finding("ok", "This site does not use Bayes.")
        return
    host = detect(Tree())
    if host.site_dir.resolve() == config.site_dir.resolve():
        yield from wrong_account(config, host)
    if not learning.is_known(config):
        yield Finding(
            "problem" if config.bayes.teach else "note",
            "Each account has its own Bayes database, so spamtune can neither read nor teach one.",
            "If one account scans all mail, set bayes.user to it."
            + " Otherwise set bayes.teach to false." * config.bayes.teach,
        )
        return
    backup = learning.read_backup(config) or learning.Backup()
    ham, spam = backup.ham_messages, backup.spam_messages
    whose = f"The Bayes database of {config.bayes.user}" if config.bayes.user else "Bayes"
    holds = f"{whose} holds {ham:,} good messages and {spam:,} spam"
    least_ham, least_spam = (int(settings[f"bayes_min_{kind}_num"]) for kind in ("ham", "spam"))
    if ham >= least_ham and spam >= least_spam:
        yield Finding("ok", f"{holds}.")
    else:
        yield Finding(
            "note",
            f"{holds}, and is silent below {least_ham} and {least_spam}.",
            "If you have trained it, bayes.user names the wrong account or you need to be root. "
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
