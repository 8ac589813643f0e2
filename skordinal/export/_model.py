"""A whole model as one graph."""

from contextlib import suppress
from typing import TYPE_CHECKING

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skordinal._data._containers import (
    dense,
    is_a,
    is_mapping,
    n_rows_of,
)
from skordinal._data._target import Target
from skordinal._data._types import Data
from skordinal._data._wrappers import fitted_steps
from skordinal._fitting._outputs import FittedModel, Response
from skordinal.decision._outputs import Layout
from skordinal.decision._rule import DecisionRule, tuned_of
from skordinal.export._base import base_outputs, is_own_model, model_outputs
from skordinal.export._check import Trial, check_graph
from skordinal.export._decisions import (
    RowInputs,
    add_output_inputs,
    add_row_inputs,
    check_expressible,
    checked_outputs,
    decide,
    in_class_order,
    label_table,
    sampled_outputs,
)
from skordinal.export._features import Features, too_large_for_float32
from skordinal.export._graph import Feeds, Graph
from skordinal.export._rounding import Disagreement
from skordinal.export._sample import samples_to_try
from skordinal.export._steps import parts_of
from skordinal.export._transformers import add_transformers
from skordinal.meta import FrankWolfeMetricClassifier
from skordinal.meta._classifier import source_of

if TYPE_CHECKING:
    from onnx import ModelProto


def to_onnx(model: BaseEstimator, X: Data = None) -> "ModelProto":
    """Turn a fitted rule, or a model that ends in one, into an ONNX graph.

    The graph's one output, ``decision``, is what ``predict`` returns. A rule's input is
    ``outputs``, with the columns that its X had in ``fit``; a blend has
    ``outputs_<name>`` for each model. An estimator's or a pipeline's input is ``X``, or
    one column for each of a DataFrame's. A mixture also takes ``draws``, a fair rule
    ``group``, and a rule for a cost per unit ``amounts``.

    It needs the extra ``onnx``. What the graph cannot express raises a ValueError that
    names it.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~skordinal.DecisionRule` or
        :class:`~skordinal.FrankWolfeMetricClassifier`, one of skordinal's logistic,
        boosting, decomposition, regressor, network and blend models, or a pipeline or a
        search that ends in any of those. skl2onnx converts other libraries' steps, and
        ``torch.onnx`` a network's layers.
    X : array-like or DataFrame, default=None
        Rows that ``predict`` would take. They give the inputs' types. The graph is run
        on up to 1,000 of them, and on copies with missing values if the model takes
        those. It is refused if a decision differs from that of ``predict`` by more than
        float32 rounding. A rule alone needs no rows, and then takes float32.

    Returns
    -------
    onnx.ModelProto
        The graph, for opset 19.

    Examples
    --------
    >>> import numpy as np, onnxruntime
    >>> from skordinal import DecisionRule
    >>> from skordinal.export import to_onnx
    >>> scores, grades = [0.1, 0.7, 1.2, 1.4, 2.0, 2.9], [3, 3, 4, 4, 5, 5]
    >>> rule = DecisionRule("quadratic_kappa", response="score").fit(scores, grades)
    >>> session = onnxruntime.InferenceSession(to_onnx(rule).SerializeToString())
    >>> session.run(None, {"outputs": np.float32([[0.5], [2.5]])})
    [array([3, 5]...)]
    """
    if not isinstance(model, BaseEstimator):
        raise TypeError(f"model must be a fitted estimator, got {model!r:.100}.")
    check_is_fitted(model)
    steps = fitted_steps(model)
    last = steps[-1]
    is_tuned = isinstance(last, DecisionRule | FrankWolfeMetricClassifier)
    if not (is_tuned or is_own_model(last)):
        raise ValueError(
            f"to_onnx cannot express {type(last).__name__}. The model must be, or end "
            "in, a DecisionRule, a FrankWolfeMetricClassifier, or one of skordinal's "
            "logistic, boosting, decomposition, regressor, network and blend models."
        )
    if is_tuned:
        check_expressible(getattr(last, "decision_", last))
    if isinstance(last, DecisionRule) and len(steps) == 1:
        return _rule_graph(last, X)
    if isinstance(last, DecisionRule) and not isinstance(tuned_of(last).layout, Layout):
        raise ValueError(
            "to_onnx cannot express a step that gives a dict of outputs. Export the "
            "rule alone."
        )
    is_dataset = is_a(X, "torch.utils.data", "Dataset")
    if X is None or is_mapping(X) or is_dataset or n_rows_of(X) == 0:
        raise ValueError(
            f"to_onnx needs X for a {type(model).__name__}: some rows of features, as "
            f"an array or a DataFrame, got {type(X).__name__}."
        )
    *demanding, least_demanding = samples_to_try(X, model.predict, _widest(steps))
    for sample in demanding:
        # A step may convert well but for NaN, on which its run is then made to fail.
        with suppress(ValueError):
            return _checked_graph(steps, sample)
    try:
        return _checked_graph(steps, least_demanding)
    except Disagreement as error:
        columns = too_large_for_float32(least_demanding)
        if not (error.has_coarse_splits and columns):
            raise
        raise ValueError(
            f"to_onnx cannot express splits on the columns {columns[:20]}, as a "
            "graph's trees compare in float32, which has seven digits. Put a "
            "StandardScaler in front of the model, and fit it again."
        ) from error


