import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_recall_curve, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skordinal import FrankWolfeMetricClassifier
from skordinal.constraints import Constraint, DemographicParity, EqualizedOdds
from skordinal.datasets import make_label_probabilities
from skordinal.metrics import cost
from tests.reference import Known, tuned_on

SEEDS = pytest.mark.parametrize("seed", range(3))


def assert_optimal(known, model, optimum, floors):
    policy = model.predict_policy(known.points)
    for coefficients, floor in floors:
        assert np.vdot(coefficients, policy) >= floor - 1e-6
    assert model.best_score_ == pytest.approx(optimum, abs=1e-3)


def parity_floors(known, populations, tolerance):
    n_classes, n_groups = known.P.shape[1], known.group.max() + 1
    return [
        (
            known.rate(j, among * (known.group == g))
            - known.rate(j, among * (known.group == h)),
            -tolerance,
        )
        for j in range(n_classes)
        for among in populations(known.P[:, j])
        for g, h in itertools.permutations(range(n_groups), 2)
    ]


@SEEDS
def test_accuracy_under_a_recall_floor_and_a_workload_cap(seed):
    known = Known(seed)
    floors = [(known.recall(2), 0.6), (-known.rate(0, np.ones(24)), -0.3)]
    constraints = [
        Constraint("recall", label=2, at_least=0.6),
        Constraint("selection_rate", label=0, at_most=0.3),
    ]
    model = known.fit(metric="accuracy", constraints=constraints)
    assert_optimal(known, model, known.maximum([known.joint], floors), floors)


@SEEDS
def test_precision_under_a_recall_floor(seed):
    known = Known(seed, n_classes=2)
    floors = [(known.recall(1), 0.9)]
    hits, flagged = known.gain(np.diag([0, 1])), known.gain([[0, 1], [0, 1]])
    model = known.fit(
        metric="precision", constraints=Constraint("recall", at_least=0.9)
    )
    assert_optimal(known, model, known.best_ratio(hits, flagged, floors), floors)


@SEEDS
def test_recall_under_a_precision_floor(seed):
    known = Known(seed, n_classes=2)
    floor = np.sort(known.P[:, 1])[-3]
    floors = [(known.gain([[0, -floor], [0, 1 - floor]]), 0)]
    model = known.fit(
        metric="recall", constraints=[Constraint("precision", at_least=floor)]
    )
    assert_optimal(known, model, known.maximum([known.recall(1)], floors), floors)


@SEEDS
def test_kappa_under_floors_for_the_outer_grades(seed):
    known = Known(seed, n_classes=4)
    floors = [(known.recall(0), 0.7), (known.recall(3), 0.5)]
    constraints = [
        Constraint("recall", label=0, at_least=0.7),
        Constraint("recall", label=3, at_least=0.5),
    ]
    model = known.fit(metric="quadratic_kappa", constraints=constraints)
    assert_optimal(known, model, known.best_ratio(*known.kappa_parts(), floors), floors)


@SEEDS
def test_a_bound_on_kappa_or_on_the_worst_class(seed):
    known = Known(seed, n_classes=4)
    agreement, chance = known.kappa_parts()
    floor = known.best_ratio(agreement, chance) - 0.02
    for constraint, floors in [
        (
            Constraint("quadratic_kappa", at_least=floor),
            [(agreement - floor * chance, 0)],
        ),
        (
            Constraint("min_recall", at_least=0.35),
            [(known.recall(j), 0.35) for j in range(4)],
        ),
    ]:
        model = known.fit(metric="accuracy", constraints=[constraint])
        assert_optimal(known, model, known.maximum([known.joint], floors), floors)


@SEEDS
def test_a_concave_bound_and_a_concave_objective_trace_the_same_curve(seed):
    known = Known(seed)
    floor = (
        known.fit(metric="gmean").best_score_ * 3
        + known.fit(metric="gmean").baseline_score_
    ) / 4
    first = known.fit(
        metric="accuracy", constraints=[Constraint("gmean", at_least=floor)]
    )
    back = known.fit(
        metric="gmean", constraints=[Constraint("accuracy", at_least=first.best_score_)]
    )
    assert first.constraint_results_[0]["value"] >= floor - 1e-6
    assert back.best_score_ == pytest.approx(floor, abs=1e-3)


@pytest.mark.parametrize(("n_classes", "n_groups"), [(2, 2), (2, 4), (3, 2), (4, 3)])
@pytest.mark.parametrize("tolerance", [0, 0.02])
@pytest.mark.parametrize(
    ("parity", "populations"),
    [
        (DemographicParity, lambda p: [np.ones_like(p)]),
        (EqualizedOdds, lambda p: [p, 1 - p]),
    ],
)
def test_accuracy_under_parity(parity, populations, tolerance, n_classes, n_groups):
    known = Known(0, 36, n_classes, n_groups)
    floors = parity_floors(known, populations, tolerance)
    model = known.fit(
        metric="accuracy", constraints=[parity(n_classes, tolerance=tolerance)]
    )
    assert_optimal(known, model, known.maximum([known.joint], floors), floors)


