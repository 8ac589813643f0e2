"""Local search by sequential linear programming, for any metric under any bounds.

At a bound no single row can gain, since one must give way for another. So each round
replaces the objective and the bounds by tangent planes, lets a linear programme choose
many moves at once, and keeps them if the true values are better. The number of moves is
a trust region: it grows after a success, and shrinks after a failure. A failure also
adds the planes of where it led, which is how the other sides of a kink are found.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from skordinal._batch._compiled import best_changes
from skordinal._batch._counts import Batch, is_better, violation
from skordinal._data._containers import dense, row_slices
from skordinal._data._types import Csr, Floats, Indices, Mask
from skordinal._data._validation import budget_range
from skordinal._rules._gains import gain_form
from skordinal._solver._master import TangentPlane
from skordinal.metrics._form import LABEL, Confusion

_NO_LABEL = -1
_SWAP, _ADD, _DROP = range(3)
# Dense gains are computed for this many cells at a time, which bounds their memory.
_BLOCK_CELLS = 2**20

# The search gives up after this many rounds, or this many failures in a row. Each round
# costs a pass over the batch and a linear programme.
_MAX_ROUNDS = 300
_MAX_FAILURES = 20
# How many new moves a round offers to the programme. More give it a wider choice, and
# make it slower.
_MIN_OFFERED = 200
_MAX_OFFERED = 4000
# The old planes that are kept, for each function. Each is a row of the programme.
_MAX_PLANES = 40
# Every move is also tried on its own if there are at most this many, and their counts
# together hold at most this many numbers.
_MAX_SINGLE_MOVES = 4096
_MAX_SINGLE_COUNTS = 2**21
# What missing a bound by one row's effect costs, in rows' effects on the objective. It
# is large so that the bounds come first, and finite so that a solution always exists.
_PENALTY = 1e4
# All ways of rounding this many moves are tried, so each further one doubles the work.
_MAX_ROUNDED = 10
# In the programme's units, anything below this is left over from rounding.
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False)
class Moves:
    """Changes to single rows, each of which is a column of ``table``.

    A column holds a row, the label that it gets and the label that it loses. Either of
    the labels can be ``_NO_LABEL``.
    """

    batch: Batch
    table: Indices

    @classmethod
    def empty(cls, batch: Batch) -> Self:
        return cls(batch, np.zeros((3, 0), np.intp))

    @classmethod
    def best(
        cls, batch: Batch, decisions: Csr, slopes: Confusion, banned: Mask, size: int
    ) -> Self:
        """Return the ``size`` moves that gain the most under a gradient.

        Each row offers only its best move of each kind, and adds no ``banned`` label.
        """
        labels, gains = _best_changes(batch, decisions, slopes, banned)
        to_add, to_drop = labels
        add_gains, drop_gains = gains
        may_add, may_drop = _may_add_and_drop(batch, decisions)
        by_kind = np.empty((3, len(batch)))
        # A swap is two moves in one, which a row that is free to make both can skip.
        by_kind[_SWAP] = np.where(may_add & may_drop, -np.inf, add_gains + drop_gains)
        by_kind[_ADD] = np.where(may_add, add_gains, -np.inf)
        by_kind[_DROP] = np.where(may_drop, drop_gains, -np.inf)

        move_gains = by_kind.ravel()
        best = np.flatnonzero(move_gains > -np.inf)
        if len(best) > size:
            best = np.sort(best[np.argpartition(-move_gains[best], size)[:size]])
        kinds, rows = np.divmod(best, len(batch))
        gets = np.where(kinds == _DROP, _NO_LABEL, to_add[rows])
        loses = np.where(kinds == _ADD, _NO_LABEL, to_drop[rows])
        return cls(batch, np.array([rows, gets, loses]))

    @classmethod
    def every(cls, batch: Batch, decisions: Csr) -> Self:
        """Return every move that the budget allows. The batch must be small."""
        is_free = ~decisions.toarray()
        rows, labels = decisions.nonzero()
        may_add, may_drop = _may_add_and_drop(batch, decisions)

        swapped, gets = np.nonzero(is_free[rows])
        swaps = np.array([rows[swapped], gets, labels[swapped]])
        add_rows, gets = np.nonzero(is_free & may_add[:, None])
        adds = np.array([add_rows, gets, np.full_like(add_rows, _NO_LABEL)])
        drops = np.array([rows, np.full_like(rows, _NO_LABEL), labels])
        return cls(batch, np.hstack([swaps, adds, drops[:, may_drop[rows]]]))

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def rows(self) -> Indices:
        return self.table[0]

    def take(self, kept: Indices | Mask) -> Self:
        return replace(self, table=self.table[:, kept])

    def union(self, other: Self) -> Self:
        table = np.unique(np.hstack([self.table, other.table]), axis=1)
        return replace(self, table=table)

    @cached_property
    def effects(self) -> Csr:
        """What each move adds to the flattened counts, with a row for each move."""
        _, gets, loses = self.table
        return self._effect_of_adding(gets) - self._effect_of_adding(loses)

    def apply(self, decisions: Csr) -> Csr:
        """Return the decisions after these moves, which must be of distinct rows."""
        labels = self.table[1:]
        side, move = np.nonzero(labels != _NO_LABEL)
        cells = self.rows[move], labels[side, move]
        flips = sp.csr_array((np.ones(len(move), bool), cells), shape=decisions.shape)
        return decisions != flips

    def _effect_of_adding(self, labels: Indices) -> Csr:
        """Return what giving each move's row its entry of ``labels`` adds."""
        batch = self.batch
        moves = np.flatnonzero(labels != _NO_LABEL)
        # A label's counts are a column: ``tp, fp, fn, tn``, or one for each true class.
        if batch.problem.form is LABEL:
            height = 4
            p = batch.proba_at(self.rows[moves], labels[moves])
            values = np.concatenate([p, 1 - p, -p, p - 1])
            places = np.repeat(np.arange(height), len(moves))
            moves = np.tile(moves, height)
        else:
            height = batch.proba.shape[1]
            proba = sp.coo_array(batch.proba[self.rows[moves]])
            values = proba.data.astype(float)
            places = proba.col
            moves = moves[proba.row]
        groups = batch.membership[self.rows[moves]]
        columns = (groups * height + places) * batch.n_labels + labels[moves]
        shape = len(self), batch.n_groups * height * batch.n_labels
        return sp.csr_array((values, (moves, columns)), shape=shape)


