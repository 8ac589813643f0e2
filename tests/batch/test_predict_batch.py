import json
import pickle
import tracemalloc
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.metrics import f1_score
from sklearn.neighbors import KNeighborsClassifier

from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal._kernels import _cells
from skordinal.metrics import make_metric, weighted_sum
from tests.batch.problems import classes, counts, label_sets, macro_f1, neighbours, tags
from tests.compatibility.catalogue import INPUTS
from tests.compatibility.store import STORED


def ratio(a, b):
    return a / (b + (b == 0))


def own(tp, fp, fn, tn):
    return np.mean(tp / (tp + 3 * fp + fn), axis=-1)


def coverage(proba, decisions):
    return 1 - np.prod(1 - proba.astype(float) * decisions, axis=-2).mean(axis=-1)


def of_counts(formula):
    return lambda proba, decisions: formula(*counts(proba, decisions))


EXPECTED = {
    "f1_macro": macro_f1,
    "f1_micro": of_counts(
        lambda tp, fp, fn, tn: 2 * tp.sum(-1) / (2 * tp + fp + fn).sum(-1)
    ),
    "jaccard_macro": of_counts(lambda tp, fp, fn, tn: (tp / (tp + fp + fn)).mean(-1)),
    "gmean_macro": of_counts(
        lambda tp, fp, fn, tn: np.sqrt(tp / (tp + fn) * tn / (tn + fp)).mean(-1)
    ),
    "hamming_loss": of_counts(lambda tp, fp, fn, tn: -(fp + fn).mean(-1)),
    weighted_sum(["precision_macro", "recall_macro"]): of_counts(
        lambda tp, fp, fn, tn: (ratio(tp, tp + fp) + tp / (tp + fn)).mean(-1)
    ),
    own: of_counts(own),
    "coverage": coverage,
}


def standalone(metric, X, y, **params):
    """Fit on no more rows than the batch has, so that the batch is counted alone."""
    return DecisionRule(metric, random_state=0, max_iter=5, **params).fit(X, y)


