"""Tables whose rows are repeated, with the cut that each one asks about."""

from dataclasses import dataclass
from typing import Self

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp

from skordinal._data import Data, Floats, Foreign, Indices, Mask, is_sparse, take
from skordinal.ordinal._base import Grades


def is_frame(X: Data) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def with_cut(X: Data, rows: Indices, positions: Indices) -> Data:
    """Return some rows of a frame, an array or a CSR matrix, with one more column."""
    table: Foreign = take(X, rows)
    if is_frame(table):
        frame = nw.from_native(table, eager_only=True)
        frame = frame.rename({name: str(name) for name in frame.columns})
        name = "cut"
        while name in frame.columns:
            name += "_"
        series = nw.new_series(name, positions, backend=frame.implementation)
        return frame.with_columns(series).to_native()
    # The narrowest type leaves X's own as it is.
    column = positions.astype(np.uint8)[:, None]
    if is_sparse(table):
        # LightGBM predicts from no sparse array, only from a matrix.
        return sp.hstack([sp.csr_matrix(table), sp.csr_matrix(column)], format="csr")
    return np.hstack([table, column])


@dataclass(frozen=True, eq=False)
class Repeats:
    """Each row once for each cut, and whether its class is at most that cut."""

    X: Data
    at_most: Mask
    weights: Floats | None

    @classmethod
    def of(cls, X: Data, grades: Grades, cuts: Indices, rows: Indices) -> Self:
        positions, each = (
            np.tile(np.arange(len(cuts)), len(rows)),
            rows.repeat(len(cuts)),
        )
        return cls(
            with_cut(X, each, positions),
            grades.codes[each] <= cuts[positions],
            repeated_weights(grades, cuts, rows),
        )


def repeated_weights(grades: Grades, cuts: Indices, rows: Indices) -> Floats | None:
    return None if grades.weights is None else grades.weights[rows].repeat(len(cuts))
