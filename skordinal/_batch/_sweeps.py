"""Block coordinate ascent for a per-label metric, whatever its formula.

The kernel takes each label to be worth ``a * h + b * c + w * h / (c + g)``, for its
chosen rows c and their expected hits h. Those numbers are read off the metric's
gradient. They are exact for precision, recall and F-scores averaged over labels, plus
any linear term. For other metrics they are a local model, and a sweep is kept only if
the metric itself rises.
"""

import numpy as np

from skordinal._batch._ascent import sweep_rows
from skordinal._batch._counts import Batch, cells_in
from skordinal._data import Csr, Floats
from skordinal.metrics import Confusion

_MOST_SWEEPS = 100
# A sweep that gains less than this share of the metric's magnitude is the last.
_TOLERANCE = 1e-7
# What choosing one more row adds to ``tp, fp, fn, tn``, if it is a miss or a hit.
_MISS, _HIT = np.array([[0, 1, 0, -1], [1, 0, -1, 0]])[..., None]


def ascend(batch: Batch, decisions: Csr) -> tuple[Csr, bool]:
    """Raise the objective, ignoring the bounds. Also say if the model was exact."""
    counts = batch.count(decisions).sum(axis=0) + batch.prior
    prior = batch.prior + np.zeros_like(counts)
    before = np.array([prior[0], prior[0] + prior[1]])
    curves = _curves(batch, counts)
    is_exact, value = _is_exact(batch, curves, counts), _value(batch, counts)
    for _ in range(_MOST_SWEEPS):
        curves[1, batch.absent] = -np.inf
        swept = sweep_rows(batch.proba, decisions, batch.problem.k, before, curves)
        counts = batch.count(swept).sum(axis=0) + batch.prior
        gain = _value(batch, counts) - value
        if gain > 0:
            decisions, value = swept, value + gain
        if gain <= _TOLERANCE * batch.unit * len(batch) / _n_rows(batch):
            break
        if not is_exact:
            curves = _curves(batch, counts)
    return decisions, is_exact


def cover(batch: Batch, decisions: Csr) -> Csr:
    """Raise the expected share of labels with a hit, the prior's hits included."""
    before = np.zeros((2, batch.proba.shape[1]))
    before[0] -= (batch.prior + np.zeros((4, 1)))[0]
    value = expected_coverage(batch, decisions, before[0])
    for _ in range(_MOST_SWEEPS):
        swept = sweep_rows(batch.proba, decisions, batch.problem.k, before, None)
        gain = expected_coverage(batch, swept, before[0]) - value
        if gain > 0:
            decisions, value = swept, value + gain
        if gain <= _TOLERANCE * len(batch) / _n_rows(batch):
            break
    return decisions


def expected_coverage(
    batch: Batch, decisions: Csr, log_misses: Floats | float = 0.0
) -> float:
    rows, labels = cells_in(decisions)
    with np.errstate(divide="ignore"):
        logs = np.log1p(-np.minimum(batch.at(rows, labels), 1))
    total = np.bincount(labels, logs, batch.proba.shape[1]) + log_misses
    return float(-np.expm1(total).mean())


def _n_rows(batch: Batch) -> float:
    return len(batch) + batch.n_prior


def _value(batch: Batch, counts: Confusion) -> float:
    return batch.problem.objective(batch.shares(counts) * len(batch) / _n_rows(batch))


def _curves(batch: Batch, counts: Confusion) -> Floats:
    """Fit ``a + w / (c + g)`` to the slope in h, at one, two and three more rows."""
    hits, chosen, slopes = counts[0], counts[0] + counts[1], []
    for more in 1, 2, 3:
        point = np.maximum(counts + more * _MISS * ~batch.absent, 0) / _n_rows(batch)
        tp, fp, fn, tn = batch.problem.objective.tangent(point, 0.0)[1] / _n_rows(batch)
        slopes.append((tp - fp - fn + tn, fp - tn))
    (first, by_row), (second, _), (third, _) = slopes
    fall, next_fall = first - second, second - third
    is_curved = (next_fall > 1e-11 * np.abs(first)) & (fall > next_fall)
    # The two falls are as c + g + 3 to c + g + 1.
    span = 2 * next_fall / np.where(is_curved, fall - next_fall, np.inf)
    span = np.maximum(span, chosen + 1)
    w = is_curved * fall * span * (span + 1)
    a, b = first - w / span, by_row + w * hits / span**2
    return np.array([a, b, w, np.maximum(span - chosen - 1, 0)])


def _is_exact(batch: Batch, curves: Floats, counts: Confusion) -> bool:
    """Compare the model with the metric, after steps of unlike sizes for all labels."""
    a, b, w, g = curves
    steps = np.random.default_rng(0).random((2, len(a))) * ~batch.absent
    moved = counts + steps[0] * counts[2] * _HIT + steps[1] * counts[3] * _MISS / 64
    worth = [
        np.sum(a * tp + b * (tp + fp) + w * tp / np.maximum(tp + fp + g, 1e-9))
        for tp, fp, _, _ in (counts, moved)
    ]
    change = _value(batch, moved) - _value(batch, counts)
    return bool(abs(worth[1] - worth[0] - change) <= 1e-6 * batch.unit)
