"""The three kinds of fitted rule (cuts, gains and sets), and how they are applied."""

from skordinal._rules._base import Query, Rules, decision_variances
from skordinal._rules._cuts import CutRules
from skordinal._rules._gains import GainRules, gain_form
from skordinal._rules._priced import PricedRules, with_amounts
from skordinal._rules._public import (
    Randomized,
    RandomizedMatrixClassifier,
    RandomizedWeightedClassifier,
    as_coefficients,
    drawn,
    name_tags,
)
from skordinal._rules._sets import SetRules

__all__ = [
    "CutRules",
    "GainRules",
    "PricedRules",
    "Query",
    "Randomized",
    "RandomizedMatrixClassifier",
    "RandomizedWeightedClassifier",
    "Rules",
    "SetRules",
    "as_coefficients",
    "decision_variances",
    "drawn",
    "gain_form",
    "name_tags",
    "with_amounts",
]
