"""The check of a sparse matrix's structure.

SciPy's compiled routines trust the index arrays as our kernels do, and its own
``check_format`` changes the matrix and covers only some formats.
"""

from collections.abc import Callable
from itertools import chain

import numpy as np
import scipy.sparse as sp

from skordinal._data._types import Array, Foreign


class _MalformedError(Exception):
    """A fault in a matrix. `check_sparse` adds the matrix's name to the message."""


def check_sparse(matrix: Foreign, name: str) -> None:
    """Refuse a malformed SciPy matrix of any format. Other data passes."""
    if not sp.issparse(matrix):
        return
    try:
        _CHECKS[matrix.format](matrix)
    except _MalformedError as error:
        raise ValueError(
            f"{name} is a malformed {matrix.format.upper()} matrix of shape "
            f"{matrix.shape}: {error}."
        ) from None


def _require(condition: object, message: str) -> None:
    if not condition:
        raise _MalformedError(message)


def _require_integers(values: Array, part: str) -> None:
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    _require(
        is_vector and (values.dtype.kind in "iu" or not values.size),
        f"its {part} must be a 1-D array of integers",
    )


def _require_below(indices: Array, size: int, part: str) -> None:
    """Require integers from 0 to ``size - 1``."""
    _require_integers(indices, part)
    if not indices.size:
        return
    # As unsigned numbers the negative ones are the largest, which saves a pass.
    unsigned = indices.view(indices.dtype.str.replace("i", "u"))
    if int(unsigned.max()) >= min(size, np.iinfo(indices.dtype).max + 1):
        outside = indices[(indices < 0) | (indices >= size)][0]
        raise _MalformedError(f"its {part} must be from 0 to {size - 1}, got {outside}")


def _require_data(data: Array, ndim: int, length: int) -> None:
    _require(
        isinstance(data, np.ndarray) and data.ndim == ndim and len(data) == length,
        f"its data must be a {ndim}-D array of length {length}, as its indices are",
    )


def _check_compressed(matrix: sp.csr_array | sp.csc_array | sp.bsr_array) -> None:
    """Check CSR, CSC or BSR. ``indptr`` runs along the major axis."""
    indptr = matrix.indptr
    indices = matrix.indices
    _require_integers(indptr, "indptr")
    _require_integers(indices, "indices")
    _require_data(matrix.data, 3 if matrix.format == "bsr" else 1, len(indices))
    major, minor = matrix.shape if matrix.ndim == 2 else (1, matrix.shape[0])
    if matrix.format == "csc":
        major, minor = minor, major
    if matrix.format == "bsr":
        height, width = matrix.data.shape[1:]
        _require(
            height > 0 and width > 0 and major % height == 0 and minor % width == 0,
            "its blocks must tile its shape",
        )
        major //= height
        minor //= width
    _require(len(indptr) == major + 1, f"its indptr must have length {major + 1}")
    _require(
        indptr[0] == 0
        and indptr[-1] <= len(indices)
        and (indptr[:-1] <= indptr[1:]).all(),
        f"its indptr must rise from 0 to at most {len(indices)}",
    )
    _require_below(indices[: indptr[-1]], minor, "indices")


def _check_coo(matrix: sp.coo_array) -> None:
    _require(len(matrix.coords) == matrix.ndim, "it needs indices for each axis")
    for indices, size in zip(matrix.coords, matrix.shape, strict=True):
        _require_below(indices, size, "indices")
        _require_data(matrix.data, 1, len(indices))


def _check_dia(matrix: sp.dia_array) -> None:
    offsets = matrix.offsets
    _require_integers(offsets, "offsets")
    _require_data(matrix.data, 2, len(offsets))
    _require(len(np.unique(offsets)) == len(offsets), "its offsets must be distinct")


def _check_lil(matrix: sp.lil_array) -> None:
    n_rows, n_columns = matrix.shape
    _require(
        len(matrix.rows) == len(matrix.data) == n_rows
        and list(map(len, matrix.rows)) == list(map(len, matrix.data)),
        "its rows and data must hold lists of equal lengths, one for each row",
    )
    indices = np.array(list(chain.from_iterable(matrix.rows)))
    _require_below(indices, n_columns, "indices")


def _check_dok(matrix: sp.dok_array) -> None:
    keys = [key if isinstance(key, tuple) else (key,) for key in matrix.keys()]  # noqa: SIM118
    _require(set(map(len, keys)) <= {matrix.ndim}, "it needs indices for each axis")
    for axis, size in enumerate(matrix.shape):
        _require_below(np.array([key[axis] for key in keys]), size, "indices")


_CHECKS: dict[str, Callable[[sp.sparray], None]] = {
    "csr": _check_compressed,
    "csc": _check_compressed,
    "bsr": _check_compressed,
    "coo": _check_coo,
    "dia": _check_dia,
    "lil": _check_lil,
    "dok": _check_dok,
}
