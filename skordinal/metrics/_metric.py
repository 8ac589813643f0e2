"""The Metric class, and how its kinds apply to a target."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning

from skordinal._frames import check_same_order
from skordinal.metrics._confusion import MAX_MATRIX_CLASSES, confusion_of
from skordinal.metrics._formulas import Array, label_counts, precision, ratio, recall
from skordinal.metrics._utility import Formula, Utility
from skordinal.targets import Scale, infer_scale, is_indicator


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Metric:
    """A function of the confusion array, with its direction.

    Get one from :func:`get_metric`, :func:`make_metric` or a factory such as
    :func:`fbeta`; the constructor is not public. Call it on ``(y_true, y_pred)`` to
    evaluate it.

    Attributes
    ----------
    name : str
        The name that reports and errors use.
    confusion : {"label", "matrix"}
        Whether it reads ``tp, fp, fn, tn`` per label, or the full matrix.
    greater_is_better : bool
        False for a loss.

    Examples
    --------
    >>> from skordinal.metrics import get_metric
    >>> kappa = get_metric("quadratic_kappa")
    >>> round(kappa([0, 1, 3, 3], [0, 3, 1, 3], classes=[0, 1, 2, 3]), 3)
    0.407
    """

    name: str
    confusion: str
    greater_is_better: bool = True
    _func: Callable[..., Array]
    # It reads ranks, so the labels need an order.
    _ordinal: bool = False
    # Predicting a class that never occurs can pay: a middle grade, or "abstain".
    _any_class: bool = False
    # The size of the matrix that it was built from.
    _n_classes: int | None = None
    # The names of that matrix's rows and columns, if it was a DataFrame.
    _axes: tuple[list[Any], ...] = ()
    _is_kappa: bool = False

    def __call__(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        classes: Any = None,
        sample_weight: Any = None,
    ) -> float:
        """Evaluate predictions. A loss is returned as it is, not negated.

        Parameters
        ----------
        y_true, y_pred : array-like or sparse matrix
            One label per row, or multi-label indicators.
        classes : array-like, default=None
            The scale, lowest first. By default, the order of an ordered Categorical
            ``y_true``, else the sorted labels of both arguments.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The metric's value.
        """
        scale = None
        if not is_indicator(y_true):
            scale = infer_scale(y_true, classes, "y_true").including(y_pred, "y_pred")
        return self._evaluate(y_true, y_pred, scale, sample_weight)

    def __repr__(self) -> str:
        return f"Metric({self.name})"

    @property
    def __name__(self) -> str:
        """What scikit-learn's scorers print."""
        return self.name

    @property
    def _sign(self) -> int:
        return 1 if self.greater_is_better else -1

    def _evaluate(
        self, y_true: Any, y_pred: Any, scale: Scale | None, sample_weight: Any
    ) -> float:
        formula = self._formula(scale, self.confusion)
        confusion = confusion_of(y_true, y_pred, scale, self.confusion, sample_weight)
        self._warn_if_undefined(confusion)
        return Utility(formula, self.confusion, self.name)(confusion)

    def _formula(self, scale: Scale | None, form: str) -> Formula:
        """Check that the metric fits the target; return it as a function of ``C``.

        ``scale`` is None for a multi-label target, and ``form`` is the form of ``C``.
        """
        if self.confusion == "label":
            return lambda C: self._func(*label_counts(C, form))
        if scale is None:
            raise ValueError(
                f"metric {self.name} needs one class per row, but y is multi-label. "
                "Use a per-label metric, such as 'f1_macro' or 'gmean_macro'."
            )
        n_classes = len(scale.classes)
        if n_classes > MAX_MATRIX_CLASSES:
            raise ValueError(
                f"metric {self.name} reads the full confusion matrix, which is limited "
                f"to {MAX_MATRIX_CLASSES} classes, got {n_classes}. Use a per-label "
                "metric, such as 'f1_macro', 'recall_macro' or 'gmean_macro'."
            )
        if self._n_classes not in (None, n_classes):
            raise ValueError(
                f"metric {self.name} has a matrix for {self._n_classes} classes, but y "
                f"has {n_classes}: {scale.classes[:20].tolist()}. Give the classes, in "
                "the matrix's order, with classes=."
            )
        for names in self._axes:
            check_same_order(
                names, scale.classes.tolist(), f"The matrix of {self.name}"
            )
        if self._ordinal:
            scale.require_order(f"metric {self.name}")
        return self._func

    def _is_degenerate(self, scale: Scale | None, k: int) -> bool:
        """Tell whether its optimum predicts some labels nearly always or never."""
        return False

    def _warn_if_undefined(self, confusion: Array) -> None:
        if self._is_kappa and np.count_nonzero(confusion.sum(0) + confusion.sum(1)) < 2:
            warnings.warn(
                f"{self.name} is undefined where only one label occurs, so it is 0.",
                UndefinedMetricWarning,
                stacklevel=4,
            )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AveragedMetric(Metric):
    """A per-label formula, averaged in one of scikit-learn's ways."""

    confusion: str = "label"
    _average: str

    def _formula(self, scale: Scale | None, form: str) -> Formula:
        positive = self._positive(scale) if self._average == "binary" else None

        def average(C: Array) -> Array:
            tp, fp, fn, tn = counts = label_counts(C, form)
            if self._average == "micro":
                return self._func(*map(np.sum, counts))
            values = self._func(tp, fp, fn, tn)
            if self._average == "binary":
                return np.sum(values * positive)
            if self._average == "weighted":
                return ratio(np.sum(values * (tp + fn)), np.sum(tp + fn))
            if scale is None:
                return values.sum() / len(values)
            # As in scikit-learn, a class neither true nor predicted is left out.
            occurs = tp + fp + fn > 0
            return (values * occurs).sum() / occurs.sum()

        return average

    def _is_degenerate(self, scale: Scale | None, k: int) -> bool:
        if self._func is precision and self._average == "macro" and scale is not None:
            return True
        unbudgeted = k == 0 or self._average == "binary"
        return self._func in (precision, recall) and unbudgeted

    def _positive(self, scale: Scale | None) -> Array:
        """Mark the positive class: the last one declared, else the label 1."""
        if scale is None or len(scale.classes) > 2:
            got = "is multi-label" if scale is None else f"has {len(scale.classes)}"
            raise ValueError(
                f"Only binary classification is supported by metric {self.name}: it "
                f"needs two classes, but y {got}. Use its macro or micro average."
            )
        labels = scale.classes.tolist()
        if not scale.declared and 1 not in labels and labels not in ([0], [-1]):
            raise ValueError(
                f"metric {self.name} cannot tell which of {labels} is positive. Give "
                "classes=[negative, positive], or make y an ordered Categorical."
            )
        positive = labels[-1] if scale.declared else 1
        return np.array([label == positive for label in labels])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SummedMetric(Metric):
    """``_func`` applied to the values of other metrics."""

    _terms: tuple[Metric, ...]

    def _formula(self, scale: Scale | None, form: str) -> Formula:
        formulas = [term._formula(scale, form) for term in self._terms]
        return lambda C: self._func([formula(C) for formula in formulas])

    def _warn_if_undefined(self, confusion: Array) -> None:
        for term in self._terms:
            term._warn_if_undefined(confusion)
