"""Reading a fitted model's outputs, with a column for each class in a given order."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.frozen import FrozenEstimator
from sklearn.semi_supervised import (
    LabelPropagation,
    LabelSpreading,
    SelfTrainingClassifier,
)
from sklearn.utils import _safe_indexing

from skordinal._adapters import adapter_of, in_fitted_order
from skordinal._adapters._base import Adapter, Own
from skordinal._data._containers import dense, indexable, is_sparse, n_rows_of, to_host
from skordinal._data._sparse import check_sparse
from skordinal._data._target import Target, is_refused_by_sklearn, one_hot
from skordinal._data._types import (
    Array,
    Csr,
    Data,
    Floats,
    Foreign,
    Indices,
    Matrix,
    Plain,
)
from skordinal._data._validation import ONE_MODEL_A_COLUMN
from skordinal._data._wrappers import fitted_steps, innermost, parts
from skordinal._kernels._cells import row_of_each
from skordinal._streaming._probabilities import as_probabilities

Method = Literal["predict_proba", "decision_function", "predict"]

_SEMI_SUPERVISED = LabelPropagation, LabelSpreading, SelfTrainingClassifier
_PROBA_NAME = "The base estimator's predict_proba"
_PROBA_ADVICE = (
    " If those are raw scores or logits, fit a DecisionRule on them with "
    "response='logits'. For a skorch net, set its predict_nonlinearity, for example to "
    "torch.nn.Softmax(dim=-1)."
)


@dataclass(frozen=True, eq=False)
class Response:
    """The labels by which a model knows ``target``, and the method that answers.

    Class i is ``labels[i]``, which is the user's label or its rank.
    """

    target: Target
    labels: Array
    method: Method

    @classmethod
    def of(cls, estimator: BaseEstimator, target: Target) -> Self:
        """Choose the labels. A frozen classifier's own classes join the target."""
        method = method_of(estimator)
        ranks = np.arange(len(target))
        if target.multilabel:
            if method == "predict":
                raise TypeError(
                    "A regressor needs one ordered class per row, but y is "
                    f"multi-label. Use a classifier in place of {estimator!r}. "
                    f"{ONE_MODEL_A_COLUMN}"
                )
            return cls(target, ranks, method)
        if method == "predict":
            return cls.of_regressor(target)
        _refuse_unlabelled_rows(estimator, target)
        if not isinstance(estimator, FrozenEstimator):
            needs_ranks = _needs_ranks(estimator, target)
            return cls(target, ranks if needs_ranks else target.classes, method)
        if hasattr(estimator, "classes_"):
            name = "the frozen estimator's classes_"
            if not target.declared:
                # Each class stands for some rows, so that none counts as a stray one.
                known = Target(np.unique(estimator.classes_))
                known.including_later(target.classes.repeat(2))
            target = target.including(estimator.classes_, name)
            # This raises if a declared order lacks any of them.
            target.codes(estimator.classes_, name)
        return cls(target, target.classes, method)

    @classmethod
    def of_regressor(cls, target: Target) -> Self:
        """Choose the ranks as the labels, since a regressor needs numbers."""
        target.require_few_classes()
        target.require_order("A regressor")
        ranks = np.arange(len(target), dtype=float)
        return cls(target, 1 - ranks if target.is_reversed else ranks, "predict")

    @property
    def kind(self) -> str:
        """The kind of outputs, as `DecisionRule`'s ``response`` names it."""
        return "proba" if self.method == "predict_proba" else "score"

    @property
    def sums_to_one(self) -> bool:
        """Whether a row's outputs are a distribution over three classes or more."""
        has_classes = not self.target.multilabel and len(self.target) > 2
        return self.method == "predict_proba" and has_classes

    def y(self, truth: Csr) -> Matrix:
        """Return an indicator as the y that the model is fitted on."""
        if not self.target.multilabel:
            return self.labels[truth.indices]
        # OneVsRestClassifier numbers the labels in y's dtype; a narrow one overflows.
        dtype = self.target.dtype
        return self.target.like_y(
            truth.astype(dtype if dtype.itemsize >= 4 else np.int64)
        )

    def sign(self, target: Target) -> int:
        """Return -1 if the outputs are one score that a rule must see negated.

        A margin is the second class's, and a regressor's prediction rises with its
        ``labels``. A rule on ``target`` reads the score of the positive class.
        """
        if self.method == "predict_proba" or not target.is_binary:
            return 1
        falls = self.method == "predict" and self.labels[0] > self.labels[1]
        return 1 if falls == target.is_reversed else -1

    def certain_outputs(self, position: int) -> Array:
        """Return the outputs for a row that surely has the class at this position."""
        if self.method == "predict":
            return self.labels[[position]]
        certain = (np.arange(len(self.labels)) == position).astype(float)
        if self.method == "predict_proba":
            return certain
        margins = 2 * certain - 1
        # Two classes have one margin, which is that of the second.
        return margins[-1:] if len(margins) == 2 else margins

    def to_data(self) -> Plain:
        return {"labels": self.labels, "method": self.method}


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fitted model, with all that is needed to read its outputs.

    ``places`` holds each output's position in the target, or -1, for a model whose own
    ``classes_`` do not say. Where its rows gave it nothing to learn, the outputs are
    ``constant``: all of them if the model is None, and else all but the ``varying``
    labels. A fold's model answered for a ``share`` of the held-out rows and, if X is
    pairwise, reads only the ``columns`` of its own training rows.
    """

    model: BaseEstimator
    response: Response
    places: Indices | None = None
    constant: Array | None = None
    varying: Indices | None = None
    share: float = 1.0
    columns: Indices | None = None
    # `placement` for each number of outputs so far, or None where nothing moves.
    _moves: dict[int, Indices | None] = field(default_factory=dict, init=False)

    def outputs(self, X: Data) -> Matrix:
        """Return the checked outputs, in the order of the target."""
        if self.columns is not None:
            X = take_columns(X, self.columns)
        if self.constant is not None:
            return self._with_constants(self.constant, X)
        if self.response.method == "predict":
            return read_scores(self.model, X)
        if self.response.method == "predict_proba":
            return self._probabilities(_checked(self.model, X))
        return self._margins(_checked(self.model, X))

    @cached_property
    def learnt(self) -> "FittedModel":
        """The model of the ``varying`` labels alone. A lone one has two columns."""
        assert self.varying is not None
        labels = np.arange(max(len(self.varying), 2))
        return FittedModel(self.model, replace(self.response, labels=labels))

    def placement(self, width: int) -> Indices:
        """Return each of the model's columns' position in the target, or -1.

        ``width`` is the number of columns that the model gave. The result has another
        length if the model should not have given that many.
        """
        labels = self.response.labels
        if self.response.target.multilabel:
            return np.arange(len(labels))
        places = self.places
        if places is None:
            known = np.asarray(getattr(self.model, "classes_", labels))
            places = _find_labels(self._adapter.output_labels(known, width), labels)
        elif 2 <= width < len(places):
            # A net needs no outputs for unused grades at the top of the scale.
            places = places[:width]
        if len(places) < width and self._adapter.has_set_width:
            return np.r_[places, np.full(width - len(places), -1)]
        return places

    def raw_columns(self) -> tuple[int, list[int]] | None:
        """Return the width of the model's own outputs, and the order of their classes.

        Classes without a column come last. The result is None if the outputs are as
        `outputs` gives them, or are no plain columns of classes.
        """
        target, labels = self.response.target, self.response.labels
        if self.response.method == "predict":
            return (1, labels.argsort().tolist()) if target.is_binary else None
        places = self.placement(0)
        is_lone = self.response.method == "decision_function" and len(places) == 2
        if is_lone:
            return (1, places.tolist()) if target.is_binary else None
        in_order = np.array_equal(places, np.arange(len(target)))
        if in_order or len(places) < 2 or places.min() < 0:
            return None
        lacking = np.setdiff1d(np.arange(len(target)), places)
        return len(places), np.r_[places, lacking].tolist()

    def to_data(self) -> Plain:
        """Return the fields but ``response``, which several models may share."""
        names = "model", "places", "constant", "varying", "share", "columns"
        return {name: getattr(self, name) for name in names}

    @cached_property
    def _predictor(self) -> BaseEstimator:
        return fitted_steps(self.model)[-1]

    @cached_property
    def _adapter(self) -> Adapter:
        return adapter_of(self._predictor)

    def _with_constants(self, constant: Array, X: Data) -> Array:
        outputs = np.tile(constant, (n_rows_of(X), 1))
        if self.varying is not None:
            learnt = dense(self.learnt.outputs(X))
            outputs[:, self.varying] = learnt[:, -len(self.varying) :]
        return outputs

    def _checked_moves(self, outputs: Matrix, X: Data, name: str) -> Indices | None:
        """Check the outputs' shape, and return their placement if any must move."""
        if outputs.ndim != 2 or outputs.shape[0] != n_rows_of(X):
            raise ValueError(
                f"{name} must return a matrix of {n_rows_of(X)} rows, got shape "
                f"{outputs.shape}."
            )
        width = outputs.shape[1]
        if width not in self._moves:
            places = self.placement(width)
            if len(places) != width:
                raise ValueError(
                    f"{name} must return {len(places)} columns, one for each class or "
                    f"label, got {width}."
                )
            in_order = np.array_equal(places, np.arange(len(self.response.labels)))
            self._moves[width] = None if in_order else places
        return self._moves[width]

    def _probabilities(self, X: Data) -> Matrix:
        """Return dense or CSR probabilities. A class that the model lacks gets 0."""
        predict_proba = getattr(self.model, "predict_proba", None)
        if predict_proba is None:
            raise TypeError(
                f"estimator must have predict_proba once fitted, got {self.model!r}."
            )
        proba = predict_proba(X)
        if type(proba) is not np.ndarray or proba.ndim != 2 or proba.shape[1] == 1:
            proba = self._as_matrix(proba)
        places = self._checked_moves(proba, X, _PROBA_NAME)
        proba = as_probabilities(proba, _PROBA_NAME, _PROBA_ADVICE)
        if places is None:
            return proba
        # A product moves the columns of a sparse matrix as well as those of an array.
        columns = np.flatnonzero(places >= 0)
        mover = one_hot(places[columns], len(self.response.labels))
        placed = proba[:, columns] @ mover.astype(proba.dtype)
        if len(columns) < len(places) and self._adapter.has_set_width:
            placed /= placed.sum(axis=1)[:, None].clip(np.finfo(placed.dtype).tiny)
        return placed

    def _as_matrix(self, proba: Foreign) -> Matrix:
        """Give probabilities in any other layout a column for each class or label."""
        labels = self.response.labels
        known = getattr(self.model, "classes_", labels)
        if isinstance(proba, list) and np.ndim(proba[0]) == 2:
            # One array per label, with a single column where the label was constant.
            pairs = zip(proba, known, strict=True)
            proba = np.column_stack([p @ (np.asarray(own) == 1) for p, own in pairs])
        proba = to_host(proba)
        if self.response.target.multilabel:
            # skorch stacks each label's two probabilities along the middle axis.
            return proba[:, 1] if proba.shape[1:] == (2, len(labels)) else proba
        if proba.shape[1:] == (2, 1):
            # It does the same for a binary net whose module gives one column.
            return proba[:, :, 0]
        if proba.shape[1:] in ((), (1,)) and len(known) == 2:
            column = proba.reshape(-1, 1)
            positive = dense(as_probabilities(column, _PROBA_NAME, _PROBA_ADVICE))
            return np.hstack([1 - positive, positive])
        return proba

    def _margins(self, X: Data) -> Floats:
        """Return ``decision_function``. A class the model lacks gets the lowest."""
        name = "The base estimator's decision_function"
        margins = _as_finite(self.model.decision_function(X), name)
        if margins.ndim == 1:
            margins = np.column_stack([-margins / 2, margins / 2])
        elif getattr(self._predictor, "decision_function_shape", None) == "ovo":
            raise ValueError(
                f"{name} must be by class. Set decision_function_shape='ovr'."
            )
        places = self._checked_moves(margins, X, name)
        n_labels = len(self.response.labels)
        if places is not None:
            placed = np.repeat(margins.min(axis=1, keepdims=True) - 1, n_labels, axis=1)
            placed[:, places[places >= 0]] = margins[:, places >= 0]
            margins = placed
        # Two classes have one margin, as in scikit-learn.
        return np.diff(margins) if self.response.target.is_binary else margins


