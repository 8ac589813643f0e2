"""Mixtures of per-label rules, which users can build, change and apply."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from skordinal._data import (
    Array,
    Budget,
    Data,
    Floats,
    Foreign,
    Held,
    Indices,
    Label,
    Matrix,
    Seed,
    as_matrix,
    check_budget,
    check_sparse,
    column_labels,
    computed,
    float_dtype,
    is_a,
    is_dask,
    is_sparse,
    like,
    numpy_dtype,
    on_accelerator,
    shape_of,
    to_host,
)
from skordinal._kernels import Gains
from skordinal._rules._randomized import (
    Decider,
    Randomized,
    Ranker,
    as_coefficients,
    check_shares,
    check_width,
    decisions_of,
)
from skordinal._streaming import DenseBlock, host_block, map_blocks


class RandomizedWeightedClassifier(Randomized):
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

    _by_class = False
    # The names of the columns that it was found on, where they had any.
    _tags: tuple[Label, ...] = ()

    def __init__(self, k: Budget, a: Data, b: Data, p: Data) -> None:
        parts = _checked(k, a, b, p)
        self.k = parts[0]
        self.a, self.b, self.p = (part.copy() for part in parts[1:])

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
        if is_a(y_proba, "pandas", "Series"):
            return self.predict(y_proba.to_frame().T, dtype, seed).to_numpy(copy=True)[
                0
            ]
        if len(shape_of(y_proba)) == 1:
            check_sparse(y_proba, "y_proba")
            row = (
                y_proba if hasattr(y_proba, "reshape") else to_host(y_proba, "y_proba")
            )
            return self.predict(row.reshape(1, -1), dtype, seed).reshape(-1)
        proba = as_matrix(y_proba, "y_proba")
        entropy = int(np.random.default_rng(seed).integers(2**63))
        predict = partial(self._predict, dtype=dtype, entropy=entropy, n_jobs=n_jobs)
        if is_dask(proba):
            from skordinal._streaming._dask import map_chunks

            self._parts(proba)
            return map_chunks(
                lambda chunk, first: like(
                    predict(to_host(chunk, "y_proba"), first), chunk, dtype
                ),
                proba,
                numpy_dtype(dtype, proba),
            )
        order = _order_of(self._tags, column_labels(y_proba))
        if order is None:
            return like(predict(proba, 0), y_proba, dtype)
        return like(predict(proba[:, order], 0)[:, np.argsort(order)], y_proba, dtype)

    def _predict(
        self,
        proba: Foreign,
        first_row: int,
        *,
        dtype: DTypeLike | Foreign,
        entropy: int,
        n_jobs: int | None,
    ) -> Held:
        stream = np.random.PCG64(entropy).advance(first_row)
        draws = np.random.Generator(stream).random(proba.shape[0])
        if is_sparse(proba):
            return decisions_of(self, proba, draws, n_jobs).astype(
                numpy_dtype(dtype, proba)
            )

        gains = Gains(*self._parts(proba), float_dtype(proba))
        if on_accelerator(proba):
            from skordinal._streaming._torch import TorchBlock

            make_block: type[DenseBlock | TorchBlock] = TorchBlock
            out = proba.new_zeros(proba.shape, dtype=bool)
        else:
            make_block = DenseBlock
            out = np.zeros(proba.shape, numpy_dtype(dtype, proba))

        def fill(rows: slice) -> None:
            make_block(proba, rows).decide_into(
                gains, self._which(draws, rows), out[rows]
            )

        map_blocks(fill, proba, self._by_class, n_jobs)
        return out

    def _parts(self, proba: Held) -> tuple[Budget, Floats, Floats]:
        """Check the attributes anew: they are public, and the kernels trust them."""
        k, a, b, _ = _checked(self.k, self.a, self.b, self.p)
        check_width(proba, a.shape[1])
        return k, a, b

    @property
    def _gains(self) -> Array:
        return np.stack([self.a, self.b], axis=1)

    def _deciders(self, proba: Matrix, groups: list[slice]) -> list[Decider]:
        k, a, b = self._parts(proba)

        def decider(rules: slice) -> Decider:
            gains = Gains(k, a[rules], b[rules], float_dtype(proba))
            return lambda rows, which: host_block(proba, rows).decide(gains, which)

        return list(map(decider, groups))

    def _ranker(self, proba: Matrix, n_labels: int) -> Ranker:
        k, a, b = self._parts(proba)
        # A range that limits nothing decides as 0 does, and ranks without rounding.
        gains = Gains(k or (0, None), a, b, float_dtype(proba)).top(n_labels)
        return lambda rows, which: host_block(proba, rows).rank(gains, which)


def marker_of(
    mixture: Randomized, like: Array
) -> Callable[[Array, Floats | None, Array], None]:
    """Return what takes dense rows, their draws and zeros, and sets the decisions."""
    assert isinstance(mixture, RandomizedWeightedClassifier)
    gains = Gains(*mixture._parts(like), float_dtype(like))

    def mark(proba: Array, draws: Floats | None, out: Array) -> None:
        rows = slice(0, len(proba))
        DenseBlock(proba, rows).decide_into(gains, mixture._which(draws, rows), out)

    return mark


def name_tags(mixture: Randomized, *tables: Data) -> None:
    """Have a mixture keep the column names of the first table that has any."""
    for names in map(column_labels, tables):
        names = [n.item() if isinstance(n, np.generic) else n for n in names]
        is_plain = all(type(name) in (str, int, float, tuple) for name in names)
        if names and is_plain and len(set(names)) == len(names):
            vars(mixture)["_tags"] = tuple(names)
            return


def _order_of(tags: tuple[Label, ...], columns: list[Label]) -> Indices | None:
    """Return where each tag is among the columns, or None to go by position."""
    if not tags or not columns or list(tags) == columns:
        return None
    place = {tag: i for i, tag in enumerate(tags)}
    # Numbers may be tags or mere positions, so only text can be matched.
    is_text = all(isinstance(tag, str) for tag in tags)
    if is_text and len(columns) == len(tags) and place.keys() == set(columns):
        return np.argsort([place[name] for name in columns])
    if any(place.get(name, i) != i for i, name in enumerate(columns)):
        raise ValueError(
            f"The columns of y_proba must be those that the rule was found on, "
            f"{list(tags[:20])}, got {columns[:20]}."
        )
    return None


def _checked(
    k: Budget, a: Data, b: Data, p: Data
) -> tuple[Budget, Floats, Floats, Floats]:
    slopes, offsets = as_coefficients(a, "a"), as_coefficients(b, "b")
    shares = as_coefficients(p, "p")
    shapes = slopes.shape, offsets.shape, shares.shape
    if (
        slopes.ndim != 2
        or not slopes.size
        or shapes[1:] != (slopes.shape, slopes.shape[:1])
    ):
        raise ValueError(
            "a and b must have shape (n_rules, n_labels), and p shape (n_rules,), "
            f"got {shapes}."
        )
    check_shares(shares)
    return check_budget(k, slopes.shape[1]), slopes, offsets, shares
