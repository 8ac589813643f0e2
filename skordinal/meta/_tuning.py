"""From held-out probabilities to a calibrator and a decision rule."""

from dataclasses import dataclass, replace
from typing import Any

from skordinal.meta._calibration import Calibrator, calibrated, fit_calibrator
from skordinal.meta._policy import policy_of
from skordinal.meta._problem import Problem, Sample
from skordinal.meta._shrinkage import is_auto, is_plentiful, shares
from skordinal.meta._solving import best_mixture, make_oracle
from skordinal.rules._jit import Array


@dataclass(frozen=True)
class Tuned:
    """One randomized classifier per group, and its scores on the observed labels."""

    calibrator: Calibrator | None
    rules: list[Any]
    score: float
    baseline_score: float
    history: dict[str, Any]
    constraint_results: list[dict[str, Any]]


def tune(
    problem: Problem,
    sample: Sample,
    membership: Array | None,
    *,
    calibration: str | None,
    shrinkage: Any,
    randomize: bool,
    max_iter: int,
    tol: float,
    n_jobs: int | None,
    verbose: bool,
) -> Tuned:
    """Find the rule. ``membership`` is each row's group, or None without groups."""
    baseline = _untuned_score(problem, sample, n_jobs)

    def solve(calibrator: Calibrator | None) -> Tuned:
        seen = replace(sample, proba=calibrated(calibrator, sample.proba))
        share = shares(shrinkage, sample, calibrator is not None, bool(problem.bounds))
        oracle = make_oracle(problem, seen, membership, shrinkage=share, n_jobs=n_jobs)
        solution = best_mixture(
            problem,
            oracle,
            oracle.evaluate(oracle.untuned()),
            randomize=randomize,
            max_iter=max_iter,
            tol=tol,
            verbose=verbose,
        )
        rules = oracle.classifiers(solution.mixture)
        results = []
        if problem.bounds:
            policy = policy_of(rules, seen.proba, membership, n_jobs)
            results = problem.results(seen, policy, membership)
        score = problem.objective(oracle.observed(solution.mixture.confusion))
        return Tuned(calibrator, rules, score, baseline, solution.history, results)

    if calibration is None:
        return solve(None)
    tuned = solve(fit_calibrator(calibration, sample, problem.metric._ordinal))
    # With rare labels, a score below the baseline is mostly noise, and the calibrated
    # rule still wins on new rows. With plenty, the observed labels have the last word.
    free = is_auto(calibration) and is_auto(shrinkage) and not problem.bounds
    if free and tuned.score < baseline and is_plentiful(sample):
        return solve(None)
    return tuned


def _untuned_score(problem: Problem, sample: Sample, n_jobs: int | None) -> float:
    """Score the base model's own decisions, before any calibration."""
    oracle = make_oracle(problem, sample, None, n_jobs=n_jobs)
    confusion = oracle.evaluate(oracle.untuned()).confusion
    if problem.form == "matrix":
        problem.metric._warn_if_undefined(confusion[0])
    return problem.objective(confusion)
