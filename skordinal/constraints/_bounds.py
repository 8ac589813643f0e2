"""Constraints applied to one target: bounds on functions of observed counts."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skordinal._data import Floats, Traced
from skordinal.metrics import Utility, formulas

# The solver aims this far inside a bound, so that rounding leaves it inside.
_INSET = 1e-9
# A larger shortfall is a violation.
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Proportion:
    """The rows that a quantity is a share of.

    They are all rows, those that have the label in column ``label``, those that lack
    it, or those that are given it. ``rows`` says so in words.
    """

    among: Literal["all", "positives", "negatives", "selected"]
    label: int = 0
    rows: str = "rows"


@dataclass(frozen=True, eq=False)
class Gap:
    """The rates that must be alike, and the 0/1 matrix that pools groups to compare.

    ``fractions`` turns confusions into numerators and denominators, a column per rate.
    """

    fractions: Callable[[Traced], tuple[Traced, Traced]]
    membership: Floats

    def __call__(self, stack: Traced) -> Traced:
        """Return the widest range of any rate, over the pooled groups that have it."""
        numerators, denominators = self.fractions(stack)
        if len(self.membership) < stack.shape[-3]:
            numerators = self.membership @ numerators
            denominators = self.membership @ denominators
        rates = formulas.ratio(numerators, denominators)
        # An undefined rate is 0, so it is already out of the maximum's way.
        lowest = np.min(rates + (denominators == 0), axis=-2)
        widest = np.max(np.max(rates, axis=-2) - lowest, axis=-1)
        return widest * (widest >= 0)


@dataclass(frozen=True)
class Bound:
    """A limit on ``quantity``, a function of the stack of the groups' confusions.

    Unless it is a ``gap`` between groups, the quantity reads only their sum.
    """

    quantity: Utility
    kind: str
    limit: float
    # The quantity's magnitude, which sets the tolerance where it is below 1.
    size: float = 1.0
    confidence_level: float | None = None
    proportion: Proportion | None = None
    gap: Gap | None = None

    def __str__(self) -> str:
        return f"{self.quantity.name}, {self.kind}={self.limit:g}"

    def slack(self, value: float) -> float:
        """Return how far inside the bound a value is."""
        return self.sign * (value - self.limit)

    @property
    def margin(self) -> Utility:
        """The slack in units near 1, which the solver keeps from falling below 0."""
        factor = self.sign / self._unit
        return self.quantity.scaled(factor, -factor * self.aim)

    @property
    def aim(self) -> float:
        return self.limit + self.sign * self._unit * _INSET

    def holds(self, value: float) -> bool:
        return bool(self.slack(value) >= -_TOLERANCE * self._unit)

    @property
    def sign(self) -> int:
        return 1 if self.kind == "at_least" else -1

    @property
    def _unit(self) -> float:
        return max(min(1.0, self.size), abs(self.limit))
