"""One call's training data, and the out-of-fold probabilities that it gives."""

from functools import cached_property
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.utils import indexable

from skordinal.meta import _base_model
from skordinal.meta._folds import make_splits, n_rows_of, route
from skordinal.meta._problem import Problem, Sample, pose
from skordinal.meta._target import read_target
from skordinal.targets import as_weights


class HeldOut:
    """Checks the data and draws the folds at once; fits when ``sample`` is read."""

    def __init__(
        self, owner: Any, X: Any, y: Any, sample_weight: Any, params: dict[str, Any]
    ) -> None:
        self.target, self._truth, self._y = read_target(
            y, owner.classes, owner.estimator
        )
        n_rows = self._truth.shape[0]
        if n_rows_of(X) != n_rows:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{n_rows_of(X)} and {n_rows}."
            )
        self._weights = as_weights(sample_weight, n_rows)
        self._n_jobs = owner.n_jobs
        self._frozen = isinstance(owner.estimator, FrozenEstimator)
        if self._frozen:
            if params:
                raise TypeError(
                    f"A FrozenEstimator takes no fit parameters, got {list(params)}."
                )
            self.X, self._base, self._rows = X, owner.estimator, np.arange(n_rows)
        else:
            (self.X,) = indexable(X)
            self._base = _base_model.unfitted(owner.estimator, self.target)
            self._params, split = route(owner, self._base, self._weights, params)
            self._splits = make_splits(
                owner.cv, self.X, self._truth, self.target.scale, split
            )
            self._rows = np.concatenate([test for _, test in self._splits])
        if self._weights is not None and not self._weights[self._rows].any():
            raise ValueError("sample_weight is zero on every row that cv holds out.")

    def pose(self, metric: Any, k: Any, constraints: Any) -> Problem:
        """Check settings against this data."""
        return pose(metric, k, constraints, self.target, self.X, self._rows[self._kept])

    @cached_property
    def sample(self) -> Sample:
        """The held-out rows that have any weight."""
        if self._frozen:
            proba = _base_model.probabilities(self._base, self.X, self.target)
        else:
            proba = _base_model.out_of_fold(
                self._base,
                self.X,
                self._y,
                self.target,
                self._splits,
                self._params,
                self._n_jobs,
            )
        if proba.shape[0] != len(self._rows):
            raise ValueError(
                f"The base estimator's predict_proba must return {len(self._rows)} "
                f"rows, got {proba.shape[0]}."
            )
        rows = self._rows[self._kept]
        if len(rows) < len(self._rows):
            proba = proba[self._kept]
        weights = None if self._weights is None else self._weights[rows]
        return Sample(proba, self._truth[rows], weights, rows)

    def refit(self) -> Any:
        """Return the base model, fitted on all rows."""
        if self._frozen:
            return self._base
        return _base_model.fit_base(self._base, self.X, self._y, self._params)

    @property
    def _kept(self) -> Any:
        return slice(None) if self._weights is None else self._weights[self._rows] > 0
