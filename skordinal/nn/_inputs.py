"""The forms of X that a network takes: an array, a dict of arrays, or a dataset.

``read_inputs`` checks X at the classifier's edge. Inner code then takes rows from any
form with ``select_rows`` and ``load_rows``.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias, TypedDict, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from skordinal._data._containers import (
    as_array,
    dense,
    is_mapping,
    is_sparse,
    n_rows_of,
)
from skordinal._data._sparse import check_sparse
from skordinal._data._types import Array, Data, Foreign, Indices, Matrix

# Dense rows in memory. A dict holds the keyword arguments of the user's module.
LoadedRows: TypeAlias = Array | dict[str, Array]

# Where a dict holds its labels, as Hugging Face names them. The module gets neither.
_LABEL_KEYS = ("labels", "label")

# These dtypes are kept, since each batch is cast later. Any other becomes float64.
_KEPT_DTYPES = [np.dtype(code) for code in ("d", "f", *np.typecodes["AllInteger"])]
_CHECK_OPTIONS = {"accept_sparse": "csr", "allow_nd": True, "dtype": _KEPT_DTYPES}


class InputLayout(TypedDict):
    """The form that X had in ``fit``. It is a dict so that it is stored as plain data.

    An array has ``ndim`` and a dict has ``keys``; the other is None. ``ids`` says
    whether X holds integers that the module looks up, such as token ids.
    """

    ndim: int | None
    keys: list[str] | None
    ids: bool


TABLE_LAYOUT = InputLayout(ndim=2, keys=None, ids=False)


@dataclass(frozen=True, eq=False)
class Items:
    """Some rows of a dataset, which are loaded only when a batch needs them."""

    dataset: Dataset[Data]
    rows: Indices

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Indices) -> "Items":
        return Items(self.dataset, self.rows[rows])

    def load(self) -> LoadedRows:
        """Return the items' inputs, stacked into one array or a dict of arrays."""
        inputs = [_split_item(self.dataset[row])[0] for row in self.rows.tolist()]
        if not isinstance(inputs[0], dict):
            return _stack(inputs, "X")
        keys = inputs[0].keys()
        if not all(isinstance(item, dict) and item.keys() == keys for item in inputs):
            raise ValueError(f"Every item of X must have the keys {list(keys)}.")
        return {
            key: _stack([item[key] for item in inputs], f"X[{key!r}]") for key in keys
        }

    def labels(self) -> list[Data] | None:
        """Return the items' labels, or None if any item has none."""
        labels = [_split_item(self.dataset[row])[1] for row in self.rows.tolist()]
        if any(label is None for label in labels):
            return None
        return [as_array(label).item() for label in labels]


Inputs: TypeAlias = Matrix | dict[str, Array] | Items


def read_inputs(
    estimator: BaseEstimator, X: Data, fitted: InputLayout | None = None
) -> tuple[Inputs, InputLayout]:
    """Check X against the layout of ``fit``, or else record its features.

    Sequences and images may have another size than in ``fit``. Of a dataset only the
    first row is checked. The layout's ``ids`` is left for the module to settle.
    """
    items = _as_items(X)
    rows: Foreign = X if items is None else items[np.arange(1)].load()
    check_sparse(rows, "X")
    if isinstance(rows, Tensor | list | tuple):
        rows = _as_rectangular(rows, "X")
    if is_mapping(rows):
        inputs, _ = _split_item(rows)
        rows = {key: _as_numbers(value, f"X[{key!r}]") for key, value in inputs.items()}
        n_rows_of(rows)  # Raises if the lengths differ.
        layout = InputLayout(ndim=None, keys=sorted(rows), ids=False)
    else:
        if fitted in (None, TABLE_LAYOUT) or hasattr(estimator, "feature_names_in_"):
            rows = validate_data(
                estimator, rows, reset=fitted is None, **_CHECK_OPTIONS
            )
        else:
            rows = check_array(rows, input_name="X", **_CHECK_OPTIONS)
        layout = InputLayout(ndim=rows.ndim, keys=None, ids=False)
    if fitted is not None and _describe(layout) != _describe(fitted):
        raise ValueError(
            f"X must have {_describe(fitted)}, as in fit, got {_describe(layout)}."
        )
    return rows if items is None else items, layout


def labels_in(X: Data) -> Data:
    """Return the labels that a dataset or a dict holds, if any."""
    if is_mapping(X):
        labels = _split_item(X)[1]
        return as_array(labels) if isinstance(labels, Tensor) else labels
    items = _as_items(X)
    return None if items is None else items.labels()


def select_rows(X: Inputs, rows: Indices) -> Inputs:
    """Return these rows in the form of X, without loading a dataset's."""
    if isinstance(X, dict):
        return {key: values[rows] for key, values in X.items()}
    return X[rows]


def load_rows(X: Inputs, rows: Indices) -> LoadedRows:
    """Return these rows, dense and in memory."""
    part = select_rows(X, rows)
    if isinstance(part, Items):
        return part.load()
    return part if isinstance(part, dict) else np.asarray(dense(part))


def _describe(layout: InputLayout) -> str:
    keys = layout["keys"]
    return f"{layout['ndim']} axes" if keys is None else f"the keys {keys}"


def _as_items(X: Data) -> Items | None:
    """Wrap X if it is a dataset, and return None otherwise.

    A list of a dataset's items counts too, since scikit-learn's splitters make those.
    """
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
    return Items(cast("Dataset[object]", X), np.arange(len(X)))


def _as_rectangular(values: Data, name: str) -> Array:
    """Return an array, or raise if the rows have different shapes."""
    try:
        return as_array(values)
    except ValueError as error:
        raise ValueError(
            f"The rows of {name} must have one shape. Pad the sequences, or resize "
            "the images."
        ) from error


def _is_item(row: Data) -> bool:
    """Return whether this is a dataset's item, and not a row of a nested list."""
    if isinstance(row, tuple) and row:
        first = row[0]
        return isinstance(first, Mapping | list) or getattr(first, "ndim", 0) > 0
    return isinstance(row, Mapping | Tensor)


def _split_item(item: Data) -> tuple[Foreign, Data]:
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
        if len(item) == 2:
            label = item[1]
        item = item[0]
    if isinstance(item, Mapping):
        label = next((item[key] for key in _LABEL_KEYS if key in item), label)
        item = {key: value for key, value in item.items() if key not in _LABEL_KEYS}
    return item, label


def _stack(rows: list[Data], name: str) -> Array:
    return _as_numbers([_as_rectangular(row, name) for row in rows], name)


def _as_numbers(rows: Data, name: str) -> Array:
    """Return finite numbers with an axis of rows, or raise."""
    values = _as_rectangular(rows, name)
    if values.dtype.kind not in "biufO" or values.ndim == 0:
        raise ValueError(
            f"{name} must hold numbers for each row, got the dtype {values.dtype} and "
            f"the shape {values.shape}."
        )
    return check_array(values, ensure_2d=False, allow_nd=True, input_name=name)
