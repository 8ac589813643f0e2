"""From a sample and a posed problem to a fitted rule: calibrate, solve and sum up."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skordinal._calibration._calibrators import Calibration, Calibrator, fit_calibrator
from skordinal._calibration._links import BlendLink, Link, fit_link
from skordinal._calibration._priors import PriorShift, strength_of
from skordinal._data._containers import dense, is_sparse
from skordinal._data._messages import warn
from skordinal._data._sample import Sample
from skordinal._data._types import Csr, Floats, Mask, Matrix
from skordinal._data._validation import is_auto
from skordinal._rules._base import Query, Rules, decision_variances
from skordinal._rules._gains import SetRules
from skordinal._solver._cut_oracle import CutOracle
from skordinal._solver._gain_oracle import PricedOracle, SampleGainOracle
from skordinal._solver._loop import History, Solution
from skordinal._solver._oracle import SampleOracle
from skordinal._solver._problem import Problem
from skordinal._solver._search import Effort, divides, solve
from skordinal._solver._tag_oracle import TagOracle
from skordinal._solver._tightening import (
    set_rows_aside,
    solve_and_test,
    solve_constrained,
)
from skordinal._streaming._streamed import (
    RowSource,
    Streamed,
    as_streamed,
    load_rows,
    map_rows,
    pad_columns,
    stream_for_threads,
)
from skordinal.constraints._bounds import InfeasibleError, TooFewRowsError
from skordinal.decision._intervals import IntervalRule
from skordinal.decision._outputs import Layout, Members
from skordinal.decision._settings import Settings
from skordinal.decision._tuned import Summary, Tuned, decide_untuned
from skordinal.metrics._definitions import without_actions
from skordinal.metrics._form import MATRIX, Confusion, Form
from skordinal.metrics._metric import define

# With more stored probabilities than this, no calibrated copy is held, and each pass of
# the solver calibrates them again. That takes about twice the time.
_MAX_HELD_VALUES = 2**27
# Under shrinkage="auto", a label with this many positives counts half against its
# labels, which are noisy, and half against its probabilities, which may be biased.
_HALF_SHRUNK_POSITIVES = 300.0
# One rising curve fits two classes well, while the best of many cuts is mostly luck.
_HALF_SHRUNK_POSITIVES_OF_TWO = 3000.0
# Shares of the rows are estimated on this many rows, or fewer if the labels are many.
_MAX_PROBE_ROWS = 2000
_MIN_PROBE_ROWS = 50
_MAX_PROBE_CELLS = 2**20
# Without bounds, the draws of this many sets of equal rows average out well enough.
# Around shallow trees, a mixture over 15 sets or more mostly beat a single rule.
_ENOUGH_SETS = 10

_Solver = Callable[[Problem, SampleOracle, Effort], Solution]


def tune(
    sample: Sample,
    layout: Layout | Members,
    settings: Settings,
    problem: Problem,
    *,
    seed: int,
    n_jobs: int | None,
    verbose: bool,
) -> Tuned:
    """Calibrate the outputs, and find the best rules on them."""
    informed = settings.informed(sample)
    if informed is not settings:
        settings = informed
        problem = problem.with_metric(define(settings.metric))
    sample, test_rows = set_rows_aside(problem, sample.discounted())
    link = _fit_link(layout, sample, problem)
    tuner = _Tuner.of(sample, test_rows, link, settings, problem, n_jobs, verbose)

    calibration, rules, summary = tuner.run()
    tuned = Tuned(
        settings=settings,
        problem=problem,
        layout=layout,
        calibration=calibration,
        rules=rules,
        seed=seed,
        summary=summary,
        interval=tuner.fit_interval(layout),
    )
    is_smoothed = tuner.problem.metric is not problem.metric
    if is_smoothed:
        # The solver climbed a smooth stand-in, so its scores are not the metric's.
        return _rescored(tuned, sample, tuner.untuned_decisions())
    return tuned


@dataclass(frozen=True)
class _Solved:
    """A solution, with its oracle and the problem as that oracle counts it."""

    problem: Problem
    oracle: SampleOracle
    solution: Solution


@dataclass(frozen=True)
class _Tuner:
    """The rows and the settings of one fit.

    The sample's outputs are the model's own, and its weights follow any class prior.
    So do those of ``test_rows``, which are set aside if a promise needs testing.
    ``untuned`` counts the model's own decisions.
    """

    sample: Sample
    test_rows: Sample | None
    link: Link
    settings: Settings
    problem: Problem
    effort: Effort
    untuned: Confusion
    n_jobs: int | None

    @classmethod
    def of(
        cls,
        sample: Sample,
        test_rows: Sample | None,
        link: Link,
        settings: Settings,
        problem: Problem,
        n_jobs: int | None,
        verbose: bool,
    ) -> "_Tuner":
        n_rows = float(sample.frequency_weights.sum())
        problem = problem.with_metric(problem.metric.smoothed(n_rows))
        sample = under_prior(sample, settings, problem)
        if test_rows is not None:
            test_rows = under_prior(test_rows, settings, problem)
        # With shrinkage=0 the user has said to take the counts as they are.
        n_trusted = np.inf if settings.shrinkage == 0 else n_rows
        effort = Effort(
            bool(settings.randomize),
            settings.max_iter,
            settings.tol,
            verbose,
            n_trusted,
            prefers_single=is_auto(settings.randomize),
        )
        own = map_rows(link.untuned, sample.outputs)
        ungrouped = replace(sample, outputs=own, membership=None)
        untuned = SampleGainOracle(problem, ungrouped, n_jobs=n_jobs).count_untuned()
        problem.metric.warn_if_undefined(untuned)
        if problem.target.multilabel and problem.k != 0 and not effort.is_exact:
            problem = problem.with_metric(problem.metric.steadied(untuned, n_rows))
        return cls(sample, test_rows, link, settings, problem, effort, untuned, n_jobs)

    def run(self) -> tuple[Calibration, Rules, Summary]:
        """Calibrate, solve and sum up."""
        problem = self.problem
        linked = self.sample.with_outputs(
            map_rows(self.link.transform, self.sample.outputs)
        )
        unseen = _unseen_classes(problem, linked)
        calibration = self._fit_calibration(linked)
        if problem.metric.is_rowwise:
            sets = SetRules(problem.metric, problem.k)
            return calibration, sets, self._summarize_sets(calibration, sets)

        calibrated = linked.with_outputs(self._calibrate(calibration, linked.outputs))
        shrinkage = self._shrinkage()
        solver = self._solver(calibration)
        if problem.metric.needs_amounts:
            solved = self._solve_priced(solver, calibrated, shrinkage)
        elif self.link.has_position and problem.allows_cuts and not unseen.any():
            solved = self._solve_cuts(solver, calibrated, shrinkage)
        elif TagOracle.suits(problem) and self.effort.max_iter:
            oracle = TagOracle(problem, calibrated, shrinkage, self.n_jobs)
            solved = self._solve(solver, problem, oracle)
        else:
            solved = self._solve_gains(solver, calibrated, shrinkage, unseen)
        rules = solved.oracle.rules(solved.solution.mixture)
        return calibration, rules, self._summarize(solved, calibration, rules)

    def fit_interval(self, layout: Layout | Members) -> IntervalRule | None:
        """Fit the intervals of grades, if the settings ask for them."""
        level = self.settings.interval_level
        if level is None:
            return None

        def fit_calibration(rows: Sample) -> Calibration:
            link = _fit_link(layout, replace(rows, tilt=None), self.problem)
            linked = rows.with_outputs(map_rows(link.transform, rows.outputs))
            return replace(self, link=link)._fit_calibration(linked)

        return IntervalRule.fit(self.sample, float(level), fit_calibration, self.n_jobs)

    def _fit_calibration(self, linked: Sample) -> Calibration:
        method = self.settings.calibration
        steps: list[Calibrator] = []
        if method is not None:
            target = without_actions(self.problem.target)
            ordinal = self.problem.metric.ordinal
            steps.append(fit_calibrator(method, linked, target, ordinal, self.n_jobs))
        if linked.tilt is not None:
            steps.append(PriorShift(linked.tilt))
        return Calibration(self.link, tuple(steps))

    def _calibrate(self, calibration: Calibration, proba: RowSource) -> RowSource:
        """Apply the calibrators now, or on each pass if a copy would not pay."""
        if isinstance(proba, Streamed) or not calibration.calibrators:
            return map_rows(calibration.correct, proba)
        is_read_once = TagOracle.suits(self.problem) and not self.problem.bounds
        if is_read_once or (is_sparse(proba) and proba.nnz > _MAX_HELD_VALUES):
            return as_streamed(proba, self.n_jobs).map(calibration.correct)
        if is_sparse(proba):
            return calibration.correct(proba)
        blocks = stream_for_threads(proba, self.n_jobs)
        return load_rows(map_rows(calibration.correct, blocks))

    def _shrinkage(self) -> Floats:
        """Return each label's share of expected counts."""
        target = self.problem.target
        positives = self.sample.frequency_weights @ pad_columns(
            self.sample.truth, len(target)
        )
        shares: str | float | Floats
        if not is_auto(self.settings.shrinkage):
            shares = self.settings.shrinkage
        elif self.settings.calibration is None:
            # Expected counts are only as good as the probabilities behind them.
            shares = 0.0
        elif without_actions(target).is_binary:
            half = _HALF_SHRUNK_POSITIVES_OF_TWO
            shares = half / (half + positives[:2].min())
        else:
            shares = _HALF_SHRUNK_POSITIVES / (_HALF_SHRUNK_POSITIVES + positives)
        # A tag with no positive is still in the metric, and only its probabilities can
        # guide it. A class that never occurs is not, and constraints see neither.
        keeps_empty = target.multilabel and not self.problem.bounds
        return np.where((positives > 0) | keeps_empty, shares, 0.0)

    def _solve_cuts(
        self, solver: _Solver, calibrated: Sample, shrinkage: Floats
    ) -> _Solved:
        positions = self.link.position(self.sample.outputs).astype(np.float64)
        sample = _in_memory(calibrated)
        oracle = CutOracle(
            self.problem, sample, shrinkage, positions, self.link.midpoint
        )
        try:
            return self._solve(solver, self.problem.in_form(MATRIX), oracle)
        except InfeasibleError as error:
            if not self.problem.actions or isinstance(error, TooFewRowsError):
                raise
        # The bounds may need the actions in another order than their costs suggest.
        return self._solve_gains(solver, calibrated, shrinkage, np.zeros(2, dtype=bool))

    def _solve_gains(
        self, solver: _Solver, calibrated: Sample, shrinkage: Floats, unseen: Mask
    ) -> _Solved:
        oracle = SampleGainOracle(self.problem, calibrated, shrinkage, self.n_jobs)
        solved = self._solve(solver, self.problem, oracle)
        if unseen.any():
            solved.solution.mixture = oracle.admit(solved.solution.mixture, unseen)
        return solved

    def _solve_priced(
        self, solver: _Solver, calibrated: Sample, shrinkage: Floats
    ) -> _Solved:
        sample = _in_memory(calibrated)
        oracle = PricedOracle(self.problem, sample, shrinkage, self.n_jobs)
        return self._solve(solver, oracle.problem, oracle)

    def _solver(self, calibration: Calibration) -> _Solver:
        """Return the search that suits the problem's bounds and promises."""
        rows = self.test_rows
        if rows is None:
            return solve_constrained if self.problem.bounds else solve
        query = Query(
            rows.outputs,
            calibration,
            rows.membership,
            n_jobs=self.n_jobs,
            amounts=rows.amounts,
        )
        return partial(solve_and_test, rows=rows, query=query)

    def _solve(
        self, solver: _Solver, problem: Problem, oracle: SampleOracle
    ) -> _Solved:
        """Solve, and again for a single rule if equal rows would spoil a mixture."""
        solution = solver(problem, oracle, self.effort)
        enough_sets = np.inf if problem.bounds else _ENOUGH_SETS
        if not self.effort.prefers_single or not divides(
            oracle, solution.mixture, self.sample.equal_rows, enough_sets
        ):
            return _Solved(problem, oracle, solution)
        effort = replace(self.effort, randomize=False, prefers_single=False)
        try:
            single = solver(problem, oracle, effort)
        except InfeasibleError as error:
            raise InfeasibleError(
                "Only a mixture of rules meets the constraints, and it would have to "
                "give equal rows different decisions. Loosen the constraints, or set "
                "randomize=True and pass predict a number in [0, 1) for each row as "
                "draws=, such as a hash of its id."
            ) from error
        return _Solved(problem, oracle, replace(single, reason="equal_rows"))

    def _summarize(
        self, solved: _Solved, calibration: Calibration, rules: Rules
    ) -> Summary:
        problem = self.problem
        has_tags = problem.target.multilabel
        solution = solved.solution
        form = solved.problem.form
        observed = solved.oracle.layers.observed(solution.mixture.confusion)
        if problem.metric.needs_amounts:
            counts = observed
            best = problem.score(self.sample, solved.oracle.policy(solution.mixture))
            baseline = problem.score(self.sample, self.untuned_decisions())
        else:
            counts = solved.oracle.layers.objective(solution.mixture.confusion)
            best = solved.problem.objective(observed)
            baseline = problem.objective(self.untuned)
        if form is not problem.form:
            counts = np.array(form.label_counts(counts))
        rates = [_rates(problem.form, self.untuned), _rates(form, observed)]
        return Summary(
            best_score=best,
            baseline_score=baseline,
            constraint_results=solution.results,
            history=solution.history,
            n_iter=min(len(solution.history["alphas"]) + 1, self.effort.max_iter),
            stop=solution.stop,
            randomized_share=_randomized_share(calibration, rules, self.sample),
            rates=np.array(rates),
            frequencies=None if has_tags else _frequencies(self.sample),
            strength=None if has_tags else _strength(calibration, self.sample),
            n_rows=float(self.sample.frequency_weights.sum()),
            counts=counts,
            has_test_rows=self.test_rows is not None,
            reason=solution.reason,
        )

    def untuned_decisions(self) -> Csr:
        """Return the model's own decisions, with an empty column for each action."""
        query = Query(self.sample.outputs, n_jobs=self.n_jobs)
        decisions = query.collect(partial(decide_untuned, self.link, self.problem.k))
        return pad_columns(decisions, len(self.problem.target))

    def _summarize_sets(self, calibration: Calibration, sets: SetRules) -> Summary:
        sample = self.sample
        query = Query(sample.outputs, calibration, n_jobs=self.n_jobs)
        untuned = self.untuned_decisions()
        decisions = query.collect(sets.decide)
        shares = sample.row_weights / sample.row_weights.sum()
        best = self.problem.score(sample, decisions)
        return Summary(
            best_score=best,
            baseline_score=self.problem.score(sample, untuned),
            constraint_results=[],
            history=History(alphas=[], utilities=[best], classifiers_utilities=[best]),
            n_iter=0,
            randomized_share=0.0,
            rates=np.array([shares @ untuned, shares @ decisions]),
            n_rows=float(sample.frequency_weights.sum()),
        )


