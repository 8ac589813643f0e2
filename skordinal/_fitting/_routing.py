"""Which of ``fit``'s parameters go to a base model, to its steps, and to a splitter."""

from copy import deepcopy

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import TimeSeriesSplit
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from skordinal._adapters._coding import split_prefix
from skordinal._data._messages import warn
from skordinal._data._splits import SplitsRowsMixin
from skordinal._data._types import Array, Data, Floats, Matrix, Plain
from skordinal._data._validation import check_parameter
from skordinal._data._wrappers import Part, fitted_steps, innermost, is_search, parts

_OFFSET_PARAMS = "base_margin", "init_score", "baseline"


class WrapperMixin(SplitsRowsMixin, MetaEstimatorMixin):
    """An estimator that fits copies of one base model, whose X it takes."""

    # The parameter that holds the base model.
    _base_name = "estimator"

    @property
    def n_features_in_(self) -> int:
        """The number of features that the base model saw."""
        return int(self._fitted_base.n_features_in_)

    @property
    def feature_names_in_(self) -> Array:
        """The names of the features that the base model saw."""
        return self._fitted_base.feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Describe where ``fit`` sends its parameters.

        Returns
        -------
        MetadataRouter
            The base model's ``fit`` and any splitter's ``split`` are the consumers.
        """
        return router_of(self, getattr(self, self._base_name))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        base = get_tags(getattr(self, self._base_name))
        tags.input_tags = deepcopy(base.input_tags)
        tags.non_deterministic = base.non_deterministic
        return tags

    @property
    def _fitted_base(self) -> BaseEstimator:
        return getattr(self, f"{self._base_name}_")


def router_of(owner: BaseEstimator, base: BaseEstimator) -> MetadataRouter:
    """Describe an estimator that fits ``base`` on the folds of any ``owner.cv``."""
    return (
        MetadataRouter(owner=type(owner).__name__)
        .add_self_request(owner)
        .add(
            estimator=base,
            method_mapping=MethodMapping().add(caller="fit", callee="fit"),
        )
        .add(
            splitter=getattr(owner, "cv", None),
            method_mapping=MethodMapping().add(caller="fit", callee="split"),
        )
    )


def is_routed() -> bool:
    return bool(get_config()["enable_metadata_routing"])


def is_in_time_order(owner: BaseEstimator) -> bool:
    """Return whether an estimator's parameters say that the rows follow time."""
    is_ordered = check_parameter(owner.time_ordered, "time_ordered", (bool, np.bool_))
    return bool(is_ordered) or isinstance(getattr(owner, "cv", None), TimeSeriesSplit)


def splitter_params(
    owner: BaseEstimator, weights: Floats | None, params: Plain
) -> Plain:
    """Return the keywords for ``owner.cv``, and refuse any that nothing requests."""
    if is_routed():
        routed = process_routing(owner, "fit", sample_weight=weights, **params)
        params = routed.splitter.split
    else:
        params = {name: params[name] for name in params.keys() & {"groups"}}
    splitter = type(getattr(owner, "cv", None))
    # It would warn that it ignores the groups, though the inner splits use them.
    return {} if getattr(splitter, "split", None) is TimeSeriesSplit.split else params


def route(
    estimator: BaseEstimator,
    weights: Floats | None,
    params: Plain,
    must_weigh: bool = False,
) -> Plain:
    """Return the keywords for a base model's ``fit``, from those of its holder's.

    With metadata routing it gets what it requests. Without, it gets all but ``groups``,
    which go only to the splits within it. ``must_weigh`` passes the weights on even if
    it takes none, for a holder that would otherwise ignore them.
    """
    others = {name: value for name, value in params.items() if name != "groups"}
    if isinstance(estimator, FrozenEstimator):
        if others:
            raise TypeError(
                f"A FrozenEstimator takes no fit parameters, got {list(others)}."
            )
        return {}
    if is_routed():
        routed = step_params(estimator, "", params | {"sample_weight": weights})
    else:
        routed = _groups_by_name(estimator, params.get("groups")) | others
        if weights is not None and (must_weigh or _can_weigh(estimator)):
            routed = {f"{innermost(estimator).prefix}sample_weight": weights} | routed
    _refuse_offsets(routed)
    return routed


def step_params(
    step: BaseEstimator, prefix: str, params: Plain, method: str = "fit"
) -> Plain:
    """Return those of a wrapper's keywords that are for a step, by its own names."""
    if not is_routed():
        own = [key for key in params if key.startswith(prefix)]
        return {key.removeprefix(prefix): params[key] for key in own}
    mapping = MethodMapping().add(caller="fit", callee=method)
    router = MetadataRouter(owner="fit").add(step=step, method_mapping=mapping)
    requested = {key: params[key] for key in router.consumes("fit", params)}
    return dict(router.route_params(caller="fit", params=requested).step[method])


def inner_params(estimator: BaseEstimator, part: Part, params: Plain) -> Plain:
    """Return those of an estimator's keywords that reach a part of it."""
    if part.model is estimator or not params:
        return params
    return step_params(part.model, part.prefix or "", params)


