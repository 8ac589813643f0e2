"""Displays of tuning: the solver's progress, and what one metric costs in another."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import make_pipeline

from skordinal._data._types import Data, Plain
from skordinal._data._validation import check_parameter
from skordinal._stored import Stored
from skordinal.constraints import Constraint
from skordinal.constraints._base import BaseConstraint, Measured, as_constraints
from skordinal.constraints._bounds import InfeasibleError
from skordinal.decision._rule import DecisionRule
from skordinal.inspection._evaluation import Subject
from skordinal.inspection._plotting import Axes, Option, axes_or_new, plot_label
from skordinal.meta._held_out import rule_of, tune_out_of_fold
from skordinal.metrics._metric import MetricLike, define

# The parameters in which a constraint can hold its bound.
_BOUND_PARAMETERS = "at_least", "at_most", "tolerance"


@dataclass(eq=False, repr=False)
class ConvergenceDisplay(Stored):
    """The solver's objective after each step.

    With shrinkage, the objective is on partly expected counts, so it need not end at
    ``best_score_``. Under constraints it can fall, as the rule becomes feasible.

    Parameters
    ----------
    utilities : array-like
        The objective, beginning with the starting rule's.
    metric_name : str, default="utility"
        The label of the y axis.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib objects
        What ``plot`` drew, and where.

    Examples
    --------
    >>> from skordinal.inspection import ConvergenceDisplay
    >>> ConvergenceDisplay([0.51, 0.55, 0.56]).plot().ax_.get_xlabel()
    'Step'
    """

    utilities: Data
    metric_name: str = field(default="utility", kw_only=True)

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, ax: "Axes | None" = None, **kwargs: Option
    ) -> Self:
        """Plot a fitted model's history. A loss is shown as it is, not negated.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`~skordinal.FrankWolfeMetricClassifier` or
            :class:`~skordinal.DecisionRule`, or a Pipeline or search that ends in one.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        ConvergenceDisplay
            The display.
        """
        rule = Subject.of(estimator).rule
        metric = define(rule.metric_)
        values = [metric.sign * utility for utility in rule.history_["utilities"]]
        return cls(values, metric_name=metric.title(rule._target)).plot(ax=ax, **kwargs)

    def plot(self, ax: "Axes | None" = None, **kwargs: Option) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        ConvergenceDisplay
            The display.
        """
        self.ax_ = axes_or_new(ax, type(self).__name__)
        self.figure_ = self.ax_.figure
        kwargs.setdefault("marker", "o")
        (self.line_,) = self.ax_.plot(np.asarray(self.utilities), **kwargs)
        self.ax_.set(xlabel="Step", ylabel=plot_label(self.metric_name))
        self.ax_.locator_params(axis="x", integer=True, min_n_ticks=1)
        return self


