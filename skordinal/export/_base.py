"""Base models as nodes, with a column for each class: our own, and any other."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.svm import LinearSVC

from skordinal._data._containers import column_labels, dense, is_a, shape_of, take
from skordinal._data._plain import as_json
from skordinal._data._target import Target, in_columns_of
from skordinal._data._types import Array, Data, Floats, Indices, Plain
from skordinal._data._wrappers import fitted_steps
from skordinal._fitting._outputs import FittedModel, Response
from skordinal.export._decisions import add_draws
from skordinal.export._features import Features
from skordinal.export._graph import Tensor
from skordinal.export._probabilities import (
    Outputs,
    apply_link,
    cumulative_proba,
    in_order,
)
from skordinal.export._rounding import Reference
from skordinal.export._steps import ConverterOptions, Reader, add_step, categories_error
from skordinal.export._transformers import add_transformers
from skordinal.meta import BlendClassifier, FrankWolfeMetricClassifier
from skordinal.meta._classifier import source_of
from skordinal.ordinal import (
    OrdinalBoostingClassifier,
    OrdinalDecompositionClassifier,
    OrdinalLogisticRegression,
    OrdinalRegressorClassifier,
)
from skordinal.ordinal._base import BINARY, choose_cuts
from skordinal.ordinal._repeats import cut_values


def base_outputs(estimator: FrankWolfeMetricClassifier, features: Features) -> Tensor:
    """Return the outputs that the estimator's rule reads, from one model or several."""
    source = source_of(estimator)
    if source.mode == "refit":
        return _fold_outputs(source.refit, features)
    if source.mode == "last":
        return _fold_outputs(source.deciding_fold, features)
    by_fold = [_fold_outputs(fold, features) for fold in source.models]
    if source.mode == "median":
        return _median(source.refit.response, by_fold)
    shares = [fold.share for fold in source.models]
    if source.mode == "average":
        terms = [share * own for share, own in zip(shares, by_fold, strict=True)]
        return sum(terms[1:], terms[0])
    drawn_fold = add_draws(features.graph, "model_draws", np.array(shares)).as_column()
    outputs = by_fold[0]
    for i in range(1, len(by_fold)):
        outputs = drawn_fold.equals(i).where(by_fold[i], outputs)
    return outputs


