"""scikit-learn's steps, converted one at a time by skl2onnx and tried on the sample.

Many converters work in one precision only, and some give other numbers than their
model does. So each is run before it is trusted.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skordinal._data import Array, import_extra
from skordinal.export._features import Block, Features, values_of
from skordinal.export._graph import OPSETS, Graph, Tensor

if TYPE_CHECKING:
    from onnx import ModelProto

# Brings what a converter returns to the expected columns.
Reader = Callable[[Tensor], Tensor]

# A row is off if it misses by this share of its largest value...
_TOLERANCE = 1e-3
# ...and a few may be, as rounding can take them across a tree's split.
_MOST_OFF = 0.05
# The dtypes to try for (floats, integers and booleans). None keeps the sample's.
_PRECISIONS = (
    (None, None),
    (np.float64, np.float64),
    (np.float32, None),
    (np.float32, np.float32),
)


def steps_of(model: BaseEstimator) -> list[BaseEstimator]:
    """List what a prediction passes through, inside pipelines and searches."""
    if isinstance(model, FrozenEstimator):
        return steps_of(model.estimator)
    if isinstance(model, Pipeline):
        steps = (step for _, step in model.steps if step not in (None, "passthrough"))
        # A sampler acts only in fit.
        kept = (step for step in steps if not hasattr(step, "fit_resample"))
        return [inner for step in kept for inner in steps_of(step)]
    if hasattr(model, "best_estimator_"):
        return steps_of(model.best_estimator_)
    return [model]


def transformed(steps: Sequence[BaseEstimator], features: Features) -> Features:
    for step in steps:
        sample = step.transform(features.sample)
        # Its own operator multiplies by the reciprocal, which rounds differently.
        options = {StandardScaler: {"div": "div"}}
        matrix = converted(step, features, values_of(sample), options, [lambda t: t])
        features = Features.of_matrix(matrix, sample)
    return features


def converted(
    step: BaseEstimator,
    features: Features,
    expected: Array,
    options: dict[type, dict[str, str]] | dict[int, dict[str, bool]],
    readers: Sequence[Reader],
) -> Tensor:
    """Add the first form of a step that gives the ``expected`` matrix."""
    by_column = isinstance(step, ColumnTransformer)
    blocks = features.blocks if by_column else [features.whole()]
    graph = blocks[0].tensor.graph
    for package in "skl2onnx", "onnxruntime":
        import_extra(package, "to_onnx")
    failures = []
    for dtypes in _dtypes(blocks):
        for read in readers:
            try:
                model = _model(step, blocks, dtypes, options, read, expected)
                feeds = {f"input{i}": block.values for i, block in enumerate(blocks)}
                _compare(_run(model, feeds), expected)
            except Exception as error:  # The converters' errors share no base.
                failures.append(error)
            else:
                return graph.inline(model, [block.tensor for block in blocks])
    sentence = " ".join(str(failures[0]).split()).partition(". ")[0].rstrip(".")
    reason = f"{type(failures[0]).__name__}: {sentence[:300]}"
    raise ValueError(
        f"to_onnx cannot express {type(step).__name__}, as skl2onnx does not convert "
        f"it faithfully ({reason}). You can still export the rule alone, from "
        "decision_ or the pipeline's last step, and feed it the model's outputs."
    ) from failures[0]


def _run(model: "ModelProto", feeds: dict[str, Array]) -> Array:
    runtime = import_extra("onnxruntime", "to_onnx")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    return np.asarray(session.run(None, feeds)[0])


def _dtypes(blocks: list[Block]) -> Iterator[tuple[np.dtype[np.generic], ...]]:
    own = [block.values.dtype for block in blocks]
    yield from dict.fromkeys(
        tuple(
            d if d.kind == "O" else np.dtype((floats if d.kind == "f" else others) or d)
            for d in own
        )
        for floats, others in _PRECISIONS
    )


def _model(
    step: BaseEstimator,
    blocks: list[Block],
    dtypes: Sequence[np.dtype[np.generic]],
    options: object,
    read: Reader,
    expected: Array,
) -> "ModelProto":
    types = import_extra("skl2onnx.common.data_types", "to_onnx")
    kinds = {
        "float32": types.FloatTensorType,
        "float64": types.DoubleTensorType,
        "int64": types.Int64TensorType,
        "bool": types.BooleanTensorType,
        "object": types.StringTensorType,
    }
    graph, inputs, declared = Graph(), [], []
    for i, (block, dtype) in enumerate(zip(blocks, dtypes, strict=True)):
        shape = block.values.shape[1:]
        inputs.append(
            graph.input(f"input{i}", block.values.dtype, *shape).astype(dtype)
        )
        declared.append((block.name, kinds[dtype.name]([None, *shape])))
    # A form that fails is no concern of the user's.
    with warnings.catch_warnings(action="ignore"):
        model = import_extra("skl2onnx", "to_onnx").convert_sklearn(
            step, initial_types=declared, target_opset=OPSETS, options=options
        )
    result = read(graph.inline(model, inputs))
    if (result.dtype == object) != (expected.dtype == object):
        raise ValueError("It mixes text with numbers.")
    return graph.finish(result.astype(expected.dtype), *expected.shape[1:])


def _compare(found: Array, expected: Array) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"It gives shape {found.shape} in place of {expected.shape}.")
    if expected.dtype.kind == "f":
        sizes = np.abs(np.nan_to_num(expected)).max(axis=1, keepdims=True)
        slack = _TOLERANCE * np.maximum(sizes, np.median(sizes))
        agree = np.isclose(found, expected, rtol=0, atol=slack, equal_nan=True)
    else:
        agree = found == expected
    n_off = int((~agree.all(axis=1)).sum())
    if n_off > _MOST_OFF * len(expected):
        raise ValueError(f"It gives other values on {n_off} of {len(found)} rows of X.")
