"""The proportional-odds model: from one score per row to ordered probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from skordinal._data import Array

# A weak Gaussian prior keeps the slope finite when the scores separate the classes.
_SLOPE_PRECISION = 1e-3


def class_probabilities(scores: Array, slope: float, thresholds: Array) -> Array:
    """Difference ``P(rank <= j) = sigmoid(thresholds[j] - slope * score)``."""
    edges = np.r_[-np.inf, thresholds, np.inf] - slope * scores[:, None]
    below, above = expit(edges), expit(-edges)
    # Far up the scale two sigmoids both round to 1, but their complements do not.
    return np.where(edges[:, :-1] > 0, above[:, :-1] - above[:, 1:], np.diff(below))


def fit_cumulative(
    scores: Array, ranks: Array, weights: Array, n_ranks: int
) -> tuple[float, Array]:
    """Return the likeliest slope and thresholds. A rank with no weight gets no room."""
    scores, ranks, weights = (part[weights > 0] for part in (scores, ranks, weights))
    seen, codes = np.unique(ranks, return_inverse=True)
    slope, cuts = 0.0, np.empty(0)
    if len(seen) > 1:
        mean = np.average(scores, weights=weights)
        spread = np.sqrt(np.average((scores - mean) ** 2, weights=weights))
        if spread <= 1e-12 * abs(mean):
            # Constant scores, but for rounding.
            spread = np.inf
        slope, cuts = _maximise((scores - mean) / spread, codes, weights)
        slope, cuts = slope / spread, cuts + slope * mean / spread
    seen_below = np.searchsorted(seen, np.arange(n_ranks - 1), side="right")
    return float(slope), np.r_[-np.inf, cuts, np.inf][seen_below]


def _maximise(scores: Array, codes: Array, weights: Array) -> tuple[float, Array]:
    """Search over the slope, the first threshold and the logs of the gaps."""
    shares = weights / weights.sum()
    by_class = np.bincount(codes, shares)
    precision = _SLOPE_PRECISION / max(weights.sum(), len(weights))

    def unpack(x: Array) -> tuple[float, Array, Array]:
        gaps = np.exp(x[2:])
        return float(x[0]), np.cumsum(np.r_[x[1], gaps]), gaps

    def loss(x: Array) -> tuple[float, Array]:
        # sigmoid(u) - sigmoid(l) = sigmoid(u) sigmoid(-l) (1 - exp(l - u))
        slope, cuts, gaps = unpack(x)
        edges = np.r_[-np.inf, cuts, np.inf]
        lower, upper = edges[codes] - slope * scores, edges[codes + 1] - slope * scores
        width = -np.expm1(-gaps)
        likelihood = shares @ (log_expit(upper) + log_expit(-lower))
        likelihood += by_class[1:-1] @ np.log(width)

        raises, lowers = shares * expit(-upper), shares * expit(lower)
        by_cut = np.bincount(codes, lowers)[1:] - np.bincount(codes, raises)[:-1]
        by_step = np.cumsum(by_cut[::-1])[::-1]
        by_gap = gaps * (by_step[1:] - by_class[1:-1] * np.exp(-gaps) / width)
        by_slope = (raises - lowers) @ scores + precision * slope
        return precision * slope**2 / 2 - likelihood, np.r_[
            by_slope, by_step[0], by_gap
        ]

    cuts = logit(np.cumsum(by_class)[:-1].clip(1e-12, 1 - 1e-12))
    start = np.r_[0, cuts[0], np.log(np.diff(cuts).clip(1e-12))]
    # Out of fold, a useless regressor runs against the labels. Its refit will not.
    bounds = [(0, None), (None, None), *[(-30, 10)] * (len(cuts) - 1)]
    options = {"ftol": 1e-15, "gtol": 1e-10, "maxiter": 500, "maxcor": 30}
    best = minimize(
        loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options
    )
    return unpack(best.x)[:2]
