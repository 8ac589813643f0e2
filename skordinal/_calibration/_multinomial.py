"""Calibration of one class per row: a multinomial regression on the probabilities.

Several classes get a softmax regression, whose slopes for each class are trusted as far
as the data allows. Two classes get a logistic regression with no negative slope. All
priors are Gaussian, and centred on leaving the model's probabilities as they are.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import logit, softmax

from skordinal._calibration._compiled import (
    HIGH_FLOOR,
    LOW_FLOOR,
    TILE_ROWS,
    multinomial_rows,
)
from skordinal._data._containers import dense
from skordinal._data._plain import Field
from skordinal._data._types import Array, Floats, Indices, Mask, Matrix, Plain
from skordinal._kernels._jit import read_only
from skordinal._streaming._streamed import RowSource, load_rows

# Each class reads every other, so the parameters grow with the square of this.
MAX_CLASSES = 32
# Part of the stored format: the logs among the cross features are divided by this,
# which gives them about the range of the roots, so that one prior suits both.
CROSS_LOG_DIVISOR = 16

# The fit reads at most about this many probabilities. More would cost time, and hardly
# sharpen the slopes.
_MAX_FIT_CELLS = 2**19
# The positions of two of a class's own features, as `_features` lists them.
_HIGH_LOG = 1
_EXPECTED_RANK = 2

# The precisions of the priors. A higher one is safer on few rows, and corrects less.
_SHARED_PRECISION = 10.0
_BIAS_PRECISION = 0.1
# Two classes' slopes cannot reverse the model, so they can be left freer.
_BINARY_SLOPE_PRECISION = 1.0
# Two classes have one bias, the difference of two, so it has twice the variance.
_BINARY_BIAS_PRECISION = 0.05
# The prior variances of the slopes for each class, among which the evidence chooses.
_CROSS_VARIANCES = np.logspace(-4, 0.5, 19)
# Evidence comes mostly from frequent classes, while rare ones gain most from their own
# slopes. So a variance below 1 pays this times its log. More helps rare classes, and
# overfits a model that needed no correction.
_SMALL_VARIANCE_PENALTY = 8
# On fewer rows than this that penalty outweighs the evidence, so the slopes' standard
# deviation shrinks in step with the rows. More is safer, and helps rare classes less.
_FULL_VARIANCE_ROWS = 150
# A binary fit's first slope stays above this, so that no two outputs become a tie.
_MIN_BINARY_SLOPE = 1e-3


@dataclass(frozen=True, eq=False)
class MultinomialCalibrator:
    """``softmax(shared @ own_features + cross @ cross_features + bias)``.

    A class's own features are logs of its probability, whose slopes all classes share.
    The cross features come from every class, and each class has its slopes on them.

    Classes outside ``seen`` had no row to learn from. They keep the model's own
    probability if ``keeps_unseen``, and otherwise get 0, as in release 0.1.0's models.
    """

    n_classes: int
    seen: Array
    ordinal: bool
    shared: Array
    cross: Array
    bias: Array
    keeps_unseen: bool = True

    def transform(self, proba: Matrix) -> Array:
        """Calibrate each row on its own."""
        calibrated = np.zeros(proba.shape, proba.dtype)
        scratch = np.empty((4 * len(self.seen) + 2, TILE_ROWS))
        values = read_only(np.ascontiguousarray(dense(proba)))
        multinomial_rows(values, self.seen, self._kernel_weights, scratch, calibrated)
        if self.keeps_unseen and len(self.seen) < self.n_classes:
            unseen = np.setdiff1d(np.arange(self.n_classes), self.seen)
            kept = dense(proba[:, unseen]).clip(0, 1)
            total = kept.sum(axis=1, keepdims=True)
            calibrated *= (1 - total).clip(0)
            calibrated[:, unseen] = kept / total.clip(1)
        return calibrated

    @cached_property
    def _kernel_weights(self) -> Array:
        """The shared and the cross slopes, combined as the kernel reads them."""
        n_seen = len(self.seen)
        by_root, by_log = self.cross.reshape(2, n_seen, n_seen)
        if self.ordinal:
            matrices = ordinal_feature_matrices(self.n_classes, self.seen)
            by_p = np.tensordot(self.shared[2:], matrices, 1)
        else:
            by_p = np.zeros((n_seen, n_seen))
        by_low = by_log / CROSS_LOG_DIVISOR + self.shared[0] * np.eye(n_seen)
        by_high = np.full(n_seen, self.shared[1])
        return np.vstack([by_p, by_root, by_low, by_high, self.bias]).T.copy()

    def describe(self) -> str:
        return "a multinomial regression"

    def to_data(self) -> Plain:
        stored = "seen", "ordinal", "shared", "cross", "bias", "keeps_unseen"
        return {"kind": "multinomial"} | {name: getattr(self, name) for name in stored}

    @classmethod
    def from_data(cls, data: Field, n_classes: int) -> Self:
        seen = data["seen"].array(None)
        ordinal = data["ordinal"].flag()
        is_subset = np.array_equal(seen, np.intersect1d(seen, np.arange(n_classes)))
        data["seen"].require(is_subset and len(seen), "be rising positions of classes")
        return cls(
            n_classes,
            seen.astype(np.intp),
            ordinal,
            data["shared"].array(4 if ordinal else 2),
            data["cross"].array(2 * len(seen), len(seen)),
            data["bias"].array(len(seen)),
            data["keeps_unseen"].flag(),
        )


def fit_multinomial(
    proba: RowSource, codes: Array, weights: Array, ordinal: bool
) -> MultinomialCalibrator:
    """Fit the calibrator on rows whose weights are all positive."""
    seen = np.flatnonzero(np.bincount(codes))
    codes = seen.searchsorted(codes)
    rows_per_class = _MAX_FIT_CELLS // len(seen) ** 2
    rows, weights, dilution = _subsample_classes(codes, weights, rows_per_class)
    sampled = load_rows(proba[rows])
    if len(seen) == proba.shape[1] == 2:
        return _fit_binary(sampled, codes[rows], weights)

    own, cross = _features(sampled, seen, ordinal)
    shares = weights / weights.sum()
    own_mean = shares @ own
    cross_mean = shares @ cross
    shared, by_class = fit_softmax(
        np.ascontiguousarray((own - own_mean[:, None]).swapaxes(1, 2)),
        np.ascontiguousarray((cross - cross_mean).T),
        codes[rows],
        weights,
        dilution,
        leading=_EXPECTED_RANK if ordinal else _HIGH_LOG,
    )
    slopes = np.ascontiguousarray(by_class[:, 1:].T)
    bias = by_class[:, 0] - shared @ own_mean - cross_mean @ slopes
    return MultinomialCalibrator(proba.shape[1], seen, ordinal, shared, slopes, bias)


def _fit_binary(proba: Matrix, codes: Array, weights: Array) -> MultinomialCalibrator:
    """Fit two classes, so that the result rises with the model's own probability."""
    seen = np.arange(2)
    own, cross = _features(proba, seen, ordinal=False)
    # With these signs, every feature rises with the second class's probability.
    signs = np.array([-1, 1, -1, 1])
    features = np.hstack([(own[..., 1] - own[..., 0]).T, cross * signs])
    slopes, bias = fit_monotone_logistic(features, codes == 1, weights)
    return MultinomialCalibrator(
        n_classes=2,
        seen=seen,
        ordinal=False,
        shared=slopes[:2],
        cross=np.column_stack([np.zeros(4), slopes[2:] * signs]),
        bias=np.array([0, bias]),
    )


