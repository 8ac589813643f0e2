"""Estimators that are built on other estimators. They are public at the top level."""

from skordinal.meta._blend import BlendClassifier
from skordinal.meta._classifier import FrankWolfeMetricClassifier, source_of
from skordinal.meta._held_out import rule_of, tune_out_of_fold
from skordinal.ordinal import OrdinalRegressorClassifier

# The other names are for skordinal's own packages.
__all__ = [
    "BlendClassifier",
    "FrankWolfeMetricClassifier",
    "OrdinalRegressorClassifier",
]
