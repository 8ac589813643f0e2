import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier

from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal.constraints import Constraint
from skordinal.meta import _source
from tests.decision.outputs import class_probabilities

rng = np.random.default_rng(0)
X = rng.random((3000, 4)) * (rng.random((3000, 4)) < 0.6)
X[:, 0] = np.arange(3000) - 5
y = rng.permutation(np.repeat([0, 1, 2], [1800, 900, 300]))
TEXTS = [f"row {i} é\ud800" for i in range(3000)]


def fit(random_state=0):
    """A model that knows nothing, whose best H-mean is to guess evenly."""
    model = FrankWolfeMetricClassifier(
        DummyClassifier(), metric="hmean", randomize=True, random_state=random_state
    )
    assert (model.fit(X, y).predict_policy(X).max(axis=1) < 0.6).all()
    return model


@pytest.fixture(scope="module")
def model():
    return fit()


@pytest.mark.parametrize(
    "rows",
    [
        X,
        np.zeros_like(X),
        np.array(TEXTS, dtype=object),
        X.reshape(-1, 2, 2),
        np.array([{"key": i} for i in range(3000)]),
    ],
)
def test_distinct_rows_and_duplicates_both_follow_the_policy(model, rows):
    shares = np.bincount(model.predict(rows)) / 3000
    assert shares == pytest.approx(model.predict_policy(X).mean(axis=0), abs=0.03)


@pytest.mark.parametrize("rows", [X, np.array(TEXTS, dtype=object)])
def test_distinct_rows_get_the_same_prediction_in_any_order_or_batch(model, rows):
    whole, order = model.predict(rows), rng.permutation(3000)[:700]
    np.testing.assert_array_equal(model.predict(rows[order]), whole[order])
    assert [model.predict(rows[i : i + 1])[0] for i in range(20)] == whole[:20].tolist()


@pytest.mark.parametrize(
    "hold",
    [
        sp.csr_matrix,
        sp.coo_array,
        pd.DataFrame,
        pl.DataFrame,
        np.ndarray.tolist,
        np.float32,
        lambda X: X.astype(object),
        lambda X: np.where(X == 0, -0.0, X),
    ],
)
def test_containers_agree(model, hold):
    np.testing.assert_array_equal(model.predict(hold(X)), model.predict(X))


def test_mixed_columns_and_missing_values_agree(model):
    frame = pd.DataFrame(
        {"id": np.arange(300), "kind": ["a", "7", None] * 100, "n": [1, None] * 150}
    )
    expected = model.predict(frame)
    for same in (
        frame.astype({"kind": "category", "n": "Int64"}),
        frame.convert_dtypes().to_numpy(),
        frame.to_numpy().tolist(),
    ):
        np.testing.assert_array_equal(model.predict(same), expected)
    np.testing.assert_array_equal(model.predict(frame[1::3]), expected[1::3])


def test_internal_batches_change_nothing(model, monkeypatch):
    rows = np.vstack([X[:600]] * 2)
    expected = model.predict(rows)
    monkeypatch.setattr(_source, "_MAX_BATCH_CELLS", 1)
    np.testing.assert_array_equal(model.predict(rows), expected)


def test_the_seed_decides_the_draws(model):
    unseeded = fit(None)
    copy = pickle.loads(pickle.dumps(unseeded))
    np.testing.assert_array_equal(copy.predict(X), unseeded.predict(X))
    np.testing.assert_array_equal(fit(0).predict(X), model.predict(X))
    assert np.mean(fit(1).predict(X) != model.predict(X)) > 0.5


@pytest.mark.parametrize("hold", [list, pd.Series])
def test_a_list_of_tokens_draws_alike_alone_and_among_other_lengths(model, hold):
    rows = [[f"word {i}"] * (1 + i % 3) for i in range(40)]
    alone = [model.predict(hold([row]))[0] for row in rows]
    assert alone == model.predict(hold(rows)).tolist()


