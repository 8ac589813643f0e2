"""The meta-estimator that tunes a model's decisions for a metric."""

from collections.abc import Iterator
from copy import deepcopy
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin
from sklearn.utils import (
    _safe_indexing,
    check_random_state,
    check_scalar,
    gen_batches,
    get_tags,
    indexable,
)
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skordinal._frames import column_names, in_order
from skordinal.meta import _base_model
from skordinal.meta._calibration import calibrated, check_calibration
from skordinal.meta._draws import draws
from skordinal.meta._folds import n_rows_of
from skordinal.meta._held_out import HeldOut
from skordinal.meta._policy import decisions_of, policy_of
from skordinal.meta._problem import Problem
from skordinal.meta._routing import router_of
from skordinal.meta._shrinkage import check_shrinkage
from skordinal.meta._tuning import Tuned, tune
from skordinal.metrics import get_metric
from skordinal.metrics._registry import is_binary
from skordinal.rules._jit import Array
from skordinal.targets import warn_if_unsorted

# Prediction holds this many probabilities at a time, or one batch of the fewest rows.
_BATCH_CELLS = 2**23
_FEWEST_ROWS = 512


def _offers_probabilities(self: "FrankWolfeMetricClassifier") -> bool:
    if not self.probability:
        raise AttributeError("predict_proba is only available with probability=True.")
    return True


class FrankWolfeMetricClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """Make any probabilistic classifier decide for the metric that you are judged on.

    It finds a randomized weighted rule on out-of-fold probabilities, then refits the
    model on all rows. Targets can be binary, multiclass, ordinal or multi-label.

    Parameters
    ----------
    estimator : estimator
        A classifier with ``predict_proba``. X reaches it untouched. A
        :class:`~sklearn.frozen.FrozenEstimator` is neither split nor refitted: give
        ``fit`` rows that it did not train on.
    metric : str, Metric or callable, default="f1_macro"
        Anything that :func:`~skordinal.metrics.get_metric` accepts.
    k : int, default=None
        The number of labels per row of a multi-label target; None or 0 for no budget.
    classes : array-like, default=None
        The scale, lowest first, unused grades included. By default, the order of an
        ordered Categorical y, else the sorted labels.
    cv : int, splitter or iterable, default=None
        The folds: by default 5, stratified, or shuffled for a multi-label target.
    calibration : {"auto", "multinomial", "pooled"} or None, default="auto"
        How to correct the probabilities before the rule reads them. "multinomial" is a
        penalised regression of the class on all of them, for up to 32 classes.
        "pooled" is one logistic regression shared by all labels, which keeps zeros.
        "auto" takes the first where it applies, else the second. With plenty of
        positives for every label, it takes neither if the untuned rule scores better.
    shrinkage : "auto" or float, default="auto"
        The share, from 0 to 1, of the solver's counts that is taken against the
        probabilities in place of the observed labels. "auto" gives each label
        ``300 / (300 + its positives)``, or 0 if ``calibration`` is None.
        ``calibration=None, shrinkage=0`` is plain Frank-Wolfe.
    constraints : constraint or list of constraints, default=None
        Objects from :mod:`skordinal.constraints`. ``fit`` raises a ValueError if it
        finds no rule that meets them.
    randomize : bool, default=True
        If False, keep the best single rule that can be found, in place of a mixture.
    probability : bool, default=False
        Offer ``predict_proba``. It is off because its argmax is not ``predict``.
    max_iter : int, default=100
        The largest number of solver steps.
    tol : float, default=1e-6
        A step that gains less ends the run. It is scaled down for a metric whose
        values are far below 1.
    n_jobs : int, default=None
        The number of fold fits at a time, and of solver threads, as in joblib.
    verbose : int, default=0
        Show a progress bar with the current utility.
    random_state : int, RandomState or None, default=None
        Seeds the draws. A fitted model always repeats its predictions.

    Attributes
    ----------
    estimator_ : estimator
        The model, fitted on all rows.
    rule_ : object or dict
        The mixture, with its rules' probabilities in ``p``. For per-label metrics it
        is a :class:`~skordinal.frank_wolfe.RandomizedWeightedClassifier`; for matrix
        metrics, rule i predicts ``argmax(proba @ rule_.gains[i])``. Under a fairness
        constraint it is a dict with one mixture for each group.
    classes_ : ndarray
        The classes in the scale's order, or the indices of the labels.
    best_score_, baseline_score_ : float
        The metric, a loss negated, of the tuned and of the untuned rule (argmax, top k
        or probability above 0.5) on the observed out-of-fold labels. The rule was tuned
        on those rows, so ``best_score_`` is optimistic. Even so it can be the lower
        one: under constraints, or when calibration and shrinkage overrule a few labels.
    constraint_results_ : list of dict
        For each bound: ``constraint``, ``kind`` ("at_least" or "at_most"), ``bound``,
        the out-of-fold ``value``, its ``standard_error``, and ``slack``.
    n_iter_ : int
        The number of solver steps tried.
    history_ : dict
        Each accepted step's size (``alphas``), and the solver's objective for the
        mixture (``utilities``) and for what it stepped towards
        (``classifiers_utilities``), both beginning with the starting rule.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of ``estimator_``, where it has them.

    Notes
    -----
    A row's draw is a hash of the seed, its values, and its occurrence number among
    identical rows in the call. Distinct rows get the same prediction in any order or
    batch, and duplicates mix. A duplicate served alone always gets the same draw.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skordinal import FrankWolfeMetricClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = FrankWolfeMetricClassifier(GaussianNB(), metric="quadratic_kappa")
    >>> model.fit(X, y).best_score_ > model.baseline_score_
    True
    """

    def __init__(
        self,
        estimator: Any,
        *,
        metric: Any = "f1_macro",
        k: int | None = None,
        classes: Any = None,
        cv: Any = None,
        calibration: str | None = "auto",
        shrinkage: str | float = "auto",
        constraints: Any = None,
        randomize: bool = True,
        probability: bool = False,
        max_iter: int = 100,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.k = k
        self.classes = classes
        self.cv = cv
        self.calibration = calibration
        self.shrinkage = shrinkage
        self.constraints = constraints
        self.randomize = randomize
        self.probability = probability
        self.max_iter = max_iter
        self.tol = tol
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Tune the rule on out-of-fold probabilities, then fit the model on all rows.

        Parameters
        ----------
        X : object
            Whatever the base model takes.
        y : array-like or sparse matrix
            One class per row, or a multi-label indicator.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fold fits, the refit and the counts.
        **params : dict
            ``groups`` goes to the splitter and the rest to the base model's ``fit``;
            with metadata routing enabled, each goes where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_parameters()
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        held_out = HeldOut(self, X, y, sample_weight, params)
        check_calibration(self.calibration, held_out.target)
        problem = held_out.pose(self.metric, self.k, self.constraints)
        problem.warn_if_degenerate(held_out.target)
        tuned = self._tune(problem, held_out)
        self.estimator_ = held_out.refit()

        self._target, self._groups, self._seed = held_out.target, problem.groups, seed
        self._calibrator, self._columns = tuned.calibrator, column_names(X)
        self.classes_ = held_out.target.classes
        self.rule_ = tuned.rules[0]
        if problem.groups.features:
            self.rule_ = dict(zip(problem.groups.names, tuned.rules, strict=True))
        self.best_score_, self.baseline_score_ = tuned.score, tuned.baseline_score
        self.constraint_results_ = tuned.constraint_results
        self.history_ = tuned.history
        self.n_iter_ = min(len(tuned.history["alphas"]) + 1, self.max_iter)
        return self

    def predict(self, X: Any) -> Any:
        """Draw a rule for each row, and apply it.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix
            Decisions, in the labels, dtype and sparsity of the y that was fitted.
        """
        check_is_fitted(self)
        rules, parts, row_draws = self._rules, [], None
        for rows, proba, membership in self._batches(X):
            if row_draws is None and len(rules[0].p) > 1:
                row_draws = draws(in_order(X, self._columns), self._seed)
            part = None if row_draws is None else row_draws[rows]
            parts.append(decisions_of(rules, proba, membership, part, self.n_jobs))
        return self._target.decode(_base_model.stacked(parts))

    def predict_policy(self, X: Any) -> Any:
        """Return the probability with which ``predict`` takes each decision.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_classes)
            In the order of ``classes_``; sparse if the fitted y was.
        """
        check_is_fitted(self)
        parts = [
            policy_of(self._rules, proba, membership, self.n_jobs)
            for _, proba, membership in self._batches(X)
        ]
        return self._target.like_y(_base_model.stacked(parts))

    @available_if(_offers_probabilities)
    def predict_proba(self, X: Any) -> Any:
        """Return the probabilities that the rule acts on. Needs ``probability=True``.

        They are the base model's, after any calibration.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_classes)
            In the order of ``classes_``. Sparse ones stay sparse, except under
            multinomial calibration.
        """
        check_is_fitted(self)
        warn_if_unsorted(self.classes_)
        return self._probabilities(X).copy()

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the target metric of ``predict(X)``, a loss negated.

        Parameters
        ----------
        X : object
            Whatever the base model takes.
        y : array-like or sparse matrix
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            Greater is better.
        """
        predicted, metric = self.predict(X), get_metric(self.metric)
        scale = self._target.scale_for(y)
        return metric._sign * metric._evaluate(y, predicted, scale, sample_weight)

    @property
    def n_features_in_(self) -> int:
        """The number of features that the base model saw."""
        return int(self.estimator_.n_features_in_)

    @property
    def feature_names_in_(self) -> Any:
        """The names of the features that the base model saw."""
        return self.estimator_.feature_names_in_

    def get_metadata_routing(self) -> Any:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The base model's ``fit`` and the splitter's ``split`` are the consumers.
        """
        return router_of(self, self.estimator)

    def __sklearn_tags__(self) -> Any:
        tags, base = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.input_tags = deepcopy(base.input_tags)
        tags.non_deterministic = base.non_deterministic
        tags.target_tags.single_output = base.target_tags.single_output
        tags.target_tags.multi_output = base.target_tags.multi_output
        tags.classifier_tags = deepcopy(base.classifier_tags or tags.classifier_tags)
        tags.classifier_tags.multi_label |= base.target_tags.multi_output
        if is_binary(self.metric):
            tags.classifier_tags.multi_class = tags.classifier_tags.multi_label = False
            tags.target_tags.multi_output = False
        return tags

    def _check_parameters(self) -> None:
        # Some models, such as a stack, only offer their class's method once fitted.
        if not hasattr(type(self.estimator), "predict_proba"):
            _base_model.require_predict_proba(self.estimator)
        get_metric(self.metric)
        check_shrinkage(self.shrinkage)
        check_scalar(self.max_iter, "max_iter", Integral, min_val=0)
        check_scalar(self.tol, "tol", Real, min_val=0)
        check_scalar(self.randomize, "randomize", (bool, np.bool_))
        check_scalar(self.probability, "probability", (bool, np.bool_))

    def _tune(self, problem: Problem, held_out: HeldOut) -> Tuned:
        return tune(
            problem,
            held_out.sample,
            problem.groups.assign(held_out.X, held_out.sample.rows),
            calibration=self.calibration,
            shrinkage=self.shrinkage,
            randomize=self.randomize,
            max_iter=self.max_iter,
            tol=self.tol,
            n_jobs=self.n_jobs,
            verbose=bool(self.verbose),
        )

    @property
    def _rules(self) -> list[Any]:
        return list(self.rule_.values()) if self._groups.features else [self.rule_]

    def _probabilities(self, X: Any) -> Any:
        proba = _base_model.probabilities(self.estimator_, X, self._target)
        return calibrated(self._calibrator, proba)

    def _batches(self, X: Any) -> Iterator[tuple[slice, Any, Array | None]]:
        """Yield rows of X with their probabilities and groups."""
        size = max(_BATCH_CELLS // len(self.classes_), _FEWEST_ROWS)
        if n_rows_of(X) <= size:
            yield slice(None), self._probabilities(X), self._groups.assign(X)
            return
        (X,) = indexable(X)
        for rows in gen_batches(n_rows_of(X), size):
            part = _safe_indexing(X, rows)
            yield rows, self._probabilities(part), self._groups.assign(part)
