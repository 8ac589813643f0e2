"""Calibration of many labels: one logistic regression over all (row, label) cells.

Only cells above 0 take part and a 0 stays 0, so sparse probabilities stay sparse and
mean what their dense form means. The regression reads a histogram of the cells, whose
size depends on neither the rows nor the labels.
"""

from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from skordinal._calibration._cells import Cells, at_positives, blocks_of
from skordinal._calibration._pooled_kernel import LEAST_MASS, SQUASH, calibrate_cells
from skordinal._data import Array, Csr, Field, Matrix, Plain, is_sparse
from skordinal._kernels import kernel, read_only
from skordinal._streaming import Source, Streamed, in_blocks

_LOGIT_BINS, _MASS_BINS, _PRIOR_BINS, _MEAN_BINS = 48, 6, 12, 4
# Six coefficients need no more cells and positives. Beyond both, rows are skipped.
_ENOUGH_CELLS, _ENOUGH_POSITIVES = 2**19, 5000
# A label's mean logit needs this many cells.
_CELLS_PER_LABEL = 200
# The precision of the Gaussian prior on the slopes, centred on changing nothing.
_PRECISION = 0.5
# A label's own correction is half trusted at this many positives.
_HALF_TRUST = 30.0
LEAST_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False)
class PooledCalibrator:
    """``sigmoid(slopes @ (logit, squashed logit, row's log mass) + offsets[label])``.

    With ``normalize``, each row is then scaled to sum to 1.
    """

    slopes: Array
    offsets: Array
    normalize: bool

    def transform(self, proba: Matrix) -> Matrix:
        """Calibrate each row on its own, into float32."""
        values = np.empty(proba.size, dtype=np.float32)
        for cells in blocks_of(proba):
            self.calibrate(cells, values[cells.entries])
        if is_sparse(proba):
            # Read-only, so that no sort of the result can scramble the input.
            calibrated = copy(proba)
            calibrated.indices = read_only(proba.indices[: len(values)])
            calibrated.data, calibrated.indptr = values, read_only(proba.indptr)
            return calibrated
        return values.reshape(proba.shape)

    def calibrate(self, cells: Cells, out: Array) -> Array:
        dtype = cells.values.dtype
        limits = np.array([0, 1, LEAST_PROBABILITY, np.finfo(dtype).epsneg], dtype)
        model = self.slopes, self.offsets, self.normalize
        calibrate_cells(cells.starts, cells.labels, cells.values, limits, *model, out)
        return out

    def positives(self, proba: Matrix, truth: Csr, weights: Array) -> Array:
        """Sum each label's positives in cells above 0: observed, and expected."""
        found, expected = sums = np.zeros((2, proba.shape[1]))
        for cells in blocks_of(proba):
            calibrated = self.calibrate(cells, np.empty(len(cells.values), np.float32))
            cells.add_by_label(calibrated, weights, expected)
        for cells in blocks_of(at_positives(proba, truth)):
            cells.add_by_label(cells.values > 0, weights, found)
        return sums

    def describe(self) -> str:
        return "a logistic regression pooled over the labels"

    def to_data(self) -> Plain:
        return {"kind": "pooled"} | vars(self)

    @classmethod
    def from_data(cls, data: Field, n_labels: int) -> Self:
        slopes, offsets = data["slopes"].array(3), data["offsets"].array(n_labels)
        parts = slopes.astype(np.float32), offsets.astype(np.float32)
        return cls(*parts, data["normalize"].flag())


