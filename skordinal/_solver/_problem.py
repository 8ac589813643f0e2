"""What to optimise and subject to what, checked against a target."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from skordinal._data._sample import Sample
from skordinal._data._target import MAX_CLASSES, Target
from skordinal._data._types import Csr, Floats, Label, Traced
from skordinal._data._validation import Budget, check_budget
from skordinal._streaming._streamed import pad_columns
from skordinal._uncertainty._evidence import Evidence
from skordinal.constraints._base import BaseConstraint, bounds_of, form_of, metrics_of
from skordinal.constraints._bounds import Bound
from skordinal.constraints._groups import Groups
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    Definition,
    common_actions,
    with_actions,
    without_actions,
)
from skordinal.metrics._form import LABEL, Form
from skordinal.metrics._utility import Utility

# A matrix rule and its counts hold classes x classes numbers, and the solver keeps
# hundreds of them. Past this many classes, it uses per-label counts where it can.
_MAX_CLASSES_AS_MATRIX = 200


@dataclass(frozen=True)
class Problem:
    """A metric and its constraints, as functions of the counts in one ``form``.

    The classes of ``target`` end with any actions, which count as classes that no row
    has. A stored rule poses its problem as a fit does. The formulas are built on first
    use, so that loading runs no user's function and meets none of their refusals.
    """

    target: Target
    metric: Definition
    constraints: list[BaseConstraint]
    groups: Groups
    k: Budget
    form: Form

    @classmethod
    def pose(
        cls,
        target: Target,
        metric: Definition,
        constraints: list[BaseConstraint],
        groups: Groups,
        k: Budget | None,
    ) -> Self:
        """Add the actions to the target, and take the smallest form of counts."""
        k = budget_of(k, target)
        bounded = metrics_of(constraints)
        form = form_of(constraints)
        if form is LABEL:
            metric = _in_label_form(metric, target)
            form = metric.form
        target = with_actions(target, common_actions([metric, *bounded]))
        return cls(target, metric, constraints, groups, k, form)

    @cached_property
    def objective(self) -> Utility:
        """The metric of one confusion, negated if it is a loss."""
        return self.metric.objective(self.target, self.form)

    @cached_property
    def bounds(self) -> list[Bound]:
        return bounds_of(self.constraints, self.target, self.form, self.groups)

    @cached_property
    def prices(self) -> Floats | None:
        """What stands in for the objective of a cost per unit, which no counts give."""
        return self.metric.prices(self.target)

    def check(self) -> None:
        """Refuse formulas that do not suit the target, and a useless optimum."""
        _ = self.objective, self.bounds, self.prices
        self.metric.check_budget(self.target, self.k)
        if self.metric.is_degenerate(self.target, self.k) and not self.bounds:
            raise ValueError(
                f"The best rule for {self.metric.name} alone is degenerate: it "
                "predicts some labels nearly always or nearly never. Add a constraint, "
                "such as a floor on recall or precision, or use an F-score."
            )
        for metric in self.metric, *metrics_of(self.constraints):
            metric.check_order(self.target)

    def with_parts(self, **parts: Definition | Utility | list[Bound]) -> Self:
        """Return a copy with other parts, which keeps the formulas that are built."""
        changed = copy(self)
        vars(changed).update(parts)
        return changed

    def with_metric(self, metric: Definition) -> Self:
        """Return the problem for another metric of the same form."""
        if metric is self.metric:
            return self
        objective = metric.objective(self.target, self.form)
        return self.with_parts(metric=metric, objective=objective)

    @property
    def is_promised(self) -> bool:
        """Whether any bound has a confidence."""
        return any(bound.confidence_level for bound in self.bounds)

    def in_form(self, form: Form) -> Self:
        """Return the same problem on a larger form of counts."""
        return self if form is self.form else replace(self, form=form)

    @property
    def actions(self) -> tuple[Label, ...]:
        """The decisions that are not classes."""
        return common_actions([self.metric, *metrics_of(self.constraints)])

    @property
    def allows_cuts(self) -> bool:
        """Whether the decisions can lie along one number that rises with the class."""
        return without_actions(self.target).is_binary or not self.actions

    @property
    def only_seen(self) -> bool:
        """Whether classes that have no weight in the sample must never be predicted."""
        metrics = [self.metric, *metrics_of(self.constraints)]
        return not self.target.multilabel and not any(m.any_class for m in metrics)

    def score(self, sample: Sample, policy: Csr) -> float:
        """Return the objective of decisions, or of their probabilities."""
        weights = sample.row_weights
        if self.metric.is_row_mean:
            return float(weights @ self.row_values(sample, policy) / weights.sum())
        truth = pad_columns(sample.truth, len(self.target))
        confusion = self.form.of_decisions(truth, policy, weights)
        return self.objective(confusion / weights.sum())

    def row_values(self, sample: Sample, policy: Csr) -> Floats:
        """Return each row's own objective, for a metric that `is_row_mean`."""
        if self.prices is None:
            return self.metric.by_row(sample.truth, policy)
        assert sample.amounts is not None
        flat, per_unit = np.split(self.prices, 2)
        costs = flat[sample.codes] + sample.amounts[:, None] * per_unit[sample.codes]
        return -np.ravel(policy.multiply(costs).sum(axis=1))

    def evidence(self, sample: Sample, policy: Csr) -> Evidence:
        """Return what the bounds are measured on, for decisions on a sample's rows."""
        weights = sample.row_weights
        truth = pad_columns(sample.truth, len(self.target))
        members = sample.members(len(self.groups))
        shares = weights / weights.sum()
        return Evidence(
            self.form,
            truth,
            policy,
            shares,
            members,
            sample.rows,
            sample.related,
            without_actions(self.target).is_reversed,
        )


