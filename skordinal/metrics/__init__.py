"""Metrics of a confusion array: what a decision rule is tuned for."""

from skordinal._data import Traced
from skordinal._stored import pickle_under
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._definitions import (
    MAX_MATRIX_CLASSES,
    Definition,
    common_actions,
    common_form,
    with_actions,
    without_actions,
)
from skordinal.metrics._factories import (
    cost,
    fbeta,
    make_metric,
    propensity_scored_precision,
    weighted_kappa,
    weighted_sum,
)
from skordinal.metrics._form import FORMS, LABEL, MATRIX, Confusion, Form, stack_counts
from skordinal.metrics._metric import (
    Metric,
    MetricLike,
    define,
    get_metric,
    get_metric_names,
    is_binary,
)
from skordinal.metrics._probabilities import ranked_probability_score
from skordinal.metrics._recipes import rebuild
from skordinal.metrics._scorer import ProbabilityScorer, Scorer, get_scorer
from skordinal.metrics._user_functions import of_function
from skordinal.metrics._utility import Utility

# The other names are for skordinal's own packages.
__all__ = [
    "Metric",
    "cost",
    "fbeta",
    "get_metric",
    "get_metric_names",
    "get_scorer",
    "make_metric",
    "propensity_scored_precision",
    "ranked_probability_score",
    "weighted_kappa",
    "weighted_sum",
]

pickle_under(__name__, Metric, ProbabilityScorer, Scorer)
ranked_probability_score.__module__ = __name__