def fit_pooled(
    proba: Source, truth: Csr, weights: Array, normalize: bool, n_jobs: int | None
) -> PooledCalibrator:
    """Fit the shared slopes, then correct the labels that have positives to spare."""
    prior = logit((weights @ truth + 0.5) / (weights.sum() + 1))
    enough = max(_ENOUGH_CELLS, _CELLS_PER_LABEL * proba.shape[1])
    stride = min(proba.size // enough, truth.nnz // _ENOUGH_POSITIVES) + 1
    rows = in_blocks(proba, n_jobs)
    read = rows[::stride] if stride > 1 else rows
    slopes, offsets = _fit_shared(
        read, truth[::stride], weights[::stride].copy(), prior
    )
    pooled = PooledCalibrator(
        slopes.astype(np.float32), offsets.astype(np.float32), normalize
    )
    found, expected = rows.summed(pooled.positives, truth, weights) + _HALF_TRUST
    # Matching odds in place of counts keeps the step right for frequent labels.
    total = (weights.sum() + 2 * _HALF_TRUST) * (1 + 1e-6)
    offsets += logit(found / total) - logit(expected / total)
    return replace(pooled, offsets=offsets.astype(np.float32))


def _fit_shared(
    proba: Streamed, truth: Csr, weights: Array, prior: Array
) -> tuple[Array, Array]:
    """Return the slopes, and the offsets that the labels' features give."""
    mass = proba.joined(_log_mass)
    logits, counts = proba.summed(_logits_by_label, weights)
    # One imaginary cell at the overall mean serves the labels that have none.
    mean_logit = (logits + logits.sum() / (counts.sum() + 1)) / (counts + 1)
    label_bins = _binned(prior, prior, _PRIOR_BINS) * _MEAN_BINS
    label_bins += _binned(mean_logit, mean_logit, _MEAN_BINS)
    by_label = np.column_stack([prior, mean_logit])
    by_row = _binned(mass, mass[weights > 0], _MASS_BINS), mass, weights

    def histograms(block: Matrix, true: Csr, *rows: Array) -> Array:
        both = block, at_positives(block, true)
        return np.array([_histogram(m, rows, (label_bins, by_label)) for m in both])

    sums, of_positives = proba.summed(histograms, truth, *by_row)
    hits = of_positives[:, 0]
    filled = sums[:, 0] > 0
    coef = _regress(sums[filled] / sums[filled, :1], hits[filled], sums[filled, 0])
    return coef[1:4], coef[0] + by_label @ coef[4:]


def _logits(values: Array) -> tuple[Array, Array]:
    """Return the logits, finite at 0 and 1, and the same squashed.

    Naive Bayes and its like give huge logits, which rank the cells but which no single
    slope fits.
    """
    odds = values.clip(LEAST_PROBABILITY, 1) / (1 - values).clip(
        np.finfo(values.dtype).epsneg, 1
    )
    logits = np.log(odds.astype(np.float32, copy=False))
    return logits, logits / (1 + np.abs(logits) / SQUASH)


def _log_mass(proba: Matrix) -> Array:
    sums = np.concatenate([cells.row_sums() for cells in blocks_of(proba)])
    return np.log(sums.clip(0) + LEAST_MASS)


def _logits_by_label(proba: Matrix, weights: Array) -> Array:
    """Sum each label's squashed logits, and the weights of its cells above 0."""
    logits, counts = sums = np.zeros((2, proba.shape[1]))
    for cells in blocks_of(proba):
        stored = cells.values > 0
        cells.add_by_label(_logits(cells.values)[1] * stored, weights, logits)
        cells.add_by_label(stored, weights, counts)
    return sums


def _histogram(
    proba: Matrix, by_row: tuple[Array, ...], by_label: tuple[Array, Array]
) -> Array:
    """Group cells whose features are alike; sum each group's weight and features."""
    sums = np.zeros((_PRIOR_BINS * _MEAN_BINS, _MASS_BINS, _LOGIT_BINS, 6))
    for cells in blocks_of(proba):
        _add_by_bin(
            (cells.labels, cells.values > 0, *_logits(cells.values)),
            (cells.starts, *(read_only(values[cells.rows]) for values in by_row)),
            tuple(map(read_only, by_label)),
            sums,
        )
    return sums.reshape(-1, 6)


def _binned(values: Array, span: Array, n_bins: int) -> Array:
    return np.searchsorted(
        np.linspace(span.min(), span.max(), n_bins + 1)[1:-1], values
    )


@kernel
def _add_by_bin(
    cells: tuple[Array, ...],
    rows: tuple[Array, ...],
    by_label: tuple[Array, ...],
    out: Array,
) -> None:
    labels, stored, raw, squashed = cells
    starts, row_bins, mass, weights = rows
    label_bins, label_features = by_label
    for row in range(len(starts) - 1):
        for at in range(starts[row], starts[row + 1]):
            label = labels[at] if len(labels) else at - starts[row]
            weight = weights[row] * stored[at]
            logit_bin = int((squashed[at] + SQUASH) * (_LOGIT_BINS / 2 / SQUASH))
            sums = out[label_bins[label], row_bins[row], logit_bin]
            sums[0] += weight
            sums[1] += weight * raw[at]
            sums[2] += weight * squashed[at]
            sums[3] += weight * mass[row]
            sums[4] += weight * label_features[label, 0]
            sums[5] += weight * label_features[label, 1]


def _regress(features: Array, hits: Array, trials: Array) -> Array:
    """Fit a binomial regression on a constant, the logit and the other features."""
    identity = np.eye(features.shape[1])

    def loss(coef: Array) -> tuple[float, Array]:
        logits, change = features @ coef, coef - identity[1]
        value = trials @ np.logaddexp(0, logits) - hits @ logits
        gradient = (trials * expit(logits) - hits) @ features
        return value + _PRECISION * change @ change / 2, gradient + _PRECISION * change

    def hessian(coef: Array) -> Array:
        p = expit(features @ coef)
        return (features.T * (trials * p * (1 - p))) @ features + _PRECISION * identity

    start = identity[0] * logit((hits.sum() + 0.5) / (trials.sum() + 1))
    return minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x
