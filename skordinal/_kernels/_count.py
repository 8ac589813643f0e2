"""Kernels that check a block of rows, and count decisions against its labels.

Row i chose the labels ``chosen[ends[i] : ends[i + 1]]``. Empty ``weights`` mean 1 for
each row. The NumPy forms use ``np.add.at``, which adds in the order that a loop does.
"""

import numpy as np
import scipy.sparse as sp
from numba import uintp

from skordinal._data._types import Array
from skordinal._kernels._cells import Cells, row_of_each
from skordinal._kernels._jit import deferred_kernel

# The value of ``chosen`` that puts every row in class 0.
ONE_CLASS = np.empty(0, dtype=np.int32)


def rows_and_labels_of(starts: Array, labels: Array) -> tuple[Array, Array]:
    """Return the row and the label of each of some `Cells`."""
    rows = row_of_each(starts)
    return rows, labels if len(labels) else np.arange(len(rows)) - starts[rows]


def _weights_of(rows: Array, weights: Array) -> Array:
    return weights[rows] if len(weights) else np.ones(len(rows))


def _count_against_bits_in_numpy(
    ends: Array, chosen: Array, bits: Array, weights: Array, out: Array
) -> None:
    rows = row_of_each(ends)
    labels = chosen[: len(rows)]
    hits = np.unpackbits(bits, bitorder="little")[rows * len(out) + labels]
    np.add.at(out.reshape(-1), 2 * labels + hits, _weights_of(rows, weights))


@deferred_kernel(_count_against_bits_in_numpy)
def count_against_bits(
    ends: Array, chosen: Array, bits: Array, weights: Array, out: Array
) -> None:
    """Add a label's misses and hits to ``out[label]``, against packed labels."""
    at = uintp(0)
    for row in range(len(ends) - 1):
        weight = weights[row] if len(weights) else 1.0
        start = uintp(row * len(out))
        end = uintp(ends[row + 1])
        while at < end:
            label = uintp(chosen[at])
            cell = start + label
            hit = (bits[cell >> uintp(3)] >> (cell & uintp(7))) & uintp(1)
            out[label, hit] += weight
            at += uintp(1)


def _count_against_sparse_in_numpy(
    ends: Array,
    chosen: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    weights: Array,
    lookup: Array,
    out: Array,
) -> None:
    rows = row_of_each(ends)
    if len(rows):
        labels = chosen[: len(rows)]
        matrix = sp.csr_array((data, indices, indptr), (len(ends) - 1, len(lookup)))
        np.add.at(out[0], labels, _weights_of(rows, weights))
        np.add.at(out[1], labels, _weights_of(rows, weights) * matrix[rows, labels])


@deferred_kernel(_count_against_sparse_in_numpy)
def count_against_sparse(
    ends: Array,
    chosen: Array,
    indptr: Array,
    indices: Array,
    data: Array,
    weights: Array,
    lookup: Array,
    out: Array,
) -> None:
    """Add decisions to ``out[0]`` and the CSR values under them to ``out[1]``.

    ``lookup`` is scratch space with a 0 for each label.
    """
    for row in range(len(ends) - 1):
        weight = weights[row] if len(weights) else 1.0
        for at in range(indptr[row], indptr[row + 1]):
            lookup[uintp(indices[uintp(at)])] = data[uintp(at)]
        for at in range(ends[row], ends[row + 1]):
            label = uintp(chosen[uintp(at)])
            out[0, label] += weight
            out[1, label] += weight * lookup[label]
        for at in range(indptr[row], indptr[row + 1]):
            lookup[uintp(indices[uintp(at)])] = 0


def _count_against_dense_in_numpy(
    ends: Array, chosen: Array, values: Array, weights: Array, out: Array
) -> None:
    rows = row_of_each(ends)
    labels = chosen[: len(rows)]
    np.add.at(out, labels, _weights_of(rows, weights) * values[rows, labels])


@deferred_kernel(_count_against_dense_in_numpy)
def count_against_dense(
    ends: Array, chosen: Array, values: Array, weights: Array, out: Array
) -> None:
    """Add the values under the decisions to ``out``."""
    for row in range(len(ends) - 1):
        weight = weights[row] if len(weights) else 1.0
        for at in range(ends[row], ends[row + 1]):
            label = uintp(chosen[uintp(at)])
            out[label] += weight * values[row, label]


def _sum_rows_by_class_in_numpy(
    chosen: Array, values: Array, weights: Array, out: Array
) -> None:
    n_rows, n_labels = values.shape
    classes = chosen if len(chosen) else np.zeros(n_rows, np.intp)
    places = classes[:, None] * np.intp(n_labels) + np.arange(n_labels)
    weighted = _weights_of(np.arange(n_rows), weights)[:, None] * values
    np.add.at(out.reshape(-1), places.ravel(), weighted.ravel())


@deferred_kernel(_sum_rows_by_class_in_numpy)
def sum_rows_by_class(chosen: Array, values: Array, weights: Array, out: Array) -> None:
    """Add each row of ``values`` to ``out[chosen[row]]``, or to ``out[0]``."""
    for row in range(len(values)):
        weight = weights[row] if len(weights) else 1.0
        target = out[chosen[row] if len(chosen) else 0]
        for j in range(values.shape[1]):
            target[j] += weight * values[row, j]


