"""The oracle: from a gradient to a rule, and from a rule to its confusion."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from skordinal.frank_wolfe._mixture import Mixture, Rule
from skordinal.metrics._confusion import label_confusion
from skordinal.metrics._utility import Confusion
from skordinal.rules._gains import Gains, gain_matrices, untuned_gains
from skordinal.rules._jit import Array
from skordinal.rules._randomized import (
    RandomizedMatrixClassifier,
    RandomizedWeightedClassifier,
)


class Oracle(ABC):
    """Counts rules on groups of rows.

    A confusion here is a stack. Its first layer is what the objective sees: all rows,
    with a share ``shrinkage`` (a scalar, or one per label) of expected counts in place
    of observed ones. Its last layers are each group's observed counts. With one group
    and no shrinkage those are the same, and the stack has one layer.

    With ``only_seen``, a class that has no weight is never predicted.
    """

    def __init__(
        self,
        groups: Sequence[Any],
        dtype: Any,
        *,
        k: int = 1,
        shrinkage: Any = 0.0,
        only_seen: bool = False,
    ) -> None:
        self._groups, self._dtype, self._k = groups, dtype, k
        self._shrinkage = np.asarray(shrinkage, dtype=np.float64)
        self._total = sum(rows.total for rows in groups)
        self._layered = len(groups) > 1 or groups[0].expected
        positives = np.sum([rows.positives for rows in groups], axis=0)
        share = self._shrinkage
        self._unseen = (1 - share) * positives[0] + share * positives[-1] == 0
        self._banned = self._unseen & only_seen

    def evaluate(self, rule: Rule) -> Mixture:
        """Make one pass over the rows."""
        parts = [
            self._count(rows, gains)
            for rows, gains in zip(self._groups, rule.gains, strict=True)
        ]
        confusion = parts[0]
        if self._layered:
            whole = np.sum(parts, axis=0)
            observed = [part[0] for part in parts]
            confusion = np.stack([self._shrunk(whole[0], whole[-1]), *observed])
        return Mixture({rule: 1.0}, confusion / self._total)

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Rule:
        """Return the rule with the largest expected gain under a gradient.

        If not ``informed``, it takes every row to have its group's label frequencies,
        and so reaches the rows that the probabilities rule out.
        """
        by_group = gradient[0] + gradient[1:] if self._layered else gradient
        gains = self._gains(by_group)
        if not informed:
            positives = np.array([rows.positives[0] for rows in self._groups])
            totals = np.array([[rows.total] for rows in self._groups])
            gains = self._constant(gains, positives / totals)
        return self.allowed(gains)

    def rule(self, gains: Array) -> Rule:
        """Return the rule that gives every group the same gains."""
        return self.allowed(np.array([gains] * len(self._groups), dtype=np.float64))

    def observed(self, confusion: Confusion) -> Confusion:
        """Return the observed counts of all rows, as a stack of one layer."""
        return confusion[-len(self._groups) :].sum(axis=0, keepdims=True)

    def classifiers(self, mixture: Mixture) -> list[Any]:
        """Return the mixture as one randomized classifier for each group."""
        p = np.array(list(mixture.weights.values()))
        return [
            self._classifier([rule.gains[g] for rule in mixture.weights], p / p.sum())
            for g in range(len(self._groups))
        ]

    def allowed(self, gains: Array) -> Rule:
        """Make a rule of these gains, lowering those of banned classes in place."""
        if self._banned.any():
            gains[..., self._banned] = 0
            peaks = np.abs(gains).max(axis=(1, 2), keepdims=True)
            gains[..., self._banned] = -3 * (peaks + (peaks == 0))
        return Rule(gains)

    @abstractmethod
    def untuned(self) -> Rule:
        """Return the rule that users get without tuning: argmax, top k or p > 0.5."""

    @abstractmethod
    def _count(self, rows: Any, gains: Array) -> Array:
        """Return a group's observed and, if it has them, expected counts."""

    @abstractmethod
    def _shrunk(self, observed: Array, expected: Array) -> Array: ...

    @abstractmethod
    def _gains(self, gradient: Array) -> Array: ...

    @abstractmethod
    def _constant(self, gains: Array, priors: Array) -> Array: ...

    @abstractmethod
    def _classifier(self, gains: list[Array], p: Array) -> Any: ...


class LabelOracle(Oracle):
    """Counts are ``tp, fp, fn, tn``, and gains ``a * p + b``."""

    def untuned(self) -> Rule:
        return self.rule(untuned_gains(len(self._unseen)))

    def _count(self, rows: Any, gains: Array) -> Array:
        counts = rows.count(Gains(self._k, gains[:1], gains[1:], self._dtype))
        return label_confusion(counts[1:], counts[0], rows.positives, rows.total)

    def _shrunk(self, observed: Array, expected: Array) -> Array:
        return (1 - self._shrinkage) * observed + self._shrinkage * expected

    def _gains(self, gradient: Array) -> Array:
        tp, fp, fn, tn = gradient.swapaxes(0, 1)
        # A label without positives can gain no hit, however steep the metric is there.
        a = np.where(self._unseen, 0, tp - fp - fn + tn)
        return np.stack([a, fp - tn], axis=1)

    def _constant(self, gains: Array, priors: Array) -> Array:
        a, b = gains.swapaxes(0, 1)
        return np.stack([0 * a, a * priors + b], axis=1)

    def _classifier(self, gains: list[Array], p: Array) -> Any:
        a, b = zip(*gains, strict=True)
        return RandomizedWeightedClassifier(self._k, a, b, p)


class MatrixOracle(Oracle):
    """Counts are ``C[true, predicted]``, and the rule is ``argmax(p @ G)``."""

    def untuned(self) -> Rule:
        return self.rule(np.eye(len(self._unseen)))

    def _count(self, rows: Any, gains: Array) -> Array:
        return rows.count(gain_matrices(gains[None], self._dtype))

    def _shrunk(self, observed: Array, expected: Array) -> Array:
        share = self._shrinkage[..., None]
        mixed = (1 - share) * observed + share * expected
        return mixed * (self._total / mixed.sum())

    def _gains(self, gradient: Array) -> Array:
        # What a true class adds to every decision alike changes none of them.
        return gradient - gradient.min(axis=-1, keepdims=True)

    def _constant(self, gains: Array, priors: Array) -> Array:
        return np.repeat(priors[:, None, :] @ gains, gains.shape[1], axis=1)

    def _classifier(self, gains: list[Array], p: Array) -> Any:
        return RandomizedMatrixClassifier(np.array(gains), p)
