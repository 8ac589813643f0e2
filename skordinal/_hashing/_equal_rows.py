"""Equal rows of X: categories, which new rows will share, and copies, which they won't.

Each fold's model gives a category another output, so a cut could divide it by fold,
which no new row can follow. Copies in different folds show a model its held-out rows.
"""

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from skordinal._data._containers import (
    is_dask,
    is_lazy,
    is_mapping,
    is_sparse,
    is_tensor,
    n_rows_of,
)
from skordinal._data._sample import Sample
from skordinal._data._target import one_hot
from skordinal._data._types import Array, Csr, Foreign, Indices, Matrix
from skordinal._hashing._rows import row_hashes

# A set of this many equal rows is a category. In a smaller one, each row's own label
# would be too large a part of what the other folds' models say about it.
_MIN_CATEGORY_ROWS = 20
# A category's mean output has seen all its labels. From many such means a rule would
# pick the lucky ones, whereas a cut that divides a small category moves no rate far.
_MAX_POOLED_CATEGORIES = 10
# Smaller sets are copies if this share of all rows repeat an earlier one, and this
# share of the repeats have its label too. Rows that are equal by chance often differ.
_MIN_SHARE_REPEATED = 0.02
_MIN_SHARE_AGREEING = 0.98
# Fewer distinct rows are the cells of a design, and too few to hold any of them out.
_MIN_DISTINCT_ROWS = 20


def number_equal_rows(X: Foreign) -> Indices:
    """Give equal rows one number, in the order of their first occurrence.

    The rows of an X that loads them one by one, such as a Dataset, count as distinct.
    """
    if is_dask(X):
        meta = np.empty(0, np.uint64)
        hashes = X.map_blocks(
            row_hashes, drop_axis=range(1, X.ndim), meta=meta
        ).compute()
    elif is_lazy(X) or _is_in_memory(X):
        hashes = row_hashes(X)
    else:
        return np.arange(n_rows_of(X))
    _, firsts, sets = np.unique(hashes, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[sets]


def copies_as_groups(equal_rows: Indices, truth: Csr) -> Indices | None:
    """Return groups that keep each row with its copies, or None if there are none."""
    rows = np.arange(len(equal_rows))
    _, firsts, sizes = np.unique(equal_rows, return_index=True, return_counts=True)
    originals = np.where(
        sizes[equal_rows] < _MIN_CATEGORY_ROWS, firsts[equal_rows], rows
    )
    repeats = np.flatnonzero(originals != rows)
    has_repeats = len(repeats) >= _MIN_SHARE_REPEATED * len(rows)
    if len(firsts) < _MIN_DISTINCT_ROWS or not has_repeats:
        return None
    n_differences = (truth[repeats] != truth[originals[repeats]]).sum(axis=1)
    if np.mean(n_differences == 0) < _MIN_SHARE_AGREEING:
        return None
    return np.unique(originals, return_inverse=True)[1]


def find_categories(sample: Sample, sets: Indices, folds: Indices) -> Csr | None:
    """Return an indicator of the largest categories, or None if the sample has none.

    ``sets`` numbers the sample's equal rows, and ``folds`` says which model answered
    for each. Related rows count for less as far as they share their labels, though each
    group for one row at least. The mean of a few patients' visits would give theirs.
    """
    sizes: Array = _count_distinct(sample.rows, sets)
    if sample.related is not None:
        n_groups = _count_distinct(sample.related, sets)
        sizes = np.maximum(sizes / sample.discounted().design_effect, n_groups)
    largest = np.argsort(-sizes, kind="stable")[:_MAX_POOLED_CATEGORIES]
    largest = largest[sizes[largest] >= _MIN_CATEGORY_ROWS]
    if not len(largest):
        return None
    # The hash rounds to float32, so a model may tell rows apart that it does not.
    cells, cell_of = np.unique(sets * (folds.max() + 1) + folds, return_inverse=True)
    within_folds = pooled(sample, one_hot(cell_of, len(cells)))
    gaps = abs(within_folds.outputs - sample.outputs).sum(axis=1)
    is_told_apart = gaps > 1e-4 * abs(sample.outputs).sum(axis=1).mean()
    kept = np.setdiff1d(largest, sets[is_told_apart])
    return one_hot(sets, len(sizes))[:, kept] if len(kept) else None


def pooled(sample: Sample, categories: Csr, outputs: Matrix | None = None) -> Sample:
    """Give each category's rows its row of ``outputs``, or else their mean output."""
    if outputs is None:
        weights = categories.T @ sp.diags_array(sample.row_weights)
        shares = sp.diags_array(1 / weights.sum(axis=1)) @ weights
        outputs = shares @ sample.outputs
    others = sp.diags_array(1.0 - categories.sum(axis=1)).tocsr()
    mixed = others @ sample.outputs + categories @ outputs
    return sample.with_outputs(mixed.astype(sample.outputs.dtype))


def _count_distinct(units: Indices, sets: Indices) -> Indices:
    return np.diff(sp.csr_array((np.ones(len(sets)), (sets, units))).indptr)


def _is_in_memory(X: Foreign) -> bool:
    if is_mapping(X):
        return all(map(_is_in_memory, X.values()))
    is_table = nw.dependencies.is_into_dataframe(X) or nw.dependencies.is_into_series(X)
    is_array = isinstance(X, np.ndarray | list | tuple) or is_sparse(X) or is_tensor(X)
    return bool(is_table or is_array)
