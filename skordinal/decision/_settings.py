"""A rule's parameters, checked, as they were when it was fitted."""

from copy import copy
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Self

import numpy as np
from sklearn.base import clone

from skordinal._calibration._calibrators import check_calibration
from skordinal._calibration._links import RESPONSES
from skordinal._data._names import order_by_name
from skordinal._data._plain import Field, restore_integer
from skordinal._data._sample import Sample
from skordinal._data._target import Target
from skordinal._data._types import Data, Floats, Label, Plain
from skordinal._data._validation import (
    Budget,
    check_parameter,
    check_switch,
    is_auto,
)
from skordinal._solver._problem import Problem, budget_of
from skordinal.constraints._base import (
    BaseConstraint,
    as_constraints,
    check_fractions,
    constraint_from_data,
    constraint_to_data,
    features_of,
    metrics_of,
)
from skordinal.constraints._groups import Groups
from skordinal.decision._intervals import check_ordered
from skordinal.metrics import Metric, get_metric
from skordinal.metrics._metric import define
from skordinal.metrics._recipes import rebuild

# A prior that was typed by hand, such as three times 0.33, may miss 1 by this much.
_PRIOR_TOLERANCE = 0.02


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The parameters that shape a rule. `DecisionRule` documents them."""

    metric: Metric
    response: str | dict[str, str]
    k: Budget | None
    calibration: str | None
    shrinkage: str | float
    constraints: list[BaseConstraint]
    class_prior: Data
    randomize: str | bool
    max_iter: int
    tol: float
    interval_level: float | None = None

    @classmethod
    def of(cls, params: Plain) -> Self:
        """Check what can be checked without data, and copy the values."""
        _check_response(params["response"])
        _check_shrinkage(params["shrinkage"])
        check_parameter(params["max_iter"], "max_iter", Integral, min_val=0)
        check_parameter(params["tol"], "tol", Real, min_val=0, allow_inf=True)
        check_switch(params["randomize"], "randomize")
        _check_interval_level(params["interval_level"])
        values = {field.name: copy(params[field.name]) for field in fields(cls)}
        values["metric"] = get_metric(params["metric"])
        values["constraints"] = clone(as_constraints(params["constraints"]))
        return cls(**values)

    @property
    def features(self) -> list[Label]:
        """The columns that the constraints name."""
        return features_of(self.constraints)

    def pose(self, target: Target, groups: Groups) -> Problem:
        """Check the settings against the data, and return the problem of a new fit."""
        check_calibration(self.calibration, target)
        check_fractions(self.constraints)
        if self.interval_level is not None:
            check_ordered(target)
        self.prior(target)
        for bounded in metrics_of(self.constraints):
            bounded.require_counts("a constraint")
        if self.constraints and define(self.metric).is_rowwise:
            define(self.metric).require_counts("a rule with constraints")
        problem = self.problem(target, groups)
        problem.check()
        return problem

    def problem(self, target: Target, groups: Groups) -> Problem:
        """Return the problem of settings that a fit has accepted, in any release."""
        metric = define(self.metric)
        return Problem.pose(target, metric, self.constraints, groups, self.k)

    def informed(self, sample: Sample) -> Self:
        """Fill in what the metric derives from the tuning labels."""
        metric = define(self.metric)
        informed = metric.informed(sample.truth, sample.frequency_weights)
        return self if informed is metric else replace(self, metric=Metric(informed))

    def prior(self, target: Target) -> Floats | None:
        """Return ``class_prior`` by class, from a list, a dict or a Series."""
        if self.class_prior is None:
            return None
        if target.multilabel:
            raise ValueError(
                "class_prior needs one class per row, but y is multi-label."
            )
        values = self.class_prior
        if hasattr(values, "items"):
            by_label = dict(values.items())
            order = order_by_name(target.labels, list(by_label))
            if order is None or len(by_label) != len(target):
                raise ValueError(
                    f"class_prior must have the classes {target.labels[:20]} as its "
                    f"keys, got {list(by_label)[:20]}."
                )
            given = list(by_label.values())
            values = [given[j] for j in order]
        prior = np.array(values, dtype=np.float64)
        is_valid = prior.shape == (len(target),) and (prior >= 0).all()
        if not (is_valid and abs(prior.sum() - 1) <= _PRIOR_TOLERANCE):
            raise ValueError(
                f"class_prior must be {len(target)} non-negative frequencies that sum "
                f"to 1, one for each of {target.labels[:20]}, got {self.class_prior!r}."
            )
        return prior / prior.sum()

    def to_data(self, target: Target) -> Plain:
        return vars(self) | {
            "metric": define(self.metric).recipe,
            "constraints": list(map(constraint_to_data, self.constraints)),
            "class_prior": self.prior(target),
        }

    @classmethod
    def from_data(cls, data: Field, target: Target) -> Self:
        params = {field.name: data[field.name].value for field in fields(cls)}
        params["metric"] = Metric(rebuild(data["metric"]))
        params["constraints"] = [
            constraint_from_data(constraint)
            for constraint in data["constraints"].items()
        ]
        params["class_prior"] = data["class_prior"].optional(
            lambda prior: prior.shares(len(target))
        )
        params["max_iter"] = restore_integer(params["max_iter"])
        params["tol"] = float(data["tol"].array(infinite=True))
        params["k"] = data["k"].optional(lambda k: _read_budget(k, target))
        with data.naming_errors():
            check_calibration(params["calibration"], target)
            return cls.of(params)


def _check_response(response: object) -> None:
    kinds = list(response.values()) if isinstance(response, dict) else [response]
    if not all(isinstance(kind, str) and kind in RESPONSES for kind in kinds):
        raise ValueError(
            f"response must be one of {list(RESPONSES)}, or a dict of them by model, "
            f"got {response!r}."
        )


def _check_shrinkage(shrinkage: object) -> None:
    if is_auto(shrinkage):
        return
    if isinstance(shrinkage, bool) or not (
        isinstance(shrinkage, Real) and 0 <= float(shrinkage) <= 1
    ):
        raise ValueError(
            f"shrinkage must be 'auto' or a number from 0 to 1, got {shrinkage!r}."
        )


def _check_interval_level(level: object) -> None:
    if level is not None and not (isinstance(level, Real) and 0 < float(level) < 1):
        raise ValueError(
            "interval_level must be None or a number between 0 and 1, such as 0.9, "
            f"got {level!r}."
        )


def _read_budget(data: Field, target: Target) -> Budget:
    if isinstance(data.value, list | tuple):
        k: object = tuple(map(restore_integer, data.value))
    else:
        k = restore_integer(data.value)
    with data.naming_errors():
        return budget_of(k, target)
