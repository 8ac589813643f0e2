"""One booster that learns the distribution function of ordered classes."""

from dataclasses import replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from skordinal._data import (
    Array,
    Data,
    Indices,
    Plain,
    Seed,
    computed,
    indexable,
    n_rows_of,
)
from skordinal._fitting import Splitter, router_of
from skordinal.ordinal._base import Grades, ProbabilityClassifier
from skordinal.ordinal._binary import (
    binary_params,
    check_binary,
    cuts_between,
    fit_binary,
    joined,
    probability_at_most,
)
from skordinal.ordinal._repeats import Repeats, is_frame, repeated_weights, with_cut
from skordinal.ordinal._rounds import best_round, default_booster, draw_splits

_MOST_CUTS = 31


class OrdinalBoostingClassifier(MetaEstimatorMixin, ProbabilityClassifier):
    """Gradient boosting for ordered classes, which needs no tuning.

    Each row is repeated for every cut j between two classes, with the cut as one more
    feature and ``rank <= j`` as its label. One binary booster learns them all, so the
    classes share its trees, and yet a feature's effect can differ along the scale.

    K classes cost K - 1 times the rows, up to 31 times. With over 32 classes, rare
    neighbours are merged into 32 groups, each of which divides its probability by its
    classes' frequencies.

    Parameters
    ----------
    estimator : estimator, default=None
        A binary classifier with ``predict_proba``. It sees the columns of X and then
        the cut, so a setting with an entry for each feature needs one more. By default,
        a :class:`~sklearn.ensemble.HistGradientBoostingClassifier` with 15 leaves, each
        with the repeats of 20 rows or more. That class has its rounds chosen by ``cv``,
        up to its ``max_iter``, unless ``early_stopping=False``. Any other is fitted
        once, as it is: turn off a validation split of its own, which would part the
        repeats of a row.
    classes : array-like, default=None
        The scale, lowest first, of at most 1,000 grades. By default, the order of an
        ordered Categorical y, else the sorted labels, with a warning if they are three
        or more strings.
    cv : int, splitter or iterable, default=3
        The folds, drawn before rows are repeated. The booster is stopped early on each,
        then fitted on all rows for the mean of their best rounds. A number gives
        shuffled, stratified folds.
    n_jobs : int, default=None
        How many folds are fitted at a time.
    random_state : int, RandomState or None, default=None
        Seeds the folds and the default booster.

    Attributes
    ----------
    estimator_ : estimator or None
        The booster, fitted on all the repeated rows. None if y had one class.
    classes_ : ndarray
        The classes, lowest first. One with no row has probability 0.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of features, and their names if X had any.

    See Also
    --------
    FrankWolfeMetricClassifier : Decides for kappa or another metric on top of this.

    Examples
    --------
    >>> from skordinal import OrdinalBoostingClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = OrdinalBoostingClassifier(random_state=0).fit(X, y)
    >>> model.predict(X[:3])
    array([5, 5, 5])
    """

    def __init__(
        self,
        estimator: BaseEstimator | None = None,
        *,
        classes: Data = None,
        cv: Splitter = 3,
        n_jobs: int | None = None,
        random_state: Seed = None,
    ) -> None:
        self.estimator = estimator
        self.classes = classes
        self.cv = cv
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Choose the number of rounds, then fit the booster on all rows.

        Parameters
        ----------
        X : array-like, DataFrame or sparse matrix of shape (n_samples, n_features)
            NaN, categorical columns and sparse data are taken if the booster takes
            them. The default takes the first two.
        y : array-like of shape (n_samples,)
            One class per row.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fits, and for the loss that stops them.
        **params : dict
            ``groups`` goes to the splitter and the rest, unchanged, to the booster's
            ``fit``, so they can hold no rows. With metadata routing enabled, each goes
            where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.estimator is not None:
            check_binary(self.estimator)
        X = self._read(X, reset=True)
        grades = Grades.read(X, y, self.classes, sample_weight)
        grades.target.warn_if_alphabetical()
        cuts = cuts_between(grades.shares, _MOST_CUTS)
        booster = self._fit_booster(X, grades, cuts, params) if len(cuts) else None
        self.estimator_ = booster
        self.classes_ = grades.target.classes
        self._cuts, self._shares = cuts, grades.shares
        return self

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The booster's ``fit`` and the splitter's ``split`` are the consumers.
        """
        return router_of(self, self.estimator)

    def __sklearn_tags__(self) -> Tags:
        tags, booster = super().__sklearn_tags__(), self.estimator
        base = get_tags(
            HistGradientBoostingClassifier() if booster is None else booster
        )
        tags.input_tags.allow_nan = base.input_tags.allow_nan
        tags.input_tags.sparse = base.input_tags.sparse
        tags.non_deterministic = base.non_deterministic
        return tags

    def _read(self, X: Data, reset: bool) -> Data:
        """Leave the values to the booster, and a frame's types as they are."""
        X = indexable(computed(X))
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=is_frame(X),
            accept_sparse="csr",
            dtype=None,
            ensure_all_finite=False,
        )

    def _fit_booster(
        self, X: Data, grades: Grades, cuts: Indices, params: Plain
    ) -> BaseEstimator:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        rows, booster = np.flatnonzero(grades.row_weights), self.estimator
        if booster is None:
            booster = default_booster(len(rows), len(cuts), seed)
            if grades.weights is not None:
                # Weights scaled to sum to 1 would drown in the leaves' penalty.
                unit = min(grades.weights[rows].mean(), 1)
                grades = replace(grades, weights=grades.weights / unit)
        weights = repeated_weights(grades, cuts, rows)
        for_fit, for_split = binary_params(self, weights, params)
        is_histogram = isinstance(booster, HistGradientBoostingClassifier)
        if is_histogram and booster.early_stopping:
            rounds = Parallel(n_jobs=self.n_jobs)(
                delayed(best_round)(booster, X, grades, cuts, split)
                for split in draw_splits(self.cv, X, grades, seed, for_split)
            )
            n_rounds = round(float(np.mean(rounds)))
            booster = clone(booster).set_params(early_stopping=False, max_iter=n_rounds)
        repeats = Repeats.of(X, grades, cuts, rows)
        return fit_binary(booster, repeats.X, repeats.at_most, for_fit)

    def _probabilities(self, X: Data) -> Array:
        check_is_fitted(self, "classes_")
        X = self._read(X, reset=False)
        rows = np.arange(n_rows_of(X))
        at_most = [
            probability_at_most(
                self.estimator_, with_cut(X, rows, np.full(len(rows), j))
            )
            for j in range(len(self._cuts))
        ]
        return joined(at_most, self._cuts, self._shares, len(rows))
