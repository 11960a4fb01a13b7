"""`report` and `rules`, as an admin runs them."""

import csv
import html
import io
import re
import shlex
import stat

import pytest

from spamtune.model import Proposal
from spamtune.store.results import save_proposal
from tests.support.mail import message, put
from tests.support.report import HOSTILE, META, SHOWN, TUNING
from tests.support.study import study_site

pytestmark = pytest.mark.needs("spamassassin")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = study_site(tmp_path_factory.mktemp("report"))
    put(site.root / "site/z.cf", f"describe PILLS {HOSTILE}\nscore PILLS 1.25\n".encode())
    put(site.root / "bob/ham/hostile", message(-1, subject=HOSTILE, body="pills rarity\n"))
    site.run("rules", *site.mail)
    return site


def rules(site, *arguments):
    return {rule["name"]: rule for rule in site.json("rules", *site.mail, *arguments)["rules"]}


def test_rules_counts_what_the_mail_holds(site):
    pills = rules(site)["PILLS"]
    for label in ("ham", "spam"):
        files = site.root.glob(f"*/{label}/*")
        assert pills[label] == sum(b"pills" in file.read_bytes() for file in files)
    assert (pills["stock"], pills["file"]) == (1.25, str(site.root / "site/z.cf"))


def test_rules_are_chosen_and_ordered(site):
    assert list(rules(site, "p*", "OFFER", "--sort=name")) == ["OFFER", "PICTURE", "PILLS"]
    assert next(iter(rules(site, "--sort=score"))) == "TABLE"
    assert "TABLE" in rules(site, "--remarks").keys() < rules(site).keys()
    assert "did you mean PILLS?" in site.run("rules", *site.mail, "PILS", status=2).stderr


def test_a_description_stays_text_in_the_terminal_and_in_csv(site):
    text = site.run("rules", *site.mail).stdout
    assert SHOWN in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80
    table = csv.DictReader(io.StringIO(site.run("rules", *site.mail, "--csv").stdout))
    rows = {row["name"]: row for row in table}
    assert rows["PILLS"]["description"].startswith(f"'{SHOWN}")
    assert rows["PILLS"]["description"].isprintable()
    assert rows["MINUTES"]["live"] == "-1.0"


def test_rules_shows_a_proposal_and_its_generated_rules(site):
    save_proposal(site.root / "state", Proposal(TUNING, "0" * 16, (2,), 0))
    try:
        found, text = rules(site), site.run("rules", *site.mail).stdout
    finally:
        save_proposal(site.root / "state", None)
    assert (found["PILLS"]["live"], found["PILLS"]["proposed"]) == (1.25, 4)
    assert found[META.name]["spam"] > 0
    assert max(map(len, text.splitlines())) <= 80


def test_a_draft_shows_its_hits_its_score_and_its_gain(site, tmp_path):
    draft = put(
        tmp_path / "draft.cf",
        b"body __WIN /winner/\r\nmeta GOOD __WIN && OFFER\r\nscore GOOD 0.1\r\n"
        b"body BAD /rarity/\r\nscore BAD 9\r\nbody IDLE /never seen/\r\n",
    )
    arguments = (*site.mail, "--score-set=0", "--try", draft)
    result = site.json("rules", *arguments)
    found = {rule["stats"]["name"]: rule for rule in result["rules"]}
    assert found.keys() == {"__WIN", "GOOD", "BAD", "IDLE"}
    assert found["GOOD"]["earned"] > 2
    assert [found[name]["earned"] for name in ("BAD", "IDLE", "__WIN")] == [0, 0, None]
    assert result["as_written"]["false_positives"] == result["without"]["false_positives"] + 1
    assert result["gain"] > 0
    text = site.run("rules", *arguments).stdout
    assert f"ham   {SHOWN}" in text
    assert "\x1b" not in text
    assert "GOOD" not in rules(site, "--all")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (b"body BROKEN /(/\n", "fails lint"),
        (b"# nothing\n", "adds no rule"),
        (None, "No such file"),
    ],
)
def test_a_bad_draft_gets_one_line(site, tmp_path, text, complaint):
    draft = put(tmp_path / "draft.cf", text) if text else tmp_path / "draft.cf"
    result = site.run("rules", *site.logs, "--try", draft, status=2 if text else 1)
    assert complaint in result.stderr.splitlines()[-1]
    assert str(draft) in result.stderr


