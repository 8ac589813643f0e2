"""What all constraints share, and the functions that read a list of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeAlias

from sklearn.base import BaseEstimator

from skordinal._data import Label, Plain, Target
from skordinal._stored import Stored
from skordinal.constraints._bounds import Bound
from skordinal.constraints._groups import Groups
from skordinal.metrics import (
    Definition,
    Form,
)

_FAR = 1e12


class BaseConstraint(Stored, BaseEstimator, ABC):
    """A BaseEstimator, so that it clones, prints and has searchable parameters."""

    confidence_level: float | None = None

    def _features(self) -> list[Label]:
        """Return the columns that say which group a row is in."""
        return []

    def _metrics(self) -> list[Definition]:
        """Return the metrics that it reads, which decide the confusion's form."""
        return []

    @abstractmethod
    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        """Check the parameters, and return the bounds that they set."""

    def _fractional(self) -> dict[str, object]:
        """Return the parameters that are fractions, not percentages."""
        return {}

    def _level(self) -> float | None:
        level = self.confidence_level
        if level is not None and not (isinstance(level, Real) and 0.5 <= level < 1):
            raise ValueError(
                "confidence_level must be None, or at least 0.5 and below 1, such as "
                f"0.95, got {level!r}."
            )
        return None if level is None else float(level)

    def _from_state(self, state: Plain, version: int) -> Plain:
        return {"confidence_level": None} | state


class Measured(BaseConstraint):
    """Reports what another constraint bounds, and limits nothing."""

    def __init__(self, constraint: BaseConstraint) -> None:
        self.constraint = constraint

    def _features(self) -> list[Label]:
        return self.constraint._features()

    def _metrics(self) -> list[Definition]:
        return self.constraint._metrics()

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        return [
            replace(bound, limit=-bound.sign * _FAR, confidence_level=None)
            for bound in self.constraint._bounds(target, form, groups)
        ]


Constraints: TypeAlias = BaseConstraint | Sequence[BaseConstraint] | None


def as_constraints(constraints: Constraints) -> list[BaseConstraint]:
    """Accept None, one constraint or a list of them."""
    if constraints is None:
        return []
    listed = constraints if isinstance(constraints, list | tuple) else [constraints]
    if not all(isinstance(constraint, BaseConstraint) for constraint in listed):
        raise ValueError(
            "constraints must be a list of Constraint, DemographicParity, "
            f"EqualOpportunity or EqualizedOdds objects, got {constraints!r}."
        )
    return list(listed)  # type: ignore[arg-type]


def check_fractions(constraints: list[BaseConstraint]) -> None:
    """Refuse a percentage in ``fit``. A model that was fitted with one still works."""
    for constraint in constraints:
        for name, value in constraint._fractional().items():
            if value is not None and (number := as_number(value, name)) > 1:
                raise ValueError(
                    f"{name} is a fraction, so it must be at most 1, got "
                    f"{constraint!r}. For {number:g}%, write {number / 100:g}."
                )


def features_of(constraints: list[BaseConstraint]) -> list[Label]:
    """Return the columns that the constraints read, each once."""
    features = [f for constraint in constraints for f in constraint._features()]
    return [f for i, f in enumerate(features) if f not in features[:i]]


def metrics_of(constraints: list[BaseConstraint]) -> list[Definition]:
    return [metric for constraint in constraints for metric in constraint._metrics()]


def bounds_of(
    constraints: list[BaseConstraint], target: Target, form: Form, groups: Groups
) -> list[Bound]:
    return [b for each in constraints for b in each._bounds(target, form, groups)]


def as_number(value: object, name: str) -> float:
    if not isinstance(value, Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a finite number, got {value!r}.")
    return float(value)
