"""Users' containers: their rows, columns, column names and declared orders.

Frames are read through narwhals. Dask's are computed first, as narwhals reads them only
with a further package.
"""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeGuard

import narwhals.stable.v2 as nw
import numpy as np
from narwhals.stable.v2 import dependencies as kinds

from skordinal._data._sparse import check_sparse
from skordinal._data._types import Array, Data, Indices, Label, is_sparse

# An object of a library that need not be installed, so that its class has no name here.
Foreign: TypeAlias = Any


def is_a(data: Data, module: str, *names: str) -> bool:
    """Test for a type without importing its package."""
    loaded = sys.modules.get(module)
    return loaded is not None and any(
        isinstance(data, getattr(loaded, name, ())) for name in names
    )


def is_lazy(data: Data) -> bool:
    """Tell a frame or a series whose rows are not computed yet."""
    return is_a(data, "dask.dataframe", "DataFrame", "Series") or is_a(
        data, "polars", "LazyFrame"
    )


def computed(data: Foreign) -> Foreign:
    """Return a lazy frame's rows, and other data as it is."""
    if not is_lazy(data):
        return data
    return data.collect() if kinds.is_polars_lazyframe(data) else data.compute()


def is_mapping(data: Data) -> TypeGuard[Mapping[Any, Data]]:
    """Tell a dict of columns. SciPy's DOK format is a dict too."""
    return isinstance(data, Mapping) and not is_sparse(data)


def has_records(X: Data) -> bool:
    """Tell rows that are dicts."""
    return isinstance(X, list | tuple | np.ndarray) and len(X) > 0 and is_mapping(X[0])


def as_frame(data: Foreign) -> nw.DataFrame[Foreign] | None:
    """Wrap a frame, or a series as a frame. Its columns are for reading by position."""
    if isinstance(data, np.ndarray | list | tuple):
        return None
    data = computed(data)
    if kinds.is_narwhals_dataframe(data) or kinds.is_narwhals_series(data):
        data = data.to_native()
    if is_a(data, "pyarrow", "Array"):
        data = sys.modules["pyarrow"].chunked_array([data])
    elif is_a(data, "pyarrow", "RecordBatch"):
        data = sys.modules["pyarrow"].table(data)
    elif is_a(data, "pandas", "Index") or is_a(
        data, "pandas.api.extensions", "ExtensionArray"
    ):
        data = sys.modules["pandas"].Series(data)
    if kinds.is_into_series(data):
        return nw.from_native(data, series_only=True).alias("0").to_frame()
    if not kinds.is_into_dataframe(data):
        return None
    labels = column_labels(data)
    if len(set(labels)) < len(labels):
        # narwhals refuses repeated names.
        names = list(map(str, range(len(labels))))
        is_arrow = kinds.is_pyarrow_table(data)
        data = data.rename_columns(names) if is_arrow else data.set_axis(names, axis=1)
    frame: nw.DataFrame[Foreign] = nw.from_native(data, eager_only=True)
    return frame


def as_array(data: Foreign) -> Array:
    """Return any dense container's values. A missing one is None or NaN."""
    data = computed(data)
    if is_a(data, "torch", "Tensor"):
        data = data.detach().cpu().to_dense()
        is_narrow = data.is_floating_point() and data.element_size() < 4
        data = (data.float() if is_narrow else data).numpy()
    elif is_a(data, "pyarrow", "Table", "RecordBatch") and data.num_columns:
        columns = list(map(as_array, data.columns))
        is_numeric = all(column.dtype.kind in "biuf" for column in columns)
        is_mixed = not is_numeric and len({column.dtype for column in columns}) > 1
        data = np.stack([c.astype(object) if is_mixed else c for c in columns], axis=1)
    elif is_a(data, "pyarrow", "ChunkedArray") and hasattr(data.type, "index_type"):
        # Converted as it is, a dictionary column has a category in place of each null.
        data = data.cast(data.type.value_type)
    return np.asarray(data)