def budget_of(k: object, target: Target) -> Budget:
    """Check the parameter ``k``, and return how many labels a row gets."""
    if target.multilabel:
        return check_budget(0 if k is None else k, len(target))
    if k is not None and check_budget(k, len(target)) != 1:
        raise ValueError(
            f"k must be None or 1 when y has one class per row, got {k}. To predict "
            "sets of classes, give y as a multi-label indicator."
        )
    return 1


def _mean(values: Traced, occurs: Traced) -> Traced:
    return np.sum(values * occurs, axis=-1) / np.sum(occurs, axis=-1)


# The matrix metrics that read only the recalls of the classes that occur.
_OF_RECALLS: dict[object, Callable[[Traced, Traced], Traced]] = {
    formulas.min_recall: lambda r, occurs: np.min(r, axis=-1),
    formulas.balanced_accuracy: _mean,
    formulas.gmean: lambda r, occurs: np.exp(_mean(np.log(r), occurs)),
    formulas.hmean: lambda r, occurs: 1 / _mean(1 / r, occurs),
    formulas.qmean: lambda r, occurs: 1 - np.sqrt(_mean((1 - r) ** 2, occurs)),
}


def _in_label_form(metric: Definition, target: Target) -> Definition:
    """Restate a metric of recalls on per-label counts, if the classes are many.

    Its best rule scales each probability, in either form. Past the limit on matrices
    the metric stays as it is, and so is refused, because nothing could score the rule.
    """
    has_many = _MAX_CLASSES_AS_MATRIX < len(target) <= MAX_CLASSES
    if target.multilabel or not has_many:
        return metric
    # A user's function need not be hashable, so it is compared by identity.
    of_recalls = next((f for key, f in _OF_RECALLS.items() if key is metric.func), None)
    if of_recalls is None:
        return metric

    def func(tp: Traced, fp: Traced, fn: Traced, tn: Traced) -> Traced:
        occurs = tp + fn > 0
        # A class that never occurs gets a recall of 2, which is never the minimum.
        recalls = formulas.recall(tp, fp, fn, tn) + np.where(occurs, 0, 2)
        return of_recalls(recalls, occurs)

    return replace(metric, func=func, form=LABEL)
