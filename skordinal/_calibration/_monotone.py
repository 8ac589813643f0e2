"""A logistic regression whose slopes cannot be negative."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from skordinal._data import Floats, Mask

# The precision of the Gaussian prior on the slopes, centred on (1, 0, ...).
_PRECISION = 1.0
_BIAS_PRECISION = 0.05
# The first slope stays above this, so that no two outputs become a tie.
_LEAST_SLOPE = 1e-3


def fit_rising(
    features: Floats, positive: Mask, weights: Floats
) -> tuple[Floats, float]:
    """Return the slopes and the bias. The first feature is about the model's logit."""
    shares = weights / weights.sum()
    mean, size = shares @ features, features.shape[1]
    design = np.column_stack([features - mean, np.ones(len(features))])
    centre = np.r_[
        1, np.zeros(size - 1), logit(np.clip(shares @ positive, 1e-9, 1 - 1e-9))
    ]
    precision = np.r_[np.full(size, _PRECISION), _BIAS_PRECISION] / weights.sum()
    scale = np.sqrt(shares @ design**2 + precision)

    def loss(step: Floats) -> tuple[float, Floats]:
        logits, drift = design @ (step / scale), step / scale - centre
        value = shares @ (np.logaddexp(0, logits) - positive * logits)
        gradient = (shares * (expit(logits) - positive)) @ design + precision * drift
        return value + precision @ drift**2 / 2, gradient / scale

    bounds = [(_LEAST_SLOPE * scale[0], None), *[(0, None)] * (size - 1), (None, None)]
    options = {"ftol": 1e-13, "gtol": 1e-7}
    found = minimize(loss, centre * scale, jac=True, bounds=bounds, options=options)
    *slopes, bias = found.x / scale
    return np.array(slopes), float(bias - mean @ slopes)
