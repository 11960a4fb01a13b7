"""Reading the plug-in's logs, and finding a labelled message in them."""

import json
import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spamtune.delivery import lookups
from spamtune.delivery.records import LONGEST_RECORD, MOST_HITS, parse_record, take_in_scans
from spamtune.delivery.scans import attached, summary
from spamtune.mail import messages
from spamtune.scoring.matrix import Origin
from spamtune.store.database import open_database
from tests.support.logged import evidence, log_scan, record, rule, rule_set
from tests.support.service import message

DAY = 86_400
LISTED = {"RCVD_IN_BL": 1}


def read_logs(site):
    with open_database(site.state) as database:
        notes = take_in_scans(database, site.config.live)
        return summary(database).scans, notes


def fresh(number, **options):
    return message(number, delivered=time.time(), **options)


def by_another_route(mail):
    return b"Received: from elsewhere by mx.site.test id 1;" + mail.split(b";", 1)[1]


@pytest.mark.parametrize(
    "changes",
    [
        {"v": 2},
        {"set": 4},
        {"set": True},
        {"time": float("nan")},
        {"time": 10**400},
        {"bayes": 1.1},
        {"score": "5"},
        {"rules": "../../etc/passwd"},
        {"content": ["a"] * 32},
        {"hits": {"A": 0}},
        {"hits": {"A": 1.5}},
        {"hits": ["A"]},
        {"dynamic": {"AWL": float("inf")}},
        {"padding": "x" * LONGEST_RECORD},
    ],
    ids=lambda changes: str(changes)[:30],
)
def test_an_unsound_record_is_refused(changes):
    assert parse_record(record(message(1)))
    assert parse_record(record(message(1), **changes)) is None


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(st.sampled_from(sorted(json.loads(record(message(1))))), JSON)
def test_no_value_in_any_field_gets_a_wild_number_through(field, value):
    parsed = parse_record(record(message(1), **{field: value}))
    assert parsed is None or (
        parsed.score_set in range(4)
        and abs(parsed.offset) <= 3e6
        and all(1 <= count <= MOST_HITS for count in parsed.hits.values())
    )


def test_a_log_is_read_once_and_a_line_only_when_whole(site):
    log = site.log / "hits-0.jsonl"
    first, second = record(message(1)), record(message(2))
    log.write_bytes(b"junk\n" + first + b"\n" + second[:50])
    assert read_logs(site) == (1, [f"ignored 1 damaged line in {log}"])
    with log.open("ab") as file:
        file.write(second[50:] + b"\r\n")
    assert read_logs(site) == (2, [])


def test_a_log_that_was_emptied_and_has_grown_again_is_read_from_its_start(site):
    log_scan(site.log, message(1))
    assert read_logs(site)[0] == 1
    os.truncate(site.log / "hits-0.jsonl", 0)
    for number in (2, 3):
        log_scan(site.log, message(number))
    assert read_logs(site) == (3, [])


def test_an_endless_line_and_special_files_are_passed_over(site):
    (site.log / "hits-0.jsonl").write_bytes(b"[" * 3 * LONGEST_RECORD)
    log_scan(site.log, message(1))
    os.mkfifo(site.log / "hits-1.jsonl")
    (site.log / "hits-2.jsonl").symlink_to("/dev/zero")
    scans, notes = read_logs(site)
    assert scans == 1
    assert [note.split()[0] for note in notes] == ["ignored", "cannot", "cannot"]


def test_logs_of_several_hosts_merge_without_repeats(site):
    site.configure(live={"logs": [f"{site.log}/*"]})
    for number, host in enumerate(["mx1", "mx2"]):
        (site.log / host).mkdir()
        log_scan(site.log / host, message(number), hits=LISTED)
        site.file("spam", host, message(number))
    shutil.copytree(site.log / "mx1", site.log / "copy of mx1")
    assert read_logs(site) == (2, [])
    assert evidence(site)[0].keys() == {"mx1", "mx2"}


def test_the_store_is_bounded_in_age_and_number(site):
    site.configure(live={"keep_days": 10, "keep_scans": 3})
    log_scan(site.log, message(1), time=time.time() - 11 * DAY)
    log_scan(site.log, message(2), time=time.time() + 1000 * DAY)
    assert read_logs(site)[0] == 1
    with open_database(site.state) as database:
        assert summary(database).latest <= time.time()
    for number in range(5):
        log_scan(site.log, message(number))
    assert read_logs(site)[0] == 3


def test_a_labelled_message_keeps_its_record_until_it_is_forgotten(site):
    site.configure(live={"keep_scans": 1})
    log_scan(site.log, message(1), hits=LISTED)
    site.file("spam", "one", message(1))
    assert evidence(site)[0]["one"].hits == LISTED
    for file in site.log.iterdir():
        file.unlink()
    log_scan(site.log, message(2), rule_set(rule("NEW")))
    assert "RCVD_IN_BL" in evidence(site)[0]["one"].evaluated
    with open_database(site.state) as database:
        messages.forget(database, list(messages.stored_keys(database)))
        assert attached(database) == {}


