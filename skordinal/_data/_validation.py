"""Users' labels, weights and parameters, checked and brought to one form."""

import math
from collections.abc import Collection
from contextlib import suppress
from numbers import Integral, Real
from typing import Literal, TypeAlias, TypeGuard

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array, check_scalar, column_or_1d

from skordinal._data._containers import (
    as_values,
    columns_of,
    dense,
    is_a,
    is_sparse,
    shape_of,
    to_host,
)
from skordinal._data._sparse import check_sparse
from skordinal._data._types import Array, Csr, Data, Floats, Indices, Label, Mask, T

_BINARIZE_ADVICE = "Turn lists of tags into a 0/1 matrix with MultiLabelBinarizer."
ONE_MODEL_A_COLUMN = (
    "For several columns of grades, wrap the whole model in "
    "sklearn.multioutput.MultiOutputClassifier, which fits a copy on each."
)


# How many labels a row gets. An int k means exactly k, and 0 means every label with a
# positive gain. A pair (fewest, most) means the labels with a positive gain, but no
# fewer and no more than that; None for most sets no upper limit.
Budget: TypeAlias = int | tuple[int, int | None]


def as_labels(y: Data, name: str = "y", *, mixed: bool = False) -> Array:
    """Return a 1-D array of labels, none of them missing.

    They must be all strings, all numbers or all intervals, so that they can be sorted.
    With ``mixed`` they may be of any types, as a declared order needs no sorting.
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
    if labels.dtype.kind in "fmM" and np.isnan(labels).any():
        raise _missing_error(name, labels[np.isnan(labels)][0])
    if labels.dtype.kind in "fc":
        check_array(labels, ensure_2d=False, input_name=name)
    return labels


def as_training_labels(y: Data) -> Array:
    """Return `as_labels` of y, with scikit-learn's warning about a column vector."""
    labels = as_labels(y, mixed=True)
    if len(shape_of(y)) == 2:
        column_or_1d(labels[:, None], warn=True)
    return labels


def distinct_labels(labels: Array) -> tuple[list[Label], Indices]:
    """Return the labels that occur, in any order, and each row's place among them."""
    if labels.dtype != object:
        # Labels are few, and a search among them is faster than return_inverse's sort.
        distinct = np.unique(labels)
        return distinct.tolist(), distinct.searchsorted(labels)
    values = labels.tolist()
    place = {label: i for i, label in enumerate(dict.fromkeys(values))}
    return list(place), np.fromiter(map(place.__getitem__, values), np.intp)


def ranked_combinations(
    columns: list[Array], orders: list[list[Label] | None]
) -> tuple[list[tuple[Label, ...]], Indices]:
    """Return the combinations of labels that occur, and each row's place among them.

    A column's order is its declared one, else the sorted one, else that of the rows.
    """
    places = np.zeros(len(columns[0]), dtype=np.intp)
    for column, order in zip(columns, orders, strict=True):
        distinct, codes = distinct_labels(column)
        if order is None or not set(distinct) <= set(order):
            order = distinct
            with suppress(TypeError):
                order = np.sort(np.fromiter(distinct, object)).tolist()
        rank = {label: i for i, label in enumerate(order)}
        ranks = np.array([rank[label] for label in distinct])[codes]
        # Numbering the combinations again at each column keeps the codes small.
        _, first_rows, places = np.unique(
            places * len(rank) + ranks, return_index=True, return_inverse=True
        )
    labels = [column[first_rows].tolist() for column in columns]
    return list(zip(*labels, strict=True)), places


def is_indicator(y: Data) -> bool:
    """Return whether y has several columns, and so is a multi-label target."""
    try:
        shape = shape_of(y)
    except ValueError as error:
        raise ValueError(
            f"y has rows of different lengths. {_BINARIZE_ADVICE}"
        ) from error
    return len(shape) == 2 and shape[1] > 1


def check_one_column(y: Data, *, or_tags: bool = False) -> None:
    """Refuse a y of several columns. With ``or_tags``, allow those of 0 and 1."""
    if not is_indicator(y):
        return
    problem = f"y should be a 1d array with one label per row, got shape {shape_of(y)}."
    if not or_tags:
        raise ValueError(f"{problem} {ONE_MODEL_A_COLUMN}")
    try:
        as_indicator(y)
    except ValueError as error:
        raise ValueError(
            f"{problem} {ONE_MODEL_A_COLUMN} If the columns are tags, {error}"
        ) from error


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
    cells = np.flatnonzero(mask)
    dtype = np.int32 if mask.size < 2**31 else np.int64
    indptr = cells.searchsorted(np.arange(n_rows + 1) * n_labels).astype(dtype)
    indices = cells.astype(dtype) % n_labels
    return sp.csr_array((np.ones(len(cells), bool), indices, indptr), shape=mask.shape)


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
                f"{name} must hold only 0 and 1: {error}. {_BINARIZE_ADVICE}"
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
    """Check labels of the object dtype, and convert them if all are numbers."""
    values = labels.tolist()
    types = set(map(type, values))
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in types):
        raise ValueError(f"{name} has a collection in each row. {_BINARIZE_ADVICE}")
    if all(issubclass(kind, str) for kind in types):
        return labels
    if all(issubclass(kind, int | float | np.number | np.bool_) for kind in types):
        return as_labels(values, name)
    distinct = list(dict.fromkeys(values))
    missing = list(filter(is_missing, distinct))
    if missing:
        raise _missing_error(name, missing[0])
    if mixed or all(map(is_interval, distinct)):
        return labels
    invalid = next(label for label in distinct if not isinstance(label, str))
    raise ValueError(
        f"Unknown label type: {name} must hold only strings or only numbers, got "
        f"{invalid!r} among {sorted(map(str, distinct))[:10]}. Other classes must be "
        "listed in classes=."
    )


