"""Whether float32's rounding explains a difference between a graph and Python."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skordinal._data._containers import row_slices, take
from skordinal._data._types import Array, Data, Floats, Mask
from skordinal.export._sample import float_columns, with_floats

_EPSILON = float(np.finfo(np.float32).eps)
# Rounding moves an input by up to this share of its size: a few operations' worth.
_INPUT_ROUNDING = 4 * _EPSILON
# It moves a result, which may be a sum over hundreds of trees, by up to this share.
RESULT_ROUNDING = 256 * _EPSILON
# A row is moved in this many random directions. More would find a row that lies on more
# splits at once, and take longer.
N_NUDGES = 128
# Results are compared in blocks of this many cells, as a text step's are very wide.
_BLOCK_CELLS = 2**20


class Disagreement(ValueError):
    """A graph, or a step of it, runs but gives other results than Python.

    ``has_coarse_splits`` says that the step at fault splits on numbers that have more
    digits than float32.
    """

    def __init__(self, message: str, has_coarse_splits: bool = False) -> None:
        super().__init__(message)
        self.has_coarse_splits = has_coarse_splits


@dataclass(frozen=True, eq=False)
class Reference:
    """What a step gives in Python: ``function`` of ``sample`` is ``expected``.

    Features each have a unit of their own, while a model's outputs share one.
    """

    function: Callable[[Data], Array]
    sample: Data
    expected: Array
    kind: Literal["features", "outputs"]

    def differs(self, found: Array, tolerance: float) -> Mask:
        """Return whether each row has a value that misses by over this share."""
        n_rows, width = self.expected.shape
        agrees = [
            self._is_among(found[rows], self.expected[None, rows], tolerance)
            for rows in row_slices(n_rows, _BLOCK_CELLS // max(width, 1))
        ]
        return ~np.concatenate(agrees)

    def is_rounding(
        self, row: int, found: Array, tolerance: float, served: Array | None = None
    ) -> bool:
        """Return whether rounding of one row's inputs can make it give ``found``.

        It can near a split, or where terms cancel. ``served`` is the row as the graph's
        earlier steps gave it, which may have rounded it already.
        """
        copies = take(self.sample, np.full(N_NUDGES, row))
        columns, values = float_columns(copies)
        if served is not None:
            values[:] = served[columns]
        try:
            results = self.function(with_floats(copies, nudged(values)))
        except ValueError:
            # An encoder refuses numbers that are not exactly its categories.
            return False
        results = np.vstack([results, self.expected[row]])
        return bool(self._is_among(found, results, tolerance))

    def _is_among(self, found: Array, results: Array, tolerance: float) -> Mask:
        """Return whether rows lie within the range of some results for them.

        The results are stacked along the first axis, and the last is the expected one.
        """
        if results.dtype.kind != "f":
            return np.asarray((results == found).all(axis=-1).any(axis=0))
        sizes = np.maximum(_finite_sizes(results[-1]), self._typical_sizes)
        # A column that should be all 0 has no size, but may hold float64's rounding.
        slack = tolerance * sizes + _EPSILON**2
        is_above = found >= results.min(axis=0) - slack
        is_below = found <= results.max(axis=0) + slack
        are_missing = np.isnan(found) & np.isnan(results[-1])
        return np.asarray((is_above & is_below | are_missing).all(axis=-1))

    @cached_property
    def _typical_sizes(self) -> Floats:
        """The size on which each column's values near 0 are judged."""
        means = _finite_sizes(self.expected).mean(axis=0)
        return means if self.kind == "features" else means.max(keepdims=True)


def nudged(values: Floats) -> Floats:
    """Move each value up or down at random, by float32's rounding."""
    signs = np.random.default_rng(0).choice([-1, 1], values.shape)
    return values + signs * _INPUT_ROUNDING * _finite_sizes(values)


def _finite_sizes(values: Floats) -> Floats:
    return np.abs(values, out=np.zeros_like(values), where=np.isfinite(values))
