"""Compare the wrapped default booster with that of an earlier release.

python -m benchmarks.models.release DATA_FOLDER CHECKOUT [--time]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import joblib
import numpy as np

from benchmarks import suites
from benchmarks.models.data import splits
from benchmarks.models.scores import rps_replicates
from benchmarks.quality.bases import cached
from benchmarks.quality.scores import replicates

OUR_CHECKOUT = Path(__file__).parents[2]


def run(checkout, parts):
    """Return each split's results, from a process that imports that checkout."""
    script = Path(__file__).with_name("wrapped_fit.py")
    env = os.environ | {"PYTHONPATH": str(checkout), "OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("splits", "results")]
        joblib.dump(parts, files[0])
        subprocess.run([sys.executable, "-P", script, *files], env=env, check=True)
        return joblib.load(files[1])


def scores(folder, name, checkout, key):
    """Return kappa and the ranked probability score, each with its replicates."""
    parts = splits(folder, name)
    results = cached(f"models/{name}-{key}", partial(run, checkout, parts))
    decisions = [result["decisions"] for result in results]
    return [
        replicates(name, parts, decisions, "quadratic_kappa"),
        rps_replicates(name, parts, [result["proba"] for result in results]),
    ]


def print_scores(folder, checkout):
    ours, theirs = (
        np.array([scores(folder, name, path, key) for name in suites.ORDINAL])
        for path, key in ((OUR_CHECKOUT, "wrapped"), (checkout, "release"))
    )
    print("set; kappa now and in the release; RPS now and in the release")
    table = np.stack([ours[:, :, 0], theirs[:, :, 0]], axis=2).reshape(-1, 4)
    for name, row in [
        *zip(suites.ORDINAL, table, strict=True),
        ("mean", table.mean(0)),
    ]:
        print(f"{name:12}", *(f"{value:.4f}" for value in row))
    for column, (title, sign) in enumerate([("kappa", 1), ("RPS", -1)]):
        gaps = ours[:, column] - theirs[:, column]
        mean = gaps.mean(axis=0)
        print(
            f"{title} differs by {mean[0]:+.5f}, standard error {mean[1:].std():.5f}; "
            f"better on {(sign * gaps[:, 0] > 0).sum()} of {len(gaps)} sets"
        )


def print_times(folder, checkout):
    parts = [splits(folder, name)[0] for name in suites.ORDINAL]
    ours, theirs = (
        [result["seconds"] for result in run(path, parts)]
        for path in (OUR_CHECKOUT, checkout)
    )
    print("set; seconds now and in the release; their ratio")
    rows = zip(suites.ORDINAL, ours, theirs, strict=True)
    for name, now, before in [*rows, ("total", sum(ours), sum(theirs))]:
        print(f"{name:12} {now:6.2f} {before:6.2f} {now / before:5.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--time", action="store_true")
    args = parser.parse_args()
    report = print_times if args.time else print_scores
    report(args.folder, args.checkout.resolve())


if __name__ == "__main__":
    main()
