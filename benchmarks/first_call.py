"""The first call of a process with an empty cache, for ``benchmarks.speed first``.

This file is also the script that each new process runs, so it uses only what release
0.2.0 has.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy.special import expit, softmax

from skordinal import DecisionRule
from skordinal.constraints import Constraint

N_ROWS = 10_000
CAP = Constraint("selection_rate", label=1, at_most=0.10005)
# The number of classes or tags, and the rule's parameters.
CASES = {
    "two classes": (2, {"metric": "f1"}),
    "two classes under a cap": (2, {"metric": "f1", "constraints": CAP}),
    "one score": (5, {"metric": "quadratic_kappa", "response": "score"}),
    "five classes": (5, {"metric": "f1_macro"}),
    "tags": (20, {"metric": "f1_macro"}),
}
LOADED = "five classes"


def make_data(case):
    n_labels, _ = CASES[case]
    rng = np.random.default_rng(0)
    logits = 1.5 * rng.normal(size=(N_ROWS, n_labels)) - np.linspace(0, 2, n_labels)
    if case == "tags":
        return expit(logits), rng.random(logits.shape) < expit(logits)
    proba = softmax(logits, axis=1)
    y = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return proba @ np.arange(n_labels) if case == "one score" else proba, y


def time_here(action, case, document):
    """Fit and predict, or load and decide a row. Print the clock and processor time."""
    X, y = make_data(case)
    began = np.array([time.perf_counter(), time.process_time()])
    if action == "fit":
        rule = DecisionRule(random_state=0, **CASES[case][1]).fit(X, y)
        rule.predict(X)
    else:
        rule = DecisionRule.from_dict(json.loads(Path(document).read_text()))
        rule.predict(X[:1])
    print(*np.array([time.perf_counter(), time.process_time()]) - began)
    Path(document).write_text(json.dumps(rule.to_dict()))


def time_in_new_process(checkout, *arguments):
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache, "PYTHONPATH": str(checkout)}
        env.pop("SKORDINAL_COMPILE_AFTER", None)
        # With -P, the checkout is the only place that the package can come from.
        command = [sys.executable, "-P", "-B", __file__, *arguments]
        printed = subprocess.check_output(command, env=env, text=True)
    return np.array(printed.split(), dtype=float)


def first_calls(release):
    """Time each case here and, if a checkout is given, in an earlier release."""
    print(f"{N_ROWS:,} rows; seconds by the clock (and of the processor)")
    checkouts = {"now": Path(__file__).parents[1]}
    if release is not None:
        checkouts["release"] = Path(release).resolve()
    steps = [("fit", case) for case in CASES]
    steps.insert(steps.index(("fit", LOADED)) + 1, ("load", LOADED))
    with tempfile.TemporaryDirectory() as folder:
        for action, case in steps:
            times = {
                name: time_in_new_process(checkout, action, case, Path(folder, name))
                for name, checkout in checkouts.items()
            }
            parts = [f"{name} {t[0]:.3f} ({t[1]:.3f})" for name, t in times.items()]
            if release is not None:
                ratios = times["release"] / times["now"]
                parts.append(f"{ratios[0]:.1f}x ({ratios[1]:.1f}x)")
            print(f"  {action}, {case}: {', '.join(parts)}", flush=True)


if __name__ == "__main__":
    time_here(*sys.argv[1:])
