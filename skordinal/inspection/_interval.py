"""A bootstrap interval on the gain that holds up with kinks and rare classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from skordinal._data import Csr, Floats, Indices, Label, Mask, one_hot
from skordinal.inspection._comparison import Comparison
from skordinal.metrics import LABEL, Rowwise, formulas

# Resampling cannot show how much a count below this varies, least of all a count of 0.
SCARCE = 5
# Jeffreys' prior: half a row of each outcome.
_PRIOR = 0.5
_BATCH_CELLS = 2**21


@dataclass(frozen=True)
class Interval:
    """``too_rare`` are the labels that make it unreliable, if any do."""

    low: float
    high: float
    too_rare: list[Label]


def gain_interval(
    both: Comparison, n_resamples: int, level: float, rng: np.random.Generator
) -> Interval:
    """Return the smallest interval that holds several paired bootstrap intervals.

    They are the percentile one; its mirror image about the gain, which undoes a bias;
    the percentile one with imagined rows; and for a worst case, a simultaneous one.
    """
    gain, plain, smoothed = _resampled(both, n_resamples, rng)
    tail, problem = (1 - level) / 2, both.problem
    percentile = np.quantile(plain, [tail, 1 - tail])
    ends = [*percentile, *(2 * gain - percentile)]
    ends += [*np.quantile(smoothed, [tail, 1 - tail])]
    width = np.ptp(ends)
    even = problem.form.even(len(problem.target))
    if not problem.metric.why_alone and problem.objective.has_kinks(even):
        # Any class may be the worst by chance alone, so they share the tail.
        reach = -ndtri(tail / both.n_classes) * plain.std()
        ends += [gain - reach, gain + reach]

    # Rare labels matter if they skew the resamples by more than chance would.
    is_biased = abs(plain.mean() - gain) > (0.1 + 2 / n_resamples**0.5) * plain.std()
    matter = is_biased or width > 1.5 * np.ptp(percentile)
    support, occurs, _ = _evidence(both)
    if problem.target.multilabel and not problem.metric.why_alone:
        matter = matter or _favours_rare_labels(both, support)
    rare = np.flatnonzero(occurs & (support < SCARCE) & matter & (width > 1e-12))
    labels = problem.target.labels
    return Interval(float(min(ends)), float(max(ends)), [labels[j] for j in rare])


def _resampled(
    both: Comparison, n_resamples: int, rng: np.random.Generator
) -> tuple[float, Floats, Floats]:
    """Return the gain, and each resample's without and with the imagined rows."""
    weights, n_rows = both.sample.row_weights, len(both.sample)
    present = np.flatnonzero(weights)
    extended, worth = _with_imagined_rows(both)
    gains = _gains(extended)
    cells = max(n_rows, both.problem.form.even(len(both.problem.target)).size)
    batch, plain, smoothed = max(1, _BATCH_CELLS // cells), [], []
    for start in range(0, n_resamples, batch):
        drawn = np.zeros((min(batch, n_resamples - start), n_rows + len(worth)))
        for row in drawn:
            picks = rng.integers(len(present), size=len(present))
            row[present] = weights[present] * np.bincount(picks, minlength=len(present))
        plain.append(gains(drawn))
        if len(worth):
            drawn[:, n_rows:] = worth * rng.gamma(_PRIOR, size=(len(drawn), len(worth)))
            smoothed.append(gains(drawn))
    gain = float(gains(np.r_[weights, 0 * worth][None])[0])
    return gain, np.concatenate(plain), np.concatenate(smoothed or plain)


def _gains(both: Comparison) -> Callable[[Floats], Floats]:
    """Return the gain as a function of a stack of weights on the rows."""
    if isinstance(metric := both.problem.metric, Rowwise):
        by_row = metric.by_row(both.sample.truth, both.sample.outputs)
        by_row -= metric.by_row(both.sample.truth, both.untuned)
        return lambda weights: weights @ by_row / weights.sum(axis=1)
    form, objective = both.problem.form, both.problem.objective
    counters = [
        form.counter(both.sample.truth, decisions)
        for decisions in (both.untuned, both.sample.outputs)
    ]

    def gains(weights: Floats) -> Floats:
        shares = weights / weights.sum(axis=1, keepdims=True)
        untuned, tuned = (objective.each(count(shares)) for count in counters)
        return tuned - untuned

    return gains


def _favours_rare_labels(both: Comparison, support: Floats) -> bool:
    """Tell whether a hit on a rare label is worth several on the most frequent one."""
    counts = both.confusions(LABEL)[1] / both.sample.row_weights.sum()
    worth = np.abs(both.problem.objective.tangent(counts)[1][0])
    is_even = (worth[support < SCARCE] <= 2 * worth[support.argmax()]).all()
    return not is_even


def _evidence(both: Comparison) -> tuple[Floats, Mask, Floats]:
    """Return each class's rows, if it is in play, and its fewest hits or misses."""
    counted = (both.sample.row_weights > 0).astype(np.float64)
    counts = np.array(both.confusions(LABEL, counted))[..., : both.n_classes]
    tp, fp, fn, _ = LABEL.label_counts(counts)
    return tp[0] + fn[0], (tp + fp + fn).any(axis=0), np.minimum(tp, fn).min(axis=0)


def _with_imagined_rows(both: Comparison) -> tuple[Comparison, Floats]:
    """Give each class with few hits or misses two rows, each right on one side only.

    Return their weights too, each the mean of its class's.
    """
    sample, weights = both.sample, both.sample.row_weights
    if both.problem.target.multilabel:
        return both, np.zeros(0)
    support, occurs, fewest = _evidence(both)
    right = np.flatnonzero(occurs & (fewest < SCARCE))
    wrong = np.where(right < both.n_classes // 2, right + 1, right - 1) % both.n_classes
    means = formulas.ratio((weights @ sample.truth)[right], support[right])
    worth = np.where(means > 0, means, weights[weights > 0].mean())

    def extended(rows: Csr, *codes: Indices) -> Csr:
        more = one_hot(np.concatenate(codes), rows.shape[1])
        return sp.vstack([rows, more], format="csr")

    truth = extended(sample.truth, right, right)
    sample = replace(
        sample, truth=truth, outputs=extended(sample.outputs, right, wrong)
    )
    untuned = extended(both.untuned, wrong, right)
    return replace(both, sample=sample, untuned=untuned), np.tile(worth, 2)