def indexable(X: Foreign) -> Data:
    """Check X once, and bring it to a form from which `take` is quick."""
    if is_sparse(X):
        check_sparse(X, "X")
        return X.tocsr()
    if is_a(X, "dask.array", "Array") and np.isnan(X.shape).any():
        return X.copy().compute_chunk_sizes()
    is_indexable = hasattr(X, "__getitem__") or X is None
    return X if is_indexable else np.asarray(X)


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
        if kinds.is_polars_lazyframe(X):
            return part.lazy()
        return sys.modules["dask.dataframe"].from_pandas(
            part, npartitions=X.npartitions, sort=False
        )
    if hasattr(X, "iloc"):
        return X.iloc[rows] if isinstance(rows, slice) else X.take(rows)
    if is_a(X, "pyarrow", "Table", "RecordBatch", "ChunkedArray", "Array"):
        return X[rows] if isinstance(rows, slice) else X.take(rows)
    if is_a(X, "torch", "Tensor"):
        return _tensor_rows(X, rows)
    X = indexable(X)
    if hasattr(X, "shape"):
        return X[rows]
    positions = range(len(X))[rows] if isinstance(rows, slice) else list(map(int, rows))
    if is_a(X, "torch.utils.data", "Dataset"):
        return sys.modules["torch.utils.data"].Subset(X, positions)
    items = [X[i] for i in positions]
    return tuple(items) if isinstance(X, tuple) else items


def row_slices(n_rows: int, size: int) -> list[slice]:
    """Cut the rows into slices of ``size`` rows, or of one row if ``size`` is 0.

    Unlike scikit-learn's ``gen_batches``, this takes zero rows, and does not validate
    its arguments, which a prediction of one row would pay for on each call.
    """
    size = max(size, 1)
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def _tensor_rows(X: Foreign, rows: Indices | slice) -> Data:
    torch = sys.modules["torch"]
    if X.layout == torch.strided and isinstance(rows, slice):
        return X[rows]
    index = torch.tensor(np.arange(len(X))[rows], device=X.device)
    if X.layout == torch.strided:
        return X[index]
    return X.to_sparse_coo().index_select(0, index).to_sparse(layout=X.layout)


def column_at(frame: Foreign, position: int) -> Data:
    """Return a frame's column as its library's own series."""
    if hasattr(frame, "iloc"):
        return computed(frame.iloc[:, position])
    table = as_frame(frame)
    return (
        as_array(frame)[:, position]
        if table is None
        else table[:, position].to_native()
    )


def column_labels(X: Foreign) -> list[Label]:
    """Return a DataFrame's column names, of any type. Other data has none."""
    if is_a(X, "pyarrow", "Table", "RecordBatch"):
        return list(X.column_names)
    if kinds.is_polars_lazyframe(X):
        return list(X.collect_schema())
    # A pandas Series answers to the names in its index as attributes.
    return list(X.columns) if hasattr(type(X), "columns") else []


def column_names(X: Data) -> list[str]:
    """Return a DataFrame's column names if they are distinct strings, else none."""
    names = column_labels(X)
    usable = all(isinstance(n, str) for n in names) and len(set(names)) == len(names)
    return list(map(str, names)) if usable else []


def field_names(X: Foreign) -> list[str]:
    """Return `column_names`, or the sorted keys of a dict or of the first record."""
    if has_records(X):
        X = X[0]
    if not is_mapping(X):
        return column_names(X)
    return sorted(X) if all(isinstance(key, str) for key in X) else []


def in_order(X: Foreign, columns: list[str]) -> Data:
    """Return these columns of a DataFrame that has them all, and else X as it is."""
    names = column_names(X) if columns else []
    if names == columns or not set(columns) <= set(names):
        return X
    return X[columns] if hasattr(X, "iloc") else X.select(columns)


def declared_order(y: Data) -> list[Label] | None:
    """Return the categories of an ordered Categorical, Enum or Arrow dictionary."""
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
    if kinds.is_pyarrow_chunked_array(native):
        return _longest_order([chunk.dictionary.to_pylist() for chunk in native.chunks])
    if isinstance(column.dtype, nw.Enum):
        return list(column.dtype.categories)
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
