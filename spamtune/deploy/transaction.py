"""Change the file so that it ends verified and loaded, or as it was.

How to undo a change is on disk before the change is made. A kill at any point leaves the old or
the new file, whole, and a pending entry from which the next run puts the old one back.
"""

import glob
import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from spamtune.config import Config
from spamtune.deploy import history, services
from spamtune.deploy.history import Entry
from spamtune.deploy.services import Service
from spamtune.errors import SpamtuneError
from spamtune.files import TEMPORARY_SUFFIX, locked, sync_directory, write_atomically
from spamtune.siteconf.site import Target, install, read_target, target_path

log = logging.getLogger(__name__)


@contextmanager
def exclusive(config: Config, *, reload: bool) -> Iterator[Entry | None]:
    """Hold the site's lock. Yields the change that an earlier run left unfinished, now undone."""
    path, directory = target_path(config), history.directory(config)
    with ExitStack() as stack:
        try:
            directory.mkdir(exist_ok=True)
            busy = f"another spamtune is changing {config.site_dir}; try again when it is done"
            stack.enter_context(locked(directory / "lock", busy=busy))
            directory.chmod(0o755)
        except PermissionError as error:
            raise SpamtuneError(f"cannot write to {config.site_dir}; run this as root") from error
        is_unfinished = history.pending_path(config).exists()
        recovered = _recover(config, reload=reload) if is_unfinished else None
        _sweep(config, path)
        yield recovered


def change(
    config: Config,
    target: Target,
    data: bytes | None,
    entry: Entry,
    *,
    verify: Callable[[], None],
    to_reload: Sequence[Service],
    prepare: Callable[[], None] | None = None,
) -> None:
    """Put `data` in place of the target, and record `entry`. Call it inside `exclusive`.

    `prepare` does what cannot be undone, so it runs only once the disk has shown that it has room.
    """
    _require_unedited(target)
    entry = replace(entry, digest_before=digest(target.data))
    pending = history.pending_path(config)
    try:
        write_atomically(history.checkpoint_path(config, entry.number), target.data or b"")
        write_atomically(pending, json.dumps(history.entry_to_json(entry)).encode(), mode=0o644)
        with suppress(OSError):
            os.link(os.path.realpath(target.path), _spare(target.path))
        if prepare:
            room = _spare(target.path, "room")
            write_atomically(room, data or b"")
            prepare()
            room.unlink()
            _require_unedited(target)
        install(target.path, data)
        verify()
        if to_reload:
            _reloading(config).touch()
            services.reload(to_reload, config.apply.reload_seconds)
        pending.rename(history.entry_path(config, entry.number))
        sync_directory(pending.parent)
    except BaseException as error:
        if not history.entry_path(config, entry.number).exists():  # else it is done, too late
            _give_up(config, entry, to_reload, error)
    finally:
        if not pending.exists():
            _sweep(config, target.path)


def _require_unedited(target: Target) -> None:
    if read_target(target.path) != target:
        raise SpamtuneError(f"{target.path} was edited meanwhile; nothing changed, so run it again")


def next_number(config: Config) -> int:
    return max((entry.number for entry in history.entries(config)), default=0) + 1


def digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def undone(config: Config, entry: Entry, target: Target) -> bytes | None:
    """The file without `entry`'s change: the very bytes from before, plus any edits made since."""
    if digest(target.data) == entry.digest_before:
        return target.data
    checkpoint = history.checkpoint_path(config, entry.number)
    try:
        old = Target(target.path, checkpoint.read_bytes() if entry.existed else None)
    except OSError as error:
        raise SpamtuneError(
            f"cannot read the checkpoint {checkpoint} ({error.strerror}); to go back to your own "
            f"scores, delete spamtune's block from {target.path}"
        ) from error
    if not _is_whole(old, entry, target):
        raise SpamtuneError(
            f"the checkpoint {checkpoint} is damaged, so nothing was restored from it; put it back "
            f"from a backup or, to go back to your own scores, delete spamtune's block from "
            f"{target.path}"
        )
    if digest(target.data) == entry.digest or target == old:
        return old.data
    if target.data is None and not old.parts.block:
        return None
    return target.parts.with_block(old.parts.block)


