"""The linear cumulative link model, also called proportional odds."""

from numbers import Integral
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.linalg import eigh
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skordinal._calibration._cumulative import (
    CentredFeatures,
    fit_cumulative_model,
    infer_cumulative_model,
    inverse_roots,
)
from skordinal._calibration._distributions import DISTRIBUTIONS
from skordinal._data._containers import computed, indexable, is_sparse
from skordinal._data._interrupts import atomic_fit
from skordinal._data._messages import ConvergenceWarning, short, warn
from skordinal._data._types import Array, Data, Floats, Indices, Matrix
from skordinal._data._validation import check_option, check_parameter
from skordinal.ordinal._base import Grades, ProbabilityClassifier
from skordinal.ordinal._summary import OrdinalSummary, brant_test, coefficient_table

_WARNINGS = {
    "separable": (
        "The features separate some of the classes, so with alpha=0 the likelihood has "
        "no maximum and the size of the coefficients is arbitrary. Set alpha above 0."
    ),
    "unfinished": "The fit did not converge. Raise max_iter or alpha.",
}
_COLLINEARITY_CURE = "Drop the redundant ones, as OneHotEncoder(drop='first') does"
_NOT_THE_MAXIMUM = (
    "The fitted coefficients do not maximise the likelihood of these rows. Give "
    "summary the X, y and sample_weight that fit had. If you did, fit again with "
    "alpha=0, a larger max_iter or a smaller tol."
)
# `summary` and the test of collinearity factor a dense matrix, which takes some seconds
# at this width.
_MAX_SUMMARY_FEATURES = 2000
# `summary` refuses rows whose log-likelihood one more step would raise by more than
# this. That step would move the estimates by about a seventh of a standard error.
_MAX_REMAINING_GAIN = 0.01
_MAX_LISTED_COLUMNS = 20
# With every column scaled to length 1, a combination shorter than this counts as 0. It
# is above the rounding of float32 features, and below any merely close correlation.
_MIN_LENGTH = 1e-6
# A column with a smaller part in such a combination is only there by rounding.
_MIN_PART = 1e-4


