"""local.cf as people really save it."""

import codecs
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamtune.errors import SpamtuneError
from spamtune.model import Tuning
from spamtune.siteconf import block
from spamtune.siteconf.block import BEGIN, END

OWN = b"# mine\nscore OFFER 1.5\ndns_available no\n"
BLOCK = f"{BEGIN}\nrequired_score 5.000\nscore PILLS 3.000 2.000 2.000 2.000\n{END}\n".encode()
PATH = Path("local.cf")

FORMS = {
    "latin-1": b"# r\xe9glages\ndescribe OFFER Gr\xfc\xdfe\n" + OWN,
    "crlf": OWN.replace(b"\n", b"\r\n"),
    "no final newline": b"dns_available no\nscore OFFER 1.5",
    "ends in a comment": OWN + b"# the end",
    "relative score": b"score OFFER 1\nscore OFFER (0.5)\n",
    "include": b"include more/scores.inc\n",
    "include from above": b"include ../site/more/scores.inc\n",
    "conditionals": b"if (version >= 3.004)\n" + OWN + b"else\nscore OFFER 4\nendif\n",
    "long line": OWN + b"trusted_networks" + b" 10.100.100.100" * 2700 + b"\n",
}


@pytest.mark.needs("spamassassin")
@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_scores_and_comes_back_whole(site, form):
    (site.site / "more").mkdir()
    (site.site / "more/scores.inc").write_bytes(OWN)
    site.local_cf.write_bytes(FORMS[form])
    proposal = site.propose({"OFFER": (2.5, 1.5, 1.5, 1.5)})
    site.run("apply", "--yes")
    after = site.local_cf.read_bytes()
    assert after.startswith(FORMS[form])
    assert after.count(b"\r\n") == (after.count(b"\n") if form == "crlf" else 0)
    rules = site.read()
    assert rules.stock_rules.rules["OFFER"].scores == (1.5,) * 4
    assert (rules.live, rules.stock_rules.fingerprint) == (proposal.tuning, proposal.fingerprint)
    site.run("rollback", "--yes")
    assert site.local_cf.read_bytes() == FORMS[form]


@pytest.mark.needs("spamassassin")
@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (OWN.decode().encode("utf-8-sig"), "byte-order mark"),
        (OWN.decode().encode("utf-16"), "UTF-16"),
        (OWN.decode().encode("utf-16-be"), "UTF-16"),
        (OWN.replace(b"\n", b"\r"), "CR line ends"),
        (OWN.partition(b"\n")[2].replace(b"\n", b"\r"), "CR line ends"),
    ],
    ids=["mark", "utf-16", "utf-16 without a mark", "cr after a comment", "cr"],
)
def test_a_form_that_spamassassin_cannot_read_is_named(site, saved, cause):
    site.local_cf.write_bytes(saved)
    site.propose()
    assert cause in site.run("apply", "--yes", status=1).stderr
    assert site.local_cf.read_bytes() == saved


@pytest.mark.needs("spamassassin")
def test_a_damaged_block_stops_apply_and_rollback_with_nothing_lost(site):
    site.propose()
    site.run("apply", "--yes")
    damaged = site.local_cf.read_bytes().replace(END.encode(), b"score OFFER 3")
    site.local_cf.write_bytes(damaged)
    for command in ("apply", "rollback"):
        assert f"`{BEGIN}` on line 5" in site.run(command, "--yes", status=1).stderr
    assert site.local_cf.read_bytes() == damaged


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (OWN + BLOCK + BLOCK, r"more than one spamtune block \(lines 4-7 and 8-11\)"),
        (OWN + BLOCK.replace(BEGIN.encode(), b""), f"damaged .*`{END}` on line 7"),
        (f"{END}\n{BEGIN}\n".encode(), "damaged"),
        (f"{BEGIN}\n".encode() + BLOCK, "damaged"),
        (OWN + BLOCK.replace(b"score P", b"welcomelist_from a@b\nscore P"), "local.cf:6: .*move"),
        (BLOCK.replace(b"3.000 2.000 2.000 2.000", b"(1)"), "local.cf:3: "),
        (BLOCK.replace(b"score P", b"meta SPAMTUNE_MINE A && B\nscore P"), "local.cf:3: "),
    ],
)
def test_damage_is_named_by_line(text, complaint):
    with pytest.raises(SpamtuneError, match=complaint):
        block.parse(block.split(text, PATH), PATH, 5)


@pytest.mark.parametrize(
    "saved",
    [
        BLOCK.replace(b"\n", b"\r\n"),
        BLOCK.replace(b"\n", b" \t\n"),
        b"  " + BLOCK.replace(b"\n", b"\n  "),
        BLOCK.replace(b" 2.000\n", b"\t2.000  # mine\n\n"),
        BLOCK.rstrip(),
        codecs.BOM_UTF8 + BLOCK,
    ],
)
def test_a_block_that_an_editor_has_saved_again_reads_the_same(saved):
    tuning = block.parse(block.split(saved, PATH), PATH, 9)
    assert tuning == Tuning(5, {"PILLS": (3, 2, 2, 2)})


@given(st.binary(), st.binary())
def test_replacing_the_block_keeps_every_other_byte(before, after):
    with_block = block.split(before, PATH).with_block(BLOCK)
    parts = block.split(with_block + after, PATH)
    assert parts.before.startswith(before) and parts.before[len(before) :] in (b"", b"\n", b"\r\n")
    assert parts.after == after
    assert parts.with_block(BLOCK) == with_block + after
