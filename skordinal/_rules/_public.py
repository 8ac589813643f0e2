"""Mixtures of rules as users see them, and may build, change and apply them.

A fitted model hands out copies of its rules in these classes. Their attributes are
public, so ``predict`` checks them on each call.
"""

from copy import deepcopy
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from skordinal._data._containers import (
    as_matrix,
    column_labels,
    computed,
    dense,
    float_dtype,
    is_a,
    is_dask,
    is_sparse,
    like,
    numpy_dtype,
    on_accelerator,
    shape_of,
    stacked,
    to_host,
)
from skordinal._data._names import (
    check_same_order,
    find_names,
    is_unnamed,
)
from skordinal._data._sparse import check_sparse
from skordinal._data._types import (
    Array,
    Csr,
    Data,
    Floats,
    Foreign,
    Held,
    Indices,
    Label,
    Seed,
)
from skordinal._data._validation import Budget, check_budget
from skordinal._kernels._gains import FIRST_RULE, Gains
from skordinal._stored import Stored
from skordinal._streaming._blocks import DenseBlock, SparseBlock
from skordinal._streaming._streamed import row_blocks, rows_of, threaded_map


class RandomizedMatrixClassifier(Stored):
    """A mixture of rules ``argmax(y_proba @ gains[i])``, with weights ``p``."""

    def __init__(self, gains: Array, p: Array) -> None:
        self.gains = gains
        self.p = p

    def __repr__(self) -> str:
        n_rules, n_classes, _ = self.gains.shape
        return f"<{type(self).__name__}: {n_rules=}, {n_classes=}>"


class RandomizedWeightedClassifier(Stored):
    """A mixture of per-label rules.

    Each row draws rule i with probability ``p[i]``, and gets the ``k`` labels with the
    largest gains ``a[i] * y_proba + b[i]``. Ties go to the lower index.

    Parameters
    ----------
    k : int or pair (fewest, most)
        The number of labels per row. With 0, every label with a gain above 0. With a
        pair, those labels too, but at least the ``fewest`` best and at most the
        ``most`` best; ``most`` may be None.
    a, b : array-like of shape (n_rules, n_labels)
        The slopes and offsets of the gains.
    p : array-like of shape (n_rules,)
        The probability of each rule.

    Examples
    --------
    >>> from skordinal.frank_wolfe import RandomizedWeightedClassifier
    >>> rule = RandomizedWeightedClassifier(1, a=[[1, 3]], b=[[0, 0]], p=[1])
    >>> rule.predict([[0.9, 0.1], [0.7, 0.3]])
    array([[1., 0.],
           [0., 1.]])
    """

    # The names of the columns that it was found on, where they had any.
    _tags: tuple[Label, ...] = ()

    def __init__(self, k: Budget, a: Data, b: Data, p: Data) -> None:
        self.k, self.a, self.b, self.p = deepcopy(_check_parts(k, a, b, p))

    def __repr__(self) -> str:
        n_rules, n_labels = np.shape(self.a)
        return f"<{type(self).__name__}: {n_rules=}, {n_labels=}, k={self.k}>"

    def predict(
        self,
        y_proba: Foreign,
        dtype: DTypeLike | Foreign = None,
        seed: Seed | np.random.Generator = None,
        *,
        n_jobs: int | None = None,
    ) -> Foreign:
        """Draw one rule for each row, and apply it.

        Parameters
        ----------
        y_proba : array-like, sparse matrix, Dask array or tensor
            Probabilities, of shape (n_samples, n_labels), or a single row. If the rule
            was found on a DataFrame, a DataFrame's columns are matched by name.
        dtype : dtype, default=None
            The result's dtype; by default that of ``y_proba``.
        seed : int, Generator, RandomState or None, default=None
            Seeds the draws. A row's draw depends on the seed and its position alone.
        n_jobs : int, default=None
            The number of threads, as in joblib.

        Returns
        -------
        array-like
            0 and 1, in the shape and container of ``y_proba``; lazy for a Dask array.
        """
        y_proba = computed(y_proba)
        if len(shape_of(y_proba)) == 1:
            return self._predict_row(y_proba, dtype, seed)
        proba = as_matrix(y_proba, "y_proba")
        k, slopes, offsets, shares = _check_parts(self.k, self.a, self.b, self.p)
        if proba.shape[1] != slopes.shape[1]:
            raise ValueError(
                f"y_proba must have {slopes.shape[1]} columns, one for each label of "
                f"the rule, got {proba.shape[1]}."
            )
        decide = partial(
            _decide,
            gains=Gains(k, slopes, offsets, float_dtype(proba)),
            shares=shares,
            entropy=int(np.random.default_rng(seed).integers(2**63)),
            dtype=dtype,
            n_jobs=n_jobs,
        )
        if is_dask(proba):
            from skordinal._streaming._dask import map_chunks

            def decide_chunk(chunk: Foreign, first_row: int) -> Held:
                return like(decide(to_host(chunk, "y_proba"), first_row), chunk, dtype)

            return map_chunks(decide_chunk, proba, numpy_dtype(dtype, proba))
        order = _order_of(self._tags, column_labels(y_proba))
        if order is None:
            return like(decide(proba, 0), y_proba, dtype)
        return like(decide(proba[:, order], 0)[:, np.argsort(order)], y_proba, dtype)

    def _predict_row(
        self, row: Foreign, dtype: DTypeLike | Foreign, seed: Seed | np.random.Generator
    ) -> Foreign:
        if is_a(row, "pandas", "Series"):
            # As a frame, its index is matched to the tags by name.
            decisions = self.predict(row.to_frame().T, dtype, seed)
            return decisions.to_numpy(copy=True)[0]
        check_sparse(row, "y_proba")
        if not hasattr(row, "reshape"):
            row = to_host(row, "y_proba")
        return self.predict(row.reshape(1, -1), dtype, seed).reshape(-1)


