import shutil
from pathlib import Path

import pytest

from spamtune.config import Config, Scan
from spamtune.engine import config
from spamtune.engine.doubts import doubts
from spamtune.errors import SpamtuneError
from spamtune.spamassassin import site
from tests.support.differential import configured

INSTALLED_RULES = Path("/usr/share/spamassassin")

ODD_LINES = b"""
BODY UPPER /x/ # a comment
  body\tINDENTED\t/a\\#b/\r
body 1BAD /x/
body LATIN /caf\xe9/
describe LATIN caf\xc3\xa9 \\# one   # two
lang de describe LATIN Kaffee
body TWICE /x/
header TWICE Subject =~ /y/
body T_TRIAL /x/
body NICE /x/
tflags NICE multiple
tflags NICE nice
body FOUR /x/
score FOUR 1.1 2 3 4
score FOUR (0.2)
body MIXED /x/
score MIXED 2
score MIXED (1) 2 3 4
body INVALID /x/
score INVALID 1 2
score INVALID 1e-05
score INVALID .5
score INVALID (2)
score NO_RULE 3
reuse ONLY_REUSED
meta GLOB rules_matching(N*) + UPPER > 1
required-hits 6.5
bayes_auto_learn no
include ../rules/extra/more.txt
include missing.cf
tryplugin Absent absent.pm
ifplugin Absent
  body ABSENT /x/
endif
enable_compat mine
if can(Mail::SpamAssassin::Conf::compat_mine) && !plugin(Mail::SpamAssassin::Plugin::AWL)
  ifplugin Mail::SpamAssassin::Plugin::TextCat
    if version > 1
      body HIDDEN /x/
    else
      body HIDDEN_TOO /x/
    endif
  else
    body OTHERWISE /x/
  endif
endif
if (version >= 4.000000 && perl_version > 5.010) || has(Mail::SpamAssassin::Conf::nothing)
  body VERSIONED /x/
endif
if can(Mail::SpamAssassin::Plugin::BodyEval::has_check_body_length)
  body ABLE /x/
endif
if can(Mail::SpamAssassin::Plugin::ASN::has_check_asn)
  body UNABLE /x/
endif
ifplugin Mail::SpamAssassin::Plugin::WhiteListSubject
  body OLD_NAME /x/
endif
"""
FILES = {
    "rules/extra/more.txt": b"body INCLUDED /x/\nscore ORDERED 1",
    "rules/extra/ignored.cf": b"body IN_SUBDIRECTORY /x/",
    "rules/20_old.cf": b"body BEFORE /x/\nrequire_version 3.004006\nbody AFTER /x/",
    "rules/30_open.cf": b"body ORDERED /x/\nif 0\nbody UNCLOSED /x/",
    "site/.hidden.cf": b"body DOT /x/",
    "site/Zz.CF": b"score ORDERED 2\nbody CAPITALS /x/",
    "site/zz.cf": b"score ORDERED 3",
    "site/zz.cf.bak": b"score ORDERED 4",
}


def assert_read_alike(site_dir, rules_dir):
    theirs = site.read_rules(Config(site_dir=site_dir, scan=Scan(rules_dir=rules_dir)), fresh=True)
    ours = config.read_rules(site_dir, rules_dir)
    assert ours.rules == theirs.rules
    assert (ours.required_score, ours.version) == (theirs.required_score, theirs.version)
    assert ours.settings == {
        name: theirs.settings.get(name, v) for name, v in ours.settings.items()
    }
    return ours


@pytest.mark.needs("spamassassin")
def test_the_installed_rules_are_read_as_spamassassin_reads_them(site_dir):
    assert len(assert_read_alike(site_dir, INSTALLED_RULES).rules) > 2000
    assert doubts(config.resolve(site_dir, INSTALLED_RULES)) == ([], [])


@pytest.mark.needs("spamassassin")
def test_every_stock_plugin_that_needs_no_set_up(site_dir):
    names = "AWL AccessDB AntiVirus FromNameSpoof PDFInfo Shortcircuit TextCat DecodeShortURLs"
    lines = (f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in names.split())
    (site_dir / "more.pre").write_text("".join(lines))
    assert "GMD_PDF_HORIZ" in assert_read_alike(site_dir, INSTALLED_RULES).rules
    assert doubts(config.resolve(site_dir, INSTALLED_RULES)) == ([], [])


@pytest.mark.needs("spamassassin")
def test_odd_lines_files_and_conditions():
    with configured(ODD_LINES) as (site_dir, rules_dir):
        (rules_dir / "extra").mkdir()
        for name, text in FILES.items():
            (site_dir.parent / name).write_bytes(text)
        rules = assert_read_alike(site_dir, rules_dir).rules
    assert {"INCLUDED", "OTHERWISE", "VERSIONED", "DOT", "CAPITALS", "BEFORE"} <= rules.keys()
    assert not {"HIDDEN_TOO", "AFTER", "UNCLOSED", "IN_SUBDIRECTORY", "UNABLE"} & rules.keys()
    assert rules["ORDERED"].scores[0] == 3 and rules["FOUR"].scores == (1.3, 2.2, 3.2, 4.2)


@pytest.mark.needs("spamassassin")
def test_rules_without_a_site_get_the_plugins_that_spamassassin_ships_with(site_dir):
    with_site = config.read_rules(site_dir, INSTALLED_RULES)
    shutil.rmtree(site_dir)
    assert config.read_rules(site_dir, INSTALLED_RULES).rules == with_site.rules


def test_rules_for_a_later_release_set_the_version(tmp_path):
    (tmp_path / "a.cf").write_text("require_version 4.000002\nif version > 4.000001\nbody A /a/")
    rules = config.read_rules(tmp_path / "none", tmp_path)
    assert rules.version == "4.0.2" and "A" in rules.rules


def test_an_edit_is_read_in_place_of_its_file():
    with configured("body A /a/\nscore A 2") as (site_dir, rules_dir):
        edited = {site_dir / "local.cf": b"body A /a/"}
        assert config.read_rules(site_dir, rules_dir, edited=edited).rules["A"].scores[0] == 1


def test_a_changed_tag_changes_only_the_signatures_of_its_rules():
    def signatures(tag):
        rules = f"replace_tag T {tag}\nbody A /<T>/\nbody B /b/\nreplace_rules A"
        with configured(rules) as directories:
            return config.resolve(*directories).signatures

    before, after = signatures("x"), signatures("y")
    assert before["A"] != after["A"] and before["B"] == after["B"]


def test_a_file_that_includes_itself_is_refused():
    with configured("include local.cf") as directories, pytest.raises(SpamtuneError, match="loops"):
        config.read_rules(*directories)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_named(encoding):
    with (
        configured("body A /a/".encode(encoding)) as directories,
        pytest.raises(SpamtuneError, match="byte-order mark"),
    ):
        config.read_rules(*directories)


def test_a_directory_without_rules_is_refused(tmp_path):
    with pytest.raises(SpamtuneError, match=r"no \.cf files"):
        config.read_rules(tmp_path, tmp_path / "missing")


@pytest.mark.parametrize(
    ("line", "doubt"),
    [("fancy_decoding 1", "fancy_decoding"), ("loadplugin Their::Own", "Their::Own")],
)
def test_what_the_engine_has_not_heard_of_is_a_doubt(line, doubt):
    with configured(line) as directories:
        (found,) = doubts(config.resolve(*directories)).running
    assert doubt in found