def _features(proba: Matrix, seen: Array, ordinal: bool) -> tuple[Array, Array]:
    """Return own features as (feature, row, class) and cross ones as (row, feature)."""
    p = np.ascontiguousarray(dense(proba)[:, seen], dtype=np.float64).clip(0, 1)
    low_log = np.log(p + LOW_FLOOR)
    own = [low_log, np.log(p + HIGH_FLOOR)]
    if ordinal:
        own.extend(p @ ordinal_feature_matrices(proba.shape[1], seen))
    return np.array(own), np.hstack([np.sqrt(p), low_log / CROSS_LOG_DIVISOR])


def ordinal_feature_matrices(n_classes: int, seen: Array) -> Array:
    """Return two matrices that turn probabilities into ordered classes' own features.

    The first gives a class's rank times the row's expected rank, and the second twice
    its expected distance from the true class. They are part of the stored format.
    """
    rank = np.linspace(-2, 2, n_classes)[seen]
    return np.array([np.outer(rank, rank), 2 * np.abs(rank[:, None] - rank)])


def _subsample_classes(
    codes: Array, weights: Array, max_rows: int
) -> tuple[Array, Array, float]:
    """Take evenly spaced rows of each large class, weighted to stand for all of it.

    Return the rows, their weights, and how many rows a typical one stands for.
    """
    kept_rows = []
    kept_weights = []
    dilution = 0.0
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        row_weights = weights[rows]
        dilution += max(len(rows) / max_rows, 1) * row_weights.sum() / weights.sum()
        if len(rows) > max_rows:
            # Cut the class's weight into equal parts, and take the row amid each.
            cumulative = np.cumsum(row_weights)
            row_weights = np.full(max_rows, cumulative[-1] / max_rows)
            middles = np.cumsum(row_weights) - row_weights / 2
            rows = rows[np.searchsorted(cumulative, middles)]
        kept_rows.append(rows)
        kept_weights.append(row_weights)
    return np.concatenate(kept_rows), np.concatenate(kept_weights), dilution


