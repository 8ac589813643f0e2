"""Users' labels, indicators and weights, checked and brought to one form."""

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, column_or_1d

from skordinal._data._frames import (
    Foreign,
    as_array,
    computed,
    indexable,
    is_a,
    is_lazy,
    is_mapping,
)
from skordinal._data._sparse import check_sparse
from skordinal._data._types import (
    Array,
    Csr,
    Data,
    Floats,
    Indices,
    Label,
    Mask,
    is_sparse,
)

_BINARIZE = "Turn lists of tags into a 0/1 matrix with MultiLabelBinarizer."


def as_values(data: Data, name: str) -> Array:
    """Return any container as a dense array, unless it is malformed or hides values."""
    if is_sparse(data):
        check_sparse(data, name)
        return data.toarray()
    check_unmasked(data, name)
    return as_array(data)


def check_unmasked(data: Data, name: str) -> None:
    """Refuse masked entries, whose hidden values NumPy's conversions would expose."""
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(
            f"{name} must have no missing values, got {np.ma.count_masked(data)} "
            "masked. Drop those rows, or fill them."
        )


def as_labels(y: Data, name: str = "y", *, mixed: bool = False) -> Array:
    """Return a 1-D array of labels, none of them missing.

    They are of one kind, which sorts, unless ``mixed`` allows others.
    """
    if y is None:
        raise ValueError(
            f"This estimator requires {name} to be passed, but the target {name} "
            "is None."
        )
    labels = as_values(y, name)
    if labels.ndim != 1 and labels.shape[1:] != (1,):
        raise ValueError(
            f"{name} should be a 1d array with one label per row, got shape "
            f"{labels.shape}."
        )
    labels = labels.reshape(-1)
    if len(labels) == 0:
        raise ValueError(f"{name} must have at least one row, got 0 sample(s).")
    if isinstance(y, list | tuple) and labels.dtype.kind == "U":
        # NumPy would turn a NaN or a number among strings into a string.
        objects = _check_objects(np.array(y, dtype=object).reshape(-1), name, mixed)
        return labels if all(isinstance(v, str) for v in set(objects)) else objects
    if labels.dtype.kind in "OT":
        return _check_objects(labels.astype(object, copy=False), name, mixed)
    if labels.dtype.kind in "fc":
        check_array(labels, ensure_2d=False, input_name=name)
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise ValueError(f"{name} must have no missing values, got NaT.")
    return labels


def as_training_labels(y: Data) -> Array:
    """Like `as_labels`, with scikit-learn's warning about a column vector."""
    labels = as_labels(y, mixed=True)
    if len(shape_of(y)) == 2:
        column_or_1d(labels[:, None], warn=True)
    return labels


def distinct_labels(labels: Array) -> tuple[list[Label], Indices]:
    """Return the labels that occur, in any order, and each row's place among them."""
    if labels.dtype != object:
        distinct, inverse = np.unique(labels, return_inverse=True)
        return distinct.tolist(), inverse
    values = labels.tolist()
    place = {label: i for i, label in enumerate(dict.fromkeys(values))}
    return list(place), np.fromiter(map(place.__getitem__, values), np.intp)


def shape_of(data: Foreign) -> tuple[int, ...]:
    """Return the shape of any array-like."""
    if is_a(data, "dask.dataframe", "DataFrame", "Series"):
        return len(data), *data.shape[1:]
    if is_lazy(data) or is_a(data, "dask.array", "Array"):
        data = indexable(computed(data))
    if is_a(data, "pyarrow", "Array", "ChunkedArray"):
        return (len(data),)
    return tuple(data.shape if hasattr(data, "shape") else np.asarray(data).shape)


def is_indicator(y: Data) -> bool:
    """Tell a multi-label target (several columns) from one label per row."""
    try:
        shape = shape_of(y)
    except ValueError as error:
        raise ValueError(f"y has rows of different lengths. {_BINARIZE}") from error
    return len(shape) == 2 and shape[1] > 1


