"""Solving under bounds that are tightened until they hold with their confidence."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import scipy.sparse as sp

from skordinal._data import Csr, Sample
from skordinal._solver._best import Effort, best_mixture
from skordinal._solver._cuts import CutOracle
from skordinal._solver._loop import Solution
from skordinal._solver._mixture import Mixture
from skordinal._solver._oracle import Oracle
from skordinal._solver._problem import Problem
from skordinal.constraints import (
    Bound,
    Evidence,
    InfeasibleError,
    Result,
    TooFewRowsError,
    measure,
    promises_of,
    warn_of_small_groups,
)

_MAX_ROUNDS = 20
# A simulated allowance varies by about this share from one rule to the next.
_SLACK = 0.03
# The multiples of the rows that are tried, to say how many would be enough.
_SCALES = (1.5, 2, 4, 10, 30, 100, 1000)


def promised_mixture(
    problem: Problem,
    oracle: Oracle,
    effort: Effort,
    sample: Sample,
    chances: Callable[[Mixture], Csr],
) -> tuple[Solution, list[Result]]:
    """Return the best mixture that keeps every bound, and what it reaches.

    The sample's outputs are probabilities. ``chances`` gives each of its rows'
    probability of each decision.
    """
    if not problem.bounds:
        return best_mixture(problem, oracle, effort), []
    tightening = _Tightening(problem, oracle, effort, sample, chances)
    try:
        solution, evidence, used = tightening.run()
    except InfeasibleError as error:
        is_promised = any(bound.confidence_level for bound in problem.bounds)
        if isinstance(error, TooFewRowsError) or not is_promised:
            raise
        raise tightening.explain() from None

    results = [measure(bound, evidence) for bound in problem.bounds]
    for bound, tightened, result in zip(problem.bounds, used, results, strict=True):
        if bound.confidence_level:
            result["confidence_level"] = bound.confidence_level
            result["tightened_bound"] = tightened.limit
        if not effort.is_exact:
            warn_of_small_groups(bound, evidence)
    return solution, results


@dataclass(frozen=True)
class _Tightening:
    problem: Problem
    oracle: Oracle
    effort: Effort
    sample: Sample
    chances: Callable[[Mixture], Csr]

    def run(self, scale: float = 1.0) -> tuple[Solution, Evidence, list[Bound]]:
        """Tighten, and solve again, while the rule falls short of what it needs.

        What it needs can depend on the rule, as a precision does on the rows selected.
        """
        problem, sample = self.problem, self.sample
        # Gains follow the probabilities, so only their level adapts to the labels.
        n_cuts = len(problem.target) - 1 if isinstance(self.oracle, CutOracle) else 1
        bounds = list(problem.bounds)
        promises = promises_of(bounds, len(problem.groups), max(n_cuts, 1), scale)
        blank = problem.evidence(sample, sp.csr_array(sample.truth.shape))
        for i, promise in promises.items():
            bounds[i] = promise.at_best(blank)
        for attempt in range(_MAX_ROUNDS):
            posed = replace(problem, bounds=list(bounds))
            solution = best_mixture(posed, self.oracle, self.effort)
            evidence = problem.evidence(sample, self.chances(solution.mixture))
            is_kept = True
            for i, promise in promises.items():
                needed = promise.needed(evidence, sample.outputs)
                value = evidence.value(needed)
                if needed.holds(value) and not promise.is_too_thin(evidence):
                    bounds[i] = _stricter(bounds[i], needed)
                    continue
                # A mixture sits on each new limit, and would only approach its own.
                is_slow = len(solution.mixture.weights) > 1 or attempt > 4
                overshoot = is_slow * attempt / 2 + _SLACK * (not needed.proportion)
                bounds[i] = _raised(bounds[i], needed, value, overshoot)
                is_kept = False
            if is_kept:
                return solution, evidence, bounds
        raise InfeasibleError

    def explain(self) -> InfeasibleError:
        """Tell bounds that no rule meets from a confidence that needs more rows."""
        quiet = replace(self, effort=replace(self.effort, verbose=False))
        with warnings.catch_warnings(action="ignore"):
            try:
                best_mixture(self.problem, self.oracle, quiet.effort)
            except InfeasibleError as error:
                return error
            scale = next(filter(quiet._is_enough, _SCALES), None)
        n_rows = len(set(self.sample.rows.tolist()))
        needs = f"more than {_SCALES[-1] * n_rows:,}"
        if scale is not None:
            needs = f"about {round(scale * n_rows):,}"
        lines = "".join(
            f"\n  {bound}, confidence_level={bound.confidence_level:g}"
            for bound in self.problem.bounds
            if bound.confidence_level
        )
        return TooFewRowsError(
            f"The constraints can be met on these {n_rows:,} rows, but the confidence "
            f"needs {needs} rows like them. Add rows, loosen a bound or lower "
            f"confidence_level:{lines}"
        )

    def _is_enough(self, scale: float) -> bool:
        with suppress(InfeasibleError):
            return bool(self.run(scale))
        return False


def _stricter(bound: Bound, other: Bound) -> Bound:
    return other if bound.slack(other.limit) > 0 else bound


def _raised(bound: Bound, needed: Bound, value: float, overshoot: float) -> Bound:
    """Move to the needed limit, and past it by a multiple of the shortfall."""
    limit = needed.limit + overshoot * (needed.limit - value)
    if bound.gap or bound.proportion:
        limit = min(max(limit, 0), 1)
    raised = replace(bound, limit=limit)
    if raised.holds(value):
        raise InfeasibleError
    return raised
