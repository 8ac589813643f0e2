"""Talking to a base model: the labels that it sees, and the outputs that it gives."""

import warnings
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator

from skordinal._data import (
    Array,
    Csr,
    Data,
    Indices,
    Matrix,
    Plain,
    Target,
    dense,
    is_refused,
    is_sparse,
    is_unsorted,
    take,
)
from skordinal._fitting._anatomy import comes_from, fresh, innermost, ordinal_models
from skordinal._fitting._coding import Coding
from skordinal._fitting._early_stopping import StopRows, fit_and_stop
from skordinal._fitting._folds import nested
from skordinal._fitting._label_params import recode_params, recoded_dict
from skordinal._fitting._outputs import (
    note_columns,
    read_margins,
    read_probabilities,
    read_scores,
)
from skordinal._fitting._skorch import recode_split, supervised
from skordinal._fitting._validation_sets import edit_sets, split_name, through_eval_set

Method = Literal["predict_proba", "decision_function", "predict"]

# Each row's one score becomes a probability for every class.
_MOST_RANKS = 5000


@dataclass(frozen=True, eq=False)
class BaseModel:
    """How to fit a model on ``target``. It knows class i as ``labels[i]``.

    A classifier that must count its classes from 0 is given numbers in each fit, as
    `Coding` decides, and its outputs are put back under ``labels``.
    """

    target: Target
    labels: Array
    method: Method

    @classmethod
    def of(cls, estimator: BaseEstimator, target: Target) -> Self:
        """Choose the labels. A frozen classifier's own classes join the target."""
        method, ranks = method_of(estimator), np.arange(len(target))
        if target.multilabel:
            if method == "predict":
                raise TypeError(
                    f"A regressor needs one ordered class per row, but y is "
                    f"multi-label. Use a classifier in place of {estimator!r}."
                )
            return cls(target, ranks, method)
        if method == "predict":
            return cls.of_regressor(target)
        if not isinstance(estimator, FrozenEstimator):
            needs_ranks = _needs_ranks(estimator, target)
            return cls(target, ranks if needs_ranks else target.classes, method)
        if hasattr(estimator, "classes_"):
            name = "the frozen estimator's classes_"
            target = target.including(estimator.classes_, name)
            target.codes(estimator.classes_, name)
        return cls(target, target.classes, method)

    @classmethod
    def of_regressor(cls, target: Target) -> Self:
        """A regressor learns the ranks."""
        if len(target) > _MOST_RANKS:
            raise ValueError(
                f"y must have at most {_MOST_RANKS} classes, got {len(target)}. Group "
                "its values into grades, or use the regressor alone."
            )
        return cls(target, np.arange(len(target), dtype=float), "predict")

    @property
    def response(self) -> str:
        """What `DecisionRule` calls its outputs."""
        return "proba" if self.method == "predict_proba" else "score"

    def y(self, truth: Csr) -> Matrix:
        """Return an indicator as the y that the model is fitted on."""
        if not self.target.multilabel:
            return self.labels[truth.indices]
        # OneVsRestClassifier numbers the labels in y's dtype; a narrow one overflows.
        dtype = self.target.dtype
        return self.target.like_y(
            truth.astype(dtype if dtype.itemsize >= 4 else np.int64)
        )

    def fit(
        self,
        estimator: BaseEstimator,
        X: Data,
        y: Matrix,
        params: Plain,
        stop: StopRows | None = None,
    ) -> BaseEstimator:
        """Fit a clone on a y of ``labels``. All else is in the user's own labels."""
        model = fresh(estimator)
        if self.target.multilabel:
            y, params, stop = _for_tags(model, y, params, stop)
            _train(model, X, y, params, stop)
            return model
        self._hand_on_order(model)
        positions = self._positions(y)
        coding = self._coding(model, positions)
        params = _recode(model, params, coding)
        if stop is not None:
            found = self._positions(stop.y)
            rows = np.flatnonzero(coding.usable[found])
            kept = {name: take(value, rows) for name, value in stop.params.items()}
            stop = StopRows(take(stop.X, rows), coding.codes[found[rows]], kept)
        _train(model, X, coding.codes[positions], params, stop)
        if coding.columns is not None:
            note_columns(model, coding.columns)
        return model

    def outputs(self, model: BaseEstimator, X: Data) -> Matrix:
        """Return a fitted model's checked outputs, in the order of the target."""
        if self.method == "predict":
            return read_scores(model, X)
        read = read_probabilities if self.method == "predict_proba" else read_margins
        return read(model, X, self.labels, self.target.multilabel)

    def reorders(self, estimator: BaseEstimator) -> bool:
        """Tell whether the model's own columns, which are sorted, have to be moved."""
        if self.method == "predict" or comes_from(innermost(estimator)[0], "skordinal"):
            return False
        return is_unsorted(self.labels)

    def certain_outputs(self, label: object) -> Array:
        """Return the outputs for a row that surely has this one of ``labels``."""
        certain = (self.labels == label).astype(float)
        if self.method == "predict_proba":
            return certain
        return 2 * certain[-1:] - 1 if len(certain) == 2 else 2 * certain - 1

    def to_data(self) -> Plain:
        return {"labels": self.labels, "method": self.method}

    def _positions(self, y: Data) -> Indices:
        return Target(self.labels).codes(y)

    def _coding(self, model: BaseEstimator, positions: Indices) -> Coding:
        if self.method == "predict":
            return Coding(self.target, self.labels, np.ones(len(self.labels), bool))
        present = np.bincount(positions, minlength=len(self.labels)) > 0
        return Coding.of(model, self.target, self.labels, present)

    def _hand_on_order(self, model: BaseEstimator) -> None:
        """Give a declared order to skordinal's own models, in the labels they see."""
        gets_ranks = self.labels is not self.target.classes
        if self.target.declared and self.method != "predict":
            for part in ordinal_models(model):
                if gets_ranks or part.classes is None:
                    part.set_params(classes=self.labels.tolist())


