"""What real sites add to SpamAssassin must leave `auto` exact, and most of the work native."""

import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from spamtune.config import Config, Scan
from spamtune.engine import config as native_config
from spamtune.engine.doubts import doubts
from spamtune.engine.languages import language_metadata
from spamtune.engine.message import Message
from spamtune.engine.settings import Settings
from spamtune.errors import Unknown
from spamtune.scan import native, reference
from spamtune.scan.plan import Job, ScanPlan
from spamtune.spamassassin import site
from spamtune.spamassassin.scanner import PerlScanner
from tests.support import odd_mail
from tests.support.differential import ask_in, assert_same_hits, configured, native_hits

pytestmark = pytest.mark.needs("spamassassin")

MODELS = Path("/usr/share/spamassassin/languages")
PLUGIN = """package Own;
use parent 'Mail::SpamAssassin::Plugin';
sub new { my $s = shift->SUPER::new(@_); $s->register_eval_rule($_) for qw(html twice); $s }
sub html { $_[1]{html} ? 1 : 0 }
sub twice { 2 * grep { /offer/ } @{ $_[1]->get_decoded_stripped_body_text_array } }
%s
1;
"""
RULES = r"""
loadplugin Own Own.pm
freemail_domains free.example
header REPLY eval:check_freemail_replyto()
header YAHOO eval:check_for_forged_yahoo_received_headers()
header HOTMAIL eval:check_for_no_hotmail_received_headers()
header RELAYED X-Spam-Relays-Untrusted =~ /ip=198/
header NAMED From:name =~ /Ann/
header NO_MAILER X-Mailer !~ /./
header __WHO From:addr =~ /^(?<WHO>\w+)@/
full GREETS /Dear %{WHO}/
body OFFER /offer/
tflags OFFER multiple
body QUOTES /<bob/
rawbody BOLD /<b>/
uri LINK /shop\.example/
mimeheader HTML Content-Type =~ /html/
meta BOTH OFFER > 1 && (YAHOO || LINK)
"""


def letter(number):
    pick = random.Random(number).choice
    server = pick(["Postfix", "Lotus Domino Release 9"])
    link = pick(['<a href="http://shop.example/€">x</a>', "http://shop.example/", "<b>no</b>"])
    return (
        f"Received: from pc ([198.51.100.7]) by mx.example ({server}) with ESMTP id {number}\n"
        f"From: {pick(['Ann', 'Bo'])} <ann@{pick(['yahoo.com', 'hotmail.com', 'x.com'])}>\n"
        f"{pick(['Reply-To: a@free.example', 'X-Mailer: M'])}\nSubject: letter {number}\n"
        f"Content-Type: text/{pick(['html', 'plain'])}; charset=utf-8\n\n"
        f"Dear {pick(['ann', 'all'])}, {'offer ' * pick(range(3))}{link} <bob@x.com> wrote\n"
    ).encode()


LETTERS = {f"{number:02}": letter(number) for number in range(40)}


class Site:
    def __init__(self, site_dir, rules_dir, state_dir, monkeypatch):
        self.site_dir, self.monkeypatch = site_dir, monkeypatch
        scan = Scan(rules_dir=rules_dir, jobs=1)
        self.config = Config(site_dir=site_dir, state_dir=state_dir, scan=scan)

    def prepare(self, rules="", perl=""):
        (self.site_dir / "Own.pm").write_text(PLUGIN % perl)
        (self.site_dir / "more.cf").write_text(rules + "\n")
        self.resolved = site.resolve(self.config, fresh=True)
        return native.native_share(self.config, self.resolved)

    def scan(self, letters=LETTERS):
        """The hits, which must be SpamAssassin's with no rule demoted. Notes what Perl is asked."""
        plan = ScanPlan(self.resolved.rules)
        job = Job(self.config, plan.rules, plan.names, False, self.resolved)
        expected = dict(reference.scan(job, [*letters], letters.get))
        log, ask = self.config.state_dir / "asked", PerlScanner.ask

        def noting(scanner, request, *fields):
            with log.open("a") as file:
                print(request, fields[1] if request == "examine" else "", file=file)
            return ask(scanner, request, *fields)

        self.monkeypatch.setattr(PerlScanner, "ask", noting)
        assert dict(native.scan(job, [*letters], letters.get)) == expected
        assert not native.demoted(self.config.state_dir, self.resolved)
        self.asked = [line.split() for line in log.read_text().splitlines()]
        return {name for result in expected.values() for name in result.hits}

    def times_asked(self, word):
        return sum(word in words for words in self.asked)


