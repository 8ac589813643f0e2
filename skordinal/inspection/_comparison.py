"""A fitted model's untuned and tuned decisions on the same rows."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator

from skordinal._data import Csr, Data, Floats, Sample, as_weights, in_order
from skordinal._rules import decision_variances
from skordinal._solver import Problem
from skordinal.constraints import Result
from skordinal.decision import tuned_of
from skordinal.inspection._subject import Subject
from skordinal.metrics import Confusion, Form, without_actions


@dataclass(frozen=True)
class Comparison:
    """Both decisions as indicators. The sample's outputs are the tuned ones."""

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
        weights = self.sample.row_weights if weights is None else weights
        return [
            form.of_decisions(self.sample.truth, decisions, weights)
            for decisions in (self.untuned, self.sample.outputs)
        ]

    def scores(self) -> list[float]:
        """Return the untuned and the tuned metric, a loss negated."""
        sides = self.untuned, self.sample.outputs
        return [self.problem.score(self.sample, decisions) for decisions in sides]

    def constraint_results(self) -> list[Result]:
        """Measure the bounds on these rows; how they were tightened is the fit's."""
        found = self.problem.results(self.sample, self.sample.outputs)
        return [old | new for old, new in zip(self.fitted_results, found, strict=True)]


def compare(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    sample_weight: Data,
    sensitive_features: Data,
) -> Comparison:
    """Predict both ways. Classes of y that ``fit`` never saw join the target."""
    subject = Subject.of(estimator)
    problem, model = tuned_of(subject.rule).problem(y), subject.model
    X = in_order(subject.transform(X), list(getattr(model, "feature_names_in_", [])))
    groups, encode = subject.group_arguments(sensitive_features), problem.target.encode
    tuned, truth = encode(model.predict(X, **groups)), encode(y)
    if truth.shape != tuned.shape:
        raise ValueError(
            f"y must have the shape of the model's decisions, {tuned.shape}, got "
            f"{truth.shape}."
        )
    rows = np.arange(truth.shape[0])
    weights, membership = (
        as_weights(sample_weight, len(rows)),
        subject.membership(X, sensitive_features, len(rows)),
    )
    is_random = decision_variances(sp.csr_array(model.predict_policy(X, **groups))) > 0
    return Comparison(
        problem,
        Sample(tuned, truth, weights, rows, membership),
        encode(model.predict_untuned(X)),
        float(np.average(is_random, weights=weights)),
        subject.rule.constraint_results_,
    )
