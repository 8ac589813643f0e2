"""The two compiled passes over a batch's rows: a sweep, and each row's best changes.

Kernels allocate nothing, so each has a Python function that makes its arrays. Dense and
sparse probabilities go through the same loops, and a sparse row costs what it stores.
"""

from functools import partial
from typing import TypeAlias

import numpy as np

from skordinal._data._types import Array, Csr, Floats, Indices, Matrix
from skordinal._data._validation import Budget, budget_range
from skordinal._kernels._cells import (
    Cells,
    cells_of,
    decide_in_spans,
    label_at,
    pattern_of,
    spans,
    value_of,
)
from skordinal._kernels._jit import helper, kernel

# The current decisions: where each row's labels start, and the labels.
Held: TypeAlias = tuple[Array, Array]
# Keys and their labels, for kernels, which cannot use `heapq` as they allocate nothing.
# The smallest key comes first, and the caller tracks the size.
Heap: TypeAlias = tuple[Array, Array]

# Columns of a label's state in a sweep. Adding a row gains ``slope * p + offset``.
_HITS, _CHOSEN, _SLOPE, _OFFSET = range(4)
# The chance of a miss stays above 0, so that its log can be taken out again.
_MAX_PROBA = 1 - 1e-12
# A row keeps a label unless another is better by this share, which is over rounding.
_TIE_MARGIN = 1e-12
# A number of rows below this is left over from rounding.
_MIN_ROWS = 1e-9
# A row that must take k labels is offered 2k and this many more of probability 0. More
# could only help as the labels' gains change within a sweep, and slow every row.
_EXTRA_SPARES = 2


def sweep_rows(
    proba: Matrix, decisions: Csr, k: Budget, outside: Floats, curves: Floats | None
) -> Csr:
    """Decide every row again, once, for the largest gain along the labels' curves.

    `_ascent` describes the curves. ``outside`` holds each label's hits and chosen rows
    outside the batch. Without curves, a label is worth its chance of at least one hit,
    and its "hits" are the log of the chance of none.

    Of the labels with a probability of 0, a row weighs only those that it has and the
    *spares*, which are the few that gained the most when the sweep began.
    """
    n_labels = proba.shape[1]
    cells = cells_of(proba)
    held = pattern_of(decisions)
    by_label = np.empty((0, 4)) if curves is None else np.ascontiguousarray(curves.T)
    state = np.zeros((n_labels, 4))
    state[:, [_HITS, _CHOSEN]] = outside.T
    _count_held(cells, held, by_label, state)

    budget = budget_range(k, n_labels)
    min_labels, max_labels = budget
    n_spares = 2 * min_labels + _EXTRA_SPARES if min_labels else 0
    spares = np.argsort(-state[:, _OFFSET], kind="stable")[:n_spares].astype(np.int32)
    heap = np.empty(n_labels + 1), np.empty(n_labels + 1, np.int32)
    last_row = np.full(n_labels, -1)
    scratch = heap, last_row, spares

    n_candidates = np.diff(cells.starts) + np.diff(decisions.indptr) + len(spares)
    sweep = partial(_sweep, cells, held, by_label, state, budget, scratch)
    return decide_in_spans(sweep, n_candidates, max_labels, n_labels)


@kernel
def _count_held(cells: Cells, held: Held, curves: Array, state: Array) -> None:
    """Add the current decisions to the labels' states."""
    starts, labels = held
    # Adding no row sets the slope and the offset of a label that no row holds.
    for label in range(len(state)):
        _update(curves, state, label, 0.0, 0)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            _update(curves, state, labels[at], value_of(cells, row, labels[at]), 1)


@kernel
def _sweep(
    cells: Cells,
    held: Held,
    curves: Array,
    state: Array,
    budget: tuple[int, int],
    scratch: tuple[Heap, Array, Array],
    span: tuple[int, int],
    sizes: Array,
    out: Array,
) -> int:
    """Write each row's number of labels, and the labels. Return how many in all."""
    held_starts, held_labels = held
    # ``last_row`` is the last row to which each label was offered.
    heap, last_row, spares = scratch
    n_filled = 0
    for row in range(span[0], span[1]):
        # Take the row out of the labels that it holds, and offer those and the spares.
        size = 0
        first = held_starts[row]
        n_held = held_starts[row + 1] - first
        for i in range(n_held + len(spares)):
            is_held = i < n_held
            label = held_labels[first + i] if is_held else spares[i - n_held]
            if last_row[label] == row:
                continue
            last_row[label] = row
            p = value_of(cells, row, label)
            if is_held:
                _update(curves, state, label, p, -1)
            gain = state[label, _SLOPE] * p + state[label, _OFFSET]
            if is_held:
                gain *= 1 + _TIE_MARGIN * np.sign(gain)
            size = _offer(heap, size, budget, gain, label)

        # Offer the other labels that the row can have.
        to_beat = _gain_to_beat(heap, size, budget)
        for at in range(cells.starts[row], cells.starts[row + 1]):
            label = label_at(cells, row, at)
            p = cells.values[at]
            gain = state[label, _SLOPE] * p + state[label, _OFFSET]
            if gain > to_beat and p > 0 and last_row[label] != row:
                size = _offer(heap, size, budget, gain, label)
                to_beat = _gain_to_beat(heap, size, budget)

        # Give the row to the labels that are left in the heap.
        for i in range(size):
            label = heap[1][i]
            out[n_filled + i] = label
            _update(curves, state, label, value_of(cells, row, label), 1)
        sizes[row] = size
        n_filled += size
    return n_filled


