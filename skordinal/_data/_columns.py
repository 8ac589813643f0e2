"""Finding one column of a user's table, by its name or its index."""

from collections.abc import Mapping
from numbers import Integral

import numpy as np

from skordinal._data._containers import (
    column_at,
    column_labels,
    has_records,
    is_mapping,
    is_sparse,
)
from skordinal._data._sparse import check_sparse
from skordinal._data._types import Data, Foreign, Label


def find_column(table: Foreign, key: Label, name: str, role: str = "feature") -> Data:
    """Find a column in a frame, an array, a dict of columns or a list of records.

    Errors call the table ``name``, and the parameter that gave the key ``role``.
    """
    if is_mapping(table):
        return _entry(table, key, name, role)
    if has_records(table):
        return [_entry(record, key, name, role) for record in table]
    if isinstance(table, np.ndarray) and table.dtype.names:
        fields = {field: table[field] for field in table.dtype.names}
        return _entry(fields, key, name, role)
    names = column_labels(table)
    if names:
        return column_at(table, _position(key, names, len(names), name, role))
    if not hasattr(table, "shape"):
        table = np.asarray(table, dtype=object)
    n_columns = table.shape[1] if len(table.shape) == 2 else 0
    position = _position(key, [], n_columns, name, role)
    if not is_sparse(table):
        return table[:, position]
    check_sparse(table, name)
    return table.tocsr()[:, [position]]


def _entry(columns: Mapping[Label, Data], key: Label, name: str, role: str) -> Data:
    if key not in columns:
        raise ValueError(
            f"{role} must be a key of {name}, one of {list(columns)[:30]}, got {key!r}."
        )
    return columns[key]


def _position(
    key: Label, names: list[Label], n_columns: int, name: str, role: str
) -> int:
    if isinstance(key, Integral) and -n_columns <= int(key) < n_columns:
        return int(key) % n_columns
    if names.count(key) == 1:
        return names.index(key)
    if names:
        ending = f": {names[:30]}."
    else:
        ending = (
            " and no names. In a Pipeline, set_output(transform='pandas') keeps them."
        )
    raise ValueError(
        f"{role} must be a column of {name}, by name or index, got {key!r}. "
        f"{name} has {n_columns} columns{ending}"
    )
