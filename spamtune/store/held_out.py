"""The held-out totals of the last retune, for the site's own score set."""

from dataclasses import fields
from pathlib import Path

from spamtune.model.held_out import HeldOut
from spamtune.store.arrays import load_arrays, save_arrays

HELD_OUT_NAME = "held-out.npz"


def save_held_out(state_dir: Path, held_out: HeldOut | None) -> None:
    if held_out is None:
        (state_dir / HELD_OUT_NAME).unlink(missing_ok=True)
    else:
        save_arrays(state_dir / HELD_OUT_NAME, vars(held_out))


def load_held_out(state_dir: Path) -> HeldOut | None:
    saved = load_arrays(state_dir / HELD_OUT_NAME)
    is_whole = saved is not None and saved.keys() == {field.name for field in fields(HeldOut)}
    return HeldOut(**saved) if saved and is_whole else None
