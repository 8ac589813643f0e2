"""The Frank-Wolfe loop."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, Self, TypedDict

import numpy as np
from tqdm.auto import tqdm

from skordinal._data import warn
from skordinal._solver._goal import Goal
from skordinal._solver._master import Master
from skordinal._solver._mixture import Mixture
from skordinal._solver._oracle import Oracle
from skordinal._solver._steps import Line, Search, brent

# A kink is a sharp peak: missing it by a little costs in proportion.
_KINK_PRECISION = 1e-9
# The share of its last value at which an emptied count is differentiated.
_TRACE = 0.01


# Why a search ended.
Stop = Literal["converged", "max_iter", "swept"]


class History(TypedDict):
    """Each step's size, and the utilities, which begin with the start's."""

    alphas: list[float]
    utilities: list[float]
    classifiers_utilities: list[float]


@dataclass
class Solution:
    """A mixture, and the run that led to it."""

    mixture: Mixture
    history: History
    stop: Stop = "converged"

    @classmethod
    def at(cls, goal: Goal, start: Mixture) -> Self:
        first = goal.metric(start.confusion)
        history = History(alphas=[], utilities=[first], classifiers_utilities=[first])
        return cls(start, history)

    @classmethod
    def of_one_step(cls, goal: Goal, start: Mixture, swept: Mixture) -> Self:
        run = cls.at(goal, start)
        if swept is not start:
            run.step(goal, swept, 1.0)
        run.stop = "swept"
        return run

    def step(self, goal: Goal, target: Mixture, size: float) -> None:
        self.mixture = self.mixture.towards(target, size)
        self.history["alphas"].append(size)
        self.history["utilities"].append(goal.metric(self.mixture.confusion))
        self.history["classifiers_utilities"].append(goal.metric(target.confusion))


def solve(
    oracle: Oracle,
    goal: Goal,
    start: Mixture,
    *,
    search: Search | None,
    min_step: float,
    max_iter: int,
    tol: float,
    verbose: bool = False,
) -> Solution:
    """Climb from ``start``. Without a search, step i has the size 2 / (i + 1)."""
    direction: Callable[[Mixture], Mixture] = _Response(oracle, goal, start).to
    if search and (goal.margins or goal.objective.has_kinks(start.confusion)):
        direction = Master(oracle, goal, start, tol).best_mixture
        search, min_step = partial(brent, precision=_KINK_PRECISION), 0

    utility = goal(start.confusion)
    run = Solution.at(goal, start)
    utilities = run.history["utilities"]
    with tqdm(total=max_iter, desc=goal.objective.name, disable=not verbose) as bar:
        for i in range(1, max_iter + 1):
            bar.set_postfix_str(f"utility={utilities[-1]:.5f}", refresh=False)
            target = direction(run.mixture)
            line = _line(goal, run.mixture, target)
            step = search(line) if search else 2 / (i + 1)
            leaving = step == 0 and _leaves_corner(goal, run.mixture, target, line)
            if leaving:
                step = 0.5
            if step == 0 or step < min_step:
                break

            run.step(goal, target, step)
            before, utility = utility, goal(run.mixture.confusion)
            bar.update()
            if search and not leaving and utility - before < tol:
                break
        else:
            run.stop = "max_iter"
        bar.total = bar.n
        bar.set_postfix_str(f"utility={utilities[-1]:.5f}", refresh=False)

    if utility < goal(start.confusion):
        return Solution.at(goal, start)
    return run


class _Response:
    """Finds the best rule for the gradient at each mixture of a run.

    A full step can leave a rare label no hit. Its false positives then look free, and
    the next rule floods it. So a count that was emptied keeps a trace in the gradient.
    """

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture) -> None:
        self._oracle, self._objective = oracle, goal.objective
        self._point = start.confusion

    def to(self, mixture: Mixture) -> Mixture:
        confusion = mixture.confusion
        self._point = np.where(confusion == 0, _TRACE * self._point, confusion)
        _, gradient = self._objective.tangent(self._point)
        if not gradient.any():
            warn(
                f"metric {self._objective.name} is flat at the current counts, so its "
                "gradient cannot guide the search. Rounding and comparisons have no "
                "slope."
            )
        return self._oracle.evaluate(self._oracle.best_rule(gradient))


def _line(goal: Goal, mixture: Mixture, target: Mixture) -> Line:
    origin, change = mixture.confusion, target.confusion - mixture.confusion
    return lambda step: goal(origin + step * change)


def _leaves_corner(goal: Goal, mixture: Mixture, target: Mixture, line: Line) -> bool:
    """Tell a level step that fills an empty count, and is uphill once all are filled.

    G-mean is 0 until every class has a hit, which can take more than one rule.
    """
    fills = np.any((mixture.confusion == 0) & (target.confusion > 0))
    if not fills or line(0.5) != line(0):
        return False
    _, gradient = goal.objective.tangent(mixture.confusion)
    slope = gradient * (target.confusion - mixture.confusion)
    return bool(slope.sum() > 1e-6 * np.abs(slope).sum())
