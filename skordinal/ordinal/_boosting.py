"""One booster that learns the distribution function of ordered classes."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import check_cv
from sklearn.utils import Tags, check_random_state, get_tags
from sklearn.utils.metadata_routing import MetadataRouter
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted, validate_data

from skordinal._data import (
    Array,
    Data,
    Floats,
    Foreign,
    Indices,
    Mask,
    Plain,
    Seed,
    Splitter,
    computed,
    indexable,
    is_sparse,
    n_rows_of,
    take,
)
from skordinal._fitting import router_of
from skordinal.ordinal._base import Grades, ProbabilityClassifier
from skordinal.ordinal._binary import (
    binary_params,
    check_binary,
    choose_cuts,
    fit_binary,
    proba_from_cuts,
    probability_at_most,
    with_stored_label,
)

# Each cut repeats every row. More cuts tell more classes apart, and cost more.
_MAX_CUTS = 31
# A leaf of the default booster holds the repeats of this many rows. Fewer overfit.
_ROWS_PER_LEAF = 20
# The default booster's limit on rounds, which early stopping seldom reaches.
_MAX_ROUNDS = 1000
# A fold's booster grows this far before its loss is first read. Each reading costs a
# restart, and each round past the best one is wasted.
_FIRST_STAGE_ROUNDS = 50


class OrdinalBoostingClassifier(MetaEstimatorMixin, ProbabilityClassifier):
    """Gradient boosting for ordered classes, which needs no tuning.

    Each row is repeated for every cut j between two classes, with ``-j`` as one more
    feature and ``rank > j`` as its label. One binary booster learns them all, so the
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
        X = self._check_X(X, reset=True)
        grades = Grades.read(X, y, self.classes, sample_weight)
        grades.target.warn_if_alphabetical()
        cuts = choose_cuts(grades.shares, _MAX_CUTS)
        if len(cuts):
            self.estimator_ = self._fit_booster(X, grades, cuts, params)
        else:
            self.estimator_ = None
        self.classes_ = grades.target.classes
        self._cuts = cuts
        self._shares = grades.shares
        self._label_is_above = True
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
        tags = super().__sklearn_tags__()
        if self.estimator is None:
            base = get_tags(HistGradientBoostingClassifier())
        else:
            base = get_tags(self.estimator)
        tags.input_tags.allow_nan = base.input_tags.allow_nan
        tags.input_tags.sparse = base.input_tags.sparse
        tags.non_deterministic = base.non_deterministic
        return tags

    def _check_X(self, X: Data, reset: bool) -> Data:
        """Check X's shape and names. Its values and dtypes are left to the booster."""
        X = indexable(computed(X))
        return validate_data(
            self,
            X,
            reset=reset,
            skip_check_array=_is_frame(X),
            accept_sparse="csr",
            dtype=None,
            ensure_all_finite=False,
        )

    def _fit_booster(
        self, X: Data, grades: Grades, cuts: Indices, params: Plain
    ) -> BaseEstimator:
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        rows = np.flatnonzero(grades.row_weights)
        booster = self.estimator
        if booster is None:
            booster = _default_booster(len(rows), len(cuts), seed)
            if grades.weights is not None:
                # Weights scaled to sum to 1 would drown in the leaves' penalty.
                unit = min(grades.weights[rows].mean(), 1)
                grades = replace(grades, weights=grades.weights / unit)
        weights = _repeated_weights(grades, cuts, rows)
        for_fit, for_split = binary_params(self, weights, params)
        is_histogram = isinstance(booster, HistGradientBoostingClassifier)
        if is_histogram and booster.early_stopping:
            rounds = Parallel(n_jobs=self.n_jobs)(
                delayed(_best_round)(booster, X, grades, cuts, split)
                for split in _draw_splits(self.cv, X, grades, seed, for_split)
            )
            n_rounds = round(float(np.mean(rounds)))
            booster = clone(booster).set_params(early_stopping=False, max_iter=n_rounds)
        repeats = _Repeats.of(X, grades, cuts, rows)
        return fit_binary(booster, repeats.X, repeats.is_above, for_fit)

    def _probabilities(self, X: Data) -> Array:
        check_is_fitted(self, "classes_")
        X = self._check_X(X, reset=False)
        rows = np.arange(n_rows_of(X))
        at_most = []
        for position in range(len(self._cuts)):
            cut = -position if self._label_is_above else position
            table = _with_cut_column(X, rows, np.full(len(rows), cut))
            at_most.append(
                probability_at_most(self.estimator_, table, self._label_is_above)
            )
        return proba_from_cuts(at_most, self._cuts, self._shares, len(rows))

    def _from_state(self, state: Plain, version: int) -> Plain:
        return with_stored_label(state)


