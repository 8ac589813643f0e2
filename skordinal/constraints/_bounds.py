"""Constraints applied to one target: bounds on functions of observed counts."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from skordinal.metrics._confusion import confusion_of_decisions
from skordinal.metrics._utility import Confusion, Utility

# The solver aims this far inside a bound, so that rounding leaves it inside.
_INSET = 1e-9
# A larger shortfall is a violation.
_TOLERANCE = 1e-7


@dataclass(frozen=True)
class Bound:
    """A limit on ``quantity``, a function of the stack of the groups' confusions."""

    quantity: Utility
    kind: str
    limit: float
    # The quantity's magnitude, which sets the tolerance where it is below 1.
    size: float = 1.0

    def slack(self, value: Any) -> Any:
        """Return how far inside the bound a value is."""
        return value - self.limit if self.kind == "at_least" else self.limit - value

    def margin(self, n_groups: int) -> Utility:
        """Return the slack, as a function of a stack that ends with the groups."""

        def formula(stack: Any) -> Any:
            slack = self.slack(self.quantity.formula(stack[-n_groups:]))
            return slack / self._unit - _INSET

        return Utility(formula, self.quantity.form, self.quantity.name)

    def holds(self, value: float) -> bool:
        return bool(self.slack(value) >= -_TOLERANCE * self._unit)

    @property
    def _unit(self) -> float:
        return max(min(1.0, self.size), abs(self.limit))


def measure(
    bounds: list[Bound],
    truth: sp.csr_array,
    policy: sp.csr_array,
    weights: NDArray[np.float64],
    groups: NDArray[np.intp],
    n_groups: int,
    row_ids: NDArray[np.intp],
) -> list[dict[str, Any]]:
    """Evaluate bounds on decisions or their probabilities, with standard errors.

    A confusion is a weighted mean over rows, so the delta method gives the error from
    each row's influence. Repeats of a row, which share an id, count as one.
    """
    form = bounds[0].quantity.form
    shares = weights / weights.sum()
    members = [np.flatnonzero(groups == g) for g in range(n_groups)]
    parts = [(truth[rows], policy[rows]) for rows in members]
    stack = np.array(
        [
            confusion_of_decisions(*part, shares[rows], form)
            for rows, part in zip(members, parts, strict=True)
        ]
    )
    results = []
    for bound in bounds:
        value, (_, gradient) = bound.quantity(stack), bound.quantity.tangent(stack)
        influence = np.zeros(len(shares))
        for rows, part, slopes in zip(members, parts, gradient, strict=True):
            influence[rows] = _influence(*part, slopes, form)
        deviations = np.bincount(row_ids, shares * (influence - shares @ influence))
        results.append(
            {
                "constraint": bound.quantity.name,
                "kind": bound.kind,
                "bound": bound.limit,
                "value": value,
                "standard_error": float(np.linalg.norm(deviations)),
                "slack": bound.slack(value),
            }
        )
    return results


def _influence(truth: Any, policy: Any, slopes: Confusion, form: str) -> Any:
    """Return each row's own confusion, weighted by the slopes and summed."""
    if form == "matrix":
        return policy.multiply(truth @ slopes).sum(axis=1)
    tp, fp, fn, tn = slopes
    return (
        truth.multiply(policy) @ (tp - fp - fn + tn)
        + policy @ (fp - tn)
        + truth @ (fn - tn)
        + tn.sum()
    )
