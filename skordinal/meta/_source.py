"""Where a fitted estimator gets its outputs: from one model, or from the folds'."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Literal, Self

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data._containers import (
    indexable,
    n_rows_of,
    row_slices,
    stacked,
    take,
)
from skordinal._data._target import Target
from skordinal._data._types import Csr, Data, Floats, Matrix, Plain
from skordinal._fitting._outputs import FittedModel, Response, median_outputs
from skordinal._hashing._rows import row_draws
from skordinal._rules._base import Query
from skordinal._rules._public import drawn
from skordinal.constraints._bounds import InfeasibleError
from skordinal.decision._tuned import Tuned
from skordinal.decision._tuning import under_prior
from skordinal.meta._held_out import StoredOutputs

# Under "last" one fold's model decides, and it is the last unless a bound needs
# another. No fit chooses "draw", which models that release 0.2.0 stored have.
Mode = Literal["refit", "average", "median", "last", "draw"]

# Prediction holds about this many outputs at a time. Larger batches take more memory,
# and smaller ones more calls of the base model, which is why they have a least size.
_MAX_BATCH_CELLS = 2**23
_MIN_BATCH_ROWS = 512
# A model may be this many standard errors outside a promise's tightened bound.
# Smooth models pass, and at 95% that much adds 3 points of risk at the very most.
_PROMISE_TOLERANCE = 0.25
# Any other bound holds only up to sampling error, and this many errors are within it.
_TOLERANCE = 1.0
# A fit is refused if even its best model is this many times as far outside.
_MAX_TOLERANCES = 3

_DESCRIPTIONS = {
    "refit": "estimator_",
    "average": "the mean of estimators_",
    "median": "the median of estimators_",
    "last": "estimators_[{deciding}]",
    "draw": "one of estimators_, which a hash of the row picks",
}


@dataclass(frozen=True, eq=False)
class OutputSource:
    """Gives the outputs for new rows, from the refitted model or the folds' ``models``.

    ``columns`` are X's names in ``fit``. A row's values are hashed in their order.
    ``deciding`` is the place in ``estimators_`` of a fold's model that decides alone.
    """

    refit: FittedModel
    mode: Mode
    models: list[FittedModel]
    columns: list[str]
    deciding: int = -1

    def by_folds(self, tuned: Tuned, held_out: StoredOutputs) -> tuple[Self, Tuned]:
        """Let the folds' models decide. Return that source, and the fit as it has it.

        Under constraints the outputs must spread as those of the tuning rows did, or
        every bounded rate would move. The refitted model's are sharper and the folds'
        mean is duller, while their median stays close.

        But each tuning row had its own fold's model, so a bound is met by the models on
        average. A tree's leaf crosses a cut as a whole, so the median, or the last
        model, can be far from that. Then the one that most narrowly keeps them decides.
        """
        bounds = tuned.problem.bounds
        is_alone = held_out.needs_one_model(tuned.problem, len(self.models))
        mode: Mode = "last" if is_alone else "median"
        source = replace(self, mode=mode if bounds else "average")
        trained = np.flatnonzero([fold.model is not None for fold in self.models])
        if not (bounds and held_out.by_model and len(trained)):
            return source, tuned
        shifts = _shifts(tuned, held_out)
        results = tuned.summary.constraint_results
        errors = np.fmax(
            [result["standard_error"] for result in results], 1 / len(held_out.sample)
        )
        spare = [r["value"] - r.get("tightened_bound", r["bound"]) for r in results]
        moves = shifts[:, : len(bounds)]
        margins = (spare + moves) * [bound.sign for bound in bounds] / errors
        is_promise = [bool(bound.confidence_level) for bound in bounds]
        tolerances = np.where(is_promise, _PROMISE_TOLERANCE, _TOLERANCE)

        chosen = trained[-1] if is_alone else -1
        least = margins[trained].min(axis=1)
        is_outside = (margins[chosen] < -tolerances).any()
        if is_outside and margins[chosen].min() < least.max():
            order = np.lexsort((np.abs(least), least < -1e-6))
            source = replace(self, mode="last", deciding=int(order[0]))
            chosen = trained[order[0]]
        if (margins[chosen] < -_MAX_TOLERANCES * tolerances).any():
            raise InfeasibleError(
                "The folds' models meet the constraints on average, but no one of them "
                "does, as their outputs take too few values. Loosen the constraints, "
                "or use more features or a smoother model, such as a forest."
            )
        is_far = (np.abs(moves[chosen]) > _TOLERANCE * errors).any()
        return source, _shifted(tuned, shifts[chosen]) if is_far else tuned

    @property
    def deciding_fold(self) -> FittedModel:
        """The fold that decides alone. In time, the last has the most training rows."""
        trained = [fold for fold in self.models if fold.model is not None]
        return (trained or self.models)[self.deciding]

    def outputs(self, X: Data, tuned: Tuned) -> Matrix:
        """Return the outputs for X, as the rule reads them."""
        outputs = self._outputs(X, tuned)
        return outputs if self.refit.response.sign(tuned.target) > 0 else -outputs

    def _outputs(self, X: Data, tuned: Tuned) -> Matrix:
        if self.mode == "refit":
            return self.refit.outputs(X)
        if self.mode == "average":
            return reduce(add, (fold.share * fold.outputs(X) for fold in self.models))
        if self.mode == "median":
            return median_outputs(
                [model.outputs(X) for model in self.models], self.refit.response
            )
        if self.mode == "last":
            return self.deciding_fold.outputs(X)
        # Another seed, so that the model and the rule are drawn independently.
        seed = tuned.seed + 2**31
        draws = row_draws(
            X, seed, tuned.hash_version, mix_equal_rows=False, columns=self.columns
        )
        return drawn_outputs(self.models, X, draws)

    def batches(self, X: Data) -> Iterator[tuple[slice, Data]]:
        """Yield the rows of each batch, and that part of X."""
        size = max(_MAX_BATCH_CELLS // len(self.refit.response.target), _MIN_BATCH_ROWS)
        if n_rows_of(X) <= size:
            yield slice(None), X
            return
        X = indexable(X)
        for rows in row_slices(n_rows_of(X), size):
            yield rows, take(X, rows)

    def describe(self) -> str:
        models = _DESCRIPTIONS[self.mode].format(deciding=self.deciding)
        if self.mode != "refit" and len(self.models) == 1:
            models = "the one model in estimators_"
        return f"Outputs: {self.refit.response.method} of {models}"

    def to_data(self) -> Plain:
        """Return plain data, without the refitted model, which the estimator holds."""
        return vars(self) | {
            "base": self.refit.response.to_data(),
            "refit": self.refit.to_data() | {"model": None},
            "models": [model.to_data() for model in self.models],
        }

    @classmethod
    def from_data(cls, data: Plain, target: Target, refitted: BaseEstimator) -> Self:
        response = Response(target, **data["base"])
        refit = FittedModel(response=response, **data["refit"] | {"model": refitted})
        models = [FittedModel(response=response, **fold) for fold in data["models"]]
        return cls(refit, data["mode"], models, data["columns"], data["deciding"])


def _shifts(tuned: Tuned, held_out: StoredOutputs) -> Floats:
    """Return how far each model is from the fit in the bounds, the score and the rates.

    Each model has trained on most of the tuning rows, which flatters them all alike. So
    only its distance from their average is read, less what the fit gained from pooled
    outputs. A category's rows are like new ones, except to a promise about labels.
    """
    problem = tuned.problem
    rows = held_out.tuning_sample(problem, uses_folds=True)
    sample = under_prior(rows, tuned.settings, problem)

    def policy_of(outputs: Matrix) -> Csr:
        query = Query(
            outputs, tuned.calibration, sample.membership, amounts=sample.amounts
        )
        return query.collect(tuned.rules.policy)

    def figures_of(policy: Csr) -> Floats:
        evidence = problem.evidence(sample, policy)
        values = list(map(evidence.value, problem.bounds))
        return np.r_[values, problem.score(sample, policy), evidence.shares @ policy]

    policies = list(map(policy_of, held_out.by_model))
    average = reduce(add, policies[:-1]) / (len(policies) - 1)
    unpooled = policy_of(held_out.sample.outputs)
    may_be_lucky = any(b.confidence_level and b.reads_truth for b in problem.bounds)
    if held_out.categories is not None and not may_be_lucky:
        unpooled += (average - unpooled).multiply(held_out.categories.sum(1)[:, None])
    policies += [average, unpooled, policy_of(sample.outputs)]
    *own, on_average, out_of_fold, pooled = map(figures_of, policies)
    return np.array(own) - on_average - (pooled - out_of_fold)


def _shifted(tuned: Tuned, shift: Floats) -> Tuned:
    """Return the fit with its figures moved by one row of `_shifts`."""
    summary = tuned.summary
    assert summary.rates is not None
    bounds = tuned.problem.bounds
    results = [result.copy() for result in summary.constraint_results]
    for bound, result, move in zip(bounds, results, shift.tolist(), strict=False):
        result["value"] = float(np.clip(result["value"] + move, *bound.value_range))
        result["slack"] = bound.slack(result["value"])
    summary = replace(
        summary,
        constraint_results=results,
        best_score=summary.best_score + float(shift[len(bounds)]),
        rates=np.clip(np.outer([0, 1], shift[len(bounds) + 1 :]) + summary.rates, 0, 1),
    )
    return replace(tuned, summary=summary)


def drawn_outputs(models: list[FittedModel], X: Data, draws: Floats) -> Matrix:
    """Give each row the outputs of the model that its draw picks."""
    X = indexable(X)
    choices = drawn(np.array([model.share for model in models]), draws)
    rows_by_model = {i: np.flatnonzero(choices == i) for i in np.unique(choices)}
    outputs = [models[i].outputs(take(X, rows)) for i, rows in rows_by_model.items()]
    original_order = np.argsort(np.concatenate(list(rows_by_model.values())))
    return stacked(outputs)[original_order]
