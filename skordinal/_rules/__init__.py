"""The three kinds of fitted rule (cuts, gains and sets), and how they are applied."""

from skordinal._rules._randomized import (
    Randomized,
    RandomizedMatrixClassifier,
    as_coefficients,
    decisions_of,
    drawn,
    gains_of,
    policy_of,
    ranking_of,
)
from skordinal._rules._weighted import (
    RandomizedWeightedClassifier,
    marker_of,
    name_tags,
)

__all__ = [
    "Randomized",
    "RandomizedMatrixClassifier",
    "RandomizedWeightedClassifier",
    "as_coefficients",
    "decisions_of",
    "drawn",
    "gains_of",
    "marker_of",
    "name_tags",
    "policy_of",
    "ranking_of",
]
