"""What a fit found on its own rows."""

from dataclasses import dataclass
from typing import Self, cast, get_args

from skordinal._data import Field, Floats, Plain
from skordinal._solver import History, Stop
from skordinal.constraints import Result, result_from_data
from skordinal.metrics import Form


@dataclass(frozen=True, eq=False, kw_only=True)
class Summary:
    """Scores are on the observed labels, a loss negated.

    ``rates`` holds each label's share of the rows: untuned, then tuned. The
    classes had ``frequencies`` in rows that were worth ``n_rows`` observations.
    ``counts`` is the confusion that the solver's objective saw, in the problem's form.
    Release 0.1.0 did not record the fields that can be None.
    """

    best_score: float
    baseline_score: float
    constraint_results: list[Result]
    history: History
    n_iter: int
    stop: Stop | None = None
    randomized_share: float | None = None
    rates: Floats | None = None
    frequencies: Floats | None = None
    n_rows: float | None = None
    counts: Floats | None = None

    def to_data(self) -> Plain:
        return dict(vars(self))

    @classmethod
    def from_data(cls, data: Field, n_labels: int, n_actions: int, form: Form) -> Self:
        history = {
            key: data["history"][key].array(None).tolist()
            for key in History.__annotations__
        }
        return cls(
            best_score=data["best_score"].number(),
            baseline_score=data["baseline_score"].number(),
            constraint_results=list(
                map(result_from_data, data["constraint_results"].items())
            ),
            history=cast(History, history),
            n_iter=data["n_iter"].integer(),
            stop=cast(Stop, data["stop"].optional(lambda f: f.text(*get_args(Stop)))),
            randomized_share=data["randomized_share"].optional(Field.number),
            rates=data["rates"].optional(
                lambda rates: rates.array(2, n_labels + n_actions)
            ),
            frequencies=data["frequencies"].optional(lambda f: f.shares(n_labels)),
            n_rows=data["n_rows"].optional(_positive),
            counts=data["counts"].optional(
                lambda counts: counts.array(*form.hits(n_labels + n_actions).shape)
            ),
        )


def _positive(data: Field) -> float:
    data.require(data.number() > 0, "be above 0")
    return data.number()
