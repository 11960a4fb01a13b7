import pytest

from spamtune.engine.message.domains import Domains
from spamtune.engine.settings import Settings
from spamtune.engine.suffixes import registered_domain
from tests.support.differential import ask


def test_the_rule_of_thumb_knows_second_levels_under_countries():
    hosts = [b"A.Example.org.", b"a.example.co.uk", b"a.co.com", b"co.uk", b"pc", b""]
    expected = [b"example.org", b"example.co.uk", b"co.com", b"co.uk", b"pc", b""]
    assert [*map(registered_domain, hosts)] == expected


@pytest.mark.needs("spamassassin")
def test_with_spamassassins_lists_the_domains_are_its_own():
    endings = "com co.uk uk a.b.com ca.us ci.x.ca.us co.x.ny.us pvt.k12.ca.us k12.ca.us x.zz.us"
    hosts = [lead + ending for ending in endings.split() for lead in ("", "p.", "q.p.", "r.q.p.")]
    perl = "[map $status->{main}{registryboundaries}->trim_domain(s/\\n//r), @{$mail->get_body}]"
    (expected,) = ask("util_rb_3tld a.b.com", ["Subject: x\n\n" + "\n".join(hosts) + "\n"], perl)
    domains = Domains(Settings([("util_rb_2tld", b"co.uk"), ("util_rb_3tld", b"a.b.com")]))
    assert [domains.trim(host.encode()).decode() for host in hosts] == expected
