"""An estimator's base models as nodes, with a column for each class of its rule."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.svm import LinearSVC

from skordinal._data import Indices, dense
from skordinal._fitting import BaseModel, FoldModel, placement
from skordinal.export._decisions import drawn
from skordinal.export._features import Features
from skordinal.export._graph import Tensor
from skordinal.export._steps import Reader, converted, steps_of, transformed
from skordinal.meta import FrankWolfeMetricClassifier, source_of


def base_outputs(estimator: FrankWolfeMetricClassifier, features: Features) -> Tensor:
    """Return one model's outputs, the mean of the folds', or a drawn fold's."""
    source = source_of(estimator)
    if source.mode == "refit":
        return _outputs(source.base, estimator.estimator_, features)
    parts = [_fold_outputs(source.base, fold, features) for fold in source.models]
    shares = [fold.share for fold in source.models]
    if source.mode == "average":
        first, *rest = (share * own for share, own in zip(shares, parts, strict=True))
        return sum(rest, first)
    chosen = parts[0]
    which = drawn(chosen.graph, "model_draws", np.array(shares)).as_column()
    for i, part in enumerate(parts[1:], start=1):
        chosen = which.equals(i).where(part, chosen)
    return chosen


def _fold_outputs(base: BaseModel, fold: FoldModel, features: Features) -> Tensor:
    if fold.columns is not None:
        raise ValueError(
            "to_onnx cannot express the folds' models of a precomputed kernel or "
            "distance. Set ensemble=False."
        )
    if fold.constant is None:
        return _outputs(base, fold.model, features)
    constant = features.blocks[0].tensor.graph.repeated(fold.constant)
    if fold.varying is None:
        return constant
    # A lone label is a binary target, whose last column is the one wanted.
    size, n_labels = max(len(fold.varying), 2), len(fold.constant)
    own = _outputs(replace(base, labels=np.arange(size)), fold.model, features)
    columns = np.arange(n_labels)
    columns[fold.varying] = n_labels + np.arange(size)[-len(fold.varying) :]
    return own.graph.joined([constant, own]).columns(columns)


def _outputs(base: BaseModel, model: BaseEstimator, features: Features) -> Tensor:
    expected = dense(base.outputs(model, features.sample))
    *before, last = steps_of(model)
    features = transformed(before, features)
    if base.method == "predict":
        return converted(last, features, expected, {}, [Tensor.as_column])
    # Any warning that matters has been given above.
    with warnings.catch_warnings(action="ignore"):
        own = getattr(last, base.method)(features.sample)
    readers: list[Reader]
    if base.method == "predict_proba":
        readers = [partial(_probabilities, base, model, own)]
    else:
        readers = _margin_readers(base, model, np.shape(own))
    return converted(last, features, expected, _options(base, last), readers)


def _options(base: BaseModel, model: BaseEstimator) -> dict[int, dict[str, bool]]:
    # Without this, a row's scores come as a dict. LinearSVC's converter refuses it.
    has_dicts = is_classifier(model) and not isinstance(model, LinearSVC)
    options = {"zipmap": False} if has_dicts else {}
    if base.method == "decision_function":
        options["raw_scores"] = True
    return {id(model): options}


def _probabilities(
    base: BaseModel, model: BaseEstimator, own: object, proba: Tensor
) -> Tensor:
    """``own`` is what the model's method returned for the sample."""
    if isinstance(own, list):
        # There is a matrix for each label, with a column for each value that it took.
        width = max(map(len, model.classes_))
        is_one = [np.pad(k == 1, (0, width - len(k))) for k in model.classes_]
        by_label = (proba * np.array(is_one)[:, None]).apply(
            "ReduceSum", [2], keepdims=0
        )
        return by_label.apply("Transpose")
    if base.target.multilabel:
        return proba
    width = np.shape(dense(own))[1]
    return _placed(proba, proba.columns([0]) * 0, base, model, width)


def _margin_readers(
    base: BaseModel, model: BaseEstimator, shape: tuple[int, ...]
) -> list[Reader]:
    width = shape[1] if shape[1:] else 2

    def read(columns: Indices | None, margins: Tensor) -> Tensor:
        margins = margins.astype(np.float64)
        if columns is not None:
            margins = margins.columns(columns)
        if not shape[1:]:
            margins *= [-0.5, 0.5]
        if base.target.multilabel:
            return margins
        lowest = margins.apply("ReduceMin", [1]) - 1
        placed = _placed(margins, lowest, base, model, width)
        if len(base.labels) != 2:
            return placed
        return placed.columns([1]) - placed.columns([0])

    # Some converters give a two-class margin with both its signs, in either order.
    pairs = 2 * np.arange(width if shape[1:] else 1)
    choices = (None, pairs + 1, pairs) if shape[1:] else (pairs + 1, pairs)
    return [partial(read, columns) for columns in choices]


def _placed(
    values: Tensor, filler: Tensor, base: BaseModel, model: BaseEstimator, width: int
) -> Tensor:
    """Order the columns. A class that the model lacks gets the ``filler`` column."""
    places, columns = placement(model, base.labels, width), np.arange(len(base.labels))
    if np.array_equal(places, columns):
        return values
    columns[:] = width
    columns[places[places >= 0]] = np.flatnonzero(places >= 0)
    return values.graph.joined([values, filler]).columns(columns)
