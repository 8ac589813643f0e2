"""Memory maps, Dask arrays and large CSR give the rule that rows in memory give."""

import subprocess
import sys
import tracemalloc

import dask
import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
import sparse
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from scipy.special import logit, softmax

from skordinal import DecisionRule
from skordinal._data._containers import dense
from skordinal._streaming import _streamed
from skordinal.constraints import Constraint, DemographicParity
from skordinal.datasets import make_label_probabilities
from skordinal.decision import _tuning
from skordinal.metrics import cost

# Five steps are enough to tell two runs apart.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

N = 1500
RNG = np.random.default_rng(0)
TAGS, TAG_PROBA = make_label_probabilities(N, 12, random_state=0)
TAG_PROBA = np.where(TAG_PROBA < 0.02, 0, TAG_PROBA)
# Equal rows in different chunks, whose draws depend on each other.
TAG_PROBA[::3] = np.tile(TAG_PROBA[:250], (2, 1))
LOGITS = RNG.normal([1, 0, 0, -1], size=(N, 4))
CODES = (LOGITS + RNG.gumbel(size=(N, 4))).argmax(axis=1)
PROBA = softmax(2 * LOGITS, axis=1)
NAMES = np.array(["a", "b", "c", "d"])[CODES]
WEIGHTS = RNG.random(N) * (RNG.random(N) < 0.9)
GROUPS = {"sensitive_features": RNG.integers(2, size=N)}
PARITY = DemographicParity(0, tolerance=0.03)
PROMISE = Constraint("precision", label=0, at_least=0.6, confidence_level=0.8)
TAG_PROMISE = Constraint("precision", label=0, at_least=0.3, confidence_level=0.8)
DEFER = cost(np.c_[1 - np.eye(4), np.full(4, 0.4)], actions=[9])

# The rule's parameters, X, y and the keywords of fit.
CASES = {
    "tags": ({"k": 2}, TAG_PROBA, TAGS, {}),
    "weighted tags": ({}, TAG_PROBA, TAGS, {"sample_weight": WEIGHTS}),
    "margins": ({"response": "score"}, logit(TAG_PROBA.clip(1e-3, 0.99)), TAGS, {}),
    "sets": ({"metric": "f1_samples"}, TAG_PROBA, TAGS, {}),
    "coverage": ({"metric": "coverage", "k": 1}, TAG_PROBA, TAGS, {}),
    "kappa": ({"metric": "quadratic_kappa", "response": "logits"}, LOGITS, CODES, {}),
    "prior": ({"class_prior": [0.25] * 4}, PROBA.astype(np.float16), NAMES, {}),
    "unseen class": ({"classes": [0, 1, 2, 3]}, PROBA, CODES.clip(0, 2), {}),
    "actions": ({"metric": DEFER}, PROBA, CODES, {}),
    "fair": ({"constraints": PARITY}, np.asfortranarray(PROBA), CODES, GROUPS),
    "promise": ({"constraints": PROMISE}, PROBA, CODES, {}),
    "tag promise": ({"constraints": TAG_PROMISE}, TAG_PROBA, TAGS, {}),
    "cuts": ({"metric": "f1"}, PROBA[:, 0], CODES == 0, {}),
}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 1400)


@pytest.fixture
def mapped(tmp_path):
    def save(array):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npy"
        np.save(path, array)
        return np.load(path, mmap_mode="r")

    return save


def chunked(array, rows=(1, 0, 100, 899, 500)):
    return da.from_array(array, (rows, 3)[: array.ndim])


def fit(params, X, y, keywords):
    return DecisionRule(max_iter=5, random_state=0, **params).fit(X, y, **keywords)


def assert_same_rule(name, hold, **extra):
    params, X, y, keywords = CASES[name]
    expected = fit(params, X, y, keywords)
    held = {key: hold(value) for key, value in keywords.items()}
    rule = fit(params | extra, hold(X), hold(y), held)
    assert rule.to_dict() == expected.to_dict()
    groups = GROUPS if keywords is GROUPS else {}
    decisions = np.asarray(rule.predict(hold(X), **groups))
    assert_array_equal(decisions, expected.predict(X, **groups), strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_memory_map_gives_the_same_rule_on_any_threads(name, mapped):
    assert_same_rule(name, mapped, n_jobs=2)


@pytest.mark.parametrize("name", CASES)
def test_a_dask_array_gives_the_same_rule(name):
    assert_same_rule(name, chunked)


def test_two_workers_give_the_same_rule():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        Client(cluster),
    ):
        for name in ("weighted tags", "fair"):
            assert_same_rule(name, lambda array: chunked(array, 400))


