import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.dummy import DummyClassifier

from skordinal import FrankWolfeMetricClassifier
from skordinal.meta import _source

rng = np.random.default_rng(0)
X = rng.random((3000, 4)) * (rng.random((3000, 4)) < 0.6)
X[:, 0] = np.arange(3000) - 5
y = rng.permutation(np.repeat([0, 1, 2], [1800, 900, 300]))
TEXTS = [f"row {i} é\ud800" for i in range(3000)]


def fit(random_state=0):
    """A model that knows nothing, whose best H-mean is to guess evenly."""
    model = FrankWolfeMetricClassifier(
        DummyClassifier(), metric="hmean", random_state=random_state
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
