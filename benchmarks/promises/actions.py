"""Rules with a capped action, against the linear programme over all policies."""

import numpy as np
from scipy.optimize import linprog

from skordinal import DecisionRule
from skordinal.constraints import Constraint
from skordinal.metrics import cost

N_POINTS = 24


def trial(seed):
    """Return by how much the rule's cost is above the least, and its cap is broken."""
    rng = np.random.default_rng(seed)
    n_classes, cap = 2 + seed % 3, rng.uniform(0.05, 0.4)
    proba = rng.dirichlet(np.ones(n_classes), N_POINTS)
    errors = rng.uniform(0.5, 1.5, (n_classes, n_classes)) * (1 - np.eye(n_classes))
    matrix = np.column_stack([errors, rng.uniform(0.05, 0.3, n_classes)])
    costs = proba @ matrix / N_POINTS
    least = linprog(
        costs.ravel(),
        [np.tile(np.eye(n_classes + 1)[-1], N_POINTS) / N_POINTS],
        [cap],
        np.kron(np.eye(N_POINTS), np.ones(n_classes + 1)),
        np.ones(N_POINTS),
    ).fun
    rule = DecisionRule(
        cost(matrix, actions=["refer"]),
        constraints=Constraint("selection_rate", label="refer", at_most=cap),
        calibration=None,
        shrinkage=0,
        randomize=True,
    )
    y = np.tile(np.arange(n_classes), N_POINTS)
    rule.fit(np.repeat(proba, n_classes, axis=0), y, proba.ravel())
    policy = rule.predict_policy(proba)
    excess, violation = np.vdot(costs, policy) - least, policy[:, -1].mean() - cap
    return {"skordinal": {"excess": excess, "violation": max(violation, 0)}}
