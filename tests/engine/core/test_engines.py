"""`--engine auto` and `--engine native`, through the command and through their interface."""

import json
import os
import re
from collections import Counter
from dataclasses import replace

import pytest

from spamtune.config import Config, Scan
from spamtune.engine import cache
from spamtune.engine import config as native_config
from spamtune.engine.program import Program
from spamtune.engine.release import FOLLOWED_VERSION
from spamtune.engine.settings import Settings
from spamtune.model import Failed, Rule, RuleSet
from spamtune.scan import native
from spamtune.scan.native import FILE_NAME, TOKENS, TrackRecord, demote, demoted
from spamtune.scan.plan import Job
from spamtune.spamassassin import site
from tests.support.differential import configured

needs_spamassassin = pytest.mark.needs("spamassassin")

RULES = r"""
body OFFER /\boffer\b/
body __WORD /\bword\d+/
tflags __WORD multiple
header NUMBERED Subject =~ /[05]$/
meta BOTH OFFER && __WORD > 1
"""
PLUGIN = r"""
package Own;
use parent 'Mail::SpamAssassin::Plugin';
sub new { my $self = shift->SUPER::new(@_); $self->register_eval_rule('is_odd'); $self }
sub is_odd { $_[1]->get('Subject') =~ /[13579]$/ ? 1 : 0 }
MORE
1;
"""
# Notes each message that SpamAssassin scans.
NOTING = r"""
my $check = \&Mail::SpamAssassin::check;
no warnings 'redefine';
*Mail::SpamAssassin::check = sub {
  open my $log, '>>', 'SCANS';
  print {$log} $_[1]->get_header('Subject');
  goto &$check;
};
"""
# Stands for another version of SpamAssassin, which writes the Subject in capitals.
SHOUTING = r"""
my $get = \&Mail::SpamAssassin::PerMsgStatus::_get;
no warnings 'redefine';
*Mail::SpamAssassin::PerMsgStatus::_get = sub {
  [ map { $_[1] eq 'Subject' ? uc : $_ } @{ $get->(@_) } ];
};
"""


def letter(number, more=""):
    words = " ".join(f"word{n}" for n in range(number % 4))
    body = f"{'offer' if number % 3 else 'notes'} {words} {more}"
    return f"From: a@x.com\nSubject: letter {number}\nMessage-ID: <{number}@x.com>\n\n{body}\n"


class Site:
    def __init__(self, spamtune, tmp_path, site_dir, rules_dir):
        self.run, self.root, self.site_dir, self.rules_dir = spamtune, tmp_path, site_dir, rules_dir
        (tmp_path / "ham").mkdir()
        self.deliver(range(30))

    def deliver(self, numbers, more=""):
        for number in numbers:
            (self.root / "ham" / f"m{number}").write_text(letter(number, more))

    def add(self, rules):
        with (self.site_dir / "local.cf").open("a") as file:
            print(rules, file=file)

    def load_plugin(self, more=""):
        (self.site_dir / "Own.pm").write_text(PLUGIN.replace("MORE", more))
        self.add("loadplugin Own Own.pm")

    def scan(self, engine, **options):
        """The hits in the log, by the number of the letter."""
        log = self.root / "ham.log"
        where = ["--site-dir", self.site_dir, "--rules", self.rules_dir, "--ham", self.root / "ham"]
        if engine == "spamassassin":
            where += ["--state-dir", self.root / "reference"]
        self.result = self.run("scan", "--engine", engine, *where, "--ham-log", log, **options)
        lines = re.findall(r"(?m)^[.Y] .*/m(\d+) (\S*) ", log.read_text())
        return {int(number): set(hits.split(",")) - {""} for number, hits in lines}

    def config(self, engine="native", **settings):
        scan = Scan(engine=engine, rules_dir=self.rules_dir, **settings)
        return Config(site_dir=self.site_dir, state_dir=self.root / "state", scan=scan)


@pytest.fixture
def here(spamtune, tmp_path):
    with configured(RULES) as directories:
        yield Site(spamtune, tmp_path, *directories)