def median_outputs(by_model: list[Matrix], response: Response) -> Matrix:
    """Return the median of the models' outputs, entry by entry.

    The probabilities of three or more classes are then scaled to sum to 1. A row whose
    medians are all 0, as when most models never agree on a class, takes the mean.
    """
    if len(by_model) == 1:
        return by_model[0]
    sums_to_one = response.sums_to_one
    if all(map(is_sparse, by_model)):
        return _sparse_median(by_model, sums_to_one)
    values = np.stack([dense(outputs) for outputs in by_model])
    medians = np.median(values, axis=0, overwrite_input=True)
    if sums_to_one:
        is_empty = ~medians.any(axis=1)
        medians[is_empty] = values[:, is_empty].mean(axis=0)
        totals = medians.sum(axis=1, keepdims=True)
        np.divide(medians, totals, out=medians, where=totals > 0)
    return medians


def _sparse_median(by_model: list[Csr], rescale: bool) -> Csr:
    """Do the same for sparse probabilities.

    These may hold only each row's likeliest classes, so a row is scaled to the models'
    mean total, which can be below 1.
    """
    # Probabilities are not negative, so their sum has every entry that any model has.
    result = sum(by_model[1:], by_model[0]).tocsr()
    if not result.nnz:
        return result
    rows = row_of_each(result.indptr)
    values = [np.ravel(outputs[rows, result.indices]) for outputs in by_model]
    medians = np.median(values, axis=0)
    if rescale:
        means = result.data / len(by_model)
        is_empty = np.bincount(rows, medians)[rows] == 0
        medians[is_empty] = means[is_empty]
        medians *= np.bincount(rows, means)[rows] / np.bincount(rows, medians)[rows]
    result.data = medians
    result.eliminate_zeros()
    return result


