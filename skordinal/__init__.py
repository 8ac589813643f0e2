"""The best decisions for your real metric, from any scikit-learn model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from skordinal.meta import FrankWolfeMetricClassifier, OrdinalRegressorClassifier

if TYPE_CHECKING:
    from skordinal.nn import OrdinalNetClassifier, WKLoss

__version__ = "0.1.0"

__all__ = [
    "FrankWolfeMetricClassifier",
    "OrdinalNetClassifier",
    "OrdinalRegressorClassifier",
    "WKLoss",
]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, in every worker process.
    if name in ("OrdinalNetClassifier", "WKLoss"):
        return getattr(import_module("skordinal.nn"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
