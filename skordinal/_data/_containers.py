"""The containers that hold probabilities and labels.

Inner code sees an ndarray, a CSR matrix, a Dask array, or a tensor on an accelerator.
"""

import sys
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from skordinal._data._frames import Foreign, is_a
from skordinal._data._sparse import check_sparse
from skordinal._data._types import Array, Data, Matrix, is_sparse
from skordinal._data._validation import as_values

# One of those inner forms.
Held: TypeAlias = Matrix | Foreign
Dtype: TypeAlias = np.dtype[np.generic]

# The kernels hold labels as int32.
_MOST_LABELS = 2**31 - 64


def is_dask(data: Data) -> bool:
    return is_a(data, "dask.array", "Array")


def is_tensor(data: Data) -> bool:
    return is_a(data, "torch", "Tensor")


def on_accelerator(data: Foreign) -> bool:
    """Tell a dense tensor that the kernels cannot read."""
    return is_tensor(data) and not data.is_cpu and not _is_sparse_tensor(data)


def _is_sparse_tensor(tensor: Foreign) -> bool:
    return tensor.layout != sys.modules["torch"].strided


def to_host(data: Foreign, name: str = "The input") -> Matrix:
    """Return an ndarray or a well-formed CSR matrix, copying only where it must."""
    if type(data) is np.ndarray:
        return data
    try:
        if is_tensor(data) and _is_sparse_tensor(data):
            data = _from_sparse_tensor(data.detach().cpu(), name)
        elif is_a(data, "sparse", "SparseArray"):
            data = data.to_scipy_sparse()
    except ValueError as error:
        raise ValueError(
            f"{name} cannot be read as a sparse matrix: {error}"
        ) from error
    if not is_sparse(data):
        return as_values(data, name)
    check_sparse(data, name)
    return data.tocsr()


def _from_sparse_tensor(tensor: Foreign, name: str) -> sp.sparray:
    """Hand the parts to SciPy, as torch's own conversions trust the indices."""
    torch, shape = sys.modules["torch"], tuple(tensor.shape)
    if tensor.layout == torch.sparse_coo:
        # These are torch's documented way to read a tensor that is not coalesced.
        values, indices = tensor._values(), tuple(tensor._indices().numpy())
        return sp.coo_array((as_values(values, name), indices), shape=shape)
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        transposed = _from_sparse_tensor(tensor.transpose(-2, -1), name)
        check_sparse(transposed, name)
        return transposed.T
    make = sp.csr_array if tensor.layout == torch.sparse_csr else sp.bsr_array
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    return make(tuple(as_values(part, name) for part in parts), shape=shape)


def as_matrix(data: Foreign, name: str) -> Held:
    """Bring a 2-D input to one of the inner forms."""
    if not (is_dask(data) or on_accelerator(data)):
        try:
            data = to_host(data, name)
        except ValueError as error:
            if str(error).startswith(name):
                raise
            raise ValueError(f"{name} must be a 2-D array: {error}") from error
    if len(data.shape) != 2 or 0 in data.shape:
        raise ValueError(
            f"{name} must be 2-D, with at least one row and one label, got shape "
            f"{tuple(data.shape)}."
        )
    if np.isnan(data.shape).any():
        raise ValueError(
            f"{name} has unknown chunk sizes, {data.shape}. Call its "
            "compute_chunk_sizes() first."
        )
    if data.shape[1] > _MOST_LABELS:
        raise ValueError(
            f"{name} must have at most {_MOST_LABELS} labels, got {data.shape[1]}."
        )
    return data


def float_dtype(matrix: Held) -> Dtype:
    """Return the dtype in which gains are computed."""
    dtype = matrix.dtype
    if isinstance(dtype, np.dtype) and dtype.isbuiltin == 1:
        is_narrow = dtype.char in "ef"
    else:
        is_narrow = str(dtype).endswith(("float32", "float16"))
    return np.dtype(np.float32 if is_narrow else np.float64)


def numpy_dtype(dtype: DTypeLike | Foreign, matrix: Held) -> Dtype:
    """Return the dtype in which to build decisions for `like`."""
    if dtype is None:
        return matrix.dtype if matrix.dtype.kind in "biuf" else np.dtype(np.float64)
    return np.dtype(bool if is_a(dtype, "torch", "dtype") else dtype)


def like(decisions: Held, original: Foreign, dtype: DTypeLike | Foreign) -> Held:
    """Put decisions into the container that the probabilities came in."""
    if is_tensor(original):
        return _like_tensor(decisions, original, dtype)
    if sp.issparse(original):
        return type(original)(decisions)
    if is_a(original, "sparse", "SparseArray"):
        return type(original).from_scipy_sparse(sp.csr_matrix(decisions))
    if is_a(original, "pandas", "DataFrame"):
        return type(original)(decisions, original.index, original.columns)
    if is_a(original, "polars", "DataFrame"):
        return type(original)(decisions, schema=original.columns, orient="row")
    if is_a(original, "pyarrow", "Table", "RecordBatch"):
        return type(original).from_arrays(list(decisions.T), original.column_names)
    return decisions


def _like_tensor(decisions: Foreign, original: Foreign, dtype: Foreign) -> Foreign:
    torch = sys.modules["torch"]
    if sp.issparse(decisions):
        coo = decisions.tocoo()
        is_blocked = original.layout in (torch.sparse_bsr, torch.sparse_bsc)
        blocksize = original.values().shape[1:] if is_blocked else None
        decisions = torch.sparse_coo_tensor(
            np.array(coo.coords), coo.data, coo.shape, check_invariants=True
        ).to_sparse(layout=original.layout, blocksize=blocksize)
    if dtype is None:
        dtype = original.dtype
    elif not isinstance(dtype, torch.dtype):
        dtype = torch.from_numpy(np.empty(0, dtype)).dtype
    return torch.as_tensor(decisions).to(original.device, dtype)


def dense(matrix: Matrix) -> Array:
    """Return an ndarray, without a copy where there is one already."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def stacked(parts: list[Matrix]) -> Matrix:
    """Join blocks of rows, dense or sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        return sp.vstack(list(map(sp.csr_array, parts)), format="csr")
    return np.concatenate(parts)
