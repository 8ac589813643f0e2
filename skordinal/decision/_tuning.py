"""From held-out outputs to a calibration and a mixture of rules."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skordinal._calibration import (
    BlendLink,
    Calibration,
    Calibrator,
    Link,
    PriorShift,
    fit_calibrator,
    fit_link,
)
from skordinal._data import Csr, Floats, Sample, dense, is_sparse
from skordinal._solver import (
    CutOracle,
    Effort,
    GainOracle,
    Mixture,
    Oracle,
    Problem,
    Solution,
    promised_mixture,
)
from skordinal._streaming import (
    Source,
    Streamed,
    for_threads,
    gathered,
    in_blocks,
    map_rows,
    widened,
)
from skordinal.constraints import Result
from skordinal.decision._cut_policy import CutPolicy, cuts_between
from skordinal.decision._held_out import HeldOut
from skordinal.decision._outputs import Layout
from skordinal.decision._policy import GainPolicy, Policy, Rows
from skordinal.decision._priors import as_prior, ratios_to
from skordinal.decision._rowwise import SetPolicy
from skordinal.decision._settings import Settings
from skordinal.decision._shrinkage import is_auto, is_plentiful, shares
from skordinal.decision._summary import Summary
from skordinal.decision._ties import glimpse, randomized_share
from skordinal.decision._tuned import Tuned
from skordinal.decision._unseen import readmitted, unseen_classes
from skordinal.metrics import MATRIX, Confusion, Form, Rowwise, without_actions

# With more stored probabilities, each pass calibrates them again and no copy is held.
_MOST_HELD = 2**27


def tune(
    settings: Settings, held_out: HeldOut, seed: int, n_jobs: int | None, verbose: bool
) -> Tuned:
    """Calibrate, then search for the best rule."""
    settings = settings.informed(held_out.sample)
    problem, membership = settings.pose(held_out.target, held_out.columns)
    problem.warn_if_degenerate()
    sample = replace(held_out.sample, membership=membership)
    smooth = problem.metric.smoothed(float(sample.evidence.sum()))
    climbed = problem
    if smooth is not problem.metric:
        climbed = replace(problem, metric=smooth).in_form(problem.form)
    tuner = _Tuner(settings, climbed, sample, _link(held_out, problem), n_jobs, verbose)

    policy, summary = tuner.run(settings.calibration)
    # With rare labels, a score below the baseline is mostly noise, and the calibrated
    # rule still wins on new rows. With plenty, the observed labels have the last word.
    free = is_auto(settings.calibration) and is_auto(settings.shrinkage)
    lost = summary.best_score < summary.baseline_score and not problem.bounds
    if free and lost and is_plentiful(sample):
        policy, summary = tuner.run(None)
    tuned = Tuned(
        settings=settings,
        target=held_out.target,
        layout=held_out.layout,
        groups=problem.groups,
        policy=policy,
        seed=seed,
        summary=summary,
    )
    return tuned if smooth is problem.metric else _rescored(tuned, problem, sample)


def _rescored(tuned: Tuned, problem: Problem, sample: Sample) -> Tuned:
    """Score the decisions themselves, after the solver has climbed a stand-in."""
    rows = Rows(sample.outputs, sample.membership)
    decisions = rows.through(tuned.policy.decide, tuned.draws(sample.outputs))
    untuned = rows.through(lambda block, _: tuned.decide_untuned(block))
    untuned = widened(untuned, len(problem.target))
    best, baseline = (problem.score(sample, side) for side in (decisions, untuned))
    summary = replace(tuned.summary, best_score=best, baseline_score=baseline)
    return replace(tuned, summary=summary)


def _link(held_out: HeldOut, problem: Problem) -> Link:
    layout, sample, target = held_out.layout, held_out.sample, held_out.target
    if isinstance(layout, Layout):
        return fit_link(layout.response, sample, target)
    loss = "rps" if problem.metric.ordinal else "brier"
    return BlendLink.fit(layout.members, sample, target, loss)


class _Tuner:
    def __init__(
        self,
        settings: Settings,
        problem: Problem,
        sample: Sample,
        link: Link,
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        self._settings, self._problem, self._link = settings, problem, link
        self._target, self._n_jobs = without_actions(problem.target), n_jobs
        evidence = sample.evidence
        self._n_rows, self._frequencies = float(evidence.sum()), None
        if not self._target.multilabel:
            self._frequencies = evidence @ sample.truth / self._n_rows
            if (prior := as_prior(settings.class_prior, self._target)) is not None:
                tilt = ratios_to(prior, self._frequencies, self._target)
                sample = replace(sample, tilt=tilt)
        self._sample = sample
        # With shrinkage=0 the user has said to take the counts as they are.
        n_rows = np.inf if settings.shrinkage == 0 else self._n_rows
        self._effort = Effort(
            settings.randomize, settings.max_iter, settings.tol, verbose, n_rows
        )
        self._untuned = self._count_untuned()

    def run(self, method: str | None) -> tuple[Policy, Summary]:
        """Tune behind one method of calibration."""
        problem = self._problem
        linked = self._sample.reading(
            map_rows(self._link.transform, self._sample.outputs)
        )
        unseen, calibration = (
            unseen_classes(problem, linked),
            self._calibration(method, linked),
        )
        if isinstance(problem.metric, Rowwise):
            sets = SetPolicy(calibration, problem.metric, problem.k)
            return sets, sets.summary(self._sample, self._n_jobs)
        seen = linked.reading(self._corrected(calibration, linked.outputs))
        seen = replace(
            seen,
            outputs=widened(seen.outputs, len(problem.target)),
            truth=widened(seen.truth, len(problem.target)),
        )
        shrinkage = shares(self._settings.shrinkage, problem, seen, method is not None)
        n_actions = len(problem.target) - len(self._target)
        if self._link.has_position and not n_actions and not unseen.any():
            return self._with_cuts(calibration, seen, shrinkage)

        oracle = GainOracle.on(problem, seen, shrinkage, self._n_jobs)

        def policy_of(mixture: Mixture) -> Policy:
            classifiers = oracle.classifiers(mixture)
            return GainPolicy(calibration, problem.form, classifiers, n_actions)

        solution, results = self._solve(problem, oracle, seen, policy_of)
        mixture = solution.mixture
        if unseen.any():
            mixture = readmitted(mixture, unseen, oracle, problem.form)
        policy, counts = policy_of(mixture), _counts(oracle, mixture)
        return policy, self._summary(policy, problem, counts, solution, results)

    def _corrected(self, calibration: Calibration, proba: Source) -> Source:
        if isinstance(proba, Streamed) or not calibration.calibrators:
            return map_rows(calibration.correct, proba)
        if not is_sparse(proba):
            blocks = for_threads(proba, self._n_jobs)
            return gathered(map_rows(calibration.correct, blocks))
        if proba.nnz > _MOST_HELD:
            return in_blocks(proba, self._n_jobs).map(calibration.correct)
        return calibration.correct(proba)

    def _with_cuts(
        self, calibration: Calibration, seen: Sample, shrinkage: Floats
    ) -> tuple[Policy, Summary]:
        x = self._link.position(self._sample.outputs).astype(np.float64)
        counted = self._problem.in_form(MATRIX)
        seen = seen.reading(dense(gathered(seen.outputs)))
        oracle = CutOracle(counted, seen, x, shrinkage)

        def policy_of(mixture: Mixture) -> Policy:
            cuts = cuts_between(calibration, *oracle.gaps(mixture))
            return CutPolicy(calibration, self._problem.form, mixture.shares, cuts)

        solution, results = self._solve(counted, oracle, seen, policy_of)
        mixture = solution.mixture
        policy, counts = policy_of(mixture), _counts(oracle, mixture)
        return policy, self._summary(policy, counted, counts, solution, results)

    def _solve(
        self,
        problem: Problem,
        oracle: Oracle,
        seen: Sample,
        policy_of: Callable[[Mixture], Policy],
    ) -> tuple[Solution, list[Result]]:
        rows = Rows(self._sample.outputs, seen.membership, self._n_jobs)

        def chances(mixture: Mixture) -> Csr:
            policy = policy_of(mixture)
            return rows.through(lambda block, _: policy.probabilities(block))

        return promised_mixture(problem, oracle, self._effort, seen, chances)

    def _calibration(self, method: str | None, linked: Sample) -> Calibration:
        steps: list[Calibrator] = []
        if method is not None:
            ordinal = self._problem.metric.ordinal
            steps.append(
                fit_calibrator(method, linked, self._target, ordinal, self._n_jobs)
            )
        if linked.tilt is not None:
            steps.append(PriorShift(linked.tilt))
        return Calibration(self._link, tuple(steps))

    def _count_untuned(self) -> Confusion:
        """Count the model's own decisions, before any calibrator."""
        values = map_rows(self._link.untuned, self._sample.outputs)
        sample = replace(self._sample, outputs=values, membership=None)
        oracle = GainOracle.on(self._problem, sample, n_jobs=self._n_jobs)
        confusion = oracle.layers.observed(oracle.evaluate(oracle.plain()).confusion)
        self._problem.metric.warn_if_undefined(confusion)
        return confusion

    def _summary(
        self,
        policy: Policy,
        counted: Problem,
        counts: tuple[Confusion, Confusion],
        solution: Solution,
        results: list[Result],
    ) -> Summary:
        """``counts`` are in the form of ``counted``."""
        problem, sample, (observed, shrunk) = self._problem, self._sample, counts
        if counted.form is not problem.form:
            shrunk = np.array(counted.form.label_counts(shrunk))
        rates = _rates(problem.form, self._untuned), _rates(counted.form, observed)
        return Summary(
            best_score=counted.objective(observed),
            baseline_score=problem.objective(self._untuned),
            constraint_results=results,
            history=solution.history,
            n_iter=min(len(solution.history["alphas"]) + 1, self._effort.max_iter),
            stop=solution.stop,
            randomized_share=randomized_share(policy, glimpse(sample)),
            rates=np.array(rates),
            frequencies=self._frequencies,
            n_rows=self._n_rows,
            counts=shrunk,
        )


def _counts(oracle: Oracle, mixture: Mixture) -> tuple[Confusion, Confusion]:
    """Return the observed counts, and those that the objective saw."""
    layers = oracle.layers
    return layers.observed(mixture.confusion), layers.objective(mixture.confusion)


def _rates(form: Form, confusion: Confusion) -> Floats:
    tp, fp, _, _ = form.label_counts(confusion)
    return tp + fp
