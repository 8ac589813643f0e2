"""The calibrators' loops over rows and cells, compiled by numba.

They give a row the same bits on every processor and in a batch of any size, which NumPy
does not. They have a module of their own because numba's cache is renewed whenever a
module that theirs imports functions from has changed.

A loop that calls the C library does not vectorise, so logarithms and exponentials are
plain arithmetic here. They are right to a few units in the last place.
"""

import math
from typing import TypeAlias, TypeVar

import numpy as np
from numba import uintp

from skordinal._data._types import Array, Foreign
from skordinal._kernels._cells import tiles
from skordinal._kernels._count import rows_and_labels_of
from skordinal._kernels._jit import deferred_kernel, helper

Real = TypeVar("Real", float, np.float32)
# One number in a kernel, or an array of them in Python.
Numbers: TypeAlias = Foreign

_f32 = np.float32

# A logarithm splits x into m * 2**power, with m near 1. Then log(m) = 2 atanh(s) for
# s = (m - 1) / (m + 1), which is a series in s squared.
_ATANH_SERIES = tuple(2 / (2 * i + 1) for i in reversed(range(10)))
# An exponential splits x into power * log(2) + rest, and sums the series of exp(rest).
_EXP_SERIES = tuple(1 / math.factorial(i) for i in reversed(range(13)))
# NumPy adds an array of no dimensions in two thirds of the time of a Python float.
_ATANH_ARRAYS = tuple(map(np.array, _ATANH_SERIES))
_EXP_ARRAYS = tuple(map(np.array, _EXP_SERIES))
# A float32 needs fewer terms.
_ATANH_SERIES32 = tuple(map(_f32, _ATANH_SERIES[-4:]))
_EXP_SERIES32 = tuple(map(_f32, _EXP_SERIES[-8:]))
# The bits of the root of a half, the lowest value of m.
_SQRT_HALF_BITS = int(np.float64(0.5**0.5).view(np.int64))
_SQRT_HALF_BITS32 = int(_f32(0.5**0.5).view(np.int32))
# Adding this rounds to an integer, which the lowest bits then hold.
_ROUNDER = 1.5 * 2**52
_ROUNDER32 = _f32(1.5 * 2**23)
_LOG2 = math.log(2)
# log(2) in two parts, the first so short that its multiples are exact.
_LOG2_HIGH = 355 / 512
_LOG2_LOW = -2.1219444005469058e-4

# The next five numbers are part of the stored format, and the ONNX export reads them.
# The multinomial calibrator adds these floors before it takes logs, to keep a hard 0
# finite. The low one suits models whose tiny probabilities mean something, and the
# high one suits vote counts.
LOW_FLOOR = 1e-6
HIGH_FLOOR = 0.02
# The pooled calibrator's squashed logit stays strictly within this distance of 0.
SQUASH = 8
# It adds this to a row's total probability, its mass, before taking the log.
MASS_FLOOR = 0.01
# It clips its final logit to this size, so that a float32 neither overflows nor is 0.
MAX_POOLED_LOGIT = 60

_FLOORS = np.array([LOW_FLOOR, HIGH_FLOOR]).reshape(2, 1, 1)
# The multinomial loop transposes this many rows at a time, to vectorise over them.
TILE_ROWS = 128
# This many cells stay in the nearest cache from one pooled loop to the next.
_TILE_CELLS = 2048


@helper
def log(x: Numbers, series: tuple[Numbers, ...]) -> Numbers:
    """Return the logarithm of a positive, normal float64."""
    bits = np.float64(x).view(np.int64)
    power = (bits - _SQRT_HALF_BITS) >> 52
    m = np.int64(bits - (power << 52)).view(np.float64)
    s = (m - 1.0) / (m + 1.0)
    return s * _polynomial(series, s * s) + np.float64(np.int32(power)) * _LOG2


