"""Our scorers work inside the scikit-learn tools that read a scorer's private parts."""

import numpy as np
import pytest
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.naive_bayes import GaussianNB

from skordinal.metrics import cost, get_scorer


def mean_cost(y_true, y_pred):
    return np.array([[0, 1], [8, 0]])[y_true, y_pred].mean()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (get_scorer("f1"), make_scorer(f1_score)),
        (
            get_scorer(cost([[0, 1], [8, 0]]), classes=[0, 1]),
            make_scorer(mean_cost, greater_is_better=False),
        ),
    ],
    ids=["score", "loss"],
)
def test_a_threshold_is_tuned_as_with_scikit_learns_own_scorer(ours, theirs):
    rng = np.random.default_rng(0)
    y = (rng.random(200) < 0.25).astype(int)
    X = rng.normal(y)[:, None]

    def tune(scoring):
        return TunedThresholdClassifierCV(
            GaussianNB(), scoring=scoring, thresholds=15, cv=2, store_cv_results=True
        ).fit(X, y)

    found = tune(ours)
    expected = tune(theirs)
    assert found.cv_results_["scores"] == pytest.approx(expected.cv_results_["scores"])
    assert found.best_threshold_ == expected.best_threshold_
