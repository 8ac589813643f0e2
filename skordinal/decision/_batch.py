"""A fitted rule applied to rows that are decided together."""

import numpy as np

from skordinal._batch import decide_together
from skordinal._data import Csr, Floats, Matrix, is_sparse, warn
from skordinal._solver import Problem
from skordinal._streaming import widened
from skordinal.decision._policy import Rows
from skordinal.decision._tuned import Tuned
from skordinal.metrics import Coverage, Rowwise, define

# A batch of this many rows, or of as many as the rule was tuned on, stands alone.
_ENOUGH_ROWS = 500
# Beside more rows than this, one row's effect on a metric would be lost to rounding.
_MOST_PRIOR = 1e7


def decide_batch(tuned: Tuned, rows: Rows, draws: Floats | None) -> Csr:
    """Start from the rule's decisions, and raise the batch's expected metric."""
    start, settings = tuned.policy.decide(rows, draws), tuned.settings
    metric, n_rows = define(settings.metric), start.shape[0]
    if isinstance(metric, Rowwise):
        return start
    n_tuned = tuned.summary.n_rows or _ENOUGH_ROWS
    n_prior = _n_prior(n_rows, n_tuned)
    if isinstance(metric, Coverage):
        # Further rows would cover every label, and leave nothing to decide by.
        n_prior = min(n_prior, n_tuned)
    problem = Problem.pose(
        tuned.target,
        metric.smoothed(n_rows + n_prior),
        settings.constraints,
        tuned.groups,
        settings.k,
    )
    proba = widened(_probabilities(tuned, problem, rows), len(problem.target))
    prior = tuned.summary.counts
    decisions = decide_together(problem, proba, start, rows.membership, prior, n_prior)
    if tuned.groups.features and _is_constant(decisions) and not _is_constant(start):
        warn(
            f"To hold the fairness constraints within these {n_rows} rows, every row "
            "got the same decision. Use predict for so few rows, or a larger batch."
        )
    return decisions


def _is_constant(decisions: Csr) -> bool:
    return bool(np.isin(decisions.sum(axis=0), (0, decisions.shape[0])).all())


def _n_prior(n_rows: int, n_tuned: float) -> float:
    """Return how many rows like the tuning rows are counted with the batch.

    The best decisions for a few rows alone are poor once batches are scored together:
    for macro-F1, ten rows would share out every label among themselves.
    """
    share = min(n_rows / min(_ENOUGH_ROWS, n_tuned), 1)
    return min(n_tuned * (1 - share) ** 2 / share, _MOST_PRIOR)


def _probabilities(tuned: Tuned, problem: Problem, rows: Rows) -> Matrix:
    """Calibrate, and leave out the classes that tuning ruled out."""
    proba, summary = tuned.policy.calibration.transform(rows.outputs), tuned.summary
    if summary.frequencies is None or summary.rates is None or not problem.only_seen:
        return proba
    kept = summary.frequencies + summary.rates[1, : proba.shape[1]] > 0
    if kept.all():
        return proba
    return proba.multiply(kept).tocsr() if is_sparse(proba) else proba * kept
