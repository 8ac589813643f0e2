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

from skordinal._calibration._compiled import (
    MASS_FLOOR,
    SQUASH,
    add_to_histogram,
    pooled_cells,
)
from skordinal._data._containers import is_sparse
from skordinal._data._plain import Field
from skordinal._data._types import Array, Csr, Matrix, Plain
from skordinal._kernels._cells import cell_blocks, values_at
from skordinal._kernels._count import rows_and_labels_of
from skordinal._kernels._jit import read_only
from skordinal._streaming._streamed import RowSource, Streamed, as_streamed

# Part of the stored format: a smaller probability is raised to this before its logit.
MIN_PROBABILITY = 1e-30

# The histogram's bins for each feature. More are closer to a fit on single cells, and
# cost more memory for each block of rows.
_LOGIT_BINS = 48
_MASS_BINS = 6
_PRIOR_BINS = 12
_MEAN_LOGIT_BINS = 4
# A constant, the logit, the squashed logit, the row's log mass, and the label's prior
# logit and mean logit.
_N_FEATURES = 6
# So few coefficients are known well from this many cells and positives, and a label's
# mean logit from this many cells. Beyond all three, rows are skipped to save time.
_ENOUGH_CELLS = 2**19
_ENOUGH_POSITIVES = 5000
_ENOUGH_CELLS_PER_LABEL = 200
# The precision of the Gaussian prior on the slopes, which is centred on changing
# nothing. A higher one is safer on few rows, and corrects less.
_PRECISION = 0.5
# A label's own correction is half trusted at this many positives. Fewer would fit the
# noise of rare labels, and more would leave frequent ones uncorrected.
_HALF_TRUST_POSITIVES = 30.0


@dataclass(frozen=True, eq=False)
class PooledCalibrator:
    """``sigmoid(slopes @ (logit, squashed logit, row's log mass) + offsets[label])``.

    A row's mass is the sum of its probabilities. With ``normalize``, each row is then
    scaled to sum to 1.
    """

    slopes: Array
    offsets: Array
    normalize: bool

    def transform(self, proba: Matrix) -> Matrix:
        """Calibrate each row on its own, into float32."""
        values = np.empty(proba.size, dtype=np.float32)
        for _, entries, cells in cell_blocks(proba):
            dtype = cells.values.dtype
            limits = np.array([0, 1, MIN_PROBABILITY, np.finfo(dtype).epsneg], dtype)
            pooled_cells(
                cells.starts,
                cells.labels,
                cells.values,
                limits,
                self.slopes,
                self.offsets,
                self.normalize,
                values[entries],
            )
        if not is_sparse(proba):
            return values.reshape(proba.shape)
        # The result shares the input's pattern, read-only so that no sort can harm it.
        calibrated = copy(proba)
        calibrated.indices = read_only(proba.indices[: len(values)])
        calibrated.data = values
        calibrated.indptr = read_only(proba.indptr)
        return calibrated

    def count_positives(self, proba: Matrix, truth: Csr, weights: Array) -> Array:
        """Return each label's observed and expected positives, in cells above 0."""
        observed = weights @ (values_at(proba, truth) > 0)
        expected = weights @ self.transform(proba)
        return np.array([observed, expected])

    def describe(self) -> str:
        return "a logistic regression pooled over the labels"

    def to_data(self) -> Plain:
        return {"kind": "pooled"} | vars(self)

    @classmethod
    def from_data(cls, data: Field, n_labels: int) -> Self:
        slopes = data["slopes"].array(3).astype(np.float32)
        offsets = data["offsets"].array(n_labels).astype(np.float32)
        return cls(slopes, offsets, data["normalize"].flag())


