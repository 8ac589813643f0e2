"""A block of rows under matrix rules."""

import numpy as np

from skordinal._data import Array, Matrix, dense, float_dtype
from skordinal._kernels import FIRST_RULE, _count, _select, pad
from skordinal._streaming._blocks import kernel_weights
from skordinal._streaming._probabilities import (
    as_floats,
    check_probabilities,
)


class ClassBlock:
    """Rows under matrix rules. Sparse ones are made dense for the length of a pass."""

    def __init__(self, proba: Matrix, rows: slice) -> None:
        self._proba = proba[rows]

    def check(self) -> None:
        """Raise unless every value is a probability."""
        check_probabilities(self.values, "y_proba")

    @property
    def values(self) -> Array:
        return as_floats(dense(self._proba), float_dtype(self._proba), "y_proba")

    def label(self, codes: Array, weights: Array | None, expected: bool) -> Array:
        """Keep the classes; return each one's observed weight."""
        self._codes = codes
        self._weights = kernel_weights(weights)
        return np.bincount(codes, weights, self._proba.shape[1])[None].astype(float)

    def count(self, matrices: Array, expected: bool) -> Array:
        """Return the observed and, if asked, the expected confusion matrix."""
        chosen = self.decide(matrices, FIRST_RULE)
        size = self._proba.shape[1]
        counts = np.zeros((1 + expected, size, size))
        _count.count_classes(self._codes, chosen, self._weights, counts[0])
        if expected:
            _count.sum_rows_by_class(chosen, self.values, self._weights, counts[1])
            counts[1] = counts[1].T
        return counts

    def decide(self, matrices: Array, which: Array) -> Array:
        return self._select(matrices, which, np.empty(0, matrices.dtype))

    def rank(self, matrices: Array, which: Array, n_labels: int) -> Array:
        """Return each row's best classes, best first."""
        gains = np.empty(self._proba.shape, matrices.dtype)
        self._select(matrices, which, gains.reshape(-1))
        return np.argsort(-gains, axis=1, kind="stable")[:, :n_labels].copy()

    def _select(self, matrices: Array, which: Array, every_gain: Array) -> Array:
        values = self.values
        scratch = pad(np.zeros((5, values.shape[1]), values.dtype), -np.inf)
        chosen = np.empty(len(values), np.int32)
        _select.select_class(values, matrices, which, scratch, chosen, every_gain)
        return chosen

    def __sizeof__(self) -> int:
        """Let Dask see when to spill it."""
        return int(self._proba.size * self._proba.dtype.itemsize)
