"""Equal rows of X are categories if they are many, and else may be copies."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor

from skordinal import BlendClassifier, OrdinalBoostingClassifier
from skordinal._hashing._equal_rows import number_equal_rows
from tests.fitting.real_bases import graded, held_out, tuned

X, RANKS = graded(60, 3)
TAGS = (X > 0).astype(int)
COPIES = np.arange(60).repeat(3)
FOLDS = KFold(3, shuffle=True, random_state=0)
# Two categories, and then a set that is one row too small.
CELLS = np.repeat([0, 1, 2], [21, 20, 19])


def blend():
    return BlendClassifier([("near", KNeighborsClassifier()), ("line", Ridge())])


@pytest.mark.parametrize(
    "hold", [np.array, list, pd.DataFrame, sp.csr_array, torch.tensor]
)
def test_the_numbers_follow_the_first_occurrences_in_any_container(hold):
    rows = hold([[5.0, 0], [1, 2], [5, 0], [0, 0], [1, 2]])
    assert number_equal_rows(rows).tolist() == [0, 1, 0, 2, 1]


@pytest.mark.parametrize("shape", [(5,), (5, 2), (5, 2, 3)])
def test_a_dask_array_is_numbered_across_its_chunks(shape):
    rows = np.multiply.outer([5, 1, 5, 0, 1], np.ones(shape[1:]))
    assert number_equal_rows(da.from_array(rows, 1)).tolist() == [0, 1, 0, 2, 1]


def test_the_rows_of_a_dataset_are_not_loaded():
    class Unread(torch.utils.data.Dataset):
        def __len__(self):
            return 3

    assert number_equal_rows(Unread()).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("base", "y"),
    [(KNeighborsClassifier(), RANKS), (KNeighborsClassifier(), TAGS), (blend(), RANKS)],
    ids=["classes", "tags", "blend"],
)
def test_copies_are_held_out_as_their_groups_would_be(base, y):
    found = tuned(base).fit(X[COPIES], y[COPIES])
    expected = tuned(base).fit(X[COPIES], y[COPIES], groups=COPIES)
    assert_array_equal(held_out(found), held_out(expected))
    assert found.best_score_ == expected.best_score_


def test_copies_do_not_prolong_the_boosters_rounds():
    model = OrdinalBoostingClassifier(random_state=0)
    expected = model.fit(X[COPIES], RANKS[COPIES], groups=COPIES).n_rounds_
    assert model.fit(X[COPIES], RANKS[COPIES]).n_rounds_ == expected < 60


@pytest.mark.parametrize(
    ("y", "cv"),
    [(np.tile(RANKS, 3), 2), (RANKS[COPIES], FOLDS)],
    ids=["other labels", "a splitter"],
)
def test_other_repeats_are_not_grouped(y, cv):
    model = tuned(Ridge(), cv=cv).fit(X[COPIES], y)
    assert model._held_out.sample.related is None


def test_a_category_gets_the_weighted_mean_of_its_outputs():
    table, weights = CELLS[:, None] * 1.0, 1 + X[:, 1] ** 2
    params = {"sample_weight": weights}
    expected = cross_val_predict(Ridge(), table, RANKS, cv=FOLDS, params=params)
    for cell in 0, 1:
        rows = cell == CELLS
        expected[rows] = np.average(expected[rows], weights=weights[rows])
    model = tuned(Ridge(), cv=FOLDS).fit(table, RANKS, weights)
    assert_allclose(held_out(model)[:, 0], expected)


@pytest.mark.parametrize(
    ("base", "y"),
    [(OneVsRestClassifier(LogisticRegression()), TAGS), (blend(), RANKS)],
    ids=["tags", "blend"],
)
def test_no_cut_can_divide_a_category_by_its_folds(base, y):
    outputs = held_out(tuned(base, cv=FOLDS).fit(CELLS[:, None], y))
    n_outputs = [len(np.unique(outputs[cell == CELLS], axis=0)) for cell in range(3)]
    assert n_outputs == [1, 1, 3]


def test_many_categories_do_not_show_the_rule_their_labels():
    cells = np.arange(100).repeat(20)
    noise = np.random.default_rng(0).integers(2, size=len(cells))
    outputs = held_out(tuned(DecisionTreeRegressor()).fit(cells[:, None], noise))
    # The categories' own means would have a correlation of 1 / sqrt(20).
    assert np.corrcoef(outputs[:, 0], noise)[0, 1] < 0.1


def test_a_category_of_a_few_groups_does_not_show_the_rule_their_labels():
    patients = np.arange(40).repeat(10)
    cells = patients[:, None] // 4
    noise = np.random.default_rng(0).integers(2, size=40)[patients]
    base, folds = DecisionTreeRegressor(), GroupKFold(3)
    expected = cross_val_predict(base, cells, noise, groups=patients, cv=folds)
    model = tuned(base, cv=folds).fit(cells, noise, groups=patients)
    assert_allclose(held_out(model)[:, 0], expected)


def test_a_category_is_pooled_over_a_few_groups_whose_labels_are_alike():
    sites = np.arange(4).repeat(60)
    cells = np.arange(240)[:, None] % 2
    y = np.random.default_rng(0).permuted(np.tile(RANKS, (4, 1)), axis=1).ravel()
    outputs = held_out(tuned(Ridge(), cv=4).fit(cells, y, groups=sites))
    assert len(np.unique(outputs)) == 2


def test_rows_that_are_equal_only_in_float32_keep_their_outputs():
    base = make_pipeline(StandardScaler(), DecisionTreeRegressor())
    model = tuned(base).fit(1e9 + RANKS[:, None], RANKS)
    assert_array_equal(held_out(model)[:, 0], RANKS)


class ShiftedByItsRows(Ridge):
    """Its outputs rise with its number of rows, so the refit's are no fold's."""

    def fit(self, X, y):
        super().fit(X, y)
        self.intercept_ += len(X) / 100
        return self


@pytest.mark.parametrize("pos_label", ["a", "b"])
@pytest.mark.parametrize("first", ["auto", True])
def test_a_category_is_tuned_on_the_output_that_new_rows_will_get(first, pos_label):
    cells = np.arange(600)[:, None] % 2
    y = np.array(["a", "b"])[cells[:, 0]]
    model = tuned(ShiftedByItsRows(), ensemble=first, pos_label="b").fit(cells, y)
    assert_array_equal(model.predict(cells), y)
    model = pickle.loads(pickle.dumps(model)).retune(pos_label=pos_label)
    for ensemble in True, False:
        assert_array_equal(model.retune(ensemble=ensemble).predict(cells), y)
