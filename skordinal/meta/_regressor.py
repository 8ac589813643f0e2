"""The meta-estimator that turns a regressor into an ordinal classifier."""

import warnings
from copy import deepcopy
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassifierMixin,
    MetaEstimatorMixin,
    clone,
    is_classifier,
)
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags, indexable
from sklearn.utils.validation import check_is_fitted

from skordinal.meta._cumulative_link import class_probabilities, fit_link
from skordinal.meta._folds import (
    Split,
    make_splits,
    n_rows_of,
    route,
    router_of,
    take_fold,
)
from skordinal.rules._jit import Array
from skordinal.targets import Scale, as_training_labels, as_weights, infer_scale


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
        if not hasattr(self.regressor, "predict") or is_classifier(self.regressor):
            raise TypeError(
                f"regressor must be a regressor, got {self.regressor!r}. A classifier "
                "needs no link: give it to FrankWolfeMetricClassifier as it is."
            )
        labels, scale = as_training_labels(y), infer_scale(y, self.classes)
        _warn_if_alphabetical(scale)
        ranks = scale.encode(labels)
        if n_rows_of(X) != len(ranks):
            raise ValueError(
                "X and y have inconsistent numbers of samples: "
                f"{n_rows_of(X)} and {len(ranks)}."
            )
        weights = as_weights(sample_weight, len(ranks))

        if isinstance(self.regressor, FrozenEstimator):
            if params:
                raise TypeError(
                    f"A FrozenEstimator takes no fit parameters, got {list(params)}."
                )
            regressor, rows = self.regressor, np.arange(len(ranks))
            scores = _scores(regressor, X)
        else:
            (X,) = indexable(X)
            fit_params, split_params = route(self, self.regressor, weights, params)
            splits = make_splits(self.cv, X, ranks, scale, split_params)
            rows = np.concatenate([test for _, test in splits])
            scores = self._out_of_fold(X, ranks, splits, fit_params)
            regressor = self._fitted(X, ranks, fit_params)

        weights = np.ones(len(rows)) if weights is None else weights[rows]
        if not weights.any():
            raise ValueError("sample_weight is zero on every row that cv holds out.")
        self.slope_, self.thresholds_ = fit_link(
            scores, ranks[rows], weights, len(scale.classes)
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
        check_is_fitted(self)
        scores = _scores(self.regressor_, X)
        return class_probabilities(scores, self.slope_, self.thresholds_)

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
        most_probable = self.predict_proba(X).argmax(axis=1)
        return self.classes_[most_probable]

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

    def _fitted(self, X: Any, ranks: Array, params: dict[str, Any]) -> Any:
        regressor = clone(self.regressor)
        regressor.fit(X, ranks.astype(np.float64), **params)
        return regressor

    def _out_of_fold(
        self, X: Any, ranks: Array, splits: list[Split], params: dict[str, Any]
    ) -> Array:
        parts = []
        for split in splits:
            X_train, X_test, fold_params = take_fold(self.regressor, X, split, params)
            fitted = self._fitted(X_train, ranks[split[0]], fold_params)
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


def _warn_if_alphabetical(scale: Scale) -> None:
    # scikit-learn requires every classifier to take strings, so this is no error.
    named = isinstance(scale.classes[0], str | bytes)
    if named and not scale.declared and len(scale.classes) > 2:
        warnings.warn(
            f"y has no declared order, so its labels are ranked alphabetically: "
            f"{scale.classes[:20].tolist()}. Give the order, lowest first, with "
            "classes= or make y an ordered Categorical.",
            stacklevel=3,
        )