def _fit_link(layout: Layout | Members, sample: Sample, problem: Problem) -> Link:
    target = without_actions(problem.target)
    if isinstance(layout, Layout):
        return fit_link(layout.response, sample, target)
    loss = "rps" if problem.metric.ordinal else "brier"
    return BlendLink.fit(layout.members, sample, target, loss)


def _in_memory(sample: Sample) -> Sample:
    return sample.with_outputs(dense(load_rows(sample.outputs)))


def _frequencies(sample: Sample) -> Floats:
    weights = sample.frequency_weights
    return weights @ sample.truth / float(weights.sum())


def under_prior(sample: Sample, settings: Settings, problem: Problem) -> Sample:
    """Return the rows, weighted so that the classes have any prior's frequencies."""
    target = without_actions(problem.target)
    prior = settings.prior(target)
    if prior is None:
        return sample
    frequencies = _frequencies(sample)
    is_missing = (prior > 0) & (frequencies == 0)
    if is_missing.any():
        raise ValueError(
            f"class_prior must be 0 for {target.classes[is_missing][:20].tolist()}, as "
            "there are no rows of theirs to tune on."
        )
    return replace(sample, tilt=prior / np.where(frequencies == 0, 1, frequencies))


def _unseen_classes(problem: Problem, linked: Sample) -> Mask:
    """Mark the classes that the model knows and the rows lack, which tuning bans.

    They are let in again afterwards. Under constraints they stay banned, and none is
    marked, because the bounds were met without them.
    """
    is_lacking = linked.row_weights @ linked.truth == 0
    if not problem.only_seen or not is_lacking.any():
        return np.zeros_like(is_lacking)
    unseen = is_lacking & (
        as_streamed(linked.outputs, None).sum_blocks(_column_sums) > 0
    )
    if problem.bounds and unseen.any():
        labels = without_actions(problem.target).classes[unseen]
        warn(
            f"y has no rows of {labels[:20].tolist()}, so no constraint can be checked "
            "on them, and they are never predicted."
        )
        return np.zeros_like(unseen)
    return unseen


