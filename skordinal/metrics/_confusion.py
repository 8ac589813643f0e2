"""Confusion arrays from true and predicted labels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from skordinal._frames import check_same_columns
from skordinal._weights import weights_or_ones
from skordinal.targets import Scale, as_indicator, is_indicator, one_hot, shape_of

# A matrix rule holds m x m gains, and a pass costs m x m operations per row.
MAX_MATRIX_CLASSES = 1000


def confusion_of(
    y_true: Any, y_pred: Any, scale: Scale | None, form: str, sample_weight: Any
) -> NDArray[np.float64]:
    """Count predictions in the given form. ``scale`` is None for multi-label data."""
    true_shape, predicted_shape = shape_of(y_true), shape_of(y_pred)
    if true_shape[0] != predicted_shape[0] or (
        (is_indicator(y_true) or is_indicator(y_pred)) and true_shape != predicted_shape
    ):
        raise ValueError(
            "y_true and y_pred must have the same shape, got "
            f"{true_shape} and {predicted_shape}."
        )
    if true_shape[0] == 0:
        raise ValueError(f"y_true must have at least one row, got shape {true_shape}.")
    check_same_columns(y_pred, y_true, "y_pred")
    weights = weights_or_ones(sample_weight, true_shape[0])

    if scale is None:
        true, predicted = as_indicator(y_true, "y_true"), as_indicator(y_pred, "y_pred")
    else:
        true = one_hot(scale.encode(y_true, "y_true"), len(scale.classes))
        predicted = one_hot(scale.encode(y_pred, "y_pred"), len(scale.classes))
    return confusion_of_decisions(true, predicted, weights, form) / weights.sum()


def confusion_of_decisions(
    true: Any, decisions: Any, weights: NDArray[np.float64], form: str
) -> NDArray[np.float64]:
    """Sum weighted CSR decisions, or their probabilities, against a CSR indicator."""
    if form == "matrix":
        return (true.T @ decisions.multiply(weights[:, None])).toarray()
    hits = weights @ true.multiply(decisions)
    return label_confusion(hits, weights @ decisions, weights @ true, weights.sum())


def label_confusion(
    hits: NDArray[np.float64],
    predicted: NDArray[np.float64],
    positives: NDArray[np.float64],
    total: float,
) -> NDArray[np.float64]:
    """Stack ``tp, fp, fn, tn`` on the axis before the labels."""
    fp = predicted - hits
    counts = np.stack([hits, fp, positives - hits, total - positives - fp], axis=-2)
    return np.maximum(counts, 0, out=counts)
