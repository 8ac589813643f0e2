import pickle
from functools import partial

import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from skorch import NeuralNetClassifier

from skordinal.nn import WKLoss

KAPPA = make_scorer(cohen_kappa_score, weights="quadratic")
X = np.random.default_rng(0).normal(size=(90, 2)).astype(np.float32)
y = np.digitize(X[:, 0], [-0.5, 0.5])


def logit_module():
    return torch.nn.Linear(2, 3)


def softmax_module():
    return torch.nn.Sequential(logit_module(), torch.nn.Softmax(dim=1))


def make_net(module=softmax_module, **settings):
    return NeuralNetClassifier(
        module,
        criterion=WKLoss,
        optimizer=torch.optim.Adam,
        lr=0.3,
        max_epochs=30,
        iterator_train__shuffle=True,
        train_split=None,
        verbose=0,
        **settings,
    )


@pytest.fixture(autouse=True)
def _seed():
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        yield


def test_grid_search_tunes_the_criterion_in_a_pipeline():
    prefix = "neuralnetclassifier__criterion__"
    grid = {
        f"{prefix}penalization_type": ["linear", "quadratic"],
        f"{prefix}ce_weight": [0.1, 0.5],
    }
    pipeline = make_pipeline(StandardScaler(), make_net())
    search = GridSearchCV(pipeline, grid, scoring=KAPPA, cv=2, error_score="raise")
    criterion = search.fit(X, y).best_estimator_[-1].criterion_
    assert search.best_score_ > 0.7
    assert search.best_params_ == {
        f"{prefix}penalization_type": criterion.penalization_type,
        f"{prefix}ce_weight": criterion.ce_weight,
    }


def test_net_survives_clone_pickle_and_save_params(tmp_path):
    net = clone(make_net(criterion__weight=[1, 2, 1])).fit(X, y)
    files = {"f_params": tmp_path / "module.pt", "f_criterion": tmp_path / "loss.pt"}
    net.save_params(**files)
    loaded = make_net(criterion__weight=[1, 1, 1]).initialize()
    loaded.load_params(**files)
    for copy in loaded, pickle.loads(pickle.dumps(net)):
        np.testing.assert_array_equal(copy.predict_proba(X), net.predict_proba(X))
        assert copy.criterion_.weight.tolist() == [1, 2, 1]
        assert KAPPA(copy.partial_fit(X, y, epochs=1), X, y) > 0.7


def test_logit_module_needs_both_settings():
    with pytest.raises(ValueError, match="use_logits=True"):
        make_net(logit_module).fit(X, y)
    net = make_net(logit_module, criterion__use_logits=True)
    assert net.fit(X, y).predict_proba(X).min() < 0

    net = clone(net).set_params(predict_nonlinearity=partial(torch.softmax, dim=1))
    proba = pickle.loads(pickle.dumps(net.fit(X, y))).predict_proba(X)
    assert proba.min() >= 0
    np.testing.assert_allclose(proba.sum(1), 1, rtol=1e-6)
    assert KAPPA(net, X, y) > 0.7