def _probe_rows(sample: Sample) -> Sample:
    """Return evenly spaced rows in memory, enough to estimate a share."""
    affordable = max(_MIN_PROBE_ROWS, _MAX_PROBE_CELLS // sample.truth.shape[1])
    step = math.ceil(len(sample) / min(_MAX_PROBE_ROWS, affordable))
    probe = sample.take(np.arange(0, len(sample), step))
    return probe.with_outputs(load_rows(probe.outputs))


def _randomized_share(calibration: Calibration, rules: Rules, sample: Sample) -> float:
    """Estimate the weighted share of rows whose decision depends on the draw."""
    if not rules.is_randomized:
        return 0.0
    probe = _probe_rows(sample)
    query = Query(probe.outputs, calibration, probe.membership, amounts=probe.amounts)
    is_random = decision_variances(rules.policy(query)) > 0
    return float(np.average(is_random, weights=probe.row_weights))


def _strength(calibration: Calibration, sample: Sample) -> float:
    probe = _probe_rows(sample)
    proba = calibration.without_prior().transform(probe.outputs)
    return strength_of(proba, probe.frequency_weights)


def _column_sums(proba: Matrix) -> Floats:
    return np.ravel(proba.sum(axis=0))


def _rates(form: Form, confusion: Confusion) -> Floats:
    """Return the share of the rows that is given each label."""
    tp, fp, _, _ = form.label_counts(confusion)
    return tp + fp


def _rescored(tuned: Tuned, sample: Sample, untuned: Csr) -> Tuned:
    """Score the drawn decisions, and the untuned ones, on the problem's own metric."""
    problem = tuned.problem
    draws = tuned.draws(sample.outputs)
    query = Query(sample.outputs, tuned.calibration, sample.membership, draws)
    decisions = query.collect(tuned.rules.decide)
    summary = replace(
        tuned.summary,
        best_score=problem.score(sample, decisions),
        baseline_score=problem.score(sample, untuned),
    )
    return replace(tuned, summary=summary)
