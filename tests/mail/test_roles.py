"""What a folder is for, by its name."""

import pytest

from spamtune.mail.folders import Role, names_in, role_of
from tests.support.mail import key, message
from tests.support.mailboxes import delivered, file_in

NAMES = {
    Role.JUNK: [
        *(".Courrier ind&AOk-sirable", ".Spamverdacht", ".INBOX.Junk E-mail", ".Junk.2023"),
        *(".&BCEEPwQwBDw-", "迷惑メール", "Skra\u0308ppost", "[Gmail].Spam", "spam-2024.mbox.gz"),
        "İstenmeyen",
    ],
    Role.SUSPECT: [".Learn Spam", ".Junk.Not spam", ".mogelijke-spam"],
    Role.OWN: [".Sent Items", "sent-mail-jan-2020", ".&AMk-l&AOk-ments envoy&AOk-s", "Notes"],
    Role.TRASH: [".Trash.Junk", ".Posta eliminata", "Trash.sbd", ".Gel&APY-schte Elemente"],
    Role.KEPT: [
        *("ahmed.bin.ali", ".INBOX.Archive", ".Lists.spamassassin", "Not Spam", "non-spam"),
        *(".R&D", ".A&B-", "Binary", "Presents"),
    ],
}


@pytest.mark.parametrize(("role", "name"), [(r, n) for r, names in NAMES.items() for n in names])
def test_names(role, name):
    assert role_of(names_in(name)) is role


def test_junk_is_not_ham_whatever_its_name(site):
    file_in(site.ham, "", 0)
    file_in(site.ham, ".Correo no deseado", 1)
    for number in range(10, 18):
        file_in(site.ham, ".Sothach", number, delivered(number, number > 11))
    assert site.labels() == {key(message(0)): "ham"}
    assert len(site.labels(ham=[site.ham / ".Sothach"])) == 8


def test_ham_is_withdrawn_when_its_folder_turns_out_to_be_junk(site):
    file_in(site.ham, ".Sothach", 0)
    assert len(site.labels()) == 1
    for number in range(10, 18):
        file_in(site.ham, ".Sothach", number, delivered(number, True))
    assert site.labels() == {}


def test_an_account_named_with_bin_is_not_trash(site):
    file_in(site.ham / "ahmed.bin.ali", "", 0)
    site.configure(ham=(site.ham / "*",))
    assert len(site.labels()) == 1