def with_inner_params(estimator: BaseEstimator, params: Plain, changes: Plain) -> Plain:
    """Return an unfitted copy's keywords, with changes for its innermost model.

    A change to None takes the keyword away.
    """
    inner = innermost(estimator)
    prefix = "" if is_routed() else inner.prefix
    if changes and is_routed() and inner.model is not estimator:
        inner.model.set_fit_request(**dict.fromkeys(changes, True))
    changes = {f"{prefix}{name}": value for name, value in changes.items()}
    removed = [key for key, value in changes.items() if value is None]
    return {
        key: value for key, value in (params | changes).items() if key not in removed
    }


def fit_front(
    estimator: BaseEstimator, X: Data, y: Matrix, params: Plain
) -> tuple[Data, Matrix, Plain]:
    """Fit a pipeline's steps before the last in place, and return what reaches that."""
    while isinstance(estimator, Pipeline):
        *steps, (last_name, estimator) = estimator.steps
        for name, step in steps:
            if hasattr(step, "fit_resample"):
                own = step_params(step, f"{name}__", params, "fit_resample")
                X, y = step.fit_resample(X, y, **own)
            elif hasattr(step, "fit_transform"):
                own = step_params(step, f"{name}__", params, "fit_transform")
                X = step.fit_transform(X, y, **own)
            elif hasattr(step, "fit"):
                own = step_params(step, f"{name}__", params)
                X = step.fit(X, y, **own).transform(X)
        params = step_params(estimator, f"{last_name}__", params)
    return X, y, params


def through_front(estimator: BaseEstimator, X: Data) -> Data:
    """Return new rows as they reach a fitted estimator's last step."""
    for step in fitted_steps(estimator)[:-1]:
        X = step.transform(X)
    return X


def _groups_by_name(estimator: BaseEstimator, groups: Data) -> Plain:
    """Return the keywords that take groups to the splits within an estimator.

    It warns of any model of skordinal's that splits rows and is out of reach.
    """
    if groups is None:
        return {}
    params: Plain = {}
    reached = []
    searched = set()
    for part in parts(estimator):
        model = part.model
        # A search keeps its own groups, and hands on only those with a step's prefix.
        if part.prefix is None or part.prefix in searched:
            continue
        if _own_sampler(model) is not None:
            # It changes the rows, and would leave their groups as they are.
            break
        if _takes_groups(model):
            params[f"{part.prefix}groups"] = groups
        if isinstance(model, SplitsRowsMixin):
            reached = [held.model for held in parts(model)]
        if is_search(model):
            searched.add(part.prefix)
    for part in parts(estimator):
        if isinstance(part.model, SplitsRowsMixin) and part.model not in reached:
            warn(
                f"groups cannot reach the {type(part.model).__name__} inside "
                f"{type(estimator).__name__}, so its own splits may divide them. They "
                "cannot pass a sampler, and enter an ensemble only with "
                "sklearn.set_config(enable_metadata_routing=True)."
            )
            break
    return params


def _takes_groups(model: BaseEstimator) -> bool:
    if isinstance(model, SplitsRowsMixin):
        return True
    if hasattr(model, "cv"):
        return bool(get_routing_for_object(model.cv).consumes("split", ["groups"]))
    return bool(has_fit_parameter(model, "groups"))


def _can_weigh(estimator: BaseEstimator) -> bool:
    """Return whether weights can reach the innermost model, and warn if not."""
    way_in = [part.model for part in parts(estimator) if part.prefix is not None]
    samplers = [step for step in map(_own_sampler, way_in) if step is not None]
    if samplers:
        name = type(samplers[0]).__name__
        problem = f"{name} changes the rows but not their sample_weight"
    elif not _takes_weights(way_in[-1]):
        problem = (
            f"{type(way_in[-1]).__name__} does not accept sample_weight without "
            "metadata routing, if at all"
        )
    else:
        return True
    warn(f"{problem}, so the weights reach only what is fitted on its outputs.")
    return False


def _own_sampler(model: BaseEstimator) -> BaseEstimator | None:
    steps = model.steps[:-1] if isinstance(model, Pipeline) else []
    return next((step for _, step in steps if hasattr(step, "fit_resample")), None)


def _takes_weights(model: BaseEstimator) -> bool:
    """Return whether ``fit`` takes weights. In a vote or a stack, every member must."""
    if not hasattr(model, "named_estimators"):
        return bool(has_fit_parameter(model, "sample_weight"))
    members = *model.named_estimators.values(), getattr(model, "final_estimator", None)
    return all(_takes_weights(member) for member in members if hasattr(member, "fit"))


def _refuse_offsets(params: Plain) -> None:
    """Refuse a booster's starting margins, which only its training rows get."""
    for key, value in params.items():
        if split_prefix(key)[1] in _OFFSET_PARAMS and value is not None:
            raise ValueError(
                f"{key} would reach the model's fit, but neither the held-out rows "
                "nor predict, whose outputs would lack it. Make it a column of X, or "
                "fit a DecisionRule on outputs that include it."
            )