class OrdinalLogisticRegression(ProbabilityClassifier):
    """A linear model of ordered classes: proportional odds, or another link.

    It fits ``P(rank <= j) = F(thresholds_[j] - X @ coef_)`` by Newton steps. Sparse or
    wide X is solved by conjugate gradients, and is never made dense or square.

    Parameters
    ----------
    alpha : float, default=1.0
        ``alpha * |coef_|^2 / 2`` is added to the summed negative log-likelihood, so it
        is ``1 / C`` of scikit-learn's logistic regression. The thresholds are free.
        With 0 and up to 2,000 features, ``fit`` warns of collinear columns, and
        :meth:`summary` can be used.
    link : {"logit", "probit", "cloglog"}, default="logit"
        F is the logistic or the normal distribution, or ``1 - exp(-exp(z))``.
    classes : array-like, default=None
        The scale, lowest first, of at most 1,000 grades. By default, the order of an
        ordered Categorical y, else the sorted labels. Three or more strings need one of
        the first two.
    max_iter : int, default=100
        The most Newton steps.
    tol : float, default=1e-8
        The fit ends with the first step that promises to lower the loss per row by no
        more than this.

    Attributes
    ----------
    coef_ : ndarray of shape (n_features,)
        A positive coefficient favours the higher classes.
    thresholds_ : ndarray of shape (n_classes - 1,)
        They never fall. A class with no row gets no room between them, and so
        probability 0; at an end of the scale, its threshold is infinite.
    scale_ : ndarray
        The classes, lowest first.
    classes_ : ndarray
        The same, sorted, as the columns of ``predict_proba`` are.
    n_iter_ : int
        The number of Newton steps.
    n_features_in_, feature_names_in_ : int, ndarray
        The number of features, and their names if X had any.

    See Also
    --------
    OrdinalDecompositionClassifier : Lets a feature's effect differ along the scale.

    Examples
    --------
    >>> from skordinal import OrdinalLogisticRegression
    >>> hours = [[1], [2], [3], [4], [5], [6]]
    >>> model = OrdinalLogisticRegression().fit(hours, [1, 1, 2, 3, 2, 3])
    >>> model.predict([[0], [3.5], [7]])
    array([1, 2, 3])
    """

    def __init__(
        self,
        *,
        alpha: float = 1.0,
        link: str = "logit",
        classes: Data = None,
        max_iter: int = 100,
        tol: float = 1e-8,
    ) -> None:
        self.alpha = alpha
        self.link = link
        self.classes = classes
        self.max_iter = max_iter
        self.tol = tol

    @atomic_fit
    def fit(self, X: Data, y: Data, sample_weight: Data = None) -> Self:
        """Maximise the penalised likelihood.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers. Only the penalty depends on their scale.
        y : array-like of shape (n_samples,)
            One class per row.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight counts as that many copies of its row.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        features = self._check_X(X, reset=True)
        grades = Grades.read(features, y, self.classes, sample_weight)
        features, ranks, weights = _weighted_rows(features, grades)
        fit = fit_cumulative_model(
            features,
            ranks,
            weights,
            len(grades.target),
            DISTRIBUTIONS[self.link],
            alpha=self.alpha,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        if self.alpha == 0 and features.shape[1] <= _MAX_SUMMARY_FEATURES:
            collinearity = self._describe_collinearity(features)
            if collinearity:
                warn(
                    f"{collinearity}, so with alpha=0 their coefficients are "
                    f"arbitrary. {_COLLINEARITY_CURE}, or set alpha above 0."
                )
        if fit.outcome in _WARNINGS:
            warn(_WARNINGS[fit.outcome], ConvergenceWarning)
        self.coef_ = fit.coef
        self.thresholds_ = fit.thresholds
        self._set_classes(grades.target)
        self.n_iter_ = fit.n_iter
        self._fitted_link = self.link
        return self

    def latent_score(self, X: Data) -> Floats:
        """Return ``X @ coef_``, which rises with the classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Finite numbers.

        Returns
        -------
        ndarray of shape (n_samples,)
            Each row's place on the scale of ``thresholds_``.
        """
        check_is_fitted(self, "coef_")
        return self._check_X(X, reset=False) @ self.coef_

    def summary(
        self,
        X: Data,
        y: Data,
        sample_weight: Data = None,
        *,
        confidence_level: float = 0.95,
    ) -> OrdinalSummary:
        """Return the standard errors, and Brant's test of proportional odds.

        The model must have been fitted with ``alpha=0``, on these same rows. The rows
        are taken to be independent.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            The rows that ``fit`` had. They may have up to 2,000 features, of which none
            is constant or collinear with others.
        y : array-like of shape (n_samples,)
            Their classes.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights. A weight counts as that many rows, so larger weights give
            smaller standard errors.
        confidence_level : float, default=0.95
            The level of the coefficients' intervals.

        Returns
        -------
        OrdinalSummary
            It prints as a table.
        """
        check_is_fitted(self, "coef_")
        self._check_can_summarize(confidence_level)
        features = self._check_X(X, reset=False)
        grades = Grades.read(features, y, self.scale_, sample_weight)
        features, ranks, weights = _weighted_rows(features, grades)
        # A class with no row has no threshold of its own, and is left out.
        seen, codes = np.unique(ranks, return_inverse=True)
        edges = np.r_[-np.inf, self.thresholds_, np.inf]
        if not np.array_equal(seen, np.flatnonzero(edges[1:] > edges[:-1])):
            raise ValueError(_NOT_THE_MAXIMUM)
        if len(seen) < 2:
            raise ValueError("summary needs rows of at least 2 classes, got 1 class.")
        collinearity = self._describe_collinearity(features)
        if collinearity:
            raise ValueError(
                f"{collinearity}, so their coefficients have no standard errors. "
                f"{_COLLINEARITY_CURE}, and fit again."
            )

        link = self._fitted_link
        thresholds = self.thresholds_[seen[:-1]]
        inference = infer_cumulative_model(
            features, codes, weights, DISTRIBUTIONS[link], self.coef_, thresholds
        )
        if not inference.gain * len(codes) <= _MAX_REMAINING_GAIN:
            raise ValueError(_NOT_THE_MAXIMUM)
        if inference.is_separable:
            raise ValueError(
                "The features separate some of the classes, so the coefficients have "
                "no standard errors. Merge rare classes, or rare levels of a feature."
            )

        names = self._feature_names()
        test = None
        if link == "logit":
            test = brant_test(features, codes, weights, names)
        n_parameters = len(self.coef_) + len(thresholds)
        return OrdinalSummary(
            table=coefficient_table(
                names, self.coef_, inference.std_errors, confidence_level, link
            ),
            log_likelihood=inference.log_likelihood,
            aic=2 * n_parameters - 2 * inference.log_likelihood,
            proportional_odds=test,
            _link=link,
            _n_rows=float(weights.sum()),
            _confidence_level=float(confidence_level),
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        check_parameter(self.alpha, "alpha", min_val=0)
        check_parameter(self.tol, "tol", min_val=0)
        check_parameter(self.max_iter, "max_iter", Integral, min_val=1)
        check_option(self.link, "link", DISTRIBUTIONS)

    def _check_can_summarize(self, confidence_level: float) -> None:
        check_parameter(
            confidence_level,
            "confidence_level",
            min_val=0,
            max_val=1,
            include_boundaries="neither",
        )
        if self.alpha != 0:
            raise ValueError(
                f"summary needs a fit with alpha=0, got alpha={self.alpha}. A penalty "
                "biases the coefficients, so their tests and intervals would not hold."
            )
        if self.n_features_in_ > _MAX_SUMMARY_FEATURES:
            raise ValueError(
                "summary inverts a dense Hessian, and takes at most "
                f"{_MAX_SUMMARY_FEATURES} features, got {self.n_features_in_}."
            )

    def _feature_names(self) -> list[str]:
        if hasattr(self, "feature_names_in_"):
            return self.feature_names_in_.tolist()
        return [f"x{j}" for j in range(self.n_features_in_)]

    def _describe_collinearity(self, features: Matrix) -> str | None:
        """Return a clause that names the collinear columns, if there are any."""
        columns = _collinear_columns(features)
        if not len(columns):
            return None
        names = self._feature_names()
        listed = [short(names[j]) for j in columns[:_MAX_LISTED_COLUMNS]]
        n_more = len(columns) - len(listed)
        more = f" and {n_more} more" if n_more else ""
        return f"The columns {listed}{more} are constant or collinear"

    def _check_X(self, X: Data, reset: bool) -> Matrix:
        X = validate_data(
            self,
            indexable(computed(X)),
            reset=reset,
            accept_sparse="csr",
            dtype=np.float64,
            order="C",
        )
        return sp.csr_array(X, copy=True) if is_sparse(X) else X

    def _probabilities(self, X: Data) -> Array:
        scores = self.latent_score(X)
        edges = np.r_[-np.inf, self.thresholds_, np.inf] - scores[:, None]
        return DISTRIBUTIONS[self._fitted_link].probabilities(edges)


def _weighted_rows(features: Matrix, grades: Grades) -> tuple[Matrix, Indices, Floats]:
    """Return the features, ranks and weights of the rows whose weight is not 0."""
    weights = grades.row_weights
    if weights.all():
        return features, grades.codes, weights
    kept = weights > 0
    return features[kept], grades.codes[kept], weights[kept]


def _collinear_columns(X: Matrix) -> Indices:
    """Return the columns that are constant, or a constant plus a sum of others."""
    ones = np.ones(X.shape[0])
    gram = CentredFeatures.of(X, ones).gram_with_intercept(ones)
    scale = inverse_roots(np.diag(gram))
    values, vectors = eigh(gram * scale * scale[:, None])
    # Each column's part in the null space. The last row is the intercept's.
    parts = np.linalg.norm(vectors[:-1, values < _MIN_LENGTH**2], axis=1)
    return np.flatnonzero(parts > _MIN_PART)
