"""`spamtune evaluate`, against the real SpamAssassin's verdicts."""

import pytest

from spamtune.model import Proposal, SubruleMeta, Tuning
from spamtune.siteconf.block import render
from spamtune.store.database import open_database
from spamtune.store.results import record_fit, save_proposal
from tests.support import study
from tests.support.differential import ask_in

pytestmark = pytest.mark.needs("spamassassin")

META = SubruleMeta(("WINNER",))
TUNING = Tuning(4.0, {"TABLE": (0.5,) * 4, META.name: (2.5,) * 4}, (META,))
FILES = {
    "spamtune's own": render(TUNING, study.stock_rules()),
    "short scores": "required_hits 3\r\nscore TABLE 0.1 # too high\r\nscore PILLS (2)\r\n",
    "a rule switched off under a meta": "required_score 2\nscore OFFER 0 0 0 0\n",
    "a new meta": "meta PLAIN PILLS && !TABLE\nscore PLAIN 5\n",
    "a new body rule": "body NEW /word1x|word3x/\nscore NEW 5\n",
}


def errors(measured):
    return measured["overall"]["false_positives"], measured["overall"]["false_negatives"]


def spamassassins_errors(site, tmp_path, text):
    for path in (site.root / "site").iterdir():
        (tmp_path / path.name).symlink_to(path)
    (tmp_path / "zz.cf").write_text(text)
    flagged = {}
    for label in "ham", "spam":
        mail = [path.read_bytes() for path in site.root.glob(f"*/{label}/*")]
        verdicts = ask_in(tmp_path, site.root / "rules", mail, "$status->is_spam ? 1 : 0")
        flagged[label] = sum(verdicts)
    return flagged["ham"], study.SPAM - flagged["spam"]


@pytest.mark.parametrize("kind", FILES)
def test_a_file_gets_spamassassins_own_verdicts(site, tmp_path, kind):
    expected = spamassassins_errors(site, tmp_path, FILES[kind])
    mail = *site.mail, "--score-set=0"
    for inputs in [mail] if kind == "a new body rule" else [mail, site.logs]:
        stock, given = site.json("evaluate", *inputs, "stock", tmp_path / "zz.cf")["scores"]
        assert errors(given) == expected != errors(stock)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (FILES["a new body rule"], "the rule NEW, whose hits these logs cannot tell"),
        ("score TABLE 1,5\n", "fails lint"),
        ("\ufeffscore TABLE 1\n", "byte-order mark"),
        ("score TABLE 1\n".encode("utf-16-le").decode(), "UTF-16"),
        ("# mine\rscore TABLE 1\r", "CR line ends"),
        ("s\0c\0", "not a .cf file"),
    ],
)
def test_a_file_that_cannot_be_judged_is_refused(site, tmp_path, content, complaint):
    (tmp_path / "bad.cf").write_text(content)
    stderr = site.run("evaluate", *site.logs, tmp_path / "bad.cf", status=2).stderr
    assert complaint in stderr
    assert "~evaluate" not in stderr


def test_it_says_when_the_scores_were_fitted_to_the_mail(tmp_path):
    site = study.study_site(tmp_path)
    assert "no proposal" in site.run("evaluate", *site.logs, "proposal", status=3).stderr
    save_proposal(tmp_path / "state", Proposal(TUNING, "other rules", (0,), 1))
    notes = " ".join(site.json("evaluate", *site.logs)["notes"])
    assert "proposal: if these scores were fitted to this mail" in notes
    assert "rules have changed" in notes
    with open_database(tmp_path / "state") as database:
        record_fit(database, TUNING, study.matrix().keys[:70])
    with open(tmp_path / "site/local.cf", "a") as local_cf:
        local_cf.write(FILES["spamtune's own"])
    result = site.json("evaluate", *site.logs, "stock", "live", "proposal")
    stock, live, proposal = result["scores"]
    assert [each["fitted_messages"] for each in result["scores"]] == [0, 70, 70]
    assert errors(stock) != errors(live) == errors(proposal)
    assert "live: these scores were fitted to 70 of the 120 messages" in " ".join(result["notes"])


def test_mailboxes_and_weeks_add_up_to_the_whole(site):
    (live,) = site.json("evaluate", *site.logs)["scores"]
    assert list(live["mailboxes"]) == ["alice/ham", "alice/spam", "bob/ham", "bob/spam"]
    assert len(live["weeks"]) == 5
    for parts in live["mailboxes"], live["weeks"]:
        assert sum(part["cost"] for part in parts.values()) == live["overall"]["cost"] > 0


def test_long_names_fit_in_80_columns(site, tmp_path):
    paths = [tmp_path / f"{'long-name-' * 3}{number}.cf" for number in range(3)]
    for path in paths:
        path.write_text(FILES["spamtune's own"])
    options = "--by=week", "--by=mailbox", "--beta=2", "--spam-ratio=17.5"
    shown = site.run("evaluate", *site.logs, *paths, *options).stdout
    table = shown[shown.index("Threshold") : shown.index("ROC")].splitlines()
    assert max(map(len, table)) <= 80
    assert "…" not in shown
    assert {"F2", "17.5", "2023-11-13", "bob/spam"} <= set(shown.split())
