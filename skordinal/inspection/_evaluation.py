"""A fitted model's decisions on some rows: their scores, and the bounds' verdicts."""

import math
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Literal, Self, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skordinal._data._containers import column_names, n_rows_of, select_columns
from skordinal._data._sample import Sample
from skordinal._data._target import Target
from skordinal._data._types import Csr, Data, Floats, Indices, Label, Plain
from skordinal._data._validation import as_groups, as_weights
from skordinal._data._wrappers import split_pipeline
from skordinal._fitting._routing import through_front
from skordinal._rules._base import decision_variances
from skordinal._solver._problem import Problem
from skordinal._uncertainty._evidence import Result, measure
from skordinal._uncertainty._limits import Bootstrap, Interval
from skordinal.constraints._base import BaseConstraint, features_of, form_of, metrics_of
from skordinal.constraints._bounds import Bound
from skordinal.constraints._constraints import metric_bound
from skordinal.constraints._groups import Columns, Groups
from skordinal.decision._inputs import as_table
from skordinal.decision._rule import DecisionRule, tuned_of
from skordinal.decision._tuned import Tuned
from skordinal.meta import FrankWolfeMetricClassifier
from skordinal.metrics._definitions import without_actions
from skordinal.metrics._form import MATRIX, Confusion, Form

Verdict: TypeAlias = Literal["held", "breached", "undecided"]


@dataclass(frozen=True)
class Subject:
    """The rule or the estimator that is inspected, and the steps that precede it."""

    model: DecisionRule | FrankWolfeMetricClassifier
    steps: list[BaseEstimator]

    @classmethod
    def of(cls, estimator: BaseEstimator) -> Self:
        """Look inside searches, pipelines and frozen estimators."""
        steps, model = split_pipeline(estimator)
        if not isinstance(model, DecisionRule | FrankWolfeMetricClassifier):
            raise TypeError(
                "The estimator must be a FrankWolfeMetricClassifier or a "
                "DecisionRule, or a Pipeline or fitted search that ends in one, "
                f"got a {type(model).__name__}. To score any other model, give its "
                "predictions to compare_decisions."
            )
        return cls(model, steps)

    @property
    def rule(self) -> DecisionRule:
        """The model's fitted rule, which may be the model itself."""
        check_is_fitted(self.model)
        if isinstance(self.model, DecisionRule):
            return self.model
        return self.model.decision_

    def arguments(self, sensitive_features: Data, amounts: Data) -> Plain:
        """Return the keywords that give a rule what the estimator reads from X."""
        arguments = {"sensitive_features": sensitive_features, "amounts": amounts}
        given = {name: value for name, value in arguments.items() if value is not None}
        if given and not isinstance(self.model, DecisionRule):
            raise ValueError(
                f"{next(iter(given))} is for a DecisionRule. A "
                "FrankWolfeMetricClassifier reads them from X."
            )
        return given

    def amounts(self, X: Data, amounts: Data, n_rows: int) -> Floats | None:
        """Return each row's amount, or None if the metric reads none."""
        if isinstance(self.model, DecisionRule):
            return tuned_of(self.rule).metric.read_amounts(amounts, n_rows)
        return self.model._amounts(X)

    def sensitive_groups(
        self, features: list[Label], X: Data, seen: Data, sensitive_features: Data
    ) -> tuple[Groups, Indices | None]:
        """Return the groups that some features make, and each row's among them.

        ``seen`` is X as the model gets it. Columns that have names are taken from X
        itself, since a Pipeline's steps may drop them.
        """
        own = tuned_of(self.rule).groups
        name = "X"
        if sensitive_features is not None or isinstance(self.model, DecisionRule):
            name = "sensitive_features"
            needed = list(dict.fromkeys([*own.features, *features]))
            table = as_table(sensitive_features, needed, n_rows_of(seen))
        elif features != own.features and set(features) <= set(column_names(X)):
            table = X
        else:
            table = seen
        if features == own.features:
            return own, own.assign(table, name)
        return Groups.of(Columns.read(table, features, name), features)


