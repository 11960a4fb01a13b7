"""Reload what scans with the site directory, and nothing else, then wait until it works again."""

import logging
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from spamtune.config import Config
from spamtune.deploy.handover import hand_over
from spamtune.errors import SpamtuneError
from spamtune.spamassassin import hosts

log = logging.getLogger(__name__)

# Hosts that embed the library read its configuration only when they start. Meanwhile the mail
# server keeps the mail for them.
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
_EXIM_UNITS = ("exim4.service", "exim.service")
_SECONDS_BETWEEN_PROBES = 0.1
_SECONDS_TO_GREET = 10
_SECONDS_TO_PROVE_ALIVE = 5  # for a scanner that cannot be asked


@dataclass(frozen=True)
class Service:
    name: str
    command: tuple[str, ...] = ()  # without one, `pid` gets SIGHUP
    unit: str | None = None
    pid: int | None = None  # of a spamd
    address: hosts.Address | None = None
    site_dir: Path | None = None
    self_test: tuple[str, ...] = ()  # fails if the program could not start again
    smtp_addresses: tuple[tuple[str, int], ...] = ()  # where it greeted before the reload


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
    """`find_services`, each with the ways to tell that it works, as tried before any change."""
    checked = []
    for service in find_services(config):
        if service.address and not config.apply.probe and not hosts.answers(service.address):
            log.warning("%s does not answer spamtune, so its reload goes unchecked", service.name)
            service = replace(service, address=None)
        if service.self_test and (failure := _run(service.self_test, config.apply.reload_seconds)):
            raise SpamtuneError(
                f"{service.name} would not start again, so it was not reloaded: "
                f"`{' '.join(service.self_test)}` fails ({failure}); mend that first"
            )
        if service.unit and not service.pid:
            service = replace(service, smtp_addresses=_smtp_addresses(service.unit))
        checked.append(service)
    return checked


def reload(services: Sequence[Service], seconds: float) -> None:
    for service in services:
        deadline = time.monotonic() + seconds
        service = _as_it_is_now(service, seconds)
        workers = [process.pid for process in hosts.processes() if process.parent == service.pid]
        if service.pid and hosts.read_process(service.pid):
            restart = partial(_restart, service, seconds)
            spamds = partial(_spamd_pids, service)
            impatient = _exim_pids if service.unit else list
            # In a thread, so that Ctrl-C cannot strand the clients that wait.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(hand_over, service.pid, restart, spamds, impatient, deadline).result()
        elif service.command:
            _restart(service, seconds)
        trial_ends = min(time.monotonic() + _SECONDS_TO_PROVE_ALIVE, deadline - 1)
        while trouble := _trouble(service, workers, trial_ends):
            if time.monotonic() > deadline:
                raise SpamtuneError(f"{seconds:g} seconds after {service.name}'s reload, {trouble}")
            time.sleep(_SECONDS_BETWEEN_PROBES)


def _units(site_dir: Path) -> Iterator[Service]:
    for unit in hosts.active_units(list(_VERBS)):
        process = hosts.read_process(unit.pid)
        options = (process and hosts.options_of(process)) or hosts.parse_options(unit.command[1:])
        if hosts.serves(unit.pid, options, site_dir):
            command = ("systemctl", _VERBS.get(unit.name, "try-restart"), unit.name)
            service = Service(unit.name, command, unit.name, site_dir=site_dir)
            if unit.name in _SPAMD_UNITS:
                service = replace(service, pid=unit.pid, address=options.address)
            elif unit.command and Path(unit.command[0]).name.startswith("amavisd"):
                words = (word for word in unit.command if word not in ("start", "foreground"))
                service = replace(service, self_test=(*words, "test-config"))
            yield service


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
            name = f"spamd (process {pid})"
            yield Service(name, pid=pid, address=options.address, site_dir=site_dir)


def _spamd_pids(service: Service) -> list[int]:
    """Those that may follow it. A unit's may run as any account."""
    assert service.site_dir
    pids = [spamd.pid for spamd in _plain_spamds(service.site_dir) if spamd.pid]
    if not service.command:
        return [pid for pid in pids if pid == service.pid]
    return (
        [unit.pid for unit in hosts.active_units([service.unit])] + pids if service.unit else pids
    )


