import json
import subprocess
import sys

import pytest

from tests.support.small_site import small_site


@pytest.fixture
def site():
    with small_site() as made:
        yield made


@pytest.fixture
def root(site):
    """A Debian host with spamd, in a directory that other accounts can enter."""
    files = {
        "etc/passwd": "root:x:0:0::/root:/bin/sh\namavis:x:120:120::/var/lib/amavis:/bin/false\n",
        "etc/group": "root:x:0:\namavis:x:120:\n",
        "etc/default/spamd": 'OPTIONS="--create-prefs"\n',
        "etc/spamassassin/local.cf": "required_score 5\n",
    }
    for name, text in files.items():
        (site.root / "host" / name).parent.mkdir(parents=True, exist_ok=True)
        (site.root / "host" / name).write_text(text)
    return site.root / "host"


@pytest.fixture
def init(root):
    """Run `init` on that host. Returns its JSON, or its complaint."""

    def run(*arguments, status=0):
        line = [sys.executable, "-m", "spamtune", "init", "--json", "--root", root, *arguments]
        result = subprocess.run(
            line, capture_output=True, text=True, stdin=subprocess.DEVNULL, umask=0o077
        )
        assert result.returncode == status and "Traceback" not in result.stderr, result.stderr
        return result.stderr if status else json.loads(result.stdout)

    return run
