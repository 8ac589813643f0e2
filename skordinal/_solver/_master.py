"""The direction to take under constraints, or when the objective has kinks.

There, no single rule need point uphill. A linear programme then weighs all the stored
rules against tangent planes of the objective and of each margin. Its duals make one
gradient, from which the oracle offers the next rule. This is column generation, with
the planes added as in Kelley's cutting-plane method.

The programme maximises ``t[0] + penalty * sum(t[1:])``. Here ``t[0]`` lies below every
plane of the objective, and ``t[i]`` below 0 and below every plane of margin ``i - 1``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from skordinal._data._types import Floats, Indices, Matrix
from skordinal._solver._oracle import Goal, Mixture, Oracle, Vertex
from skordinal.constraints._bounds import Bound
from skordinal.metrics._form import Confusion
from skordinal.metrics._utility import Utility

_OPTIONS = {"primal_feasibility_tolerance": 1e-9, "presolve": False}
# A smaller share of a mixture is rounding error.
_MIN_SHARE = 1e-12
# A group's column is dropped once so many solves have not used it. Keeping more makes
# each solve slower, and keeping fewer loses columns that would have been used again.
_MAX_IDLE_SOLVES = 20

# One step solves at most this many programmes. The next step goes on from there.
_MAX_ROUNDS = 50
# Empty counts are raised by this for a gradient. Less gives slopes too steep for HiGHS.
_SMOOTHING = 1e-6
_ROUNDING = 1e-10
# From this many groups the programme by group takes fewer steps than it costs, unless
# many labels give it more counts than this.
_MIN_GROUPS_APART = 5
_MAX_COUNTS_APART = 2**14


class TangentPlane(NamedTuple):
    """A plane of function 0, the objective, or of function i, margin ``i - 1``."""

    function: int
    offset: float
    gradient: Confusion

    def at(self, confusion: Confusion) -> float:
        return self.offset + float(np.vdot(self.gradient, confusion))


class Optimum(NamedTuple):
    """``slopes`` are the objective's gradient and the margins', priced by the duals."""

    mixture: Mixture
    value: float
    slopes: Confusion


@dataclass
class _Column:
    """What a rule adds to the layers of the stack that one party counts in."""

    rule: Vertex
    party: int
    counts: Confusion
    n_idle_solves: int = 0


class Programme:
    """Stores rules, and lets each *party* mix its own parts of them.

    A few groups are one party, which gives each rule one share for all of them. Many
    groups are a party each, so that the steps do not multiply with their number. A gap
    then needs no planes, as every group's rate must lie in one of the ``windows``,
    whose lower edge is a variable.
    """

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture) -> None:
        self._oracle = oracle
        self._goal = goal
        self._shape = start.confusion.shape
        n_groups = oracle.layers.n_groups
        self._is_apart = (
            n_groups >= _MIN_GROUPS_APART and start.confusion.size <= _MAX_COUNTS_APART
        )
        # The layers of the stack that each party counts in.
        self._layers = [list(range(len(start.confusion)))]
        self.windows: dict[int, _Window] = {}
        if self._is_apart:
            self._layers = [[0, 1 + group] for group in range(n_groups)]
            observed = oracle.layers.groups(start.confusion)
            self.windows = {i + 1: _Window(b, observed) for i, b in goal.gaps.items()}
        self._columns = [c for rule in start.weights for c in self._columns_of(rule)]

    def solve(self, planes: list[TangentPlane]) -> Optimum | None:
        """Return the best mixture of the stored rules, or None if HiGHS fails."""
        if self._is_apart:
            self._columns = [
                c for c in self._columns if c.n_idle_solves <= _MAX_IDLE_SOLVES
            ]
        parties = np.array([column.party for column in self._columns])
        counts = np.array([column.counts for column in self._columns])
        n_columns = len(parties)
        n_parties = len(self._layers)
        # The variables are the columns' shares, then t, then the windows' lower edges.
        inequalities, limits = self._inequalities(planes, counts, parties)
        n_margins = len(self._goal.margins)
        n_edges = inequalities.shape[1] - n_columns - 1 - n_margins
        worth = np.r_[np.zeros(n_columns), 1, np.full(n_margins, self._goal.penalty)]
        ranges = [(0, None)] * n_columns + [(None, None)] + [(None, 0)] * n_margins
        in_party = np.zeros((n_parties, inequalities.shape[1]))
        in_party[parties, np.arange(n_columns)] = 1
        result = linprog(
            -np.r_[worth, np.zeros(n_edges)],
            A_ub=inequalities,
            b_ub=limits,
            A_eq=in_party,
            b_eq=np.ones(n_parties),
            bounds=ranges + [(None, None)] * n_edges,
            options=_OPTIONS,
        )
        if not result.success:
            return None
        shares = np.where(result.x > _MIN_SHARE, result.x, 0)[:n_columns]
        shares /= np.bincount(parties, shares)[parties]
        for column, share in zip(self._columns, shares, strict=True):
            column.n_idle_solves = 0 if share else column.n_idle_solves + 1
        self._mixed = np.empty((n_parties, *counts.shape[1:]))
        confusion = np.zeros(self._shape)
        for party, layers in enumerate(self._layers):
            used = (parties == party) & (shares > 0)
            self._mixed[party] = np.tensordot(shares[used], counts[used], axes=1)
            confusion[layers] += self._mixed[party]
        mixture = Mixture(self._whole_rules(shares, parties), confusion)
        slopes = self._slopes(planes, -result.ineqlin.marginals, confusion)
        return Optimum(mixture, -result.fun, slopes)

    def offer(self, rule: Vertex, optimum: Optimum, tol: float) -> bool:
        """Store a rule if it could improve on the optimum; return whether it did."""
        columns = self._columns_of(rule)
        changes = np.array([column.counts for column in columns]) - self._mixed
        gains = np.sum(optimum.slopes.sum(axis=0)[self._layers] * changes, (1, 2, 3))
        if gains[gains > 0].sum() <= tol:
            return False
        self._columns += [c for c in columns if gains[c.party] > tol / len(columns)]
        return True

    def _columns_of(self, rule: Vertex) -> list[_Column]:
        if not self._is_apart:
            return [_Column(rule, 0, self._oracle.evaluate(rule).confusion)]
        return [_Column(rule, *part) for part in enumerate(self._oracle.parts(rule))]

    def _inequalities(
        self, planes: list[TangentPlane], counts: Confusion, parties: Indices
    ) -> tuple[Matrix, list[float]]:
        """Return a row for each plane, and for each window's upper and lower edges."""
        functions, offsets, gradients = map(np.array, zip(*planes, strict=True))
        heights = np.empty((len(planes), len(parties)))
        for party, layers in enumerate(self._layers):
            own = parties == party
            slopes = gradients.take(layers, axis=1).reshape(len(planes), -1)
            heights[:, own] = slopes @ counts[own].reshape(own.sum(), -1).T
        # A party's shares sum to 1, so the first one's columns can carry the offsets.
        heights[:, parties == 0] += offsets[:, None]
        on_t = np.eye(1 + len(self._goal.margins))
        on_planes = np.hstack([-heights, on_t[functions]])
        limits = [0.0] * len(planes)
        if not self.windows:
            return on_planes, limits

        rows = [on_planes]
        on_edges = [np.zeros((len(planes), 0))]
        for i, window in self.windows.items():
            rates = window.rates(counts[:, 1], parties)
            # Only an upper edge has a t.
            rows.append(sp.bmat([[rates, on_t[[i] * window.size]], [-rates, None]]))
            on_edges.append(sp.vstack([-window.edges, window.edges]))
            limits += [window.width] * window.size + [0] * window.size
        return sp.hstack([sp.vstack(rows), sp.block_diag(on_edges)]), limits

    def _slopes(
        self, planes: list[TangentPlane], duals: Floats, confusion: Confusion
    ) -> Confusion:
        """Sum the gradients times their duals: the objective's, and the margins'."""
        slopes = np.zeros((2, *confusion.shape))
        for plane, dual in zip(planes, duals, strict=False):
            slopes[min(plane.function, 1)] += dual * plane.gradient
        start = len(planes)
        for window in self.windows.values():
            stop = start + 2 * window.size
            upper, lower = duals[start:stop].reshape(2, -1)
            slopes[1, 1:] += window.gradient(lower - upper, confusion[1:])
            start = stop
        return slopes

    def _whole_rules(self, shares: Floats, parties: Indices) -> dict[Vertex, float]:
        """Join the parties' parts into rules with one share for all the groups.

        Each party's shares are laid along [0, 1], and a rule ends where any share does.
        """
        if not self._is_apart:
            return {self._columns[i].rule: shares[i] for i in np.flatnonzero(shares)}
        used = [np.flatnonzero(shares * (parties == p)) for p in np.unique(parties)]
        ends = [np.cumsum(shares[columns])[:-1] for columns in used]
        edges = np.unique(np.r_[0, np.minimum(np.concatenate(ends), 1), 1])
        middles = (edges[1:] + edges[:-1]) / 2
        picks = [
            columns[np.searchsorted(own_ends, middles)]
            for columns, own_ends in zip(used, ends, strict=True)
        ]
        values = np.array([c.rule.values[c.party] for c in self._columns])
        rules = map(Vertex, values[np.transpose(picks)])
        return dict(zip(rules, np.diff(edges).tolist(), strict=True))


