"""Look-ups of fresh mail, from intake to the hit matrix."""

import time
from email.utils import formatdate

import pytest

from spamtune.delivery import lookups
from spamtune.delivery.lookups import all_results
from spamtune.evidence.gather import gather
from spamtune.mail import messages
from spamtune.mail.intake import take_in
from spamtune.model import Inputs
from spamtune.scoring.matrix import Origin
from spamtune.store.database import open_database
from tests.support.dns import dns_server, listed
from tests.support.eval_cases import relay
from tests.support.small_site import mail, small_site

pytestmark = pytest.mark.needs("spamassassin")

BAD, GOOD = "198.51.100.7", "203.0.113.9"
BAD_NAME, GOOD_NAME = listed(BAD, "list.example"), listed(GOOD, "list.example")
LISTING = {"A": ["127.0.0.2"]}


@pytest.fixture
def server():
    with dns_server({BAD_NAME: LISTING}) as server:
        yield server


@pytest.fixture
def site(server):
    with small_site() as site:
        site.append(server.spamassassin_config + "meta BOTH LISTED && PILLS\n")
        configure(site)
        yield site


@pytest.fixture
def database(site):
    with open_database(site.state) as database:
        yield database


def configure(site, enabled=True, **settings):
    folders = {label: [str(site.root / label)] for label in ("ham", "spam")}
    network = {"enabled": enabled, "queries_per_second": 1000}
    site.configure(folders=folders, score_set=1, network=network, **settings)


def deliver(site, label, number, address, hours_ago=0.1, verdict=""):
    stamp = relay(address, when=f"; {formatdate(time.time() - 3600 * hours_ago)}")
    (site.root / label).mkdir(exist_ok=True)
    (site.root / label / str(number)).write_bytes(mail("pills", number, f"{verdict}{stamp}\n"))


def look_up(site, database, minutes_later=0):
    fresh = take_in(database, site.config, Inputs()).mail
    return lookups.look_up_fresh(database, site.config, fresh, time.time() + 60 * minutes_later)


def stored(database):
    return [results["LISTED"] for _, results in all_results(database)]


def hits_by_label(matrix, name):
    column = matrix.hits.toarray()[:, matrix.columns[name]]
    return sorted(zip(matrix.is_spam.tolist(), column.tolist(), strict=True))


def test_fresh_mail_becomes_evidence_that_outlasts_the_listing(site, database, server):
    deliver(site, "spam", 1, BAD)
    deliver(site, "ham", 2, GOOD)
    deliver(site, "ham", 3, "192.0.2.1", hours_ago=7)
    gather(database, site.config, Inputs())
    server.zone.clear()
    configure(site, enabled=False)
    matrix = gather(database, site.config, Inputs()).matrices[1]
    assert hits_by_label(matrix, "LISTED") == hits_by_label(matrix, "BOTH") == [(0, 0), (1, 1)]
    assert set(matrix.origins) == {Origin.LOOKUP}
    assert sorted(server.queries) == [(BAD_NAME, "A"), (GOOD_NAME, "A")]


def test_hits_recorded_at_delivery_win(site, database):
    configure(site, live={"trusted_hosts": ["mx.site.example"]})
    verdict = "X-Spam-Checker-Version: SpamAssassin 4.0.1 (2024-03-25) on mx.site.example\n"
    verdict += "X-Spam-Status: No, score={} required=5.0 tests={} autolearn=no version=4.0.1\n"
    deliver(site, "spam", 1, BAD, verdict=verdict.format(2.0, "PILLS"))
    deliver(site, "ham", 2, GOOD, verdict=verdict.format(4.0, "BOTH,LISTED,PILLS"))
    matrix = gather(database, site.config, Inputs()).matrices[1]
    assert sorted(stored(database)) == [False, True]
    assert hits_by_label(matrix, "LISTED") == [(0, 1), (1, 0)]


def test_look_ups_of_one_label_alone_are_not_used(site, database):
    for number in range(4):
        deliver(site, "spam", number, BAD)
        deliver(site, "ham", 10 + number, GOOD, hours_ago=7)
    gathered = gather(database, site.config, Inputs())
    assert stored(database) == [True] * 4
    assert gathered.missing


def test_nothing_is_sent_unless_asked_for(site, database, server):
    deliver(site, "spam", 1, BAD)
    configure(site, enabled=False)
    assert look_up(site, database) == []
    configure(site)
    site.append("dns_available no\n")
    assert "dns_available no" in look_up(site, database)[0]
    assert server.queries == stored(database) == []


def test_mail_dated_in_the_future_is_not_fresh(site, database, server):
    deliver(site, "spam", 1, BAD, hours_ago=-24 * 30)
    look_up(site, database, minutes_later=-60)
    assert server.queries == []


def test_a_failure_is_tried_again_and_an_answer_never(site, database, server):
    deliver(site, "spam", 1, BAD)
    server.zone[BAD_NAME] = "SERVFAIL"
    look_up(site, database)
    server.zone[BAD_NAME] = LISTING
    look_up(site, database, minutes_later=1)
    assert stored(database) == [None]
    look_up(site, database, minutes_later=11)
    server.zone.clear()
    look_up(site, database, minutes_later=22)
    assert stored(database) == [True]
    assert len(server.queries) == 2


def test_a_list_that_refuses_is_left_in_peace_and_its_rule_unknown(site, database, server):
    deliver(site, "spam", 1, BAD)
    deliver(site, "ham", 2, GOOD)
    server.zone[BAD_NAME] = {"A": ["127.255.255.254"]}
    for attempt in range(5):
        look_up(site, database, minutes_later=11 * attempt)
    assert server.queries.count((BAD_NAME, "A")) == lookups.MOST_ATTEMPTS
    gathered = gather(database, site.config, Inputs())
    assert "LISTED" in gathered.matrices[1].unknown
    assert any("refused" in note and "LISTED" in note for note in gathered.notes)


def test_a_rare_failure_costs_the_message_and_not_the_rule(site, database, server):
    server.zone[listed("192.0.2.1", "list.example")] = "SERVFAIL"
    deliver(site, "spam", 0, "192.0.2.1")
    for number in range(1, 13):
        deliver(site, "spam", number, BAD)
        deliver(site, "ham", 100 + number, GOOD)
    matrix = gather(database, site.config, Inputs()).matrices[1]
    assert len(matrix) == 24
    assert "LISTED" not in matrix.unknown


def test_results_go_with_their_message(site, database):
    deliver(site, "spam", 1, BAD)
    look_up(site, database)
    assert stored(database) == [True]
    messages.forget(database, [*messages.stored_keys(database)])
    assert stored(database) == []