def run_job(config, resolved, messages, tokens=False):
    job = Job(config, resolved.rules, frozenset(resolved.rules.rules), tokens, resolved)
    return dict(native.scan(job, list(messages), lambda key: messages[key].encode()))


@needs_spamassassin
def test_every_engine_gives_the_same_log(here):
    expected = here.scan("spamassassin")
    assert expected[10] == {"OFFER", "__WORD(2)", "NUMBERED", "BOTH"}
    assert here.scan("auto") == here.scan("native") == expected
    assert not (here.root / "state" / FILE_NAME).exists()


def test_rules_alone_are_enough_without_spamassassin(here):
    here.add("body NEW eval:from_a_later_release()")
    (here.site_dir / "local.cf").rename(here.rules_dir / "50_rules.cf")
    (here.site_dir / "init.pre").unlink()
    here.site_dir.rmdir()
    hits = here.scan("auto", env=os.environ | {"PATH": str(here.root)})
    assert len(hits) == 30 and hits[10] == {"OFFER", "__WORD(2)", "NUMBERED", "BOTH"}


@needs_spamassassin
def test_a_rule_that_is_not_native_is_handed_over(here):
    here.load_plugin()
    here.add("header __ODD eval:is_odd()\nmeta ODD_OFFER __ODD && OFFER")
    hits = here.scan("auto")
    assert hits == here.scan("spamassassin") and "ODD_OFFER" in hits[7]
    config = here.config("auto")
    coverage = native.native_share(config, site.resolve(config))
    assert coverage == native.NativeShare(5, {"__ODD": "the engine has no is_odd()"}, [], [])


@needs_spamassassin
def test_only_the_messages_with_an_unknown_are_handed_over(here):
    here.load_plugin(NOTING.replace("SCANS", str(here.root / "scans")))
    here.add("body SLOW /(a+)+ ?$/")
    here.deliver([40], more="a" * 60 + "!a")
    hits = here.scan("auto")
    assert [number for number in hits if "SLOW" in hits[number]] == [40]
    scanned = set(re.findall(r"letter (\d+)", (here.root / "scans").read_text()))
    assert "40" in scanned and len(scanned - {"40"}) <= native.SMALLEST_SAMPLE


@needs_spamassassin
def test_small_scans_share_a_sample_while_the_rules_stay_the_same(here):
    scans = here.root / "scans"
    (here.root / "state").mkdir(mode=0o700)
    here.load_plugin(NOTING.replace("SCANS", str(scans)))

    def is_sampled(messages):
        scans.write_text("")
        letters = {str(number): letter(number) for number in range(messages)}
        config = here.config("auto")
        assert len(run_job(config, site.resolve(config), letters)) == messages
        return "letter" in scans.read_text()

    assert is_sampled(20) and is_sampled(1600)  # 3 agreements are too few, 3 + 7 enough
    assert [is_sampled(messages) for messages in (200, 200, 20, 20)] == [False, False, True, False]
    here.add("body OFFER /offers/")
    assert is_sampled(20)


@pytest.mark.parametrize("version", [FOLLOWED_VERSION, "4.0.2"])
def test_another_version_or_a_disagreement_allows_no_scan_without_a_sample(here, version):
    resolved = native_config.resolve(here.site_dir, here.rules_dir)
    rules = replace(resolved.rules, version=version)
    job = Job(here.config("auto"), rules, frozenset(["OFFER"]), False, resolved)
    job.config.state_dir.mkdir(mode=0o700, exist_ok=True)
    TrackRecord(job).note_agreement(100)
    assert TrackRecord(job).excuses(20) == (version == FOLLOWED_VERSION)
    assert not TrackRecord(replace(job, tokens=True)).excuses(20)
    TrackRecord(job).note_disagreement()
    assert not TrackRecord(job).excuses(20)


