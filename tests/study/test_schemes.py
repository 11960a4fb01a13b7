"""Nothing that a contender is judged on has helped it to learn."""

from dataclasses import replace

import numpy as np
import pytest

from spamtune.config import Config
from spamtune.errors import UsageError
from spamtune.study.contenders import Arena
from spamtune.study.plan import Corpus, Request, owners, splits_by_run
from tests.support import study


def corpus_of(matrix=None, **outside):
    return Corpus(Config(), study.stock_rules(), matrix or study.matrix(), outside=outside)


def splits(scheme, corpus):
    return splits_by_run(scheme, Request((), (scheme,), runs=2, folds=4), corpus)


@pytest.mark.parametrize("scheme", ["folds", "time", "pooled"])
def test_near_duplicates_are_never_on_both_sides(scheme):
    matrix = replace(study.matrix(), duplicates=np.arange(120) // 5)
    for split in splits(scheme, corpus_of(matrix))[0]:
        assert len(split.test)
        assert not set(matrix.duplicates[split.train]) & set(matrix.duplicates[split.test])


def test_folds_judge_each_message_once_with_even_classes():
    corpus = corpus_of()
    folds = splits("folds", corpus)[0]
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(120))
    assert [np.bincount(corpus.matrix.is_spam[f.test]).tolist() for f in folds] == [[15, 15]] * 4


def test_time_judges_the_newest_of_each_class():
    matrix = study.matrix()
    ((split,), _) = splits("time", corpus_of(matrix))
    for label in False, True:
        train, test = (
            matrix.received[r[matrix.is_spam[r] == label]] for r in (split.train, split.test)
        )
        assert (len(train), len(test)) == (42, 18)
        assert train.max() < test.min()


def test_pooling_draws_half_of_each_owners_smaller_class_afresh():
    matrix = study.matrix(100, 30)
    (first,), (second,) = splits("pooled", corpus_of(matrix))
    assert first.train.tolist() != second.train.tolist()
    for owner in "alice", "bob":
        half = (matrix.mailboxes == f"{owner}/spam").sum() // 2
        drawn = matrix.mailboxes[first.train]
        assert (drawn == f"{owner}/ham").sum() == (drawn == f"{owner}/spam").sum() == half


def test_a_maildir_and_its_junk_folder_have_one_owner():
    names = ["/a/Maildir", "/a/Maildir/.Junk", "/b/Maildir/.Sent", "/b/Maildir/.Junk", "/c/ham"]
    matrix = replace(
        study.matrix(3, 2), mailboxes=np.array(names, object), is_spam=np.arange(5) % 2 == 1
    )
    found = {owner: sorted(rows) for owner, rows in owners(matrix).items()}
    assert found == {"/a/Maildir": [0, 1], "/b/Maildir": [2, 3], "/": [4]}


def test_nobody_is_judged_where_an_outside_filter_was_not():
    corpus = corpus_of(hosted=np.where(np.arange(120) < 20, np.nan, 1.0))
    assert splits("whole", corpus)[0][0].test.tolist() == list(range(20, 120))


def test_bayes_is_trained_inside_the_fold():
    corpus = corpus_of()
    split = splits("folds", corpus)[0][0]
    flipped = corpus.matrix.is_spam.copy()
    flipped[split.test] ^= True
    one, other = (
        Arena(corpus, split),
        Arena(corpus_of(replace(corpus.matrix, is_spam=flipped)), split),
    )
    assert np.isfinite(one.test.bayes).sum() > 20
    np.testing.assert_array_equal(one.test.bayes, other.test.bayes)
    np.testing.assert_array_equal(one.train.bayes, other.train.bayes)


@pytest.mark.parametrize("scheme", ["folds", "pooled"])
def test_one_spam_is_too_little(scheme):
    with pytest.raises(UsageError, match="too little mail"):
        splits(scheme, corpus_of(study.matrix(20, 1)))


def test_undated_mail_cannot_go_forward_in_time():
    with pytest.raises(UsageError, match="no date"):
        splits("time", corpus_of(replace(study.matrix(), received=np.zeros(120, np.int64))))
