"""Splitting rows into folds."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from typing import Protocol, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import KFold, StratifiedKFold, TimeSeriesSplit, check_cv
from sklearn.utils import _safe_indexing

from skordinal._data import (
    Csr,
    Data,
    Indices,
    Plain,
    Target,
    as_training_labels,
    as_weights,
    check_not_renumbered,
    check_same_length,
    indexable,
    is_lazy,
    is_mapping,
    n_rows_of,
    shape_of,
    take,
    warn,
)
from skordinal._fitting._anatomy import ordinal_models
from skordinal._fitting._leaks import warn_if_oversampled, warn_of_offsets
from skordinal._fitting._routing import route
from skordinal._fitting._validation_sets import NAMES, edit_sets, split_name

Split: TypeAlias = tuple[Indices, Indices]

_N_SPLITS = 5
# Fit parameters whose length may equal the number of rows by chance.
_NOT_BY_ROW = NAMES | {
    "callbacks",
    "cat_features",
    "categorical_feature",
    "feature_name",
    "feature_weights",
}
_is_nested = ContextVar("is_nested", default=False)


class _Splits(Protocol):
    def split(self, X: Data, y: Data, groups: Data = None) -> Iterable[Split]: ...


Splitter: TypeAlias = int | _Splits | Iterable[Split] | None


class Folds:
    """The training rows, checked, and which of them are held out from which fit.

    ``tested`` lists each split's test rows in turn, and ``rows`` those of them that
    have any weight. A frozen model has no splits: every row is held out from it.
    """

    def __init__(
        self,
        owner: BaseEstimator,
        estimator: BaseEstimator,
        target: Target,
        X: Data,
        y: Data,
        sample_weight: Data,
        params: Plain,
    ) -> None:
        if isinstance(owner.cv, str):
            raise ValueError(
                f"cv must be a number, a splitter or splits, got {owner.cv!r}. To use "
                "a model that is already fitted, wrap it in "
                "sklearn.frozen.FrozenEstimator."
            )
        check_not_renumbered(target, y, needs_order=False)
        self.truth = target.encode(y if target.multilabel else as_training_labels(y))
        n_rows = self.truth.shape[0]
        check_same_length(n_rows_of(X), n_rows)
        self.weights = weights = as_weights(sample_weight, n_rows)
        self.frozen = isinstance(estimator, FrozenEstimator)
        if self.frozen:
            if params:
                raise TypeError(
                    f"A FrozenEstimator takes no fit parameters, got {list(params)}."
                )
            self.X, self.tested = X, np.arange(n_rows)
        else:
            self.X, self._given = indexable(X), X
            self.fit_params, split_params = route(owner, estimator, weights, params)
            warn_of_offsets(self.fit_params)
            self.groups = split_params.get("groups")
            self.in_time = isinstance(owner.cv, TimeSeriesSplit)
            cv = _splitter(owner.cv, self.truth, target, self.groups)
            if not target.multilabel and not _is_nested.get():
                _warn_of_rare_classes(cv, estimator, self.truth.indices, target)
            self.splits = _make_splits(cv, self.X, self.truth, target, split_params)
            self.tested = np.concatenate([test for _, test in self.splits])
        if not target.multilabel and not _is_nested.get():
            warn_if_oversampled(self.truth.indices, target)
        self.rows = (
            self.tested if weights is None else self.tested[weights[self.tested] > 0]
        )
        if not len(self.rows):
            raise ValueError("sample_weight is zero on every row that cv holds out.")

    def take(self, rows: Indices, columns: Indices | None) -> tuple[Data, Plain]:
        """Return some rows of X, and of each fit parameter that has a value per row."""
        n_rows = self.truth.shape[0]
        if columns is not None and shape_of(self.X) != (n_rows, n_rows):
            raise ValueError(
                f"X must be a square matrix, got shape {shape_of(self.X)}."
            )

        def own_rows(X: Data, y: Data, name: str) -> tuple[Indices | None, Data]:
            # X as a validation set means the training rows, never the held-out ones.
            return (rows, take(y, rows)) if X is self._given else (None, y)

        params = edit_sets(self.fit_params, own_rows) | self.by_row(rows)
        return take_columns(take(self.X, rows), columns), params

    def by_row(self, rows: Indices) -> Plain:
        """Return only the fit parameters that have a value per row, for these rows."""
        return {
            name: take(value, rows)
            for name, value in self.fit_params.items()
            if split_name(name)[1] not in _NOT_BY_ROW
            and _has_rows(value, self.truth.shape[0])
        }


@contextmanager
def nested() -> Iterator[None]:
    """Leave warnings about y to the outermost model, which has the user's labels."""
    token = _is_nested.set(True)
    try:
        yield
    finally:
        _is_nested.reset(token)


def _splitter(cv: Splitter, truth: Csr, target: Target, groups: Data) -> Splitter:
    if cv is not None and not isinstance(cv, Integral):
        return cv
    if groups is not None:
        raise ValueError(
            "groups needs a group splitter such as cv=GroupKFold(), got "
            f"cv={cv!r}. To send groups to the base model, enable metadata routing."
        )
    return _default_splitter(_count_splits(cv), truth, target)


def _make_splits(
    cv: Splitter, X: Data, truth: Csr, target: Target, params: Plain
) -> list[Split]:
    """Draw the folds, once."""
    y = truth if target.multilabel else truth.indices
    if is_mapping(X) or is_lazy(X):
        # scikit-learn's splitters cannot count these rows, and would only count them.
        X = np.empty((truth.shape[0], 0))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        drawn = list(check_cv(cv).split(X, y, **params))
    everything = np.arange(truth.shape[0])
    splits = [
        (everything[train], everything[test]) for train, test in drawn if len(test)
    ]
    if not splits:
        raise ValueError(f"cv must give at least one split with test rows, got {cv!r}.")
    return splits


def take_columns(X: Data, columns: Indices | None) -> Data:
    """Return some columns of pairwise input; with None, X as it is."""
    if columns is None:
        return X
    X = indexable(X if hasattr(X, "shape") else np.array(X))
    return _safe_indexing(X, columns, axis=1)


def _has_rows(value: object, n_rows: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    has_shape = hasattr(value, "shape") or hasattr(value, "to_pylist")
    return has_shape and shape_of(value)[:1] == (n_rows,)


def _default_splitter(n_splits: int, truth: Csr, target: Target) -> _Splits:
    n_rows = truth.shape[0]
    if n_rows < 2:
        raise ValueError("Splitting into folds needs 2 rows or more, got 1 sample.")
    if not target.multilabel and np.bincount(truth.indices).max() >= n_splits:
        return StratifiedKFold(n_splits)
    # Without strata, rows sorted by label would leave whole labels out of a fit.
    return KFold(min(n_splits, n_rows), shuffle=True, random_state=0)


def _count_splits(cv: Splitter) -> int:
    if cv is None or isinstance(cv, Integral):
        return _N_SPLITS if cv is None else int(cv)
    return int(getattr(cv, "n_splits", 0))


def _warn_of_rare_classes(
    cv: Splitter, estimator: BaseEstimator, codes: Indices, target: Target
) -> None:
    inner = [model.cv for model in ordinal_models(estimator) if hasattr(model, "cv")]
    n_splits = max(map(_count_splits, [cv, *inner]))
    counts = np.bincount(codes, minlength=len(target))
    rare = target.classes[(counts > 0) & (counts < n_splits)].tolist()
    if rare:
        warn(
            f"Classes {rare[:20]} have fewer rows than the {n_splits} folds, so what "
            "is learnt about them is unreliable."
        )
