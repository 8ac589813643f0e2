"""Users' arrays of outputs, checked and brought into the order of the classes."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from sklearn.utils import check_array

from skordinal._data import (
    Data,
    Field,
    Label,
    Matrix,
    Plain,
    Target,
    column_labels,
    float_dtype,
    is_sparse,
    is_unnamed,
    plain_label,
    shape_of,
    to_host,
    warn,
)
from skordinal._streaming import Source, Streamed, as_floats, as_probabilities, map_rows

_CURE = " For logits or scores, set response='logits' or response='score'."
_RESHAPE = " Reshape your data to one row with X.reshape(1, -1)."


@dataclass(frozen=True)
class Layout:
    """What X was in ``fit``: its kind, its width and any column names.

    ``is_reordered`` says that an estimator had to move its base model's columns into
    the order of the classes, so that the model's raw outputs would be misread.
    """

    response: str
    n_columns: int
    columns: list[Label]
    is_reordered: bool = False

    @property
    def names(self) -> list[str]:
        """The column names if all are text, which scikit-learn asks of features."""
        texts = [name for name in self.columns if isinstance(name, str)]
        return texts if len(texts) == len(self.columns) else []

    @classmethod
    def of(cls, X: Data, response: str, target: Target) -> tuple[Self, Source]:
        """Describe the X of ``fit``, and read it."""
        matrix, given = _as_matrix(X), column_labels(X)
        is_distinct = len(set(given)) == len(given)
        layout = cls(response, matrix.shape[1], given if is_distinct else [])
        if not layout._fits(target):
            kind = "label" if target.multilabel else "class"
            raise ValueError(
                f"X must have one column for each {kind} of y ({len(target)}), got "
                f"{layout.n_columns}. X is a model's outputs, not its features. If y "
                "lacks a class that has a column, list them all in classes=. For one "
                "number that rises with the classes, set response='score'."
            )
        return layout, map_rows(partial(layout._checked, given, target), matrix)

    def read(self, X: Data, target: Target) -> Source:
        matrix = _as_matrix(X)
        if matrix.shape[1] != self.n_columns:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but DecisionRule is expecting "
                f"{self.n_columns} features as input."
                + (_RESHAPE if len(shape_of(X)) == 1 else "")
            )
        given = column_labels(X)
        if self.is_reordered and is_unnamed(given):
            warn(
                f"X is read in the order of classes_, {target.labels[:20]}, but the "
                "base model gives its outputs in sorted order, and a lone margin with "
                "the other sign. To be safe, name X's columns after their classes, as "
                "in pandas.DataFrame(X, columns=model.estimator_.classes_)."
            )
        return map_rows(partial(self._checked, given, target), matrix)

    def to_data(self) -> Plain:
        return {
            "n_columns": self.n_columns,
            "names": list(map(plain_label, self.columns)),
            "reordered": self.is_reordered,
        }

    @classmethod
    def from_data(cls, data: Field, response: str, target: Target) -> Self:
        names = [name.label() for name in data["names"].items()]
        layout = cls(
            response, data["n_columns"].integer(1), names, data["reordered"].flag()
        )
        data["n_columns"].require(layout._fits(target), "suit the classes")
        is_whole = len(set(names)) == len(names) and len(names) in (0, layout.n_columns)
        data["names"].require(is_whole, "name every column or none")
        return layout

    def _fits(self, target: Target) -> bool:
        may_be_one = self.response == "score" or len(target) == 2
        is_one = self.n_columns == 1 and may_be_one and not target.multilabel
        return is_one or self.n_columns == len(target)

    def _checked(self, given: list[Label], target: Target, matrix: Matrix) -> Matrix:
        order = self._order(given, target)
        if order is not None and order != sorted(order):
            matrix = matrix[:, order]
        if self.response == "proba":
            return as_probabilities(matrix, "X", _CURE)
        if is_sparse(matrix):
            raise TypeError(
                f"X must be dense for response={self.response!r}, as an entry that is "
                "not stored has no clear meaning. Sparse input must be probabilities."
            )
        values = as_floats(matrix, float_dtype(matrix), "X")
        # A logit of -inf is the log of a probability of 0.
        invalid = (
            np.isnan(values) if self.response == "logits" else ~np.isfinite(values)
        )
        if invalid.any():
            got = "NaN" if np.isnan(values[invalid][0]) else "inf"
            raise ValueError(f"X must hold finite numbers, got {got}.")
        return values

    def _order(self, given: list[Label], target: Target) -> list[int] | None:
        """Return the column of each class, or None if the names say nothing."""
        order = order_by_labels(given, target)
        if order is not None:
            return order
        if not is_unnamed(given):
            self._check_names(given, target)
        order = _positions(self.columns, given)
        fitted = None if order else order_by_labels(self.columns, target)
        if fitted and fitted != sorted(fitted):
            raise ValueError(
                f"X needs column names, as in fit its columns, {self.columns[:20]}, "
                f"were not in the order of y's labels, {target.labels[:20]}. Pass a "
                "DataFrame, or fit on columns in that order."
            )
        return order or None

    def _check_names(self, given: list[Label], target: Target) -> None:
        texts = list(map(str, given))
        labels = list(map(str, target.labels if _has_names(target) else ()))
        if len(given) == 1 and len(labels) == 2 and texts[0] in labels:
            if texts[0] == labels[0]:
                raise ValueError(
                    f"X's one column must be that of the second class, "
                    f"{target.labels[1]!r}, but it is named {given[0]!r}."
                )
            return
        is_known = _positions(self.columns, given) is not None
        if not is_known and not is_unnamed(self.columns):
            raise ValueError(
                f"X must have the columns that it had in fit, {self.columns[:20]}, got "
                f"{given[:20]}."
            )
        is_shuffled = is_known and is_unnamed(self.columns)
        if len(given) > 1 and not is_shuffled and not set(labels).isdisjoint(texts):
            raise ValueError(
                f"X's columns {given[:20]} are only partly named after y's labels, "
                f"{target.labels[:20]}. Name them all so, or pass a plain array."
            )


def order_by_labels(given: list[Label], target: Target) -> list[int] | None:
    """Return each class's column in a frame whose columns are named after them."""
    if not given or not _has_names(target):
        return None
    as_text = _positions(list(map(str, target.labels)), list(map(str, given)))
    return _positions(target.labels, given) or as_text


def with_named_classes(target: Target, X: Data) -> Target:
    """Add the classes that y lacks but that a frame has columns for."""
    names = column_labels(X)
    if target.declared or target.multilabel or not set(target.labels) < set(names):
        return target
    return target.including(names, "X's columns")


def _has_names(target: Target) -> bool:
    return not target.multilabel or bool(target.names)


def _positions(
    wanted: list[Label] | list[str], given: list[Label] | list[str]
) -> list[int] | None:
    position = {name: j for j, name in enumerate(given)}
    if len(position) == len(given) == len(wanted) and position.keys() == set(wanted):
        return [position[name] for name in wanted]
    return None


def _as_matrix(X: Data) -> Source:
    if isinstance(X, Streamed):
        return X
    matrix = to_host(X)
    if matrix.ndim == 1:
        matrix = matrix.reshape(-1, 1)
    if matrix.ndim != 2 or 0 in matrix.shape or matrix.dtype.kind == "c":
        # It raises, in the words that scikit-learn's users know.
        check_array(matrix, accept_sparse=True, dtype=None, input_name="X")
    return to_host(matrix)