@dataclass(frozen=True, eq=False)
class _Repeats:
    """Each row once for each cut, and whether its class is above that cut."""

    X: Data
    is_above: Mask
    weights: Floats | None

    @classmethod
    def of(cls, X: Data, grades: Grades, cuts: Indices, rows: Indices) -> Self:
        positions = np.tile(np.arange(len(cuts)), len(rows))
        repeated_rows = rows.repeat(len(cuts))
        return cls(
            _with_cut_column(X, repeated_rows, -positions),
            grades.codes[repeated_rows] > cuts[positions],
            _repeated_weights(grades, cuts, rows),
        )


def _repeated_weights(grades: Grades, cuts: Indices, rows: Indices) -> Floats | None:
    return None if grades.weights is None else grades.weights[rows].repeat(len(cuts))


def _is_frame(X: Data) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def _with_cut_column(X: Data, rows: Indices, positions: Indices) -> Data:
    """Return rows of a frame, an array or a CSR matrix, with ``positions`` appended."""
    table: Foreign = take(X, rows)
    if _is_frame(table):
        frame = nw.from_native(table, eager_only=True)
        frame = frame.rename({name: str(name) for name in frame.columns})
        name = "cut"
        while name in frame.columns:
            name += "_"
        series = nw.new_series(name, positions, backend=frame.implementation)
        return frame.with_columns(series).to_native()
    # Stacking with the narrowest dtype leaves X's own as it is.
    column = positions.astype(np.int8)[:, None]
    if is_sparse(table):
        # LightGBM predicts from a sparse matrix, but not from a sparse array.
        return sp.hstack([sp.csr_matrix(table), sp.csr_matrix(column)], format="csr")
    return np.hstack([table, column])


def _default_booster(
    n_rows: int, n_cuts: int, seed: int
) -> HistGradientBoostingClassifier:
    # A very small table gets smaller leaves, so that it has room for 20 of them.
    rows_per_leaf = max(min(_ROWS_PER_LEAF, n_rows // 20), 1)
    return HistGradientBoostingClassifier(
        max_iter=_MAX_ROUNDS,
        max_leaf_nodes=15,
        min_samples_leaf=rows_per_leaf * n_cuts,
        l2_regularization=1.0,
        max_features=0.8,
        tol=1e-4,
        random_state=seed,
    )


def _draw_splits(
    cv: Splitter, X: Data, grades: Grades, seed: int, params: Plain
) -> list[tuple[Indices, Indices]]:
    """Return each fold's training and test rows, leaving out rows with no weight."""
    splitter = check_cv(cv)
    rows = np.flatnonzero(grades.row_weights)
    if cv is None or isinstance(cv, Integral):
        if params.get("groups") is not None:
            raise ValueError(
                f"groups needs a group splitter such as cv=GroupKFold(), got cv={cv!r}."
            )
        # Dealing rows out in order of class stratifies, however rare a class is.
        rows = check_random_state(seed).permutation(rows)
        rows = rows[grades.codes[rows].argsort(kind="stable")]
        fold = np.arange(len(rows)) % splitter.n_splits
        return [(rows[fold != i], rows[fold == i]) for i in np.unique(fold)]

    all_rows = np.arange(len(grades.codes))
    splits = []
    for train, test in splitter.split(X, grades.codes, **params):
        train_rows = np.intersect1d(all_rows[train], rows)
        test_rows = np.intersect1d(all_rows[test], rows)
        if len(train_rows) and len(test_rows):
            splits.append((train_rows, test_rows))
    if not splits:
        raise ValueError(
            "cv must give a split whose training and test rows both have weight, "
            f"got {cv!r}."
        )
    return splits


def _best_round(
    booster: HistGradientBoostingClassifier,
    X: Data,
    grades: Grades,
    cuts: Indices,
    split: tuple[Indices, Indices],
) -> int:
    """Return the number of rounds that gives the lowest log loss on the test rows.

    A clone grows until ``n_iter_no_change`` rounds have not lowered that loss. It grows
    in stages, as scikit-learn 1.6 cannot be given validation rows.
    """
    train, test = (_Repeats.of(X, grades, cuts, rows) for rows in split)
    model = clone(booster).set_params(early_stopping=False, warm_start=True)
    signs = np.where(test.is_above, -1, 1)
    n_rounds = _FIRST_STAGE_ROUNDS
    losses: list[float] = []
    while True:
        model.set_params(max_iter=min(n_rounds, booster.max_iter))
        model.fit(train.X, train.is_above, sample_weight=train.weights)
        for index, margins in enumerate(model.staged_decision_function(test.X)):
            # The rounds of earlier stages have their losses already.
            if index == len(losses):
                row_losses = np.logaddexp(0, signs * margins)
                losses.append(np.average(row_losses, weights=test.weights))
        # As in the booster itself, a gain below tol does not count.
        best = int(np.argmax(np.array(losses) <= min(losses) + booster.tol)) + 1
        if n_rounds >= min(best + booster.n_iter_no_change, booster.max_iter):
            return best
        n_rounds += max(n_rounds // 3, booster.n_iter_no_change)
