"""Sweeping a bound over one set of out-of-fold probabilities."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from skordinal.constraints import Constraint
from skordinal.constraints._constraints import BaseConstraint, as_constraints
from skordinal.inspection._comparison import unwrap
from skordinal.meta._held_out import HeldOut
from skordinal.meta._solving import InfeasibleError
from skordinal.metrics import get_metric

# Bounds so wide that they only measure.
_WIDE = {"at_least": -1e12, "at_most": 1e12, "tolerance": 1.0}


@dataclass(frozen=True)
class Curve:
    """The metric and the bounded quantity at each bound; NaN where it is infeasible."""

    bounds: Any
    values: Any
    scores: Any
    metric_name: str
    against_name: str


def sweep(
    estimator: Any,
    X: Any,
    y: Any,
    against: Any,
    bounds: Any,
    sample_weight: Any,
    params: dict[str, Any],
) -> Curve:
    """Tune at each of ``bounds``, or at that many, beside the model's constraints."""
    model, steps = unwrap(estimator)
    model._check_parameters()
    for step in steps:
        X = clone(step).fit_transform(X, y)
    held_out = HeldOut(model, X, y, sample_weight, params)
    metric, fixed = get_metric(model.metric), as_constraints(model.constraints)
    constraint, parameter = _swept(against)

    def tune_at(bound: float) -> Any:
        limited = clone(constraint).set_params(**{parameter: bound})
        return model._tune(held_out.pose(metric, model.k, [*fixed, limited]), held_out)

    free = tune_at(_WIDE[parameter]).constraint_results[-1]
    if np.ndim(bounds) == 0:
        tightest = getattr(constraint, parameter)
        if constraint is not against:
            best = model._tune(held_out.pose(against, model.k, fixed), held_out)
            sign = get_metric(against)._sign
            tightest = sign * max(best.score, sign * free["value"])
        bounds = np.linspace(free["value"], tightest, bounds)

    points = np.full((len(bounds), 2), np.nan)
    for point, bound in zip(points, bounds, strict=True):
        with suppress(InfeasibleError):
            tuned = tune_at(bound)
            point[:] = tuned.constraint_results[-1]["value"], metric._sign * tuned.score
    values, scores = points.T
    return Curve(np.array(bounds), values, scores, metric.name, free["constraint"])


def _swept(against: Any) -> tuple[BaseConstraint, str]:
    """Return the constraint to vary, and which of its parameters."""
    if not isinstance(against, BaseConstraint):
        kind = "at_least" if get_metric(against).greater_is_better else "at_most"
        return Constraint(against, **{kind: _WIDE[kind]}), kind
    given = [name for name in _WIDE if getattr(against, name, None) is not None]
    if len(given) != 1:
        raise ValueError(f"against must have exactly one bound, got {against!r}.")
    return against, given[0]
