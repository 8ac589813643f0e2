"""Frozen models and samplers, with which held-out rows can mislead."""

import numpy as np
import pytest
from imblearn.over_sampling import ADASYN, SMOTE, RandomOverSampler
from imblearn.pipeline import make_pipeline
from imblearn.under_sampling import RandomUnderSampler
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score
from sklearn.naive_bayes import GaussianNB

from skordinal.inspection import decision_report
from tests.fitting.real_bases import graded, held_out, tuned, xgboost

X, RANKS = graded(300, 3, noise=0.3)
X_NEW, RANKS_NEW = graded(300, 3, seed=1, noise=0.3)
RARE = (graded(300, 8)[1] == 7).astype(int)


@pytest.mark.parametrize("base", [LogisticRegression(), xgboost()])
def test_labels_that_a_frozen_model_lacks_are_named(base):
    model = tuned(FrozenEstimator(base.fit(X, RANKS)), classes=[0, 1, 2, 3])
    with pytest.warns(UserWarning, match=r"labels \[1, 2, 3\].*knows \[0, 1, 2\]"):
        model.fit(X_NEW, RANKS_NEW + 1)


@pytest.mark.parametrize("absent", [0, 1, 2])
def test_a_class_that_the_tuning_rows_lack_is_still_predicted(absent):
    base, kept = LogisticRegression().fit(X, RANKS), absent != RANKS_NEW
    model = tuned(FrozenEstimator(base)).fit(X_NEW[kept], RANKS_NEW[kept])
    sure = base.predict_proba(X)[:, absent] > 0.7
    assert sure.sum() > 20
    assert np.mean(model.predict(X)[sure] == absent) > 0.9


@pytest.mark.parametrize("kind", [SMOTE, ADASYN, RandomOverSampler])
def test_over_sampling_before_the_folds_is_refused(kind):
    with pytest.raises(ValueError, match=r"class 1.*over-sampled.*inside the base"):
        make_pipeline(kind(random_state=0), tuned(GaussianNB())).fit(X, RARE)


def test_rows_in_time_may_end_in_a_run_of_one_class():
    rows, y = RandomOverSampler(random_state=0).fit_resample(X, RARE)
    model = tuned(GaussianNB(), time_ordered=True).fit(rows, y)
    assert set(model.predict(rows)) == {0, 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "y",
    [
        np.sort(RANKS),
        np.tile(np.repeat([0, 1], 30), 5),
        np.sort(RARE),
        RANKS,
        np.r_[np.tile([0, 1, 2], 50), np.repeat([0, 1, 2], 50)],
    ],
)
def test_sorted_or_concatenated_rows_are_not_taken_for_over_sampling(y):
    assert tuned(GaussianNB()).fit(X, y).classes_.tolist() == np.unique(y).tolist()


def test_weights_pass_a_sampler_by_and_reach_the_counts():
    weights = np.random.default_rng(0).uniform(size=300)
    model = tuned(make_pipeline(SMOTE(random_state=0), GaussianNB()), metric="accuracy")
    with pytest.warns(
        UserWarning, match="SMOTE changes the rows but not their sample_"
    ):
        model.fit(X, RARE, weights)
    expected = accuracy_score(
        RARE, held_out(model).argmax(axis=1), sample_weight=weights
    )
    assert model.baseline_score_ == pytest.approx(expected)


def test_a_pipeline_with_a_sampler_gets_a_report():
    sampler = RandomUnderSampler(random_state=0)
    pipeline = make_pipeline(sampler, tuned(GaussianNB())).fit(X, RARE)
    expected = decision_report(pipeline[-1], X, RARE, random_state=0)
    assert str(decision_report(pipeline, X, RARE, random_state=0)) == str(expected)