class Coefficients(NamedTuple):
    """The slopes that all classes share, and a row of bias and slopes for each.

    A gradient has the same two parts, and so have the diagonal blocks of a Hessian.
    """

    shared: Floats
    by_class: Floats


def fit_softmax(
    own: Floats,
    cross: Floats,
    codes: Indices,
    weights: Floats,
    dilution: float,
    leading: int,
) -> Coefficients:
    """Fit ``softmax(shared @ own + by_class @ [1, cross])``.

    The features are centred. ``own`` has the axes (feature, class, row), and ``cross``
    (feature, row). ``dilution`` is how many rows each given row stands for: a sample
    holds no more evidence about the slopes than its own size. ``leading`` is the own
    feature that best sums up what the model says of a class.
    """
    counts = np.bincount(codes, weights)
    truth = (codes == np.arange(len(counts))[:, None]) * weights / dilution
    ones = np.ones((1, len(codes)))

    # Fit the shared slopes and the biases alone.
    centre = Coefficients(np.eye(len(own))[0], np.log(counts)[:, None])
    bias_precision = np.array([_BIAS_PRECISION / dilution])
    simple = _SoftmaxRegression(own, ones, truth, centre, bias_precision)
    start = _pad_slopes(simple.fit(centre, simple.hessian(centre)), len(cross))

    # What they leave unexplained decides how free the slopes for each class are.
    full = replace(
        simple, cross=np.vstack([ones, cross]), centre=_pad_slopes(centre, len(cross))
    )
    hessian = full.hessian(start)
    _, gradient = full.log_loss(start)
    variance = _likeliest_variance(gradient.by_class, hessian.by_class)
    variance *= min(counts.sum() / _FULL_VARIANCE_ROWS, 1) ** 2
    precision = np.r_[bias_precision, np.full(len(cross), 1 / variance)]
    fitted = replace(full, precision=precision).fit(start, hessian)
    return _unless_noise(full, fitted, leading)


