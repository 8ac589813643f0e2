"""Users' containers: recognizing them, converting them, and reading rows and columns.

A container is an array, a list, a frame, a series, a sparse matrix, a tensor or a dict
of these. No optional library is imported here: a user who holds one of its objects has
imported it already, so it is found in ``sys.modules``.

Frames are read through narwhals. Dask's are computed first, as narwhals reads them only
with a further package.
"""

import sys
from collections.abc import Mapping
from typing import TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from narwhals.stable.v2 import dependencies
from numpy.typing import DTypeLike

from skordinal._data._sparse import check_sparse
from skordinal._data._types import (
    Array,
    Csr,
    Data,
    Dtype,
    Foreign,
    Held,
    Indices,
    Label,
    Matrix,
)

# The kernels hold labels as int32.
_MAX_LABELS = 2**31 - 64


# Recognizing containers


def is_a(data: Data, module: str, *names: str) -> bool:
    """Return whether data has one of a module's types, without importing the module."""
    # Plain arrays are the usual case, and a call on one row makes many of these tests.
    if type(data) is np.ndarray:
        return False
    loaded = sys.modules.get(module)
    return loaded is not None and any(
        isinstance(data, getattr(loaded, name, ())) for name in names
    )


def is_sparse(data: Data) -> TypeGuard[Csr]:
    """Return whether data is a SciPy sparse matrix or array."""
    return type(data) is not np.ndarray and bool(sp.issparse(data))


def is_dask(data: Data) -> bool:
    """Return whether data is a Dask array."""
    return is_a(data, "dask.array", "Array")


def is_tensor(data: Data) -> bool:
    """Return whether data is a torch tensor."""
    return is_a(data, "torch", "Tensor")


def on_accelerator(data: Foreign) -> bool:
    """Return whether data is a dense tensor outside the memory that kernels read."""
    return is_tensor(data) and not data.is_cpu and not _is_sparse_tensor(data)


def _is_sparse_tensor(tensor: Foreign) -> bool:
    return tensor.layout != sys.modules["torch"].strided


def is_lazy(data: Data) -> bool:
    """Return whether data is a frame or a series whose rows are not computed yet."""
    return is_a(data, "dask.dataframe", "DataFrame", "Series") or is_a(
        data, "polars", "LazyFrame"
    )


def is_mapping(data: Data) -> TypeGuard[Mapping[Foreign, Data]]:
    """Return whether data is a dict of columns, and not SciPy's DOK, also a dict."""
    return isinstance(data, Mapping) and not is_sparse(data)


def has_records(X: Data) -> bool:
    """Return whether X is a sequence of rows that are dicts."""
    return isinstance(X, list | tuple | np.ndarray) and len(X) > 0 and is_mapping(X[0])


# From users' containers to arrays


def computed(data: Foreign) -> Foreign:
    """Return a lazy frame's rows, and other data as it is."""
    if not is_lazy(data):
        return data
    return data.collect() if dependencies.is_polars_lazyframe(data) else data.compute()


