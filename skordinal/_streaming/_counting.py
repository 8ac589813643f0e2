"""Counting a rule's decisions on all the labelled rows, wherever they are.

Each step of the solver is one such pass. ``truth`` is an indicator matrix for per-label
rules, and a vector of class codes for matrix rules.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from skordinal._data._containers import is_dask, on_accelerator, shape_of
from skordinal._data._types import Array, Data, Held, Matrix
from skordinal._data._validation import as_weights
from skordinal._kernels._gains import Gains
from skordinal._streaming._blocks import ClassBlock, CountingBlock, host_block
from skordinal._streaming._streamed import (
    Pass,
    Streamed,
    call_on_rows,
    row_blocks,
    threaded_map,
)

# A float64 holds whole numbers of this many bits exactly.
_FLOAT_BITS = 53


@dataclass(eq=False)
class CountableRows:
    """Labelled rows in blocks: in memory, made on each pass, or on Dask's workers.

    ``total`` is their weight. If ``expected``, the positives and the counts end with
    what the probabilities lead one to expect.
    """

    sum_blocks: Pass[CountingBlock]
    total: float
    expected: bool = False

    @cached_property
    def positives(self) -> Array:
        """The weight of each label."""
        return self.sum_blocks(operator.methodcaller("positives", self.expected))

    def count(self, gains: Gains | Array) -> Array:
        """Send one rule to the blocks, and sum their counts of its decisions."""
        return self.sum_blocks(operator.methodcaller("count", gains, self.expected))


def open_rows(
    truth: Held, proba: Held, sample_weight: Data, n_jobs: int | None
) -> CountableRows:
    """Get a user's rows ready to be counted, and check each of their values once."""
    if tuple(truth.shape) != tuple(proba.shape):
        raise ValueError(
            "y_true and y_proba must have the same shape, got "
            f"{tuple(truth.shape)} and {tuple(proba.shape)}."
        )
    if is_dask(truth) or is_dask(proba):
        return _open_dask_rows(truth, proba, sample_weight)
    weights = exact_weights(as_weights(sample_weight, proba.shape[0]))
    return count_rows(truth, proba, weights, check=True, n_jobs=n_jobs)


def count_rows(
    truth: Held,
    proba: Held | Streamed,
    weights: Array | None = None,
    *,
    check: bool = False,
    expected: bool = False,
    n_jobs: int | None = None,
) -> CountableRows:
    """Get rows ready to be counted. Streamed ones give the very same counts."""
    cuts = row_blocks(proba, by_class=truth.ndim == 1)
    label = partial(_labelled_block, check=check)
    total = _total_weight(weights, proba.shape[0])
    if isinstance(proba, Streamed):
        sum_streamed = proba.prepare_pass(label, cuts, (truth, weights))
        return CountableRows(sum_streamed, total, expected)
    each = threaded_map(len(cuts), n_jobs)
    blocks = list(each(partial(call_on_rows, label, (proba, truth, weights)), cuts))

    def sum_blocks(func: Callable[[CountingBlock], Array], /) -> Array:
        return reduce(operator.iadd, each(func, blocks))

    return CountableRows(sum_blocks, total, expected)


def exact_weights(weights: Array | None) -> Array | None:
    """Round weights to whole units so fine that their sums are exact in any order."""
    if weights is None:
        return None
    # The sum of all the weights is below 2 to this power.
    sum_exponent = np.frexp(float(weights.max()))[1] + len(weights).bit_length()
    return np.rint(np.ldexp(weights, _FLOAT_BITS - sum_exponent))


def _open_dask_rows(truth: Held, proba: Held, sample_weight: Data) -> CountableRows:
    """Keep each chunk on a worker, with its labels and weights.

    Counts of exact weights are whole numbers, so the chunks change no sum.
    """
    from skordinal._streaming._dask import check_lazy_weights, prepare_chunks

    n_rows = proba.shape[0]
    if is_dask(sample_weight) and shape_of(sample_weight) == (n_rows,):
        weights = exact_weights(check_lazy_weights(sample_weight))
    else:
        weights = exact_weights(as_weights(sample_weight, n_rows))
    sum_blocks = prepare_chunks(_checked_blocks, truth, proba, weights)
    return CountableRows(sum_blocks, _total_weight(weights, n_rows))


def _checked_blocks(
    truth: Matrix, proba: Matrix, weights: Array | None
) -> list[CountingBlock]:
    label = partial(_labelled_block, check=True)
    parts = proba, truth, weights
    return [call_on_rows(label, parts, rows) for rows in row_blocks(proba)]


def _total_weight(weights: Array | None, n_rows: int) -> float:
    return float(n_rows if weights is None else weights.sum())


def _labelled_block(
    proba: Held, truth: Held, weights: Array | None, *, check: bool
) -> CountingBlock:
    block: CountingBlock
    if truth.ndim == 1:
        block = ClassBlock(proba)
    elif on_accelerator(proba):
        from skordinal._streaming._torch import TorchBlock

        block = TorchBlock(proba)
    else:
        block = host_block(proba)
    if check:
        block.check()
    block.label(truth, weights)
    return block
