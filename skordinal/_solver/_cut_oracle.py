"""The oracle for outputs that are one number per row, where a rule is a list of cuts.

After one sort, running sums count any rule without a pass over the rows. The best rule
under a gradient is exact, as it reads the counts and does not trust the probabilities.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, product
from typing import Self

import numpy as np

from skordinal._data._containers import row_slices
from skordinal._data._sample import Sample
from skordinal._data._types import Floats, Indices
from skordinal._rules._base import Query
from skordinal._rules._cuts import CutRules
from skordinal._rules._gains import gain_form
from skordinal._solver._oracle import Goal, Layers, Mixture, SampleOracle, Vertex, ban
from skordinal._solver._problem import Problem
from skordinal._streaming._streamed import pad_columns
from skordinal.constraints._base import metrics_of
from skordinal.metrics._definitions import without_actions
from skordinal.metrics._form import MATRIX, Confusion
from skordinal.metrics._utility import Utility

# With three classes or more, cuts are tried at this many places, evenly by weight. More
# would place them more finely, and make every step slower.
_MAX_PLACES = 4096
# Sweeps end sooner, as soon as no cut moves.
_MAX_SWEEPS = 10
# A sweep counts this many cells at a time, which bounds its memory.
_SWEEP_CELLS = 2**18
# From this many groups, a sweep tries this many distances on either side of a cut, and
# later sweeps refine it. Each place costs a count of all the groups.
_MIN_GROUPS_TO_SKIP = 5
_N_DISTANCES = 24
# A grid over two groups' cuts has this many places for each, and the next one spans
# this many of its steps on either side of the best. Smaller values are faster, and
# likelier to lose the best pair along a narrow bound.
_GRID_PLACES = 48
_GRID_REACH = 4
# `best_pair` keeps at most this many blocks. Ordinary problems keep about the square
# root of the rows. Past it, the best pair may be missed.
_MAX_BLOCKS = 2**16


@dataclass(frozen=True)
class _SortedRows:
    """One group's rows, in rising order, and the places between them.

    Place i lies between the positions ``below[i]`` and ``above[i]``, which are NaN at
    the ends. ``observed[i]`` and ``expected[i]`` sum each class's weight below it, and
    ``weight[i]`` sums all of them.
    """

    below: Floats
    above: Floats
    observed: Floats
    expected: Floats
    weight: Floats

    @classmethod
    def of(
        cls, positions: Floats, sample: Sample, total: float, is_coarse: bool
    ) -> Self:
        distinct, bins = np.unique(positions, return_inverse=True)
        weights = sample.row_weights
        n_classes = sample.truth.shape[1]
        starts = np.arange(len(distinct))
        if is_coarse and len(distinct) > _MAX_PLACES:
            reach = np.cumsum(np.bincount(bins, weights))
            steps = (reach * (_MAX_PLACES / reach[-1])).astype(np.intp)
            _, starts, merged = np.unique(steps, return_index=True, return_inverse=True)
            bins = merged[bins]

        def running(by_class: Iterable[Floats]) -> Floats:
            sums = np.zeros((len(starts) + 1, n_classes))
            for j, values in enumerate(by_class):
                sums[1:, j] = np.bincount(bins, weights * values).cumsum() / total
            return sums

        observed = running(sample.codes == j for j in range(n_classes))
        expected = running(sample.outputs.T)
        below = np.r_[np.nan, distinct[starts[1:] - 1], distinct[-1]]
        above = np.r_[distinct[starts], np.nan]
        return cls(below, above, observed, expected, observed.sum(axis=1))

    @property
    def progress(self) -> Floats:
        """For each place, the shares of the classes that lie below it, summed."""
        totals = self.observed[-1]
        return self.observed @ (1 / np.where(totals > 0, totals, np.inf))


class CutOracle(SampleOracle):
    """Rules that rise with ``positions``: for each group, the place of each cut.

    The sample's outputs are dense probabilities, for the expected counts. Confusions
    are matrices, whatever the problem's form. ``midpoint`` gives the position of a cut
    between those of two rows. Only two classes may have actions.
    """

    sweeps = True

    bands: Indices

    def __init__(
        self,
        problem: Problem,
        sample: Sample,
        shrinkage: Floats,
        positions: Floats,
        midpoint: Callable[[Floats, Floats], Floats],
    ) -> None:
        total = float(sample.row_weights.sum())
        self._n_classes = sample.truth.shape[1]
        self.bands = _order_of_bands(problem)
        sample = replace(
            sample,
            outputs=pad_columns(sample.outputs, len(self.bands)),
            truth=pad_columns(sample.truth, len(self.bands)),
        )
        members = sample.members(len(problem.groups))
        self.sample = sample
        self.layers = Layers(len(members), bool(shrinkage.any()))
        self._form = problem.form
        self.query = Query(positions[:, None], membership=sample.membership)
        self._midpoint = midpoint
        self._groups = [
            _SortedRows.of(positions[rows], part, total, self._n_classes > 2)
            for rows, part in zip(members, sample.by_group(len(members)), strict=True)
        ]
        mixed = [
            (1 - shrinkage) * group.observed + shrinkage * group.expected
            for group in self._groups
        ]
        class_weights = np.sum([sums[-1] for sums in mixed], axis=0)
        self._banned = (class_weights == 0) & problem.only_seen
        self.has_lone_cut = len(self._banned) <= 2 and len(members) == 1
        self._shrunk = [sums / class_weights.sum() for sums in mixed]
        # All groups' running sums end to end, so that one look-up counts a rule.
        self._starts = np.cumsum([0, *map(len, mixed)])
        observed = [group.observed for group in self._groups]
        self._running_sums = [np.vstack(self._shrunk), np.vstack(observed)]

    def untuned(self) -> Vertex:
        gains = ban(np.eye(len(self._banned)), self._banned)
        gains = gains[:, self.bands]
        places = [_best_places(group.expected @ gains) for group in self._groups]
        return Vertex(np.array(places))

    def parts(self, rule: Vertex) -> Confusion:
        return np.stack(self._count_by_group(rule.values), axis=1)

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Vertex:
        shared, by_group = self.layers.split(gradient)
        places = []
        for group, shrunk, own in zip(
            self._groups, self._shrunk, by_group, strict=True
        ):
            slopes = np.vstack([shared, own])
            gains = gain_form(MATRIX).from_gradient(slopes, self._banned)
            sums = np.hstack([shrunk, group.observed])
            places.append(_best_places(sums @ ban(gains, self._banned)[:, self.bands]))
        return Vertex(np.array(places))

    def blend(self, weights: dict[Vertex, float]) -> Vertex:
        """Put each cut where it has the mix's mean weight below it."""
        places = []
        for g, group in enumerate(self._groups):
            mean = sum(w * group.weight[rule.values[g]] for rule, w in weights.items())
            middles = (group.weight[1:] + group.weight[:-1]) / 2
            places.append(np.searchsorted(middles, mean))
        return Vertex(np.array(places))

    def grid_search(self, goal: Goal) -> Mixture | None:
        """Place one cut for each of two groups, on grids that narrow in on the best."""
        if len(self._groups) != 2 or len(self._banned) != 2 or self._banned.any():
            return None
        progress = [group.progress for group in self._groups]
        spans = [(0, len(each) - 1) for each in progress]
        while True:
            grids = list(map(_grid, progress, spans))
            places = np.stack(np.meshgrid(*grids, indexing="ij"), axis=-1)
            places = places.reshape(-1, 2, 1)
            values = goal.each(np.asfortranarray(self._count(places)))
            best = places[values.argmax()]
            narrowed = list(map(_span_around, grids, best[:, 0]))
            is_complete = all(np.all(np.diff(grid) == 1) for grid in grids)
            if is_complete or narrowed == spans:
                return self.evaluate(Vertex(best.copy()))
            spans = narrowed

    def best_single_rule(self, goal: Goal, mixture: Mixture, start: Mixture) -> Mixture:
        """Move one cut at a time until none gains. For a lone cut that is exact.

        The cuts around an action's band are first placed together, as a cap on that
        band lets neither move alone.
        """
        single = start
        if not self.has_lone_cut:
            rules = [self.blend(mixture.weights), *mixture.weights]
            single = max(map(self.evaluate, rules), key=goal.of)
        if len(self.bands) > self._n_classes and len(self._groups) == 1:
            for first in range(len(self.bands) - 2):
                single = self._place_pair(goal, single, first)
        # The cuts around a class that must not be predicted move as one.
        allowed = np.flatnonzero(~self._banned[self.bands]).tolist()
        moves = list(product(range(len(self._groups)), pairwise(allowed)))
        for _ in range(_MAX_SWEEPS if len(moves) > 1 else 1):
            before = single
            for group, (first, stop) in moves:
                single = self._sweep(goal, single, group, slice(first, stop))
            if single is before:
                break
        return single

    def rules(self, mixture: Mixture) -> CutRules:
        """Put each cut between its two rows. A position that equals it is below it."""
        by_group = list(zip(self._groups, mixture.values.swapaxes(0, 1), strict=True))
        below = np.stack([group.below[places] for group, places in by_group], axis=1)
        above = np.stack([group.above[places] for group, places in by_group], axis=1)
        with np.errstate(invalid="ignore"):
            cuts = cut_between(below, above, self._midpoint(below, above))
        return CutRules(self._form, cuts, mixture.shares, self.bands, self._n_classes)

    def _count(self, places: Indices) -> Confusion:
        """Count rules that are given as (..., group, cut)."""
        shrunk, observed = self._count_by_group(places)
        return self.layers.join(shrunk.sum(axis=-3), observed)

    def _count_by_group(self, places: Indices) -> list[Confusion]:
        """Return each group's shrunk counts, and its observed ones."""
        edges = np.empty((*places.shape[:-1], places.shape[-1] + 2), dtype=np.intp)
        edges[..., 0] = self._starts[:-1]
        edges[..., 1:-1] = places + self._starts[:-1, None]
        edges[..., -1] = self._starts[1:] - 1
        at_edges = (sums[edges].swapaxes(-1, -2) for sums in self._running_sums)
        by_band = [sums[..., 1:] - sums[..., :-1] for sums in at_edges]
        if len(self.bands) == self._n_classes and self.bands[0] == 0:
            return by_band
        return [counts[..., np.argsort(self.bands)] for counts in by_band]

    def _place_pair(self, goal: Goal, single: Mixture, first: int) -> Mixture:
        """Find the best places for two neighbouring cuts of the only group."""
        cuts = slice(first, first + 2)
        options = self._options(single, 0, cuts)
        functions = [goal.objective, *goal.margins]
        up_to_last = np.column_stack([options, np.full_like(options, options[-1])])
        from_first = np.column_stack([np.full_like(options, options[0]), options])
        by_lower = self._try(functions, single, 0, cuts, up_to_last)
        by_upper = self._try(functions, single, 0, cuts, from_first)
        # Both hold the widest pair, which must be counted once.
        a, b = best_pair(by_lower, by_upper - by_lower[:, :1], goal.penalty)
        (places,) = _moved(single, 0, cuts, options[None, [a, b]])
        return max(single, self.evaluate(Vertex(places)), key=goal.of)

    def _sweep(self, goal: Goal, single: Mixture, group: int, cuts: slice) -> Mixture:
        """Try the places between their neighbours for some cuts of one group."""
        options = self._options(single, group, cuts)
        if len(self._groups) >= _MIN_GROUPS_TO_SKIP:
            options = _denser_near(options, single.values[0, group, cuts.start])
        (values,) = self._try([goal], single, group, cuts, options[:, None])
        # A move must gain more than rounding, or the sweeps might never settle.
        if values.max() <= goal.of(single) + 1e-12:
            return single
        (places,) = _moved(single, group, cuts, options[[values.argmax()], None])
        return self.evaluate(Vertex(places))

    def _options(self, single: Mixture, group: int, cuts: slice) -> Indices:
        """Return the places from the cut below some cuts to the one above them."""
        edges = np.r_[0, single.values[0, group], len(self._groups[group].weight) - 1]
        return np.arange(edges[cuts.start], edges[cuts.stop + 1] + 1)

    def _try(
        self,
        functions: Sequence[Goal | Utility],
        single: Mixture,
        group: int,
        cuts: slice,
        options: Indices,
    ) -> Floats:
        """Return each function's value for each of the rules that `_moved` gives."""
        parts = []
        for batch in row_slices(len(options), _SWEEP_CELLS // single.confusion.size):
            # With the rules' axis innermost, sums over classes are long vector adds.
            counts = self._count(_moved(single, group, cuts, options[batch]))
            counts = np.asfortranarray(counts)
            parts.append([function.each(counts) for function in functions])
        return np.hstack(parts)


def _moved(single: Mixture, group: int, cuts: slice, options: Indices) -> Indices:
    """Return a copy of a rule for each row of options, with some cuts put there."""
    places = np.repeat(single.values, len(options), axis=0)
    places[:, group, cuts] = options
    return places


def cut_between(below: Floats, above: Floats, middle: Floats) -> Floats:
    """Return cuts that part two positions, of which NaN is past the last row."""
    cuts = np.where((below <= middle) & (middle < above), middle, below)
    cuts[np.isnan(below)] = -np.inf
    cuts[np.isnan(above)] = np.inf
    return cuts


def _grid(progress: Floats, span: tuple[int, int]) -> Indices:
    """Return places in a span, between which no class's rate changes by much."""
    first, last = span
    if last - first < _GRID_PLACES:
        return np.arange(first, last + 1)
    levels = np.linspace(progress[first], progress[last], _GRID_PLACES)
    inner = np.searchsorted(progress, levels[1:-1]).clip(first, last)
    return np.unique(np.r_[first, inner, last])


def _denser_near(options: Indices, place: int) -> Indices:
    """Return some of a run of places: its ends, and more the nearer to one place."""
    distances = np.geomspace(1, len(options), _N_DISTANCES).round().astype(np.intp)
    places = place + np.r_[-distances, distances]
    return np.unique(places.clip(options[0], options[-1]))


def _span_around(grid: Indices, place: int) -> tuple[int, int]:
    i = int(np.searchsorted(grid, place))
    near = grid[max(i - _GRID_REACH, 0) : i + _GRID_REACH + 1]
    return int(near[0]), int(near[-1])


def _order_of_bands(problem: Problem) -> Indices:
    """Return the decisions from the lowest band to the highest.

    With actions, a decision is the higher the more it favours the second class over
    the first, under the cost that has the actions. Among equals, actions lie between
    the classes. All this is turned round if the position speaks of the first class.
    """
    step = -1 if without_actions(problem.target).is_reversed else 1
    size = len(problem.target)
    metrics = [problem.metric, *metrics_of(problem.constraints)]
    with_actions = [metric for metric in metrics if metric.actions]
    if not with_actions:
        return np.arange(size)[::step]
    objective = with_actions[0].objective(problem.target, MATRIX)
    _, gains = objective.tangent(MATRIX.even(size))
    negative, positive = [0, 1][::step]
    order = np.r_[negative, 2:size, positive]
    return order[np.argsort((gains[positive] - gains[negative])[order], kind="stable")]


def _best_places(gains: Floats) -> Indices:
    """Return the best ordered cuts, by dynamic programming over the decisions.

    ``gains[i, j]`` is for giving decision j to all the rows below place i.
    """
    best = np.zeros(len(gains))
    totals = []
    for j in range(gains.shape[1] - 1):
        totals.append(best + (gains[:, j] - gains[:, j + 1]))
        best = np.maximum.accumulate(totals[-1])
    places = [len(gains) - 1]
    for total in reversed(totals):
        # The highest of equal places is taken, so that a tie goes to the lower class.
        places.append(places[-1] - int(total[places[-1] :: -1].argmax()))
    return np.array(places[:0:-1], dtype=np.intp)


def best_pair(lower: Floats, upper: Floats, penalty: float) -> tuple[int, int]:
    """Return the places ``a <= b`` with the largest objective minus penalties.

    Function i is ``lower[i, a] + upper[i, b]``. The first is the objective, and the
    others are margins, which cost ``penalty`` for each unit below 0. Every count is
    such a sum, and so is a cost, a recall, a selection rate, and the precision of the
    lowest or the highest band.

    This is branch and bound. A block of pairs reaches at most the sum of each term's
    best in it. Blocks are halved until they are single pairs, and one whose bound is
    no better than a known pair is dropped.
    """

    def goal(values: Floats) -> Floats:
        return values[0] + penalty * np.minimum(values[1:], 0).sum(axis=0)

    lower_levels = _block_maxima(lower)
    upper_levels = _block_maxima(upper)
    best = (0, 0)
    best_value = -np.inf
    a: Indices = np.zeros(1, dtype=np.intp)
    b: Indices = np.zeros(1, dtype=np.intp)
    for level in reversed(range(len(lower_levels))):
        exists = (a <= b) & (b < upper_levels[level].shape[1])
        a = a[exists]
        b = b[exists]
        if not len(a):
            break
        # The first pair of each block is a real one, and may be the best so far.
        values = goal(lower[:, a << level] + upper[:, b << level])
        top = values.argmax()
        if values[top] > best_value:
            best = (int(a[top]) << level, int(b[top]) << level)
            best_value = values[top]

        bounds = goal(lower_levels[level][:, a] + upper_levels[level][:, b])
        kept = np.argsort(-bounds, kind="stable")[:_MAX_BLOCKS]
        kept = kept[bounds[kept] > best_value]
        a = (2 * a[kept, None] + [0, 0, 1, 1]).ravel()
        b = (2 * b[kept, None] + [0, 1, 0, 1]).ravel()
    return best


def _block_maxima(values: Floats) -> list[Floats]:
    """Return each function's maxima over blocks of 1, 2, 4... places, up to all."""
    levels = [values]
    while levels[-1].shape[1] > 1:
        starts = np.arange(0, levels[-1].shape[1], 2)
        levels.append(np.maximum.reduceat(levels[-1], starts, axis=1))
    return levels
