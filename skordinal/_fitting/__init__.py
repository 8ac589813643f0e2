"""Fitting base models: folds, routing, and an adapter for each outside library."""

from skordinal._fitting._anatomy import (
    innermost,
    last_step,
    parts,
    unfitted_copy,
    with_last_step,
)
from skordinal._fitting._base_model import BaseModel, check_is_estimator, method_of
from skordinal._fitting._cross_fit import FoldModel, cross_fit, refit
from skordinal._fitting._direction import warn_if_reversed
from skordinal._fitting._ensemble import (
    averaged_outputs,
    disagreement,
    drawn_outputs,
    median_outputs,
)
from skordinal._fitting._folds import (
    TrainingSet,
    draw_splits,
    held_out_rows,
    read_training_set,
)
from skordinal._fitting._outputs import placement, read_scores, record_columns
from skordinal._fitting._routing import (
    groups_by_name,
    is_in_time_order,
    route,
    route_by_name,
    route_by_request,
    router_of,
)
from skordinal._fitting._scoring import RecodedScorer
from skordinal._fitting._shared_rounds import (
    HeldOutRows,
    Rounds,
    SharesRoundsMixin,
    WaitingBooster,
    can_share_rounds,
    waiting_boosters,
    with_rounds,
)

__all__ = [
    "BaseModel",
    "FoldModel",
    "HeldOutRows",
    "RecodedScorer",
    "Rounds",
    "SharesRoundsMixin",
    "TrainingSet",
    "WaitingBooster",
    "averaged_outputs",
    "can_share_rounds",
    "check_is_estimator",
    "cross_fit",
    "disagreement",
    "draw_splits",
    "drawn_outputs",
    "groups_by_name",
    "held_out_rows",
    "innermost",
    "is_in_time_order",
    "last_step",
    "median_outputs",
    "method_of",
    "parts",
    "placement",
    "read_scores",
    "read_training_set",
    "record_columns",
    "refit",
    "route",
    "route_by_name",
    "route_by_request",
    "router_of",
    "unfitted_copy",
    "waiting_boosters",
    "warn_if_reversed",
    "with_last_step",
    "with_rounds",
]