@helper
def exp(x: Numbers, series: tuple[Numbers, ...]) -> Numbers:
    """Return the exponential of a float64 from -700 to 700."""
    rounded = x * (1 / _LOG2) + _ROUNDER
    power = rounded - _ROUNDER
    scale = np.int64((np.float64(rounded).view(np.int64) + 1023) << 52)
    rest = x - power * _LOG2_HIGH - power * _LOG2_LOW
    return _polynomial(series, rest) * scale.view(np.float64)


@helper
def log32(x: Numbers) -> Numbers:
    """Return the logarithm of a positive, normal float32."""
    bits = _f32(x).view(np.int32)
    power = np.int32(np.int32(bits - _SQRT_HALF_BITS32) >> 23)
    m = np.int32(bits - (power << 23)).view(np.float32)
    s = (m - _f32(1)) / (m + _f32(1))
    return s * _polynomial(_ATANH_SERIES32, s * s) + _f32(power) * _f32(_LOG2)


@helper
def exp32(x: Numbers) -> Numbers:
    """Return the exponential of a float32 from -80 to 80."""
    rounded = x * _f32(1 / _LOG2) + _ROUNDER32
    power = rounded - _ROUNDER32
    scale = np.int32((_f32(rounded).view(np.int32) + 127) << 23)
    rest = x - power * _f32(_LOG2_HIGH) - power * _f32(_LOG2_LOW)
    return _polynomial(_EXP_SERIES32, rest) * scale.view(np.float32)


@helper
def _polynomial(coefficients: tuple[Real, ...], x: Real) -> Real:
    """Evaluate by Horner's rule. The highest power's coefficient comes first."""
    total = coefficients[0]
    for i in range(1, len(coefficients)):
        total = total * x + coefficients[i]
    return total


def _multinomial_rows_in_numpy(
    proba: Array, seen: Array, weights: Array, scratch: Array, out: Array
) -> None:
    n = len(seen)
    slopes = weights.T[: 3 * n].reshape(3, n, n, 1)
    for rows in tiles(len(proba), n):
        p = proba[rows].T.take(seen, axis=0)
        p = np.minimum(np.maximum(p, 0.0, dtype=np.float64), 1.0)
        lows, highs = log(p + _FLOORS, _ATANH_ARRAYS)
        features = np.array([p, np.sqrt(p), lows])
        # A sum along any axis but the last adds in order, as the kernel does.
        terms = np.add.reduce(np.multiply(slopes, features[:, :, None], order="C"))
        terms[0] += weights[:, -2:-1] * highs + weights[:, -1:]
        logits = np.add.reduce(terms)
        logits -= np.maximum.reduce(logits)
        odds = exp(np.maximum(logits, -700.0), _EXP_ARRAYS)
        out[rows].T[seen] = odds * (1.0 / np.add.accumulate(odds)[-1])


@deferred_kernel(_multinomial_rows_in_numpy)
def multinomial_rows(
    proba: Array, seen: Array, weights: Array, scratch: Array, out: Array
) -> None:
    """Write a softmax of the classes in ``seen`` to their columns of ``out``.

    ``weights[j]`` holds class j's slopes on every p, on every root, on every low log,
    then its slope on its own high log, and its bias.

    ``scratch`` has ``4 * len(seen) + 2`` rows of `TILE_ROWS` values: each class's p,
    then the roots, the low logs and the logits, and two rows for the softmax.
    """
    n = len(seen)
    for first in range(0, len(proba), TILE_ROWS):
        size = min(TILE_ROWS, len(proba) - first)
        for j in range(n):
            for i in range(size):
                value = np.float64(proba[first + i, seen[j]])
                scratch[j, i] = min(max(value, 0.0), 1.0)
            for i in range(size):
                scratch[n + j, i] = np.sqrt(scratch[j, i])
                scratch[2 * n + j, i] = log(scratch[j, i] + LOW_FLOOR, _ATANH_SERIES)
        for j in range(n):
            logits = scratch[3 * n + j]
            by_high = weights[j, 3 * n]
            bias = weights[j, -1]
            for i in range(size):
                logits[i] = (
                    by_high * log(scratch[j, i] + HIGH_FLOOR, _ATANH_SERIES) + bias
                )
            for other in range(n):
                by_p = weights[j, other]
                by_root = weights[j, n + other]
                by_low = weights[j, 2 * n + other]
                p = scratch[other]
                root = scratch[n + other]
                low = scratch[2 * n + other]
                for i in range(size):
                    logits[i] += by_p * p[i] + by_root * root[i] + by_low * low[i]
        _write_softmax(scratch[3 * n :], seen, out[first : first + size])


