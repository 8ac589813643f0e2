"""Working through a matrix a block of rows at a time.

`row_blocks` cuts the rows, and threads share the blocks. A `Streamed` matrix computes
each block when it is read, so that it is never held whole.

Sums run over the blocks of `row_blocks`, in order, so they have the same bits wherever
the rows are and however they are chunked.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Protocol, Self, TypeAlias, TypeVar

import numba
import numpy as np
import scipy.sparse as sp
from joblib import effective_n_jobs
from sklearn.utils import gen_even_slices

from skordinal._data._containers import as_matrix, is_dask, is_sparse, stacked
from skordinal._data._types import Array, Dtype, Foreign, Held, Indices, Matrix, T

Item = TypeVar("Item")
# Something with an entry for each row, which is cut up along with the matrix.
Aligned: TypeAlias = Held | None
# Makes one pass, and sums what a function returns for each prepared block.
Pass: TypeAlias = Callable[[Callable[[T], Array]], Array]

# Larger blocks need fewer calls. Smaller ones stay in the cache between two kernels,
# and let Ctrl-C through sooner.
BLOCK_ENTRIES = 2**20
# A block returns counts for every label, so it has at least this many entries for each.
_MIN_ENTRIES_PER_LABEL = 32
# Starting a sparse row costs about as much as reading this many entries.
_SPARSE_ROW_COST = 8


def row_blocks(proba: Held, by_class: bool = False) -> list[slice]:
    """Cut the rows by the data's shape alone, so that threads change no result.

    ``by_class`` says that the rows are for matrix rules, which make them dense.
    """
    n_rows, n_labels = proba.shape
    nnz = None if by_class else getattr(proba, "nnz", None)
    per_row = n_labels if nnz is None else nnz // n_rows + _SPARSE_ROW_COST
    per_block = max(BLOCK_ENTRIES, _MIN_ENTRIES_PER_LABEL * n_labels)
    n_blocks = (n_rows * per_row + per_block - 1) // per_block
    if n_blocks == 1:
        return [slice(0, n_rows)]
    # An even number of equal blocks lets threads finish together.
    return list(gen_even_slices(n_rows, n_blocks + n_blocks % 2))


class OrderedMap(Protocol):
    """The built-in `map`, or one that runs on threads."""

    def __call__(
        self, func: Callable[[Item], T], items: Iterable[Item], /
    ) -> Iterator[T]: ...


def threaded_map(n_items: int, n_jobs: int | None) -> OrderedMap:
    """Return an ordered map, whose threads last as long as it does.

    It keeps within numba's thread limit, which joblib lowers in its workers.
    """
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    n_threads = min(n_items, limit, effective_n_jobs(n_jobs))
    return map if n_threads == 1 else ThreadPoolExecutor(n_threads).map


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(ABC):
    """A matrix whose blocks are computed from a source each time they are read.

    It is the rows ``kept`` of that source, or all of them, after ``steps`` that treat
    each row on its own. ``example`` is what the steps make of a row of zeros, and gives
    the width, the dtype and the container. ``is_lazy`` says that the user expects a
    Dask array back.
    """

    n_rows: int
    example: Matrix
    kept: Indices | None = None
    steps: tuple[Callable[[Matrix], Matrix], ...] = ()
    is_lazy: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_rows, self.example.shape[1]

    @property
    def dtype(self) -> Dtype:
        return self.example.dtype

    @cached_property
    def nnz(self) -> int | None:
        """How many cells are stored, or None if the rows are dense."""
        if not is_sparse(self.example):
            return None
        lengths = self._row_lengths()
        return int((lengths if self.kept is None else lengths[self.kept]).sum())

    @property
    def size(self) -> int:
        """How many values there are, as NumPy and SciPy count them."""
        return self.n_rows * self.shape[1] if self.nnz is None else self.nnz

    def __getitem__(self, key: slice | Indices) -> Self:
        """Pick rows without reading them."""
        if isinstance(key, slice):
            key = np.arange(*key.indices(self.n_rows))
        kept = key if self.kept is None else self.kept[key]
        return replace(self, n_rows=len(kept), kept=kept)

    def map(self, step: Callable[[Matrix], Matrix]) -> Self:
        """Add a step that treats each row on its own, and compute no block yet."""
        return replace(self, steps=(*self.steps, step), example=step(self.example))

    def sum_blocks(self, func: Callable[..., Array], *aligned: Aligned) -> Array:
        """Return the sum of ``func(block, *its rows of aligned)``."""
        return self.prepare_pass(func, row_blocks(self), aligned)(np.copy)

    def stack_blocks_lazily(
        self, func: Callable[..., Matrix], *aligned: Aligned
    ) -> Held:
        """Do what `stack_blocks` does, but return a Dask array if ``is_lazy``."""
        return self.stack_blocks(func, *aligned)

    def persist(self) -> Self:
        """Return the same matrix, ready to be read many times and no longer lazy."""
        return self

    @abstractmethod
    def stack_blocks(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        """Stack the rows that ``func(block, *its rows of aligned)`` returns."""

    @abstractmethod
    def prepare_pass(
        self, prepare: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Pass[T]:
        """Return a pass over ``prepare(block, *its rows of aligned)`` for each cut."""

    @abstractmethod
    def _row_lengths(self) -> Indices:
        """Return how many cells each row of a sparse source stores."""


@dataclass(frozen=True, eq=False, kw_only=True)
class HostStreamed(Streamed):
    """Rows in memory, or mapped into it. Each pass takes the steps again."""

    source: Matrix
    n_jobs: int | None

    @classmethod
    def of(cls, source: Matrix, n_jobs: int | None) -> Self:
        """Stream a matrix, with no steps yet."""
        example = zero_row_like(source)
        return cls(
            n_rows=source.shape[0], example=example, source=source, n_jobs=n_jobs
        )

    def stack_blocks(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        cuts = row_blocks(self)
        # One row shows the form of the result. A dense one is then filled in place.
        first = next(self._map_blocks(func, [slice(0, 1)], aligned))
        if is_sparse(first):
            return stacked(list(self._map_blocks(func, cuts, aligned)))
        out = np.empty((self.n_rows, *first.shape[1:]), first.dtype)

        def fill(*parts: Array) -> None:
            np.copyto(parts[-1], func(*parts[:-1]))

        list(self._map_blocks(fill, cuts, [*aligned, out]))
        return out

    def prepare_pass(
        self, prepare: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Pass[T]:
        def run_pass(func: Callable[[T], Array]) -> Array:
            terms = self._map_blocks(
                lambda *parts: func(prepare(*parts)), cuts, aligned
            )
            return reduce(operator.iadd, terms)

        return run_pass

    def _map_blocks(
        self, func: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Iterator[T]:
        """Yield ``func(block, *its rows of aligned)`` for each cut, in order."""
        run = partial(call_after_steps, self.steps, func)

        def run_block(rows: slice) -> T:
            at = rows if self.kept is None else self.kept[rows]
            return run(rows_of(self.source, at), *(rows_of(a, rows) for a in aligned))

        return threaded_map(len(cuts), self.n_jobs)(run_block, cuts)

    def _row_lengths(self) -> Indices:
        assert is_sparse(self.source)
        return np.diff(self.source.indptr)


# Rows in memory, or streamed. The functions below take either.
RowSource: TypeAlias = Matrix | Streamed


def try_stream(data: Held, name: str, n_jobs: int | None) -> Streamed | None:
    """Stream a Dask array, or a memory map of several blocks. Else return None."""
    if is_dask(data):
        from skordinal._streaming._dask import DaskStreamed

        columns = data[:, None] if data.ndim == 1 else data
        return DaskStreamed.of(as_matrix(columns, name), name)
    if not isinstance(data, np.memmap) or data.ndim not in (1, 2) or not data.size:
        return None
    matrix = np.asarray(data).reshape(len(data), -1)
    return HostStreamed.of(matrix, n_jobs) if len(row_blocks(matrix)) > 1 else None


def as_streamed(matrix: RowSource, n_jobs: int | None) -> Streamed:
    """Stream a matrix, unless it is streamed already."""
    return matrix if isinstance(matrix, Streamed) else HostStreamed.of(matrix, n_jobs)


def stream_for_threads(matrix: RowSource, n_jobs: int | None) -> RowSource:
    """Stream a matrix in memory if threads can then share its blocks."""
    if isinstance(matrix, Streamed) or n_jobs in (None, 1):
        return matrix
    return HostStreamed.of(matrix, n_jobs) if len(row_blocks(matrix)) > 1 else matrix


def map_rows(step: Callable[[Matrix], Matrix], matrix: RowSource) -> RowSource:
    """Apply a step that treats each row on its own, at once unless it is streamed."""
    return matrix.map(step) if isinstance(matrix, Streamed) else step(matrix)


def load_rows(matrix: RowSource) -> Matrix:
    """Return all the rows, in memory."""
    return matrix.stack_blocks(unchanged) if isinstance(matrix, Streamed) else matrix


def pad_columns(matrix: Matrix, n_columns: int) -> Matrix:
    """Add columns of zeros on the right, until there are ``n_columns``."""
    if matrix.shape[1] == n_columns:
        return matrix
    if isinstance(matrix, Streamed):
        return matrix.map(lambda block: pad_columns(block, n_columns))
    if is_sparse(matrix):
        parts = matrix.data, matrix.indices, matrix.indptr
        return sp.csr_array(parts, shape=(matrix.shape[0], n_columns))
    return np.pad(matrix, [(0, 0), (0, n_columns - matrix.shape[1])])


def map_whole_vector(func: Callable[[Array], Array], vector: Foreign) -> Held:
    """Apply a function that needs a whole vector and returns a float for each entry.

    The result for a Dask array is lazy.
    """
    if is_dask(vector):
        return vector.rechunk(-1).map_blocks(func, meta=np.empty(0))
    return func(vector)


def call_after_steps(
    steps: Sequence[Callable[[Matrix], Matrix]],
    func: Callable[..., T],
    block: Matrix,
    *aligned: Aligned,
) -> T:
    """Apply the steps to a block, and call the function with the result."""
    for step in steps:
        block = step(block)
    return func(block, *aligned)


def call_on_rows(func: Callable[..., T], parts: Sequence[Aligned], rows: slice) -> T:
    """Call a function with the same rows of each part."""
    return func(*(rows_of(part, rows) for part in parts))


def unchanged(block: Matrix) -> Matrix:
    """Return the block itself."""
    return block


def zero_row_like(matrix: Matrix) -> Matrix:
    """Return one row of zeros, in the dtype and container of a matrix."""
    zeros = np.zeros((1, matrix.shape[1]), matrix.dtype)
    return sp.csr_array(zeros) if is_sparse(matrix) else zeros


def rows_of(matrix: Aligned, rows: slice | Indices) -> Aligned:
    """Return some rows. A slice of CSR is a view, where SciPy would copy it."""
    if matrix is None:
        return None
    if not (is_sparse(matrix) and isinstance(rows, slice)):
        return matrix[rows]
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = sp.csr_array((len(indptr) - 1, matrix.shape[1]), dtype=matrix.dtype)
    view.data = matrix.data[entries]
    view.indices = matrix.indices[entries]
    view.indptr = indptr - indptr[0]
    return view
