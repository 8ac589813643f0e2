"""Measuring a bound on a rule's decisions: its value, and its sampling error."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NotRequired, TypedDict

import numpy as np

from skordinal._data._containers import row_slices
from skordinal._data._plain import Field
from skordinal._data._sample import effective_size
from skordinal._data._types import Csr, Floats, Indices, Matrix
from skordinal.constraints._bounds import Bound, Proportion
from skordinal.metrics._form import LABEL, Confusion, Form
from skordinal.metrics._utility import Utility

# The bootstrap holds this many counts at a time, which bounds its memory.
_BLOCK_COUNTS = 2**18
# To be resampled, groups of related rows are merged into at most this many batches,
# which are as independent as the groups. More are a little steadier, and slower.
_MAX_BATCHES = 256
# With many labels there are fewer batches, to hold at most this many counts in all.
_MAX_BATCH_COUNTS = 2**24
_MIN_BATCHES = 32
# Groups are far from equal if they are worth under this share of their number. A higher
# share would widen limits that hold, and a lower one would trust a few large groups.
_MIN_EVENNESS = 0.5


@dataclass(frozen=True, eq=False)
class Evidence:
    """A rule's decisions on labelled rows.

    ``policy`` holds the decisions, or their probabilities. ``shares`` are the rows'
    weights, scaled to sum to 1, and ``members`` are each group's rows. Repeats of a row
    have the same id in ``row_ids``, and count as one observation. ``related``
    holds a code for each row's group of related rows, or None if rows are independent.
    ``is_reversed`` says that the positive one of two classes comes first.
    """

    form: Form
    truth: Csr
    policy: Csr
    shares: Floats
    members: list[Indices]
    row_ids: Indices
    related: Indices | None = None
    is_reversed: bool = False
    _deviations: dict[Utility, Floats] = field(default_factory=dict, init=False)

    @cached_property
    def stack(self) -> Confusion:
        """Each group's confusion."""
        return self._count(self.shares)

    def value(self, bound: Bound) -> float:
        """Return the bounded quantity on these rows."""
        return bound.quantity(self.stack)

    def can_measure(self, bound: Bound) -> bool:
        """Return whether the quantity's value on these rows is more than a convention.

        A rate needs rows in its denominator, and a gap needs two groups with such rows.
        Any other metric must depend on the decisions, which F1 does not where no row is
        positive, nor kappa where all rows have one class.
        """
        if bound.proportion:
            return bool(self.among(bound.proportion).any())
        if bound.gap:
            _, is_defined = bound.gap.rates(self.stack)
            return bool(is_defined.sum(axis=0).max() > 1)
        perfect = self.form.of_decisions(self.truth, self.truth, self.shares)
        guessing = np.broadcast_to(self.form.guessing(perfect), perfect.shape)
        values = [bound.quantity(counts[None]) for counts in (perfect, guessing)]
        return not np.allclose(values, self.value(bound), atol=1e-9 * bound.size)

    def by_unit(self, values: Floats) -> Floats:
        """Sum the rows' values by group of related rows, or else by observation."""
        units = self.row_ids if self.related is None else self.related
        return np.bincount(units, values).astype(float)

    @cached_property
    def observation_shares(self) -> Floats:
        """For each row, the share of all its repeats together."""
        return np.bincount(self.row_ids, self.shares)[self.row_ids].astype(float)

    def deviations(self, bound: Bound) -> Floats:
        """Return each row's part in the sampling error of `value`, to first order.

        A confusion is a weighted mean over the rows, so to first order the value is a
        weighted mean of each row's influence on it.
        """
        quantity = bound.quantity
        if quantity not in self._deviations:
            influence = self._influence(quantity)
            centred = influence - self.shares @ influence
            self._deviations[quantity] = self.shares * centred
        return self._deviations[quantity]

    def standard_error(self, bound: Bound) -> float:
        """Return the standard error of `value`, by the delta method.

        With related rows it comes from the variance between their groups. A large group
        pulls the value towards its own, which hides its deviation. So where the groups
        count as unequal, it is the jackknife's, which leaves out one group at a time.
        """
        deviations = self.by_unit(self.deviations(bound))
        if self.related is None:
            return float(np.linalg.norm(deviations))
        n_related = self.n_related(bound)
        correction = math.sqrt(n_related / max(n_related - 1, 1))
        if self.n_effective_related(bound) == n_related:
            return float(np.linalg.norm(deviations)) * correction
        sizes = self.by_unit(self._shares_under(bound))
        jackknifed = _ratio(deviations, 1 - sizes / sizes.sum())
        return float(np.linalg.norm(jackknifed)) / correction

    def n_related(self, bound: Bound) -> int:
        """Return how many groups of related rows the bounded quantity rests on.

        For a rate they are those in its denominator. For a gap they are those of the
        sensitive group that has the fewest, among the groups that have rows.
        """
        return min(map(len, self._related_sizes(bound)), default=0)

    def n_effective_related(self, bound: Bound) -> float:
        """Return how many groups of equal size those are worth.

        A rate keeps their plain number, as in Korn and Graubard's limit, unless they
        are far from equal.
        """
        n_related = self.n_related(bound)
        n_effective = min(map(effective_size, self._related_sizes(bound)), default=0.0)
        if bound.proportion and n_effective >= _MIN_EVENNESS * n_related:
            return n_related
        return n_effective

    def _related_sizes(self, bound: Bound) -> list[Floats]:
        """Return the weights of the groups of related rows, in each part of a gap."""
        assert self.related is not None
        shares = self._shares_under(bound)
        parts = [np.arange(len(shares))]
        if bound.gap:
            parts = [
                np.concatenate([self.members[g] for g in np.flatnonzero(groups)])
                for groups in bound.gap.membership
            ]
        by_part = [np.bincount(self.related[rows], shares[rows]) for rows in parts]
        return [sizes[sizes > 0].astype(float) for sizes in by_part if sizes.any()]

    def _shares_under(self, bound: Bound) -> Floats:
        return self.among(bound.proportion) if bound.proportion else self.shares

    def among(self, proportion: Proportion) -> Floats:
        """Return each row's share in the denominator of a rate."""
        if proportion.among == "all":
            return self.shares
        if proportion.among == "selected":
            return self.shares * column(self.policy, *proportion.given)
        is_positive = column(self.truth, proportion.label)
        if proportion.among == "positives":
            return self.shares * is_positive
        return self.shares * (1 - is_positive)

    def n_effective_rows(self, shares: Floats) -> float:
        """Return how many rows of equal weight these shares of the rows are worth."""
        return effective_size(np.bincount(self.row_ids, shares).astype(float))

    def simulate(
        self,
        bound: Bound,
        n_draws: int,
        prior_rows: float | Floats,
        scale: float,
        seed: int,
    ) -> Iterator[Confusion]:
        """Yield blocks of stacks that the population could have, for independent rows.

        This is the Bayesian bootstrap, by cell: each count is a gamma variable with its
        observed mean and variance. Every true outcome that occurs gets ``prior_rows``
        more rows, which may differ by label, spread over the decisions. ``scale``
        multiplies the number of rows.
        """
        means = self.stack
        variances = self._variances / scale
        if not bound.gap:
            means = means.sum(axis=0, keepdims=True)
            variances = variances.sum(axis=0, keepdims=True)

        # n rows of weight w give a count the mean n * w and the variance n * w**2.
        row_weight = _ratio(self.form.guessing(variances), self.form.guessing(means))
        if self.form is LABEL:
            rows_per_cell = np.divide(prior_rows, 2)
        else:
            rows_per_cell = np.reshape(prior_rows, (-1, 1)) / means.shape[-1]
        means = means + rows_per_cell * row_weight
        variances = variances + rows_per_cell * row_weight**2
        gamma_scales = self._swapped(_ratio(variances, means))
        gamma_shapes = _ratio(self._swapped(means), gamma_scales)

        rng = np.random.default_rng(seed)
        for block in row_slices(n_draws, _BLOCK_COUNTS // means.size + 1):
            shape = block.stop - block.start, *means.shape
            draws = rng.gamma(gamma_shapes, gamma_scales, shape)
            yield self._normalize(self._swapped(draws))

    def _swapped(self, counts: Confusion) -> Confusion:
        """Exchange two reversed classes, so that their names change no random draw."""
        if not self.is_reversed:
            return counts
        order = np.r_[1, 0, 2 : counts.shape[-1]]
        counts = counts[..., order]
        return counts if self.form is LABEL else counts[..., order, :]

    def resample_related(
        self, bound: Bound, n_draws: int, scale: float, seed: int
    ) -> Iterator[Confusion]:
        """Yield blocks of stacks, as `simulate` does, by weighing whole groups anew.

        This is the Bayesian bootstrap of the groups of related rows.
        """
        batches = self._batch_stacks
        if not bound.gap:
            batches = batches.sum(axis=1, keepdims=True)
        rng = np.random.default_rng(seed)
        for block in row_slices(n_draws, _BLOCK_COUNTS // batches[0].size + 1):
            weights = rng.gamma(scale, size=(block.stop - block.start, len(batches)))
            yield self._normalize(np.tensordot(weights, batches, axes=1))

    def _influence(self, quantity: Utility) -> Floats:
        gradient = np.zeros_like(self.stack)
        # A user's metric may have no slope. Only the bootstrap then shows its error.
        with suppress(TypeError):
            _, gradient = quantity.tangent(self.stack)
        influence = np.zeros(len(self.shares))
        for (rows, truth, policy), slopes in zip(self._by_group, gradient, strict=True):
            # A gap has no slope in the groups between its highest and its lowest.
            if slopes.any():
                influence[rows] = self.form.influence(truth, policy, slopes)
        return influence

    def _normalize(self, counts: Confusion) -> Confusion:
        """Scale each stack along the first axis to shares of all the rows."""
        # In the label form, it is each label's own counts that sum to 1.
        summed_axes = (1, 2) if self.form is LABEL else (1, 2, 3)
        # With the draws' axis innermost, sums over the others are long vector adds.
        counts = np.asfortranarray(counts)
        return counts / counts.sum(summed_axes, keepdims=True)

    @cached_property
    def _batch_stacks(self) -> Confusion:
        """The stack of each group of related rows, or of each batch of such groups."""
        assert self.related is not None
        has_weight = np.bincount(self.related, self.shares) > 0
        n_related = np.count_nonzero(has_weight)
        affordable = max(_MAX_BATCH_COUNTS // self.stack.size, _MIN_BATCHES)
        n_batches = min(int(n_related), _MAX_BATCHES, affordable)
        batch_of = np.zeros(len(has_weight), dtype=np.intp)
        batch_of[has_weight] = np.random.default_rng(0).permutation(n_related)
        batches = batch_of[self.related] % n_batches

        stacks = np.zeros((n_batches, *self.stack.shape))
        for g, (rows, truth, policy) in enumerate(self._by_group):
            count = self.form.counter(truth, policy)
            for block in row_slices(n_batches, _BLOCK_COUNTS // (len(rows) + 1) + 1):
                is_member = batches[rows] == np.arange(n_batches)[block, None]
                weights = is_member * self.shares[rows]
                totals = weights.sum(axis=1, keepdims=True)
                stacks[block, g] = count(_ratio(weights, totals)) * totals[..., None]
        return stacks

    @cached_property
    def _by_group(self) -> list[tuple[Indices, Csr, Csr]]:
        """Each group's rows, with their truth and their policy."""
        if len(self.members) == 1:
            return [(self.members[0], self.truth, self.policy)]
        return [(rows, self.truth[rows], self.policy[rows]) for rows in self.members]

    @cached_property
    def _variances(self) -> Confusion:
        """Each count's variance if every row drew one decision, which is the most."""
        return self._count(self.shares * self.observation_shares)

    def _count(self, weights: Floats) -> Confusion:
        confusions = [
            self.form.of_decisions(truth, policy, weights[rows])
            for rows, truth, policy in self._by_group
        ]
        return np.array(confusions)


def column(matrix: Matrix, *positions: int) -> Floats:
    """Return a column of a dense or sparse matrix, or the sum of several columns."""
    return matrix @ np.isin(np.arange(matrix.shape[1]), positions).astype(float)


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