def method_of(estimator: BaseEstimator) -> Method:
    """Return the method that gives a model's outputs, or refuse the model."""
    check_is_estimator(estimator)
    if not hasattr(estimator, "__sklearn_tags__") or not is_regressor(estimator):
        # Some models, such as a stack, only offer their class's method once fitted.
        for owner in estimator, type(estimator):
            if hasattr(owner, "predict_proba"):
                return "predict_proba"
            if hasattr(owner, "decision_function"):
                return "decision_function"
        if not hasattr(estimator, "predict") or is_classifier(estimator):
            raise TypeError(
                "estimator must have predict_proba or decision_function, or be a "
                f"regressor, got {estimator!r}."
            )
    return "predict"


def check_is_estimator(estimator: BaseEstimator) -> None:
    """Refuse a model that predicts but is no estimator, such as a native booster."""
    model = estimator.estimator if isinstance(estimator, FrozenEstimator) else estimator
    predicts = hasattr(model, "predict") or hasattr(model, "forward")
    if predicts and not hasattr(model, "fit"):
        raise TypeError(
            f"The base model must be a scikit-learn estimator, got a "
            f"{type(model).__name__}, which has no fit. Use its library's estimator, "
            "or fit a DecisionRule on its held-out predictions."
        )


def _needs_ranks(estimator: BaseEstimator, target: Target) -> bool:
    """Tell whether the labels themselves would mislead the base model.

    Classifiers take half grades for a regression target, and an ensemble numbers the
    labels in sorted order before an ordinal member sees them.
    """
    # One of skordinal's own models hands the order on to its members itself.
    inner, models = innermost(estimator)[0], ordinal_models(estimator)
    in_ensemble = bool(models) and not any(model is inner for model in models)
    return is_refused(target.classes) or (target.declared and in_ensemble)


def _recode(model: BaseEstimator, params: Plain, coding: Coding) -> Plain:
    """Recode whatever holds labels, in an unfitted copy and in its fit parameters."""
    recode_params(model, coding)
    recode_split(model, coding)
    params = edit_sets(params, lambda X, y, name: coding.recode(y, name))
    for key, weights in params.items():
        if split_name(key)[1] == "eval_class_weight" and isinstance(weights, list):
            params[key] = [
                recoded_dict(one, key, coding) if isinstance(one, dict) else one
                for one in weights
            ]
    return through_eval_set(model, params, coding.codes[coding.usable])


def _for_tags(
    model: BaseEstimator, y: Matrix, params: Plain, stop: StopRows | None
) -> tuple[Matrix, Plain, StopRows | None]:
    """Bring multi-label targets to a form that the model takes."""
    inner = innermost(model)[0]
    if comes_from(inner, "catboost"):
        rates = y.sum(axis=0) / y.shape[0]
        if np.isin(rates, (0, 1)).any():
            inner.set_params(allow_const_label=True)
    # Few of these take a sparse y, and all answer with dense probabilities as large.
    from_sklearn = type(inner).__module__.startswith("sklearn.")
    if not from_sklearn and not comes_from(inner, "xgboost", "catboost", "skorch"):
        return y, params, stop
    params = edit_sets(
        params, lambda X, y, name: (None, dense(y) if is_sparse(y) else y)
    )
    return dense(y), params, stop and replace(stop, y=dense(stop.y))


def _train(
    model: BaseEstimator, X: Data, y: Matrix, params: Plain, stop: StopRows | None
) -> None:
    with nested(), supervised(model), ExitStack() as stack:
        if comes_from(innermost(model)[0], "lightgbm") and (params or stop):
            # `through_eval_set` may have chosen the older spelling for the user.
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "The argument 'eval_set' is deprecated")
        if stop is None:
            model.fit(X, y, **params)
        else:
            fit_and_stop(model, X, y, params, stop)
