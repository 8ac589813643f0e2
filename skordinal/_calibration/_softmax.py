"""A softmax regression whose per-class slopes are trusted as far as the data allows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from skordinal._data import Array

# The priors are Gaussian. Those of the shared slopes are centred on (1, 0, ...).
_SHARED_PRECISION = 1.0
_BIAS_PRECISION = 0.1
_CROSS_VARIANCES = np.logspace(-4, 0.5, 19)
# Evidence comes mostly from frequent classes, while rare ones gain most from their own
# slopes. So a variance below 1 must be paid for, with this power as its prior.
_RELUCTANCE = 8


class Coefficients(NamedTuple):
    """Slopes that all classes share, and each class's bias and slopes."""

    shared: Array
    by_class: Array


def fit_softmax(
    own: Array, every: Array, codes: Array, weights: Array, dilution: float
) -> Coefficients:
    """Fit ``softmax(shared @ own + by_class @ [1, every])``; rows are the last axis.

    The features are centred. ``dilution`` is how many rows each given row stands for:
    a sample holds no more evidence about the slopes than its own size.
    """
    counts, ones = np.bincount(codes, weights), np.ones((1, len(codes)))
    truth = (codes == np.arange(len(counts))[:, None]) * weights / dilution
    centre = Coefficients(np.eye(len(own))[0], np.log(counts)[:, None])
    precision = np.array([_BIAS_PRECISION / dilution])
    simple = _Regression(own, ones, truth, centre, precision)
    start = _widened(simple.fit(centre, *simple.curvature(centre)), len(every))

    full = replace(
        simple, every=np.vstack([ones, every]), centre=_widened(centre, len(every))
    )
    shared, by_class = full.curvature(start)
    variance = _likeliest_variance(full.misfit(start)[1].by_class, by_class)
    precision = np.r_[precision, np.full(len(every), 1 / variance)]
    return replace(full, precision=precision).fit(start, shared, by_class)


def _widened(coef: Coefficients, n_slopes: int) -> Coefficients:
    return coef._replace(by_class=np.pad(coef.by_class, [(0, 0), (0, n_slopes)]))


def _likeliest_variance(gradient: Array, hessian: Array) -> float:
    """Choose the prior on the per-class slopes by empirical Bayes.

    At slopes of 0, the gradient along an eigenvector with curvature h has the variance
    ``h + variance * h**2``. A model that needs no such slopes so gets almost none.
    """
    with_bias = hessian[:, 1:, :1] / (hessian[:, :1, :1] + 1e-12)
    curvature, axes = np.linalg.eigh(
        hessian[:, 1:, 1:] - with_bias * hessian[:, :1, 1:]
    )
    slopes = gradient[:, 1:] - with_bias[..., 0] * gradient[:, :1]
    pull = np.einsum("mq,mqr->mr", slopes, axes).ravel()
    variances = _CROSS_VARIANCES[:, None]
    growth = 1 + variances * curvature.clip(0).ravel()
    evidence = np.sum(variances * pull**2 / growth - np.log(growth), axis=1)
    evidence += _RELUCTANCE * np.log(_CROSS_VARIANCES.clip(max=1))
    return float(_CROSS_VARIANCES[evidence.argmax()])


@dataclass(frozen=True)
class _Regression:
    """``truth`` holds each row's weight at its class. ``precision`` is per column."""

    own: Array
    every: Array
    truth: Array
    centre: Coefficients
    precision: Array

    def logits(self, coef: Coefficients) -> Array:
        shared = coef.shared @ self.own.reshape(len(self.own), -1)
        return shared.reshape(self.truth.shape) + coef.by_class @ self.every

    def misfit(self, coef: Coefficients) -> tuple[float, Coefficients]:
        """Return the negative log-likelihood and its gradient."""
        logits, weights = self.logits(coef), self.truth.sum(axis=0)
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        error = odds * (weights / total) - self.truth
        by_shared = self.own.reshape(len(self.own), -1) @ error.ravel()
        value = weights @ np.log(total) - np.vdot(self.truth, logits)
        return value, Coefficients(by_shared, error @ self.every.T)

    def curvature(self, coef: Coefficients) -> tuple[Array, Array]:
        """Return the Hessian's diagonal blocks: the shared one, and each class's."""
        p, weights = softmax(self.logits(coef), axis=0), self.truth.sum(axis=0)
        own = self.own - np.einsum("dmn,mn->dn", self.own, p)[:, None]
        own = (own * np.sqrt(p * weights)).reshape(len(own), -1)
        spreads = p * (1 - p) * weights
        by_class = [(self.every * spread) @ self.every.T for spread in spreads]
        return own @ own.T, np.array(by_class)

    def fit(self, start: Coefficients, shared: Array, by_class: Array) -> Coefficients:
        """Run L-BFGS in coordinates where the given Hessian blocks are the identity."""
        size = len(shared)
        shared = _inverse_root(shared + _SHARED_PRECISION * np.eye(size))
        by_class = _inverse_root(by_class + np.diag(self.precision))

        def moved(step: Array) -> Coefficients:
            change = by_class @ step[size:].reshape(len(by_class), -1, 1)
            return Coefficients(
                start.shared + shared @ step[:size], start.by_class + change[..., 0]
            )

        def loss(step: Array) -> tuple[float, Array]:
            coef = moved(step)
            value, gradient = self.misfit(coef)
            drift, own_drift = map(np.subtract, coef, self.centre)
            pull, own_pull = _SHARED_PRECISION * drift, self.precision * own_drift
            value += (pull @ drift + np.vdot(own_pull, own_drift)) / 2
            by_own = by_class @ (gradient.by_class + own_pull)[..., None]
            return value, np.append(shared @ (gradient.shared + pull), by_own)

        origin = np.zeros(size + start.by_class.size)
        # In these coordinates the gradient is measured in standard errors.
        options = {"gtol": 0.03, "maxiter": 100}
        return moved(
            minimize(loss, origin, jac=True, method="L-BFGS-B", options=options).x
        )


def _inverse_root(matrices: Array) -> Array:
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-12 * values[..., -1:])
    return vectors / np.sqrt(values)[..., None, :] @ vectors.swapaxes(-1, -2)
