"""A block of CSR rows under per-label rules."""

import numpy as np
import scipy.sparse as sp

from skordinal._data import Array, Csr, Held, as_indicator, float_dtype, to_host
from skordinal._kernels import (
    FIRST_RULE,
    LANES,
    Gains,
    _count,
    _select,
    aligned,
    read_only,
)
from skordinal._streaming._blocks import Selection, by_gain, kernel_weights
from skordinal._streaming._probabilities import (
    as_floats,
    check_probabilities,
    kernel_indices,
    repeats_columns,
)


class SparseBlock:
    """A view of CSR rows, whose columns may come in any order."""

    def __init__(self, proba: Csr, rows: slice) -> None:
        n_labels = proba.shape[1]
        self.shape = rows.stop - rows.start, n_labels
        indptr = proba.indptr[rows.start : rows.stop + 1].astype(np.int64)
        entries = slice(indptr[0], indptr[-1])
        indptr -= indptr[0]
        indices = kernel_indices(proba.indices[entries])
        data = proba.data[entries]
        if repeats_columns(indptr, indices, n_labels):
            summed = sp.csr_array((data, indices, indptr), self.shape, copy=True)
            summed.sum_duplicates()
            indptr, indices = summed.indptr.astype(np.int64), read_only(summed.indices)
            data = summed.data
        self._csr = indptr, indices, as_floats(data, float_dtype(proba), "y_proba")
        self._longest = int(np.diff(indptr).max())

    def check(self) -> None:
        """Raise unless every value is a probability."""
        check_probabilities(self._csr[2], "y_proba")

    def label(self, truth: Held, weights: Array | None, expected: bool) -> Array:
        """Keep the labels as CSR; return observed and maybe expected positives."""
        ones = as_indicator(to_host(truth, "y_true"), "y_true")
        self._truth = ones.indptr, ones.indices, ones.data
        self._weights = kernel_weights(weights)
        self._total = self.shape[0] if weights is None else weights.sum()
        return self._positives(expected)

    def count(self, gains: Gains, expected: bool) -> Array:
        """Return each label's decisions, hits and, if asked, expected hits."""
        if not self._takes_flips(gains):
            return self._count(self._select(gains, FIRST_RULE), expected)
        counts = self._count(self._flips(gains, FIRST_RULE), expected)
        if gains.n_defaults:
            totals = np.full((1, self.shape[1]), self._total)
            everything = np.vstack([totals, self._positives(expected)])
            counts = np.where(gains.by_default[0], everything - counts, counts)
        if gains.fewest:
            best, values = self._with_gains(gains.top(gains.fewest), FIRST_RULE)
            counts += self._count(best.where(values < gains.cut[0]), expected)
        return counts

    def decide(self, gains: Gains, which: Array) -> Csr:
        n_rows, n_labels = self.shape
        if not self._takes_flips(gains):
            return self._select(gains, which).to_csr(n_labels)
        decisions = self._flips(gains, which).to_csr(n_labels)
        if gains.n_defaults:
            rules = which if len(which) else np.zeros(n_rows, dtype=np.intp)
            decisions = decisions != sp.csr_array(gains.by_default)[rules]
        if gains.fewest:
            decisions += self._select(gains.top(gains.fewest), which).to_csr(n_labels)
        return decisions

    def rank(self, gains: Gains, which: Array) -> Array:
        """Return the labels that a fixed budget chooses, best first."""
        best, values = self._with_gains(gains, which)
        shape = self.shape[0], gains.most
        return by_gain(best.chosen.reshape(shape), values.reshape(shape))

    def _takes_flips(self, gains: Gains) -> bool:
        """Tell whether to list only what differs from the decisions on an empty row.

        That list is short however many labels those are, but it knows no upper limit.
        """
        if gains.fewest == gains.most:
            return False
        is_capped = gains.most < min(self._longest + gains.n_defaults, self.shape[1])
        return not is_capped and gains.n_defaults >= gains.fewest

    def _flips(self, gains: Gains, which: Array) -> Selection:
        flips = Selection.empty(self.shape[0], len(self._csr[1]) + 1)
        _select.select_flips(*self._csr, gains.interleaved, gains.cut, which, *flips)
        return flips

    def _with_gains(self, gains: Gains, which: Array) -> tuple[Selection, Array]:
        values = np.empty(self.shape[0] * gains.most, gains.a.dtype)
        return self._select(gains, which, values), values

    def _select(
        self, gains: Gains, which: Array, values: Array | None = None
    ) -> Selection:
        n_rows, n_labels = self.shape
        possible = len(self._csr[1]) + n_rows * gains.most_unstored
        selection = Selection.empty(n_rows, min(n_rows * gains.most, possible))
        room = self._longest + gains.most_unstored + LANES
        _select.select_sparse(
            *self._csr,
            gains.fewest,
            gains.most,
            gains.most_unstored,
            gains.interleaved,
            gains.cut,
            gains.by_offset(self._longest),
            which,
            np.full(n_labels, -1, np.int32),
            aligned(room, gains.a.dtype),
            np.empty(room, np.int32),
            *selection,
            np.empty(0, gains.a.dtype) if values is None else values,
        )
        return selection

    def _count(self, selection: Selection, expected: bool) -> Array:
        counts = self._count_against(self._truth, selection)
        if expected:
            counts = np.vstack([counts, self._count_against(self._csr, selection)[1:]])
        return counts

    def _count_against(
        self, csr: tuple[Array, Array, Array], selection: Selection
    ) -> Array:
        counts = np.zeros((2, self.shape[1]))
        lookup = np.zeros(self.shape[1], dtype=csr[2].dtype)
        _count.count_against_sparse(*selection, *csr, self._weights, lookup, counts)
        return counts

    def _positives(self, expected: bool) -> Array:
        positives = np.zeros((1 + expected, self.shape[1]))
        for csr, out in zip((self._truth, self._csr), positives, strict=False):
            _count.sum_sparse_rows(*csr, self._weights, out)
        return positives

    def __sizeof__(self) -> int:
        """Let Dask see when to spill it."""
        return sum(part.nbytes for part in self._csr)
