"""The oracles for rules that take the largest gains, linear in some columns."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from skordinal._data._containers import float_dtype
from skordinal._data._sample import Sample
from skordinal._data._target import one_hot
from skordinal._data._types import Dtype, Floats, Indices, Mask, Traced
from skordinal._data._validation import Budget
from skordinal._rules._base import Query
from skordinal._rules._gains import GainRules, PricedRules, gain_form, with_amounts
from skordinal._solver._oracle import (
    Goal,
    Layers,
    Mixture,
    Oracle,
    SampleOracle,
    Vertex,
    ban,
    largest_gains,
)
from skordinal._solver._problem import Problem
from skordinal._streaming._counting import CountableRows, count_rows, exact_weights
from skordinal._streaming._streamed import pad_columns
from skordinal.metrics._definitions import without_actions
from skordinal.metrics._form import MATRIX, Confusion, Form
from skordinal.metrics._utility import Utility

# The search for a single rule moves by these shares towards and away from this many of
# the mixture's heaviest rules. Each further one costs a dozen passes over the rows.
_MOVE_SHARES = (0.5, 0.25, 0.1, 0.04, 0.015, 0.005)
_MAX_ANCHORS = 6
# Pushes grow slowly, so that a bound is crossed by little.
_PUSH_SHARES = np.geomspace(1e-4, 0.5, 60)


class GainOracle(Oracle):
    """Counts gain rules on each group's labelled rows, wherever those are held.

    ``shrinkage`` is each label's share of expected counts. With ``only_seen``, a class
    that has no weight is never predicted.
    """

    def __init__(
        self,
        groups: Sequence[CountableRows],
        form: Form,
        dtype: Dtype,
        k: Budget,
        shrinkage: Floats | None = None,
        only_seen: bool = False,
    ) -> None:
        positives = np.sum([rows.positives for rows in groups], axis=0)
        if shrinkage is None:
            shrinkage = np.zeros(positives.shape[1])
        self.layers = Layers(len(groups), groups[0].expected)
        self._groups = groups
        self._form = form
        self._gains = gain_form(form)
        self._dtype = dtype
        self._k = k
        self._shrinkage = shrinkage
        self._total = sum(rows.total for rows in groups)
        self._unseen = (1 - shrinkage) * positives[0] + shrinkage * positives[-1] == 0
        self._banned = self._unseen & only_seen

    def untuned(self) -> Vertex:
        return self.rule(self._gains.untuned(len(self._unseen)))

    def count_untuned(self) -> Confusion:
        """Return the untuned rule's observed counts, with no class banned."""
        gains = self._gains.untuned(len(self._unseen))
        rule = Vertex(np.array([gains] * len(self._groups)))
        return self.layers.observed(self.evaluate(rule).confusion)

    def rule(self, gains: Floats) -> Vertex:
        """Return the rule that gives every group the same gains."""
        repeated = np.array([gains] * len(self._groups), dtype=np.float64)
        return Vertex(ban(repeated, self._banned))

    def evaluate(self, rule: Vertex) -> Mixture:
        if self.layers.is_single:
            (confusion,) = self._count(rule)
            return Mixture({rule: 1.0}, confusion / self._total)
        return super().evaluate(rule)

    def parts(self, rule: Vertex) -> Confusion:
        counts = np.array(self._count(rule)) / self._total
        shrunk = self._form.shrunk(counts[:, 0], counts[:, -1], self._shrinkage)
        return np.stack([shrunk, counts[:, 0]], axis=1)

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Vertex:
        shared, by_group = self.layers.split(gradient)
        gains = self._gains.from_gradient(shared + by_group, self._unseen)
        if not informed:
            priors = np.array([rows.positives[0] / rows.total for rows in self._groups])
            gains = self._gains.constant(gains, priors)
        return Vertex(ban(gains, self._banned))

    def blend(self, weights: dict[Vertex, float]) -> Vertex:
        return Vertex(ban(_blend_gains(weights), self._banned))

    def _count(self, rule: Vertex) -> list[Floats]:
        return [
            self._gains.count(rows, gains, self._k, self._dtype)
            for rows, gains in zip(self._groups, rule.values, strict=True)
        ]


