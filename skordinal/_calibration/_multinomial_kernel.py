"""The multinomial calibrator's pass over dense rows."""

import numpy as np

from skordinal._calibration._elementary import exp, log
from skordinal._data import Array
from skordinal._kernels import helper, kernel

# Rows are turned into columns, this many at a time, so that each loop is over rows.
TILE = 128
# The floors keep a hard 0 finite. The low one suits models whose tiny probabilities
# mean something, and the high one suits vote counts.
LOW_FLOOR, HIGH_FLOOR = 1e-6, 0.02


@kernel
def calibrate_rows(
    proba: Array, seen: Array, weights: Array, room: Array, out: Array
) -> None:
    """Write a softmax of the classes in ``seen`` to their columns of ``out``.

    ``weights[j]`` holds class j's slopes on every p, on every root, on every low log,
    then its slope on its own high log, and its bias. ``room`` has ``4 * len(seen) + 1``
    rows of `TILE` values.
    """
    n = len(seen)
    for first in range(0, len(proba), TILE):
        size = min(TILE, len(proba) - first)
        for j in range(n):
            for i in range(size):
                room[j, i] = min(max(np.float64(proba[first + i, seen[j]]), 0.0), 1.0)
            for i in range(size):
                room[n + j, i] = np.sqrt(room[j, i])
                room[2 * n + j, i] = log(room[j, i] + LOW_FLOOR)
        for j in range(n):
            logits, slope, bias = room[3 * n + j], weights[j, 3 * n], weights[j, -1]
            for i in range(size):
                logits[i] = slope * log(room[j, i] + HIGH_FLOOR) + bias
            for q in range(n):
                a, b, c = weights[j, q], weights[j, n + q], weights[j, 2 * n + q]
                p, root, low = room[q], room[n + q], room[2 * n + q]
                for i in range(size):
                    logits[i] += a * p[i] + b * root[i] + c * low[i]
        _softmax(room[3 * n : 4 * n], room[4 * n], size)
        for j in range(n):
            for i in range(size):
                out[first + i, seen[j]] = room[3 * n + j, i]


@helper
def _softmax(logits: Array, shared: Array, size: int) -> None:
    """Work in place, down the columns."""
    for i in range(size):
        shared[i] = -np.inf
    for j in range(len(logits)):
        for i in range(size):
            shared[i] = max(shared[i], logits[j, i])
    for j in range(len(logits)):
        for i in range(size):
            logits[j, i] = exp(max(logits[j, i] - shared[i], -700.0))
    for i in range(size):
        shared[i] = 0
    for j in range(len(logits)):
        for i in range(size):
            shared[i] += logits[j, i]
    for i in range(size):
        shared[i] = 1 / shared[i]
    for j in range(len(logits)):
        for i in range(size):
            logits[j, i] *= shared[i]
