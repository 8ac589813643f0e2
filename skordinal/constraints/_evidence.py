"""A rule's decisions on some rows, and how far their counts can be trusted."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.utils import gen_batches

from skordinal._data import Csr, Floats, Indices, Matrix, is_sparse
from skordinal.constraints._bounds import Bound, Proportion
from skordinal.metrics import LABEL, Confusion, Form

_BATCH_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Evidence:
    """``policy`` holds decisions, or their probabilities, and ``shares`` sum to 1.

    ``members`` are each group's rows. Repeats of a row, which share an id, count as one
    observation. Weights say what the rows stand for, so their scale means nothing.
    """

    form: Form
    truth: Csr
    policy: Csr
    shares: Floats
    members: list[Indices]
    row_ids: Indices

    @cached_property
    def stack(self) -> Confusion:
        """Each group's confusion."""
        return self._counted(self.shares)

    def value(self, bound: Bound) -> float:
        return bound.quantity(self.stack)

    def standard_error(self, bound: Bound) -> float:
        """Apply the delta method: a confusion is a weighted mean over the rows."""
        _, gradient = bound.quantity.tangent(self.stack)
        influence = np.zeros(len(self.shares))
        for (rows, truth, policy), slopes in zip(self._parts, gradient, strict=True):
            influence[rows] = self.form.influence(truth, policy, slopes)
        deviations = self.shares * (influence - self.shares @ influence)
        return float(np.linalg.norm(np.bincount(self.row_ids, deviations)))

    def among(self, proportion: Proportion) -> Floats:
        """Return each row's share in the denominator of a proportion."""
        if proportion.among == "all":
            return self.shares
        source = self.policy if proportion.among == "selected" else self.truth
        has = column(source, proportion.label)
        return self.shares * (1 - has if proportion.among == "negatives" else has)

    def effective_size(self, shares: Floats) -> float:
        """Return how many rows of equal weight would give as precise a mean (Kish)."""
        by_id = np.bincount(self.row_ids, shares)
        return float(by_id.sum() ** 2 / (by_id @ by_id)) if by_id.any() else 0.0

    def simulate(
        self, bound: Bound, n_draws: int, prior: float, scale: float = 1.0
    ) -> Floats:
        """Draw values that the quantity could have on the population.

        This is the Bayesian bootstrap, by cell: each count is a gamma variable with its
        observed mean and variance. Every true outcome that occurs gets ``prior`` more
        rows, spread over the decisions. ``scale`` multiplies the number of rows.
        """
        means, variances = self.stack, self._variances / scale
        if not bound.gap:
            means, variances = (m.sum(axis=0)[None] for m in (means, variances))
        weight = _ratio(self.form.guessing(variances), self.form.guessing(means))
        rows = prior / (2 if self.form is LABEL else means.shape[-1])
        means, variances = means + rows * weight, variances + rows * weight**2
        scales = _ratio(variances, means)
        shapes, rng, values = _ratio(means, scales), np.random.default_rng(0), []
        axes = (1, 2) if self.form is LABEL else (1, 2, 3)
        for batch in gen_batches(n_draws, _BATCH_CELLS // means.size + 1):
            draws = rng.gamma(shapes, scales, (batch.stop - batch.start, *means.shape))
            draws = np.asfortranarray(draws)
            values.append(bound.quantity.each(draws / draws.sum(axes, keepdims=True)))
        return np.concatenate(values)

    @cached_property
    def _parts(self) -> list[tuple[Indices, Csr, Csr]]:
        if len(self.members) == 1:
            return [(self.members[0], self.truth, self.policy)]
        return [(rows, self.truth[rows], self.policy[rows]) for rows in self.members]

    @cached_property
    def _variances(self) -> Confusion:
        """Each count's variance if every row drew one decision, which is the most."""
        by_id = np.bincount(self.row_ids, self.shares)
        return self._counted(self.shares * by_id[self.row_ids])

    def _counted(self, weights: Floats) -> Confusion:
        count = self.form.of_decisions
        return np.array(
            [count(y, policy, weights[at]) for at, y, policy in self._parts]
        )


def column(matrix: Matrix, j: int) -> Floats:
    if is_sparse(matrix):
        return matrix @ np.eye(1, matrix.shape[1], j)[0]
    return matrix[:, j]


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    return numerator / np.where(denominator > 0, denominator, np.inf)
