"""The programme for many groups, whose steps do not multiply with their number.

Each group mixes its own parts of the stored rules. A gap is not cut pair by pair: every
group's rate must lie in one window, whose lower edge is a variable.
"""

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from skordinal._data import Floats, Indices
from skordinal._solver._goal import Goal
from skordinal._solver._mixture import Mixture, Rule
from skordinal._solver._oracle import Oracle
from skordinal._solver._programme import LEAST_SHARE, OPTIONS, Cut, Optimum, priced
from skordinal.constraints import Bound
from skordinal.metrics import Confusion, Utility


class GroupProgramme:
    """A column is one group's part of a rule: its objective and observed counts."""

    def __init__(self, oracle: Oracle, goal: Goal, start: Mixture) -> None:
        self._oracle, self._goal, self._n_groups = oracle, goal, oracle.layers.n_groups
        observed = oracle.layers.groups(start.confusion)
        self._windows = {i + 1: _Window(b, observed) for i, b in goal.gaps.items()}
        self.exact = set(self._windows)
        self._groups: list[int] = []
        self._values: list[Floats] = []
        self._counts: list[Confusion] = []
        for rule in start.weights:
            self._store(rule, oracle.parts(rule), np.arange(self._n_groups))

    def solve(self, cuts: list[Cut]) -> Optimum | None:
        groups, counts = np.array(self._groups), np.array(self._counts)
        n_columns, n_functions = len(groups), 1 + len(self._goal.margins)
        heights = [_heights(cut.gradient, counts, groups) for cut in cuts]
        functions, limits = [c.function for c in cuts], [c.offset for c in cuts]
        on_shares, on_edges = [-np.array(heights)], [np.zeros((len(cuts), 0))]
        for i, window in self._windows.items():
            rates = window.rates(counts[:, 1], groups)
            on_shares += [rates, -rates]
            on_edges.append(sp.vstack([-window.edges, window.edges]))
            functions += [i] * window.size + [n_functions] * window.size
            limits += [window.width] * window.size + [0] * window.size
        edges = sp.block_diag(on_edges)
        on_functions = np.eye(n_functions + 1, n_functions)[functions]
        rows = sp.hstack(
            [sp.vstack(list(map(sp.csr_array, on_shares))), on_functions, edges]
        )
        costs = np.zeros(rows.shape[1])
        costs[n_columns : n_columns + n_functions] = -self._goal.penalty
        costs[n_columns] = -1
        ones = np.ones(n_columns), (groups, np.arange(n_columns))
        result = linprog(
            costs,
            A_ub=rows,
            b_ub=limits,
            A_eq=sp.csr_array(ones, (self._n_groups, len(costs))),
            b_eq=np.ones(self._n_groups),
            bounds=[(0, None)] * n_columns
            + [(None, None)]
            + [(None, 0)] * (n_functions - 1)
            + [(None, None)] * edges.shape[1],
            options=OPTIONS,
        )
        if not result.success:
            return None
        shares = np.where(result.x > LEAST_SHARE, result.x, 0)[:n_columns]
        shares /= np.bincount(groups, shares)[groups]
        self._mixed = np.zeros((self._n_groups, *counts.shape[1:]))
        np.add.at(self._mixed, groups, shares[:, None, None, None] * counts)
        observed = self._mixed[:, 1]
        confusion = self._oracle.layers.join(self._mixed[:, 0].sum(axis=0), observed)

        duals, at = -result.ineqlin.marginals, len(cuts)
        slopes = priced(cuts, duals[:at])
        for window in self._windows.values():
            upper, lower = duals[at : (at := at + 2 * window.size)].reshape(2, -1)
            slopes[1, 1:] += window.gradient(lower - upper, observed)
        mixture = Mixture(self._joined(shares, groups), confusion)
        return Optimum(mixture, -result.fun, slopes)

    def offer(self, rule: Rule, optimum: Optimum, tol: float) -> bool:
        parts, groups = self._oracle.parts(rule), np.arange(self._n_groups)
        gains = _heights(optimum.slopes.sum(axis=0), parts - self._mixed, groups)
        if gains[gains > 0].sum() <= tol:
            return False
        self._store(rule, parts, groups[gains > tol / self._n_groups])
        return True

    def _store(self, rule: Rule, parts: Confusion, groups: Indices) -> None:
        self._groups += groups.tolist()
        self._values += list(rule.values[groups])
        self._counts += list(parts[groups])

    def _joined(self, shares: Floats, groups: Indices) -> dict[Rule, float]:
        """Lay each group's shares along [0, 1]; a rule ends where any share does."""
        used = [np.flatnonzero(shares * (groups == g)) for g in range(self._n_groups)]
        ends = [np.cumsum(shares[columns])[:-1] for columns in used]
        edges = np.unique(np.r_[0, np.minimum(np.concatenate(ends), 1), 1])
        middles = (edges[1:] + edges[:-1]) / 2
        picks = [
            c[np.searchsorted(e, middles)] for c, e in zip(used, ends, strict=True)
        ]
        values = np.array(self._values)[np.transpose(picks)]
        return dict(zip(map(Rule, values), np.diff(edges).tolist(), strict=True))


class _Window:
    """One gap's rates: a row for each of the feature's values that has that rate.

    No rule changes a denominator, so the rates are linear in the counts.
    """

    def __init__(self, bound: Bound, observed: Confusion) -> None:
        assert bound.gap
        self._gap, self._form = bound.gap, bound.quantity.form
        self.width = bound.aim
        totals = self._gap.membership @ self._gap.fractions(observed)[1]
        self._is_defined, self._totals = totals > 0, totals[totals > 0]
        self.size = len(self._totals)
        which = np.ones(self.size), (np.arange(self.size), np.nonzero(totals > 0)[1])
        self.edges = sp.csr_array(which, (self.size, totals.shape[1]))

    def rates(self, observed: Confusion, groups: Indices) -> sp.csr_array:
        """Return what each column, of these counts and groups, adds to each rate."""
        numerators = self._gap.fractions(observed)[0]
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


def _heights(gradient: Confusion, counts: Confusion, groups: Indices) -> Floats:
    """Return what each column gains under a gradient on the solver's stack."""
    on_objective = np.sum(gradient[0] * counts[:, 0], axis=(1, 2))
    return on_objective + np.sum(gradient[1 + groups] * counts[:, 1], axis=(1, 2))
