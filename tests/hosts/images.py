"""Debian images for guests: a base for each release, and layers of packages on top of it.

An image is built when it is first wanted and kept under a name made from its recipe.
"""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

CACHE = Path(os.environ.get("SPAMTUNE_GUESTS", "/var/cache/spamtune-guests"))
MIRROR = os.environ.get("SPAMTUNE_MIRROR", "http://deb.debian.org/debian")
DOMAIN = "example.org"
HOST_NAME = f"mx.{DOMAIN}"

_BASE_PACKAGES = (
    "systemd systemd-sysv dbus sudo procps iproute2 netbase dnsmasq-base eatmydata "
    "python3 python3-venv"
)
_DPKG_OPTIONS = (
    "force-unsafe-io",
    "path-exclude=/usr/share/doc/*",
    "path-include=/usr/share/doc/spamtune/*",
    "path-exclude=/usr/share/locale/*",
    "path-exclude=/usr/share/man/*",
    "path-include=/usr/share/man/man[1-9]/",
    "path-include=/usr/share/man/*/spamtune*",
)
_ANSWERS = f"""\
postfix postfix/main_mailer_type select Internet Site
postfix postfix/mailname string {DOMAIN}
exim4-config exim4/dc_eximconfig_configtype select internet site; mail is sent and received \
directly using SMTP
exim4-config exim4/dc_other_hostnames string {DOMAIN}
"""
# Runs in namespaces of its own, so no mount or process outlives it.
_IN_CHROOT = """
mount -t overlay overlay -o "$1" "$2"
mount -t proc proc "$2/proc"
mount --rbind /dev "$2/dev"
mount --bind "$3" "$2/var/cache/apt/archives"
cp /etc/resolv.conf /etc/hosts "$2/etc/"
hostname {host}
echo '127.0.1.1 {host} mx' >> "$2/etc/hosts"
printf '#!/bin/sh\\nexit 101\\n' > "$2/usr/sbin/policy-rc.d"
chmod +x "$2/usr/sbin/policy-rc.d"
chroot "$2" eatmydata sh -ec "$4"
rm "$2/usr/sbin/policy-rc.d"
"""
ENVIRONMENT = {
    "PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    "LANG": "C.UTF-8",
    "DEBIAN_FRONTEND": "noninteractive",
}


@dataclass(frozen=True)
class Image:
    release: str
    steps: tuple[str, ...] = ()  # shell scripts; each makes a layer

    def then(self, script):
        """This image after `script`, which runs as root with the mirror in reach."""
        return Image(self.release, (*self.steps, script))

    def having(self, *packages):
        return self.then(
            f"echo {shlex.quote(_ANSWERS)} | debconf-set-selections\n"
            f"apt-get install -y -qq --no-install-recommends {shlex.join(packages)}"
        )

    def layers(self):
        """The directories to overlay, topmost first. Builds those that are missing."""
        below = Image(self.release, self.steps[:-1]).layers() if self.steps else []
        recipe = repr((self, _BASE_PACKAGES, _DPKG_OPTIONS)).encode()
        path = CACHE / f"{self.release}-{hashlib.sha256(recipe).hexdigest()[:12]}"
        if not path.exists():
            packages = CACHE / "packages" / self.release
            (packages / "partial").mkdir(parents=True, exist_ok=True)
            with (packages / "building").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if not path.exists():
                    self._build(path, below, packages)
        return [path, *below]

    def _build(self, path, below, packages):
        scratch = path.with_suffix(".building")
        shutil.rmtree(scratch, ignore_errors=True)
        options = make_overlay(scratch, below)
        if self.steps:
            line = ["unshare", "--mount", "--uts", "--pid", "--fork", "--kill-child", "sh", "-ec"]
            line += [_IN_CHROOT.format(host=HOST_NAME), "-", options, scratch / "root", packages]
            line += [self.steps[-1]]
        else:
            line = ["unshare", "--mount", "eatmydata", "mmdebstrap", "--variant=apt"]
            line += [f"--include={_BASE_PACKAGES}", "--skip=cleanup/apt/lists"]
            line += [f"--dpkgopt={option}" for option in _DPKG_OPTIONS]
            line += ['--aptopt=Acquire::Languages "none"', '--aptopt=Acquire::Retries "5"']
            line += [self.release, scratch / "upper", f"deb {MIRROR} {self.release} main"]
        result = subprocess.run(
            line,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert result.returncode == 0, f"cannot build {self}:\n{result.stdout[-4000:]}"
        (scratch / "upper").rename(path)
        shutil.rmtree(scratch)


def make_overlay(directory, layers):
    """Make the directories of a writable overlay. Returns the options to mount it with."""
    for name in ("upper", "work", "root"):
        (directory / name).mkdir(parents=True)
        (directory / name).chmod(0o755)
    lower = ":".join(map(str, layers))
    return f"lowerdir={lower},upperdir={directory}/upper,workdir={directory}/work"


_MAIL = ("spamassassin", "spamc", "dovecot-imapd", "dovecot-lmtpd", "dovecot-sieve")
DEBIAN_12 = Image("bookworm").having(*_MAIL)
DEBIAN_13 = Image("trixie").having(*_MAIL)
