"""The cells of a dense or CSR matrix, a block of whole rows at a time."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from skordinal._calibration._pooled_kernel import add_by_label
from skordinal._data import Array, Csr, Matrix, float_dtype, is_sparse
from skordinal._kernels import read_only
from skordinal._streaming import as_floats

# Small enough for a block's temporaries to stay in the cache.
_BLOCK_CELLS = 2**17
_DENSE = read_only(np.empty(0, dtype=np.int32))


class Cells(NamedTuple):
    """Rows as the kernels read them. ``entries`` is their place among all values."""

    rows: slice
    entries: slice
    starts: Array
    labels: Array
    values: Array

    def row_sums(self) -> Array:
        sums, filled = (
            np.zeros(len(self.starts) - 1, np.float32),
            np.diff(self.starts) > 0,
        )
        sums[filled] = np.add.reduceat(
            self.values, self.starts[:-1][filled], dtype=float
        )
        return sums

    def add_by_label(self, values: Array, weights: Array, out: Array) -> None:
        """Add one value per cell to its label's entry, times its row's weight."""
        values = values.astype(np.float32, copy=False)
        add_by_label(
            self.starts, self.labels, values, read_only(weights[self.rows]), out
        )


def blocks_of(proba: Matrix) -> Iterator[Cells]:
    """Yield every stored cell once."""
    (n_rows, n_labels), dtype = proba.shape, float_dtype(proba)
    if not is_sparse(proba):
        size = _BLOCK_CELLS // n_labels + 1
        for first in range(0, n_rows, size):
            values = as_floats(proba[first : first + size], dtype, "X").reshape(-1)
            entries = slice(first * n_labels, first * n_labels + len(values))
            starts = np.arange(0, len(values) + 1, n_labels)
            yield Cells(slice(first, first + size), entries, starts, _DENSE, values)
        return
    indptr = proba.indptr
    edges = np.searchsorted(
        indptr, np.arange(0, indptr[-1], _BLOCK_CELLS, dtype=indptr.dtype)
    )
    for first, stop in pairwise(np.unique([0, *edges, n_rows])):
        entries = slice(indptr[first], indptr[stop])
        starts = indptr[first : stop + 1].astype(np.int64) - entries.start
        labels = read_only(np.ascontiguousarray(proba.indices[entries], np.int32))
        values = as_floats(proba.data[entries], dtype, "X")
        yield Cells(slice(first, stop), entries, starts, labels, values)


def at_positives(proba: Matrix, truth: Csr) -> Csr:
    """Return the probabilities of the true labels, with the layout of ``truth``."""
    rows = np.repeat(np.arange(truth.shape[0]), np.diff(truth.indptr))
    values = np.ravel(proba[rows, truth.indices]) if truth.nnz else np.empty(0)
    return sp.csr_array((values, truth.indices, truth.indptr), shape=truth.shape)
