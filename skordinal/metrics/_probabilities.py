"""The ranked probability score, which judges probabilities and not decisions."""

import warnings
from typing import Protocol, Self

import numpy as np
from sklearn.metrics import make_scorer
from sklearn.utils.metadata_routing import MetadataRequest

from skordinal._data import (
    Array,
    ColumnOrderWarning,
    Data,
    Floats,
    Indices,
    Plain,
    Target,
    as_weights,
    check_same_length,
    column_labels,
    declared_order,
    dense,
    sorted_places,
    to_host,
)
from skordinal._streaming import as_probabilities
from skordinal.metrics._names import is_numbering, places_of

_NAME = "ranked_probability_score"


def ranked_probability_score(
    y_true: Data, y_proba: Data, *, classes: Data = None, sample_weight: Data = None
) -> float:
    """Score probabilities of ordered classes. It is a loss between 0 and 1.

    It is the squared distance between the predicted and the true distribution
    function, divided by the number of classes less one. For two classes it is the Brier
    score. ``get_scorer("rps")`` is its scorer.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        One class per row.
    y_proba : array-like of shape (n_samples, n_classes)
        A column for each class, lowest first, or a DataFrame whose columns are named
        after the classes. For two classes, the second one's column is enough.
    classes : array-like, default=None
        The scale, lowest first. By default, the order of an ordered Categorical
        ``y_true``, else its sorted labels.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.

    Returns
    -------
    float
        The mean over the rows.

    Examples
    --------
    >>> from skordinal.metrics import ranked_probability_score
    >>> ranked_probability_score([1], [[0.5, 0.5, 0]], classes=[1, 2, 3])
    0.125
    """
    target, names = Target.of_classes(y_true, classes, "y_true"), column_labels(y_proba)
    if not is_numbering(names) and set(target.labels) < set(names):
        target = target.including(names, "y_proba's columns")
    if len(target) > 2:
        target.require_order(_NAME)
    proba, places = _read(y_proba), places_of(target.labels, names)
    found = [place for place in places if place is not None]
    if proba.shape[1] == 1 and len(target) == 2:
        is_first = places[0] == 0 and not is_numbering(names)
        proba = np.hstack([proba, 1 - proba] if is_first else [1 - proba, proba])
    elif proba.shape[1] != len(target):
        raise ValueError(
            f"y_proba must have one column for each class, {target.labels[:20]}, got "
            f"{proba.shape[1]}. If y_true lacks a class, list them all in classes=."
        )
    elif len(found) == len(target):
        proba = proba[:, found]
    elif found and not is_numbering(names):
        raise ValueError(
            f"y_proba's columns {names[:20]} are only partly named after the classes, "
            f"{target.labels[:20]}. Name them all so, or pass a plain array."
        )
    return _score(target.codes(y_true, "y_true"), proba, sample_weight)


class _Classifier(Protocol):
    classes_: Array

    def predict_proba(self, X: Data) -> Data: ...


class ProbabilityScorer:
    """The negated ranked probability score of a classifier.

    scikit-learn's own scorers do not tell a metric which class each column is.
    """

    def __init__(self, classes: Data = None) -> None:
        self._classes = classes
        self._requests = make_scorer(ranked_probability_score)

    def __call__(
        self, estimator: _Classifier, X: Data, y_true: Data, sample_weight: Data = None
    ) -> float:
        known = np.asarray(estimator.classes_)
        places = sorted_places(known)
        is_sorted = places is not None and bool((np.diff(places) > 0).all())
        if self._classes is not None or declared_order(y_true) is not None:
            target = Target.of_classes(y_true, self._classes, "y_true")
        else:
            target = Target(known, not is_sorted or _declares_classes(estimator))
            target = target.including(y_true, "y_true")
            target.warn_if_alphabetical()
        given = _read(
            estimator.predict_proba(X) if is_sorted else _quietly(estimator, X)
        )
        proba = np.zeros((len(given), len(target)))
        proba[:, target.codes(known, "The estimator's classes_")] = given
        return -_score(target.codes(y_true, "y_true"), proba, sample_weight)

    def __repr__(self) -> str:
        classes = "" if self._classes is None else f", classes={self._classes!r}"
        return f"get_scorer('rps'{classes})"

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for weights under scikit-learn's metadata routing."""
        self._requests.set_score_request(sample_weight=sample_weight)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        return self._requests.get_metadata_routing()

    def _accept_sample_weight(self) -> bool:
        """A search with several scorers asks this of each."""
        return True


def _declares_classes(estimator: _Classifier) -> bool:
    params: Plain = getattr(estimator, "get_params", dict)()
    return any(
        name.rpartition("__")[2] == "classes" and value is not None
        for name, value in params.items()
    )


def _quietly(estimator: _Classifier, X: Data) -> Data:
    """Skip the warning about unsorted columns, which this scorer reads correctly."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ColumnOrderWarning)
        return estimator.predict_proba(X)


def _read(y_proba: Data) -> Floats:
    matrix = to_host(y_proba)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"y_proba must be a matrix, got shape {matrix.shape}.")
    matrix = matrix.reshape(-1, 1) if matrix.ndim == 1 else matrix
    return dense(as_probabilities(matrix, "y_proba")).astype(np.float64)


def _score(codes: Indices, proba: Floats, sample_weight: Data) -> float:
    check_same_length(len(codes), len(proba), "y_true and y_proba")
    cumulative = np.cumsum(proba, axis=1)
    # The allowance is for half precision, and for probabilities that were rounded.
    if (wrong := np.abs(cumulative[:, -1] - 1) > 0.02).any():
        raise ValueError(
            f"Each row of y_proba must sum to 1, got {cumulative[wrong, -1][0]:.4g}."
        )
    n_cuts = proba.shape[1] - 1
    errors = cumulative[:, :-1] - (codes[:, None] <= np.arange(n_cuts))
    losses = np.einsum("ij,ij->i", errors, errors) / max(n_cuts, 1)
    return float(np.average(losses, weights=as_weights(sample_weight, len(codes))))
