"""Mail the admin when something needs them. Root does this, so the daemon's sandbox stays shut.

Only numbers come from the daemon's side, so no text from anyone's mail can reach a notice.
"""

import os
import shutil
import socket
import subprocess
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.utils import formatdate
from pathlib import Path

from spamtune.config import Config
from spamtune.daemon.status import read_status
from spamtune.deploy import history
from spamtune.errors import SpamtuneError
from spamtune.files import locked, write_atomically
from spamtune.model import Drift, Errors
from spamtune.output import counted, when
from spamtune.privileges import read_as_owner
from spamtune.store.codec import decode, encode

DIRECTORY = Path("/var/lib/spamtune-notices")  # root's, unlike the state directory
FAILING_SECONDS = 3600
_OLDEST_NEWS = 7 * 86_400
_SECONDS_FOR_SENDMAIL = 120


# --- What the daemon's side shows.


@dataclass(frozen=True)
class Figures:
    """On mail that the fit never saw."""

    stock: Errors
    live: Errors
    proposed: Errors
    proposal_created: int


@dataclass(frozen=True)
class Waiting:
    rules: int
    messages_to_teach: int


@dataclass(frozen=True)
class Facts:
    is_running: bool = False
    is_failing: bool = True
    waiting: Waiting | None = None
    figures: Figures | None = None
    drift: Drift | None = None


def read_facts(config: Config) -> Facts:
    def encoded() -> Iterator[bytes]:
        status = read_status(config)
        daemon, outcome, proposal = status.daemon, status.outcome, status.proposal
        is_failing = not status.is_running or bool(daemon.survey_failure or daemon.retune_failure)
        waiting = figures = None
        if proposal and not proposal.is_local_only:
            waiting = Waiting(len(proposal.tuning.scores), len(proposal.teach))
        if outcome and outcome.trials:
            trial = outcome.trials[0]
            figures = Figures(trial.stock, trial.live, trial.proposed, outcome.created)
        yield encode(Facts(status.is_running, is_failing, waiting, figures, status.drift))

    try:
        return decode(b"".join(read_as_owner(config.state_dir, encoded)), Facts)
    except (SpamtuneError, ValueError):
        return Facts()


# --- What there is to say. A notice goes out once for its key.


@dataclass(frozen=True)
class Notice:
    key: str
    subject: str
    paragraphs: Sequence[str]
    command: str


def due(
    config: Config,
    facts: Facts,
    entries: Sequence[history.Entry],
    failing_since: int | None,
    now: int,
) -> Iterator[Notice]:
    for entry in entries:
        if entry.automatic and now - entry.time < _OLDEST_NEWS:
            yield _changed(entry, facts)
    live, drift = history.in_force(entries), facts.drift
    if live and drift and drift.entry == live.number and drift.shows_harm(config.ham_cost):
        yield Notice(
            f"harm {live.number}",
            "the tuned scores are doing harm",
            [
                f"The scores of change {live.number} do clearly worse than the ones before them.",
                _compared("On mail sorted since then", drift.previous, drift.live),
            ],
            "spamtune rollback",
        )
    if facts.waiting:
        # Each retune renews the proposal. It is news again only after the admin has acted.
        key = f"proposal after {entries[-1].number if entries else 0}"
        said = list(_proposed(facts.waiting, facts.figures))
        yield Notice(key, "a proposal is waiting", said, "spamtune apply")
    if failing_since is not None and now - failing_since >= FAILING_SECONDS:
        trouble = "failing" if facts.is_running else "down"
        yield Notice(
            f"failing {failing_since}",
            f"the daemon is {trouble}",
            [
                f"The daemon has been {trouble} since {when(failing_since)}, so nothing is being "
                "tuned. Mail is still filtered with the present scores.",
                "`journalctl -u spamtune` shows its log.",
            ],
            "spamtune doctor",
        )


def _proposed(waiting: Waiting, figures: Figures | None) -> Iterator[str]:
    if waiting.rules:
        yield f"spamtune proposes scores for {counted(waiting.rules, 'rule')}."
    if lessons := waiting.messages_to_teach:
        yield f"Applying it teaches Bayes {counted(lessons, 'message')}, which cannot be undone."
    yield (
        gain(figures) if figures else "It only adapts the live scores to changed rules or settings."
    )
    yield "`spamtune diff` shows every change."


