"""Scorers for scikit-learn's ``scoring=``, and the ranked probability score.

Everything that relies on the private parts of scikit-learn's scorers is in this file.
"""

from collections.abc import Callable
from copy import copy
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import make_scorer
from sklearn.multioutput import MultiOutputClassifier
from sklearn.utils.metadata_routing import MetadataRequest

from skordinal._data._containers import (
    column_at,
    column_labels,
    declared_order,
    dense,
    shape_of,
    to_host,
)
from skordinal._data._names import (
    check_fitted_columns,
    find_column,
    find_names,
    is_unnamed,
    lone_class,
)
from skordinal._data._sample import Sample
from skordinal._data._target import Target, is_unsorted, one_hot, sorted_classes
from skordinal._data._types import Array, Data, Floats, Foreign, Indices, Label
from skordinal._data._validation import as_weights, check_same_length, is_indicator
from skordinal._data._wrappers import fitted_steps
from skordinal._streaming._probabilities import as_probabilities
from skordinal.metrics._contradiction import check_agreement
from skordinal.metrics._metric import MetricLike, define, get_metric

# The class of scikit-learn's scorers is private. It has to be subclassed, because tools
# such as TunedThresholdClassifierCV read a scorer's private attributes.
_SklearnScorer: Foreign = type(make_scorer(max))

# How far from 1 a row may sum. It allows for half precision and for rounded
# probabilities, and still catches scores that are not probabilities.
_MAX_SUM_ERROR = 0.02


def get_scorer(
    metric: MetricLike, *, classes: Data = None, pos_label: Label = None
) -> Callable[..., float]:
    """Make a scorer for scikit-learn's ``scoring=``.

    Parameters
    ----------
    metric : str, Metric or callable
        Anything that :func:`get_metric` accepts, or "rps" for the
        :func:`ranked_probability_score` of ``predict_proba``. A loss is negated. A
        :func:`cost` with an ``amount`` reads that column of X.
    classes : array-like, default=None
        The scale, lowest first. By default, the ``scale_`` of one of skordinal's
        estimators. For another, it keeps ranks the same in a fold that lacks a grade.
    pos_label : object, default=None
        Which of two classes is the positive one. By default, the last of ``classes``,
        else the estimator's, else the label 1.

    Returns
    -------
    callable
        A function of ``(estimator, X, y)``.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> from skordinal.metrics import get_scorer
    >>> X, y = [[0]] * 4, [1, 1, 1, 5]
    >>> get_scorer("mae", classes=[1, 2, 3, 4, 5])(DummyClassifier().fit(X, y), X, y)
    -1.0
    """
    if isinstance(metric, str) and metric == "rps":
        return ProbabilityScorer(classes)
    settings = {"classes": classes, "pos_label": pos_label}
    return Scorer(get_metric(metric), define(metric).sign, settings)


class Scorer(_SklearnScorer):
    """A scorer that knows the labels that one of our models was fitted on.

    Predictions are bare arrays, so a metric alone sees neither the model's scale nor
    that tags are reordered.
    """

    def _score(
        self,
        caller: object,
        estimator: BaseEstimator,
        X: Data,
        y_true: Data,
        **kwargs: Data,
    ) -> float:
        """Read the model here, as scikit-learn skips ``__call__`` among scorers."""
        fitted = _fitted_target(estimator)
        last = fitted_steps(estimator)[-1]
        scorer = copy(self)
        scorer._kwargs = settings = dict(self._kwargs)
        if fitted is not None and fitted.multilabel:
            check_fitted_columns(y_true, fitted.names)
        elif fitted is not None:
            settings["target"] = _target_of(y_true, settings.pop("classes"), fitted)
            scorer._score_func = self._score_func._evaluate
        elif isinstance(last, MultiOutputClassifier) and settings["classes"] is None:
            # Its copies of one model share any declared scale.
            own = _fitted_target(last.estimators_[0])
            if own is not None and own.declared:
                settings["classes"] = own.classes
        definition = define(self._score_func)
        column = definition.amount
        is_tuned = hasattr(last, "decisions_")
        if definition.needs_amounts and column is None and is_tuned:
            raise ValueError(
                "A scorer cannot hand amounts to the model's predict. Name their "
                "column of X in cost(amount=), or use scoring=None for the model's "
                "own score."
            )
        if column is not None and "amounts" not in kwargs:
            kwargs["amounts"] = find_column(X, column, "X", "amount")
        return float(
            _SklearnScorer._score(scorer, caller, estimator, X, y_true, **kwargs)
        )


def _fitted_target(model: object) -> Target | None:
    """Return the target of one of our fitted models, and None for any other."""
    target = getattr(fitted_steps(model)[-1], "_target", None)
    return target if isinstance(target, Target) else None


def _target_of(y: Data, classes: Data, fitted: Target) -> Target:
    """Return the scale of ``classes``, else the model's, else a Categorical y's."""
    if classes is not None:
        return Target.of_classes(y, classes, "y_true")
    if fitted.declared or declared_order(y) is None:
        return fitted.including_later(y, "y_true")
    return Target.of_classes(y, name="y_true").with_positive(fitted.pos_label)


def with_labels_of(
    scorer: Callable[..., float], target: Target
) -> Callable[..., float]:
    """Give one of our scorers the scale or the positive class, if it names none."""
    classes = target.labels if target.declared else None
    if isinstance(scorer, ProbabilityScorer) and scorer._classes is None:
        scorer = copy(scorer)
        scorer._classes = classes
    elif isinstance(scorer, Scorer) and scorer._kwargs["classes"] is None:
        scorer = copy(scorer)
        if not define(scorer._score_func).is_binary:
            scorer._kwargs = scorer._kwargs | {"classes": classes}
        if scorer._kwargs.get("pos_label") is None:
            scorer._kwargs = scorer._kwargs | {"pos_label": target.pos_label}
    return scorer


