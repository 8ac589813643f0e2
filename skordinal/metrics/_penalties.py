"""Metrics built from a matrix, whose rows and columns may carry labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skordinal._data import (
    Data,
    Floats,
    Label,
    Target,
    as_array,
    as_frame,
    column_labels,
    warn,
)
from skordinal.metrics._actions import without_actions
from skordinal.metrics._definitions import Definition
from skordinal.metrics._names import is_numbering, places_of
from skordinal.metrics._utility import Formula


def read_matrix(matrix: Data, n_actions: int = 0) -> tuple[Data, list[list[Label]]]:
    """Return a matrix's values and, for a frame, the names of its rows and columns."""
    frame = as_frame(matrix)
    if frame is None or not (columns := column_labels(matrix)):
        return matrix, []
    values = [as_array(column.to_native()) for column in frame.iter_columns()]
    rows = matrix.index.tolist() if hasattr(matrix, "index") else []
    if len(columns) == len(frame) + n_actions + 1:
        # A frame without an index holds the rows' names in its first column.
        first = values[0].tolist()
        if values[0].dtype.kind in "OUT" or (
            not is_numbering(columns) and None not in places_of(first, columns[1:])
        ):
            rows, columns, values = first, columns[1:], values[1:]
    return np.column_stack(values), [rows, columns]


@dataclass(frozen=True, eq=False, kw_only=True)
class Penalised(Definition):
    """``func`` of the confusion and a penalty for each true class and decision."""

    penalties: Floats
    # The names of the matrix's rows and columns. An empty list is no names.
    rows: list[Label]
    columns: list[Label]

    def evaluate(
        self, y_true: Data, y_pred: Data, target: Target, sample_weight: Data
    ) -> float:
        """Leave out the named classes that these rows lack, as they add nothing."""
        metric, labels = self, without_actions(target).labels
        if len(labels) < len(self.penalties) and not target.multilabel:
            rows, columns = self._found(labels)
            if rows and columns and not all(map(is_numbering, self._axes())):
                penalties = self.penalties[np.ix_(rows, columns + self._split()[1])]
                columns_left = [*labels, *self.actions]
                metric = replace(
                    self, penalties=penalties, rows=labels, columns=columns_left
                )
        return Definition.evaluate(metric, y_true, y_pred, target, sample_weight)

    def _for_classes(self, target: Target) -> Formula:
        labels, size = target.labels, len(self.penalties)
        if size != len(target):
            raise ValueError(
                f"metric {self.name} has a matrix for {size} classes, but y has "
                f"{len(target)}: {labels[:20]}. Give the classes, in the matrix's "
                "order, with classes=."
            )
        rows, columns = self._found(labels)
        of_classes, of_actions = self._split()
        is_named = bool(rows)
        if not is_named:
            rows, columns = list(range(size)), of_classes
        penalties = self.penalties[np.ix_(rows, columns + of_actions)]
        formula = partial(
            self.func, penalties=np.pad(penalties, [(0, len(of_actions)), (0, 0)])
        )
        foreign = [
            names
            for names in self._axes()
            if not is_numbering(names) and None in places_of(labels, names)
        ]
        if foreign and (is_named or not target.declared):
            assumed = [labels[i] for i in np.argsort(rows)]
            warn(
                f"The matrix of {self.name} has the labels {foreign[0][:20]}, which "
                f"are not y's, so they are taken to mean {assumed[:20]}. Label it "
                "with y's classes."
            )
        elif not is_named:
            self._warn_of_assumed_order(formula, target)
        return formula

    def _split(self) -> tuple[list[int], list[int]]:
        """Return the columns of the classes, and those of the actions."""
        n_classes, n_columns = self.penalties.shape
        named = [] if is_numbering(self.columns) else self.columns
        of_actions = _all_or_none(self.actions, named, self.name)
        of_actions = of_actions or list(range(n_classes, n_columns))
        return [j for j in range(n_columns) if j not in of_actions], of_actions

    def _axes(self) -> tuple[list[Label], list[Label]]:
        """Return the names that the rows and the columns give to the classes."""
        kept = self._split()[0] if self.columns else []
        return self.rows, [self.columns[j] for j in kept]

    def _found(self, labels: list[Label]) -> tuple[list[int], list[int]]:
        """Return each class's row and column. A side without names copies the other."""
        rows, columns = (_all_or_none(labels, n, self.name) for n in self._axes())
        of_classes = self._split()[0]
        return rows or columns, [of_classes[j] for j in columns or rows]


def _all_or_none(labels: Sequence[Label], names: list[Label], metric: str) -> list[int]:
    """Return where the names hold the labels, or nothing if they are unrelated."""
    found = [place for place in places_of(labels, names) if place is not None]
    if len(set(found)) == len(labels):
        return found
    if found and not is_numbering(names):
        raise ValueError(
            f"The matrix of {metric} has the labels {names[:20]}, which are only "
            f"partly {list(labels)[:20]}. Name them all so, or pass a plain array."
        )
    return []
