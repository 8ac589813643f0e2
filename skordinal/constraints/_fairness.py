"""Constraints on the differences between groups."""

from abc import abstractmethod
from typing import TypeAlias

import numpy as np

from skordinal._data import Label, Target, Traced, warn
from skordinal.constraints._base import BaseConstraint, as_number
from skordinal.constraints._bounds import Bound, Gap
from skordinal.constraints._groups import Columns, Groups
from skordinal.metrics import Form, Utility, without_actions

Fractions: TypeAlias = list[tuple[Traced, Traced]]


class _Parity(BaseConstraint):
    """Bounds the largest difference in some rates, over labels and pairs of groups."""

    _name: str

    def __init__(
        self,
        feature: str | int,
        *,
        tolerance: float = 0.01,
        confidence_level: float | None = None,
    ) -> None:
        self.feature = feature
        self.tolerance = tolerance
        self.confidence_level = confidence_level

    def _fractional(self) -> dict[str, object]:
        return {"tolerance": self.tolerance}

    def _features(self) -> list[Label]:
        return [self.feature]

    @abstractmethod
    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        """Return the rates, as numerators and denominators."""

    def _labels(self, target: Target) -> slice:
        """Return the labels whose rates are compared."""
        return slice(None)

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        tolerance = as_number(self.tolerance, "tolerance")
        if tolerance < 0:
            raise ValueError(f"tolerance must be 0 or more, got {self.tolerance!r}.")
        labels = self._labels(target)

        def fractions(stack: Traced) -> tuple[Traced, Traced]:
            counts = (count[..., labels] for count in form.label_counts(stack))
            above, below = zip(*self._fractions(*counts), strict=True)
            return np.concatenate(above, axis=-1), np.concatenate(below, axis=-1)

        gap = Gap(fractions, groups.by_feature(self.feature))
        quantity = Utility(gap, form, f"{self._name} gap by {self.feature!r}", True)
        return [Bound(quantity, "at_most", tolerance, 1.0, self._level(), gap=gap)]


class DemographicParity(_Parity):
    """Predict each class or label at nearly the same rate in every group.

    Parameters
    ----------
    feature : str or int
        The column that holds the group, by name or index: of the estimator's X, or of a
        :class:`~skordinal.DecisionRule`'s ``sensitive_features``.
    tolerance : float, default=0.01
        The largest difference allowed between two groups' selection rates.
    confidence_level : float, default=None
        The probability, such as 0.95, with which the bound must hold on the population
        that the rows were drawn from. By default it is met on those rows only.

    Examples
    --------
    >>> from skordinal.constraints import DemographicParity
    >>> DemographicParity("sex", tolerance=0.02)
    DemographicParity(feature='sex', tolerance=0.02)
    """

    _name = "demographic parity"

    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        return [(tp + fp, tp + fp + fn + tn)]


class EqualizedOdds(_Parity):
    """Give each class or label nearly the same error rates in every group.

    A group with no positives for a label has no true positive rate, and is left out of
    that comparison; likewise with no negatives.

    Parameters
    ----------
    feature : str or int
        The column that holds the group, by name or index: of the estimator's X, or of a
        :class:`~skordinal.DecisionRule`'s ``sensitive_features``.
    tolerance : float, default=0.01
        The largest difference allowed between two groups' true positive rates, and
        between their false positive rates.
    confidence_level : float, default=None
        The probability, such as 0.95, with which the bound must hold on the population
        that the rows were drawn from. By default it is met on those rows only.

    Examples
    --------
    >>> from skordinal.constraints import EqualizedOdds
    >>> EqualizedOdds(0)
    EqualizedOdds(feature=0)
    """

    _name = "equalized odds"

    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        return [(tp, tp + fn), (fp, fp + tn)]


class EqualOpportunity(_Parity):
    """Find the positives at nearly the same rate in every group.

    With two classes, only the positive one's recall is compared: that of the last class
    declared, else of the label 1. Otherwise each class's or label's is. A group with no
    positives for a label is left out of that comparison.

    Parameters
    ----------
    feature : str or int
        The column that holds the group, by name or index: of the estimator's X, or of a
        :class:`~skordinal.DecisionRule`'s ``sensitive_features``.
    tolerance : float, default=0.01
        The largest difference allowed between two groups' true positive rates.
    confidence_level : float, default=None
        The probability, such as 0.95, with which the bound must hold on the population
        that the rows were drawn from. By default it is met on those rows only.

    Examples
    --------
    >>> from skordinal.constraints import EqualOpportunity
    >>> EqualOpportunity("sex", tolerance=0.1, confidence_level=0.95)
    EqualOpportunity(confidence_level=0.95, feature='sex', tolerance=0.1)
    """

    _name = "equal opportunity"

    def _labels(self, target: Target) -> slice:
        classes = without_actions(target)
        if classes.multilabel or len(classes) != 2:
            return slice(None)
        if not classes.declared and 1 not in classes.labels:
            raise ValueError(
                f"{self!r} cannot tell which of {classes.labels} is positive. Give "
                "classes=[negative, positive], or make y an ordered Categorical."
            )
        j = 1 if classes.declared else classes.position(1)
        return slice(j, j + 1)

    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        return [(tp, tp + fn)]


def warn_of_lost_groups(columns: Columns, groups: Groups) -> None:
    """Warn of groups that are in the data, but in none of the tuning rows."""
    values = zip(*(columns.values[f].tolist() for f in groups.features), strict=True)
    known = set(groups.values)
    lost = [v[0] if len(v) == 1 else v for v in dict.fromkeys(values) if v not in known]
    if lost:
        warn(
            f"The groups {lost[:10]} in {', '.join(map(repr, groups.features))} "
            "are in no held-out row of positive weight, so they get no rule, and "
            "predict will refuse them. Use a cv that holds some of their rows out; "
            "TimeSeriesSplit never holds out its first block."
        )
