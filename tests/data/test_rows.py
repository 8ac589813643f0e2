import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from numpy.testing import assert_array_equal
from skorch.helper import SliceDict

from skordinal._data._containers import as_array, n_rows_of, row_slices, take

VALUES = np.arange(12.0).reshape(6, 2)
COLUMNS = {"a": VALUES[:, 0], "b": VALUES[:, 1]}
FRAME = pd.DataFrame(COLUMNS, index=[5, 3, 3, 9, 0, 1])
CONTAINERS = {
    "array": VALUES,
    "list": VALUES.tolist(),
    "tuple": tuple(VALUES.tolist()),
    "pandas": FRAME,
    "repeated names": FRAME.set_axis(["a", "a"], axis=1),
    "polars": pl.DataFrame(COLUMNS),
    "polars lazy": pl.LazyFrame(COLUMNS),
    "arrow": pa.table(COLUMNS),
    "arrow batch": pa.record_batch(COLUMNS),
    "dict": COLUMNS,
    "SliceDict": SliceDict(**COLUMNS),
    "tensor": torch.tensor(VALUES, requires_grad=True),
    "sparse tensor": torch.tensor(VALUES).to_sparse(),
    "dask frame": dd.from_pandas(FRAME, npartitions=2, sort=False),
    "dask array": da.from_array(VALUES, chunks=4),
    "dask unknown chunks": dd.from_pandas(FRAME, npartitions=2, sort=False).values,
    "csr_matrix": sp.csr_matrix(VALUES),
} | {
    name: sp.csr_array(VALUES).asformat(name)
    for name in ["csr", "csc", "coo", "bsr", "dia", "lil", "dok"]
}


def values_of(X):
    if sp.issparse(X):
        return X.toarray()
    return np.column_stack(list(X.values())) if isinstance(X, dict) else as_array(X)


@pytest.mark.parametrize("rows", [np.array([4, 0, 4, 2]), slice(1, 4)], ids=str)
@pytest.mark.parametrize("name", CONTAINERS)
def test_rows_are_taken_by_position_in_their_own_container(name, rows):
    X = CONTAINERS[name]
    part = take(X, rows)
    assert type(part) is type(X)
    assert (n_rows_of(X), n_rows_of(part)) == (6, len(VALUES[rows]))
    assert_array_equal(values_of(part), VALUES[rows])


@pytest.mark.parametrize(
    "make",
    [pd.Series, pd.Index, pd.Categorical, pl.Series, pa.array, np.array, list],
)
def test_rows_are_taken_from_one_column(make):
    texts = make(["a", "b", "c"])
    assert n_rows_of(texts) == 3
    assert as_array(take(texts, np.array([2, 0]))).tolist() == ["c", "a"]


def test_a_dict_with_columns_of_different_lengths_is_refused():
    with pytest.raises(ValueError, match="'a': 2, 'b': 3"):
        n_rows_of({"a": [1, 2], "b": [1, 2, 3]})


def test_slices_cover_each_row_once():
    assert row_slices(5, 2) == [slice(0, 2), slice(2, 4), slice(4, 5)]
    assert row_slices(2, 0) == [slice(0, 1), slice(1, 2)]
    assert row_slices(0, 3) == []
