"""What one metric costs in another."""

from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data import Data, Plain, check_parameter
from skordinal._stored import Stored
from skordinal.constraints import BaseConstraint
from skordinal.inspection._plotting import Axes, Option, axes_or_new, plot_label
from skordinal.inspection._trade_off import sweep
from skordinal.metrics import MetricLike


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
    >>> display.scores.round(2)
    array([0.59, 0.57, 0.4 ])
    """

    def __init__(
        self,
        values: Data,
        scores: Data,
        *,
        bounds: Data = None,
        against_name: str = "",
        metric_name: str = "",
    ) -> None:
        self.values = values
        self.scores = scores
        self.bounds = bounds
        self.against_name = against_name
        self.metric_name = metric_name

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
        curve = sweep(
            estimator,
            X,
            y,
            against,
            bounds,
            sample_weight,
            fit_params or {},
            sensitive_features,
        )
        return cls(**vars(curve)).plot(ax=ax, **kwargs)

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
