"""Dense and CSR rows read by one loop, and the heap that orders a row's labels."""

from collections.abc import Iterator
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from skordinal._data import Array, Csr, Indices, Matrix, is_sparse
from skordinal._kernels._jit import helper, read_only

# Values, each row's start in them, and their labels, which are empty for dense rows.
Cells: TypeAlias = tuple[Array, Array, Array]
# Keys and their labels. The smallest key comes first.
Heap: TypeAlias = tuple[Array, Array]

# A kernel returns after this many cells, which lets Ctrl-C through.
_SPAN_CELLS = 2**20


def cells_of(matrix: Matrix) -> Cells:
    if is_sparse(matrix):
        matrix = matrix if matrix.has_sorted_indices else matrix.sorted_indices()
        values, starts, labels = matrix.data, matrix.indptr, matrix.indices
    else:
        values, labels = np.ravel(matrix), np.empty(0, np.int32)
        starts = np.arange(len(matrix) + 1) * matrix.shape[1]
    values, labels = np.ascontiguousarray(values), np.ascontiguousarray(labels, "i4")
    return read_only(values), starts.astype(np.int64), read_only(labels)


def pattern_of(decisions: Csr) -> tuple[Indices, Indices]:
    """Return each row's start, and the labels."""
    return decisions.indptr.astype(np.int64), decisions.indices.astype(np.int32)


def spans(sizes: Indices) -> Iterator[tuple[int, int]]:
    """Split rows of these sizes into runs of about equal work."""
    block = np.cumsum(sizes + 1) // _SPAN_CELLS
    edges = [0, *(np.flatnonzero(np.diff(block)) + 1).tolist(), len(sizes)]
    return pairwise(edges)


@helper
def label_at(cells: Cells, row: int, at: int) -> int:
    _, starts, labels = cells
    return labels[at] if len(labels) else at - starts[row]


@helper
def value_of(cells: Cells, row: int, label: int) -> float:
    values, starts, labels = cells
    low, high = starts[row], starts[row + 1]
    if len(values) > len(labels):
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


@helper
def push(heap: Heap, size: int, key: float, label: int) -> None:
    """Add to a heap of ``size`` entries."""
    keys, labels = heap
    at = size
    while at and keys[(at - 1) // 2] > key:
        keys[at], labels[at] = keys[(at - 1) // 2], labels[(at - 1) // 2]
        at = (at - 1) // 2
    keys[at], labels[at] = key, label


@helper
def pop(heap: Heap, size: int) -> None:
    """Remove the first of ``size`` entries."""
    keys, labels = heap
    size -= 1
    key, label, at = keys[size], labels[size], 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[at], labels[at] = keys[child], labels[child]
        at = child
    keys[at], labels[at] = key, label
