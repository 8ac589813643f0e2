"""Estimators that are built on other estimators. They are public at the top level."""

from skordinal.meta._blend import BlendClassifier
from skordinal.meta._classifier import FrankWolfeMetricClassifier
from skordinal.ordinal import OrdinalRegressorClassifier

__all__ = [
    "BlendClassifier",
    "FrankWolfeMetricClassifier",
    "OrdinalRegressorClassifier",
]
