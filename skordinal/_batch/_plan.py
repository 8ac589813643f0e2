"""Choosing among moves whose effects are taken to add up."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from scipy.optimize import linprog

from skordinal._data import Floats, Indices, Mask

# What missing a bound by one row's effect costs, in rows' effects on the objective.
_PENALTY = 1e4
# Every way of rounding this many of the closest calls is tried.
_CLOSE_CALLS = 10
_NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Plan:
    """The moves to make, and each plane's weight in the gain of a further move."""

    chosen: Mask
    prices: Floats
    # How much better the planes say that it is than making no move.
    promise: float


def plan(
    levels: Floats, effects: Floats, owners: Indices, rows: Indices, most: int
) -> Plan:
    """Choose up to ``most`` moves, of distinct ``rows``.

    Plane i starts at ``levels[i]``, to which move j adds ``effects[i, j]``. The lowest
    plane of owner 0 is maximised, and those of the other owners must reach 0. A linear
    programme leaves only a few moves in doubt, which are then rounded.
    """
    n_owners, n_moves = owners.max() + 1, len(rows)
    _, row_of, repeats = np.unique(rows, return_inverse=True, return_counts=True)
    by_row = sp.csr_array((np.ones(n_moves), (row_of, np.arange(n_moves))))
    by_row = by_row[np.flatnonzero(repeats > 1)]
    # After the moves come the objective, and each bound's slack where it is negative.
    costs = np.concatenate([np.zeros(n_moves), [-1], np.full(n_owners - 1, -_PENALTY)])
    limits = sp.vstack([by_row, np.ones((1, n_moves))])
    result = linprog(
        costs,
        sp.bmat([[sp.csr_array(-effects), np.eye(n_owners)[owners]], [limits, None]]),
        np.concatenate([levels, np.ones(by_row.shape[0]), [most]]),
        bounds=[(0, 1)] * n_moves + [(None, None)] + [(None, 0)] * (n_owners - 1),
        method="highs-ds",
        options={"presolve": False},
    )
    if not result.success:
        return Plan(np.zeros(n_moves, bool), 1.0 * (owners == 0), 0.0)

    shares = result.x[:n_moves]
    reduced = np.abs(result.lower.marginals + result.upper.marginals)[:n_moves]
    doubt = np.minimum(shares, 1 - shares)
    order = np.lexsort((reduced, -doubt * (doubt > _NEGLIGIBLE)))
    close, chosen = order[:_CLOSE_CALLS], shares > 0.5 + _NEGLIGIBLE
    chosen[close] = False
    ways = np.arange(2 ** len(close)) >> np.arange(len(close))[:, None] & 1
    reached = (levels + effects @ chosen)[:, None] + effects[:, close] @ ways
    worth = _worth(reached, owners) - _NEGLIGIBLE * ways.sum(axis=0)
    clashes = (rows[close, None] == rows[close]) @ ways
    clashes += np.isin(rows[close], rows[chosen])[:, None]
    worth[(clashes * ways > 1).any(axis=0)] = -np.inf
    worth[ways.sum(axis=0) > max(most - chosen.sum(), 0)] = -np.inf
    best = np.argmax(worth)
    chosen[close] = ways[:, best]
    promise = worth[best] - _worth(levels[:, None], owners)[0]
    return Plan(chosen, -result.ineqlin.marginals[: len(levels)], float(promise))


def _worth(reached: Floats, owners: Indices) -> Floats:
    lowest = np.array([reached[owners == i].min(axis=0) for i in np.unique(owners)])
    return lowest[0] + _PENALTY * np.minimum(lowest[1:] + _NEGLIGIBLE, 0).sum(axis=0)
