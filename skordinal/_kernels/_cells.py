"""The cells of a dense or CSR matrix and its decisions, as the loops read them."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from skordinal._data._containers import float_dtype, is_sparse, row_slices
from skordinal._data._types import Array, Csr, Indices, Matrix
from skordinal._kernels._jit import helper, read_only

# Larger blocks need fewer calls, but their temporary arrays no longer fit in the cache.
_BLOCK_CELLS = 2**17
# Longer spans need fewer calls, but Python sees Ctrl-C only between two of them.
_SPAN_CELLS = 2**20
# The NumPy forms work on this many numbers at a time, which stay in the cache.
_TILE_CELLS = 2**16
_NO_LABELS = read_only(np.empty(0, np.int32))


class Cells(NamedTuple):
    """Row i stores ``values[starts[i] : starts[i + 1]]``.

    ``labels`` has the column of each value. It is empty if the rows are dense.
    """

    values: Array
    starts: Array
    labels: Array


class CellBlock(NamedTuple):
    """The cells of some whole rows. ``entries`` is their place among all the values."""

    rows: slice
    entries: slice
    cells: Cells


class Selection(NamedTuple):
    """Row i chose the labels ``chosen[ends[i] : ends[i + 1]]``."""

    ends: Array
    chosen: Array

    @classmethod
    def empty(cls, n_rows: int, capacity: int) -> "Selection":
        """Make room for a kernel to write up to ``capacity`` choices."""
        ends = np.empty(n_rows + 1, np.int64)
        ends[0] = 0
        return cls(ends, np.empty(capacity, np.int32))

    def where(self, kept: Array) -> "Selection":
        """Keep the choices for which a mask is true."""
        before = np.concatenate([[0], np.cumsum(kept)])
        return Selection(before[self.ends], self.chosen[: len(kept)][kept])

    def to_csr(self, n_labels: int) -> Csr:
        """Return the choices as a boolean matrix."""
        size = self.ends[-1]
        parts = np.ones(size, dtype=bool), self.chosen[:size].copy(), self.ends
        matrix = sp.csr_array(parts, shape=(len(self.ends) - 1, n_labels))
        matrix.sort_indices()
        return matrix


def cells_of(matrix: Matrix) -> Cells:
    """Return all the cells, with each row's labels sorted, as `value_of` needs them."""
    if is_sparse(matrix) and not matrix.has_sorted_indices:
        matrix = matrix.sorted_indices()
    return _read_block(matrix, slice(0, matrix.shape[0]), matrix.dtype).cells


def cell_blocks(matrix: Matrix) -> Iterator[CellBlock]:
    """Yield every cell once, as a float and in its stored order, a block at a time."""
    n_rows, n_labels = matrix.shape
    if is_sparse(matrix):
        indptr = matrix.indptr
        first_cells = np.arange(0, indptr[-1], _BLOCK_CELLS, dtype=indptr.dtype)
        edges = np.unique([0, *np.searchsorted(indptr, first_cells), n_rows])
        cuts = [slice(start, stop) for start, stop in pairwise(edges.tolist())]
    else:
        cuts = row_slices(n_rows, _BLOCK_CELLS // n_labels + 1)
    dtype = float_dtype(matrix)
    for rows in cuts:
        yield _read_block(matrix, rows, dtype)


def _read_block(matrix: Matrix, rows: slice, dtype: DTypeLike) -> CellBlock:
    if is_sparse(matrix):
        starts = matrix.indptr[rows.start : rows.stop + 1].astype(np.int64)
        entries = slice(starts[0], starts[-1])
        starts -= entries.start
        values = matrix.data[entries]
        labels = read_only(np.ascontiguousarray(matrix.indices[entries], np.int32))
    else:
        n_labels = matrix.shape[1]
        starts = np.arange(rows.stop - rows.start + 1, dtype=np.int64) * n_labels
        entries = slice(rows.start * n_labels, rows.stop * n_labels)
        values = matrix[rows]
        labels = _NO_LABELS
    values = read_only(np.ascontiguousarray(values, dtype).reshape(-1))
    return CellBlock(rows, entries, Cells(values, starts, labels))


def row_of_each(ends: Array) -> Array:
    """Return the row of each choice, or of each stored cell of a CSR matrix."""
    return np.repeat(np.arange(len(ends) - 1), np.diff(ends))


def values_at(matrix: Matrix, pattern: Csr) -> Csr:
    """Return a matrix's values in the cells that another one stores."""
    rows = row_of_each(pattern.indptr)
    values = np.ravel(matrix[rows, pattern.indices]) if pattern.nnz else np.empty(0)
    return sp.csr_array((values, pattern.indices, pattern.indptr), shape=pattern.shape)


def pattern_of(decisions: Csr) -> tuple[Indices, Indices]:
    """Return the ``starts`` and ``labels`` of decisions, whose values are all 1."""
    return decisions.indptr.astype(np.int64), decisions.indices.astype(np.int32)


def tiles(n_rows: int, n_classes: int) -> list[slice]:
    """Cut the rows for a NumPy form that holds classes x classes numbers for each."""
    return row_slices(n_rows, _TILE_CELLS // n_classes**2)


def spans(sizes: Indices) -> Iterator[tuple[int, int]]:
    """Split rows of these sizes into runs of about equal work, as (start, stop)."""
    span_of_row = np.cumsum(sizes + 1) // _SPAN_CELLS
    inner_edges = np.flatnonzero(np.diff(span_of_row)) + 1
    return pairwise([0, *inner_edges.tolist(), len(sizes)])


def decide_in_spans(
    decide: Callable[[tuple[int, int], Array, Array], int],
    n_candidates: Indices,
    most: int,
    n_labels: int,
) -> Csr:
    """Return the decisions of a kernel that gives a row up to ``most`` candidates.

    ``decide(span, sizes, out)`` writes each row's number of labels to ``sizes[row]``
    and the span's labels to ``out``, and returns how many those are.
    """
    sizes = np.zeros(len(n_candidates) + 1, np.int64)
    parts = []
    for span in spans(n_candidates):
        out = np.empty(np.minimum(n_candidates[slice(*span)], most).sum(), np.int32)
        n_filled = decide(span, sizes[1:], out)
        parts.append(out[:n_filled].copy())
    return Selection(np.cumsum(sizes), np.concatenate(parts)).to_csr(n_labels)


@helper
def label_at(cells: Cells, row: int, at: int) -> int:
    """Return the label of ``values[at]``, which belongs to this row."""
    _, starts, labels = cells
    return labels[at] if len(labels) else at - starts[row]


@helper
def value_of(cells: Cells, row: int, label: int) -> float:
    """Return a row's value for a label, which is 0 if the row does not store it."""
    values, starts, labels = cells
    low = starts[row]
    high = starts[row + 1]
    is_dense = len(values) > len(labels)
    if is_dense:
        return np.float64(values[low + label])
    while low < high:
        middle = (low + high) // 2
        if labels[middle] == label:
            return np.float64(values[middle])
        if labels[middle] < label:
            low = middle + 1
        else:
            high = middle
    return 0.0