def test_the_report_is_private_and_agrees_with_evaluate(site, tmp_path):
    output = put(tmp_path / "report.html", b"an older, public one")
    answer = site.json("report", *site.mail, "--output", output, "--force")
    (live,) = site.json("evaluate", *site.mail)["scores"]
    assert answer["live"].items() <= live["overall"].items()
    assert answer["sentence"] in output.read_text()
    assert stat.S_IMODE(output.stat().st_mode) == 0o600


def test_the_report_replaces_no_link(site, tmp_path):
    (tmp_path / "link").symlink_to(put(tmp_path / "precious", b"kept"))
    assert "plain file" in site.run("report", "-o", tmp_path / "link", status=2).stderr
    assert (tmp_path / "link").read_text() == "kept"


@pytest.fixture
def tunable(tmp_path):
    site = study_site(tmp_path)
    for number in range(400):
        words = "pills offer" if number % 2 else "minutes"
        data = message(number * 9000 + 1, author=f"a@{number}.test") + words.encode()
        put(tmp_path / "bob" / ("spam" if number % 2 else "ham") / f"more{number}", data)
    return site


def test_the_pages_commands_give_the_figures_beside_them(tunable, tmp_path):
    tunable.run("tune", *tunable.mail, "--score-set=0", "--seed=3", "--ham-cost=5")
    page = html.unescape(re.sub("</?b>", "", (tmp_path / "state/report.html").read_text()))
    rows = re.findall(r"<code>spamtune (tune .*?)</code></th><td>(\d+)</td><td>(\d+)</td>", page)
    assert len({tuple(figures) for _, *figures in rows}) > 1
    for command, lost, missed in rows[::2]:
        (trial,) = tunable.json(*shlex.split(command))["trials"]
        errors = trial["proposed"]
        assert (errors["false_positives"], errors["false_negatives"]) == (int(lost), int(missed))


def test_explain_agrees_with_the_page_and_says_why_the_test_differs(tunable, tmp_path):
    tunable.run("tune", *tunable.mail, "--score-set=0")
    page = (tmp_path / "state/report.html").read_text()
    rows = [row for row in page.split("<tr>") if 'class="reasons"' in row]
    totals = {
        re.search(r"<code>(\w{12})<", row)[1]: re.findall(r'data-value="(.*?)"', row)
        for row in rows
    }
    key, (live, tested, proposed) = next(each for each in totals.items() if len(set(each[1])) == 3)
    explained = tunable.json("explain", key)
    assert explained["totals"]["live"]["points"] == float(live)
    assert explained["totals"]["proposed"]["points"] == float(proposed)
    assert f"test it went from {live} to {tested} points" in explained["evidence"][0]


def test_the_report_after_a_retune_is_about_that_retune(tunable, tmp_path):
    site = tunable
    (trial,) = site.json("tune", *site.mail, "--score-set=0")["trials"]
    answer = site.json("report", "--engine=spamassassin")
    assert answer["standing"] == "ready"
    assert (answer["live"], answer["proposed"]) == (trial["live"], trial["proposed"])
    assert "Note 3591001" in (tmp_path / "state/report.html").read_text()
    site.run("report", "--engine=spamassassin", "--redact", "-o", tmp_path / "redacted.html")
    assert "Note 3" not in (tmp_path / "redacted.html").read_text()
    ham = put(tmp_path / "new/ham", message(7, body="minutes\n"))
    spam = put(tmp_path / "new/spam", message(8, body="pills offer\n"))
    fresh = site.json("report", "--engine=spamassassin", "--ham", ham, "--spam", spam)
    assert fresh["sentence"] == "The new scores catch 1 more spam and lose no good mail."


@pytest.mark.parametrize("command", ["report", "rules", "review"])
def test_with_no_mail_it_says_how_to_give_some(site, tmp_path, command):
    result = site.run(command, "--state-dir", tmp_path / "state", status=2)
    assert "--ham and --spam" in result.stderr