def fit_pooled(
    proba: RowSource, truth: Csr, weights: Array, normalize: bool, n_jobs: int | None
) -> PooledCalibrator:
    """Fit the shared slopes, then correct the labels that have positives to spare."""
    prior_logits = logit((weights @ truth + 0.5) / (weights.sum() + 1))
    enough_cells = max(_ENOUGH_CELLS, _ENOUGH_CELLS_PER_LABEL * proba.shape[1])
    stride = min(proba.size // enough_cells, truth.nnz // _ENOUGH_POSITIVES) + 1
    blocks = as_streamed(proba, n_jobs)
    sampled = blocks[::stride] if stride > 1 else blocks
    slopes, offsets = _fit_shared(
        sampled, truth[::stride], weights[::stride].copy(), prior_logits
    )
    pooled = PooledCalibrator(
        slopes.astype(np.float32), offsets.astype(np.float32), normalize
    )

    counts = blocks.sum_blocks(pooled.count_positives, truth, weights)
    observed, expected = counts + _HALF_TRUST_POSITIVES
    # Matching odds in place of counts keeps the step right for frequent labels.
    total = (weights.sum() + 2 * _HALF_TRUST_POSITIVES) * (1 + 1e-6)
    offsets += logit(observed / total) - logit(expected / total)
    return replace(pooled, offsets=offsets.astype(np.float32))


def _fit_shared(
    proba: Streamed, truth: Csr, weights: Array, prior_logits: Array
) -> tuple[Array, Array]:
    """Return the slopes, and the offsets that the labels' features give."""
    log_mass = proba.stack_blocks(_log_mass)
    row_bins = _bin(log_mass, log_mass[weights > 0], _MASS_BINS)

    sums, counts = proba.sum_blocks(_sum_logits_by_label, weights)
    # One imaginary cell at the overall mean serves the labels that have none.
    mean_logits = (sums + sums.sum() / (counts.sum() + 1)) / (counts + 1)
    label_features = np.column_stack([prior_logits, mean_logits])
    label_bins = _bin(prior_logits, prior_logits, _PRIOR_BINS) * _MEAN_LOGIT_BINS
    label_bins += _bin(mean_logits, mean_logits, _MEAN_LOGIT_BINS)
    by_label = label_bins, label_features

    def histograms(block: Matrix, block_truth: Csr, *by_row: Array) -> Array:
        of_all = _histogram(block, by_row, by_label)
        of_positives = _histogram(values_at(block, block_truth), by_row, by_label)
        return np.array([of_all, of_positives])

    of_all, of_positives = proba.sum_blocks(
        histograms, truth, row_bins, log_mass, weights
    )
    filled = of_all[:, 0] > 0
    coef = _fit_binomial(
        features=of_all[filled] / of_all[filled, :1],
        hits=of_positives[filled, 0],
        trials=of_all[filled, 0],
    )
    return coef[1:4], coef[0] + label_features @ coef[4:]


def _logits(values: Array) -> tuple[Array, Array]:
    """Return the logits, finite at 0 and 1, and the same squashed.

    Naive Bayes and its like give huge logits, which rank the cells but which no single
    slope fits.
    """
    complement = (1 - values).clip(np.finfo(values.dtype).epsneg, 1)
    odds = values.clip(MIN_PROBABILITY, 1) / complement
    logits = np.log(odds.astype(np.float32, copy=False))
    return logits, logits / (1 + np.abs(logits) / SQUASH)


def _log_mass(proba: Matrix) -> Array:
    """Return the log of each row's total probability."""
    mass = proba @ np.ones(proba.shape[1])
    return np.log(mass.astype(np.float32).clip(0) + MASS_FLOOR)


def _sum_logits_by_label(proba: Matrix, weights: Array) -> Array:
    """Return each label's sum of squashed logits and of weights, in cells above 0."""
    sums, counts = np.zeros((2, proba.shape[1]))
    for block, _, cells in cell_blocks(proba):
        rows, labels = rows_and_labels_of(cells.starts, cells.labels)
        counted = weights[block][rows] * (cells.values > 0)
        _, squashed = _logits(cells.values)
        np.add.at(sums, labels, counted * squashed)
        np.add.at(counts, labels, counted)
    return np.array([sums, counts])


def _histogram(
    proba: Matrix, by_row: tuple[Array, ...], by_label: tuple[Array, Array]
) -> Array:
    """Bin cells whose features are alike, and return each bin's weighted sums of them.

    ``by_row`` holds the rows' bins, log masses and weights. ``by_label`` holds the
    labels' bins and features.
    """
    n_label_bins = _PRIOR_BINS * _MEAN_LOGIT_BINS
    sums = np.zeros((n_label_bins, _MASS_BINS, _LOGIT_BINS, _N_FEATURES))
    for rows, _, cells in cell_blocks(proba):
        add_to_histogram(
            (cells.labels, cells.values > 0, *_logits(cells.values)),
            (cells.starts, *(read_only(values[rows]) for values in by_row)),
            tuple(map(read_only, by_label)),
            sums,
        )
    return sums.reshape(-1, _N_FEATURES)


def _bin(values: Array, span: Array, n_bins: int) -> Array:
    """Return each value's bin, among equal bins that cover the range of ``span``."""
    edges = np.linspace(span.min(), span.max(), n_bins + 1)
    return np.searchsorted(edges[1:-1], values)


def _fit_binomial(features: Array, hits: Array, trials: Array) -> Array:
    """Fit a binomial regression on a constant, the logit and the other features."""
    identity = np.eye(features.shape[1])

    def loss(coef: Array) -> tuple[float, Array]:
        logits = features @ coef
        # The prior is centred on a slope of 1 for the logit, and 0 for the rest.
        change = coef - identity[1]
        value = trials @ np.logaddexp(0, logits) - hits @ logits
        gradient = (trials * expit(logits) - hits) @ features
        return value + _PRECISION * change @ change / 2, gradient + _PRECISION * change

    def hessian(coef: Array) -> Array:
        p = expit(features @ coef)
        return (features.T * (trials * p * (1 - p))) @ features + _PRECISION * identity

    start = identity[0] * logit((hits.sum() + 0.5) / (trials.sum() + 1))
    return minimize(loss, start, jac=True, hess=hessian, method="trust-exact").x
