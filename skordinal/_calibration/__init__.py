"""From a model's outputs to probabilities that can be trusted."""

from skordinal._calibration._blend import BlendLink, Member
from skordinal._calibration._calibrators import (
    Calibration,
    Calibrator,
    check_calibration,
    fit_calibrator,
)
from skordinal._calibration._centred import CentredFeatures, inverse_roots
from skordinal._calibration._compiled import (
    HIGH_FLOOR,
    LOW_FLOOR,
    MASS_FLOOR,
    MAX_POOLED_LOGIT,
    SQUASH,
)
from skordinal._calibration._cumulative import (
    cumulative_link_proba,
    fit_cumulative_link,
    fit_cumulative_model,
    infer_cumulative_model,
    invert_information,
)
from skordinal._calibration._distributions import DISTRIBUTIONS
from skordinal._calibration._links import (
    MAX_MARGIN,
    RESPONSES,
    Link,
    fit_link,
    link_from_data,
)
from skordinal._calibration._multinomial import (
    CROSS_LOG_DIVISOR,
    ordinal_feature_matrices,
)
from skordinal._calibration._pooled import MIN_PROBABILITY
from skordinal._calibration._priors import PriorShift, estimate_prior

__all__ = [
    "CROSS_LOG_DIVISOR",
    "DISTRIBUTIONS",
    "HIGH_FLOOR",
    "LOW_FLOOR",
    "MASS_FLOOR",
    "MAX_MARGIN",
    "MAX_POOLED_LOGIT",
    "MIN_PROBABILITY",
    "RESPONSES",
    "SQUASH",
    "BlendLink",
    "Calibration",
    "Calibrator",
    "CentredFeatures",
    "Link",
    "Member",
    "PriorShift",
    "check_calibration",
    "cumulative_link_proba",
    "estimate_prior",
    "fit_calibrator",
    "fit_cumulative_link",
    "fit_cumulative_model",
    "fit_link",
    "infer_cumulative_model",
    "inverse_roots",
    "invert_information",
    "link_from_data",
    "ordinal_feature_matrices",
]
