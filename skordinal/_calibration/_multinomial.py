"""Calibration of one class per row: a multinomial regression on the probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from skordinal._calibration._monotone import fit_rising
from skordinal._calibration._multinomial_kernel import (
    HIGH_FLOOR,
    LOW_FLOOR,
    TILE,
    calibrate_rows,
)
from skordinal._calibration._softmax import fit_softmax
from skordinal._data import Array, Field, Matrix, Plain, dense
from skordinal._kernels import read_only
from skordinal._streaming import Source, gathered

# Each class reads every other, so the parameters grow with the square of this.
MAX_CLASSES = 32

# The fit reads at most about this many probabilities, and a block holds this many.
_MAX_CELLS = 2**19


@dataclass(frozen=True, eq=False)
class MultinomialCalibrator:
    """``softmax(shared @ own_features + cross @ all_features + bias)``.

    Classes outside ``seen`` had no row to learn from. They keep the model's own
    probability if ``keeps_unseen``, and in release 0.1.0 they got 0.
    """

    n_classes: int
    seen: Array
    ordinal: bool
    shared: Array
    cross: Array
    bias: Array
    keeps_unseen: bool = True

    def transform(self, proba: Matrix) -> Array:
        """Calibrate each row on its own."""
        calibrated = np.zeros(proba.shape, proba.dtype)
        room, size = (
            np.empty((4 * len(self.seen) + 1, TILE)),
            _MAX_CELLS // proba.shape[1],
        )
        for first in range(0, proba.shape[0], size):
            rows = slice(first, first + size)
            block = read_only(np.ascontiguousarray(dense(proba[rows])))
            calibrate_rows(block, self.seen, self._weights, room, calibrated[rows])
        if self.keeps_unseen and len(self.seen) < proba.shape[1]:
            unseen = np.setdiff1d(np.arange(proba.shape[1]), self.seen)
            own = dense(proba[:, unseen]).clip(0, 1)
            total = own.sum(axis=1, keepdims=True)
            calibrated *= (1 - total).clip(0)
            calibrated[:, unseen] = own / total.clip(1)
        return calibrated

    @cached_property
    def _weights(self) -> Array:
        """Gather the shared and the own slopes as the kernel reads them."""
        size = len(self.seen)
        by_root, by_log = self.cross.reshape(2, size, size)
        by_p = np.zeros((size, size))
        if self.ordinal:
            by_p = np.tensordot(
                self.shared[2:], _closeness(self.n_classes, self.seen), 1
            )
        by_low = by_log / 16 + self.shared[0] * np.eye(size)
        by_high = np.full(size, self.shared[1])
        return np.vstack([by_p, by_root, by_low, by_high, self.bias]).T.copy()

    def describe(self) -> str:
        return "a multinomial regression"

    def to_data(self) -> Plain:
        stored = "seen", "ordinal", "shared", "cross", "bias", "keeps_unseen"
        return {"kind": "multinomial"} | {name: getattr(self, name) for name in stored}

    @classmethod
    def from_data(cls, data: Field, n_classes: int) -> Self:
        seen, ordinal = data["seen"].array(None), data["ordinal"].flag()
        is_subset = np.array_equal(seen, np.intersect1d(seen, np.arange(n_classes)))
        data["seen"].require(is_subset and len(seen), "be rising positions of classes")
        return cls(
            n_classes,
            seen.astype(np.intp),
            ordinal,
            data["shared"].array(2 + 2 * ordinal),
            data["cross"].array(2 * len(seen), len(seen)),
            data["bias"].array(len(seen)),
            data["keeps_unseen"].flag(),
        )


def fit_multinomial(
    proba: Source, codes: Array, weights: Array, ordinal: bool
) -> MultinomialCalibrator:
    """Fit on rows whose weights are all positive."""
    seen, codes = np.unique(codes, return_inverse=True)
    rows, weights, dilution = _thinned(codes, weights, _MAX_CELLS // len(seen) ** 2)
    part = gathered(proba[rows])
    if len(seen) == proba.shape[1] == 2:
        return _fit_binary(part, codes[rows], weights)
    own, every = _features(part, seen, ordinal)
    own_mean, every_mean = (weights / weights.sum() @ part for part in (own, every))
    shared, by_class = fit_softmax(
        np.ascontiguousarray((own - own_mean[:, None]).swapaxes(1, 2)),
        np.ascontiguousarray((every - every_mean).T),
        codes[rows],
        weights,
        dilution,
    )
    cross = np.ascontiguousarray(by_class[:, 1:].T)
    bias = by_class[:, 0] - shared @ own_mean - every_mean @ cross
    return MultinomialCalibrator(proba.shape[1], seen, ordinal, shared, cross, bias)


def _fit_binary(proba: Matrix, codes: Array, weights: Array) -> MultinomialCalibrator:
    """Give every feature the sign that keeps the result rising with the output."""
    seen, signs = np.arange(2), np.array([-1, 1, -1, 1])
    own, every = _features(proba, seen, ordinal=False)
    features = np.hstack([(own[..., 1] - own[..., 0]).T, every * signs])
    slopes, bias = fit_rising(features, codes == 1, weights)
    cross = np.column_stack([np.zeros(4), slopes[2:] * signs])
    return MultinomialCalibrator(2, seen, False, slopes[:2], cross, np.array([0, bias]))


def _features(proba: Matrix, seen: Array, ordinal: bool) -> tuple[Array, Array]:
    """Return what a class reads with shared slopes, and with slopes of its own."""
    p = np.ascontiguousarray(dense(proba)[:, seen], dtype=np.float64).clip(0, 1)
    log_p = np.log(p + LOW_FLOOR)
    own = [log_p, np.log(p + HIGH_FLOOR)]
    if ordinal:
        own.extend(p @ _closeness(proba.shape[1], seen))
    return np.array(own), np.hstack([np.sqrt(p), log_p / 16])


def _closeness(n_classes: int, seen: Array) -> Array:
    """Return the matrices that give a row's expected rank and distance, by class."""
    rank = np.linspace(-2, 2, n_classes)[seen]
    return np.array([np.outer(rank, rank), 2 * np.abs(rank[:, None] - rank)])


def _thinned(
    codes: Array, weights: Array, per_class: int
) -> tuple[Array, Array, float]:
    """Take evenly spaced rows of each large class, weighted to stand for all of it.

    Returns the rows, their weights, and how many rows a typical one stands for.
    """
    picks, shares, dilution = [], [], 0.0
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        share = weights[rows]
        dilution += max(len(rows) / per_class, 1) * share.sum() / weights.sum()
        if len(rows) > per_class:
            reach = np.cumsum(share)
            share = np.full(per_class, reach[-1] / per_class)
            rows = rows[np.searchsorted(reach, np.cumsum(share) - share / 2)]
        picks.append(rows)
        shares.append(share)
    return np.concatenate(picks), np.concatenate(shares), dilution
