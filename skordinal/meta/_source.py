"""Where a fitted estimator gets its outputs: from one model, or from the folds'."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, Self

from sklearn.base import BaseEstimator

from skordinal._data import (
    Data,
    Matrix,
    Plain,
    Target,
    indexable,
    n_rows_of,
    row_slices,
    take,
)
from skordinal._fitting import (
    BaseModel,
    FoldModel,
    averaged_outputs,
    drawn_outputs,
    median_outputs,
)
from skordinal._hashing import row_draws
from skordinal.decision import Tuned

# No fit chooses "draw". Models that release 0.2.0 stored have it.
Mode = Literal["refit", "average", "median", "draw"]

# Prediction holds about this many outputs at a time. Larger batches take more memory,
# and smaller ones more calls of the base model, which is why they have a least size.
_MAX_BATCH_CELLS = 2**23
_MIN_BATCH_ROWS = 512

_DESCRIPTIONS = {
    "refit": "estimator_",
    "average": "the mean of estimators_",
    "median": "the median of estimators_",
    "draw": "one of estimators_, which a hash of the row picks",
}


def mode_of(ensemble: str | bool, constrained: bool, frozen: bool) -> Mode:
    """Return which models give the outputs for new rows.

    Under constraints the outputs must spread as those of the tuning rows did, or every
    rate that a constraint bounds would move. The refitted model's are sharper and the
    folds' mean is duller. Their median stays close.
    """
    uses_folds = constrained if ensemble == "auto" else ensemble
    if frozen or not uses_folds:
        return "refit"
    return "median" if constrained else "average"


@dataclass(frozen=True, eq=False)
class OutputSource:
    """Gives the outputs for new rows, from the refitted model or the folds' ``models``.

    ``columns`` are X's names in ``fit``. A row's values are hashed in their order.
    """

    base: BaseModel
    mode: Mode
    models: list[FoldModel]
    columns: list[str]

    def outputs(self, model: BaseEstimator, X: Data, tuned: Tuned) -> Matrix:
        """Return the outputs for X. ``model`` is the one fitted on all rows."""
        if self.mode == "refit":
            return FoldModel.of_refit(model).outputs(self.base, X)
        if self.mode == "average":
            return averaged_outputs(self.models, self.base, X)
        if self.mode == "median":
            return median_outputs(self.models, self.base, X)
        # Another seed, so that the model and the rule are drawn independently.
        seed = tuned.seed + 2**31
        draws = row_draws(
            X, seed, tuned.hash_version, mix_equal_rows=False, columns=self.columns
        )
        return drawn_outputs(self.models, self.base, X, draws)

    def batches(self, X: Data) -> Iterator[tuple[slice, Data]]:
        """Yield the rows of each batch, and that part of X."""
        size = max(_MAX_BATCH_CELLS // len(self.base.target), _MIN_BATCH_ROWS)
        if n_rows_of(X) <= size:
            yield slice(None), X
            return
        X = indexable(X)
        for rows in row_slices(n_rows_of(X), size):
            yield rows, take(X, rows)

    def describe(self) -> str:
        return f"Outputs: {self.base.method} of {_DESCRIPTIONS[self.mode]}"

    def to_data(self) -> Plain:
        models = [dict(vars(model)) for model in self.models]
        return vars(self) | {"base": self.base.to_data(), "models": models}

    @classmethod
    def from_data(cls, data: Plain, target: Target) -> Self:
        models = [FoldModel(**model) for model in data["models"]]
        return cls(
            BaseModel(target, **data["base"]), data["mode"], models, data["columns"]
        )
