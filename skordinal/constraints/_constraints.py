"""The constraints: on a metric or a label's rate, and on gaps between groups.

Pickles of release 0.1.0 look for these classes in this module.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from skordinal._data._target import MAX_CLASSES, Target
from skordinal._data._types import Label, Traced
from skordinal._data._validation import check_parameter
from skordinal.constraints._base import BaseConstraint, register
from skordinal.constraints._bounds import Bound, Gap, Kind, Proportion
from skordinal.constraints._groups import Groups
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    Definition,
    without_actions,
)
from skordinal.metrics._form import MATRIX, Form
from skordinal.metrics._metric import MetricLike, define
from skordinal.metrics._utility import Utility

# Rates, each as its numerator and its denominator.
Fractions: TypeAlias = list[tuple[Traced, Traced]]

# What a Constraint can limit for one label.
_RATES = {
    "recall": formulas.recall,
    "precision": formulas.precision,
    "specificity": formulas.specificity,
    "negative_predictive_value": formulas.negative_predictive_value,
    "false_positive_rate": formulas.false_positive_rate,
    "selection_rate": formulas.selection_rate,
}


@register
class Constraint(BaseConstraint):
    """Keep a metric, or one label's rate, within bounds.

    Parameters
    ----------
    metric : str, Metric or callable
        Anything that :func:`~skordinal.metrics.get_metric` accepts. With ``label``,
        one of "recall", "precision", "specificity", "negative_predictive_value",
        "false_positive_rate" and "selection_rate".
        Without it, these are rates of the positive class.
    label : object, default=None
        A class or, for a multi-label target, a column's name or index.
    at_least, at_most : float, default=None
        The bounds, in the metric's own units; a loss is not negated. Give one or both.
    confidence_level : float, default=None
        The probability, such as 0.95, with which the bound must hold on the population
        that the rows were drawn from. By default it is met on those rows only.
    decisions : list, default=None
        The classes and actions that count as giving ``label``, such as ``[1, "refer"]``
        for a recall in which a referral is a catch. By default only ``label`` does. A
        "selection_rate" takes them without a label. y must have one class per row.

    Examples
    --------
    >>> from skordinal.constraints import Constraint
    >>> Constraint("recall", label=3, at_least=0.5)
    Constraint(at_least=0.5, label=3, metric='recall')
    >>> Constraint("selection_rate", decisions=[1, "refer"], at_most=0.2)
    Constraint(at_most=0.2, decisions=[1, 'refer'], metric='selection_rate')
    """

    def __init__(
        self,
        metric: MetricLike,
        *,
        label: Label = None,
        at_least: float | None = None,
        at_most: float | None = None,
        confidence_level: float | None = None,
        decisions: Sequence[Label] | None = None,
    ) -> None:
        self.metric = metric
        self.label = label
        self.at_least = at_least
        self.at_most = at_most
        self.confidence_level = confidence_level
        self.decisions = decisions

    @property
    def _is_label_rate(self) -> bool:
        is_rate = self.metric in ("false_positive_rate", "selection_rate")
        return is_rate or self.label is not None or self.decisions is not None

    def _fraction_params(self) -> list[str]:
        # A user's own metric, and a loss in ranks such as "mae", can be above 1.
        if not isinstance(self.metric, str):
            return []
        if any(m.ordinal and not m.greater_is_better for m in self._metrics()):
            return []
        return ["at_least", "at_most"]

    def _metrics(self) -> list[Definition]:
        if self._is_label_rate:
            return []
        return [define(self.metric)]

    def _form(self) -> Form:
        if self.decisions is None or self.metric == "selection_rate":
            return super()._form()
        # Counts by label do not say which other decision a label's rows were given.
        return MATRIX

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        limits = self._check_limits()
        if self._is_label_rate:
            bound = self._label_bound(target, form)
        else:
            (metric,) = self._metrics()
            size = metric.utility(target, form).unit(len(target))
            bound = replace(metric_bound(metric, target, form), size=size)
        bound = replace(bound, spans_labels=self._spans_labels(target))
        return [replace(bound, kind=kind, limit=limits[kind]) for kind in limits]

    def _label_bound(self, target: Target, form: Form) -> Bound:
        if not isinstance(self.metric, str) or self.metric not in _RATES:
            parameter = "decisions" if self.label is None else "label"
            raise ValueError(
                f"With {parameter}=, metric must be one of {list(_RATES)}, got "
                f"{self.metric!r}."
            )
        formula = _RATES[self.metric]
        label = self._label(target)
        if self.decisions is None:
            given: tuple[int, ...] = (target.position(label),)
            rate = _rate_of_label(formula, label, target, form)
        else:
            given = self._decision_positions(target)
            rate = _rate_of_decisions(formula, label, given, target, form)
        return Bound(
            rate.of(_over_all_groups),
            "at_least",
            0,
            proportion=_denominator(formula, label, given, target),
            reads_truth=formula is not formulas.selection_rate,
            value_range=(0, 1),
        )

    def _spans_labels(self, target: Target) -> bool:
        if target.multilabel:
            return not self._is_label_rate
        has_many_classes = len(without_actions(target)) > 2
        return has_many_classes and (
            not self._is_label_rate
            or self.metric in ("precision", "negative_predictive_value")
        )

    def _check_limits(self) -> dict[Kind, float]:
        """Return the limits that were given, by their kind."""
        given: dict[Kind, float | None] = {
            "at_least": self.at_least,
            "at_most": self.at_most,
        }
        limits = {
            kind: float(check_parameter(limit, kind))
            for kind, limit in given.items()
            if limit is not None
        }
        if not limits:
            raise ValueError(f"{self!r} needs at_least, at_most or both.")
        if limits.get("at_least", -math.inf) > limits.get("at_most", math.inf):
            raise ValueError(f"at_least must not be above at_most, got {self!r}.")
        return limits

    def _label(self, target: Target) -> Label:
        """Return the label whose rate it limits. A share of decisions needs none."""
        classes = without_actions(target)
        if self.label is None:
            if self.decisions is None and classes.is_binary:
                return classes.labels[classes.require_positive(repr(self))]
            if self.decisions is not None and self.metric == "selection_rate":
                return None
            raise ValueError(f"{self!r} needs label=, the class whose rate it limits.")
        is_action = target.position(self.label) >= len(classes)
        if is_action and self.metric in ("recall", "precision"):
            action = _label_repr(self.label)
            example = _label_repr(classes.labels[-1])
            raise ValueError(
                f"{action} is an action, which no row has as its class, so it has no "
                f"{self.metric}. To count it as giving a class, write label={example}, "
                f"decisions=[{example}, {action}]."
            )
        return self.label

    def _decision_positions(self, target: Target) -> tuple[int, ...]:
        """Return the positions of the decisions that count as giving the label."""
        if target.multilabel:
            raise ValueError(
                f"decisions= needs one class per row, but y is multi-label: {self!r}."
            )
        decisions = self.decisions
        if not isinstance(decisions, list | tuple | np.ndarray) or len(decisions) == 0:
            raise ValueError(
                "decisions must be a list of one or more classes or actions, got "
                f"{decisions!r}."
            )
        for decision in decisions:
            if decision not in target.labels:
                raise ValueError(
                    f"decisions must be among {target.labels[:30]}, got "
                    f"{_label_repr(decision)}."
                )
        return tuple(dict.fromkeys(map(target.position, decisions)))


def metric_bound(metric: Definition, target: Target, form: Form) -> Bound:
    """Return a bound that any value of a metric meets, by which it can be measured."""
    quantity = metric.utility(target, form).of(_over_all_groups)
    classes = without_actions(target)
    proportion = None
    if metric.func in (formulas.accuracy, formulas.off_by_one_accuracy):
        proportion = Proportion("all")
    elif metric.is_binary and classes.positive is not None:
        label = classes.labels[classes.positive]
        proportion = _denominator(metric.func, label, (classes.positive,), target)
    return Bound(
        quantity,
        "at_least",
        -math.inf,
        proportion=proportion,
        weighs_labels_alike=metric.weighs_labels_alike,
        value_range=metric.value_range,
    )


def _over_all_groups(stack: Traced) -> Traced:
    return np.sum(stack, axis=-3)


def _rate_of_label(
    formula: Callable[..., Traced], label: Label, target: Target, form: Form
) -> Utility:
    """Return a label's rate, as a function of one confusion."""
    position = target.position(label)

    def rate(confusion: Traced) -> Traced:
        column = position if confusion.shape[-1] > 1 else 0
        return formula(*form.label_counts(confusion))[..., column]

    name = f"{formula.__name__} of {_label_repr(label)}"
    return Utility(rate, form, name, batched=True, separable=target.multilabel)


