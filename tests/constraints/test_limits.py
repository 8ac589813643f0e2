"""Confidence limits on decisions that were fixed in advance."""

import numpy as np
import pytest
from scipy.stats import beta, binomtest, norm, t

from skordinal._data._target import Target, one_hot
from skordinal._uncertainty._evidence import Evidence
from skordinal._uncertainty._limits import Bootstrap, Limits
from skordinal.constraints import Constraint, DemographicParity
from skordinal.constraints._groups import Groups
from skordinal.metrics._form import LABEL, MATRIX

RECALL = Constraint("recall", label=1, at_least=0.5)
PARITY = DemographicParity(0)


def limits(constraint, y, given, weights=None, related=None, group=None, form=MATRIX):
    """Return the limits, each at 95%."""
    n_classes = max(y.max(), given.max(), 1) + 1
    weights = np.ones(len(y)) if weights is None else weights
    group = np.zeros(len(y), int) if group is None else group
    groups = Groups([0], [(g,) for g in range(group.max() + 1)], [])
    (bound,) = constraint._bounds(Target(np.arange(n_classes)), form, groups)
    evidence = Evidence(
        form,
        one_hot(y, n_classes).astype(float),
        one_hot(given, n_classes).astype(float),
        weights / weights.sum(),
        [np.flatnonzero(group == g) for g in range(len(groups))],
        np.arange(len(y)),
        related,
    )
    return Bootstrap(4000, 0.9, 0).on_counts(bound, evidence).ends


@pytest.mark.parametrize("n_hits", [0, 13, 20])
def test_a_rate_has_the_limits_of_clopper_and_pearson(n_hits):
    y = np.repeat([1, 0], 20)
    given = (np.arange(40) < n_hits).astype(int)
    expected = binomtest(n_hits, 20).proportion_ci(0.9)
    assert limits(RECALL, y, given) == pytest.approx(tuple(expected))


def test_a_rate_of_related_rows_has_the_limits_of_korn_and_graubard():
    hits = np.array([2, 9, 5, 12, 3])
    sizes = np.array([10, 10, 12, 14, 8])
    given = np.concatenate([np.arange(n) < k for k, n in zip(hits, sizes, strict=True)])
    rate = hits.sum() / sizes.sum()
    variance = np.sum((hits - rate * sizes) ** 2) / sizes.sum() ** 2 * 5 / 4
    n = rate * (1 - rate) / variance * (norm.ppf(0.95) / t.ppf(0.95, 4)) ** 2
    expected = (
        beta.ppf(0.05, n * rate, n * (1 - rate) + 1),
        beta.ppf(0.95, n * rate + 1, n * (1 - rate)),
    )
    # A sixth group has no positives, so it is no part of the recall.
    y = np.r_[np.ones(54, int), 0, 0]
    related = np.repeat(np.arange(6), [*sizes, 2])
    found = limits(RECALL, y, np.r_[given, 0, 1], related=related)
    assert found == pytest.approx(expected)


def test_related_rows_without_a_miss_count_as_their_groups():
    ones = np.ones(60, int)
    low, _ = limits(RECALL, ones, ones, related=np.arange(60) % 6)
    assert low == pytest.approx(0.05 ** (1 / 6))


def test_one_more_miss_weighs_as_much_as_the_heaviest_miss():
    weights = np.r_[8, np.ones(230)]
    low, _ = limits(RECALL, np.ones(231, int), np.repeat([0, 1], [31, 200]), weights)
    rng = np.random.default_rng(0)
    hits = rng.gamma(200, size=20000)
    misses = rng.gamma(30, size=20000) + 8 * rng.gamma(2, size=20000)
    assert low == pytest.approx(np.quantile(hits / (hits + misses), 0.05), abs=0.005)


def test_an_undefined_quantity_has_no_limits():
    zeros = np.zeros(10, int)
    mixed = np.arange(10) % 2
    kappa = Constraint("quadratic_kappa", at_least=0.5)
    assert np.isnan(limits(RECALL, zeros, mixed)).all()
    assert np.isnan(limits(PARITY, mixed, mixed, group=zeros + 1)).all()
    assert np.isnan(limits(kappa, mixed, mixed, related=zeros)).all()


@pytest.mark.parametrize("form", [LABEL, MATRIX])
@pytest.mark.parametrize("constraint", [Constraint("f1_macro", at_least=0.5), PARITY])
def test_copies_of_a_row_in_its_group_add_no_confidence(constraint, form):
    rng = np.random.default_rng(0)
    y, group = rng.integers(2, size=(2, 300))
    given = np.where(rng.random(300) < 0.7, y, group)
    once = limits(constraint, y, given, group=group, form=form)
    rows = np.repeat(np.arange(300), 9)
    copied = limits(constraint, y[rows], given[rows], None, rows, group[rows], form)
    assert np.ptp(copied) == pytest.approx(np.ptp(once), rel=0.12)


def test_noise_among_many_level_groups_shows_no_gap():
    rng = np.random.default_rng(0)
    group = np.arange(600) % 12
    lows = [
        limits(PARITY, group % 2, given, group=group, form=LABEL)[0]
        for given in rng.integers(2, size=(20, 600))
    ]
    assert np.count_nonzero(lows) <= 2


def test_the_worst_of_many_level_classes_is_within_its_limits():
    rng = np.random.default_rng(0)
    y = np.arange(800) % 8
    floor = Constraint("min_recall", at_least=0.7)
    n_misses = 0
    for is_hit in rng.random((20, 800)) < 0.7:
        low, high = limits(floor, y, np.where(is_hit, y, (y + 1) % 8))
        n_misses += not low <= 0.7 <= high
    assert n_misses <= 2


def test_the_prior_does_not_raise_a_floor_over_many_rarely_given_labels():
    # Each of 20 classes is given to two rows, and is right on one row in all.
    given = np.arange(40) // 2
    y = np.r_[0, (given[1:] + 1) % 20]
    evidence = Evidence(
        LABEL,
        one_hot(y, 20).astype(float),
        one_hot(given, 20).astype(float),
        np.full(40, 1 / 40),
        [np.arange(40)],
        np.arange(40),
    )
    floor = Constraint("precision_macro", at_least=0.01)
    (bound,) = floor._bounds(Target(np.arange(20)), LABEL, Groups([], [()], []))
    limits = Limits(bound, evidence, risk=0.05)
    # Two rows cannot show that a precision is 0, so the 19 others have errors too.
    assert limits.allowance() > 2 * limits.delta_allowance()
