"""Rows in a Dask array. On a worker, a chunk is handled as rows in memory are.

What is persisted keeps its graph, so a lost worker's part is computed again.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain, groupby, pairwise
from typing import Self

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.delayed import Delayed

from skordinal._data._containers import (
    dense,
    is_a,
    is_dask,
    is_sparse,
    stacked,
    to_host,
)
from skordinal._data._types import Array, Data, Dtype, Foreign, Held, Indices, Matrix, T
from skordinal._data._validation import as_weights
from skordinal._streaming._streamed import (
    Aligned,
    Pass,
    Streamed,
    call_after_steps,
    call_on_rows,
    row_blocks,
    rows_of,
    unchanged,
    zero_row_like,
)

# How many chunks' counts one task adds. More need fewer tasks, and more memory in each.
_FAN_IN = 16
_LARGE_GRAPH_SETTING = "distributed.admin.large-graph-warning-threshold"


@dataclass(frozen=True, eq=False, kw_only=True)
class DaskStreamed(Streamed):
    """A streamed matrix. Chunk i holds the rows ``edges[i]`` to ``edges[i + 1]``."""

    chunks: Sequence[Delayed]
    edges: Indices
    is_lazy: bool = True

    @classmethod
    def of(cls, array: Foreign, name: str) -> Self:
        """Stream a Dask array, and compute nothing yet."""
        sizes = _chunk_sizes(array)
        meta = da.utils.meta_from_array(array)
        has_sparse_chunks = is_sparse(meta) or is_a(meta, "sparse", "SparseArray")
        zeros = np.zeros((1, array.shape[1]), array.dtype)
        return cls(
            n_rows=array.shape[0],
            example=sp.csr_array(zeros) if has_sparse_chunks else zeros,
            chunks=_host_chunks(array, sizes, name),
            edges=np.cumsum([0, *sizes]),
        )

    def persist(self) -> Self:
        """Apply the steps to the chunks, and persist the results.

        Dask does not check the dtype and container that an array declares, so all the
        chunks are converted to those of the first.
        """
        assert self.kept is None
        take_steps = dask.delayed(partial(call_after_steps, self.steps, unchanged))
        chunks = _persist([take_steps(chunk) for chunk in self.chunks])
        example = dask.delayed(zero_row_like)(chunks[0]).compute()
        convert = dask.delayed(partial(_convert_like, example))
        chunks = [convert(chunk) for chunk in chunks]
        return replace(self, example=example, steps=(), chunks=chunks, is_lazy=False)

    def stack_blocks_lazily(
        self, func: Callable[..., Matrix], *aligned: Aligned
    ) -> Held:
        if not self.is_lazy:
            return self.stack_blocks(func, *aligned)
        assert self.kept is None
        sizes = tuple(np.diff(self.edges).tolist())
        aligned_chunks = [_split_rows(values, sizes) for values in aligned]
        zeros = (None if a is None else np.zeros(1, a.dtype) for a in aligned)
        example = func(self.example, *zeros)
        run = _as_node(partial(call_after_steps, self.steps, func))
        results = []
        for size, *parts in zip(sizes, self.chunks, *aligned_chunks, strict=True):
            task = dask.delayed(operator.call)(run, *parts)
            shape = size, *example.shape[1:]
            results.append(da.from_delayed(task, shape, meta=example[:0]))
        return da.concatenate(results)

    def stack_blocks(self, func: Callable[..., Matrix], *aligned: Aligned) -> Matrix:
        aligned = dask.compute(*aligned, traverse=False)
        with _allow_large_graph():
            parts = dask.compute(*self._block_tasks(func, row_blocks(self), aligned))
        return stacked(list(chain.from_iterable(parts)))

    def prepare_pass(
        self, prepare: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> Pass[T]:
        tasks = self._block_tasks(prepare, cuts, aligned)
        return partial(_sum_in_order, _persist(tasks))

    def _block_tasks(
        self, func: Callable[..., T], cuts: list[slice], aligned: Sequence[Aligned]
    ) -> list[Delayed]:
        """Return tasks that list ``func(block, *its rows of aligned)`` for each cut.

        The cuts ignore the chunks, so that sums do not depend on them. The blocks that
        begin in one chunk share a task.
        """
        run = _as_node(partial(call_after_steps, self.steps, func))
        tasks = []
        for _, group in groupby(cuts, self._first_chunk):
            own = list(group)
            span = slice(own[0].start, own[-1].stop)
            local = [slice(c.start - span.start, c.stop - span.start) for c in own]
            task = partial(_run_blocks, local, [rows_of(a, span) for a in aligned])
            tasks.append(dask.delayed(task)(run, *self._take_rows(span)))
        return tasks

    def _first_chunk(self, rows: slice) -> int:
        """Return the number of the chunk in which a block begins."""
        row = rows.start if self.kept is None else self.kept[rows.start]
        return int(self.edges.searchsorted(row, "right")) - 1

    def _take_rows(self, span: slice) -> list[Delayed]:
        """Return tasks that take rows out of their chunks, so that only they travel."""
        rows = (
            np.arange(span.start, span.stop) if self.kept is None else self.kept[span]
        )
        chunk_of_row = self.edges.searchsorted(rows, "right") - 1
        starts = np.flatnonzero(np.diff(chunk_of_row, prepend=-1))
        runs = np.split(rows, starts[1:])
        pieces = []
        for i, run in zip(chunk_of_row[starts], runs, strict=True):
            local = run - self.edges[i]
            # A slice gives a view, where indices would copy the rows.
            at = slice(local[0], local[-1] + 1) if self.kept is None else local
            pieces.append(dask.delayed(partial(rows_of, rows=at))(self.chunks[i]))
        return pieces

    def _row_lengths(self) -> Indices:
        lengths = [dask.delayed(_csr_row_lengths)(chunk) for chunk in self.chunks]
        return np.concatenate(dask.compute(*lengths))


def prepare_chunks(
    prepare: Callable[..., list[T]], truth: Held, proba: Held, weights: Held | None
) -> Pass[T]:
    """Persist each chunk's blocks, ``prepare(truth, proba, weights)``, for a pass.

    The labels or the probabilities are a Dask array. What is lazy stays on the workers.
    """
    sizes = _chunk_sizes(proba if is_dask(proba) else truth)
    chunks = zip(
        _host_chunks(truth, sizes, "y_true"),
        _host_chunks(proba, sizes, "y_proba"),
        _host_chunks(weights, sizes, "sample_weight"),
        strict=True,
    )
    run = dask.delayed(prepare)
    return partial(_sum_in_order, _persist([run(*parts) for parts in chunks]))


def check_lazy_weights(sample_weight: Foreign) -> Foreign:
    """Return Dask weights as floats. Only their extremes are fetched for the check."""
    weights = sample_weight.astype(np.float64)
    as_weights(dask.compute(weights.min(), weights.max()), 2)
    return weights


def map_chunks(
    func: Callable[[Data, int], Held], proba: Foreign, dtype: Dtype
) -> Foreign:
    """Apply ``func(chunk, index of its first row)`` lazily to whole rows.

    Each chunk is passed in its own container, and the result keeps its shape.
    """
    proba = proba.rechunk({1: -1})
    sizes = proba.chunks[0]
    n_labels = proba.shape[1]
    starts = np.cumsum([0, *sizes])

    def apply(chunk: Foreign, block_id: tuple[int, int]) -> Held:
        _check_shape(chunk, (sizes[block_id[0]], n_labels), "y_proba")
        if chunk.shape[0] == 0:
            return chunk.astype(dtype)
        return func(chunk, int(starts[block_id[0]]))

    meta = da.utils.meta_from_array(proba, dtype=dtype)
    return proba.map_blocks(apply, dtype=dtype, meta=meta)


def _chunk_sizes(array: Foreign) -> tuple[int, ...]:
    """Return the number of rows in each chunk that has any."""
    return tuple(size for size in array.chunks[0] if size)


def _split_rows(array: Foreign, sizes: tuple[int, ...]) -> list[Delayed | None]:
    """Cut a Dask array, an array in memory or None into chunks of whole rows."""
    if array is None:
        return [None] * len(sizes)
    if is_dask(array):
        return list(array.rechunk((sizes, *array.shape[1:])).to_delayed().ravel())
    bounds = pairwise(np.cumsum([0, *sizes]))
    return [_as_node(array[start:stop]) for start, stop in bounds]


def _host_chunks(array: Foreign, sizes: tuple[int, ...], name: str) -> list[Delayed]:
    """Do what `_split_rows` does, and make each chunk an ndarray or CSR."""
    if array is None:
        return [_as_node(None)] * len(sizes)
    return [
        dask.delayed(_read_chunk)(chunk, (size, *array.shape[1:]), name)
        for chunk, size in zip(_split_rows(array, sizes), sizes, strict=True)
    ]


def _as_node(value: object) -> Delayed:
    """Make a value one node of the graph, which a worker gets once for all tasks."""
    return dask.delayed(value, traverse=False)


def _allow_large_graph() -> dask.config.set:
    """Let labels and weights reach the workers in the graph, without a warning.

    Scattered data would be lost with a worker. Nothing is set unless ``distributed`` is
    imported: if it were first imported under this setting, undoing the setting would
    remove all that package's defaults.
    """
    if "distributed" not in sys.modules:
        return dask.config.set({})
    return dask.config.set({_LARGE_GRAPH_SETTING: "1 PB"})


def _persist(tasks: Sequence[Delayed]) -> Sequence[Delayed]:
    with _allow_large_graph():
        return list(dask.persist(*tasks))


def _sum_in_order(tasks: Sequence[Delayed], func: Callable[[T], Array]) -> Array:
    """Sum a function over the tasks' lists. Its terms are computed in parallel."""
    node = _as_node(func)
    terms = [dask.delayed(_map_list)(node, parts) for parts in tasks]
    total = dask.delayed(_add_lists)(*terms[:_FAN_IN])
    for i in range(_FAN_IN, len(terms), _FAN_IN):
        total = dask.delayed(_add_lists)(total, *terms[i : i + _FAN_IN])
    return total.compute()[0]


