import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st

from skordinal._rules._public import RandomizedMatrixClassifier
from skordinal._streaming import _streamed
from skordinal.frank_wolfe import (
    RandomizedWeightedClassifier,
    predict_using_randomized_weighted_classifier,
)
from tests.reference import decide
from tests.rules.apply import decisions_of

MIXTURE = RandomizedWeightedClassifier(1, np.zeros((3, 3)), np.eye(3), [0.7, 0, 0.3])


def single(k, a, b):
    return RandomizedWeightedClassifier(k, [a], [b], [1])


def shuffled_csr(P, rng):
    """Store each row's columns in a random order."""
    order = rng.permutation(P.shape[1])
    csr = sp.csr_array(P[:, order])
    return sp.csr_array((csr.data, order[csr.indices], csr.indptr), P.shape)


@settings(max_examples=300)
@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 5, 15, 16, 17, 33, 64, 65, 150, 700]),
    st.sampled_from([0, 1, 2, 3, 4, 5, 8, 9, 16, 17, 40, 700]),
    st.sampled_from([np.float32, np.float64]),
    st.sampled_from([2, 8, 1024]),
    st.sampled_from([0, 0.1, 0.5, 1]),
)
def test_dense_and_csr_choose_the_top_k_with_ties_to_the_lower_index(
    seed, m, k, dtype, levels, density
):
    rng, k = np.random.default_rng(seed), min(k, m)
    P = rng.integers(0, levels + 1, (37, m)) / levels * (rng.random((37, m)) < density)
    P = P.astype(dtype)
    a, b = rng.integers(-levels, levels + 1, (2, m)) / levels
    expected = decide(P, k, a, b)
    assert k == 0 or (expected.sum(axis=1) == k).all()
    np.testing.assert_array_equal(single(k, a, b).predict(P), expected)
    sparse = single(k, a, b).predict(shuffled_csr(P, rng))
    np.testing.assert_array_equal(sparse.toarray(), expected)
    assert sparse.nnz == expected.sum()


@given(
    st.integers(0, 2**32),
    st.sampled_from([1, 2, 6, 16, 17, 40, 100]),
    st.sampled_from([np.float32, np.float64]),
)
def test_matrix_rule_is_argmax_of_the_product(seed, m, dtype):
    rng = np.random.default_rng(seed)
    P = (rng.integers(0, 4, (53, m)) / 4).astype(dtype)
    G = rng.integers(-2, 3, (2, m, m)).astype(float)
    draws = rng.random(53)
    rule = RandomizedMatrixClassifier(G, np.array([0.5, 0.5]))
    expected = np.where(draws < 0.5, *(P @ G).argmax(axis=2))
    for form in (P, sp.csr_array(P)):
        np.testing.assert_array_equal(decisions_of(rule, form, draws).indices, expected)


def test_unstored_labels_fill_the_budget():
    out = single(2, [1, 1, 1], [0, 0, 0]).predict(sp.csr_array([[0, 0, 0.9]]))
    assert out.toarray().tolist() == [[1, 0, 1]]


def test_an_unstored_label_can_win_by_its_offset():
    out = single(1, [1, 1], [0.5, 0]).predict(sp.csr_array([[0, 0.2]]))
    assert out.toarray().tolist() == [[1, 0]]


def test_tiny_float32_probabilities_keep_their_ranking():
    P = np.array([[1e-12, 1e-10, 1e-11]], dtype=np.float32)
    assert single(1, [1, 1, 1], [-0.5] * 3).predict(P).tolist() == [[0, 1, 0]]
    assert single(1, [1e60] * 3, [0] * 3).predict(P).tolist() == [[0, 1, 0]]


def test_csr_without_a_budget_needs_nothing_of_size_rows_by_labels():
    n, m = 80_000, 1_000_000
    P = sp.csr_array(
        (np.tile([0.9, 0.1], n), np.arange(2 * n) + 1, 2 * np.arange(n + 1)), (n, m)
    )
    b = np.r_[0.5, np.full(m - 1, -0.5)]
    out = single(0, np.ones(m), b).predict(P)
    np.testing.assert_array_equal(out.indices[1::2], P.indices[::2])
    assert not out.indices[::2].any()


