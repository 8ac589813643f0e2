"""Sweeping a bound over one set of held-out outputs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from skordinal._data import Data, Floats, Plain
from skordinal.constraints import (
    BaseConstraint,
    Constraint,
    InfeasibleError,
    Measured,
    as_constraints,
)
from skordinal.decision import DecisionRule
from skordinal.inspection._subject import Subject
from skordinal.meta import rule_of, tune_out_of_fold
from skordinal.metrics import MetricLike, define

_LIMITS = "at_least", "at_most", "tolerance"


@dataclass(frozen=True)
class Curve:
    """The metric and the bounded quantity at each bound; NaN where it is infeasible."""

    bounds: Floats
    values: Floats
    scores: Floats
    metric_name: str
    against_name: str


def sweep(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    against: MetricLike | BaseConstraint,
    bounds: Data,
    sample_weight: Data,
    params: Plain,
    sensitive_features: Data,
) -> Curve:
    """Tune at each of ``bounds``, or at that many, beside the model's constraints."""
    subject = Subject.of(estimator)
    metric, fixed = (
        define(subject.model.metric),
        as_constraints(subject.model.constraints),
    )
    constraint, parameter = _swept(against)

    def limited(bound: float) -> list[BaseConstraint]:
        return [*fixed, clone(constraint).set_params(**{parameter: bound})]

    params = params | subject.group_arguments(sensitive_features)
    measured = [*fixed, Measured(constraint)]
    tune = _tuner(subject, measured, X, y, sample_weight, params)
    free = tune().constraint_results_[-1]
    if isinstance(bounds, Integral):
        tightest = getattr(constraint, parameter)
        if not isinstance(against, BaseConstraint):
            best, sign = tune(metric=against, constraints=fixed), define(against).sign
            tightest = sign * max(best.best_score_, sign * free["value"])
        bounds = np.linspace(free["value"], tightest, int(bounds))

    limits = np.array(bounds)
    points = np.full((len(limits), 2), np.nan)
    for point, bound in zip(points, limits, strict=True):
        with suppress(InfeasibleError):
            rule = tune(constraints=limited(bound))
            point[:] = (
                rule.constraint_results_[-1]["value"],
                metric.sign * rule.best_score_,
            )
    values, scores = points.T
    return Curve(limits, values, scores, metric.name, free["constraint"])


def _tuner(
    subject: Subject,
    constraints: list[BaseConstraint],
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
) -> Callable[..., DecisionRule]:
    """Return a function that tunes a rule with some parameters changed."""
    for step in map(clone, subject.steps):
        if hasattr(step, "fit_resample"):
            X, y = step.fit_resample(X, y)
        else:
            X = make_pipeline(step).fit_transform(X, y)
    model = clone(subject.model).set_params(constraints=constraints)
    if isinstance(model, DecisionRule):
        fit = {"sample_weight": sample_weight} | params
        return lambda **changes: clone(model).set_params(**changes).fit(X, y, **fit)
    run = tune_out_of_fold(model, X, y, sample_weight, params)

    def retune(**changes: object) -> DecisionRule:
        rule = rule_of(model).set_params(**changes)
        run.outputs.retune(run.rule, rule, None)
        return rule

    return retune


def _swept(against: MetricLike | BaseConstraint) -> tuple[BaseConstraint, str]:
    """Return the constraint to vary, and which of its parameters."""
    if not isinstance(against, BaseConstraint):
        kind = "at_least" if define(against).greater_is_better else "at_most"
        return Constraint(against).set_params(**{kind: 0.0}), kind
    given = [name for name in _LIMITS if getattr(against, name, None) is not None]
    if len(given) != 1:
        raise ValueError(f"against must have exactly one bound, got {against!r}.")
    return against, given[0]
