import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, multilabel_confusion_matrix
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier as Tuned
from skordinal.constraints import Constraint, DemographicParity
from skordinal.datasets import load_wine_quality, make_label_probabilities
from skordinal.inspection import (
    ConfusionComparisonDisplay,
    ConvergenceDisplay,
    TradeOffDisplay,
)
from tests.reference import Known, tuned_on

X, y = load_wine_quality(return_X_y=True)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def model():
    return Tuned(GaussianNB(), metric="amae", calibration=None, shrinkage=0).fit(X, y)


def test_convergence_runs_from_the_baseline_to_the_best_score(model):
    _, ax = plt.subplots()
    display = ConvergenceDisplay.from_estimator(model, ax=ax, color="red")
    ends = display.line_.get_ydata()[[0, -1]]
    assert ends == pytest.approx([-model.baseline_score_, -model.best_score_])
    assert (display.ax_, ax.get_ylabel(), display.line_.get_color()) == (
        ax,
        "amae",
        "red",
    )


@pytest.mark.parametrize("normalize", [None, "true", "pred", "all"])
def test_matrices_are_scikit_learns(model, normalize):
    _, axes = plt.subplots(ncols=2)
    display = ConfusionComparisonDisplay.from_estimator(
        model, X, y, normalize=normalize, ax=axes
    )
    for panel, source, ax in zip(
        display.displays_, (model.estimator_, model), axes, strict=True
    ):
        expected = confusion_matrix(y, source.predict(X), normalize=normalize)
        np.testing.assert_allclose(panel.confusion_matrix, expected)
        assert panel.ax_ is ax
    assert len({panel.im_.get_clim() for panel in display.displays_}) == 1


def test_rare_classes_are_merged(model):
    display = ConfusionComparisonDisplay.from_estimator(model, X, y, max_classes=3)
    assert display.display_labels == [5, 6, "(other)"]
    merged = (np.where(np.isin(v, [5, 6]), v, 9) for v in (y, model.predict(X)))
    np.testing.assert_array_equal(display.tuned, confusion_matrix(*merged))


def test_labels_are_summed_or_picked():
    Y, P = make_label_probabilities(200, 4, random_state=0)
    model = tuned_on(P, Y)
    expected = multilabel_confusion_matrix(Y, model.predict(P))
    summed = ConfusionComparisonDisplay.from_estimator(model, P, Y, ax=plt.gca())
    np.testing.assert_array_equal(summed.tuned, expected.sum(axis=0))
    picked = ConfusionComparisonDisplay.from_estimator(model, P, Y, label=2)
    np.testing.assert_array_equal(picked.tuned, expected[2])


def test_dollar_signs_are_not_mathematics():
    broken = r"$\frac{$"
    displays = [
        ConfusionComparisonDisplay(
            np.eye(2), np.eye(2), display_labels=[broken, "<b>"]
        ),
        ConvergenceDisplay([0, 1], metric_name=broken),
        TradeOffDisplay([0], [1], against_name=broken, metric_name=broken),
    ]
    for display in displays:
        figure = display.plot().figure_
        figure.canvas.draw()
        assert r"\$\frac{\$" in [text.get_text() for text in figure.findobj(plt.Text)]


@pytest.mark.parametrize(
    "against", ["min_recall", Constraint("min_recall", at_least=0.45)]
)
def test_trade_off_points_are_constrained_optima(against):
    known = Known(0)
    display = TradeOffDisplay.from_estimator(
        known.fit(metric="accuracy"),
        known.X,
        known.y,
        against=against,
        bounds=4,
        sample_weight=known.joint.ravel(),
    )
    assert np.all(np.diff(display.bounds) > 0.01)
    for bound, score in zip(display.bounds, display.scores, strict=True):
        floors = [(known.recall(j), bound - 1e-9) for j in range(3)]
        assert score == pytest.approx(known.maximum([known.joint], floors), abs=2e-3)


def test_trade_off_fits_the_folds_once_and_marks_infeasible_bounds():
    fits = []

    class Counted(GaussianNB):
        def fit(self, X, y):
            fits.append(len(y))
            return super().fit(X, y)

    steps = make_pipeline(StandardScaler(), Tuned(Counted(), cv=3))
    display = TradeOffDisplay.from_estimator(
        steps, X, y, against="mae", bounds=[0.01, 0.7, 0.8]
    )
    assert len(fits) == 3
    assert np.isnan(display.scores).tolist() == [True, False, False]
    assert not hasattr(steps[0], "mean_")


def test_trade_off_along_a_tolerance():
    known = Known(0, n_groups=2)
    display = TradeOffDisplay.from_estimator(
        known.fit(metric="accuracy"),
        known.X,
        known.y,
        against=DemographicParity(3, tolerance=0),
        bounds=3,
        sample_weight=known.joint.ravel(),
    )
    assert display.values[-1] == pytest.approx(0, abs=1e-6)
    assert display.scores[0] > display.scores[-1]


def test_missing_matplotlib_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="pip install matplotlib"):
        ConvergenceDisplay([0]).plot()
