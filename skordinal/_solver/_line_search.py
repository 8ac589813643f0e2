"""Searches for the step from 0 to 1 at which a function is largest."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.optimize import minimize_scalar

Line = Callable[[float], float]
LineSearch = Callable[[Line], float]

# Denser near 0, where the steps of a run end up.
_COARSE_GRID = (0.0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.75, 1.0)
# Denser at both ends, where a rare label's counts change fastest for their size.
_PROBES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
# A grid with fewer points than this is visited in about as many calls.
_SMALL_GRID = 32


def uniform(line: Line, *, spacing: float) -> float:
    """Find the first best point of an even grid that includes 1, visiting few of them.

    Each peak that some probes show is climbed by bisection on the slope. So
    only a second peak that lies wholly between two probes can be missed.
    """
    last = math.ceil(1 / spacing)

    def step(i: int) -> float:
        return 1.0 if i == last else float(i * spacing)

    height = cache(lambda i: line(step(i)))
    if last < _SMALL_GRID:
        return step(max(range(last + 1), key=height))

    probes = sorted({0, 1, *(round(at * last) for at in _PROBES), last - 1, last})
    peaks = []
    for left, i, right in zip(
        [-1, *probes], probes, [*probes[1:], last + 1], strict=False
    ):
        rises = left < 0 or height(left) < height(i)
        if rises and (right > last or height(i) >= height(right)):
            between = range(left + 1, right - 1)
            top = bisect_left(between, True, key=lambda j: height(j) >= height(j + 1))
            peaks += [i, between.start + top]
    return step(max(sorted(peaks), key=height))


def ternary(line: Line, *, precision: float) -> float:
    """Narrow in on a single peak, which may be at either end."""
    low = 0.0
    high = 1.0
    while high - low > precision:
        third = (high - low) / 3
        if line(low + third) < line(high - third):
            low += third
        else:
            high -= third
    return max([0.0, 1.0, (low + high) / 2], key=line)


def brent(line: Line, *, precision: float) -> float:
    """Refine the best point of a coarse grid by Brent's method."""
    values = [line(step) for step in _COARSE_GRID]
    i = int(np.argmax(values))
    best = _COARSE_GRID[i]
    if best in (0, 1) and line(abs(best - precision)) <= values[i]:
        return best
    around = _COARSE_GRID[max(i - 1, 0) : i + 2]
    found = minimize_scalar(
        lambda step: -line(step),
        bounds=(around[0], around[-1]),
        options={"xatol": precision},
    )
    return float(found.x) if -found.fun > values[i] else best
