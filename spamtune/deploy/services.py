"""Reload what scans with the site directory, and nothing else, then wait until it works again."""

import logging
import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spamtune.config import Config
from spamtune.errors import SpamtuneError
from spamtune.spamassassin import hosts

log = logging.getLogger(__name__)

# Hosts that embed the library read its configuration only when they start.
_VERBS = {
    "spamd.service": "try-reload-or-restart",
    "spamassassin.service": "try-reload-or-restart",
    "spampd.service": "try-restart",
    "amavis.service": "try-restart",
    "amavisd.service": "try-restart",
    "mimedefang-multiplexor.service": "try-reload-or-restart",
    "mailscanner.service": "try-restart",
}
_SPAMD_UNITS = ("spamd.service", "spamassassin.service")
_SECONDS_BETWEEN_PROBES = 0.1


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...] = ()  # without one, `pid` gets SIGHUP
    unit: str | None = None
    pid: int | None = None  # of a spamd
    address: hosts.Address | None = None


def find_services(config: Config) -> list[Service]:
    units = list(_units(config.site_dir))
    managed = {service.pid for service in units}
    services = units + [s for s in _plain_spamds(config.site_dir) if s.pid not in managed]
    if command := config.apply.reload_command:
        known = next((service for service in services if service.pid), Service(""))
        services = [replace(known, name=f"`{command}`", command=("sh", "-c", command), unit=None)]
    if config.apply.probe and services:
        services[0] = replace(services[0], address=hosts.parse_address(config.apply.probe))
    return services


def reachable_services(config: Config) -> list[Service]:
    """`find_services`, less the address of any spamd that is silent even before a reload."""
    checked = []
    for service in find_services(config):
        if service.address and not config.apply.probe and not hosts.answers(service.address):
            log.warning("%s does not answer spamtune, so its reload goes unchecked", service.name)
            service = replace(service, address=None)
        checked.append(service)
    return checked


def reload(services: Sequence[Service], seconds: float) -> None:
    for service in services:
        deadline = time.monotonic() + seconds
        workers = [process.pid for process in hosts.processes() if process.parent == service.pid]
        if service.command:
            _run(service, seconds)
        elif service.pid and hosts.read_process(service.pid):
            _hang_up(service.name, service.pid)
        while trouble := _trouble(service, workers):
            if time.monotonic() > deadline:
                raise SpamtuneError(f"{seconds:g} seconds after {service.name}'s reload, {trouble}")
            time.sleep(_SECONDS_BETWEEN_PROBES)


def _units(site_dir: Path) -> Iterator[Service]:
    for unit in hosts.active_units(list(_VERBS)):
        process = hosts.read_process(unit.pid)
        options = (process and hosts.options_of(process)) or hosts.parse_options(unit.command[1:])
        if hosts.serves(unit.pid, options, site_dir):
            command = ("systemctl", _VERBS.get(unit.name, "try-restart"), unit.name)
            service = Service(unit.name, command, unit.name)
            is_spamd = unit.name in _SPAMD_UNITS
            yield replace(service, pid=unit.pid, address=options.address) if is_spamd else service


def _plain_spamds(site_dir: Path) -> Iterator[Service]:
    # Anyone can start a process that looks like spamd; only these accounts' are believed.
    trusted = {0, os.geteuid(), site_dir.stat().st_uid}
    found = {
        process.pid: (process, options)
        for process in hosts.processes()
        if process.uid in trusted
        and (options := hosts.options_of(process))
        and hosts.serves(process.pid, options, site_dir)
    }
    for pid, (process, options) in found.items():
        if process.parent not in found:
            yield Service(f"spamd (process {pid})", pid=pid, address=options.address)


def _hang_up(name: str, pid: int) -> None:
    try:
        os.kill(pid, signal.SIGHUP)
    except OSError as error:
        raise SpamtuneError(f"cannot reload {name}: {error.strerror}") from error


def _run(service: Service, seconds: float) -> None:
    # Not a pipe: a daemon that the command starts would hold it open.
    with tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            service.command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise SpamtuneError(f"{service.name} did not reload in {seconds:g} seconds") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        if process.returncode:
            output.seek(0)
            said = output.read(300).decode(errors="replace").strip()
            reason = said or f"exit status {process.returncode}"
            raise SpamtuneError(f"the reload by {service.name} failed ({reason})")


def _trouble(service: Service, old_workers: Sequence[int]) -> str | None:
    """What there is still to wait for. Raises where waiting cannot help."""
    if service.unit and not hosts.active_units([service.unit]):
        return f"it is not running; see `journalctl -u {service.unit}`"
    if not service.command and not (service.pid and hosts.read_process(service.pid)):
        raise SpamtuneError(f"{service.name} has stopped; see its log and start it again")
    if any(map(hosts.read_process, old_workers)):
        return "spamd still runs with the old configuration"
    if service.address and not hosts.answers(service.address):
        return "spamd does not answer"
    return None