def method_of(estimator: BaseEstimator) -> Method:
    """Return the method that gives a model's outputs, or refuse the model."""
    check_is_estimator(estimator)
    # Some searches offer every method until they are fitted, whatever they search over.
    model = innermost(estimator).model
    if not hasattr(model, "__sklearn_tags__") or not is_regressor(model):
        # Some models, such as a stack, only offer their class's method once fitted.
        for owner in model, type(model):
            if hasattr(owner, "predict_proba"):
                return "predict_proba"
            if hasattr(owner, "decision_function"):
                return "decision_function"
        if not hasattr(model, "predict") or is_classifier(model):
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


def ordinal_models(estimator: BaseEstimator) -> list[BaseEstimator]:
    """Return the parts that take an order: skordinal's models and their subclasses."""
    own = filter(Own().handles, (part.model for part in parts(estimator)))
    return [model for model in own if "classes" in model.get_params(deep=False)]


def _refuse_unlabelled_rows(estimator: BaseEstimator, target: Target) -> None:
    """Refuse -1 in y if the model reads it as no label, since it is then no class."""
    if -1 not in target.classes.tolist():
        return
    models = [part.model for part in parts(estimator)]
    for part in [*models, *fitted_steps(estimator)]:
        if isinstance(part, _SEMI_SUPERVISED):
            raise ValueError(
                f"{type(part).__name__} reads -1 in y as no label, and a rule cannot "
                "be tuned on rows without one. Set some labelled rows aside, fit the "
                "model on the others, and tune FrozenEstimator(model) on those set "
                "aside."
            )