def _widest(steps: list[BaseEstimator]) -> int:
    """Return the most columns that any part of a model reads."""
    parts = [part for step in steps for part in parts_of(step)]
    return max(getattr(part, "n_features_in_", 1) for part in parts)


def _rule_graph(rule: DecisionRule, X: Data) -> "ModelProto":
    """Return the graph of a rule alone, checked on its outputs X if there are any."""
    tuned = tuned_of(rule)
    trial = None if X is None else Trial.of_rule(tuned, *sampled_outputs(tuned, X))
    graph = Graph()
    members = add_output_inputs(graph, tuned, X)
    model = decide(rule, members, add_row_inputs(graph, tuned))
    if trial is not None and len(trial.outputs):
        check_graph(model, trial, [], graph.joined([each.values for each in members]))
    return model


def _checked_graph(steps: list[BaseEstimator], sample: Data) -> "ModelProto":
    """Return the graph of a model's steps, checked on the sample."""
    *transformers, last = steps
    inputs = Features.as_inputs(Graph(), sample)
    finish = _finish_untuned if is_own_model(last) else _finish_tuned
    return finish(last, add_transformers(transformers, inputs), inputs.feeds())


def _finish_tuned(
    last: BaseEstimator, features: Features, feeds: Feeds
) -> "ModelProto":
    """End the graph in a rule or in an estimator, and check it."""
    rule = getattr(last, "decision_", last)
    tuned = tuned_of(rule)
    layout = tuned.layout
    assert isinstance(layout, Layout)
    if last is rule:
        expected = dense(layout.read(features.sample, tuned.target))
        values = features.whole().tensor.astype(expected.dtype)
        values = in_class_order(values, layout, tuned)
        columns = add_row_inputs(features.graph, tuned)
        trial = Trial.of_rule(tuned, expected, feeds)
    else:
        # This comes first, as it raises where predict would refuse the sample.
        trial = Trial.of_estimator(last, features.sample, feeds)
        sign = source_of(last).refit.response.sign(tuned.target)
        values = sign * base_outputs(last, features)
        columns = _row_columns(last, features)
    outputs = checked_outputs(values, "the model's outputs", layout, tuned)
    model = decide(rule, [outputs], columns)
    check_graph(model, trial, features.stages, outputs.values)
    return model


def _finish_untuned(
    last: BaseEstimator, features: Features, feeds: Feeds
) -> "ModelProto":
    """End the graph in a model of probabilities, and check it."""
    labels = label_table(last.scale_)
    response = Response(Target(last.scale_, True), last.scale_, "predict_proba")
    fitted = FittedModel(last, response)
    proba = model_outputs(fitted, features)
    model = features.graph.finish(proba.argmax().look_up(labels))
    trial = Trial(
        feeds,
        fitted.outputs(features.sample),
        lambda outputs, rows: labels[outputs.argmax(axis=1)],
    )
    check_graph(model, trial, features.stages, proba)
    return model


def _row_columns(
    estimator: FrankWolfeMetricClassifier, features: Features
) -> RowInputs:
    """Return the columns of X that the fairness constraints and the cost name."""
    tuned = tuned_of(estimator.decision_)
    groups = [
        features.column(feature, tuned.groups.columns)
        for feature in tuned.groups.features
    ]
    if tuned.metric.amount is None:
        return RowInputs(groups, None)
    amounts = features.column(tuned.metric.amount, source_of(estimator).columns)
    return RowInputs(groups, amounts)
