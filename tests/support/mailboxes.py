"""Users' mailboxes, as delivery and mail programs leave them."""

from spamtune.model import Basis
from tests.support.mail import key, message, put

SURE, PLACED = Basis.CONFIRMED, Basis.PLACED


def verdict(flagged, host="mx.site.test"):
    return (
        f"X-Spam-Checker-Version: SpamAssassin 4.0.1 (2024-03-25) on {host}\n"
        f"X-Spam-Status: {'Yes' if flagged else 'No'}, score=1 required=5.0 tests=none\n"
    )


def delivered(number, flagged=False, **details):
    return verdict(flagged).encode() + message(number, **details)


def file_in(root, folder, number, data=None, flags="S"):
    """Into a Maildir++ folder, or its new/ where `flags` is None."""
    for part in ("cur", "new", "tmp"):
        for maildir in (root, root / folder):
            (maildir / part).mkdir(parents=True, exist_ok=True)
    name = f"new/{number}.M0.mx" if flags is None else f"cur/{number}.M0.mx:2,{flags}"
    return put(root / folder / name, delivered(number) if data is None else data)


def move(path, root, folder):
    data = path.read_bytes()
    path.unlink()
    return file_in(root, folder, path.name.partition(".")[0], data)


def found(intake, number):
    """The label, basis and verdict of `message(number)`, or None where it is not used."""
    wanted = key(message(number))
    return next(((m.label, m.basis, m.flagged) for m in intake.mail if m.key == wanted), None)
