"""The row hash: equal data hashes equally in every container.

A row is read from left to right as one flat run of cells, so a column of embeddings
counts as that many columns of numbers.
"""

from collections.abc import Mapping, Sequence
from math import prod

import narwhals.stable.v2 as nw
import numpy as np

from skordinal._data import (
    Array,
    Data,
    Foreign,
    Indices,
    as_array,
    as_frame,
    check_sparse,
    computed,
    is_a,
    is_mapping,
    is_sparse,
    n_rows_of,
    to_host,
)
from skordinal._hashing._bits import (
    BATCH_CELLS,
    add_cells,
    add_numbers,
    add_stored,
)
from skordinal._hashing._cells import Cells, array_cells, as_real, cells_of

_BATCH_ROWS = 2**10


def row_hashes(X: Data, names: Sequence[str] = ()) -> Array:
    """Hash each row. A dict's values are read in the order of ``names``."""
    X = computed(X)
    sums = _Sums(len(X) if isinstance(X, np.ndarray) else n_rows_of(X))
    sums.add(X, names)
    return sums.hashes


class _Sums:
    """Each row's hash so far, and the place of its next cell."""

    def __init__(self, n_rows: int) -> None:
        self.hashes: Array = np.zeros(n_rows, np.uint64)
        self.places: Indices = np.zeros(n_rows, np.int64)

    def add(self, X: Foreign, names: Sequence[str] = ()) -> None:
        if isinstance(X, np.ndarray):
            self._add_array(np.asarray(X), names)
        elif is_sparse(X):
            check_sparse(X, "X")
            matrix = (X if X.ndim == 2 else X.reshape(X.shape[0], -1)).tocsr()
            add_stored(matrix, self.places, self.hashes)
            self.places += matrix.shape[1]
        elif is_mapping(X):
            has_all = names and all(name in X for name in names)
            for key in names if has_all else sorted(X, key=str):
                self.add(X[key])
        elif (frame := as_frame(X)) is not None:
            self._add_frame(frame, names)
        elif hasattr(X, "__array__"):
            self.add(to_host(X), names)
        elif hasattr(X, "__getitem__"):
            self._add_items(X, names)
        else:
            raise TypeError(
                f"The rows of a {type(X).__name__} cannot be read, so they cannot be "
                "hashed. Pass predict a number in [0, 1) for each row as draws=."
            )

    def _add_array(self, X: Array, names: Sequence[str]) -> None:
        width = prod(X.shape[1:])
        if X.dtype.names:
            for name in X.dtype.names:
                self.add(X[name])
        elif X.dtype.kind in "biuf":
            add_numbers(as_real(X).reshape(len(X), width), self.places, self.hashes)
            self.places += width
        elif (X.ndim, X.dtype) == (1, object):
            self._add_items(X, names)
        else:
            size = max(1, BATCH_CELLS // max(1, width))
            for start in range(0, len(X), size):
                part = X[start : start + size]
                bits, counts = array_cells(part.ravel())
                counts = counts.reshape(len(part), width).sum(axis=1)
                self._add_cells(Cells(bits, counts), start)

    def _add_frame(self, frame: nw.DataFrame[Foreign], names: Sequence[str]) -> None:
        dtypes = frame.schema.dtypes()
        is_numeric = all(dtype.is_float() or dtype.is_integer() for dtype in dtypes)
        if is_numeric and 0 < prod(frame.shape) <= BATCH_CELLS:
            # For few rows, one copy costs less than a call for each column.
            self.add(as_array(frame.to_native()))
            return
        for column, dtype in zip(frame.iter_columns(), dtypes, strict=True):
            # NumPy would drop a struct's field names, and pad a missing embedding.
            is_full = _is_embedding(dtype) and not column.null_count()
            is_plain = is_full or not dtype.is_nested()
            values = as_array(column.to_native()) if is_plain else column.to_list()
            self.add(values, names if len(dtypes) == 1 else ())

    def _add_items(self, X: Foreign, names: Sequence[str]) -> None:
        has_targets = is_a(X, "torch.utils.data", "Dataset")
        for start in range(0, len(self.hashes), _BATCH_ROWS):
            stop = min(start + _BATCH_ROWS, len(self.hashes))
            if isinstance(X, list | tuple | np.ndarray):
                rows = list(X[start:stop])
            else:
                rows = [X[i] for i in range(start, stop)]
            if has_targets:
                rows = [row[0] if isinstance(row, tuple) else row for row in rows]
            if names:
                rows = [_by_names(row, names) for row in rows]
            self._add_cells(cells_of(rows), start)

    def _add_cells(self, cells: Cells, start: int) -> None:
        rows = slice(start, start + len(cells.counts))
        places = cells.places(self.places[rows])
        add_cells(cells.bits, places, cells.counts, self.hashes[rows])
        self.places[rows] += cells.counts


def _is_embedding(dtype: nw.dtypes.DType) -> bool:
    return isinstance(dtype, nw.Array | nw.List) and dtype.inner.is_numeric()


def _by_names(row: object, names: Sequence[str]) -> object:
    """Lay a record out as the row of a frame, with any further keys at its end."""
    if not isinstance(row, Mapping):
        return row
    rest = dict(row)
    return [*(rest.pop(name, None) for name in names), rest]
