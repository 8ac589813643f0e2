"""One call's training data, and the out-of-fold probabilities that it gives."""

from functools import cached_property
from typing import Any

from skordinal.meta import _base_model
from skordinal.meta._folds import Folds
from skordinal.meta._problem import Problem, Sample, pose
from skordinal.meta._target import read_target


class HeldOut:
    """Checks the data and draws the folds at once; fits when ``sample`` is read."""

    def __init__(
        self, owner: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> None:
        self.target, self._truth, self._y = read_target(
            y, owner.classes, owner.estimator
        )
        self._n_jobs = owner.n_jobs
        self._base = _base_model.unfitted(owner.estimator, self.target)
        self._folds = folds = Folds(
            owner, self._base, X, self._truth, self.target.scale, sample_weight, params
        )
        self._kept: Any = slice(None) if folds.weights is None else folds.weights > 0
        self.X, self._rows = folds.X, folds.rows[self._kept]

    def pose(self, metric: Any, k: Any, constraints: Any) -> Problem:
        """Check settings against this data."""
        return pose(metric, k, constraints, self.target, self.X, self._rows)

    @cached_property
    def sample(self) -> Sample:
        """The held-out rows that have any weight."""
        folds = self._folds
        if folds.frozen:
            proba = _base_model.probabilities(self._base, self.X, self.target)
        else:
            proba = _base_model.out_of_fold(
                self._base, folds, self._y, self.target, self._n_jobs
            )
        if len(self._rows) < len(folds.rows):
            proba = proba[self._kept]
        weights = None if folds.weights is None else folds.weights[self._kept]
        return Sample(proba, self._truth[self._rows], weights, self._rows)

    def refit(self) -> Any:
        """Return the base model, fitted on all rows."""
        if self._folds.frozen:
            return self._base
        return _base_model.fit_base(self._base, self.X, self._y, self._folds.fit_params)
