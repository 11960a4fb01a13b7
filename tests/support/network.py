"""Run network rules in the engine and in the real SpamAssassin, against one loopback server."""

import os
import re
import subprocess

from spamtune.engine import config
from spamtune.engine.network.checker import NetworkChecker
from spamtune.engine.network.client import DnsClient, RateLimit, site_resolver
from spamtune.engine.settings import Settings
from tests.support.differential import configured
from tests.support.dns import HOST, dns_server
from tests.support.tables import with_tables

PLUGINS = ("AskDNS", "URIDNSBL")
_REPORTING = "report_safe 0\nclear_headers\nadd_header all Hits _HEADER(X-Number)_ _TESTS_\n"
_SEPARATOR = b"From nobody Tue Mar  4 10:00:00 2025\nX-Number: %d\n"


def network_hits(rules, messages, server, timeout=2):
    """For each message, True for each rule that hits and None for each that is unknown."""
    with configured(server.spamassassin_config + rules, PLUGINS) as directories:
        resolved = config.resolve(*directories)
    settings = with_tables(Settings.of(resolved.directives, resolved.plugins))
    with DnsClient(site_resolver(settings, timeout), RateLimit(1000), settings) as client:
        results = map(NetworkChecker(resolved.rules, settings, client).check, messages)
        return [{n: hit for n, hit in one.items() if hit is not False} for one in results]


def _spamassassin_hits(rules, messages, server):
    with configured(server.spamassassin_config + _REPORTING + rules, PLUGINS) as (site, rules_dir):
        numbered = (_SEPARATOR % number + text + b"\n" for number, text in enumerate(messages))
        (site / "mail").write_bytes(b"".join(numbered))
        command = [
            "spamassassin",
            "-x",
            "--cf=use_bayes 0",
            "-C",
            rules_dir,
            f"--siteconfigpath={site}",
        ]
        command += ["-p", os.devnull, "--mbox", site / "mail"]
        # Whatever makes a resolver of its own must find the same server.
        resolver = {"RES_NAMESERVERS": HOST, "RES_OPTIONS": f"port:{server.port}"}
        environment = os.environ | resolver | {"HOME": str(site)}
        output = subprocess.run(command, env=environment, capture_output=True, check=True).stdout
    fields = re.findall(r"(?m)^X-Spam-Hits:(.*(?:\n\t.*)*)", output.decode("latin-1"))
    fields.sort(key=lambda field: int(field.split()[0]))  # it takes a mailbox in any order
    return [dict.fromkeys(re.findall(r"[A-Z][A-Z\d_]+", field), True) for field in fields]


def assert_same_network_hits(rules, messages, zone, never=()):
    """Every rule must be known, agree, and both hit and miss (or, if in `never`, only miss)."""
    names = re.findall(r"(?m)^\s*(?:header|body|full|askdns) +(\w+)", rules)
    with dns_server(zone) as server:
        expected = _spamassassin_hits(rules, messages, server)
        found = network_hits(rules, messages, server)
    for message, ours, theirs in zip(messages, found, expected, strict=True):
        assert ours == theirs, f"native {ours}, SpamAssassin {theirs}, on {message!r}"
    for name in names:
        count = sum(name in hits for hits in expected)
        assert count == 0 if name in never else 0 < count < len(messages), f"{name}: {count} hits"
