"""Make the demo's data from labelled mail: python -m tools.demo_data HAM SPAM [SCAN OPTIONS]."""

import json
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from spamtune.config import Config
from spamtune.demo import DATA
from spamtune.evidence.masscheck import read_logs, write_log
from spamtune.optimise.problem import unproven
from spamtune.siteconf.policy import policy_reason
from spamtune.siteconf.site import read_site
from spamtune.tune.generated import usable_subrules


def main(ham: str, spam: str, *options: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        logs = Path(scratch, "ham.log"), Path(scratch, "spam.log")
        scan = [sys.executable, "-m", "spamtune", "scan", "--state-dir", scratch, "--ham", ham]
        scan += ["--spam", spam, "--ham-log", logs[0], "--spam-log", logs[1], *options]
        subprocess.run(scan, check=True)
        stock_rules = read_site(Config(state_dir=Path(scratch))).stock_rules
        matrix, _ = read_logs([logs[0]], [logs[1]], stock_rules, 0)

    # Without the rules' text the demo cannot tell which are policy or accidents, so do that here.
    usable = set(usable_subrules(matrix, stock_rules, ()))
    names = [name for name in matrix.names if name in usable or not name.startswith("__")]
    hits = matrix.hits[:, [matrix.columns[name] for name in names]]
    hits.data = np.where(np.isin(np.array(names)[hits.indices], list(usable)), 1, hits.data)
    matrix = replace(matrix, names=tuple(names), hits=hits)
    for label, members in (("ham", ~matrix.is_spam), ("spam", matrix.is_spam)):
        rows = np.flatnonzero(members)
        numbers = [f"{label}/{number}" for number in range(len(rows))]
        write_log(DATA / f"{label}.log.gz", matrix.take(rows), stock_rules, numbers)
        (DATA / f"{label}.log.gz").chmod(0o644)
    stock = {
        "required_score": stock_rules.required_score,
        "fixed": [
            n
            for n in names
            if n in unproven(matrix, stock_rules) or policy_reason(stock_rules, n, ())
        ],
        "scores": {name: stock_rules.rules[name].scores[0] for name in names},
    }
    (DATA / "scores.json").write_text(json.dumps(stock, indent=0) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
