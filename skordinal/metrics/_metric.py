"""The public face of a metric, and the functions that look one up or make one."""

import difflib
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import TypeAlias

import numpy as np

from skordinal._data._containers import column_at, dense, is_sparse, shape_of
from skordinal._data._names import is_unnamed
from skordinal._data._plain import Field
from skordinal._data._target import Target
from skordinal._data._types import Data, Label, Plain, Traced
from skordinal._data._validation import is_indicator
from skordinal._stored import Stored
from skordinal.metrics._definitions import (
    Definition,
    check_comparable,
    including_decisions,
)
from skordinal.metrics._form import LABEL
from skordinal.metrics._penalties import read_matrix
from skordinal.metrics._recipes import (
    build_fbeta,
    build_penalised,
    build_priced,
    build_propensity_scored,
    build_sum,
    of_function,
    rebuild,
    takes_label_counts,
)
from skordinal.metrics._registry import NAMED


class Metric(Stored):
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

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self.name = definition.name
        self.confusion = definition.form.name
        self.greater_is_better = definition.greater_is_better

    def __call__(
        self,
        y_true: Data,
        y_pred: Data,
        *,
        classes: Data = None,
        sample_weight: Data = None,
        amounts: Data = None,
        pos_label: Label = None,
    ) -> float:
        """Evaluate predictions. A loss is returned as it is, not negated.

        Parameters
        ----------
        y_true, y_pred : array-like or sparse matrix
            One label per row, or multi-label indicators. An ordinal metric also takes
            several columns of grades, and gives the mean of its value on each.
        classes : array-like, default=None
            The scale, lowest first. By default, the order of an ordered Categorical
            ``y_true``, else the sorted labels of both arguments.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        amounts : array-like of shape (n_samples,), default=None
            Each row's amount, for a :func:`cost` with ``per_unit``.
        pos_label : object, default=None
            Which of two classes is the positive one. By default, the last of
            ``classes``, else the label 1.

        Returns
        -------
        float
            The metric's value.
        """
        definition = self._definition
        if is_indicator(y_true):
            if definition.ordinal:
                values = [
                    self(
                        *pair,
                        classes=classes,
                        sample_weight=sample_weight,
                        amounts=amounts,
                    )
                    for pair in _paired_columns(y_true, y_pred)
                ]
                return float(np.mean(values))
            classes = None
        target = Target.of(y_true, classes, "y_true")
        return self._evaluate(
            y_true,
            y_pred,
            target,
            pos_label,
            sample_weight=sample_weight,
            amounts=amounts,
        )

    def _evaluate(
        self,
        y_true: Data,
        y_pred: Data,
        target: Target,
        pos_label: Label = None,
        *,
        sample_weight: Data = None,
        amounts: Data = None,
    ) -> float:
        """Evaluate predictions on a target that holds the labels of ``y_true``."""
        definition = self._definition
        target = including_decisions(target, y_pred, definition.actions, "y_pred")
        target = target.with_positive(pos_label)
        definition.check_order(target)
        return definition.evaluate(y_true, y_pred, target, sample_weight, amounts)

    def __repr__(self) -> str:
        return f"Metric({self.name})"

    @property
    def __name__(self) -> str:
        """The name that scikit-learn's scorers print."""
        return self.name

    def _to_state(self, attributes: Plain) -> Plain:
        return {"recipe": self._definition.recipe}

    def _from_state(self, state: Plain) -> Plain:
        return vars(Metric(rebuild(Field(state["recipe"]))))


def _paired_columns(y_true: Data, y_pred: Data) -> list[tuple[Data, Data]]:
    """Return the true and the predicted grades, column by column."""
    check_comparable(y_true, y_pred)
    true, predicted = (dense(y) if is_sparse(y) else y for y in (y_true, y_pred))
    n_columns = shape_of(true)[1]
    return [(column_at(true, j), column_at(predicted, j)) for j in range(n_columns)]


# Release 0.1.0's pickles name these.
AveragedMetric = SummedMetric = Metric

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
    if callable(name) and takes_label_counts(name):
        return Metric(of_function(name, LABEL.name, greater_is_better=True))
    spelling = str(getattr(name, "__name__", name))
    if spelling in ("rps", "ranked_probability_score"):
        raise ValueError(
            "metric must score hard decisions, but the ranked probability score judges "
            "probabilities. To choose a model by it, pass scoring=get_scorer('rps')."
        )
    similar = difflib.get_close_matches(spelling, _METRICS)
    hint = f"Similar names: {similar}" if similar else f"The names: {sorted(_METRICS)}"
    raise ValueError(
        "metric must score hard decisions through their confusion counts: a name from "
        "skordinal.metrics.get_metric_names(), a Metric from make_metric, or a "
        f"function of (tp, fp, fn, tn); got {name!r}. {hint}."
    )


def define(metric: MetricLike) -> Definition:
    """Look up a metric, and return its definition."""
    return get_metric(metric)._definition


def is_binary(metric: MetricLike) -> bool:
    """Return whether it scores the positive class alone, or False if it is invalid."""
    known = _METRICS.get(metric) if isinstance(metric, str) else metric
    return isinstance(known, Metric) and define(known).is_binary


