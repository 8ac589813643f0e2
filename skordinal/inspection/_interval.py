"""A bootstrap interval on the gain that holds up with kinks and rare classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
from scipy.special import ndtri

from skordinal._data import Csr, Floats, Indices, Label, Mask, one_hot, row_slices
from skordinal.inspection._comparison import Comparison
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._form import LABEL

# Resampling cannot show how much a count below this varies, least of all a count of 0.
MIN_RELIABLE_COUNT = 5
# Jeffreys' prior: each pseudo-row counts as half a row on average.
_PSEUDO_COUNT = 0.5
# The numbers that one batch of resamples holds. More is faster, and takes more memory.
_MAX_BATCH_CELLS = 2**21
# Rare labels are reported once they shift the resamples by this many standard
# deviations, widen the interval by this factor, or are worth this many times as much as
# the most frequent label. Lower values would also doubt intervals that are sound.
_MAX_BIAS = 0.1
_MAX_WIDENING = 1.5
_MAX_RELATIVE_WORTH = 2
# An interval this narrow is a point, up to rounding.
_MIN_WIDTH = 1e-12


@dataclass(frozen=True)
class Interval:
    """An interval, and the labels that are too rare for it to be reliable."""

    low: float
    high: float
    too_rare: list[Label]


@dataclass(frozen=True)
class _ClassCounts:
    """How many rows of positive weight bear on each class or label."""

    support: Floats
    # Whether it is true of some row, or either side predicts it.
    occurs: Mask
    # The least of its hits and its misses, untuned and tuned.
    smallest_count: Floats


def gain_interval(
    comparison: Comparison, n_resamples: int, level: float, rng: np.random.Generator
) -> Interval:
    """Return the smallest interval that holds several paired bootstrap intervals.

    They are the percentile interval; the basic interval, which is its mirror image
    about the gain and so undoes a bias; the percentile interval with pseudo-rows for
    the rare classes; and, for a metric of the worst class, a Bonferroni interval.
    """
    problem = comparison.problem
    counts = _count_classes(comparison)
    gain, resampled, smoothed = _resample_gains(comparison, counts, n_resamples, rng)
    tail = (1 - level) / 2
    percentile = np.quantile(resampled, [tail, 1 - tail])
    basic = 2 * gain - percentile
    ends = [*percentile, *basic, *np.quantile(smoothed, [tail, 1 - tail])]
    width = np.ptp(ends)

    even_counts = problem.form.even(len(problem.target))
    if problem.metric.has_slope and problem.objective.has_kinks(even_counts):
        # Any class may be the worst by chance alone, so the classes share the tail.
        half_width = -ndtri(tail / comparison.n_classes) * resampled.std()
        ends += [gain - half_width, gain + half_width]

    # The second term is two standard errors of the resamples' mean.
    allowed_bias = (_MAX_BIAS + 2 / n_resamples**0.5) * resampled.std()
    rare_labels_matter = (
        abs(resampled.mean() - gain) > allowed_bias
        or width > _MAX_WIDENING * np.ptp(percentile)
        or _favours_rare_tags(comparison, counts.support)
    )
    too_rare = []
    if rare_labels_matter and width > _MIN_WIDTH:
        is_rare = counts.occurs & (counts.support < MIN_RELIABLE_COUNT)
        labels = problem.target.labels
        too_rare = [labels[j] for j in np.flatnonzero(is_rare)]
    return Interval(float(min(ends)), float(max(ends)), too_rare)


def _count_classes(comparison: Comparison) -> _ClassCounts:
    has_weight = (comparison.sample.row_weights > 0).astype(np.float64)
    confusions = np.array(comparison.confusions(LABEL, has_weight))
    # Each of these has a row for the untuned decisions and one for the tuned.
    tp, fp, fn, _ = LABEL.label_counts(confusions[..., : comparison.n_classes])
    return _ClassCounts(
        support=tp[0] + fn[0],
        occurs=(tp + fp + fn).any(axis=0),
        smallest_count=np.minimum(tp, fn).min(axis=0),
    )


def _resample_gains(
    comparison: Comparison,
    counts: _ClassCounts,
    n_resamples: int,
    rng: np.random.Generator,
) -> tuple[float, Floats, Floats]:
    """Return the gain, each resample's gain, and each one's with the pseudo-rows.

    A resample is a weight for each row: its own, times how often it was drawn.
    """
    problem = comparison.problem
    weights = comparison.sample.row_weights
    n_rows = len(weights)
    present = np.flatnonzero(weights)
    extended, pseudo_weights = _with_pseudo_rows(comparison, counts)
    n_pseudo_rows = len(pseudo_weights)
    gains_for = _gain_function(extended)

    cells_per_resample = max(n_rows, problem.form.even(len(problem.target)).size)
    resampled = np.empty(n_resamples)
    smoothed = np.empty(n_resamples) if n_pseudo_rows else resampled
    for batch in row_slices(n_resamples, _MAX_BATCH_CELLS // cells_per_resample):
        resamples = np.zeros((batch.stop - batch.start, n_rows + n_pseudo_rows))
        for resample in resamples:
            picks = rng.integers(len(present), size=len(present))
            times_drawn = np.bincount(picks, minlength=len(present))
            resample[present] = weights[present] * times_drawn
        resampled[batch] = gains_for(resamples)
        if n_pseudo_rows:
            amounts = rng.gamma(_PSEUDO_COUNT, size=(len(resamples), n_pseudo_rows))
            resamples[:, n_rows:] = pseudo_weights * amounts
            smoothed[batch] = gains_for(resamples)

    observed = np.concatenate([weights, np.zeros(n_pseudo_rows)])
    return float(gains_for(observed[None])[0]), resampled, smoothed


def _gain_function(comparison: Comparison) -> Callable[[Floats], Floats]:
    """Return a function from weights of shape (n_resamples, n_rows) to their gains."""
    problem = comparison.problem
    truth = comparison.sample.truth
    tuned = comparison.sample.outputs
    if problem.metric.is_rowwise:
        row_gains = problem.metric.by_row(truth, tuned)
        row_gains -= problem.metric.by_row(truth, comparison.untuned)
        return lambda weights: weights @ row_gains / weights.sum(axis=1)

    count_untuned = problem.form.counter(truth, comparison.untuned)
    count_tuned = problem.form.counter(truth, tuned)

    def gains(weights: Floats) -> Floats:
        shares = weights / weights.sum(axis=1, keepdims=True)
        untuned_scores = problem.objective.each(count_untuned(shares))
        return problem.objective.each(count_tuned(shares)) - untuned_scores

    return gains


def _with_pseudo_rows(
    comparison: Comparison, counts: _ClassCounts
) -> tuple[Comparison, Floats]:
    """Append two rows for each class with few hits or misses, and return their weights.

    Only the tuned decision is right on the first, and only the untuned on the second.
    Both weigh as much as the class's rows do on average. Tags get no such rows.
    """
    if comparison.problem.target.multilabel:
        return comparison, np.zeros(0)
    sample = comparison.sample
    weights = sample.row_weights
    n_classes = comparison.n_classes
    right = np.flatnonzero(counts.occurs & (counts.smallest_count < MIN_RELIABLE_COUNT))
    # The mistake is the next class towards the middle of the scale.
    wrong = np.where(right < n_classes // 2, right + 1, right - 1) % n_classes
    class_means = formulas.ratio((weights @ sample.truth)[right], counts.support[right])
    pseudo_weights = np.where(class_means > 0, class_means, weights[weights > 0].mean())

    truth = _append_rows(sample.truth, right, right)
    tuned = _append_rows(sample.outputs, right, wrong)
    untuned = _append_rows(comparison.untuned, wrong, right)
    sample = replace(sample, truth=truth, outputs=tuned)
    extended = replace(comparison, sample=sample, untuned=untuned)
    return extended, np.tile(pseudo_weights, 2)


def _append_rows(indicator: Csr, *codes: Indices) -> Csr:
    new_rows = one_hot(np.concatenate(codes), indicator.shape[1])
    return sp.vstack([indicator, new_rows], format="csr")


def _favours_rare_tags(comparison: Comparison, support: Floats) -> bool:
    """Return whether a hit on a rare tag is worth several on the most frequent one."""
    problem = comparison.problem
    if not (problem.target.multilabel and problem.metric.has_slope):
        return False
    _, tuned_counts = comparison.confusions(LABEL)
    total_weight = comparison.sample.row_weights.sum()
    _, gradient = problem.objective.tangent(tuned_counts / total_weight)
    hit_worth = np.abs(gradient[0])
    limit = _MAX_RELATIVE_WORTH * hit_worth[support.argmax()]
    return not (hit_worth[support < MIN_RELIABLE_COUNT] <= limit).all()
