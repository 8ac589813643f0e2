"""The meta-estimator that tunes a model's decisions for a metric."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.frozen import FrozenEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skordinal._data._containers import field_names, is_sparse, n_rows_of, stacked
from skordinal._data._interrupts import atomic_fit
from skordinal._data._splits import Splitter
from skordinal._data._target import (
    in_columns_of,
    sorted_classes,
)
from skordinal._data._types import (
    Array,
    Data,
    Floats,
    Foreign,
    Indices,
    Label,
    Matrix,
    Plain,
    Seed,
)
from skordinal._data._validation import Budget, check_parameter, check_switch, is_auto
from skordinal._fitting._outputs import FittedModel
from skordinal._fitting._routing import WrapperMixin
from skordinal._rules._base import Query
from skordinal._rules._cuts import CutRules
from skordinal._rules._gains import GainRules, PricedRules
from skordinal._rules._public import (
    Randomized,
    RandomizedMatrixClassifier,
    RandomizedWeightedClassifier,
)
from skordinal._stored import Stored
from skordinal.constraints._base import Constraints, as_constraints
from skordinal.decision._inputs import check_draws
from skordinal.decision._rule import DecisionRule, TunedMixin, tuned_of
from skordinal.decision._tuned import Tuned
from skordinal.meta._held_out import (
    StoredOutputs,
    read_amounts,
    rule_of,
    tune_out_of_fold,
)
from skordinal.meta._source import OutputSource
from skordinal.metrics._form import LABEL
from skordinal.metrics._metric import MetricLike, is_binary

# Changing these would change the outputs that `retune` reuses.
_FIXED_PARAMS = "estimator", "classes", "cv", "time_ordered"
_CURES = {
    "predict_proba": "predict_proba is only available with probability=True.",
    "thresholds_": "The cuts are the rule's: read decision_.thresholds_.",
    "bands_": "The bands are the rule's: read decision_.bands_.",
}
_VOID_PROMISE = (
    "With ensemble=False the confidence does not hold, as the refitted model's outputs "
    "differ from those that the rule was tuned on. Leave ensemble as 'auto', or tune a "
    "FrozenEstimator on other rows."
)


class FrankWolfeMetricClassifier(
    WrapperMixin, TunedMixin, Stored, ClassifierMixin, BaseEstimator
):
    """Make any model decide for the metric that you are judged on.

    It fits a :class:`DecisionRule` on out-of-fold outputs, and refits the model on all
    rows. Targets can be binary, multiclass, ordinal or multi-label.

    Parameters
    ----------
    estimator : estimator
        A classifier with ``predict_proba`` or else ``decision_function``, or a
        regressor, which learns the classes' ranks. X reaches it untouched. A
        :class:`~sklearn.frozen.FrozenEstimator` is neither split nor refitted: give
        ``fit`` rows that it did not train on.
    metric : str, Metric or callable, default="f1_macro"
        Anything that :func:`~skordinal.metrics.get_metric` accepts.
    k : int or tuple, default=None
        The number of labels per row of a multi-label target, or ``(fewest, most)``,
        where ``most`` may be None. None or 0 sets no budget.
    classes : array-like, default=None
        The scale, lowest first, unused grades included. By default, the order of an
        ordered Categorical y, else the sorted labels.
    cv : int, splitter or iterable, default=None
        The folds, by default 5. A number gives folds that are stratified, shuffled
        with a fixed seed, and keep each of ``groups`` whole. A splitter is used as it
        is. Give a :class:`~sklearn.model_selection.TimeSeriesSplit` for rows in time.
    calibration : {"auto", "multinomial", "pooled"} or None, default="auto"
        How to correct the outputs, as in :class:`DecisionRule`.
    shrinkage : "auto" or float, default="auto"
        How far the counts lean on the probabilities, as in :class:`DecisionRule`.
    constraints : constraint or list of constraints, default=None
        Objects from :mod:`skordinal.constraints`. ``fit`` raises a ValueError if it
        finds no rule that meets them.
    randomize : "auto" or bool, default="auto"
        Whether the result may be a mixture of rules, as in :class:`DecisionRule`.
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
    class_prior : array-like or dict, default=None
        The classes' frequencies where the rule will be used, if they differ from those
        in y. The rule, its constraints and its scores are then all for these.
    ensemble : "auto" or bool, default="auto"
        If True, decide from the folds' models in place of ``estimator_``: from their
        mean or, under constraints, from their median, which keeps new outputs spread
        like those that the bounds were met on. With two folds, or where the median
        would not keep a confidence, one fold's model decides. "auto" is True under
        constraints. It has no effect on a frozen model.
    store_outputs : bool, default=False
        Keep what ``retune`` needs: each fold's outputs, the labels, the weights,
        the columns that the constraints name, and the folds' models.
    interval_level : float, default=None
        The share of new rows, such as 0.9, whose class ``predict_interval`` is to
        cover. The classes must be numbers or have a declared order.
    pos_label : object, default=None
        The one of two classes that binary metrics, constraints without a label and the
        rule's cuts speak of. By default, the last of ``classes``, else the label 1.
    time_ordered : bool, default=False
        Whether the rows are sorted by time, so that every split must test on later rows
        than it trains on. A ``TimeSeriesSplit`` as ``cv`` implies it.

    Attributes
    ----------
    estimator_ : estimator
        The model, fitted on all rows.
    estimators_ : list of estimators
        The folds' models, if they decide or ``store_outputs`` is on. A fold with a
        single class has none.
    decision_ : DecisionRule
        The rule from ``estimator_``'s outputs, as they come, to decisions.
    rule_ : object or dict
        The mixture as it acts on probabilities in the order of ``scale_``, with its
        rules' shares in ``p``. For per-label metrics it is a
        :class:`~skordinal.frank_wolfe.RandomizedWeightedClassifier`. For matrix metrics
        and around a regressor, rule i predicts ``argmax(proba @ rule_.gains[i])``.
        With amounts, it reads the columns ``[proba, amount * proba]``.
        Under a fairness constraint it is a dict with one mixture for each group.
    scale_ : ndarray
        The classes, lowest first, or the indices of the labels.
    classes_ : ndarray
        The same, sorted, as the columns of ``predict_proba`` are.
    decisions_ : ndarray
        ``scale_``, then the actions of a :func:`~skordinal.metrics.cost`.
    label_names_ : ndarray
        The names of the columns of a multi-label y, if it had any.
    best_score_, baseline_score_, constraint_results_, n_iter_, history_ : object
        Those of ``decision_``, on the out-of-fold rows.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of ``estimator_``, where it has them.

    Notes
    -----
    A row's draw is a hash of the seed and its values, so it gets the same decision in
    any order or batch. With ``randomize=True`` the hash also counts the equal rows that
    come before it in the call, so that they mix.

    Examples
    --------
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from skordinal import FrankWolfeMetricClassifier
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> model = FrankWolfeMetricClassifier(GaussianNB(), metric="quadratic_kappa")
    >>> model = model.fit(X, y)
    >>> print(f"{model.baseline_score_:.2f} untuned, {model.best_score_:.2f} tuned")
    0.50 untuned, 0.55 tuned
    """

    def __init__(
        self,
        estimator: BaseEstimator,
        *,
        metric: MetricLike = "f1_macro",
        k: Budget | None = None,
        classes: Data = None,
        cv: Splitter = None,
        calibration: str | None = "auto",
        shrinkage: str | float = "auto",
        constraints: Constraints = None,
        randomize: str | bool = "auto",
        probability: bool = False,
        max_iter: int = 100,
        tol: float = 1e-6,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Seed = None,
        class_prior: Data = None,
        ensemble: str | bool = "auto",
        store_outputs: bool = False,
        interval_level: float | None = None,
        pos_label: Label = None,
        time_ordered: bool = False,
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
        self.class_prior = class_prior
        self.ensemble = ensemble
        self.store_outputs = store_outputs
        self.interval_level = interval_level
        self.pos_label = pos_label
        self.time_ordered = time_ordered

    @atomic_fit
    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Tune the rule on out-of-fold outputs, then fit the model on all rows.

        Parameters
        ----------
        X : object
            Whatever the base model takes.
        y : array-like or sparse matrix
            One class per row, or a multi-label indicator.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fold fits, the refit and the counts.
        **params : dict
            ``groups`` marks related rows, such as one patient's visits, for the folds
            and for the splits within them. The rest goes to the base model's ``fit``
            or, with metadata routing enabled, to where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        uses_folds = self._uses_folds()
        keeps = uses_folds or self.store_outputs
        run = tune_out_of_fold(self, X, y, sample_weight, params, uses_folds, keeps)
        refit = run.refit()
        columns = refit.raw_columns()
        if columns is not None:
            run.rule._read_columns(*columns)
        self._set_fitted(run.rule, refit, run.models, field_names(X), run.outputs)
        self.classes_ = sorted_classes(self.scale_)
        return self

    def retune(self, **params: object) -> Self:
        """Return a fitted copy with another rule, and train no model.

        It needs ``store_outputs=True``, and gives what a fresh ``fit`` would.

        Parameters
        ----------
        **params : dict
            Any parameters but ``estimator``, ``classes``, ``cv`` and ``time_ordered``.

        Returns
        -------
        FrankWolfeMetricClassifier
            The copy, which shares the fitted models with this one.
        """
        tuned = self._tuned
        held_out = self._held_out
        if held_out is None:
            raise ValueError("retune needs a model fitted with store_outputs=True.")
        fixed = [name for name in params if name.partition("__")[0] in _FIXED_PARAMS]
        if fixed:
            raise ValueError(f"retune cannot change {fixed}, which need a new fit.")
        retuned = copy(self)
        # A nested parameter must change neither our constraints nor the caller's.
        constraints = clone(params.get("constraints", self.constraints), safe=False)
        retuned.set_params(**params | {"constraints": constraints})
        rule = rule_of(retuned).set_params(response=tuned.settings.response)
        seed = None if "random_state" in params else tuned.seed
        held_out = held_out.retune(self.decision_, rule, seed, retuned._uses_folds())
        source = self._source
        retuned._set_fitted(rule, source.refit, source.models, source.columns, held_out)
        return retuned

    def predict(self, X: Data, *, draws: Data = None) -> Matrix:
        """Draw a rule for each row, and apply it.

        Parameters
        ----------
        X : object
            Whatever the base model takes.
        draws : array-like of shape (n_samples,), default=None
            A number in [0, 1) for each row, in place of the row's hash.

        Returns
        -------
        ndarray or sparse matrix
            Decisions, in the labels, dtype and sparsity of the y that was fitted.
        """
        return self._like_y(self._with_draws(self._tuned.predict, X, draws))

    def predict_batch(self, X: Data) -> Matrix:
        """Decide all the rows together, as :meth:`DecisionRule.predict_batch`.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix
            Decisions, as from ``predict``. A row's depend on the other rows.
        """
        query = self._query(X)
        return self._tuned.predict_batch(replace(query, draws=self._draws(X)))

    def predict_ranking(self, X: Data, n_labels: int, *, draws: Data = None) -> Indices:
        """Return each row's best labels, best first, by the rule that it draws.

        Parameters
        ----------
        X : object
            Whatever the base model takes.
        n_labels : int
            How many to return for each row.
        draws : array-like of shape (n_samples,), default=None
            As for ``predict``.

        Returns
        -------
        ndarray of shape (n_samples, n_labels)
            Positions in ``decisions_``. A row begins with what ``predict`` gives it.
        """
        rank = partial(self._tuned.predict_ranking, n_labels=n_labels)
        return self._with_draws(rank, X, draws)

    def predict_policy(self, X: Data) -> Matrix:
        """Return the probability with which ``predict`` takes each decision.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix of shape (n_samples, n_decisions)
            In the order of ``decisions_``; sparse if the fitted y was.
        """
        return self._like_y(self._in_batches(self._tuned.predict_policy, X))

    def predict_interval(self, X: Data) -> Array:
        """Return the run of classes that is likely to hold each row's true class.

        It needs a fit with ``interval_level``. That share is covered over all rows, and
        not within each class. ``predict`` can lie outside the interval.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray of shape (n_samples, 2)
            The lowest and the highest class, both included.
        """
        return self._in_batches(self._tuned.predict_interval, X)

    def predict_untuned(self, X: Data) -> Matrix:
        """Return the model's own decisions, as :meth:`DecisionRule.predict_untuned`.

        Parameters
        ----------
        X : object
            Whatever the base model takes.

        Returns
        -------
        ndarray or sparse matrix
            Decisions, as from ``predict``.
        """
        return self._like_y(self._in_batches(self._tuned.predict_untuned, X))

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: Data) -> Matrix:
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
        tuned = self._tuned
        outputs = self._source.outputs(X, tuned)
        proba = tuned.predict_proba(Query(outputs, tuned.calibration))
        return in_columns_of(self.classes_, self.scale_, proba)

    def estimate_class_prior(self, X: Data) -> Floats:
        """Estimate class frequencies, as :meth:`DecisionRule.estimate_class_prior`.

        Parameters
        ----------
        X : object
            Unlabelled rows.

        Returns
        -------
        ndarray of shape (n_classes,)
            In the order of ``scale_``.
        """
        return self._tuned.estimate_prior(self._query(X).outputs)

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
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
        return self._tuned.score(y, self.predict(X), sample_weight, self._amounts(X))

    def describe(self) -> str:
        """Say in a few lines what the rule does, as :meth:`DecisionRule.describe`.

        Returns
        -------
        str
            The rule's description, after the model whose outputs it reads.
        """
        check_is_fitted(self)
        lines = [self._source.describe(), self.decision_.describe()]
        # Earlier releases let the refitted model decide under a promise.
        is_frozen = isinstance(self.estimator_, FrozenEstimator)
        is_refit = self._source.mode == "refit" and not is_frozen
        if is_refit and self._tuned.problem.is_promised:
            lines.append(_VOID_PROMISE)
        return "\n".join(lines)

    @property
    def estimators_(self) -> list[BaseEstimator]:
        if not self._source.models:
            raise AttributeError(
                "estimators_ needs ensemble or store_outputs, and folds."
            )
        return [fold.model for fold in self._source.models if fold.model is not None]

    @property
    def rule_(self) -> Randomized | dict[Label, Randomized]:
        tuned = self._tuned
        by_group = _as_classifiers(tuned)
        if not tuned.groups.features:
            return by_group[0]
        return dict(zip(tuned.groups.names, by_group, strict=True))

    def __getattr__(self, name: str) -> Foreign:
        if name in _CURES:
            raise AttributeError(_CURES[name])
        # Looking again raises the first error, which may be a property's own.
        return object.__getattribute__(self, name)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        base = get_tags(self.estimator)
        tags.target_tags.single_output = base.target_tags.single_output
        tags.target_tags.multi_output = base.target_tags.multi_output
        tags.classifier_tags = deepcopy(base.classifier_tags or tags.classifier_tags)
        tags.classifier_tags.multi_label |= base.target_tags.multi_output
        if is_binary(self.metric):
            tags.classifier_tags.multi_class = False
            tags.classifier_tags.multi_label = False
            tags.target_tags.multi_output = False
        return tags

    def _uses_folds(self) -> bool:
        """Check the parameters that the rule does not take, and read ``ensemble``."""
        check_parameter(self.probability, "probability", (bool, np.bool_))
        check_parameter(self.store_outputs, "store_outputs", (bool, np.bool_))
        check_switch(self.ensemble, "ensemble")
        if isinstance(self.estimator, FrozenEstimator):
            return False
        constraints = as_constraints(self.constraints)
        if not self.ensemble and any(each.confidence_level for each in constraints):
            raise ValueError(_VOID_PROMISE)
        return bool(constraints if is_auto(self.ensemble) else self.ensemble)

    def _set_fitted(
        self,
        rule: DecisionRule,
        refit: FittedModel,
        models: list[FittedModel],
        columns: list[str],
        held_out: StoredOutputs,
    ) -> None:
        uses_folds = self._uses_folds()
        kept = models if uses_folds or self.store_outputs else []
        source = OutputSource(refit, "refit", kept, columns)
        if uses_folds:
            source, rule._fitted = source.by_folds(tuned_of(rule), held_out)
        self.estimator_ = refit.model
        self.decision_ = rule
        self._source = source
        self._held_out = held_out if self.store_outputs else None

    @property
    def _tuned(self) -> Tuned:
        if "decision_" not in vars(self):
            check_is_fitted(self)
        return tuned_of(self.decision_)

    def _query(self, X: Data) -> Query:
        tuned = self._tuned
        outputs = self._source.outputs(X, tuned)
        membership = tuned.groups.assign(X, "X")
        return Query(
            outputs,
            tuned.calibration,
            membership,
            n_jobs=self.n_jobs,
            amounts=self._amounts(X),
        )

    def _amounts(self, X: Data) -> Floats | None:
        return read_amounts(X, self._tuned.metric.amount, self._source.columns)

    def _draws(self, X: Data) -> Floats | None:
        return self._tuned.draws(X, self._source.columns)

    def _in_batches(self, answer: Callable[[Query], Matrix], X: Data) -> Matrix:
        """Answer for a few rows at a time, so that their outputs fit in memory."""
        batches = self._source.batches(X)
        return stacked([answer(self._query(batch)) for _, batch in batches])

    def _with_draws(
        self, answer: Callable[[Query], Matrix], X: Data, given: Data
    ) -> Matrix:
        """Do as `_in_batches`, with a draw for each row."""
        draws = None if given is None else check_draws(given, n_rows_of(X))
        parts = []
        for rows, batch in self._source.batches(X):
            # The base model reads X before the hash does, as its errors are clearer.
            query = self._query(batch)
            if draws is None:
                draws = self._draws(X)
            if draws is not None:
                query = replace(query, draws=draws[rows])
            parts.append(answer(query))
        return stacked(parts)

    def _like_y(self, result: Matrix) -> Matrix:
        """Restore y's kind of sparse container, which joining batches loses."""
        return self._tuned.target.like_y(result) if is_sparse(result) else result

    def _to_state(self, attributes: Plain) -> Plain:
        for name in "_source", "_held_out":
            if attributes.get(name) is not None:
                attributes[name] = attributes[name].to_data()
        return attributes

    def _from_state(self, state: Plain) -> Plain:
        if "decision_" in state:
            tuned = tuned_of(state["decision_"])
            state["_source"] = OutputSource.from_data(
                state["_source"], tuned.target, state["estimator_"]
            )
            if state["_held_out"] is not None:
                state["_held_out"] = StoredOutputs.from_data(state["_held_out"])
        return state


