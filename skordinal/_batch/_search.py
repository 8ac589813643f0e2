"""Deciding the rows of a batch together, on their expected counts."""

from dataclasses import replace

import numpy as np

from skordinal._batch._counts import Batch, is_better, shortfall
from skordinal._batch._exchange import exchange
from skordinal._batch._sweeps import ascend, cover, expected_coverage
from skordinal._data import Csr, Indices, Matrix
from skordinal._solver import Problem
from skordinal.constraints import InfeasibleError
from skordinal.metrics import LABEL, Confusion, Coverage


def decide_together(
    problem: Problem,
    proba: Matrix,
    start: Csr,
    membership: Indices | None,
    prior: Confusion | None,
    n_prior: float,
) -> Csr:
    """Improve on ``start``, and meet the bounds or raise.

    The objective counts ``n_prior`` further rows whose confusion is ``prior``. If that
    is not known, they cannot be counted, and a start that meets the bounds is kept.
    """
    groups = np.zeros(start.shape[0], np.intp) if membership is None else membership
    batch = Batch(problem, proba, groups)
    is_feasible = not problem.bounds or not shortfall(batch.values(batch.count(start)))
    if n_prior and prior is None and is_feasible:
        return start
    if n_prior and prior is not None:
        batch = replace(batch, prior=n_prior * prior, n_prior=n_prior)

    decisions = _search(batch, start)
    if is_feasible and _expected(batch, decisions) < _expected(batch, start):
        # With the prior, what is best need not be as good for the batch alone.
        if problem.bounds:
            floor = batch.metric(batch.count(start))
            decisions = exchange(replace(batch, floor=floor), start)
        if _expected(batch, decisions) < _expected(batch, start):
            return start
    if problem.bounds:
        _require_feasible(batch, batch.count(decisions))
    return decisions


def _search(batch: Batch, start: Csr) -> Csr:
    problem = batch.problem
    if problem.form is not LABEL:
        return exchange(batch, start)
    if isinstance(problem.metric, Coverage):
        swept, is_exact = cover(batch, start), True
    else:
        swept, is_exact = ascend(batch, start)
    if not problem.bounds:
        return swept if is_exact else exchange(batch, swept)
    # The sweeps ignore the bounds, and the way back to them can end below the start.
    repaired = exchange(batch, swept)
    reached, began = (batch.values(batch.count(d)) for d in (repaired, start))
    if shortfall(reached) or is_better(began, reached):
        direct = exchange(batch, start)
        if is_better(batch.values(batch.count(direct)), reached):
            return direct
    return repaired


def _expected(batch: Batch, decisions: Csr) -> float:
    if isinstance(batch.problem.metric, Coverage):
        return expected_coverage(batch, decisions)
    return batch.metric(batch.count(decisions))


def _require_feasible(batch: Batch, counts: Confusion) -> None:
    values = batch.values(counts)
    if not shortfall(values):
        return
    lines = "".join(
        f"\n  {bound}: reached {bound.quantity(batch.shares(counts)):.6g}"
        + " (violated)" * bool(shortfall(values[[0, i]]))
        for i, bound in enumerate(batch.problem.bounds, 1)
    )
    raise InfeasibleError(
        f"No decisions were found that meet the constraints on these {len(batch)} "
        "rows, in expected counts. Decide more rows together, or use predict, which "
        f"meets them on average. The nearest decisions gave:{lines}"
    )
