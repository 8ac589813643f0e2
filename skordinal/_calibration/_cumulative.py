"""The cumulative link model, ``P(rank <= j) = F(thresholds[j] - X @ coef)``.

One fit by Newton's method serves ``OrdinalLogisticRegression``, and the link from one
score per row to probabilities, which is the same model with a single feature.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from scipy.linalg import cho_solve_banded, cholesky_banded, eigh, pinvh
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import expit

from skordinal._calibration._distributions import (
    DISTRIBUTIONS,
    Distribution,
    LossTerms,
    mass_between,
)
from skordinal._data._containers import is_sparse, row_slices
from skordinal._data._types import Csr, Floats, Indices, Matrix

# Rows are centred and multiplied in blocks of this many cells, which stay in cache.
_BLOCK_CELLS = 2**15
# A median is taken over about this many rows. It only has to lie among the values.
_MEDIAN_ROWS = 256
# A smaller share of a sum of squares is rounding error, when its mean is taken out.
_MIN_CENTRED_SHARE = 1e-13


Outcome: TypeAlias = Literal["converged", "separable", "unfinished"]
# A function that multiplies a vector by the inverse of a Hessian.
_InverseHessian: TypeAlias = Callable[[Floats], Floats]

# A weak Gaussian prior keeps a link's slope finite when scores separate the classes.
_SLOPE_PRECISION = 1e-3
# A class with a smaller share of the weight gets thresholds too close to tell apart.
_MIN_CLASS_SHARE = 1e-12
# Past this width, products with the Hessian are cheaper than forming it.
_MAX_DENSE_FEATURES = 300
# The same holds past this many thresholds, if there is only one feature.
_MAX_DENSE_THRESHOLDS = 32
# Curvature below this, on a Hessian with a unit diagonal, is rounding error.
_MIN_CURVATURE = 1e-13
# This stands in for a curvature of 0, so that its variance is huge and yet finite.
_MIN_INFORMATION = 1e-200
# With this many rows for each parameter, a sample is large enough to start from, and
# a Hessian costs enough to be worth reusing.
_TALL_ROWS_PER_PARAMETER = 500
# That sample takes one row in this many. A larger one starts closer, and costs more.
_SAMPLE_STRIDE = 16


@dataclass(frozen=True, eq=False)
class CentredFeatures:
    """The matrix ``X - centre``, which is only ever multiplied and never formed.

    Without centring, a column's mean would be confused with the intercepts. ``origin``
    is the point among the user's features that the centred rows are measured from.
    """

    X: Matrix
    centre: Floats
    origin: Floats

    @classmethod
    def of(cls, X: Matrix, weights: Floats) -> Self:
        """Centre a dense or CSR matrix, whose rows have these positive weights."""
        if not is_sparse(X):
            centre = _rough_medians(X)
            return cls(X, centre, centre)
        shifted, shift = _shift_full_columns(X)
        centre = weights @ shifted / weights.sum()
        return cls(shifted, centre, shift + centre)

    @property
    def n_features(self) -> int:
        return len(self.centre)

    def scores(self, coef: Floats) -> Floats:
        """Return each row times the coefficients."""
        return self.X @ coef - self.centre @ coef

    def sums(self, by_row: Floats | sp.csc_array) -> Floats:
        """Return the rows' sum, weighted by a vector or by each row of a matrix."""
        products = by_row @ self.X
        if is_sparse(products):
            products = products.toarray()
        return products - np.multiply.outer(by_row.sum(axis=-1), self.centre)

    def sums_of_squares(self, by_row: Floats) -> Floats:
        """Return the diagonal of `gram`."""
        if not is_sparse(self.X):
            blocks = self._weighted_blocks(by_row)
            return np.sum([(block * block).sum(axis=0) for block in blocks], axis=0)
        squares = by_row @ self.X.power(2)
        sums = by_row @ self.X
        centred = squares - self.centre * (2 * sums - self.centre * by_row.sum())
        return np.where(centred > _MIN_CENTRED_SHARE * squares, centred, 0)

    def gram(self, by_row: Floats) -> Floats:
        """Return the columns' products, summed with these non-negative row weights."""
        if is_sparse(self.X):
            raw = (self.X.T @ (sp.diags_array(by_row) @ self.X)).toarray()
            raw -= np.outer(by_row @ self.X, self.centre)
            return raw - np.outer(self.centre, self.sums(by_row))
        gram = np.zeros((self.n_features, self.n_features))
        for block in self._weighted_blocks(by_row):
            gram += block.T @ block
        return gram

    def gram_with_intercept(self, by_row: Floats) -> Floats:
        """Return `gram` as if there were a last column of ones."""
        sums = self.sums(by_row)
        return np.block([[self.gram(by_row), sums[:, None]], [sums, by_row.sum()]])

    def _weighted_blocks(self, by_row: Floats) -> Iterator[Floats]:
        """Yield the centred rows of a dense X, times the roots of ``by_row``."""
        roots = np.sqrt(by_row)[:, None]
        for rows in row_slices(len(roots), _BLOCK_CELLS // self.n_features + 128):
            block = self.X[rows] - self.centre
            block *= roots[rows]
            yield block


def inverse_roots(diagonal: Floats) -> Floats:
    """Return ``diagonal ** -0.5``, or 0 so that a parameter with no curvature stays."""
    return np.where(diagonal > 0, diagonal, np.inf) ** -0.5


def _rough_medians(X: Floats) -> Floats:
    # Unlike a mean, a median leaves exactly 0 of a constant column.
    return np.median(X[:: len(X) // _MEDIAN_ROWS + 1], axis=0)


def _shift_full_columns(X: Csr) -> tuple[Csr, Floats]:
    """Subtract its median from each column that is mostly filled, and return those.

    Centring within a product loses the spread of a column whose mean is far larger,
    such as a date. Only a column with few zeros can be like that, so this at most
    doubles the entries.
    """
    n_rows, n_features = X.shape
    shift = np.zeros(n_features)
    full = np.flatnonzero(np.bincount(X.indices, minlength=n_features) > n_rows / 2)
    if not len(full):
        return X, shift
    shift[full] = _rough_medians(X[:, full].toarray())
    ones = sp.csr_array(np.ones((n_rows, 1)))
    return X - ones @ sp.csr_array(shift[None]), shift


@dataclass(frozen=True)
class CumulativeFit:
    """The fitted parameters, and how the search for them ended."""

    coef: Floats
    thresholds: Floats
    n_iter: int
    outcome: Outcome


@dataclass(frozen=True)
class Inference:
    """What the unpenalised likelihood says about some fitted parameters.

    ``gain`` is the rise in the log-likelihood, per unit of weight, that one more Newton
    step promises. It is near 0 at the maximum.
    """

    log_likelihood: float
    std_errors: Floats
    gain: float
    is_separable: bool


def fit_cumulative_model(
    X: Matrix,
    ranks: Indices,
    weights: Floats,
    n_ranks: int,
    distribution: Distribution,
    *,
    alpha: float,
    max_iter: int,
    tol: float,
) -> CumulativeFit:
    """Minimise the weighted negative log-likelihood plus ``alpha * |coef|^2 / 2``.

    The weights are positive. A rank with no row gets no room between its thresholds,
    and so probability 0.
    """
    n_seen_up_to = np.cumsum(np.bincount(ranks, minlength=n_ranks) > 0)
    codes = n_seen_up_to[ranks] - 1
    if codes.any():
        likelihood = _Likelihood.of(X, codes, weights, distribution, alpha)
        fit = _newton(likelihood, max_iter, tol)
        offset = likelihood.features.origin @ fit.coef
        fit = replace(fit, thresholds=fit.thresholds + offset)
    else:
        fit = CumulativeFit(np.zeros(X.shape[1]), np.empty(0), 0, "converged")
    edges = np.r_[-np.inf, fit.thresholds, np.inf]
    return replace(fit, thresholds=edges[n_seen_up_to[:-1]])


def infer_cumulative_model(
    X: Matrix,
    codes: Indices,
    weights: Floats,
    distribution: Distribution,
    coef: Floats,
    thresholds: Floats,
) -> Inference:
    """Return the coefficients' standard errors, from the observed information.

    The weights are positive and count rows, and every code from 0 up occurs.
    """
    likelihood = _Likelihood.of(X, codes, weights, distribution, alpha=0)
    offset = likelihood.features.origin @ coef
    point = likelihood.evaluate(np.r_[coef, thresholds - offset])
    hessian = likelihood.hessian(point)
    if not np.isfinite(hessian).all():
        # Some row is impossible under these parameters, so they are not its maximum.
        return Inference(-np.inf, np.full(len(coef), np.nan), np.inf, False)
    inverse = invert_information(hessian)
    step, gain = _newton_step(inverse.dot, likelihood.gradient(point))
    total = weights.sum()
    variances, _ = likelihood.split(np.diag(inverse) / total)
    return Inference(
        log_likelihood=float(-total * point.loss),
        std_errors=np.sqrt(variances),
        gain=gain,
        is_separable=_runs_to_infinity(likelihood, step, gain),
    )


def invert_information(information: Floats) -> Floats:
    """Return a covariance, which is huge along any direction that has no curvature.

    A pseudo-inverse would give such a direction a variance of 0.
    """
    scale = np.diag(information).clip(_MIN_INFORMATION) ** -0.5
    values, vectors = eigh(information * scale * scale[:, None])
    factor = scale[:, None] * vectors / np.sqrt(values.clip(_MIN_CURVATURE))
    return factor @ factor.T


def fit_cumulative_link(
    scores: Floats, ranks: Indices, weights: Floats, n_ranks: int
) -> tuple[float, Floats]:
    """Return the likeliest slope and thresholds of a logit link on one score per row.

    The weights are positive. The slope is never negative: out of fold, a useless
    regressor runs against the labels, but its refit on all rows will not.
    """
    scores = scores.astype(np.float64)
    shares = weights / weights.sum()
    class_shares = np.bincount(ranks, shares, n_ranks).astype(np.float64)

    mean = shares @ scores
    centred = scores - mean
    spread = np.sqrt(shares @ centred**2)
    # At slope 0, the likelihood's derivative is twice the covariance of the scores with
    # the classes' mid-ranks. The loss is convex, so the best slope has the same sign.
    mid_ranks = np.cumsum(class_shares) - class_shares / 2
    rises = shares @ (centred * mid_ranks[ranks]) > 1e-11 * spread
    if not rises or spread <= 1e-12 * abs(mean):
        # Scores that fall, or are constant but for rounding, all become 0.
        spread = np.inf

    is_negligible = class_shares[ranks] < _MIN_CLASS_SHARE
    fit = fit_cumulative_model(
        centred[:, None] / spread,
        ranks,
        np.where(is_negligible, _MIN_CLASS_SHARE / np.bincount(ranks)[ranks], shares),
        n_ranks,
        DISTRIBUTIONS["logit"],
        alpha=_SLOPE_PRECISION / max(weights.sum(), len(weights)),
        max_iter=200,
        tol=1e-13,
    )
    slope = max(0.0, float(fit.coef[0] / spread))
    return slope, fit.thresholds + slope * mean


def cumulative_link_proba(scores: Floats, slope: float, thresholds: Floats) -> Floats:
    """Return each class's probability under a fitted logit link."""
    edges = np.r_[-np.inf, thresholds, np.inf] - slope * scores[:, None]
    return mass_between(edges, expit(edges), expit(-edges))


@dataclass(frozen=True)
class _Point:
    """The loss and the rows' weighted terms at some ``parameters``.

    The parameters are the coefficients followed by the thresholds.
    """

    parameters: Floats
    loss: float
    terms: LossTerms


@dataclass(frozen=True)
class _Curvature:
    """The loss's second derivatives by the rows' scores and by the thresholds.

    ``scores`` has one for each row, ``mixed`` has thresholds by rows, and
    ``thresholds`` is tridiagonal.
    """

    scores: Floats
    mixed: sp.csc_array
    thresholds: Csr


@dataclass(frozen=True, eq=False)
class _Likelihood:
    """The penalised loss per row, with its gradient and its Hessian.

    The weights are positive and sum to 1, and every code from 0 up occurs.
    """

    features: CentredFeatures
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
        """Centre X, and divide the weights and the penalty by their total."""
        total = weights.sum()
        features = CentredFeatures.of(X, weights)
        return cls(features, codes, weights / total, distribution, alpha / total)

    @property
    def n_features(self) -> int:
        return self.features.n_features

    @property
    def n_thresholds(self) -> int:
        return int(self.codes.max())

    @property
    def is_tall(self) -> bool:
        n_parameters = self.n_features + self.n_thresholds
        return len(self.codes) >= _TALL_ROWS_PER_PARAMETER * n_parameters

    def split(self, parameters: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and the thresholds."""
        return parameters[: self.n_features], parameters[self.n_features :]

    def thresholds_rise(self, parameters: Floats) -> bool:
        _, thresholds = self.split(parameters)
        return bool((np.diff(thresholds) > 0).all())

    def evaluate(self, parameters: Floats) -> _Point:
        coef, thresholds = self.split(parameters)
        scores = self.features.scores(coef)
        lower = np.r_[-np.inf, thresholds][self.codes] - scores
        upper = np.r_[thresholds, np.inf][self.codes] - scores
        with np.errstate(all="ignore"):
            terms = self.distribution.loss_terms(lower, upper)
            for term in terms:
                term *= self.weights
            loss = terms.loss.sum() + self.alpha * (coef @ coef) / 2
        return _Point(parameters, loss, terms)

    def gradient(self, point: _Point) -> Floats:
        coef, _ = self.split(point.parameters)
        by_lower = point.terms.by_lower
        by_upper = point.terms.by_upper
        by_coef = self.alpha * coef - self.features.sums(by_lower + by_upper)
        return np.r_[by_coef, self._sum_by_threshold(by_lower, by_upper)]

    def hessian(self, point: _Point) -> Floats:
        """Return the Hessian as a dense matrix."""
        curvature = self._curvature(point.terms)
        penalty = self.alpha * np.eye(self.n_features)
        features = penalty + self.features.gram(curvature.scores)
        mixed = self.features.sums(curvature.mixed)
        return np.block([[features, mixed.T], [mixed, curvature.thresholds.toarray()]])

    def inverse_hessian(self, point: _Point) -> _InverseHessian:
        """Return a solver for the Hessian, of the kind that its shape makes cheap."""
        is_long = self.n_features == 1 and self.n_thresholds > _MAX_DENSE_THRESHOLDS
        is_wide = self.n_features > _MAX_DENSE_FEATURES
        if is_long or is_wide or is_sparse(self.features.X):
            return self._conjugate_gradient_inverse(self._curvature(point.terms))
        return _dense_inverse(self.hessian(point))

    def _sum_by_threshold(self, lower: Floats, upper: Floats) -> Floats:
        """Sum over the rows that have each threshold as their lower or upper edge."""
        sums = np.bincount(self.codes, lower)[1:] + np.bincount(self.codes, upper)[:-1]
        return sums.astype(np.float64, copy=False)

    def _curvature(self, terms: LossTerms) -> _Curvature:
        codes = self.codes
        n_thresholds = self.n_thresholds
        lower = terms.by_lower_twice + terms.by_both
        upper = terms.by_upper_twice + terms.by_both

        # A row touches the two thresholds around its class. The outermost edges are
        # infinite and have no curvature, so they can be added to any threshold.
        indices = np.column_stack([codes - 1, codes]).clip(0, n_thresholds - 1).ravel()
        values = -np.column_stack([lower, upper]).ravel()
        indptr = np.arange(0, len(indices) + 1, 2)
        mixed = sp.csc_array(
            (values, indices, indptr), shape=(n_thresholds, len(codes))
        )

        diagonal = self._sum_by_threshold(terms.by_lower_twice, terms.by_upper_twice)
        beside = np.bincount(codes, terms.by_both)[1:-1]
        thresholds = sp.diags_array(
            [beside, diagonal, beside], offsets=[-1, 0, 1], format="csr"
        )
        return _Curvature((lower + upper).clip(0), mixed, thresholds)

    def _conjugate_gradient_inverse(self, curvature: _Curvature) -> _InverseHessian:
        """Return a solver that only multiplies by the Hessian, and never forms it.

        Neighbouring thresholds are tied closely, which would take a step for each. So
        their tridiagonal block is solved exactly, as the preconditioner.
        """
        feature_diagonal = self.features.sums_of_squares(curvature.scores) + self.alpha
        scale = inverse_roots(np.r_[feature_diagonal, curvature.thresholds.diagonal()])
        _, own_scale = self.split(scale)
        # The scaled diagonal is 1, and a little more keeps it definite in rounding.
        bands = np.full((2, len(own_scale)), 1 + _MIN_CURVATURE)
        bands[0, 1:] = curvature.thresholds.diagonal(1) * own_scale[:-1] * own_scale[1:]
        factor = cholesky_banded(bands), False

        def precondition(residual: Floats) -> Floats:
            coef, thresholds = self.split(residual)
            solved = cho_solve_banded(factor, thresholds, check_finite=False)
            return np.concatenate([coef, solved])

        def product(direction: Floats) -> Floats:
            coef, thresholds = self.split(scale * direction)
            scores = self.features.scores(coef)
            by_row = curvature.scores * scores + thresholds @ curvature.mixed
            by_coef = self.features.sums(by_row) + self.alpha * coef
            by_threshold = curvature.mixed @ scores + curvature.thresholds @ thresholds
            return scale * np.r_[by_coef, by_threshold]

        def solve(gradient: Floats) -> Floats:
            hessian = LinearOperator((len(scale),) * 2, product, dtype=np.float64)
            M = LinearOperator(hessian.shape, precondition, dtype=np.float64)
            scaled = scale * gradient
            # Far from the optimum a rough step is as good as an exact one.
            rtol = float(np.clip(np.linalg.norm(scaled), 1e-5, 1e-2))
            solution, _ = cg(hessian, scaled, rtol=rtol, atol=1e-14, maxiter=1000, M=M)
            return scale * solution

        return solve


def _dense_inverse(hessian: Floats) -> _InverseHessian:
    """Return the pseudo-inverse, with which collinear columns share their effect."""
    # A unit diagonal undoes the columns' scales.
    scale = inverse_roots(np.diag(hessian))
    inverse = pinvh(hessian * scale * scale[:, None], rtol=_MIN_CURVATURE)
    return lambda gradient: scale * (inverse @ (scale * gradient))


def _newton(likelihood: _Likelihood, max_iter: int, tol: float) -> CumulativeFit:
    """Take damped Newton steps, until one promises to gain no more than ``tol``.

    The thresholds come back on the scale of the likelihood's centred scores.
    """
    point = _start_from_sample(likelihood) or _start_from_shares(likelihood)
    inverse: _InverseHessian | None = None
    gain = np.inf
    for n_iter in range(1, max_iter + 1):
        gradient = likelihood.gradient(point)
        needs_hessian = True
        if inverse is not None and likelihood.is_tall:
            # A costly Hessian is reused for as long as it converges fast.
            last_gain = gain
            step, gain = _newton_step(inverse, gradient)
            needs_hessian = not gain < last_gain / 100
        if needs_hessian:
            inverse = likelihood.inverse_hessian(point)
            step, gain = _newton_step(inverse, gradient)

        moved = None if gain <= tol else _line_search(likelihood, point, step, gain)
        if moved is None:
            parameters = point.parameters
            if gain <= tol and likelihood.thresholds_rise(parameters + step):
                parameters = parameters + step
            outcome = _outcome(likelihood, step, gain, tol)
            return CumulativeFit(*likelihood.split(parameters), n_iter, outcome)
        point = moved
    return CumulativeFit(*likelihood.split(point.parameters), max_iter, "unfinished")


def _start_from_shares(likelihood: _Likelihood) -> _Point:
    """Return the point at which every row gets the classes' shares."""
    shares = np.bincount(likelihood.codes, likelihood.weights)
    cumulative = np.cumsum(shares + _MIN_CLASS_SHARE)
    thresholds = likelihood.distribution.quantile(cumulative[:-1] / cumulative[-1])
    return likelihood.evaluate(np.r_[np.zeros(likelihood.n_features), thresholds])


def _start_from_sample(likelihood: _Likelihood) -> _Point | None:
    """Return a rough fit to a sample of tall data, if it beats the classes' shares."""
    if not likelihood.is_tall:
        return None
    shares = np.bincount(likelihood.codes, likelihood.weights)
    codes = likelihood.codes[::_SAMPLE_STRIDE]
    if not np.bincount(codes, minlength=len(shares)).all():
        return None
    weights = likelihood.weights[::_SAMPLE_STRIDE]
    X = likelihood.features.X[::_SAMPLE_STRIDE].copy()
    sample = replace(
        likelihood,
        features=replace(likelihood.features, X=X),
        codes=codes,
        weights=weights / weights.sum(),
    )
    # So few steps cannot run far along a column that separates the sample.
    rough = _newton(sample, max_iter=4, tol=1e-3)
    point = likelihood.evaluate(np.r_[rough.coef, rough.thresholds])
    if not point.loss < -shares @ np.log(shares):
        return None
    # One step on all the rows is cheap with the sample's Hessian.
    inverse = sample.inverse_hessian(sample.evaluate(point.parameters))
    step, gain = _newton_step(inverse, likelihood.gradient(point))
    return _line_search(likelihood, point, step, gain, max_halvings=0) or point


def _newton_step(inverse: _InverseHessian, gradient: Floats) -> tuple[Floats, float]:
    """Return the Newton step, and the fall in the loss that it promises."""
    step = -inverse(gradient)
    return step, -float(gradient @ step) / 2


def _line_search(
    likelihood: _Likelihood,
    point: _Point,
    step: Floats,
    gain: float,
    max_halvings: int = 40,
) -> _Point | None:
    """Halve the step until the thresholds rise and the loss falls enough (Armijo)."""
    for size in 0.5 ** np.arange(max_halvings + 1):
        parameters = point.parameters + size * step
        if likelihood.thresholds_rise(parameters):
            trial = likelihood.evaluate(parameters)
            if trial.loss < point.loss - 1e-4 * size * gain:
                return trial
    return None


def _outcome(likelihood: _Likelihood, step: Floats, gain: float, tol: float) -> Outcome:
    """Return why the search ended, given its last step."""
    if likelihood.alpha == 0 and _runs_to_infinity(likelihood, step, gain):
        return "separable"
    # Rounding can hide a gain this small from the line search.
    return "converged" if gain <= max(tol, 1e-9) else "unfinished"


def _runs_to_infinity(likelihood: _Likelihood, step: Floats, gain: float) -> bool:
    """Return whether a Newton step moves some rows far, and yet gains nothing."""
    coef_step, _ = likelihood.split(step)
    moves = likelihood.features.scores(coef_step)
    is_far = np.abs(moves).max() > 0.03
    return bool(is_far and gain < 1e-3 * (likelihood.weights @ moves**2))
