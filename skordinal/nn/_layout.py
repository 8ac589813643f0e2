"""Checking X at the classifier's edge, against what it was like in ``fit``."""

from collections.abc import Mapping
from typing import TypedDict

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data
from torch import Tensor

from skordinal._data import Data, Matrix, check_sparse, is_mapping, is_sparse
from skordinal.nn._inputs import Inputs, as_dict, as_even, as_items

# These are kept, as a batch is cast later. Any other dtype becomes the first.
_DTYPES = [np.dtype(code) for code in np.typecodes["AllInteger"]]
_DTYPES = [np.dtype(np.float64), np.dtype(np.float32), *_DTYPES]
_OPTIONS = {"accept_sparse": "csr", "allow_nd": True, "dtype": _DTYPES}


class Layout(TypedDict):
    """An array's number of axes or else a dict's keys, and whether it holds ids."""

    ndim: int | None
    keys: list[str] | None
    ids: bool


TABLE = Layout(ndim=2, keys=None, ids=False)


def read_training_inputs(estimator: BaseEstimator, X: Data) -> tuple[Inputs, Layout]:
    """Check X and record its features. Whether it holds ids is for the body to say."""
    items = as_items(X)
    sample = _in_memory(X if items is None else items[np.arange(1)].load())
    if isinstance(sample, dict) and is_mapping(sample):
        for name in "n_features_in_", "feature_names_in_":
            vars(estimator).pop(name, None)
        return items or sample, Layout(ndim=None, keys=sorted(sample), ids=False)
    array = validate_data(estimator, sample, **_OPTIONS)
    return items or array, Layout(ndim=array.ndim, keys=None, ids=False)


def read_inputs(estimator: BaseEstimator, X: Data, layout: Layout) -> Inputs:
    """Check X for a fitted network. Sequences and images may have another size."""
    items = as_items(X)
    sample = _in_memory(X if items is None else items[np.arange(1)].load())
    if isinstance(sample, dict) and is_mapping(sample):
        _check_form(None, sorted(sample), layout)
        return items or sample
    array: Matrix
    if layout == TABLE or hasattr(estimator, "feature_names_in_"):
        array = validate_data(estimator, sample, reset=False, **_OPTIONS)
    else:
        array = check_array(sample, input_name="X", **_OPTIONS)
    _check_form(array.ndim, None, layout)
    return items or array


def _in_memory(X: Data) -> Data:
    if is_sparse(X):
        check_sparse(X, "X")
    elif isinstance(X, Mapping):
        return as_dict(X)
    return as_even(X, "X") if isinstance(X, Tensor | list | tuple) else X


def _check_form(ndim: int | None, keys: list[str] | None, layout: Layout) -> None:
    if (ndim, keys) != (layout["ndim"], layout["keys"]):
        raise ValueError(
            f"X must have {_describe(layout['ndim'], layout['keys'])}, as in fit, got "
            f"{_describe(ndim, keys)}."
        )


def _describe(ndim: int | None, keys: list[str] | None) -> str:
    return f"{ndim} axes" if keys is None else f"the keys {keys}"
