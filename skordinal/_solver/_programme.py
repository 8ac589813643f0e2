"""The linear programme that weighs stored rules against tangent planes."""

from typing import NamedTuple, Protocol

import numpy as np
from scipy.optimize import linprog

from skordinal._data import Floats
from skordinal._solver._goal import Goal
from skordinal._solver._mixture import Mixture, Rule
from skordinal._solver._oracle import Oracle
from skordinal.metrics import Confusion

OPTIONS = {"primal_feasibility_tolerance": 1e-9, "presolve": False}
# A smaller share of a mixture is rounding error.
LEAST_SHARE = 1e-12


class Cut(NamedTuple):
    """A tangent plane of function 0, the objective, or of function i, margin i - 1."""

    function: int
    offset: float
    gradient: Confusion

    def at(self, confusion: Confusion) -> float:
        return self.offset + float(np.vdot(self.gradient, confusion))


class Optimum(NamedTuple):
    """``slopes`` are the objective's gradient and the margins', priced by the duals."""

    mixture: Mixture
    value: float
    slopes: Confusion


class Programme(Protocol):
    """Maximises ``t[0] + penalty * sum(t[1:])``, with each t below its function."""

    # The functions that it models exactly, and needs no cuts of.
    exact: set[int]

    def solve(self, cuts: list[Cut]) -> Optimum | None: ...

    def offer(self, rule: Rule, optimum: Optimum, tol: float) -> bool:
        """Store a rule if it could improve on the last optimum; tell whether it did."""


class JointProgramme:
    """Gives each rule one share, for all the groups."""

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture) -> None:
        self.exact: set[int] = set()
        self._oracle, self._goal = oracle, goal
        self._rules = list(start.weights)
        self._confusions = [oracle.evaluate(rule).confusion for rule in self._rules]

    def solve(self, cuts: list[Cut]) -> Optimum | None:
        n_rules, n_margins = len(self._rules), len(self._goal.margins)
        confusions = np.array(self._confusions)
        functions, offsets, gradients = map(np.array, zip(*cuts, strict=True))
        heights = offsets[:, None] + (
            gradients.reshape(len(offsets), -1) @ confusions.reshape(n_rules, -1).T
        )
        result = linprog(
            -np.r_[np.zeros(n_rules), 1, np.full(n_margins, self._goal.penalty)],
            A_ub=np.hstack([-heights, np.eye(1 + n_margins)[functions]]),
            b_ub=np.zeros(len(offsets)),
            A_eq=[np.r_[np.ones(n_rules), np.zeros(1 + n_margins)]],
            b_eq=[1],
            bounds=[(0, None)] * n_rules + [(None, None)] + [(None, 0)] * n_margins,
            options=OPTIONS,
        )
        if not result.success:
            return None
        used = np.flatnonzero(result.x[:n_rules] > LEAST_SHARE)
        shares = result.x[used] / result.x[used].sum()
        mixture = Mixture(
            {self._rules[i]: share for i, share in zip(used, shares, strict=True)},
            np.tensordot(shares, confusions[used], axes=1),
        )
        return Optimum(mixture, -result.fun, priced(cuts, -result.ineqlin.marginals))

    def offer(self, rule: Rule, optimum: Optimum, tol: float) -> bool:
        confusion = self._oracle.evaluate(rule).confusion
        change = confusion - optimum.mixture.confusion
        if np.vdot(optimum.slopes.sum(axis=0), change) <= tol:
            return False
        self._rules.append(rule)
        self._confusions.append(confusion)
        return True


def priced(cuts: list[Cut], duals: Floats) -> Confusion:
    slopes = np.zeros((2, *cuts[0].gradient.shape))
    for cut, dual in zip(cuts, duals, strict=True):
        slopes[min(cut.function, 1)] += dual * cut.gradient
    return slopes
