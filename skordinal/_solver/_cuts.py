"""The oracle for outputs that are one number per row, where a rule is a list of cuts.

After one sort, running sums count any rule without a pass over the rows, and the best
rule under a gradient is exact: it reads the counts, and does not trust probabilities.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from skordinal._data import Floats, Indices, Mask, Sample, one_hot
from skordinal._solver._mixture import Mixture, Rule
from skordinal._solver._oracle import Layers, ban
from skordinal._solver._problem import Problem
from skordinal.metrics import MATRIX, Confusion

# With three classes or more, cuts are tried at this many places, evenly by weight.
_MAX_PLACES = 4096


@dataclass(frozen=True)
class _Line:
    """One group's rows, in rising order, and the places between them.

    Place i lies between the outputs ``below[i]`` and ``above[i]``, which are NaN at the
    ends. ``observed[i]`` and ``expected[i]`` sum each class's weight below it, and
    ``reach[i]`` all of them.
    """

    below: Floats
    above: Floats
    observed: Floats
    expected: Floats
    reach: Floats

    @classmethod
    def of(cls, x: Floats, sample: Sample, total: float) -> Self:
        distinct, bins = np.unique(x, return_inverse=True)
        weights, n_classes = sample.row_weights, sample.truth.shape[1]
        starts = np.arange(len(distinct))
        if n_classes > 2 and len(distinct) > _MAX_PLACES:
            reach = np.cumsum(np.bincount(bins, weights))
            steps = (reach * (_MAX_PLACES / reach[-1])).astype(np.intp)
            _, starts, merged = np.unique(steps, return_index=True, return_inverse=True)
            bins = merged[bins]
        sums = sp.csr_array(one_hot(bins, len(starts)).T.multiply(weights))
        observed, expected = (
            np.vstack([np.zeros(n_classes), np.cumsum(part, axis=0) / total])
            for part in ((sums @ sample.truth).toarray(), sums @ sample.outputs)
        )
        below = np.r_[np.nan, distinct[starts[1:] - 1], distinct[-1]]
        above = np.r_[distinct[starts], np.nan]
        return cls(below, above, observed, expected, observed.sum(axis=1))


class CutOracle:
    """Rules that are monotone in ``x``: for each group, the place of each cut.

    The sample's outputs are the probabilities, for the expected counts. The problem
    must be in the matrix form.
    """

    def __init__(
        self, problem: Problem, sample: Sample, x: Floats, shrinkage: Floats
    ) -> None:
        total, members = (
            float(sample.row_weights.sum()),
            sample.members(len(problem.groups)),
        )
        parts = zip(members, sample.by_group(len(members)), strict=True)
        self._lines = [_Line.of(x[rows], part, total) for rows, part in parts]
        self.layers = Layers(len(members), bool(shrinkage.any()))
        mixed = [
            (1 - shrinkage) * line.observed + shrinkage * line.expected
            for line in self._lines
        ]
        weights = np.sum([sums[-1] for sums in mixed], axis=0)
        self._shrunk = [sums / weights.sum() for sums in mixed]
        # All groups' running sums end to end, so that one look-up counts a rule.
        self._starts = np.cumsum([0, *map(len, mixed)])
        observed = [line.observed for line in self._lines]
        self._sums = np.vstack(self._shrunk), np.vstack(observed)
        self.banned: Mask = (weights == 0) & problem.only_seen

    def untuned(self) -> Rule:
        gains = ban(np.eye(len(self.banned)), self.banned)
        return Rule(np.array([_best_places(ln.expected @ gains) for ln in self._lines]))

    def evaluate(self, rule: Rule) -> Mixture:
        return Mixture({rule: 1.0}, self.count(rule.values))

    def count(self, places: Indices) -> Confusion:
        """Count rules given as (..., group, cut)."""
        shrunk, observed = self._by_group(places)
        return self.layers.join(shrunk.sum(axis=-3), observed)

    def parts(self, rule: Rule) -> Confusion:
        return np.stack(self._by_group(rule.values), axis=1)

    def _by_group(self, places: Indices) -> list[Confusion]:
        edges = np.empty((*places.shape[:-1], places.shape[-1] + 2), dtype=np.intp)
        edges[..., 0], edges[..., -1] = self._starts[:-1], self._starts[1:] - 1
        edges[..., 1:-1] = places + self._starts[:-1, None]
        at_edges = (sums[edges].swapaxes(-1, -2) for sums in self._sums)
        return [sums[..., 1:] - sums[..., :-1] for sums in at_edges]

    def best_rule(self, gradient: Confusion, informed: bool = True) -> Rule:
        shared, own = self.layers.split(gradient)
        places = []
        for line, shrunk, slopes in zip(self._lines, self._shrunk, own, strict=True):
            gains = ban(
                MATRIX.gains(np.vstack([shared, slopes]), self.banned), self.banned
            )
            places.append(_best_places(np.hstack([shrunk, line.observed]) @ gains))
        return Rule(np.array(places))

    def blend(self, weights: dict[Rule, float]) -> Rule:
        """Put each cut where it has the mix's mean weight below it."""
        places = []
        for g, line in enumerate(self._lines):
            mean = sum(w * line.reach[rule.values[g]] for rule, w in weights.items())
            places.append(np.searchsorted((line.reach[1:] + line.reach[:-1]) / 2, mean))
        return Rule(np.array(places))

    def n_places(self, group: int) -> int:
        return len(self._lines[group].reach)

    def gaps(self, mixture: Mixture) -> tuple[Floats, Floats]:
        """Return the outputs just below and just above each (rule, group, cut)."""
        by_group = list(zip(self._lines, mixture.values.swapaxes(0, 1), strict=True))
        below = np.stack([line.below[places] for line, places in by_group], axis=1)
        above = np.stack([line.above[places] for line, places in by_group], axis=1)
        return below, above


def _best_places(gains: Floats) -> Indices:
    """Maximise over ordered cuts. ``gains[i, j]`` is for deciding j below place i."""
    best, totals = np.zeros(len(gains)), []
    for j in range(gains.shape[1] - 1):
        totals.append(best + (gains[:, j] - gains[:, j + 1]))
        best = np.maximum.accumulate(totals[-1])
    places = [len(gains) - 1]
    for total in reversed(totals):
        # Among equals the highest, so that a tie goes to the lower class.
        places.append(places[-1] - int(total[places[-1] :: -1].argmax()))
    return np.array(places[:0:-1], dtype=np.intp)
