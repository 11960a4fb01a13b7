"""Restart spamd so that no scan is dropped and no client is refused.

Left to itself, spamd kills the scans in progress and closes its sockets, and spamc then passes
those messages on unscanned. So the old spamd is paused once it is idle, and copies of its sockets
keep clients waiting until the new one is about to listen. Those clients are then relayed to it.
"""

import argparse
import ctypes
import ipaddress
import logging
import math
import os
import select
import signal
import socket
import struct
import subprocess
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from spamtune.errors import SpamtuneError

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_LOOKS = 0.05
_LOOKS_TO_BE_SURE = 4
_SECONDS_BETWEEN_BINDS = 1.0  # spamd tries ten times to take an address that is in use
_SECONDS_TO_DRAIN = 60  # Exim waits two minutes for a scan
_SECONDS_TO_REACT = 20
_SECONDS_FOR_A_SCAN = 300
_PIDFD_GETFD = 438
_SO_ATTACH_FILTER = 26
_DROP_EVERYTHING = ctypes.create_string_buffer(struct.pack("HBBI", 0x06, 0, 0, 0))
_ENDING_SIGNALS = sum(1 << (s - 1) for s in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM))

Processes = Callable[[], Iterable[int]]


def hand_over(
    pid: int, restart: Callable[[], None], spamds: Processes, impatient: Processes, deadline: float
) -> None:
    """Call `restart`, which signals the spamd `pid`, at a moment when no mail can suffer.

    The new one will be among `spamds`. The `impatient` never try a refused connection again, so
    they are paused for the instant between our sockets and its own.
    """
    try:
        old = _Spamd(pid)
        listeners = old.borrow_listeners()
    except (psutil.Error, OSError):
        log.warning("cannot hold spamd's sockets here, so mail may pass unscanned as it reloads")
        with suppress(psutil.Error, OSError):
            _wait(_Spamd(pid).is_idle, deadline, _SECONDS_TO_DRAIN)
        restart()
        return
    with ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener)
        paths = stack.enter_context(_Paths(listeners))
        with _Pause() as pause:
            children = old.drain(pause, deadline)
            restarting = stack.enter_context(ThreadPoolExecutor(1)).submit(restart)
            _wait(lambda: old.is_told_to_end() or restarting.done(), deadline)
            for child in children if old.is_told_to_end() else ():
                with suppress(psutil.Error):
                    child.send_signal(signal.SIGINT)  # before it can take another client
        if new := _await_successor(old, paths, spamds, restarting, deadline):
            allowed = _allowed_networks(new)
            clients = _give_way(listeners, new, impatient)
            with ThreadPoolExecutor(len(clients) or 1) as threads:
                for client in clients:
                    threads.submit(_relay, client, allowed)
    restarting.result()


class _Spamd:
    def __init__(self, pid: int) -> None:
        self.process = psutil.Process(pid)
        self.listening = _listening(self.process)
        self._names = {os.readlink(f"/proc/{pid}/fd/{fd}") for fd in self.listening}

    def borrow_listeners(self) -> list[socket.socket]:
        libc = ctypes.CDLL(None, use_errno=True)
        process = os.pidfd_open(self.process.pid)
        try:
            copies = [libc.syscall(_PIDFD_GETFD, process, fd, 0) for fd in self.listening]
        finally:
            os.close(process)
        listeners = [socket.socket(fileno=copy) for copy in copies if copy >= 0]
        if min(copies, default=-1) < 0:
            raise PermissionError
        return listeners

    def is_idle(self) -> bool:
        places = set(map(_place, self.listening.values()))
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                for connection in child.net_connections("all"):
                    if connection.fd not in self.listening and _place(connection.laddr) in places:
                        return False
        return True

    def drain(self, pause: "_Pause", deadline: float) -> list[psutil.Process]:
        """Pause the parent, which hands out the work, and then the children once they are idle."""
        pause.add([self.process])
        deadline = min(deadline, time.monotonic() + _SECONDS_TO_DRAIN)
        while _wait(self.is_idle, deadline):
            children: list[psutil.Process] = self.process.children()
            pause.add(children)
            if self.is_idle():
                return children
            pause.release(children)
        raise SpamtuneError("spamd did not finish the scans in progress, so it was not reloaded")

    def is_told_to_end(self) -> bool:
        try:
            status = Path(f"/proc/{self.process.pid}/status").read_text()
            pending = int(status.partition("ShdPnd:")[2].split()[0], 16)
            return bool(pending & _ENDING_SIGNALS) or self.process.status() != psutil.STATUS_STOPPED
        except (OSError, psutil.Error):
            return True

    def is_succeeded_by(self, process: psutil.Process) -> bool:
        """Whether `process` has started and now sleeps, as between two tries to listen."""
        try:
            names = set(map(os.readlink, Path(f"/proc/{process.pid}/fd").iterdir()))
            return self._names.isdisjoint(names) and process.status() == psutil.STATUS_SLEEPING
        except (OSError, psutil.Error):
            return False