class _SearchesGains(SampleOracle):
    """How an oracle of gains finds a single rule. They have no cuts to sweep."""

    def best_single_rule(self, goal: Goal, mixture: Mixture, start: Mixture) -> Mixture:
        """Take the best of the rules and their blend, and then search between them."""
        if len(mixture.weights) == 1:
            return mixture
        rules = sorted(mixture.weights, key=lambda rule: -mixture.weights[rule])
        centre = _push_inside(self, goal, self.evaluate(self.blend(mixture.weights)))
        if goal.of(centre) >= goal.enough:
            return centre
        best = max(start, *map(self.evaluate, rules), centre, key=goal.of)
        anchors = [*rules[:_MAX_ANCHORS], *start.weights]
        for share, anchor in product(_MOVE_SHARES, anchors):
            if goal.of(best) >= goal.enough:
                break
            best = max(best, _move(self, best, anchor, share), key=goal.of)
            best = max(best, _move(self, best, anchor, -share), key=goal.of)
        return best


class SampleGainOracle(GainOracle, _SearchesGains):
    """A `GainOracle` for a problem, on a sample whose outputs are probabilities."""

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        shrinkage: Floats | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.sample = replace(
            sample,
            outputs=pad_columns(sample.outputs, len(problem.target)),
            truth=pad_columns(sample.truth, len(problem.target)),
        )
        self._n_actions = len(problem.target) - len(without_actions(problem.target))
        self.query = Query(sample.outputs, membership=sample.membership, n_jobs=n_jobs)
        is_weighted = sample.weights is not None or sample.tilt is not None
        weights = exact_weights(sample.row_weights) if is_weighted else None
        exact = replace(self.sample, weights=weights, tilt=None)
        by_class = gain_form(problem.form).by_class
        groups = [
            count_rows(
                part.truth.indices if by_class else part.truth,
                part.outputs,
                part.weights,
                expected=shrinkage is not None and bool(shrinkage.any()),
                n_jobs=n_jobs,
            )
            for part in exact.by_group(len(problem.groups))
        ]
        dtype = float_dtype(sample.outputs)
        super().__init__(
            groups, problem.form, dtype, problem.k, shrinkage, problem.only_seen
        )

    def rules(self, mixture: Mixture) -> GainRules:
        gains = mixture.values.swapaxes(0, 1)
        if self._n_actions:
            # No row has an action as its true class, so those gains are never read.
            gains = gains[..., : -self._n_actions, :]
        rules = GainRules(self._form, self._k, gains.copy(), mixture.shares)
        cuts = rules.thresholds
        if cuts is None or cuts.shape[:2] != (1, 1):
            return rules
        # With slopes of 1, no rounding can part the decisions from ``thresholds_``.
        return GainRules.of_thresholds(cuts[0], rules.shares, self._dtype)

    def admit(self, mixture: Mixture, unseen: Mask) -> Mixture:
        """Give unseen classes a typical class's gains, so that they may be chosen."""
        weights = {
            Vertex(self._gains.with_typical(rule.values, unseen)): weight
            for rule, weight in mixture.weights.items()
        }
        counts = [w * self.evaluate(rule).confusion for rule, w in weights.items()]
        return Mixture(weights, np.sum(counts, axis=0))


def _blend_gains(weights: dict[Vertex, float]) -> Floats:
    """Return the weighted mean of rules' gains, each scaled to a peak of 1."""
    total: Floats = np.zeros(())
    for rule, weight in weights.items():
        total = total + weight * rule.values / largest_gains(rule.values)
    return total


def _push_inside(oracle: Oracle, goal: Goal, single: Mixture) -> Mixture:
    """Push a rule across the bounds that it breaks; return the best on the way."""
    path = [single]
    for share in _PUSH_SHARES:
        confusion = path[-1].confusion
        slopes = [m.tangent(confusion)[1] for m in goal.margins if m(confusion) < 0]
        if not slopes:
            break
        push = np.sum([s / (np.abs(s).max() or 1) for s in slopes], axis=0)
        path.append(_move(oracle, path[-1], oracle.best_rule(push), share))
    return max(path, key=goal.of)


def _move(oracle: Oracle, single: Mixture, anchor: Vertex, share: float) -> Mixture:
    (rule,) = single.weights
    return oracle.evaluate(oracle.blend({rule: 1 - share, anchor: share}))


