"""The estimator that averages several models' probabilities.

A blend is fitted in two stages. First `cross_fit` fits its members on each fold, and
gives their outputs side by side. Then a `BlendLink` learns to turn those outputs into
probabilities. `cross_fit_blend` runs the same stages on the folds of an estimator that
holds the blend, so that no folds are drawn within folds.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import fields, replace
from typing import Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.validation import check_is_fitted

from skordinal._adapters import unfitted_copy
from skordinal._calibration._links import BlendLink, Member
from skordinal._data._containers import dense, indexable
from skordinal._data._interrupts import atomic_fit
from skordinal._data._plain import Field
from skordinal._data._sample import Sample
from skordinal._data._splits import Split, SplitsRowsMixin, Splitter
from skordinal._data._target import Target, one_hot
from skordinal._data._types import Array, Data, Floats, Indices, Matrix, Plain
from skordinal._data._validation import (
    ONE_MODEL_A_COLUMN,
    check_one_column,
    check_option,
)
from skordinal._data._wrappers import innermost, last_step, with_last_step
from skordinal._fitting._cross_fit import BaseModel, CrossFit, Fit, cross_fit
from skordinal._fitting._folds import (
    TrainingSet,
    check_held_out,
    draw_splits,
    read_training_set,
)
from skordinal._fitting._outputs import FittedModel, Response, method_of
from skordinal._fitting._routing import (
    inner_params,
    is_routed,
    route,
    router_of,
    step_params,
)
from skordinal.decision._outputs import Layout, Members
from skordinal.ordinal import ProbabilityClassifier

NamedEstimators: TypeAlias = list[tuple[str, BaseEstimator]]

_LOSSES = "auto", "rps", "brier"
# The test rows of a lone split are dealt into this many parts, and each is blended by a
# link from the others. More parts would give each link more rows, and take more fits.
_N_PARTS = 5


class BlendClassifier(SplitsRowsMixin, MetaEstimatorMixin, ProbabilityClassifier):
    """A mean of several models' probabilities, with weights fitted out of fold.

    A regressor learns the classes' ranks, and gets probabilities from a cumulative
    link, as in :class:`OrdinalRegressorClassifier`. The weights are non-negative, sum
    to 1 and minimise ``loss``. Each member is fitted once for each fold, and once on
    all rows.

    Inside :class:`FrankWolfeMetricClassifier`, directly or as the last step of a
    pipeline, it costs no more: the blend takes that estimator's folds in place of
    ``cv``, and each fold's rows are blended with links and weights from the others.

    Parameters
    ----------
    estimators : list of (str, estimator) pairs
        Classifiers with ``predict_proba`` or ``decision_function``, and regressors. X
        reaches them untouched. A :class:`~sklearn.frozen.FrozenEstimator` is not
        refitted: give ``fit`` rows that it did not train on. ``set_params`` reaches a
        member as ``name``, and its parameters as ``name__parameter``. A member that is
        set to "drop" is left out.
    loss : {"auto", "rps", "brier"}, default="auto"
        The ranked probability score or the Brier score. "auto" is "rps" for numbers and
        declared orders, and "brier" for other labels.
    classes : array-like, default=None
        The classes, lowest first. By default, the order of an ordered Categorical y,
        else the sorted labels.
    cv : int, splitter or iterable, default=None
        The folds, as in :class:`FrankWolfeMetricClassifier`.
    n_jobs : int, default=None
        How many folds are fitted at a time.
    time_ordered : bool, default=False
        Whether the rows are sorted by time, so that every split must test on later rows
        than it trains on. A ``TimeSeriesSplit`` as ``cv`` implies it.

    Attributes
    ----------
    weights_ : ndarray of shape (n_estimators,)
        In the order of ``estimators``, without those that are dropped.
    estimators_ : list of estimators
        The members, fitted on all rows.
    named_estimators_ : Bunch
        The same, by name.
    scale_ : ndarray
        The classes, lowest first.
    classes_ : ndarray
        The same, sorted, as the columns of ``predict_proba`` are.
    n_features_in_, feature_names_in_ : int, ndarray
        Those of the first member, where it has them.

    See Also
    --------
    DecisionRule : Blends a dict of outputs that you have already computed.

    Examples
    --------
    >>> from sklearn.ensemble import ExtraTreesRegressor
    >>> from skordinal import BlendClassifier, OrdinalLogisticRegression
    >>> from skordinal.datasets import load_wine_quality
    >>> X, y = load_wine_quality(return_X_y=True)
    >>> trees = ExtraTreesRegressor(20, max_depth=3, random_state=0)
    >>> line = OrdinalLogisticRegression()
    >>> blend = BlendClassifier([("line", line), ("trees", trees)])
    >>> blend.fit(X, y).weights_.round(1)
    array([0.5, 0.5])
    """

    estimators_: list[BaseEstimator]
    _members: dict[str, FittedModel]
    _link: BlendLink

    def __init__(
        self,
        estimators: NamedEstimators,
        *,
        loss: str = "auto",
        classes: Data = None,
        cv: Splitter = None,
        n_jobs: int | None = None,
        time_ordered: bool = False,
    ) -> None:
        self.estimators = estimators
        self.loss = loss
        self.classes = classes
        self.cv = cv
        self.n_jobs = n_jobs
        self.time_ordered = time_ordered

    @atomic_fit
    def fit(self, X: Data, y: Data, sample_weight: Data = None, **params: Data) -> Self:
        """Fit the links and weights on out-of-fold outputs, then refit the members.

        Parameters
        ----------
        X : object
            Whatever the members take.
        y : array-like of shape (n_samples,)
            One class per row.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the members, the links and the loss.
        **params : dict
            ``groups`` marks related rows, for the folds and the members' own splits.
            ``name__parameter`` goes to that member's ``fit``. With metadata routing
            enabled, each parameter goes where it is requested.

        Returns
        -------
        self
            The fitted estimator.
        """
        check_one_column(y)
        target = self._read_target(y)
        training = read_training_set(self, self, target, X, y, sample_weight, params)
        bases = self._bases(training, training.weights, params)
        splits = draw_splits(self.cv, self, training)
        run = cross_fit(bases, training, splits, self.n_jobs)
        layout = _layout(self._names, bases)
        sample = run.sample.with_outputs(_as_floats(run.sample.outputs))
        loss = self._loss(target)
        _check_held_out(layout, sample, training, splits, self.cv)
        self._set_fitted(run.refit(), BlendLink.fit(layout, sample, target, loss))
        return self

    def get_params(self, deep: bool = True) -> Plain:
        """Return the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add the members and their parameters.

        Returns
        -------
        dict
            The values by name.
        """
        params: Plain = super().get_params(deep=deep)
        if not deep:
            return params
        for name, member in _pairs(self.estimators):
            params[name] = member
            if hasattr(member, "get_params"):
                params |= {f"{name}__{k}": v for k, v in member.get_params().items()}
        return params

    def set_params(self, **params: object) -> Self:
        """Set parameters, replace members, or set theirs.

        Parameters
        ----------
        **params : dict
            The values by name.

        Returns
        -------
        self
            The estimator.
        """
        self.estimators = params.pop("estimators", self.estimators)  # type: ignore[assignment]
        pairs = _pairs(self.estimators)
        if any(name in params for name, _ in pairs):
            self.estimators = [(name, params.pop(name, old)) for name, old in pairs]
        super().set_params(**params)
        return self

    @property
    def weights_(self) -> Floats:
        return self._link.weights

    @property
    def named_estimators_(self) -> Bunch:
        return Bunch(**dict(zip(self._members, self.estimators_, strict=True)))

    @property
    def n_features_in_(self) -> int:
        """The number of features that the first member saw."""
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features that the first member saw."""
        return self.estimators_[0].feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The members' ``fit`` and the splitter's ``split`` are the consumers.
        """
        trained = {
            name: member
            for name, member in _kept(self.estimators)
            if not isinstance(member, FrozenEstimator)
        }
        members = MetadataRouter(owner=type(self).__name__).add(
            method_mapping=MethodMapping().add(caller="fit", callee="fit"), **trained
        )
        return router_of(self, members)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        member_tags = [
            get_tags(member)
            for _, member in _pairs(self.estimators)
            if hasattr(member, "__sklearn_tags__")
        ]
        if not member_tags:
            return tags
        for field in fields(tags.input_tags):
            # A demand on X is any member's, and a tolerance must be every member's.
            join = any if field.name in ("pairwise", "positive_only") else all
            value = join(getattr(other.input_tags, field.name) for other in member_tags)
            setattr(tags.input_tags, field.name, value)
        tags.non_deterministic = any(other.non_deterministic for other in member_tags)
        return tags

    @property
    def _names(self) -> list[str]:
        return [name for name, _ in _kept(self.estimators)]

    def _loss(self, target: Target) -> str:
        if self.loss != "auto":
            return self.loss
        return "brier" if target.is_alphabetical else "rps"

    def _read_target(self, y: Data) -> Target:
        """Check the parameters against y, and describe it."""
        check_option(self.loss, "loss", _LOSSES)
        target = _with_frozen_classes(self, Target.of_classes(y, self.classes))
        if self._loss(target) == "rps":
            target.require_order("loss='rps'")
        return target

    def _bases(
        self, training: TrainingSet, weights: Floats | None, params: Plain
    ) -> list[BaseModel]:
        """Resolve each member, with its share of the keywords of ``fit``."""
        if not is_routed():
            _check_prefixes(params, [name for name, _ in self.estimators])
        bases = []
        for name, member in _kept(self.estimators):
            own = dict(params)
            if isinstance(member, FrozenEstimator):
                own = {}
            elif not is_routed():
                own = step_params(member, f"{name}__", params)
                own["groups"] = params.get("groups")
            own = route(member, own.pop("sample_weight", weights), own)
            response = Response.of(member, training.target)
            bases.append(BaseModel.of(member, response, own, training.in_time_order))
        return bases

    def _set_fitted(self, fit: Fit, link: BlendLink) -> None:
        self.estimators_ = [member.model for member in fit.models]
        self._set_classes(fit.models[0].response.target)
        self._members = dict(zip(self._names, fit.models, strict=True))
        self._link = link

    def _probabilities(self, X: Data) -> Array:
        check_is_fitted(self)
        outputs = Fit(list(self._members.values())).outputs(indexable(X))
        return self._link.transform(_as_floats(outputs))

    def _to_state(self, attributes: Plain) -> Plain:
        if "_members" in attributes:
            attributes["_link"] = self._link.to_data()
            attributes["_members"] = [
                [name, member.response.to_data(), member.places]
                for name, member in self._members.items()
            ]
        return attributes

    def _from_state(self, state: Plain) -> Plain:
        if "_members" in state:
            target = Target(state["scale_"], state["_scale_is_declared"])
            pairs = zip(state["_members"], state["estimators_"], strict=True)
            members = {
                name: FittedModel(model, Response(target, **response), places)
                for (name, response, places), model in pairs
            }
            layout = _layout(members, members.values())
            link = BlendLink.from_data(Field(state["_link"]), layout, target)
            state |= {"_members": members, "_link": link}
        return state


def _pairs(estimators: object) -> NamedEstimators:
    """Return the members, or none if they are malformed, which ``fit`` will report."""
    if not isinstance(estimators, list | tuple):
        return []
    are_pairs = all(
        isinstance(pair, list | tuple) and len(pair) == 2 and isinstance(pair[0], str)
        for pair in estimators
    )
    return list(estimators) if are_pairs else []


def _kept(estimators: object) -> NamedEstimators:
    return [(name, member) for name, member in _pairs(estimators) if member != "drop"]


def _check_members(blend: BlendClassifier) -> NamedEstimators:
    names = [name for name, _ in _pairs(blend.estimators)]
    if not names:
        raise ValueError(
            "estimators must be a list of (name, estimator) pairs, got "
            f"{blend.estimators!r}."
        )
    taken = list(blend.get_params(deep=False))
    if any(name in taken or "__" in name or names.count(name) > 1 for name in names):
        raise ValueError(
            "The names in estimators must be distinct, hold no '__' and be none of "
            f"{taken}, got {names}."
        )
    members = _kept(blend.estimators)
    if not members:
        raise ValueError("Every member in estimators is 'drop'. Keep at least one.")
    return members


def _check_prefixes(params: Plain, names: list[str]) -> None:
    for key in params:
        if key != "groups" and key.partition("__")[0] not in names:
            raise TypeError(
                f"A blend's fit parameter must begin with one of {names} and two "
                f"underscores, got {key!r}."
            )


def _with_frozen_classes(blend: BlendClassifier, target: Target) -> Target:
    """Check the members, and add the classes that a frozen one knows to the target."""
    for _, member in _check_members(blend):
        # A regressor adds none, and needs an order that only the blend may declare.
        if method_of(member) != "predict":
            target = Response.of(member, target).target
    return target


def _layout(
    names: Iterable[str], models: Iterable[BaseModel | FittedModel]
) -> list[Member]:
    """Return which columns are each member's, among their outputs side by side."""
    responses = (model.response for model in models)
    layouts = [Layout(r.kind, len(r.certain_outputs(0)), []) for r in responses]
    return Members(dict(zip(names, layouts, strict=True))).members