def as_indicator(Y: Data, name: str = "y") -> Csr:
    """Return a matrix of 0 and 1 as a new canonical boolean CSR array."""
    if is_sparse(Y):
        check_sparse(Y, name)
        matrix = sp.csr_array(Y, copy=True)
        # SciPy trusts these flags, which an edit of the indices leaves stale.
        matrix.has_canonical_format = matrix.has_sorted_indices = False
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        ones = matrix.data == 1
        _check_zero_one(matrix.data, ones, name)
        return sp.csr_array((ones, matrix.indices, matrix.indptr), shape=matrix.shape)
    mask = as_mask(Y, name)
    n_rows, n_labels = mask.shape
    cells, dtype = np.flatnonzero(mask), np.int32 if mask.size < 2**31 else np.int64
    indptr = cells.searchsorted(np.arange(n_rows + 1) * n_labels).astype(dtype)
    parts = np.ones(len(cells), bool), cells.astype(dtype) % n_labels, indptr
    return sp.csr_array(parts, shape=mask.shape)


def as_mask(Y: Data, name: str = "y") -> Mask:
    """Return a matrix of 0 and 1 as a dense boolean array."""
    if is_sparse(Y):
        return as_indicator(Y, name).toarray()
    values = as_values(Y, name)
    if values.dtype == bool:
        return values
    if values.dtype.kind not in "iuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold only 0 and 1: {error}. {_BINARIZE}"
            ) from error
    ones = values == 1
    _check_zero_one(values, ones, name)
    return ones


def _check_zero_one(values: Array, ones: Mask, name: str) -> None:
    """Raise unless every value outside the mask ``ones`` is 0."""
    nonzero = values != 0
    if np.count_nonzero(nonzero) != np.count_nonzero(ones):
        raise ValueError(
            f"{name} must be a multi-label indicator that holds only 0 and 1, got "
            f"{values[nonzero & ~ones][0]}."
        )


def _check_objects(labels: Array, name: str, mixed: bool) -> Array:
    """Keep an array of strings or intervals, and give one of numbers their dtype."""
    values = labels.tolist()
    types = set(map(type, values))
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in types):
        raise ValueError(f"{name} has a collection in each row. {_BINARIZE}")
    if all(issubclass(kind, str) for kind in types):
        return labels
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in types):
        return as_labels(values, name)
    distinct = list(dict.fromkeys(values))
    missing = list(filter(is_missing, distinct))
    if not missing and (mixed or all(map(is_interval, distinct))):
        return labels
    other = (missing or [label for label in distinct if not isinstance(label, str)])[0]
    raise ValueError(
        f"Unknown label type: {name} must hold only strings or only numbers, with "
        f"none missing, got {other!r} among {sorted(map(str, distinct))[:10]}."
        + ("" if missing else " Other classes must be listed in classes=.")
    )


def is_interval(label: Label) -> bool:
    return is_a(label, "pandas", "Interval")


def is_missing(label: Label) -> bool:
    """Tell None, and NaN, NaT and pandas.NA, which do not equal themselves."""
    equal = label == label
    return label is None or not (isinstance(equal, bool | np.bool_) and equal)


def as_weights(sample_weight: Data, n_rows: int) -> Floats | None:
    """Return one finite, non-negative float64 weight per row, or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(as_values(sample_weight, "sample_weight"), dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have shape ({n_rows},), got {weights.shape}."
        )
    invalid = ~np.isfinite(weights) | (weights < 0)
    if invalid.any():
        raise ValueError(
            f"sample_weight must be finite and non-negative, got {weights[invalid][0]}."
        )
    if not weights.any():
        raise ValueError("sample_weight must have a non-zero weight, got all zeros.")
    return weights


def weights_or_ones(sample_weight: Data, n_rows: int) -> Floats:
    """Like `as_weights`, with 1 for each row in place of None."""
    weights = as_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights


def n_rows_of(X: Foreign) -> int:
    """Return the number of rows of any array-like, or of a dict of them."""
    if is_mapping(X):
        lengths = {key: n_rows_of(value) for key, value in X.items()}
        if len(set(lengths.values())) != 1:
            raise ValueError(
                f"X's values must have one number of rows, got the lengths {lengths}."
            )
        return max(lengths.values())
    is_sequence = hasattr(X, "__len__") and not isinstance(X, str | bytes | set)
    shape = (len(X),) if is_sequence and not hasattr(X, "shape") else shape_of(X)
    if not shape:
        raise TypeError(f"X must be a sequence of rows, got {type(X).__name__}.")
    return int(shape[0])


def check_same_length(n_rows: int, expected: int, names: str = "X and y") -> None:
    if n_rows != expected:
        raise ValueError(
            f"{names} have inconsistent numbers of samples: {n_rows} and {expected}."
        )
