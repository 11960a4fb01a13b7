"""`spamtune doctor`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from spamtune.cli._changes import for_this_site
from spamtune.cli._options import common_options
from spamtune.errors import SpamtuneError
from spamtune.output import counted, print_json, say

if TYPE_CHECKING:
    from spamtune.config import Config

_DETAILS_SHOWN = 8


@click.command("doctor")
@common_options
def command(config: "Config", as_json: bool) -> None:
    """Check the set-up, and say how to mend what is wrong.

    Exits with status 1 if there is a problem. Under root, mail and logs are checked as the
    daemon sees them: with its account, and from inside its sandbox.

    \b
    Examples:
      sudo spamtune doctor
      sudo spamtune doctor --json | jq '.findings[] | select(.level != "ok")'
    """
    from spamtune.setup.doctor import examine

    findings = []
    for topic, finding in examine(for_this_site(config)):
        findings.append({"topic": topic} | asdict(finding))
        if not as_json:
            say(f"[{finding.level}] {topic}")
            say(f"{finding.text} {finding.mend}", indent=2)
            for detail in finding.details[:_DETAILS_SHOWN]:
                say(detail, indent=4)
            if finding.details[_DETAILS_SHOWN:]:
                say("--json lists the rest.", indent=4)
    problems = sum(finding["level"] == "problem" for finding in findings)
    if as_json:
        print_json({"problems": problems, "findings": findings})
    if problems:
        raise SpamtuneError(f"found {counted(problems, 'problem')}")
