"""The pooled calibrator's pass over the cells of whole rows, dense or CSR.

Row i is ``values[starts[i] : starts[i + 1]]``. Empty ``labels`` mean dense rows.
"""

import numpy as np
from numba import uintp

from skordinal._calibration._elementary import exp32, log32
from skordinal._data import Array
from skordinal._kernels import helper, kernel

_f32 = np.float32

# The squashed logit stays strictly within this distance of 0.
SQUASH = 8
# Added to a row's total probability before its log is taken.
LEAST_MASS = 0.01
# So many cells stay in the nearest cache from one loop to the next.
_TILE = 2048


@kernel
def calibrate_cells(
    starts: Array,
    labels: Array,
    values: Array,
    limits: Array,
    slopes: Array,
    offsets: Array,
    normalize: bool,
    out: Array,
) -> None:
    """``limits`` holds 0, 1, and the least p and 1 - p, in the dtype of ``values``."""
    row, n_rows = 0, len(starts) - 1
    while row < n_rows:
        first = row
        while row < n_rows and starts[row] - starts[first] < _TILE:
            start, stop = starts[row], starts[row + 1]
            mass = max(_total(values[start:stop]), _f32(0)) + _f32(LEAST_MASS)
            shift, cells = slopes[2] * log32(mass), out[start:stop]
            if len(labels):
                for j in range(len(cells)):
                    cells[j] = shift + offsets[uintp(labels[uintp(start + j)])]
            else:
                for j in range(len(cells)):
                    cells[j] = shift + offsets[j]
            row += 1
        tile = slice(starts[first], starts[row])
        _sigmoids(values[tile], limits, slopes, out[tile])
        for i in range(first, row * normalize):
            cells = out[starts[i] : starts[i + 1]]
            total = _total(cells)
            for j in range(len(cells) * (total > 0)):
                cells[j] /= total


@kernel
def add_by_label(
    starts: Array, labels: Array, values: Array, weights: Array, out: Array
) -> None:
    """Add each cell to its label's entry, times its row's weight."""
    for row in range(len(starts) - 1):
        start, weight = starts[row], weights[row]
        cells = values[start : starts[row + 1]]
        if len(labels):
            for j in range(len(cells)):
                out[uintp(labels[uintp(start + j)])] += weight * cells[j]
        else:
            for j in range(len(cells)):
                out[j] += weight * cells[j]


@helper
def _sigmoids(values: Array, limits: Array, slopes: Array, shifts: Array) -> None:
    """Replace each cell's shift by its calibrated probability."""
    zero, one, least, least_rest = limits[0], limits[1], limits[2], limits[3]
    by_raw, by_squashed = slopes[0], slopes[1]
    for i in range(len(values)):
        p = values[i]
        raw = log32(_f32(min(max(p, least), one) / min(max(one - p, least_rest), one)))
        squashed = raw / (_f32(1) + abs(raw) * _f32(1 / SQUASH))
        logit = by_raw * raw + by_squashed * squashed + shifts[i]
        odds_against = exp32(-min(max(logit, _f32(-60)), _f32(60)))
        shifts[i] = _f32(p > zero) / (_f32(1) + odds_against)


@helper
def _total(values: Array) -> np.float32:
    """Sum in float64, four at a time so that no addition waits for the one before."""
    a = b = c = d = 0.0
    for i in range(len(values) // 4):
        at = uintp(4 * i)
        a, b = a + values[at], b + values[at + uintp(1)]
        c, d = c + values[at + uintp(2)], d + values[at + uintp(3)]
    for i in range(len(values) // 4 * 4, len(values)):
        a += values[uintp(i)]
    return _f32((a + b) + (c + d))
