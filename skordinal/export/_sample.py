"""The rows on which a graph is checked: some of X's, and copies of those."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from skordinal._data._containers import (
    as_array,
    as_frame,
    as_values,
    column_labels,
    computed,
    indexable,
    is_lazy,
    is_sparse,
    n_rows_of,
    take,
)
from skordinal._data._types import Array, Data, Floats, Foreign, Indices

# A graph is checked on up to this many rows of X. More would catch rarer disagreements,
# and take more time and memory.
_MAX_SAMPLE_ROWS = 1000
# A text's features and many labels are made dense, and get fewer rows to bound memory.
_MAX_SAMPLE_CELLS = 2**23
_MIN_SAMPLE_ROWS = 100
# This many rows with missing values are added. More would reach more of a tree's nodes.
_N_MISSING_ROWS = 200
# A model that refuses NaN in some columns is asked about each of up to this many. Each
# question costs a call of predict.
_MAX_ASKED_COLUMNS = 200

Predict: TypeAlias = Callable[[Data], object]


def spread_rows(n_rows: int, width: int, fewest: int = 1) -> Indices:
    """Return evenly spaced rows, from the first to the last, of a table this wide."""
    limit = np.clip(_MAX_SAMPLE_CELLS // width, fewest, _MAX_SAMPLE_ROWS)
    return np.linspace(0, n_rows - 1, min(n_rows, limit)).round().astype(np.intp)


def samples_to_try(X: Data, predict: Predict, width: int) -> list[Data]:
    """Return samples of X, from the most demanding to the least.

    Each has the same rows of X, and then copies of some with values left out. The first
    leaves them out of every column where ``predict`` takes that. The second, if it
    differs, leaves them out only where X itself has missing values. ``width`` is the
    most columns that any step reads.
    """
    X = indexable(X)
    rows = spread_rows(n_rows_of(X), width, _MIN_SAMPLE_ROWS)
    sample = computed(take(X, np.union1d(rows, _first_missing_rows(X))))
    _, values = float_columns(sample)
    if is_sparse(sample) or not values.size:
        return [sample]
    has_missing = np.asarray(np.isnan(values).any(axis=0))
    may_be_missing = _takes_missing(take(sample, np.arange(1)), predict, has_missing)
    is_missing = may_be_missing & has_missing
    samples = [_with_missing_rows(sample, may_be_missing)]
    if (is_missing != may_be_missing).any():
        samples.append(_with_missing_rows(sample, is_missing))
    return samples


def unseen_values(values: Array) -> Array:
    """Return rows like a few of these, with new texts or with stretched numbers."""
    values = values[:: 1 + 2 * len(values) // _MIN_SAMPLE_ROWS]
    if values.dtype == object:
        return np.full((2 * len(values), *values.shape[1:]), "Never seen", object)
    return np.concatenate([values * 4 + 1.5, values / 4]).astype(values.dtype)


def _first_missing_rows(X: Data) -> Indices:
    """Return the first row with a missing value in each column of a dense table.

    These show which columns have any. Only floats are blanked in the copies, so the
    other columns need real rows. A column that has none may give row 0.
    """
    if is_lazy(X) or is_sparse(X):
        return np.arange(0)
    frame = as_frame(X) if column_labels(X) else None
    if frame is not None:
        masks = (
            np.isnan(column.cast(nw.Float64).to_numpy())
            if column.dtype.is_float()
            else column.is_null().to_numpy()
            for column in frame.iter_columns()
        )
        return np.array([mask.argmax() for mask in masks])
    _, first_row = float_columns(take(X, slice(1)))
    return np.isnan(as_array(X)).argmax(axis=0) if first_row.size else np.arange(0)


def float_columns(sample: Data) -> tuple[Indices, Floats]:
    """Return the positions of the columns that hold floats, and their values."""
    n_rows = n_rows_of(sample)
    frame = as_frame(sample) if column_labels(sample) else None
    if frame is not None:
        columns = np.flatnonzero([dtype.is_float() for dtype in frame.schema.values()])
        values = np.empty((n_rows, len(columns)))
        for i, column in enumerate(columns):
            values[:, i] = frame[:, int(column)].cast(nw.Float64).to_numpy()
        return columns, values
    matrix = as_values(sample, "X")
    if matrix.dtype.kind != "f" or matrix.ndim != 2:
        return np.arange(0), np.empty((n_rows, 0))
    return np.arange(matrix.shape[1]), matrix.astype(np.float64)


def with_floats(sample: Foreign, values: Floats) -> Data:
    """Return a copy with other values in its `float_columns`, in the same precision."""
    if not values.shape[1]:
        return sample
    if not column_labels(sample):
        matrix = values.astype(as_values(take(sample, slice(1)), "X").dtype)
        return type(sample)(matrix) if is_sparse(sample) else matrix
    frame = nw.from_native(sample, eager_only=True)
    floats = {name: dtype for name, dtype in frame.schema.items() if dtype.is_float()}
    series = [
        nw.new_series(name, column, dtype, backend=frame.implementation)
        for (name, dtype), column in zip(floats.items(), values.T, strict=True)
    ]
    return frame.with_columns(series).to_native()


def _takes_missing(row: Data, predict: Predict, has_missing: Array) -> Array:
    """Return whether ``predict`` takes a NaN in each of the float columns."""
    _, values = float_columns(row)

    def takes(is_missing: Array) -> bool:
        try:
            with warnings.catch_warnings(action="ignore"):
                predict(with_floats(row, np.where(is_missing, np.nan, values)))
        except Exception:  # The base models' errors share no base.
            return False
        return True

    n_columns = values.shape[1]
    if takes(np.ones(n_columns, bool)):
        return np.ones(n_columns, bool)
    if n_columns > _MAX_ASKED_COLUMNS:
        return has_missing
    return np.array([takes(is_missing) for is_missing in np.eye(n_columns, dtype=bool)])


def _with_missing_rows(sample: Data, may_be_missing: Array) -> Data:
    """Add copies of some rows, with NaN in a few or many of the marked columns."""
    if not may_be_missing.any():
        return sample
    n_rows = n_rows_of(sample)
    rng = np.random.default_rng(0)
    copied = rng.integers(n_rows, size=_N_MISSING_ROWS)
    longer = take(sample, np.r_[np.arange(n_rows), copied])
    _, values = float_columns(longer)
    # The share of missing values rises from row to row, up to all of them.
    shares = np.linspace(0.1, 1, _N_MISSING_ROWS)[:, None] ** 2
    is_missing = may_be_missing & (rng.random(values[n_rows:].shape) < shares)
    values[n_rows:][is_missing] = np.nan
    return with_floats(longer, values)
