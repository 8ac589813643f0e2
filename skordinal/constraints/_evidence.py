"""Measuring a bound on a rule's decisions: its value, and its sampling error."""

from dataclasses import dataclass
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from skordinal._data import Csr, Field, Floats, Indices, Matrix, is_sparse, row_slices
from skordinal.constraints._bounds import Bound, Proportion
from skordinal.metrics._form import LABEL, Confusion, Form

# The bootstrap holds this many counts at a time, which bounds its memory.
_BLOCK_COUNTS = 2**18


@dataclass(frozen=True, eq=False)
class Evidence:
    """A rule's decisions on labelled rows.

    ``policy`` holds the decisions, or their probabilities. ``shares`` are the rows'
    weights, scaled to sum to 1, and ``members`` are each group's rows. Repeats of a row
    have the same id in ``row_ids``, and count as one observation.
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
        return self._count(self.shares)

    def value(self, bound: Bound) -> float:
        """Return the bounded quantity on these rows."""
        return bound.quantity(self.stack)

    def standard_error(self, bound: Bound) -> float:
        """Return the standard error of `value`, by the delta method.

        A confusion is a weighted mean over the rows, so to first order the value is a
        weighted mean of each row's influence on it.
        """
        _, gradient = bound.quantity.tangent(self.stack)
        influence = np.zeros(len(self.shares))
        for (rows, truth, policy), slopes in zip(self._by_group, gradient, strict=True):
            influence[rows] = self.form.influence(truth, policy, slopes)
        deviations = self.shares * (influence - self.shares @ influence)
        return float(np.linalg.norm(np.bincount(self.row_ids, deviations)))

    def among(self, proportion: Proportion) -> Floats:
        """Return each row's share in the denominator of a rate."""
        if proportion.among == "all":
            return self.shares
        if proportion.among == "selected":
            return self.shares * column(self.policy, proportion.label)
        is_positive = column(self.truth, proportion.label)
        if proportion.among == "positives":
            return self.shares * is_positive
        return self.shares * (1 - is_positive)

    def effective_size(self, shares: Floats) -> float:
        """Return how many rows of equal weight would give as precise a mean (Kish)."""
        by_id = np.bincount(self.row_ids, shares)
        if not by_id.any():
            return 0.0
        return float(by_id.sum() ** 2 / (by_id @ by_id))

    def simulate(
        self, bound: Bound, n_draws: int, prior_rows: float, scale: float = 1.0
    ) -> Floats:
        """Draw values that the quantity could have on the population.

        This is the Bayesian bootstrap, by cell: each count is a gamma variable with its
        observed mean and variance. Every true outcome that occurs gets ``prior_rows``
        more rows, spread over the decisions. ``scale`` multiplies the number of rows.
        """
        means = self.stack
        variances = self._variances / scale
        if not bound.gap:
            means = means.sum(axis=0, keepdims=True)
            variances = variances.sum(axis=0, keepdims=True)

        # n rows of weight w give a count the mean n * w and the variance n * w**2.
        row_weight = _ratio(self.form.guessing(variances), self.form.guessing(means))
        n_decisions = 2 if self.form is LABEL else means.shape[-1]
        rows_per_cell = prior_rows / n_decisions
        means = means + rows_per_cell * row_weight
        variances = variances + rows_per_cell * row_weight**2
        gamma_scales = _ratio(variances, means)
        gamma_shapes = _ratio(means, gamma_scales)

        # In the label form, it is each label's own counts that sum to 1.
        summed_axes = (1, 2) if self.form is LABEL else (1, 2, 3)
        rng = np.random.default_rng(0)
        values = []
        for block in row_slices(n_draws, _BLOCK_COUNTS // means.size + 1):
            shape = block.stop - block.start, *means.shape
            counts = np.asfortranarray(rng.gamma(gamma_shapes, gamma_scales, shape))
            stacks = counts / counts.sum(summed_axes, keepdims=True)
            values.append(bound.quantity.each(stacks))
        return np.concatenate(values)

    @cached_property
    def _by_group(self) -> list[tuple[Indices, Csr, Csr]]:
        """Each group's rows, with their truth and their policy."""
        if len(self.members) == 1:
            return [(self.members[0], self.truth, self.policy)]
        return [(rows, self.truth[rows], self.policy[rows]) for rows in self.members]

    @cached_property
    def _variances(self) -> Confusion:
        """Each count's variance if every row drew one decision, which is the most."""
        by_id = np.bincount(self.row_ids, self.shares)
        return self._count(self.shares * by_id[self.row_ids])

    def _count(self, weights: Floats) -> Confusion:
        confusions = [
            self.form.of_decisions(truth, policy, weights[rows])
            for rows, truth, policy in self._by_group
        ]
        return np.array(confusions)


def column(matrix: Matrix, j: int) -> Floats:
    """Return one column of a dense or sparse matrix, as a dense vector."""
    if is_sparse(matrix):
        return matrix @ np.eye(1, matrix.shape[1], j)[0]
    return matrix[:, j]


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    """Divide, and give 0 where the denominator is 0."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


class Result(TypedDict):
    """One entry of ``constraint_results_``. The last two keys need a confidence."""

    constraint: str
    kind: str
    bound: float
    value: float
    standard_error: float
    slack: float
    confidence_level: NotRequired[float]
    tightened_bound: NotRequired[float]


def measure(bound: Bound, evidence: Evidence) -> Result:
    """Return what the decisions reach, beside the bound."""
    value = evidence.value(bound)
    return Result(
        constraint=bound.quantity.name,
        kind=bound.kind,
        bound=bound.limit,
        value=value,
        standard_error=evidence.standard_error(bound),
        slack=bound.slack(value),
    )


def result_from_data(data: Field) -> Result:
    """Read a stored result."""
    result = Result(
        constraint=data["constraint"].text(),
        kind=data["kind"].text("at_least", "at_most"),
        bound=data["bound"].number(),
        value=data["value"].number(),
        standard_error=data["standard_error"].number(),
        slack=data["slack"].number(),
    )
    if "confidence_level" in data.fields():
        result["confidence_level"] = data["confidence_level"].number()
        result["tightened_bound"] = data["tightened_bound"].number()
    return result


def describe_tightening(result: Result) -> str:
    """Return a phrase on how a bound was tightened, or "" if it has no confidence."""
    if "confidence_level" not in result:
        return ""
    return (
        f"tightened to {result['tightened_bound']:.4g} for "
        f"{100 * result['confidence_level']:g}% confidence"
    )
