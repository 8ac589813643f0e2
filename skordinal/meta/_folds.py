"""Splitting rows into folds, and giving each fit its share of the parameters."""

import warnings
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    RandomizedSearchCV,
    StratifiedKFold,
    check_cv,
)
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing, get_tags
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from skordinal.rules._jit import Array
from skordinal.targets import Scale, shape_of

Split = tuple[Array, Array]


class Routed(NamedTuple):
    """Keyword arguments for the base model's ``fit`` and the splitter's ``split``."""

    fit: dict[str, Any]
    split: dict[str, Any]


def n_rows_of(X: Any) -> int:
    shape = (len(X),) if isinstance(X, list | tuple) else shape_of(X)
    if not shape:
        raise TypeError(f"X must be a sequence of rows, got {type(X).__name__}.")
    return shape[0]


def router_of(owner: Any, base: Any) -> MetadataRouter:
    """Describe an estimator that fits ``base`` on the folds of ``owner.cv``."""
    return (
        MetadataRouter(owner=type(owner).__name__)
        .add_self_request(owner)
        .add(
            estimator=base,
            method_mapping=MethodMapping().add(caller="fit", callee="fit"),
        )
        .add(
            splitter=owner.cv,
            method_mapping=MethodMapping().add(caller="fit", callee="split"),
        )
    )


def innermost(estimator: Any) -> tuple[Any, str]:
    """Return the model inside pipelines and searches, and its parameter prefix."""
    if isinstance(estimator, Pipeline):
        step, last = estimator.steps[-1]
        model, prefix = innermost(last)
        return model, f"{step}__{prefix}"
    if isinstance(estimator, GridSearchCV | RandomizedSearchCV):
        return innermost(estimator.estimator)
    return estimator, ""


def route(
    owner: Any, base: Any, weights: Array | None, params: dict[str, Any]
) -> Routed:
    """Share out ``fit``'s parameters, by metadata routing if it is enabled."""
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(owner, "fit", sample_weight=weights, **params)
        return Routed(routed.estimator.fit, routed.splitter.split)
    fit = dict(params)
    split = {"groups": fit.pop("groups")} if "groups" in fit else {}
    if weights is not None:
        model, prefix = innermost(base)
        if not has_fit_parameter(model, "sample_weight"):
            warnings.warn(
                f"{type(model).__name__} does not accept sample_weight, so the weights "
                f"reach only what {type(owner).__name__} fits on top of it.",
                stacklevel=3,
            )
        else:
            fit.setdefault(f"{prefix}sample_weight", weights)
    return Routed(fit, split)


def make_splits(
    cv: Any, X: Any, truth: Any, scale: Scale | None, params: dict[str, Any]
) -> list[Split]:
    """Draw the folds, once. ``truth`` is class codes, or an indicator with no scale."""
    if cv is None or isinstance(cv, Integral):
        if params.get("groups") is not None:
            raise ValueError(
                f"groups needs a group splitter such as cv=GroupKFold(), got cv={cv!r}."
            )
        cv = _default_splitter(5 if cv is None else int(cv), truth, scale)
    if scale is not None:
        _warn_of_rare_classes(cv, truth, scale)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")
        drawn = list(check_cv(cv).split(X, truth, **params))
    everything = np.arange(truth.shape[0])
    splits = [
        (everything[train], everything[test]) for train, test in drawn if len(test)
    ]
    if not splits:
        raise ValueError(f"cv must give at least one split with test rows, got {cv!r}.")
    return splits


def take_fold(
    estimator: Any, X: Any, split: Split, params: dict[str, Any]
) -> tuple[Any, Any, dict[str, Any]]:
    """Return the training rows, the test rows and the training rows' parameters."""
    train, test = split
    n_rows = n_rows_of(X)
    parts = _safe_indexing(X, train), _safe_indexing(X, test)
    if get_tags(estimator).input_tags.pairwise:
        if np.shape(X) != (n_rows, n_rows):
            raise ValueError(f"X must be a square matrix, got shape {np.shape(X)}.")
        parts = tuple(  # type: ignore[assignment]
            _safe_indexing(
                part if hasattr(part, "shape") else np.array(part), train, axis=1
            )
            for part in parts
        )
    return *parts, {
        name: _safe_indexing(value, train) if _has_rows(value, n_rows) else value
        for name, value in params.items()
    }


def _has_rows(value: Any, n_rows: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    return tuple(getattr(value, "shape", ()))[:1] == (n_rows,)


def _default_splitter(n_splits: int, truth: Any, scale: Scale | None) -> Any:
    n_rows = truth.shape[0]
    if n_rows < 2:
        raise ValueError("Splitting into folds needs 2 rows or more, got 1 sample.")
    if scale is not None and np.bincount(truth).max() >= n_splits:
        return StratifiedKFold(n_splits)
    # Without strata, rows sorted by label would leave whole labels out of a fit.
    return KFold(min(n_splits, n_rows), shuffle=True, random_state=0)


def _warn_of_rare_classes(cv: Any, codes: Array, scale: Scale) -> None:
    n_splits = getattr(cv, "n_splits", 0)
    counts = np.bincount(codes, minlength=len(scale.classes))
    rare = scale.classes[(counts > 0) & (counts < n_splits)].tolist()
    if rare:
        warnings.warn(
            f"Classes {rare[:20]} have fewer rows than the {n_splits} folds, so what "
            "is learnt about them is unreliable.",
            stacklevel=4,
        )
