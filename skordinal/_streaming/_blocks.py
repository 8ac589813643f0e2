"""Applying a rule to one block of rows, and counting its decisions there.

`DenseBlock` and `SparseBlock` take per-label rules, as `Gains`. `ClassBlock` takes
matrix rules, as `gain_matrices` returns them. Either may hold several rules: row i then
gets rule ``which[i]``, and every row gets the first if ``which`` is `FIRST_RULE`.

A block trusts its probabilities. The public function that got them calls ``check``.
"""

from typing import Protocol, TypeVar

import numpy as np

from skordinal._data._containers import dense, float_dtype, is_sparse, to_host
from skordinal._data._types import Array, Csr, Held, Mask, Matrix
from skordinal._data._validation import as_indicator, as_mask
from skordinal._kernels import _count, _select
from skordinal._kernels._cells import Selection
from skordinal._kernels._gains import FIRST_RULE, Gains, aligned, padded
from skordinal._kernels._jit import read_only
from skordinal._kernels._simd import LANES
from skordinal._streaming._probabilities import (
    as_floats,
    check_probabilities,
    kernel_indices,
    without_repeats,
)

# `select_few` keeps each row's best labels in registers, which hold no more than this.
_MAX_FEW_BUDGET = 8
# It takes k steps for each label. Past this many in a row, `select_dense` is faster.
_MAX_FEW_STEPS = 2048
# Kernels read this empty array as a weight of 1 for every row.
_UNWEIGHTED = read_only(np.empty(0))

# A stack of rules as a block reads it.
Rules_contra = TypeVar("Rules_contra", contravariant=True)


class DecidingBlock(Protocol[Rules_contra]):
    """Rows of probabilities in memory, to which rules can be applied."""

    def select(self, rules: Rules_contra, which: Array, /) -> Selection:
        """Return the labels that each row gets, in no particular order."""

    def rank(self, rules: Rules_contra, which: Array, n_labels: int, /) -> Array:
        """Return each row's best labels, best first."""


class CountingBlock(Protocol):
    """Rows of probabilities on which decisions can be counted against true labels."""

    def check(self) -> None:
        """Raise unless every value is a probability."""

    def label(self, truth: Held, weights: Array | None, /) -> None:
        """Keep the true labels and the rows' weights."""

    def positives(self, expected: bool, /) -> Array:
        """Return each label's observed and, if asked, expected positives."""

    def count(self, rules: Gains | Array, expected: bool, /) -> Array:
        """Count the first rule's decisions against the true labels."""


class _ReadAsDense:
    """A view of rows that the kernels read as dense floats."""

    def __init__(self, proba: Matrix) -> None:
        self._proba = proba
        self.shape = proba.shape

    def check(self) -> None:
        """Raise unless every value is a probability."""
        check_probabilities(self.values, "y_proba")

    @property
    def values(self) -> Array:
        """The rows as dense floats, converted each time so that no copy is held."""
        return as_floats(dense(self._proba), float_dtype(self._proba), "y_proba")

    def __sizeof__(self) -> int:
        """Return the size of the rows, from which Dask knows when to spill them."""
        return int(self._proba.size * self._proba.dtype.itemsize)


class DenseBlock(_ReadAsDense):
    """A view of dense rows, under per-label rules."""

    def label(self, truth: Held, weights: Array | None) -> None:
        """Keep the true labels as bits, and the rows' weights."""
        self._bits = np.packbits(_as_mask(to_host(truth, "y_true")), bitorder="little")
        self._weights = _kernel_weights(weights)

    def positives(self, expected: bool) -> Array:
        """Return each label's observed and, if asked, expected positives."""
        ones = np.unpackbits(self._bits, count=self._proba.size, bitorder="little")
        sums = np.zeros((2 if expected else 1, self.shape[1]))
        _count.sum_rows_by_class(
            _count.ONE_CLASS, ones.reshape(self.shape), self._weights, sums
        )
        if expected:
            _count.sum_rows_by_class(
                _count.ONE_CLASS, self.values, self._weights, sums[1:]
            )
        return sums

    def count(self, gains: Gains | Array, expected: bool) -> Array:
        """Return each label's decisions, hits and, if asked, expected hits."""
        assert isinstance(gains, Gains)
        selection = self.select(gains, FIRST_RULE)
        outcomes = np.zeros((self.shape[1], 2))
        _count.count_against_bits(*selection, self._bits, self._weights, outcomes)
        counts = np.zeros((3 if expected else 2, self.shape[1]))
        counts[0] = outcomes[:, 0] + outcomes[:, 1]
        counts[1] = outcomes[:, 1]
        if expected:
            _count.count_against_dense(
                *selection, self.values, self._weights, counts[2]
            )
        return counts

    def select(self, gains: Gains, which: Array, check: bool = False) -> Selection:
        """Return the labels that each row gets, in no particular order.

        With ``check``, raise unless every value is a probability.
        """
        n_rows, n_labels = self.shape
        selection = Selection.empty(n_rows, n_rows * gains.most)
        is_few = gains.k != 0 and gains.most <= min(
            _MAX_FEW_BUDGET, _MAX_FEW_STEPS // n_labels
        )
        n_vectors = LANES + _MAX_FEW_BUDGET if is_few else padded(n_labels) // LANES + 1
        values = self.values.reshape(-1)
        a, b = gains.padded
        scratch = aligned(n_vectors * LANES, a.dtype)
        labels = aligned(n_vectors * LANES, np.int32)
        shared = a, b, gains.cut, which, scratch, labels, *selection
        if is_few:
            if check:
                self.check()
            levels = (0,) * gains.most
            _select.select_few(values, n_labels, gains.fewest, levels, *shared)
        else:
            is_valid = _select.select_dense(
                values, n_labels, gains.fewest, gains.most, *shared
            )
            if check and not is_valid:
                self.check()
        return selection

    def rank(self, gains: Gains, which: Array, n_labels: int) -> Array:
        """Return each row's best labels, best first."""
        labels = self.select(gains.top(n_labels), which).chosen.reshape(-1, n_labels)
        rules = which[:, None] if len(which) else 0
        proba = np.take_along_axis(self.values, labels, axis=1)
        chosen_gains = proba * gains.a[rules, labels] + gains.b[rules, labels]
        return _sort_by_gain(labels, chosen_gains)

    def decide_into(
        self, gains: Gains, which: Array, out: Array, check: bool = False
    ) -> None:
        """Set the chosen cells of ``out``, which holds zeros."""
        mark(self.select(gains, which, check), out)