def _may_add_and_drop(batch: Batch, decisions: Csr) -> tuple[Mask, Mask]:
    """Return which rows the budget allows one more label, and which one fewer."""
    min_labels, max_labels = budget_range(batch.problem.k, batch.n_labels)
    sizes = np.diff(decisions.indptr)
    return sizes < max_labels, sizes > min_labels


def _best_changes(
    batch: Batch, decisions: Csr, slopes: Confusion, banned: Mask
) -> tuple[Indices, Floats]:
    """Return `best_changes` for a gradient in either form."""
    offsets = np.where(banned, -np.inf, 0)
    if batch.problem.form is LABEL:
        gains = gain_form(LABEL).from_gradient(slopes, np.zeros_like(banned))
        gains[:, 1] += offsets
        return best_changes(batch.proba, decisions, gains, batch.membership)

    # The gains are ``proba @ slopes``, and the kernel takes them with a slope of 1.
    identity = np.array([[np.ones(batch.n_labels), offsets]])
    labels = np.zeros((2, len(batch)), np.intp)
    gained = np.zeros((2, len(batch)))
    for block in row_slices(len(batch), _BLOCK_CELLS // batch.n_labels):
        for group in np.unique(batch.membership[block]):
            rows = block.start + np.flatnonzero(batch.membership[block] == group)
            values = dense(batch.proba[rows] @ slopes[group])
            labels[:, rows], gained[:, rows] = best_changes(
                values, decisions[rows], identity, np.zeros_like(rows)
            )
    return labels, gained


def local_search(batch: Batch, decisions: Csr) -> Csr:
    """Return decisions that are closer to the bounds or, within them, score higher."""
    search = _LocalSearch(batch, decisions)
    search.move_many()
    if search.is_small and search.move_singly():
        search.move_many()
        search.move_singly()
    return search.decisions


@dataclass(frozen=True)
class _Selection:
    """The moves that the programme chose, and what the planes say that they gain.

    ``duals`` are the planes' weights in the gain of a further move.
    """

    chosen: Mask
    duals: Floats
    predicted_gain: float


class _LocalSearch:
    """Holds the best decisions so far, with their counts and values."""

    def __init__(self, batch: Batch, decisions: Csr) -> None:
        self.decisions = decisions
        self._batch = batch
        self._counts = batch.count(decisions)
        self._values = batch.values(self._counts)
        self._old_planes: list[TangentPlane] = []
        n_moves = (len(batch) + decisions.nnz) * batch.n_labels
        max_moves = min(_MAX_SINGLE_MOVES, _MAX_SINGLE_COUNTS / self._counts.size)
        self.is_small = n_moves <= max_moves

    def move_many(self) -> None:
        """Try sets of moves, until none that is offered would gain."""
        planes = self._tangents(self._counts)
        slopes = planes[0].gradient
        pool = Moves.empty(self._batch)
        # The trust region starts at an eighth of the rows.
        max_moves = max(len(self._batch) // 8, 16)
        n_failures = 0
        is_stalled = False
        for _ in range(_MAX_ROUNDS):
            offered = self._best_moves(slopes, max_moves)
            without_gain = offered.take(offered.effects @ slopes <= 0)
            n_known_or_useless = len(pool.union(without_gain))
            pool = pool.union(offered)
            has_new_gain = len(pool) > n_known_or_useless
            if not len(pool) or (is_stalled and not has_new_gain):
                return

            selection, slopes = self._select(planes, pool, max_moves)
            is_stalled = selection.predicted_gain <= 0
            if is_stalled:
                # The new slopes may yet bring moves that the pool lacks.
                continue

            moves = pool.take(selection.chosen)
            change = moves.effects.sum(axis=0).reshape(self._counts.shape)
            counts = self._counts + change
            if self._accept_if_better(moves, counts):
                # The bounds' planes stay useful, and the objective's is dropped.
                self._keep(planes[1:])
                planes = self._tangents(counts)
                pool = _prune(pool, moves.rows, slopes)
                max_moves = max(max_moves, 2 * len(moves))
                n_failures = 0
            else:
                self._keep(self._tangents(counts))
                max_moves = max(2 * len(moves) // 3, 2)
                n_failures += 1
                if n_failures == _MAX_FAILURES:
                    return

    def move_singly(self) -> bool:
        """Make the best single move until none gains. Return whether any did."""
        batch = self._batch
        has_moved = False
        while True:
            moves = Moves.every(batch, self.decisions)
            if not len(moves):
                return has_moved
            changes = moves.effects.toarray().reshape(-1, *self._counts.shape)
            counts = self._counts + changes
            shares = batch.shares(counts)
            values = np.array([function.each(shares) for function in batch.functions])
            # The least violation comes first, and among equals the best objective.
            order = np.lexsort((-values[0], violation(values)))
            if not self._accept_if_better(moves.take(order[:1]), counts[order[0]]):
                return has_moved
            has_moved = True

    def _accept_if_better(self, moves: Moves, counts: Confusion) -> bool:
        values = self._batch.values(counts)
        if not is_better(values, self._values):
            return False
        self.decisions = moves.apply(self.decisions)
        self._counts = counts
        self._values = values
        return True

    def _best_moves(self, slopes: Floats, max_moves: int) -> Moves:
        banned = self._batch.absent
        if self._batch.problem.bounds:
            # A floor on how often a class is chosen may need one that no row can have.
            banned = np.zeros_like(banned)
        size = int(np.clip(2 * max_moves, _MIN_OFFERED, _MAX_OFFERED))
        gradient = slopes.reshape(self._counts.shape)
        return Moves.best(self._batch, self.decisions, gradient, banned, size)

    def _select(
        self, current_planes: list[TangentPlane], pool: Moves, max_moves: int
    ) -> tuple[_Selection, Floats]:
        """Choose moves. Also return the slopes by which to value a further move."""
        planes = current_planes + self._old_planes
        functions = np.array([plane.function for plane in planes])
        offsets = np.array([plane.offset for plane in planes])
        slopes = np.array([plane.gradient for plane in planes])
        values = self._values[functions]

        # A function need not be concave, so a plane that passes under it is mirrored.
        levels = np.abs(offsets + slopes @ self._counts.ravel() - values)
        levels[: len(current_planes)] = 0
        # The objective is counted from its current value, and a bound's slack from 0.
        levels += np.where(functions > 0, values, 0)

        # Each function is scaled by the largest effect that a move has on it. One that
        # no move changes, beyond rounding, is scaled by one row's share.
        effects = (pool.effects @ slopes.T).T
        largest = np.zeros(len(current_planes))
        np.maximum.at(largest, functions, np.abs(effects).max(axis=1))
        units = np.where(largest > 1e-13, largest, 1 / len(self._batch))[functions]

        programme = _Programme(
            levels / units, effects / units[:, None], functions, pool.rows, max_moves
        )
        selection = programme.solve()
        return selection, selection.duals / units @ slopes

    def _tangents(self, counts: Confusion) -> list[TangentPlane]:
        """Return a plane for each of `Batch.functions`, on the flattened counts."""
        shares = self._batch.shares(counts)
        planes = []
        for i, function in enumerate(self._batch.functions):
            offset, gradient = function.tangent(shares)
            planes.append(TangentPlane(i, offset, gradient.ravel() / len(self._batch)))
        return planes

    def _keep(self, planes: list[TangentPlane]) -> None:
        capacity = _MAX_PLANES * len(self._batch.functions)
        self._old_planes = (planes + self._old_planes)[:capacity]


def _prune(pool: Moves, moved_rows: Indices, slopes: Floats) -> Moves:
    """Return the best moves of the pool, among those whose row has not changed."""
    pool = pool.take(~np.isin(pool.rows, moved_rows))
    order = np.argsort(-(pool.effects @ slopes), kind="stable")
    return pool.take(order[:_MIN_OFFERED])


@dataclass(frozen=True)
class _Programme:
    """The choice of up to ``max_moves`` moves, with at most one for each row.

    Move j changes row ``rows[j]``. Plane i belongs to ``functions[i]`` and starts at
    ``levels[i]``, to which move j adds ``effects[i, j]``. The lowest plane of function
    0 is maximised, and the planes of the other functions must reach 0.
    """

    levels: Floats
    effects: Floats
    functions: Indices
    rows: Indices
    max_moves: int

    def solve(self) -> _Selection:
        """Solve the linear relaxation, and round the few fractional moves."""
        n_moves = len(self.rows)
        n_bounds = self.functions.max()
        _, row_of, repeats = np.unique(
            self.rows, return_inverse=True, return_counts=True
        )
        by_row = sp.csr_array((np.ones(n_moves), (row_of, np.arange(n_moves))))
        by_row = by_row[np.flatnonzero(repeats > 1)]

        # The variables are the moves, the objective, and each slack's negative part.
        costs = np.concatenate([np.zeros(n_moves), [-1], np.full(n_bounds, -_PENALTY)])
        ranges = [(0, 1)] * n_moves + [(None, None)] + [(None, 0)] * n_bounds
        # A function is under its planes, a row moves once, and the moves are limited.
        planes = [sp.csr_array(-self.effects), np.eye(n_bounds + 1)[self.functions]]
        sums = [sp.vstack([by_row, np.ones((1, n_moves))]), None]
        result = linprog(
            costs,
            A_ub=sp.bmat([planes, sums]),
            b_ub=np.concatenate(
                [self.levels, np.ones(by_row.shape[0]), [self.max_moves]]
            ),
            bounds=ranges,
            method="highs-ds",
            options={"presolve": False},
        )
        if not result.success:
            duals = np.where(self.functions == 0, 1.0, 0.0)
            return _Selection(np.zeros(n_moves, bool), duals, predicted_gain=0.0)

        reduced_costs = np.abs(result.lower.marginals + result.upper.marginals)
        chosen, merit = self._round(result.x[:n_moves], reduced_costs[:n_moves])
        duals = -result.ineqlin.marginals[: len(self.levels)]
        gain = merit - self._merit(self.levels[:, None])[0]
        return _Selection(chosen, duals, float(gain))

    def _round(self, amounts: Floats, reduced_costs: Floats) -> tuple[Mask, float]:
        """Return the best choice of whole moves near the relaxation's, and its merit.

        The undecided moves are the most fractional, and then those that are cheapest
        to change. Every way of making or leaving them is tried.
        """
        fractions = np.minimum(amounts, 1 - amounts)
        fractions[fractions <= _NEGLIGIBLE] = 0
        undecided = np.lexsort((reduced_costs, -fractions))[:_MAX_ROUNDED]
        chosen = amounts > 0.5 + _NEGLIGIBLE
        chosen[undecided] = False

        # Column n holds the bits of n, with a 1 for each undecided move that is made.
        bits = np.arange(len(undecided))[:, None]
        ways = (np.arange(2 ** len(undecided)) >> bits) & 1
        n_made = ways.sum(axis=0)
        settled_levels = self.levels + self.effects @ chosen
        levels = settled_levels[:, None] + self.effects[:, undecided] @ ways
        # Among equals, the way with the fewest moves wins.
        merits = self._merit(levels) - _NEGLIGIBLE * n_made

        rows = self.rows[undecided]
        moves_in_row = (rows[:, None] == rows) @ ways
        moves_in_row += np.isin(rows, self.rows[chosen])[:, None]
        moves_a_row_twice = ((ways == 1) & (moves_in_row > 1)).any(axis=0)
        merits[moves_a_row_twice] = -np.inf
        merits[n_made > max(self.max_moves - chosen.sum(), 0)] = -np.inf

        best = np.argmax(merits)
        chosen[undecided] = ways[:, best]
        return chosen, float(merits[best])

    def _merit(self, levels: Floats) -> Floats:
        """Return the objective less the penalties, for each column of levels."""
        lowest = np.array(
            [levels[self.functions == i].min(axis=0) for i in np.unique(self.functions)]
        )
        shortfall = np.minimum(lowest[1:] + _NEGLIGIBLE, 0).sum(axis=0)
        return lowest[0] + _PENALTY * shortfall
