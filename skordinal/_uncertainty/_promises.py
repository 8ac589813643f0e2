"""How far to tighten a bound on the tuning rows so that it holds on the population.

The confidence limits of `_limits` are for a rule that is fixed in advance. Ours was
chosen on the same rows, so two allowances are added: `Promise._optimism` and
`Promise._best_cut_gain`. Those are approximate, and ``benchmarks/promises`` counts how
often the whole holds.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc

from skordinal._data._sample import effective_size
from skordinal._data._types import Floats, Indices
from skordinal._streaming._streamed import RowSource, as_streamed
from skordinal._uncertainty._evidence import Evidence, Result, column, measure
from skordinal._uncertainty._limits import Limits
from skordinal.constraints._bounds import Bound, Proportion, TooFewRowsError

# A cut that is free to follow the noise in a count gains a multiple of the cube root of
# the count's variance. The rate is Chernoff's. The multiple is not derived: it is the
# most that a cut gained in simulations. A larger one keeps more promises, and leaves
# less of the objective.
_OPTIMISM_FACTOR = 1.3
# A metric that is not a rate has no one count, so the variance is a guess: that of the
# rows divided by this. In standard errors the optimism goes as ``variance ** (-1/6)``,
# so a guess that is off by a factor of 4 changes it by a factor of 1.26.
_ROWS_PER_UNIT_VARIANCE = 16

# A walk in whole rows peaks about this many hits below the continuous walk that
# approximates it. A smaller value makes the bound on a precision stricter.
_WHOLE_STEP_CORRECTION = 0.6
# The precision of the rows below a cut is read down to this multiple of the selected
# rows. A wider window is less noisy, but says less about the rows next to the cut.
_DRIFT_WINDOW = 4
# Keeps the drift positive. The peak is then at its cap of one standard deviation.
_MIN_DRIFT = 1e-9

# The weights have a heavy tail if one row has this many times the mean weight of its
# class, this share of that class's weight, and this share of its squared weights.
# Higher values refuse less often, and keep fewer of the promises that they let through.
_MIN_HEAVY_RATIO = 25
_MIN_HEAVY_SHARE = 0.01
_MIN_HEAVY_SQUARED_SHARE = 0.05
# A class's rows can lack the tail by luck, and then the other classes show it. Its
# promise is refused if its own weights are worth under the first share of its rows
# (Kish), all the classes' weights under the second, and that leaves it this few rows.
_MAX_OWN_EFFICIENCY = 0.5
_MAX_POOLED_EFFICIENCY = 0.15
_MIN_EFFECTIVE_ROWS = 30

# A tolerance is refused if, on new rows, the gap is expected to be over twice as large
# and this far above it. A smaller value would refuse excesses too small to matter.
_MIN_EXCESS = 0.04


@dataclass(frozen=True)
class Promise:
    """A bound that may fail on the population with probability ``risk``.

    ``n_cuts`` is how many of the rule's cuts move the bounded quantity. ``scale``
    multiplies the number of rows, to learn how many would be enough.

    A cap on a rate is a floor on its complement, so all rates are handled as floors: of
    ``n_rows`` rows, some number must be successes.
    """

    bound: Bound
    risk: float
    n_cuts: int = 1
    scale: float = 1.0

    def initial_bound(self, evidence: Evidence) -> Bound:
        """Return the tightened bound that every rule must meet, to start the search.

        The decisions in ``evidence`` are not read. A precision is taken to be over all
        the rows, which is the most that a rule can select.
        """
        check_weights(self.bound, evidence)
        proportion = self.bound.proportion
        if proportion is None:
            self._check_enough_related(evidence)
            return self.bound
        if self._floor <= 0:
            return self.bound
        is_precision = proportion.among == "selected"
        shares = evidence.shares if is_precision else evidence.among(proportion)
        n_rows = _round_down(self.scale * evidence.n_effective_rows(shares))
        self._check_enough_rows(n_rows, proportion)
        successes = self._min_successes(n_rows)
        if not is_precision:
            successes = math.ceil(successes)
        return self._with_floor(successes / n_rows)

    def needed(self, evidence: Evidence, proba: RowSource) -> Bound:
        """Return the tightened bound that the rule behind ``evidence`` must meet."""
        bound = self.bound
        proportion = bound.proportion
        if proportion is None:
            return bound.tightened(self._allowance(evidence))
        if self._floor <= 0:
            return bound
        n_rows = max(self._effective_rows(evidence), self._min_rows)
        successes = self._min_successes(n_rows)
        if proportion.among == "selected":
            if bound.kind == "at_least":
                scores = as_streamed(proba, None).stack_blocks(
                    lambda block: column(block, proportion.label)
                )
                rate = successes / n_rows
                successes += self._best_cut_gain(
                    evidence, proportion, scores, rate, n_rows
                )
        elif evidence.related is None:
            successes = math.ceil(successes)
        heavy = self._limits(evidence).heavy_row_allowance()
        return self._with_floor(successes / n_rows + heavy)

    def has_too_few_rows(self, evidence: Evidence) -> bool:
        """Return whether the rate is over so few rows that no value would be enough."""
        if self.bound.proportion is None or self._floor <= 0:
            return False
        return self._effective_rows(evidence) < self._min_rows

    def is_out_of_reach(self, evidence: Evidence) -> bool:
        """Return whether it is a gap that sampling error alone can open too wide.

        Then levelling the groups would not help, and only a rule that gives nearly all
        rows the same decision could pass.
        """
        bound = self.bound
        if not bound.gap:
            return False
        return not bound.holds(self._limits(evidence).levelled_gap(bound.gap))

    @property
    def _floor(self) -> float:
        """The lowest rate of successes that the bound allows."""
        if self.bound.kind == "at_least":
            return self.bound.limit
        return 1 - self.bound.limit

    def _with_floor(self, floor: float) -> Bound:
        limit = floor if self.bound.kind == "at_least" else 1 - floor
        return replace(self.bound, limit=limit)

    @property
    def _min_rows(self) -> int:
        """The fewest rows that can keep the promise, if all of them are successes.

        That happens by chance with probability ``floor ** n``, at most the risk.
        """
        return math.ceil(math.log(self.risk) / math.log(self._floor))

    @property
    def _text(self) -> str:
        return f"{self.bound}, at confidence_level={self.bound.confidence_level:g},"

    def _check_enough_related(self, evidence: Evidence) -> None:
        if evidence.related is not None and evidence.n_related(self.bound) < 2:
            where = " in each sensitive group" if self.bound.gap else ""
            raise TooFewRowsError(
                f"{self._text} needs at least 2 groups of related rows{where}, got 1."
            )

    def _check_enough_rows(self, n_rows: int, proportion: Proportion) -> None:
        if self._floor >= 1:
            raise TooFewRowsError(
                f"{self._text} cannot be shown by any number of rows. Loosen the bound "
                "or drop the confidence."
            )
        if n_rows < self._min_rows:
            raise TooFewRowsError(
                f"{self._text} needs at least {self._min_rows} {proportion.rows}, got "
                f"{n_rows}. Rows of unequal weight count for fewer."
            )

    def _limits(self, evidence: Evidence) -> Limits:
        return Limits(self.bound, evidence, self.risk, self.scale)

    def _effective_rows(self, evidence: Evidence) -> int:
        return _round_down(self._limits(evidence).effective_rows())

    def _min_successes(self, n_rows: int) -> float:
        """Return the count of successes that shows the rate to be above the floor.

        It solves ``P(Binomial(n_rows, floor) >= count) = risk`` (Clopper and Pearson),
        and adds the optimism. The tail is a beta function, so the count need not be
        whole.
        """

        def excess_risk(count: float) -> float:
            return float(betainc(count, n_rows - count + 1, self._floor) - self.risk)

        is_reachable = excess_risk(n_rows) < 0
        count = brentq(excess_risk, 1e-12, n_rows) if is_reachable else n_rows
        variance = n_rows * self._floor * (1 - self._floor)
        return float(count + self._optimism(variance))

    def _optimism(self, variance: float) -> float:
        """Return what a count of this variance gains from cuts that follow its noise.

        The bound fixes one cut. Each other one settles where its rows happen to look
        good, and gains in proportion to the cube root of its share of the variance.
        """
        gain = _OPTIMISM_FACTOR * (variance / self.n_cuts) ** (1 / 3)
        return float((self.n_cuts - 1) * gain)

    def _best_cut_gain(
        self,
        evidence: Evidence,
        proportion: Proportion,
        scores: Floats,
        needed_rate: float,
        n_rows: int,
    ) -> float:
        """Return the hits that a precision gains by being the best of many cuts.

        As the cut falls, the hits above those needed are a random walk. With variance v
        and a drift of -d for each row, it peaks on average v / 2d above its start. The
        gain is capped at one standard deviation of the selected rows' hits.
        """
        shares = _shares_below_cut(evidence, proportion, scores)
        rate_below = shares @ column(evidence.truth, proportion.label) / shares.sum()
        variance = self._floor * (1 - self._floor)
        error = math.sqrt(variance / (self.scale * evidence.n_effective_rows(shares)))
        # The hits needed are n * floor plus a multiple of sqrt(n). Their slope in n is
        # halfway between the floor and the needed rate.
        needed_per_row = (self._floor + needed_rate) / 2
        # Taking off a standard error errs towards a slow fall, and so a large gain.
        drift = max(needed_per_row - rate_below - error, _MIN_DRIFT)
        peak = variance / (2 * drift) - _WHOLE_STEP_CORRECTION
        return float(np.clip(peak, 0, (variance * n_rows) ** 0.5))

    def _allowance(self, evidence: Evidence) -> float:
        """Return how much better than on the population the quantity may look here."""
        noise = self._limits(evidence).allowance()
        error = evidence.standard_error(self.bound) / self.scale**0.5
        n_rows = self.scale * evidence.n_effective_rows(evidence.shares)
        variance = n_rows / _ROWS_PER_UNIT_VARIANCE
        return noise + error * self._optimism(variance) / variance**0.5


def risks_of(bounds: list[Bound]) -> dict[int, float]:
    """Return the risk of each bound that has a confidence, by the bound's position.

    They share the risk equally (Bonferroni), so that they hold together.
    """
    levels = {
        i: bound.confidence_level
        for i, bound in enumerate(bounds)
        if bound.confidence_level
    }
    return {i: (1 - level) / len(levels) for i, level in levels.items()}


def promises_of(
    bounds: list[Bound], n_groups: int, bands: Indices | None, scale: float
) -> dict[int, Promise]:
    """Return a promise for each bound that has a confidence, by the bound's position.

    ``bands`` holds the decision between each pair of a rule's cuts, if it has cuts.
    """
    return {
        i: Promise(bounds[i], risk, _n_moving_cuts(bounds[i], n_groups, bands), scale)
        for i, risk in risks_of(bounds).items()
    }


def promised_result(bound: Bound, tightened: Bound, evidence: Evidence) -> Result:
    """Return what the decisions reach, beside a promised bound and its stricter one."""
    assert bound.confidence_level
    result = measure(bound, evidence)
    result["confidence_level"] = bound.confidence_level
    result["tightened_bound"] = tightened.limit
    return result


def check_weights(bound: Bound, evidence: Evidence) -> None:
    """Refuse a confidence if a few rows carry the weight.

    Heavier rows still are then likely to exist and to be missing from the sample, which
    can say nothing about them. Weights that only differ between classes are harmless.
    """
    shares = evidence.shares
    if bound.proportion and bound.proportion.among != "selected":
        shares = evidence.among(bound.proportion)
    every_class = _relative_weights(evidence, evidence.shares)
    pooled = _efficiency(np.concatenate(every_class))
    for weights in _relative_weights(evidence, shares):
        heaviest = weights.max()
        has_tail = (
            heaviest >= _MIN_HEAVY_RATIO
            and heaviest >= _MIN_HEAVY_SHARE * len(weights)
            and heaviest**2 >= _MIN_HEAVY_SQUARED_SHARE * (weights @ weights)
        )
        hides_tail = (
            _efficiency(weights) < _MAX_OWN_EFFICIENCY
            and pooled < _MAX_POOLED_EFFICIENCY
            and pooled * len(weights) < _MIN_EFFECTIVE_ROWS
        )
        if has_tail or hides_tail:
            raise TooFewRowsError(
                f"{bound}, at confidence_level={bound.confidence_level:g}, cannot be "
                "shown, as a few rows carry the weight: one has "
                f"{heaviest / len(weights):.0%} of its class's, which is "
                f"{heaviest:.0f} times the mean. Cap the weights, add rows or drop the "
                "confidence."
            )


def _relative_weights(evidence: Evidence, shares: Floats) -> list[Floats]:
    """Return each class's positive weights over their mean. Tags are all one class."""
    truth = evidence.truth
    has_one_class = np.all(np.diff(truth.indptr) == 1)
    classes = truth.indices if has_one_class else np.zeros(len(shares), dtype=np.intp)
    by_id = np.bincount(evidence.row_ids, shares)
    class_by_id = np.zeros(len(by_id), dtype=np.intp)
    class_by_id[evidence.row_ids] = classes
    by_class = [
        by_id[(class_by_id == code) & (by_id > 0)]
        for code in np.flatnonzero(np.bincount(classes, shares))
    ]
    return [weights / weights.mean() for weights in by_class]