@dataclass(eq=False, repr=False)
class TradeOffDisplay(Stored):
    """The best metric that can be had at each value of another, or of a constraint.

    Parameters
    ----------
    values, scores : array-like of shape (n_points,)
        The other quantity and the metric; NaN where no rule was feasible.
    bounds : array-like of shape (n_points,), default=None
        The bound that gave each point.
    against_name, metric_name : str, default=""
        The labels of the x and y axes.

    Attributes
    ----------
    line_, ax_, figure_ : matplotlib objects
        What ``plot`` drew, and where.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skordinal import FrankWolfeMetricClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> from skordinal.inspection import TradeOffDisplay
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = FrankWolfeMetricClassifier(GaussianNB(), metric="accuracy")
    >>> display = TradeOffDisplay.from_estimator(
    ...     model, X, y, against="balanced_accuracy", bounds=3
    ... )
    >>> display.scores[:2].round(2)
    array([0.59, 0.57])
    """

    values: Data
    scores: Data
    bounds: Data = field(default=None, kw_only=True)
    against_name: str = field(default="", kw_only=True)
    metric_name: str = field(default="", kw_only=True)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: Data,
        *,
        against: MetricLike | BaseConstraint,
        bounds: Data = 10,
        sample_weight: Data = None,
        fit_params: Plain | None = None,
        ax: "Axes | None" = None,
        sensitive_features: Data = None,
        amounts: Data = None,
        **kwargs: Option,
    ) -> Self:
        """Tune a rule at each bound, on one set of held-out outputs, and plot.

        The points are on the rows that they were tuned on, so they are as optimistic
        as ``best_score_``. The estimator's own constraints hold at every point.

        Parameters
        ----------
        estimator : estimator
            A :class:`~skordinal.FrankWolfeMetricClassifier` or
            :class:`~skordinal.DecisionRule`, or a Pipeline or fitted search that ends
            in one. It need not be fitted, and is not changed.
        X : object
            The training rows.
        y : array-like or sparse matrix
            Their labels.
        against : str, Metric or constraint
            A second metric, or a constraint with one bound.
        bounds : int or array-like, default=10
            The bounds to try, or how many. Those run evenly from the unconstrained
            value to the constraint's own bound, or to the second metric's best value.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        fit_params : dict, default=None
            Parameters for the tuned model's ``fit``, such as ``groups``.
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.
        sensitive_features : array-like, default=None
            For a :class:`~skordinal.DecisionRule`, the columns that hold the groups.
        amounts : array-like of shape (n_samples,), default=None
            Each row's amount, for a :class:`~skordinal.DecisionRule` whose cost has
            ``per_unit``.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        TradeOffDisplay
            The display.
        """
        if np.isscalar(bounds):
            check_parameter(bounds, "bounds", Integral, min_val=2)
        ax = axes_or_new(ax, cls.__name__)
        subject = Subject.of(estimator)
        metric = define(subject.model.metric)
        fixed = as_constraints(subject.model.constraints)
        varied, parameter = _varied_constraint(against)
        params = (fit_params or {}) | subject.arguments(sensitive_features, amounts)
        # The last constraint bounds nothing, but has the quantity reported.
        measured = [*fixed, Measured(varied)]
        tune = _make_tuner(subject, measured, X, y, sample_weight, params)
        loosest = tune()
        unbounded = loosest.constraint_results_[-1]

        if isinstance(bounds, Integral):
            if isinstance(against, BaseConstraint):
                tightest = getattr(varied, parameter)
            else:
                try:
                    best_score = tune(metric=against, constraints=fixed).best_score_
                except ValueError as error:
                    if not (metric.actions or metric.needs_amounts):
                        raise
                    raise ValueError(
                        "The range of bounds cannot be found for a cost with actions "
                        "or amounts. Give bounds as a list of values."
                    ) from error
                sign = define(against).sign
                tightest = sign * max(best_score, sign * unbounded["value"])
            bounds = np.linspace(unbounded["value"], tightest, int(bounds))
        bounds = np.array(bounds)

        values = np.full(len(bounds), np.nan)
        scores = np.full(len(bounds), np.nan)
        for i, bound in enumerate(bounds):
            constraint = clone(varied).set_params(**{parameter: bound})
            with suppress(InfeasibleError):
                rule = tune(constraints=[*fixed, constraint])
                values[i] = rule.constraint_results_[-1]["value"]
                scores[i] = metric.sign * rule.best_score_
        display = cls(
            values,
            scores,
            bounds=bounds,
            against_name=unbounded["constraint"],
            metric_name=metric.title(loosest._target),
        )
        return display.plot(ax=ax, **kwargs)

    def plot(self, ax: "Axes | None" = None, **kwargs: Option) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw; a new figure by default.
        **kwargs : dict
            Passed to matplotlib's ``plot``.

        Returns
        -------
        TradeOffDisplay
            The display.
        """
        self.ax_ = axes_or_new(ax, type(self).__name__)
        self.figure_ = self.ax_.figure
        points = np.array([self.values, self.scores])
        points = points[:, np.argsort(points[0])]
        kwargs.setdefault("marker", "o")
        (self.line_,) = self.ax_.plot(*points, **kwargs)
        self.ax_.set(
            xlabel=plot_label(self.against_name), ylabel=plot_label(self.metric_name)
        )
        return self


def _varied_constraint(
    against: MetricLike | BaseConstraint,
) -> tuple[BaseConstraint, str]:
    """Return the constraint to vary, and the name of the parameter with its bound."""
    if not isinstance(against, BaseConstraint):
        parameter = "at_least" if define(against).greater_is_better else "at_most"
        return Constraint(against).set_params(**{parameter: 0.0}), parameter
    given = [
        name for name in _BOUND_PARAMETERS if getattr(against, name, None) is not None
    ]
    if len(given) != 1:
        raise ValueError(f"against must have exactly one bound, got {against!r}.")
    return against, given[0]


def _make_tuner(
    subject: Subject,
    constraints: list[BaseConstraint],
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
) -> Callable[..., DecisionRule]:
    """Return a function that tunes a rule with some of its parameters changed.

    A pipeline's earlier steps and the folds' models are fitted only once, here.
    """
    for step in map(clone, subject.steps):
        if hasattr(step, "fit_resample"):
            X, y = step.fit_resample(X, y)
        else:
            # A Pipeline also takes a transformer that has no fit_transform.
            X = make_pipeline(step).fit_transform(X, y)
    model = clone(subject.model).set_params(constraints=constraints)
    if isinstance(model, DecisionRule):

        def refit(**changes: object) -> DecisionRule:
            rule = clone(model).set_params(**changes)
            arguments = {"sample_weight": sample_weight} | params
            if "metric" in changes:
                # The amounts are for the model's own metric.
                arguments.pop("amounts", None)
            return rule.fit(X, y, **arguments)

        return refit

    run = tune_out_of_fold(model, X, y, sample_weight, params)

    def retune(**changes: object) -> DecisionRule:
        rule = rule_of(model).set_params(**changes)
        run.outputs.retune(run.rule, rule, None)
        return rule

    return retune
