"""A private Dovecot on loopback that stores mail as sdbox, and a relay that drops connections."""

import grp
import os
import pwd
import select
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from imapclient import IMAPClient

PASSWORD, MASTER_PASSWORD = 'pass "wörd"', "master-secret"
CONFIG = """
base_dir = {root}/run
state_dir = {root}/state
log_path = {root}/log
protocols = imap
listen = 127.0.0.1
ssl_cert = <{root}/cert.pem
ssl_key = <{root}/key.pem
auth_failure_delay = 0
default_internal_user = {user}
default_internal_group = {group}
default_login_user = {user}
first_valid_uid = 1
first_valid_gid = 1
mail_location = sdbox:~/dbox
mail_fsync = never
passdb {{
  driver = passwd-file
  args = {root}/masters
  master = yes
}}
passdb {{
  driver = passwd-file
  args = {root}/users
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={root}/mail/%u allow_all_users=yes
}}
namespace inbox {{
  inbox = yes
  separator = /
  mailbox Sothach {{
    special_use = \\Junk
    auto = create
  }}
  mailbox Bruscar {{
    special_use = \\Trash
    auto = create
  }}
  mailbox Uile {{
    special_use = \\All
    auto = create
  }}
  mailbox Seolta {{
    special_use = \\Sent
    auto = create
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


class Dovecot:
    def __init__(self, root):
        self.root, self.ca_file = root, root / "cert.pem"
        with (
            socket.create_server(("127.0.0.1", 0)) as a,
            socket.create_server(("127.0.0.1", 0)) as b,
        ):
            self.port, self.tls_port = a.getsockname()[1], b.getsockname()[1]

    @contextmanager
    def as_user(self, user):
        with IMAPClient("127.0.0.1", self.port, ssl=False, timeout=60) as client:
            client.plain_login(user, PASSWORD)
            yield client

    def admin(self, *arguments):
        subprocess.run(["doveadm", "-c", self.root / "dovecot.conf", *arguments], check=True)


@contextmanager
def running_dovecot(users):
    account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        root.chmod(0o755)
        server = Dovecot(root)
        (root / "mail").mkdir()
        os.chown(root / "mail", account.pw_uid, account.pw_gid)
        (root / "users").write_text("".join(f"{user}:{{PLAIN}}{PASSWORD}\n" for user in users))
        (root / "masters").write_text(f"boss:{{PLAIN}}{MASTER_PASSWORD}\n")
        names = {"user": account.pw_name, "group": grp.getgrgid(account.pw_gid).gr_name}
        (root / "dovecot.conf").write_text(CONFIG.format(**vars(server), **names))
        request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
        request += " -addext subjectAltName=DNS:localhost -keyout key.pem -out cert.pem"
        subprocess.run(["openssl", *request.split()], cwd=root, check=True, capture_output=True)
        with subprocess.Popen(["dovecot", "-F", "-c", root / "dovecot.conf"]) as process:
            try:
                while not _is_listening(server.port):
                    assert process.poll() is None, "Dovecot did not start"
                    time.sleep(0.05)
                yield server
            finally:
                process.terminate()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Relay:
    """Passes one connection at a time. `cuts` holds how many bytes of answers each may carry."""

    def __init__(self, port):
        self.cuts, self.requests = [], b""
        self._goal = port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _serve(self):
        with suppress(OSError):
            while True:
                near = self._listener.accept()[0]
                with near, socket.create_connection(("127.0.0.1", self._goal)) as far:
                    self._carry(near, far, self.cuts.pop(0) if self.cuts else 1 << 30)

    def _carry(self, near, far, allowed):
        with suppress(OSError):
            while allowed > 0:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(65536)):
                    return
                if ready is near:
                    self.requests += data
                    far.sendall(data)
                else:
                    near.sendall(data[:allowed])
                    allowed -= len(data)