# The functions below run on the workers.


def _read_chunk(chunk: Data, shape: tuple[int, ...], name: str) -> Matrix:
    matrix = to_host(chunk, name)
    _check_shape(matrix, shape, name)
    return matrix


def _check_shape(chunk: Held, shape: tuple[int, ...], name: str) -> None:
    """Raise unless a chunk has its declared shape, which Dask does not check."""
    if tuple(chunk.shape) != shape:
        raise ValueError(
            f"{name} has a chunk of shape {tuple(chunk.shape)}, where its Dask array "
            f"declares {shape}."
        )


def _run_blocks(
    cuts: list[slice], aligned: list[Aligned], run: Callable[..., T], *pieces: Matrix
) -> list[T]:
    parts = stacked(list(pieces)), *aligned
    return [call_on_rows(run, parts, rows) for rows in cuts]


def _map_list(func: Callable[[T], Array], parts: list[T]) -> list[Array]:
    return [func(part) for part in parts]


def _add_lists(*lists: list[Array]) -> list[Array]:
    """Add all the terms from left to right, and return the sum as a list of one."""
    return [reduce(operator.add, chain.from_iterable(lists))]


def _convert_like(example: Matrix, chunk: Matrix) -> Matrix:
    matrix = sp.csr_array(chunk) if is_sparse(example) else dense(chunk)
    return matrix.astype(example.dtype, copy=False)


def _csr_row_lengths(chunk: sp.csr_array) -> Indices:
    return np.diff(chunk.indptr)
