"""Memory, interruption and installation, none of them by the clock."""

import signal
import threading
import tracemalloc

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB

import skordinal
from skordinal._streaming import _streamed
from skordinal.datasets import load_wine_quality, make_label_probabilities
from skordinal.frank_wolfe import find_classifier_optimizing_macro_f1_score_using_fw
from tests.reference import same_rule, tuned_on


def find(y_true, y_proba, k=3, n_jobs=None):
    return find_classifier_optimizing_macro_f1_score_using_fw(
        y_true, y_proba, k, 3, "top", alpha_search_algo="brent", n_jobs=n_jobs
    )


def peak(func, *args):
    """Return the most bytes that a call holds, once its kernels are compiled."""
    func(*args)
    tracemalloc.start()
    try:
        func(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 2**15)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("k", [0, 3])
@pytest.mark.parametrize("order", ["C", "F"])
def test_a_memory_map_streams(tmp_path, k, order):
    arrays = make_label_probabilities(20_000, 100, random_state=0)
    mapped = []
    for name, array in zip("yp", arrays, strict=True):
        np.save(tmp_path / f"{name}.npy", np.asarray(array, order=order))
        mapped.append(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))
    assert peak(find, *mapped, k) < arrays[1].nbytes / 8
    assert same_rule(find(*mapped, k), find(*arrays, k))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("k", [0, 3])
def test_csr_is_not_copied(k):
    y_true, y_proba = make_label_probabilities(
        30_000, 1000, n_stored=100, random_state=0
    )
    assert peak(find, y_true, y_proba, k) < 0.7 * y_proba.data.nbytes / 2


def test_the_estimator_keeps_sparse_data_sparse():
    n, m = 20_000, 50_000
    y_true, y_proba = make_label_probabilities(n, m, n_stored=10, random_state=0)

    def fit_and_predict():
        model = tuned_on(
            y_proba, y_true, k=2, max_iter=3, calibration="auto", shrinkage="auto"
        )
        assert model.predict(y_proba).nnz == 2 * n
        assert model.predict_policy(y_proba).sum() == pytest.approx(2 * n)

    assert peak(fit_and_predict) < n * m / 10


def test_threads_inside_a_grid_searchs_workers_finish_with_the_same_scores():
    X, y = load_wine_quality(return_X_y=True)
    model = skordinal.FrankWolfeMetricClassifier(GaussianNB(), random_state=0)
    search = GridSearchCV(model, {"n_jobs": [1, -1]}, cv=2, n_jobs=2).fit(X, y)
    one, many = search.cv_results_["mean_test_score"]
    assert one == many


def test_threads_stay_within_the_limit_that_joblib_sets(monkeypatch):
    monkeypatch.setattr(_streamed.numba.config, "NUMBA_NUM_THREADS", 1)
    used = set(_streamed.threaded_map(8, 8)(lambda _: threading.get_ident(), range(8)))
    assert used == {threading.get_ident()}


def test_ctrl_c_drops_the_blocks_that_are_waiting(monkeypatch, request):
    # A process that was started in the background ignores the signal.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    monkeypatch.setattr(_streamed.numba.config, "NUMBA_NUM_THREADS", 2)
    done, threads = [], set()

    def block(i):
        threads.add(threading.current_thread())
        if i == 20:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        threading.Event().wait(0.01)
        done.append(i)

    with pytest.raises(KeyboardInterrupt):
        list(_streamed.threaded_map(1000, 2)(block, range(1000)))
    for thread in list(threads):
        thread.join()
    assert len(done) < 1000


def test_no_thread_outlives_a_fit_or_a_prediction(monkeypatch):
    monkeypatch.setattr(_streamed.numba.config, "NUMBA_NUM_THREADS", 2)
    monkeypatch.setattr(_streamed, "BLOCK_ENTRIES", 1)
    y_true, y_proba = make_label_probabilities(500, 10, random_state=0)
    before = set(threading.enumerate())
    find(y_true, y_proba, n_jobs=2).predict(y_proba, n_jobs=2)
    started = [t for t in set(threading.enumerate()) - before if not t.daemon]
    for thread in started:
        thread.join(30)
    assert not any(thread.is_alive() for thread in started)
