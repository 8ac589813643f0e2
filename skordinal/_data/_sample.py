"""The rows that a rule is tuned on."""

from dataclasses import dataclass, replace
from typing import Self, TypeGuard

import numpy as np
import scipy.sparse as sp

from skordinal._data._types import Csr, Floats, Indices, Matrix

# Whole weights count as repeated rows up to this mean. A higher one would honour larger
# counts, and take more surveys for more evidence than they hold.
_MAX_MEAN_REPEATS = 5


@dataclass(frozen=True)
class Sample:
    """A model's held-out outputs, with the rows' true indicator and positive weights.

    ``rows`` identify them: under repeated folds a row occurs more than once.
    ``membership`` is each row's sensitive group, or None if there is only one.
    ``related`` numbers each row's group of related rows, or is None if the rows are
    independent. ``amounts`` are what a cost per unit multiplies. ``tilt`` is a factor
    on each class's weights, which makes the rows stand for other frequencies.
    ``design_effect`` is how many of the rows are worth one independent observation.
    ``equal_rows`` numbers each set of rows whose X is equal, so that they hash alike.
    It is None where the outputs themselves are hashed.
    """

    outputs: Matrix
    truth: Csr
    weights: Floats | None
    rows: Indices
    membership: Indices | None = None
    tilt: Floats | None = None
    related: Indices | None = None
    amounts: Floats | None = None
    design_effect: float = 1.0
    equal_rows: Indices | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def with_outputs(self, outputs: Matrix) -> Self:
        """Return the same rows with other outputs, such as calibrated ones."""
        return replace(self, outputs=outputs)

    def discounted(self) -> Self:
        """Return the same rows, worth less as far as related ones share their labels.

        The design effect is the variance of the labels' frequencies when whole groups
        are drawn, over their variance when rows are (Kish).
        """
        if self.related is None:
            return self
        shares = self.row_weights / self.row_weights.sum()
        frequencies = shares @ self.truth
        # Each repeat is a row of its own, with its part of the row's share.
        repeats = self.weights if are_repeats(self.weights) else 1
        rows = np.arange(len(self))
        by_row = self._label_scatter(rows, shares / np.sqrt(repeats), frequencies)
        if by_row <= 0:
            return self
        by_group = self._label_scatter(self.related, shares, frequencies)
        return replace(self, design_effect=max(by_group / by_row, 1.0))

    def _label_scatter(
        self, units: Indices, shares: Floats, frequencies: Floats
    ) -> float:
        """Return the sum of squares of the units' label counts, about the expected."""
        totals = sp.csr_array((shares, (units, np.arange(len(self)))))
        counts = totals @ self.truth
        sizes = totals.sum(axis=1)
        # The square is expanded, since subtracting would fill in the sparse counts.
        return float(
            counts.data @ counts.data
            - 2 * sizes @ (counts @ frequencies)
            + (sizes @ sizes) * (frequencies @ frequencies)
        )

    def take(self, kept: Indices) -> Self:
        return replace(
            self,
            outputs=self.outputs[kept],
            truth=self.truth[kept],
            weights=None if self.weights is None else self.weights[kept],
            rows=self.rows[kept],
            membership=None if self.membership is None else self.membership[kept],
            related=None if self.related is None else self.related[kept],
            amounts=None if self.amounts is None else self.amounts[kept],
            equal_rows=None if self.equal_rows is None else self.equal_rows[kept],
        )

    def members(self, n_groups: int) -> list[Indices]:
        """Return the positions of each group's rows."""
        if self.membership is None:
            return [np.arange(len(self))]
        return [np.flatnonzero(self.membership == g) for g in range(n_groups)]

    def by_group(self, n_groups: int) -> list[Self]:
        if self.membership is None:
            return [self]
        return list(map(self.take, self.members(n_groups)))

    @property
    def codes(self) -> Indices:
        """Each row's class, where there is one per row."""
        return self.truth.indices

    @property
    def row_weights(self) -> Floats:
        """What each row counts for in a confusion."""
        weights = np.ones(len(self)) if self.weights is None else self.weights
        return weights if self.tilt is None else weights * self.tilt[self.codes]

    @property
    def frequency_weights(self) -> Floats:
        """How many observations each row is worth, whatever the tilt."""
        if self.weights is None:
            return np.ones(len(self)) / self.design_effect
        return as_observations(self.weights) / self.design_effect


def are_repeats(weights: Floats | None) -> TypeGuard[Floats]:
    """Return whether weights are whole, and small enough to count repeated rows."""
    if weights is None or not np.array_equal(weights, np.round(weights)):
        return False
    return bool(weights.sum() <= _MAX_MEAN_REPEATS * np.count_nonzero(weights))


def as_observations(weights: Floats) -> Floats:
    """Return how many observations each row is worth, given its weight.

    Small whole weights are repeated rows, as in scikit-learn. Any others are scaled to
    sum to Kish's effective number of rows, so their own scale does not matter.
    """
    return weights if are_repeats(weights) else _scaled_to_effective_size(weights)


def effective_size(weights: Floats) -> float:
    """Return how many rows of equal weight would give as precise a mean."""
    return float(_scaled_to_effective_size(weights).sum()) if weights.any() else 0.0


def _scaled_to_effective_size(weights: Floats) -> Floats:
    """Scale the weights to sum to Kish's ``sum(w) ** 2 / sum(w ** 2)``."""
    relative = weights / weights.max()
    return relative * (relative.sum() / (relative @ relative))
