"""The best decisions for your real metric, from any scikit-learn model."""

from importlib import import_module
from typing import TYPE_CHECKING

from skordinal._compat._paths import register_moved_modules
from skordinal.decision._rule import DecisionRule
from skordinal.meta import BlendClassifier, FrankWolfeMetricClassifier
from skordinal.ordinal import (
    OrdinalBoostingClassifier,
    OrdinalDecompositionClassifier,
    OrdinalLogisticRegression,
    OrdinalRegressorClassifier,
    OrdinalSummary,
)

if TYPE_CHECKING:
    from skordinal.nn import OrdinalNetClassifier, WKLoss

__version__ = "0.4.0"

__all__ = [
    "BlendClassifier",
    "DecisionRule",
    "FrankWolfeMetricClassifier",
    "OrdinalBoostingClassifier",
    "OrdinalDecompositionClassifier",
    "OrdinalLogisticRegression",
    "OrdinalNetClassifier",
    "OrdinalRegressorClassifier",
    "OrdinalSummary",
    "WKLoss",
]

register_moved_modules()


def __getattr__(name: str) -> object:
    # Importing torch takes seconds, in every worker process.
    if name in ("OrdinalNetClassifier", "WKLoss"):
        return getattr(import_module("skordinal.nn"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