def _needs_ranks(estimator: BaseEstimator, target: Target) -> bool:
    """Return whether the labels themselves would mislead the base model.

    Classifiers take half grades for a regression target, and an ensemble numbers the
    labels in sorted order before an ordinal member sees them.
    """
    # One of skordinal's own models hands the order on to its members itself.
    inner = innermost(estimator).model
    models = ordinal_models(estimator)
    in_ensemble = bool(models) and not any(model is inner for model in models)
    return is_refused_by_sklearn(target.classes) or (target.declared and in_ensemble)


def take_columns(X: Data, columns: Indices) -> Data:
    """Return some columns of a pairwise X."""
    X = indexable(X if hasattr(X, "shape") else np.array(X))
    return _safe_indexing(X, columns, axis=1)


def read_scores(model: BaseEstimator, X: Data) -> Floats:
    """Return a regressor's predictions as one column."""
    scores = _as_finite(model.predict(_checked(model, X)), "regressor")
    if scores.shape not in ((n_rows_of(X),), (n_rows_of(X), 1)):
        raise ValueError(
            f"regressor must predict one number for each of the {n_rows_of(X)} rows, "
            f"got shape {scores.shape}."
        )
    return scores.reshape(-1, 1)


def _checked(model: BaseEstimator, X: Data) -> Data:
    if is_sparse(X):
        check_sparse(X, "X")
    return in_fitted_order(model, X)


def _as_finite(outputs: Data, name: str) -> Floats:
    values = np.asarray(dense(to_host(outputs)), dtype=np.float64)
    if not np.isfinite(values).all():
        raise ValueError(
            f"{name} must predict finite numbers, got "
            f"{values[~np.isfinite(values)][0]}. Check that its fit converges."
        )
    return values


def _find_labels(known: Array, wanted: Array) -> Indices:
    """Return the position in ``wanted`` of each of the ``known`` labels, or -1."""
    position = {label: j for j, label in enumerate(wanted.tolist())}
    places = np.array([position.get(label, -1) for label in known.tolist()])
    if not (places >= 0).any():
        raise ValueError(
            f"The base estimator's classes_, {known[:20].tolist()}, are none of y's "
            f"labels, {wanted[:20].tolist()}."
        )
    return places
