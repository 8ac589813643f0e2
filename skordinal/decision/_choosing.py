"""The quick way to apply gains where each row gets one of a few classes.

It lays the rules out once, and rounds as the general kernels do.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skordinal._data import Array, Floats, Indices
from skordinal._kernels import Gains, gain_matrices, kernel, read_only
from skordinal.metrics import LABEL, Form

# Past this many classes the general kernels' vectors are faster.
MOST_CLASSES = 8
_FIRST_RULE = np.empty(0, dtype=np.intp)


@dataclass(frozen=True)
class Chooser:
    """Class j gains ``offsets[rule, j] + p @ slopes[rule, j]``."""

    slopes: Array
    offsets: Array

    @classmethod
    def of(cls, form: Form, gains: Floats, dtype: np.dtype[np.generic]) -> Self:
        size = gains.shape[-1]
        # By name, as a Dask worker has a copy of the form.
        if form.name == LABEL.name:
            scaled = Gains(1, gains[:, 0], gains[:, 1], dtype)
            return cls(scaled.a[..., None] * np.eye(size, dtype=dtype), scaled.b)
        slopes = gain_matrices(gains, dtype)[..., :size].swapaxes(1, 2).copy()
        return cls(slopes, np.zeros(slopes.shape[:2], dtype))

    def choose(self, proba: Array, which: Indices | None) -> Indices:
        """Return each row's class under rule ``which``, or else under the first."""
        chosen = np.empty(len(proba), dtype=np.intp)
        rules = _FIRST_RULE if which is None else which
        _choose(read_only(proba), self.slopes, self.offsets, rules, chosen)
        return chosen


@kernel
def _choose(
    proba: Array, slopes: Array, offsets: Array, which: Array, out: Array
) -> None:
    size = proba.shape[1]
    for row in range(len(proba)):
        rule, best, most = which[row] if len(which) else 0, 0, -np.inf
        for j in range(size):
            gain = offsets[rule, j]
            for i in range(size):
                gain += proba[row, i] * slopes[rule, j, i]
            best, most = j if gain > most else best, max(most, gain)
        out[row] = best
