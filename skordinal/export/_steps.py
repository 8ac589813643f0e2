"""scikit-learn's steps, converted one at a time by skl2onnx and tried on the sample.

Many converters work in one precision only, and some give other numbers than their
model does. So each is run before it is trusted.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from sklearn.base import BaseEstimator
from sklearn.tree import BaseDecisionTree

from skordinal._adapters._boosters import Histogram, LightGBM
from skordinal._data._containers import shape_of
from skordinal._data._messages import import_extra
from skordinal._data._types import Array, Label
from skordinal.export._features import Block, Features, too_large_for_float32
from skordinal.export._graph import OPSETS, Graph, Tensor, run
from skordinal.export._rounding import Disagreement, Reference
from skordinal.export._sample import unseen_values

if TYPE_CHECKING:
    from onnx import ModelProto

# A function that brings what a converter returns to the expected columns.
Reader: TypeAlias = Callable[[Tensor], Tensor]
# skl2onnx's options, by the id of the estimator that they are for.
ConverterOptions: TypeAlias = dict[int, dict[str, str | bool]]
# A dtype for each block of features.
Dtypes: TypeAlias = tuple[np.dtype[np.generic], ...]

# A value is wrong if it misses by this share of its size. That is far above the
# rounding of float32, and far below the error of a wrong formula.
_TOLERANCE = 1e-3
# The dtypes to try, in order, by the kind of a column: floats, integers or booleans. A
# kind that is left out keeps the sample's.
_PRECISIONS: list[dict[str, DTypeLike]] = [
    {},
    dict.fromkeys("fib", np.float64),
    {"f": np.float32},
    dict.fromkeys("fib", np.float32),
]
# Trees compare in float32, and so do their converted splits. In float64 skl2onnx also
# searches without end for the split that asks whether a value is missing.
_TREE_PRECISIONS: list[dict[str, DTypeLike]] = [
    dict.fromkeys("fib", np.float32),
    {"f": np.float32},
]


def add_step(
    step: BaseEstimator,
    features: Features,
    reference: Reference,
    options: Sequence[ConverterOptions],
    readers: Sequence[Reader],
) -> Tensor:
    """Add a fitted step to the graph, and return its result.

    Each precision is tried with each of the options and each reader. The first
    conversion that agrees with ``reference`` on the sample is kept.
    """
    for package in "skl2onnx", "onnxruntime":
        import_extra(package, "to_onnx")
    name = type(step).__name__
    parts = parts_of(step)
    check_no_categories(parts)
    # Other trees round their input to float32 in Python too.
    splits_finely = any(Histogram().handles(p) or LightGBM().handles(p) for p in parts)
    has_coarse_splits = splits_finely and bool(too_large_for_float32(features.sample))
    trials = [(features, reference, "checked"), *_unseen_trials(features, reference)]
    failures = []
    ways = product(_inputs_to_try(features, parts), options, readers)
    for (blocks, dtypes), own_options, read in ways:
        try:
            model = _convert(
                step, blocks, dtypes, own_options, read, reference.expected
            )
            for rows, expected, which in trials:
                inputs = [rows.whole()] if len(blocks) == 1 else rows.blocks
                _check_agreement(model, inputs, expected, which)
        except Exception as error:  # The converters' errors share no base.
            failures.append(error)
        else:
            for block in blocks:
                _refuse_unchecked_nan(block, name)
            result = features.graph.inline(model, [block.tensor for block in blocks])
            return features.record(name, result, reference, has_coarse_splits)
    # A conversion that ran says more about the step than one that did not.
    failure = next((f for f in failures if isinstance(f, Disagreement)), failures[0])
    is_wrong = isinstance(failure, Disagreement)
    problem = "converts it wrongly" if is_wrong else "fails on it"
    message = (
        f"to_onnx cannot express {name}, as skl2onnx {problem} ({summarize(failure)}). "
        "Another library's model, such as LightGBM's, first needs its converter from "
        "onnxmltools, given to skl2onnx.update_registered_converter. "
        "You can still export the rule alone, from decision_ or the pipeline's last "
        "step, and feed it the model's outputs. Under constraints the folds' models "
        "give those together, so tune the rule around a FrozenEstimator instead."
    )
    if is_wrong:
        raise Disagreement(message, has_coarse_splits) from failure
    raise ValueError(message) from failure


def parts_of(step: BaseEstimator) -> list[BaseEstimator]:
    """Return a step and the estimators in its public attributes, each of them once."""
    seen: dict[int, object] = {}

    def visit(value: object) -> None:
        if isinstance(value, np.ndarray) and value.dtype == object:
            value = value.ravel().tolist()
        if isinstance(value, list | tuple):
            for item in value:
                visit(item)
        # CalibratedClassifierCV keeps its models in holders that only predict.
        elif id(value) not in seen and (
            isinstance(value, BaseEstimator) or hasattr(type(value), "predict_proba")
        ):
            seen[id(value)] = value
            visit([held for key, held in vars(value).items() if key[0] != "_"])

    visit(step)
    return [part for part in seen.values() if isinstance(part, BaseEstimator)]


def summarize(error: Exception) -> str:
    """Return an error's first sentence. The converters' run to pages."""
    one_line = " ".join(str(error).split())
    sentence = one_line.partition(". ")[0].rstrip(".")[:300]
    if isinstance(error, Disagreement):
        return sentence
    return f"{type(error).__name__}: {sentence}"


def _inputs_to_try(
    features: Features, parts: list[BaseEstimator]
) -> Iterator[tuple[list[Block], Dtypes]]:
    """Yield one matrix and then its columns, in each precision. Text stays text."""
    layouts = [[features.whole()]] if features.can_join else []
    if len(features.blocks) > 1:
        layouts.append(features.blocks)
    has_trees = any(
        isinstance(p, BaseDecisionTree) or Histogram().handles(p) for p in parts
    )
    precisions = _TREE_PRECISIONS if has_trees else _PRECISIONS
    for blocks in layouts:
        candidates = [
            tuple(
                np.dtype(by_kind.get(b.values.dtype.kind, b.values.dtype))
                for b in blocks
            )
            for by_kind in precisions
        ]
        for dtypes in dict.fromkeys(candidates):
            yield blocks, dtypes


def _convert(
    step: BaseEstimator,
    blocks: list[Block],
    dtypes: Dtypes,
    options: ConverterOptions,
    read: Reader,
    expected: Array,
) -> "ModelProto":
    """Return a model of one step, which first casts the blocks to their dtypes."""
    data_types = import_extra("skl2onnx.common.data_types", "to_onnx")
    tensor_types = {
        "float32": data_types.FloatTensorType,
        "float64": data_types.DoubleTensorType,
        "int64": data_types.Int64TensorType,
        "bool": data_types.BooleanTensorType,
        "object": data_types.StringTensorType,
    }
    graph = Graph()
    inputs: list[Tensor] = []
    initial_types = []
    for block, dtype in zip(blocks, dtypes, strict=True):
        row_shape = block.values.shape[1:]
        given = graph.input(f"input{len(inputs)}", block.values.dtype, *row_shape)
        inputs.append(given.astype(dtype))
        initial_types.append((block.name, tensor_types[dtype.name]([None, *row_shape])))

    # This conversion may be discarded, so its warnings would only mislead.
    with warnings.catch_warnings(action="ignore"):
        model = import_extra("skl2onnx", "to_onnx").convert_sklearn(
            step, initial_types=initial_types, target_opset=OPSETS, options=options
        )
    route_missing_values(model, parts_of(step))
    result = read(graph.inline(model, inputs))
    if (result.dtype == object) != (expected.dtype == object):
        raise ValueError("It mixes text with numbers.")
    return graph.finish(result.astype(expected.dtype), *expected.shape[1:])


def _unseen_trials(
    features: Features, reference: Reference
) -> list[tuple[Features, Reference, str]]:
    """Return a transformer's inputs and results on values that only serving brings.

    Those are new texts, and numbers between and beyond the sample's. There are none for
    a model, or for a step that refuses them.
    """
    if reference.kind != "features":
        return []
    blocks = [replace(b, values=unseen_values(b.values)) for b in features.blocks]
    sample = np.hstack([block.values for block in blocks])
    if len(shape_of(features.sample)) == 1:
        sample = sample.ravel()
    try:
        # It would warn that the rows lack the names of the columns.
        with warnings.catch_warnings(action="ignore"):
            expected = reference.function(sample)
    except Exception:  # The steps' errors share no base.
        return []
    new = replace(features, sample=sample, blocks=blocks)
    return [
        (new, replace(reference, sample=sample, expected=expected), "with new values")
    ]


def _check_agreement(
    model: "ModelProto", blocks: list[Block], reference: Reference, which: str
) -> None:
    (found,) = run(model, {f"input{i}": b.values for i, b in enumerate(blocks)})
    shape = reference.expected.shape
    if found.shape != shape:
        raise ValueError(f"It gives shape {found.shape} in place of {shape}.")
    rows = np.flatnonzero(reference.differs(found, _TOLERANCE)).tolist()
    if not all(reference.is_rounding(row, found[row], _TOLERANCE) for row in rows):
        raise Disagreement(
            f"it gives other values on {len(rows)} of the {len(found)} rows {which}"
        )


def _refuse_unchecked_nan(block: Block, name: str) -> None:
    """Make a run fail on a NaN in any column where the sample had none.

    There the step either refuses NaN, or its conversion is not known to agree.
    """
    if block.values.dtype.kind != "f":
        return
    is_unchecked = ~np.isnan(block.values).any(axis=0)
    if is_unchecked.any():
        is_refused = block.tensor.is_nan() & is_unchecked
        block.tensor.graph.require(
            is_refused.apply("Not"), f"the features of {name} must hold no NaN"
        )


def check_no_categories(parts: list[BaseEstimator]) -> None:
    """Refuse a booster with categorical columns, which skl2onnx takes for numbers."""
    for part in parts:
        is_categorical = getattr(part, "is_categorical_", None)
        if Histogram().handles(part) and is_categorical is not None:
            names = getattr(part, "feature_names_in_", np.arange(len(is_categorical)))
            raise categories_error(part, names[is_categorical].tolist())


def categories_error(model: BaseEstimator, columns: list[Label]) -> ValueError:
    return ValueError(
        f"to_onnx cannot express {type(model).__name__}, as skl2onnx does not convert "
        f"its splits on the categories of {columns[:20]}. Put a ColumnTransformer in "
        "front of the model, with a OneHotEncoder(sparse_output=False) or an "
        "OrdinalEncoder for those columns."
    )


def route_missing_values(model: "ModelProto", parts: list[BaseEstimator]) -> None:
    """Send NaN down the branch that each tree chose. skl2onnx sends it to the right.

    The model is changed in place, and only if its nodes are those of the parts' trees,
    in their order.
    """
    trees = [
        part.tree_
        for part in parts
        if isinstance(part, BaseDecisionTree) and hasattr(part, "tree_")
    ]
    ensembles = [
        {attribute.name: attribute for attribute in node.attribute}
        for node in model.graph.node
        if node.op_type in ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
    ]
    if not trees or not ensembles:
        return
    # A leaf has a negative feature in scikit-learn, and feature 0 in ONNX.
    features = np.concatenate([tree.feature for tree in trees])
    converted = [ensemble["nodes_featureids"].ints for ensemble in ensembles]
    if not np.array_equal(features.clip(0), np.concatenate(converted)):
        return
    goes_left = np.concatenate([tree.missing_go_to_left for tree in trees])
    goes_left[features < 0] = 0
    ends = np.cumsum([len(nodes) for nodes in converted])
    for ensemble, own in zip(ensembles, np.split(goes_left, ends[:-1]), strict=True):
        ensemble["nodes_missing_value_tracks_true"].ints[:] = own.tolist()
