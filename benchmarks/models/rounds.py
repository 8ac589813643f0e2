"""Measure whether rounds that are chosen on the held-out rows flatter a promise.

python -m benchmarks.models.rounds [--samples N]

Each sample is fitted twice: with rounds that its own folds choose, and with the rounds
that the previous sample chose, which owe nothing to its rows.
"""

import argparse
from functools import partial

import numpy as np
from sklearn.base import clone

from benchmarks.promises.populations import binary
from benchmarks.quality.bases import cached
from skordinal import FrankWolfeMetricClassifier, OrdinalBoostingClassifier
from skordinal.constraints import Constraint

# Few rows, since one choice among the rounds can follow their noise the most.
N_ROWS = 400
N_POINTS = 8192
# The metric that has a floor, that floor, and the metric that is tuned under it.
PROMISES = [("recall", 0.8, "precision"), ("precision", 0.55, "recall")]


def rates(base, seed):
    """Fit on one sample, and return its booster and each promise's two rates.

    These are the rate on the held-out rows and in the population, or NaN if the promise
    is refused.
    """
    population = binary()
    X = population.X[:N_POINTS]
    positive = population.proba[:N_POINTS, 1]
    rng = np.random.default_rng(seed)
    points = rng.integers(N_POINTS, size=N_ROWS)
    y = (rng.random(N_ROWS) < positive[points]).astype(int)
    model = FrankWolfeMetricClassifier(
        base,
        constraints=Constraint("recall", at_least=0.5),
        store_outputs=True,
        random_state=seed,
    ).fit(X[points], y)
    results = []
    for name, floor, metric in PROMISES:
        promise = Constraint(name, at_least=floor, confidence_level=0.95)
        try:
            promised = model.retune(metric=metric, constraints=promise)
        except ValueError:
            results.append([np.nan, np.nan])
            continue
        flagged = promised.predict_policy(X)[:, 1]
        total = positive.sum() if name == "recall" else flagged.sum()
        held_out = promised.constraint_results_[0]["value"]
        results.append([held_out, flagged @ positive / total])
    return model.estimator_.estimator_, results


def chosen_here(seed):
    return cached(
        f"models/rounds/shared-{seed}",
        partial(rates, OrdinalBoostingClassifier(random_state=seed), seed),
    )


def chosen_elsewhere(seed):
    booster, _ = chosen_here(seed - 1)
    fixed = OrdinalBoostingClassifier(clone(booster), random_state=seed)
    return cached(f"models/rounds/fixed-{seed}", partial(rates, fixed, seed))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=100)
    seeds = range(1, parser.parse_args().samples + 1)
    arms = {
        "own folds": np.array([chosen_here(seed)[1] for seed in seeds]),
        "another sample": np.array([chosen_elsewhere(seed)[1] for seed in seeds]),
    }
    for i, (name, floor, _) in enumerate(PROMISES):
        print(f"{name} of at least {floor}")
        overstated = []
        for title, results in arms.items():
            held_out, true = results[:, i].T
            overstated.append(held_out - true)
            print(
                f"  rounds from {title:15} made {np.isfinite(true).sum()}, "
                f"kept {(true >= floor).sum()}, "
                f"held-out less true rate {np.nanmean(overstated[-1]):+.4f}"
            )
        gaps = overstated[0] - overstated[1]
        gaps = gaps[np.isfinite(gaps)]
        error = gaps.std(ddof=1) / np.sqrt(len(gaps))
        print(f"  paired difference {gaps.mean():+.4f}, standard error {error:.4f}")


if __name__ == "__main__":
    main()