def test_the_order_of_named_columns_changes_no_draw(model):
    frame = pd.DataFrame(X, columns=list("abcd"))
    named = clone(model).fit(frame, y)
    np.testing.assert_array_equal(named.predict(frame[list("dcba")]), model.predict(X))


def few_kinds_of_row(seed):
    """Return rows of which many or none are equal, and three classes."""
    rng = np.random.default_rng(seed)
    features = rng.normal(size=(400, 2))
    labels = np.digitize(features.sum(axis=1) + rng.normal(size=400), [-0.5, 1.5])
    # Rounding leaves about 4, 30 or 400 kinds of row.
    return [features > 0, features.round(), features][seed % 3].astype(float), labels


@pytest.mark.parametrize("metric", ["min_recall", "gmean", "f1_macro"])
@pytest.mark.parametrize("seed", range(6))
def test_by_default_a_row_is_decided_alike_alone_and_in_any_batch(seed, metric):
    features, labels = few_kinds_of_row(seed)
    base = DecisionTreeClassifier(max_depth=3) if seed < 3 else GaussianNB()
    model = FrankWolfeMetricClassifier(base, metric=metric, max_iter=20)
    outputs = model.fit(features, labels).estimator_.predict_proba(features)
    rule = DecisionRule(metric, max_iter=20).fit(outputs, labels)
    batch = np.random.default_rng(seed).integers(400, size=300)
    for each, rows in (model, features), (rule, outputs):
        whole = each.predict(rows)
        np.testing.assert_array_equal(each.predict(rows[batch]), whole[batch])
        assert [each.predict(rows[[i]])[0] for i in range(40)] == whole[:40].tolist()
    if (seed, metric) == (2, "min_recall"):
        # Single rules alone would make this test pass without any draw.
        assert "by a mixture" in model.describe()


def test_by_default_a_mixture_divides_a_leaf_but_not_equal_rows():
    model = FrankWolfeMetricClassifier(DummyClassifier(), metric="hmean").fit(X, y)
    assert "no single rule can divide" in model.describe()
    assert np.bincount(model.predict(X)) == pytest.approx([1000] * 3, abs=150)
    assert len(set(model.predict(X[[7] * 50]))) == 1
    rule = DecisionRule("hmean").fit(np.full((3000, 3), 1 / 3), y)
    for each in rule, model.fit(np.zeros_like(X), y):
        assert "single rule; a mixture would have had to divide" in each.describe()


def test_by_default_a_mixture_stays_where_many_sets_of_equal_rows_average_out():
    rows = np.arange(3000)[:, None] % 100
    model = FrankWolfeMetricClassifier(
        DummyClassifier(), metric="hmean", random_state=0
    )
    decisions = model.fit(rows, y).predict(rows)
    assert np.bincount(decisions) == pytest.approx([1000] * 3, abs=400)
    np.testing.assert_array_equal(decisions[:-100], decisions[100:])


def test_bounds_that_only_dividing_equal_rows_can_meet_are_refused_with_the_cure():
    share = Constraint("selection_rate", label=1, at_least=0.3, at_most=0.4)
    rule = DecisionRule("accuracy", constraints=share)
    outputs = np.full(3000, 0.4)
    with pytest.raises(ValueError, match=r"randomize=True.*draws="):
        rule.fit(outputs, y > 0)
    decisions = rule.set_params(randomize=True).fit(outputs, y > 0).predict(outputs)
    assert 0.27 < decisions.mean() < 0.43


@pytest.mark.parametrize("n_classes", [2, 4])
def test_by_default_a_mixture_within_the_noise_gives_way_to_a_single_rule(n_classes):
    proba, labels = class_probabilities(600, n_classes)
    single = DecisionRule("min_recall").fit(proba, labels)
    assert "single rule; no mixture was clearly better" in single.describe()
    mixed = DecisionRule("min_recall", randomize=True).fit(proba, labels)
    assert single.best_score_ == pytest.approx(mixed.best_score_, abs=0.03)
