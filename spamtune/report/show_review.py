"""`spamtune review` as text, and as a dialogue."""

import re
import sqlite3
import sys
from collections.abc import Sequence

from spamtune.mail.header import split_message
from spamtune.model.mail import Label
from spamtune.report.figures import day, percent, points
from spamtune.report.headings import shortened
from spamtune.report.layout import print_clipped
from spamtune.report.naming import SHORT_KEY
from spamtune.report.review import Review, Suspect
from spamtune.store import messages
from spamtune.terminal import print_table, say
from spamtune.text import counted, when

_QUESTION = "[h]am, [s]pam, [v]iew, Enter to skip, [q]uit: "
_LABELS = {"h": Label.HAM, "s": Label.SPAM}
_PREVIEW = 1500  # characters
_MOST_HTML = 100_000
_MARKUP = re.compile(r"<style[^<]*|<[^<>]*>", re.IGNORECASE)


def show_review(review: Review) -> None:
    decided = f", leaving out {review.decided:,} that you have decided" if review.decided else ""
    say(f"{review.doubtful:,} of {counted(review.labelled, 'label')} look wrong{decided}.")
    if review.suspects:
        say(f"The {len(review.suspects):,} most doubtful, judged by the other mail:")
    for suspect in review.suspects:
        _show_suspect(suspect, review.can_decide)
    say()
    if review.can_decide:
        say("To decide: `spamtune review -i`, or --mark-ham KEY and --mark-spam KEY.")
    else:
        say("To mend a label, move its line to the other log.")
    if review.newly_flagged:
        _show_newly_flagged(review)


def ask_about(database: sqlite3.Connection, suspects: Sequence[Suspect]) -> dict[str, Label]:
    """Each decision is saved as it is made."""
    decided = {}
    for suspect in suspects:
        _show_suspect(suspect, has_key=True)
        while (reply := _reply()) not in (*_LABELS, "", "q"):
            if reply == "v":
                say(_preview(messages.read_bytes(database, suspect.key)), indent=4)
        if reply == "q":
            break
        if reply:
            messages.relabel(database, suspect.key, _LABELS[reply])
            decided[suspect.key] = _LABELS[reply]
    say()
    return decided


def _reply() -> str:
    print(_QUESTION, end="", flush=True)
    line = sys.stdin.readline()
    if not (line and sys.stdin.isatty()):
        print()
    reply = line.strip().lower() if line else "q"
    return reply[0] if reply in ("ham", "spam", "view", "quit") else reply


def _show_suspect(suspect: Suspect, has_key: bool) -> None:
    other = Label.HAM if suspect.label is Label.SPAM else Label.SPAM
    facts = (
        suspect.key[:SHORT_KEY] * has_key,
        f"labelled {suspect.label}, {percent(suspect.doubt)} likely {other}",
        day(suspect.received or 0),
    )
    print("\n" + "  ".join(filter(None, facts)))
    if has_key:
        print_clipped(f"From: {suspect.sender}", indent=2)
        print_clipped(f"Subject: {suspect.subject}", indent=2)
    say(suspect.path, indent=2)


def _show_newly_flagged(review: Review) -> None:
    say()
    say(
        f"The proposal would newly flag {counted(review.newly_flagged_count, 'live message')} that "
        "nobody has labelled. These are the most worth labelling; find them by time in the mail "
        "log. The latest:"
    )
    say()
    rows = [
        (
            when(m.scanned) + f":{m.scanned % 60:02}",
            points(m.live),
            points(m.proposed),
            " ".join(m.raised_by),
        )
        for m in review.newly_flagged
    ]
    print_table(["Scanned", "Live", "New", "Raised most by"], rows, "lrrw")


def _preview(message: bytes) -> str:
    import mailparser

    try:
        parsed = mailparser.parse_from_bytes(message)
        text = " ".join(parsed.text_plain) or _MARKUP.sub(
            " ", " ".join(parsed.text_html)[:_MOST_HTML]
        )
    except Exception:  # hostile mail makes the parser raise many kinds of error
        text = split_message(message)[1].decode(errors="replace")
    return shortened(" ".join(text.split()), _PREVIEW) or "(no text)"