class ProbabilityScorer:
    """The negated ranked probability score of a classifier.

    scikit-learn's own scorers do not tell a metric which class each column is.
    """

    def __init__(self, classes: Data = None) -> None:
        self._classes = classes
        # This scorer is never called. It only keeps the requests for metadata.
        self._requests = make_scorer(ranked_probability_score)

    def __call__(
        self,
        estimator: BaseEstimator,
        X: Data,
        y_true: Data,
        sample_weight: Data = None,
    ) -> float:
        proba = estimator.predict_proba(X)
        if not is_indicator(y_true):
            return self._score(
                estimator, estimator.classes_, proba, y_true, sample_weight
            )
        n_columns = shape_of(y_true)[1]
        if not isinstance(proba, list) or len(proba) != n_columns:
            raise ValueError(
                f"y_true has {n_columns} columns, so predict_proba must return a list "
                "with a matrix for each, as MultiOutputClassifier's does."
            )
        last = fitted_steps(estimator)[-1]
        has_copies = isinstance(last, MultiOutputClassifier)
        scores = [
            self._score(
                last.estimators_[j] if has_copies else last,
                estimator.classes_[j],
                proba[j],
                column_at(y_true, j),
                sample_weight,
            )
            for j in range(n_columns)
        ]
        return float(np.mean(scores))

    def _score(
        self, model: object, columns: Array, proba: Data, y: Data, sample_weight: Data
    ) -> float:
        """Score one column of grades. ``columns`` are the classes of ``proba``."""
        fitted = _fitted_target(model) or Target(sorted_classes(np.asarray(columns)))
        target = _target_of(y, self._classes, fitted)
        target.require_order("get_scorer('rps')")
        given = check_y_proba(proba)
        by_scale = np.zeros((len(given), len(target)))
        by_scale[:, target.codes(columns, "The estimator's classes_")] = given
        return -mean_rps(target.codes(y, "y_true"), by_scale, sample_weight)

    def __repr__(self) -> str:
        classes = "" if self._classes is None else f", classes={self._classes!r}"
        return f"get_scorer('rps'{classes})"

    def set_score_request(self, *, sample_weight: bool | str | None) -> Self:
        """Ask for weights under scikit-learn's metadata routing."""
        self._requests.set_score_request(sample_weight=sample_weight)
        return self

    def get_metadata_routing(self) -> MetadataRequest:
        """Return the metadata that it has asked for."""
        return self._requests.get_metadata_routing()

    def _accept_sample_weight(self) -> bool:
        """Return True. A search with several scorers asks this of each one."""
        return True


def ranked_probability_score(
    y_true: Data, y_proba: Data, *, classes: Data = None, sample_weight: Data = None
) -> float:
    """Score probabilities of ordered classes. It is a loss between 0 and 1.

    It is the squared distance between the predicted and the true distribution
    function, divided by one less than the number of classes. For two classes it is the
    Brier score. ``get_scorer("rps")`` is its scorer.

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
    target = Target.of_classes(y_true, classes, "y_true")
    target = target.including_columns(y_proba, "y_proba")
    names = column_labels(y_proba)
    target.require_order("ranked_probability_score")
    proba = _in_class_order(check_y_proba(y_proba), names, target.labels)
    codes = target.codes(y_true, "y_true")
    loss = mean_rps(codes, proba, sample_weight)
    if is_unsorted(target.classes) and is_unnamed(names):
        sample = Sample(proba, one_hot(codes, len(target)), None, np.arange(len(codes)))
        cure = (
            "A classifier's columns are sorted, so name them, as in "
            "pandas.DataFrame(y_proba, columns=model.classes_)."
        )
        check_agreement(sample, target, "The probabilities in y_proba", cure)
    return loss


def _in_class_order(proba: Floats, names: list[Label], labels: list[Label]) -> Floats:
    """Return a column for each label. Columns that have names go by them."""
    if proba.shape[1] == 1 and len(labels) == 2:
        names_first = lone_class(labels, names) == 0
        return np.hstack([proba, 1 - proba] if names_first else [1 - proba, proba])
    if proba.shape[1] != len(labels):
        raise ValueError(
            f"y_proba must have one column for each class, {labels[:20]}, got "
            f"{proba.shape[1]}. If y_true lacks a class, list them all in classes=."
        )
    order = find_names(labels, names, "y_proba's columns")
    return proba if order is None else proba[:, order]


def check_y_proba(y_proba: Data) -> Floats:
    """Check probabilities, and return them as a dense matrix."""
    matrix = to_host(y_proba)
    if matrix.ndim not in (1, 2):
        raise ValueError(f"y_proba must be a matrix, got shape {matrix.shape}.")
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    return dense(as_probabilities(matrix, "y_proba")).astype(np.float64)


def mean_rps(codes: Indices, proba: Floats, sample_weight: Data) -> float:
    """Return the mean score, where ``codes`` holds the column of each true class."""
    check_same_length(len(codes), len(proba), "y_true and y_proba")
    cumulative = np.cumsum(proba, axis=1)
    wrong = np.abs(cumulative[:, -1] - 1) > _MAX_SUM_ERROR
    if wrong.any():
        raise ValueError(
            f"Each row of y_proba must sum to 1, got {cumulative[wrong, -1][0]:.4g}."
        )
    n_cuts = proba.shape[1] - 1
    errors = cumulative[:, :-1] - (codes[:, None] <= np.arange(n_cuts))
    losses = np.einsum("ij,ij->i", errors, errors) / max(n_cuts, 1)
    return float(np.average(losses, weights=as_weights(sample_weight, len(codes))))
