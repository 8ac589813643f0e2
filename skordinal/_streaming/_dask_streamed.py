"""A streamed matrix whose rows are the chunks of a Dask array."""

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, groupby
from typing import Self, TypeVar

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from skordinal._data import (
    Array,
    Foreign,
    Held,
    Indices,
    Matrix,
    dense,
    is_a,
    is_sparse,
    stacked,
)
from skordinal._streaming._dask import FAN_IN, on_host, row_chunks
from skordinal._streaming._rows import row_blocks
from skordinal._streaming._streamed import (
    Aligned,
    Pass,
    Streamed,
    after,
    rows_of,
    unchanged,
    zeros_like,
)

T = TypeVar("T")

_LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskStreamed(Streamed):
    """Chunk i holds the rows from ``edges[i]`` to ``edges[i + 1]``.

    What is persisted keeps its graph, so a lost worker's part is computed again.
    """

    chunks: Sequence[Delayed]
    edges: Indices
    is_lazy: bool = True

    @classmethod
    def of(cls, array: Foreign, name: str) -> Self:
        """Compute nothing yet."""
        sizes, width = tuple(filter(None, array.chunks[0])), array.shape[1]
        chunks = [
            dask.delayed(on_host)(chunk, (size, width), name)
            for chunk, size in zip(row_chunks(array, sizes), sizes, strict=True)
        ]
        meta, zeros = da.utils.meta_from_array(array), np.zeros((1, width), array.dtype)
        has_gaps = is_sparse(meta) or is_a(meta, "sparse", "SparseArray")
        return cls(
            n_rows=array.shape[0],
            example=sp.csr_array(zeros) if has_gaps else zeros,
            chunks=chunks,
            edges=np.cumsum([0, *sizes]),
        )

    def settled(self) -> Self:
        """Persist the chunks after the steps.

        Dask takes their dtype and container on trust, so the first one's are used.
        """
        assert self.kept is None
        read = dask.delayed(partial(after, self.steps, unchanged))
        chunks = _persist(list(map(read, self.chunks)))
        example = dask.delayed(zeros_like)(chunks[0]).compute()
        alike = dask.delayed(partial(_in_form_of, example))
        chunks = list(map(alike, chunks))
        return replace(self, example=example, steps=(), chunks=chunks, is_lazy=False)

    def applied(self, func: Callable[..., Matrix], *aligned: Aligned) -> Held:
        if not self.is_lazy:
            return self.joined(func, *aligned)
        assert self.kept is None
        sizes = tuple(np.diff(self.edges).tolist())
        columns = [
            [None] * len(sizes) if values is None else row_chunks(values, sizes)
            for values in aligned
        ]
        zeros = (None if a is None else np.zeros(1, a.dtype) for a in aligned)
        example = func(self.example, *zeros)
        run = _shared(partial(after, self.steps, func))
        return da.concatenate(
            [
                da.from_delayed(
                    dask.delayed(operator.call)(run, *parts),
                    (size, *example.shape[1:]),
                    meta=example[:0],
                )
                for size, *parts in zip(sizes, self.chunks, *columns, strict=True)
            ]
        )

    def joined(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        aligned = dask.compute(*aligned, traverse=False)
        with _any_graph():
            parts = dask.compute(*self._tasks(func, row_blocks(self), aligned))
        return stacked(list(chain.from_iterable(parts)))

    def prepared(
        self, prepare: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Pass[T]:
        return partial(_sum, _persist(self._tasks(prepare, cuts, aligned)))

    def _tasks(
        self, func: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> list[Delayed]:
        """Give the blocks that begin in one chunk to one task, which lists results."""
        run, tasks = _shared(partial(after, self.steps, func)), []
        for _, group in groupby(cuts, self._first_chunk):
            own = list(group)
            span = slice(own[0].start, own[-1].stop)
            local = [slice(c.start - span.start, c.stop - span.start) for c in own]
            task = partial(_on_blocks, local, [rows_of(a, span) for a in aligned])
            tasks.append(dask.delayed(task)(run, *self._pieces(span)))
        return tasks

    def _first_chunk(self, rows: slice) -> int:
        row = rows.start if self.kept is None else self.kept[rows.start]
        return int(self.edges.searchsorted(row, "right"))

    def _pieces(self, span: slice) -> list[Delayed]:
        """Take these rows out of their chunks, where the chunks are."""
        rows = np.arange(span.start, span.stop)
        rows = rows if self.kept is None else self.kept[span]
        owners = self.edges.searchsorted(rows, "right") - 1
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        pieces = []
        for i, run in zip(owners[starts], np.split(rows, starts[1:]), strict=True):
            at: slice | Indices = run - self.edges[i]
            if self.kept is None:
                at = slice(run[0] - self.edges[i], run[-1] + 1 - self.edges[i])
            pieces.append(dask.delayed(partial(rows_of, rows=at))(self.chunks[i]))
        return pieces

    def _row_lengths(self) -> Indices:
        lengths = map(dask.delayed(_lengths), self.chunks)
        return np.concatenate(dask.compute(*lengths))


def _any_graph() -> dask.config.set:
    """Let labels and weights reach the workers in the graph, without a warning.

    If ``distributed`` were first imported under this setting, undoing it would remove
    all that package's defaults.
    """
    return dask.config.set(
        {_LARGE_GRAPH: "1 PB"} if "distributed" in sys.modules else {}
    )


def _shared(func: Callable[..., object]) -> Delayed:
    """Make it one node of the graph, which a worker gets once for all its tasks."""
    return dask.delayed(func, traverse=False)


def _persist(tasks: Sequence[Delayed]) -> Sequence[Delayed]:
    with _any_graph():
        return list(dask.persist(*tasks))


def _sum(tasks: Sequence[Delayed], func: Callable[[T], Array]) -> Array:
    """The terms are found side by side, and then added in order."""
    shared = _shared(func)
    total: list[Delayed] = []
    terms = [dask.delayed(_on_each)(shared, blocks) for blocks in tasks]
    for i in range(0, len(terms), FAN_IN):
        total = [dask.delayed(_add)(*total, *terms[i : i + FAN_IN])]
    with _any_graph():
        return total[0].compute()[0]


def _add(*lists: list[Array]) -> list[Array]:
    return [reduce(operator.add, chain.from_iterable(lists))]


def _on_each(func: Callable[[T], Array], blocks: list[T]) -> list[Array]:
    return list(map(func, blocks))


def _on_blocks(
    cuts: list[slice], aligned: list[Aligned], run: Callable[..., T], *pieces: Matrix
) -> list[T]:
    parts = stacked(list(pieces)), *aligned
    return [run(*(rows_of(part, rows) for part in parts)) for rows in cuts]


def _in_form_of(example: Matrix, chunk: Matrix) -> Matrix:
    matrix = sp.csr_array(chunk) if is_sparse(example) else dense(chunk)
    return matrix.astype(example.dtype, copy=False)


def _lengths(chunk: sp.csr_array) -> Indices:
    return np.diff(chunk.indptr)
