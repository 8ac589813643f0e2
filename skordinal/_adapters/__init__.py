"""What is known of other libraries' models: an adapter for each library."""

from collections.abc import Mapping
from copy import deepcopy
from typing import TypeAlias

from sklearn.base import BaseEstimator, clone
from sklearn.utils import _safe_indexing

from skordinal._adapters._base import Adapter, Own
from skordinal._adapters._boosters import CatBoost, Histogram, LightGBM, XGBoost
from skordinal._adapters._coding import Coding
from skordinal._adapters._skorch import Skorch
from skordinal._data._containers import column_labels
from skordinal._data._names import find_names
from skordinal._data._types import Data, Label
from skordinal._data._wrappers import SEARCH_GRIDS, fitted_steps, parts

_Grid: TypeAlias = Mapping[str, Data] | list["_Grid"]

# The first that handles a model is its adapter.
_ADAPTERS = (
    Own(),
    CatBoost(),
    Histogram(),
    LightGBM(),
    Skorch(),
    XGBoost(),
)
_DEFAULT = Adapter()


def adapter_of(model: BaseEstimator) -> Adapter:
    """Return the adapter of a model's own library, whatever the model holds."""
    return next((adapter for adapter in _ADAPTERS if adapter.handles(model)), _DEFAULT)


def unfitted_copy(estimator: BaseEstimator) -> BaseEstimator:
    """Clone an estimator, even one that is or holds a CatBoost model."""
    if CatBoost().handles(estimator):
        # It copies the lists and dicts among its parameters, which `clone` refuses.
        return type(estimator)(**estimator.get_params())
    try:
        return clone(estimator)
    except RuntimeError:
        held = [part.model for part in parts(estimator)]
        boosters = list(filter(CatBoost().handles, held))
        if not boosters or any(booster.is_fitted() for booster in boosters):
            raise
        return deepcopy(estimator)


def in_fitted_order(model: BaseEstimator, X: Data) -> Data:
    """Return a frame with its columns as in ``fit``, if LightGBM is to read them.

    It goes by position, where other models go by name or refuse another order.
    """
    given = column_labels(X)
    fitted = list(getattr(model, "feature_names_in_", [])) if given else []
    if len(given) != len(fitted) or given == fitted:
        return X
    held = (part.model for part in parts(fitted_steps(model)[-1]))
    if not any(map(LightGBM().handles, held)):
        return X
    order = find_names(_without_spaces(fitted), _without_spaces(given), "X's columns")
    if order is None or order == sorted(order):
        return X
    return _safe_indexing(X, order, axis=1)


def _without_spaces(names: list[Label]) -> list[Label]:
    """Spell names as LightGBM records them."""
    return [name.replace(" ", "_") if isinstance(name, str) else name for name in names]


def recode_settings(estimator: BaseEstimator, coding: Coding) -> None:
    """Recode the parameters that name classes, in place in an unfitted copy."""
    has_two_classes_left = coding.usable.sum() == 2 and len(coding.usable) > 2
    for model in _readers_of_y(estimator):
        adapter = adapter_of(model)
        changed = adapter.two_class_settings(model) if has_two_classes_left else {}
        for name, value in model.get_params(deep=False).items():
            recoded: Data
            if name in SEARCH_GRIDS:
                recoded = _recode_grid(model.estimator, value, coding)
            else:
                recoded = adapter.recode(model, name, value, coding)
            if recoded is not value:
                changed[name] = recoded
        if changed:
            model.set_params(**changed)


def _readers_of_y(estimator: BaseEstimator) -> list[BaseEstimator]:
    return [
        part.model
        for part in parts(estimator)
        if part.reads_y and hasattr(part.model, "get_params")
    ]


def _recode_grid(estimator: BaseEstimator, grid: _Grid, coding: Coding) -> _Grid:
    """Recode the candidates of a search over ``estimator``."""
    if not isinstance(grid, Mapping):
        return [_recode_grid(estimator, subgrid, coding) for subgrid in grid]
    readers = _readers_of_y(estimator)
    params = estimator.get_params()
    recoded = dict(grid)
    for key, values in grid.items():
        path, _, name = key.rpartition("__")
        model = params.get(path, estimator)
        if isinstance(values, list | tuple) and any(model is part for part in readers):
            recode = adapter_of(model).recode
            recoded[key] = [recode(model, name, value, coding) for value in values]
    return recoded
