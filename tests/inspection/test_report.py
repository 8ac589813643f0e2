import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, mean_absolute_error, recall_score
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier as Tuned
from skordinal.constraints import Constraint, DemographicParity
from skordinal.datasets import load_wine_quality, make_label_probabilities
from skordinal.inspection import decision_report
from skordinal.metrics import cost
from tests.reference import tuned_on

X, y = load_wine_quality(return_X_y=True)


def test_a_loss_is_reported_as_it_is_through_a_search_and_a_pipeline():
    steps = make_pipeline(StandardScaler(), Tuned(GaussianNB(), metric="mae"))
    search = GridSearchCV(steps, {}, cv=2).fit(X, y)
    weights = np.arange(len(y)) % 3
    report = decision_report(search, X, y, sample_weight=weights, n_resamples=20)
    plain = make_pipeline(StandardScaler(), GaussianNB()).fit(X, y)
    decisions = {"untuned": plain.predict(X), "tuned": search.predict(X)}
    for side, predicted in decisions.items():
        assert getattr(report, side) == pytest.approx(
            mean_absolute_error(y, predicted, sample_weight=weights)
        )
        assert report.per_class[f"recall_{side}"] == pytest.approx(
            recall_score(y, predicted, average=None, sample_weight=weights)
        )
        assert set(report.never_predicted[side]) == set(y) - set(predicted[weights > 0])
    assert report.gain == pytest.approx(report.untuned - report.tuned)


def test_interval_on_accuracy_is_the_paired_normal_one():
    model = Tuned(GaussianNB(), metric="accuracy").fit(X, y)
    change = 1.0 * (model.predict(X) == y) - (model.estimator_.predict(X) == y)
    half = 1.645 * change.std() / np.sqrt(len(y))
    assert decision_report(
        model, X, y, confidence_level=0.9
    ).gain_interval == pytest.approx(
        (change.mean() - half, change.mean() + half), abs=0.2 * half
    )


def test_randomised_share_and_constraint_slack():
    P = np.repeat([[0.9, 0.1], [0.6, 0.4], [0.1, 0.9]], [500, 300, 200], axis=0)
    labels = np.repeat([0, 1] * 3, [450, 50, 180, 120, 20, 180])
    model = tuned_on(
        P, labels, metric="accuracy", constraints=Constraint("recall", at_least=0.7)
    )
    report = decision_report(model, P, labels, n_resamples=20)
    assert report.randomized_share == 0.3
    slack = recall_score(labels, model.predict(P)) - 0.7
    assert report.constraints[0]["slack"] == pytest.approx(slack)
    assert f"at least 0.7   {slack + 0.7:.3f}" in str(report)


def test_a_class_that_fit_never_saw_is_listed():
    model = Tuned(GaussianNB()).fit(X[y > 3], y[y > 3])
    report = decision_report(model, X, y, n_resamples=5)
    assert report.never_predicted["tuned"][0] == 3
    assert report.tuned == pytest.approx(model.score(X, y))


def test_a_thousand_sparse_labels_print_briefly():
    Y, P = make_label_probabilities(300, 1000, n_stored=20, random_state=0)
    report = decision_report(tuned_on(P, Y, max_iter=2), P, Y, n_resamples=5)
    untuned = f1_score(Y, sp.csr_array(P > 0.5), average="macro", zero_division=0)
    assert report.untuned == pytest.approx(untuned)
    assert len(pd.DataFrame(report.per_class)) == 1000
    lines = str(report).splitlines()
    assert len(lines) < 45
    assert max(map(len, lines)) <= 88


def test_names_stay_text():
    Y, P = make_label_probabilities(100, 2, random_state=0)
    Y = pd.DataFrame(Y, columns=["<script>x</script>", "a\x1b[31m\nb"])
    report = decision_report(tuned_on(P, Y), P, Y, n_resamples=5)
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;x" in report._repr_html_()
    assert "a [31m b" in str(report)


def test_bad_input_is_named():
    with pytest.raises(TypeError, match="got a GaussianNB"):
        decision_report(GaussianNB().fit(X, y), X, y)
    with pytest.raises(ValueError, match="y must have the shape"):
        decision_report(Tuned(GaussianNB()).fit(X, y), X, y[1:])


def test_a_reordered_frame_gives_the_same_report_of_a_frozen_model():
    frame = pd.DataFrame({"strong": X[:, 10] > 11, "sour": X[:, 1] > 0.5})
    model = Tuned(DummyClassifier(), metric="f1", constraints=DemographicParity(0))
    expected = decision_report(model.fit(frame, y > 5), frame, y > 5, n_resamples=5)
    reordered = frame[["sour", "strong"]]
    report = decision_report(FrozenEstimator(model), reordered, y > 5, n_resamples=5)
    assert report.constraints == expected.constraints


def test_a_small_cost_prints_with_its_digits():
    model = Tuned(GaussianNB(), metric=cost([[0, 1e-6], [5e-6, 0]])).fit(X, y > 6)
    report = decision_report(model, X, y > 6, n_resamples=5)
    assert f"{report.tuned:.2e}" in repr(report)
