"""Reading a fitted model's outputs, with a column for each class in a given order."""

import warnings

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data import (
    Array,
    ColumnOrderWarning,
    Data,
    Floats,
    Indices,
    Matrix,
    check_sparse,
    dense,
    is_sparse,
    n_rows_of,
    one_hot,
    to_host,
)
from skordinal._fitting._anatomy import comes_from, thawed
from skordinal._streaming import as_probabilities

_NAME = "The base estimator's predict_proba"
_CURE = (
    " If those are raw scores or logits, fit a DecisionRule on them with "
    "response='logits'. For a skorch net, set its predict_nonlinearity, for example to "
    "torch.nn.Softmax(dim=-1)."
)
# Kept on the fitted model, so that it goes wherever the model is stored or sent.
_COLUMNS = "_skordinal_columns"


def note_columns(model: BaseEstimator, columns: Indices) -> None:
    """Record each output's position in the target, or -1 if it stands for no class."""
    setattr(model, _COLUMNS, columns)


def read_probabilities(
    model: BaseEstimator, X: Data, labels: Array, multilabel: bool
) -> Matrix:
    """Return dense or CSR probabilities. A class that the model lacks gets 0."""
    if not hasattr(model, "predict_proba"):
        raise TypeError(
            f"estimator must have predict_proba once fitted, got {model!r}."
        )
    with warnings.catch_warnings():
        # They are placed by classes_ here.
        warnings.simplefilter("ignore", ColumnOrderWarning)
        proba = model.predict_proba(_checked(X))
    if isinstance(proba, list) and np.ndim(proba[0]) == 2:
        # One array per label, with a single column where the label was constant.
        outputs = zip(proba, model.classes_, strict=True)
        proba = np.column_stack([p @ (np.asarray(known) == 1) for p, known in outputs])
    proba = to_host(proba)
    if multilabel:
        # skorch stacks each label's two probabilities along the middle axis.
        proba = proba[:, 1] if proba.shape[1:] == (2, len(labels)) else proba
        return as_probabilities(_shaped(proba, X, len(labels), _NAME), _NAME, _CURE)
    if proba.shape[1:] == (2, 1):
        proba = proba[:, :, 0]
    if proba.shape[1:] in ((), (1,)) and len(getattr(model, "classes_", labels)) == 2:
        positive = dense(as_probabilities(proba.reshape(-1, 1), _NAME, _CURE))
        proba = np.hstack([1 - positive, positive])
    places = placement(model, labels, proba.shape[-1] if proba.ndim == 2 else 0)
    proba = as_probabilities(_shaped(proba, X, len(places), _NAME), _NAME, _CURE)
    if np.array_equal(places, np.arange(len(labels))):
        return proba
    columns = np.flatnonzero(places >= 0)
    placing = one_hot(places[columns], len(labels)).astype(proba.dtype)
    placed = proba[:, columns] @ placing
    if len(columns) < len(places) and _has_spare_outputs(model):
        placed /= placed.sum(axis=1, keepdims=True).clip(np.finfo(placed.dtype).tiny)
    return placed


def read_margins(
    model: BaseEstimator, X: Data, labels: Array, multilabel: bool
) -> Floats:
    """Return ``decision_function``. A class that the model lacks gets the lowest."""
    name = "The base estimator's decision_function"
    margins = _finite(model.decision_function(_checked(X)), name)
    width = margins.shape[1] if margins.ndim == 2 else 2
    places = np.arange(len(labels)) if multilabel else placement(model, labels, width)
    shape = getattr(thawed(model), "decision_function_shape", None)
    if shape == "ovo" and len(places) > 2:
        raise ValueError(f"{name} must be by class. Set decision_function_shape='ovr'.")
    if margins.ndim == 1 and len(places) == 2:
        margins = np.column_stack([-margins / 2, margins / 2])
    margins = _shaped(margins, X, len(places), name)
    placed = np.repeat(margins.min(axis=1, keepdims=True) - 1, len(labels), axis=1)
    placed[:, places[places >= 0]] = margins[:, places >= 0]
    return np.diff(placed) if len(labels) == 2 and not multilabel else placed


def read_scores(model: BaseEstimator, X: Data) -> Floats:
    """Return a regressor's predictions as one column."""
    scores = _finite(model.predict(_checked(X)), "regressor")
    if scores.shape not in ((n_rows_of(X),), (n_rows_of(X), 1)):
        raise ValueError(
            f"regressor must predict one number for each of the {n_rows_of(X)} rows, "
            f"got shape {scores.shape}."
        )
    return scores.reshape(-1, 1)


def _finite(outputs: Data, name: str) -> Floats:
    values = np.asarray(dense(to_host(outputs)), dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError(
            f"{name} must predict finite numbers, got "
            f"{values[~np.isfinite(values)][0]}. Check that its fit converges."
        )
    return values


def _shaped(outputs: Matrix, X: Data, n_columns: int, name: str) -> Matrix:
    if outputs.ndim != 2 or outputs.shape[0] != n_rows_of(X):
        raise ValueError(
            f"{name} must return a matrix of {n_rows_of(X)} rows, got shape "
            f"{outputs.shape}."
        )
    if outputs.shape[1] != n_columns:
        raise ValueError(
            f"{name} must return {n_columns} columns, one for each class or label, got "
            f"{outputs.shape[1]}."
        )
    return outputs


def _checked(X: Data) -> Data:
    if is_sparse(X):
        check_sparse(X, "X")
    return X


def _has_spare_outputs(model: BaseEstimator) -> bool:
    """Tell the models whose number of outputs is a setting, whatever y holds."""
    return comes_from(thawed(model), "skorch", "xgboost", "lightgbm")


def placement(model: BaseEstimator, labels: Array, width: int) -> Indices:
    """Return each column's position in ``labels``, or -1 if it has none.

    The length is ``width`` if the model can have that many columns.
    """
    places: Indices | None = vars(model).get(_COLUMNS)
    if places is None:
        known = np.asarray(getattr(model, "classes_", labels))
        is_net = known.dtype.kind in "iu" and comes_from(thawed(model), "skorch")
        if is_net and len(known) < width and 0 <= known.min() <= known.max() < width:
            # Its labels are the indices of its outputs.
            known = np.arange(width)
        places = _places(known, labels)
    elif 2 <= width < len(places):
        # A net needs no outputs for unused grades at the top of the scale.
        places = places[:width]
    if len(places) < width and _has_spare_outputs(model):
        return np.r_[places, np.full(width - len(places), -1)]
    return places


def _places(known: Array, wanted: Array) -> Indices:
    position = {label: j for j, label in enumerate(wanted.tolist())}
    places = np.array([position.get(label, -1) for label in known.tolist()])
    if not (places >= 0).any():
        raise ValueError(
            f"The base estimator's classes_, {known[:20].tolist()}, are none of y's "
            f"labels, {wanted[:20].tolist()}."
        )
    return places
