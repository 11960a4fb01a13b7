"""Five classifiers on all the features, and on those that CFS selects inside each fold."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.naive_bayes import BernoulliNB, GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import QuantileTransformer
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from threadpoolctl import threadpool_limits

from spamtune.errors import UsageError
from spamtune.output import track
from spamtune.prune.selection import Features, select
from spamtune.scoring.matrix import Floats, Ints, Mask
from spamtune.scoring.metrics import area_under_curve, count_errors, f_score, grouped_folds

LEAST_OF_EACH = 10  # distinct rows of each class
_MOST_HIDDEN_UNITS = 256  # the paper has one for each feature, and 234 features at most
_QUANTILES = 1000
_LEAST_TO_STOP_EARLY = 100  # of each class, so that a tenth of them can be set aside


def _naive_bayes(values: Floats, is_spam: Mask, seed: int) -> Any:
    return BernoulliNB() if np.isin(values, (0, 1)).all() else GaussianNB()


def _perceptron(values: Floats, is_spam: Mask, seed: int) -> Any:
    return MLPClassifier(
        (min(values.shape[1], _MOST_HIDDEN_UNITS),),
        activation="logistic",
        solver="sgd",
        batch_size=min(32, len(values) // 2),
        learning_rate_init=0.3,
        momentum=0.2,
        nesterovs_momentum=False,
        max_iter=500,
        early_stopping=bool(min(is_spam.sum(), (~is_spam).sum()) >= _LEAST_TO_STOP_EARLY),
        n_iter_no_change=20,
        random_state=seed,
    )


CLASSIFIERS: dict[str, Callable[[Floats, Mask, int], Any]] = {
    "naive Bayes": _naive_bayes,
    "decision tree": lambda _, __, seed: DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=2, random_state=seed
    ),
    "AdaBoost": lambda _, __, seed: AdaBoostClassifier(random_state=seed),
    "SVM": lambda *_: SVC(kernel="rbf"),
    "MLP": _perceptron,
}


@dataclass(frozen=True)
class Performance:
    """Means over the folds. Spam is the positive class."""

    f1: float
    auc: float
    seconds: float  # CPU time to fit and to predict


@dataclass(frozen=True)
class Classifier:
    name: str
    before: Performance
    after: Performance


@dataclass(frozen=True)
class Selection:
    ham: int
    spam: int
    features: int
    folds: int
    selected_in_folds: list[int]
    seconds: float  # CPU time of one selection
    selected: list[str]  # on all the rows
    classifiers: list[Classifier]


def study_selection(features: Features, folds: int, seed: int) -> Selection:
    rng = np.random.default_rng(seed)
    is_spam = features.is_spam
    fold = _folds(features, folds, rng)
    results: dict[str, list[list[tuple[float, float, float]]]] = {name: [] for name in CLASSIFIERS}
    sizes = []
    with threadpool_limits(1):
        for number in track(range(fold.max() + 1), "Cross-validating", int(fold.max()) + 1):
            train = fold != number
            values = _prepared(features.values, train)
            chosen = select(values[train], is_spam[train], rng)
            sizes.append(int(chosen.sum()))
            for name, own in results.items():
                own.append(
                    [_judge(name, v, is_spam, train, seed) for v in (values, values[:, chosen])]
                )
        started = time.process_time()
        selected = select(_prepared(features.values, fold >= 0), is_spam, rng)
    return Selection(
        ham=int((~is_spam).sum()),
        spam=int(is_spam.sum()),
        features=len(features.names),
        folds=len(sizes),
        selected_in_folds=sizes,
        seconds=time.process_time() - started,
        selected=sorted(features.names[column] for column in np.flatnonzero(selected)),
        classifiers=[
            Classifier(name, *(Performance(*means) for means in np.mean(own, axis=0).tolist()))
            for name, own in results.items()
        ],
    )


def _folds(features: Features, folds: int, rng: np.random.Generator) -> Ints:
    is_spam, least = features.is_spam, max(folds, LEAST_OF_EACH)
    ham, spam = (
        len(np.setdiff1d(features.groups[side], features.groups[~side]))
        for side in (~is_spam, is_spam)
    )
    if min(ham, spam) < least:
        raise UsageError(
            f"{folds} folds take {least} distinct examples each of ham and spam, "
            f"but there are {ham:,} and {spam:,}; label more"
        )
    return grouped_folds(features.groups, is_spam, folds, rng)


def _prepared(values: Floats, train: Mask) -> Floats:
    """Gaps filled, and each value replaced by its rank from 0 to 1, as the training rows have it.

    Counts have long tails. Scaled by their range, nearly all would be next to zero.
    """
    if not values.shape[1]:
        return values
    steps = make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True),
        QuantileTransformer(n_quantiles=min(int(train.sum()), _QUANTILES), subsample=None),
    )
    return np.asarray(steps.fit(values[train]).transform(values))


def _judge(
    name: str, values: Floats, is_spam: Mask, train: Mask, seed: int
) -> tuple[float, float, float]:
    started = time.process_time()
    margins = _margins(name, values[train], is_spam[train], values[~train], seed % 2**32)
    seconds = time.process_time() - started
    f1 = f_score(count_errors(is_spam[~train], margins > 0), beta=1)
    auc = area_under_curve(is_spam[~train], margins)
    return f1 or 0.0, 0.5 if auc is None else auc, seconds


def _margins(name: str, values: Floats, is_spam: Mask, unseen: Floats, seed: int) -> Floats:
    """Above zero for spam. With nothing to go by, every row gets the commoner class."""
    if not values.any():
        return np.full(len(unseen), is_spam.mean() - 0.5)
    model = CLASSIFIERS[name](values, is_spam, seed)
    # The classes weigh the same. Where spam is rare, never to predict it would be the best fit.
    weights = compute_sample_weight("balanced", is_spam)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(values.astype(np.float32), is_spam, sample_weight=weights)
    if hasattr(model, "decision_function"):
        return np.asarray(model.decision_function(unseen))
    if hasattr(model, "predict_joint_log_proba"):  # its probabilities round to 0 and 1
        return np.asarray(model.predict_joint_log_proba(unseen) @ [-1, 1])
    return np.asarray(model.predict_proba(unseen)[:, 1] - 0.5)