Randomized = RandomizedMatrixClassifier | RandomizedWeightedClassifier


def drawn(shares: Floats, draws: Floats) -> Indices:
    """Return the interval of the cumulative shares in which each draw lies."""
    bounds = np.cumsum(shares)
    return np.searchsorted(bounds[:-1] / bounds[-1], draws, side="right")


def _decide(
    proba: Foreign,
    first_row: int,
    *,
    gains: Gains,
    shares: Floats,
    entropy: int,
    dtype: DTypeLike | Foreign,
    n_jobs: int | None,
) -> Held:
    """Check and decide some rows, which begin at ``first_row`` of the whole input."""
    stream = np.random.PCG64(entropy).advance(first_row)
    draws = np.random.Generator(stream).random(proba.shape[0])

    def which(rows: slice) -> Indices:
        return FIRST_RULE if len(shares) == 1 else drawn(shares, draws[rows])

    cuts = row_blocks(proba)
    each = threaded_map(len(cuts), n_jobs)
    if is_sparse(proba):

        def decide(rows: slice) -> Csr:
            block = SparseBlock(rows_of(proba, rows))
            block.check()
            return block.select(gains, which(rows)).to_csr(proba.shape[1])

        decisions = stacked(list(each(decide, cuts)))
        return decisions.astype(numpy_dtype(dtype, proba))

    if on_accelerator(proba):
        from skordinal._streaming._torch import TorchBlock

        make_block: type[DenseBlock | TorchBlock] = TorchBlock
        out = proba.new_zeros(proba.shape, dtype=bool)
    else:
        make_block = DenseBlock
        out = np.zeros(proba.shape, numpy_dtype(dtype, proba))

    def fill(rows: slice) -> None:
        block = make_block(proba[rows])
        block.decide_into(gains, which(rows), out[rows], check=True)

    list(each(fill, cuts))
    return out


def name_tags(mixture: RandomizedWeightedClassifier, *tables: Data) -> None:
    """Have a mixture keep the column names of the first table that has any."""
    for names in map(column_labels, tables):
        names = [n.item() if isinstance(n, np.generic) else n for n in names]
        is_plain = all(type(name) in (str, int, float, tuple) for name in names)
        if names and is_plain and len(set(names)) == len(names):
            mixture._tags = tuple(names)
            return


def _order_of(tags: tuple[Label, ...], columns: list[Label]) -> list[int] | None:
    """Return where each tag is among the columns, or None to go by position."""
    if list(tags) == columns:
        return None
    if is_unnamed(tags) or is_unnamed(columns):
        # Default names may be tags or mere positions, so they cannot be matched.
        check_same_order(columns, tags, "The columns of y_proba")
        return None
    return find_names(tags, columns, "The columns of y_proba")


def as_coefficients(values: Data, name: str) -> Floats:
    """Return a finite float64 array."""
    array = np.asarray(dense(to_host(values, name)), dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    return array


def _check_parts(
    k: Budget, a: Data, b: Data, p: Data
) -> tuple[Budget, Floats, Floats, Floats]:
    slopes = as_coefficients(a, "a")
    offsets = as_coefficients(b, "b")
    shares = as_coefficients(p, "p")
    is_matrix = slopes.ndim == 2 and slopes.size > 0
    if not is_matrix or offsets.shape != slopes.shape or shares.shape != (len(slopes),):
        raise ValueError(
            "a and b must have shape (n_rules, n_labels), and p shape (n_rules,), "
            f"got {slopes.shape, offsets.shape, shares.shape}."
        )
    if shares.min() < 0 or abs(shares.sum() - 1) > 1e-4:
        raise ValueError(f"p must be non-negative and sum to 1, got {shares}.")
    return check_budget(k, slopes.shape[1]), slopes, offsets, shares
