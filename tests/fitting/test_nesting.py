"""Models inside skordinal's estimators, and those inside scikit-learn's."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GroupKFold, KFold, cross_val_predict
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from skorch.helper import SliceDict

from skordinal import DecisionRule, OrdinalRegressorClassifier
from skordinal.meta import _source
from tests.fitting.real_bases import graded, held_out, tuned

X, RANKS = graded()
NAMES = np.array(["low", "mid", "high", "top"])
ORDERED = pd.Series(pd.Categorical(NAMES[RANKS], NAMES, ordered=True))
RARE = np.r_[1, np.where(RANKS == 1, 0, RANKS)[1:]]


def link(**params):
    return OrdinalRegressorClassifier(Ridge(), **{"cv": 2} | params)


class UsersLink(OrdinalRegressorClassifier):
    pass


def test_a_users_subclass_gets_the_order():
    model = tuned(UsersLink(Ridge(), cv=2), classes=NAMES).fit(X, NAMES[RANKS])
    assert_allclose(held_out(model), held_out(tuned(link()).fit(X, RANKS)))


RENUMBERING = {
    "VotingClassifier": lambda m, y: VotingClassifier([("m", m)]).fit(X, y),
    "StackingClassifier": lambda m, y: StackingClassifier(
        [("m", m)], cv=2, stack_method="predict"
    ).fit(X, y=y),
    "BaggingClassifier": lambda m, y: BaggingClassifier(m, 1).fit(X, y),
    "cross_val_predict": lambda m, y: cross_val_predict(
        m, X, y, cv=2, method="predict_proba"
    ),
}
ORDINAL = [
    link,
    lambda **params: tuned(
        GaussianNB(), metric="quadratic_kappa", probability=True, **params
    ),
]


@pytest.mark.parametrize("make", ORDINAL, ids=["link", "tuned"])
@pytest.mark.parametrize("caller", RENUMBERING)
def test_renumbering_by_scikit_learn_is_named_with_its_cure(caller, make):
    fit = RENUMBERING[caller]
    fit(make(), ORDERED.cat.codes)
    fit(make(), pd.Categorical(RANKS + 3, ordered=True))
    with pytest.raises(ValueError, match=r"renumbered them.*ranks from 0"):
        fit(make(classes=NAMES), NAMES[RANKS])


@pytest.mark.filterwarnings("error")
def test_an_ensemble_inside_the_estimator_keeps_a_categoricals_order():
    vote = VotingClassifier([("link", link())], voting="soft")
    expected = held_out(tuned(link()).fit(X, RANKS))
    assert_allclose(held_out(tuned(vote).fit(X, ORDERED)), expected)


def test_a_rare_class_is_named_once_and_by_the_users_label():
    y = np.r_[np.ones(4), np.where(RANKS == 1, 0, RANKS)[4:]] / 2 + 1
    with pytest.warns(UserWarning, match="fewer rows") as caught:
        tuned(link(cv=5), cv=5, classes=[1, 1.5, 2, 2.5]).fit(X, y)
    assert [str(w.message)[:13] for w in caught] == ["Classes [1.5]"]


@pytest.mark.parametrize("routing", [False, True])
def test_groups_reach_an_inner_splitter(routing):
    groups, inner = np.arange(150) % 6, link(cv=GroupKFold(2))
    with config_context(enable_metadata_routing=routing):
        model = tuned(make_pipeline(StandardScaler(), inner), cv=GroupKFold(2))
        model.fit(X, RANKS, groups=groups)
    expected = inner.fit(StandardScaler().fit_transform(X), RANKS, groups=groups)
    assert model.estimator_[-1].slope_ == pytest.approx(expected.slope_)


@pytest.mark.filterwarnings("ignore:Classes")
def test_a_failure_names_its_fold_and_the_classes_that_it_lacks():
    base = DummyClassifier(strategy="constant", constant="mid")
    with pytest.raises(ValueError, match="constant target") as caught:
        tuned(base, cv=KFold(2)).fit(X, NAMES[RARE])
    (note,) = caught.value.__notes__
    assert "fold 1 of 2, with 75 training rows and none of ['mid']" in note


@pytest.mark.parametrize("model", [tuned(GaussianNB(), cv="prefit"), link(cv="prefit")])
def test_prefit_is_sent_to_the_frozen_estimator(model):
    with pytest.raises(ValueError, match="FrozenEstimator"):
        model.fit(X, RANKS)


def test_class_weights_follow_half_grades():
    def outputs(y, weights, classes=None):
        base = LogisticRegression(class_weight=weights)
        return held_out(tuned(base, classes=classes).fit(X, y))

    halves = outputs(RANKS / 2 + 1, {1.0: 50}, [1, 1.5, 2, 2.5])
    assert_array_equal(halves, outputs(RANKS, {0: 50}))


@pytest.mark.filterwarnings("ignore:Classes")
def test_priors_leave_out_the_class_that_a_fold_lacks():
    model = tuned(GaussianNB(priors=[0.1, 0.5, 0.1, 0.3]), cv=KFold(2)).fit(X, RARE)
    assert_allclose(model.estimators_[0].class_prior_, [0.2, 0.2, 0.6])


@pytest.mark.parametrize(
    "model",
    [link(), tuned(Ridge()), tuned(GaussianNB()), DecisionRule(response="score")],
)
def test_prices_are_refused_as_classes(model):
    with pytest.raises(ValueError, match="at most 1000 classes, got 19586"):
        model.fit(np.zeros((19_586, 1)), np.arange(19_586))


CONTAINERS = {
    "dict": (lambda X: {"x": X}, lambda X: X["x"]),
    "SliceDict": (lambda X: SliceDict(x=X), lambda X: X["x"]),
    "Table": (
        lambda X: pa.table(dict(zip("abc", X.T, strict=True))),
        pa.Table.to_pandas,
    ),
    "dask": (
        lambda X: dd.from_pandas(pd.DataFrame(X, columns=[*"abc"]), npartitions=2),
        lambda X: X.compute(),
    ),
    "tensor": (torch.tensor, torch.Tensor.numpy),
}


@pytest.mark.parametrize("ensemble", [False, True])
@pytest.mark.parametrize("name", CONTAINERS)
def test_any_container_is_split_into_folds_and_batches(name, ensemble, monkeypatch):
    wrap, unwrap = CONTAINERS[name]
    kind = type(wrap(X))

    class Unwrapping(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            assert type(X) is kind
            self.model_ = GaussianNB().fit(np.asarray(unwrap(X)), y)
            self.classes_ = self.model_.classes_
            return self

        def predict_proba(self, X):
            assert type(X) is kind
            return self.model_.predict_proba(np.asarray(unwrap(X)))

    params = {"ensemble": ensemble, "randomize": False}
    expected = tuned(GaussianNB(), **params).fit(X, RANKS).predict(X)
    monkeypatch.setattr(_source, "_MAX_BATCH_CELLS", 1)
    monkeypatch.setattr(_source, "_MIN_BATCH_ROWS", 64)
    model = tuned(Unwrapping(), **params).fit(wrap(X), RANKS)
    assert_array_equal(model.predict(wrap(X)), expected)


def test_a_frozen_part_is_left_as_it_is():
    part = link().fit(X, RANKS + 3)
    base = make_pipeline(FunctionTransformer(), FrozenEstimator(part))
    model = tuned(base, classes=[3, 4, 5, 6]).fit(X, RANKS + 3)
    assert part.classes is None
    assert_allclose(held_out(model), part.predict_proba(X))


@pytest.mark.parametrize(
    "names",
    [pd.interval_range(0, 4).to_numpy(), np.array([0, 1, 2, "x"], dtype=object)],
)
def test_labels_that_scikit_learn_refuses_reach_it_as_ranks(names):
    base = LogisticRegression(class_weight={names[3]: 9})
    model = tuned(base, classes=names).fit(X, names[RANKS])
    expected = tuned(LogisticRegression(class_weight={3: 9})).fit(X, RANKS)
    assert_array_equal(model.predict(X), names[expected.predict(X)])
