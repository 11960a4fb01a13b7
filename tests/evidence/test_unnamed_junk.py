"""A Junk folder that no name, mark or verdict header gives away is known by what it holds."""

import pytest

from spamtune.model import Inputs
from tests.support.mail import message, put

pytestmark = pytest.mark.needs("spamassassin")


@pytest.mark.parametrize("option", ["ham", "mailboxes"])
def test_a_folder_that_the_rules_flag_is_not_good_mail(site, tmp_path, option):
    site.add_lines("body SHOUT /shout/", "score SHOUT 6")
    root = tmp_path / "ann"
    for number in range(30):
        folder = ("", ".Yuck", ".Work")[number % 3]
        body = "shout\n" if folder == ".Yuck" or number < 3 else "hello\n"
        put(root / folder / "cur" / f"{number}:2,S", message(number, body=body))
        (root / folder / "new").mkdir(exist_ok=True)
    evidence = site.gather(Inputs(**{option: (root if option == "ham" else str(root),)}))
    assert len(evidence.mail) == 20 and not any(".Yuck" in mail.path for mail in evidence.mail)
    assert any(".Yuck" in note for note in evidence.notes)
