"""A fitted model's untuned and tuned decisions on the same rows."""

from dataclasses import dataclass, replace
from typing import Any

import scipy.sparse as sp
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skordinal._frames import in_order
from skordinal._weights import weights_or_ones
from skordinal.meta import FrankWolfeMetricClassifier
from skordinal.meta._base_model import probabilities
from skordinal.meta._problem import Problem, pose
from skordinal.meta._target import ClassTarget
from skordinal.metrics._confusion import confusion_of_decisions
from skordinal.rules._gains import untuned_gains
from skordinal.rules._jit import Array
from skordinal.rules._randomized import RandomizedWeightedClassifier
from skordinal.targets import as_indicator, one_hot


def unwrap(estimator: Any) -> tuple[FrankWolfeMetricClassifier, list[Any]]:
    """Return the tuned model inside searches and pipelines, and the steps before it."""
    model, steps = estimator, []
    while not isinstance(model, FrankWolfeMetricClassifier):
        if isinstance(model, Pipeline):
            steps += [model[:-1]] if len(model) > 1 else []
            model = model[-1]
        elif isinstance(model, FrozenEstimator):
            model = model.estimator
        elif hasattr(model, "best_estimator_"):
            model = model.best_estimator_
        else:
            raise TypeError(
                "The estimator must be a FrankWolfeMetricClassifier, or a Pipeline or "
                f"fitted search that ends in one, got {estimator!r}."
            )
    return model, steps


@dataclass(frozen=True)
class Comparison:
    """True labels and both decisions as CSR indicators, over ``labels``."""

    model: FrankWolfeMetricClassifier
    X: Any
    problem: Problem
    labels: list[Any]
    true: sp.csr_array
    untuned: sp.csr_array
    tuned: sp.csr_array
    weights: Array

    def confusions(self, form: str, weights: Array | None = None) -> list[Array]:
        """Return the untuned and the tuned counts."""
        weights = self.weights if weights is None else weights
        return [
            confusion_of_decisions(self.true, decisions, weights, form)
            for decisions in (self.untuned, self.tuned)
        ]


def compare(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Comparison:
    """Predict both ways. Classes of y that ``fit`` never saw are added to the scale."""
    model, steps = unwrap(estimator)
    check_is_fitted(model)
    for step in steps:
        X = step.transform(X)
    X = in_order(X, model._columns)
    fitted = target = model._target
    scale = fitted.scale_for(y)
    if isinstance(fitted, ClassTarget):
        target = replace(fitted, scale=scale)  # type: ignore[arg-type]
    problem = pose(model.metric, model.k, model.constraints, target, X, slice(None))

    def indicator(labels: Any) -> sp.csr_array:
        if target.scale is None:
            return as_indicator(labels)
        return one_hot(target.scale.encode(labels), len(target.classes))

    a, b = untuned_gains(len(fitted.classes))
    plain = RandomizedWeightedClassifier(problem.k, [a], [b], [1])
    proba = probabilities(model.estimator_, X, fitted)
    untuned = indicator(fitted.decode(plain._decide(proba, None, model.n_jobs)))
    true, tuned = indicator(y), indicator(model.predict(X))
    if true.shape != tuned.shape:
        raise ValueError(
            f"y must have the shape of the model's decisions, {tuned.shape}, got "
            f"{true.shape}."
        )
    weights = weights_or_ones(sample_weight, true.shape[0])
    return Comparison(model, X, problem, target.labels, true, untuned, tuned, weights)
