"""From a problem and a sample to the oracle, and from there to the best mixture."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from skordinal.constraints._bounds import Bound
from skordinal.frank_wolfe._deterministic import best_single_rule
from skordinal.frank_wolfe._goal import Goal
from skordinal.frank_wolfe._mixture import Mixture
from skordinal.frank_wolfe._oracle import LabelOracle, MatrixOracle, Oracle
from skordinal.frank_wolfe._solver import Solution, solve
from skordinal.frank_wolfe._steps import brent
from skordinal.meta._problem import Problem, Sample
from skordinal.rules._containers import float_dtype
from skordinal.rules._jit import Array
from skordinal.rules._rows import Rows, exact_weights

_STEP_PRECISION = 1e-4
# What a unit of violation costs, in units of the objective.
_PENALTY = 1e4


class InfeasibleError(ValueError):
    """No rule that meets the constraints was found."""


def make_oracle(
    problem: Problem,
    sample: Sample,
    membership: Array | None,
    *,
    shrinkage: Any = 0.0,
    n_jobs: int | None = None,
) -> Oracle:
    """Build the oracle. ``shrinkage`` is as in `Oracle`."""
    truth = sample.truth if problem.form == "matrix" else sample.indicator
    weights = exact_weights(sample.weights)
    make_rows = partial(
        Rows, form=problem.form, expected=bool(np.any(shrinkage)), n_jobs=n_jobs
    )
    if membership is None:
        groups = [make_rows(truth, sample.proba, weights)]
    else:
        members = (np.flatnonzero(membership == g) for g in range(len(problem.groups)))
        groups = [
            make_rows(
                truth[rows],
                sample.proba[rows],
                None if weights is None else weights[rows],
            )
            for rows in members
        ]
    return (MatrixOracle if problem.form == "matrix" else LabelOracle)(
        groups,
        float_dtype(sample.proba),
        k=problem.k,
        shrinkage=shrinkage,
        only_seen=problem.only_seen,
    )


def best_mixture(
    problem: Problem,
    oracle: Oracle,
    start: Mixture,
    *,
    randomize: bool,
    max_iter: int,
    tol: float,
    verbose: bool,
) -> Solution:
    """Run the solver, and refuse a result that breaks a constraint."""
    n_groups = len(problem.groups)
    # The penalty and the tolerances suit values near 1, and a cost can be in any unit.
    unit = problem.objective.unit(start.confusion.shape[-1])
    objective = replace(
        problem.objective, formula=lambda stack: problem.objective.formula(stack) / unit
    )
    goal = Goal(
        objective,
        [bound.margin(n_groups) for bound in problem.bounds],
        _PENALTY * max(1, abs(objective(start.confusion))),
    )
    climb = partial(
        solve,
        oracle,
        search=partial(brent, precision=_STEP_PRECISION),
        min_step=_STEP_PRECISION,
        max_iter=max_iter,
        tol=tol / max(unit, 1),
        verbose=verbose,
        unit=unit,
    )
    solution = climb(goal, start)
    # Observed counts are rough, so the search can stall just short of a bound that is
    # met by the best rule for the objective, or for that bound, alone.
    broken = [m for m in goal.margins if m(solution.mixture.confusion) < 0]
    for detour in [replace(goal, penalty=0), *map(Goal, broken[:1])]:
        if _is_feasible(problem, solution.mixture):
            break
        again = climb(goal, climb(detour, start).mixture)
        solution = max(solution, again, key=lambda run: goal(run.mixture.confusion))
    stopped_early = len(solution.alphas) == max_iter
    _require_feasible(
        problem,
        solution.mixture,
        "raise max_iter" if stopped_early else "use a better model",
    )
    if stopped_early and problem.bounds:
        warnings.warn(
            f"The constraints hold, but the solver stopped at max_iter={max_iter}. "
            "Raise it for a better score.",
            ConvergenceWarning,
            stacklevel=6,
        )
    if not randomize:
        solution.mixture = best_single_rule(oracle, goal, solution.mixture, start)
        _require_feasible(problem, solution.mixture, "set randomize=True")
    return solution


def _reached(problem: Problem, mixture: Mixture) -> list[tuple[Bound, float]]:
    observed = mixture.confusion[-len(problem.groups) :]
    return [(bound, bound.quantity(observed)) for bound in problem.bounds]


def _is_feasible(problem: Problem, mixture: Mixture) -> bool:
    return all(bound.holds(value) for bound, value in _reached(problem, mixture))


def _require_feasible(problem: Problem, mixture: Mixture, cure: str) -> None:
    if not _is_feasible(problem, mixture):
        lines = "".join(
            f"\n  {bound.quantity.name}, {bound.kind}={bound.limit:g}: "
            f"reached {value:.6g}{'' if bound.holds(value) else ' (violated)'}"
            for bound, value in _reached(problem, mixture)
        )
        raise InfeasibleError(
            f"No feasible rule was found for the constraints. Loosen them or {cure}. "
            f"The nearest rule gave:{lines}"
        )
