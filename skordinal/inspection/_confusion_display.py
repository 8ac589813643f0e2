"""Confusion matrices before and after tuning."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import ConfusionMatrixDisplay

from skordinal._data._target import one_hot
from skordinal._data._types import Array, Data, Label
from skordinal._data._validation import check_option, check_parameter
from skordinal._stored import Stored
from skordinal.inspection._evaluation import Evaluation, evaluate
from skordinal.inspection._plotting import (
    SLANTED,
    Axes,
    Option,
    as_panels,
    axes_or_new,
    plot_label,
)
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._form import LABEL, MATRIX

_NORMALIZE_AXES: dict[str, int | tuple[int, int]] = {
    "true": 1,
    "pred": 0,
    "all": (0, 1),
}
# Longer names of classes would touch on the x axis, so they are slanted.
_MAX_UPRIGHT_NAME = 3
# The point of the colour scale from which a cell is dark, and needs light text.
_DARK_CELL = 0.55


@dataclass(eq=False, repr=False)
class ConfusionComparisonDisplay(Stored):
    """The untuned and the tuned confusion matrix, side by side on one colour scale.

    Parameters
    ----------
    untuned, tuned : ndarray of shape (n_classes, n_classes)
        The matrices, true class by predicted class.
    display_labels : list, default=None
        The classes' names; their positions by default.

    Attributes
    ----------
    displays_ : list of :class:`~sklearn.metrics.ConfusionMatrixDisplay`
        The two panels.
    ax_, figure_ : matplotlib objects
        The pair of axes, and their figure.

    Examples
    --------
    >>> from skordinal.inspection import ConfusionComparisonDisplay
    >>> display = ConfusionComparisonDisplay([[9, 0], [3, 0]], [[7, 2], [1, 2]]).plot()
    >>> [ax.get_title() for ax in display.ax_]
    ['Untuned', 'Tuned']
    """

    untuned: Data
    tuned: Data
    display_labels: Iterable[Label] | None = field(default=None, kw_only=True)

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: Data,
        y: Data,
        *,
        sample_weight: Data = None,
        normalize: str | None = None,
        label: Label = None,
        max_classes: int = 12,
        ax: "Axes | None" = None,
        sensitive_features: Data = None,
        amounts: Data = None,
        **kwargs: Option,
    ) -> Self:
        """Count a fitted model's decisions both ways, and plot them.

        Parameters
        ----------
        estimator : estimator
            A fitted :class:`~skordinal.FrankWolfeMetricClassifier` or
            :class:`~skordinal.DecisionRule`, or a Pipeline or search that ends in one.
        X : object
            Rows that the model was not fitted on.
        y : array-like or sparse matrix
            Their true labels. The labels of a multi-label y are summed into one matrix
            of absent against present.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.
        normalize : {"true", "pred", "all"}, default=None
            Divide by the sums of the rows, of the columns or of everything.
        label : object, default=None
            Show one class or label, as absent against present.
        max_classes : int, default=12
            With more classes, the rarest are merged into "(other)". Actions are kept.
        ax : matplotlib Axes or a pair of them, default=None
            Where to draw; a single one is divided in two.
        sensitive_features : array-like, default=None
            For a :class:`~skordinal.DecisionRule`, the columns that hold the groups.
        amounts : array-like of shape (n_samples,), default=None
            Each row's amount, for a :class:`~skordinal.DecisionRule` whose cost has
            ``per_unit``.
        **kwargs : dict
            Passed to :meth:`sklearn.metrics.ConfusionMatrixDisplay.plot`.

        Returns
        -------
        ConfusionComparisonDisplay
            The display.
        """
        check_parameter(max_classes, "max_classes", Integral, min_val=2)
        if normalize is not None:
            check_option(normalize, "normalize", _NORMALIZE_AXES)
        evaluation = evaluate(
            estimator,
            X,
            y,
            sample_weight=sample_weight,
            sensitive_features=sensitive_features,
            amounts=amounts,
        )
        names: list[Label]
        if label is not None or evaluation.problem.target.multilabel:
            matrices = _binary_matrices(evaluation, label)
            names = ["absent", "present"]
        else:
            matrices, names = _class_matrices(evaluation, max_classes)
        if normalize is not None:
            axis = _NORMALIZE_AXES[normalize]
            matrices = [
                formulas.ratio(C, C.sum(axis=axis, keepdims=True)) for C in matrices
            ]
        elif sample_weight is None:
            matrices = [C.astype(np.int64) for C in matrices]
        return cls(*matrices, display_labels=names).plot(ax=ax, **kwargs)

    def plot(self, ax: "Axes | None" = None, **kwargs: Option) -> Self:
        """Draw both matrices.

        Parameters
        ----------
        ax : matplotlib Axes or a pair of them, default=None
            Where to draw; a single one is divided in two.
        **kwargs : dict
            Passed to :meth:`sklearn.metrics.ConfusionMatrixDisplay.plot`.

        Returns
        -------
        ConfusionComparisonDisplay
            The display.
        """
        matrices = np.array([self.untuned, self.tuned])
        n_classes = matrices.shape[1]
        labels = self.display_labels
        if labels is None:
            labels = range(n_classes)
        names = [plot_label(label, 24) for label in labels]
        longest_name = max(map(len, names))

        figsize = _figure_size(n_classes, longest_name)
        ax = axes_or_new(ax, type(self).__name__, ncols=2, figsize=figsize)
        self.ax_ = as_panels(ax, 1, 2)
        self.figure_ = self.ax_[0].figure

        options = {"colorbar": False, "cmap": "Blues"} | kwargs
        needs_decimals = matrices.dtype.kind == "f" and matrices.max() < 100
        options.setdefault("values_format", ".2f" if needs_decimals else ".0f")
        options["im_kw"] = {"vmin": 0, "vmax": matrices.max()} | kwargs.get("im_kw", {})
        self.displays_ = []
        for matrix, panel, title in zip(
            matrices, self.ax_, ("Untuned", "Tuned"), strict=True
        ):
            display = ConfusionMatrixDisplay(matrix, display_labels=names)
            self.displays_.append(display.plot(ax=panel, **options))
            panel.set_title(title)
            if display.text_ is not None and "text_kw" not in kwargs:
                _recolour_text(display)
            if longest_name > _MAX_UPRIGHT_NAME and "xticks_rotation" not in kwargs:
                panel.set_xticks(range(n_classes), names, **SLANTED)
        self.ax_[1].set_ylabel("")
        self.ax_[1].tick_params(labelleft=False)
        return self


def _figure_size(n_classes: int, longest_name: int) -> tuple[float, float]:
    """Return the width and the height, in inches, of two panels with their labels."""
    panel = max(3.2, 0.48 * n_classes)
    left_margin = 0.6 + 0.075 * longest_name
    bottom_margin = 0.75 * left_margin if longest_name > _MAX_UPRIGHT_NAME else 0.6
    return 2 * panel + left_margin + 0.3, panel + 0.4 + bottom_margin


def _recolour_text(display: ConfusionMatrixDisplay) -> None:
    """Make each cell's number readable on the colour scale that the panels share.

    scikit-learn picks the text's colour by the range of one matrix alone.
    """
    image = display.im_
    for text, value in zip(
        display.text_.flat, display.confusion_matrix.flat, strict=True
    ):
        text.set_color(image.cmap(0.0 if image.norm(value) > _DARK_CELL else 1.0))


def _binary_matrices(evaluation: Evaluation, label: Label) -> list[Array]:
    """Return both matrices of absent against present, for one label or for all."""
    target = evaluation.problem.target
    columns = slice(None) if label is None else [target.position(label)]
    matrices = []
    for counts in evaluation.confusions(LABEL):
        tp, fp, fn, tn = counts[:, columns].sum(axis=1)
        matrices.append(np.array([[tn, fp], [fn, tp]]))
    return matrices


def _class_matrices(
    evaluation: Evaluation, max_classes: int
) -> tuple[list[Array], list[Label]]:
    """Return both matrices and their labels, with the rarest classes merged to fit."""
    labels = evaluation.problem.target.labels
    if len(labels) <= max_classes:
        return evaluation.confusions(MATRIX), labels

    sample = evaluation.sample
    support = sample.row_weights @ sample.truth
    # An action is no row's true class, but it is always shown.
    support[evaluation.n_classes :] = np.inf
    n_kept = max_classes - 1
    kept = np.sort(np.argsort(-support, kind="stable")[:n_kept])
    new_positions = np.full(len(labels), n_kept)
    new_positions[kept] = np.arange(n_kept)
    merge = one_hot(new_positions, max_classes)
    sample = replace(sample, truth=sample.truth @ merge, outputs=sample.outputs @ merge)
    merged = replace(evaluation, sample=sample, untuned=evaluation.untuned @ merge)
    return merged.confusions(MATRIX), [*(labels[j] for j in kept), "(other)"]