def _changed(entry: history.Entry, facts: Facts) -> Notice:
    key, figures, drift = f"change {entry.number}", facts.figures, facts.drift
    if entry.undoes is not None:
        said = [
            f"On {when(entry.time)} spamtune undid change {entry.undoes}, which did clearly worse "
            "on newly sorted mail. The earlier scores are live again."
        ]
        if drift and drift.entry == entry.undoes:
            said.append(_compared("On that mail", drift.previous, drift.live))
        return Notice(key, "tuned scores were rolled back", said, "spamtune status")
    rules = counted(len(entry.after.scores) if entry.after else 0, "rule")
    said = [f"On {when(entry.time)} spamtune put new scores for {rules} live, as {key}."]
    if entry.action == "teach":
        said = [f"On {when(entry.time)} spamtune taught Bayes your sorted mail, as {key}."]
    if figures and figures.proposal_created == entry.proposal_created:
        said.append(gain(figures))
    if entry.action == "apply":
        said.append("`spamtune rollback` brings the old scores back.")
    return Notice(key, "a proposal was applied", said, "spamtune history")


def gain(figures: Figures) -> str:
    said = _compared("On mail that they were not fitted to", figures.live, figures.proposed)
    if (stock := figures.stock) == figures.live:
        return said
    return (
        f"{said} Those may have been fitted to this very mail, which flatters them. The stock "
        f"scores lose {stock.false_positives:,} and miss {stock.false_negatives:,}."
    )


def _compared(where: str, old: Errors, new: Errors) -> str:
    return (
        f"{where}, the new scores lose {new.false_positives:,} of "
        f"{counted(new.ham, 'good message')} and miss {new.false_negatives:,} of "
        f"{counted(new.spam, 'spam')}. The old ones lose {old.false_positives:,} and miss "
        f"{old.false_negatives:,}."
    )


# --- Send what is due and has not been sent.


@dataclass
class _Sent:
    keys: list[str] = field(default_factory=list)
    failing_since: int | None = None


def send_news(config: Config, now: int, *, is_config_usable: bool = True) -> list[Notice]:
    """Returns what was sent. A notice that sendmail refuses is tried again next time."""
    if not config.notices.to:
        return []
    directory = Path(os.environ.get("STATE_DIRECTORY", DIRECTORY))
    directory.mkdir(mode=0o700, exist_ok=True)
    path = directory / "sent.json"
    with locked(directory / "lock", busy="notices are being sent just now"):
        try:
            sent = decode(path.read_bytes(), _Sent)
        except (FileNotFoundError, ValueError):
            sent = _Sent()
        facts = read_facts(config) if is_config_usable else Facts()
        sent.failing_since = min(sent.failing_since or now, now) if facts.is_failing else None
        write_atomically(path, encode(sent))
        entries = history.entries(config) if is_config_usable else []
        notices = due(config, facts, entries, sent.failing_since, now)
        news = [notice for notice in notices if notice.key not in sent.keys]
        for notice in news:
            _send(notice, config.notices.to)
            sent.keys.append(notice.key)
            write_atomically(path, encode(sent))
    return news


def sendmail() -> str | None:
    return shutil.which("sendmail") or shutil.which("sendmail", path="/usr/sbin:/usr/lib")


def _send(notice: Notice, recipients: Sequence[str]) -> None:
    program = sendmail()
    if not program:
        raise SpamtuneError("found no sendmail; install one, or set notices.to to []")
    message = EmailMessage()
    message["To"] = ", ".join(recipients)
    message["Subject"] = f"spamtune on {socket.gethostname()}: {notice.subject}"
    message["Date"] = formatdate(localtime=True)
    message["Auto-Submitted"] = "auto-generated"
    paragraphs = [textwrap.fill(paragraph, 72) for paragraph in notice.paragraphs]
    message.set_content("\n\n".join([*paragraphs, f"Next: sudo {notice.command}"]))
    # -odi: Exim would deliver in a child, which ends with this unit.
    line = [program, "-oi", "-odi", "--", *recipients]
    try:
        subprocess.run(line, input=bytes(message), check=True, timeout=_SECONDS_FOR_SENDMAIL)
    except subprocess.SubprocessError:
        raise SpamtuneError(f"{program} did not take the notice; see the mail log") from None
