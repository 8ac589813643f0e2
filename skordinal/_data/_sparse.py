"""The check of a sparse matrix's structure.

SciPy's compiled routines trust the index arrays as our kernels do, and its own
``check_format`` changes the matrix and covers only some formats.
"""

from collections.abc import Callable
from itertools import chain

import numpy as np
import scipy.sparse as sp

from skordinal._data._types import Array, Data, is_sparse


class _MalformedError(Exception):
    """Says what is wrong, for `check_sparse` to name the matrix."""


def check_sparse(matrix: Data, name: str) -> None:
    """Refuse a malformed SciPy matrix of any format. Other data passes."""
    if not is_sparse(matrix):
        return
    try:
        _CHECKS[matrix.format](matrix)
    except _MalformedError as error:
        raise ValueError(
            f"{name} is a malformed {matrix.format.upper()} matrix of shape "
            f"{matrix.shape}: {error}."
        ) from None


def _require(holds: object, fault: str) -> None:
    if not holds:
        raise _MalformedError(fault)


def _require_integers(values: Array, part: str) -> None:
    is_vector = isinstance(values, np.ndarray) and values.ndim == 1
    _require(
        is_vector and (values.dtype.kind in "iu" or not values.size),
        f"its {part} must be a 1-D array of integers",
    )


def _require_below(indices: Array, size: int, part: str) -> None:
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


def _rows_and_columns(matrix: sp.sparray) -> tuple[int, int]:
    n_rows, n_columns = (1, *matrix.shape)[-2:]
    return n_rows, n_columns


def _compressed(matrix: sp.csr_array | sp.csc_array | sp.bsr_array) -> None:
    indptr, indices = matrix.indptr, matrix.indices
    _require_integers(indptr, "indptr")
    _require_integers(indices, "indices")
    _require_data(matrix.data, 3 if matrix.format == "bsr" else 1, len(indices))
    major, minor = _rows_and_columns(matrix)
    if matrix.format == "csc":
        major, minor = minor, major
    if matrix.format == "bsr":
        height, width = matrix.data.shape[1:]
        tiles = height and width and not major % height and not minor % width
        _require(tiles, "its blocks must tile its shape")
        major, minor = major // height, minor // width
    _require(len(indptr) == major + 1, f"its indptr must have length {major + 1}")
    _require(
        indptr[0] == 0
        and indptr[-1] <= len(indices)
        and (indptr[:-1] <= indptr[1:]).all(),
        f"its indptr must rise from 0 to at most {len(indices)}",
    )
    _require_below(indices[: indptr[-1]], minor, "indices")


def _coo(matrix: sp.coo_array) -> None:
    _require(len(matrix.coords) == matrix.ndim, "it needs indices for each axis")
    for indices, size in zip(matrix.coords, matrix.shape, strict=True):
        _require_below(indices, size, "indices")
        _require_data(matrix.data, 1, len(indices))


def _dia(matrix: sp.dia_array) -> None:
    offsets = matrix.offsets
    _require_integers(offsets, "offsets")
    _require_data(matrix.data, 2, len(offsets))
    _require(len(np.unique(offsets)) == len(offsets), "its offsets must be distinct")


def _lil(matrix: sp.lil_array) -> None:
    n_rows, n_columns = matrix.shape
    _require(
        len(matrix.rows) == len(matrix.data) == n_rows
        and list(map(len, matrix.rows)) == list(map(len, matrix.data)),
        "its rows and data must hold lists of equal lengths, one for each row",
    )
    indices = np.array(list(chain.from_iterable(matrix.rows)))
    _require_below(indices, n_columns, "indices")


def _dok(matrix: sp.dok_array) -> None:
    keys = [key if isinstance(key, tuple) else (key,) for key in matrix.keys()]  # noqa: SIM118
    _require(set(map(len, keys)) <= {matrix.ndim}, "it needs indices for each axis")
    for axis, size in enumerate(matrix.shape):
        _require_below(np.array([key[axis] for key in keys]), size, "indices")


_CHECKS: dict[str, Callable[[sp.sparray], None]] = {
    "csr": _compressed,
    "csc": _compressed,
    "bsr": _compressed,
    "coo": _coo,
    "dia": _dia,
    "lil": _lil,
    "dok": _dok,
}
