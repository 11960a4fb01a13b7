"""Network hits from the verdict headers of mail that was filed before the plug-in."""

import time

import pytest

from spamtune.delivery.headers import read_verdicts
from spamtune.mail.clean import clean
from spamtune.scoring.matrix import Origin
from tests.support.logged import evidence, log_scan, rule, rule_set
from tests.support.service import HOST, message
from tests.support.spamd import running_spamd


def stock(tests, host=HOST):
    return (
        f"X-Spam-Checker-Version: SpamAssassin 4.0.1 (2024-03-25) on\n\t{host}\n"
        f"X-Spam-Status: No, score=1.0 required=5.0 tests={tests}\n\tautolearn=no version=4.0.1\n"
    ).encode()


def amavis(tests, level=-999, host=HOST):
    return (
        f"X-Virus-Scanned: Debian amavisd-new at {host}\n"
        f"X-Spam-Status: No, score=1.234 tagged_above={level} required=6.31\n\ttests=[{tests}]\n"
        "\tautolearn=no autolearn_force=no\n"
    ).encode()


def exim(preview="Hello"):
    return (
        f'X-Spam_report: Spam detection software, running on the system "{HOST}",\n'
        " has NOT identified this incoming email as spam.\n"
        f" Content preview: {preview}\n"
        " Content analysis details:   (14.0 points, 5.0 required)\n"
        " pts rule name              description\n"
        " ---- ---------------------- ---------\n"
        "  12 RCVD_IN_BL              RBL: listed for\n"
        "                            40 to 60 days\n"
        " -0.5 AWL                   AWL: adjusted\n"
        "  0.0 A                     BODY: a\n"
    ).encode()


def verdicts(headers):
    return read_verdicts(clean(headers + message(1)).verdicts)


@pytest.mark.parametrize(
    ("headers", "hits", "offset"),
    [
        (stock("A,\n\tRCVD_IN_BL,B,B"), {"A": 1, "B": 2, "RCVD_IN_BL": 1}, 0),
        (stock("none"), {}, 0),
        (stock("A=1.2,AWL=-0.25").replace(b"\n", b"\r\n"), {"A": 1, "AWL": 1}, -0.25),
        (amavis("A=1.2,\n\tAWL=-0.1, RCVD_IN_BL=2"), {"A": 1, "AWL": 1, "RCVD_IN_BL": 1}, -0.1),
        (amavis("none"), {}, 0),
        (amavis("AM.WBL=-3, AM:BOOST=1, AV:Junk.1-2.UNOFFICIAL=0.5, A=1"), {"A": 1}, -1.5),
        (exim(), {"RCVD_IN_BL": 1, "AWL": 1, "A": 1}, -0.5),
        (
            exim("\n pts rule name description\n -9.0 B trusted"),
            {"RCVD_IN_BL": 1, "AWL": 1, "A": 1},
            -0.5,
        ),
    ],
    ids=[
        "stock",
        "none",
        "points",
        "amavis",
        "amavis none",
        "amavis own",
        "exim",
        "exim with a drawn table",
    ],
)
def test_each_form_is_read(headers, hits, offset):
    (verdict,) = verdicts(headers)
    assert (verdict.host, verdict.hits, verdict.offset) == (HOST, hits, offset)


@pytest.mark.parametrize(("points", "flagged"), [("5.0", True), ("4.9", False)])
def test_exims_report_gives_the_verdict_whatever_it_quotes(points, flagged):
    quoted = "(0.0 points, 9.0 required)\n pts rule name description\n (9.9 points, 1.0 required)"
    (verdict,) = verdicts(exim(quoted).replace(b"14.0", points.encode()))
    assert (verdict.flagged, verdict.required) == (flagged, 5)


@pytest.mark.parametrize(
    "headers",
    [
        stock("A,SHORTCIRCUIT"),
        stock("A shortcircuit=spam"),
        stock("TIME_LIMIT_EXCEEDED"),
        stock("A,B,..."),
        stock("A,B,"),
        amavis("").replace(b"1.234", b"x"),
    ],
)
def test_a_scan_or_a_list_that_was_cut_short_gives_nothing(headers):
    assert verdicts(headers) == []


@pytest.fixture
def site(site):
    """Ten messages of each label, with sound headers from a trusted host."""
    site.configure(live={"trusted_hosts": [HOST.upper() + "."]})
    for number in range(10):
        site.file("ham", f"ham{number}", stock("none") + message(number))
        site.file("spam", f"spam{number}", stock("RCVD_IN_BL") + message(number, spam=True))
    return site


def test_a_header_gives_scored_rules_but_no_sub_rules(site):
    found, notes = evidence(site)
    assert (len(found), notes) == (20, [])
    assert (found["spam1"].origin, found["spam1"].hits) == (Origin.HEADER, {"RCVD_IN_BL": 1})
    assert "RCVD_IN_BL" in found["ham1"].evaluated
    assert "__LISTED" not in found["ham1"].evaluated


def test_no_header_is_believed_until_its_host_is_listed(site):
    site.configure()
    found, (note,) = evidence(site)
    assert found == {}
    assert HOST in note and "live.trusted_hosts" in note