def _as_classifiers(tuned: Tuned) -> list[Randomized]:
    """Return a public copy of each group's rules, as gains on probabilities."""
    rules = tuned.rules
    if isinstance(rules, CutRules):
        # A step up from band j gains P(class > j) minus its value at cut j. With two
        # classes, every step reads the probability of the one in the higher band.
        cuts = rules.cuts
        size = rules.n_classes
        is_finite = np.isfinite(cuts)
        proba = tuned.calibration.transform(np.where(is_finite, cuts, 0).reshape(-1, 1))
        last_below = np.minimum(np.arange(cuts.shape[-1]), size - 2)
        ranks = np.argsort(rules.bands[rules.bands < size])
        is_higher = (ranks[:, None] > last_below).astype(np.float64)
        at_cuts = np.einsum("...ji,ij->...j", proba.reshape(*cuts.shape, -1), is_higher)
        # No probability reaches 2 or falls to -2, as no position passes infinity.
        levels = np.where(is_finite, at_cuts, 2 * np.sign(cuts))
        gains: Array = np.zeros((*cuts.shape[:2], size, len(rules.bands)))
        gains[..., 1:] = np.cumsum(is_higher - levels[..., None, :], axis=-1)
        gains = gains[..., np.argsort(rules.bands)]
        is_by_label = rules.form is LABEL and len(rules.bands) == 2
        if is_by_label:
            gains[..., 0, rules.bands[1]] = 1
            gains[..., 1, rules.bands[1]] = -levels[..., 0]
        gains = gains.swapaxes(0, 1)
    elif isinstance(rules, GainRules | PricedRules):
        gains = rules.gains
        is_by_label = isinstance(rules, GainRules) and rules.form is LABEL
    else:
        raise AttributeError(
            f"The rule for {tuned.metric.name} has no gains: how many labels a row "
            "gets depends on all its probabilities."
        )
    if is_by_label:
        return [
            RandomizedWeightedClassifier(tuned.k, own[:, 0], own[:, 1], rules.shares)
            for own in gains
        ]
    return [
        RandomizedMatrixClassifier(own.copy(), rules.shares.copy()) for own in gains
    ]


def source_of(model: FrankWolfeMetricClassifier) -> OutputSource:
    """Return where a fitted estimator gets its outputs."""
    check_is_fitted(model)
    return model._source