class SparseBlock:
    """A view of CSR rows, under per-label rules. Columns may come in any order."""

    def __init__(self, proba: Csr) -> None:
        proba = without_repeats(proba)
        self.shape = proba.shape
        indptr = proba.indptr.astype(np.int64)
        stored = slice(indptr[-1])
        data = as_floats(proba.data[stored], float_dtype(proba), "y_proba")
        self._csr = indptr, kernel_indices(proba.indices[stored]), data
        self._longest_row = int(np.diff(indptr).max())

    def check(self) -> None:
        """Raise unless every value is a probability."""
        check_probabilities(self._csr[2], "y_proba")

    def label(self, truth: Held, weights: Array | None) -> None:
        """Keep the true labels as CSR, and the rows' weights."""
        ones = as_indicator(to_host(truth, "y_true"), "y_true")
        self._truth = ones.indptr, ones.indices, ones.data
        self._weights = _kernel_weights(weights)
        self._total = self.shape[0] if weights is None else weights.sum()

    def positives(self, expected: bool) -> Array:
        """Return each label's observed and, if asked, expected positives."""
        positives = np.zeros((2 if expected else 1, self.shape[1]))
        _count.sum_sparse_rows(*self._truth, self._weights, positives[0])
        if expected:
            _count.sum_sparse_rows(*self._csr, self._weights, positives[1])
        return positives

    def count(self, gains: Gains | Array, expected: bool) -> Array:
        """Return each label's decisions, hits and, if asked, expected hits."""
        assert isinstance(gains, Gains)
        if not self._can_use_flips(gains):
            return self._count(self.select(gains, FIRST_RULE), expected)
        flips = Selection.empty(self.shape[0], len(self._csr[1]) + 1)
        _select.select_flips(*self._csr, gains.interleaved[0], gains.cut[0], *flips)
        counts = self._count(flips, expected)
        if gains.n_defaults:
            # A label that is chosen by default is chosen wherever it does not flip.
            totals = np.full((1, self.shape[1]), self._total)
            everything = np.vstack([totals, self.positives(expected)])
            counts = np.where(gains.by_default[0], everything - counts, counts)
        if gains.fewest:
            # A row also gets those of its best labels that fall short of the cut.
            best, values = self._best(gains, FIRST_RULE, gains.fewest)
            counts += self._count(best.where(values < gains.cut[0]), expected)
        return counts

    def select(
        self, gains: Gains, which: Array, values: Array | None = None
    ) -> Selection:
        """Return each row's labels, and write their gains to ``values`` if given."""
        n_rows, n_labels = self.shape
        n_candidates = len(self._csr[1]) + n_rows * gains.most_unstored
        selection = Selection.empty(n_rows, min(n_rows * gains.most, n_candidates))
        scratch_size = self._longest_row + gains.most_unstored + LANES
        _select.select_sparse(
            *self._csr,
            gains.fewest,
            gains.most,
            gains.most_unstored,
            gains.interleaved,
            gains.cut,
            gains.by_offset(self._longest_row),
            which,
            np.full(n_labels, -1, np.int32),
            aligned(scratch_size, gains.a.dtype),
            np.empty(scratch_size, np.int32),
            *selection,
            np.empty(0, gains.a.dtype) if values is None else values,
        )
        return selection

    def rank(self, gains: Gains, which: Array, n_labels: int) -> Array:
        """Return each row's best labels, best first."""
        best, values = self._best(gains, which, n_labels)
        shape = self.shape[0], n_labels
        return _sort_by_gain(best.chosen.reshape(shape), values.reshape(shape))

    def _can_use_flips(self, gains: Gains) -> bool:
        """Return whether to count only flips: where a row differs from an empty row.

        That list is short even if an empty row gets many labels. It cannot respect an
        upper limit on a row's labels, so it is used only where none can be reached.
        """
        if gains.fewest == gains.most:
            return False
        is_capped = gains.most < min(
            self._longest_row + gains.n_defaults, self.shape[1]
        )
        return not is_capped and gains.n_defaults >= gains.fewest

    def _best(self, gains: Gains, which: Array, k: int) -> tuple[Selection, Array]:
        """Return each row's k best labels, and their gains."""
        values = np.empty(self.shape[0] * k, gains.a.dtype)
        return self.select(gains.top(k), which, values), values

    def _count(self, selection: Selection, expected: bool) -> Array:
        counts = self._count_against(self._truth, selection)
        if expected:
            expected_hits = self._count_against(self._csr, selection)[1]
            counts = np.vstack([counts, expected_hits])
        return counts

    def _count_against(
        self, csr: tuple[Array, Array, Array], selection: Selection
    ) -> Array:
        """Return each label's decisions, and the sum of the CSR values under them."""
        counts = np.zeros((2, self.shape[1]))
        lookup = np.zeros(self.shape[1], dtype=csr[2].dtype)
        _count.count_against_sparse(*selection, *csr, self._weights, lookup, counts)
        return counts

    def __sizeof__(self) -> int:
        """Return the size of the rows, from which Dask knows when to spill them."""
        return sum(part.nbytes for part in self._csr)