@dataclass(frozen=True)
class Evaluation:
    """The true labels and both kinds of decision, as indicator matrices.

    ``sample.outputs`` holds the tuned decisions, and ``untuned`` the base model's own.
    Rows without weight are left out, and ``sample.rows`` are the places of the others.
    ``expected_labels`` are the columns of the labels that the tuning rows had.
    Unless it ``has_labels``, the tuned decisions stand in for ``sample.truth``.
    ``fitted_results`` is empty if the problem's constraints are not the model's own.
    """

    problem: Problem
    sample: Sample
    untuned: Csr
    randomized_share: float
    fitted_results: list[Result]
    expected_labels: Indices
    has_labels: bool

    @property
    def n_classes(self) -> int:
        """How many of the target's columns are classes or labels, and not actions."""
        return len(without_actions(self.problem.target))

    def take(self, rows: Indices) -> Self:
        """Return the evaluation of some rows alone."""
        sample = replace(self.sample.take(rows), rows=np.arange(len(rows)))
        return replace(self, sample=sample, untuned=self.untuned[rows])

    def score(self, decisions: Csr, bootstrap: Bootstrap) -> Interval:
        """Return `score`, which is NaN for rows that have no labels."""
        if not self.has_labels:
            return Interval(math.nan, math.nan, math.nan, np.empty(0))
        return score(self.problem, self.sample, decisions, bootstrap)

    def shares(self) -> dict[Label, float]:
        """Return the weighted share of the rows that gets each tuned decision."""
        weights = self.sample.row_weights
        shares = weights @ self.sample.outputs / weights.sum()
        return dict(zip(self.problem.target.labels, shares.tolist(), strict=True))

    def confusions(self, form: Form) -> list[Confusion]:
        """Return the untuned and the tuned counts."""
        return [
            form.of_decisions(self.sample.truth, decisions, self.sample.row_weights)
            for decisions in (self.untuned, self.sample.outputs)
        ]


def evaluate(
    estimator: BaseEstimator,
    X: Data,
    y: Data,
    *,
    sample_weight: Data,
    sensitive_features: Data,
    amounts: Data,
    groups: Data = None,
    constraints: list[BaseConstraint] | None = None,
) -> Evaluation:
    """Return the untuned and the tuned decisions on these rows.

    Classes of y that ``fit`` never saw are added to the target. Any ``constraints``
    replace the model's own.
    """
    subject = Subject.of(estimator)
    model = subject.model
    fitted = tuned_of(subject.rule)
    problem = fitted.problem if y is None else fitted.problem_for(y)
    names = list(getattr(model, "feature_names_in_", []))
    seen = select_columns(through_front(estimator, X), names)
    is_fair_rule = isinstance(model, DecisionRule) and fitted.groups.features
    arguments = subject.arguments(sensitive_features if is_fair_rule else None, amounts)
    tuned = problem.target.encode(model.predict(seen, **arguments))
    truth = tuned if y is None else problem.target.encode(y)
    if truth.shape != tuned.shape:
        raise ValueError(
            f"y must have the shape of the model's decisions, {tuned.shape}, got "
            f"{truth.shape}."
        )
    checked = problem.constraints if constraints is None else constraints
    sensitive, membership = subject.sensitive_groups(
        features_of(checked), X, seen, sensitive_features
    )
    if constraints is not None:
        for metric in metrics_of(constraints):
            metric.require_counts("a constraint")
            metric.check_order(problem.target)
        form = MATRIX if form_of(checked) is MATRIX else problem.form
        problem = replace(problem, constraints=checked, groups=sensitive, form=form)
    n_rows = truth.shape[0]
    sample = Sample(
        outputs=tuned,
        truth=truth,
        weights=as_weights(sample_weight, n_rows),
        rows=np.arange(n_rows),
        membership=membership,
        related=as_groups(groups, n_rows),
        amounts=subject.amounts(seen, amounts, n_rows),
    )
    kept = np.flatnonzero(sample.row_weights)
    policy = sp.csr_array(model.predict_policy(seen, **arguments))
    is_random = decision_variances(policy) > 0
    return Evaluation(
        problem=problem,
        sample=sample.take(kept),
        untuned=problem.target.encode(model.predict_untuned(seen))[kept],
        expected_labels=_expected_labels(fitted, problem.target),
        randomized_share=float(np.average(is_random, weights=sample.weights)),
        fitted_results=subject.rule.constraint_results_ if constraints is None else [],
        has_labels=y is not None,
    )