def binary(n=2000, seed=0, distort=lambda p: p):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.5, 2, n)
    return np.column_stack([1 - distort(p), distort(p)]), (rng.random(n) < p).astype(
        int
    )


@pytest.mark.parametrize("distort", [lambda p: p, np.sqrt, lambda p: p**4])
@pytest.mark.parametrize("randomize", [True, False])
def test_miscalibrated_scores_still_match_the_best_threshold(distort, randomize):
    X, y = binary(distort=distort)
    precision, recall, _ = precision_recall_curve(y, X[:, 1])
    model = tuned_on(
        X,
        y,
        metric="precision",
        randomize=randomize,
        constraints=[Constraint("recall", at_least=0.9)],
    )
    assert model.predict_policy(X)[y == 1, 1].mean() >= 0.9 - 1e-6
    assert model.best_score_ >= precision[recall >= 0.9].max() - 0.003


def test_full_recall_reaches_rows_that_the_model_rules_out():
    X, y = binary(distort=np.round)
    model = tuned_on(
        X, y, metric="accuracy", constraints=[Constraint("recall", at_least=1)]
    )
    assert model.predict(X)[y == 1].all()


@pytest.mark.parametrize("k", [None, 2])
@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_multilabel_constraints_hold_on_observed_labels_despite_shrinkage(k, hold):
    Y, P = make_label_probabilities(1500, 5, random_state=0)
    group = P[:, 1] > np.random.default_rng(0).random(1500) * 0.3
    X = hold(np.column_stack([P**2, group]))
    constraints = [
        Constraint("recall", label=4, at_least=0.7),
        DemographicParity(5, tolerance=0.03),
    ]
    policy = tuned_on(X, Y, k=k, shrinkage=1, constraints=constraints).predict_policy(X)
    assert policy[Y[:, 4] == 1, 4].mean() >= 0.7 - 1e-6
    assert (
        np.abs(policy[group].mean(axis=0) - policy[~group].mean(axis=0)).max()
        <= 0.03 + 1e-6
    )


def test_results_give_the_value_and_its_binomial_standard_error():
    X, y = binary()
    constraints = [Constraint("recall", label=1, at_least=0.8, at_most=0.95)]
    for metric in ("accuracy", "f1"):
        model = tuned_on(X, y, metric=metric, randomize=False, constraints=constraints)
        recall = model.predict(X)[y == 1].mean()
        low, high = model.constraint_results_
        assert low == {
            "constraint": "recall of 1",
            "kind": "at_least",
            "bound": 0.8,
            "value": pytest.approx(recall),
            "standard_error": pytest.approx(np.sqrt(recall * (1 - recall) / y.sum())),
            "slack": pytest.approx(recall - 0.8),
        }
        assert high["slack"] == pytest.approx(0.95 - recall)


def test_infeasible_constraints_are_named_with_the_nearest_values():
    constraints = [
        Constraint("recall", at_least=0.99),
        Constraint("selection_rate", label=1, at_most=0.05),
    ]
    message = (
        r"(?s)recall of 1, at_least=0.99: reached 0\.\d+"
        r".*selection_rate of 1, at_most=0.05"
    )
    with pytest.raises(ValueError, match=message):
        tuned_on(*binary(), constraints=constraints)


def test_a_bound_that_only_a_mixture_meets_is_an_error_without_randomization():
    X, y = np.full((100, 2), 0.5), np.arange(100) % 2
    constraints = [Constraint("selection_rate", label=1, at_least=0.3, at_most=0.4)]
    assert 0.3 <= tuned_on(X, y, constraints=constraints).predict_policy(X)[0, 1] <= 0.4
    with pytest.raises(ValueError, match="randomize=True"):
        tuned_on(X, y, constraints=constraints, randomize=False)


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "sex": rng.choice(["f", "m"], 900),
            "old": rng.random(900) < 0.4,
            "x": rng.normal(size=900),
        }
    )
    y = X["x"] + (X["sex"] == "m") + X["old"] + rng.normal(size=900) > 1
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["sex"]), remainder="passthrough"
    )
    model = FrankWolfeMetricClassifier(
        make_pipeline(encode, LogisticRegression()), metric="accuracy"
    )
    return model, X, y


