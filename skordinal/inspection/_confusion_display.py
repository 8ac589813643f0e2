"""Confusion matrices before and after tuning."""

from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import ConfusionMatrixDisplay
from sklearn.utils import check_scalar

from skordinal._data import Array, Data, Label, one_hot
from skordinal._stored import Stored
from skordinal.inspection._comparison import Comparison, compare
from skordinal.inspection._plotting import Axes, Option, axes, plotted
from skordinal.metrics import LABEL, MATRIX, formulas

_NORMALIZE_AXES: dict[str, int | tuple[int, int]] = {
    "true": 1,
    "pred": 0,
    "all": (0, 1),
}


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

    def __init__(
        self,
        untuned: Data,
        tuned: Data,
        *,
        display_labels: Iterable[Label] | None = None,
    ) -> None:
        self.untuned = untuned
        self.tuned = tuned
        self.display_labels = display_labels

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
        **kwargs : dict
            Passed to :meth:`sklearn.metrics.ConfusionMatrixDisplay.plot`.

        Returns
        -------
        ConfusionComparisonDisplay
            The display.
        """
        check_scalar(max_classes, "max_classes", Integral, min_val=2)
        if normalize is not None and normalize not in _NORMALIZE_AXES:
            raise ValueError(
                f"normalize must be None or one of {list(_NORMALIZE_AXES)}, got "
                f"{normalize!r}."
            )
        both = compare(estimator, X, y, sample_weight, sensitive_features)
        names: list[Label]
        if label is not None or both.problem.target.multilabel:
            matrices, names = _absent_or_present(both, label), ["absent", "present"]
        else:
            matrices, names = _most_frequent(both, max_classes)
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
        size = matrices.shape[1]
        labels = range(size) if self.display_labels is None else self.display_labels
        names = [plotted(label, 24) for label in labels]
        longest = max(map(len, names))
        side, margin = max(3.2, 0.48 * size), 0.6 + 0.075 * longest
        figsize = (
            2 * side + margin + 0.3,
            side + 0.4 + (0.75 * margin if longest > 3 else 0.6),
        )
        ax = axes(ax, type(self).__name__, ncols=2, figsize=figsize)
        self.ax_ = list(ax) if np.iterable(ax) else _halves(ax)
        self.figure_ = self.ax_[0].figure

        options = {"colorbar": False, "cmap": "Blues"} | kwargs
        are_small = matrices.dtype.kind == "f" and matrices.max() < 100
        options.setdefault("values_format", ".2f" if are_small else ".0f")
        options["im_kw"] = {"vmin": 0, "vmax": matrices.max()} | kwargs.get("im_kw", {})
        self.displays_ = []
        for matrix, panel, title in zip(
            matrices, self.ax_, ("Untuned", "Tuned"), strict=True
        ):
            display = ConfusionMatrixDisplay(matrix, display_labels=names)
            self.displays_.append(display.plot(ax=panel, **options))
            panel.set_title(title)
            if display.text_ is not None and "text_kw" not in kwargs:
                _recolour(display)
            if longest > 3 and "xticks_rotation" not in kwargs:
                for tick in panel.get_xticklabels():
                    tick.set(rotation=45, ha="right", rotation_mode="anchor")
        self.ax_[1].set_ylabel("")
        self.ax_[1].tick_params(labelleft=False)
        return self


def _recolour(display: ConfusionMatrixDisplay) -> None:
    """scikit-learn picks text colours by one matrix's range, not by the shared one."""
    image = display.im_
    for text, value in zip(
        display.text_.flat, display.confusion_matrix.flat, strict=True
    ):
        text.set_color(image.cmap(0.0 if image.norm(value) > 0.55 else 1.0))


def _halves(ax: Axes) -> list[Axes]:
    ax.set_axis_off()
    return [ax.inset_axes((left, 0, 0.48, 1)) for left in (0, 0.52)]


def _absent_or_present(both: Comparison, label: Label) -> list[Array]:
    columns = slice(None) if label is None else [both.problem.target.position(label)]
    sums = (counts[:, columns].sum(axis=1) for counts in both.confusions(LABEL))
    return [np.array([[tn, fp], [fn, tp]]) for tp, fp, fn, tn in sums]


def _most_frequent(both: Comparison, most: int) -> tuple[list[Array], list[Label]]:
    labels, sample = both.problem.target.labels, both.sample
    if len(labels) <= most:
        return both.confusions(MATRIX), labels
    support = sample.row_weights @ sample.truth
    support[both.n_classes :] = np.inf
    kept = np.sort(np.argsort(-support, kind="stable")[: most - 1])
    places = np.full(len(labels), most - 1)
    places[kept] = np.arange(most - 1)
    merge = one_hot(places, most)
    sample = replace(sample, truth=sample.truth @ merge, outputs=sample.outputs @ merge)
    merged = replace(both, sample=sample, untuned=both.untuned @ merge)
    return merged.confusions(MATRIX), [*(labels[j] for j in kept), "(other)"]
