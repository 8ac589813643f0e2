"""The estimator's settings, checked against a target, and the rows to tune on."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from skordinal._weights import weights_or_ones
from skordinal.constraints._bounds import Bound, measure
from skordinal.constraints._constraints import Setting, as_constraints
from skordinal.constraints._groups import Groups
from skordinal.frank_wolfe._goal import objective_of
from skordinal.meta._target import Target
from skordinal.metrics import Metric, get_metric
from skordinal.metrics._utility import Utility
from skordinal.rules._jit import Array
from skordinal.rules._randomized import check_budget
from skordinal.targets import one_hot


@dataclass(frozen=True)
class Sample:
    """Held-out probabilities with their labels: class codes, or a CSR indicator.

    ``rows`` are their positions in X. A row can repeat, or be missing, as folds allow.
    """

    proba: Any
    truth: Any
    weights: Array | None
    rows: Array

    @property
    def indicator(self) -> Any:
        if self.truth.ndim == 2:
            return self.truth
        return one_hot(self.truth, self.proba.shape[1])


@dataclass(frozen=True)
class Problem:
    """What to optimise, and subject to what."""

    metric: Metric
    objective: Utility
    bounds: list[Bound]
    groups: Groups
    k: int
    form: str
    # Whether classes that have no weight in the sample must never be predicted.
    only_seen: bool

    def warn_if_degenerate(self, target: Target) -> None:
        if self.metric._is_degenerate(target.scale, self.k) and not self.bounds:
            warnings.warn(
                f"The best rule for {self.metric.name} alone is degenerate: it "
                "predicts some labels nearly always or nearly never. Add a constraint, "
                "such as a floor on recall or precision, or use an F-score.",
                stacklevel=3,
            )

    def results(
        self, sample: Sample, policy: Any, membership: Array | None
    ) -> list[dict[str, Any]]:
        """Measure the constraints on decisions, or on their probabilities."""
        if not self.bounds:
            return []
        n_rows = len(sample.rows)
        return measure(
            self.bounds,
            sample.indicator,
            policy,
            weights_or_ones(sample.weights, n_rows),
            np.zeros(n_rows, dtype=np.intp) if membership is None else membership,
            len(self.groups),
            sample.rows,
        )


def pose(
    metric: Any, k: Any, constraints: Any, target: Target, X: Any, rows: Any
) -> Problem:
    """Check the settings before anything is fitted. Groups are those among ``rows``."""
    metric, constraints = get_metric(metric), as_constraints(constraints)
    if target.scale is None:
        k = check_budget(0 if k is None else k, len(target.classes))
    elif k is not None and check_budget(k, len(target.classes)) != 1:
        raise ValueError(
            f"k must be None or 1 when y has one class per row, got {k}. To predict "
            "sets of classes, give y as a multi-label indicator."
        )
    else:
        k = 1
    metrics = [
        metric,
        *(m for constraint in constraints for m in constraint._metrics()),
    ]
    form = "matrix" if any(m.confusion == "matrix" for m in metrics) else "label"
    objective = objective_of(metric, target.scale, form)
    features = [f for constraint in constraints for f in constraint._features()]
    groups = Groups.of(
        X, [f for i, f in enumerate(features) if f not in features[:i]], rows
    )
    bounds = []
    if constraints:
        setting = Setting(target.scale, target.labels, form, groups)
        bounds = [b for constraint in constraints for b in constraint._bounds(setting)]
    only_seen = target.scale is not None and not any(m._any_class for m in metrics)
    return Problem(metric, objective, bounds, groups, k, form, only_seen)
