"""The median of the folds' models, against hand calculations."""

import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse import csr_array, csr_matrix, issparse
from scipy.special import expit
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skordinal import FrankWolfeMetricClassifier
from skordinal._data._containers import dense
from skordinal._data._target import Target
from skordinal._fitting._outputs import Response, median_outputs
from skordinal.constraints import Constraint, DemographicParity
from tests.fitting.real_bases import graded, tuned

CONTAINERS = pytest.mark.parametrize("container", [np.array, csr_array, csr_matrix])
# Three models' outputs for two rows. They all differ about the second.
OUTPUTS = [
    [[0.6, 0.4, 0.0], [1.0, 0.0, 0.0]],
    [[0.2, 0.3, 0.5], [0.0, 1.0, 0.0]],
    [[0.1, 0.8, 0.1], [0.0, 0.0, 1.0]],
]


def median(by_model, y):
    response = Response(Target.of(np.array(y), None), np.arange(3), "predict_proba")
    result = median_outputs(by_model, response)
    assert issparse(result) == issparse(by_model[0])
    return dense(result)


@CONTAINERS
def test_medians_of_classes_sum_to_one_and_a_row_of_zeros_takes_the_mean(container):
    result = median(list(map(container, OUTPUTS)), [0, 1, 2])
    assert_allclose(result, [[2 / 7, 4 / 7, 1 / 7], [1 / 3, 1 / 3, 1 / 3]])


@CONTAINERS
def test_medians_of_tags_are_not_scaled(container):
    result = median(list(map(container, OUTPUTS)), np.eye(3, dtype=int))
    assert_allclose(result, [[0.2, 0.4, 0.1], [0, 0, 0]])


def test_the_likeliest_classes_alone_keep_their_total():
    top = csr_array([[0.5, 0.3, 0.0], [0.0, 0.0, 0.7]])
    assert_allclose(median([top, top, top], [0, 1, 2]), top.toarray())


@pytest.mark.parametrize(
    ("cv", "level", "is_median"),
    [(3, None, True), (2, None, False), (3, 0.9, False)],
    ids=["three folds", "two folds", "a promise on grades"],
)
def test_where_a_median_keeps_no_promise_one_fold_decides(cv, level, is_median):
    X, y = graded()
    cap = Constraint("selection_rate", label=3, at_most=0.1, confidence_level=level)
    model = tuned(GaussianNB(), cv=cv, max_iter=50).fit(X, y).retune(constraints=cap)
    places = re.findall(r"estimators_\[(.*)\]", model.describe())
    assert (
        ("the median of estimators_" in model.describe()) == is_median != bool(places)
    )
    alone = model.estimators_[int(places[0]) if places else -1]
    expected = model.decision_.predict_policy(alone.predict_proba(X))
    policy = pickle.loads(pickle.dumps(model)).predict_policy(X)
    assert np.allclose(policy, expected) != is_median


def test_a_cap_holds_though_each_folds_tree_has_other_leaves():
    rng = np.random.default_rng(0)
    population = rng.normal(size=(20000, 3))
    risk = expit(population @ [1.8, 1.2, 0.6] - 2)
    cap = Constraint("selection_rate", label=1, at_most=0.15, confidence_level=0.95)
    model = FrankWolfeMetricClassifier(
        DecisionTreeClassifier(max_depth=3, random_state=0),
        metric="recall",
        constraints=cap,
        cv=2,
        random_state=0,
        store_outputs=True,
    )
    rates = []
    for _ in range(30):
        rows = rng.integers(20000, size=1000)
        model.fit(population[rows], (rng.random(1000) < risk[rows]).astype(int))
        rates.append(model.predict_policy(population)[:, 1].mean())
        assert model.retune().describe() == model.describe()
    assert np.sum(np.greater(rates, 0.15)) <= 2
    assert np.mean(rates) > 0.07


def test_a_floor_is_not_flattered_by_the_categories_that_were_lucky():
    # Ten levels are equally risky, so a rule that picks among them follows the noise.
    levels = np.eye(10)
    floor = Constraint("recall", at_least=0.51, confidence_level=0.95)
    model = FrankWolfeMetricClassifier(
        DecisionTreeClassifier(), metric="precision", constraints=floor, random_state=0
    )
    rng = np.random.default_rng(0)
    recalls = [
        model.fit(levels.repeat(60, axis=0), rng.random(600) < 0.2)
        .predict(levels)
        .mean()
        for _ in range(40)
    ]
    assert np.sum(np.less(recalls, 0.51)) <= 4


