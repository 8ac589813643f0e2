"""The oracle for tags with no budget, where a rule is one cut for each tag.

A tag's counts then depend on its own cut alone, so one pass over the rows counts every
rule. A macro metric is maximised tag by tag, a bound on one tag filters that tag's
cuts, and a bound on a macro average puts one price on all of them.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from scipy.optimize import linprog
from scipy.stats import rankdata
from sklearn.utils import gen_even_slices

from skordinal._data._containers import dense, float_dtype, row_slices
from skordinal._data._sample import Sample
from skordinal._data._types import Array, Csr, Floats, Indices, Matrix
from skordinal._kernels._cells import cell_blocks, pattern_of
from skordinal._kernels._count import add_to_bins
from skordinal._kernels._jit import read_only
from skordinal._rules._base import Query
from skordinal._rules._gains import GainRules, gain_form
from skordinal._solver._cut_oracle import cut_between
from skordinal._solver._oracle import Goal, Layers, Mixture, SampleOracle, Vertex
from skordinal._solver._problem import Problem
from skordinal._streaming._counting import exact_weights
from skordinal._streaming._streamed import as_streamed, load_rows, unchanged
from skordinal.metrics._form import LABEL, Confusion, stack_counts
from skordinal.metrics._formulas import ratio
from skordinal.metrics._utility import Utility

# Up to this many cells are sorted, so that every cut is tried. More would be slow.
_MAX_SORTED_CELLS = 2**18
# More are counted in about this many bins, which then fit in the processor's cache.
_N_BINS = 2**16
# A tag's share of them. At a probability of 0.1, neighbouring cuts then differ by 22%
# and by 0.7%. The former costs a rare tag about a thousandth of its F1.
_MIN_BINS = 32
_MAX_BINS = 1024
# A block of rows returns every bin, so it has this many cells for each, or more.
_CELLS_PER_BIN = 4
_MIN_BLOCK_CELLS = 2**20
# A formula's temporary arrays stay in the cache for this many places.
_CHUNK_PLACES = 2**14
# A margin this far below 0 is within `Bound.holds`, with room for rounding.
_TOLERANCE = 5e-8
# The tangents of a function that is not a sum over tags are renewed this often at most.
_MAX_TANGENTS = 20
# The prices of a few bounds settle in about a dozen rounds.
_MAX_PRICE_ROUNDS = 200
# The factors on those prices that are tried, which are within a thousandth of the next.
_FACTORS = np.geomspace(0.01, 100, 2**14 + 1)[1:-1]
# The beam search tries this many places, and keeps up to twice as many rules.
_BEAM_WIDTH = 512

# Gives the lowest and the highest probability that some bins can hold.
_ValueRange = Callable[[Indices], tuple[Floats, Floats]]
# Each tag's number of bins, and the bins' weights, expected positives and hits.
_Bins = tuple[Indices, list[Floats], _ValueRange]


@dataclass(frozen=True)
class _Places:
    """The places for each tag's cut from the highest down, and tag after tag.

    A tag's first place gives it to no row, and its last to every row. ``sums`` holds
    the weight above each place, and its expected and observed positives. A place lies
    just under the bin that ``slots`` names.
    """

    starts: Indices
    lasts: Indices
    tags: Indices
    sums: Floats
    slots: Indices
    value_range: _ValueRange

    @classmethod
    def of(cls, sample: Sample, n_jobs: int | None) -> Self:
        weights = exact_weights(sample.row_weights)
        assert weights is not None
        n_rows, n_tags = sample.truth.shape
        if n_rows * n_tags <= _MAX_SORTED_CELLS:
            sizes, bins, value_range = _sorted_bins(sample, weights)
        else:
            sizes, bins, value_range = _even_bins(sample, weights, n_jobs)

        # Empty bins are dropped, but for a tag's first, and its last for the zeros.
        is_kept = bins[0] > 0
        ends = np.cumsum(sizes)
        is_kept[np.r_[ends - sizes, ends - 1]] = True
        slots = np.flatnonzero(is_kept)
        starts = np.searchsorted(slots, ends - sizes)
        lasts = np.append(starts[1:], len(slots)) - 1
        tags = np.repeat(np.arange(n_tags), lasts - starts + 1)
        sums = np.array([each[slots] for each in bins])
        # Each tag begins by taking off the one before, so whole numbers stay exact.
        sums[:, starts[1:]] = -np.add.reduceat(sums, starts, axis=1)[:, :-1]
        np.cumsum(sums, axis=1, out=sums)
        sums[1] -= sums[1, starts][tags]
        sums[0, lasts] = weights.sum()
        sums[2, lasts] = weights @ sample.truth
        sums /= weights.sum()
        return cls(starts, lasts, tags, sums, slots, value_range)

    def neighbours(self, at: Indices) -> tuple[Floats, Floats]:
        """Return the probabilities next below and above each tag's place, or NaN."""
        above, _ = self.value_range(self.slots[at])
        _, below = self.value_range(self.slots[np.minimum(at + 1, self.lasts)])
        below[at == self.lasts] = np.nan
        above[at == self.starts] = np.nan
        return below, above

    def best(self, values: Floats) -> Indices:
        """Return each tag's best place. Of equal ones, it gives the fewest rows."""
        peaks = np.maximum.reduceat(values, self.starts)
        best = np.flatnonzero(values == peaks[self.tags])
        return best[np.searchsorted(best, self.starts)]

    def each(self, func: Callable[[slice], Floats]) -> Floats:
        """Return a function's values at all the places, taking some at a time."""
        return np.hstack(list(map(func, row_slices(len(self.tags), _CHUNK_PLACES))))