class ClassBlock(_ReadAsDense):
    """Dense or CSR rows, under matrix rules that give each row one decision."""

    def label(self, codes: Array, weights: Array | None) -> None:
        """Keep the true classes, and the rows' weights."""
        self._codes = codes
        self._weights = weights

    def positives(self, expected: bool) -> Array:
        """Return the observed weight of each class."""
        sums = np.bincount(self._codes, self._weights, self.shape[1])
        return sums[None].astype(float)

    def count(self, matrices: Gains | Array, expected: bool) -> Array:
        """Return the observed and, if asked, the expected confusion matrix."""
        assert not isinstance(matrices, Gains)
        chosen = self.select(matrices, FIRST_RULE).chosen
        size = self.shape[1]
        counts = np.zeros((2 if expected else 1, size, size))
        cells = self._codes * np.intp(size) + chosen
        counts[0] = np.bincount(cells, self._weights, size**2).reshape(size, size)
        if expected:
            weights = _kernel_weights(self._weights)
            _count.sum_rows_by_class(chosen, self.values, weights, counts[1])
            counts[1] = counts[1].T
        return counts

    def select(
        self, matrices: Array, which: Array, gains: Array | None = None
    ) -> Selection:
        """Return each row's decision, and write its gains to ``gains`` if given."""
        n_rows = self.shape[0]
        if gains is None:
            gains = np.empty((LANES, matrices.shape[2]), matrices.dtype)
        chosen = np.empty(n_rows, np.int32)
        _select.select_class(self.values, matrices, which, gains, chosen)
        return Selection(np.arange(n_rows + 1), chosen)

    def rank(self, matrices: Array, which: Array, n_labels: int) -> Array:
        """Return each row's best decisions, best first."""
        gains = np.full((self.shape[0], matrices.shape[2]), np.nan, matrices.dtype)
        self.select(matrices, which, gains)
        return np.argsort(-gains, axis=1, kind="stable")[:, :n_labels].copy()


def host_block(proba: Matrix) -> DenseBlock | SparseBlock:
    """Return a block for per-label rules."""
    return SparseBlock(proba) if is_sparse(proba) else DenseBlock(proba)


def mark(selection: Selection, out: Array) -> None:
    """Set the chosen cells of ``out``, which holds zeros."""
    if _numba_reads(out):
        _count.mark_chosen(*selection, out)
    else:
        _count.mark_chosen_in_numpy(*selection, out)


def _kernel_weights(weights: Array | None) -> Array:
    """Return weights, or their absence, as the kernels take them."""
    return _UNWEIGHTED if weights is None else read_only(weights)


def _sort_by_gain(labels: Array, gains: Array) -> Array:
    """Sort each row's labels by falling gain, ties going to the lower index."""
    return np.take_along_axis(labels, np.lexsort((labels, -gains)), axis=1)


def _numba_reads(values: Matrix) -> bool:
    """Return whether this is a dense array in a dtype that numba knows."""
    dtype = values.dtype
    return not is_sparse(values) and dtype.isnative and dtype.char in "bBhHiIlLqQfd"


def _as_mask(truth: Matrix) -> Mask:
    """Do what `as_mask` does, in one pass if the labels are the numbers 0 and 1."""
    if _numba_reads(truth):
        mask = np.empty(truth.shape, dtype=bool)
        if _count.mark_ones(read_only(truth.ravel()), mask.reshape(-1)):
            return mask
    return as_mask(truth, "y_true")
