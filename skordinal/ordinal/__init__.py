"""Models of ordered classes. They are public at the top level."""

from skordinal.ordinal._base import ProbabilityClassifier
from skordinal.ordinal._boosting import OrdinalBoostingClassifier
from skordinal.ordinal._decomposition import OrdinalDecompositionClassifier
from skordinal.ordinal._logistic import OrdinalLogisticRegression
from skordinal.ordinal._regressor import OrdinalRegressorClassifier
from skordinal.ordinal._summary import OrdinalSummary

__all__ = [
    "OrdinalBoostingClassifier",
    "OrdinalDecompositionClassifier",
    "OrdinalLogisticRegression",
    "OrdinalRegressorClassifier",
    "OrdinalSummary",
    "ProbabilityClassifier",
]
