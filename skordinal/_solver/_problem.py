"""What to optimise and subject to what, checked against a target."""

from dataclasses import dataclass
from typing import Self

from skordinal._data import Budget, Csr, Sample, Target, check_budget, warn
from skordinal._solver._recalls import by_label
from skordinal._streaming import widened
from skordinal.constraints import (
    BaseConstraint,
    Bound,
    Evidence,
    Groups,
    Result,
    bounds_of,
    measure,
    metrics_of,
)
from skordinal.metrics import (
    Definition,
    Form,
    Rowwise,
    Utility,
    common_actions,
    common_form,
    with_actions,
)


@dataclass(frozen=True)
class Problem:
    """``objective`` is the metric, a loss negated, on one confusion in ``form``.

    The classes of ``target`` end with any actions.
    """

    target: Target
    metric: Definition
    constraints: list[BaseConstraint]
    groups: Groups
    k: Budget
    form: Form
    objective: Utility
    bounds: list[Bound]

    @classmethod
    def pose(
        cls,
        target: Target,
        metric: Definition,
        constraints: list[BaseConstraint],
        groups: Groups,
        k: Budget | None,
        form: Form | None = None,
    ) -> Self:
        """Check the settings. The form is by default the smallest that serves."""
        k, metrics = budget_of(k, target), [metric, *metrics_of(constraints)]
        smaller = by_label(metric, target)
        if form is None and common_form([smaller, *metrics[1:]]) is smaller.form:
            metrics[0] = metric = smaller
        form = form or common_form(metrics)
        target = with_actions(target, common_actions(metrics))
        objective = metric.objective(target, form)
        bounds = bounds_of(constraints, target, form, groups)
        return cls(target, metric, constraints, groups, k, form, objective, bounds)

    def in_form(self, form: Form) -> Self:
        settings = self.target, self.metric, self.constraints, self.groups, self.k
        return self.pose(*settings, form)

    @property
    def only_seen(self) -> bool:
        """Whether classes that have no weight in the sample must never be predicted."""
        metrics = [self.metric, *metrics_of(self.constraints)]
        return not self.target.multilabel and not any(m.any_class for m in metrics)

    def warn_if_degenerate(self) -> None:
        if self.metric.is_degenerate(self.target, self.k) and not self.bounds:
            warn(
                f"The best rule for {self.metric.name} alone is degenerate: it "
                "predicts some labels nearly always or nearly never. Add a constraint, "
                "such as a floor on recall or precision, or use an F-score."
            )

    def score(self, sample: Sample, policy: Csr) -> float:
        """Return the objective of decisions, or of their probabilities."""
        weights, truth = sample.row_weights, widened(sample.truth, len(self.target))
        if isinstance(self.metric, Rowwise):
            return float(weights @ self.metric.by_row(truth, policy) / weights.sum())
        confusion = self.form.of_decisions(truth, policy, weights)
        return self.objective(confusion / weights.sum())

    def results(self, sample: Sample, policy: Csr) -> list[Result]:
        """Measure the constraints on decisions, or on their probabilities."""
        evidence = self.evidence(sample, policy)
        return [measure(bound, evidence) for bound in self.bounds]

    def evidence(self, sample: Sample, policy: Csr) -> Evidence:
        weights, truth = sample.row_weights, widened(sample.truth, len(self.target))
        members, shares = sample.members(len(self.groups)), weights / weights.sum()
        return Evidence(self.form, truth, policy, shares, members, sample.rows)


def budget_of(k: object, target: Target) -> Budget:
    """Check the parameter ``k``."""
    if target.multilabel:
        return check_budget(0 if k is None else k, len(target))
    if k is not None and check_budget(k, len(target)) != 1:
        raise ValueError(
            f"k must be None or 1 when y has one class per row, got {k}. To predict "
            "sets of classes, give y as a multi-label indicator."
        )
    return 1
