"""What is done alike to a matrix in memory and to a streamed one."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from skordinal._data import Array, Foreign, Held, Matrix, as_matrix, is_dask, is_sparse
from skordinal._kernels import Gains
from skordinal._streaming._blocks import Block
from skordinal._streaming._rows import Counted, Rows, counting_block, row_blocks
from skordinal._streaming._streamed import HostStreamed, Streamed, unchanged

Source: TypeAlias = Matrix | Streamed


def opened(data: Held, name: str, n_jobs: int | None) -> Streamed | None:
    """Stream a Dask array, or a memory map that is longer than a block."""
    if is_dask(data):
        from skordinal._streaming._dask_streamed import DaskStreamed

        columns = data[:, None] if data.ndim == 1 else data
        return DaskStreamed.of(as_matrix(columns, name), name)
    if not isinstance(data, np.memmap) or data.ndim not in (1, 2) or not data.size:
        return None
    matrix = np.asarray(data).reshape(len(data), -1)
    return HostStreamed.of(matrix, n_jobs) if len(row_blocks(matrix)) > 1 else None


def in_blocks(matrix: Source, n_jobs: int | None) -> Streamed:
    """Stream a matrix, unless it is streamed already."""
    return matrix if isinstance(matrix, Streamed) else HostStreamed.of(matrix, n_jobs)


def for_threads(matrix: Source, n_jobs: int | None) -> Source:
    """Stream a matrix in memory if threads can then share its blocks."""
    if isinstance(matrix, Streamed) or n_jobs in (None, 1):
        return matrix
    return HostStreamed.of(matrix, n_jobs) if len(row_blocks(matrix)) > 1 else matrix


def map_rows(step: Callable[[Matrix], Matrix], matrix: Source) -> Source:
    """Apply what treats each row on its own: now, or else whenever a block is read."""
    return matrix.map(step) if isinstance(matrix, Streamed) else step(matrix)


def gathered(matrix: Source) -> Matrix:
    """Return all the rows, in memory."""
    return matrix.joined(unchanged) if isinstance(matrix, Streamed) else matrix


def widened(matrix: Matrix, n_columns: int) -> Matrix:
    """Add columns of zeros on the right."""
    if matrix.shape[1] == n_columns:
        return matrix
    if isinstance(matrix, Streamed):
        return matrix.map(lambda block: widened(block, n_columns))
    if is_sparse(matrix):
        parts = matrix.data, matrix.indices, matrix.indptr
        return sp.csr_array(parts, shape=(matrix.shape[0], n_columns))
    return np.pad(matrix, [(0, 0), (0, n_columns - matrix.shape[1])])


def on_whole(func: Callable[[Array], Array], vector: Foreign) -> Held:
    """Turn a number for each row into a float for each, lazily if they are lazy."""
    if is_dask(vector):
        return vector.rechunk(-1).map_blocks(func, meta=np.empty(0))
    return func(vector)


def count_rows(
    truth: Matrix,
    proba: Source,
    weights: Array | None,
    *,
    expected: bool,
    n_jobs: int | None,
) -> Counted:
    """Return `Rows`, or what gives the very same counts for a streamed matrix."""
    if isinstance(proba, Streamed):
        return _StreamedRows(truth, proba, weights, expected)
    return Rows(truth, proba, weights, expected=expected, n_jobs=n_jobs)


class _StreamedRows:
    def __init__(
        self, truth: Matrix, proba: Streamed, weights: Array | None, expected: bool
    ) -> None:
        self.total = float(proba.shape[0] if weights is None else weights.sum())
        self.expected = expected
        cuts, labels = row_blocks(proba, truth.ndim == 1), (truth, weights)
        positives = proba.prepared(partial(_positives, expected), cuts, labels)
        self.positives = positives(np.copy)
        self._pass = proba.prepared(_labelled, cuts, labels)

    def count(self, gains: Gains | Array) -> Array:
        expected = self.expected
        return self._pass(lambda block: block.count(gains, expected))


def _positives(
    expected: bool, proba: Matrix, truth: Matrix, weights: Array | None
) -> Array:
    return _block(proba, truth).label(truth, weights, expected)


def _labelled(proba: Matrix, truth: Matrix, weights: Array | None) -> Block[Any]:
    block = _block(proba, truth)
    block.label(truth, weights, False)
    return block


def _block(proba: Matrix, truth: Matrix) -> Block[Any]:
    return counting_block(proba, slice(0, proba.shape[0]), truth.ndim == 1)