def _check_held_out(
    layout: list[Member],
    sample: Sample,
    training: TrainingSet,
    splits: list[Split],
    cv: Splitter,
) -> None:
    """Test each member's outputs, since the link would hide a contradiction."""
    for member in layout:
        own = sample.with_outputs(sample.outputs[:, member.columns])
        check_held_out(own, training, splits, cv)


def _as_floats(outputs: Matrix) -> Floats:
    return dense(outputs).astype(np.float64, copy=False)


# A blend on the folds of the estimator that holds it


def blend_response(estimator: BaseEstimator, target: Target) -> Response:
    """Give a blend the user's own labels, since it chooses each member's itself."""
    if target.multilabel:
        raise ValueError(
            "BlendClassifier needs one class per row, but y has several columns. "
            f"{ONE_MODEL_A_COLUMN}"
        )
    target = _with_frozen_classes(last_step(estimator), target)
    return Response(target, target.classes, "predict_proba")


def cross_fit_blend(
    estimator: BaseEstimator,
    response: Response,
    params: Plain,
    training: TrainingSet,
    splits: list[Split],
    cv: Splitter,
    n_jobs: int | None,
    keep_folds: bool,
) -> CrossFit:
    """Do what `cross_fit` does, for a blend or a pipeline that ends in one.

    Each fold's rows are blended by a link that was fitted on the other folds' rows.
    """
    blend = unfitted_copy(last_step(estimator))
    if response.target.declared and blend.classes is None:
        blend.classes = response.labels.tolist()
    blend.time_ordered = blend.time_ordered or training.in_time_order
    # The blend may declare other classes than its holder does, or another order.
    target = blend._read_target(response.labels)
    columns = target.codes(response.labels)
    own = replace(
        training,
        target=target,
        truth=one_hot(columns[training.truth.indices], len(target)),
        in_time_order=blend.time_ordered,
    )
    front = None
    if isinstance(estimator, Pipeline):
        of_blend = Response(target, target.classes, "predict_proba")
        front = BaseModel.of(estimator, of_blend, params, own.in_time_order)
        params = inner_params(estimator, innermost(estimator), params)
    params = dict(params)
    bases = blend._bases(own, params.pop("sample_weight", None), params)
    run = cross_fit(bases, own, splits, n_jobs or blend.n_jobs, keep_folds, front)

    sample = run.sample.with_outputs(_as_floats(run.sample.outputs))
    layout = _layout(blend._names, bases)
    _check_held_out(layout, sample, own, splits, cv)
    link = BlendLink.fit(layout, sample, target, blend._loss(target))
    part_links = []
    proba = np.empty((len(sample), len(target)))
    numbers = run.numbers if len(splits) > 1 else _parts(sample)
    for number in range(max(len(splits), numbers.max() + 1)):
        part = np.flatnonzero(numbers == number)
        # Under repeated folds, the part's rows occur in other parts too.
        others = sample.take(np.flatnonzero(~np.isin(sample.rows, sample.rows[part])))
        part_link = link
        if len(others):
            part_link = BlendLink.fit(layout, others, target, blend._loss(target))
        proba[part] = part_link.transform(sample.outputs[part])
        part_links.append(part_link)

    def linked(fit: Fit, link: BlendLink) -> Fit:
        """Return the members' fit as that of one model, which ends in a blend."""
        if fit.models[0].model is None:
            constant = link.transform(fit.outputs([0]))[0, columns]
            model = FittedModel(None, response, constant=constant)
        else:
            fitted = copy(blend)
            fitted._set_fitted(fit, link)
            model = FittedModel(with_last_step(fit.front, fitted), response)
        return replace(fit, models=[model], front=None)

    fold_links = part_links if len(splits) > 1 else [link]
    sample = replace(
        sample, outputs=proba[:, columns], truth=training.truth[sample.rows]
    )
    return CrossFit(
        sample,
        numbers,
        list(map(linked, run.folds, fold_links)),
        lambda: linked(run.refit(), link),
    )


def _parts(sample: Sample) -> Indices:
    """Number the parts of a lone split's rows, each of which is blended by one link."""
    units = np.arange(len(sample)) if sample.related is None else sample.related
    return np.unique(units, return_inverse=True)[1] % _N_PARTS
