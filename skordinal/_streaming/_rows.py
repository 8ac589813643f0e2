"""Rows cut into fixed blocks, and the threads that run them."""

import operator
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from typing import Any, Protocol, TypeVar

import numba
import numpy as np
from joblib import effective_n_jobs
from sklearn.utils import gen_even_slices

from skordinal._data import Array, Held, Matrix, is_sparse, on_accelerator
from skordinal._kernels import Gains
from skordinal._streaming._blocks import Block
from skordinal._streaming._class_block import ClassBlock
from skordinal._streaming._dense_block import DenseBlock
from skordinal._streaming._sparse_block import SparseBlock

T = TypeVar("T")

# Small enough to stay in cache between two kernels, and to let Ctrl-C through.
BLOCK_ENTRIES = 2**20


def row_blocks(proba: Held, by_class: bool = False) -> list[slice]:
    """Cut the rows by the data's shape alone, so that threads change no result."""
    n_rows, n_labels = proba.shape
    nnz = None if by_class else getattr(proba, "nnz", None)
    per_row = n_labels if nnz is None else nnz // n_rows + 8
    # Each block returns counts for every label, which must cost little beside it.
    entries = max(BLOCK_ENTRIES, 32 * n_labels)
    n_blocks = -(-n_rows * per_row // entries)
    if n_blocks == 1:
        return [slice(0, n_rows)]
    # An even number of equal blocks lets threads finish together.
    return list(gen_even_slices(n_rows, n_blocks + n_blocks % 2))


def host_block(proba: Matrix, rows: slice) -> DenseBlock | SparseBlock:
    """Return a block for per-label rules."""
    return SparseBlock(proba, rows) if is_sparse(proba) else DenseBlock(proba, rows)


def counting_block(proba: Held, rows: slice, by_class: bool) -> Block[Any]:
    if by_class:
        return ClassBlock(proba, rows)
    if on_accelerator(proba):
        from skordinal._streaming._torch import TorchBlock

        return TorchBlock(proba, rows)
    return host_block(proba, rows)


def threaded_map(n_items: int, n_jobs: int | None) -> Callable[..., Iterator[Any]]:
    """Return an ordered map, whose threads last as long as it does.

    It keeps within numba's thread limit, which joblib lowers in its workers.
    """
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    n_threads = min(n_items, limit, effective_n_jobs(n_jobs))
    return map if n_threads == 1 else ThreadPoolExecutor(n_threads).map


def map_blocks(
    func: Callable[[slice], T], proba: Held, by_class: bool, n_jobs: int | None
) -> list[T]:
    """Call a function on each block's rows."""
    cuts = row_blocks(proba, by_class)
    return list(threaded_map(len(cuts), n_jobs)(func, cuts))


def exact_weights(weights: Array | None) -> Array | None:
    """Round weights to whole units so fine that their sums are exact in any order."""
    if weights is None:
        return None
    exponent = np.frexp(float(weights.max()))[1] + len(weights).bit_length() - 53
    return np.rint(np.ldexp(weights, -exponent))


class Counted(Protocol):
    """Labelled rows, wherever they are, on which a rule can be counted."""

    total: float
    positives: Array
    expected: bool

    def count(self, gains: Gains | Array) -> Array: ...


class Rows:
    """Labelled rows in memory, or mapped into it.

    ``truth`` is an indicator for per-label rules, and class codes for matrix rules.
    ``positives`` and ``count`` add a last row of expected values if ``expected``.
    """

    def __init__(
        self,
        truth: Held,
        proba: Held,
        weights: Array | None = None,
        *,
        check: bool = False,
        expected: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.total = float(proba.shape[0] if weights is None else weights.sum())
        self.expected, by_class = expected, truth.ndim == 1
        cuts = row_blocks(proba, by_class)
        self._map = threaded_map(len(cuts), n_jobs)

        def prepare(rows: slice) -> tuple[Block[Any], Array]:
            block = counting_block(proba, rows, by_class)
            if check:
                block.check()
            part = None if weights is None else weights[rows]
            return block, block.label(truth[rows], part, expected)

        self._blocks: list[Block[Any]] = []
        self.positives = np.zeros(())
        for block, positives in self._map(prepare, cuts):
            self._blocks.append(block)
            self.positives = self.positives + positives

    def count(self, gains: Gains | Array) -> Array:
        """Make one pass, and sum the blocks' counts of the rule's decisions."""
        counts = self._map(
            lambda block: block.count(gains, self.expected), self._blocks
        )
        return reduce(operator.iadd, counts)

    def __sizeof__(self) -> int:
        """Let Dask see when to spill it."""
        return sum(block.__sizeof__() for block in self._blocks)
