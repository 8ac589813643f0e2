"""Fit the wrapped default booster on some splits, with whichever skordinal is imported.

python wrapped_fit.py SPLITS_FILE RESULTS_FILE

`benchmarks.models.release` runs this file with a checkout first on the path, so it
imports nothing from the other benchmarks.
"""

import sys
import time
import warnings

import joblib

from skordinal import FrankWolfeMetricClassifier, OrdinalBoostingClassifier


def fit_and_decide(split):
    booster = OrdinalBoostingClassifier(random_state=0)
    model = FrankWolfeMetricClassifier(
        booster, metric="quadratic_kappa", random_state=0
    )
    began = time.process_time()
    model.fit(split.X_train, split.y_train)
    seconds = time.process_time() - began
    return {
        "decisions": model.predict(split.X_test),
        "proba": model.estimator_.predict_proba(split.X_test),
        "rounds": model.estimator_.estimator_.n_iter_,
        "seconds": seconds,
    }


def main():
    splits_file, results_file = sys.argv[1:]
    splits = joblib.load(splits_file)
    # Wine has classes with fewer rows than there are folds.
    warnings.filterwarnings("ignore", "Classes .* fewer rows")
    # The first fit of a process loads compiled code, which is no part of a fit's time.
    warm_up = FrankWolfeMetricClassifier(
        OrdinalBoostingClassifier(cv=2), metric="quadratic_kappa", cv=2
    )
    warm_up.fit([[0.0]] * 12, [0, 1, 2] * 4)
    joblib.dump([fit_and_decide(split) for split in splits], results_file)


if __name__ == "__main__":
    main()