def _unless_noise(
    regression: "_SoftmaxRegression", fitted: Coefficients, leading: int
) -> Coefficients:
    """Return the fit, or a weak slope in the model's direction if the fit is noise.

    Where the labels show no signal, fitted slopes reverse the model as often as not.
    More often, in fact: the rows that a fold holds out are those that its model lacks.
    """
    flat = regression.centre._replace(shared=np.zeros_like(fitted.shared))
    flat_loss, gradient = regression.log_loss(flat)
    fitted_loss, _ = regression.log_loss(fitted)
    # Noise gains at most 1/2 for each slope, and K classes have 2 * K**2 slopes.
    if flat_loss - fitted_loss > len(fitted.by_class) ** 2:
        return fitted
    curvature = regression.hessian(flat).shared[leading, leading]
    standard_error = 1 / np.sqrt(curvature + _SHARED_PRECISION)
    if -gradient.shared[leading] * standard_error > 1:
        return fitted
    # A slope that is positive, but too small to measure, is about one standard error.
    return flat._replace(shared=standard_error * np.eye(len(flat.shared))[leading])


def _pad_slopes(coef: Coefficients, n_slopes: int) -> Coefficients:
    """Give each class that many more slopes, all 0."""
    return coef._replace(by_class=np.pad(coef.by_class, [(0, 0), (0, n_slopes)]))


def _likeliest_variance(gradient: Floats, hessian: Floats) -> float:
    """Choose the prior variance of the slopes for each class, by empirical Bayes.

    At slopes of 0, the gradient along an eigenvector with curvature h has the variance
    ``h + variance * h**2``. So a model that needs no such slopes gets almost none.
    """
    # Eliminate each class's bias, which is its first parameter.
    on_bias = hessian[:, 1:, :1] / (hessian[:, :1, :1] + 1e-12)
    slope_hessian = hessian[:, 1:, 1:] - on_bias * hessian[:, :1, 1:]
    slope_gradient = gradient[:, 1:] - on_bias[..., 0] * gradient[:, :1]

    curvature, axes = np.linalg.eigh(slope_hessian)
    along_axes = np.einsum("mq,mqr->mr", slope_gradient, axes).ravel()
    variances = _CROSS_VARIANCES[:, None]
    growth = 1 + variances * curvature.clip(0).ravel()
    evidence = np.sum(variances * along_axes**2 / growth - np.log(growth), axis=1)
    evidence += _SMALL_VARIANCE_PENALTY * np.log(_CROSS_VARIANCES.clip(max=1))
    return float(_CROSS_VARIANCES[evidence.argmax()])


@dataclass(frozen=True)
class _SoftmaxRegression:
    """The data and the prior of `fit_softmax`. Rows are the last axis throughout.

    ``truth`` holds each row's weight at its class. ``centre`` is the prior's mean, and
    ``precision`` has an entry for each column of ``Coefficients.by_class``.
    """

    own: Floats
    cross: Floats
    truth: Floats
    centre: Coefficients
    precision: Floats

    def logits(self, coef: Coefficients) -> Floats:
        shared = coef.shared @ self.own.reshape(len(self.own), -1)
        return shared.reshape(self.truth.shape) + coef.by_class @ self.cross

    def log_loss(self, coef: Coefficients) -> tuple[float, Coefficients]:
        """Return the negative log-likelihood and its gradient."""
        weights = self.truth.sum(axis=0)
        logits = self.logits(coef)
        logits -= logits.max(axis=0)
        odds = np.exp(logits)
        total = odds.sum(axis=0)
        error = odds * (weights / total) - self.truth
        by_shared = self.own.reshape(len(self.own), -1) @ error.ravel()
        value = weights @ np.log(total) - np.vdot(self.truth, logits)
        return value, Coefficients(by_shared, error @ self.cross.T)

    def hessian(self, coef: Coefficients) -> Coefficients:
        weights = self.truth.sum(axis=0)
        p = softmax(self.logits(coef), axis=0)
        own = self.own - np.einsum("dmn,mn->dn", self.own, p)[:, None]
        own = (own * np.sqrt(p * weights)).reshape(len(own), -1)
        variances = p * (1 - p) * weights
        by_class = [(self.cross * variance) @ self.cross.T for variance in variances]
        return Coefficients(own @ own.T, np.array(by_class))

    def fit(self, start: Coefficients, hessian: Coefficients) -> Coefficients:
        """Run L-BFGS in coordinates where the given Hessian blocks are the identity."""
        n_shared = len(start.shared)
        n_classes = len(start.by_class)
        shared_precision = _SHARED_PRECISION * np.eye(n_shared)
        shared_basis = _inverse_root(hessian.shared + shared_precision)
        class_bases = _inverse_root(hessian.by_class + np.diag(self.precision))

        def coefficients(step: Floats) -> Coefficients:
            shared_change = shared_basis @ step[:n_shared]
            class_change = class_bases @ step[n_shared:].reshape(n_classes, -1, 1)
            return Coefficients(
                start.shared + shared_change, start.by_class + class_change[..., 0]
            )

        def loss(step: Floats) -> tuple[float, Floats]:
            coef = coefficients(step)
            value, gradient = self.log_loss(coef)
            shared_drift = coef.shared - self.centre.shared
            class_drift = coef.by_class - self.centre.by_class
            shared_pull = _SHARED_PRECISION * shared_drift
            class_pull = self.precision * class_drift
            penalty = shared_pull @ shared_drift + np.vdot(class_pull, class_drift)
            value += float(penalty) / 2
            by_shared = shared_basis @ (gradient.shared + shared_pull)
            by_class = class_bases @ (gradient.by_class + class_pull)[..., None]
            return value, np.append(by_shared, by_class)

        origin = np.zeros(n_shared + start.by_class.size)
        # In these coordinates the gradient is measured in standard errors.
        options = {"gtol": 0.03, "maxiter": 100}
        result = minimize(loss, origin, jac=True, method="L-BFGS-B", options=options)
        return coefficients(result.x)


