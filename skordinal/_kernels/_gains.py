"""Rules in the layouts that the kernels read."""

from copy import copy
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from skordinal._data._types import Array
from skordinal._data._validation import Budget, budget_range
from skordinal._kernels._simd import LANES

# The value of ``which`` that gives every row the first rule.
FIRST_RULE = np.empty(0, dtype=np.intp)
_CACHE_LINE_BYTES = 64


def padded(size: int) -> int:
    """Round a size up to a whole number of vectors."""
    return -(-size // LANES) * LANES


def aligned(size: int, dtype: DTypeLike) -> Array:
    """Return zeros that start on a cache line, so that no vector straddles two."""
    room = np.zeros(size + LANES, dtype)
    start = (-room.ctypes.data % _CACHE_LINE_BYTES) // room.itemsize
    return room[start : start + size]


def pad(values: Array, fill: float) -> Array:
    """Pad the last axis to whole vectors."""
    size = values.shape[-1]
    out = aligned(values.size // size * padded(size), values.dtype)
    out = out.reshape(*values.shape[:-1], -1)
    out[..., :size] = values
    out[..., size:] = fill
    return out


def _rescaled(values: Array, peaks: Array, dtype: DTypeLike) -> Array:
    """Cast, after an exact scaling by powers of 2 that keeps float32 in range."""
    return np.ldexp(values, -np.frexp(peaks)[1]).astype(dtype)


class Gains:
    """Per-label rules ``a * p + b``, one per row of ``a``, in the dtype of ``p``.

    A row gets the labels whose gain reaches its rule's ``cut``, but at least its
    ``fewest`` best and at most its ``most`` best.
    """

    def __init__(self, k: Budget, a: Array, b: Array, dtype: DTypeLike) -> None:
        self.k = k
        self.fewest, self.most = budget_range(k, a.shape[1])
        # An offset shared by all labels changes no ranking, but in float32 it would
        # round small probabilities into ties. So it moves into the cut.
        is_shared = (b == b[:, :1]).all(axis=1, keepdims=True) & (k != 0)
        is_fixed = self.fewest == self.most
        if is_fixed:
            b = np.where(is_shared, 0, b)
        peaks = np.maximum(np.abs(a), np.abs(b)).max(axis=1, keepdims=True)
        self.a = _rescaled(a, peaks, dtype)
        self.b = _rescaled(b, peaks, dtype)
        shared = np.where(is_shared, self.b[:, :1], 0)
        self.b -= shared
        # A gain must exceed 0, and the kernels test ``>=``, so the cut is one step up.
        with np.errstate(under="ignore"):
            self.cut = np.nextafter(-shared[:, 0], np.full_like(shared[:, 0], 2))
        if is_fixed:
            self.cut[:] = -np.inf
        self._by_offset = np.empty((len(a), 0), dtype=np.int32)

    def top(self, k: int) -> "Gains":
        """Return the rules that choose the k best of the very same gains."""
        other = copy(self)
        other.k = other.fewest = other.most = k
        other.cut = np.full_like(self.cut, -np.inf)
        return other

    @cached_property
    def by_default(self) -> Array:
        """Whether each label reaches the cut with a probability of 0."""
        return self.b >= self.cut[:, None]

    @cached_property
    def n_defaults(self) -> int:
        """The largest number of labels that a rule gives to a row of zeros."""
        return int(np.count_nonzero(self.by_default, axis=1).max())

    @property
    def most_unstored(self) -> int:
        """How many labels with a probability of 0 a row can get."""
        if self.fewest == self.most:
            return self.most
        return min(max(self.n_defaults, self.fewest), self.most)

    @cached_property
    def padded(self) -> tuple[Array, Array]:
        """``a`` and ``b``, with padding that is never chosen."""
        return pad(self.a, 0), pad(self.b, -np.inf)

    @cached_property
    def interleaved(self) -> Array:
        """Each label's a and b side by side, so that one cache line holds both."""
        return np.stack([self.a, self.b], axis=-1).reshape(len(self.a), -1)

    def by_offset(self, longest_row: int) -> Array:
        """List each rule's labels by falling b.

        The lists are long enough to hold `most_unstored` labels that a row lacks.
        """
        size = min(longest_row + max(self.most_unstored, 1), self.b.shape[1])
        # Another thread may replace the attribute by a shorter list at any time.
        order = self._by_offset
        if order.shape[1] < size:
            order = np.array([_largest_indices(b, size) for b in self.b])
            self._by_offset = order
        return order


def gain_matrices(matrices: Array, dtype: DTypeLike) -> Array:
    """Return a stack of matrix rules, scaled, cast and padded for the kernels.

    The padding is NaN, which is never the largest gain and sorts last.
    """
    peaks = np.abs(matrices).max(axis=(1, 2), keepdims=True)
    return pad(_rescaled(matrices, peaks, dtype), np.nan)


def _largest_indices(values: Array, size: int) -> Array:
    """Return the indices of the largest values, ties going to the lower index."""
    last = np.partition(values, -size)[-size]
    above = np.flatnonzero(values > last)
    tied = np.flatnonzero(values == last)
    above = above[np.argsort(-values[above], kind="stable")]
    return np.concatenate([above, tied[: size - len(above)]]).astype(np.int32)
