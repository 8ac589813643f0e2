"""Growth, memory, start-up, interruption and Dask. Needs Linux, and 6 GB of disk.

python -m benchmarks.scale [growth | large_csr | memory_map | ...]
"""

import os
import pickle
import resource
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp
from distributed import Client, LocalCluster
from numpy.lib.format import open_memmap

from benchmarks.timing import best_time, describe_machine
from skordinal import DecisionRule
from skordinal._kernels._gains import Gains
from skordinal._streaming._counting import open_rows
from skordinal.datasets import make_label_probabilities
from skordinal.frank_wolfe import find_classifier_optimizing_macro_f1_score_using_fw

find = partial(
    find_classifier_optimizing_macro_f1_score_using_fw,
    k=5,
    max_iters=20,
    init_classifier="top",
    alpha_search_algo="brent",
    return_meta=True,
    n_jobs=2,
)


def in_new_process(func, *args):
    with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
        return pool.submit(func, *args).result()


def status(field):
    """Read this process's memory figure from Linux, in bytes."""
    with open("/proc/self/status") as lines:
        return next(
            int(line.split()[1]) * 1024 for line in lines if line.startswith(field)
        )


def growth():
    """Time five steps at two sizes, so that the work differs only by the rows."""
    for n_rows, n_labels, n_stored in [(100_000, 100, None), (50_000, 30_000, 100)]:
        seconds = []
        for size in (n_rows, 10 * n_rows):
            data = make_label_probabilities(
                size, n_labels, n_stored=n_stored, random_state=0
            )
            fit = partial(find, *data, max_iters=5, search_for_best_alpha=False)
            seconds.append(best_time(fit, 7)[0])
        print(
            f"{n_rows:,} x {n_labels:,}: 10x the rows take "
            f"{seconds[1] / seconds[0]:.1f}x the time"
        )


def through_rule(y_true, y_proba, **params):
    settings = {"k": 5, "max_iter": 20, "n_jobs": 2, "random_state": 0} | params
    return DecisionRule(**settings).fit(y_proba, y_true)


def _fit_large(folder, fit):
    fit(*make_label_probabilities(100, 50, n_stored=10))
    before = status("VmRSS")
    data = [sp.load_npz(f"{folder}/{name}.npz") for name in "yp"]
    size = sum(m.data.nbytes + m.indices.nbytes + m.indptr.nbytes for m in data)
    seconds, _ = best_time(partial(fit, *data), 1)
    peak = (status("VmHWM") - before) / size
    return f"{seconds:.1f} s, peak {peak:.2f}x the input's {size / 1e9:.2f} GB"


def large_csr(n_rows=2_000_000):
    with tempfile.TemporaryDirectory() as folder:
        data = make_label_probabilities(n_rows, 500_000, n_stored=100, random_state=0)
        for name, matrix in zip("yp", data, strict=True):
            sp.save_npz(f"{folder}/{name}.npz", matrix, compressed=False)
        for name, fit in {
            "function": find,
            "DecisionRule, calibration=None": partial(through_rule, calibration=None),
            "DecisionRule": through_rule,
        }.items():
            print(
                f"CSR {n_rows:,} x 500,000, {name}: "
                f"{in_new_process(_fit_large, folder, fit)}"
            )


