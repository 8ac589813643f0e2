"""The adapters for XGBoost, LightGBM, CatBoost and scikit-learn's histogram booster."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from sklearn.utils import compute_class_weight
from sklearn.utils.validation import has_fit_parameter

from skordinal._adapters._base import Adapter, StopRows
from skordinal._adapters._coding import Coding, is_range
from skordinal._data._types import Array, Data, Floats, Foreign, Matrix, Plain

# LightGBM's names for one setting. The first is XGBoost's too.
_PATIENCE_PARAMS = (
    "early_stopping_rounds",
    "early_stopping_round",
    "early_stopping",
    "n_iter_no_change",
)
# The boosters' names for the settings that can ask for several classes, and the values
# that do so.
_OBJECTIVE_PARAMS = "objective_type", "app", "application", "loss", "objective"
_N_CLASSES_PARAMS = "num_class", "num_classes"
_METRIC_PARAMS = "eval_metric", "custom_metric", "metric", "metrics", "metric_types"
_MULTICLASS_OBJECTIVES = {
    *("multi:softprob", "multi:softmax"),
    *("multiclass", "softmax", "multiclassova", "multiclass_ova", "ova", "ovr"),
}
_MULTICLASS_METRICS = {
    *("mlogloss", "merror"),
    *("multi_logloss", "multi_error", "auc_mu", *_MULTICLASS_OBJECTIVES),
    *("MultiClass", "MultiClassOneVsAll", "AUC:type=Mu"),
}
# Above this many rows, ``early_stopping="auto"`` is on in scikit-learn's booster.
_AUTO_STOPPING_ROWS = 10_000


class _StopsOnEvalSet(Adapter):
    """What XGBoost and LightGBM share. Neither sets rows aside by itself."""

    has_set_width = True
    multiclass_objective: str
    # The keyword for the weights of the validation sets.
    set_weights: str

    def two_class_settings(self, model: BaseEstimator) -> Plain:
        # Each picks a binary objective for two classes unless it is told otherwise, and
        # then refuses the settings for several.
        settings = _settings(model)
        counts = [name for name in _N_CLASSES_PARAMS if settings.get(name, 1) > 1]
        changes: Plain = dict.fromkeys(counts or ["num_class"], 2)
        objectives = [settings[name] for name in _OBJECTIVE_PARAMS if name in settings]
        if any(objective in _MULTICLASS_OBJECTIVES for objective in objectives):
            return changes
        has_metric = not _MULTICLASS_METRICS.isdisjoint(_metric_names(settings))
        if (counts or has_metric) and not any(map(callable, objectives)):
            return changes | {"objective": self.multiclass_objective}
        return {}

    def needs_stop_rows(
        self, model: BaseEstimator, params: Plain, counts: Array, are_related: bool
    ) -> bool:
        settings = _settings(model)
        if any(settings.get(name, 0) > 0 for name in _PATIENCE_PARAMS):
            return True
        callbacks = settings.get("callbacks") or params.get("callbacks") or []
        return any("EarlyStopping" in type(callback).__name__ for callback in callbacks)

    def stop_params(self, model: BaseEstimator, y: Matrix, stop: StopRows) -> Plain:
        weights = stop.params.get("sample_weight")
        params: Plain = {} if weights is None else {self.set_weights: [weights]}
        if has_fit_parameter(model, "eval_X"):
            return params | {"eval_X": (stop.X,), "eval_y": (stop.y,)}
        return params | {"eval_set": [(stop.X, stop.y)]}


class XGBoost(_StopsOnEvalSet):
    package = "xgboost"
    needs_dense_tags = True
    counts_from_zero = True
    multiclass_objective = "multi:softprob"
    set_weights = "sample_weight_eval_set"

    def stop_params(self, model: BaseEstimator, y: Matrix, stop: StopRows) -> Plain:
        return super().stop_params(model, y, stop) | {"verbose": False}


class LightGBM(_StopsOnEvalSet):
    package = "lightgbm"
    multiclass_objective = "multiclass"
    set_weights = "eval_sample_weight"

    def stop_params(self, model: BaseEstimator, y: Matrix, stop: StopRows) -> Plain:
        params = super().stop_params(model, y, stop)
        if model.class_weight is not None:
            params["eval_class_weight"] = [model.class_weight]
        return params

    def fit_params(self, model: BaseEstimator, y: Matrix, params: Plain) -> Plain:
        """Move ``eval_X`` and ``eval_y`` to ``eval_set`` where that matters.

        The classifier numbers the labels of y and of ``eval_set`` from 0, but leaves
        those of ``eval_y`` as they are.
        """
        X, labels = params.get("eval_X"), params.get("eval_y")
        if X is None or labels is None or not is_classifier(model):
            return {}
        sets = list(zip(X, labels, strict=True)) if type(X) is tuple else [(X, labels)]
        known = np.unique(y)
        if is_range(known) or not all(np.isin(own, known).all() for _, own in sets):
            return {}
        return {"eval_X": None, "eval_y": None, "eval_set": sets}

    def fitting(self, has_params: bool) -> AbstractContextManager[object]:
        # Changing the filters is not thread-safe, so a plain fit does without.
        return _allowing_eval_set() if has_params else nullcontext()


class CatBoost(Adapter):
    package = "catboost"
    needs_dense_tags = True

    def two_class_settings(self, model: BaseEstimator) -> Plain:
        settings = _settings(model)
        metrics = set(_metric_names(settings))
        has_loss = "loss_function" in settings or "objective" in settings
        needs_loss = metrics & _MULTICLASS_METRICS or "classes_count" in settings
        loss = "MultiClassOneVsAll" if "MultiClassOneVsAll" in metrics else "MultiClass"
        return {"loss_function": loss} if needs_loss and not has_loss else {}

    def prepare(self, model: BaseEstimator, y: Matrix) -> Matrix:
        if y.ndim == 2 and np.isin(y.mean(axis=0), (0, 1)).any():
            model.set_params(allow_const_label=True)
        return y


class Histogram(Adapter):
    def handles(self, model: BaseEstimator) -> bool:
        kinds = HistGradientBoostingClassifier, HistGradientBoostingRegressor
        return isinstance(model, kinds)

    def recode(
        self, model: BaseEstimator, name: str, value: Data, coding: Coding
    ) -> Data:
        if isinstance(value, Mapping) and coding.knows([*value]):
            # It looks the class weights up after numbering the classes from 0.
            coding = coding.in_sorted_order()
        return super().recode(model, name, value, coding)

    def needs_stop_rows(
        self, model: BaseEstimator, params: Plain, counts: Array, are_related: bool
    ) -> bool:
        # It sets rows aside itself, but at random, and refuses a class of one row.
        stops = model.early_stopping
        if stops == "auto":
            stops = counts.sum() > _AUTO_STOPPING_ROWS
        return bool(
            stops
            and model.validation_fraction is not None
            and (are_related or 1 in counts)
            and has_fit_parameter(model, "X_val")
        )

    def stop_params(self, model: BaseEstimator, y: Matrix, stop: StopRows) -> Plain:
        model.set_params(early_stopping=True)
        weights = stop.params.get("sample_weight")
        if getattr(model, "class_weight", None) is not None:
            by_class = _class_weights(model.class_weight, y, stop.y)
            weights = by_class if weights is None else by_class * weights
        return {"X_val": stop.X, "y_val": stop.y, "sample_weight_val": weights}


def _settings(model: BaseEstimator) -> Plain:
    """Return the parameters that are set."""
    params = model.get_params(deep=False)
    return {name: value for name, value in params.items() if value is not None}


def _metric_names(settings: Plain) -> Iterator[str]:
    """Yield a booster's metrics, from lists and from text with commas or options."""
    for name in _METRIC_PARAMS:
        value = settings.get(name)
        for metric in value if isinstance(value, list | tuple | set) else [value]:
            if isinstance(metric, str):
                yield metric
                yield from (part.split(":")[0].strip() for part in metric.split(","))


def _class_weights(class_weight: Foreign, y: Foreign, stop_y: Matrix) -> Floats:
    """Weigh the rows to stop on as the histogram booster weighs its training rows."""
    classes, codes = np.unique(y, return_inverse=True)
    by_class = compute_class_weight(
        class_weight, classes=np.arange(len(classes)), y=codes
    )
    return by_class[classes.searchsorted(stop_y)]


@contextmanager
def _allowing_eval_set() -> Iterator[None]:
    """Hide LightGBM's warning about ``eval_set``, which its adapter may cause.

    Only that deprecated spelling gets its labels numbered. The warning's class is that
    of LightGBM's other deprecations, which the user should see, so its text is matched.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        yield
