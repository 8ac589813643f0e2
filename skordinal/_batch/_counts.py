"""A batch of unlabelled rows, and how its decisions fare in expected counts."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from skordinal._data import Csr, Floats, Indices, Mask, Matrix, Traced, dense, is_sparse
from skordinal._solver import Problem
from skordinal.metrics import LABEL, Confusion, Utility

# A count below this many rows is left over from rounding.
_RESIDUE = 1e-9
# So is a shortfall below this, in units of the bounded quantity.
_ROUNDING = 1e-12


@dataclass(frozen=True, eq=False)
class Batch:
    """Probabilities, with each row's group.

    Counts here are in rows, with one confusion for each group. The objective sees
    their sum plus ``prior``, which stands for ``n_prior`` further rows. The bounds see
    the batch alone, and with ``floor`` so does a lower bound on the metric itself.
    """

    problem: Problem
    proba: Matrix
    membership: Indices
    prior: Confusion | float = 0.0
    n_prior: float = 0.0
    floor: float | None = None

    def __len__(self) -> int:
        return len(self.membership)

    def count(self, decisions: Csr) -> Confusion:
        """Return the expected counts of boolean decisions."""
        n_groups, n_labels = len(self.problem.groups), self.proba.shape[1]
        rows, labels = cells_in(decisions)
        cells = self.membership[rows] * n_labels + labels
        if self.problem.form is not LABEL:
            shape = n_groups * n_labels, len(self)
            chosen = sp.csr_array((np.ones(len(rows)), (cells, rows)), shape=shape)
            sums = dense(chosen @ self.proba).reshape(n_groups, n_labels, n_labels)
            return sums.swapaxes(1, 2).copy()
        tp, taken = (
            np.bincount(cells, weights, n_groups * n_labels).reshape(n_groups, -1)
            for weights in (self.at(rows, labels), None)
        )
        sizes = np.bincount(self.membership, minlength=n_groups)[:, None]
        fn = self.positives - tp
        return np.stack([tp, taken - tp, fn, sizes - taken - fn], axis=1)

    def at(self, rows: Indices, labels: Indices) -> Floats:
        """Return the probabilities of some cells."""
        if not len(rows):
            return np.zeros(0)
        return np.ravel(self.proba[rows, labels]).astype(np.float64)

    @cached_property
    def positives(self) -> Floats:
        """Each group's expected number of rows with each label."""
        n_groups, proba = len(self.problem.groups), self.proba
        if n_groups == 1 and not is_sparse(proba):
            return proba.sum(axis=0, dtype=np.float64)[None]
        members = np.ones(len(self)), (self.membership, np.arange(len(self)))
        return dense(sp.csr_array(members, shape=(n_groups, len(self))) @ proba)

    @cached_property
    def absent(self) -> Mask:
        """The classes that no row can have, and that the metric leaves out."""
        return (self.positives.sum(axis=0) == 0) & self.problem.only_seen

    @cached_property
    def unit(self) -> float:
        """The magnitude of the metric."""
        return self.problem.objective.unit(self.proba.shape[1])

    @cached_property
    def functions(self) -> list[Utility]:
        """The objective and then each bound's slack, of the counts' shares."""
        n_rows, objective = len(self), self.problem.objective.scaled(1 / self.unit)

        def pooled(shares: Traced) -> Traced:
            return (n_rows * shares.sum(axis=-3) + self.prior) / (n_rows + self.n_prior)

        functions = [objective.of(pooled)]
        for bound in self.problem.bounds:
            # Unlike the solver's margin, it is 0 on the limit, which a batch can hit.
            factor = bound.sign / max(bound.size, abs(bound.limit))
            functions.append(bound.quantity.scaled(factor, -factor * bound.limit))
        if self.floor is not None:
            alone = objective.of(lambda shares: shares.sum(axis=-3))
            functions.append(alone.scaled(1, -self.floor / self.unit))
        return functions

    def shares(self, counts: Confusion) -> Confusion:
        return np.where(counts > _RESIDUE, counts / len(self), 0)

    def metric(self, counts: Confusion) -> float:
        """Return the batch's own metric, a loss negated."""
        return self.problem.objective(self.shares(counts).sum(axis=0))

    def values(self, counts: Confusion) -> Floats:
        """Evaluate `functions`."""
        shares = self.shares(counts)
        return np.array([function(shares) for function in self.functions])


def shortfall(values: Floats) -> Floats:
    """Return by how much the bounds are missed. `Batch.values` are the first axis."""
    return np.sum(-values[1:] * (values[1:] < -_ROUNDING), axis=0)


def is_better(new: Floats, old: Floats) -> Mask:
    """Compare `Batch.values`: first by the bounds, and then by the objective."""
    missed, before = shortfall(new), shortfall(old)
    closer = (missed < before - _ROUNDING) | ((missed == 0) & (before > 0))
    return closer | ((missed <= before) & (new[0] > old[0] + 1e-14))


def cells_in(decisions: Csr) -> tuple[Indices, Indices]:
    """Return the row and the label of each decision."""
    rows = np.repeat(np.arange(decisions.shape[0]), np.diff(decisions.indptr))
    return rows, decisions.indices
