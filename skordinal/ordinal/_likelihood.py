"""The loss of a linear cumulative link model, with its gradient and its Hessian."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import pinvh
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.utils import gen_batches

from skordinal._data import Csr, Floats, Indices, Matrix, is_sparse
from skordinal.ordinal._distributions import Distribution, Terms

# Multiplies a vector by the inverse of a Hessian.
Inverse: TypeAlias = Callable[[Floats], Floats]

# Past this width, products with the Hessian are cheaper than forming it.
_MOST_DIRECT_FEATURES = 300
# Rows are centred and multiplied in blocks of this many cells, which stay in cache.
_BLOCK_CELLS = 2**15


@dataclass(frozen=True)
class Point:
    """The coefficients followed by the thresholds, and the rows' weighted terms."""

    x: Floats
    loss: float
    terms: Terms


@dataclass(frozen=True)
class _Curvature:
    """Second derivatives: ``scores`` for each row, ``mixed`` as thresholds by rows."""

    scores: Floats
    mixed: sp.csc_array
    thresholds: Csr


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The weights are positive and sum to 1, and every code from 0 occurs.

    Rows are measured from ``centre``, or a column's mean would be confused with the
    thresholds. It is taken off within each product, so X is never copied.
    """

    X: Matrix
    centre: Floats
    codes: Indices
    weights: Floats
    distribution: Distribution
    alpha: float

    @classmethod
    def of(
        cls,
        X: Matrix,
        codes: Indices,
        weights: Floats,
        distribution: Distribution,
        alpha: float,
    ) -> Self:
        total = weights.sum()
        if is_sparse(X):
            centre = weights @ X / total
        else:
            # Unlike a mean, a median leaves exactly 0 of a constant column.
            centre = np.median(X[:: len(codes) // 256 + 1], axis=0)
        return cls(X, centre, codes, weights / total, distribution, alpha / total)

    def split(self, x: Floats) -> tuple[Floats, Floats]:
        return x[: len(self.centre)], x[len(self.centre) :]

    def scores(self, coef: Floats) -> Floats:
        return self.X @ coef - self.centre @ coef

    def at(self, x: Floats) -> Point:
        coef, cuts = self.split(x)
        edges, scores = np.r_[-np.inf, cuts, np.inf], self.scores(coef)
        lower, upper = edges[self.codes] - scores, edges[1:][self.codes] - scores
        with np.errstate(all="ignore"):
            terms = self.distribution.terms(lower, upper)
            for term in terms:
                term *= self.weights
            return Point(x, terms.loss.sum() + self.alpha * (coef @ coef) / 2, terms)

    def gradient(self, point: Point) -> Floats:
        lower, upper = point.terms.by_lower, point.terms.by_upper
        by_coef = self.alpha * self.split(point.x)[0] - self._by_feature(lower + upper)
        return np.r_[by_coef, self._by_cut(lower, upper)]

    def inverse_hessian(self, point: Point) -> Inverse:
        curvature = self._curvature(point.terms)
        if is_sparse(self.X) or len(self.centre) > _MOST_DIRECT_FEATURES:
            return self._by_conjugate_gradients(curvature)
        features = self.alpha * np.eye(len(self.centre))
        for block in self._blocks(curvature.scores):
            features += block.T @ block
        mixed = curvature.mixed @ self.X
        mixed -= np.outer(curvature.mixed.sum(axis=1), self.centre)
        hessian = np.block(
            [[features, mixed.T], [mixed, curvature.thresholds.toarray()]]
        )
        # A unit diagonal undoes the columns' scales. Collinear ones share their effect.
        scale = _inverse_roots(np.diag(hessian))
        inverse = pinvh(hessian * scale * scale[:, None], rtol=1e-13)
        return lambda gradient: scale * (inverse @ (scale * gradient))

    def _by_feature(self, by_row: Floats) -> Floats:
        return by_row @ self.X - by_row.sum() * self.centre

    def _by_cut(self, lower: Floats, upper: Floats) -> Floats:
        """Sum over the rows that have each threshold as their lower or upper edge."""
        sums = np.bincount(self.codes, lower)[1:] + np.bincount(self.codes, upper)[:-1]
        return sums.astype(np.float64, copy=False)

    def _blocks(self, by_row: Floats) -> Iterator[Floats]:
        """Yield the centred rows of a dense X, times the roots of ``by_row``."""
        roots = np.sqrt(by_row)[:, None]
        for rows in gen_batches(len(roots), _BLOCK_CELLS // len(self.centre) + 128):
            block = self.X[rows] - self.centre
            block *= roots[rows]
            yield block

    def _curvature(self, terms: Terms) -> _Curvature:
        codes, n_cuts = self.codes, int(self.codes.max())
        lower = terms.by_lower_twice + terms.by_both
        upper = terms.by_upper_twice + terms.by_both
        # The outermost edges are infinite, so what they add to any threshold is 0.
        places = np.column_stack([codes - 1, codes]).clip(0, n_cuts - 1).ravel()
        values = -np.column_stack([lower, upper]).ravel()
        parts = values, places, np.arange(0, len(places) + 1, 2)
        own = self._by_cut(terms.by_lower_twice, terms.by_upper_twice)
        beside = np.bincount(codes, terms.by_both)[1:-1]
        return _Curvature(
            (lower + upper).clip(0),
            sp.csc_array(parts, shape=(n_cuts, len(codes))),
            sp.diags_array([beside, own, beside], offsets=[-1, 0, 1], format="csr"),
        )

    def _by_conjugate_gradients(self, curvature: _Curvature) -> Inverse:
        """Solve the more exactly, the smaller the gradient."""
        by_coef = self._squares(curvature.scores) + self.alpha
        scale = _inverse_roots(np.r_[by_coef, curvature.thresholds.diagonal()])

        def product(direction: Floats) -> Floats:
            coef, cuts = self.split(scale * direction)
            scores = self.scores(coef)
            by_row = curvature.scores * scores + cuts @ curvature.mixed
            by_coef = self._by_feature(by_row) + self.alpha * coef
            by_cut = curvature.mixed @ scores + curvature.thresholds @ cuts
            return scale * np.r_[by_coef, by_cut]

        def solve(gradient: Floats) -> Floats:
            hessian = LinearOperator((len(scale),) * 2, product, dtype=np.float64)
            rtol = float(np.clip(np.linalg.norm(scale * gradient), 1e-5, 1e-2))
            found, _ = cg(
                hessian, scale * gradient, rtol=rtol, atol=1e-14, maxiter=1000
            )
            return scale * found

        return solve

    def _squares(self, by_row: Floats) -> Floats:
        """Return each centred column's weighted sum of squares."""
        X, centre = self.X, self.centre
        if not is_sparse(X):
            return np.sum([(b * b).sum(axis=0) for b in self._blocks(by_row)], axis=0)
        squares = by_row @ X.power(2)
        centred = squares - centre * (2 * (by_row @ X) - centre * by_row.sum())
        # What is left of a constant column is rounding.
        return np.where(centred > 1e-13 * squares, centred, 0)


def _inverse_roots(diagonal: Floats) -> Floats:
    """Return 0 for a parameter with no curvature, which then stays where it is."""
    return np.where(diagonal > 0, diagonal, np.inf) ** -0.5