def test_a_record_made_under_tuned_scores_gives_the_stock_rules_hits(site):
    hits = {"RCVD_IN_BL": 1, "SPAMTUNE_X": 1, "REMOVED": 1, "AWL": 1}
    log_scan(site.log, message(1), hits=hits, score=40, bayes=0.25, dynamic={"AWL": -0.5})
    site.file("spam", "one", message(1))
    found = evidence(site)[0]["one"]
    assert (found.origin, found.hits) == (Origin.PLUGIN, {"RCVD_IN_BL": 1, "AWL": 1})
    assert (found.offset, found.bayes) == (-0.5, 0.25)


def test_a_rule_that_was_absent_or_off_at_delivery_is_unknown(site):
    log_scan(site.log, message(1), rule_set(rule("WAS_OFF", (1, 1, 1, 0), "net")))
    site.file("ham", "one", message(1))
    now = rule_set(rule("WAS_OFF", 1, "net"), rule("NEW", 1, "net"))
    assert now.rules.keys() - evidence(site, now)[0]["one"].evaluated == {"WAS_OFF", "NEW"}


@pytest.mark.parametrize("changes", [{"complete": False}, {"set": 2}])
def test_a_scan_without_all_network_tests_is_no_evidence(site, changes):
    log_scan(site.log, message(1), **changes)
    site.file("ham", "one", message(1))
    assert evidence(site)[0] == {}


def test_a_record_with_an_altered_rule_list_is_no_evidence(site):
    log_scan(site.log, message(1))
    next(site.log.glob("rules-*")).write_text('{"RCVD_IN_BL": 15}')
    site.file("ham", "one", message(1))
    assert evidence(site)[0] == {}


def test_copying_every_header_of_another_message_does_not_bring_its_record(site):
    log_scan(site.log, fresh(1))
    site.file("spam", "copy", fresh(1) + b"and buy this\n")
    assert evidence(site)[0] == {}


def test_a_replay_that_quotes_the_first_delivery_gets_its_own_record(site):
    first = fresh(1)
    replay = by_another_route(first).partition(b"\n")[0] + b"\n" + first
    log_scan(site.log, first, hits={})
    log_scan(site.log, replay, hits=LISTED)
    site.file("ham", "first", first)
    site.file("spam", "replay", replay)
    assert {name: d.hits for name, d in evidence(site)[0].items()} == {
        "first": {},
        "replay": LISTED,
    }


def test_what_delivery_adds_after_the_scan_does_not_hide_a_record(site):
    scanned = fresh(1, text="From here on").replace(b"Message-ID:", b"X-Id:")
    log_scan(site.log, scanned, hits=LISTED)
    added = b"Return-Path: <a@b.test>\nReceived: by lmtp\nMessage-ID: <added@site.test>\n"
    stored = added + scanned.replace(b"\nFrom here", b"\n>From here") + b"\n"
    site.file("spam", "one", stored.replace(b"\n", b"\r\n"))
    assert evidence(site)[0]["one"].hits == LISTED


def test_behind_a_milter_only_a_single_scan_at_the_time_of_delivery_counts(site):
    mail = {name: fresh(n) for n, name in enumerate(["once", "earlier", "twice"])}
    for name, data in mail.items():
        site.file("spam", name, data)
    log_scan(site.log, by_another_route(mail["once"]))
    log_scan(site.log, by_another_route(mail["earlier"]), time=time.time() - 7200)
    log_scan(site.log, mail["twice"], trace="1" * 32)
    log_scan(site.log, mail["twice"], trace="2" * 32)
    assert evidence(site)[0].keys() == {"once"}


def test_a_scan_made_after_labelling_is_no_evidence(site):
    site.file("spam", "one", message(1))
    evidence(site)
    log_scan(site.log, message(1), time=time.time() + 1, bayes=1)
    assert evidence(site)[0] == {}


def test_records_for_one_class_only_are_not_learned_from(site):
    for number in range(20):
        for label in ("ham", "spam"):
            mail = message(number, spam=label == "spam")
            site.file(label, f"{label}{number}", mail)
            if label == "spam" or number % 4 == 0:
                log_scan(site.log, mail)
    found, (note,) = evidence(site)
    assert found == {}
    assert "26% of the good mail and 100% of the spam" in note


def test_old_mail_and_internal_mail_without_records_are_no_bias(site):
    for number in range(60):
        site.file("ham", number, message(number))
        if number >= 40 and number % 2:
            log_scan(site.log, message(number))
            log_scan(site.log, message(number, spam=True))
            site.file("spam", f"spam{number}", message(number, spam=True))
    found, notes = evidence(site, rescans={str(n): ["ALL_TRUSTED"] for n in range(40, 60, 2)})
    assert (len(found), notes) == (20, [])


@pytest.mark.parametrize(("fresh_ham", "used"), [(10, 20), (2, 0)])
def test_own_look_ups_fill_in_unless_they_cover_one_class(site, fresh_ham, used):
    for number in range(10):
        site.file("ham", f"ham{number}", message(number))
        site.file("spam", f"spam{number}", message(number, spam=True))
    evidence(site)
    with open_database(site.state) as database:
        for mail in messages.current_mail(database):
            if mail.label == "spam" or int(mail.path[-1]) < fresh_ham:
                lookups.save_lookups(
                    database, mail.key, {"RCVD_IN_BL": mail.label == "spam"}, time.time()
                )
    found, notes = evidence(site)
    assert [delivery.origin for delivery in found.values()] == [Origin.LOOKUP] * used
    assert bool(notes) == (not used)
