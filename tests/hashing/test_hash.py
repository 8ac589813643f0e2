import datetime
from decimal import Decimal
from hashlib import blake2b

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
from torch.utils.data import TensorDataset

from skordinal._data._containers import field_names
from skordinal._hashing._rows import row_draws

rng = np.random.default_rng(0)
X = (rng.normal(size=(40, 4)) * (rng.random((40, 4)) < 0.7)).round(2)
X[3, 1], X[5, 2], X[6, 0], X[30:] = np.nan, -np.inf, -0.0, X[0]
FRAME = pd.DataFrame(X, columns=list("abcd"))


def draws(rows, version=2, **kwargs):
    return row_draws(rows, 7, version, **kwargs)


def mix(x):
    x = (x + 0x9E3779B97F4A7C15) % 2**64
    x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
    return x ^ x >> 31


def bits_of(cell):
    if isinstance(cell, str):
        return int.from_bytes(blake2b(cell.encode(), digest_size=8).digest(), "little")
    if isinstance(cell, datetime.datetime):
        return mix(
            (cell - datetime.datetime(1970, 1, 1)) // datetime.timedelta(0, 0, 1)
        )
    if isinstance(cell, dict):
        entries = (mix(hash_of([v]) + mix(hash_of([k]))) for k, v in cell.items() if v)
        return sum(entries) % 2**64
    if cell is None or np.isnan(cell):
        return 0x7FC00000
    return int(np.float32(cell + 0.0).view(np.uint32))


def hash_of(row):
    bits = map(bits_of, row)
    return sum(mix(b + mix(j)) for j, b in enumerate(bits) if b) % 2**64


def by_hand(rows):
    hashes = list(map(hash_of, rows))
    mixed = (mix(mix(h + mix(7)) + hashes[:i].count(h)) for i, h in enumerate(hashes))
    return [(bits >> 11) / 2**53 for bits in mixed]


def test_the_stored_formula_is_kept():
    rows = [
        ["é", 1.5, None, datetime.datetime(2020, 1, 2), {"k": 2, "z": 0, "t": "x"}],
        ["None", 0, 3],
    ]
    assert draws(rows).tolist() == by_hand(rows)
    assert draws(X).tolist() == draws(X, version=1).tolist() == by_hand(X.tolist())


def test_version_1_reads_other_objects_by_their_text():
    rows = [[{"b": 1, "a": 2}, datetime.date(2020, 1, 2), "None"]]
    expected = by_hand([["{'b': 1, 'a': 2}", "2020-01-02", None]])
    assert draws(rows, version=1).tolist() == expected
    assert draws(pd.DataFrame(rows), version=1).tolist() == expected


def with_embedding(kind):
    return pl.DataFrame(
        {"a": X[:, 0], "e": pl.Series(X[:, 1:3]).cast(kind), "d": X[:, 3]}
    )


UNREAD_BY_VERSION_1 = {
    "arrow": pa.table(FRAME),
    "arrow batch": pa.record_batch(FRAME),
    "dask": dd.from_pandas(FRAME, npartitions=3),
    "polars lazy": pl.LazyFrame(FRAME),
    "polars embedding": with_embedding(pl.Array(pl.Float32, 2)),
    "arrow embedding": with_embedding(pl.Array(pl.Float32, 2)).to_arrow(),
    "dict": {"z": X[:, 3], "a": sp.csr_array(X[:, :2]), "m": X[:, 2].tolist()},
    "SliceDict": SliceDict(b=torch.tensor(X[:, 1:]), a=X[:, 0]),
    "grad": torch.tensor(X, requires_grad=True),
    "sparse tensor": torch.tensor(X).to_sparse(),
}
OTHERS = {
    "fortran": np.asfortranarray(X),
    "big-endian": X.astype(">f8"),
    "images": X.reshape(-1, 2, 2),
    "records": FRAME.to_records(index=False),
    "list of arrays": list(X),
    "list of tensors": list(torch.tensor(X, requires_grad=True)),
    "nested lists": [[row[0], [row[1], (row[2],)], row[3]] for row in X],
    "decimals": [[Decimal(str(v)) for v in row] for row in X],
    "nullable": FRAME.astype("Float64"),
    "repeated names": FRAME.set_axis(list("aabb"), axis=1),
    "polars list": with_embedding(pl.List(pl.Float64)),
    "pandas embedding": with_embedding(pl.List(pl.Float64)).to_pandas(),
    "dataset": TensorDataset(torch.tensor(X), torch.arange(40)),
    "lil": sp.lil_array(X),
}


