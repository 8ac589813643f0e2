"""What the binary models of boosting and decomposition learn, and what they refuse."""

import numpy as np
import pandas as pd
import pytest
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import CategoricalNB, GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import compute_sample_weight
from xgboost import XGBClassifier

from skordinal import OrdinalBoostingClassifier, OrdinalDecompositionClassifier

RNG = np.random.default_rng(0)
X = pd.DataFrame(RNG.normal(size=(400, 2)), columns=["up", "down"])
Y = np.digitize(2 * X.up - X.down + RNG.normal(size=400), [-1.5, 0, 1.5])
both_models = pytest.mark.parametrize(
    "wrap", [OrdinalBoostingClassifier, OrdinalDecompositionClassifier]
)
CONSTRAINED = {
    "histogram": lambda signs: HistGradientBoostingClassifier(
        max_iter=10, learning_rate=0.4, early_stopping=False, monotonic_cst=signs
    ),
    "lightgbm": lambda signs: LGBMClassifier(
        n_estimators=30, n_jobs=1, verbose=-1, monotone_constraints=signs
    ),
    "xgboost": lambda signs: XGBClassifier(
        n_estimators=10, n_jobs=1, monotone_constraints=tuple(signs)
    ),
    "catboost": lambda signs: CatBoostClassifier(
        20,
        0.4,
        depth=3,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
        monotone_constraints=signs,
    ),
}


@both_models
@pytest.mark.parametrize("library", CONSTRAINED)
def test_a_rising_constraint_makes_the_grade_rise(wrap, library):
    # The last sign is the cut's, with which the distribution function rises.
    signs = [1, -1, 1] if wrap is OrdinalBoostingClassifier else [1, -1]
    model = wrap(CONSTRAINED[library](signs)).fit(X, Y)
    path = pd.DataFrame({"up": np.linspace(-2, 2, 30), "down": np.linspace(1, -1, 30)})
    proba = model.predict_proba(path)
    expected_grade = proba @ np.arange(4)
    assert np.diff(expected_grade).min() > -1e-6
    assert expected_grade[-1] - expected_grade[0] > 2
    assert proba.max(axis=0).min() > 0.2
    assert cohen_kappa_score(Y, model.predict(X), weights="quadratic") > 0.8


def test_inner_coefficients_have_the_sign_of_the_effect_on_the_grade():
    booster = OrdinalBoostingClassifier(LogisticRegression()).fit(X, Y).estimator_
    assert np.sign(booster.coef_).tolist() == [[1, -1, 1]]
    clones = OrdinalDecompositionClassifier(LogisticRegression()).fit(X, Y).estimators_
    assert [np.sign(clone.coef_).tolist() for clone in clones] == [[[1, -1]]] * 3


@both_models
@pytest.mark.parametrize(
    "estimator",
    [
        HistGradientBoostingClassifier(class_weight={0: 10, 1: 1, 2: 1, 3: 1}),
        LGBMClassifier(class_weight={3: 10}),
        XGBClassifier(scale_pos_weight=3),
        CatBoostClassifier(class_weights=[10, 1]),
        GaussianNB(priors=[0.9, 0.1]),
        make_pipeline(StandardScaler(), LogisticRegression(class_weight={0: 10})),
        GridSearchCV(LogisticRegression(), {"class_weight": [None, {0: 10}]}),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_weights_for_the_inner_labels_are_refused(wrap, estimator):
    with pytest.raises(ValueError, match="give fit a sample_weight"):
        wrap(estimator).fit(X, Y)


@both_models
def test_the_advised_weights_count_as_copies_of_a_grade_s_rows(wrap):
    weights = compute_sample_weight({0: 3}, Y)
    rows = np.arange(len(Y)).repeat(np.where(Y == 0, 3, 1))
    model = wrap(LogisticRegression(tol=1e-10))
    expected = model.fit(X.iloc[rows], Y[rows]).predict_proba(X)
    assert_allclose(model.fit(X, Y, weights).predict_proba(X), expected, atol=1e-6)


def test_the_cut_suits_models_that_take_no_negative_feature():
    levels = np.digitize(X, [-1, 0, 1])
    model = OrdinalBoostingClassifier(CategoricalNB()).fit(levels, Y)
    assert_allclose(
        model.predict_proba(levels).mean(axis=0), np.bincount(Y) / 400, atol=0.1
    )