def _save_maps(folder, n_rows):
    """Write labels and probabilities, each of its twenty parts from another seed."""
    maps = [
        open_memmap(f"{folder}/{name}.npy", "w+", dtype, (n_rows, 100))
        for name, dtype in zip("yp", (bool, np.float32), strict=True)
    ]
    for seed in range(20):
        parts = make_label_probabilities(n_rows // 20, 100, random_state=seed)
        for mapped, part in zip(maps, parts, strict=True):
            mapped.reshape(20, -1, 100)[seed] = part
    return maps


def _fit_mapped(folder, fit, allowance):
    fit(*make_label_probabilities(30_000, 100))
    limit = status("VmData") + allowance
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    data = [np.load(f"{folder}/{name}.npy", mmap_mode="r") for name in "yp"]
    seconds, _ = best_time(partial(fit, *data), 1)
    try:
        np.empty(allowance, bool)
    except MemoryError:
        return f"{seconds:.1f} s"
    return "the limit was not enforced"


def memory_map(n_rows=10_000_000):
    """Fit on memory maps, with a limit on the heap.

    `DecisionRule` gets more, for the positive labels and a few numbers for each row.
    """
    fits = [("function", find, 20), ("DecisionRule", through_rule, 120)]
    with tempfile.TemporaryDirectory() as folder:
        _save_maps(folder, n_rows)
        for name, fit, per_row in fits:
            allowance = max(per_row * n_rows, 200_000_000)
            print(
                f"{n_rows * 500 / 1e9:.1f} GB mapped, {name}, heap limited to "
                f"{allowance / 1e6:.0f} MB more than after imports: "
                f"{in_new_process(_fit_mapped, folder, fit, allowance)}"
            )


def interruption():
    data = make_label_probabilities(1_000_000, 100, random_state=0)
    endless = partial(find, *data, search_for_best_alpha=False, alpha_tolerance=0)
    endless(max_iters=1)
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    due = time.perf_counter() + 1
    try:
        endless(max_iters=10_000)
    except KeyboardInterrupt:
        print(f"Ctrl-C stopped a fit after {1000 * (time.perf_counter() - due):.0f} ms")


@contextmanager
def two_workers():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, **options) as workers,
        Client(workers),
    ):
        yield


def lazy_data(n_chunks, chunk):
    make = dask.delayed(make_label_probabilities, nout=2)
    pairs = [make(chunk, 100, random_state=seed) for seed in range(n_chunks)]
    return [
        da.vstack([da.from_delayed(part, (chunk, 100), np.float32) for part in parts])
        for parts in zip(*pairs, strict=True)
    ]


def cluster(n_chunks=8, chunk=500_000):
    y_true, y_proba = lazy_data(n_chunks, chunk)
    gains = Gains(5, np.ones((1, 100)), np.zeros((1, 100)), np.float32)
    with two_workers():
        rows = open_rows(y_true, y_proba, None, n_jobs=None)
        seconds, counts = best_time(partial(rows.count, gains), 7)
    print(
        f"two workers, {n_chunks} chunks of {chunk:,} x 100: "
        f"{n_chunks * chunk / seconds / 1e6:.0f} million rows a second; a rule is "
        f"{len(pickle.dumps(gains))} bytes and a chunk's counts {counts.nbytes}"
    )


def rule_growth(n_rows=200_000):
    """Time three calibrated steps, on n_rows x 100 and on ten times the rows."""
    fit = partial(through_rule, max_iter=3, tol=0)

    def report(name, inputs):
        runs = [best_time(partial(fit, *data), 3) for data in inputs]
        (short, small), (long, large) = runs
        print(
            f"DecisionRule, {name}: 10x the rows take {long / short:.1f}x the time "
            f"({short:.2f} s and {long:.2f} s, {small.n_iter_} and {large.n_iter_} "
            "steps)"
        )
        return large

    with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
        maps = _save_maps(few, n_rows), _save_maps(many, 10 * n_rows)
        arrays = [list(map(np.array, pair)) for pair in maps]
        report("in memory", arrays)
        report("memory maps", maps)
    with two_workers():
        lazy = [dask.persist(*lazy_data(n, n_rows // 2)) for n in (2, 20)]
        rule = report("two workers", lazy)
        same = rule.to_dict() == fit(*dask.compute(*lazy[1])).to_dict()
    print(f"the cluster's rule is the one found in memory: {same}")


BENCHMARKS = [
    growth,
    rule_growth,
    large_csr,
    memory_map,
    interruption,
    cluster,
]

if __name__ == "__main__":
    print(describe_machine())
    for benchmark in BENCHMARKS:
        if benchmark.__name__ in sys.argv[1:] or not sys.argv[1:]:
            benchmark()