@pytest.fixture
def here(tmp_path, monkeypatch):
    with configured(RULES) as directories:
        yield Site(*directories, tmp_path, monkeypatch)


def test_spamassassin_runs_only_the_rules_that_a_message_left_unknown(here):
    here.prepare()
    assert here.scan() >= {"YAHOO", "HOTMAIL", "RELAYED", "BOTH", "QUOTES", "GREETS"}
    assert here.times_asked("scan") == native.SMALLEST_SAMPLE
    assert here.times_asked("YAHOO") == sum(b"yahoo" in one for one in LETTERS.values())
    assert here.times_asked("BOTH") == here.times_asked("BOLD") == 0


def test_a_plugins_header_rule_still_finds_the_body_and_its_value_reaches_metas(here):
    here.prepare("header IS_HTML eval:html()\nheader __TWO eval:twice()\nmeta TWO __TWO == 2")
    assert here.scan() >= {"IS_HTML", "TWO"}


def test_a_pattern_that_only_perl_runs_costs_no_parse(here):
    rules = "rawbody ODD /of\\Xer/\ntflags ODD multiple\nheader NOT Subject !~ /r\\X1/"
    assert here.prepare(rules).not_native.keys() == {"ODD", "NOT"}
    assert here.scan() >= {"ODD", "NOT"}
    assert here.times_asked("count") == 2 * len(LETTERS) and here.times_asked("ODD") == 0


def test_patterns_are_matched_against_spamassassins_reading_where_a_plugin_alters_mail(here):
    hook = "sub extract_metadata { $_[1]{msg}->put_metadata('X-Added', 'yes') }"
    share = here.prepare("header ADDED X-Added =~ /yes/\nuri WIDE /\\x{20ac}/", hook)
    assert share.reading_doubts and not share.doubts
    assert here.scan() >= {"ADDED", "WIDE", "HTML", "BOLD", "NAMED", "NO_MAILER", "GREETS", "BOTH"}
    assert here.times_asked("YAHOO") >= len(LETTERS) > 2 * here.times_asked("BOLD")
    assert here.times_asked("HTML") == here.times_asked("BOLD")


def test_the_headers_of_parts_are_matched_as_spamassassin_has_read_them(here):
    rules = r"""
    mimeheader FOLDED Content-Type:raw =~ /;\n\s/
    mimeheader DECODED Content-Disposition =~ /\xc3\xa9/
    mimeheader UNSET Content-Transfer-Encoding =~ /^none$/ [if-unset: none]
    mimeheader EMPTY X-Empty =~ /^\n/
    mimeheader SECOND Content-Type =~ /text/
    tflags SECOND range=2
    """
    here.prepare(rules, "sub extract_metadata { 0 }")
    seeded = random.Random(3)
    letters = {f"{number:03}": odd_mail.mime_mail(seeded) for number in range(200)}
    assert here.scan(letters) >= {"FOLDED", "DECODED", "UNSET", "EMPTY", "SECOND", "HTML"}
    assert here.times_asked("SECOND") >= len(letters) > 4 * here.times_asked("FOLDED")


@pytest.mark.parametrize(
    ("hook", "is_harmless"),
    [
        ("$_[0]{ready} = $_[1]{conf}{own_table} = 1", True),
        ("$_[1]{conf}{test_qrs}{OFFER} = qr/other/", False),
        ("$_[1]{conf}{body_part_scan_size} = 10", False),
    ],
)
def test_a_parsing_hook_is_a_doubt_only_if_it_changes_rules_or_settings(here, hook, is_harmless):
    rules = "header LISTED eval:html()\ntflags LISTED net"
    share = here.prepare(rules, f"sub finish_parsing_end {{ {hook}; 0 }}")
    assert (not share.doubts) == is_harmless and not share.not_native


@pytest.mark.parametrize(
    ("version", "runs", "reads"),
    [
        ("4.0.1", True, True),
        *((version, True, False) for version in ("4.0.3", "4.0.3-rc1")),
        *((version, False, False) for version in ("3.4.6", "4.0.0", "4.0.2", "4.0.30", "4.1.0")),
    ],
)
def test_the_engine_does_only_what_it_is_proven_to_do_on_a_version(version, runs, reads):
    with configured("body ANY /a/") as directories:
        resolved = native_config.resolve(*directories)
    found = doubts(replace(resolved, rules=replace(resolved.rules, version=version)))
    assert (not found.running, not any(found)) == (runs, reads)


