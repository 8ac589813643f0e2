"""Mixtures of rules, which draw one rule for each row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import TypeAlias

import numpy as np
from sklearn.utils import check_scalar

from skordinal._data import (
    Array,
    Csr,
    Data,
    Floats,
    Held,
    Indices,
    Matrix,
    dense,
    float_dtype,
    one_hot,
    stacked,
    to_host,
)
from skordinal._kernels import FIRST_RULE, gain_matrices
from skordinal._stored import Stored
from skordinal._streaming import ClassBlock, map_blocks

# Functions of a block's rows, and of the rule that each of them uses.
Decider: TypeAlias = Callable[[slice, Indices], Csr]
Ranker: TypeAlias = Callable[[slice, Indices], Indices]


def as_coefficients(values: Data, name: str) -> Floats:
    """Return a finite float64 array."""
    array = np.asarray(dense(to_host(values, name)), dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    return array


def check_shares(shares: Floats) -> None:
    if shares.min(initial=0) < 0 or abs(shares.sum() - 1) > 1e-4:
        raise ValueError(f"p must be non-negative and sum to 1, got {shares}.")


def check_width(proba: Held, n_labels: int) -> None:
    if proba.shape[1] != n_labels:
        raise ValueError(
            f"y_proba must have {n_labels} columns, one for each label of the rule, "
            f"got {proba.shape[1]}."
        )


class Randomized(Stored, ABC):
    """What both kinds of mixture do, given how each applies its rules to a block."""

    p: Array
    _by_class: bool

    def _which(self, draws: Floats | None, rows: slice) -> Indices:
        if draws is None or len(self.p) == 1:
            return FIRST_RULE
        if len(draws) < rows.stop:
            raise ValueError(
                f"draws must hold a number for each row, got {len(draws)}."
            )
        return drawn(self.p, draws[rows])

    @property
    @abstractmethod
    def _gains(self) -> Array:
        """Each rule's ``(a, b)``, or its matrix."""

    @abstractmethod
    def _deciders(self, proba: Matrix, groups: list[slice]) -> list[Decider]:
        """Check the rules, and return what applies each group of them."""

    @abstractmethod
    def _ranker(self, proba: Matrix, n_labels: int) -> Ranker:
        """Check the rules, and return what lists each row's best labels."""


class RandomizedMatrixClassifier(Randomized):
    """A mixture of rules ``argmax(y_proba @ gains[i])``, with weights ``p``."""

    _by_class = True

    def __init__(self, gains: Array, p: Array) -> None:
        self.gains, self.p = gains, p

    def __repr__(self) -> str:
        n_rules, n_classes, _ = self.gains.shape
        return f"<{type(self).__name__}: {n_rules=}, {n_classes=}>"

    @property
    def _gains(self) -> Array:
        return self.gains

    def _matrices(self, proba: Matrix) -> Array:
        """Check the attributes anew: they are public, and the kernels trust them."""
        gains, shares = (
            as_coefficients(self.gains, "gains"),
            as_coefficients(self.p, "p"),
        )
        size = proba.shape[1]
        if shares.ndim != 1 or gains.shape != (len(shares), size, size):
            raise ValueError(
                f"For {size} classes, gains must have shape (n_rules, {size}, {size}) "
                f"and p shape (n_rules,), got {gains.shape} and {shares.shape}."
            )
        check_shares(shares)
        return gain_matrices(gains, float_dtype(proba))

    def _deciders(self, proba: Matrix, groups: list[slice]) -> list[Decider]:
        matrices = self._matrices(proba)

        def decider(rules: slice) -> Decider:
            return lambda rows, which: one_hot(
                ClassBlock(proba, rows).decide(matrices[rules], which), proba.shape[1]
            )

        return list(map(decider, groups))

    def _ranker(self, proba: Matrix, n_labels: int) -> Ranker:
        matrices = self._matrices(proba)
        return lambda rows, which: ClassBlock(proba, rows).rank(
            matrices, which, n_labels
        )


def drawn(shares: Floats, draws: Floats) -> Indices:
    """Return the interval of the cumulative shares in which each draw lies."""
    bounds = np.cumsum(shares)
    return np.searchsorted(bounds[:-1] / bounds[-1], draws, side="right")


def gains_of(mixture: Randomized) -> Floats:
    """Return each rule's ``(a, b)``, or its matrix."""
    return mixture._gains


def decisions_of(
    mixture: Randomized, proba: Matrix, draws: Floats | None, n_jobs: int | None
) -> Csr:
    """Return boolean decisions. Without ``draws``, every row takes the first rule."""
    (decide,) = mixture._deciders(proba, [slice(None)])
    parts = map_blocks(
        lambda rows: decide(rows, mixture._which(draws, rows)),
        proba,
        mixture._by_class,
        n_jobs,
    )
    return stacked(parts)


def ranking_of(
    mixture: Randomized,
    proba: Matrix,
    n_labels: int,
    draws: Floats | None,
    n_jobs: int | None,
) -> Indices:
    """Return each row's best labels, best first. Its decisions are the first ones."""
    check_scalar(n_labels, "n_labels", Integral, min_val=1, max_val=proba.shape[1])
    rank = mixture._ranker(proba, int(n_labels))
    parts = map_blocks(
        lambda rows: rank(rows, mixture._which(draws, rows)),
        proba,
        mixture._by_class,
        n_jobs,
    )
    return np.concatenate(parts, dtype=np.intp)


def policy_of(mixture: Randomized, proba: Matrix, n_jobs: int | None) -> Csr:
    """Return the probability of each decision."""
    shares = mixture.p
    deciders = mixture._deciders(
        proba, [slice(i, i + 1) for i in range(np.size(shares))]
    )

    def policy(rows: slice) -> Csr:
        terms = zip(shares, deciders, strict=True)
        total: Csr = sum(share * decide(rows, FIRST_RULE) for share, decide in terms)
        # A decision that every rule takes is certain, whatever the rounding.
        total.data /= sum(shares)
        return total

    return stacked(map_blocks(policy, proba, mixture._by_class, n_jobs))
