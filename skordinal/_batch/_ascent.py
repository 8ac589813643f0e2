"""Block coordinate ascent: each row in turn takes the labels that add the most.

A label with ``c`` chosen rows and ``h`` expected hits among them is worth
``a * h + b * c + w * h / (c + g)``, where ``(a, b, w, g)`` is its curve. Without
curves it is worth its chance of a hit, and ``h`` is the log of the chance of none.
"""

import numpy as np
import scipy.sparse as sp

from skordinal._data import Array, Budget, Csr, Floats, Matrix, budget_range
from skordinal._kernels import (
    Cells,
    Heap,
    cells_of,
    helper,
    kernel,
    label_at,
    pattern_of,
    pop,
    push,
    spans,
    value_of,
)

# Columns of a label's state. Adding a row gains ``slope * p + offset``.
_HITS, _CHOSEN, _SLOPE, _OFFSET = range(4)
# The chance of a miss stays above 0, so that its log can be taken out again.
_SUREST = 1 - 1e-12
# A row keeps a label unless another is better by more than rounding.
_LOYALTY = 1e-12
# How many more labels of probability 0 a row is offered than it can need.
_MORE_SPARES = 2


def sweep_rows(
    proba: Matrix, decisions: Csr, k: Budget, before: Floats, curves: Floats | None
) -> Csr:
    """Decide every row again, once. ``before`` holds h and c of rows outside the batch.

    Of the labels with a probability of 0, a row weighs only those that it has and the
    few that would gain the most, so a sparse row costs what it stores.
    """
    cells, held, n_labels = cells_of(proba), pattern_of(decisions), proba.shape[1]
    table = np.empty((0, 4)) if curves is None else np.ascontiguousarray(curves.T)
    state = np.zeros((n_labels, 4))
    state[:, :2] = before.T
    _count(cells, held, table, state)

    budget = budget_range(k, n_labels)
    n_spares = 2 * budget[0] + _MORE_SPARES * (budget[0] > 0)
    spares = np.argsort(-state[:, _OFFSET], kind="stable")[:n_spares].astype(np.int32)
    heap = np.empty(n_labels + 1), np.empty(n_labels + 1, np.int32)
    seen, parts = np.full(n_labels, -1), []
    room = np.diff(cells[1]) + np.diff(held[0]) + len(spares)
    sizes = np.zeros(len(room) + 1, np.int64)
    for span in spans(room):
        out = np.empty(np.minimum(room[slice(*span)], budget[1]).sum(), np.int32)
        scratch, results = (heap, seen, spares), (sizes[1:], out)
        filled = _sweep(cells, held, table, state, budget, span, scratch, results)
        parts.append(out[:filled].copy())
    labels = np.concatenate(parts)
    swept = sp.csr_array(
        (np.ones(len(labels), bool), labels, np.cumsum(sizes)), shape=proba.shape
    )
    swept.sort_indices()
    return swept


@kernel
def _count(
    cells: Cells, held: tuple[Array, Array], curves: Array, state: Array
) -> None:
    starts, labels = held
    for label in range(len(state)):
        _move(curves, state, label, 0.0, 0)
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            _move(curves, state, labels[at], value_of(cells, row, labels[at]), 1)


@kernel
def _sweep(
    cells: Cells,
    held: tuple[Array, Array],
    curves: Array,
    state: Array,
    budget: tuple[int, int],
    span: tuple[int, int],
    scratch: tuple[Heap, Array, Array],
    results: tuple[Array, Array],
) -> int:
    (values, starts, _), (held_starts, held_labels) = cells, held
    (heap, seen, spares), (sizes, out), filled = scratch, results, 0
    for row in range(span[0], span[1]):
        size, first = 0, held_starts[row]
        n_held = held_starts[row + 1] - first
        for i in range(n_held + len(spares)):
            label = held_labels[first + i] if i < n_held else spares[i - n_held]
            if seen[label] != row:
                seen[label], p = row, value_of(cells, row, label)
                if i < n_held:
                    _move(curves, state, label, p, -1)
                gain = state[label, _SLOPE] * p + state[label, _OFFSET]
                gain *= 1 + _LOYALTY * np.sign(gain) * (i < n_held)
                size = _offer(heap, size, budget, gain, label)

        floor = _floor(heap, size, budget)
        for at in range(starts[row], starts[row + 1]):
            label = label_at(cells, row, at)
            gain = state[label, _SLOPE] * values[at] + state[label, _OFFSET]
            if gain > floor and values[at] > 0 and seen[label] != row:
                size = _offer(heap, size, budget, gain, label)
                floor = _floor(heap, size, budget)

        for i in range(size):
            label = out[filled + i] = heap[1][i]
            _move(curves, state, label, value_of(cells, row, label), 1)
        sizes[row] = size
        filled += size
    return filled


@helper
def _move(curves: Array, state: Array, label: int, p: float, sign: int) -> None:
    """Add a row to a label, or take it out."""
    if not len(curves):
        state[label, _HITS] += sign * np.log1p(-min(p, _SUREST))
        state[label, _SLOPE] = np.exp(state[label, _HITS])
        return
    a, b, w, g = curves[label, 0], curves[label, 1], curves[label, 2], curves[label, 3]
    chosen = state[label, _CHOSEN] = state[label, _CHOSEN] + sign
    hits = state[label, _HITS] = (state[label, _HITS] + sign * p) * (chosen > 1e-9)
    slope = w / (chosen + g + 1)
    state[label, _SLOPE] = a + slope
    state[label, _OFFSET] = b - slope * hits / max(chosen + g, 1e-9)


@helper
def _floor(heap: Heap, size: int, budget: tuple[int, int]) -> float:
    """Return the gain that a further label must beat."""
    if size < budget[0]:
        return -np.inf
    worst = heap[0][0] if size else 0.0
    return worst if size == budget[1] else min(worst, 0.0)


@helper
def _offer(
    heap: Heap, size: int, budget: tuple[int, int], gain: float, label: int
) -> int:
    """Keep in the heap the best labels that the budget allows; return their number."""
    if size >= budget[0]:
        if gain <= _floor(heap, size, budget):
            return size
        if size == budget[1] or (size > 0 and heap[0][0] <= 0):
            pop(heap, size)
            size -= 1
    push(heap, size, gain, label)
    return size + 1