def test_named_features_give_a_rule_per_group_and_an_unseen_group_is_an_error(people):
    model, X, y = people
    model = clone(model).set_params(
        constraints=[DemographicParity("sex"), DemographicParity("old")]
    )
    model = pickle.loads(pickle.dumps(model.fit(X, y)))
    assert list(model.rule_) == [("f", False), ("f", True), ("m", False), ("m", True)]
    flagged = pd.Series(model.predict_policy(X)[:, 1])
    for feature in ("sex", "old"):
        assert np.ptp(flagged.groupby(X[feature]).mean()) < 0.05
        assert np.ptp(y.groupby(X[feature]).mean()) > 0.15
    np.testing.assert_array_equal(model.predict(X[5:6]), model.predict(X)[5:6])
    with pytest.raises(ValueError, match=r"groups \[\('x', False\).*unseen in fit"):
        model.predict(X.assign(sex="x"))


def test_a_constraints_parameters_can_be_searched(people):
    model, X, y = people
    model = clone(model).set_params(constraints=DemographicParity("sex"), cv=2)
    search = GridSearchCV(model, {"constraints__tolerance": [0, 0.5]}, cv=2).fit(X, y)
    assert search.best_estimator_.constraint_results_[0]["bound"] == 0.5


@pytest.mark.parametrize(
    ("constraint", "message"),
    [
        (Constraint("recall"), "needs at_least, at_most or both"),
        (Constraint("recall", at_least=0.9, at_most=0.1), "must not be above"),
        (Constraint("recall", at_least=np.nan), "at_least must be a finite number"),
        (Constraint("f1", label=True, at_least=0.5), "With label=.* got 'f1'"),
        (Constraint("recall", label="yes", at_least=0.5), "label must be .* got 'yes'"),
        (DemographicParity("gender"), "feature .* got 'gender'"),
        (DemographicParity(3), "feature .* got 3"),
        (DemographicParity("x"), "at most 100 groups, got 900"),
        (EqualizedOdds("sex", tolerance=-1), "tolerance == -1, must be >= 0"),
        ("recall", "constraints must be a list"),
    ],
)
def test_bad_constraint_is_named(people, constraint, message):
    model, X, y = people
    with pytest.raises(ValueError, match=message):
        clone(model).set_params(constraints=[constraint]).fit(X, y)


def test_an_index_finds_its_column_when_a_frame_is_reordered(people):
    model, X, y = people
    model = clone(model).set_params(constraints=DemographicParity(1)).fit(X, y)
    reordered = X[["old", "x", "sex"]]
    np.testing.assert_array_equal(model.predict(reordered), model.predict(X))


@pytest.mark.parametrize("unit", [1e-7, 1, 1e5, 1e9])
def test_the_unit_of_a_cost_changes_no_result(unit):
    known = Known(0)
    profits = np.array([[1, -2, -1], [-3, 2, -1], [-4, -1, 1]])
    metric = cost(-unit * profits)
    floors = [(known.recall(2), 0.8)]
    best = known.maximum([known.gain(profits)], floors)
    model = known.fit(
        metric=metric, constraints=Constraint("recall", label=2, at_least=0.8)
    )
    assert model.best_score_ / unit == pytest.approx(best, abs=1e-3)
    assert model.history_["utilities"][-1] == pytest.approx(model.best_score_)

    floors = [(known.gain(profits), best)]
    model = known.fit(
        metric=cost(np.diag([0, 0, -1 / known.prior[2]])),
        constraints=Constraint(metric, at_most=-unit * best),
    )
    assert_optimal(known, model, 0.8, floors)


def test_a_single_rule_under_many_floors_is_near_a_threshold_per_label():
    Y, P = make_label_probabilities(2000, 12, random_state=0)
    floors = [Constraint("recall", label=j, at_least=0.7) for j in range(12)]
    predicted = tuned_on(P, Y, constraints=floors, randomize=False).predict(P)
    cuts = [np.quantile(P[Y[:, j] == 1, j], 0.3, method="lower") for j in range(12)]
    assert recall_score(Y, predicted, average=None).min() >= 0.7
    assert f1_score(Y, predicted, average="macro") >= (
        f1_score(Y, cuts <= P, average="macro") - 0.01
    )


def test_running_out_of_steps_under_constraints_warns():
    floor = Constraint("recall", label=2, at_least=0.6)
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        Known(0).fit(metric="accuracy", constraints=floor, max_iter=1)


@pytest.mark.parametrize("seed", range(8))
def test_a_bound_that_the_free_rule_meets_is_feasible(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(300, 3))
    y = np.digitize(2 * X[:, 0] + rng.normal(size=300), [-1, 1])

    def accuracy(floor):
        model = FrankWolfeMetricClassifier(
            LogisticRegression(),
            metric="quadratic_kappa",
            constraints=Constraint("accuracy", at_least=floor),
        )
        return model.fit(X, y).constraint_results_[0]["value"]

    free = accuracy(0)
    assert accuracy(free) >= free - 1e-6
