"""`spamtune compare`, as an admin runs it."""

import csv
import json
import os
import sqlite3
import subprocess
import time
from contextlib import closing
from glob import glob

import pytest
from distributed import LocalCluster

from spamtune.optimise.algorithms import NAMES
from spamtune.study.rivals import spambayes_tokens
from tests.support import study
from tests.support.mail import message

pytestmark = pytest.mark.needs("spamassassin")

QUICK = "--algorithms=nsga2,grindstone", "--runs=2", "--folds=2"


def by_name(result, table="summary"):
    return {row["name"]: row for row in result[table]}


def without_times(result):
    return [{**row, "seconds": None} for row in result["runs"]], result["tests"], result["fronts"]


def test_every_algorithm_beats_the_stock_scores_on_held_out_mail(site):
    options = f"--algorithms={','.join(NAMES)}", "--schemes=time", "--runs=1", "--ham-cost=1"
    rows = by_name(site.json("compare", *site.mail, *options))
    assert list(rows) == [*NAMES, "stock"]
    assert rows["auto"]["cost"] <= rows["stock"]["cost"]  # its guards may refuse so little mail
    for name in set(NAMES) - {"auto"}:
        assert rows[name]["cost"] < rows["stock"]["cost"], name


@pytest.mark.needs("crm", "bogofilter")
def test_the_rivals_learn_from_the_mail(site):
    rivals = "bayes", "spambayes", "crm114", "bogofilter"
    options = "--algorithms=", f"--rivals={','.join(rivals)}", "--folds=3", "--runs=1"
    result = site.json("compare", *site.mail, *options)
    assert {name: row["auc"] > 0.6 for name, row in by_name(result).items()} == dict.fromkeys(
        rivals, True
    )
    assert any("reimplementation" in note for note in result["notes"])


@pytest.mark.needs("crm")
def test_an_interrupted_rival_leaves_no_mail_behind(site, tmp_path):
    line = site.line("compare", *site.mail, "--algorithms=", "--rivals=crm114", "--runs=1000")
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen([*line, "--jobs=2"], env=environment, stderr=subprocess.PIPE) as process:
        while not glob(f"{tmp_path}/*/*/spam.css"):
            assert process.poll() is None
            time.sleep(0.02)
        process.terminate()
        assert b"Traceback" not in process.communicate()[1]
    assert not list(tmp_path.iterdir())


def test_the_stock_scores_do_what_evaluate_says(site):
    result = site.json("compare", *site.logs, "--algorithms=", "--schemes=whole,folds")
    (expected,) = site.json("evaluate", *site.logs, "stock")["scores"]
    for row in result["summary"]:
        assert {name: row[name] for name in expected["overall"]} == expected["overall"]
    weeks = {row["week"]: row["spam_error"] for row in result["weeks"]}
    assert weeks == {week: row["spam_error"] for week, row in expected["weeks"].items()}


def test_tables_and_plots_are_written(site, tmp_path):
    verdicts = tmp_path / "=$1+$.csv"
    evidence = study.matrix()
    rows = zip(evidence.keys[10:], evidence.is_spam[10:], strict=True)
    verdicts.write_text("".join(f"{key},{is_spam}\n" for key, is_spam in rows))
    options = "--algorithms=nsga2,spea2", "--runs=2", "--folds=0", f"--verdicts={verdicts}"
    shown = site.run("compare", *site.logs, *options, f"--output={tmp_path}/out").stdout
    assert max(map(len, shown.splitlines())) <= 80
    assert "flatter" in shown
    assert "the 10 messages that" in " ".join(shown.split())
    with open(tmp_path / "out/summary.csv", encoding="utf-8-sig") as file:
        costs = {row["name"]: float(row["cost"]) for row in csv.DictReader(file)}
    assert costs["'=$1+$"] == 0 < costs["nsga2"] < costs["stock"]
    saved = json.loads((tmp_path / "out/results.json").read_text())
    assert [row["cost"] for row in saved["summary"]] == list(costs.values())
    assert {row["ham"] + row["spam"] for row in saved["summary"]} == {110}
    plots = {path.stem for path in (tmp_path / "out").glob("*.png")}
    kinds = "fronts", "surfaces", "attainment", "differences", "tcr", "weeks"
    assert plots == {f"whole-{kind}" for kind in kinds}


def test_a_study_goes_on_where_it_stopped(tmp_path):
    site = study.study_site(tmp_path)
    whole = site.json("compare", *site.logs, *QUICK, "--jobs=2")
    with closing(sqlite3.connect(tmp_path / "state/spamtune.db")) as database, database:
        database.execute("DELETE FROM study_runs WHERE rowid > 3")
    resumed = site.run("compare", "--json", *site.logs, *QUICK, "--jobs=1")
    assert "3 of 10 fits done earlier" in resumed.stderr
    assert without_times(json.loads(resumed.stdout)) == without_times(whole)
    assert (
        "earlier"
        not in site.run("compare", *site.logs, "--algorithms=", "--folds=2", "--ham-cost=2").stderr
    )
    log = tmp_path / "ham.log"
    log.write_text(log.read_text().replace("TABLE", "PILLS", 1))
    assert "earlier" not in site.run("compare", *site.logs, "--algorithms=", "--folds=2").stderr


def test_a_cluster_gives_the_same_results(site):
    local = site.json("compare", *site.logs, *QUICK)
    options = {"n_workers": 1, "threads_per_worker": 2, "processes": False}
    with LocalCluster(
        protocol="tcp", host="127.0.0.1", dashboard_address=None, **options
    ) as cluster:
        scheduler = f"--scheduler={cluster.scheduler_address}"
        remote = site.json("compare", *site.logs, *QUICK, "--restart", scheduler)
        assert cluster.scheduler.n_tasks == 10
    assert without_times(remote) == without_times(local)


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--algorithms=nsga4", "unknown algorithm or rival 'nsga4'"),
        ("--algorithms=satrain", "needs the mail itself"),
        ("--rivals=spambayes", "reads the mail itself"),
        ("--rivals=bayes", "no Bayes probabilities"),
        ("--schemes=weekly", "unknown scheme"),
        ("--folds=1", "2 or more"),
        ("--ham-cost=nan", "not a number"),
        ("--verdicts=stock.csv", "a name of its own"),
    ],
)
def test_what_cannot_be_run_is_refused(site, option, complaint):
    assert complaint in site.run("compare", *site.logs, option, status=2).stderr


def test_spambayes_makes_its_kinds_of_token():
    body = "<b>Cheap</b> to me bob@example.org http://a.example/x Pneumonoultramicroscopic\n"
    tokens = spambayes_tokens(message(subject="Hi!!", body=body))
    assert tokens >= {"cheap", "email name:bob", "url:example", "skip:p 20", "subject:!!"}
    assert not tokens & {"to", "<b>cheap</b>"}
