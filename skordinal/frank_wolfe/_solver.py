"""The Frank-Wolfe loop."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skordinal.frank_wolfe._goal import Goal
from skordinal.frank_wolfe._master import Master
from skordinal.frank_wolfe._mixture import Mixture
from skordinal.frank_wolfe._oracle import Oracle
from skordinal.frank_wolfe._steps import Line, Search, brent

# A kink is a sharp peak: missing it by a little costs in proportion.
_KINK_PRECISION = 1e-9


@dataclass
class Solution:
    """A mixture, and the run that led to it. Utilities begin with the start's."""

    mixture: Mixture
    utilities: list[float]
    classifiers_utilities: list[float]
    alphas: list[float] = field(default_factory=list)

    @property
    def history(self) -> dict[str, Any]:
        return {
            "alphas": self.alphas,
            "utilities": self.utilities,
            "classifiers_utilities": self.classifiers_utilities,
        }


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
    unit: float = 1.0,
) -> Solution:
    """Climb from ``start``. Without a search, step i has the size 2 / (i + 1).

    Utilities are reported times ``unit``.
    """
    direction: Callable[[Mixture], Mixture] = partial(_best_response, oracle, goal)
    if search and (goal.margins or goal.objective.has_kinks(start.confusion)):
        direction = Master(oracle, goal, start, tol).best_mixture
        search, min_step = partial(brent, precision=_KINK_PRECISION), 0

    utility = goal(start.confusion)
    first = unit * goal.objective(start.confusion)
    run = Solution(start, [first], [first])
    with tqdm(total=max_iter, desc=goal.objective.name, disable=not verbose) as bar:
        for i in range(1, max_iter + 1):
            bar.set_postfix_str(f"utility={run.utilities[-1]:.5f}", refresh=False)
            target = direction(run.mixture)
            line = _line(goal, run.mixture, target)
            step = search(line) if search else 2 / (i + 1)
            leaving = step == 0 and _leaves_corner(goal, run.mixture, target, line)
            if leaving:
                step = 0.5
            if step == 0 or step < min_step:
                break

            run.mixture = run.mixture.towards(target, step)
            before, utility = utility, goal(run.mixture.confusion)
            run.alphas.append(step)
            run.utilities.append(unit * goal.objective(run.mixture.confusion))
            run.classifiers_utilities.append(unit * goal.objective(target.confusion))
            bar.update()
            if search and not leaving and utility - before < tol:
                break
        bar.total = bar.n
        bar.set_postfix_str(f"utility={run.utilities[-1]:.5f}", refresh=False)

    if utility < goal(start.confusion):
        return Solution(start, [first], [first])
    return run


def _best_response(oracle: Oracle, goal: Goal, mixture: Mixture) -> Mixture:
    _, gradient = goal.objective.tangent(mixture.confusion)
    if not gradient.any():
        warnings.warn(
            f"metric {goal.objective.name} is flat at the current counts, so its "
            "gradient cannot guide the search. Rounding and comparisons have no slope.",
            stacklevel=2,
        )
    return oracle.evaluate(oracle.best_rule(gradient))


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
