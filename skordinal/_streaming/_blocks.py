"""What all blocks of rows share. A block applies rules and counts their decisions."""

from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import scipy.sparse as sp

from skordinal._data import Array, Csr, Held
from skordinal._kernels import read_only

# Rules as a kind of block reads them: `Gains`, or the result of `gain_matrices`.
Rules = TypeVar("Rules", contravariant=True)

_UNWEIGHTED = read_only(np.empty(0))


class Block(Protocol[Rules]):
    """Some rows of probabilities, which it trusts until `check` is called."""

    def check(self) -> None:
        """Raise unless every value is a probability."""

    def label(self, truth: Held, weights: Array | None, expected: bool, /) -> Array:
        """Keep the rows' labels; return observed and, if asked, expected positives."""

    def count(self, rules: Rules, expected: bool, /) -> Array:
        """Count the first rule's decisions against those labels."""


class Selection(NamedTuple):
    """Row i chose the labels ``chosen[ends[i] : ends[i + 1]]``."""

    ends: Array
    chosen: Array

    @classmethod
    def empty(cls, n_rows: int, capacity: int) -> "Selection":
        ends = np.empty(n_rows + 1, np.int64)
        ends[0] = 0
        return cls(ends, np.empty(capacity, np.int32))

    def where(self, kept: Array) -> "Selection":
        """Keep the choices under a mask."""
        before = np.concatenate([[0], np.cumsum(kept)])
        return Selection(before[self.ends], self.chosen[: len(kept)][kept])

    def to_csr(self, n_labels: int) -> Csr:
        size = self.ends[-1]
        parts = np.ones(size, dtype=bool), self.chosen[:size].copy(), self.ends
        matrix = sp.csr_array(parts, shape=(len(self.ends) - 1, n_labels))
        matrix.sort_indices()
        return matrix


def kernel_weights(weights: Array | None) -> Array:
    """Return weights as the kernels take them, where none means 1 for each row."""
    return _UNWEIGHTED if weights is None else read_only(weights)


def by_gain(labels: Array, gains: Array) -> Array:
    """Sort each row's labels by falling gain, ties going to the lower index."""
    return np.take_along_axis(labels, np.lexsort((labels, -gains)), axis=1)
