"""Constraints as plain data."""

from skordinal._data import Field, Plain, plain_label
from skordinal.constraints._base import BaseConstraint
from skordinal.constraints._constraints import Constraint
from skordinal.constraints._fairness import (
    DemographicParity,
    EqualizedOdds,
    EqualOpportunity,
)
from skordinal.metrics import Metric, define, rebuild

_KINDS = {
    kind.__name__: kind
    for kind in (Constraint, DemographicParity, EqualizedOdds, EqualOpportunity)
}


def constraint_to_data(constraint: BaseConstraint) -> Plain:
    """Describe a constraint, or a user's subclass as its parent."""
    name = next(name for name, kind in _KINDS.items() if isinstance(constraint, kind))
    data = {key: getattr(constraint, key) for key in _KINDS[name]._get_param_names()}
    for key in data.keys() & {"label", "feature"}:
        data[key] = plain_label(data[key])
    if not isinstance(data.get("metric", ""), str):
        data["metric"] = define(data["metric"]).recipe
    return {"kind": name} | data


def constraint_from_data(data: Field) -> BaseConstraint:
    kind = _KINDS[data["kind"].text(*_KINDS)]
    params: Plain = {key: _parameter(key, data[key]) for key in kind._get_param_names()}
    return kind(**params)


def _parameter(key: str, field: Field) -> object:
    if key == "metric":
        return field.value if isinstance(field.value, str) else Metric(rebuild(field))
    return field.optional(Field.label if key in ("label", "feature") else Field.number)
