"""A block of dense rows under per-label rules."""

from collections.abc import Callable

import numpy as np

from skordinal._data import (
    Array,
    Csr,
    Held,
    Mask,
    Matrix,
    as_indicator,
    as_mask,
    float_dtype,
    is_sparse,
    to_host,
)
from skordinal._kernels import (
    FIRST_RULE,
    LANES,
    Gains,
    _count,
    _select,
    aligned,
    padded,
    read_only,
)
from skordinal._streaming._blocks import Selection, by_gain, kernel_weights
from skordinal._streaming._probabilities import (
    as_floats,
    check_probabilities,
)

# The largest budget whose top lists fit in registers.
_FEW = 8
# Those lists cost k steps for each label. Past this many, finding a floor is faster.
_FEW_STEPS = 2048
# With no more labels than this, neighbouring rows often choose the same one.
_NARROW = 128
_ONE_CLASS = np.empty(0, dtype=np.int32)


class DenseBlock:
    """A view of dense rows. Any conversion is redone each pass, so none is held."""

    def __init__(self, proba: Array, rows: slice) -> None:
        self._proba = proba[rows]
        self.shape = self._proba.shape

    def check(self) -> None:
        """Raise unless every value is a probability."""
        check_probabilities(self.values, "y_proba")

    @property
    def values(self) -> Array:
        return as_floats(self._proba, float_dtype(self._proba), "y_proba")

    def label(self, truth: Held, weights: Array | None, expected: bool) -> Array:
        """Keep the labels as bits; return observed and maybe expected positives."""
        truth, self._weights = to_host(truth, "y_true"), kernel_weights(weights)
        positives = np.zeros((1 + expected, self.shape[1]))
        pack = self._pack_sparse if is_sparse(truth) else self._pack_dense
        self._bits = pack(truth, positives)
        if expected:
            _count.sum_rows_by_class(
                _ONE_CLASS, self.values, self._weights, positives[1:]
            )
        return positives

    def _pack_dense(self, truth: Array, positives: Array) -> Array:
        mask = read_only(_as_mask(truth))
        if len(self._weights):
            _count.sum_rows_by_class(_ONE_CLASS, mask, self._weights, positives)
        else:
            # Several short rows at a time fill the processor's vectors.
            sums = np.zeros((1 + 1024 // self.shape[1], self.shape[1]), np.int32)
            _count.fold_into(mask.reshape(-1), sums.reshape(-1))
            positives[0] = sums.sum(axis=0)
        return np.packbits(mask, bitorder="little")

    def _pack_sparse(self, truth: Csr, positives: Array) -> Array:
        ones, (n_rows, n_labels) = as_indicator(truth, "y_true"), self.shape
        cells, bits = (
            (ones.indptr, ones.indices),
            np.zeros(-(-n_rows * n_labels // 8), np.uint8),
        )
        _count.sum_sparse_rows(*cells, ones.data, self._weights, positives[0])
        _count.set_bits(*cells, n_labels, bits)
        return bits

    def count(self, gains: Gains, expected: bool) -> Array:
        """Return each label's decisions, hits and, if asked, expected hits."""
        selection = self.select(gains, FIRST_RULE)
        counts = np.zeros((2 + expected, self.shape[1]))
        tallies = np.zeros((8 if self.shape[1] <= _NARROW else 1, self.shape[1], 2))
        _count.count_against_bits(
            *selection, self._bits, self._weights, tallies, counts
        )
        if expected:
            _count.count_against_dense(
                *selection, self.values, self._weights, counts[2]
            )
        return counts

    def select(self, gains: Gains, which: Array) -> Selection:
        n_rows, n_labels = self.shape
        selection = Selection.empty(n_rows, n_rows * gains.most)
        select: Callable[..., None] = _select.select_dense
        size = padded(n_labels) + LANES
        most: int | tuple[int, ...] = gains.most
        if gains.k != 0 and gains.most <= min(_FEW, _FEW_STEPS // n_labels):
            select, size = _select.select_few, (LANES + _FEW) * LANES
            most = (0,) * gains.most
        select(
            self.values.reshape(-1),
            n_labels,
            gains.fewest,
            most,
            *gains.padded,
            gains.cut,
            which,
            aligned(size, gains.a.dtype),
            aligned(size, np.int32),
            *selection,
        )
        return selection

    def decide(self, gains: Gains, which: Array) -> Csr:
        return self.select(gains, which).to_csr(self.shape[1])

    def rank(self, gains: Gains, which: Array) -> Array:
        """Return the labels that a fixed budget chooses, best first."""
        labels = self.select(gains, which).chosen.reshape(self.shape[0], -1)
        rules = which[:, None] if len(which) else 0
        proba = np.take_along_axis(self.values, labels, axis=1)
        return by_gain(labels, proba * gains.a[rules, labels] + gains.b[rules, labels])

    def decide_into(self, gains: Gains, which: Array, out: Array) -> None:
        """Set the chosen cells of ``out``, which holds zeros."""
        ends, chosen = self.select(gains, which)
        if _is_plain(out):
            _count.mark_chosen(ends, chosen, out)
        else:
            out[np.repeat(np.arange(len(out)), np.diff(ends)), chosen[: ends[-1]]] = 1

    def __sizeof__(self) -> int:
        """Let Dask see when to spill it."""
        return int(self._proba.nbytes)


def _is_plain(values: Matrix) -> bool:
    """Tell an array of numbers in a dtype that numba knows."""
    dtype = values.dtype
    return not is_sparse(values) and dtype.isnative and dtype.char in "bBhHiIlLqQfd"


def _as_mask(truth: Array) -> Mask:
    """Do as `as_mask`, in one pass where the labels are plain numbers and sound."""
    if _is_plain(truth):
        mask = np.empty(truth.shape, dtype=bool)
        if _count.mark_ones(read_only(truth.ravel()), mask.reshape(-1)):
            return mask
    return np.ascontiguousarray(as_mask(truth, "y_true"))
