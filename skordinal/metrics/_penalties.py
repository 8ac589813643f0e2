"""Metrics that are built from a matrix of penalties, which may carry labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from skordinal._data._containers import as_array, as_frame, column_labels, shape_of
from skordinal._data._names import (
    find_names,
    is_unnamed,
    match_names,
)
from skordinal._data._target import Target
from skordinal._data._types import Data, Floats, Label
from skordinal._data._validation import as_amounts, weights_or_ones
from skordinal.metrics._definitions import Definition, without_actions
from skordinal.metrics._utility import Formula, unavailable


def read_matrix(matrix: Data, n_actions: int = 0) -> tuple[Data, list[list[Label]]]:
    """Return a matrix's values and, for a frame, the names of its rows and columns."""
    frame = as_frame(matrix)
    columns = column_labels(matrix)
    if frame is None or not columns:
        return matrix, []
    values = [as_array(column.to_native()) for column in frame.iter_columns()]
    rows = matrix.index.tolist() if hasattr(matrix, "index") else []
    has_extra_column = len(columns) == len(frame) + n_actions + 1
    if has_extra_column:
        # A frame without an index holds the rows' names in its first column.
        first = values[0].tolist()
        is_text = values[0].dtype.kind in "OUT"
        if is_text or (
            not is_unnamed(columns) and None not in match_names(first, columns[1:])
        ):
            return np.column_stack(values[1:]), [first, columns[1:]]
    return np.column_stack(values), [rows, columns]


@dataclass(frozen=True, eq=False, kw_only=True)
class Penalised(Definition):
    """A metric with a penalty for each true class and decision: a cost or a kappa."""

    penalties: Floats
    # The names of the matrix's rows and columns. Each is empty if there are none.
    rows: list[Label]
    columns: list[Label]

    def evaluate(
        self,
        y_true: Data,
        y_pred: Data,
        target: Target,
        sample_weight: Data,
        amounts: Data = None,
    ) -> float:
        """Score predictions, which may lack some of the classes that it names."""
        metric = self._restricted_to(target)
        return Definition.evaluate(
            metric, y_true, y_pred, target, sample_weight, amounts
        )

    def _restricted_to(self, target: Target) -> Definition:
        """Drop the named classes that the target lacks, since they add nothing."""
        labels = without_actions(target).labels
        if target.multilabel or len(labels) >= len(self.penalties):
            return self
        named = self._by_name(labels)
        if named is None or all(map(is_unnamed, self._class_names())):
            return self
        return replace(
            self, penalties=named, rows=labels, columns=[*labels, *self.actions]
        )

    def _func_for(self, target: Target) -> Formula:
        # No row has an action as its true class, so the actions' rows are zeros.
        square = np.pad(self.in_order_of(target), [(0, len(self.actions)), (0, 0)])
        return partial(self.func, penalties=square)

    def in_order_of(self, target: Target) -> Floats:
        """Return the matrix in the order of the classes, and then of the actions."""
        labels = target.labels
        size = len(self.penalties)
        if size != len(target):
            raise ValueError(
                f"metric {self.name} has a matrix for {size} classes, but y has "
                f"{len(target)}: {labels[:20]}. Give the classes, in the matrix's "
                "order, with classes=."
            )
        named = self._by_name(labels)
        return self.penalties.take(self._column_order(), 1) if named is None else named

    def check_order(self, target: Target) -> None:
        """Refuse also a matrix that has other labels than y's."""
        labels = without_actions(target).labels
        for names in self._class_names():
            is_labelled = not (target.multilabel or is_unnamed(names))
            if is_labelled and not self._positions(labels, names):
                raise ValueError(
                    f"The matrix of {self.name} has the labels {names[:20]}, which are "
                    f"not y's, {labels[:20]}. Label it with y's classes."
                )
        super().check_order(target)

    def _depends_on_order(self, target: Target) -> bool:
        is_named = self._by_name(target.labels) is not None
        return not is_named and super()._depends_on_order(target)

    def _column_order(self) -> list[int]:
        """Return the classes' columns, then the actions', which are named or last."""
        names = [] if is_unnamed(self.columns) else self.columns
        named = self._positions(self.actions, names)
        return [j for j in range(self.penalties.shape[1]) if j not in named] + named

    def _class_names(self) -> tuple[list[Label], list[Label]]:
        """Return the names that the rows and the columns give to the classes."""
        if not self.columns:
            return self.rows, []
        class_columns = self._column_order()[: len(self.penalties)]
        return self.rows, [self.columns[j] for j in class_columns]

    def _by_name(self, labels: list[Label]) -> Floats | None:
        """Return the matrix of these labels and the actions, or None if it names none.

        If only the rows or only the columns do, the others are in the same order.
        """
        rows, columns = (self._positions(labels, axis) for axis in self._class_names())
        if not rows and not columns:
            return None
        matrix = self.penalties[:, self._column_order()]
        actions = range(len(matrix), matrix.shape[1])
        return matrix[np.ix_(rows or columns, [*(columns or rows), *actions])]

    def _positions(self, labels: Sequence[Label], names: list[Label]) -> list[int]:
        """Return each label's position in the names, or [] if they are unrelated."""
        return find_names(labels, names, f"The labels of {self.name}'s matrix") or []


@dataclass(frozen=True, eq=False, kw_only=True)
class PricedCost(Definition):
    """A row costs its entry of ``flat``, plus its amount times that of ``per_unit``."""

    is_row_mean: ClassVar[bool] = True
    needs_amounts: ClassVar[bool] = True
    has_slope: ClassVar[bool] = False
    no_slope_reason: ClassVar[str] = "has per_unit, so it depends on each row's amount"

    flat: Penalised
    per_unit: Penalised

    def read_amounts(self, amounts: Data, n_rows: int) -> Floats:
        if amounts is None:
            raise ValueError(
                f"metric {self.name} has per_unit, so amounts must be given: one "
                "number for each row."
            )
        return as_amounts(amounts, n_rows)

    def check_order(self, target: Target) -> None:
        self.flat.check_order(target)
        self.per_unit.check_order(target)

    def prices(self, target: Target) -> Floats:
        classes = without_actions(target)
        return np.vstack(
            [self.flat.in_order_of(classes), self.per_unit.in_order_of(classes)]
        )

    def evaluate(
        self,
        y_true: Data,
        y_pred: Data,
        target: Target,
        sample_weight: Data,
        amounts: Data = None,
    ) -> float:
        mean_cost = self.flat.evaluate(y_true, y_pred, target, sample_weight)
        n_rows = shape_of(y_true)[0]
        weights = weights_or_ones(sample_weight, n_rows)
        units = weights * self.read_amounts(amounts, n_rows)
        if units.any():
            per_unit = self.per_unit.evaluate(y_true, y_pred, target, units)
            mean_cost += per_unit * float(units.sum() / weights.sum())
        return mean_cost

    def _func_for(self, target: Target) -> Formula:
        return unavailable(f"metric {self.name} {self.no_slope_reason}.")
