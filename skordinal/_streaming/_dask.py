"""Rows in a Dask array. Each chunk is handled as rows in memory are."""

import operator
from collections.abc import Callable
from functools import reduce
from itertools import pairwise

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed

from skordinal._data import (
    Array,
    Data,
    Dtype,
    Foreign,
    Held,
    Matrix,
    as_weights,
    is_dask,
    to_host,
)
from skordinal._kernels import Gains
from skordinal._streaming._rows import Rows, exact_weights

# How many partial counts one task adds up.
FAN_IN = 16


class DaskRows:
    """Labelled rows that stay on the workers: a pass moves one rule and its counts.

    The chunks are persisted with their graph, so a lost worker's are computed again.
    """

    expected = False

    def __init__(self, truth: Foreign, proba: Foreign, sample_weight: Data) -> None:
        sizes = (proba if is_dask(proba) else truth).chunks[0]
        weights: list[Delayed] | list[None] = [None] * len(sizes)
        if sample_weight is not None:
            weights = row_chunks(_checked(sample_weight, proba.shape[0]), sizes)
        parts = zip(
            row_chunks(truth, sizes), row_chunks(proba, sizes), weights, strict=True
        )
        self._chunks = dask.persist(
            *(
                dask.delayed(_prepare)(*part, (size, proba.shape[1]))
                for part, size in zip(parts, sizes, strict=True)
                if size
            )
        )
        self.total = float(self._sum(getattr, "total"))
        self.positives = self._sum(getattr, "positives")

    def count(self, gains: Gains | Array) -> Array:
        """Make one pass, and sum the chunks' counts of the rule's decisions."""
        return self._sum(Rows.count, dask.delayed(gains, traverse=False))

    def _sum(self, func: Callable[..., Array], argument: str | Delayed) -> Array:
        terms = [dask.delayed(func)(chunk, argument) for chunk in self._chunks]
        while len(terms) > 1:
            terms = [
                dask.delayed(reduce)(operator.add, terms[i : i + FAN_IN])
                for i in range(0, len(terms), FAN_IN)
            ]
        return terms[0].compute()


def map_chunks(
    func: Callable[[Data, int], Held], proba: Foreign, dtype: Dtype
) -> Foreign:
    """Apply ``func(chunk, index of its first row)`` lazily to whole rows."""
    proba = proba.rechunk({1: -1})
    sizes, width = proba.chunks[0], proba.shape[1]
    starts = np.cumsum([0, *sizes])

    def apply(chunk: Foreign, block_id: tuple[int, int]) -> Held:
        _check_shape(chunk, (sizes[block_id[0]], width), "y_proba")
        if chunk.shape[0] == 0:
            return chunk.astype(dtype)
        return func(chunk, int(starts[block_id[0]]))

    meta = da.utils.meta_from_array(proba, dtype=dtype)
    return proba.map_blocks(apply, dtype=dtype, meta=meta)


def _prepare(
    truth: Data, proba: Data, weights: Array | None, shape: tuple[int, int]
) -> Rows:
    if weights is not None:
        _check_shape(weights, shape[:1], "sample_weight")
    return Rows(
        on_host(truth, shape, "y_true"),
        on_host(proba, shape, "y_proba"),
        weights,
        check=True,
    )


def on_host(chunk: Data, shape: tuple[int, int], name: str) -> Matrix:
    matrix = to_host(chunk, name)
    _check_shape(matrix, shape, name)
    return matrix


def _check_shape(chunk: Held, shape: tuple[int, ...], name: str) -> None:
    """Dask takes a chunk's declared shape on trust."""
    if tuple(chunk.shape) != shape:
        raise ValueError(
            f"{name} has a chunk of shape {tuple(chunk.shape)}, where its Dask array "
            f"declares {shape}."
        )


def row_chunks(array: Foreign, sizes: tuple[int, ...]) -> list[Delayed]:
    if is_dask(array):
        return list(array.rechunk((sizes, *array.shape[1:])).to_delayed().ravel())
    bounds = pairwise(np.cumsum([0, *sizes]))
    return [dask.delayed(array[start:stop], traverse=False) for start, stop in bounds]


def _checked(sample_weight: Foreign, n_rows: int) -> Held:
    if is_dask(sample_weight) and sample_weight.shape == (n_rows,):
        weights = sample_weight.astype(np.float64)
        as_weights(dask.compute(weights.min(), weights.max()), 2)
    else:
        weights = as_weights(to_host(sample_weight, "sample_weight"), n_rows)
    return exact_weights(weights)
