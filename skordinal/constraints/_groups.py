"""Groups of rows, read from columns of X."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import _safe_indexing

from skordinal._frames import column_names
from skordinal.targets import as_labels, shape_of

# Each group gets its own rule, fitted on its own rows.
MAX_GROUPS = 100


@dataclass(frozen=True, eq=False)
class Groups:
    """The combinations of the features' values that occur. No features is one group.

    ``columns`` are the names that X had, by which an index finds its column again.
    """

    features: list[Any]
    values: list[tuple[Any, ...]]
    columns: list[str]

    @classmethod
    def of(cls, X: Any, features: list[Any], rows: Any = slice(None)) -> "Groups":
        """Find the groups among some rows of X."""
        values = _combinations(X, features, rows)[0] if features else [()]
        if len(values) > MAX_GROUPS:
            raise ValueError(
                f"feature {', '.join(map(repr, features))} must make at most "
                f"{MAX_GROUPS} groups, got {len(values)}. Bin a continuous column."
            )
        return cls(features, values, column_names(X) if features else [])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[Any]:
        """Each group's value, or its tuple of values if there are several features."""
        return list(map(_name, self.values))

    def assign(self, X: Any, rows: Any = slice(None)) -> NDArray[np.intp] | None:
        """Return the group of some rows of X, or None if there are no features."""
        if not self.features:
            return None
        features = self.features
        if self.columns and column_names(X):
            features = [f if isinstance(f, str) else self.columns[f] for f in features]
        values, inverse = _combinations(X, features, rows)
        position = {value: g for g, value in enumerate(self.values)}
        unseen = [_name(value) for value in values if value not in position]
        if unseen:
            raise ValueError(
                f"X has groups {unseen[:10]} in feature "
                f"{', '.join(map(repr, self.features))} that were unseen in fit, so "
                f"they have no rule. The known groups are {self.names}."
            )
        return np.array([position[value] for value in values], dtype=np.intp)[inverse]

    def membership(self, feature: Any) -> NDArray[np.float64]:
        """Return a 0/1 matrix that sums the groups by one feature's value."""
        column = [value[self.features.index(feature)] for value in self.values]
        _, codes = np.unique(column, return_inverse=True)
        return np.eye(codes.max() + 1)[codes].T


def _name(value: tuple[Any, ...]) -> Any:
    return value[0] if len(value) == 1 else value


def _combinations(
    X: Any, features: list[Any], rows: Any
) -> tuple[list[tuple[Any, ...]], NDArray[np.intp]]:
    """Return the sorted combinations of values, and each row's place among them."""
    columns = [_column(X, feature)[rows] for feature in features]
    inverse = np.zeros(len(columns[0]), dtype=np.intp)
    for column in columns:
        distinct, codes = np.unique(column, return_inverse=True)
        _, first, inverse = np.unique(
            inverse * len(distinct) + codes, return_index=True, return_inverse=True
        )
    return list(zip(*(c[first].tolist() for c in columns), strict=True)), inverse


def _column(X: Any, feature: Any) -> NDArray[Any]:
    if not hasattr(X, "shape"):
        X = np.asarray(X, dtype=object)
    n_columns = shape_of(X)[1] if len(shape_of(X)) == 2 else 0
    names = list(getattr(X, "columns", []))
    is_index = isinstance(feature, Integral) and -n_columns <= int(feature) < n_columns
    if not is_index and not (isinstance(feature, str) and feature in names):
        raise ValueError(
            f"feature must be a column of X, by name or index, got {feature!r}. X has "
            f"{n_columns} columns"
            + (
                f": {names[:30]}."
                if names
                else " and no names. In a Pipeline, set_output(transform='pandas') "
                "keeps them."
            )
        )
    if hasattr(X, "tocsr"):
        column = X.tocsr()[:, [feature]]
    else:
        column = _safe_indexing(X, feature, axis=1)
    return as_labels(column, f"feature {feature!r}")