def _rate_of_decisions(
    formula: Callable[..., Traced],
    label: Label,
    given: tuple[int, ...],
    target: Target,
    form: Form,
) -> Utility:
    """Return the rate for which any of the ``given`` decisions gives the label."""
    is_given = np.isin(np.arange(len(target)), given)
    listed = " or ".join(_label_repr(target.labels[j]) for j in given)
    if formula is formulas.selection_rate:

        def share(confusion: Traced) -> Traced:
            return np.sum(formula(*form.label_counts(confusion)) * is_given, axis=-1)

        return Utility(share, form, f"selection_rate of {listed}", batched=True)

    if len(target) > MAX_CLASSES:
        raise ValueError(
            f"A {formula.__name__} with decisions= reads the full confusion matrix, "
            f"which is limited to {MAX_CLASSES} classes, got {len(target)}."
        )
    is_label = np.arange(len(target)) == target.position(label)
    # The cells of the matrix that make up each of tp, fp, fn and tn.
    masks = [
        np.outer(is_label, is_given),
        np.outer(~is_label, is_given),
        np.outer(is_label, ~is_given),
        np.outer(~is_label, ~is_given),
    ]

    def rate(confusion: Traced) -> Traced:
        return formula(*(np.sum(confusion * mask, axis=(-2, -1)) for mask in masks))

    name = f"{formula.__name__} of {_label_repr(label)} by {listed}"
    return Utility(rate, form, name, batched=True)