def _expected_labels(tuned: Tuned, target: Target) -> Indices:
    if target.multilabel:
        return np.arange(len(target))
    frequencies = tuned.summary.frequencies
    occurs = slice(None) if frequencies is None else frequencies > 0
    return target.codes(tuned.target.classes[occurs])


class Finding(Result):
    """One entry of a report's ``constraints``."""

    interval: tuple[float, float]
    verdict: Verdict


def count_units(sample: Sample) -> int:
    """Return the number of groups of related rows, or of rows if there are none."""
    return len(sample) if sample.related is None else len(np.unique(sample.related))


def check_enough_units(sample: Sample) -> None:
    """Refuse a sample that leaves nothing to resample."""
    if count_units(sample) < 2:
        units = "rows" if sample.related is None else "groups of related rows"
        raise ValueError(f"A bootstrap interval needs 2 {units} or more, got 1.")


def score(
    problem: Problem, sample: Sample, decisions: Csr, bootstrap: Bootstrap
) -> Interval:
    """Return the metric of the decisions, with its interval. A loss is not negated."""
    metric = problem.metric
    evidence = problem.evidence(sample, decisions)
    if metric.is_row_mean:
        extremes = np.array([0.0, 1.0])
        if problem.prices is not None and sample.amounts is not None:
            flat, per_unit = np.split(problem.prices, 2)
            extremes = np.ravel(flat + (evidence.shares @ sample.amounts) * per_unit)
        values = metric.sign * problem.row_values(sample, decisions)
        found = bootstrap.on_mean(values, extremes, evidence)
    else:
        # A metric that jumps takes its spread from the smooth one that the solver uses.
        smooth = metric if metric.has_slope else metric.smoothed(len(sample))
        bound = metric_bound(smooth, problem.target, problem.form)
        found = bootstrap.on_counts(bound, evidence)
    # Adding 0 turns a negated loss's -0.0 into 0.0.
    value = metric.sign * problem.score(sample, decisions) + 0.0
    ends = np.add(found.ends, 0 if metric.has_slope else value - found.value)
    low, high = ends.clip(*metric.value_range).tolist()
    return replace(found, value=value, low=low, high=high)


def gain(
    problem: Problem, sample: Sample, new: Interval, old: Interval, bootstrap: Bootstrap
) -> Interval:
    """Return how much better one score is than another; for a loss, how much lower."""
    higher, lower = (new, old) if problem.metric.greater_is_better else (old, new)
    return bootstrap.on_difference(higher, lower, sample.related)


def judge(evaluation: Evaluation, bootstrap: Bootstrap) -> list[Finding]:
    """Measure each bound again on the evaluated rows, and judge it."""
    problem = evaluation.problem
    evidence = problem.evidence(evaluation.sample, evaluation.sample.outputs)
    support = evidence.shares @ evidence.truth
    lacks_label = (
        evaluation.has_labels and not support[evaluation.expected_labels].all()
    )
    findings = []
    for bound, fitted in zip_longest(problem.bounds, evaluation.fitted_results):
        result = measure(bound, evidence)
        if fitted:
            result = fitted | result
        interval = math.nan, math.nan
        is_readable = evaluation.has_labels or not bound.reads_truth
        if is_readable and evidence.can_measure(bound):
            interval = bootstrap.on_counts(bound, evidence).ends
        else:
            result["value"] = result["standard_error"] = result["slack"] = math.nan
        if lacks_label and bound.weighs_labels_alike:
            # These rows say nothing of a label that counts as much as any other.
            interval = math.nan, math.nan
        elif lacks_label and bound.gap and not bound.gap.rates(evidence.stack)[1].all():
            # The rates that these rows leave undefined may differ by any amount.
            interval = interval[0], 1.0 if np.isfinite(interval[0]) else math.nan
        verdict = _verdict(bound, interval)
        findings.append(Finding(**result, interval=interval, verdict=verdict))
    return findings


def _verdict(bound: Bound, interval: tuple[float, float]) -> Verdict:
    if np.isnan(interval).any():
        return "undecided"
    ends_hold = [bound.holds(end) for end in interval]
    if all(ends_hold):
        return "held"
    return "undecided" if any(ends_hold) else "breached"
