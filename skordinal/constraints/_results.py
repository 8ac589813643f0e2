"""What is reported of a bound."""

from typing import NotRequired, TypedDict

from skordinal._data import Field
from skordinal.constraints._bounds import Bound
from skordinal.constraints._evidence import Evidence


class Result(TypedDict):
    """One entry of ``constraint_results_``. The last two come with a confidence."""

    constraint: str
    kind: str
    bound: float
    value: float
    standard_error: float
    slack: float
    confidence_level: NotRequired[float]
    tightened_bound: NotRequired[float]


def measure(bound: Bound, evidence: Evidence) -> Result:
    value = evidence.value(bound)
    return Result(
        constraint=bound.quantity.name,
        kind=bound.kind,
        bound=bound.limit,
        value=value,
        standard_error=evidence.standard_error(bound),
        slack=bound.slack(value),
    )


def result_from_data(data: Field) -> Result:
    result = Result(
        constraint=data["constraint"].text(),
        kind=data["kind"].text("at_least", "at_most"),
        bound=data["bound"].number(),
        value=data["value"].number(),
        standard_error=data["standard_error"].number(),
        slack=data["slack"].number(),
    )
    if "confidence_level" in data.fields():
        result["confidence_level"] = data["confidence_level"].number()
        result["tightened_bound"] = data["tightened_bound"].number()
    return result


def promise_of(result: Result) -> str:
    """Say how a bound was tightened, or nothing if it has no confidence."""
    if "confidence_level" not in result:
        return ""
    return (
        f"tightened to {result['tightened_bound']:.4g} for "
        f"{100 * result['confidence_level']:g}% confidence"
    )
