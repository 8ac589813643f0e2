"""The meta-estimators. They are public at the top level."""

from skordinal.meta._classifier import FrankWolfeMetricClassifier

__all__ = ["FrankWolfeMetricClassifier"]
