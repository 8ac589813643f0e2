"""The rule or the estimator that is inspected, behind one interface."""

from dataclasses import dataclass
from typing import Self

from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skordinal._data import Data, Indices, Plain
from skordinal.decision import DecisionRule, read_membership, tuned_of
from skordinal.meta import FrankWolfeMetricClassifier


@dataclass(frozen=True)
class Subject:
    """A rule or an estimator, and the pipelines' steps that come before it."""

    model: DecisionRule | FrankWolfeMetricClassifier
    steps: list[BaseEstimator]

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Self:
        """Look inside searches, pipelines and frozen estimators."""
        model, steps = estimator, []
        while not isinstance(model, DecisionRule | FrankWolfeMetricClassifier):
            if isinstance(model, Pipeline):
                steps += [
                    step
                    for _, step in model.steps[:-1]
                    if step not in (None, "passthrough")
                ]
                model = model[-1]
            elif isinstance(model, FrozenEstimator):
                model = model.estimator
            elif hasattr(model, "best_estimator_"):
                model = model.best_estimator_
            else:
                raise TypeError(
                    "The estimator must be a FrankWolfeMetricClassifier or a "
                    "DecisionRule, or a Pipeline or fitted search that ends in one, "
                    f"got {estimator!r}."
                )
        return cls(model, steps)

    @property
    def rule(self) -> DecisionRule:
        check_is_fitted(self.model)
        return (
            self.model if isinstance(self.model, DecisionRule) else self.model.decision_
        )

    def transform(self, X: Data) -> Data:
        """Apply the steps as ``predict`` does, which passes over samplers."""
        for step in self.steps:
            X = X if hasattr(step, "fit_resample") else step.transform(X)
        return X

    def group_arguments(self, sensitive_features: Data) -> Plain:
        """Return the keywords that give the model its groups."""
        if isinstance(self.model, DecisionRule):
            return {"sensitive_features": sensitive_features}
        if sensitive_features is not None:
            raise ValueError(
                "sensitive_features is for a DecisionRule. A "
                "FrankWolfeMetricClassifier reads its groups from X."
            )
        return {}

    def membership(
        self, X: Data, sensitive_features: Data, n_rows: int
    ) -> Indices | None:
        tuned = tuned_of(self.rule)
        if isinstance(self.model, DecisionRule):
            return read_membership(tuned.groups, sensitive_features, n_rows)
        return tuned.groups.assign(X, "X")
