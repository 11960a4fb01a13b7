"""Run the same rules and mail through the native engine and the real SpamAssassin."""

import atexit
import functools
import json
import subprocess
import tempfile
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

from spamtune.engine import config
from spamtune.engine.cache import filters_for
from spamtune.engine.program import Program
from spamtune.engine.scanner import Scanner
from spamtune.engine.settings import Settings
from tests.support.tables import with_tables

PLUGINS = (
    *("Check", "Bayes", "BodyEval", "DKIM", "DNSEval", "FreeMail", "HTMLEval", "HTTPSMismatch"),
    *("HeaderEval", "ImageInfo", "MIMEEval", "MIMEHeader", "RelayEval", "ReplaceTags", "SPF"),
    *("URIDetail", "URIEval", "VBounce", "WLBLEval", "WelcomeListSubject"),
)
_BASICS = b"util_rb_tld com net org info biz edu gov io de uk ru example\nutil_rb_2tld co.uk\n"
_BASICS += b"bayes_stopword_en (?:the|and)\n"
_HITS = "[split /,/, join ',', $status->get_names_of_tests_hit, $status->get_names_of_subtests_hit]"


def _octets(text):
    return text.encode() if isinstance(text, str) else text


@contextmanager
def configured(rules, plugins=()):
    """Yield (site_dir, rules_dir) holding only `rules`, a few TLDs, PLUGINS and `plugins`."""
    with tempfile.TemporaryDirectory() as folder:
        site_dir, rules_dir = Path(folder, "site"), Path(folder, "rules")
        site_dir.mkdir()
        rules_dir.mkdir()
        loads = (f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in PLUGINS + plugins)
        (site_dir / "init.pre").write_text("".join(loads))
        (rules_dir / "10_basics.cf").write_bytes(_BASICS)
        (site_dir / "local.cf").write_bytes(_octets(rules) + b"\n")
        yield site_dir, rules_dir


@functools.cache
def _oracle():
    command = ["perl", Path(__file__).with_name("oracle.pl"), *PLUGINS]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    atexit.register(process.communicate)
    return process


def ask_in(site_dir, rules_dir, messages, perl):
    """The value of Perl code over `$status` and `$mail` after each message is scanned.

    It comes back through JSON, so bytes arrive as Latin-1 text.
    """
    texts = [_octets(message).decode("latin-1") for message in messages]
    request = {"site_dir": site_dir, "rules_dir": rules_dir, "messages": texts, "perl": perl}
    print(json.dumps(request, default=str), file=_oracle().stdin, flush=True)
    answers = json.loads(_oracle().stdout.readline())
    assert answers is not None, "SpamAssassin failed"
    return answers


def ask(rules, messages, perl, plugins=()):
    with configured(rules, plugins) as directories:
        return ask_in(*directories, messages, perl)


def spamassassin_hits_in(site_dir, rules_dir, messages):
    """For each message, the count of each rule and sub-rule that hits in score set 0."""
    answers = ask_in(site_dir, rules_dir, messages, _HITS)
    return [dict(Counter(filter(None, names))) for names in answers]


def spamassassin_hits(rules, messages, plugins=()):
    with configured(rules, plugins) as directories:
        return spamassassin_hits_in(*directories, messages)


def native_hits_in(site_dir, rules_dir, messages):
    """As `spamassassin_hits_in`, with None for a rule that is unknown."""
    resolved = config.resolve(site_dir, rules_dir)
    rules, settings = (
        resolved.rules,
        with_tables(Settings.of(resolved.directives, resolved.plugins)),
    )
    names = [name for name, rule in rules.rules.items() if rule.scores[0]]
    program = Program(rules, settings, names)
    with tempfile.TemporaryDirectory() as state_dir:
        filters = filters_for(program, Path(state_dir), 10**6 if len(names) < 500 else 1)
    scanner = Scanner(program, filters)
    scanner.begin_with([*map(_octets, messages)])
    findings = [scanner.examine(_octets(message)) for message in messages]
    return [{**one.hits, **dict.fromkeys(one.unknown)} for one in scanner.conclude(findings)]


def native_hits(rules, messages, plugins=()):
    with configured(rules, plugins) as directories:
        return native_hits_in(*directories, messages)


def assert_same_hits(rules, messages, plugins=()):
    """Check that the engine knows every rule and agrees on every message. Return the hits."""
    with configured(rules, plugins) as directories:
        expected = spamassassin_hits_in(*directories, messages)
        found = native_hits_in(*directories, messages)
    for message, ours, theirs in zip(messages, found, expected, strict=True):
        differences = {
            name: {"native": ours.get(name, 0), "SpamAssassin": theirs.get(name, 0)}
            for name in sorted(ours.keys() | theirs.keys())
            if ours.get(name, 0) != theirs.get(name, 0)
        }
        assert not differences, f"{differences} on {message!r:.2000}"
    return expected
