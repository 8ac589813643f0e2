"""Fitting the base model, and reading one column of probabilities per label from it."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils import _safe_indexing
from sklearn.utils.parallel import Parallel, delayed

from skordinal.meta._folds import Folds, Split, n_rows_of, take_fold
from skordinal.meta._routing import innermost
from skordinal.meta._target import ClassTarget, Target, ordinal_models
from skordinal.rules._containers import float_dtype, to_host
from skordinal.rules._probabilities import (
    as_floats,
    check_probabilities,
    repeats_columns,
)
from skordinal.targets import one_hot

_NAME = "The base estimator's predict_proba"
_CURE = (
    " If those are logits from a skorch net, set its predict_nonlinearity, for example"
    " to torch.nn.Softmax(dim=-1)."
)


def unfitted(estimator: Any, target: Target) -> Any:
    """Clone the base model, and hand a declared order on to skordinal's own."""
    estimator = clone(estimator)
    if isinstance(target, ClassTarget) and target.scale.declared:
        gets_ranks = target.base_classes is not target.classes
        for model in ordinal_models(estimator):
            if gets_ranks or model.classes is None:
                model.set_params(classes=target.base_classes.tolist())
    return estimator


def require_predict_proba(estimator: Any) -> None:
    """Refuse a model that gives no probabilities."""
    if not hasattr(estimator, "predict_proba"):
        raise TypeError(
            f"estimator must have predict_proba, got {estimator!r}. Wrap a classifier "
            "in CalibratedClassifierCV, or a regressor in OrdinalRegressorClassifier."
        )


def fit_base(estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> Any:
    """Fit a clone."""
    # Few of scikit-learn's classifiers take a sparse y, and all of them answer with
    # dense probabilities of the same size.
    if sp.issparse(y) and type(innermost(estimator)[0]).__module__.startswith(
        "sklearn."
    ):
        y = y.toarray()
    fitted = clone(estimator)
    fitted.fit(X, y, **params)
    return fitted


def probabilities(estimator: Any, X: Any, target: Target) -> Any:
    """Return checked probabilities, dense or CSR, in the order of the target."""
    proba = _matrix(estimator, X)
    size = len(target.classes)
    if isinstance(target, ClassTarget):
        known = np.asarray(getattr(estimator, "classes_", target.base_classes))
        _check_width(proba, len(known))
        if known.tolist() != target.base_classes.tolist():
            proba = _placed(proba, known.tolist(), target.base_classes.tolist())
    _check_width(proba, size)
    return proba


def out_of_fold(
    estimator: Any, folds: Folds, y: Any, target: Target, n_jobs: int | None
) -> Any:
    """Return the probabilities of each split's test rows, one split after another."""
    parts = Parallel(n_jobs=n_jobs)(
        delayed(_fold)(estimator, folds.X, y, target, split, folds.fit_params)
        for split in folds.splits
    )
    return stacked(parts)


def stacked(parts: list[Any]) -> Any:
    """Join blocks of rows, dense or sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(sp.issparse, parts)):
        return sp.vstack(list(map(sp.csr_array, parts)), format="csr")
    return np.vstack(parts)


def _fold(
    estimator: Any, X: Any, y: Any, target: Target, split: Split, params: dict[str, Any]
) -> Any:
    X_train, X_test, params = take_fold(estimator, X, split, params)
    y_train, n_test = _safe_indexing(y, split[0]), len(split[1])
    if isinstance(target, ClassTarget):
        if (y_train == y_train[0]).all():
            # Most models refuse a single class, and all would answer this.
            return np.tile(target.base_classes == y_train[0], (n_test, 1)).astype(float)
        return probabilities(
            fit_base(estimator, X_train, y_train, params), X_test, target
        )

    try:
        fitted = fit_base(estimator, X_train, y_train, params)
    except ValueError:
        # A rare label can be constant within a fold, which some models refuse.
        rates = np.asarray(y_train.sum(axis=0)).ravel() / y_train.shape[0]
        varying = np.flatnonzero((rates > 0) & (rates < 1))
        if len(varying) in (0, len(rates)):
            raise
        fitted = fit_base(estimator, X_train, y_train[:, varying], params)
        proba = np.tile(rates, (n_test, 1))
        proba[:, varying] = _matrix(fitted, X_test)[:, -len(varying) :]
        return proba
    return probabilities(fitted, X_test, target)


def _matrix(estimator: Any, X: Any) -> Any:
    require_predict_proba(estimator)
    with warnings.catch_warnings():
        # They are placed by classes_ here.
        warnings.filterwarnings("ignore", "The columns of predict_proba follow")
        proba = estimator.predict_proba(X)
    if isinstance(proba, list) and np.ndim(proba[0]) == 2:
        # One array per label, with a single column where the label was constant.
        outputs = zip(proba, estimator.classes_, strict=True)
        proba = np.column_stack([p @ (np.asarray(known) == 1) for p, known in outputs])
    proba = to_host(proba)
    if proba.ndim != 2 or proba.shape[0] != n_rows_of(X):
        raise ValueError(
            f"{_NAME} must return a matrix of {n_rows_of(X)} rows, got shape "
            f"{proba.shape}."
        )
    if sp.issparse(proba):
        proba = sp.csr_array(proba, dtype=float_dtype(proba))
        if repeats_columns(proba.indptr, proba.indices, proba.shape[1], _NAME):
            proba = proba.copy()
            proba.sum_duplicates()
        check_probabilities(proba.data, _NAME, _CURE)
    else:
        proba = as_floats(proba, float_dtype(proba), _NAME)
        check_probabilities(proba, _NAME, _CURE)
    return proba


def _check_width(proba: Any, size: int) -> None:
    if proba.shape[1] != size:
        raise ValueError(
            f"{_NAME} must return {size} columns, one for each class or label, got "
            f"{proba.shape[1]}."
        )


def _placed(proba: Any, known: list[Any], wanted: list[Any]) -> Any:
    """Move columns to their classes' places. A class the model lacks gets 0."""
    position = {label: j for j, label in enumerate(wanted)}
    columns = [i for i, label in enumerate(known) if label in position]
    if not columns:
        raise ValueError(
            f"The base estimator's classes_, {known[:20]}, are none of y's labels, "
            f"{wanted[:20]}."
        )
    places = np.array([position[known[i]] for i in columns])
    return proba[:, columns] @ one_hot(places, len(wanted)).astype(proba.dtype)
