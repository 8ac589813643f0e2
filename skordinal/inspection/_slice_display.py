"""A rule's score and its bounded quantities, slice by slice."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data._types import Data, Floats, Indices, Seed
from skordinal._stored import Stored
from skordinal.constraints._base import Constraints
from skordinal.inspection._evaluation import Finding
from skordinal.inspection._plotting import (
    SLANTED,
    Axes,
    Option,
    as_panels,
    axes_or_new,
    plot_label,
)
from skordinal.inspection._report import decision_report
from skordinal.inspection._slices import SliceTable, slice_text
from skordinal.inspection._tables import limit_text, most_given, name_text

# The markers differ too, for readers who cannot tell the colours apart.
_VERDICT_STYLES = {
    "held": {"color": "tab:green", "marker": "o"},
    "undecided": {"color": "tab:gray", "marker": "o", "markerfacecolor": "white"},
    "breached": {"color": "tab:red", "marker": "X"},
}
# With more slices than this, only some are named on the axis.
_MAX_TICKS = 30
# Names that would take more characters than this side by side are slanted.
_MAX_UPRIGHT_CHARACTERS = 60
# The characters in a line of a y axis's label, which is about as long as its panel.
_MAX_LABEL_LINE = 24


@dataclass(eq=False, repr=False)
class SliceDisplay(Stored):
    """The score and each bounded quantity by slice, with their intervals.

    Each bound is a dashed line, and each point under it is marked with its verdict.

    Parameters
    ----------
    slices : dict of lists
        The ``slices`` of a :class:`DecisionReport`.
    metric_name : str, default="score"
        The label of the first panel.

    Attributes
    ----------
    ax_ : list of matplotlib Axes
        A panel for the score or the decisions' shares, and then one for each bound.
    figure_ : matplotlib Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skordinal import FrankWolfeMetricClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> from skordinal.inspection import SliceDisplay
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = FrankWolfeMetricClassifier(GaussianNB(), metric="mae")
    >>> model = model.fit(X[::2], y[::2])
    >>> is_strong = X[1::2, 10] > 11
    >>> display = SliceDisplay.from_estimator(model, X[1::2], y[1::2], by=is_strong)
    >>> display.slices["slice"]
    [False, True]
    """

    slices: SliceTable | None
    metric_name: str = field(default="score", kw_only=True)

    @classmethod
    def from_estimator(
        cls,
        model: BaseEstimator,
        X: Data,
        y: Data = None,
        *,
        by: Data,
        sample_weight: Data = None,
        groups: Data = None,
        amounts: Data = None,
        sensitive_features: Data = None,
        n_resamples: int = 1000,
        confidence_level: float = 0.95,
        random_state: Seed | np.random.Generator = 0,
        ax: "Axes | None" = None,
        constraints: Constraints = None,
        **kwargs: Option,
    ) -> Self:
        """Plot the ``slices`` that :func:`decision_report` gives for these arguments.

        Parameters
        ----------
        model : estimator
            A fitted :class:`~skordinal.FrankWolfeMetricClassifier` or
            :class:`~skordinal.DecisionRule`, or a Pipeline or search that ends in one.
        X : object
            Rows that the model was not fitted on.
        y : array-like or sparse matrix, default=None
            Their true labels. Without them, the first panel has the decisions' shares.
        by : array-like, str or int
            Each row's slice, such as its month, or the column of X that holds it.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        groups : array-like of shape (n_samples,), default=None
            Each row's group of related rows.
        amounts : array-like of shape (n_samples,), default=None
            Each row's amount, for a :class:`~skordinal.DecisionRule` whose cost has
            ``per_unit``.
        sensitive_features : array-like, default=None
            The columns that the fairness constraints name, if X does not hold them.
        n_resamples : int, default=1000
            The number of bootstrap resamples.
        confidence_level : float, default=0.95
            The level of each interval.
        random_state : int, Generator, RandomState or None, default=0
            Seeds the resamples.
        ax : matplotlib Axes or a list of them, default=None
            Where to draw: one for each panel, or a single one, which is divided.
        constraints : constraint or list of constraints, default=None
            Bounds to check in place of the model's own.
        **kwargs : dict
            Passed to matplotlib's ``errorbar``.

        Returns
        -------
        SliceDisplay
            The display.
        """
        report = decision_report(
            model,
            X,
            y,
            by=by,
            sample_weight=sample_weight,
            groups=groups,
            amounts=amounts,
            sensitive_features=sensitive_features,
            n_resamples=n_resamples,
            confidence_level=confidence_level,
            random_state=random_state,
            constraints=constraints,
        )
        return cls(report.slices, metric_name=report._title).plot(ax=ax, **kwargs)

    def plot(self, ax: "Axes | None" = None, **kwargs: Option) -> Self:
        """Draw the panels, one above the other.

        Parameters
        ----------
        ax : matplotlib Axes or a list of them, default=None
            Where to draw: one for each panel, or a single one, which is divided.
        **kwargs : dict
            Passed to matplotlib's ``errorbar``.

        Returns
        -------
        SliceDisplay
            The display.
        """
        slices = self.slices
        if slices is None:
            raise ValueError("There are no slices. Give each row's slice in by=.")
        by_bound = list(zip(*slices["constraints"], strict=True))
        n_panels = 1 + len(by_bound)
        figsize = 8, 1.5 + 2 * n_panels
        ax = axes_or_new(ax, type(self).__name__, nrows=n_panels, figsize=figsize)
        self.ax_ = as_panels(ax, n_panels, 1)
        self.figure_ = self.ax_[0].figure

        n_slices = len(slices["slice"])
        if n_slices > _MAX_TICKS:
            kwargs = {"markersize": 3, "elinewidth": 0.6} | kwargs
        scores = np.column_stack([slices["score"], slices["low"], slices["high"]])
        options = {"marker": "o"} | kwargs
        if np.isnan(scores).all():
            _draw_shares(self.ax_[0], slices, options)
        else:
            _draw_points(self.ax_[0], np.arange(n_slices), scores, options)
            _label_panel(self.ax_[0], self.metric_name)
        for panel, findings in zip(self.ax_[1:], by_bound, strict=True):
            _draw_bound(panel, findings, kwargs)

        ticks = range(0, n_slices, math.ceil(n_slices / _MAX_TICKS))
        names = [plot_label(slice_text(slices["slice"][i]), 24) for i in ticks]
        is_wide = len(names) * (max(map(len, names)) + 1) > _MAX_UPRIGHT_CHARACTERS
        for panel in self.ax_:
            panel.set_xticks(ticks, names, **(SLANTED if is_wide else {}))
            panel.set_xlim(-0.5, n_slices - 0.5)
            panel.tick_params(labelbottom=panel is self.ax_[-1])
        return self


def _draw_shares(ax: Axes, slices: SliceTable, options: dict[str, Option]) -> None:
    for decision in most_given(slices):
        shares = [each[decision] for each in slices["shares"]]
        style: dict[str, Option] = {"label": plot_label(decision)} | options
        ax.errorbar(range(len(shares)), shares, **style)
    _label_panel(ax, "share of rows")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, title="decision")


def _draw_bound(
    ax: Axes, findings: tuple[Finding, ...], options: dict[str, Option]
) -> None:
    first = findings[0]
    name = limit_text(first)
    ax.axhline(first["bound"], color="black", linestyle="--", linewidth=1, label=name)
    points = np.array([[found["value"], *found["interval"]] for found in findings])
    verdicts = np.array([found["verdict"] for found in findings])
    is_defined = ~np.isnan(points[:, 0])
    for verdict, style in _VERDICT_STYLES.items():
        places = np.flatnonzero(is_defined & (verdicts == verdict))
        if len(places):
            styled = {"label": verdict} | style | options
            _draw_points(ax, places, points[places], styled)
    if len(findings) <= _MAX_TICKS:
        # Its place is in slices along the x axis, and a share of the panel's height.
        transform = ax.get_xaxis_transform()
        for place in np.flatnonzero(~is_defined).tolist():
            ax.text(place, 0.03, "n/a", transform=transform, ha="center", color="gray")
    _label_panel(ax, first["constraint"])
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_points(
    ax: Axes, places: Indices, points: Floats, options: dict[str, Option]
) -> None:
    """Draw points whose columns are a value and the ends of its interval."""
    values, low, high = points.T
    errors = np.maximum([values - low, high - values], 0)
    style: dict[str, Option] = {"fmt": " "} | options
    ax.errorbar(places, values, yerr=errors, **style)


def _label_panel(ax: Axes, name: str) -> None:
    lines = textwrap.wrap(name_text(name), _MAX_LABEL_LINE)
    ax.set_ylabel("\n".join(map(plot_label, lines)))
