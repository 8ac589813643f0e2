"""Improving a batch's decisions for any metric, under any bounds.

At a bound no single row can gain: one must give way for another. So each round stands
tangent planes in for the objective and the bounds, plans many moves at once, and keeps
them if the true values are better. A plan that fails adds the planes of where it led,
which is how a minimum's other sides are found, and the next plan is smaller.
"""

from dataclasses import dataclass

import numpy as np

from skordinal._batch._counts import Batch, is_better, shortfall
from skordinal._batch._moves import Moves
from skordinal._batch._plan import Plan, plan
from skordinal._data import Csr, Floats
from skordinal.metrics import Confusion

_MOST_ROUNDS, _MOST_FAILURES = 300, 20
_FEWEST_OFFERED, _MOST_OFFERED = 200, 4000
# The planes that are remembered, for each function.
_MOST_PLANES = 40
# Every move is tried on its own if they, and their counts together, are this few.
_FEW_MOVES, _FEW_COUNTS = 4096, 2**21


def exchange(batch: Batch, decisions: Csr) -> Csr:
    """Get closer to the bounds, and within them raise the objective."""
    search = _Search(batch, decisions)
    search.run()
    if search.is_small and search.polish():
        search.run()
        search.polish()
    return search.decisions


@dataclass(frozen=True)
class _Plane:
    """A tangent to ``Batch.functions[owner]``, on the flattened counts."""

    owner: int
    offset: float
    slopes: Floats


class _Search:
    def __init__(self, batch: Batch, decisions: Csr) -> None:
        self._batch, self.decisions = batch, decisions
        self._counts = batch.count(decisions)
        self._values = batch.values(self._counts)
        self._planes: list[_Plane] = []
        n_moves = (len(batch) + decisions.nnz) * decisions.shape[1]
        self.is_small = n_moves <= min(_FEW_MOVES, _FEW_COUNTS / self._counts.size)

    def run(self) -> None:
        """Plan and try sets of moves, until none that is offered would gain."""
        batch, failures = self._batch, 0
        here, most = self._tangents(self._counts), max(len(batch) // 8, 16)
        slopes, pool = here[0].slopes, Moves(batch, np.zeros((3, 0), np.intp))
        is_settled = False
        for _ in range(_MOST_ROUNDS):
            offered = self._offered(slopes, most)
            n_known = len(pool.joined(offered.take(offered.effects @ slopes <= 0)))
            pool = pool.joined(offered)
            if not len(pool) or (is_settled and len(pool) == n_known):
                return
            planned, slopes = self._plan(here, pool, most)
            if is_settled := planned.promise <= 0:
                continue
            moves = pool.take(planned.chosen)
            counts = self._counts + moves.effects.sum(axis=0).reshape(self._shape)
            if self._accept(moves, counts):
                self._remember(here[1:])
                here, failures = self._tangents(counts), 0
                most = max(most, 2 * len(moves))
                pool = pool.take(~np.isin(pool.rows, moves.rows))
                best = np.argsort(-(pool.effects @ slopes), kind="stable")
                pool = pool.take(best[:_FEWEST_OFFERED])
            else:
                self._remember(self._tangents(counts))
                most, failures = max(2 * len(moves) // 3, 2), failures + 1
                if failures == _MOST_FAILURES:
                    return

    def polish(self) -> bool:
        """Make the best single move, by the true values, until none gains."""
        batch, moved = self._batch, False
        while len(moves := Moves.every(batch, self.decisions)):
            counts = self._counts + moves.effects.toarray().reshape(-1, *self._shape)
            shares = batch.shares(counts)
            values = np.array([function.each(shares) for function in batch.functions])
            best = np.lexsort((-values[0], shortfall(values)))[:1]
            if not self._accept(moves.take(best), counts[best[0]]):
                break
            moved = True
        return moved

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._counts.shape

    def _accept(self, moves: Moves, counts: Confusion) -> bool:
        values = self._batch.values(counts)
        if not is_better(values, self._values):
            return False
        self.decisions = moves.applied(self.decisions)
        self._counts, self._values = counts, values
        return True

    def _offered(self, slopes: Floats, most: int) -> Moves:
        # A floor on how often a class is chosen may need one that no row can have.
        banned = self._batch.absent & (not self._batch.problem.bounds)
        size = int(np.clip(2 * most, _FEWEST_OFFERED, _MOST_OFFERED))
        slopes = slopes.reshape(self._shape)
        return Moves.best(self._batch, self.decisions, slopes, banned, size)

    def _plan(self, here: list[_Plane], pool: Moves, most: int) -> tuple[Plan, Floats]:
        """Also return the gradient by which the plan would value a further move."""
        planes = here + self._planes
        owners = np.array([plane.owner for plane in planes])
        slopes = np.array([plane.slopes for plane in planes])
        # A function need not be concave, so a plane that cuts under it is mirrored.
        heights = [plane.offset for plane in planes] + slopes @ self._counts.ravel()
        levels = np.abs(heights - self._values[owners])
        levels[: len(here)] = 0
        levels += np.where(owners > 0, self._values[owners], 0)
        effects = (pool.effects @ slopes.T).T
        peaks = np.zeros(len(here))
        np.maximum.at(peaks, owners, np.abs(effects).max(axis=1))
        # A function that no offered move changes keeps the scale of one row in all.
        units = np.where(peaks > 1e-13, peaks, 1 / len(self._batch))[owners]
        planned = plan(
            levels / units, effects / units[:, None], owners, pool.rows, most
        )
        return planned, planned.prices / units @ slopes

    def _tangents(self, counts: Confusion) -> list[_Plane]:
        batch, planes = self._batch, []
        for owner, function in enumerate(batch.functions):
            offset, gradient = function.tangent(batch.shares(counts))
            planes.append(_Plane(owner, offset, gradient.ravel() / len(batch)))
        return planes

    def _remember(self, planes: list[_Plane]) -> None:
        room = _MOST_PLANES * len(self._batch.functions)
        self._planes = [*planes, *self._planes][:room]