def make_metric(
    func: Callable[..., Traced],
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
        with "matrix" as ``func(C)``, on ``C[true, predicted]``. Arguments that are
        named tp, fp, fn and tn get those counts in whatever order they stand.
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
    return Metric(of_function(func, confusion, greater_is_better))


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
    return Metric(build_fbeta(beta, average))


def cost(
    matrix: Data,
    *,
    actions: Sequence[Label] | None = None,
    per_unit: Data = None,
    amount: Label | None = None,
) -> Metric:
    """Make the mean cost per row, a loss.

    Parameters
    ----------
    matrix : array-like of shape (n_classes, n_classes + n_actions)
        ``matrix[i][j]`` is the cost of decision j for true class i. The classes are in
        the order of ``classes=``, or else sorted. Profits are negative. A DataFrame
        goes by its labels. Where its rows have none, they are named by a first column
        of labels, or else are in the order of its columns.
    actions : list, default=None
        Decisions that are not classes, such as "refer". Their columns come last,
        unless they are labelled.
    per_unit : array-like of the shape of ``matrix``, default=None
        Costs for each unit of a row's amount, so that a row costs ``matrix[i][j] +
        amount * per_unit[i][j]``. Without labels of its own, it has those of
        ``matrix``. The metric and :class:`~skordinal.DecisionRule` then take
        ``amounts``.
    amount : str or int, default=None
        The column of X that holds the amounts, by name or index, for
        :class:`~skordinal.FrankWolfeMetricClassifier` and :func:`get_scorer`.

    Returns
    -------
    Metric
        The metric.

    Examples
    --------
    >>> from skordinal.metrics import cost
    >>> cost([[0, 1], [10, 0]])([0, 0, 1, 1], [0, 1, 0, 1])
    2.75

    Here a false alarm costs 5, and a missed fraud costs its amount.

    >>> loss = cost([[0, 5], [0, 0]], per_unit=[[0, 0], [1, 0]])
    >>> loss([0, 0, 1, 1], [0, 1, 0, 1], amounts=[10, 20, 300, 40])
    76.25
    """
    if isinstance(actions, str):
        raise ValueError(f"actions must be a list, such as [{actions!r}].")
    listed = [] if actions is None else list(actions)
    listed = [action.item() if hasattr(action, "item") else action for action in listed]
    values, axes = read_matrix(matrix, len(listed))
    flat = build_penalised("cost", values, axes, listed)
    if per_unit is None:
        if amount is not None:
            raise ValueError(
                f"amount={amount!r} needs per_unit, the costs that it scales."
            )
        return Metric(flat)
    if amount is not None and not isinstance(amount, str | Integral):
        raise ValueError(
            "amount must be the name or the index of a column of X, got "
            f"{type(amount).__name__}. Give the numbers themselves as amounts=."
        )
    values, own_axes = read_matrix(per_unit, len(listed))
    if (
        shape_of(values) != flat.penalties.shape
        or not np.isfinite(np.array(values, float)).all()
    ):
        raise ValueError(
            f"per_unit must be finite and have the shape of matrix, "
            f"{flat.penalties.shape}, got {per_unit!r}."
        )
    if own_axes and axes:
        # An axis without names follows the matrix's.
        pairs = zip(own_axes, axes, strict=True)
        axes = [shared if is_unnamed(own) else own for own, shared in pairs]
    elif not all(map(is_unnamed, own_axes)):
        axes = own_axes
    scaled = build_penalised("cost", values, axes, listed)
    return Metric(build_priced(flat, scaled, amount))


def weighted_kappa(matrix: Data) -> Metric:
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
    values, axes = read_matrix(matrix)
    return Metric(build_penalised("weighted_kappa", values, axes))


def propensity_scored_precision(
    inverse_propensities: Data = None, *, a: float = 0.55, b: float = 1.5
) -> Metric:
    """Make precision at k in which a hit is worth its label's inverse propensity.

    It is not divided by its best possible value, so it can exceed 1.

    Parameters
    ----------
    inverse_propensities : array-like of shape (n_labels,), default=None
        Each label's weight. A Series with named labels is matched by name. By default,
        a label that ``count`` of n rows have gets
        ``1 + (log(n) - 1) * ((b + 1) / (count + b)) ** a``. A rule counts its tuning
        rows, and keeps those weights in ``metric_``. A direct call counts ``y_true``.
    a, b : float, default=0.55 and 1.5
        The parameters of the default weights.

    Returns
    -------
    Metric
        The metric. A rule for it needs a fixed ``k``.

    Examples
    --------
    >>> from skordinal.metrics import propensity_scored_precision
    >>> metric = propensity_scored_precision([1, 4])
    >>> metric([[1, 1], [0, 1]], [[1, 0], [0, 1]])
    2.5
    """
    labels = []
    # A pandas Series has axes, of which the first is its index.
    if hasattr(inverse_propensities, "axes"):
        labels = list(inverse_propensities.axes[0])
    if labels == list(range(len(labels))):
        labels = []
    return Metric(build_propensity_scored(inverse_propensities, labels, a, b))


def weighted_sum(metrics: Sequence[MetricLike], weights: Data = None) -> Metric:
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
    return Metric(build_sum(list(map(define, metrics)), weights))
