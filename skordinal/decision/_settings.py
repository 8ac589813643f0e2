"""A rule's parameters, checked, as they were when it was fitted."""

from copy import copy
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar

from skordinal._calibration import RESPONSES, check_calibration
from skordinal._data import Budget, Data, Field, Indices, Label, Plain, Sample, Target
from skordinal._solver import Problem, budget_of
from skordinal.constraints import (
    BaseConstraint,
    Columns,
    Groups,
    as_constraints,
    check_fractions,
    constraint_from_data,
    constraint_to_data,
    features_of,
    metrics_of,
)
from skordinal.decision._priors import as_prior
from skordinal.decision._shrinkage import check_shrinkage
from skordinal.metrics import (
    Form,
    Metric,
    Rowwise,
    common_actions,
    common_form,
    define,
    get_metric,
    rebuild,
    with_actions,
)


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
    randomize: bool
    max_iter: int
    tol: float

    @classmethod
    def of(cls, params: Plain) -> Self:
        """Check what can be checked without data."""
        response = params["response"]
        kinds = response.values() if isinstance(response, dict) else [response]
        if not all(isinstance(kind, str) and kind in RESPONSES for kind in kinds):
            raise ValueError(
                f"response must be one of {list(RESPONSES)}, or a dict of them by "
                f"model, got {response!r}."
            )
        check_shrinkage(params["shrinkage"])
        check_scalar(params["max_iter"], "max_iter", Integral, min_val=0)
        check_scalar(params["tol"], "tol", Real, min_val=0)
        check_scalar(params["randomize"], "randomize", (bool, np.bool_))
        kept = {name: copy(params[name]) for name in cls.__dataclass_fields__}
        kept["metric"] = get_metric(params["metric"])
        kept["constraints"] = clone(as_constraints(params["constraints"]))
        return cls(**kept)

    @property
    def features(self) -> list[Label]:
        """The columns that the constraints name."""
        return features_of(self.constraints)

    @property
    def actions(self) -> tuple[Label, ...]:
        """The decisions that are not classes."""
        return common_actions([define(self.metric), *metrics_of(self.constraints)])

    @property
    def form(self) -> Form:
        return common_form([define(self.metric), *metrics_of(self.constraints)])

    def informed(self, sample: Sample) -> Self:
        """Fill in what the metric derives from the tuning labels."""
        metric = define(self.metric)
        informed = metric.informed(sample.truth, sample.evidence)
        return self if informed is metric else replace(self, metric=Metric(informed))

    def pose(self, target: Target, columns: Columns) -> tuple[Problem, Indices | None]:
        """Check them against the data. Return the problem, and each row's group."""
        check_calibration(self.calibration, target)
        check_fractions(self.constraints)
        as_prior(self.class_prior, target)
        groups, membership = Groups.of(columns, self.features)
        metric = define(self.metric)
        for bounded in metrics_of(self.constraints):
            bounded.require_counts("a constraint")
        if self.constraints and isinstance(metric, Rowwise):
            metric.require_counts("a rule with constraints")
        problem = Problem.pose(target, metric, self.constraints, groups, self.k)
        metric.check_budget(target, problem.k)
        return problem, membership

    def to_data(self, target: Target) -> Plain:
        return vars(self) | {
            "metric": define(self.metric).recipe,
            "constraints": list(map(constraint_to_data, self.constraints)),
            "class_prior": as_prior(self.class_prior, target),
        }

    @classmethod
    def from_data(cls, data: Field, target: Target) -> Self:
        params = {name: data[name].value for name in cls.__dataclass_fields__} | {
            "metric": Metric(rebuild(data["metric"])),
            "constraints": list(map(constraint_from_data, data["constraints"].items())),
            "class_prior": data["class_prior"].optional(
                lambda p: p.shares(len(target))
            ),
            "k": data["k"].optional(lambda k: _read_budget(k, target)),
        }
        with data.blamed():
            check_calibration(params["calibration"], target)
            settings = cls.of(params)
            with_actions(target, settings.actions)
        return settings


def _read_budget(data: Field, target: Target) -> Budget:
    with data.blamed():
        return budget_of(data.value, target)