def _denominator(
    formula: object, label: Label, given: tuple[int, ...], target: Target
) -> Proportion | None:
    """Return the rows that a label's rate is a share of, or None for other formulas."""
    if formula is formulas.selection_rate:
        return Proportion("all", given=given)
    position = target.position(label)
    name = _label_repr(label)
    if formula is formulas.recall:
        return Proportion("positives", position, f"rows of {name}", given)
    if formula is formulas.precision:
        return Proportion("selected", position, f"rows that are given {name}", given)
    if formula in (formulas.false_positive_rate, formulas.specificity):
        return Proportion("negatives", position, f"rows not of {name}", given)
    is_binary = without_actions(target).is_binary
    if formula is formulas.negative_predictive_value and is_binary and position < 2:
        # It is the other class's precision.
        others = tuple(j for j in range(len(target)) if j not in given)
        return Proportion("selected", 1 - position, f"rows not given {name}", others)
    return None


def _label_repr(label: Label) -> str:
    """Return a label's repr, with a NumPy scalar written as a Python one."""
    return repr(label.item() if hasattr(label, "item") else label)


class _Parity(BaseConstraint):
    """Bounds the largest difference in some rates, over labels and pairs of groups.

    A subclass gives its rates in `_fractions`, and a ``_name`` for the reports.
    """

    _name: str
    _reads_truth = True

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

    def _fraction_params(self) -> list[str]:
        return ["tolerance"]

    def _features(self) -> list[Label]:
        return [self.feature]

    @abstractmethod
    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        """Return the rates, as numerators and denominators. Each lies in [0, 1]."""

    def _labels(self, target: Target) -> slice:
        """Return the labels whose rates are compared."""
        return slice(None)

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        tolerance = float(check_parameter(self.tolerance, "tolerance", min_val=0))
        labels = self._labels(target)

        def fractions(stack: Traced) -> tuple[Traced, Traced]:
            counts = (count[..., labels] for count in form.label_counts(stack))
            numerators, denominators = zip(*self._fractions(*counts), strict=True)
            return (
                np.concatenate(numerators, axis=-1),
                np.concatenate(denominators, axis=-1),
            )

        gap = Gap(fractions, groups.by_feature(self.feature))
        name = f"{self._name} gap by {self.feature!r}"
        if labels.start is not None:
            name += f" for {_label_repr(target.labels[labels.start])}"
        quantity = Utility(gap, form, name, batched=True)
        bound = Bound(quantity, "at_most", tolerance, gap=gap, value_range=(0, 1))
        return [replace(bound, reads_truth=self._reads_truth)]


@register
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
    _reads_truth = False

    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        return [(tp + fp, tp + fp + fn + tn)]


@register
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


@register
class EqualOpportunity(_Parity):
    """Find the positives at nearly the same rate in every group.

    With two classes, only the positive one's recall is compared. Otherwise each class's
    or label's is. A group with no positives for a label is left out of that comparison.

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
        if not classes.is_binary:
            return slice(None)
        positive = classes.require_positive(repr(self))
        return slice(positive, positive + 1)

    def _fractions(self, tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Fractions:
        return [(tp, tp + fn)]
