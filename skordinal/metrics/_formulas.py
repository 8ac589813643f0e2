"""The formulas, in plain NumPy so that autograd can differentiate them.

Per-label formulas take ``tp, fp, fn, tn`` and return one value per label. Matrix
formulas take ``C[true, predicted]``, which sums to 1, and return a scalar.
"""

from typing import Any

import numpy as np

# An ndarray, or the box in which autograd traces one.
Array = Any


def ratio(numerator: Array, denominator: Array) -> Array:
    """Divide, with 0 / 0 = 0 as in scikit-learn."""
    return numerator / (denominator + (denominator == 0))


def precision(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fp)


def recall(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fn)


def false_positive_rate(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(fp, fp + tn)


def selection_rate(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp + fp, tp + fp + fn + tn)


def f1(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    twice = 2 * tp
    return ratio(twice, twice + fp + fn)


def fbeta(tp: Array, fp: Array, fn: Array, tn: Array, *, beta: float) -> Array:
    hits = (1 + beta**2) * tp
    return ratio(hits, hits + fp + beta**2 * fn)


def jaccard(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return ratio(tp, tp + fp + fn)


def label_balanced_accuracy(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return (ratio(tp, tp + fn) + ratio(tn, tn + fp)) / 2


def label_gmean(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    return np.sqrt(ratio(tp, tp + fn) * ratio(tn, tn + fp))


def label_hmean(tp: Array, fp: Array, fn: Array, tn: Array) -> Array:
    tpr, tnr = ratio(tp, tp + fn), ratio(tn, tn + fp)
    return ratio(2 * tpr * tnr, tpr + tnr)


def label_counts(C: Array, form: str) -> tuple[Array, Array, Array, Array]:
    """Return ``tp, fp, fn, tn`` from a confusion array of either form, or a stack."""
    if form == "label":
        return C[..., 0, :], C[..., 1, :], C[..., 2, :], C[..., 3, :]
    diagonal = np.eye(C.shape[-1])
    errors = C * (1 - diagonal)
    # Sums of non-negative terms, so that rounding cannot make a count negative.
    rejected = (np.sum(C, axis=-1, keepdims=True) - C) * (1 - diagonal)
    tp, fp, tn = (np.sum(part, axis=-2) for part in (C * diagonal, errors, rejected))
    return tp, fp, np.sum(errors, axis=-1), tn


def accuracy(C: Array) -> Array:
    return np.trace(C)


def balanced_accuracy(C: Array) -> Array:
    return np.mean(_recalls(C))


def gmean(C: Array) -> Array:
    return np.exp(np.mean(np.log(_recalls(C))))


def hmean(C: Array) -> Array:
    return 1 / np.mean(1 / _recalls(C))


def qmean(C: Array) -> Array:
    return 1 - np.sqrt(np.mean((1 - _recalls(C)) ** 2))


def min_recall(C: Array) -> Array:
    return np.min(_recalls(C))


def matthews_corrcoef(C: Array) -> Array:
    true, predicted = np.sum(C, axis=1), np.sum(C, axis=0)
    total = np.sum(predicted)
    covariance = accuracy(C) * total - np.sum(true * predicted)
    variances = np.sum(true * (np.sum(true) - true)) * np.sum(
        predicted * (total - predicted)
    )
    return covariance / np.sqrt(variances) if variances > 0 else 0 * covariance


def kappa(C: Array, *, penalties: Array) -> Array:
    by_chance = np.sum(penalties * np.outer(np.sum(C, axis=1), np.sum(C, axis=0)))
    return ratio(by_chance - np.sum(penalties * C), by_chance)


def cohen_kappa(C: Array) -> Array:
    return kappa(C, penalties=1 - np.eye(len(C)))


def linear_kappa(C: Array) -> Array:
    return kappa(C, penalties=_distances(C))


def quadratic_kappa(C: Array) -> Array:
    return kappa(C, penalties=_distances(C) ** 2)


def mean_cost(C: Array, *, penalties: Array) -> Array:
    return np.sum(penalties * C)


def off_by_one_accuracy(C: Array) -> Array:
    return np.sum((_distances(C) <= 1) * C)


def mae(C: Array) -> Array:
    return np.sum(_distances(C) * C)


def amae(C: Array) -> Array:
    return np.mean(_per_class(C, _distances(C)))


def mmae(C: Array) -> Array:
    return np.max(_per_class(C, _distances(C)))


def weighted_sum(values: list[Array], *, weights: list[float]) -> Array:
    return sum(weight * value for weight, value in zip(weights, values, strict=True))


def _distances(C: Array) -> Array:
    ranks = np.arange(len(C), dtype=np.float64)
    return np.abs(ranks[:, None] - ranks)


def _recalls(C: Array) -> Array:
    return _per_class(C, np.eye(len(C)))


def _per_class(C: Array, values: Array) -> Array:
    """Average ``values[true, predicted]`` within each true class that occurs."""
    support = np.sum(C, axis=1)
    occurs = support > 0
    return np.sum(values * C, axis=1)[occurs] / support[occurs]
