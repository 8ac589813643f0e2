"""Checks on the values and the structure of probabilities."""

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from skordinal._data._containers import float_dtype, is_sparse
from skordinal._data._types import Array, Csr, Matrix
from skordinal._kernels._count import has_duplicates
from skordinal._kernels._jit import read_only

# How far past 0 or 1 a probability may lie: room for half precision, whose steps at 1
# are up to 0.008, and for sums of rounded decimals.
SLACK = 1e-2
# The rounding error of a float32 softmax or sum. Values within it of 0 to 1 do no harm,
# and are left as they are, which saves a copy.
_ROUNDING_ERROR = 1e-6
# The bits of 1.0 as an unsigned integer, by the size of the float.
_BITS_OF_ONE: dict[int, np.unsignedinteger] = {
    4: np.float32(1).view(np.uint32),
    8: np.float64(1).view(np.uint64),
}


def as_floats(values: Array, dtype: DTypeLike, name: str) -> Array:
    """Return a read-only C array: a view, unless the layout or dtype differs."""
    try:
        if values.dtype.kind == "c":
            raise TypeError(f"got dtype {values.dtype}")
        return read_only(np.ascontiguousarray(values, dtype=dtype))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error


def kernel_indices(indices: Array) -> Array:
    """Return a sparse matrix's indices in one of the dtypes that SciPy gives them."""
    dtype = np.int32 if indices.dtype == np.int32 else np.int64
    return read_only(np.ascontiguousarray(indices, dtype))


def without_repeats(matrix: Csr) -> Csr:
    """Return a well-formed CSR matrix, or a copy that sums a column stored twice."""
    indptr = matrix.indptr.astype(np.int64)
    stored_in = np.full(matrix.shape[1], -1, np.int32)
    if has_duplicates(indptr, kernel_indices(matrix.indices), stored_in):
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


def check_probabilities(values: Array, name: str, cure: str = "") -> None:
    """Raise unless every value of a float32 or float64 array is a probability."""
    if not _within(values, SLACK):
        invalid = values[~((values >= -SLACK) & (values <= 1 + SLACK))][0]
        raise ValueError(
            f"{name} must hold probabilities between 0 and 1, got "
            f"{'NaN' if np.isnan(invalid) else invalid}.{cure}"
        )


def as_probabilities(matrix: Matrix, name: str, cure: str = "") -> Matrix:
    """Check an ndarray or CSR matrix, and return it as floats from 0 to 1.

    The result is a C array, or CSR in which no row stores a column twice. ``cure`` is
    added to the error for a value that is no probability.
    """
    if not is_sparse(matrix):
        return _check_and_clip(as_floats(matrix, float_dtype(matrix), name), name, cure)
    if matrix.dtype.kind == "c":
        raise ValueError(f"{name} must hold real numbers: got dtype {matrix.dtype}")
    csr = without_repeats(sp.csr_array(matrix, dtype=float_dtype(matrix)))
    csr.data = _check_and_clip(csr.data, name, cure)
    return csr


def _within(values: Array, slack: float) -> bool:
    """Return whether no value is NaN, or more than ``slack`` below 0 or above 1."""
    # Read as unsigned integers, floats from 0 to 1 come before all others, negative
    # ones and NaN included. So one pass settles the usual case.
    one = _BITS_OF_ONE[values.itemsize]
    if values.view(one.dtype).max(initial=0) <= one:
        return True
    as_float = values.dtype.type
    return bool(
        values.min() >= as_float(-slack) and values.max() <= as_float(1 + slack)
    )


def _check_and_clip(values: Array, name: str, cure: str) -> Array:
    """Check the values, and clip those that coarse rounding put below 0 or above 1."""
    if _within(values, _ROUNDING_ERROR):
        return values
    check_probabilities(values, name, cure)
    is_outside = (values < -_ROUNDING_ERROR) | (values > 1 + _ROUNDING_ERROR)
    return read_only(np.where(is_outside, values.clip(0, 1), values))
