"""A constraint on a metric, or on one label's rate."""

import math

import numpy as np

from skordinal._data import Label, Target
from skordinal.constraints._base import BaseConstraint, as_number
from skordinal.constraints._bounds import Bound, Proportion
from skordinal.constraints._fairness import DemographicParity, EqualizedOdds
from skordinal.constraints._groups import Groups
from skordinal.metrics import (
    Definition,
    Form,
    MetricLike,
    Utility,
    define,
    formulas,
    without_actions,
)

# Release 0.1.0's pickles look for all three in this module.
__all__ = ["Constraint", "DemographicParity", "EqualizedOdds"]

_RATES = {
    "recall": formulas.recall,
    "precision": formulas.precision,
    "false_positive_rate": formulas.false_positive_rate,
    "selection_rate": formulas.selection_rate,
}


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
    confidence_level : float, default=None
        The probability, such as 0.95, with which the bound must hold on the population
        that the rows were drawn from. By default it is met on those rows only.

    Examples
    --------
    >>> from skordinal.constraints import Constraint
    >>> Constraint("recall", label=3, at_least=0.5)
    Constraint(at_least=0.5, label=3, metric='recall')
    """

    def __init__(
        self,
        metric: MetricLike,
        *,
        label: Label = None,
        at_least: float | None = None,
        at_most: float | None = None,
        confidence_level: float | None = None,
    ) -> None:
        self.metric = metric
        self.label = label
        self.at_least = at_least
        self.at_most = at_most
        self.confidence_level = confidence_level

    def _fractional(self) -> dict[str, object]:
        is_share = isinstance(self.metric, str) and all(
            metric.greater_is_better or not metric.ordinal for metric in self._metrics()
        )
        return {"at_least": self.at_least, "at_most": self.at_most} if is_share else {}

    def _metrics(self) -> list[Definition]:
        if self.label is not None:
            return []
        if self.metric in ("false_positive_rate", "selection_rate"):
            raise ValueError(f"{self!r} needs label=, the class whose rate it limits.")
        return [define(self.metric)]

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        limits = {
            kind: as_number(limit, kind)
            for kind in ("at_least", "at_most")
            if (limit := getattr(self, kind)) is not None
        }
        if not limits:
            raise ValueError(f"{self!r} needs at_least, at_most or both.")
        if limits.get("at_least", -math.inf) > limits.get("at_most", math.inf):
            raise ValueError(f"at_least must not be above at_most, got {self!r}.")
        if self.label is None:
            quantity = self._metrics()[0].utility(target, form)
            size = quantity.unit(len(target))
        else:
            quantity, size = self._rate(target, form), 1.0
        pooled = quantity.of(lambda stack: np.sum(stack, axis=-3))
        level, proportion = (
            self._level(),
            self._proportion(without_actions(target), target),
        )
        return [
            Bound(pooled, kind, limit, size, level, proportion)
            for kind, limit in limits.items()
        ]

    def _proportion(self, classes: Target, decisions: Target) -> Proportion | None:
        """Return the rows that the quantity is a share of, if it is one."""
        label = self.label
        if label is not None:
            rate = _RATES[str(self.metric)]
        else:
            (metric,) = self._metrics()
            rate, label = metric.func, classes.labels[-1] if classes.declared else 1
            if rate in (formulas.accuracy, formulas.off_by_one_accuracy):
                return Proportion("all")
            if not metric.is_binary or label not in classes.labels:
                return None
        j, name = decisions.position(label), repr(_plain(label))
        return {
            formulas.recall: Proportion("positives", j, f"rows of {name}"),
            formulas.precision: Proportion(
                "selected", j, f"rows that are given {name}"
            ),
            formulas.false_positive_rate: Proportion(
                "negatives", j, f"rows not of {name}"
            ),
            formulas.selection_rate: Proportion("all"),
        }.get(rate)

    def _rate(self, target: Target, form: Form) -> Utility:
        if not isinstance(self.metric, str) or self.metric not in _RATES:
            raise ValueError(
                f"With label=, metric must be one of {list(_RATES)}, got "
                f"{self.metric!r}."
            )
        rate, j = _RATES[self.metric], target.position(self.label)
        name = f"{self.metric} of {_plain(self.label)!r}"
        return Utility(lambda C: rate(*form.label_counts(C))[..., j], form, name, True)


def _plain(label: Label) -> Label:
    return label.item() if hasattr(label, "item") else label