@helper
def _write_softmax(logits: Array, seen: Array, out: Array) -> None:
    """Write the softmax of column i to row i of ``out``. The last two rows are free."""
    largest = logits[-2]
    totals = logits[-1]
    largest[:] = -np.inf
    totals[:] = 0
    for j in range(len(seen)):
        for i in range(len(out)):
            largest[i] = max(largest[i], logits[j, i])
    for j in range(len(seen)):
        for i in range(len(out)):
            logits[j, i] = exp(max(logits[j, i] - largest[i], -700.0), _EXP_SERIES)
            totals[i] += logits[j, i]
    for i in range(len(out)):
        reciprocal = 1 / totals[i]
        for j in range(len(seen)):
            out[i, seen[j]] = logits[j, i] * reciprocal


def _pooled_cells_in_numpy(
    starts: Array,
    labels: Array,
    values: Array,
    limits: Array,
    slopes: Array,
    offsets: Array,
    normalize: bool,
    out: Array,
) -> None:
    rows, labels = rows_and_labels_of(starts, labels)
    positions = np.arange(len(rows)) - starts[rows]
    lanes = 4 * rows + positions % 4 * (positions < np.diff(starts)[rows] // 4 * 4)

    def sum_rows(cells: Array) -> Array:
        """Add in the order of `_sum`."""
        a, b, c, d = np.bincount(lanes, cells, 4 * len(starts) - 4).reshape(-1, 4).T
        return ((a + b) + (c + d)).astype(_f32)

    shifts = slopes[2] * log32(sum_rows(values).clip(0) + _f32(MASS_FLOOR))
    odds = values.clip(limits[2], 1) / (1 - values).clip(limits[3], 1)
    logits = _pooled_logit(odds, slopes[0], slopes[1], shifts[rows] + offsets[labels])
    logits = logits.clip(-MAX_POOLED_LOGIT, MAX_POOLED_LOGIT)
    out[:] = (values > 0) / (1 + exp32(-logits))
    if normalize:
        totals = sum_rows(out)[rows]
        np.divide(out, totals, out=out, where=totals > 0)


@deferred_kernel(_pooled_cells_in_numpy)
def pooled_cells(
    starts: Array,
    labels: Array,
    values: Array,
    limits: Array,
    slopes: Array,
    offsets: Array,
    normalize: bool,
    out: Array,
) -> None:
    """Write each cell's calibrated probability to ``out``.

    The first three arguments are the fields of `Cells`. ``limits`` holds 0, 1, and the
    smallest p and 1 - p, in the dtype of ``values``.
    """
    n_rows = len(starts) - 1
    row = 0
    while row < n_rows:
        first = row
        # First, write the part of each logit that comes from its row and its label.
        while row < n_rows and starts[row] - starts[first] < _TILE_CELLS:
            start, stop = starts[row], starts[row + 1]
            mass = max(_sum(values[start:stop]), _f32(0)) + _f32(MASS_FLOOR)
            shift = slopes[2] * log32(mass)
            cells = out[start:stop]
            if len(labels):
                # Unsigned indices spare numba its check for negative ones.
                for j in range(len(cells)):
                    cells[j] = shift + offsets[uintp(labels[uintp(start + j)])]
            else:
                for j in range(len(cells)):
                    cells[j] = shift + offsets[j]
            row += 1
        tile = slice(starts[first], starts[row])
        _sigmoids(values[tile], limits, slopes, out[tile])
        if normalize:
            for i in range(first, row):
                _normalize(out[starts[i] : starts[i + 1]])


@helper
def _sigmoids(values: Array, limits: Array, slopes: Array, shifts: Array) -> None:
    """Replace each cell's shift by its calibrated probability."""
    zero = limits[0]
    one = limits[1]
    min_p = limits[2]
    min_complement = limits[3]
    by_raw = slopes[0]
    by_squashed = slopes[1]
    max_logit = _f32(MAX_POOLED_LOGIT)
    for i in range(len(values)):
        p = values[i]
        odds = min(max(p, min_p), one) / min(max(one - p, min_complement), one)
        logit = _pooled_logit(odds, by_raw, by_squashed, shifts[i])
        odds_against = exp32(-min(max(logit, -max_logit), max_logit))
        # A 0 stays 0. With no branch, the loop vectorises.
        shifts[i] = _f32(p > zero) / (_f32(1) + odds_against)


@helper
def _pooled_logit(
    odds: Numbers, by_raw: float, by_squashed: float, shift: Numbers
) -> Numbers:
    raw = log32(_f32(odds))
    squashed = raw / (_f32(1) + abs(raw) * _f32(1 / SQUASH))
    return by_raw * raw + by_squashed * squashed + shift


@helper
def _normalize(cells: Array) -> None:
    total = _sum(cells)
    if total > 0:
        for j in range(len(cells)):
            cells[j] /= total


@helper
def _sum(values: Array) -> np.float32:
    """Sum in float64, four at a time so that no addition waits for the one before."""
    a = b = c = d = 0.0
    for i in range(len(values) // 4):
        at = uintp(4 * i)
        a += values[at]
        b += values[at + uintp(1)]
        c += values[at + uintp(2)]
        d += values[at + uintp(3)]
    for i in range(len(values) // 4 * 4, len(values)):
        a += values[uintp(i)]
    return _f32((a + b) + (c + d))


def _add_to_histogram_in_numpy(
    by_cell: tuple[Array, ...],
    by_row: tuple[Array, ...],
    by_label: tuple[Array, ...],
    out: Array,
) -> None:
    labels, is_above_zero, raw, squashed = by_cell
    starts, row_bins, log_mass, weights = by_row
    label_bins, label_features = by_label
    rows, labels = rows_and_labels_of(starts, labels)
    heights = (squashed.astype(np.float64) + SQUASH) * (out.shape[2] / 2 / SQUASH)
    bins = label_bins[labels], row_bins[rows], heights.astype(np.intp)
    places = np.ravel_multi_index(bins, out.shape[:3])
    counted = weights[rows] * is_above_zero
    features = 1, raw, squashed, log_mass[rows], *label_features[labels].T
    for sums, feature in zip(out.reshape(-1, len(features)).T, features, strict=True):
        np.add.at(sums, places, counted * feature)


@deferred_kernel(_add_to_histogram_in_numpy)
def add_to_histogram(
    by_cell: tuple[Array, ...],
    by_row: tuple[Array, ...],
    by_label: tuple[Array, ...],
    out: Array,
) -> None:
    """Add the weight and the five weighted features of each cell to its bin.

    The axes of ``out`` are the bins of labels, of rows and of logits, then those sums.
    """
    labels, is_above_zero, raw, squashed = by_cell
    starts, row_bins, log_mass, weights = by_row
    label_bins, label_features = by_label
    bins_per_unit = out.shape[2] / 2 / SQUASH
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            label = labels[at] if len(labels) else at - starts[row]
            weight = weights[row] if is_above_zero[at] else 0.0
            logit_bin = int((squashed[at] + SQUASH) * bins_per_unit)
            sums = out[label_bins[label], row_bins[row], logit_bin]
            sums[0] += weight
            sums[1] += weight * raw[at]
            sums[2] += weight * squashed[at]
            sums[3] += weight * log_mass[row]
            sums[4] += weight * label_features[label, 0]
            sums[5] += weight * label_features[label, 1]
