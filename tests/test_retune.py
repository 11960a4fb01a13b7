import json
import random
from pathlib import Path

import pytest

from spamtune import retune as pipeline
from spamtune.errors import SpamtuneError
from spamtune.files import locked
from spamtune.model import Inputs
from spamtune.scoring.totals import totals
from spamtune.store.database import open_database
from spamtune.store.results import load_proposal
from tests.support.differential import ask_in
from tests.support.mail import message, prose, put
from tests.support.small_site import small_site

pytestmark = pytest.mark.needs("spamassassin")

# word: (chance in ham, chance in spam)
WORDS = {"pills": (0.02, 0.7), "offer": (0.05, 0.8), "minutes": (0.5, 0.05), "cheap": (0.02, 0.7)}


@pytest.fixture
def site():
    with small_site() as site:
        rng = random.Random(0)
        for number in range(300):
            is_spam = number % 2
            words = [word for word, chances in WORDS.items() if rng.random() < chances[is_spam]]
            body = f"{' '.join(words * 2)}\n{prose(number)}"
            data = message(number * 600, body=body, author=f"a@sender{number}.org")
            put(site.root / ("spam" if is_spam else "ham") / str(number), data)
        yield site


def tune(site, *arguments, status=0):
    mail = ("--ham", site.root / "ham", "--spam", site.root / "spam")
    return site.run("tune", *mail, *arguments, status=status)


def inputs(site):
    return Inputs((site.root / "ham",), (site.root / "spam",))


def test_predicted_totals_are_spamassassins_with_the_written_file(site):
    site.configure(score_set=0)
    output = site.root / "scores.cf"
    shown = tune(site, "--output", output).stdout
    assert "Talks of pills" in shown
    assert max(len(line) for line in shown.splitlines() if str(site.root) not in line) <= 80
    assert "SPAMTUNE_CHEAP" in output.read_text()
    with open_database(site.state) as database:
        gathered = pipeline.gather(database, site.config, inputs(site))
    predicted = totals(
        gathered.matrices[0], gathered.site.stock_rules, load_proposal(site.state).tuning
    )

    output.rename(site.site / "zz.cf")
    messages = [Path(mail.path).read_bytes() for mail in gathered.mail]
    assert ask_in(site.site, site.rules, messages, "0 + $status->get_score") == predicted.tolist()


def test_the_same_seed_gives_the_same_file_and_another_cost_needs_no_search(site):
    files = [site.root / f"{number}.cf" for number in range(3)]
    common = ("--score-set=0", "--seed=7", "--output")
    assert "last search" not in tune(site, *common, files[0]).stderr
    assert "last search" in tune(site, "--ham-cost=1", *common, files[1]).stderr
    tune(site, "--state-dir", site.root / "other", "--ham-cost=1", *common, files[2])
    assert files[0].read_text() != files[1].read_text() == files[2].read_text()


def test_a_site_with_network_tests_gets_local_scores_that_never_go_live_unannounced(site):
    site.append("dns_available yes\nbayes_min_ham_num 20\nbayes_min_spam_num 20\n")
    for shown in (tune(site), site.run("apply", "--dry-run")):
        assert "change none of its verdicts" in " ".join(shown.stdout.split())
    proposal, stock = load_proposal(site.state), site.read().stock_rules
    assert proposal.score_sets == (0,) and not proposal.teach
    assert proposal.tuning.required_score == stock.required_score
    for name, scores in proposal.tuning.scores.items():
        assert scores[1:] == (stock.rules[name].scores[1:] if name in stock.rules else (0, 0, 0))
    assert not site.json("apply", "--auto")["changed"]


def test_the_configured_folders_get_no_scores_that_the_site_does_not_use(site):
    site.append("dns_available yes\nuse_bayes 0\n")
    site.configure(folders={"ham": "ham", "spam": "spam"})
    result = site.run("tune", "--output", site.root / "scores.cf", status=3)
    assert "score set 0" in result.stdout and "beyond" in result.stdout
    assert "spamtune init" in result.stderr
    assert load_proposal(site.state) is None
    assert not (site.root / "scores.cf").exists()


def test_too_little_mail_is_a_reason_in_json_and_status(site):
    few = ("--ham", site.root / "ham/0", "--spam", site.root / "spam/1", "--score-set=0")
    found = site.json("tune", *few, status=3)
    assert found["proposal"] is None
    assert "49 more good messages and 49 more spams" in found["reason"]
    assert "49 more" in json.dumps(site.json("status"))


def test_output_never_replaces_the_admins_file(site):
    before = site.local_cf.read_bytes()
    assert "spamtune reads" in tune(site, "--output", site.local_cf, status=2).stderr
    assert site.local_cf.read_bytes() == before


def test_an_unknown_algorithm_is_refused_before_the_scan(site):
    assert "nsga2" in tune(site, "--algorithm=nsga", status=2).stderr
    assert site.json("status")["messages"] == {"ham": 0, "spam": 0}


def test_two_retunes_do_not_run_at_once(site):
    with locked(site.state / "retune.lock", busy=""):
        assert "another retune is running" in tune(site, status=1).stderr


def test_a_rule_update_during_the_search_leaves_no_stale_proposal(site, monkeypatch):
    site.configure(score_set=0)
    real = pipeline.propose

    def propose_while_rules_change(*arguments, **options):
        (site.rules / "20_new.cf").write_text("body NEW /new/\n")
        return real(*arguments, **options)

    monkeypatch.setattr(pipeline, "propose", propose_while_rules_change)
    with open_database(site.state) as database, pytest.raises(SpamtuneError, match="rules changed"):
        pipeline.retune(database, site.config, inputs(site))
    assert load_proposal(site.state) is None
    tune(site)


def test_a_damaged_saved_search_is_made_anew(site):
    tune(site, "--score-set=0")
    saved = site.state / "fronts-0.npz"
    saved.write_bytes(saved.read_bytes()[:2000])
    assert "last search" not in tune(site, "--score-set=0").stderr