def _exim_pids() -> Iterator[int]:
    for unit in hosts.active_units(_EXIM_UNITS):
        if unit.name in _EXIM_UNITS and unit.pid:
            yield unit.pid
            yield from (each.pid for each in hosts.processes() if each.parent == unit.pid)


def _as_it_is_now(service: Service, seconds: float) -> Service:
    """A reload that failed may have left a unit with another process, or with none."""
    if not service.unit:
        return service
    for unit in hosts.active_units([service.unit]):
        return replace(service, pid=unit.pid) if service.unit in _SPAMD_UNITS else service
    _run(("systemctl", "reset-failed", service.unit), seconds)  # or it may refuse another start
    return replace(service, command=("systemctl", "restart", service.unit))


def _restart(service: Service, seconds: float) -> None:
    if not service.command:
        assert service.pid
        _hang_up(service.name, service.pid)
    elif failure := _run(service.command, seconds):
        raise SpamtuneError(f"the reload by {service.name} failed ({failure})")


def _hang_up(name: str, pid: int) -> None:
    try:
        os.kill(pid, signal.SIGHUP)
    except OSError as error:
        raise SpamtuneError(f"cannot reload {name}: {error.strerror}") from error


def _run(command: Sequence[str], seconds: float) -> str | None:
    """Returns why it failed."""
    # Not a pipe: a daemon that the command starts would hold it open.
    with tempfile.TemporaryFile() as output:
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        except OSError as error:
            return str(error)
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            return f"it did not reload in {seconds:g} seconds"
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        said = " ".join(output.read(300).decode(errors="replace").split())
        return (said or f"exit status {process.returncode}") if process.returncode else None


def _smtp_addresses(name: str) -> tuple[tuple[str, int], ...]:
    addresses = set()
    for unit in hosts.active_units([name]):
        with suppress(psutil.Error):
            for each in psutil.Process(unit.pid).net_connections("tcp") if unit.pid else ():
                if each.status == psutil.CONN_LISTEN:
                    addresses.add((each.laddr.ip, each.laddr.port))
    return tuple(filter(_greets, sorted(addresses)))


def _greets(address: tuple[str, int]) -> bool:
    """amavis and spampd listen early, but only a worker greets, once the rules are loaded."""
    try:
        with socket.create_connection(address, _SECONDS_TO_GREET) as connection:
            replies = connection.makefile("rb")
            greeting = replies.readline(1000)
            connection.sendall(b"QUIT\r\n")
            replies.readline(1000)
    except OSError:
        return False
    return greeting.startswith(b"220")


def _trouble(service: Service, old_workers: Sequence[int], trial_ends: float) -> str | None:
    """What there is still to wait for. Raises where waiting cannot help."""
    if service.unit and not hosts.active_units([service.unit]):
        trouble = f"it is not running; see `journalctl -u {service.unit}`"
        if service.pid:  # `spamd -d` is briefly without a process that systemd knows
            return trouble
        raise SpamtuneError(f"after {service.name}'s reload {trouble}")
    if not service.command and not (service.pid and hosts.read_process(service.pid)):
        raise SpamtuneError(f"{service.name} has stopped; see its log and start it again")
    if any(map(hosts.read_process, old_workers)):
        return "spamd still runs with the old configuration"
    if service.address and not hosts.answers(service.address):
        return "spamd does not answer"
    if not all(map(_greets, service.smtp_addresses)):
        return f"it takes no mail; see `journalctl -u {service.unit}`"
    if service.unit == "mimedefang-multiplexor.service":
        # Only a worker that has read the filter answers.
        return _run(("sh", "-c", "md-mx-ctrl ping | grep PONG"), _SECONDS_TO_GREET) and (
            f"no worker answers; see `journalctl -u {service.unit}`"
        )
    is_proven = service.address or service.smtp_addresses or not service.unit
    if not is_proven and time.monotonic() < trial_ends:
        return "it has only just started"
    return None
