"""Solving under bounds, which are tightened until they hold with their confidence.

`solve_constrained` judges that by a formula, on the rows that chose the rule. But a
rule for many labels has many parameters, and each follows the noise in its own rows.
No formula says how much that flatters a metric over all the labels, so `solve_and_test`
tests such a bound on rows that had no part in the rule. The candidates are fixed by the
other half, and share the risk (Bonferroni), so any that passes may be taken. This is
the "Learn then Test" of Angelopoulos et al.
"""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp

from skordinal._data._sample import Sample
from skordinal._data._splits import split_rows
from skordinal._data._types import Indices
from skordinal._rules._base import Query
from skordinal._solver._loop import Solution
from skordinal._solver._oracle import SampleOracle
from skordinal._solver._problem import Problem
from skordinal._solver._search import Effort, solve
from skordinal._uncertainty._evidence import Evidence, Result, measure
from skordinal._uncertainty._limits import Limits
from skordinal._uncertainty._promises import (
    Promise,
    check_group_sizes,
    check_weights,
    promised_result,
    promises_of,
    risks_of,
)
from skordinal.constraints._bounds import Bound, InfeasibleError, TooFewRowsError
from skordinal.exceptions import SkordinalWarning
from skordinal.metrics._definitions import without_actions

# Each round is a whole solve. A bound that has not settled by then is refused.
_MAX_ROUNDS = 20
# A single rule overshoots its limit by itself, and gets this many rounds to do so.
_PLAIN_ROUNDS = 5
# A simulated allowance varies by about this share from one rule to the next. Aiming
# past it by as much saves a round, and costs a little of the objective.
_SIMULATION_NOISE = 0.03
# The multiples of the rows that are tried, to say how many would be enough.
_ROW_MULTIPLES = (1.5, 2, 4, 10, 30, 100, 1000)


# Each candidate is the best rule under bounds that are stricter by one of these
# multiples of the first candidate's allowance. More of them would find a rule that
# passes more narrowly, but each would get less of the risk.
_MULTIPLES = np.array([0, 1, 1.5, 2.25, 3.5, 5])
# Each half needs two groups of related rows, for a variance between them.
_MIN_RELATED = 4
# Keeps an allowance of 0, which a constant metric has, from being a divisor.
_MIN_STEP = 1e-12


def solve_constrained(
    problem: Problem, oracle: SampleOracle, effort: Effort
) -> Solution:
    """Return the best rules that keep every bound, with what each bound reached."""
    tightening = _Tightening(problem, oracle, effort)
    try:
        solution, evidence, tightened = tightening.run()
    except InfeasibleError as error:
        if isinstance(error, TooFewRowsError) or not problem.is_promised:
            raise
        raise tightening.explain_refusal() from None

    results = _results_of(problem.bounds, evidence, effort)
    for i, bound in enumerate(problem.bounds):
        if bound.confidence_level:
            results[i] = promised_result(bound, tightened[i], evidence)
    return replace(solution, results=results)


def _results_of(
    bounds: list[Bound], evidence: Evidence, effort: Effort
) -> list[Result]:
    """Measure the bounds on the rows of a fit, and refuse those that will not last."""
    if not effort.is_exact:
        for bound in bounds:
            check_group_sizes(bound, evidence)
    return [measure(bound, evidence) for bound in bounds]


def _explain_need(
    bounds: list[Bound], samples: list[Sample], multiple: float | None
) -> TooFewRowsError:
    """Return the error for a confidence that needs a multiple of the samples' rows.

    The multiple is None if none of those that are tried is enough.
    """
    unit = "rows" if samples[0].related is None else "groups of related rows"
    size = sum(
        len(np.unique(sample.rows if sample.related is None else sample.related))
        for sample in samples
    )
    if multiple is None:
        needs = f"more than {_ROW_MULTIPLES[-1] * size:,}"
    else:
        needs = f"about {round(multiple * size):,}"
    return TooFewRowsError(
        f"The constraints can be met on these {size:,} {unit}, but the confidence "
        f"needs {needs} {unit} like them. Add rows, loosen a bound or lower "
        f"confidence_level:{_list_promises(bounds)}"
    )


def _list_promises(bounds: list[Bound]) -> str:
    """Return an indented line for each bound that has a confidence."""
    return "".join(
        f"\n  {bound}, confidence_level={bound.confidence_level:g}"
        for bound in bounds
        if bound.confidence_level
    )


