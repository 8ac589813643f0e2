"""The way into the search: how much a batch counts beside the tuning rows."""

import numpy as np

from skordinal._batch._search import decide_together
from skordinal._data import Csr, Floats, Indices, Matrix, warn
from skordinal._solver import Problem
from skordinal._streaming import pad_columns

# A batch of this many rows, or of as many as the rule was tuned on, is scored alone.
# With fewer, batches would stray further from predict; with more, they would gain less.
_STANDALONE_ROWS = 500
# Beside more rows than this, one row's effect on a metric would be lost to rounding.
_MAX_BACKGROUND_ROWS = 1e7


def decide_batch(
    problem: Problem,
    proba: Matrix,
    start: Csr,
    membership: Indices | None,
    tuning_counts: Floats | None,
    n_tuning_rows: float | None,
) -> Csr:
    """Start from a rule's decisions, and raise the batch's expected metric."""
    n_rows = start.shape[0]
    n_tuning_rows = n_tuning_rows or _STANDALONE_ROWS
    n_background = _n_background_rows(n_rows, n_tuning_rows)
    if not problem.metric.has_slope:
        # Further rows would cover every label, and leave nothing to decide by.
        n_background = min(n_background, n_tuning_rows)
        problem = problem.with_metric(problem.metric.smoothed(n_rows + n_background))
    proba = pad_columns(proba, len(problem.target))
    decisions = decide_together(
        problem, proba, start, membership, tuning_counts, n_background
    )
    if problem.groups.features and _is_constant(decisions) and not _is_constant(start):
        warn(
            f"To hold the fairness constraints within these {n_rows} rows, every row "
            "got the same decision. Use predict for so few rows, or a larger batch."
        )
    return decisions


def _n_background_rows(n_rows: int, n_tuning_rows: float) -> float:
    """Return how many rows like the tuning rows are counted with the batch.

    The best decisions for a few rows alone are poor once batches are scored together:
    for macro-F1, ten rows would share out every label among themselves.
    """
    share = min(n_rows / min(_STANDALONE_ROWS, n_tuning_rows), 1)
    return min(n_tuning_rows * (1 - share) ** 2 / share, _MAX_BACKGROUND_ROWS)


def _is_constant(decisions: Csr) -> bool:
    return bool(np.isin(decisions.sum(axis=0), (0, decisions.shape[0])).all())
