"""Bounds at a confidence of 0.95, where many rows get the same output from a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from benchmarks.promises.bounds import BASE, LEVEL, REFUSED, f1, is_refusal, recall
from benchmarks.promises.populations import Population, binary, graded, two_columns
from skordinal import FrankWolfeMetricClassifier
from skordinal.constraints import Constraint
from skordinal.metrics import cost

# Nearest neighbours are slow to ask about every point, so the populations are smaller.
N_POINTS = 2**13
BOOSTER = LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1)


@cache
def first_points(make_population):
    population = make_population()
    return Population(population.X[:N_POINTS], population.proba[:N_POINTS])


@cache
def categories():
    """Four yes-or-no features, whose 16 combinations hold 1% to 17% of the rows."""
    X = np.random.default_rng(7).random((N_POINTS, 4)) < [0.5, 0.4, 0.3, 0.2]
    logit = X @ [1.2, 0.9, -0.8, 1.5] - 2.3
    return Population(X.astype(float), two_columns(expit(logit)))


@cache
def levels():
    """One feature with 30 equally frequent levels, whose risks are 3% to 60%."""
    risks = expit(np.linspace(-3.5, 0.4, 30))
    return Population(np.eye(30), two_columns(risks))


@dataclass(frozen=True)
class Case:
    """Each drawn row is in the training table ``n_copies`` times."""

    population: Callable
    base: object
    n_copies: int = 1
    cv: int = 5
    n_rows: int = 1000


def two_classes():
    return first_points(binary)


def five_classes():
    return first_points(graded)


def tree(depth):
    return DecisionTreeClassifier(max_depth=depth, random_state=0)


CASES = {
    "tree of depth 2": Case(two_classes, tree(2)),
    "tree of depth 4": Case(two_classes, tree(4)),
    "tree of depth 4, two folds": Case(two_classes, tree(4), cv=2),
    "tree of depth 4, five classes": Case(five_classes, tree(4)),
    "tree of depth 8": Case(two_classes, tree(8)),
    "LightGBM": Case(two_classes, BOOSTER),
    "5 neighbours": Case(two_classes, KNeighborsClassifier(5)),
    "categories, linear model": Case(categories, BASE),
    "categories, tree": Case(categories, tree(3)),
    "30 levels, tree": Case(levels, tree(None), n_rows=3000),
    "three copies, tree": Case(binary, tree(8), n_copies=3),
}
# All are on the last class.
BOUNDS = {
    "cap": ("selection_rate", {"at_most": 0.15}),
    "floor": ("recall", {"at_least": 0.8}),
    "low floor": ("recall", {"at_least": 0.3}),
}


def dear_alarms(n_classes):
    """Return costs under which the last class is given as seldom as a bound allows."""
    costs = 1 - np.eye(n_classes)
    costs[:, -1] *= 20
    return cost(costs)


def trial(name, kind, seed):
    """Return whether a fit answered and held its bound, and its true macro-F1."""
    case = CASES[name]
    population = case.population()
    points, y = population.draw(case.n_rows, seed)
    label = population.proba.shape[1] - 1
    rate, limit = BOUNDS[kind]
    bound = Constraint(rate, label=label, confidence_level=LEVEL, **limit)
    model = FrankWolfeMetricClassifier(
        clone(case.base),
        # Macro-F1 would keep a low floor unasked, whereas these costs push against it.
        metric=dear_alarms(label + 1) if kind == "low floor" else "f1_macro",
        constraints=bound,
        cv=case.cv,
        random_state=seed,
    )
    try:
        model.fit(population.X[points.repeat(case.n_copies)], y.repeat(case.n_copies))
    except ValueError as error:
        if not is_refusal(error):
            raise
        return {"skordinal": REFUSED}
    C = population.confusion(model.predict_policy(population.X))
    if kind == "cap":
        held = C[:, label].sum() <= bound.at_most
    else:
        held = recall(C, label) >= bound.at_least
    macro_f1 = np.mean([f1(C, j) for j in range(len(C))])
    return {"skordinal": {"answered": True, "held": bool(held), "objective": macro_f1}}
