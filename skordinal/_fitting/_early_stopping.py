"""Rows to stop on, out of its own training rows, for a booster that was given none."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from skordinal._data import Array, Data, Indices, Mask, Plain
from skordinal._fitting._anatomy import chain, comes_from, innermost, is_search
from skordinal._fitting._validation_sets import has_validation_set, through_eval_set

_EVERY = 10
# LightGBM's names for one setting; the first is XGBoost's too.
_PATIENCE = (
    "early_stopping_rounds",
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
)
# Above this, ``early_stopping="auto"`` is on in scikit-learn's booster.
_AUTO_ROWS = 10_000
# What a value for each row is called when it belongs to a validation set.
_XGBOOST = {
    "sample_weight": "sample_weight_eval_set",
    "base_margin": "base_margin_eval_set",
}
_LIGHTGBM = {"sample_weight": "eval_sample_weight", "init_score": "eval_init_score"}


@dataclass(frozen=True)
class StopRows:
    """Rows that a booster does not train on, with their share of the fit parameters."""

    X: Data
    y: Data
    params: Plain


def lacks_stop_rows(estimator: BaseEstimator, params: Plain, counts: Array) -> bool:
    """Tell a booster that is set to stop early, and would fail for want of rows."""
    model, prefix = innermost(estimator)
    wrappers = [link for link, _ in chain(estimator)][:-1]
    # A search fits its pipelines itself, so their steps cannot transform the rows.
    searches = [i for i, link in enumerate(wrappers) if is_search(link)]
    if has_validation_set(params) or searches not in ([], [len(wrappers) - 1]):
        return False
    if wrappers and get_config()["enable_metadata_routing"]:
        return False
    if isinstance(model, HistGradientBoostingClassifier):
        # It sets rows aside itself, but stratifies them and so refuses a one-row class.
        auto = model.early_stopping == "auto"
        stops = counts.sum() > _AUTO_ROWS if auto else model.early_stopping
        splits = stops and model.validation_fraction is not None
        return bool(splits and 1 in counts and has_fit_parameter(model, "X_val"))
    if not comes_from(model, "xgboost", "lightgbm"):
        return False
    settings = model.get_params(deep=False)
    callbacks = settings.get("callbacks") or params.get(f"{prefix}callbacks") or []
    return any((settings.get(name) or 0) > 0 for name in _PATIENCE) or any(
        "EarlyStopping" in type(callback).__name__ for callback in callbacks
    )


def choose_stop_rows(strata: Indices, groups: Array | None, in_time: bool) -> Mask:
    """Pick a tenth: the latest rows, whole groups, or else evenly from each class."""
    n_rows = len(strata)
    chosen = np.zeros(n_rows, dtype=bool)
    if in_time:
        chosen[-max(n_rows // _EVERY, 1) :] = True
    elif groups is not None and len(np.unique(groups)) > 1:
        splitter = GroupShuffleSplit(1, test_size=1 / _EVERY, random_state=0)
        chosen[next(splitter.split(strata, groups=groups))[1]] = True
    else:
        order = np.random.default_rng(0).permutation(n_rows)
        order = order[strata[order].argsort(kind="stable")]
        # Each class keeps its first row for training.
        spare = order[1:][np.diff(strata[order]) == 0]
        chosen[spare[::_EVERY]] = True
    return chosen


def fit_and_stop(
    estimator: BaseEstimator, X: Data, y: Data, params: Plain, stop: StopRows
) -> None:
    """Fit in place. A pipeline's steps learn from X alone, and transform both parts."""
    if isinstance(estimator, Pipeline):
        *head, (last_name, last) = estimator.steps
        for name, step in head:
            if hasattr(step, "fit_resample"):
                X, y = step.fit_resample(X, y, **_of_step(name, params))
            elif step not in (None, "passthrough"):
                X = Pipeline([(name, step)]).fit_transform(X, y, **_for(name, params))
                stop = replace(stop, X=step.transform(stop.X))
        stop = replace(stop, params=_of_step(last_name, stop.params))
        fit_and_stop(last, X, y, _of_step(last_name, params), stop)
        return
    params = _keywords(innermost(estimator)[0], stop) | params
    estimator.fit(X, y, **through_eval_set(estimator, params, y))


def _keywords(model: BaseEstimator, stop: StopRows) -> Plain:
    if isinstance(model, HistGradientBoostingClassifier):
        model.set_params(early_stopping=True)
        weights = stop.params.get("sample_weight")
        return {"X_val": stop.X, "y_val": stop.y, "sample_weight_val": weights}
    keywords: Plain = {"eval_set": [(stop.X, stop.y)]}
    if has_fit_parameter(model, "eval_X"):
        keywords = {"eval_X": (stop.X,), "eval_y": (stop.y,)}
    names = _LIGHTGBM
    if comes_from(model, "xgboost"):
        keywords["verbose"], names = False, _XGBOOST
    given = {name: stop.params.get(own) for own, name in names.items()}
    return keywords | {name: [v] for name, v in given.items() if v is not None}


def _for(step: str, params: Plain) -> Plain:
    return {key: v for key, v in params.items() if key.startswith(f"{step}__")}


def _of_step(step: str, params: Plain) -> Plain:
    return {key.partition("__")[2]: v for key, v in _for(step, params).items()}
