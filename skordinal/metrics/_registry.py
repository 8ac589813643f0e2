"""Metrics by name."""

import difflib
from collections.abc import Callable
from typing import Any

from sklearn.metrics import make_scorer

from skordinal.metrics import _formulas as formulas
from skordinal.metrics._functions import function_metric, takes_label_counts
from skordinal.metrics._metric import AveragedMetric, Metric


def _averages(name: str, func: Callable[..., Any], *more: str) -> list[Metric]:
    return [
        AveragedMetric(
            name=name if average == "binary" else f"{name}_{average}",
            _func=func,
            _average=average,
        )
        for average in ("macro", "micro", *more)
    ]


def _matrix(func: Callable[..., Any], **traits: Any) -> Metric:
    return Metric(name=func.__name__, confusion="matrix", _func=func, **traits)


def _ordinal(func: Callable[..., Any], **traits: Any) -> Metric:
    return _matrix(func, _ordinal=True, _any_class=True, **traits)


_METRICS = {
    metric.name: metric
    for metric in [
        *_averages("precision", formulas.precision, "binary"),
        *_averages("recall", formulas.recall, "binary"),
        *_averages("f1", formulas.f1, "binary", "weighted"),
        *_averages("jaccard", formulas.jaccard, "binary"),
        *_averages("balanced_accuracy", formulas.label_balanced_accuracy),
        *_averages("gmean", formulas.label_gmean),
        *_averages("hmean", formulas.label_hmean),
        _matrix(formulas.accuracy),
        _matrix(formulas.balanced_accuracy),
        _matrix(formulas.matthews_corrcoef),
        _matrix(formulas.cohen_kappa, _is_kappa=True),
        _matrix(formulas.gmean),
        _matrix(formulas.hmean),
        _matrix(formulas.qmean),
        _matrix(formulas.min_recall),
        _ordinal(formulas.quadratic_kappa, _is_kappa=True),
        _ordinal(formulas.linear_kappa, _is_kappa=True),
        _ordinal(formulas.off_by_one_accuracy),
        _ordinal(formulas.mae, greater_is_better=False),
        _ordinal(formulas.amae, greater_is_better=False),
        _ordinal(formulas.mmae, greater_is_better=False),
    ]
}


def get_metric_names() -> list[str]:
    """List the names that :func:`get_metric` accepts.

    Returns
    -------
    list of str
        The names, sorted.

    Examples
    --------
    >>> from skordinal.metrics import get_metric_names
    >>> get_metric_names()[:3]
    ['accuracy', 'amae', 'balanced_accuracy']
    """
    return sorted(_METRICS)


def get_metric(name: str | Metric | Callable[..., Any]) -> Metric:
    """Look up a metric.

    Parameters
    ----------
    name : str, Metric or callable
        One of :func:`get_metric_names`. A :class:`Metric` is returned as it is, and a
        function of ``(tp, fp, fn, tn)`` becomes a metric to maximise.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import get_metric
    >>> get_metric("mae")([1, 2, 3, 3], [1, 2, 1, 3])
    0.5
    """
    if isinstance(name, Metric):
        return name
    if isinstance(name, str) and name in _METRICS:
        return _METRICS[name]
    if callable(name) and takes_label_counts(name):
        return function_metric(name, "label", greater_is_better=True)
    close = difflib.get_close_matches(str(getattr(name, "__name__", name)), _METRICS)
    raise ValueError(
        "metric must score hard decisions through their confusion counts: a name from "
        "skordinal.metrics.get_metric_names(), a Metric from make_metric, or a "
        f"function of (tp, fp, fn, tn); got {name!r}."
        + (
            f" Similar names: {close}."
            if close
            else f" The names: {get_metric_names()}."
        )
    )


def is_binary(metric: Any) -> bool:
    """Tell a metric of the positive class alone. It raises on nothing."""
    known = _METRICS.get(metric) if isinstance(metric, str) else metric
    return isinstance(known, AveragedMetric) and known._average == "binary"


def get_scorer(
    metric: str | Metric | Callable[..., Any], *, classes: Any = None
) -> Callable[..., float]:
    """Make a scorer for scikit-learn's ``scoring=``.

    Parameters
    ----------
    metric : str, Metric or callable
        Anything that :func:`get_metric` accepts. A loss is negated.
    classes : array-like, default=None
        The scale, lowest first. Give it to keep ranks the same in a fold that lacks a
        grade.

    Returns
    -------
    callable
        A function of ``(estimator, X, y)``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from skordinal.metrics import get_scorer
    >>> X, y = [[0]] * 4, [1, 1, 1, 5]
    >>> get_scorer("mae", classes=[1, 2, 3, 4, 5])(DummyClassifier().fit(X, y), X, y)
    -1.0
    """
    metric = get_metric(metric)
    return make_scorer(
        metric, greater_is_better=metric.greater_is_better, classes=classes
    )