@pytest.mark.parametrize("k", [0, 1, 3])
def test_each_row_gets_its_own_rule_in_every_container_and_blocking(k, monkeypatch):
    rng = np.random.default_rng(0)
    P = rng.random((500, 6)) * (rng.random((500, 6)) < 0.6)
    a, b = rng.normal(size=(2, 3, 6))
    rule = RandomizedWeightedClassifier(k, a, b, [0.2, 0.3, 0.5])
    out = rule.predict(P, seed=1)
    matches = np.array(
        [(out == decide(P, k, *ab)).all(axis=1) for ab in zip(a, b, strict=True)]
    )
    assert matches.any(axis=0).all()
    assert not matches.all(axis=1).any()
    monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 1)
    np.testing.assert_array_equal(rule.predict(P, seed=1, n_jobs=2), out)
    np.testing.assert_array_equal(rule.predict(sp.csr_array(P), seed=1).toarray(), out)


def test_rules_are_drawn_with_their_probabilities():
    P = np.full((20_000, 3), 0.3)
    shares = MIXTURE.predict(P, seed=0).mean(axis=0)
    assert shares == pytest.approx([0.7, 0, 0.3], abs=0.01)
    assert shares[1] == 0
    assert (MIXTURE.predict(P, seed=0) != MIXTURE.predict(P, seed=1)).any()


@pytest.mark.parametrize(
    "hold",
    [
        np.array,
        np.asfortranarray,
        sp.csr_matrix,
        sp.csc_array,
        sp.coo_array,
        sp.lil_matrix,
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool])
def test_container_and_dtype_come_back(hold, dtype):
    P = hold(np.eye(3, dtype=dtype))
    out = single(1, [1, 1, 1], [0, 0, 0]).predict(P)
    assert (type(out), out.dtype) == (type(P), dtype)
    assert (out != P).sum() == 0
    assert MIXTURE.predict(P, dtype=np.uint8).dtype == np.uint8


def test_frames_lists_and_single_rows_come_back():
    rule = single(1, [1, 1], [0, 0])
    frame = pd.DataFrame({"x": [0.9, 0.2], "y": [0.1, 0.8]}, index=[7, 3])
    pd.testing.assert_frame_equal(rule.predict(frame), frame.round())
    assert rule.predict(pl.from_dict(frame.to_dict("list")))["y"].to_list() == [0, 1]
    assert rule.predict([0.2, 0.8]).tolist() == [0, 1]


def test_function_and_pickle_predict_as_the_class_does():
    P, copy = np.full((50, 3), 0.3), pickle.loads(pickle.dumps(MIXTURE))
    out = predict_using_randomized_weighted_classifier(
        P, 1, copy.a, copy.b, copy.p, seed=3
    )
    np.testing.assert_array_equal(out, MIXTURE.predict(P, seed=3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: single(3, [1, 1], [0, 0]), r"k must be between 0 .* \(2\), got 3"),
        (lambda: single(1, [1, np.nan], [0, 0]), "a must be finite, got nan"),
        (lambda: single(1, [1, 1], [0]), "must have shape"),
        (lambda: RandomizedWeightedClassifier(1, [[1]], [[0]], [0.5]), "sum to 1"),
        (lambda: MIXTURE.predict(np.zeros((2, 4))), "3 columns.*got 4"),
        (lambda: MIXTURE.predict([[0, 0, np.nan]]), "y_proba.*got NaN"),
        (lambda: MIXTURE.predict([["a", "b", "c"]]), "y_proba must hold real numbers"),
        (
            lambda: MIXTURE.predict(sp.csr_array(([0.5], [9], [0, 1]), (1, 3))),
            "malformed CSR",
        ),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("hold", [np.asarray, sp.csr_array])
def test_subnormal_coefficients_rank_as_larger_ones_do(hold):
    rule = RandomizedWeightedClassifier(1, [[1e-310, 3e-310]], [[0, 0]], [1])
    decisions = rule.predict(hold([[0.9, 0.1], [0.7, 0.3]]))
    assert sp.csr_array(decisions).indices.tolist() == [0, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [0, 2, 12, (1, 12)])
@pytest.mark.parametrize("invalid", [np.nan, -np.nan, np.inf, -0.5, 1.5])
def test_one_invalid_value_is_found_in_any_cell(dtype, k, invalid):
    rule = RandomizedWeightedClassifier(k, np.ones((1, 37)), np.zeros((1, 37)), [1])
    for row, column in np.ndindex(2, 37):
        proba = np.full((3, 37), 0.5, dtype)
        if row:
            proba[1] = -0.0
        proba[2 * row, column] = invalid
        with pytest.raises(ValueError, match="must hold probabilities"):
            rule.predict(proba)