class _Window:
    """One gap's rates: a row for each of the feature's values that has that rate.

    No rule changes a denominator, so the rates are linear in the counts.
    """

    def __init__(self, bound: Bound, observed: Confusion) -> None:
        assert bound.gap
        self._gap = bound.gap
        self._form = bound.quantity.form
        self.width = bound.aim
        totals = self._gap.membership @ self._gap.fractions(observed)[1]
        self._is_defined = totals > 0
        self._totals = totals[self._is_defined]
        self.size = len(self._totals)
        # Each row reads the lower edge of its own kind of rate.
        _, kinds = np.nonzero(self._is_defined)
        cells = np.ones(self.size), (np.arange(self.size), kinds)
        self.edges = sp.csr_array(cells, (self.size, totals.shape[1]))

    def rates(self, observed: Confusion, groups: Indices) -> sp.csr_array:
        """Return what each column, of these counts and groups, adds to each rate."""
        numerators, _ = self._gap.fractions(observed)
        n_columns, n_rates = numerators.shape
        values = self._gap.membership.argmax(axis=0)[groups]
        rows = (values[:, None] * n_rates + np.arange(n_rates)).ravel()
        cells = numerators.ravel(), (rows, np.repeat(np.arange(n_columns), n_rates))
        every = sp.csr_array(cells, (self._is_defined.size, n_columns))
        return every[self._is_defined.ravel()].multiply(1 / self._totals[:, None])

    def gradient(self, prices: Floats, observed: Confusion) -> Confusion:
        """Return the slope of the priced rates on each group's counts."""
        weights = np.zeros(self._is_defined.shape)
        weights[self._is_defined] = prices / self._totals
        weights = self._gap.membership.T @ weights

        def total(counts: Confusion) -> float:
            return np.sum(weights * self._gap.fractions(counts)[0])

        return Utility(total, self._form, "priced rates", True).tangent(observed)[1]


class Master:
    """Finds better mixtures, and keeps its rules and planes from step to step."""

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture, tol: float) -> None:
        self._oracle = oracle
        self._goal = goal
        self._tol = max(tol, _ROUNDING)
        self._functions = [goal.objective, *goal.margins]
        self._planes: list[TangentPlane] = []
        self._programme = Programme(oracle, goal, start)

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
            if i in self._programme.windows:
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
