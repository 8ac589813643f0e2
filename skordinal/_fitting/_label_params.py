"""A model's parameters that name classes, put in the labels that it is fitted on."""

from collections.abc import Mapping
from typing import TypeAlias, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier

from skordinal._data import Data, Label, Plain, sorted_places
from skordinal._fitting._anatomy import GRIDS, comes_from, is_search, readers_of_y
from skordinal._fitting._coding import Coding

_Value = TypeVar("_Value")
_Grid: TypeAlias = Mapping[str, Data] | list["_Grid"]

_BY_LABEL = "class_weight", "class_weights", "sampling_strategy"
_BY_POSITION = "class_weights", "priors", "class_prior"
_MULTICLASS = (
    "multi:softprob",
    "multi:softmax",
    "multiclass",
    "softmax",
    "multiclassova",
)


def recode_params(estimator: BaseEstimator, coding: Coding) -> None:
    """Change an unfitted copy in place. Classes that the fit lacks are left out."""
    for part in readers_of_y(estimator):
        if comes_from(part, "skordinal", "skorch"):
            continue
        params = part.get_params(deep=False)
        changed = {
            name: new
            for name, value in params.items()
            if (new := _recoded(part, name, value, coding)) is not value
        }
        if is_search(part):
            changed |= {
                name: _recoded_grid(part.estimator, params[name], coding)
                for name in GRIDS
                if name in params
            }
        if comes_from(part, "xgboost", "lightgbm"):
            changed |= _objective_for(params, coding)
        if changed:
            part.set_params(**changed)


def recoded_dict(
    by_label: Mapping[Label, _Value], name: str, coding: Coding
) -> Mapping[Label, _Value]:
    """Return a dict with the model's labels as its keys."""
    labels = list(by_label)
    if not coding.changes_labels and (coding.usable.all() or not coding.knows(labels)):
        return by_label
    codes = coding.codes.tolist()
    pairs = zip(coding.positions(labels, name), by_label.values(), strict=True)
    return {codes[i]: value for i, value in pairs if i >= 0 and coding.usable[i]}


def _recoded(model: BaseEstimator, name: str, value: Data, coding: Coding) -> Data:
    if value is None:
        return None
    if name in _BY_LABEL and isinstance(value, Mapping):
        if isinstance(model, HistGradientBoostingClassifier) and coding.knows([*value]):
            # It looks the weights up after numbering the classes from 0.
            coding = coding.in_sorted_order()
        return recoded_dict(value, name, coding)
    if name == "pos_label" or (
        name == "constant" and isinstance(model, DummyClassifier)
    ):
        return next(iter(_recoded_list([value], name, coding)), value)
    is_unchanged = coding.usable.all() and not coding.changes_labels
    if is_unchanged or not isinstance(value, list | tuple | np.ndarray):
        return value
    if name in ("class_names", "sampling_strategy"):
        return _recoded_list(list(value), name, coding)
    if name in _BY_POSITION:
        return _recoded_vector(model, name, list(value), coding)
    return value


def _recoded_list(labels: list[Label], name: str, coding: Coding) -> list[Label]:
    return list(recoded_dict(dict.fromkeys(labels), name, coding))


def _recoded_vector(
    model: BaseEstimator, name: str, values: list[float], coding: Coding
) -> list[float]:
    """Keep the values of the usable classes, in the order that the model reads them."""
    if (names := model.get_params(deep=False).get("class_names")) is not None:
        return list(
            recoded_dict(dict(zip(names, values, strict=True)), name, coding).values()
        )
    places = sorted_places(coding.target.classes)
    if places is None or len(values) != len(places):
        return values
    order = coding.codes[coding.usable].argsort()
    kept = np.array(values, dtype=float)[places[coding.usable][order]]
    return (kept if name == "class_weights" else kept / kept.sum()).tolist()


def _recoded_grid(estimator: BaseEstimator, grid: _Grid, coding: Coding) -> _Grid:
    if not isinstance(grid, Mapping):
        return [_recoded_grid(estimator, one, coding) for one in grid]
    readers, owners = list(readers_of_y(estimator)), estimator.get_params()
    recoded = dict(grid)
    for path, values in grid.items():
        owner, _, name = path.rpartition("__")
        model = owners.get(owner, estimator)
        if isinstance(values, list | tuple) and any(model is part for part in readers):
            recoded[path] = [_recoded(model, name, value, coding) for value in values]
    return recoded


def _objective_for(params: Plain, coding: Coding) -> Plain:
    """Keep a booster that was set up for several classes working if two are left."""
    if not coding.usable.sum() == 2 < len(coding.usable):
        return {}
    if params.get("objective") in _MULTICLASS:
        return {"num_class": 2}
    metrics = np.ravel(params.get("eval_metric", [])).tolist()
    if "mlogloss" in metrics or "merror" in metrics:
        return {"objective": "multi:softprob", "num_class": 2}
    return {}
