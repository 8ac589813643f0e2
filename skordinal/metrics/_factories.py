"""Metrics built from parameters, other metrics or users' functions."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from skordinal.metrics import _formulas as formulas
from skordinal.metrics._functions import function_metric
from skordinal.metrics._metric import AveragedMetric, Metric, SummedMetric
from skordinal.metrics._registry import get_metric

_AVERAGES = ("binary", "macro", "micro", "weighted")


def make_metric(
    func: Callable[..., Any],
    *,
    confusion: str = "label",
    greater_is_better: bool = True,
) -> Metric:
    """Make a metric from a plain NumPy function. Its gradient is automatic.

    Parameters
    ----------
    func : callable
        Returns a scalar. Its counts are divided by the total weight. It must not
        assign into its arguments or convert them with ``float`` or ``np.array``.
    confusion : {"label", "matrix"}, default="label"
        With "label" it is called as ``func(tp, fp, fn, tn)``, on one value per label;
        with "matrix" as ``func(C)``, on ``C[true, predicted]``.
    greater_is_better : bool, default=True
        False for a loss.

    Returns
    -------
    Metric
        The metric. It can be pickled if ``func`` can.

    Examples
    --------
    >>> import numpy as np
    >>> from skordinal.metrics import make_metric
    >>> def hamming(tp, fp, fn, tn):
    ...     return np.mean(fp + fn)
    >>> loss = make_metric(hamming, greater_is_better=False)
    >>> loss([[1, 0], [1, 1]], [[1, 0], [0, 1]])
    0.25
    """
    return function_metric(func, confusion, greater_is_better)


def fbeta(beta: float, average: str = "binary") -> Metric:
    """Make the F-beta score, as in :func:`sklearn.metrics.fbeta_score`.

    Parameters
    ----------
    beta : float
        How many times as much recall counts as precision.
    average : {"binary", "macro", "micro", "weighted"}, default="binary"
        How the labels' scores are combined.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import fbeta
    >>> round(fbeta(2)([1, 1, 0], [1, 0, 0]), 3)
    0.556
    """
    if not isinstance(beta, Real) or not 0 <= float(beta) < np.inf:
        raise ValueError(f"beta must be a finite number, 0 or more, got {beta!r}.")
    if average not in _AVERAGES:
        raise ValueError(f"average must be one of {_AVERAGES}, got {average!r}.")
    return AveragedMetric(
        name=f"fbeta({beta:g}, {average})",
        _func=partial(formulas.fbeta, beta=float(beta)),
        _average=average,
    )


def cost(matrix: Any) -> Metric:
    """Make the mean cost per row, a loss.

    Parameters
    ----------
    matrix : array-like of shape (n_classes, n_classes)
        ``matrix[i][j]`` is the cost of predicting class j for true class i, in the
        order of ``classes=``, or else of the sorted labels. Profits are negative.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import cost
    >>> cost([[0, 1], [10, 0]])([0, 0, 1, 1], [0, 1, 0, 1])
    2.75
    """
    return _penalised("cost", formulas.mean_cost, matrix, greater_is_better=False)


def weighted_kappa(matrix: Any) -> Metric:
    """Make Cohen's kappa with your own penalties.

    Parameters
    ----------
    matrix : array-like of shape (n_classes, n_classes)
        Non-negative penalties, laid out as in :func:`cost`.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import weighted_kappa
    >>> weighted_kappa([[0, 1], [1, 0]])([0, 0, 1, 1], [0, 0, 0, 1])
    0.5
    """
    metric = _penalised("weighted_kappa", formulas.kappa, matrix, _is_kappa=True)
    if np.min(np.asarray(matrix)) < 0 or not np.any(np.asarray(matrix)):
        raise ValueError(f"matrix must be non-negative and not all 0, got {matrix!r}.")
    return metric


def weighted_sum(metrics: Sequence[Any], weights: Any = None) -> Metric:
    """Make a weighted sum of metrics, to maximise. Losses enter it negated.

    Parameters
    ----------
    metrics : list
        Names or metrics, of either form.
    weights : array-like of shape (len(metrics),), default=None
        One weight per metric; 1 each by default.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import weighted_sum
    >>> both = weighted_sum(["accuracy", "mae"], [1, 0.5])
    >>> both([1, 2, 3, 3], [1, 2, 1, 3])
    0.5
    """
    if not isinstance(metrics, list | tuple) or not metrics:
        raise ValueError(f"metrics must be a list of metrics, got {metrics!r}.")
    terms = tuple(map(get_metric, metrics))
    factors = np.ones(len(terms)) if weights is None else np.array(weights, dtype=float)
    if factors.shape != (len(terms),) or not np.isfinite(factors).all():
        raise ValueError(
            f"weights must be {len(terms)} finite numbers, got {weights!r}."
        )
    factors *= [term._sign for term in terms]
    return SummedMetric(
        name=" ".join(f"{w:+g}*{t.name}" for w, t in zip(factors, terms, strict=True)),
        confusion="matrix" if any(t.confusion == "matrix" for t in terms) else "label",
        _func=partial(formulas.weighted_sum, weights=factors.tolist()),
        _any_class=any(term._any_class for term in terms),
        _terms=terms,
    )


def _penalised(
    name: str, func: Callable[..., Any], matrix: Any, **traits: Any
) -> Metric:
    penalties = np.array(matrix, dtype=np.float64)
    if penalties.ndim != 2 or penalties.shape[0] != penalties.shape[1]:
        raise ValueError(f"matrix must be square, got shape {penalties.shape}.")
    if not np.isfinite(penalties).all():
        raise ValueError(f"matrix must be finite, got {matrix!r}.")
    return Metric(
        name=name,
        confusion="matrix",
        _func=partial(func, penalties=penalties),
        _any_class=True,
        _n_classes=len(penalties),
        _axes=tuple(axis.tolist() for axis in getattr(matrix, "axes", ())),
        **traits,
    )
