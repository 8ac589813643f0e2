"""Slices of the rows, such as months or sites, and a rule's results in each."""

from dataclasses import dataclass
from datetime import datetime, time
from typing import Self, TypedDict, TypeGuard

import numpy as np

from skordinal._data._containers import (
    column_labels,
    columns_of,
    declared_order,
    n_rows_of,
)
from skordinal._data._names import find_column
from skordinal._data._types import Array, Data, Indices, Label
from skordinal._data._validation import (
    as_labels,
    check_same_length,
    ranked_combinations,
)
from skordinal._uncertainty._limits import Bootstrap
from skordinal.inspection._evaluation import (
    Evaluation,
    Finding,
    judge,
)

# Each slice is resampled on its own. More than this are refused, as they would take
# long and most likely come from a column that is not binned.
MAX_SLICES = 1000


class SliceTable(TypedDict):
    """The columns of a report's ``slices``."""

    slice: list[Label]
    n_rows: list[int]
    score: list[float]
    low: list[float]
    high: list[float]
    shares: list[dict[Label, float]]
    constraints: list[list[Finding]]


@dataclass(frozen=True)
class Slices:
    """The slices' names in order, and each row's position among them."""

    names: list[Label]
    codes: Indices

    @classmethod
    def read(cls, by: Data, X: Data, name: str) -> Self:
        """Read a column of X, a value for each row, or a table of such columns.

        Errors call the argument ``name``.
        """
        if isinstance(by, str | int | np.integer):
            by = _column_of(X, by, name)
        elif _are_column_names(by, X):
            by = {key: _column_of(X, key, name) for key in by}
        columns = columns_of(by)
        labels = [_as_names(column, n_rows_of(X), name) for column in columns]
        names, codes = ranked_combinations(labels, list(map(declared_order, columns)))
        if len(names) > MAX_SLICES:
            raise ValueError(
                f"{name} must make at most {MAX_SLICES:,} slices, got {len(names):,}. "
                "Bin a continuous column, such as a time into months."
            )
        return cls([parts[0] if len(parts) == 1 else parts for parts in names], codes)

    def table(self, evaluation: Evaluation, bootstrap: Bootstrap) -> SliceTable:
        """Return the tuned decisions' results in each slice that has any weight."""
        codes = self.codes[evaluation.sample.rows]
        present = np.unique(codes)
        parts = [evaluation.take(np.flatnonzero(codes == code)) for code in present]
        scores = [part.score(part.sample.outputs, bootstrap) for part in parts]
        return SliceTable(
            slice=[self.names[code] for code in present],
            n_rows=[len(part.sample) for part in parts],
            score=[interval.value for interval in scores],
            low=[interval.low for interval in scores],
            high=[interval.high for interval in scores],
            shares=[part.shares() for part in parts],
            constraints=[judge(part, bootstrap) for part in parts],
        )


def slice_text(name: Label) -> str:
    """Return a slice's name as text, with a midnight written as its date."""
    if isinstance(name, tuple):
        return ", ".join(map(slice_text, name))
    if isinstance(name, datetime) and name.time() == time():
        return str(name.date())
    return str(name)


def _are_column_names(by: Data, X: Data) -> TypeGuard[list[str]]:
    if not isinstance(by, list) or not by or len(by) == n_rows_of(X):
        return False
    names = column_labels(X)
    return all(isinstance(key, str) and key in names for key in by)


def _column_of(X: Data, key: Label, name: str) -> Data:
    try:
        return find_column(X, key, "X")
    except ValueError as error:
        raise ValueError(
            f"{name} must hold a value for each row, or name a column of X, got "
            f"{key!r}. The names of X's columns are {column_labels(X)[:30]}."
        ) from error


def _as_names(column: Data, n_rows: int, name: str) -> Array:
    """Return a column's checked values, as they are to name the slices."""
    labels = as_labels(column, name, mixed=True)
    check_same_length(n_rows, len(labels), f"X and {name}")
    if labels.dtype.kind in "mM" and np.datetime_data(labels.dtype)[0] == "ns":
        # Python has no nanoseconds, so NumPy would name these by bare integers.
        return labels.astype(f"{labels.dtype.kind}8[us]")
    return labels
