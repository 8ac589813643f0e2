"""The linear cumulative link model, also called proportional odds."""

from numbers import Integral
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skordinal._calibration import DISTRIBUTIONS, fit_cumulative_model
from skordinal._data import (
    Array,
    ConvergenceWarning,
    Data,
    Floats,
    Matrix,
    check_parameter,
    computed,
    indexable,
    is_sparse,
    warn,
)
from skordinal.ordinal._base import Grades, ProbabilityClassifier

_WARNINGS = {
    "separable": (
        "The features separate some of the classes, so with alpha=0 the likelihood has "
        "no maximum and the size of the coefficients is arbitrary. Set alpha above 0."
    ),
    "unfinished": "The fit did not converge. Raise max_iter or alpha.",
}


class OrdinalLogisticRegression(ProbabilityClassifier):
    """A linear model of ordered classes: proportional odds, or another link.

    It fits ``P(rank <= j) = F(thresholds_[j] - X @ coef_)`` by Newton steps. Sparse or
    wide X is solved by conjugate gradients, and is never made dense or square.

    Parameters
    ----------
    alpha : float, default=1.0
        ``alpha * |coef_|^2 / 2`` is added to the summed negative log-likelihood, so it
        is ``1 / C`` of scikit-learn's logistic regression. The thresholds are free.
    link : {"logit", "probit", "cloglog"}, default="logit"
        F is the logistic or the normal distribution, or ``1 - exp(-exp(z))``.
    classes : array-like, default=None
        The scale, lowest first, of at most 1,000 grades. By default, the order of an
        ordered Categorical y, else the sorted labels, with a warning if they are three
        or more strings.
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
    classes_ : ndarray
        The classes, lowest first.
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
        grades.target.warn_if_alphabetical()
        fit = fit_cumulative_model(
            features,
            grades.codes,
            grades.row_weights,
            len(grades.target),
            DISTRIBUTIONS[self.link],
            alpha=self.alpha,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        if fit.outcome in _WARNINGS:
            warn(_WARNINGS[fit.outcome], ConvergenceWarning)
        self.coef_ = fit.coef
        self.thresholds_ = fit.thresholds
        self.classes_ = grades.target.classes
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

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        check_parameter(self.alpha, "alpha", min_val=0)
        check_parameter(self.tol, "tol", min_val=0)
        check_parameter(self.max_iter, "max_iter", Integral, min_val=1)
        if not isinstance(self.link, str) or self.link not in DISTRIBUTIONS:
            raise ValueError(
                f"link must be one of {list(DISTRIBUTIONS)}, got {self.link!r}."
            )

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
