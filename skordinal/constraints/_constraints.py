"""The constraints that users write."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from skordinal.constraints._bounds import Bound
from skordinal.constraints._groups import Groups
from skordinal.metrics import Metric, get_metric
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._utility import Utility
from skordinal.targets import Scale, label_position

_RATES = {
    "recall": formulas.recall,
    "precision": formulas.precision,
    "false_positive_rate": formulas.false_positive_rate,
    "selection_rate": formulas.selection_rate,
}


@dataclass(frozen=True)
class Setting:
    """What constraints apply to. ``scale`` is None for a multi-label target."""

    scale: Scale | None
    labels: list[Any]
    form: str
    groups: Groups


class BaseConstraint(BaseEstimator, ABC):
    """A BaseEstimator, so that it clones, prints and has searchable parameters."""

    def _features(self) -> list[Any]:
        """Return the columns of X that it reads."""
        return []

    def _metrics(self) -> list[Metric]:
        """Return the metrics that it reads, which decide the confusion's form."""
        return []

    @abstractmethod
    def _bounds(self, setting: Setting) -> list[Bound]:
        """Check the parameters, and return the bounds that they set."""


class Constraint(BaseConstraint):
    """Keep a metric, or one label's rate, within bounds.

    Parameters
    ----------
    metric : str, Metric or callable
        Anything that :func:`~skordinal.metrics.get_metric` accepts. With ``label``,
        one of "recall", "precision", "false_positive_rate" and "selection_rate".
    label : object, default=None
        A class or, for a multi-label target, a column's name or index.
    at_least, at_most : float, default=None
        The bounds, in the metric's own units; a loss is not negated. Give one or both.

    Examples
    --------
    >>> from skordinal.constraints import Constraint
    >>> Constraint("recall", label=3, at_least=0.5)
    Constraint(at_least=0.5, label=3, metric='recall')
    """

    def __init__(
        self,
        metric: Any,
        *,
        label: Any = None,
        at_least: float | None = None,
        at_most: float | None = None,
    ) -> None:
        self.metric = metric
        self.label = label
        self.at_least = at_least
        self.at_most = at_most

    def _metrics(self) -> list[Metric]:
        if self.label is not None:
            return []
        if self.metric in ("false_positive_rate", "selection_rate"):
            raise ValueError(f"{self!r} needs label=, the class whose rate it limits.")
        return [get_metric(self.metric)]

    def _bounds(self, setting: Setting) -> list[Bound]:
        limits = {
            kind: _number(limit, kind)
            for kind in ("at_least", "at_most")
            if (limit := getattr(self, kind)) is not None
        }
        if not limits:
            raise ValueError(f"{self!r} needs at_least, at_most or both.")
        if limits.get("at_least", -math.inf) > limits.get("at_most", math.inf):
            raise ValueError(f"at_least must not be above at_most, got {self!r}.")
        if self.label is None:
            (metric,) = self._metrics()
            name, formula = metric.name, metric._formula(setting.scale, setting.form)
        else:
            label = self.label.item() if hasattr(self.label, "item") else self.label
            name, formula = f"{self.metric} of {label!r}", self._rate(setting)
        pooled = Utility(
            lambda stack: formula(np.sum(stack, axis=0)), setting.form, name
        )
        size = pooled.unit(len(setting.labels)) if self.label is None else 1.0
        return [Bound(pooled, kind, limit, size) for kind, limit in limits.items()]

    def _rate(self, setting: Setting) -> Callable[[Any], Any]:
        if not isinstance(self.metric, str) or self.metric not in _RATES:
            raise ValueError(
                f"With label=, metric must be one of {list(_RATES)}, got "
                f"{self.metric!r}."
            )
        rate = _RATES[self.metric]
        j = label_position(self.label, setting.labels, setting.scale is None)
        return lambda C: rate(*formulas.label_counts(C, setting.form))[j]


class _Parity(BaseConstraint):
    """Bounds the largest difference in some rates, over labels and pairs of groups."""

    _name: str

    def __init__(self, feature: str | int, *, tolerance: float = 0.01) -> None:
        self.feature = feature
        self.tolerance = tolerance

    def _features(self) -> list[Any]:
        return [self.feature]

    @abstractmethod
    def _fractions(self, tp: Any, fp: Any, fn: Any, tn: Any) -> list[tuple[Any, Any]]:
        """Return the rates, as numerators and denominators."""

    def _bounds(self, setting: Setting) -> list[Bound]:
        tolerance = _number(self.tolerance, "tolerance")
        if tolerance < 0:
            raise ValueError(f"tolerance must be 0 or more, got {self.tolerance!r}.")
        membership = setting.groups.membership(self.feature)

        def largest_gap(stack: Any) -> Any:
            by_value = np.tensordot(membership, stack, axes=1)
            counts = formulas.label_counts(by_value, setting.form)
            gaps = [_gap(*fraction) for fraction in self._fractions(*counts)]
            return gaps[0] if len(gaps) == 1 else np.maximum(*gaps)

        name = f"{self._name} gap by {self.feature!r}"
        return [Bound(Utility(largest_gap, setting.form, name), "at_most", tolerance)]


class DemographicParity(_Parity):
    """Predict each class or label at nearly the same rate in every group.

    Parameters
    ----------
    feature : str or int
        The column of X that holds the group, by name or index.
    tolerance : float, default=0.01
        The largest difference allowed between two groups' selection rates.

    Examples
    --------
    >>> from skordinal.constraints import DemographicParity
    >>> DemographicParity("sex", tolerance=0.02)
    DemographicParity(feature='sex', tolerance=0.02)
    """

    _name = "demographic parity"

    def _fractions(self, tp: Any, fp: Any, fn: Any, tn: Any) -> list[tuple[Any, Any]]:
        return [(tp + fp, tp + fp + fn + tn)]


class EqualizedOdds(_Parity):
    """Give each class or label nearly the same error rates in every group.

    A group with no positives for a label has no true positive rate, and is left out of
    that comparison; likewise with no negatives.

    Parameters
    ----------
    feature : str or int
        The column of X that holds the group, by name or index.
    tolerance : float, default=0.01
        The largest difference allowed between two groups' true positive rates, and
        between their false positive rates.

    Examples
    --------
    >>> from skordinal.constraints import EqualizedOdds
    >>> EqualizedOdds(0)
    EqualizedOdds(feature=0)
    """

    _name = "equalized odds"

    def _fractions(self, tp: Any, fp: Any, fn: Any, tn: Any) -> list[tuple[Any, Any]]:
        return [(tp, tp + fn), (fp, fp + tn)]


def as_constraints(constraints: Any) -> list[BaseConstraint]:
    """Accept None, one constraint or a list of them."""
    if constraints is None:
        return []
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(constraint, BaseConstraint) for constraint in listed):
        raise ValueError(
            "constraints must be a list of Constraint, DemographicParity or "
            f"EqualizedOdds objects, got {constraints!r}."
        )
    return list(listed)


def _gap(numerator: Any, denominator: Any) -> Any:
    """Return the widest range, over the groups that have the rate, of any label."""
    rates = formulas.ratio(numerator, denominator)
    # An undefined rate is 0, so it is already out of the maximum's way.
    lowest = np.min(rates + (denominator == 0), axis=0)
    widest = np.max(np.max(rates, axis=0) - lowest)
    return widest if widest >= 0 else 0 * widest


def _number(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    return float(value)
