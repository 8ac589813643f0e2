"""A y with several columns of grades is scored by column, and fitted by column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import cohen_kappa_score
from sklearn.model_selection import cross_validate
from sklearn.multioutput import MultiOutputClassifier

from skordinal import (
    BlendClassifier,
    FrankWolfeMetricClassifier,
    OrdinalBoostingClassifier,
    OrdinalDecompositionClassifier,
    OrdinalLogisticRegression,
    OrdinalNetClassifier,
    OrdinalRegressorClassifier,
)
from skordinal.metrics import get_metric, get_scorer

X = np.random.default_rng(0).normal(size=(90, 2))
GRADES = 1 + np.digitize(X, [-0.5, 0.5])
LINE = OrdinalLogisticRegression()
BLEND = BlendClassifier([("ridge", Ridge()), ("line", LINE)], cv=2)
MODELS = {
    "logistic": LINE,
    "boosting": OrdinalBoostingClassifier(LogisticRegression()),
    "decomposition": OrdinalDecompositionClassifier(LogisticRegression()),
    "regressor": OrdinalRegressorClassifier(Ridge()),
    "blend": BLEND,
    "tuned regressor": FrankWolfeMetricClassifier(Ridge(), metric="quadratic_kappa"),
    "tuned line": FrankWolfeMetricClassifier(LINE, cv=2, random_state=0),
    "tuned blend": FrankWolfeMetricClassifier(BLEND, cv=2, random_state=0),
    "declared": FrankWolfeMetricClassifier(Ridge(), classes=[1, 2, 3], random_state=0),
}
TARGETS = {
    "array": GRADES,
    "lists": GRADES.tolist(),
    "words": pd.DataFrame(np.array(["", "low", "mid", "top"])[GRADES]),
    "two grades": (GRADES > 1).astype(int),
}


@pytest.mark.parametrize("name", [*MODELS, "network"])
def test_the_error_names_multi_output_classifier(name):
    model = OrdinalNetClassifier() if name == "network" else clone(MODELS[name])
    for y in TARGETS.values():
        with pytest.raises((ValueError, TypeError), match="MultiOutputClassifier"):
            model.fit(X, y)


@pytest.mark.parametrize("name", MODELS)
def test_that_wrapper_fits_each_column_as_if_it_were_alone(name):
    predicted = MultiOutputClassifier(MODELS[name]).fit(X, GRADES).predict(X)
    alone = clone(MODELS[name]).fit(X, GRADES[:, 1]).predict(X)
    assert_array_equal(predicted[:, 1], alone)
    assert np.mean(predicted == GRADES) > 0.85


GUESSES = np.where(X[:, ::-1] > 0.8, 2, GRADES)


def ordered_frame(grades):
    scale = pd.CategoricalDtype(["low", "mid", "high"], ordered=True)
    words = np.array(["", "low", "mid", "high"])[grades]
    return pd.DataFrame(words, columns=["style", "logic"]).astype(scale)


@pytest.mark.parametrize("hold", [np.asarray, np.ndarray.tolist, ordered_frame])
def test_an_ordinal_metric_is_the_mean_over_the_columns(hold):
    weights = 1 + np.arange(len(X)) % 3
    by_column = [
        cohen_kappa_score(true, guess, weights="quadratic", sample_weight=weights)
        for true, guess in zip(GRADES.T, GUESSES.T, strict=True)
    ]
    kappa = get_metric("quadratic_kappa")
    found = kappa(hold(GRADES), hold(GUESSES), sample_weight=weights)
    assert found == pytest.approx(np.mean(by_column))


def test_a_constant_guess_for_each_column_has_a_kappa_of_zero():
    y = GRADES + np.array([0, 3])
    assert get_metric("quadratic_kappa")(
        y, np.tile([2, 5], (len(y), 1))
    ) == pytest.approx(0)


def test_columns_that_do_not_match_are_refused():
    mae = get_metric("mae")
    with pytest.raises(ValueError, match="shape of y_true"):
        mae(GRADES, GUESSES[:, 0])
    with pytest.raises(ValueError, match="order"):
        mae(ordered_frame(GRADES), ordered_frame(GUESSES)[["logic", "style"]])


@pytest.mark.parametrize("name", ["quadratic_kappa", "mae", "rps"])
def test_a_scorer_is_the_mean_over_columns_with_scales_of_their_own(name):
    y = np.column_stack([GRADES[:, 0], GUESSES[:, 1] > 1])
    folds = [(np.arange(60), np.arange(60, 90))]

    def score(model, y):
        scoring = {"ours": get_scorer(name)}
        results = cross_validate(
            model, X, y, cv=folds, scoring=scoring, error_score="raise"
        )
        return results["test_ours"][0]

    expected = np.mean([score(LINE, column) for column in y.T])
    assert score(MultiOutputClassifier(LINE), y) == pytest.approx(expected)
