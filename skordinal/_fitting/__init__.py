"""Cross-fitting: folds, routing, and talking to base models."""

from skordinal._fitting._anatomy import fresh, innermost
from skordinal._fitting._base_model import BaseModel, check_is_estimator, method_of
from skordinal._fitting._cross_fit import CrossFit, cross_fit, refit
from skordinal._fitting._fold_models import FoldModel, averaged_outputs, drawn_outputs
from skordinal._fitting._folds import Folds, Splitter
from skordinal._fitting._outputs import placement, read_scores
from skordinal._fitting._routing import router_of

__all__ = [
    "BaseModel",
    "CrossFit",
    "FoldModel",
    "Folds",
    "Splitter",
    "averaged_outputs",
    "check_is_estimator",
    "cross_fit",
    "drawn_outputs",
    "fresh",
    "innermost",
    "method_of",
    "placement",
    "read_scores",
    "refit",
    "router_of",
]