def test_a_floor_with_no_confidence_is_not_met_by_dividing_a_leaf_by_its_folds():
    rng = np.random.default_rng(0)
    floor = Constraint("recall", at_least=0.59)
    model = FrankWolfeMetricClassifier(
        DecisionTreeClassifier(max_depth=1), metric="f1", constraints=floor
    )
    for _ in range(5):
        # The one split finds half of the positives, and the rest share a leaf.
        X = rng.random((3000, 1))
        y = rng.random(3000) < np.where(X[:, 0] > 0.8, 0.8, 0.2)
        assert model.fit(X, y).predict(X)[y].mean() > 0.56


def two_categories():
    """Flagging the risky category finds 36% of the positives."""
    rng = np.random.default_rng(0)
    is_risky = rng.random(3000) < 0.15
    return is_risky[:, None], rng.random(3000) < np.where(is_risky, 0.8, 0.25)


def promising(quantity):
    floor = Constraint(quantity, at_least=0.45, confidence_level=0.95)
    return FrankWolfeMetricClassifier(
        DecisionTreeClassifier(), metric="accuracy", constraints=floor, random_state=0
    )


def test_a_promise_that_only_the_folds_together_keep_is_refused():
    model = promising("min_recall")
    with pytest.raises(ValueError, match="no one of them does"):
        model.fit(*two_categories())
    assert not hasattr(model, "decision_")


def test_the_figures_are_those_of_the_model_that_decides():
    X, y = two_categories()
    model = promising("recall").fit(X, y)
    predicted = model.predict(X)
    (result,) = model.constraint_results_
    assert model.best_score_ == pytest.approx(np.mean(predicted == y), abs=0.02)
    assert result["value"] == pytest.approx(predicted[y].mean(), abs=0.02)
    assert result["slack"] == pytest.approx(result["value"] - 0.45)


def test_in_time_the_last_model_decides_unless_it_breaks_a_bound():
    rng = np.random.default_rng(0)
    model = FrankWolfeMetricClassifier(
        GaussianNB(),
        metric="f1",
        constraints=Constraint("selection_rate", at_most=0.25),
        cv=TimeSeriesSplit(2),
    )
    deciding = []
    for _ in range(20):
        X = rng.normal(size=(1500, 2))
        model.fit(X, rng.random(1500) < expit(2 * X[:, 0]))
        deciding.append("estimators_[0]" in model.describe())
    assert sum(deciding) <= 2


@pytest.mark.parametrize("cv", [2, 5])
def test_a_bound_on_categories_is_tuned_on_the_outputs_that_decide(cv):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, (600, 3))
    y = rng.random(600) < expit(X @ [0.3, 0.2, 0.1] - 0.5)
    cap = Constraint("selection_rate", at_most=0.4)
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(600)
        model = FrankWolfeMetricClassifier(
            DecisionTreeClassifier(), metric="f1", constraints=cap, cv=cv
        ).fit(X[order], y[order])
        flagged = model.predict(X).mean()
        assert flagged <= 0.4
        assert model.constraint_results_[0]["value"] == pytest.approx(flagged)


def test_the_deciding_model_is_measured_under_the_class_prior():
    rng = np.random.default_rng(0)
    prior = np.array([0.98, 0.02])
    model = FrankWolfeMetricClassifier(
        DecisionTreeClassifier(max_depth=3),
        constraints=Constraint("selection_rate", at_most=0.03),
        class_prior=prior,
    )
    for _ in range(8):
        X = rng.normal(size=(23000, 3))
        y = (rng.random(23000) < expit(X[:, 0] + X[:, 1])).astype(int)
        model.fit(X[:3000], y[:3000])
        flagged = np.average(model.predict(X[3000:]), weights=prior[y[3000:]])
        assert model.constraint_results_[0]["value"] == pytest.approx(flagged, abs=0.02)


def test_a_corrected_gap_is_never_negative():
    rng = np.random.default_rng(0)
    model = FrankWolfeMetricClassifier(
        DecisionTreeClassifier(max_depth=3, random_state=0),
        constraints=DemographicParity(0, tolerance=0.02),
    )
    for _ in range(12):
        X = np.c_[rng.integers(0, 2, 3000), rng.normal(size=(3000, 2))]
        model.fit(X, rng.random(3000) < expit(X.sum(axis=1) - 1))
        assert model.constraint_results_[0]["value"] >= 0