@dataclass
class _Tightening:
    """``loosest`` holds the decisions of the first rule that was found, if any was."""

    problem: Problem
    oracle: SampleOracle
    effort: Effort
    loosest: Evidence | None = None

    def run(self, scale: float = 1.0) -> tuple[Solution, Evidence, list[Bound]]:
        """Tighten, and solve again, while the rule falls short of what it needs.

        What it needs can depend on the rule, as a precision does on the rows selected.
        ``scale`` pretends that there are so many times as many rows.
        """
        problem = self.problem
        sample = self.oracle.sample
        bounds = list(problem.bounds)
        promises = self._promises(scale)
        no_decisions = problem.evidence(sample, sp.csr_array(sample.truth.shape))
        for i, promise in promises.items():
            bounds[i] = promise.initial_bound(no_decisions)

        for round_ in range(_MAX_ROUNDS):
            solution, evidence = self._solve(bounds)
            all_kept = True
            for i, promise in promises.items():
                needed = promise.needed(evidence, sample.outputs)
                value = evidence.value(needed)
                if needed.holds(value) and not promise.has_too_few_rows(evidence):
                    bounds[i] = _stricter(bounds[i], needed)
                    continue
                if round_ == 0 and promise.is_out_of_reach(evidence):
                    raise InfeasibleError
                overshoot = _overshoot(solution, needed, round_)
                bounds[i] = _tighten(bounds[i], needed, value, overshoot)
                all_kept = False
            if all_kept:
                return solution, evidence, bounds
        raise InfeasibleError

    def explain_refusal(self) -> InfeasibleError:
        """Find out whether no rule meets the bounds, or the confidence needs rows."""
        self.effort = replace(self.effort, verbose=False)
        with warnings.catch_warnings(action="ignore", category=SkordinalWarning):
            if self.loosest is None:
                try:
                    self._solve(self.problem.bounds)
                except InfeasibleError as error:
                    return error
            multiple = next(filter(self._is_enough, _ROW_MULTIPLES), None)
        return _explain_need(self.problem.bounds, [self.oracle.sample], multiple)

    def _promises(self, scale: float) -> dict[int, Promise]:
        bounds = self.problem.bounds
        return promises_of(bounds, len(self.problem.groups), self.oracle.bands, scale)

    def _solve(self, bounds: list[Bound]) -> tuple[Solution, Evidence]:
        problem = self.problem.with_parts(bounds=list(bounds))
        solution = solve(problem, self.oracle, self.effort)
        policy = self.oracle.policy(solution.mixture)
        evidence = problem.evidence(self.oracle.sample, policy)
        if self.loosest is None:
            self.loosest = evidence
        return solution, evidence

    def _is_enough(self, scale: float) -> bool:
        assert self.loosest is not None
        promises = self._promises(scale).values()
        if any(promise.is_out_of_reach(self.loosest) for promise in promises):
            return False
        if all(bound.gap for bound in self.problem.bounds):
            # Groups can always be levelled, so no solve is needed to know that.
            return True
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


def set_rows_aside(problem: Problem, sample: Sample) -> tuple[Sample, Sample | None]:
    """Return the rows to tune on, and those to test on if a promise needs any."""
    if not any(b.confidence_level and b.spans_labels for b in problem.bounds):
        return sample, None
    no_decisions = sp.csr_array((len(sample), len(problem.target)))
    for i in risks_of(problem.bounds):
        check_weights(problem.bounds[i], problem.evidence(sample, no_decisions))
    strata: Indices = np.zeros(len(sample), dtype=np.intp)
    if sample.membership is not None:
        strata = sample.membership
    if not problem.target.multilabel:
        strata = strata * sample.truth.shape[1] + sample.codes
    groups = sample.related
    if groups is None and len(np.unique(sample.rows)) < len(sample):
        # The repeats of a row stay together, as related rows do.
        groups = sample.rows
    n_independent = len(sample) if groups is None else len(np.unique(groups))
    if n_independent < _MIN_RELATED:
        raise _too_few(problem, f"{_MIN_RELATED} rows or groups of related rows")
    ((tuning, test),) = split_rows(0.5, strata, groups=groups)
    if set(strata[test]) - set(strata[tuning]):
        raise _too_few(problem, "more groups of related rows")
    if not problem.target.multilabel:
        untested = np.setdiff1d(sample.codes, sample.codes[test])
        if untested.size:
            labels = without_actions(problem.target).classes[untested]
            raise _too_few(problem, f"more rows of {labels[:20].tolist()}")
    return sample.take(tuning), sample.take(test)


