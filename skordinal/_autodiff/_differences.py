"""Gradients by central differences, for functions that cannot be traced."""

from collections.abc import Callable

import numpy as np

from skordinal._data import Floats

# A gradient costs two calls for each count.
MAX_COUNTS = 10_000

_STEP = 1e-6
# How far the point is moved after each failed attempt.
_JITTERS = 1e-5, 3e-5, 1e-4, 1e-3, 1e-3, 0


def by_differences(
    func: Callable[[Floats], float], point: Floats
) -> tuple[Floats, float, Floats] | None:
    """Return a point near this one, and the value and the gradient there.

    Steps are relative, so counts stay positive, and a count of 0 gets no slope. The
    gradient must predict the change in a random direction. Across a kink it does not,
    so the point is moved aside. The result is None if that does not help.
    """
    rng, near = np.random.default_rng(0), point
    for jitter in _JITTERS:
        value, gradient = func(near), _gradient(func, near)
        move = _STEP * near * rng.uniform(-1, 1, near.shape)
        ahead, behind = func(near + move) - value, value - func(near - move)
        terms = gradient * move
        allowed = 1e-3 * np.abs(terms).sum() + 1e-14 * abs(value)
        if max(abs(ahead - terms.sum()), abs(behind - terms.sum())) <= allowed:
            return near, value, gradient
        near = point * (1 + jitter * rng.uniform(-1, 1, point.shape))
    return None


def _gradient(func: Callable[[Floats], float], point: Floats) -> Floats:
    gradient, moved = np.zeros(point.shape), point.copy()
    for cell in zip(*np.nonzero(point), strict=True):
        step = _STEP * point[cell]
        moved[cell] = point[cell] + step
        above = func(moved)
        moved[cell] = point[cell] - step
        gradient[cell] = (above - func(moved)) / (2 * step)
        moved[cell] = point[cell]
    return gradient
