"""From whatever a user passes as a metric to a `Metric`, a scorer or a definition."""

import difflib
import inspect
from collections.abc import Callable
from typing import TypeAlias

from sklearn.metrics import make_scorer

from skordinal._data import Data, Traced
from skordinal.metrics._definitions import Definition
from skordinal.metrics._form import LABEL
from skordinal.metrics._metric import Metric
from skordinal.metrics._probabilities import ProbabilityScorer
from skordinal.metrics._recipes import of_function
from skordinal.metrics._registry import NAMED
from skordinal.metrics._scorer import Scorer

MetricLike: TypeAlias = str | Metric | Callable[..., Traced]

_METRICS = {name: Metric(definition) for name, definition in NAMED.items()}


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


def get_metric(name: MetricLike) -> Metric:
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
    if callable(name) and _takes_label_counts(name):
        return Metric(of_function(name, LABEL.name, greater_is_better=True))
    if getattr(name, "__name__", name) in ("rps", "ranked_probability_score"):
        raise ValueError(
            "metric must score hard decisions, but the ranked probability score judges "
            "probabilities. To choose a model by it, pass scoring=get_scorer('rps')."
        )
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


def define(metric: MetricLike) -> Definition:
    """Return what the other packages need of a metric."""
    return get_metric(metric)._definition


def is_binary(metric: MetricLike) -> bool:
    """Tell a metric of the positive class alone. It raises on nothing."""
    known = _METRICS.get(metric) if isinstance(metric, str) else metric
    return isinstance(known, Metric) and define(known).is_binary


def get_scorer(metric: MetricLike, *, classes: Data = None) -> Callable[..., float]:
    """Make a scorer for scikit-learn's ``scoring=``.

    Parameters
    ----------
    metric : str, Metric or callable
        Anything that :func:`get_metric` accepts, or "rps" for the
        :func:`ranked_probability_score` of ``predict_proba``. A loss is negated.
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
    if isinstance(metric, str) and metric == "rps":
        return ProbabilityScorer(classes)
    metric = get_metric(metric)
    greater = metric.greater_is_better
    return Scorer.of(make_scorer(metric, greater_is_better=greater, classes=classes))


def _takes_label_counts(func: Callable[..., Traced]) -> bool:
    """Tell ``f(tp, fp, fn, tn)`` from a score function or a scorer."""
    required = [
        parameter
        for parameter in inspect.signature(func).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return len(required) == len(LABEL.arguments)
