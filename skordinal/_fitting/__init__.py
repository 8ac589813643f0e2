"""Fitting base models: folds, routing, and an adapter for each outside library."""

from skordinal._fitting._anatomy import innermost, last_step, unfitted_copy
from skordinal._fitting._base_model import BaseModel, check_is_estimator, method_of
from skordinal._fitting._cross_fit import (
    FoldModel,
    averaged_outputs,
    cross_fit,
    drawn_outputs,
    refit,
)
from skordinal._fitting._folds import (
    TrainingSet,
    draw_splits,
    held_out_rows,
    read_training_set,
)
from skordinal._fitting._outputs import placement, read_scores
from skordinal._fitting._routing import (
    route,
    route_by_name,
    route_by_request,
    router_of,
)

__all__ = [
    "BaseModel",
    "FoldModel",
    "TrainingSet",
    "averaged_outputs",
    "check_is_estimator",
    "cross_fit",
    "draw_splits",
    "drawn_outputs",
    "held_out_rows",
    "innermost",
    "last_step",
    "method_of",
    "placement",
    "read_scores",
    "read_training_set",
    "refit",
    "route",
    "route_by_name",
    "route_by_request",
    "router_of",
    "unfitted_copy",
]
