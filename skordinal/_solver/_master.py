"""The direction to take under constraints, or when the objective has kinks.

There, no single rule need point uphill. A linear programme then weighs all the stored
rules against tangent planes of the objective and of each margin. Its duals make one
gradient, from which the oracle offers the next rule. This is column generation, with
the planes added as in Kelley's cutting-plane method.
"""

from collections.abc import Iterator

import numpy as np

from skordinal._solver._oracle import Goal, Mixture, Oracle, Vertex
from skordinal._solver._programmes import (
    GroupProgramme,
    JointProgramme,
    Optimum,
    Programme,
    TangentPlane,
)
from skordinal.metrics._form import Confusion

# One step solves at most this many programmes. The next step goes on from there.
_MAX_ROUNDS = 50
# Empty counts are raised by this for a gradient. Less gives slopes too steep for HiGHS.
_SMOOTHING = 1e-6
_ROUNDING = 1e-10
# From this many groups the programme by group takes fewer steps than it costs, unless
# many labels give it more counts than this.
_MIN_GROUPS_APART = 5
_MAX_COUNTS_APART = 2**14


class Master:
    """Finds better mixtures, and keeps its rules and planes from step to step."""

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture, tol: float) -> None:
        self._oracle = oracle
        self._goal = goal
        self._tol = max(tol, _ROUNDING)
        self._functions = [goal.objective, *goal.margins]
        self._planes: list[TangentPlane] = []
        self._programme: Programme
        has_many_groups = oracle.layers.n_groups >= _MIN_GROUPS_APART
        if has_many_groups and start.confusion.size <= _MAX_COUNTS_APART:
            self._programme = GroupProgramme(oracle, goal, start)
        else:
            self._programme = JointProgramme(oracle, goal, start)

    def best_mixture(self, current: Mixture) -> Mixture:
        """Return a mixture of stored rules, better than ``current`` if any is."""
        values = [function(current.confusion) for function in self._functions]
        now = self._goal.of(current)

        def is_valid(plane: TangentPlane) -> bool:
            # A tangent of a ratio can pass below it, and would then hide this point.
            return plane.at(current.confusion) >= values[plane.function] - _ROUNDING

        self._planes = list(filter(is_valid, self._planes))
        self._planes += self._tangents(current.confusion, exact=True)
        best = current
        for _ in range(_MAX_ROUNDS):
            optimum = self._programme.solve(self._planes)
            if optimum is None:
                break
            best = optimum.mixture
            predicted_gain = optimum.value - now
            gain = self._goal.of(best) - now
            if predicted_gain > self._tol and gain < predicted_gain / 2:
                planes = list(filter(is_valid, self._tangents(best.confusion)))
                self._planes += planes
                if planes:
                    continue
            if not self._add_rules(optimum) or gain > self._tol:
                break
        return best

    def _tangents(self, point: Confusion, exact: bool = False) -> list[TangentPlane]:
        """Return a plane for each function that the stored ones overrate at a point.

        With ``exact``, the planes pass through the functions' values despite smoothing,
        and margins that hold get one too.
        """
        planes = []
        for i, function in enumerate(self._functions):
            if i in self._programme.exact:
                continue
            stored = [plane.at(point) for plane in self._planes if plane.function == i]
            modelled = min(stored, default=np.inf)
            value = function(point)
            if modelled > value + _ROUNDING and (exact or i == 0 or value < 0):
                plane = TangentPlane(i, *function.tangent(point, _SMOOTHING))
                if exact:
                    offset = plane.offset + value - plane.at(point)
                    plane = plane._replace(offset=offset)
                if plane.at(point) < modelled - _ROUNDING:
                    planes.append(plane)
        return planes

    def _add_rules(self, optimum: Optimum) -> bool:
        """Store new rules that could improve the programme; return whether any did."""
        for rules in self._candidates(optimum.mixture, *optimum.slopes):
            stored = [self._programme.offer(rule, optimum, self._tol) for rule in rules]
            if any(stored):
                return True
        return False

    def _candidates(
        self, mixture: Mixture, objective: Confusion, margins: Confusion
    ) -> Iterator[list[Vertex]]:
        """Yield lists of rules to try, until one of them helps.

        The oracle's rule is the best one only if the probabilities are true. Where it
        does not help on the observed counts, a rule near it often does. Each further
        list costs a pass over the rows for each of its rules.
        """
        oracle = self._oracle
        best = oracle.best_rule(objective + margins)
        centre = oracle.blend(mixture.weights)

        def towards_best(share: float) -> Vertex:
            return oracle.blend({centre: 1 - share, best: share})

        yield [best, centre, towards_best(0.25)]
        yield [towards_best(share) for share in (0.5, 0.1, 0.03)]
        if margins.any():
            prices = (0.5, 0.8, 1.25, 2)
            yield [oracle.best_rule(objective + price * margins) for price in prices]
        yield [oracle.best_rule(objective + margins, informed=False)]
