"""The formulas, in plain NumPy so that they can be traced.

Per-label formulas take ``tp, fp, fn, tn`` and return one value per label, or a scalar
if they have no averages. Matrix formulas take ``C[true, predicted]``, which sums to 1,
and return a scalar. All take any leading axes. A case is selected by arithmetic with a
mask, since it can differ from one cell to the next.

Release 0.1.0's pickles name the public functions of this module, so they must stay.
"""

import numpy as np

from skordinal._data._types import Array, Floats, Traced


def ratio(numerator: Traced, denominator: Traced) -> Traced:
    """Divide, with 0 / 0 = 0 as in scikit-learn.

    The numerator must be 0 wherever the denominator is, as a part of a whole is.
    """
    return numerator / (denominator + (denominator == 0))


def precision(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tp, tp + fp)


def recall(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tp, tp + fn)


def specificity(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tn, tn + fp)


def negative_predictive_value(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tn, tn + fn)


def false_positive_rate(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(fp, fp + tn)


def selection_rate(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tp + fp, tp + fp + fn + tn)


def f1(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    twice = 2 * tp
    return ratio(twice, twice + fp + fn)


def fbeta(tp: Traced, fp: Traced, fn: Traced, tn: Traced, *, beta: float) -> Traced:
    hits = (1 + beta**2) * tp
    return ratio(hits, hits + fp + beta**2 * fn)


def jaccard(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return ratio(tp, tp + fp + fn)


def label_balanced_accuracy(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return (ratio(tp, tp + fn) + ratio(tn, tn + fp)) / 2


def label_gmean(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return np.sqrt(ratio(tp, tp + fn) * ratio(tn, tn + fp))


def label_hmean(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    tpr = ratio(tp, tp + fn)
    tnr = ratio(tn, tn + fp)
    return ratio(2 * tpr * tnr, tpr + tnr)


def hamming_loss(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return (fp + fn).mean(axis=-1)


def error_rate(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    """Count a wrong class once, though it is both a miss and a false alarm."""
    return fn.sum(axis=-1)


def coverage(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
    return (tp > 0).mean(axis=-1)


def expected_coverage(
    tp: Traced, fp: Traced, fn: Traced, tn: Traced, *, n_rows: float
) -> Traced:
    """A label's hits are nearly Poisson, so it has none with chance exp(-n tp)."""
    return 1 - np.exp(-n_rows * tp).mean(axis=-1)


def precision_at_k(
    tp: Traced, fp: Traced, fn: Traced, tn: Traced, *, worth: Floats | float = 1.0
) -> Traced:
    return ratio((worth * tp).sum(axis=-1), (tp + fp).sum(axis=-1))


def accuracy(C: Traced) -> Traced:
    return _total(np.eye(C.shape[-1]) * C)


def balanced_accuracy(C: Traced) -> Traced:
    return _class_mean(C, _recalls(C))


def gmean(C: Traced) -> Traced:
    return np.exp(_class_mean(C, np.log(_recalls(C))))


def hmean(C: Traced) -> Traced:
    return 1 / _class_mean(C, 1 / _recalls(C))


def qmean(C: Traced) -> Traced:
    return 1 - np.sqrt(_class_mean(C, (1 - _recalls(C)) ** 2))


def min_recall(C: Traced) -> Traced:
    return np.min(_recalls(C), axis=-1)


def matthews_corrcoef(C: Traced) -> Traced:
    true = np.sum(C, axis=-1)
    predicted = np.sum(C, axis=-2)
    covariance = accuracy(C) * _total(C) - np.sum(true * predicted, axis=-1)
    variances = _variance(true) * _variance(predicted)
    # It is 0 where either side has only one class, as in scikit-learn.
    return (variances > 0) * covariance / np.sqrt(variances + (variances <= 0))


def kappa(C: Traced, *, penalties: Traced) -> Traced:
    """Return 1 - the mean penalty / the mean penalty of independent decisions."""
    true = np.sum(C, axis=-1, keepdims=True)
    predicted = np.sum(C, axis=-2, keepdims=True)
    by_chance = _total(penalties * (true * predicted))
    return ratio(by_chance - _total(penalties * C), by_chance)


def cohen_kappa(C: Traced) -> Traced:
    return kappa(C, penalties=1 - np.eye(C.shape[-1]))


def linear_kappa(C: Traced) -> Traced:
    return kappa(C, penalties=_distances(np.arange(C.shape[-1])))


def quadratic_kappa(C: Traced) -> Traced:
    return kappa(C, penalties=_distances(np.arange(C.shape[-1])) ** 2)


def mean_cost(C: Traced, *, penalties: Traced) -> Traced:
    return _total(penalties * C)


def off_by_one_accuracy(C: Traced, *, values: Array) -> Traced:
    return _total((_distances(values) <= 1) * C)


def mae(C: Traced, *, values: Array) -> Traced:
    return _total(_distances(values) * C)


def amae(C: Traced, *, values: Array) -> Traced:
    return _class_mean(C, _per_class(C, _distances(values)))


def mmae(C: Traced, *, values: Array) -> Traced:
    return np.max(_per_class(C, _distances(values)), axis=-1)


def weighted_sum(values: list[Traced], *, weights: list[float]) -> Traced:
    return sum(weight * value for weight, value in zip(weights, values, strict=True))


def _total(C: Traced) -> Traced:
    return np.sum(C, axis=(-2, -1))


def _variance(shares: Traced) -> Traced:
    """Return the summed variances of the indicators of classes with these shares."""
    return np.sum(shares * (np.sum(shares, axis=-1, keepdims=True) - shares), axis=-1)


def _distances(values: Array) -> Floats:
    """Return the distance between the values of each true and each predicted class."""
    points = values.astype(np.float64)
    return np.abs(points[:, None] - points)


def _recalls(C: Traced) -> Traced:
    """Return each class's recall, or 2 for a class that never occurs.

    No recall is above 1, so a minimum skips those classes. The means mask them, and
    a 2 keeps their logarithm and reciprocal finite.
    """
    return _per_class(C, np.eye(C.shape[-1])) + 2 * (np.sum(C, axis=-1) == 0)


def _per_class(C: Traced, values: Traced) -> Traced:
    """Average ``values[true, predicted]`` within each true class."""
    return ratio(np.sum(values * C, axis=-1), np.sum(C, axis=-1))


def _class_mean(C: Traced, values: Traced) -> Traced:
    """Average over the classes that occur."""
    occurs = np.sum(C, axis=-1) > 0
    return np.sum(values * occurs, axis=-1) / np.sum(occurs, axis=-1)