class PricedOracle(_SearchesGains):
    """Counts priced rules on a sample of dense probabilities and amounts.

    The expected cost is linear in the columns ``[p, amount * p]``, so the best rule is
    still an argmax of gains. The objective's layer of the solver's stack holds money in
    place of counts: each cell is what the rows of that class and decision cost. The
    other layers are the usual counts, so the bounds and the programmes need no change.

    ``problem`` is the given one, with an objective that reads the layer of money.
    """

    def __init__(
        self, problem: Problem, sample: Sample, shrinkage: Floats, n_jobs: int | None
    ) -> None:
        assert problem.prices is not None
        assert sample.amounts is not None
        self._n_classes = sample.truth.shape[1]
        self._n_decisions = len(problem.target)
        self.layers = Layers(len(problem.groups), shrunk=True)
        self.sample = replace(
            sample,
            outputs=pad_columns(sample.outputs, self._n_decisions),
            truth=pad_columns(sample.truth, self._n_decisions),
        )
        self._weights = sample.row_weights / sample.row_weights.sum()
        # The search sees amounts in units of their mean, whatever the user's unit is.
        mean_amount = float(self._weights @ np.abs(sample.amounts)) or 1.0
        amounts = sample.amounts / mean_amount
        self._units = np.repeat([1, mean_amount], self._n_classes)[:, None]
        prices = problem.prices * self._units
        self._query = Query(
            sample.outputs, membership=sample.membership, n_jobs=n_jobs, amounts=amounts
        )
        self.query = replace(self._query, amounts=sample.amounts)
        self._groups: Indices = np.zeros(len(sample), dtype=np.intp)
        if sample.membership is not None:
            self._groups = sample.membership
        shares = shrinkage[: self._n_classes]
        shrunk = (1 - shares) * sample.truth.toarray() + shares * sample.outputs
        self._shrunk = with_amounts(shrunk, amounts)

        # Money is counted in units of a row's typical cost, as the counts are near 1.
        typical = self._weights @ self._shrunk @ np.abs(prices).max(axis=1)
        unit = float(typical) or 1.0
        self._prices = prices / unit

        def negated_cost(money: Traced) -> Traced:
            return -unit * np.sum(money, axis=(-2, -1))

        objective = Utility(negated_cost, MATRIX, problem.metric.name, batched=True)
        self.problem = problem.with_parts(objective=objective)

    def untuned(self) -> Vertex:
        gains = np.zeros(self._prices.shape)
        gains[: self._n_classes] = np.eye(self._n_classes, self._n_decisions)
        return Vertex(np.array([gains] * self.layers.n_groups))

    def parts(self, rule: Vertex) -> Confusion:
        n_groups = self.layers.n_groups
        n_classes = self._n_classes
        size = self._n_decisions
        rules = PricedRules(MATRIX, 1, rule.values[:, None], np.ones(1))
        chosen = rules.choose(self._query)
        # There is a bin for each pair of a group and a decision.
        bins = one_hot(self._groups * size + chosen, n_groups * size)
        by_bin = bins.T.multiply(self._weights).tocsr()
        sums = (by_bin @ self._shrunk).reshape(n_groups, size, -1).swapaxes(1, 2)
        costs = sums * self._prices
        observed = (by_bin @ self.sample.truth).toarray().reshape(n_groups, size, size)

        parts = np.zeros((n_groups, 2, size, size))
        parts[:, 0, :n_classes] = costs[:, :n_classes] + costs[:, n_classes:]
        parts[:, 1] = observed.swapaxes(1, 2)
        return parts

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Vertex:
        n_classes = self._n_classes
        on_money, on_counts = self.layers.split(gradient)
        shared = np.tile(on_money[:n_classes], (2, 1)) * self._prices
        gains = np.array([shared] * self.layers.n_groups)
        gains[:, :n_classes] += on_counts[:, :n_classes]
        # What a column adds to every decision alike changes none of them.
        gains -= gains.min(axis=-1, keepdims=True)
        if not informed:
            # The probabilities sum to 1, so equal rows of gains ignore them.
            mean_gains = self._weights @ self._shrunk @ gains
            gains = np.zeros_like(gains)
            gains[:, :n_classes] = mean_gains[:, None]
        return Vertex(gains)

    def blend(self, weights: dict[Vertex, float]) -> Vertex:
        return Vertex(_blend_gains(weights))

    def rules(self, mixture: Mixture) -> PricedRules:
        gains = mixture.values.swapaxes(0, 1) / self._units
        return PricedRules(MATRIX, 1, gains, mixture.shares)
