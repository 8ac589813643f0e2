"""Changes to single rows of a batch: a label added, dropped, or swapped for another."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils import gen_batches

from skordinal._batch._ascent_moves import best_changes
from skordinal._batch._counts import Batch, cells_in
from skordinal._data import Csr, Floats, Indices, Mask, budget_range, dense
from skordinal.metrics import LABEL, Confusion

_NONE = -1
_BLOCK_CELLS = 2**20


@dataclass(frozen=True, eq=False)
class Moves:
    """A column of ``table`` is a row, the label that it gets, and the one it loses."""

    batch: Batch
    table: Indices

    @classmethod
    def best(
        cls, batch: Batch, decisions: Csr, slopes: Confusion, banned: Mask, size: int
    ) -> Self:
        """Return the moves that gain the most under a gradient, or lose the least."""
        (added, dropped), (by_add, by_drop) = _changes(batch, decisions, slopes, banned)
        may_add, may_drop = _freedom(batch, decisions)
        gains = np.concatenate(
            [
                by_add + by_drop,
                np.where(may_add, by_add, -np.inf),
                np.where(may_drop, by_drop, -np.inf),
            ]
        )
        # A swap is two moves in one, which a row that is free to make them can skip.
        gains[: len(batch)][may_add & may_drop] = -np.inf
        best = np.flatnonzero(gains > -np.inf)
        if len(best) > size:
            best = np.sort(best[np.argpartition(-gains[best], size)[:size]])
        kinds, rows = np.divmod(best, len(batch))
        gets = np.where(kinds == 2, _NONE, added[rows])
        loses = np.where(kinds == 1, _NONE, dropped[rows])
        return cls(batch, np.array([rows, gets, loses]))

    @classmethod
    def every(cls, batch: Batch, decisions: Csr) -> Self:
        """Return all moves, of a batch that is small."""
        held, (rows, labels) = decisions.toarray(), cells_in(decisions)
        may_add, may_drop = _freedom(batch, decisions)
        which, gets = np.nonzero(~held[rows])
        adds = np.nonzero(~held & may_add[:, None])
        drops = np.array([rows, np.full_like(rows, _NONE), labels])[:, may_drop[rows]]
        swaps = [rows[which], gets, labels[which]]
        adds = *adds, np.full_like(adds[0], _NONE)
        return cls(batch, np.hstack([swaps, adds, drops]))

    def __len__(self) -> int:
        return self.table.shape[1]

    @property
    def rows(self) -> Indices:
        return self.table[0]

    def take(self, kept: Indices | Mask) -> Self:
        return type(self)(self.batch, self.table[:, kept])

    def joined(self, other: Self) -> Self:
        table = np.unique(np.hstack([self.table, other.table]), axis=1)
        return type(self)(self.batch, table)

    @cached_property
    def effects(self) -> Csr:
        """What each move adds to the flattened counts."""
        return self._effect(self.table[1]) - self._effect(self.table[2])

    def applied(self, decisions: Csr) -> Csr:
        """Make the moves, which must be of distinct rows."""
        labels = self.table[1:]
        side, move = np.nonzero(labels != _NONE)
        cells = self.rows[move], labels[side, move]
        flips = sp.csr_array((np.ones(len(move), bool), cells), shape=decisions.shape)
        return decisions != flips

    def _effect(self, labels: Indices) -> Csr:
        """Return what giving the rows these labels adds to the counts."""
        batch, n_labels = self.batch, self.batch.proba.shape[1]
        moves = np.flatnonzero(labels != _NONE)
        if batch.problem.form is LABEL:
            p, height = batch.at(self.rows[moves], labels[moves]), 4
            values = np.concatenate([p, 1 - p, -p, p - 1])
            moves, lines = np.tile(moves, 4), np.repeat(np.arange(4), len(moves))
        else:
            cells, height = sp.coo_array(batch.proba[self.rows[moves]]), n_labels
            values, moves, lines = cells.data.astype(float), moves[cells.row], cells.col
        groups = batch.membership[self.rows[moves]]
        columns = (groups * height + lines) * n_labels + labels[moves]
        shape = len(self), len(batch.problem.groups) * height * n_labels
        return sp.csr_array((values, (moves, columns)), shape=shape)


def _freedom(batch: Batch, decisions: Csr) -> tuple[Mask, Mask]:
    """Mark the rows that may get one more label, and one fewer."""
    fewest, most = budget_range(batch.problem.k, decisions.shape[1])
    sizes = np.diff(decisions.indptr)
    return sizes < most, sizes > fewest


def _changes(
    batch: Batch, decisions: Csr, slopes: Confusion, banned: Mask
) -> tuple[Indices, Floats]:
    offsets = np.where(banned, -np.inf, 0)
    if batch.problem.form is LABEL:
        gains = LABEL.gains(slopes, np.zeros_like(banned))
        gains[:, 1] += offsets
        return best_changes(batch.proba, decisions, gains, batch.membership)
    labels, gained = np.zeros((2, len(batch)), np.intp), np.zeros((2, len(batch)))
    as_given = np.array([[np.ones(len(banned)), offsets]])
    for block in gen_batches(len(batch), max(_BLOCK_CELLS // len(banned), 1)):
        for group in np.unique(batch.membership[block]):
            rows = block.start + np.flatnonzero(batch.membership[block] == group)
            values = dense(batch.proba[rows] @ slopes[group])
            labels[:, rows], gained[:, rows] = best_changes(
                values, decisions[rows], as_given, np.zeros_like(rows)
            )
    return labels, gained
