"""The time of fits under fairness constraints: ``python -m benchmarks.promises.speed``.

Each figure is a ratio between two fits that take turns in the same run.
"""

import warnings
from contextlib import suppress
from functools import partial

import numpy as np

from benchmarks.promises.hard_cases import classes
from benchmarks.timing import describe_machine, time_ratio
from skordinal import DecisionRule
from skordinal.constraints import DemographicParity, EqualizedOdds

REPEATS = 3


def fit(constraint, n_rows, n_classes, n_groups):
    """Tune macro F1 on generated rows, in sensitive groups of equal size."""
    population = classes(n_classes)
    points, y = population.draw(n_rows, 0)
    proba = population.outputs[points]
    # Each group ranks higher than the last, but for noise, so there is a gap to close.
    noise = np.random.default_rng(0).normal(size=n_rows)
    ranks = np.argsort(np.argsort(proba @ np.arange(n_classes) + 2 * noise))
    groups = ranks[:, None] * n_groups // n_rows
    # By default, a tolerance that groups of this size cannot measure is refused.
    rule = DecisionRule("f1_macro", constraints=constraint, shrinkage=0)
    rule.fit(proba, y, sensitive_features=groups)


def refuse(*args):
    with suppress(ValueError):
        fit(*args)
        raise AssertionError("The promise was expected to be refused.")


def main():
    warnings.simplefilter("ignore")
    print(describe_machine())
    odds = partial(EqualizedOdds, 0, tolerance=0.1)
    ratio = time_ratio(
        partial(refuse, odds(confidence_level=0.95), 150, 6, 3),
        partial(fit, odds(), 150, 6, 3),
        REPEATS,
    )
    print(f"A refusal takes {ratio:.1f} times as long as a fit without a confidence.")
    for kind in DemographicParity, EqualizedOdds:
        for n_classes in 2, 4:
            tune = partial(fit, kind(0, tolerance=0.05), 10000, n_classes)
            ratio = time_ratio(partial(tune, 30), partial(tune, 3), REPEATS)
            print(
                f"{kind.__name__}, {n_classes} classes: 30 groups take {ratio:.1f} "
                "times as long as 3."
            )


if __name__ == "__main__":
    main()
