"""The groups that a fairness constraint compares, read from columns of a table."""

from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Self

import numpy as np

from skordinal._data._containers import column_labels, column_names, declared_order
from skordinal._data._messages import warn
from skordinal._data._names import check_spellings, find_column
from skordinal._data._plain import Field, plain_label
from skordinal._data._types import Array, Data, Floats, Indices, Label, Plain
from skordinal._data._validation import as_labels, distinct_labels, ranked_combinations

# Each group gets its own rule, fitted on its own rows. More groups than this are
# refused, as the solver's work grows with them while each has fewer rows.
MAX_GROUPS = 100


@dataclass(frozen=True)
class Columns:
    """The values of the features that define groups, by feature.

    ``names`` are those of all the columns of their table. ``orders`` holds the
    categories of each feature, or None if their order is not declared.
    """

    values: dict[Label, Array]
    names: list[str]
    orders: dict[Label, list[Label] | None] = field(default_factory=dict)

    @classmethod
    def read(cls, table: Data, features: list[Label], name: str) -> Self:
        """Read the features from a table, which errors call ``name``."""
        values = {}
        orders = {}
        for feature in features:
            _check_unambiguous(table, feature, name)
            column = find_column(table, feature, name)
            values[feature] = as_labels(column, f"feature {feature!r}")
            orders[feature] = declared_order(column)
        names = list(map(str, column_labels(table))) if features else []
        return cls(values, names, orders)

    def to_data(self) -> Plain:
        columns = [
            [plain_label(feature), values, self.orders[feature]]
            for feature, values in self.values.items()
        ]
        return {"columns": columns, "names": self.names}

    @classmethod
    def from_data(cls, data: Plain) -> Self:
        values = {}
        orders = {}
        for stored_feature, column, order in data["columns"]:
            feature = Field(stored_feature).label()
            values[feature] = column
            orders[feature] = order
        return cls(values, data["names"], orders)

    def take(self, rows: Indices) -> Self:
        """Return the values of some rows."""
        values = {feature: column[rows] for feature, column in self.values.items()}
        return replace(self, values=values)


@dataclass(frozen=True, eq=False)
class Groups:
    """The combinations of the features' values that occur, each of which is a group.

    Without features, all rows are one group. ``columns`` are the names that the table
    had in ``fit``, so that a feature given by index is found in a reordered table.
    """

    features: list[Label]
    values: list[tuple[Label, ...]]
    columns: list[str]

    @classmethod
    def of(cls, columns: Columns, features: list[Label]) -> tuple[Self, Indices | None]:
        """Return the groups, and each row's group if there are any features."""
        if not features:
            return cls([], [()], []), None
        for feature in features:
            if columns.orders[feature] is None:
                distinct, _ = distinct_labels(columns.values[feature])
                cure = "make it an ordered Categorical"
                check_spellings(distinct, f"feature {feature!r}", cure)
        values, membership = ranked_combinations(
            [columns.values[feature] for feature in features],
            [columns.orders[feature] for feature in features],
        )
        if len(values) > MAX_GROUPS:
            raise ValueError(
                f"feature {', '.join(map(repr, features))} must make at most "
                f"{MAX_GROUPS} groups, got {len(values)}. Bin a continuous column."
            )
        return cls(features, values, columns.names), membership

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[Label]:
        """Each group's value, or its tuple of values if there are several features."""
        return [_group_name(value) for value in self.values]

    def assign(self, table: Data, name: str) -> Indices | None:
        """Return the group of each row, or None if there are no features."""
        if not self.features:
            return None
        features = [self._key_in(table, feature) for feature in self.features]
        columns = [
            as_labels(find_column(table, f, name), f"feature {f!r}") for f in features
        ]
        values, inverse = ranked_combinations(columns, [None] * len(columns))
        position = {value: g for g, value in enumerate(self.values)}
        unseen = [_group_name(value) for value in values if value not in position]
        if unseen:
            raise ValueError(
                f"{name} has groups {unseen[:10]} in feature "
                f"{', '.join(map(repr, self.features))} that were unseen in fit, or "
                "in no held-out row, so they have no rule. The known groups are "
                f"{self.names}."
            )
        return np.array([position[value] for value in values], dtype=np.intp)[inverse]

    def _key_in(self, table: Data, feature: Label) -> Label:
        """Return the key in a new table of a feature that may be given by index."""
        n_columns = len(self.columns)
        if (
            not isinstance(feature, Integral)
            or not -n_columns <= int(feature) < n_columns
        ):
            return feature
        fitted_name = self.columns[int(feature)]
        texts = list(map(str, column_labels(table)))
        if fitted_name in texts and texts != self.columns:
            return texts.index(fitted_name)
        # Columns that were only numbered in fit are found by position.
        is_missing = column_names(table) and fitted_name not in texts
        return fitted_name if is_missing and not fitted_name.isdigit() else feature

    def by_feature(self, feature: Label) -> Floats:
        """Return a 0/1 matrix that sums the groups by one feature's value."""
        position = self.features.index(feature)
        by_group = [value[position] for value in self.values]
        distinct = dict.fromkeys(by_group)
        matches = [[own == value for own in by_group] for value in distinct]
        return np.array(matches, dtype=float)

    def to_data(self) -> Plain:
        return {
            "features": list(map(plain_label, self.features)),
            "values": [list(map(plain_label, value)) for value in self.values],
            "columns": self.columns,
        }

    @classmethod
    def from_data(cls, data: Field) -> Self:
        features = [feature.column() for feature in data["features"].items()]
        values = [
            tuple(part.label() for part in value.items(len(features)))
            for value in data["values"].items()
        ]
        data["values"].require(
            0 < len(values) == len(set(values)), "be distinct groups"
        )
        columns = [column.text() for column in data["columns"].items()]
        if columns:
            indices = [
                f for f in features if isinstance(f, int) and str(f) not in columns
            ]
            in_range = all(-len(columns) <= index < len(columns) for index in indices)
            data["features"].require(in_range, "be among the columns")
        return cls(features, values, columns)


def _check_unambiguous(table: Data, feature: Label, name: str) -> None:
    """Refuse a number that is one column's label and another's position."""
    labels = column_labels(table)
    is_position = isinstance(feature, Integral) and 0 <= int(feature) < len(labels)
    if is_position and feature in labels and labels.index(feature) != feature:
        raise ValueError(
            f"feature={feature} is ambiguous: it is the position of one column of "
            f"{name} and the label of another. Give the columns names that are text."
        )


def warn_of_lost_groups(columns: Columns, groups: Groups) -> None:
    """Warn of groups that are in the data, but in none of the tuning rows."""
    features = [columns.values[feature].tolist() for feature in groups.features]
    distinct = dict.fromkeys(zip(*features, strict=True))
    known = set(groups.values)
    lost = [_group_name(value) for value in distinct if value not in known]
    if lost:
        warn(
            f"The groups {lost[:10]} in {', '.join(map(repr, groups.features))} "
            "are in no held-out row of positive weight, so they get no rule, and "
            "predict will refuse them. Use a cv that holds some of their rows out; "
            "TimeSeriesSplit never holds out its first block."
        )


def _group_name(value: tuple[Label, ...]) -> Label:
    return value[0] if len(value) == 1 else value
