"""scikit-learn's steps, converted one at a time by skl2onnx and tried on the sample.

Many converters work in one precision only, and some give other numbers than their
model does. So each is run before it is trusted.
"""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import StandardScaler

from skordinal._data import Array, import_extra
from skordinal.export._features import Block, Features, values_of
from skordinal.export._graph import OPSETS, Graph, Tensor

if TYPE_CHECKING:
    from onnx import ModelProto

# A function that brings what a converter returns to the expected columns.
Reader: TypeAlias = Callable[[Tensor], Tensor]
# skl2onnx's options, for a class or for the id of one estimator.
ConverterOptions: TypeAlias = dict[type, dict[str, str]] | dict[int, dict[str, bool]]
# A dtype for each block of features.
Dtypes: TypeAlias = tuple[np.dtype[np.generic], ...]

# A row is wrong if it misses by this share of its largest value. That is far above the
# rounding of float32, and far below the error of a wrong formula.
_TOLERANCE = 1e-3
# A few rows may be wrong, as rounding can take them across a tree's split.
_MAX_WRONG_SHARE = 0.05
# The dtypes to try, in order: one for the columns of floats, and one for those of
# integers or booleans. None keeps the sample's.
_PRECISIONS = (
    (None, None),
    (np.float64, np.float64),
    (np.float32, None),
    (np.float32, np.float32),
)


def add_transformers(steps: Sequence[BaseEstimator], features: Features) -> Features:
    """Add fitted transformers to the graph, and return the features that they give."""
    # The scaler's own operator multiplies by the reciprocal, which rounds differently.
    options = {StandardScaler: {"div": "div"}}
    for step in steps:
        sample = step.transform(features.sample)
        matrix = add_step(step, features, values_of(sample), options, [_unchanged])
        features = Features.of_matrix(matrix, sample)
    return features


def add_step(
    step: BaseEstimator,
    features: Features,
    expected: Array,
    options: ConverterOptions,
    readers: Sequence[Reader],
) -> Tensor:
    """Add a fitted step to the graph, and return its result.

    Each precision is tried with each reader. The first conversion that gives the
    ``expected`` matrix on the sample is kept.
    """
    takes_columns = isinstance(step, ColumnTransformer)
    blocks = features.blocks if takes_columns else [features.whole()]
    for package in "skl2onnx", "onnxruntime":
        import_extra(package, "to_onnx")
    failures = []
    for dtypes in _dtypes_to_try(blocks):
        for read in readers:
            try:
                model = _convert(step, blocks, dtypes, options, read, expected)
                _check_agreement(_run(model, blocks), expected)
            except Exception as error:  # The converters' errors share no base.
                failures.append(error)
            else:
                return features.graph.inline(model, [block.tensor for block in blocks])
    raise ValueError(
        f"to_onnx cannot express {type(step).__name__}, as skl2onnx does not convert "
        f"it faithfully ({_summarize(failures[0])}). You can still export the rule "
        "alone, from decision_ or the pipeline's last step, and feed it the model's "
        "outputs."
    ) from failures[0]


def _unchanged(tensor: Tensor) -> Tensor:
    return tensor


def _dtypes_to_try(blocks: list[Block]) -> list[Dtypes]:
    """Return the blocks' dtypes in each precision, without repeats. Text stays text."""
    candidates = []
    for for_floats, for_integers in _PRECISIONS:
        dtypes = []
        for block in blocks:
            dtype = block.values.dtype
            wanted = for_floats if dtype.kind == "f" else for_integers
            if wanted is not None and dtype.kind != "O":
                dtype = np.dtype(wanted)
            dtypes.append(dtype)
        candidates.append(tuple(dtypes))
    return list(dict.fromkeys(candidates))


def _convert(
    step: BaseEstimator,
    blocks: list[Block],
    dtypes: Dtypes,
    options: ConverterOptions,
    read: Reader,
    expected: Array,
) -> "ModelProto":
    """Return a model of one step, which first casts the blocks to ``dtypes``."""
    data_types = import_extra("skl2onnx.common.data_types", "to_onnx")
    tensor_types = {
        "float32": data_types.FloatTensorType,
        "float64": data_types.DoubleTensorType,
        "int64": data_types.Int64TensorType,
        "bool": data_types.BooleanTensorType,
        "object": data_types.StringTensorType,
    }
    graph = Graph()
    inputs = []
    initial_types = []
    for i, (block, dtype) in enumerate(zip(blocks, dtypes, strict=True)):
        row_shape = block.values.shape[1:]
        given = graph.input(f"input{i}", block.values.dtype, *row_shape)
        inputs.append(given.astype(dtype))
        initial_types.append((block.name, tensor_types[dtype.name]([None, *row_shape])))
    # This conversion may be discarded, so its warnings would only mislead.
    with warnings.catch_warnings(action="ignore"):
        model = import_extra("skl2onnx", "to_onnx").convert_sklearn(
            step, initial_types=initial_types, target_opset=OPSETS, options=options
        )
    result = read(graph.inline(model, inputs))
    if (result.dtype == object) != (expected.dtype == object):
        raise ValueError("It mixes text with numbers.")
    return graph.finish(result.astype(expected.dtype), *expected.shape[1:])


def _run(model: "ModelProto", blocks: list[Block]) -> Array:
    """Return what a model from `_convert` gives for the sample."""
    runtime = import_extra("onnxruntime", "to_onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Fatal errors only: the others are raised.
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    feeds = {f"input{i}": block.values for i, block in enumerate(blocks)}
    return np.asarray(session.run(None, feeds)[0])


def _check_agreement(found: Array, expected: Array) -> None:
    if found.shape != expected.shape:
        raise ValueError(f"It gives shape {found.shape} in place of {expected.shape}.")
    if expected.dtype.kind == "f":
        row_sizes = np.abs(np.nan_to_num(expected)).max(axis=1, keepdims=True)
        # A row that is all near 0 is judged on the scale of a typical row.
        allowed = _TOLERANCE * np.maximum(row_sizes, np.median(row_sizes))
        agree = np.isclose(found, expected, rtol=0, atol=allowed, equal_nan=True)
    else:
        agree = found == expected
    n_wrong = int((~agree.all(axis=1)).sum())
    if n_wrong > _MAX_WRONG_SHARE * len(expected):
        raise ValueError(
            f"It gives other values on {n_wrong} of {len(found)} rows of X."
        )


def _summarize(error: Exception) -> str:
    """Return an error's type and its first sentence. The converters' run to pages."""
    one_line = " ".join(str(error).split())
    sentence = one_line.partition(". ")[0].rstrip(".")
    return f"{type(error).__name__}: {sentence[:300]}"
