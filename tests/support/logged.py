"""Write logs as the plug-in does, and read them back as evidence."""

import hashlib
import json
import time

from spamtune.delivery.matching import clues_in
from spamtune.delivery.recorded import recorded_hits
from spamtune.mail.intake import take_in
from spamtune.model import Inputs, Rule, RuleSet
from spamtune.store.database import open_database


def rule(name, score=1.0, *tflags, kind="body", definition="/x/", depends_on=()):
    scores = score if isinstance(score, tuple) else (score,) * 4
    return Rule(name, kind, definition, scores, frozenset(tflags), depends_on)


def band(name, low, high):
    return rule(name, (0, 0, 1, 1), "learn", definition=f"eval:check_bayes('{low}', '{high}')")


def rule_set(*extra):
    rules = [
        rule("RCVD_IN_BL", (0, 2.5, 0, 2.5), "net"),
        rule("__LISTED", 1, "net"),
        rule("OFFER", 1.5),
        *(rule(name) for name in ("A", "B", "C", "AWL")),
        rule("ALL_TRUSTED", -1, "userconf"),
        band("BAYES_00", "0.00", "0.01"),
        band("BAYES_99", "0.99", "1.00"),
        band("BAYES_999", "0.999", "1.00"),
        *extra,
    ]
    return RuleSet({rule.name: rule for rule in rules}, 5.0, "fingerprint")


STOCK_RULES = rule_set()


def rule_list(directory, stock_rules=STOCK_RULES):
    sets = {
        name: sum(1 << n for n, score in enumerate(rule.scores) if score)
        for name, rule in stock_rules.rules.items()
    }
    data = json.dumps(sets).encode()
    name = hashlib.sha256(data).hexdigest()[:16]
    (directory / f"rules-{name}.json").write_bytes(data)
    return name


def record(mail, **changes):
    clues = clues_in(mail)
    without_id = clues_in(mail.replace(b"Message-ID:", b"X-Id:")).contents
    fields = {
        "v": 1,
        "time": time.time() - 1,
        "set": 3,
        "rules": "0" * 16,
        "content": next((c for c in clues.contents if c not in without_id), without_id[0]),
        "trace": clues.traces[0],
        "complete": True,
        "score": 0,
        "required": 5,
        "bayes": None,
        "dynamic": {},
        "hits": {},
    }
    return json.dumps(fields | changes).encode()


def log_scan(directory, mail, stock_rules=STOCK_RULES, **changes):
    with (directory / "hits-0.jsonl").open("ab") as log:
        log.write(b"\n" + record(mail, rules=rule_list(directory, stock_rules), **changes) + b"\n")


def evidence(site, stock_rules=STOCK_RULES, rescans=None):
    """The deliveries by file name, and the notes. `rescans` gives local hits by file name."""
    with open_database(site.state) as database:
        mail = take_in(database, site.config, Inputs()).mail
        names = {m.key: m.path.rpartition("/")[2] for m in mail}
        rescanned = {key: (rescans or {}).get(name, ()) for key, name in names.items()}
        recorded = recorded_hits(database, site.config, stock_rules, mail, rescanned)
    return {names[key]: found for key, found in recorded.deliveries.items()}, recorded.notes
