"""Everything that a fitted rule is, and the same as plain data."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.base import clone

from skordinal._calibration import (
    BlendLink,
    Calibration,
    Link,
    estimate_prior,
    link_from_data,
)
from skordinal._data import (
    Budget,
    Csr,
    Data,
    Field,
    Floats,
    Matrix,
    Plain,
    Target,
    check_fitted_columns,
    is_sparse,
)
from skordinal._hashing import HASH_VERSION, row_draws
from skordinal._rules import decisions_of
from skordinal._solver import Problem, budget_of
from skordinal._stored import FORMAT, check_format
from skordinal.constraints import Groups
from skordinal.decision._cut_policy import CutPolicy
from skordinal.decision._members import Members
from skordinal.decision._outputs import Layout
from skordinal.decision._policy import GainPolicy, Policy, Rows
from skordinal.decision._rowwise import SetPolicy
from skordinal.decision._settings import Settings
from skordinal.decision._summary import Summary
from skordinal.metrics import LABEL, Rowwise, define, with_actions


@dataclass(frozen=True, eq=False, kw_only=True)
class Tuned:
    """``seed`` and ``hash_version`` say how a row's values become its draw."""

    settings: Settings
    target: Target
    layout: Layout | Members
    groups: Groups
    policy: Policy
    seed: int
    hash_version: int = HASH_VERSION
    summary: Summary

    @cached_property
    def decisions(self) -> Target:
        """The target, with any actions after its classes."""
        return with_actions(self.target, self.settings.actions)

    @property
    def k(self) -> Budget:
        return budget_of(self.settings.k, self.target)

    @property
    def is_randomized(self) -> bool:
        return len(self.policy.shares) > 1

    def draws(self, X: Data) -> Floats | None:
        """Hash each row, unless there is a single rule."""
        return (
            row_draws(X, self.seed, self.hash_version) if self.is_randomized else None
        )

    def predict(self, rows: Rows, draws: Floats | None) -> Matrix:
        """Return decisions in the labels, dtype and container of y."""
        policy, target = self.policy, self.target
        if not target.multilabel:
            return self.decisions.classes[policy.choose(rows, draws)]
        is_dense = target.container == "dense" and not is_sparse(rows.outputs)
        if is_dense and isinstance(policy, GainPolicy) and rows.membership is None:
            zeros = np.zeros((rows.outputs.shape[0], len(target)), target.dtype)
            return policy.mark(rows, draws, zeros)
        return target.decode(policy.decide(rows, draws))

    def probabilities(self, outputs: Matrix) -> Matrix:
        """Return calibrated probabilities that share no memory with the outputs."""
        calibration = self.policy.calibration
        proba = calibration.transform(outputs)
        return proba.copy() if proba is outputs or is_sparse(proba) else proba

    def estimate_prior(self, outputs: Matrix) -> Floats:
        frequencies, n_rows = self.summary.frequencies, self.summary.n_rows
        if self.target.multilabel:
            raise ValueError(
                "A class prior needs one class per row, but y was multi-label."
            )
        if frequencies is None or n_rows is None:
            raise ValueError(
                "Release 0.1.0 did not record the classes' frequencies, which the "
                "estimate needs. Fit the model again."
            )
        proba = self.policy.calibration.without_prior().transform(outputs)
        return estimate_prior(proba, frequencies, n_rows)

    def thresholds(self) -> Floats:
        policy, reason = self.policy, None
        has_position = policy.calibration.link.has_position
        if not has_position or isinstance(self.layout, Members):
            reason = "only one model's score or two classes have cuts"
        elif self.settings.actions:
            reason = "its actions have no place in the order of the classes"
        elif not isinstance(policy, CutPolicy):
            reason = "it needs both classes in y, and a fit by release 0.2 or later"
        elif self.groups.features:
            reason = "each group has its own cuts, which describe() and to_dict() give"
        elif self.is_randomized:
            reason = "it is a mixture of rules. Fit it with randomize=False"
        else:
            return policy.cuts[0, 0].copy()
        raise AttributeError(f"This rule has no thresholds_: {reason}.")

    def parameters(self) -> Plain:
        """Return parameters with which `DecisionRule` would be fitted this way."""
        metric = define(self.settings.metric)
        return vars(self.settings) | {
            "metric": metric.name
            if metric.recipe["kind"] == "named"
            else self.settings.metric,
            "constraints": clone(self.settings.constraints) or None,
            "classes": self.target.labels if self.target.declared else None,
        }

    def decide_untuned(self, rows: Rows) -> Csr:
        """Take the argmax, the top k, or what is above 0.5, before any calibrator."""
        gains, k = LABEL.untuned(len(self.target)), self.k
        values = self.policy.calibration.link.untuned(rows.outputs)
        plain = LABEL.mixture(k, gains[None], np.ones(1))
        return decisions_of(plain, values, None, rows.n_jobs)

    def problem(self, y: Data) -> Problem:
        """Pose the fitted problem for new labels, which may hold further classes."""
        check_fitted_columns(y, self.target.names)
        settings, target = self.settings, self.target.including(y)
        metric, constraints = define(settings.metric), settings.constraints
        return Problem.pose(target, metric, constraints, self.groups, settings.k)

    def score(self, y: Data, predicted: Data, sample_weight: Data) -> float:
        metric, target = define(self.settings.metric), self.target.including(y)
        target = with_actions(target, self.settings.actions)
        check_fitted_columns(y, target.names)
        return metric.sign * metric.evaluate(y, predicted, target, sample_weight)

    def to_data(self) -> Plain:
        return {
            "format": FORMAT,
            "settings": self.settings.to_data(self.target),
            "target": self.target.to_data(),
            "inputs": self.layout.to_data(),
            "groups": self.groups.to_data(),
            "calibration": self.policy.calibration.to_data(),
            "policy": self.policy.to_data(),
            "draws": {"seed": self.seed, "hash": self.hash_version},
            "summary": self.summary.to_data(),
        }

    @classmethod
    def from_data(cls, data: Field) -> Self:
        check_format(data["format"].integer(2), "This rule")
        target, groups = (
            Target.from_data(data["target"]),
            Groups.from_data(data["groups"]),
        )
        settings = Settings.from_data(data["settings"], target)
        layout, link = _read_inputs(data, settings.response, target)
        calibration = Calibration.from_data(data["calibration"], link, target)
        return cls(
            settings=settings,
            target=target,
            layout=layout,
            groups=groups,
            policy=_read_policy(data["policy"], settings, calibration, target, groups),
            seed=data["draws"]["seed"].integer(),
            hash_version=data["draws"]["hash"].integer(1, HASH_VERSION),
            summary=Summary.from_data(
                data["summary"], len(target), len(settings.actions), settings.form
            ),
        )


def _read_policy(
    data: Field,
    settings: Settings,
    calibration: Calibration,
    target: Target,
    groups: Groups,
) -> Policy:
    metric, k = define(settings.metric), budget_of(settings.k, target)
    if isinstance(metric, Rowwise):
        data["kind"].text("sets")
        data.require(target.multilabel, "be for a multi-label target")
        return SetPolicy(calibration, metric, k)
    may_cut = calibration.link.has_position and not settings.actions
    parts = data, calibration, target, len(groups)
    if data["kind"].text("gains", *["cuts"] * may_cut) == "cuts":
        return CutPolicy.from_data(*parts)
    return GainPolicy.from_data(*parts, k, len(settings.actions))


def _read_inputs(
    data: Field, response: str | dict[str, str], target: Target
) -> tuple[Layout | Members, Link]:
    inputs, link = data["inputs"], data["calibration"]["link"]
    if isinstance(response, dict) or "members" in inputs.fields():
        members = Members.from_data(inputs, response, target)
        return members, BlendLink.from_data(link, members.members, target)
    layout = Layout.from_data(inputs, response, target)
    return layout, link_from_data(link, response, target, layout.n_columns)
