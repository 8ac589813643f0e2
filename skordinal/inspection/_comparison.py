"""A fitted model's untuned and tuned decisions on the same rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from skordinal._data import Csr, Data, Floats, Sample, as_weights, in_order
from skordinal._rules import decision_variances
from skordinal._solver import Problem
from skordinal.constraints._evidence import Result
from skordinal.decision import tuned_of
from skordinal.inspection._subject import Subject
from skordinal.metrics._definitions import without_actions
from skordinal.metrics._form import Confusion, Form


@dataclass(frozen=True)
class Comparison:
    """The true labels and both kinds of decision, as indicator matrices.

    ``sample.outputs`` holds the tuned decisions, and ``untuned`` the base model's own.
    """

    problem: Problem
    sample: Sample
    untuned: Csr
    randomized_share: float
    fitted_results: list[Result]

    @property
    def n_classes(self) -> int:
        """How many of the target's columns are classes or labels, and not actions."""
        return len(without_actions(self.problem.target))

    def confusions(self, form: Form, weights: Floats | None = None) -> list[Confusion]:
        """Return the untuned and the tuned counts."""
        if weights is None:
            weights = self.sample.row_weights
        return [
            form.of_decisions(self.sample.truth, decisions, weights)
            for decisions in (self.untuned, self.sample.outputs)
        ]

    def scores(self) -> list[float]:
        """Return the untuned and the tuned metric, a loss negated."""
        sides = self.untuned, self.sample.outputs
        return [self.problem.score(self.sample, decisions) for decisions in sides]

    def constraint_results(self) -> list[Result]:
        """Return the fit's ``constraint_results_``, measured again on these rows."""
        found = self.problem.results(self.sample, self.sample.outputs)
        return [old | new for old, new in zip(self.fitted_results, found, strict=True)]


def compare(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    sensitive_features: Data,
) -> Comparison:
    """Return the untuned and the tuned decisions on these rows.

    Classes of y that ``fit`` never saw are added to the target.
    """
    subject = Subject.of(estimator)
    model = subject.model
    problem = tuned_of(subject.rule).problem(y)
    X = in_order(subject.transform(X), list(getattr(model, "feature_names_in_", [])))
    groups = subject.group_arguments(sensitive_features)
    tuned = problem.target.encode(model.predict(X, **groups))
    truth = problem.target.encode(y)
    if truth.shape != tuned.shape:
        raise ValueError(
            f"y must have the shape of the model's decisions, {tuned.shape}, got "
            f"{truth.shape}."
        )
    n_rows = truth.shape[0]
    weights = as_weights(sample_weight, n_rows)
    membership = subject.membership(X, sensitive_features, n_rows)
    policy = sp.csr_array(model.predict_policy(X, **groups))
    is_random = decision_variances(policy) > 0
    return Comparison(
        problem=problem,
        sample=Sample(tuned, truth, weights, np.arange(n_rows), membership),
        untuned=problem.target.encode(model.predict_untuned(X)),
        randomized_share=float(np.average(is_random, weights=weights)),
        fitted_results=subject.rule.constraint_results_,
    )