def _median(response: Response, by_fold: list[Tensor]) -> Tensor:
    """Do what `median_outputs` does."""
    first = by_fold[0]
    n_folds = len(by_fold)
    graph = first.graph
    entries = graph.joined([outputs.as_column() for outputs in by_fold])
    middle = entries.sorted(n_folds).columns([(n_folds - 1) // 2, n_folds // 2])
    shape = graph.apply("Shape", first, dtype=np.int64)
    medians = (middle.row_sums() / 2).apply("Reshape", shape, allowzero=1)
    if not response.sums_to_one:
        return medians
    means = sum(by_fold[1:], first) / n_folds
    medians = (medians.row_sums() > 0).where(medians, means)
    return medians / medians.row_sums().at_least(np.finfo(np.float32).tiny)


def _fold_outputs(fold: FittedModel, features: Features) -> Tensor:
    """Return a fold's outputs. A label that never varied in its rows is a constant."""
    if fold.columns is not None:
        raise ValueError(
            "to_onnx cannot express the folds' models of a precomputed kernel or "
            "distance. Set ensemble=False."
        )
    if fold.constant is None:
        return model_outputs(fold, features)
    constants = features.for_each_row(fold.constant)
    if fold.varying is None:
        return constants
    n_labels = len(fold.constant)
    n_varying = len(fold.varying)
    model_columns = fold.learnt.response.labels
    learnt = model_outputs(fold.learnt, features)
    columns = np.arange(n_labels)
    columns[fold.varying] = n_labels + model_columns[-n_varying:]
    return features.graph.joined([constants, learnt]).columns(columns)


def model_outputs(fitted: FittedModel, features: Features) -> Tensor:
    """Add a fitted model to the graph, and return its ``outputs``."""
    *transformers, predictor = fitted_steps(fitted.model)
    features = add_transformers(transformers, features)
    alone = replace(fitted, model=predictor)

    def outputs_of(X: Data) -> Array:
        return dense(alone.outputs(X))

    expected = outputs_of(features.sample)
    reference = Reference(outputs_of, features.sample, expected, "outputs")
    readers = _readers(alone, features.sample)
    if not is_own_model(predictor):
        options = _converter_options(alone)
        return add_step(predictor, features, reference, [options], readers)
    (read,) = readers
    outputs = read(own_probabilities(predictor, features))
    return features.record(type(predictor).__name__, outputs, reference)


def _readers(fitted: FittedModel, sample: Data) -> list[Reader]:
    """Return the ways to try of bringing a converter's result to ``outputs``."""
    if fitted.response.method == "predict":
        return [Tensor.as_column]
    # Any warning that matters has been given by fitted.outputs.
    with warnings.catch_warnings(action="ignore"):
        raw_outputs = getattr(fitted.model, fitted.response.method)(
            take(sample, slice(1))
        )
    if fitted.response.method == "predict_proba":
        return [partial(_read_probabilities, fitted, raw_outputs)]
    return _margin_readers(fitted, np.shape(raw_outputs))


def _converter_options(fitted: FittedModel) -> ConverterOptions:
    model = fitted.model
    options: dict[str, str | bool] = {}
    # Without this, a row's scores come as a dict. LinearSVC's converter refuses it.
    if is_classifier(model) and not isinstance(model, LinearSVC):
        options["zipmap"] = False
    if fitted.response.method == "decision_function":
        options["raw_scores"] = True
    return {id(model): options}


def _read_probabilities(
    fitted: FittedModel, raw_outputs: object, proba: Tensor
) -> Tensor:
    """Bring a converter's probabilities to one column for each class or label.

    ``raw_outputs`` is what ``predict_proba`` gave for the sample, and shows the layout.
    """
    if isinstance(raw_outputs, list):
        # There is a matrix for each label, with a column for each value that it took.
        width = max(map(len, fitted.model.classes_))
        is_one = [
            np.pad(values == 1, (0, width - len(values)))
            for values in fitted.model.classes_
        ]
        of_ones = proba * np.array(is_one)[:, None]
        return of_ones.apply("ReduceSum", [2], keepdims=0).apply("Transpose")
    if fitted.response.target.multilabel:
        return proba
    return _order_columns(proba, fitted, shape_of(raw_outputs)[1])


def _margin_readers(fitted: FittedModel, shape: tuple[int, ...]) -> list[Reader]:
    """Return a reader for each way in which converters lay out margins.

    ``shape`` is that of what ``decision_function`` gave for the sample.
    """
    is_single = len(shape) == 1
    n_margins = 1 if is_single else shape[1]
    width = 2 if is_single else n_margins

    def read(columns: Indices, margins: Tensor) -> Tensor:
        margins = margins.astype(np.float64).columns(columns)
        if is_single:
            # This gives each class a column, with the margin as their difference.
            margins *= [-0.5, 0.5]
        if fitted.response.target.multilabel:
            return margins
        ordered = _order_columns(margins, fitted, width)
        if len(fitted.response.labels) != 2:
            return ordered
        return ordered.columns([1]) - ordered.columns([0])

    # Some converters give a two-class margin with both its signs, in either order.
    own = np.arange(n_margins)
    layouts = [2 * own + 1, 2 * own] if is_single else [own, 2 * own + 1, 2 * own]
    return [partial(read, columns) for columns in layouts]


def _order_columns(values: Tensor, fitted: FittedModel, width: int) -> Tensor:
    """Put a model's ``width`` columns in the order of the rule's classes."""
    places = fitted.placement(width)
    is_used = places >= 0
    sources = np.full(len(fitted.response.labels), width)
    sources[places[is_used]] = np.flatnonzero(is_used)
    return in_order(values, sources, fitted.response.method == "decision_function")


def is_own_model(model: BaseEstimator) -> bool:
    """Return whether a model is one of skordinal's that gives probabilities."""
    return isinstance(model, tuple(_ADDERS)) or _is_network(model)


def _is_network(model: BaseEstimator) -> bool:
    return is_a(model, "skordinal.nn", "OrdinalNetClassifier")


def own_probabilities(model: BaseEstimator, features: Features) -> Tensor:
    """Add one of skordinal's models to the graph, and return its ``predict_proba``."""
    if _is_network(model):
        # Only an export of a network loads torch.
        from skordinal.export._network import network_probabilities

        proba = network_probabilities(model, features)
    else:
        add = next(add for kind, add in _ADDERS.items() if isinstance(model, kind))
        proba = add(model, features)
    ranks = np.arange(len(model.scale_))[None]
    return proba.columns(in_columns_of(model.classes_, model.scale_, ranks)[0])


def _logistic(model: OrdinalLogisticRegression, features: Features) -> Tensor:
    scores = features.whole().tensor.astype(np.float64) @ model.coef_[:, None]
    features.graph.require(
        scores.apply("Abs") < np.inf,
        "the features of OrdinalLogisticRegression must be finite",
    )
    return cumulative_proba(scores, model.thresholds_, model._fitted_link)


def _regressor(model: OrdinalRegressorClassifier, features: Features) -> Tensor:
    response = Response.of_regressor(Target(model.scale_, declared=True))
    scores = model_outputs(FittedModel(model.regressor_, response), features)
    return cumulative_proba(scores * model.slope_, model.thresholds_, "logit")


def _decomposition(model: OrdinalDecompositionClassifier, features: Features) -> Tensor:
    if not model.estimators_:
        return features.for_each_row(model._shares)
    column = 0 if model._label_is_above else 1
    at_most = features.graph.joined(
        [
            model_outputs(FittedModel(binary, BINARY), features).columns([column])
            for binary in model.estimators_
        ]
    )
    return _proba_from_cuts(
        at_most, choose_cuts(model._shares), model._shares, model._floor
    )


def _boosting(model: OrdinalBoostingClassifier, features: Features) -> Tensor:
    """Stack the rows once for each cut, so that the graph holds the trees only once."""
    if model.estimator_ is None:
        return features.for_each_row(model._shares)
    graph = features.graph
    n_cuts = len(model._cuts)
    features = _encoded(model, features)
    table = model._booster_input(features.sample, list(range(n_cuts)))
    cuts = cut_values(n_cuts, model._label_is_above)
    parts = [
        (graph.joined([tensor] * n_cuts, axis=0), width)
        for tensor, width in features.parts()
    ]
    cut_column = features.for_each_row(cuts).apply("Transpose").as_column()
    stacked = features.followed_by([*parts, (cut_column, 1)], table)
    proba = model_outputs(FittedModel(model.estimator_, BINARY), stacked)
    at_most = proba.columns([0 if model._label_is_above else 1])
    by_row = at_most.apply("Reshape", [n_cuts, -1]).apply("Transpose")
    return _proba_from_cuts(by_row, model._cuts, model._shares, model._floor)


def _encoded(model: OrdinalBoostingClassifier, features: Features) -> Features:
    """Return the features that the booster reads: a column that was empty is 0."""
    sample = model._read_X(features.sample)
    if not model._encodings:
        return features.followed_by(features.parts(), sample)
    positions = range(model.n_features_in_)
    columns = [features.column(position, []) for position in positions]
    names = column_labels(features.sample) or positions
    categorical = [names[j] for j, levels in model._encodings.items() if levels]
    if categorical:
        raise categories_error(model, categorical)
    for position, levels in model._encodings.items():
        if levels is not None:
            columns[position] = features.for_each_row(np.zeros(1))
        elif columns[position].dtype == object:
            raise ValueError(
                f"to_onnx cannot express {type(model).__name__} on column "
                f"{names[position]!r}, which holds numbers as text. Give X with that "
                "column as numbers."
            )
    return features.followed_by([(column, 1) for column in columns], sample)


def _proba_from_cuts(
    at_most: Tensor, cuts: Indices, shares: Floats, floor: float
) -> Tensor:
    """Do what `ordinal.proba_from_cuts` does, for a column of answers for each cut."""
    rising = at_most.astype(np.float64).sorted(len(cuts))
    zeros = rising.for_each_row(np.zeros(1))
    cumulative = rising.graph.joined([zeros, rising, zeros + 1])
    group = cuts.searchsorted(np.arange(len(shares)))
    share_of_group = shares / np.bincount(group, shares)[group]
    steps = cumulative.columns(group + 1) - cumulative.columns(group)
    proba = (steps * share_of_group).at_least(floor * shares)
    return proba / proba.row_sums()


def _blend(model: BlendClassifier, features: Features) -> Tensor:
    members = []
    for member in model._members.values():
        values = model_outputs(member, features).astype(np.float64)
        width = len(member.response.certain_outputs(0))
        members.append(Outputs(values, width, Target(model.scale_)))
    link = cast(Plain, as_json(model._link.to_data()))
    return apply_link(link, members)


_ADDERS: dict[type, Callable[..., Tensor]] = {
    OrdinalLogisticRegression: _logistic,
    OrdinalRegressorClassifier: _regressor,
    OrdinalDecompositionClassifier: _decomposition,
    OrdinalBoostingClassifier: _boosting,
    BlendClassifier: _blend,
}
