"""What a fit gains on held-out rows, and whether it harms. Scored without skordinal."""

from dataclasses import dataclass

import numpy as np

from benchmarks.everyday.cases import BASES
from benchmarks.quality.scores import quadratic_kappa
from skordinal import FrankWolfeMetricClassifier

# A harm is a loss of more than this, and of more than two standard errors.
MIN_HARM = 0.02
N_RESAMPLES = 40


@dataclass(frozen=True)
class Result:
    """A held-out gain over the untuned score, and the same on the tuning rows."""

    gain: float
    untuned: float
    is_harmed: bool
    claimed: float
    baseline: float


def default_call(case, base):
    params = {} if case.groups is None else {"groups": case.groups}
    model = FrankWolfeMetricClassifier(base, metric=case.metric, random_state=0)
    return model.fit(case.X[case.train], case.y[case.train], case.weights, **params)


def measure(case, base):
    model = default_call(case, base)
    untuned = model.predict_untuned(case.X[case.test])
    gain, is_harmed = compare(case, model.predict(case.X[case.test]), untuned)
    claimed = model.best_score_ - model.baseline_score_
    return Result(gain, score(case, untuned), is_harmed, claimed, model.baseline_score_)


def compare(case, tuned, untuned):
    """Return the gain of some held-out decisions over others, and if it is a harm."""

    def gain_on(rows):
        return score(case, tuned, rows) - score(case, untuned, rows)

    gain = gain_on(slice(None))
    if gain >= -MIN_HARM:
        return gain, False
    n_rows = len(case.test)
    resamples = np.random.default_rng(0).integers(n_rows, size=(N_RESAMPLES, n_rows))
    return gain, bool(gain < -2 * np.std([gain_on(rows) for rows in resamples]))


def score(case, predicted, rows=slice(None)):
    weights = 1 if case.test_weights is None else case.test_weights[rows]
    confusion = np.zeros((case.y.max() + 1,) * 2)
    np.add.at(confusion, (case.y[case.test][rows], predicted[rows]), weights)
    totals = confusion.sum(axis=0) + confusion.sum(axis=1)
    if case.metric == "quadratic_kappa":
        return quadratic_kappa(confusion) if np.count_nonzero(totals) > 1 else 0.0
    f1 = 2 * np.diag(confusion) / np.where(totals > 0, totals, 1)
    return f1[1] if case.metric == "f1" else f1[totals > 0].mean()


def describe_mean(values):
    """Return the mean, with a standard error over tables, whose bases come in turn."""
    by_table = np.reshape(values, (-1, len(BASES))).mean(axis=1)
    error = by_table.std(ddof=1) / np.sqrt(len(by_table))
    return f"{by_table.mean():+.4f} ± {error:.4f}"
