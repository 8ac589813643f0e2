"""OrdinalLogisticRegression: its optimum, its solvers and its tails."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from statsmodels.miscmodels.ordinal_model import OrderedModel

from skordinal import OrdinalLogisticRegression

pytestmark = pytest.mark.filterwarnings("error")
NOISE = {"logit": stats.logistic, "probit": stats.norm, "cloglog": stats.gumbel_l}
links = pytest.mark.parametrize("link", NOISE)


def graded(n_rows=400, n_features=3, link="logit"):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    latent = X[:, :3] @ [1, -0.5, 0.2] + NOISE[link].rvs(size=n_rows, random_state=rng)
    return X, np.searchsorted([-1.5, 0, 1], latent)


def parameters(model):
    return np.r_[model.coef_, model.thresholds_]


@links
@pytest.mark.parametrize("n_rows", [400, 4000], ids=["short", "tall"])
def test_the_fit_agrees_with_statsmodels(link, n_rows):
    X, y = graded(n_rows, link=link)
    peer = OrderedModel(y, X, distr=NOISE[link])
    result = peer.fit(method="bfgs", gtol=1e-7, disp=False)
    thresholds = peer.transform_threshold_params(result.params)[1:-1]
    model = OrdinalLogisticRegression(alpha=0, link=link).fit(X, y)
    assert_allclose(parameters(model), np.r_[result.params[:3], thresholds], atol=1e-4)
    assert_allclose(model.predict_proba(X), result.predict(X), atol=1e-4)
    assert_allclose(model.latent_score(X), X @ result.params[:3], atol=1e-3)
    assert model.n_iter_ <= 8


def test_two_classes_give_logistic_regression_with_the_inverse_penalty():
    X, y = graded()
    peer = LogisticRegression(C=1 / 30, tol=1e-10).fit(X, y > 1)
    model = OrdinalLogisticRegression(alpha=30).fit(X, y > 1)
    assert_allclose(parameters(model), [*peer.coef_[0], -peer.intercept_[0]], atol=1e-6)


@links
@pytest.mark.parametrize("container", [sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_sparse_features_give_the_dense_fit(link, container):
    X, y = graded(n_features=20, link=link)
    X = np.column_stack([X.clip(0), np.full(len(X), 7.0), np.zeros(len(X))])
    model = OrdinalLogisticRegression(link=link)
    expected = parameters(model.fit(X, y))
    assert_allclose(parameters(model.fit(container(X), y)), expected, atol=1e-5)


def test_wide_features_give_the_fit_in_the_span_of_their_rows():
    X, y = graded(60, 2000)
    basis = np.linalg.svd(X, full_matrices=False)[2]
    narrow = OrdinalLogisticRegression().fit(X @ basis.T, y)
    wide = OrdinalLogisticRegression().fit(X, y)
    assert_allclose(wide.coef_, narrow.coef_ @ basis, atol=1e-5)


def test_a_million_sparse_columns_are_never_squared():
    X, y = graded(200)
    wide = sp.hstack([sp.csr_array(X), sp.csr_array((200, 10**6))])
    expected = OrdinalLogisticRegression().fit(X, y).coef_
    assert_allclose(OrdinalLogisticRegression().fit(wide, y).coef_[:3], expected, 1e-5)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_without_a_penalty_units_and_redundant_columns_change_nothing(container):
    X, y = graded()
    expected = OrdinalLogisticRegression(alpha=0).fit(X, y).predict_proba(X)
    X = X * [1e-6, 1e6, 1] + [0, 0, 1e4]
    X = container(np.column_stack([X, X[:, 0] * 3, np.full(len(X), 0.1)]))
    with pytest.warns(UserWarning, match="collinear"):
        model = OrdinalLogisticRegression(alpha=0).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, atol=1e-5)


def test_without_a_penalty_a_sparse_date_has_its_dense_coefficient():
    X, y = graded()
    X[:, 0] = 20240115 + np.round(4 * X[:, 0])
    expected = OrdinalLogisticRegression(alpha=0).fit(X, y).coef_
    found = OrdinalLogisticRegression(alpha=0).fit(sp.csr_array(X), y).coef_
    assert expected[0] > 0.1
    assert_allclose(found, expected, rtol=1e-4)


def test_a_rare_column_that_the_first_sample_misses_is_still_fitted():
    X, y = graded(8000)
    rare = np.isin(np.arange(len(y)), [1, 2, 3, 4, 5, 6])
    X, first = np.column_stack([X, rare]), np.argsort(np.arange(len(y)) % 16 != 1)
    fits = [
        OrdinalLogisticRegression(alpha=0, tol=1e-13).fit(X[rows], y[rows])
        for rows in (slice(None), first)
    ]
    assert abs(fits[0].coef_[-1]) > 0.01
    assert_allclose(*map(parameters, fits), atol=1e-4)


@links
def test_probabilities_keep_their_digits_far_in_both_tails(link):
    X, y = graded(link=link)
    model = OrdinalLogisticRegression(link=link).fit(X, y)
    far = np.outer([-1e6, -20, -4, 4, 20, 1e6], [1, 0, 0])
    proba, scores = model.predict_proba(far), model.latent_score(far)
    edges = model.thresholds_ - scores[:, None]
    with np.errstate(over="ignore"):
        assert_allclose(proba[:3, 2], -np.diff(NOISE[link].sf(edges))[:3, 1], rtol=1e-9)
        assert_allclose(proba[3:, 1], np.diff(NOISE[link].cdf(edges))[3:, 0], rtol=1e-9)
    assert_allclose(proba.sum(axis=1), 1)


@links
def test_a_row_far_on_its_own_side_changes_nothing(link):
    X, y = graded(link=link)
    model = OrdinalLogisticRegression(link=link)
    expected = parameters(model.fit(X, y))
    model.fit(np.r_[X, [[2000, 0, 0], [-2000, 0, 0]]], np.r_[y, 3, 0])
    assert_allclose(parameters(model), expected, atol=1e-5)


@links
@pytest.mark.parametrize("complete", [True, False])
def test_separable_classes_get_a_finite_answer_and_only_then_a_warning(link, complete):
    X, y = graded()
    X[:, 0] = y if complete else (y == 3) & (X[:, 0] > 1)
    assert np.abs(OrdinalLogisticRegression(link=link).fit(X, y).coef_).max() < 20
    with pytest.warns(ConvergenceWarning, match="separate"):
        model = OrdinalLogisticRegression(alpha=0, link=link).fit(X, y)
    assert np.isfinite(parameters(model)).all()
    assert (model.predict(X) == y)[X[:, 0] > 0].all()


def test_too_few_steps_warn():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert OrdinalLogisticRegression(max_iter=1).fit(*graded()).n_iter_ == 1


def test_unused_grades_get_no_room_between_the_thresholds():
    X, y = graded()
    a, b, c = OrdinalLogisticRegression().fit(X, y).thresholds_
    model = OrdinalLogisticRegression(classes=[-1, 0, 1, 1.5, 2, 3, 4]).fit(X, y)
    assert_array_equal(model.thresholds_, [-np.inf, a, b, b, c, np.inf])


def test_a_link_that_is_set_after_the_fit_changes_nothing():
    X, y = graded()
    model = OrdinalLogisticRegression().fit(X, y)
    expected = model.predict_proba(X)
    assert_array_equal(model.set_params(link="probit").predict_proba(X), expected)


@pytest.mark.parametrize(
    ("name", "value"),
    [("alpha", -1), ("alpha", np.nan), ("tol", "1"), ("max_iter", 0), ("link", "log")],
)
def test_a_bad_parameter_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        OrdinalLogisticRegression(**{name: value}).fit(*graded())