def _sorted_bins(sample: Sample, weights: Floats) -> _Bins:
    """Give each of a tag's distinct probabilities above 0 a bin of its own."""
    proba = dense(load_rows(sample.outputs))
    n_rows, n_tags = proba.shape
    size = n_rows + 2
    slots = (rankdata(-proba, "dense", axis=0) + size * np.arange(n_tags)).astype(int)
    counted = weights[:, None] * (proba > 0)
    bins: list[Array] = [
        np.bincount(slots.ravel(), (counted * factor).ravel(), size * n_tags)
        for factor in (1, proba, sample.truth.toarray())
    ]
    values = np.zeros(size * n_tags)
    values[slots] = proba.clip(0)
    sizes = np.full(n_tags, size)
    return sizes, bins, lambda at: (values[at], values[at])


def _even_bins(sample: Sample, weights: Floats, n_jobs: int | None) -> _Bins:
    """Count in bins that are even in the fourth root of p, and more for common tags."""
    positives = np.bincount(sample.truth.indices, minlength=sample.truth.shape[1])
    roots = np.sqrt(positives + 1)
    n_bins = np.clip(_N_BINS * roots / roots.sum(), _MIN_BINS, _MAX_BINS).astype(int)
    lasts = np.cumsum(n_bins + 2) - 1
    blocks = as_streamed(sample.outputs, n_jobs)
    block_cells = max(_CELLS_PER_BIN * lasts[-1], _MIN_BLOCK_CELLS)
    cuts = list(gen_even_slices(len(sample), int(blocks.size // block_cells + 1)))
    count = partial(_count_block, n_bins, lasts)
    sums = blocks.prepare_pass(count, cuts, [sample.truth, weights])(unchanged)
    pairs, hits = np.split(sums, [2 * (lasts[-1] + 1)])

    def value_range(slots: Indices) -> tuple[Floats, Floats]:
        tags = np.searchsorted(lasts, slots)
        heights = lasts[tags] - slots
        lower, upper = np.square(np.square([heights - 1, heights] / n_bins[tags]))
        return np.nextafter(lower, 1), upper

    return n_bins + 2, [pairs[::2], pairs[1::2], hits], value_range


def _count_block(
    n_bins: Indices, lasts: Indices, proba: Matrix, truth: Csr, weights: Floats
) -> Floats:
    """Return each bin's weight and expected positives, and then each one's hits."""
    bins = np.zeros(3 * (lasts[-1] + 1))
    # Hits are rare, so they lie apart and leave the cache to the other two sums.
    pairs, hits = np.split(bins, [2 * (lasts[-1] + 1)])
    layout = np.column_stack([n_bins, lasts]).astype(np.int32)
    starts, labels = pattern_of(truth)
    for rows, _, cells in cell_blocks(proba):
        pattern = starts[rows.start : rows.stop + 1], labels
        scratch = np.empty(len(cells.values)), np.full(len(lasts), -1, np.int32)
        own = read_only(weights[rows])
        add_to_bins(cells, pattern, own, layout, scratch, pairs.reshape(-1, 2), hits)
    return bins


class TagOracle(SampleOracle):
    """Rules that hold the place of each tag's cut, on a sample of probabilities."""

    sweeps = True

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Return whether the tags are free of each other, and exact cuts would gain.

        Where no bound is a sum over tags, and the metric is none either or has bounds,
        gains on the probabilities do as well with less to follow the noise.
        """
        if not problem.target.multilabel or problem.k != 0 or problem.groups.features:
            return False
        if problem.bounds:
            return any(bound.quantity.separable for bound in problem.bounds)
        return problem.objective.separable

    def __init__(
        self, problem: Problem, sample: Sample, shrinkage: Floats, n_jobs: int | None
    ) -> None:
        self.sample = sample
        self.layers = Layers(shrunk=bool(shrinkage.any()))
        functions = [problem.objective, *(bound.quantity for bound in problem.bounds)]
        self.has_lone_cut = all(function.separable for function in functions)
        self._problem = problem
        self._shrinkage = shrinkage
        self._one_row = 1 / sample.frequency_weights.sum()
        self.query = Query(sample.outputs, n_jobs=n_jobs)
        self._places = _Places.of(sample, n_jobs)
        # To give a tag to its rows of probability 0 would fill in a sparse matrix.
        lasts = self._places.lasts
        self._floods = lasts[self._places.sums[0, lasts - 1] < 0.5]

    def untuned(self) -> Vertex:
        given, expected, _ = self._places.sums
        return Vertex(self._places.best(expected - given / 2))

    def parts(self, rule: Vertex) -> Confusion:
        return self._count(rule.values)[None, [0, -1]]

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Vertex:
        gains = self._gains(gradient, self._count)
        if informed:
            gains[self._floods] = -np.inf
        return Vertex(self._places.best(gains))

    def blend(self, weights: dict[Vertex, float]) -> Vertex:
        mean = sum(weight * rule.values for rule, weight in weights.items())
        return Vertex(np.rint(mean).astype(np.intp))

    def best_single_rule(self, goal: Goal, mixture: Mixture, start: Mixture) -> Mixture:
        """Solve once or, if some functions need tangents, until those settle."""
        found = [self._best_near(goal, mixture.confusion)]
        while not self.has_lone_cut and len(found) < _MAX_TANGENTS:
            single = self._best_near(goal, found[-1].confusion)
            if any(np.array_equal(single.values, other.values) for other in found):
                break
            found.append(single)
        return max(found, key=goal.of)

    def rules(self, mixture: Mixture) -> GainRules:
        """Put each cut between its two rows, where a new row breaks even if it can.

        A rare tag's rows lie far apart, so their midpoint would be a poor guess.
        """
        below, above = self._places.neighbours(mixture.values)
        _, gradient = self._problem.objective.tangent(mixture.confusion[0])
        slopes, offsets = gain_form(LABEL).from_gradient(gradient, np.array(False))
        even = ratio(-offsets, slopes)
        middle = np.where((below < even) & (even < above), even, (below + above) / 2)
        cuts = cut_between(below, above, middle)
        dtype = float_dtype(self.sample.outputs)
        return GainRules.of_thresholds(cuts, mixture.shares, dtype)

    def _count(self, at: Indices | slice) -> Confusion:
        """Return the solver's stack, with a column for each of some places."""
        places = self._places
        tags = places.tags[at]
        given, expected_hits, hits = places.sums[:, at]
        _, expected_positives, positives = places.sums[:, places.lasts[tags]]
        observed = stack_counts(hits, given, positives, 1.0)
        expected = stack_counts(expected_hits, given, expected_positives, 1.0)
        shrunk = LABEL.shrunk(observed, expected, self._shrinkage[tags])
        return self.layers.join(shrunk, observed[None])

    def _count_warily(self, at: Indices | slice) -> Confusion:
        """Return shrunk counts for the bounds too, with one more false alarm."""
        stack = self._count(at)[[0, 0]]
        stack[:, 1] += self._one_row
        return stack

    def _gains(self, gradient: Confusion, count: Callable[[slice], Floats]) -> Floats:
        tags = self._places.tags
        return self._places.each(
            lambda at: np.sum(gradient[..., tags[at]] * count(at), axis=(0, 1))
        )

    def _terms(
        self, function: Utility, near: Confusion, count: Callable[[slice], Floats]
    ) -> tuple[float, Floats]:
        """Return a constant and a term for each place, which sum to a function."""
        if not function.separable:
            offset, gradient = function.tangent(near)
            return offset, self._gains(gradient, count)
        terms = self._places.each(lambda at: _by_column(function, count(at)))
        return function(near) - _by_column(function, near).sum(), terms

    def _best_near(self, goal: Goal, near: Confusion) -> Mixture:
        """Return the best rule, by the tangents at a point where any are needed."""
        places = self._places
        _, values = self._terms(goal.objective, near, self._count)
        # That is more than a tag can gain, so only a bound can make it worthwhile.
        values[self._floods] -= 1 + np.ptp(values)
        violations = np.zeros(len(values))
        shared = []
        for bound, margin in zip(self._problem.bounds, goal.margins, strict=True):
            if bound.proportion is None:
                shared.append(margin)
                continue
            (tag,) = bound.proportion.given
            own = slice(places.starts[tag], places.lasts[tag] + 1)
            margins = _by_column(margin, self._count(own))
            violations[own] -= np.minimum(margins + _TOLERANCE, 0)
        least = np.minimum.reduceat(violations, places.starts)
        barrier = np.where(violations > least[places.tags], -np.inf, 0)
        if not shared:
            return self.evaluate(Vertex(places.best(values + barrier)))

        sums = [self._terms(margin, near, self._count) for margin in shared]
        offsets, terms = zip(*sums, strict=True)
        knapsack = _Knapsack(
            places,
            np.r_[0, np.add(offsets, _TOLERANCE)],
            np.array([values, *terms]),
            barrier,
            goal.penalty,
        )
        prices, rules = knapsack.price()
        if self.layers.shrunk:
            # Free to choose, the tags would meet a floor on precision by lucky hits.
            wary = [self._terms(m, near, self._count_warily)[1] for m in shared]
            guided = knapsack.follow(prices[1:] @ wary)
            if guided is not None:
                return self.evaluate(Vertex(guided))
        return self.evaluate(Vertex(knapsack.search(prices, rules)))


@dataclass(frozen=True)
class _Knapsack:
    """The choice of one place for each tag, under bounds that the tags share.

    Function i is ``offsets[i]`` plus ``terms[i]`` at each chosen place. The first is
    the objective, and the others are margins. ``barrier`` is -inf at barred places.
    """

    places: _Places
    offsets: Floats
    terms: Floats
    barrier: Floats
    penalty: float

    def price(self) -> tuple[Floats, list[Indices]]:
        """Return the functions' Lagrange multipliers, and the rules met on the way.

        This is Kelley's method: each round takes the prices at which the best of the
        rules so far is worth the least, and adds the tags' best places at those.
        """
        objective = np.eye(len(self.terms))[0]
        prices = objective.copy()
        rules = []
        totals = np.empty((0, len(prices)))
        lower_bound = -np.inf
        for _ in range(_MAX_PRICE_ROUNDS):
            rules.append(self.places.best(prices @ self.terms + self.barrier))
            totals = np.vstack([totals, self._totals(rules[-1])])
            if prices @ totals[-1] <= lower_bound + _TOLERANCE:
                break
            # The variables are that worth, and then the margins' prices.
            result = linprog(
                objective,
                A_ub=np.column_stack([-np.ones(len(totals)), totals[:, 1:]]),
                b_ub=-totals[:, 0],
                bounds=[(None, None)] + [(0, self.penalty)] * (len(prices) - 1),
            )
            if not result.success:
                break
            lower_bound = result.fun
            prices[1:] = result.x[1:]
        return prices, rules

    def follow(self, guide: Floats) -> Indices | None:
        """Add to the objective just enough of a guide to meet the bounds, if any is."""

        def guided(factor: float) -> Indices:
            return self.places.best(self.terms[0] + factor * guide + self.barrier)

        least = bisect_left(
            _FACTORS, True, key=lambda f: self._totals(guided(f))[1:].min() >= 0
        )
        return guided(_FACTORS[least]) if least < len(_FACTORS) else None

    def search(self, prices: Floats, rules: list[Indices]) -> Indices:
        """Better the best rule with the places that lose the least at the prices.

        It is a beam search, tag by tag. It keeps the best rules so far, and the best at
        the prices, which later tags may yet bring within the bounds.
        """
        tags = self.places.tags
        rule = max(rules, key=lambda rule: self._goal(self._totals(rule))).copy()
        priced = prices @ self.terms + self.barrier
        best = self.places.best(priced)
        merits = priced - priced[best][tags]
        merits[best] = -np.inf
        tried = _largest(merits)
        tried = np.unique(np.r_[tried[merits[tried] > -np.inf], best, rule])
        beam = self._totals(rule)[None]
        steps = []
        for tag in np.flatnonzero(np.bincount(tags[tried]) > 1):
            options = tried[tags[tried] == tag]
            changes = self.terms[:, options].T - self.terms[:, rule[tag]]
            grown = (beam[:, None] + changes).reshape(-1, len(prices))
            kept = np.union1d(_largest(self._goal(grown)), _largest(grown @ prices))
            beam = grown[kept]
            steps.append((tag, options, kept))
        at = self._goal(beam).argmax()
        for tag, options, kept in reversed(steps):
            at, option = divmod(kept[at], len(options))
            rule[tag] = options[option]
        return rule

    def _totals(self, rule: Indices) -> Floats:
        return self.offsets + self.terms[:, rule].sum(axis=1)

    def _goal(self, totals: Floats) -> Floats:
        shortfall = np.minimum(totals[..., 1:], 0).sum(axis=-1)
        return totals[..., 0] + self.penalty * shortfall


def _by_column(function: Utility, stack: Confusion) -> Floats:
    """Return a separable function of each column of a stack, taken alone."""
    return function.each(np.moveaxis(stack, -1, 0)[..., None])


def _largest(values: Floats) -> Indices:
    return np.argpartition(-values, min(_BEAM_WIDTH, len(values) - 1))[:_BEAM_WIDTH]