def _inverse_root(matrices: Floats) -> Floats:
    """Return the inverse square root of a symmetric matrix, or of each in a stack."""
    values, vectors = np.linalg.eigh(matrices)
    values = np.maximum(values, 1e-12 * values[..., -1:])
    return vectors / np.sqrt(values)[..., None, :] @ vectors.swapaxes(-1, -2)


def fit_monotone_logistic(
    features: Floats, is_positive: Mask, weights: Floats
) -> tuple[Floats, float]:
    """Return the slopes, none of them negative, and the bias of a logistic regression.

    The first feature is roughly the model's own logit, so its slope's prior is at 1.
    """
    n_features = features.shape[1]
    shares = weights / weights.sum()
    mean = shares @ features
    design = np.asfortranarray(np.column_stack([features - mean, np.ones(len(shares))]))

    base_logit = logit(np.clip(shares @ is_positive, 1e-9, 1 - 1e-9))
    centre = np.r_[1, np.zeros(n_features - 1), base_logit]
    precision = np.r_[
        np.full(n_features, _BINARY_SLOPE_PRECISION), _BINARY_BIAS_PRECISION
    ]
    precision /= weights.sum()
    # The search runs on coefficients times this, which have similar curvatures.
    scale = np.sqrt(shares @ design**2 + precision)
    positive_sums = (shares * is_positive) @ design

    def loss(scaled: Floats) -> tuple[float, Floats]:
        coef = scaled / scale
        # With "@", the threads of NumPy's BLAS and of SciPy's would wait on each other.
        logits = np.einsum("ij,j", design, coef)
        drift = coef - centre
        # One exponential serves np.logaddexp(0, logits) and expit(logits), both slower.
        tails = 1 + np.exp(-np.abs(logits))
        softplus = np.maximum(logits, 0) + np.log(tails)
        proba = 0.5 + np.copysign(1 / tails - 0.5, logits)
        value = np.einsum("i,i", shares, softplus) - positive_sums @ coef
        gradient = np.einsum("i,ij", shares * proba, design) - positive_sums
        return value + precision @ drift**2 / 2, (gradient + precision * drift) / scale

    lowest = np.r_[_MIN_BINARY_SLOPE * scale[0], np.zeros(n_features - 1), -np.inf]
    bounds = [(low, np.inf) for low in lowest]
    options = {"ftol": 1e-13, "gtol": 1e-7}
    result = minimize(loss, centre * scale, jac=True, bounds=bounds, options=options)
    coef = result.x / scale
    slopes = coef[:-1]
    return slopes, float(coef[-1] - mean @ slopes)
