"""Matrices that are worked out a block of rows at a time, and never held whole.

Sums run over the blocks of `row_blocks`, in order, so they have the same bits wherever
the rows are and however they are chunked.
"""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Self, TypeAlias, TypeVar, overload

import numpy as np
import scipy.sparse as sp

from skordinal._data import (
    Array,
    Dtype,
    Held,
    Indices,
    Matrix,
    dense,
    is_sparse,
    stacked,
)
from skordinal._streaming._rows import row_blocks, threaded_map

T = TypeVar("T")
# Something with an entry for each row, which is cut up along with the matrix.
Aligned: TypeAlias = Held | None
# Makes one pass, and sums what a function returns for each prepared block.
Pass: TypeAlias = Callable[[Callable[[T], Array]], Array]


@dataclass(frozen=True, eq=False, kw_only=True)
class Streamed(ABC):
    """The rows ``kept`` of a source, after ``steps`` that treat each row on its own.

    ``example`` is what the steps make of a row of zeros.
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
        return self.n_rows * self.shape[1] if self.nnz is None else self.nnz

    @overload
    def __getitem__(self, key: slice | Indices) -> Self: ...

    @overload
    def __getitem__(self, key: tuple[slice, int]) -> Array: ...

    def __getitem__(self, key: slice | Indices | tuple[slice, int]) -> Self | Array:
        """Pick rows without reading them, or read one column as ``[:, j]``."""
        if isinstance(key, tuple):
            column = [key[1]]
            return self.joined(lambda block: dense(block[:, column])[:, 0])
        if isinstance(key, slice):
            key = np.arange(*key.indices(self.n_rows))
        kept = key if self.kept is None else self.kept[key]
        return replace(self, n_rows=len(kept), kept=kept)

    def map(self, step: Callable[[Matrix], Matrix]) -> Self:
        return replace(self, steps=(*self.steps, step), example=step(self.example))

    def summed(self, func: Callable[..., Array], *aligned: Aligned) -> Array:
        """Return the sum of ``func(block, *its rows of aligned)``."""
        return self.prepared(func, row_blocks(self), aligned)(np.copy)

    def applied(self, func: Callable[..., Matrix], *aligned: Aligned) -> Held:
        """Like `joined`, but the result is lazy if ``is_lazy``."""
        return self.joined(func, *aligned)

    def settled(self) -> Self:
        """Get ready to be read many times, and stop being lazy."""
        return self

    @abstractmethod
    def joined(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        """Stack the rows that ``func(block, *its rows of aligned)`` returns."""

    @abstractmethod
    def prepared(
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
        example = zeros_like(source)
        return cls(
            n_rows=source.shape[0], example=example, source=source, n_jobs=n_jobs
        )

    def joined(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        cuts = row_blocks(self)
        if len(cuts) == 1:
            return next(self._each(func, cuts, aligned))
        first = next(self._each(func, [slice(0, 1)], aligned))
        if is_sparse(first):
            return stacked(list(self._each(func, cuts, aligned)))
        out = np.empty((self.n_rows, *first.shape[1:]), first.dtype)

        def fill(*parts: Array) -> None:
            np.copyto(parts[-1], func(*parts[:-1]))

        list(self._each(fill, cuts, [*aligned, out]))
        return out

    def prepared(
        self, prepare: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Pass[T]:
        return lambda func: reduce(
            operator.iadd,
            self._each(lambda *parts: func(prepare(*parts)), cuts, aligned),
        )

    def _each(
        self, func: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Iterator[T]:
        run = partial(after, self.steps, func)

        def block(rows: slice) -> T:
            at = rows if self.kept is None else self.kept[rows]
            return run(rows_of(self.source, at), *(rows_of(a, rows) for a in aligned))

        return threaded_map(len(cuts), self.n_jobs)(block, cuts)

    def _row_lengths(self) -> Indices:
        assert is_sparse(self.source)
        return np.diff(self.source.indptr)


def after(
    steps: Sequence[Callable[[Matrix], Matrix]],
    func: Callable[..., T],
    block: Matrix,
    *aligned: Aligned,
) -> T:
    """Take the steps, and then call the function."""
    for step in steps:
        block = step(block)
    return func(block, *aligned)


def unchanged(block: Matrix) -> Matrix:
    return block


def zeros_like(matrix: Matrix) -> Matrix:
    """Return one row of zeros, in the dtype and container of a matrix."""
    zeros = np.zeros((1, matrix.shape[1]), matrix.dtype)
    return sp.csr_array(zeros) if is_sparse(matrix) else zeros


def rows_of(matrix: Aligned, rows: slice | Indices) -> Aligned:
    """Index rows. A run of them is a view, which SciPy's own slices are not."""
    if not (is_sparse(matrix) and isinstance(rows, slice)):
        return None if matrix is None else matrix[rows]
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    view = sp.csr_array((len(indptr) - 1, matrix.shape[1]), dtype=matrix.dtype)
    view.data, view.indices = matrix.data[entries], matrix.indices[entries]
    view.indptr = indptr - indptr[0]
    return view
