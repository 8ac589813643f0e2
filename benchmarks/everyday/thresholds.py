"""Against a tuned threshold: ``python -m benchmarks.everyday.thresholds DATA_FOLDER``.

It runs on the binary tables. Times are the processor's, so use one thread.
"""

import argparse
import time
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
from sklearn.model_selection import StratifiedKFold, TunedThresholdClassifierCV

from benchmarks.everyday import cases
from benchmarks.everyday.measure import compare, default_call, describe_mean


def tuned_threshold(case, base, cv):
    model = TunedThresholdClassifierCV(base, scoring=case.metric, cv=cv)
    return model.fit(case.X[case.train], case.y[case.train])


METHODS = {
    "skordinal": default_call,
    "default folds": partial(tuned_threshold, cv=None),
    "shuffled folds": partial(
        tuned_threshold, cv=StratifiedKFold(5, shuffle=True, random_state=0)
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    binary = [case for case in cases.load(args.folder) if case.metric == "f1"]
    for method in METHODS.values():
        # The first call loads compiled code.
        method(binary[0], cases.BASES["logistic"])

    results = defaultdict(list)
    for case in binary:
        X = case.X[case.test]
        for base in cases.BASES.values():
            for name, method in METHODS.items():
                began = time.process_time()
                model = method(case, base)
                seconds = time.process_time() - began
                untuned = model.estimator_.predict(X)
                gain, is_harmed = compare(case, model.predict(X), untuned)
                results[name].append((gain, is_harmed, seconds))

    ours, _, _ = np.transpose(results["skordinal"])
    for name, rows in results.items():
        gains, harms, seconds = np.transpose(rows)
        print(
            f"{name}: gain {describe_mean(gains)}, harmed in {harms.sum():.0f} of "
            f"{len(gains)}, worst {gains.min():+.3f}, {1000 * seconds.mean():.0f} ms a "
            f"fit. skordinal less this: {describe_mean(ours - gains)}, ahead in "
            f"{np.sum(ours > gains)} and behind in {np.sum(ours < gains)}"
        )


if __name__ == "__main__":
    main()
