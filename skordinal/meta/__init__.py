"""The meta-estimators. They are public at the top level."""

from skordinal.meta._classifier import FrankWolfeMetricClassifier
from skordinal.meta._regressor import OrdinalRegressorClassifier

__all__ = ["FrankWolfeMetricClassifier", "OrdinalRegressorClassifier"]