@pytest.mark.parametrize(
    ("metric", "k"),
    [
        (metric, k)
        for metric, k in product(EXPECTED, [0, 2, (1, 2), (1, None)])
        if metric != "coverage" or k in (2, (1, 2))
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_no_row_can_be_decided_better_and_the_start_is_not_lost(metric, k):
    rule = standalone(metric, *tags(12), k=k)
    X, _ = tags(12, seed=1)
    proba, decided, options = rule.calibrate(X), rule.predict_batch(X), label_sets(4, k)
    expected = EXPECTED[metric]
    assert set(map(tuple, decided)) <= set(map(tuple, options))
    assert expected(proba, decided) >= expected(proba, rule.predict(X)) - 1e-12
    best = expected(proba, neighbours(decided, options)).max()
    assert expected(proba, decided) == pytest.approx(best, abs=1e-7)


def test_tiny_batches_nearly_always_reach_the_best_of_all_decisions():
    rule = standalone("f1_macro", *tags(5, 3), k=1, calibration=None)
    everything = np.array(list(product(label_sets(3, 1), repeat=5)))
    gaps = np.array(
        [
            macro_f1(X, everything).max() - macro_f1(X, rule.predict_batch(X))
            for X, _ in (tags(5, 3, seed) for seed in range(1, 31))
        ]
    )
    assert np.mean(gaps < 1e-9) >= 0.6
    assert gaps.mean() < 0.01


def kappa(C):
    penalties = np.subtract.outer(np.arange(3), np.arange(3)) ** 2
    return 1 - np.sum(penalties * C) / np.sum(penalties * np.outer(C.sum(1), C.sum(0)))


def worst_recall(C):
    return np.min(np.diag(C) / C.sum(axis=1))


@pytest.mark.parametrize(
    ("metric", "formula"),
    [
        ("quadratic_kappa", kappa),
        ("min_recall", worst_recall),
        (make_metric(kappa, confusion="matrix"), kappa),
    ],
)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_matrix_metric_is_raised_until_no_row_gains(metric, formula, container):
    rule = standalone(metric, *classes(30), calibration="pooled")
    X, _ = classes(30, seed=1)
    proba, eye = rule.calibrate(X).astype(float), np.eye(3)
    decided = eye[rule.predict_batch(container(X))]
    best = max(formula(proba.T @ other / 30) for other in neighbours(decided, eye))
    assert formula(proba.T @ decided / 30) == pytest.approx(best, abs=1e-9)
    assert best > formula(proba.T @ eye[rule.predict(X)] / 30)


@pytest.mark.parametrize("metric", ["f1_macro", "jaccard_macro", "coverage"])
@pytest.mark.parametrize("k", [3, (1, 4)])
def test_sparse_rows_and_short_spans_change_nothing(metric, k, monkeypatch):
    X, y = tags(600, 12)
    X[X < 0.1], X[:5] = 0, 0
    X[:, 6:] /= 100
    rule = standalone(metric, X[:300], y[:300], k=k, randomize=False)
    before, decided = X.copy(), rule.predict_batch(X)
    assert (decided != rule.predict(X)).any()
    assert set(decided.sum(axis=1)) <= ({3} if k == 3 else {1, 2, 3, 4})
    assert_array_equal(rule.predict_batch(sp.csr_array(X)), decided)
    # The kernels return between spans, which is when Python sees Ctrl-C.
    monkeypatch.setattr(_cells, "_SPAN_CELLS", 100)
    assert len(list(_cells.spans(np.full(600, 12)))) > 50
    assert_array_equal(rule.predict_batch(X), decided)
    assert_array_equal(X, before)


@pytest.mark.parametrize("metric", ["f1_macro", "f1_micro", "f1_samples"])
def test_sparse_rows_take_far_less_memory_than_rows_times_labels(metric):
    n_rows, n_labels, rng = 3000, 20_000, np.random.default_rng(0)
    cells = np.repeat(np.arange(n_rows), 5), rng.choice(n_labels, 5 * n_rows, False)
    X = sp.csr_array((rng.random(5 * n_rows), cells), shape=(n_rows, n_labels))
    rule = standalone(metric, X, (X > 0.6).astype(np.int8), k=2)
    rule.predict_batch(X[:20])
    tracemalloc.start()
    decided = rule.predict_batch(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (decided.sum(axis=1) == 2).all()
    assert peak < n_rows * n_labels / 2


@pytest.mark.parametrize("k", [0, 2])
def test_small_batches_pooled_score_as_the_rule_does(k):
    rule = DecisionRule(k=k, random_state=0).fit(*tags(1000, 12))
    X, y = tags(1000, 12, seed=1)
    parts = np.split(X, 100)
    pooled = np.vstack([rule.predict_batch(part) for part in parts])
    assert f1_score(y, pooled, average="macro") > rule.score(X, y) - 0.002
    for part, decided in zip(parts[:30], np.split(pooled, 100), strict=False):
        proba = rule.calibrate(part)
        assert macro_f1(proba, decided) >= macro_f1(proba, rule.predict(part)) - 1e-12


def test_a_class_without_tuning_rows_stays_unused():
    X, y = classes(600)
    X = np.column_stack([X, np.zeros(600)])
    rule = DecisionRule("recall_macro", classes=[0, 1, 2, 3]).fit(X, y)
    assert set(rule.predict_batch(X)) == {0, 1, 2}


def test_stored_rules_decide_a_small_batch_alike():
    rule = DecisionRule(k=2, random_state=0).fit(*tags(300, 8))
    X, _ = tags(150, 8, seed=1)
    decided = rule.predict_batch(X)
    assert (decided != rule.predict(X)).any()
    text = json.dumps(rule.to_dict(), allow_nan=False)
    for copy in (
        DecisionRule.from_dict(json.loads(text)),
        pickle.loads(pickle.dumps(rule)),
    ):
        assert_array_equal(copy.predict_batch(X), decided)


def test_a_function_that_json_lost_is_named():
    X, y = tags(60)
    stored = DecisionRule.from_dict(standalone(own, X, y).to_dict())
    with pytest.raises(ValueError, match="own is your own function"):
        stored.predict_batch(X)


def test_the_estimator_decides_a_batch_as_its_rule_does():
    X, y = tags(300, 5)
    model = FrankWolfeMetricClassifier(KNeighborsClassifier(20), k=(1, 2), cv=2)
    model.set_params(randomize=False, probability=True).fit(X, y)
    proba, decided = model.predict_proba(X), model.predict_batch(X)
    assert macro_f1(proba, decided) > macro_f1(proba, model.predict(X))
    assert set(decided.sum(axis=1)) == {1, 2}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_of_the_first_release_improves_large_batches_and_keeps_small_ones():
    model = pickle.loads((STORED / "0.1.0/catalogue/array.pkl").read_bytes())
    X = np.tile(INPUTS["array"], (3, 1))
    assert_array_equal(model.predict_batch(X[:10]), model.predict(X[:10]))
    proba = model.predict_proba(X)
    before, after = (
        worst_recall(proba.T @ (decided[:, None] == model.classes_))
        for decided in (model.predict(X), model.predict_batch(X))
    )
    assert after > before