def as_frame(data: Foreign) -> nw.DataFrame[Foreign] | None:
    """Wrap a frame or a series as a narwhals frame, or return None for other data.

    The columns may be renamed, so read them by position.
    """
    if isinstance(data, np.ndarray | list | tuple):
        return None
    data = computed(data)
    if dependencies.is_narwhals_dataframe(data) or dependencies.is_narwhals_series(
        data
    ):
        data = data.to_native()
    if is_a(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif is_a(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].table(data)
    elif is_a(data, "pandas", "Index") or is_a(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        data = sys.modules["pandas"].Series(data)
    if dependencies.is_into_series(data):
        return nw.from_native(data, series_only=True).alias("0").to_frame()
    if not dependencies.is_into_dataframe(data):
        return None
    labels = column_labels(data)
    if len(set(labels)) < len(labels):
        # narwhals refuses repeated names.
        names = list(map(str, range(len(labels))))
        if dependencies.is_pyarrow_table(data):
            data = data.rename_columns(names)
        else:
            data = data.set_axis(names, axis=1)
    frame: nw.DataFrame[Foreign] = nw.from_native(data, eager_only=True)
    return frame


def as_array(data: Foreign) -> Array:
    """Return any dense container's values. A missing one is None or NaN."""
    data = computed(data)
    if is_a(data, "torch", "Tensor"):
        data = data.detach().cpu().to_dense()
        if data.is_floating_point() and data.element_size() < 4:
            # NumPy lacks most of torch's narrow floats, such as bfloat16.
            data = data.float()
        data = data.numpy()
    elif is_a(data, "pyarrow", "Table", "RecordBatch") and data.num_columns:
        columns = list(map(as_array, data.columns))
        is_numeric = all(column.dtype.kind in "biuf" for column in columns)
        if not is_numeric and len({column.dtype for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        data = np.stack(columns, axis=1)
    elif is_a(data, "pyarrow", "ChunkedArray") and hasattr(data.type, "index_type"):
        # Converted as it is, a dictionary column has a category in place of each null.
        data = data.cast(data.type.value_type)
    return np.asarray(data)


def as_values(data: Data, name: str) -> Array:
    """Return any container as a dense array, unless it is malformed or hides values."""
    if is_sparse(data):
        check_sparse(data, name)
        return data.toarray()
    # NumPy's conversions would expose the values under a mask.
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        raise ValueError(
            f"{name} must have no missing values, got {np.ma.count_masked(data)} "
            "masked. Drop those rows, or fill them."
        )
    try:
        return as_array(data)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from error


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
    """Build a SciPy matrix from a sparse tensor's arrays, so that it can be checked.

    torch's own conversions trust the indices, and may crash on malformed ones.
    """
    torch = sys.modules["torch"]
    shape = tuple(tensor.shape)
    if tensor.layout == torch.sparse_coo:
        # These are torch's documented way to read a tensor that is not coalesced.
        values = tensor._values()
        indices = tuple(tensor._indices().numpy())
        return sp.coo_array((as_values(values, name), indices), shape=shape)
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        transposed = _from_sparse_tensor(tensor.transpose(-2, -1), name)
        check_sparse(transposed, name)
        return transposed.T
    make = sp.csr_array if tensor.layout == torch.sparse_csr else sp.bsr_array
    parts = tensor.values(), tensor.col_indices(), tensor.crow_indices()
    return make(tuple(as_values(part, name) for part in parts), shape=shape)


def as_matrix(data: Foreign, name: str) -> Held:
    """Return a 2-D input as an ndarray, CSR, a Dask array or an accelerator tensor."""
    if not (is_dask(data) or on_accelerator(data)):
        data = to_host(data, name)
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
    if data.shape[1] > _MAX_LABELS:
        raise ValueError(
            f"{name} must have at most {_MAX_LABELS} labels, got {data.shape[1]}."
        )
    return data


def dense(matrix: Matrix) -> Array:
    """Return an ndarray, without a copy where there is one already."""
    return matrix.toarray() if is_sparse(matrix) else matrix


def float_dtype(matrix: Held) -> Dtype:
    """Return the dtype for gains: float32 for floats of up to 32 bits, else float64."""
    dtype = matrix.dtype
    if isinstance(dtype, np.dtype) and dtype.isbuiltin == 1:
        # This is the usual case, and NumPy is slow to turn a dtype into text.
        is_narrow = dtype.char in "ef"
    else:
        is_narrow = str(dtype).endswith(("float32", "float16"))
    return np.dtype(np.float32 if is_narrow else np.float64)


# From decisions back to users' containers


def numpy_dtype(dtype: DTypeLike | Foreign, matrix: Held) -> Dtype:
    """Return the NumPy dtype in which to build decisions, before `like` casts them."""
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
    """Return decisions as a tensor with the layout and device of the original."""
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


# Rows


def shape_of(data: Foreign) -> tuple[int, ...]:
    """Return the shape of any array-like."""
    if is_a(data, "dask.dataframe", "DataFrame", "Series"):
        return len(data), *data.shape[1:]
    if is_lazy(data) or is_dask(data):
        data = indexable(computed(data))
    if is_a(data, "pyarrow", "Array", "ChunkedArray"):
        return (len(data),)
    return tuple(data.shape if hasattr(data, "shape") else np.asarray(data).shape)


def n_rows_of(X: Foreign) -> int:
    """Return the number of rows of any array-like, or of a dict of them."""
    if type(X) is np.ndarray and X.ndim:
        return len(X)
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


def indexable(X: Foreign) -> Data:
    """Check X once, and bring it to a form from which `take` is quick."""
    if is_sparse(X):
        check_sparse(X, "X")
        return X.tocsr()
    if is_dask(X) and np.isnan(X.shape).any():
        return X.copy().compute_chunk_sizes()
    if X is None or hasattr(X, "__getitem__"):
        return X
    return np.asarray(X)


def take(X: Foreign, rows: Indices | slice) -> Data:
    """Return these rows in X's own container. A CSR matrix must have been checked."""
    if isinstance(X, np.ndarray):
        return X[rows]
    if is_sparse(X):
        csr: Foreign = X if X.format == "csr" else indexable(X)
        return csr[rows].asformat(X.format)
    if is_mapping(X):
        parts = {key: take(value, rows) for key, value in X.items()}
        # skorch's SliceDict, the mapping with a shape, is built from keywords.
        return type(X)(**parts) if hasattr(X, "shape") else parts
    if is_lazy(X):
        part: Foreign = take(computed(X), rows)
        if dependencies.is_polars_lazyframe(X):
            return part.lazy()
        return sys.modules["dask.dataframe"].from_pandas(
            part, npartitions=X.npartitions, sort=False
        )
    if hasattr(X, "iloc"):
        return X.iloc[rows] if isinstance(rows, slice) else X.take(rows)
    if is_a(X, "pyarrow", "Table", "RecordBatch", "ChunkedArray", "Array"):
        return X[rows] if isinstance(rows, slice) else X.take(rows)
    if is_a(X, "torch", "Tensor"):
        return _take_from_tensor(X, rows)
    X = indexable(X)
    if hasattr(X, "shape"):
        return X[rows]
    positions = range(len(X))[rows] if isinstance(rows, slice) else list(map(int, rows))
    if is_a(X, "torch.utils.data", "Dataset"):
        return sys.modules["torch.utils.data"].Subset(X, positions)
    items = [X[i] for i in positions]
    return tuple(items) if isinstance(X, tuple) else items


def _take_from_tensor(X: Foreign, rows: Indices | slice) -> Data:
    """Return these rows of a dense or sparse tensor, in its layout."""
    torch = sys.modules["torch"]
    if X.layout == torch.strided and isinstance(rows, slice):
        return X[rows]
    index = torch.tensor(np.arange(len(X))[rows], device=X.device)
    if X.layout == torch.strided:
        return X[index]
    return X.to_sparse_coo().index_select(0, index).to_sparse(layout=X.layout)


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Cut the rows into slices of ``size`` rows, or of one row if ``size`` is 0.

    Unlike scikit-learn's ``gen_batches``, this takes zero rows, and does not validate
    its arguments, which a prediction of one row would pay for on each call.
    """
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def stacked(parts: list[Matrix]) -> Matrix:
    """Join blocks of rows, dense or sparse."""
    if len(parts) == 1:
        return parts[0]
    if any(map(is_sparse, parts)):
        return sp.vstack(list(map(sp.csr_array, parts)), format="csr")
    return np.concatenate(parts)


# Columns


def column_at(frame: Foreign, position: int) -> Data:
    """Return a frame's column as its library's own series."""
    if hasattr(frame, "iloc"):
        return computed(frame.iloc[:, position])
    table = as_frame(frame)
    if table is None:
        return as_values(frame, "The table")[:, position]
    return table[:, position].to_native()


def columns_of(key: Foreign) -> list[Data]:
    """Return the parts of a key that is a dict, a table or a tuple for each row.

    Any other key is its only part.
    """
    if is_mapping(key):
        return list(key.values()) or [key]
    shape = shape_of(key)
    if len(shape) == 2 and shape[1] > 1:
        if isinstance(key, list | tuple):
            return list(zip(*key, strict=True))
        return [column_at(key, j) for j in range(shape[1])]
    if len(shape) == 1 and shape[0] and isinstance(as_array(key)[0], tuple):
        widths = {isinstance(row, tuple) and len(row) for row in as_array(key)}
        return list(zip(*as_array(key), strict=True)) if len(widths) == 1 else [key]
    return [key]


def column_labels(X: Foreign) -> list[Label]:
    """Return a DataFrame's column names, of any type. Other data has none."""
    if isinstance(X, np.ndarray):
        return []
    if is_a(X, "pyarrow", "Table", "RecordBatch"):
        return list(X.column_names)
    if dependencies.is_polars_lazyframe(X):
        return list(X.collect_schema())
    # A pandas Series answers to the names in its index as attributes.
    return list(X.columns) if hasattr(type(X), "columns") else []


def column_names(X: Data) -> list[str]:
    """Return a DataFrame's column names if they are distinct strings, else none."""
    names = column_labels(X)
    is_text = all(isinstance(name, str) for name in names)
    is_distinct = len(set(names)) == len(names)
    return list(map(str, names)) if is_text and is_distinct else []


def field_names(X: Foreign) -> list[str]:
    """Return `column_names`, or the sorted keys of a dict or of the first record."""
    if has_records(X):
        X = X[0]
    if not is_mapping(X):
        return column_names(X)
    return sorted(X) if all(isinstance(key, str) for key in X) else []


def select_columns(X: Foreign, columns: list[str]) -> Data:
    """Select these columns from a DataFrame that has them all, or else return X."""
    names = column_names(X) if columns else []
    if names == columns or not set(columns) <= set(names):
        return X
    return X[columns] if hasattr(X, "iloc") else X.select(columns)


def declared_order(y: Data) -> list[Label] | None:
    """Return the categories of an ordered Categorical, Enum or Arrow dictionary.

    Any other y declares no order, and gives None.
    """
    frame = as_frame(y)
    if frame is None or frame.shape[1] != 1:
        return None
    (column,) = frame.iter_columns()
    native = column.to_native()
    if hasattr(getattr(native, "dtype", None), "pyarrow_dtype"):
        # narwhals does not list the categories of an Arrow dictionary inside pandas.
        return declared_order(native.array.__arrow_array__())
    if not nw.is_ordered_categorical(column):
        return None
    if dependencies.is_pyarrow_chunked_array(native):
        return _longest_order([chunk.dictionary.to_pylist() for chunk in native.chunks])
    if isinstance(column.dtype, nw.Enum):
        return list(column.dtype.categories)
    if dependencies.is_polars_series(native):
        # Before polars 1.32, narwhals calls a plain Categorical ordered, though its
        # categories are only in the order in which they appeared.
        return None
    return column.cat.get_categories().to_list()


def _longest_order(orders: list[list[Label]]) -> list[Label]:
    """Return the order that holds all the others, as each Arrow chunk has its own."""
    longest = max(orders, key=len, default=[])
    for order in orders:
        known = set(order)
        if order != [label for label in longest if label in known]:
            raise ValueError(
                f"The chunks of an Arrow column declare different orders, "
                f"{longest[:20]} and {order[:20]}. Give the order with classes=."
            )
    return longest
