import pytest

from tests.support.dns import dns_server
from tests.support.service import ZONE, mail_site


@pytest.fixture
def site():
    with mail_site() as site:
        yield site


@pytest.fixture
def networked(site):
    """The site, with all of its DNS going to a server on loopback that holds the blocklist."""
    with dns_server(dict(ZONE)) as server:
        site.add_lines(server.spamassassin_config)
        yield site
