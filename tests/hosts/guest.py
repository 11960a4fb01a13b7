"""A booted Debian guest: systemd in a container, on a throwaway overlay, with only a loopback."""

import ctypes
import os
import shlex
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.hosts.images import CACHE, ENVIRONMENT, HOST_NAME, make_overlay

PATIENCE = 900  # seconds; only a failing test waits this long
OUTSIDE = "198.18.0.0/15"  # set aside for testing networks; here it is on the loopback
_CLONE_NEWNET = 0x40000000
_FILES = {
    "hostname": f"{HOST_NAME}\n",
    "hosts": f"127.0.0.1 localhost\n::1 localhost\n127.0.1.1 {HOST_NAME} mx\n",
    "resolv.conf": "nameserver 127.0.0.1\n",
    # Every name is unknown at once, but for those that a test lists in /etc/dns.d.
    "systemd/system/dns.service": (
        "[Service]\nExecStart=/usr/sbin/dnsmasq --keep-in-foreground --no-resolv --bind-interfaces"
        " --listen-address=127.0.0.1 --address=/#/ --dns-forward-max=1000 --conf-dir=/etc/dns.d\n"
        f"ExecStartPre=/bin/ip route replace local {OUTSIDE} dev lo\n"
    ),
    "systemd/system/multi-user.target.d/dns.conf": "[Unit]\nWants=dns.service\n",
    "dns.d/records": "",
    "systemd/journald.conf.d/all.conf": "[Journal]\nRateLimitBurst=0\n",
    "systemd/system.conf.d/slow.conf": f"[Manager]\nDefaultTimeoutStartSec={PATIENCE}\n",
}
# The overlay is mounted in a namespace of its own, so it goes when the guest does.
_BOOT = """
options=$1 root=$2 groups=$3
shift 3
for group in $groups; do echo $$ > "$group/cgroup.procs"; done
mount -t overlay overlay -o "$options,volatile" "$root"
mount -t tmpfs tmpfs /run
exec systemd-nspawn --directory="$root" --machine=guest "$@" --boot --quiet \
    --private-network --register=no --keep-unit --resolv-conf=off --link-journal=no \
    --timezone=off --console=read-only systemd.show_status=no
"""


class Guest:
    """`with Guest(image) as guest:` boots it. Leaving the block ends it and erases its changes.

    It sees each of the `shared` directories at the same path, and cannot write to them.
    """

    def __init__(self, image, shared=()):
        self.image = image
        self.shared = shared
        self.pid = None  # of its systemd
        self._nspawn = None

    def __enter__(self):
        layers = self.image.layers()
        self._scratch = Path(tempfile.mkdtemp(prefix="guest-", dir=CACHE))
        self._overlay = make_overlay(self._scratch, layers)
        for name, text in _FILES.items():
            path = self._scratch / "upper/etc" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        try:
            self._boot()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self._stop(signal.SIGKILL)
        shutil.rmtree(self._scratch)

    def reboot(self):
        self._stop(signal.SIGRTMIN + 4)  # systemd's orderly power-off
        shutil.rmtree(self._scratch / "work/work")  # marks an overlay that was never synced
        self._boot()

    def run(self, script, *, status=0, stdin=b""):
        """Run shell commands as root, up to the first that fails. Returns all that they print."""
        result = self.attempt(script, stdin=stdin)
        assert "Traceback" not in result.stdout, f"{script}\n{result.stdout}"
        assert status in (None, result.returncode), (
            f"status {result.returncode} from {script}\n{result.stdout}"
        )
        return result.stdout

    def attempt(self, script, *, stdin=b""):
        result = subprocess.run(
            ["nsenter", "--all", f"--target={self.pid}", "bash", "-ec", f"cd\n{script}"],
            env=ENVIRONMENT,
            input=stdin.encode() if isinstance(stdin, str) else stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=PATIENCE,
            umask=0o022,
        )
        result.stdout = result.stdout.decode(errors="replace")
        return result

    def write(self, path, data, *, append=False):
        folder, path = shlex.quote(os.path.dirname(path)), shlex.quote(str(path))
        self.run(f"mkdir -p {folder}; cat {'>>' if append else '>'} {path}", stdin=data)

    def read(self, path):
        return self.run(f"cat {shlex.quote(str(path))}")

    def connect(self, port, source="127.0.0.1"):
        """A connection to the guest's loopback. `source` may be in the OUTSIDE network."""

        def inside():  # only this thread changes its network
            with open(f"/proc/{self.pid}/ns/net") as network:
                if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), _CLONE_NEWNET):
                    raise RuntimeError(f"setns: {os.strerror(ctypes.get_errno())}")
            return socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(inside).result()

    def listens(self, port):
        try:
            self.connect(port).close()
        except ConnectionError:
            return False
        return True

    def wait_for(self, what, condition, seconds=PATIENCE):
        """Returns the first true value of `condition()`."""
        deadline, pause = time.monotonic() + seconds, 0.1
        while not (value := condition()):
            assert time.monotonic() < deadline, f"gave up waiting for {what}\n{self.journal()}"
            time.sleep(pause)
            pause = min(pause * 1.5, 3)
        return value

    def journal(self, options=""):
        """Its last lines, less the tests' own IMAP sessions."""
        script = f"journalctl --quiet {options} | grep -v ' imap[-(]' | tail -n 60"
        return self.attempt(script).stdout if self.pid else ""

    def _boot(self):
        self._groups = [parent / self._scratch.name for parent in _own_cgroups()]
        for group in self._groups:
            group.mkdir()
        line = ["setpriv", "--pdeathsig=TERM", "unshare", "--mount", "sh", "-ec", _BOOT, "-"]
        line += [self._overlay, self._scratch / "root", " ".join(map(str, self._groups))]
        line += [f"--hostname={HOST_NAME}", *(f"--bind-ro={path}" for path in self.shared)]
        with (self._scratch / "console").open("w") as console:
            self._nspawn = subprocess.Popen(
                line,
                env=ENVIRONMENT | {"SYSTEMD_NSPAWN_UNIFIED_HIERARCHY": "1"},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        self.pid = self.wait_for("the guest's systemd", self._find_systemd)
        state = "systemctl is-system-running --wait"
        self.wait_for("the boot", lambda: self.attempt(state).stdout in ("running\n", "degraded\n"))

    def _find_systemd(self):
        assert self._nspawn.poll() is None, (self._scratch / "console").read_text()
        pid = self._nspawn.pid
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            if os.path.exists(f"/proc/{child}/root/run/systemd/private") and _is_first(child):
                return int(child)
        return None

    def _stop(self, how):
        if not self._nspawn:
            return
        if self._nspawn.poll() is None:
            os.kill(self.pid or self._nspawn.pid, how if self.pid else signal.SIGTERM)
        self._nspawn.wait(PATIENCE)
        self._nspawn = self.pid = None
        for group in self._groups:
            for directory, _, _ in os.walk(group, topdown=False):
                os.rmdir(directory)


def _is_first(pid):
    """Whether it is process 1 in a namespace below ours."""
    try:
        status = Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False
    return status.partition("NSpid:")[2].splitlines()[0].split()[1:][-1:] == ["1"]


def _own_cgroups():
    """Where this process is in the hierarchies that systemd uses, on either layout."""
    top = Path("/sys/fs/cgroup")
    mounts = {"": top / "unified" if (top / "unified").exists() else top}
    mounts["name=systemd"] = top / "systemd"
    rows = (row.split(":", 2) for row in Path("/proc/self/cgroup").read_text().splitlines())
    return [mounts[kind] / path.lstrip("/") for _, kind, path in rows if kind in mounts]
