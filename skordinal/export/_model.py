"""A whole model as one graph."""

import math
from numbers import Integral
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from skordinal._data import (
    Data,
    column_names,
    fitted_steps,
    indexable,
    is_mapping,
    n_rows_of,
    take,
)
from skordinal.decision import DecisionRule, Layout, Tuned, tuned_of
from skordinal.export._base import base_outputs
from skordinal.export._decisions import check_expressible, decide
from skordinal.export._features import Features
from skordinal.export._graph import Graph, Tensor
from skordinal.export._inputs import (
    add_group_inputs,
    add_output_inputs,
    checked_outputs,
    in_class_order,
)
from skordinal.export._steps import add_transformers
from skordinal.meta import FrankWolfeMetricClassifier

if TYPE_CHECKING:
    from onnx import ModelProto

# Each converted step is checked on up to this many rows. More would catch rarer
# disagreements, and make the export slower.
_MAX_SAMPLE_ROWS = 200


def to_onnx(model: BaseEstimator, X: Data = None) -> "ModelProto":
    """Turn a fitted rule, or a model that ends in one, into an ONNX graph.

    The graph's one output, ``decision``, is what ``predict`` returns. A rule's input is
    ``outputs``, with the columns that its X had in ``fit``; a blend has
    ``outputs_<name>`` for each model. An estimator's or a pipeline's input is ``X``, or
    one column for each of a DataFrame's. A mixture also takes ``draws``, a fair rule
    ``group``, and an estimator that draws a fold's model ``model_draws``.

    It needs the extra ``onnx``. What the graph cannot express raises a ValueError that
    names it.

    Parameters
    ----------
    model : estimator
        A fitted :class:`~skordinal.DecisionRule` or
        :class:`~skordinal.FrankWolfeMetricClassifier`, or a pipeline or a search that
        ends in one. skl2onnx converts the base model and the other steps.
    X : array-like or DataFrame, default=None
        Rows that ``predict`` would take. They give the inputs' types, and each
        converted step is checked on up to 200 of them. A rule alone needs none, and
        then takes float32.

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
    *transformers, last = fitted_steps(model)
    if not isinstance(last, DecisionRule | FrankWolfeMetricClassifier):
        raise ValueError(
            f"to_onnx cannot express {type(last).__name__}. The model must be, or end "
            "in, a DecisionRule or a FrankWolfeMetricClassifier."
        )
    rule = last if isinstance(last, DecisionRule) else last.decision_
    tuned = tuned_of(rule)
    document = rule.to_dict()
    graph = Graph()
    check_expressible(tuned, document)
    if last is rule and not transformers:
        members = add_output_inputs(graph, tuned, X)
        return decide(tuned, document, members, add_group_inputs(graph, tuned))

    layout = tuned.layout
    if not isinstance(layout, Layout):
        raise ValueError(
            "to_onnx cannot express a step that gives a dict of outputs. Export the "
            "rule alone."
        )
    features = add_transformers(
        transformers, Features.as_inputs(graph, _sample_rows(model, X))
    )
    if isinstance(last, DecisionRule):
        dtype = layout.read(features.sample, tuned.target).dtype
        values = in_class_order(features.whole().tensor.astype(dtype), layout, tuned)
        groups = add_group_inputs(graph, tuned)
    else:
        values = base_outputs(last, features)
        groups = _group_columns(tuned, features)
    outputs = checked_outputs(values, "the model's outputs", layout, tuned)
    return decide(tuned, document, [outputs], groups)


def _sample_rows(model: BaseEstimator, X: Data) -> Data:
    """Return evenly spaced rows of X, on which to check the converted steps."""
    if X is None or is_mapping(X) or n_rows_of(X) == 0:
        raise ValueError(
            f"to_onnx needs X for a {type(model).__name__}: some rows of features, as "
            "an array or a DataFrame."
        )
    n_rows = n_rows_of(X)
    step = math.ceil(n_rows / _MAX_SAMPLE_ROWS)
    return take(indexable(X), np.arange(0, n_rows, step))


def _group_columns(tuned: Tuned, features: Features) -> list[Tensor]:
    """Return the columns of X that the fairness constraints name."""
    groups = tuned.groups
    # This raises if the sample lacks such a column, or has an unknown group.
    groups.assign(features.sample, "X")
    has_names = bool(groups.columns and column_names(features.sample))
    columns = []
    for feature in groups.features:
        if has_names and isinstance(feature, Integral):
            # The position is that in fit, and this frame may have another order.
            feature = groups.columns[int(feature)]
        columns.append(features.column(feature))
    return columns
