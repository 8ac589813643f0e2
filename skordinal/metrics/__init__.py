"""Metrics of a confusion array: what a decision rule is tuned for."""

from skordinal.metrics._factories import (
    cost,
    fbeta,
    make_metric,
    weighted_kappa,
    weighted_sum,
)
from skordinal.metrics._metric import Metric
from skordinal.metrics._registry import get_metric, get_metric_names, get_scorer

__all__ = [
    "Metric",
    "cost",
    "fbeta",
    "get_metric",
    "get_metric_names",
    "get_scorer",
    "make_metric",
    "weighted_kappa",
    "weighted_sum",
]