@needs_spamassassin
def test_a_rule_that_disagrees_is_demoted_for_good_and_for_cached_mail(here):
    here.load_plugin(SHOUTING)
    here.add("header QUIET Subject =~ /^letter (?:1|1\\d\\d)$/\nmeta ABOVE QUIET")
    (here.root / "ham" / "m0").unlink()
    assert "QUIET" in here.scan("auto")[1]  # no sampled letter shows the difference

    here.deliver(range(100, 130))
    hits = here.scan("auto")
    assert "disagreed" in here.result.stderr and len(hits) == 59
    assert not any({"QUIET", "ABOVE"} & one for one in hits.values())
    assert json.loads((here.root / "state" / FILE_NAME).read_text()).keys() == {"QUIET"}

    here.deliver(range(130, 150))
    assert here.scan("auto") == here.scan("spamassassin")
    config = here.config("auto")
    assert native.native_share(config, site.resolve(config)).not_native.keys() == {"QUIET"}
    here.add("header QUIET Subject =~ /^x/")
    assert native.native_share(config, site.resolve(config)).not_native == {}


@needs_spamassassin
def test_auto_is_exact_on_an_unproven_version_even_where_no_sample_shows_a_difference(here):
    here.load_plugin(SHOUTING + "*Mail::SpamAssassin::Version = sub { '4.0.0' };")
    here.add("header QUIET Subject =~ /^letter 1$/")
    (here.root / "ham" / "m0").unlink()
    hits = here.scan("auto")
    assert "not proven on SpamAssassin 4.0.0" in here.result.stderr
    assert hits == here.scan("spamassassin") and "QUIET" not in hits[1]


@needs_spamassassin
def test_a_plugin_that_may_change_mail_leaves_the_reading_to_spamassassin(here):
    rare = "$m->put_metadata('X-Rare', 1) if $m->get_header('Subject') =~ / 17$/"
    here.load_plugin(f"sub extract_metadata {{ my $m = $_[1]{{msg}}; {rare} }}")
    here.add("header RARE exists:X-Rare")
    assert "RARE" in here.scan("auto")[17] and "every rule" not in here.result.stderr
    here.scan("native")
    assert "hits may differ" in here.result.stderr


@needs_spamassassin
def test_bayes_tokens_are_spamassassins(here):
    letters = {f"{number:02}": letter(number) for number in range(20)}
    resolved = site.resolve(here.config())
    results = run_job(here.config("auto"), resolved, letters, tokens=True)
    assert all(result.tokens.hashes for result in results.values())
    assert not demoted(here.root / "state", resolved)

    demote(here.root / "state", resolved, [TOKENS])
    handed_over = run_job(here.config("auto"), resolved, letters, tokens=True)
    sizes = [{k: len(one.tokens.hashes) for k, one in r.items()} for r in (results, handed_over)]
    assert sizes[0] == sizes[1]


@needs_spamassassin
def test_tokens_are_of_the_message_as_it_was_before_freemail_blanked_its_addresses(tmp_path):
    quoting = {f"{n:02}": letter(n, "ask <seller@freebie.com> now") for n in range(20)}
    rules = "freemail_domains freebie.com\nheader IN_BODY eval:check_freemail_body()\n"
    with configured(rules + "bayes_stopword_en (?:the)\n", ("FreeMail", "Bayes")) as (place, stock):
        config = Config(site_dir=place, state_dir=tmp_path, scan=Scan(rules_dir=stock))
        resolved = site.resolve(config)
        assert all(one.tokens for one in run_job(config, resolved, quoting, tokens=True).values())
        assert not demoted(tmp_path, resolved)


def test_a_message_that_hangs_the_engine_costs_only_itself(here):
    here.add(r"full QUADRATIC /(?:ab|b)*+c\d/")
    letters = {str(number): letter(number) for number in range(6)}
    letters["4"] += ("ab" * 1_000_000) + "c"
    resolved = native_config.resolve(here.site_dir, here.rules_dir)
    results = run_job(here.config(timeout=1), resolved, letters)
    assert Counter(isinstance(one, Failed) for one in results.values()) == {False: 5, True: 1}
    assert isinstance(results["4"], Failed) and results["5"].hits["NUMBERED"] == 1


