"""Real hit logs to try spamtune on: the SpamAssassin public corpus, without any of its text."""

import json
from dataclasses import replace
from pathlib import Path

from spamtune.config import Config, Folders
from spamtune.evidence.gather import Evidence
from spamtune.evidence.masscheck import read_logs
from spamtune.model import Rule, RuleSet, SiteRules
from spamtune.retune import Retune, conclude
from spamtune.tune.propose import propose

DATA = Path(__file__).parent
CREDIT = "the SpamAssassin public corpus (2002), labelled by the Apache SpamAssassin project"


def run_demo(config: Config) -> Retune:
    stock = json.loads((DATA / "scores.json").read_bytes())
    rules = {name: Rule(name, "", "", (s, s, s, s)) for name, s in stock["scores"].items()}
    stock_rules = RuleSet(rules, stock["required_score"], "demo", settings={"use_bayes": "0"})
    matrix, _ = read_logs([DATA / "ham.log.gz"], [DATA / "spam.log.gz"], stock_rules, 0)
    site, config = SiteRules.untuned(stock_rules), replace(config, pinned=tuple(stock["fixed"]))
    config = replace(config, folders=Folders(fair_sample=True))  # no other mail is to come
    return conclude(Evidence.of_matrix(site, matrix), config, propose(site, {0: matrix}, config))
