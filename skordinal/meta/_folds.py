"""Splitting rows into folds."""

import warnings
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import (
    KFold,
    StratifiedKFold,
    check_cv,
)
from sklearn.utils import _safe_indexing, get_tags, indexable

from skordinal._weights import as_weights
from skordinal.meta._routing import route
from skordinal.rules._jit import Array
from skordinal.targets import Scale, shape_of

Split = tuple[Array, Array]


class Folds:
    """The training rows, checked, and which of them are held out from which fit.

    ``rows`` lists each split's test rows in turn. A frozen model has no splits: every
    row is held out from it already.
    """

    def __init__(
        self,
        owner: Any,
        base: Any,
        X: Any,
        truth: Any,
        scale: Scale | None,
        sample_weight: Any,
        params: dict[str, Any],
    ) -> None:
        n_rows = truth.shape[0]
        if n_rows_of(X) != n_rows:
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{n_rows_of(X)} and {n_rows}."
            )
        weights = as_weights(sample_weight, n_rows)
        self.frozen = isinstance(base, FrozenEstimator)
        if self.frozen:
            if params:
                raise TypeError(
                    f"A FrozenEstimator takes no fit parameters, got {list(params)}."
                )
            self.X, self.rows = X, np.arange(n_rows)
        else:
            (self.X,) = indexable(X)
            self.fit_params, split_params = route(owner, base, weights, params)
            self.splits = _make_splits(owner.cv, self.X, truth, scale, split_params)
            self.rows = np.concatenate([test for _, test in self.splits])
        self.weights = None if weights is None else weights[self.rows]
        if self.weights is not None and not self.weights.any():
            raise ValueError("sample_weight is zero on every row that cv holds out.")


def n_rows_of(X: Any) -> int:
    shape = (len(X),) if isinstance(X, list | tuple) else shape_of(X)
    if not shape:
        raise TypeError(f"X must be a sequence of rows, got {type(X).__name__}.")
    return shape[0]


def _make_splits(
    cv: Any, X: Any, truth: Any, scale: Scale | None, params: dict[str, Any]
) -> list[Split]:
    """Draw the folds, once. ``truth`` is class codes, or an indicator with no scale."""
    if cv is None or isinstance(cv, Integral):
        if params.get("groups") is not None:
            raise ValueError(
                "groups needs a group splitter such as cv=GroupKFold(), got "
                f"cv={cv!r}. To send groups to the base model, enable metadata routing."
            )
        cv = _default_splitter(5 if cv is None else int(cv), truth, scale)
    if scale is not None:
        _warn_of_rare_classes(cv, truth, scale)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        drawn = list(check_cv(cv).split(X, truth, **params))
    everything = np.arange(truth.shape[0])
    splits = [
        (everything[train], everything[test]) for train, test in drawn if len(test)
    ]
    if not splits:
        raise ValueError(f"cv must give at least one split with test rows, got {cv!r}.")
    return splits


def take_fold(
    estimator: Any, X: Any, split: Split, params: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the training rows, the test rows and the training rows' parameters."""
    train, test = split
    n_rows = n_rows_of(X)
    parts = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:
        if np.shape(X) != (n_rows, n_rows):
            raise ValueError(f"X must be a square matrix, got shape {np.shape(X)}.")
        parts = tuple(  # type: ignore[assignment]
            _safe_indexing(
                part if hasattr(part, "shape") else np.array(part), train, axis=1
            )
            for part in parts
        )
    return *parts, {
        name: _safe_indexing(value, train) if _has_rows(value, n_rows) else value
        for name, value in params.items()
    }


def _has_rows(value: Any, n_rows: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def _default_splitter(n_splits: int, truth: Any, scale: Scale | None) -> Any:
    n_rows = truth.shape[0]
    if n_rows < 2:
        raise ValueError("Splitting into folds needs 2 rows or more, got 1 sample.")
    if scale is not None and np.bincount(truth).max() >= n_splits:
        return StratifiedKFold(n_splits)
    # Without strata, rows sorted by label would leave whole labels out of a fit.
    return KFold(min(n_splits, n_rows), shuffle=True, random_state=0)


def _warn_of_rare_classes(cv: Any, codes: Array, scale: Scale) -> None:
    n_splits = getattr(cv, "n_splits", 0)
    counts = np.bincount(codes, minlength=len(scale.classes))
    rare = scale.classes[(counts > 0) & (counts < n_splits)].tolist()
    if rare:
        warnings.warn(
            f"Classes {rare[:20]} have fewer rows than the {n_splits} folds, so what "
            "is learnt about them is unreliable.",
            stacklevel=5,
        )