LONG_LIST = "|".join(rf"shop{number * 7919}mail\.example" for number in range(2500))


def test_a_list_beyond_pcre2s_size_is_native():
    rules = f"header LISTED From =~ /\\b({LONG_LIST})>/i\nheader NOT From !~ /{LONG_LIST}/"
    hosts = ["SHOP0mail", "shop7919mail", f"shop{2499 * 7919}mail", "shop7918mail", "xshop0mail"]
    hits = assert_same_hits(rules, [f"From: <a@{host}.example>\n\nx\n" for host in hosts])
    assert ["LISTED" in one for one in hits] == [True, True, True, False, False]


def test_such_a_list_is_counted_by_spamassassin_and_only_where_it_matches():
    rules = f"body MANY /{LONG_LIST}/\ntflags MANY multiple"
    assert native_hits(rules, ["\nshop0mail.example\n", "\nnothing\n"]) == [{"MANY": None}, {}]


def babble(rng, ngrams):
    """Text that is somewhat like one language or several."""
    starts = [rng.randrange(len(ngrams) - 300) for _ in range(rng.randint(1, 2))]
    pieces = [
        p for at in starts for p in rng.choices(ngrams[at : at + 300], k=rng.choice([60, 900]))
    ]
    text = b"".join(pieces).replace(b"\0", b" ").decode(errors="ignore")
    return f"Subject: Re: Hi\n\n{text} ÉCOLE Été a@b.example http://x.example/y\n".encode()


@pytest.mark.parametrize(
    "config",
    ["ok_languages en de", "ok_languages ru lt\ntextcat_max_ngrams 150\ntextcat_optimal_ngrams 1"],
)
def test_languages_are_textcats(config, tmp_path):
    rng, ngrams = random.Random(config), MODELS.read_bytes().split(b"\n")
    letters = {f"{number:02}": babble(rng, ngrams) for number in range(40)}
    config += "\nbody FOREIGN eval:check_language()\nbody EIGHT eval:check_body_8bits()"
    with configured(config, ("TextCat",)) as (site_dir, rules_dir):
        shutil.copy(MODELS, rules_dir)
        perl = "[map '' . $mail->get_metadata($_), qw(X-Languages X-Languages-Length)]"
        expected = ask_in(site_dir, rules_dir, letters.values(), perl)
        here = Config(site_dir=site_dir, state_dir=tmp_path, scan=Scan(rules_dir=rules_dir))
        resolved = site.resolve(here)
        assert not native.native_share(here, resolved).not_native
        job = Job(here, resolved.rules, frozenset(["FOREIGN", "EIGHT"]), True, resolved)
        results = dict(native.scan(job, [*letters], letters.get))
        theirs = dict(reference.scan(job, [*letters], letters.get))
        assert not native.disagreements(job, results, theirs)
        assert not native.demoted(tmp_path, resolved)
    assert 0 < sum("FOREIGN" in one.hits for one in results.values()) < len(letters)
    settings, known = Settings.of(resolved.directives, resolved.plugins), 0
    for data, answer in zip(letters.values(), expected, strict=True):
        try:
            found = language_metadata(Message(data, settings))
        except Unknown:
            continue
        assert [value.decode() for value in found.values()] == answer
        known += 1
    assert known > 0.8 * len(letters)


def test_without_spamassassin_rules_that_need_its_tables_are_unknown_and_no_mail_is_lost(tmp_path):
    links = "".join(f"uri LINK_{number} /shop/\n" for number in range(60))
    with configured(RULES.replace("loadplugin Own Own.pm", links)) as (site_dir, rules_dir):
        resolved = native_config.resolve(site_dir, rules_dir)
    config = Config(state_dir=tmp_path, scan=Scan(engine="native", jobs=1))
    job = Job(config, resolved.rules, frozenset(resolved.rules.rules), False, resolved)
    results = dict(native.scan(job, [*LETTERS], LETTERS.get)).values()
    assert all({"LINK_0", "REPLY"} <= one.unknown and "OFFER" not in one.unknown for one in results)
    assert any(one.hits.get("OFFER") == 2 for one in results)
