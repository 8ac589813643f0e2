"""Metrics of the classes' recalls, restated on per-label counts.

Their best rule scales each probability, in either form. A matrix rule and its counts
hold classes x classes numbers each, and the solver keeps hundreds of them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skordinal._data import Target, Traced
from skordinal.metrics import LABEL, MAX_MATRIX_CLASSES, Definition, formulas

# Up to here a matrix rule is small enough, and it is what ``rule_`` has always been.
_MOST_MATRIX_CLASSES = 200


def _mean(values: Traced, occurs: Traced) -> Traced:
    return np.sum(values * occurs, axis=-1) / np.sum(occurs, axis=-1)


_OF_RECALLS: dict[object, Callable[[Traced, Traced], Traced]] = {
    formulas.min_recall: lambda r, occurs: np.min(r, axis=-1),
    formulas.balanced_accuracy: _mean,
    formulas.gmean: lambda r, occurs: np.exp(_mean(np.log(r), occurs)),
    formulas.hmean: lambda r, occurs: 1 / _mean(1 / r, occurs),
    formulas.qmean: lambda r, occurs: 1 - np.sqrt(_mean((1 - r) ** 2, occurs)),
}


def by_label(metric: Definition, target: Target) -> Definition:
    """Return the metric in the label form, if it has one and the classes are many."""
    # Past the limit the metric must stay refused, as nothing could score the rule.
    if (
        target.multilabel
        or not _MOST_MATRIX_CLASSES < len(target) <= MAX_MATRIX_CLASSES
    ):
        return metric
    of_recalls = next((f for key, f in _OF_RECALLS.items() if key is metric.func), None)
    if of_recalls is None:
        return metric

    def func(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
        # A class that never occurs gets a 2, which is out of a minimum's way.
        recalls = formulas.recall(tp, fp, fn, tn) + 2 * (tp + fn == 0)
        return of_recalls(recalls, tp + fn > 0)

    return replace(metric, func=func, form=LABEL)
