"""Confidence limits and intervals, for decisions that were fixed in advance.

A rate, such as a recall, gets the binomial limit of Clopper and Pearson, on Korn and
Graubard's effective number of rows. Any other quantity gets a Bayesian bootstrap, and
at least the delta method's limit. A score or a gain gets an interval of two limits.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Self, TypeAlias

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

from skordinal._data._sample import effective_size
from skordinal._data._types import Floats, Indices, Seed
from skordinal._data._validation import check_parameter
from skordinal._uncertainty._evidence import Evidence
from skordinal.constraints._bounds import Bound, Gap
from skordinal.metrics import _formulas as formulas
from skordinal.metrics._form import LABEL, Confusion, Form

# By default the bootstrap draws enough values for this many to lie beyond the quantile
# that it reads, which is then steady to about 3%.
_TAIL_DRAWS = 200
# A small risk would need more draws than this, and gets fewer in its tail.
_MAX_DRAWS = 8000
# It draws at most this many counts in all, which bounds its time with many labels.
_MAX_SIMULATED_COUNTS = 2**24
# The fewest draws to take a mean from, or to have beyond a quantile. With fewer in the
# tail, the quantile is that of a normal distribution fitted to all the draws.
_MIN_DRAWS = 20
# This many draws give a mean or a standard deviation to about two digits.
_MOMENT_DRAWS = 400
# The allowance of a quantity that the rows leave undefined, which no value is within.
_NO_LIMIT = 1e12
# A smaller standard error, or relative difference between weights, is rounding error.
_ROUNDING = 1e-7

_Statistic: TypeAlias = Callable[[Confusion], Floats]


# Resampling cannot show how much a count below this varies, least of all a count of 0.
MIN_RELIABLE_COUNT = 5
# So many rare labels are doubted in full. Any more share that doubt, which would
# otherwise drown the real rows of a metric over hundreds of tags.
_MAX_DOUBTED = 4


@dataclass(frozen=True)
class Limits:
    """Limits that the population's value is beyond with probability ``risk``.

    ``scale`` multiplies the number of rows, to learn how many would be enough. The
    last three fields are the bootstrap's: see `Evidence.simulate`.
    """

    bound: Bound
    evidence: Evidence
    risk: float
    scale: float = 1.0
    n_draws: int | None = None
    prior_rows: float | Floats = 1.0
    seed: int = 0

    @property
    def are_undefined(self) -> bool:
        """Whether a rate has no rows, or another quantity one group of related rows."""
        evidence = self.evidence
        if self.bound.proportion:
            return not evidence.among(self.bound.proportion).any()
        return evidence.related is not None and evidence.n_related(self.bound) < 2

    def allowance(self) -> float:
        """Return the distance from the value to the limit that the bound needs.

        A floor needs the lower limit, and a cap the upper one.
        """
        if self.are_undefined:
            return _NO_LIMIT
        if not self.bound.proportion:
            return self.bootstrap_allowance(self.bound.sign)
        value = min(max(self.evidence.value(self.bound), 0), 1)
        rate = value if self.bound.sign > 0 else 1 - value
        limit = _clopper_pearson(rate, self.effective_rows(), self.risk)
        return rate - limit + self.heavy_row_allowance()

    def bootstrap_allowance(self, *signs: int) -> float:
        """Return the widest distance to the limit below (1) or above (-1) the value.

        The bootstrap accounts for skew, empty cells and the largest of many gaps. The
        delta method accounts for one row moving the counts of several labels.
        """
        value = self.evidence.value(self.bound)

        def shortfalls(stacks: Confusion) -> Floats:
            return np.outer(value - self.bound.quantity.each(stacks), signs)

        return max(self._upper_quantile(shortfalls), self.delta_allowance())

    def delta_allowance(self) -> float:
        """Return the distance to either limit by the delta method."""
        n_errors = -ndtri(self.risk) * self._quantile_ratio
        error = self.evidence.standard_error(self.bound)
        return float(n_errors * error / self.scale**0.5)

    def effective_rows(self) -> float:
        """Return how many independent, equal rows a rate's denominator is worth.

        It is the number whose binomial variance is the rate's (Korn and Graubard), and
        at most what the weights allow. Related rows count for fewer still if their
        groups are too few to measure that variance well.
        """
        bound = self.bound
        evidence = self.evidence
        assert bound.proportion
        n_rows = evidence.n_effective_rows(evidence.among(bound.proportion))
        rate = evidence.value(bound)
        error = evidence.standard_error(bound)
        binomial = rate * (1 - rate)
        has_variance = error > _ROUNDING and binomial > 0
        if has_variance and n_rows * error**2 > binomial * (1 + 10 * _ROUNDING):
            n_rows = binomial / error**2
        if evidence.related is not None and not has_variance:
            return self.scale * min(n_rows, evidence.n_effective_related(bound))
        return self.scale * n_rows / self._quantile_ratio**2

    def heavy_row_allowance(self) -> float:
        """Return how much further out than the binomial one a weighted rate's limit is.

        The binomial limit allows for one more failure than was seen, of typical weight.
        A heavy failure is the likeliest to be missing from a sample that looks good, so
        here it weighs as much as the heaviest that was seen. Fay and Feuer's limit for
        weighted counts does likewise.
        """
        bound = self.bound
        evidence = self.evidence
        assert bound.proportion
        among = evidence.among(bound.proportion)
        weights = evidence.observation_shares
        present = weights[among > 0]
        if present.size == 0 or np.ptp(present) <= _ROUNDING * present.max():
            return 0.0
        # A deviation is a row's numerator less the rate times its denominator, scaled.
        counted = among.sum() * evidence.deviations(bound)
        counted = np.clip(counted + evidence.value(bound) * among, 0, among)
        successes = counted if bound.sign > 0 else among - counted
        failures = among - successes
        typical = among @ weights / among.sum()
        heaviest = max(np.bincount(evidence.row_ids, failures).max(), typical)
        heaviest /= self.scale
        limit = _gamma_share_quantile(
            (successes.sum(), successes @ weights / self.scale),
            (failures.sum() + heaviest, failures @ weights / self.scale + heaviest**2),
            self.risk,
        )
        rate = successes.sum() / among.sum()
        return max(_clopper_pearson(rate, self.effective_rows(), self.risk) - limit, 0)

    def levelled_gap(self, gap: Gap) -> float:
        """Return the upper limit that a gap would have if it were 0 on these rows.

        Sampling error alone can open that gap, and no tightening removes it.
        """
        rates, is_defined = gap.rates(self.evidence.stack)

        def widest(stacks: Confusion) -> Floats:
            errors = gap.rates(stacks)[0] - rates
            highest = np.where(is_defined, errors, -1).max(axis=-2)
            lowest = np.where(is_defined, errors, 1).min(axis=-2)
            return np.max(highest - lowest, axis=-1, initial=0)

        return self._upper_quantile(widest)

    def least_gap(self, gap: Gap) -> float:
        """Return the lower limit of a gap.

        Noise alone opens a gap, and the widest of many is overrated. So each difference
        between two groups gets a limit of its own, and they share the risk.
        """
        _, is_defined = gap.rates(self.evidence.stack)
        n_defined = is_defined.sum(axis=0)
        risk = self.risk / (n_defined @ (n_defined - 1))
        # The prior pulls a small group's rate in from 0 and 1, as in Agresti and Caffo.
        limits = replace(self, risk=risk, n_draws=_MOMENT_DRAWS, prior_rows=2.0)
        draws = limits._bootstrap(lambda stacks: gap.rates(stacks)[0])
        rates = draws[0][0].mean(axis=0)
        errors = np.max([each.std(axis=0) * stretch for each, stretch in draws], axis=0)
        least = 0.0
        for rate, error, has_rate in zip(rates, errors, is_defined, strict=True):
            differences = rate - rates + ndtri(risk) * np.hypot(error, errors)
            least = differences[has_rate & is_defined].max(initial=least)
        return min(float(least), self.evidence.value(self.bound))

    def expected_value(self) -> float:
        """Return the mean of the values that the population's quantity could have."""
        limits = replace(self, n_draws=_MOMENT_DRAWS, prior_rows=0.0)
        draws, _ = limits._bootstrap(self.bound.quantity.each)[-1]
        return float(draws.mean())

    def _upper_quantile(self, errors: _Statistic) -> float:
        """Return the most that any of some errors reaches, but for the risk.

        The prior pulls each rate over a few rows towards a half. Over many labels that
        adds up, so a pull that would narrow every limit is taken out.
        """
        quantiles = []
        for draws, stretch in self._bootstrap(errors):
            if len(draws) * self.risk >= _MIN_DRAWS:
                quantile = np.quantile(draws, 1 - self.risk, axis=0)
            else:
                quantile = draws.mean(axis=0) - ndtri(self.risk) * draws.std(axis=0)
            pull = min(draws.mean(axis=0).max(), 0)
            quantiles.append(stretch * (quantile - pull))
        return float(np.max(quantiles))

    def _bootstrap(self, statistic: _Statistic) -> list[tuple[Floats, float]]:
        """Return a statistic's draws by row, and then by group if rows are related.

        Each comes with the factor by which its spread is too narrow.
        """
        bound = self.bound
        evidence = self.evidence
        n_draws = self.n_draws or min(math.ceil(_TAIL_DRAWS / self.risk), _MAX_DRAWS)
        n_draws = min(n_draws, _MAX_SIMULATED_COUNTS // evidence.stack.size)
        n_draws = max(n_draws, _MIN_DRAWS)

        def evaluate(blocks: Iterator[Confusion]) -> Floats:
            return np.concatenate([statistic(block) for block in blocks])

        rows = evidence.simulate(bound, n_draws, self.prior_rows, self.scale, self.seed)
        if evidence.related is None:
            return [(evaluate(rows), 1.0)]
        groups = evidence.resample_related(bound, n_draws, self.scale, self.seed)
        # This bootstrap gives the mean of n values (n - 1) / (n + 1) of its variance.
        n_related = self.scale * evidence.n_effective_related(bound)
        correction = math.sqrt((n_related + 1) / max(n_related - 1, 1))
        stretch = self._quantile_ratio * correction
        return [(evaluate(rows), 1.0), (evaluate(groups), stretch)]

    @property
    def _quantile_ratio(self) -> float:
        """Student's quantile over the normal one, for the groups of related rows."""
        if self.evidence.related is None or self.risk >= 0.5:
            return 1.0
        n_related = self.scale * self.evidence.n_effective_related(self.bound)
        return float(stdtrit(max(n_related - 1, 1), self.risk) / ndtri(self.risk))


def _clopper_pearson(rate: float, n_rows: float, risk: float) -> float:
    """Return the lower limit of a rate of successes. The counts need not be whole."""
    if rate <= 0:
        return 0.0
    return float(betaincinv(n_rows * rate, n_rows * (1 - rate) + 1, risk))


def _gamma_share_quantile(
    first: tuple[float, float], second: tuple[float, float], risk: float
) -> float:
    """Return a quantile of X / (X + Y), for gamma variables of given mean and variance.

    If both are divided by their scales, that share has a beta distribution.
    """
    if first[0] <= 0:
        return 0.0
    first_scale = first[1] / first[0]
    second_scale = second[1] / second[0]
    share = betaincinv(first[0] / first_scale, second[0] / second_scale, risk)
    weighted = first_scale * share
    return float(weighted / (weighted + second_scale * (1 - share)))


@dataclass(frozen=True)
class Interval:
    """An interval about a value. Its ends are NaN if the rows cannot give any.

    ``deviations`` are each row's part in the value's sampling error.
    """

    value: float
    low: float
    high: float
    deviations: Floats

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high


@dataclass(frozen=True)
class Bootstrap:
    """How intervals are made. Each starts from ``seed``, so none depends on another."""

    n_resamples: int
    level: float
    seed: int

    @classmethod
    def of(
        cls,
        n_resamples: int,
        confidence_level: float,
        random_state: Seed | np.random.Generator,
    ) -> Self:
        """Check the user's parameters."""
        check_parameter(n_resamples, "n_resamples", Integral, min_val=2)
        check_parameter(
            confidence_level,
            "confidence_level",
            Real,
            min_val=0,
            max_val=1,
            include_boundaries="neither",
        )
        seed = int(np.random.default_rng(random_state).integers(2**63))
        return cls(n_resamples, confidence_level, seed)

    @property
    def _risk(self) -> float:
        """The probability that the population's value is beyond one given end."""
        return (1 - self.level) / 2

    def on_counts(self, bound: Bound, evidence: Evidence) -> Interval:
        """Return the interval on a bound's quantity, whatever its limit and kind."""
        value = evidence.value(bound)
        limits = Limits(
            bound, evidence, self._risk, n_draws=self.n_resamples, seed=self.seed
        )
        if limits.are_undefined or not evidence.can_measure(bound):
            ends = [math.nan]
        elif bound.gap:
            ends = [limits.least_gap(bound.gap), value + limits.allowance()]
        elif bound.proportion:
            floor = replace(limits, bound=replace(bound, kind="at_least"))
            cap = replace(limits, bound=replace(bound, kind="at_most"))
            ends = [value - floor.allowance(), value + cap.allowance()]
        else:
            ends = _ends_of_metric(limits)
        low, high = np.clip([min(ends), max(ends)], *bound.value_range).tolist()
        return Interval(value, low, high, evidence.deviations(bound))

    def on_mean(self, values: Floats, extremes: Floats, evidence: Evidence) -> Interval:
        """Return the interval on the mean of each row's value, which no counts give.

        It is Student's. A sample that lacks the costliest rows has both a low mean and
        a small spread, so the end on their side is moved out for the skew (Johnson,
        1978). A share of the population may also have ``extremes`` that no row shows.
        """
        mean = float(evidence.shares @ values)
        deviations = evidence.shares * (values - mean)
        sizes = evidence.by_unit(evidence.shares)
        if np.count_nonzero(sizes) < 2:
            return Interval(mean, math.nan, math.nan, deviations)
        n_units = max(effective_size(sizes), 2)
        t = -stdtrit(n_units - 1, self._risk)
        by_unit = evidence.by_unit(deviations)
        # The jackknife, as a large unit pulls the mean towards its own.
        error = np.linalg.norm(by_unit / (1 - sizes)) * math.sqrt(1 - 1 / n_units)
        shift = (
            formulas.ratio(np.sum(by_unit**3), by_unit @ by_unit) * (2 * t**2 + 1) / 6
        )
        unseen_share = 1 - self._risk ** (1 / effective_size(evidence.shares))
        distances = [min(shift, 0) - t * error, max(shift, 0) + t * error]
        ends = mean + np.r_[distances, unseen_share * (extremes - mean)]
        return Interval(mean, float(ends.min()), float(ends.max()), deviations)

    def on_difference(
        self, first: Interval, second: Interval, related: Indices | None
    ) -> Interval:
        """Return the interval on one value less another, both from the same rows.

        Each end combines the distances to one end of each interval, by the values'
        correlation (Zou and Donner's MOVER). The decisions need not agree on rows that
        were not seen, so a part of each distance is left out of that correlation: what
        it has beyond Student's interval, and at least the effect of one row.
        """
        by_row = np.array([first.deviations, second.deviations])
        change = first.deviations - second.deviations
        if first.ends == second.ends and not change.any():
            return Interval(0.0, 0.0, 0.0, change)
        by_unit = (
            by_row if related is None else [np.bincount(related, d) for d in by_row]
        )
        errors = np.linalg.norm(by_unit, axis=1)
        correlation = formulas.ratio(by_unit[0] @ by_unit[1], errors.prod())
        # Half a row counts in each direction, as in Agresti and Min.
        row_effects = np.ptp(by_row, axis=1) / math.sqrt(2)
        n_units = len(change) if related is None else len(np.unique(related))
        t = -stdtrit(n_units - 1, self._risk) * math.sqrt(n_units / (n_units - 1))

        def combined(*ends: float) -> float:
            distances = np.abs(np.subtract(ends, [first.value, second.value]))
            unseen = np.maximum(distances - t * errors, t * row_effects)
            shared = distances.prod() - np.minimum(unseen, distances).prod()
            return math.sqrt(abs(distances @ distances - 2 * correlation * shared))

        value = first.value - second.value
        low = value - combined(first.low, second.high)
        high = value + combined(first.high, second.low)
        return Interval(value, low, high, change)


def _ends_of_metric(limits: Limits) -> list[float]:
    """Return values that the interval on a metric must hold.

    A label with hardly any hits or misses shows no spread of its own, so the bootstrap
    imagines a row of it. As it can sway a metric that weighs all labels alike, such a
    metric is also taken with those labels' recalls at their limits.
    """
    bound = limits.bound
    evidence = limits.evidence
    confusion = evidence.stack.sum(axis=0)
    tp, _, fn, _ = evidence.form.label_counts(confusion)
    recalls = formulas.ratio(tp, tp + fn)
    by_label = evidence.truth.tocsc()
    weights = np.split(evidence.shares[by_label.indices], by_label.indptr[1:-1])
    n_rows = np.array(list(map(effective_size, weights)))
    fewest = n_rows * np.minimum(recalls, 1 - recalls)
    is_rare = (n_rows > 0) & (fewest < MIN_RELIABLE_COUNT)
    doubt = _MAX_DOUBTED / max(int(is_rare.sum()), _MAX_DOUBTED)

    # A bootstrap repeats the bias of a metric over rare labels, which its mirror image
    # undoes. So both ends take the wider side.
    width = replace(limits, prior_rows=doubt * is_rare).bootstrap_allowance(1, -1)
    # In a mean, the errors of n labels partly cancel, and add up to sqrt(n).
    z = -ndtri(limits.risk) * doubt**0.5
    if bound.quantity.has_kinks(evidence.stack):
        # Any label may be the worst by chance alone, so the labels share the risk.
        limits = replace(limits, risk=limits.risk / len(recalls))
        width = max(width, limits.delta_allowance())
        z = -ndtri(limits.risk)
    value = evidence.value(bound)
    ends = [value - width, value + width]
    if bound.weighs_labels_alike:
        for limit in _wilson_limits(recalls, n_rows, z):
            moved = np.where(is_rare, limit, recalls)
            counts = _with_recalls(confusion, evidence.form, moved)
            ends.append(bound.quantity(counts[None]))
    return ends


def _wilson_limits(rates: Floats, n_rows: Floats, z: float) -> Floats:
    """Return the lower and the upper limits of rates, at z standard errors."""
    centre = n_rows * rates + z**2 / 2
    width = z * np.sqrt(n_rows * rates * (1 - rates) + z**2 / 4)
    return np.clip(np.array([centre - width, centre + width]) / (n_rows + z**2), 0, 1)


def _with_recalls(confusion: Confusion, form: Form, recalls: Floats) -> Confusion:
    """Return counts with the same true labels, of which these shares are hit."""
    tp, fp, fn, tn = form.label_counts(confusion)
    support = tp + fn
    if form is LABEL:
        return np.array([support * recalls, fp, support * (1 - recalls), tn])
    misses = confusion - np.diag(tp)
    # A class without a miss is taken to be mistaken for the others evenly.
    spread = np.where(misses.any(axis=1, keepdims=True), misses, 1 - np.eye(len(tp)))
    spread /= spread.sum(axis=1, keepdims=True)
    return support[:, None] * (np.diag(recalls) + (1 - recalls)[:, None] * spread)
