"""The meta-estimator that turns a regressor into an ordinal classifier."""

from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    is_classifier,
)
from sklearn.metrics import accuracy_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from skordinal._weights import weights_or_ones
from skordinal.meta._base_model import fit_base
from skordinal.meta._cumulative_link import class_probabilities, fit_link
from skordinal.meta._folds import Folds, n_rows_of, take_fold
from skordinal.meta._routing import router_of
from skordinal.rules._jit import Array
from skordinal.targets import (
    as_labels,
    as_training_labels,
    has_fractions,
    infer_scale,
    warn_if_unsorted,
)


class OrdinalRegressorClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Get probabilities of ordered classes from any regressor.

    The regressor learns each class's rank: 0, 1, 2 and so on. A cumulative link,
    ``P(rank <= j) = sigmoid(thresholds_[j] - slope_ * prediction)``, is fitted on its
    out-of-fold predictions, and the regressor is then refitted on all rows.

    Parameters
    ----------
    regressor : estimator
        A regressor. X reaches it untouched. A :class:`~sklearn.frozen.FrozenEstimator`
        is neither split nor refitted, and may predict on any scale that rises with the
        classes: give ``fit`` rows that it did not train on.
    classes : array-like, default=None
        The scale, lowest first, unused grades included. By default, the order of an
        ordered Categorical y, else the sorted labels, with a warning if they are three
        or more strings.
    cv : int, splitter or iterable, default=None
        The folds: by default 5, stratified.

    Attributes
    ----------
    regressor_ : estimator
        The regressor, fitted on all rows.
    classes_ : ndarray
        The classes, lowest first. One with no held-out row has probability 0.
    slope_ : float
        The link's slope. It is 0 if the predictions do not rise with the classes.
    thresholds_ : ndarray of shape (n_classes - 1,)
        The link's thresholds, in rising order.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of ``regressor_``, where it has them.

    See Also
    --------
    FrankWolfeMetricClassifier : Decides for kappa or another metric on top of this.

    Examples
    --------
    >>> from sklearn.linear_model import Ridge
    >>> from skordinal import OrdinalRegressorClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = OrdinalRegressorClassifier(Ridge()).fit(X, y)
    >>> model.classes_
    array([3, 4, 5, 6, 7, 8])
    >>> model.predict_proba(X[:1]).round(1)
    array([[0. , 0.1, 0.7, 0.2, 0. , 0. ]])
    """

    def __init__(self, regressor: Any, *, classes: Any = None, cv: Any = None) -> None:
        self.regressor = regressor
        self.classes = classes
        self.cv = cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the link on out-of-fold predictions, then the regressor on all rows.

        Parameters
        ----------
        X : object
            Whatever the regressor takes.
        y : array-like of shape (n_samples,)
            One class per row.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fold fits, the refit and the link.
        **params : dict
            ``groups`` goes to the splitter and the rest to the regressor's ``fit``;
            with metadata routing enabled, each goes where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        # A stack only offers its class's predict once fitted.
        owners = self.regressor, type(self.regressor)
        predicts = any(hasattr(owner, "predict") for owner in owners)
        if not predicts or is_classifier(self.regressor):
            raise TypeError(
                f"regressor must be a regressor, got {self.regressor!r}. A classifier "
                "needs no link: give it to FrankWolfeMetricClassifier as it is."
            )
        labels, scale = as_training_labels(y), infer_scale(y, self.classes)
        scale.warn_if_alphabetical()
        ranks = scale.encode(labels)
        folds = Folds(self, self.regressor, X, ranks, scale, sample_weight, params)
        if folds.frozen:
            regressor, scores = self.regressor, _scores(self.regressor, X)
        else:
            scores = self._out_of_fold(folds, ranks)
            regressor = fit_base(
                self.regressor, folds.X, ranks.astype(float), folds.fit_params
            )

        weights = weights_or_ones(folds.weights, len(scores))
        self.slope_, self.thresholds_ = fit_link(
            scores, ranks[folds.rows], weights, len(scale.classes)
        )
        self.regressor_, self.classes_ = regressor, scale.classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class.

        Parameters
        ----------
        X : object
            Whatever the regressor takes.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        proba = self._probabilities(X)
        warn_if_unsorted(self.classes_)
        return proba

    def predict(self, X: Any) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : object
            Whatever the regressor takes.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        most_probable = self._probabilities(X).argmax(axis=1)
        return self.classes_[most_probable]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of ``predict(X)``.

        Parameters
        ----------
        X : object
            Whatever the regressor takes.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted share of rows that get their own class.
        """
        # scikit-learn's accuracy takes half grades for a regression target.
        predicted, true = self.predict(X), as_labels(y)
        if has_fractions(self.classes_):
            grades = np.union1d(self.classes_, true)
            true, predicted = grades.searchsorted(true), grades.searchsorted(predicted)
        return float(accuracy_score(true, predicted, sample_weight=sample_weight))

    @property
    def n_features_in_(self) -> int:
        """The number of features that the regressor saw."""
        return int(self.regressor_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that the regressor saw."""
        return self.regressor_.feature_names_in_

    def get_metadata_routing(self) -> Any:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The regressor's ``fit`` and the splitter's ``split`` are the consumers.
        """
        return router_of(self, self.regressor)

    def __sklearn_tags__(self) -> Any:
        tags, base = super().__sklearn_tags__(), get_tags(self.regressor)
        tags.input_tags = deepcopy(base.input_tags)
        tags.non_deterministic = base.non_deterministic
        return tags

    def _probabilities(self, X: Any) -> Array:
        check_is_fitted(self)
        scores = _scores(self.regressor_, X)
        return class_probabilities(scores, self.slope_, self.thresholds_)

    def _out_of_fold(self, folds: Folds, ranks: Array) -> Array:
        parts = []
        for split in folds.splits:
            X_train, X_test, params = take_fold(
                self.regressor, folds.X, split, folds.fit_params
            )
            fitted = fit_base(
                self.regressor, X_train, ranks[split[0]].astype(float), params
            )
            parts.append(_scores(fitted, X_test))
        # One wild extrapolation would otherwise flatten the link for every row.
        return np.concatenate(parts).clip(-ranks.max(), 2 * ranks.max())


def _scores(regressor: Any, X: Any) -> Array:
    scores = np.asarray(regressor.predict(X), dtype=np.float64)
    if scores.shape not in ((n_rows_of(X),), (n_rows_of(X), 1)):
        raise ValueError(
            f"regressor must predict one number for each of the {n_rows_of(X)} rows, "
            f"got shape {scores.shape}."
        )
    if not np.isfinite(scores).all():
        raise ValueError(
            "regressor must predict finite numbers, got "
            f"{scores[~np.isfinite(scores)][0]}. Check that its fit converges."
        )
    return scores.reshape(-1)