def _sum_sparse_rows_in_numpy(
    indptr: Array, indices: Array, data: Array, weights: Array, out: Array
) -> None:
    stored = slice(indptr[0], indptr[-1])
    weighted = _weights_of(row_of_each(indptr), weights) * data[stored]
    np.add.at(out, indices[stored], weighted)


@deferred_kernel(_sum_sparse_rows_in_numpy)
def sum_sparse_rows(
    indptr: Array, indices: Array, data: Array, weights: Array, out: Array
) -> None:
    """Add each CSR row to ``out``."""
    for row in range(len(indptr) - 1):
        weight = weights[row] if len(weights) else 1.0
        for at in range(indptr[row], indptr[row + 1]):
            out[uintp(indices[uintp(at)])] += weight * data[uintp(at)]


def _add_to_bins_in_numpy(
    cells: Cells,
    truth: tuple[Array, Array],
    weights: Array,
    layout: Array,
    scratch: tuple[Array, Array],
    out: Array,
    hits: Array,
) -> None:
    rows, labels = rows_and_labels_of(cells.starts, cells.labels)
    roots = np.sqrt(np.sqrt(cells.values.astype(np.float64).clip(0, 1)))
    slots = layout[labels, 1] - np.ceil(roots * layout[labels, 0]).astype(np.intp)
    starts, true_labels = truth
    positives = row_of_each(starts) * len(layout) + true_labels[starts[0] : starts[-1]]
    is_hit = np.isin(rows * len(layout) + labels, positives)
    np.add.at(out[:, 0], slots, weights[rows])
    np.add.at(out[:, 1], slots, weights[rows] * cells.values)
    np.add.at(hits, slots[is_hit], weights[rows[is_hit]])


@deferred_kernel(_add_to_bins_in_numpy)
def add_to_bins(
    cells: Cells,
    truth: tuple[Array, Array],
    weights: Array,
    layout: Array,
    scratch: tuple[Array, Array],
    out: Array,
    hits: Array,
) -> None:
    """Add cells to bins that are even in the fourth root of their value.

    ``layout[label]`` holds its number of bins, and the slot after its lowest, which
    gets its zeros. ``out`` sums the weights and the weighted values, and ``hits`` the
    weights in the pattern ``truth``. The scratch is a float for each cell, and a -1
    for each label.
    """
    values, starts, labels = cells
    true_starts, true_labels = truth
    roots, true_in = scratch
    # This loop vectorises, and leaves the next one little to wait for but memory.
    for at in range(len(values)):
        roots[at] = np.sqrt(np.sqrt(min(max(np.float64(values[at]), 0.0), 1.0)))
    for row in range(len(starts) - 1):
        weight = weights[row]
        start = starts[row]
        for at in range(true_starts[row], true_starts[row + 1]):
            true_in[uintp(true_labels[uintp(at)])] = row
        for at in range(start, starts[row + 1]):
            label = uintp(labels[uintp(at)] if len(labels) else at - start)
            height = int(np.ceil(roots[uintp(at)] * layout[label, 0]))
            slot = uintp(layout[label, 1] - height)
            out[slot, 0] += weight
            out[slot, 1] += weight * values[uintp(at)]
            if true_in[label] == row:
                hits[slot] += weight


def mark_chosen_in_numpy(ends: Array, chosen: Array, out: Array) -> None:
    out[row_of_each(ends), chosen[: ends[-1]]] = 1


@deferred_kernel(mark_chosen_in_numpy)
def mark_chosen(ends: Array, chosen: Array, out: Array) -> None:
    """Set the cells under the decisions to 1."""
    for row in range(len(ends) - 1):
        for at in range(ends[row], ends[row + 1]):
            out[row, uintp(chosen[uintp(at)])] = 1


def _mark_ones_in_numpy(values: Array, out: Array) -> bool:
    np.equal(values, 1, out=out)
    return np.count_nonzero(values) == np.count_nonzero(out)


@deferred_kernel(_mark_ones_in_numpy)
def mark_ones(values: Array, out: Array) -> bool:
    """Mark the values that are 1, and return whether all others are 0."""
    is_binary = True
    for i in range(len(values)):
        out[i] = values[i] == 1
        is_binary &= (values[i] == 0) | (values[i] == 1)
    return is_binary


def _has_duplicates_in_numpy(indptr: Array, indices: Array, stored_in: Array) -> bool:
    cells = row_of_each(indptr) * len(stored_in) + indices[: indptr[-1]]
    return not np.diff(np.sort(cells)).all()


@deferred_kernel(_has_duplicates_in_numpy)
def has_duplicates(indptr: Array, indices: Array, stored_in: Array) -> bool:
    """Return whether a CSR row stores a column twice. ``stored_in`` starts at -1."""
    for row in range(len(indptr) - 1):
        columns = indices[indptr[row] : indptr[row + 1]]
        # Columns usually rise, and this test of that vectorises.
        rises = True
        for i in range(len(columns) - 1):
            rises &= columns[uintp(i)] < columns[uintp(i + 1)]
        if not rises:
            for label in columns:
                if stored_in[uintp(label)] == row:
                    return True
                stored_in[uintp(label)] = row
    return False