def _missing_error(name: str, value: Label) -> ValueError:
    return ValueError(
        f"{name} must have a value in each row, with none missing, got {value}. Drop "
        "those rows, or give them a value of their own."
    )


def is_interval(label: Label) -> bool:
    """Return whether a label is a bin of ``pandas.cut``."""
    return is_a(label, "pandas", "Interval")


def is_missing(label: Label) -> bool:
    """Return whether a label is None, or unequal to itself as NaN, NaT and NA are."""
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
    """Return `as_weights`, or 1 for each row if there are no weights."""
    weights = as_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights


def as_groups(groups: Data, n_rows: int) -> Indices | None:
    """Number the groups of related rows in the order of their first rows."""
    if groups is None:
        return None
    codes = np.zeros(n_rows, dtype=np.intp)
    for part in columns_of(groups):
        labels = as_labels(part, "groups", mixed=True)
        check_same_length(n_rows, len(labels), "X and groups")
        keys = codes * n_rows + distinct_labels(labels)[1]
        _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first_rows))[codes]


def as_amounts(amounts: Data, n_rows: int, name: str = "amounts") -> Floats:
    """Return one finite, non-negative float64 amount per row."""
    values = dense(to_host(amounts, name))
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise ValueError(
            f"{name} must hold one number for each of the {n_rows} rows, got shape "
            f"{values.shape}."
        )
    values = values.reshape(-1)
    if values.dtype == object:
        values = np.array([np.nan if is_missing(v) else v for v in values], object)
    is_number = values.dtype.kind in "biuf" or (
        values.dtype == object and not any(isinstance(v, str | bytes) for v in values)
    )
    if not is_number:
        raise ValueError(f"{name} must hold numbers, got {values[:3].tolist()}.")
    values = values.astype(np.float64)
    invalid = np.flatnonzero(~np.isfinite(values) | (values < 0))
    if len(invalid):
        raise ValueError(
            f"{name} must be finite and not negative, with none missing, got "
            f"{values[invalid[0]]} in row {invalid[0]}."
        )
    return values


def check_same_length(n_rows: int, expected: int, names: str = "X and y") -> None:
    """Refuse inputs with different numbers of rows, in scikit-learn's words."""
    if n_rows != expected:
        raise ValueError(
            f"{names} have inconsistent numbers of samples: {n_rows} and {expected}."
        )


class ParameterTypeError(TypeError, ValueError):
    """A parameter has the wrong type. As in scikit-learn, either base catches it."""


def check_parameter(
    value: T,
    name: str,
    kind: type | tuple[type, ...] = Real,
    *,
    min_val: float | None = None,
    max_val: float | None = None,
    include_boundaries: Literal["left", "right", "both", "neither"] = "both",
    allow_inf: bool = False,
) -> T:
    """Return a scalar parameter, if it has this type and lies within these limits.

    This is scikit-learn's ``check_scalar``, except that it also refuses NaN, which
    passes every comparison there, and infinity unless ``allow_inf`` is set.
    """
    if isinstance(value, Real) and not isinstance(value, Integral):
        is_valid = not math.isnan(value) if allow_inf else math.isfinite(value)
        if not is_valid:
            expected = "a number" if allow_inf else "a finite number"
            raise ValueError(f"{name} must be {expected}, got {value!r}.")
    try:
        check_scalar(
            value,
            name,
            kind,
            min_val=min_val,
            max_val=max_val,
            include_boundaries=include_boundaries,
        )
    except TypeError as error:
        raise ParameterTypeError(str(error)) from None
    return value


def check_option(value: object, name: str, options: Collection[str]) -> None:
    """Refuse a parameter that is none of these texts."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{name} must be one of {list(options)}, got {value!r}.")


def check_switch(value: object, name: str) -> None:
    """Refuse a parameter that is neither a boolean nor "auto"."""
    if not is_auto(value) and not isinstance(value, bool | np.bool_):
        raise ParameterTypeError(
            f"{name} must be 'auto', True or False, got {value!r}."
        )


def is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


def check_budget(k: object, n_labels: int) -> Budget:
    """Return the budget as an int, or as a pair where no int means the same."""
    if _is_integer(k):
        if not 0 <= k <= n_labels:
            raise ValueError(
                f"k must be between 0 and the number of labels ({n_labels}), got {k}."
            )
        return int(k)
    fewest = most = None
    if isinstance(k, tuple | list) and len(k) == 2:
        fewest, most = k
    if not _is_integer(fewest) or not (most is None or _is_integer(most)):
        raise ValueError(
            f"k must be an integer, got {k!r}. A range is a pair of integers (fewest, "
            "most), where most may be None."
        )
    limit = n_labels if most is None else most
    if not (0 <= fewest <= limit and 1 <= limit <= n_labels):
        raise ValueError(
            "k=(fewest, most) must have 0 <= fewest <= most, with most between 1 and "
            f"the number of labels ({n_labels}), got {k!r}."
        )
    if most is None:
        return 0 if fewest == 0 else (int(fewest), None)
    if fewest == most:
        return int(most)
    return int(fewest), int(most)


def budget_range(k: Budget, n_labels: int) -> tuple[int, int]:
    """Return the fewest and the most labels that a row can get."""
    fewest, most = k if isinstance(k, tuple) else (k, k)
    return fewest, most or n_labels


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)