def test_a_fit_that_first_imports_distributed_leaves_its_settings():
    script = """
import dask, dask.array as da, numpy as np, skordinal
X = da.from_array(np.eye(3), 2)
skordinal.DecisionRule(calibration=None).fit(X, X)
import distributed
assert dask.config.get("distributed.comm.timeouts.connect")
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_fit_reads_each_chunk_once_and_its_steps_return_only_counts():
    reads, results = [], []

    def read(chunk):
        reads.append(len(chunk))
        return chunk

    def schedule(graph, keys, **options):
        results.append(dask.get(graph, keys, **options))
        return results[-1]

    X = da.from_array(TAG_PROBA, (500, -1)).map_blocks(read, meta=TAG_PROBA[:0])
    with dask.config.set(scheduler=schedule):
        rule = fit({"k": 2}, X, TAGS, {})
    assert reads == [500] * 3
    # This rule is a single one, so no rows are fetched after the steps to see how much
    # is left to chance.
    steps = results[-rule.n_iter_ :]
    assert [np.shape(counts) for counts in steps] == [(1, 1, 3, 12)] * rule.n_iter_


@pytest.mark.parametrize("hold", [sp.csr_array, sp.csr_matrix, sparse.COO])
def test_sparse_chunks_give_the_rule_of_csr(hold):
    X, y = sp.csr_array(TAG_PROBA), sp.csr_array(TAGS)
    lazy = [da.from_array(a, (700, -1)).map_blocks(hold) for a in (TAG_PROBA, TAGS)]
    rule, expected = fit({"k": 2}, *lazy, {}), fit({"k": 2}, X, y, {})
    assert rule.to_dict() == expected.to_dict()
    decisions = rule.predict(lazy[0]).compute()
    assert sp.issparse(decisions)
    assert_array_equal(decisions.toarray(), expected.predict(X).toarray())
    assert rule.score(*lazy) == expected.score(X, y)


@pytest.mark.parametrize("name", ["tags", "weighted tags", "fair", "cuts"])
def test_large_csr_is_calibrated_on_each_pass_to_the_same_rule(name, monkeypatch):
    params, X, y, keywords = CASES[name]
    X = sp.csr_array(X.reshape(N, -1))
    expected = fit(params, X, y, keywords)
    monkeypatch.setattr(_tuning, "_MAX_HELD_VALUES", 0)
    assert fit(params, X, y, keywords).to_dict() == expected.to_dict()


@pytest.mark.parametrize("name", ["tags", "fair", "cuts"])
def test_every_method_of_rows_is_lazy(name):
    params, X, y, keywords = CASES[name]
    rule, draws = fit(params, X, y, keywords), np.random.default_rng(1).random(N)
    assert name == "cuts" or rule.history_["alphas"]
    calls = [
        lambda hold: rule.predict(hold(X), **keywords),
        lambda hold: rule.predict(hold(X), draws=hold(draws), **keywords),
        lambda hold: rule.predict(hold(X), draws=draws, **keywords),
        lambda hold: rule.predict_policy(hold(X), **keywords),
        lambda hold: rule.predict_ranking(hold(X), 2, **keywords),
        lambda hold: rule.predict_untuned(hold(X)),
        lambda hold: rule.calibrate(hold(X)),
    ]
    for call in calls:
        with dask.config.set(scheduler=lambda *a, **k: pytest.fail("It computed.")):
            lazy = call(chunked)
        expected = call(np.asarray)
        assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
        assert_array_equal(dense(lazy.compute()), expected)


def test_methods_that_need_all_rows_answer_at_once():
    rule, lazy = fit({}, PROBA, CODES, {}), chunked(PROBA)
    assert rule.score(lazy, chunked(CODES)) == rule.score(PROBA, CODES)
    for method in (rule.predict_batch, rule.estimate_class_prior):
        assert_array_equal(method(lazy), method(PROBA), strict=True)


def test_bad_values_are_refused_in_any_chunk(mapped):
    rule, X, y = fit({}, TAG_PROBA, TAGS, {}), TAG_PROBA.copy(), TAGS.astype(int)
    X[-1, -1], y[-1, -1] = np.nan, 2
    for hold in (mapped, chunked):
        with pytest.raises(ValueError, match="X must hold probabilities"):
            fit({}, hold(X), TAGS, {})
        with pytest.raises(ValueError, match="X must hold probabilities"):
            np.asarray(rule.predict(hold(X)))
        with pytest.raises(ValueError, match="only 0 and 1, got 2"):
            fit({}, TAG_PROBA, hold(y), {})
    with pytest.raises(ValueError, match="draws must lie in"):
        rule.predict(chunked(TAG_PROBA), draws=da.ones(N)).compute()


def test_bad_shapes_are_refused_before_any_chunk_is_read():
    rule, lazy = fit({}, TAG_PROBA, TAGS, {}), da.from_array(TAG_PROBA, 500)
    with pytest.raises(ValueError, match="X has 11 features"):
        rule.predict(lazy[:, 1:])
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        rule.predict(lazy[lazy[:, 0] > 0.5])
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        fit({}, lazy[1:], TAGS, {})


def test_a_fit_on_a_memory_map_holds_far_less_than_it(mapped, monkeypatch):
    monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 2**17)
    monkeypatch.setattr("skordinal.metrics._contradiction._TESTED_CELLS", 2**17)
    y, X = make_label_probabilities(4000, 200, random_state=0)
    X, y = mapped(np.tile(X, (20, 1))), mapped(np.tile(y.astype(bool), (20, 1)))
    rule = DecisionRule(k=2, max_iter=1, random_state=0)
    rule.fit(X[:1000], y[:1000])
    tracemalloc.start()
    rule.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 3
