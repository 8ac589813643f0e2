"""Time calibrating and solving: ``python -m benchmarks.quality.speed DATA_FOLDER``.

skordinal's whole ``fit`` and xCOLUMNs' solve get the same cached probabilities: the
logistic base's, on each set's first split. Both use one thread.
"""

import argparse
import timeit
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.quality import bases, peers, tasks


def seconds(solve, split, task):
    """Return the best of four runs, the first of which may compile."""
    return min(timeit.repeat(partial(solve, split, task), number=1, repeat=4))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    folder = parser.parse_args().folder

    for title in "multiclass", "gmean", "multilabel", "multilabel@3":
        task, times = tasks.TASKS[title], []
        print(f"\n== {title}: milliseconds for skordinal and for xCOLUMNs")
        for name in task.suite:
            split = bases.outputs(folder, name, "logistic")[0]
            solvers = tasks.fit, peers.solve_with_xcolumns
            times.append([1000 * seconds(solve, split, task) for solve in solvers])
            print(f"{name:14}{times[-1][0]:8.0f}{times[-1][1]:8.0f}")
        ours, theirs = np.transpose(times)
        print(f"{'total':14}{ours.sum():8.0f}{theirs.sum():8.0f}")
        print(f"slower on {np.sum(ours > theirs)} of {len(times)} sets")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