@helper
def _update(curves: Array, state: Array, label: int, p: float, sign: int) -> None:
    """Add a row of probability ``p`` to a label, or with a sign of -1 take it out."""
    if not len(curves):
        state[label, _HITS] += sign * np.log1p(-min(p, _MAX_PROBA))
        state[label, _SLOPE] = np.exp(state[label, _HITS])
        return
    a, b, w, g = curves[label, 0], curves[label, 1], curves[label, 2], curves[label, 3]
    chosen = state[label, _CHOSEN] + sign
    hits = state[label, _HITS] + sign * p if chosen > _MIN_ROWS else 0.0
    state[label, _CHOSEN] = chosen
    state[label, _HITS] = hits
    # One more row adds a * p + b + w * ((h + p) / (c + g + 1) - h / (c + g)).
    slope = w / (chosen + g + 1)
    state[label, _SLOPE] = a + slope
    state[label, _OFFSET] = b - slope * hits / max(chosen + g, _MIN_ROWS)


@helper
def _gain_to_beat(heap: Heap, size: int, budget: tuple[int, int]) -> float:
    """Return the gain that a further label must beat to enter the heap."""
    min_labels, max_labels = budget
    if size < min_labels:
        return -np.inf
    worst = heap[0][0] if size else 0.0
    return worst if size == max_labels else min(worst, 0.0)


@helper
def _offer(
    heap: Heap, size: int, budget: tuple[int, int], gain: float, label: int
) -> int:
    """Keep in the heap the best labels that the budget allows; return their number."""
    min_labels, max_labels = budget
    if size >= min_labels:
        if gain <= _gain_to_beat(heap, size, budget):
            return size
        # A label that gains nothing was kept only to reach the minimum.
        if size == max_labels or (size > 0 and heap[0][0] <= 0):
            _pop(heap, size)
            size -= 1
    _push(heap, size, gain, label)
    return size + 1


@helper
def _push(heap: Heap, size: int, key: float, label: int) -> None:
    """Add an entry to a heap that has ``size`` of them."""
    keys, labels = heap
    at = size
    while at and keys[(at - 1) // 2] > key:
        parent = (at - 1) // 2
        keys[at] = keys[parent]
        labels[at] = labels[parent]
        at = parent
    keys[at] = key
    labels[at] = label


@helper
def _pop(heap: Heap, size: int) -> None:
    """Remove the first entry from a heap that has ``size`` of them."""
    keys, labels = heap
    size -= 1
    key = keys[size]
    label = labels[size]
    at = 0
    while 2 * at + 1 < size:
        child = 2 * at + 1
        if child + 1 < size and keys[child + 1] < keys[child]:
            child += 1
        if keys[child] >= key:
            break
        keys[at] = keys[child]
        labels[at] = labels[child]
        at = child
    keys[at] = key
    labels[at] = label


def best_changes(
    values: Matrix, decisions: Csr, gains: Floats, membership: Indices
) -> tuple[Indices, Floats]:
    """Return each row's best label to add and to drop, and what each change gains.

    A label gains ``a * value + b``, where ``gains[group]`` is ``(a, b)``. Both results
    have the shape (2, n_rows), with the additions first. Where there is no such label,
    the gain is -inf.
    """
    n_rows, n_labels = values.shape
    cells = cells_of(values)
    held = pattern_of(decisions)
    by_offset = np.argsort(-gains[:, 1], axis=1, kind="stable")
    rule = np.ascontiguousarray(gains), by_offset, membership.astype(np.int64)
    last_row = np.full(n_labels, -1)
    labels = np.full((2, n_rows), -1)
    gained = np.full((2, n_rows), -np.inf)
    for span in spans(np.diff(cells.starts)):
        _best_changes(cells, held, rule, span, last_row, labels, gained)
    return labels, gained


@kernel
def _best_changes(
    cells: Cells,
    held: Held,
    rule: tuple[Array, Array, Array],
    span: tuple[int, int],
    last_row: Array,
    labels: Array,
    gained: Array,
) -> None:
    held_starts, held_labels = held
    gains, by_offset, membership = rule
    for row in range(span[0], span[1]):
        group = membership[row]
        a = gains[group, 0]
        b = gains[group, 1]

        # The best label to drop.
        for at in range(held_starts[row], held_starts[row + 1]):
            label = held_labels[at]
            last_row[label] = row
            gain = -a[label] * value_of(cells, row, label) - b[label]
            if gain > gained[1, row]:
                labels[1, row] = label
                gained[1, row] = gain

        # The best label to add, among those whose value is not 0.
        best_label = -1
        best_gain = -np.inf
        for at in range(cells.starts[row], cells.starts[row + 1]):
            label = label_at(cells, row, at)
            if cells.values[at] != 0 and last_row[label] != row:
                last_row[label] = row
                gain = a[label] * cells.values[at] + b[label]
                if gain > best_gain:
                    best_label = label
                    best_gain = gain

        # The others gain just b, and ``by_offset`` lists them from the largest b.
        for label in by_offset[group]:
            if b[label] <= best_gain:
                break
            if last_row[label] != row:
                best_label = label
                best_gain = b[label]
        labels[0, row] = best_label
        gained[0, row] = best_gain
