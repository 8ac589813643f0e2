"""Rules, and mixtures of them with their confusion."""

from dataclasses import dataclass

import numpy as np

from skordinal.metrics._utility import Confusion
from skordinal.rules._jit import Array


@dataclass(frozen=True, eq=False)
class Rule:
    """One deterministic rule: for each group, ``(a, b)`` or a matrix of gains."""

    gains: Array


@dataclass(frozen=True)
class Mixture:
    """Rules with positive weights that sum to 1, and the confusion that they give."""

    weights: dict[Rule, float]
    confusion: Confusion

    def towards(self, other: "Mixture", step: float) -> "Mixture":
        """Mix in a share ``step`` of another mixture."""
        if step == 1:
            return other
        weights = {rule: (1 - step) * weight for rule, weight in self.weights.items()}
        for rule, weight in other.weights.items():
            weights[rule] = weights.get(rule, 0) + step * weight
        confusion = self.confusion + step * (other.confusion - self.confusion)
        return Mixture(weights, confusion)


def blend(weights: dict[Rule, float]) -> Rule:
    """Average gains, each group's on one scale: one rule that acts like the mix."""
    total: Array = np.zeros(())
    for rule, weight in weights.items():
        peaks = np.abs(rule.gains).max(axis=(1, 2), keepdims=True)
        total = total + weight * rule.gains / (peaks + (peaks == 0))
    return Rule(total)
