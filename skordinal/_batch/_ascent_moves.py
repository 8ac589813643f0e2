"""Each row's best label to add and to drop, under gains that are linear."""

import numpy as np

from skordinal._data import Array, Csr, Floats, Indices, Matrix
from skordinal._kernels import (
    Cells,
    cells_of,
    kernel,
    label_at,
    pattern_of,
    spans,
    value_of,
)


def best_changes(
    values: Matrix, decisions: Csr, gains: Floats, membership: Indices
) -> tuple[Indices, Floats]:
    """Return the labels to add and to drop, and what each change gains.

    A label gains ``a * value + b``, where ``gains[group]`` is ``(a, b)``. Both results
    have the shape (2, n_rows). Where there is no such label, the gain is -inf.
    """
    cells, (n_rows, n_labels) = cells_of(values), values.shape
    labels, gained = np.full((2, n_rows), -1), np.full((2, n_rows), -np.inf)
    by_offset = np.argsort(-gains[:, 1], axis=1, kind="stable")
    rule = np.ascontiguousarray(gains), by_offset, membership.astype(np.int64)
    held, seen = pattern_of(decisions), np.full(n_labels, -1)
    for span in spans(np.diff(cells[1])):
        _best_changes(cells, held, rule, span, seen, labels, gained)
    return labels, gained


@kernel
def _best_changes(
    cells: Cells,
    held: tuple[Array, Array],
    rule: tuple[Array, Array, Array],
    span: tuple[int, int],
    seen: Array,
    labels: Array,
    gained: Array,
) -> None:
    (values, starts, _), (gains, by_offset, membership) = cells, rule
    for row in range(span[0], span[1]):
        group = membership[row]
        a, b = gains[group, 0], gains[group, 1]
        for at in range(held[0][row], held[0][row + 1]):
            label = held[1][at]
            seen[label], gain = row, -a[label] * value_of(cells, row, label) - b[label]
            if gain > gained[1, row]:
                labels[1, row], gained[1, row] = label, gain
        best, most = -1, -np.inf
        for at in range(starts[row], starts[row + 1]):
            label = label_at(cells, row, at)
            if values[at] != 0 and seen[label] != row:
                seen[label], gain = row, a[label] * values[at] + b[label]
                if gain > most:
                    best, most = label, gain
        for label in by_offset[group]:
            if b[label] <= most:
                break
            if seen[label] != row:
                best, most = label, b[label]
        labels[0, row], gained[0, row] = best, most