def test_workers_and_batches_make_no_difference(here):
    letters = {str(number): letter(number) for number in range(600)}
    resolved = native_config.resolve(here.site_dir, here.rules_dir)
    one, three = (run_job(here.config(jobs=jobs), resolved, letters) for jobs in (1, 3))
    assert one == three and sum("BOTH" in result.hits for result in one.values()) == 200


def test_mislabelled_text_is_left_to_a_spamassassin_that_would_guess_at_it(here):
    resolved = native_config.resolve(here.site_dir, here.rules_dir)
    rules = replace(resolved.rules, settings={"has_encode_detect": "1"})
    job = Job(here.config(), rules, frozenset(["OFFER"]), False, resolved)
    mail = {
        charset: b"Content-Type: text/plain; charset=%s\n\noffer \xe9\n" % charset.encode()
        for charset in ("iso-8859-1", "utf-8")
    }
    results = dict(native.scan(job, list(mail), mail.get))
    assert results["iso-8859-1"].hits == {"OFFER": 1} and results["utf-8"].unknown == {"OFFER"}


def test_coverage_says_why_each_rule_is_not_native(here):
    here.add("loadplugin Mail::SpamAssassin::Plugin::TextCat\nheader LANGUAGE X-Languages =~ /de/")
    here.add("body ODD /\\Qx/\nmeta CIRCLE CIRCLE\nbody OFF eval:nothing()\nscore OFF 0")
    coverage = native.native_share(
        here.config(), native_config.resolve(here.site_dir, here.rules_dir)
    )
    assert coverage.native == 4 and coverage.not_native == {
        "CIRCLE": "it depends on itself",
        "LANGUAGE": "it needs SpamAssassin's own table of language noise",
        "ODD": r"its pattern uses \Q",
    }


def test_a_demoted_meta_is_unknown_and_so_are_those_above_it(here):
    here.add("meta ABOVE !BOTH")
    resolved = native_config.resolve(here.site_dir, here.rules_dir)
    demote(here.root / "state", resolved, ["BOTH"])
    (result,) = run_job(here.config(), resolved, {"a": letter(10)}).values()
    assert result.unknown == {"BOTH", "ABOVE"} and "BOTH" not in result.hits
    later = replace(resolved, signatures={**resolved.signatures, "BOTH": "changed"})
    assert not demoted(here.root / "state", later)


def analysed(monkeypatch, state_dir, sources, messages=1000):
    rules = {
        f"R{n}": Rule(f"R{n}", "body", f"/{one.decode()}/", (1,) * 4)
        for n, one in enumerate(sources)
    }
    program = Program(RuleSet(rules, 5, ""), Settings(), rules)
    seen, find = [], cache.find_literals
    with monkeypatch.context() as patch:
        patch.setattr(
            cache, "find_literals", lambda patterns: seen.extend(patterns) or find(patterns)
        )
        cache.filters_for(program, state_dir, messages)
    return sorted(pattern.source for pattern in seen)


def test_only_new_patterns_are_analysed_and_only_when_it_pays(tmp_path, monkeypatch):
    sources = [b"phrase number %d" % number for number in range(150)]
    assert analysed(monkeypatch, tmp_path, sources, messages=5) == []
    assert analysed(monkeypatch, tmp_path, sources) == sorted(sources)
    assert analysed(monkeypatch, tmp_path, [*sources, b"one more"], messages=5) == [b"one more"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda path: path.chmod(0o666),
        lambda path: path.write_bytes(path.read_bytes()[:-3] + b"0]]"),
    ],
)
def test_a_cache_that_may_have_been_altered_is_not_believed(tmp_path, monkeypatch, spoil):
    analysed(monkeypatch, tmp_path, [b"phrase"])
    spoil(tmp_path / cache.LITERALS_FILE)
    assert analysed(monkeypatch, tmp_path, [b"phrase"]) == [b"phrase"]
