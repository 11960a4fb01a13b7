import itertools

import numpy as np
import pytest

from spamtune.model import RuleSet, Tuning
from spamtune.scoring.totals import mislearned
from tests.support.differential import ask
from tests.support.evidence import from_columns, rule

RULES = [
    rule("HEAD", 2.5, "header", "Subject =~ /head/"),
    rule("BODY", 9, "body", "/body/"),
    rule("BOTH", 1.2, "meta", "HEAD && BODY", depends_on=("HEAD", "BODY")),
    rule("KIND", -2.45, "body", "/kind/"),
    rule("APART", 6, "body", "/apart/", ["noautolearn"]),
    rule("SPAMMY", 1.5, "body", "/spammy/", ["learn"]),
    rule("HAMMY", -1.5, "body", "/hammy/", ["learn"]),
]
WOULD_LEARN = """do {
    my $said = $status->{main}->call_plugins("autolearn_discriminator", {permsgstatus => $status});
    $said ? $said->[0] : undef }"""


@pytest.mark.needs("spamassassin")
def test_it_learns_what_spamassassin_learns():
    text = "".join(
        f"{r.kind} {r.name} {r.definition}\nscore {r.name} {r.scores[0]}\n"
        + (f"tflags {r.name} {' '.join(r.tflags)}\n" if r.tflags else "")
        for r in RULES
    )
    words = [r.name for r in RULES if r.kind != "meta"]
    hits = np.array(list(itertools.product([0, 1], repeat=len(words))))
    subjects = [" ".join(itertools.compress(words, row)).lower() for row in hits]
    said = ask(
        text, [f"Subject: {s}\n\n.\n" for s in subjects], WOULD_LEARN, ("AutoLearnThreshold",)
    )
    assert set(said) == {0, 1, None}

    columns = dict(zip(words, hits.T, strict=True)) | {"BOTH": hits[:, 0] & hits[:, 1]}
    stock_rules = RuleSet({r.name: r for r in RULES}, 5.0, "")
    for learned_as in (0, 1):
        matrix = from_columns([not learned_as] * len(hits), columns)
        assert mislearned(matrix, stock_rules, Tuning(5)).tolist() == [
            s == learned_as for s in said
        ]
