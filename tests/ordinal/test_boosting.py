"""OrdinalBoostingClassifier: its repeated rows, its rounds, and real boosters."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from catboost import CatBoostClassifier
from lightgbm import LGBMClassifier
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import config_context
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skordinal import OrdinalBoostingClassifier

pytestmark = pytest.mark.filterwarnings("error")
CUTS = np.array([-2, 0, 2])


def graded(n_rows):
    """Return X, y and the true distribution function, which is not monotone in X."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, size=(n_rows, 2))
    latent = 4 * np.abs(X[:, 0]) - 4
    y = np.searchsorted(CUTS, latent + rng.logistic(size=n_rows))
    return X, y, expit(CUTS - latent[:, None])


def repeated(X, y):
    rows = [(*x, -j) for x in X for j in range(3)]
    return np.array(rows), np.array([rank > j for rank in y for j in range(3)])


def error(model, X, truth):
    return np.abs(model.predict_proba(X).cumsum(axis=1)[:, :-1] - truth).mean()


def test_probabilities_are_those_of_one_binary_model_on_repeated_rows():
    X, y, _ = graded(100)
    rows, is_above = repeated(X, y)
    answers = LogisticRegression().fit(rows, is_above).predict_proba(rows)[:, 0]
    proba = OrdinalBoostingClassifier(LogisticRegression()).fit(X, y).predict_proba(X)
    assert_allclose(proba, np.diff(answers.reshape(-1, 3), prepend=0, append=1))


@pytest.mark.parametrize(
    "booster",
    [
        None,
        LGBMClassifier(max_depth=3, n_jobs=1, verbose=-1),
        XGBClassifier(max_depth=3, learning_rate=0.1, n_jobs=1),
        CatBoostClassifier(
            60, 0.2, thread_count=1, verbose=0, allow_writing_files=False
        ),
    ],
    ids=["default", "lightgbm", "xgboost", "catboost"],
)
def test_real_boosters_recover_the_true_distribution(booster):
    X, y, truth = graded(2000)
    X[::7, 1] = np.nan
    model = OrdinalBoostingClassifier(booster, random_state=0).fit(X[:1500], y[:1500])
    assert error(model, X[1500:], truth[1500:]) < 0.06


def test_the_rounds_are_the_mean_of_each_fold_s_best():
    X, y, _ = graded(300)
    booster = HistGradientBoostingClassifier(
        max_iter=60, max_leaf_nodes=4, learning_rate=0.3, n_iter_no_change=60
    )
    best = []
    for train, test in KFold(2).split(X):
        fitted = clone(booster).fit(*repeated(X[train], y[train]))
        rows, is_above = repeated(X[test], y[test])
        stages = fitted.staged_predict_proba(rows)
        best.append(1 + np.argmin([log_loss(is_above, proba) for proba in stages]))
    model = OrdinalBoostingClassifier(booster, cv=KFold(2)).fit(X, y)
    assert model.estimator_.n_iter_ == round(np.mean(best)) < 50


def test_rows_are_held_out_before_they_are_repeated():
    """A held-out repeat of a training row would reward learning the noise."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(400, 5)), rng.choice(6, 400, p=[0.46, *[0.02] * 4, 0.46])
    assert OrdinalBoostingClassifier(random_state=0).fit(X, y).estimator_.n_iter_ < 10


@pytest.mark.parametrize("routing", [False, True])
def test_groups_keep_copies_of_a_row_from_rewarding_noise(routing):
    rng, groups = np.random.default_rng(0), np.arange(300) // 10
    X, y = rng.normal(size=(30, 3))[groups], rng.integers(2, size=30)[groups]
    model = OrdinalBoostingClassifier(cv=GroupKFold(2), random_state=0)
    with config_context(enable_metadata_routing=routing):
        assert model.fit(X, y, 1 + y, groups=groups).estimator_.n_iter_ < 20
    with pytest.raises(ValueError, match="group splitter"):
        model.set_params(cv=2).fit(X, y, groups=groups)


def test_weights_that_sum_to_one_do_not_starve_the_default_booster():
    X, y, _ = graded(128)
    model = OrdinalBoostingClassifier(cv=2, random_state=0)
    expected = model.fit(X, y, np.ones(128)).predict_proba(X)
    assert_allclose(model.fit(X, y, np.full(128, 1 / 128)).predict_proba(X), expected)


def test_catboost_keeps_its_categorical_columns_of_whole_numbers():
    y = np.arange(120) % 3
    X = np.array([7, 2, 5])[y, None]
    booster = CatBoostClassifier(
        10,
        0.5,
        cat_features=[0],
        one_hot_max_size=3,
        thread_count=1,
        verbose=0,
        allow_writing_files=False,
    )
    assert OrdinalBoostingClassifier(booster).fit(X, y).score(X, y) == 1


def test_a_booster_without_early_stopping_keeps_its_rounds():
    booster = HistGradientBoostingClassifier(max_iter=7, early_stopping=False)
    model = OrdinalBoostingClassifier(booster, cv=[]).fit(*graded(100)[:2])
    assert model.estimator_.n_iter_ == 7


def test_folds_with_nothing_to_score_are_refused():
    X, y, _ = graded(100)
    model = OrdinalBoostingClassifier(cv=[(np.arange(90), np.arange(90, 100))])
    with pytest.raises(ValueError, match="cv must give a split"):
        model.fit(X, y, sample_weight=np.arange(100) < 90)


@pytest.mark.parametrize("library", ["pandas", "numbered", "polars"])
def test_categorical_columns_stay_categorical(library):
    y = np.arange(200) % 4
    columns = {"cut": np.array(["d", "a", "c", "b"])[y], "x": np.full(200, 0.5)}
    if library == "polars":
        X = pl.DataFrame(columns).cast({"cut": pl.Categorical})
    else:
        X = pd.DataFrame(columns, index=[7] * 200).astype({"cut": "category"})
        X = X.set_axis([0, 1], axis=1) if library == "numbered" else X
    booster = HistGradientBoostingClassifier(max_iter=8, learning_rate=0.5)
    model = OrdinalBoostingClassifier(booster, cv=2).fit(X, y)
    assert model.estimator_.is_categorical_.tolist() == [True, False, False]
    assert model.score(X, y) == 1
    assert X.shape == (200, 2)


def test_sparse_features_give_the_dense_fit():
    X, y, _ = graded(200)
    model = OrdinalBoostingClassifier(LGBMClassifier(max_depth=2, n_jobs=1, verbose=-1))
    expected, X = model.fit(X.clip(0), y).predict_proba(X.clip(0)), X.clip(0)
    assert_allclose(
        model.fit(sp.coo_array(X), y).predict_proba(sp.csc_array(X)), expected
    )


def test_many_grades_repeat_the_rows_31_times_and_keep_their_frequencies():
    y = np.repeat(np.arange(100), 1 + np.arange(100) % 3)
    X = y[:, None].astype(float)
    model = OrdinalBoostingClassifier(DecisionTreeClassifier()).fit(X, y)
    assert model.estimator_.tree_.n_node_samples[0] == 31 * len(y)
    proba = model.predict_proba(X)
    assert_allclose(proba.sum(axis=0), np.bincount(y))
    assert np.abs(proba @ np.arange(100) - y).max() < 3