@pytest.mark.parametrize("name", [*UNREAD_BY_VERSION_1, *OTHERS])
def test_equal_numbers_draw_equally_in_every_container(name):
    assert_array_equal(draws((UNREAD_BY_VERSION_1 | OTHERS)[name]), draws(X))


@pytest.mark.parametrize("name", UNREAD_BY_VERSION_1)
def test_released_models_read_the_containers_that_they_crashed_on(name):
    assert_array_equal(draws(UNREAD_BY_VERSION_1[name], version=1), draws(X))


def test_text_times_and_missing_values_draw_equally_in_every_container():
    day = datetime.datetime(2021, 3, 4, 5, 6, 7, 8)
    columns = {
        "text": ["a", None, "None", "b"],
        "kind": ["x", "y", None, "x"],
        "flag": [True, None, False, True],
        "long": [2**53 + 2**29 + 1, 1, 0, -5],
        "time": [day, None, day.replace(year=1960), day],
        "zoned": [day.replace(tzinfo=datetime.UTC), None, None, None],
        "date": [day.date(), None, day.date(), day.date()],
        "span": [day - day, None, datetime.timedelta(-2), datetime.timedelta(1)],
        "tokens": [["p", "q"], [], None, ["r"]],
        "struct": [{"v": i, "u": "s"} for i in range(4)],
    }
    expected = draws(list(zip(*columns.values(), strict=True)))
    polars = pl.DataFrame(columns).with_columns(
        pl.col("kind").cast(pl.Categorical),
        pl.col("zoned").dt.convert_time_zone("Asia/Tokyo"),
        pl.col("time").dt.cast_time_unit("ns"),
    )
    for same in [
        columns,
        pd.DataFrame(columns),
        pd.DataFrame(columns).to_numpy(),
        pd.DataFrame(columns).to_dict("records"),
        polars,
        polars.to_arrow(),
        polars.to_pandas(),
        polars.to_dicts(),
        pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    ]:
        assert_array_equal(draws(same, columns=list(columns)), expected)


@pytest.mark.parametrize("named", [False, True])
def test_the_order_of_keys_changes_no_draw(named):
    backwards = FRAME[list("dcba")]
    for form in "records", "list":
        one, other = FRAME.to_dict(form), backwards.to_dict(form)
        names = field_names(other) if named else []
        assert_array_equal(draws(one, columns=names), draws(other, columns=names))
        if named:
            assert_array_equal(draws(one, columns=names), draws(X))


def test_rows_that_differ_draw_differently():
    rows = [[1, 0], [0, 1], "1", "", None, "None", {"a": 1}, {"b": 1}, {"a": 2}]
    rows += [{"a": 1, "b": 2}, {"a": 2, "b": 1}, {"a", "b"}, {"a", "c"}, 1j]
    rows += [np.datetime64("2020-01-01T00:00:00") + second for second in range(3)]
    assert len(set(draws(rows, mix_equal_rows=False))) == len(rows)


def test_a_large_table_draws_as_its_parts_do():
    large = rng.random((70_000, 4))
    expected = [draws(large[[i]])[0] for i in (0, 65_536, 69_999)]
    for same in large, pl.DataFrame(large), sp.csr_array(large):
        assert draws(same)[[0, 65_536, 69_999]].tolist() == expected
