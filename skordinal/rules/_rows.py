"""Rows cut into fixed blocks, and the threads that run them."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from sklearn.utils import gen_even_slices

from skordinal.rules._blocks import ClassBlock, DenseBlock, SparseBlock
from skordinal.rules._containers import on_accelerator
from skordinal.rules._jit import Array

# Small enough to stay in cache between two kernels, and to let Ctrl-C through.
BLOCK_ENTRIES = 2**20


def row_blocks(proba: Any, form: str = "label") -> list[slice]:
    """Cut the rows by the data's shape alone, so that threads change no result."""
    n_rows, n_labels = proba.shape
    if form == "label" and sp.issparse(proba):
        per_row = proba.nnz // n_rows + 8
    else:
        per_row = n_labels
    # Each block returns counts for every label, which must cost little beside it.
    entries = max(BLOCK_ENTRIES, 32 * n_labels)
    n_blocks = -(-n_rows * per_row // entries)
    # An even number of equal blocks lets threads finish together.
    return list(gen_even_slices(n_rows, n_blocks + (n_blocks > 1) * (n_blocks % 2)))


def block_type(proba: Any, form: str = "label") -> Any:
    """Return the class of block that reads this container."""
    if form == "matrix":
        return ClassBlock
    if on_accelerator(proba):
        from skordinal.rules._torch import TorchBlock

        return TorchBlock
    return SparseBlock if sp.issparse(proba) else DenseBlock


def threaded_map(n_items: int, n_jobs: int | None) -> Callable[..., Iterator[Any]]:
    """Return an ordered map, whose threads last as long as it does.

    It keeps within numba's thread limit, which joblib lowers in its workers.
    """
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    n_threads = min(n_items, limit, effective_n_jobs(n_jobs))
    return map if n_threads == 1 else ThreadPoolExecutor(n_threads).map


def map_blocks(
    func: Callable[[slice], Any], proba: Any, form: str, n_jobs: int | None
) -> list[Any]:
    """Call a function on each block's rows."""
    cuts = row_blocks(proba, form)
    return list(threaded_map(len(cuts), n_jobs)(func, cuts))


def exact_weights(weights: Any) -> Any:
    """Round weights to whole units so fine that their sums are exact in any order."""
    if weights is None:
        return None
    exponent = np.frexp(float(weights.max()))[1] + len(weights).bit_length() - 53
    return np.rint(np.ldexp(weights, -exponent))


class Rows:
    """Labelled rows in memory, or mapped into it.

    ``truth`` is an indicator in the label form, and class codes in the matrix form.
    ``positives`` and ``count`` add a last row of expected values if ``expected``.
    """

    def __init__(
        self,
        truth: Any,
        proba: Any,
        weights: Array | None = None,
        *,
        form: str = "label",
        expected: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.total = float(proba.shape[0] if weights is None else weights.sum())
        self.expected = expected
        make_block, cuts = block_type(proba, form), row_blocks(proba, form)
        self._map = threaded_map(len(cuts), n_jobs)

        def prepare(rows: slice) -> tuple[Any, Array]:
            block = make_block(proba, rows)
            part = None if weights is None else weights[rows]
            return block, block.label(truth[rows], part, expected)

        self._blocks = []
        self.positives: Any = 0
        for block, positives in self._map(prepare, cuts):
            self._blocks.append(block)
            self.positives += positives

    def count(self, gains: Any) -> Array:
        """Make one pass, and sum the blocks' counts of the rule's decisions."""
        counts = self._map(
            lambda block: block.count(gains, self.expected), self._blocks
        )
        return reduce(operator.iadd, counts)

    def __sizeof__(self) -> int:
        """Let Dask see when to spill it."""
        return sum(block.__sizeof__() for block in self._blocks)
