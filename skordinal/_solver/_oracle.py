"""The oracle: from a gradient to a rule, and from a rule to its confusion."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from skordinal._data import Budget, Floats, Mask, Sample, Traced, float_dtype
from skordinal._rules import Randomized
from skordinal._solver._mixture import Mixture, Rule
from skordinal._solver._problem import Problem
from skordinal._streaming import Counted, count_rows, exact_weights, widened
from skordinal.metrics import Confusion, Form


@dataclass(frozen=True)
class Layers:
    """What each confusion in the solver's stack is.

    The objective sees all rows, with a share of expected counts in place of observed
    ones if they are ``shrunk``. The bounds see each group's observed counts. With one
    group and no shrinkage those are the same, and the stack has one layer.
    """

    n_groups: int = 1
    shrunk: bool = False

    @property
    def is_single(self) -> bool:
        return self.n_groups == 1 and not self.shrunk

    def join(self, objective: Confusion, groups: Confusion) -> Confusion:
        if self.is_single:
            return groups
        return np.concatenate([objective[..., None, :, :], groups], axis=-3)

    def objective(self, stack: Traced) -> Traced:
        return stack[..., 0, :, :]

    def groups(self, stack: Traced) -> Traced:
        return stack[..., -self.n_groups :, :, :]

    def observed(self, stack: Confusion) -> Confusion:
        """Return the observed counts of all rows."""
        return self.groups(stack).sum(axis=-3)

    def split(self, gradient: Confusion) -> tuple[Confusion, Confusion]:
        """Return the slopes on the objective's counts, and further ones by group."""
        return self.objective(gradient), self.groups(gradient) * (not self.is_single)


class Oracle(Protocol):
    """A family of rules, counted on a sample. A confusion here is a stack of layers."""

    layers: Layers

    def untuned(self) -> Rule:
        """Return the rule that takes the most probable decisions."""

    def evaluate(self, rule: Rule) -> Mixture:
        """Count a rule's decisions."""

    def parts(self, rule: Rule) -> Confusion:
        """Return, for each group, its part of the objective's counts and its own."""

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Rule:
        """Return the rule with the largest gain under a gradient.

        If not ``informed``, it must not trust the probabilities to rule out any row.
        """

    def blend(self, weights: dict[Rule, float]) -> Rule:
        """Return one rule that acts like a mix of several."""


class GainOracle:
    """Rules that choose the largest gains, which are linear in the probabilities.

    ``shrinkage`` is each label's share of expected counts. With ``only_seen``, a class
    that has no weight is never predicted.
    """

    def __init__(
        self,
        groups: Sequence[Counted],
        form: Form,
        dtype: np.dtype[np.generic],
        k: Budget,
        shrinkage: Floats | None = None,
        only_seen: bool = False,
    ) -> None:
        self._groups, self._form, self._dtype, self._k = groups, form, dtype, k
        self._total = sum(rows.total for rows in groups)
        self.layers = Layers(len(groups), groups[0].expected)
        positives = np.sum([rows.positives for rows in groups], axis=0)
        share = np.zeros(positives.shape[1]) if shrinkage is None else shrinkage
        self._shrinkage = share
        self._unseen = (1 - share) * positives[0] + share * positives[-1] == 0
        self._banned = self._unseen & only_seen

    @classmethod
    def on(
        cls,
        problem: Problem,
        sample: Sample,
        shrinkage: Floats | None = None,
        n_jobs: int | None = None,
    ) -> Self:
        """Build it on a sample whose outputs are probabilities."""
        form, expected = problem.form, shrinkage is not None and bool(shrinkage.any())
        weights = exact_weights(sample.row_weights) if sample.is_weighted else None
        exact = replace(
            sample,
            weights=weights,
            tilt=None,
            outputs=widened(sample.outputs, len(problem.target)),
            truth=widened(sample.truth, len(problem.target)),
        )
        groups = [
            count_rows(
                form.kernel_truth(part.truth),
                part.outputs,
                part.weights,
                expected=expected,
                n_jobs=n_jobs,
            )
            for part in exact.by_group(len(problem.groups))
        ]
        dtype = float_dtype(sample.outputs)
        return cls(groups, form, dtype, problem.k, shrinkage, problem.only_seen)

    def plain(self) -> Rule:
        """Return the untuned rule, even where it takes a class that has no weight."""
        return Rule(
            np.array([self._form.untuned(len(self._unseen))] * len(self._groups))
        )

    def untuned(self) -> Rule:
        return self.rule(self._form.untuned(len(self._unseen)))

    def evaluate(self, rule: Rule) -> Mixture:
        if self.layers.is_single:
            (confusion,) = self._count(rule)
            return Mixture({rule: 1.0}, confusion / self._total)
        shrunk, observed = self.parts(rule).swapaxes(0, 1)
        return Mixture({rule: 1.0}, self.layers.join(shrunk.sum(axis=0), observed))

    def parts(self, rule: Rule) -> Confusion:
        counts = np.array(self._count(rule)) / self._total
        shrunk = self._form.shrunk(counts[:, 0], counts[:, -1], self._shrinkage)
        return np.stack([shrunk, counts[:, 0]], axis=1)

    def _count(self, rule: Rule) -> list[Floats]:
        return [
            self._form.count(rows, gains, self._k, self._dtype)
            for rows, gains in zip(self._groups, rule.values, strict=True)
        ]

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Rule:
        gains = self._form.gains(np.add(*self.layers.split(gradient)), self._unseen)
        if not informed:
            priors = np.array([rows.positives[0] / rows.total for rows in self._groups])
            gains = self._form.constant(gains, priors)
        return Rule(ban(gains, self._banned))

    def blend(self, weights: dict[Rule, float]) -> Rule:
        total: Floats = np.zeros(())
        for rule, weight in weights.items():
            total = total + weight * rule.values / _peaks(rule.values)
        return Rule(ban(total, self._banned))

    def rule(self, gains: Floats) -> Rule:
        """Return the rule that gives every group the same gains."""
        repeated = np.array([gains] * len(self._groups), dtype=np.float64)
        return Rule(ban(repeated, self._banned))

    def classifiers(self, mixture: Mixture) -> list[Randomized]:
        """Return the mixture as one randomized classifier for each group."""
        by_group = mixture.values.swapaxes(0, 1)
        return [
            self._form.mixture(self._k, gains, mixture.shares) for gains in by_group
        ]


def ban(gains: Floats, banned: Mask) -> Floats:
    """Lower, in place, the gains of some decisions so far that none is taken."""
    if banned.any():
        gains[..., banned] = 0
        gains[..., banned] = -3 * _peaks(gains)
    return gains


def _peaks(gains: Floats) -> Floats:
    peaks = np.abs(gains).max(axis=(-2, -1), keepdims=True)
    return peaks + (peaks == 0)
