"""Tell systemd how the service is doing, as sd_notify(3) describes. Silent without systemd."""

import os
import socket
import time
from contextlib import suppress

VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")
_PINGS_A_PERIOD = 3


def notify(*assignments: str) -> None:
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel, suppress(OSError):
        channel.settimeout(1)
        channel.sendto(
            "\n".join(assignments).encode(errors="replace"),
            "\0" + address[1:] if address.startswith("@") else address,
        )


def notify_reloading() -> None:
    notify("RELOADING=1", f"MONOTONIC_USEC={time.monotonic_ns() // 1000}")


def seconds_between_pings() -> float:
    """Infinite unless systemd's watchdog is set on this process."""
    period = os.environ.get("WATCHDOG_USEC", "")
    is_ours = os.environ.get("WATCHDOG_PID", str(os.getpid())) == str(os.getpid())
    if period.isdecimal() and int(period) and is_ours:
        return int(period) / 1e6 / _PINGS_A_PERIOD
    return float("inf")
