"""Rules, and mixtures of them with their confusion."""

from dataclasses import dataclass

import numpy as np

from skordinal._data import Array, Floats
from skordinal.metrics import Confusion


@dataclass(frozen=True, eq=False)
class Rule:
    """One deterministic rule: for each group, its gains or the places of its cuts."""

    values: Array


@dataclass(frozen=True)
class Mixture:
    """Rules with positive weights that sum to 1, and the confusion that they give."""

    weights: dict[Rule, float]
    confusion: Confusion

    @property
    def values(self) -> Array:
        """The rules' values, stacked."""
        return np.array([rule.values for rule in self.weights])

    @property
    def shares(self) -> Floats:
        weights = np.array(list(self.weights.values()))
        return weights / weights.sum()

    def towards(self, other: "Mixture", step: float) -> "Mixture":
        """Mix in a share ``step`` of another mixture."""
        if step == 1:
            return other
        weights = {rule: (1 - step) * weight for rule, weight in self.weights.items()}
        for rule, weight in other.weights.items():
            weights[rule] = weights.get(rule, 0) + step * weight
        confusion = self.confusion + step * (other.confusion - self.confusion)
        return Mixture(weights, confusion)
