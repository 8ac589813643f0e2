"""What the solver maximises."""

from collections.abc import Sequence
from dataclasses import dataclass

from skordinal.metrics._metric import Metric
from skordinal.metrics._utility import Confusion, Utility
from skordinal.targets import Scale


@dataclass(frozen=True)
class Goal:
    """An objective, less ``penalty`` times the amount by which margins fall below 0.

    The penalty is exact: above the constraints' multipliers, the goal's maximum is the
    constrained one.
    """

    objective: Utility
    margins: Sequence[Utility] = ()
    penalty: float = 0.0

    def __call__(self, confusion: Confusion) -> float:
        value = self.objective(confusion)
        for margin in self.margins:
            value += self.penalty * min(margin(confusion), 0)
        return value


def objective_of(metric: Metric, scale: Scale | None, form: str) -> Utility:
    """Return the metric, a loss negated, as a function of the oracle's first layer."""
    formula = metric._formula(scale, form)
    if metric.greater_is_better:
        return Utility(lambda stack: formula(stack[0]), form, metric.name)
    return Utility(lambda stack: -formula(stack[0]), form, metric.name)
