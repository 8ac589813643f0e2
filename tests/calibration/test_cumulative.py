"""The cumulative link on one score per row, as DecisionRule's links fit it."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from statsmodels.miscmodels.ordinal_model import OrderedModel

from skordinal._calibration._cumulative import (
    cumulative_link_proba,
    fit_cumulative_link,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def graded(n_rows, n_ranks):
    """Return scores, and equally frequent ranks that follow them with slope 2."""
    rng = np.random.default_rng(0)
    scores = rng.normal(size=n_rows)
    latent = 2 * scores + rng.logistic(size=n_rows)
    return scores, latent.argsort().argsort() * n_ranks // n_rows


@pytest.mark.parametrize("n_ranks", [4, 40], ids=["dense", "banded"])
def test_the_link_is_at_the_maximum_of_statsmodels_likelihood(n_ranks):
    scores, ranks = graded(400, n_ranks)
    slope, thresholds = fit_cumulative_link(scores, ranks, np.ones(400), n_ranks)
    parameters = np.r_[slope, thresholds[0], np.log(np.diff(thresholds))]
    gradient = OrderedModel(ranks, scores[:, None], distr="logit").score(parameters)
    # What is left is the pull of the weak prior on the slope.
    assert_allclose(gradient[0], 1e-3 * slope * scores.var(), atol=1e-4)
    assert_allclose(gradient[1:], 0, atol=1e-4)


@pytest.mark.parametrize(
    "scores",
    [[3, 2, 1, 0], [7, 7, 7, 7], [0, 0, 0, 0], [0, 3, -3, 0]],
    ids=["falling", "constant", "zero", "unrelated"],
)
def test_scores_that_do_not_rise_give_a_flat_link_at_the_class_shares(scores):
    scores = np.array(scores, dtype=float)
    ranks = np.array([1, 3, 3, 4])
    slope, thresholds = fit_cumulative_link(scores, ranks, np.array([1, 2, 2, 3.0]), 6)
    assert slope == 0
    proba = cumulative_link_proba(scores, slope, thresholds)
    assert_allclose(proba, np.tile([0, 1, 0, 4, 3, 0], (4, 1)) / 8)


@pytest.mark.parametrize("rank", [0, 2, 4])
def test_a_class_of_negligible_weight_leaves_the_link_as_no_rows_do(rank):
    scores, ranks = graded(500, 5)
    tiny = fit_cumulative_link(scores, ranks, np.where(ranks == rank, 1e-40, 1), 5)
    kept = ranks != rank
    none = fit_cumulative_link(scores[kept], ranks[kept], np.ones(kept.sum()), 5)
    expected = cumulative_link_proba(scores, *none)
    assert_array_equal(expected[:, rank], 0)
    assert_allclose(cumulative_link_proba(scores, *tiny), expected, atol=1e-5)


def test_five_thousand_ranks_are_fitted_without_a_square_matrix():
    scores, ranks = graded(10_000, 5000)
    tracemalloc.start()
    slope, thresholds = fit_cumulative_link(scores, ranks, np.ones(10_000), 5000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6
    assert slope == pytest.approx(2, abs=0.1)
    for rank in 499, 2499, 4499:
        expected_share = expit(thresholds[rank] - slope * scores).mean()
        assert expected_share == pytest.approx((rank + 1) / 5000, abs=0.005)
