"""Run every check. One that fails is a finding, and the rest still run."""

import json
from collections.abc import Callable, Iterator
from dataclasses import asdict

from spamtune.config.schema import Config
from spamtune.errors import SpamtuneError
from spamtune.privileges import read_as_owner
from spamtune.setup import daemon_checks, site_checks
from spamtune.setup.finding import Finding

Check = Callable[[Config], Iterator[Finding]]


def _as_daemon(check: Check) -> Check:
    def run(config: Config) -> Iterator[Finding]:
        def encoded() -> Iterator[bytes]:
            return (json.dumps(asdict(finding)).encode() for finding in check(config))

        return (Finding(**json.loads(item)) for item in read_as_owner(config.state_dir, encoded))

    return run


CHECKS: dict[str, Check] = {
    "rules": site_checks.configuration,
    "scores": site_checks.scores,
    "pruning": site_checks.pruning,
    "reload": site_checks.reloading,
    "bayes": site_checks.bayes,
    "daemon": _as_daemon(daemon_checks.state),
    "mail": _as_daemon(daemon_checks.folders),
    "plug-in": _as_daemon(daemon_checks.live_scans),
    "engine": _as_daemon(daemon_checks.engine),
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
