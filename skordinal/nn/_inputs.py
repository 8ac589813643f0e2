"""The forms of X that a network takes: an array, a dict of arrays, or a dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from sklearn.utils import check_array
from torch import Tensor
from torch.utils.data import IterableDataset

from skordinal._data import (
    Array,
    Data,
    Indices,
    Matrix,
    as_array,
    is_mapping,
    is_sparse,
    n_rows_of,
)

# Some rows in memory. A dict holds the keyword arguments of the user's module.
Block: TypeAlias = Array | dict[str, Array]

# Where a dict holds its labels, as Hugging Face names them. The module gets neither.
_LABEL_KEYS = "labels", "label"


class _Indexed(Protocol):
    def __getitem__(self, index: int, /) -> Data: ...


@dataclass(frozen=True, eq=False)
class Items:
    """Some rows of a dataset, which are loaded only when a batch needs them."""

    dataset: _Indexed
    rows: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Indices) -> "Items":
        return Items(self.dataset, self.rows[rows])

    def load(self) -> Block:
        inputs = [_split_item(self.dataset[row])[0] for row in self.rows.tolist()]
        if not isinstance(inputs[0], Mapping):
            return _stacked(inputs, "X")
        dicts = [dict(item) for item in inputs if isinstance(item, Mapping)]
        if len(dicts) < len(inputs) or any(d.keys() != dicts[0].keys() for d in dicts):
            raise ValueError(f"Every item of X must have the keys {list(dicts[0])}.")
        return {
            key: _stacked([d[key] for d in dicts], f"X[{key!r}]") for key in dicts[0]
        }

    def labels(self) -> list[Data] | None:
        labels = [_split_item(self.dataset[row])[1] for row in self.rows.tolist()]
        if any(label is None for label in labels):
            return None
        return [as_array(label).item() for label in labels]


Inputs: TypeAlias = Matrix | dict[str, Array] | Items


def as_items(X: Data) -> Items | None:
    """Wrap a dataset, or a list of its items as scikit-learn's splitters make."""
    if isinstance(X, IterableDataset):
        raise TypeError(
            "X must be a Dataset whose rows can be indexed, as they are shuffled, got "
            f"the IterableDataset {type(X).__name__}."
        )
    if isinstance(X, list | tuple):
        if not X or not _is_item(X[0]):
            return None
    elif (
        isinstance(X, Mapping | Sequence)
        or is_sparse(X)
        or hasattr(X, "__array__")
        or hasattr(type(X), "columns")
    ):
        return None
    if not (hasattr(X, "__getitem__") and hasattr(X, "__len__")):
        return None
    if not len(X):
        raise ValueError("X must have at least one row, got an empty dataset.")
    return Items(X, np.arange(len(X)))


def as_dict(X: Mapping[str, Data]) -> dict[str, Array]:
    """Return a mapping's inputs as checked arrays of one length."""
    arrays = {
        key: _numbers(as_even(value, f"X[{key!r}]"), f"X[{key!r}]")
        for key, value in X.items()
        if key not in _LABEL_KEYS
    }
    n_rows_of(arrays)
    return arrays


def as_even(values: Data, name: str) -> Array:
    """Return an array, or name the cure for rows of different shapes."""
    try:
        return as_array(values)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} must have one shape. Pad the sequences, or resize "
            "the images."
        ) from error


def labels_in(X: Data) -> Data:
    """Return the labels that a dataset or a dict holds, if any."""
    if is_mapping(X):
        labels = _split_item(X)[1]
        return as_array(labels) if isinstance(labels, Tensor) else labels
    items = as_items(X)
    return None if items is None else items.labels()


def subset(X: Inputs, rows: Indices) -> Inputs:
    if isinstance(X, dict):
        return {key: values[rows] for key, values in X.items()}
    return X[rows]


def load(X: Inputs, rows: Indices) -> Block:
    """Return these rows, dense and in memory."""
    part = subset(X, rows)
    if isinstance(part, Items):
        return part.load()
    if isinstance(part, dict):
        return part
    return part.toarray() if is_sparse(part) else np.asarray(part)


def _is_item(row: Data) -> bool:
    """Tell what only a dataset yields from a row of a nested list."""
    if isinstance(row, tuple) and row:
        first = row[0]
        return isinstance(first, Mapping | list) or getattr(first, "ndim", 0) > 0
    return isinstance(row, Mapping | Tensor)


def _split_item(item: Data) -> tuple[Data, Data]:
    """Return an item's input and its label, which may be None."""
    label = None
    if isinstance(item, list) and len(item) == 2 and np.isscalar(item[1]):
        item = tuple(item)
    if isinstance(item, tuple) and _is_item(item):
        if len(item) > 2 or (len(item) == 2 and as_array(item[1]).size != 1):
            raise ValueError(
                "Each item of X must be an input, or a pair of an input and one label, "
                f"got {len(item)} parts. Put several inputs into one dict."
            )
        item, label = (*item, None)[:2]
    if isinstance(item, Mapping):
        label = next((item[key] for key in _LABEL_KEYS if key in item), label)
        item = {key: value for key, value in item.items() if key not in _LABEL_KEYS}
    return item, label


def _stacked(rows: list[Data], name: str) -> Array:
    return _numbers(as_even([as_even(row, name) for row in rows], name), name)


def _numbers(values: Array, name: str) -> Array:
    if values.dtype.kind not in "biufO" or values.ndim == 0:
        raise ValueError(
            f"{name} must hold numbers for each row, got the dtype {values.dtype} and "
            f"the shape {values.shape}."
        )
    return check_array(values, ensure_2d=False, allow_nd=True, input_name=name)
