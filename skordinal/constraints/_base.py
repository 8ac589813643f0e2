"""The base class of constraints, how they are stored, and reading a list of them."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TypeAlias, TypeVar

from sklearn.base import BaseEstimator

from skordinal._data._plain import Field, plain_label
from skordinal._data._target import Target
from skordinal._data._types import Label, Plain
from skordinal._data._validation import check_parameter
from skordinal._stored import Stored
from skordinal.constraints._bounds import Bound
from skordinal.constraints._groups import Groups
from skordinal.metrics import Metric
from skordinal.metrics._definitions import Definition, common_form
from skordinal.metrics._form import LABEL, MATRIX, Form
from skordinal.metrics._metric import define
from skordinal.metrics._recipes import rebuild

# A limit that no quantity reaches. It is finite because the solver computes with it.
_UNREACHABLE = 1e12


class BaseConstraint(Stored, BaseEstimator, ABC):
    """A condition that the decisions must meet.

    It is a BaseEstimator so that it clones, prints and has searchable parameters, and
    its ``__init__`` only stores them. A subclass must write `_bounds`, and is decorated
    with `register`. The other methods have defaults.
    """

    confidence_level: float | None = None

    @abstractmethod
    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        """Check the parameters, and return the bounds that they set.

        ``target.position`` finds a label's column, and ``form.label_counts`` turns a
        confusion into each label's ``tp, fp, fn, tn``. The bounds need not carry
        ``confidence_level``, as `bounds_of` adds it.
        """

    def _features(self) -> list[Label]:
        """Return the columns that say which group a row is in."""
        return []

    def _metrics(self) -> list[Definition]:
        """Return the metrics that it reads."""
        return []

    def _form(self) -> Form:
        """Return the smallest form of confusion that it can read."""
        return common_form(self._metrics())

    def _fraction_params(self) -> list[str]:
        """Return the names of the parameters that ``fit`` refuses if above 1."""
        return []

    def _check_confidence_level(self) -> float | None:
        level = self.confidence_level
        if level is None:
            return None
        if not (isinstance(level, Real) and 0.5 <= level < 1):
            raise ValueError(
                "confidence_level must be None, or at least 0.5 and below 1, such as "
                f"0.95, got {level!r}."
            )
        return float(level)


class Measured(BaseConstraint):
    """Reports the quantity that another constraint bounds, without limiting it."""

    def __init__(self, constraint: BaseConstraint) -> None:
        self.constraint = constraint

    def _features(self) -> list[Label]:
        return self.constraint._features()

    def _metrics(self) -> list[Definition]:
        return self.constraint._metrics()

    def _form(self) -> Form:
        return self.constraint._form()

    def _bounds(self, target: Target, form: Form, groups: Groups) -> list[Bound]:
        return [
            replace(bound, limit=-bound.sign * _UNREACHABLE)
            for bound in self.constraint._bounds(target, form, groups)
        ]


Constraints: TypeAlias = BaseConstraint | Sequence[BaseConstraint] | None


_Kind = TypeVar("_Kind", bound=type[BaseConstraint])
# The library's constraints, by the name under which they are stored.
_KINDS: dict[str, type[BaseConstraint]] = {}
# Parameters with these names are stored as labels. "metric" is stored as a metric and
# "decisions" as a list of labels. Any other must be a number or None.
_LABEL_PARAMS = ("label", "feature")


def register(kind: _Kind) -> _Kind:
    """Let a class of constraint be stored, as part of a rule."""
    _KINDS[kind.__name__] = kind
    return kind


def constraint_to_data(constraint: BaseConstraint) -> Plain:
    """Return a constraint as plain data. A user's subclass is stored as its parent."""
    registered = [kind for kind in type(constraint).__mro__ if kind in _KINDS.values()]
    if not registered:
        raise ValueError(
            f"{type(constraint).__name__} cannot be stored, as it is none of "
            f"{_kind_names()}. Decorate a new class of constraint with @register."
        )
    kind = registered[0]
    data: Plain = {"kind": kind.__name__}
    for name in _param_names(kind):
        value = getattr(constraint, name)
        if name in _LABEL_PARAMS:
            value = plain_label(value)
        elif name == "metric" and not isinstance(value, str):
            value = define(value).recipe
        elif name == "decisions" and value is not None:
            value = list(map(plain_label, value))
        data[name] = value
    return data


def constraint_from_data(data: Field) -> BaseConstraint:
    """Read what `constraint_to_data` wrote."""
    kind = _KINDS[data["kind"].text(*_KINDS)]
    names = _param_names(kind)
    params: Plain = {name: _read_param(name, data[name]) for name in names}
    return kind(**params)


def _param_names(kind: type) -> list[str]:
    return sorted(inspect.signature(kind).parameters)


def _read_param(name: str, field: Field) -> object:
    if name == "metric":
        return field.value if isinstance(field.value, str) else Metric(rebuild(field))
    if name == "feature":
        return field.column()
    if name in _LABEL_PARAMS:
        return field.optional(Field.label)
    if name == "decisions":
        return field.optional(lambda listed: [item.label() for item in listed.items()])
    return field.optional(Field.number)


def _kind_names() -> str:
    *others, last = sorted(_KINDS)
    return f"{', '.join(others)} or {last}"


def as_constraints(constraints: Constraints) -> list[BaseConstraint]:
    """Return None, one constraint or several as a list."""
    if constraints is None:
        return []
    if isinstance(constraints, BaseConstraint):
        return [constraints]
    if not isinstance(constraints, list | tuple) or not all(
        isinstance(constraint, BaseConstraint) for constraint in constraints
    ):
        raise ValueError(
            f"constraints must be a list of {_kind_names()} objects, got "
            f"{constraints!r}."
        )
    return list(constraints)


def check_fractions(constraints: list[BaseConstraint]) -> None:
    """Refuse a percentage where a fraction is meant.

    Only ``fit`` calls this, so that a stored model that was given one still predicts.
    """
    for constraint in constraints:
        for name in constraint._fraction_params():
            value = getattr(constraint, name)
            if value is None:
                continue
            number = float(check_parameter(value, name))
            if number > 1:
                percent = f" For {number:g}%, write {number / 100:g}."
                raise ValueError(
                    f"{name} is a fraction, so it must be at most 1, got "
                    f"{constraint!r}.{percent if number <= 100 else ''} Divide a "
                    "count by the number of rows that it is out of."
                )


def features_of(constraints: list[BaseConstraint]) -> list[Label]:
    """Return the columns that the constraints read, each once."""
    features = [name for constraint in constraints for name in constraint._features()]
    return list(dict.fromkeys(features))


def metrics_of(constraints: list[BaseConstraint]) -> list[Definition]:
    """Return the metrics that the constraints read."""
    return [metric for constraint in constraints for metric in constraint._metrics()]


def form_of(constraints: list[BaseConstraint]) -> Form:
    """Return the smallest form of confusion that all the constraints can read."""
    forms = [constraint._form() for constraint in constraints]
    return MATRIX if MATRIX in forms else LABEL


def bounds_of(
    constraints: list[BaseConstraint], target: Target, form: Form, groups: Groups
) -> list[Bound]:
    """Check the constraints against a target, and return their bounds, with levels."""
    return [
        replace(bound, confidence_level=constraint._check_confidence_level())
        for constraint in constraints
        for bound in constraint._bounds(target, form, groups)
    ]