def solve_and_test(
    problem: Problem, oracle: SampleOracle, effort: Effort, rows: Sample, query: Query
) -> Solution:
    """Return the first candidate whose promised bounds all pass on the test ``rows``.

    ``query`` holds the same rows as a fitted rule reads them.
    """
    risks = {i: risk / len(_MULTIPLES) for i, risk in risks_of(problem.bounds).items()}
    test = _Test(problem, oracle, effort, rows, query, risks)
    tried = [test.candidate(problem.bounds)]
    steps = {
        i: max(Limits(problem.bounds[i], tried[0].own, risk).allowance(), _MIN_STEP)
        for i, risk in risks.items()
    }
    untried = _MULTIPLES[1:]
    while not tried[-1].passes:
        if untried.size == 0:
            raise test.explain_refusal(tried)
        wanted = max(tried[-1].wanted_slack(i) / step for i, step in steps.items())
        multiple = untried[untried >= wanted].min(initial=untried.max())
        bounds = list(problem.bounds)
        for i, step in steps.items():
            bounds[i] = bounds[i].tightened(multiple * step)
        try:
            tried.append(test.candidate(bounds))
        except InfeasibleError:
            untried = untried[untried < multiple]
        else:
            untried = untried[untried > multiple]

    chosen = tried[-1]
    results = _results_of(problem.bounds, chosen.own, effort)
    for i, needed in chosen.needed.items():
        results[i] = promised_result(problem.bounds[i], needed, chosen.tested)
    return replace(chosen.solution, results=results)


@dataclass(frozen=True)
class _Candidate:
    """A solution, with its decisions on its ``own`` rows and on the test rows.

    ``needed`` holds the stricter bounds that the test rows must meet, by the positions
    of the promised ones among ``bounds``.
    """

    solution: Solution
    own: Evidence
    tested: Evidence
    bounds: list[Bound]
    needed: dict[int, Bound]

    @property
    def passes(self) -> bool:
        return all(b.holds(self.tested.value(b)) for b in self.needed.values())

    def wanted_slack(self, i: int) -> float:
        """Return the slack on its own rows that would make up for a failed test."""
        bound = self.bounds[i]
        shortfall = -self.needed[i].slack(self.tested.value(bound))
        return bound.slack(self.own.value(bound)) + shortfall


@dataclass(frozen=True)
class _Test:
    """Finds candidates and tests them. ``risks`` are each candidate's, by bound."""

    problem: Problem
    oracle: SampleOracle
    effort: Effort
    rows: Sample
    query: Query
    risks: dict[int, float]

    def candidate(self, bounds: list[Bound]) -> _Candidate:
        """Solve under some bounds, and measure the problem's own on both halves."""
        problem = self.problem
        solution = solve(problem.with_parts(bounds=bounds), self.oracle, self.effort)
        own = problem.evidence(self.oracle.sample, self.oracle.policy(solution.mixture))
        rules = self.oracle.rules(solution.mixture)
        policy = self.query.collect(rules.policy)
        tested = problem.evidence(self.rows, policy)
        return _Candidate(solution, own, tested, problem.bounds, self._needed(tested))

    def explain_refusal(self, tried: list[_Candidate]) -> TooFewRowsError:
        """Say with how many rows one of the candidates would have passed."""

        def is_enough(scale: float) -> bool:
            return any(
                replace(each, needed=self._needed(each.tested, scale)).passes
                for each in tried
            )

        multiple = next(filter(is_enough, _ROW_MULTIPLES), None)
        samples = [self.oracle.sample, self.rows]
        if multiple is not None:
            return _explain_need(self.problem.bounds, samples, multiple)
        return TooFewRowsError(
            "The constraints can be met on the rows that the rule is chosen on, but "
            "not on those that are set aside to test its confidence. Loosen a bound, "
            f"add rows or use a better model:{_list_promises(self.problem.bounds)}"
        )

    def _needed(self, tested: Evidence, scale: float = 1.0) -> dict[int, Bound]:
        needed = {}
        for i, risk in self.risks.items():
            bound = self.problem.bounds[i]
            needed[i] = bound.tightened(Limits(bound, tested, risk, scale).allowance())
        return needed


def _too_few(problem: Problem, needs: str) -> TooFewRowsError:
    return TooFewRowsError(
        "The confidence of a metric over many labels is tested on half of the rows, "
        f"which are set aside. That needs {needs}:{_list_promises(problem.bounds)}"
    )
