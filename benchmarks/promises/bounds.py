"""Five bounds at a confidence of 0.95, beside the same bounds without one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from benchmarks.promises import peers
from benchmarks.promises.populations import binary, graded
from skordinal import DecisionRule, FrankWolfeMetricClassifier
from skordinal.constraints import Constraint, DemographicParity

LEVEL = 0.95
BASE = LinearDiscriminantAnalysis(solver="lsqr")
REFUSED = {"answered": False, "held": True, "objective": 0.0}


def recall(C, label=1):
    return C[label, label] / C[label].sum()


def precision(C):
    return C[1, 1] / max(C[:, 1].sum(), 1e-300)


def f1(C, label=1):
    return 2 * C[label, label] / (C[label].sum() + C[:, label].sum())


def quadratic_kappa(C):
    penalties = np.subtract.outer(*[np.arange(len(C))] * 2) ** 2
    return 1 - np.vdot(penalties, C) / (C.sum(axis=1) @ penalties @ C.sum(axis=0))


@dataclass(frozen=True)
class Task:
    """``holds`` takes the true confusion and the policy on the population."""

    population: Callable
    objective: Callable
    constraints: list
    holds: Callable
    # For a bound that one threshold can keep: its name in MAPIE, and its limit.
    risk: tuple = ()


TASKS = {
    "recall floor": Task(
        binary,
        precision,
        [Constraint("recall", at_least=0.9)],
        lambda C, _: recall(C) >= 0.9,
        ("recall", 0.9),
    ),
    "precision floor": Task(
        binary,
        recall,
        [Constraint("precision", at_least=0.7)],
        lambda C, _: precision(C) >= 0.7,
        ("precision", 0.7),
    ),
    "selection cap": Task(
        binary,
        recall,
        [Constraint("selection_rate", label=1, at_most=0.05)],
        lambda C, _: C[:, 1].sum() <= 0.05,
        ("predicted_positive_fraction", 0.05),
    ),
    "two floors": Task(
        graded,
        quadratic_kappa,
        [Constraint("recall", label=label, at_least=0.7) for label in (0, 4)],
        lambda C, _: min(recall(C, 0), recall(C, 4)) >= 0.7,
    ),
    "parity": Task(
        binary,
        f1,
        [DemographicParity(-1, tolerance=0.1)],
        lambda _, policy: binary().parity_gap(policy) <= 0.1,
    ),
}


@cache
def frozen_outputs(make_population):
    """Return, for every point, the outputs of a model fitted on 2,000 other rows."""
    population = make_population()
    points, y = population.draw(2000, 0)
    return clone(BASE).fit(population.X[points], y).predict_proba(population.X)


def is_refusal(error):
    return any(cue in str(error) for cue in ("confidence", "No feasible", "on average"))


def _policy(task, base, points, y, level, seed):
    """Tune on the drawn rows; return the policy on the population, None if refused."""
    X = task.population().X
    params = {
        "metric": task.objective.__name__,
        "constraints": [
            clone(each).set_params(confidence_level=level) for each in task.constraints
        ],
        "random_state": seed,
    }
    if base == "frozen":
        model, inputs = DecisionRule(**params), frozen_outputs(task.population)
    else:
        model, inputs = FrankWolfeMetricClassifier(BASE, **params), X

    def groups(rows):
        is_read = base == "frozen" and hasattr(task.constraints[0], "feature")
        return {"sensitive_features": X[rows]} if is_read else {}

    try:
        model.fit(inputs[points], y, **groups(points))
    except ValueError as error:
        if not is_refusal(error):
            raise
        return None
    return model.predict_policy(inputs, **groups(slice(None)))


def trial(name, base, n_rows, n_compared, seed):
    """Return, for each method, whether it answered, held its bound, and its objective.

    The other methods run on the first ``n_compared`` seeds. A refusal's objective is 0.
    """
    task = TASKS[name]
    population = task.population()
    points, y = population.draw(n_rows, seed)
    policies = {"skordinal": _policy(task, base, points, y, LEVEL, seed)}
    if seed < n_compared:
        policies["no confidence"] = _policy(task, base, points, y, None, seed)
    if task.risk and base == "frozen":
        scores = frozen_outputs(task.population)[:, 1]
        methods = peers.ALL if seed < n_compared else {}
        for method, flag in methods.items():
            flagged = flag(scores[points], y, *task.risk, LEVEL, scores)
            policies[method] = None if flagged is None else np.c_[1 - flagged, flagged]

    def judged(policy):
        if policy is None:
            return REFUSED
        C = population.confusion(policy)
        held, objective = bool(task.holds(C, policy)), float(task.objective(C))
        return {"answered": True, "held": held, "objective": objective}

    return {method: judged(policy) for method, policy in policies.items()}
