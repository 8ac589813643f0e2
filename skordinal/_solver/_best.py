"""From a problem and an oracle to the best feasible mixture, or single rule."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skordinal._data import ConvergenceWarning, warn
from skordinal._solver._cuts import CutOracle
from skordinal._solver._goal import Goal
from skordinal._solver._loop import Solution, solve
from skordinal._solver._mixture import Mixture
from skordinal._solver._oracle import Oracle
from skordinal._solver._problem import Problem
from skordinal._solver._single import best_single_rule
from skordinal._solver._steps import brent
from skordinal._solver._sweep import best_cuts
from skordinal.constraints import Bound, InfeasibleError
from skordinal.metrics import Confusion

_STEP_PRECISION = 1e-4
# What a unit of violation costs, in units of the objective.
_PENALTY = 1e4
# The steps of a bisection on a margin's price.
_PRICES = 12


@dataclass(frozen=True)
class Effort:
    """How long to search, and whether the result may be a mixture.

    A mixture of cuts must beat the best single one by the sampling noise of ``n_rows``
    rows, which are infinite if the counts are to be taken as exact.
    """

    randomize: bool
    max_iter: int
    tol: float
    verbose: bool = False
    n_rows: float = np.inf

    @property
    def is_exact(self) -> bool:
        return self.n_rows == np.inf


def best_mixture(problem: Problem, oracle: Oracle, effort: Effort) -> Solution:
    """Run the solver, and refuse a result that breaks a constraint."""
    search = _Search(problem, oracle, effort)
    if isinstance(oracle, CutOracle) and effort.max_iter:
        return search.among_cuts(oracle)
    solution = search.mixture()
    search.require_mixture(solution)
    if not effort.randomize:
        single = best_single_rule(oracle, search.goal, solution.mixture, search.start)
        search.require_feasible(single, "set randomize=True")
        solution.mixture = single
    return solution


class _Search:
    def __init__(self, problem: Problem, oracle: Oracle, effort: Effort) -> None:
        self._problem, self._oracle, self._effort = problem, oracle, effort
        self.start, layers = oracle.evaluate(oracle.untuned()), oracle.layers
        # The penalty and the tolerances suit values near 1, and a cost has any unit.
        unit = problem.objective.unit(len(problem.target))
        objective = problem.objective.of(layers.objective).scaled(1 / unit)
        margins = [bound.margin.of(layers.groups) for bound in problem.bounds]
        penalty = _PENALTY * max(1, abs(objective(self.start.confusion)))
        gaps = {i: bound for i, bound in enumerate(problem.bounds) if bound.gap}
        self.goal = Goal(objective, margins, penalty, unit, gaps)

    def mixture(self) -> Solution:
        """Return the best mixture found, feasible or not."""
        goal, effort = self.goal, self._effort
        climb = partial(
            solve,
            self._oracle,
            search=partial(brent, precision=_STEP_PRECISION),
            min_step=_STEP_PRECISION,
            max_iter=effort.max_iter,
            tol=effort.tol / max(goal.unit, 1),
            verbose=effort.verbose,
        )
        solution = climb(goal, self.start)
        # Observed counts are rough, so the search can stall just short of a bound that
        # is met by the best rule for the objective, or for that bound, alone.
        broken = [m for m in goal.margins if m(solution.mixture.confusion) < 0]
        for detour in [replace(goal, penalty=0), *map(Goal, broken[:1])]:
            if self._is_feasible(solution.mixture):
                break
            again = climb(goal, climb(detour, self.start).mixture)
            solution = max(solution, again, key=lambda run: self._merit(run.mixture))
        return solution

    def among_cuts(self, oracle: CutOracle) -> Solution:
        """Return the best single list of cuts, unless a mixture is clearly better."""
        if len(self._problem.target) <= 2 and oracle.layers.n_groups == 1:
            single = best_cuts(oracle, self.goal, self.start)
            swept = Solution.of_one_step(self.goal, self.start, single)
            if not self._effort.randomize:
                self.require_feasible(single, "set randomize=True")
                return swept
            if self._is_unbeatable(single):
                return swept
            solution = self.mixture()
        else:
            solution = self.mixture()
            centre = oracle.evaluate(oracle.blend(solution.mixture.weights))
            rules = map(oracle.evaluate, solution.mixture.weights)
            single = best_cuts(oracle, self.goal, max(centre, *rules, key=self._merit))
            swept = replace(solution, mixture=single)
        if self._is_feasible(single) and not self._is_worth(solution.mixture, single):
            return swept
        self.require_mixture(solution)
        if not self._effort.randomize:
            self.require_feasible(single, "set randomize=True")
        return solution

    def require_mixture(self, solution: Solution) -> None:
        """Raise if it is infeasible, and warn if it could have been better."""
        ran_out = solution.stop == "max_iter"
        cure = "raise max_iter" if ran_out else "use a better model"
        self.require_feasible(solution.mixture, cure)
        if ran_out and self._problem.bounds:
            warn(
                "The constraints hold, but the solver stopped at "
                f"max_iter={self._effort.max_iter}. Raise it for a better score.",
                ConvergenceWarning,
            )

    def require_feasible(self, mixture: Mixture, cure: str) -> None:
        if not self._is_feasible(mixture):
            lines = "".join(
                f"\n  {bound}: "
                f"reached {value:.6g}{'' if bound.holds(value) else ' (violated)'}"
                for bound, value in self._reached(mixture)
            )
            raise InfeasibleError(
                "No feasible rule was found for the constraints. Loosen them or "
                f"{cure}. The nearest rule gave:{lines}"
            )

    def _is_worth(self, mixture: Mixture, single: Mixture) -> bool:
        """Tell whether a mixture gains more than the objective's standard error."""
        if not self._effort.randomize or not self._is_feasible(mixture):
            return False
        objective, confusion = self.goal.objective, mixture.confusion
        noise = self._noise(confusion, objective.tangent(confusion)[1])
        return objective(confusion) - objective(single.confusion) > noise

    def _noise(self, confusion: Confusion, gradient: Confusion) -> float:
        counts, slopes = map(self._oracle.layers.objective, (confusion, gradient))
        variance = np.sum(counts * (slopes - np.sum(counts * slopes)) ** 2)
        return float(np.sqrt(variance / self._effort.n_rows) + 1e-9)

    def _is_unbeatable(self, single: Mixture) -> bool:
        """Tell whether no mixture can be worth its while, which spares the search.

        To first order, any price on the tightest margin bounds what a mixture gains: by
        the most that one rule adds to the objective plus the priced margin.
        """
        if not self.goal.margins or not self._is_feasible(single):
            return False
        oracle, here = self._oracle, single.confusion
        margin = min(self.goal.margins, key=lambda margin: margin(here))
        (_, gains), (_, slopes) = (
            self.goal.objective.tangent(here),
            margin.tangent(here),
        )
        room, enough = margin(here), self._noise(here, gains) / 2
        low, high = 1 / _PENALTY, _PENALTY
        for _ in range(_PRICES):
            price = (low * high) ** 0.5
            rule = oracle.best_rule(gains + price * slopes)
            move = oracle.evaluate(rule).confusion - here
            left = room + np.vdot(slopes, move)
            if np.vdot(gains, move) + price * left < enough:
                return True
            low, high = (low, price) if left > 0 else (price, high)
        return False

    def _merit(self, mixture: Mixture) -> float:
        return self.goal(mixture.confusion)

    def _reached(self, mixture: Mixture) -> list[tuple[Bound, float]]:
        observed = self._oracle.layers.groups(mixture.confusion)
        return [(bound, bound.quantity(observed)) for bound in self._problem.bounds]

    def _is_feasible(self, mixture: Mixture) -> bool:
        return all(bound.holds(value) for bound, value in self._reached(mixture))
