"""A site's rule on a header that spamtune removes before it scans."""

import pytest

from tests.support.scanning import hits_of

pytestmark = pytest.mark.needs("spamassassin")
RULES = """
header FRONT     X-Bogosity =~ /^Spam/
meta   NOT_FRONT PILLS && !FRONT
header UNCHECKED X-Virus-Status !~ /Clean/
"""


def test_it_is_unknown_only_where_a_message_had_the_header(site):
    site.add_lines(RULES)
    site.file("spam", 1, body="pills", headers="X-Bogosity: Spam, tests=bogofilter\n")
    site.file("ham", 2, body="pills")
    gathered = site.gather(score_set=0)
    matrix = gathered.matrices[0]
    assert {"FRONT", "NOT_FRONT", "UNCHECKED"} & matrix.unknown == {"FRONT", "NOT_FRONT"}
    assert ["NOT_FRONT" in hits for hits in hits_of(matrix)] == (~matrix.is_spam).tolist()
    assert any("Cannot judge FRONT:" in note for note in gathered.notes)
