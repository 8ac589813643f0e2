"""The metrics of tagging that are more than one formula on the counts."""

from dataclasses import dataclass, replace
from typing import NoReturn, Self

import numpy as np

from skordinal._data import Budget, Csr, Floats, Label, Target, Traced, budget_range
from skordinal.metrics._actions import without_actions
from skordinal.metrics._definitions import Definition, class_counts
from skordinal.metrics._form import LABEL, Form
from skordinal.metrics._utility import Formula, Utility


@dataclass(frozen=True, eq=False, kw_only=True)
class Rowwise(Definition):
    """A per-label formula applied to each row's own counts, and averaged over rows."""

    form: Form = LABEL
    why_alone: str = "is averaged over rows, so it is no function of the counts"
    is_rowwise: bool = True
    has_slope: bool = False

    def _score(
        self, utility: Utility, truth: Csr, decisions: Csr, weights: Floats
    ) -> float:
        return float(np.average(self.by_row(truth, decisions), weights=weights))

    def _formula(self, target: Target, form: Form) -> Formula:
        if not target.multilabel:
            raise ValueError(
                f"metric {self.name} needs a multi-label y. With one class per row it "
                "equals 'accuracy'."
            )
        return _refusal(f"metric {self.name} {self.why_alone}.")


@dataclass(frozen=True, eq=False, kw_only=True)
class Coverage(Definition):
    """The share of labels with a hit, or with ``n_rows`` the mean chance of one."""

    form: Form = LABEL
    why_alone: str = "jumps at each label's first hit, so it has no slope in the counts"
    has_slope: bool = False
    n_rows: float | None = None

    def smoothed(self, n_rows: float) -> Self:
        return replace(self, n_rows=n_rows)

    def check_budget(self, target: Target, k: Budget) -> None:
        if target.multilabel and budget_range(k, len(target))[1] == len(target) > 1:
            raise ValueError(
                "metric coverage is largest when every row gets every label. Limit "
                "the labels per row with k."
            )

    def _formula(self, target: Target, form: Form) -> Formula:
        counts, size = class_counts(target, form), len(without_actions(target))
        if self.n_rows is None:
            return lambda C: self.func(*counts(C)).sum(axis=-1) / size
        # A label's hits among n rows are nearly Poisson.
        rate = -self.n_rows
        return lambda C: 1 - np.exp(rate * counts(C)[0]).sum(axis=-1) / size


@dataclass(frozen=True, eq=False, kw_only=True)
class Hamming(Definition):
    form: Form = LABEL
    greater_is_better: bool = False

    def _formula(self, target: Target, form: Form) -> Formula:
        counts = class_counts(target, form)
        if target.multilabel:
            return lambda C: self.func(*counts(C)).sum(axis=-1) / len(target)
        # A wrong class is one error, though it is both a miss and a false alarm.
        return lambda C: counts(C)[2].sum(axis=-1)


@dataclass(frozen=True, eq=False, kw_only=True)
class AtK(Definition):
    """The hits per label given, each of which is worth its label's weight.

    `informed` derives missing ``weights`` from ``model``, the a and b of the
    propensities; with neither, a hit is worth 1. ``labels`` may name the weights.
    """

    form: Form = LABEL
    weights: Floats | None = None
    labels: tuple[Label, ...] = ()
    model: tuple[float, float] | None = None

    def informed(self, truth: Csr, evidence: Floats) -> Self:
        if self.model is None or self.weights is not None:
            return self
        (a, b), counts = self.model, evidence @ truth
        weights = 1 + (np.log(evidence.sum()) - 1) * ((b + 1) / (counts + b)) ** a
        return replace(self, weights=weights, recipe=self.recipe | {"weights": weights})

    def check_budget(self, target: Target, k: Budget) -> None:
        fewest, most = budget_range(k, len(target))
        if fewest != most:
            raise ValueError(
                f"metric {self.name} needs k, the one number of labels that every row "
                f"gets, got {k or None}."
            )

    def _formula(self, target: Target, form: Form) -> Formula:
        if self.weights is None and self.model is not None:
            return _refusal(
                f"metric {self.name} needs its inverse_propensities here. They are "
                "derived from the labels only for a rule's own metric, or to score."
            )
        counts = class_counts(target, form)
        worth = 1.0 if self.weights is None else self._ordered(self.weights, target)

        def per_label_given(C: Traced) -> Traced:
            tp, fp, _, _ = counts(C)
            return self.func((worth * tp).sum(axis=-1), (tp + fp).sum(axis=-1))

        return per_label_given

    def _ordered(self, weights: Floats, target: Target) -> Floats:
        labels = without_actions(target).labels
        if len(weights) != len(labels):
            raise ValueError(
                f"metric {self.name} has {len(weights)} inverse propensities, but y "
                f"has {len(labels)} labels."
            )
        if not self.labels or (target.multilabel and not target.names):
            return weights
        position = {label: i for i, label in enumerate(self.labels)}
        if missing := [label for label in labels if label not in position]:
            raise ValueError(
                f"metric {self.name} has no inverse propensity for {missing[:20]}."
            )
        return weights[[position[label] for label in labels]]


def _refusal(message: str) -> Formula:
    """Return a formula that can be posed in a problem, but not evaluated."""

    def refuse(_: Traced) -> NoReturn:
        raise ValueError(message)

    return refuse
