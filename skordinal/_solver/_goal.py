"""What the solver maximises."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from skordinal._data import Floats
from skordinal.constraints import Bound
from skordinal.metrics import Confusion, Utility


@dataclass(frozen=True)
class Goal:
    """An objective, less ``penalty`` times the amount by which margins fall below 0.

    The penalty is exact: above the constraints' multipliers, the goal's maximum is the
    constrained one. The objective is the user's metric divided by ``unit``.
    ``gaps`` are the bounds behind those margins, by position, that compare groups.
    """

    objective: Utility
    margins: Sequence[Utility] = ()
    penalty: float = 0.0
    unit: float = 1.0
    gaps: dict[int, Bound] = field(default_factory=dict)

    def __call__(self, confusion: Confusion) -> float:
        value = self.objective(confusion)
        for margin in self.margins:
            value += self.penalty * min(margin(confusion), 0)
        return value

    def each(self, confusions: Confusion) -> Floats:
        """Evaluate it along a first axis."""
        values = self.objective.each(confusions)
        for margin in self.margins:
            values = values + self.penalty * np.minimum(margin.each(confusions), 0)
        return values

    def metric(self, confusion: Confusion) -> float:
        """Return the objective in the user's units."""
        return self.unit * self.objective(confusion)
