"""The metrics that have names, and the definitions that those of tagging need."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from skordinal._data._names import order_by_name
from skordinal._data._target import Target
from skordinal._data._types import Csr, Floats, Foreign, Label, Traced
from skordinal._data._validation import Budget, budget_range
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    Averaged,
    Definition,
    Distance,
)
from skordinal.metrics._form import LABEL, Form
from skordinal.metrics._utility import unavailable


@dataclass(frozen=True, eq=False, kw_only=True)
class Rowwise(Definition):
    """A per-label formula applied to each row's own counts, and averaged over rows."""

    is_rowwise = True
    is_row_mean = True
    has_slope = False
    no_slope_reason = "is averaged over rows, so it is no function of the counts"

    form: Form = LABEL

    def _func_for(self, target: Target) -> Callable[..., Traced]:
        if not target.multilabel:
            raise ValueError(
                f"metric {self.name} needs a multi-label y. With one class per row it "
                "equals 'accuracy'."
            )
        return unavailable(f"metric {self.name} {self.no_slope_reason}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Coverage(Definition):
    """The share of the labels that have at least one hit."""

    has_slope = False
    no_slope_reason = (
        "jumps at each label's first hit, so it has no slope in the counts"
    )

    form: Form = LABEL

    def smoothed(self, n_rows: float) -> Self:
        """Return the expected share among that many rows."""
        return replace(self, func=partial(formulas.expected_coverage, n_rows=n_rows))

    def check_budget(self, target: Target, k: Budget) -> None:
        if not target.multilabel or len(target) < 2:
            return
        _, most = budget_range(k, len(target))
        if most == len(target):
            raise ValueError(
                "metric coverage is largest when every row gets every label. Limit "
                "the labels per row with k."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class Hamming(Definition):
    """The share of wrong tags or, with one class per row, of wrong rows."""

    form: Form = LABEL

    def _func_for(self, target: Target) -> Callable[..., Traced]:
        return self.func if target.multilabel else formulas.error_rate


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecisionAtK(Definition):
    """The worth of the hits, divided by the number of labels that were given.

    A hit is worth its label's weight, or 1 if there are neither ``weights`` nor
    ``propensity_params``.
    """

    form: Form = LABEL
    weights: Floats | None = None
    # The label of each weight, or nothing if the weights go by position.
    labels: tuple[Label, ...] = ()
    # The a and b from which `informed` derives the weights, if none were given.
    propensity_params: tuple[float, float] | None = None

    def informed(self, truth: Csr, row_counts: Floats) -> Self:
        if self.propensity_params is None or self.weights is not None:
            return self
        a, b = self.propensity_params
        counts = row_counts @ truth
        weights = 1 + (np.log(row_counts.sum()) - 1) * ((b + 1) / (counts + b)) ** a
        return replace(self, weights=weights, recipe=self.recipe | {"weights": weights})

    def check_budget(self, target: Target, k: Budget) -> None:
        fewest, most = budget_range(k, len(target))
        if fewest != most:
            raise ValueError(
                f"metric {self.name} needs k, the one number of labels that every row "
                f"gets, got {k or None}."
            )

    def _func_for(self, target: Target) -> Callable[..., Traced]:
        if self.weights is not None:
            return partial(self.func, worth=self._in_label_order(self.weights, target))
        if self.propensity_params is None:
            return self.func
        return unavailable(
            f"metric {self.name} needs its inverse_propensities here. They are "
            "derived from the labels only for a rule's own metric, or to score."
        )

    def _in_label_order(self, weights: Floats, target: Target) -> Floats:
        labels = target.labels
        if len(weights) != len(labels):
            raise ValueError(
                f"metric {self.name} has {len(weights)} inverse propensities, but y "
                f"has {len(labels)} labels."
            )
        if not self.labels or (target.multilabel and not target.names):
            return weights
        order = order_by_name(labels, self.labels)
        if order is None:
            raise ValueError(
                f"metric {self.name} needs an inverse propensity for each of "
                f"{labels[:20]}, got them for {list(self.labels[:20])}."
            )
        return weights[order]


def _named(
    name: str,
    func: Callable[..., Traced],
    kind: Callable[..., Definition] = Definition,
    **properties: Foreign,
) -> Definition:
    """Return a metric, whose values are from 0 to 1 unless its properties say more."""
    properties.setdefault("value_range", (0, 1))
    recipe = {"kind": "named", "name": name}
    return kind(name=name, recipe=recipe, func=func, **properties)


def _averages(stem: str, func: Callable[..., Traced], *more: str) -> list[Definition]:
    """Return the macro, the micro and any more averages of a per-label formula."""
    metrics = []
    for average in ("macro", "micro", *more):
        name = stem if average == "binary" else f"{stem}_{average}"
        metrics.append(_named(name, func, Averaged.of, average=average))
    return metrics


def _matrix(func: Callable[..., Traced], **properties: Foreign) -> Definition:
    """Return a metric of the confusion matrix that has the name of its formula."""
    return _named(func.__name__, func, **properties)


_KAPPA = {"is_kappa": True, "value_range": (-1, 1)}
_LOSS = {"greater_is_better": False, "value_range": (0, math.inf)}
_ORDINAL = {"ordinal": True, "any_class": True}
_DISTANCE = _ORDINAL | {"kind": Distance}

NAMED = {
    metric.name: metric
    for metric in [
        *_averages("precision", formulas.precision, "binary"),
        *_averages("recall", formulas.recall, "binary"),
        *_averages("specificity", formulas.specificity, "binary"),
        *_averages(
            "negative_predictive_value", formulas.negative_predictive_value, "binary"
        ),
        *_averages("f1", formulas.f1, "binary", "weighted"),
        *_averages("jaccard", formulas.jaccard, "binary"),
        *_averages("balanced_accuracy", formulas.label_balanced_accuracy),
        *_averages("gmean", formulas.label_gmean),
        *_averages("hmean", formulas.label_hmean),
        _named("f1_samples", formulas.f1, Rowwise),
        _named("jaccard_samples", formulas.jaccard, Rowwise),
        _named("hamming_loss", formulas.hamming_loss, Hamming, **_LOSS),
        _named("precision_at_k", formulas.precision_at_k, PrecisionAtK),
        _named("coverage", formulas.coverage, Coverage),
        _matrix(formulas.accuracy),
        _matrix(formulas.matthews_corrcoef, value_range=(-1, 1)),
        _matrix(formulas.cohen_kappa, **_KAPPA),
        _matrix(formulas.balanced_accuracy, weighs_labels_alike=True),
        _matrix(formulas.gmean, weighs_labels_alike=True),
        _matrix(formulas.hmean, weighs_labels_alike=True),
        _matrix(formulas.qmean, weighs_labels_alike=True),
        _matrix(formulas.min_recall, weighs_labels_alike=True),
        _matrix(formulas.quadratic_kappa, **_ORDINAL, **_KAPPA),
        _matrix(formulas.linear_kappa, **_ORDINAL, **_KAPPA),
        _matrix(formulas.off_by_one_accuracy, **_DISTANCE),
        _matrix(formulas.mae, **_DISTANCE, **_LOSS),
        _matrix(formulas.amae, **_DISTANCE, **_LOSS, weighs_labels_alike=True),
        _matrix(formulas.mmae, **_DISTANCE, **_LOSS, weighs_labels_alike=True),
    ]
}
