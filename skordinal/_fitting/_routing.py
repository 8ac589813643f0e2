"""Which of ``fit``'s parameters go to the base model, and which to the splitter."""

from typing import NamedTuple

from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from skordinal._data import Array, Plain, warn
from skordinal._fitting._anatomy import chain, innermost


class Routed(NamedTuple):
    """Keyword arguments for the base model's ``fit`` and the splitter's ``split``."""

    fit: Plain
    split: Plain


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


def route(
    owner: BaseEstimator, base: BaseEstimator, weights: Array | None, params: Plain
) -> Routed:
    """Share out ``fit``'s parameters, by metadata routing if it is enabled."""
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(owner, "fit", sample_weight=weights, **params)
        return Routed(routed.estimator.fit, routed.splitter.split)
    fit = dict(params)
    split = {"groups": fit.pop("groups")} if "groups" in fit else {}
    if split:
        # A search or an ordinal model with a group splitter of its own needs them too.
        for model, prefix in chain(base):
            splitter = get_routing_for_object(getattr(model, "cv", None))
            if splitter.consumes("split", ["groups"]):
                fit.setdefault(f"{prefix}groups", split["groups"])
                break
    if weights is not None:
        model, prefix = innermost(base)
        if sampler := _sampler_in(base):
            problem = f"{sampler} changes the rows but not their sample_weight"
        elif not _takes_weights(model):
            problem = (
                f"{type(model).__name__} does not accept sample_weight without "
                "metadata routing, if at all"
            )
        else:
            return Routed({f"{prefix}sample_weight": weights} | fit, split)
        warn(
            f"{problem}, so the weights reach only what {type(owner).__name__} fits on "
            "top of it."
        )
    return Routed(fit, split)


def _sampler_in(base: BaseEstimator) -> str | None:
    pipelines = [model for model, _ in chain(base) if isinstance(model, Pipeline)]
    steps = [step for pipeline in pipelines for _, step in pipeline.steps[:-1]]
    return next((type(s).__name__ for s in steps if hasattr(s, "fit_resample")), None)


def _takes_weights(model: BaseEstimator) -> bool:
    """Look into a vote or a stack, which hands its keywords to every member."""
    if not hasattr(model, "named_estimators"):
        return bool(has_fit_parameter(model, "sample_weight"))
    members = *model.named_estimators.values(), getattr(model, "final_estimator", None)
    return all(_takes_weights(member) for member in members if hasattr(member, "fit"))
