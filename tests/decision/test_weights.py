"""How many observations a row's weight stands for."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skordinal import DecisionRule
from skordinal._data._sample import as_observations
from tests.decision.outputs import class_probabilities

P, y = class_probabilities(200)
UNEQUAL = np.random.default_rng(0).lognormal(size=len(y))
OUTPUTS = {"proba": P, "score": P @ np.arange(P.shape[1])}


@pytest.mark.parametrize(
    ("weights", "observations"),
    [
        ([1, 2, 9, 0], [1, 2, 9, 0]),
        ([1000, 1000], [1, 1]),
        ([0.5, 0.5, 0], [1, 1, 0]),
        # Kish's effective size is (1 + 3)**2 / (1 + 9) = 1.6.
        ([100, 300], [0.4, 1.2]),
        ([1e-200, 3e-200], [0.4, 1.2]),
        ([1e200, 3e200], [0.4, 1.2]),
    ],
)
def test_only_small_whole_weights_are_more_observations(weights, observations):
    assert_allclose(as_observations(np.array(weights, dtype=float)), observations)


@pytest.mark.parametrize("response", OUTPUTS)
@pytest.mark.parametrize(
    ("weights", "same"),
    [
        (np.full(len(y), 1000), None),
        (np.full(len(y), 2.5), None),
        (1e4 * UNEQUAL, UNEQUAL / UNEQUAL.sum()),
    ],
)
def test_the_scale_of_survey_weights_does_not_matter(weights, same, response):
    X = OUTPUTS[response]
    rule, other = (
        DecisionRule(response=response).fit(X, y, given) for given in (weights, same)
    )
    assert_allclose(rule.calibrate(X), other.calibrate(X), atol=1e-6)
    assert_allclose(rule.predict_policy(X), other.predict_policy(X), atol=1e-3)


def test_small_whole_weights_are_repeated_rows():
    repeats = np.random.default_rng(0).integers(5, size=len(y))
    weighted = DecisionRule().fit(P, y, repeats)
    repeated = DecisionRule().fit(P.repeat(repeats, axis=0), y.repeat(repeats))
    assert_allclose(weighted.calibrate(P), repeated.calibrate(P), atol=1e-6)
    assert weighted.best_score_ == pytest.approx(repeated.best_score_, abs=1e-4)


def test_copies_of_a_row_in_its_group_are_no_more_evidence_than_the_row():
    rng = np.random.default_rng(0)
    proba = rng.dirichlet(np.ones(3), 80)
    y = (rng.random((80, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    copies = np.arange(80).repeat(10)

    def calibrated(rows, **params):
        return (
            DecisionRule("f1_macro")
            .fit(proba[rows], y[rows], **params)
            .calibrate(proba)
        )

    expected = calibrated(np.arange(80))
    assert np.abs(calibrated(copies, groups=copies) - expected).max() < 1e-4
    assert np.abs(calibrated(copies) - expected).max() > 1e-2