def _is_whole(old: Target, entry: Entry, target: Target) -> bool:
    if entry.digest_before is not None:
        return digest(old.data) == entry.digest_before
    # Without a digest: the change touched only the block, so all else must still agree.
    try:
        parts = old.parts
    except SpamtuneError:
        return False
    if bool(parts.block) != (entry.before is not None):
        return False
    is_edited = digest(target.data) != entry.digest  # and then only the block is restored
    return is_edited or parts.with_block(b"").rstrip() == target.parts.with_block(b"").rstrip()


def _give_up(
    config: Config, entry: Entry, to_reload: Sequence[Service], error: BaseException
) -> None:
    path = config.site_dir / entry.file
    cause = "interrupted" if isinstance(error, KeyboardInterrupt) else str(error)
    try:
        if history.pending_path(config).exists():
            _restore(config, entry)
    except (SpamtuneError, OSError) as second:
        raise SpamtuneError(
            f"{cause}; the old {path} could not be put back ({second}); "
            "mend that and run `spamtune rollback`"
        ) from error
    state = f"{path} is as it was"
    try:
        if _reloading(config).exists():
            services.reload(to_reload, config.apply.reload_seconds)
            state += ", and reloaded"
    except (SpamtuneError, OSError):
        state += ", but reloading that failed too: check that mail is being scanned"
    _forget(config, entry)
    if not isinstance(error, SpamtuneError | OSError | KeyboardInterrupt):
        raise error
    raise SpamtuneError(f"{cause}; {state}") from error


def _recover(config: Config, *, reload: bool) -> Entry:
    entry = history.read_entry(history.pending_path(config))
    path = config.site_dir / entry.file
    if digest(read_target(path).data) == entry.digest:
        _reloading(config).touch()  # a scanner may have started on the new file since
    _restore(config, entry)
    log.warning("an earlier %s was cut short; %s is back as it was before", entry.action, path)
    if entry.teaches:
        log.warning("any mail that it taught Bayes stays learned")
    must_reload = reload and _reloading(config).exists()
    try:
        if must_reload:
            services.reload(services.reachable_services(config), config.apply.reload_seconds)
    except SpamtuneError as error:
        log.warning("%s", error)
    _forget(config, entry)
    return entry


def _restore(config: Config, entry: Entry) -> None:
    target = read_target(config.site_dir / entry.file)
    spare = _spare(target.path)
    kept = read_target(spare).data
    is_untouched = digest(target.data) == entry.digest and digest(kept) == entry.digest_before
    data = kept if is_untouched else undone(config, entry, target)
    if data == target.data:
        return
    if data is not None and kept == data:
        spare.replace(os.path.realpath(target.path))  # which works on a full disk
        sync_directory(spare.parent)
    else:
        install(target.path, data)


def _forget(config: Config, entry: Entry) -> None:
    history.pending_path(config).unlink(missing_ok=True)
    history.checkpoint_path(config, entry.number).unlink(missing_ok=True)


def _sweep(config: Config, path: Path) -> None:
    real = Path(os.path.realpath(path))
    for leftover in [
        *real.parent.glob(f".*{glob.escape(real.name)}.*{TEMPORARY_SUFFIX}"),
        *history.directory(config).glob(f"*{TEMPORARY_SUFFIX}"),
    ]:
        with suppress(OSError):
            leftover.unlink()


def _spare(path: Path, purpose: str = "old") -> Path:
    """A second name for the old file, while the new one is on trial."""
    real = Path(os.path.realpath(path))
    return real.with_name(f".{real.name}.{purpose}{TEMPORARY_SUFFIX}")


def _reloading(config: Config) -> Path:
    """Exists once a scanner may have loaded the new file."""
    return history.directory(config) / f".reloading{TEMPORARY_SUFFIX}"