class _Pause:
    """Stops processes until the block ends, or until this process does, however that happens."""

    def __enter__(self) -> "_Pause":
        self._guard = subprocess.Popen(
            ["sh", "-c", "kill -CONT $(cat)"],
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        self._paused: list[psutil.Process] = []
        return self

    def __exit__(self, *_: object) -> None:
        self.release(self._paused)
        self._guard.communicate()

    def add(self, processes: Sequence[psutil.Process]) -> None:
        assert self._guard.stdin
        for process in processes:
            self._guard.stdin.write(b"%d\n" % process.pid)
            self._paused.append(process)
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        _wait(lambda: not any(map(_runs, processes)), seconds=_SECONDS_TO_REACT)

    def release(self, processes: Sequence[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.resume()


class _Paths:
    """spamd removes a UNIX socket's file as it ends. A second name lets us put that back."""

    def __init__(self, listeners: Iterable[socket.socket]) -> None:
        paths = (Path(each.getsockname()) for each in listeners if each.family == socket.AF_UNIX)
        self._spares = {path: path.with_name(f".{path.name}.spamtune") for path in paths}

    def __enter__(self) -> "_Paths":
        for path, spare in self._spares.items():
            with suppress(OSError):
                spare.unlink(missing_ok=True)
                os.link(path, spare, follow_symlinks=False)
        return self

    def __exit__(self, *_: object) -> None:
        for spare in self._spares.values():
            with suppress(OSError):
                spare.unlink()

    def put_back(self) -> None:
        for path, spare in self._spares.items():
            with suppress(OSError):
                os.link(spare, path, follow_symlinks=False)


def _await_successor(
    old: _Spamd, paths: _Paths, spamds: Processes, restarting: Future[None], deadline: float
) -> psutil.Process | None:
    looks = 0
    while time.monotonic() < deadline and not (restarting.done() and restarting.exception()):
        paths.put_back()
        with suppress(psutil.Error):
            found = next(filter(old.is_succeeded_by, map(psutil.Process, spamds())), None)
            looks = looks + 1 if found else 0
            if looks == _LOOKS_TO_BE_SURE:
                return found
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return None


def _give_way(
    listeners: Collection[socket.socket], new: psutil.Process, impatient: Processes
) -> list[socket.socket]:
    """Close the sockets when the new spamd's next try is due. Returns the clients that waited."""
    clients: list[socket.socket] = []
    with _Pause() as others:
        with _Pause() as pause:
            pause.add([new])
            time.sleep(_SECONDS_BETWEEN_BINDS)
            for pid in impatient():
                with suppress(psutil.NoSuchProcess):
                    others.add([psutil.Process(pid)])
            for listener in listeners:
                with listener:
                    clients += _last_clients(listener)
        with suppress(psutil.Error):  # which `spamd -d` causes, by forking once it listens
            _wait(lambda: len(_listening(new)) >= len(listeners), seconds=_SECONDS_TO_REACT)
    return clients


def _last_clients(listener: socket.socket) -> Iterator[socket.socket]:
    """A client that comes from now on is not answered, and so tries again by itself."""
    with suppress(OSError):
        if listener.family != socket.AF_UNIX:
            program = struct.pack("HP", 1, ctypes.addressof(_DROP_EVERYTHING))
            listener.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, program)
        listener.setblocking(False)
        while True:
            yield listener.accept()[0]


def _relay(client: socket.socket, allowed: Sequence[str]) -> None:
    with suppress(OSError), client, socket.socket(client.family) as server:
        client.settimeout(_SECONDS_FOR_A_SCAN)
        server.settimeout(_SECONDS_FOR_A_SCAN)
        if client.family != socket.AF_UNIX:
            peer = client.getpeername()[0]
            try:
                server.bind((peer, 0))  # so that spamd can judge the client by its address
            except OSError:
                if not is_allowed(peer, allowed):
                    return
        server.connect(client.getsockname())
        other = {client: server, server: client}
        while server in other and (ready := select.select(other, (), (), _SECONDS_FOR_A_SCAN)[0]):
            for source in ready:
                if data := source.recv(1 << 16):
                    other[source].sendall(data)
                else:
                    other.pop(source).shutdown(socket.SHUT_WR)


def _allowed_networks(spamd: psutil.Process) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False, allow_abbrev=False)
    parser.add_argument("--allowed-ips", "-A", action="append", default=[])
    try:
        return ",".join(parser.parse_known_args(spamd.cmdline())[0].allowed_ips).split(",")
    except (argparse.ArgumentError, psutil.Error):
        return []


def is_allowed(address: str, allowed: Sequence[str]) -> bool:
    """By spamd's `--allowed-ips`, where `10.1.` stands for a network and `!` excludes one."""
    for spec in allowed:
        network = spec.lstrip("!").replace("[", "").replace("]", "")
        with suppress(ValueError):
            if (
                address.startswith(network)
                if network.endswith(".")
                else ipaddress.ip_address(address) in ipaddress.ip_network(network, strict=False)
            ):
                return not spec.startswith("!")
    return False


def _listening(process: psutil.Process) -> dict[int, Any]:
    """The addresses that a spamd's parent listens on, by descriptor."""
    return {
        each.fd: each.laddr
        for each in process.net_connections("all")
        if each.status == psutil.CONN_LISTEN or (each.family == socket.AF_UNIX and each.laddr)
    }


def _place(address: Any) -> object:
    return getattr(address, "port", address)


def _runs(process: psutil.Process) -> bool:
    try:
        return process.status() not in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def _wait(
    condition: Callable[[], object], deadline: float = math.inf, seconds: float = math.inf
) -> bool:
    deadline = min(deadline, time.monotonic() + seconds)
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    return True
