import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, pairwise_distances
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skordinal import FrankWolfeMetricClassifier as Tuned

rng = np.random.default_rng(0)
y = rng.integers(3, size=90)
X = np.column_stack([np.arange(90), y + rng.normal(size=90)])
WEIGHTS = rng.integers(1, 4, size=90).astype(float)


def held_out(model, X, y):
    return model.set_params(store_outputs=True).fit(X, y)._held_out.sample


@pytest.fixture
def spy():
    """A base model, and the rows, weights and extra parameter of each of its fits."""
    calls = []

    class Spy(ClassifierMixin, BaseEstimator):
        def fit(self, X, y, sample_weight=None, extra=None):
            calls.append((X[:, 0].astype(int), sample_weight, extra))
            self.classes_ = np.unique(y)
            return self

        def predict_proba(self, X):
            return np.full((len(X), len(self.classes_)), 1 / len(self.classes_))

    return Spy(), calls


@pytest.mark.filterwarnings("ignore:Classes")
def test_columns_are_placed_by_class_when_a_fold_lacks_one():
    model = Tuned(DummyClassifier(), cv=KFold(2))
    sample = held_out(model, np.zeros((6, 1)), [1, 0, 2, 0, 2, 2])
    np.testing.assert_allclose(
        sample.outputs, [[1 / 3, 0, 2 / 3]] * 3 + [[1 / 3] * 3] * 3
    )


@pytest.mark.parametrize("labels", [["a"] * 9 + ["rare"], ["a", "a", "b", "rare"]])
def test_a_class_with_fewer_rows_than_folds_is_named(labels):
    with pytest.warns(UserWarning, match=r"'rare'\] have fewer rows"):
        model = Tuned(LogisticRegression()).fit(X[: len(labels)], labels)
    assert "rare" in model.classes_


@pytest.mark.parametrize(
    "cv", [TimeSeriesSplit(3), RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)]
)
def test_splitters_that_skip_or_repeat_rows(cv):
    pairs = [
        (y[test], GaussianNB().fit(X[train], y[train]).predict(X[test]))
        for train, test in cv.split(X)
    ]
    expected = f1_score(*np.concatenate(pairs, axis=1), average="macro")
    assert Tuned(GaussianNB(), cv=cv).fit(X, y).baseline_score_ == pytest.approx(
        expected
    )


def test_an_unseeded_splitter_is_drawn_once(spy):
    base, calls = spy
    sample = held_out(Tuned(base, cv=ShuffleSplit(1)), X, y)
    assert sorted([*calls[0][0], *sample.rows]) == list(range(90))
    np.testing.assert_array_equal(sample.codes, y[sample.rows])


@pytest.mark.parametrize("routing", [False, True])
def test_weights_groups_and_parameters_reach_their_consumers(spy, routing):
    base, calls = spy
    groups = np.arange(90) % 3
    with config_context(enable_metadata_routing=routing):
        if routing:
            base.set_fit_request(sample_weight=True, extra=True)
        model = Tuned(base, metric="accuracy", cv=GroupKFold(3))
        model.fit(X, y, WEIGHTS, groups=groups, extra=list(range(90)))
    assert [len(set(groups[rows])) for rows, _, _ in calls] == [2, 2, 2, 3]
    for rows, weights, extra in calls:
        np.testing.assert_array_equal(weights, WEIGHTS[rows])
        np.testing.assert_array_equal(extra, rows)
    assert model.baseline_score_ == pytest.approx(np.average(y == 0, weights=WEIGHTS))


def test_routing_can_keep_the_weights_from_the_base(spy):
    base, calls = spy
    with config_context(enable_metadata_routing=True):
        Tuned(base.set_fit_request(sample_weight=False)).fit(X, y, WEIGHTS)
    assert [weights for _, weights, _ in calls] == [None] * 6


def test_weights_reach_a_pipelines_last_step(spy):
    base, calls = spy
    Tuned(make_pipeline(StandardScaler(), base)).fit(X, y, WEIGHTS)
    np.testing.assert_array_equal(calls[-1][1], WEIGHTS)


def test_a_base_without_weights_warns():
    with pytest.warns(UserWarning, match="KNeighborsClassifier does not accept"):
        Tuned(KNeighborsClassifier()).fit(X, y, WEIGHTS)


@pytest.mark.filterwarnings("error")
def test_a_frozen_model_is_neither_split_nor_refitted(spy):
    base, calls = spy
    frozen = FrozenEstimator(base.fit(X, y))
    model = clone(Tuned(frozen)).fit(X[y < 2], y[y < 2], WEIGHTS[y < 2])
    assert len(calls) == 1
    assert model.classes_.tolist() == [0, 1, 2]


def test_a_precomputed_kernel_is_cut_on_both_axes():
    base, distances = KNeighborsClassifier(metric="precomputed"), pairwise_distances(X)
    expected = f1_score(
        y, cross_val_predict(base, distances, y, cv=KFold()), average="macro"
    )
    assert Tuned(base, cv=KFold()).fit(distances, y).baseline_score_ == pytest.approx(
        expected
    )


@pytest.mark.filterwarnings("error")
def test_weights_reach_the_members_of_a_vote():
    vote = VotingClassifier([("a", GaussianNB()), ("b", "drop")], voting="soft")
    (member,) = Tuned(vote).fit(X, y, WEIGHTS).estimator_.estimators_
    assert member.class_count_ == pytest.approx(np.bincount(y, WEIGHTS))