def _efficiency(weights: Floats) -> float:
    """Return the effective number of rows, as a share of the rows."""
    return effective_size(weights) / len(weights)


def check_group_sizes(bound: Bound, evidence: Evidence) -> None:
    """Refuse a tolerance that sampling error alone will far exceed on new rows."""
    if not bound.gap or bound.confidence_level:
        return
    # No gap is above 1, so such a bound is only there to be reported.
    if bound.holds(1 + _MIN_EXCESS):
        return
    expected = Limits(bound, evidence, risk=0.5).expected_value()
    if expected > bound.limit + max(bound.limit, _MIN_EXCESS):
        raise TooFewRowsError(
            f"The {bound.quantity.name} can be kept within {bound.limit:g} on the "
            f"tuning rows, but would be about {expected:.2f} on new rows, as the "
            "groups are too small to measure it so finely. Merge groups, add rows, or "
            f"give tolerance={math.ceil(100 * expected) / 100:g} or more."
        )


def _n_moving_cuts(bound: Bound, n_groups: int, bands: Indices | None) -> int:
    """Return how many cuts move the bounded quantity, for `Promise._optimism`."""
    if bound.gap:
        # Its bootstrap already covers every group's noise.
        return 1
    if bands is None:
        # Gains rank the rows by their probabilities, so the labels only set the level
        # at which a bound cuts that ranking.
        return n_groups
    n_cuts = len(bands) - 1
    if bound.proportion and bound.proportion.given:
        is_given = np.isin(bands, bound.proportion.given)
        n_cuts = int(np.count_nonzero(is_given[1:] != is_given[:-1]))
    return n_groups * max(n_cuts, 1)


def _shares_below_cut(
    evidence: Evidence, proportion: Proportion, scores: Floats
) -> Floats:
    """Return the shares of the rows that a lower cut would add, and 0 for the others.

    If over half of all rows are selected, it takes the lower half of all rows.
    """
    order = np.argsort(-scores, kind="stable")
    cumulative = np.cumsum(evidence.shares[order])
    selected = evidence.among(proportion).sum()
    stop = min(_DRIFT_WINDOW * selected, 1)
    start = min(selected, stop / 2)
    first, last = np.searchsorted(cumulative, [start, stop])
    window = order[first : last + 1]
    shares = np.zeros(len(order))
    shares[window] = evidence.shares[window]
    return shares


def _round_down(n_rows: float) -> int:
    """Round down, but not a whole number that rounding has left just short."""
    return math.floor(n_rows * (1 + 1e-9))