@pytest.mark.parametrize(
    ("headers", "local_hits", "complaint"),
    [
        (stock("none", "mx.elsewhere.test"), [], None),
        (stock("none", f"{HOST}.elsewhere.test"), [], None),
        (b"X-Spam-Status: No, score=0 tests=none\n", [], None),
        (stock("RCVD_IN_BL") + stock("none"), [], "appear twice"),
        (exim() + stock("none"), [], "appear twice"),
        (stock("none"), ["OFFER"], "disagree"),
        (stock("A,B,C"), ["A"], "disagree"),
    ],
)
def test_a_doubtful_header_is_ignored(site, headers, local_hits, complaint):
    site.file("spam", "forged", headers + message(5, spam=True, text="forged"))
    found, notes = evidence(site, rescans={"forged": local_hits})
    assert len(found) == 20 and "forged" not in found
    assert [complaint in note for note in notes] == ([True] if complaint else [])


def test_a_rule_rewritten_since_does_not_discredit_the_headers(site):
    rescans = {f"ham{number}": ["A"] for number in range(10)}
    for number in range(10):
        site.file("spam", f"spam{number}", stock("RCVD_IN_BL,B,C") + message(number, text="b c"))
        rescans[f"spam{number}"] = ["B", "C"]
    found, notes = evidence(site, rescans=rescans)
    assert ("ham1" in found, notes) == (True, [])


def test_a_rule_added_since_is_unknown_on_older_mail_and_no_disagreement(site):
    evidence(site)
    for label in ("ham", "spam"):
        later = message(1, text=label, delivered=time.time() + 60)
        site.file(label, f"later {label}", stock("none") + later)
    updated = rule_set(rule("NEW_LIST", 1, "net"), rule("NEW_LOCAL"))
    found, notes = evidence(site, updated, rescans={"spam1": ["NEW_LOCAL"]})
    assert (len(found), notes) == (22, [])
    assert "NEW_LIST" not in found["spam1"].evaluated
    assert "NEW_LIST" in found["later ham"].evaluated


@pytest.mark.parametrize(
    ("tests", "probability"),
    [("BAYES_00", 0.005), ("BAYES_99", 0.9945), ("BAYES_99,BAYES_999", 0.9995)],
)
def test_the_bayes_probability_lies_in_the_same_bands(site, tests, probability):
    site.file("spam", "one", stock(tests) + message(5, text="bayes"))
    assert evidence(site)[0]["one"].bayes == pytest.approx(probability)


def test_the_plug_in_goes_before_a_header(site):
    for number in range(10):
        for is_spam in (False, True):
            log_scan(site.log, message(number, spam=is_spam))
    assert {found.origin for found in evidence(site)[0].values()} == {Origin.PLUGIN}


def test_a_host_without_network_tests_gives_no_misses(site):
    for file in site.spam.iterdir():
        file.write_bytes(file.read_bytes().replace(b"RCVD_IN_BL", b"none"))
    found, (note,) = evidence(site)
    assert found == {}
    assert "none shows a network test" in note


@pytest.mark.parametrize(
    ("marked", "level", "is_used"),
    [(1, -999, False), (8, 2, False), (8, -999, True), (10, 2, True)],
)
def test_headers_that_good_mail_mostly_lacks_are_not_learned_from(site, marked, level, is_used):
    for number in range(10):
        headers = amavis("none", level) if number < marked else b""
        site.file("ham", f"ham{number}", headers + message(number))
        site.file(
            "spam", f"spam{number}", amavis("RCVD_IN_BL=2", level) + message(number, spam=True)
        )
    found, notes = evidence(site)
    assert len(found) == (10 + marked if is_used else 0)
    assert any("sa_tag_level_deflt" in note for note in notes) != is_used


@pytest.mark.parametrize(
    ("domain", "is_believed"), [(None, True), ("site.test", True), ("other.test", False)]
)
def test_amavis_is_known_by_its_received_line_unless_it_names_another_site(
    site, domain, is_believed
):
    relay = (
        f"Received: from {HOST} ([127.0.0.1]) by localhost ({HOST} [127.0.0.1])\n"
        "\t(amavis, port 10024) with ESMTP id 1\n"
    )
    status = amavis("RCVD_IN_BL=2", host=domain)
    status = status if domain else status.partition(b"\n")[2]
    site.file("spam", "one", status + relay.encode() + message(5, text="relayed"))
    found = evidence(site)[0].get("one")
    assert (found and found.hits) == ({"RCVD_IN_BL": 1} if is_believed else None)


@pytest.mark.needs("spamd", "spamc")
def test_the_real_markup_and_report_are_read(networked):
    networked.add_lines(
        "report_safe 1\nrequired_score 4\n"
        'report running on the system "_HOSTNAME_" _PREVIEW_\n'
        'report " pts rule name              description"\nreport _SUMMARY_\n'
    )
    spam = message(1, spam=True, text="special offer")
    with running_spamd(networked.site, rules_dir=networked.rules, network=True) as spamd:
        wrapped, report = spamd.deliver(spam), spamd.spamc(spam, "-R").stdout
    as_exim_adds_it = b"X-Spam_report: " + report.strip().replace(b"\n", b"\n ") + b"\n" + spam
    for delivered in (wrapped, as_exim_adds_it):
        (verdict,) = read_verdicts(clean(delivered).verdicts)
        assert (verdict.host, verdict.hits) == (HOST, {"RCVD_IN_BL": 1, "OFFER": 1})
