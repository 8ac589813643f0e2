"""The check of a sparse matrix's structure.

SciPy's compiled routines trust the index arrays as our kernels do. Its constructors
check those of the COO and DIA formats. Its ``check_format``, for the compressed ones,
changes the matrix and lets some faults pass.
"""

import numpy as np
import scipy.sparse as sp

from skordinal._data._types import Foreign


def check_sparse(matrix: Foreign, name: str) -> None:
    """Refuse a malformed SciPy matrix of any format. Other data passes."""
    if not sp.issparse(matrix):
        return
    try:
        _check_structure(matrix)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(
            f"{name} is a malformed {matrix.format.upper()} matrix of shape "
            f"{matrix.shape}: {str(error).rstrip('.')}."
        ) from None


def _check_structure(matrix: Foreign) -> None:
    if matrix.format == "coo":
        sp.coo_array((matrix.data, matrix.coords), shape=matrix.shape)
    elif matrix.format == "dia":
        sp.dia_array((matrix.data, matrix.offsets), shape=matrix.shape)
    elif matrix.format == "dok":
        matrix.tocoo()
    elif matrix.format == "lil":
        lengths = list(map(len, matrix.rows))
        _require(
            len(lengths) == matrix.shape[0] and lengths == list(map(len, matrix.data)),
            "its rows and data must hold lists of equal lengths, one for each row",
        )
        _check_compressed(matrix.tocsr())
    else:
        _check_compressed(matrix)


def _check_compressed(matrix: sp.csr_array | sp.csc_array | sp.bsr_array) -> None:
    """Check CSR, CSC or BSR. ``indptr`` runs along the major axis."""
    indptr = matrix.indptr
    indices = matrix.indices
    for part in indptr, indices:
        _require(
            isinstance(part, np.ndarray)
            and part.ndim == 1
            and (part.dtype.kind in "iu" or not part.size),
            "its indptr and indices must be 1-D arrays of integers",
        )
    ndim = 3 if matrix.format == "bsr" else 1
    _require(
        getattr(matrix.data, "ndim", None) == ndim and len(matrix.data) == len(indices),
        f"its data must be a {ndim}-D array as long as its indices, {len(indices)}",
    )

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
    used = indices[: indptr[-1]]
    # As unsigned numbers the negative ones are the largest, which saves a pass.
    unsigned = used.view(used.dtype.str.replace("i", "u"))
    if used.size and int(unsigned.max()) >= min(minor, np.iinfo(used.dtype).max + 1):
        outside = used[(used < 0) | (used >= minor)][0]
        raise ValueError(f"its indices must be from 0 to {minor - 1}, got {outside}")


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
