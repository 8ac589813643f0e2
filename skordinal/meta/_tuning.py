"""From held-out probabilities to a decision rule."""

from dataclasses import dataclass
from typing import Any

from skordinal.meta._policy import policy_of
from skordinal.meta._problem import Problem, Sample
from skordinal.meta._solving import best_mixture, make_oracle
from skordinal.rules._jit import Array


@dataclass(frozen=True)
class Tuned:
    """One randomized classifier per group, and its scores on the observed labels."""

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
    randomize: bool,
    max_iter: int,
    tol: float,
    n_jobs: int | None,
    verbose: bool,
) -> Tuned:
    """Find the rule. ``membership`` is each row's group, or None without groups."""
    oracle = make_oracle(problem, sample, membership, n_jobs=n_jobs)
    untuned = oracle.evaluate(oracle.untuned())
    if problem.form == "matrix":
        problem.metric._warn_if_undefined(oracle.observed(untuned.confusion)[0])
    solution = best_mixture(
        problem,
        oracle,
        untuned,
        randomize=randomize,
        max_iter=max_iter,
        tol=tol,
        verbose=verbose,
    )
    rules = oracle.classifiers(solution.mixture)
    results = []
    if problem.bounds:
        policy = policy_of(rules, sample.proba, membership, n_jobs)
        results = problem.results(sample, policy, membership)
    return Tuned(
        rules,
        problem.objective(oracle.observed(solution.mixture.confusion)),
        problem.objective(oracle.observed(untuned.confusion)),
        solution.history,
        results,
    )
