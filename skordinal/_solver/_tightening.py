"""Solving under bounds, which are tightened until they hold with their confidence."""

import warnings
from dataclasses import dataclass, replace

import scipy.sparse as sp

from skordinal._solver._loop import Solution
from skordinal._solver._oracle import SampleOracle
from skordinal._solver._problem import Problem
from skordinal._solver._search import Effort, solve
from skordinal.constraints._bounds import Bound, InfeasibleError, TooFewRowsError
from skordinal.constraints._confidence import promises_of, warn_of_small_groups
from skordinal.constraints._evidence import Evidence, measure

# Each round is a whole solve. A bound that has not settled by then is refused.
_MAX_ROUNDS = 20
# A single rule overshoots its limit by itself, and gets this many rounds to do so.
_PLAIN_ROUNDS = 5
# A simulated allowance varies by about this share from one rule to the next. Aiming
# past it by as much saves a round, and costs a little of the objective.
_SIMULATION_NOISE = 0.03
# The multiples of the rows that are tried, to say how many would be enough.
_ROW_MULTIPLES = (1.5, 2, 4, 10, 30, 100, 1000)


def solve_constrained(
    problem: Problem, oracle: SampleOracle, effort: Effort
) -> Solution:
    """Return the best rules that keep every bound, with what each bound reached."""
    tightening = _Tightening(problem, oracle, effort)
    try:
        solution, evidence, tightened = tightening.run()
    except TooFewRowsError:
        raise
    except InfeasibleError:
        if not any(bound.confidence_level for bound in problem.bounds):
            raise
        raise tightening.explain_refusal() from None

    results = []
    for bound, used in zip(problem.bounds, tightened, strict=True):
        result = measure(bound, evidence)
        if bound.confidence_level:
            result["confidence_level"] = bound.confidence_level
            result["tightened_bound"] = used.limit
        if not effort.is_exact:
            warn_of_small_groups(bound, evidence)
        results.append(result)
    return replace(solution, results=results)


@dataclass(frozen=True)
class _Tightening:
    problem: Problem
    oracle: SampleOracle
    effort: Effort

    def run(self, scale: float = 1.0) -> tuple[Solution, Evidence, list[Bound]]:
        """Tighten, and solve again, while the rule falls short of what it needs.

        What it needs can depend on the rule, as a precision does on the rows selected.
        ``scale`` pretends that there are so many times as many rows.
        """
        problem = self.problem
        sample = self.oracle.sample
        bounds = list(problem.bounds)
        n_groups = len(problem.groups)
        promises = promises_of(bounds, n_groups, self.oracle.n_free_cuts, scale)
        no_decisions = problem.evidence(sample, sp.csr_array(sample.truth.shape))
        for i, promise in promises.items():
            bounds[i] = promise.initial_bound(no_decisions)

        for round_ in range(_MAX_ROUNDS):
            tightened = replace(problem, bounds=list(bounds))
            solution = solve(tightened, self.oracle, self.effort)
            evidence = problem.evidence(sample, self.oracle.policy(solution.mixture))
            all_kept = True
            for i, promise in promises.items():
                needed = promise.needed(evidence, sample.outputs)
                value = evidence.value(needed)
                if needed.holds(value) and not promise.has_too_few_rows(evidence):
                    bounds[i] = _stricter(bounds[i], needed)
                else:
                    overshoot = _overshoot(solution, needed, round_)
                    bounds[i] = _tighten(bounds[i], needed, value, overshoot)
                    all_kept = False
            if all_kept:
                return solution, evidence, bounds
        raise InfeasibleError

    def explain_refusal(self) -> InfeasibleError:
        """Find out whether no rule meets the bounds, or the confidence needs rows."""
        quiet = replace(self, effort=replace(self.effort, verbose=False))
        with warnings.catch_warnings(action="ignore"):
            try:
                solve(self.problem, self.oracle, quiet.effort)
            except InfeasibleError as error:
                return error
            multiple = next(filter(quiet._is_enough, _ROW_MULTIPLES), None)
        n_rows = len(set(self.oracle.sample.rows.tolist()))
        if multiple is None:
            needs = f"more than {_ROW_MULTIPLES[-1] * n_rows:,}"
        else:
            needs = f"about {round(multiple * n_rows):,}"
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
        try:
            self.run(scale)
        except InfeasibleError:
            return False
        return True


def _stricter(bound: Bound, other: Bound) -> Bound:
    return other if bound.slack(other.limit) > 0 else bound


def _overshoot(solution: Solution, needed: Bound, round_: int) -> float:
    """Return how many times its shortfall to aim past the limit that a rule needs.

    A mixture lands exactly on each new limit, and then needs a slightly stricter one.
    Without an overshoot that grows with the rounds, it would only approach its goal.
    """
    overshoot = 0.0
    if len(solution.mixture.weights) > 1 or round_ >= _PLAIN_ROUNDS:
        overshoot += round_ / 2
    if not needed.proportion:
        overshoot += _SIMULATION_NOISE
    return overshoot


def _tighten(bound: Bound, needed: Bound, value: float, overshoot: float) -> Bound:
    """Move to the needed limit and past it. Raise if that would change no rule."""
    limit = needed.limit + overshoot * (needed.limit - value)
    if bound.gap or bound.proportion:
        limit = min(max(limit, 0), 1)
    tightened = replace(bound, limit=limit)
    if tightened.holds(value):
        raise InfeasibleError
    return tightened
