"""The record of a function's operations, and the pass back over it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from skordinal._data import Array, Floats

Shape: TypeAlias = tuple[int, ...]
# An array or a NumPy scalar.
Value: TypeAlias = Any
# Anything that may stand between square brackets.
Index: TypeAlias = Any
# From the gradient in a result to that in one operand. To save passes over memory, a
# gradient may have any shape that broadcasts to its value's.
Pull: TypeAlias = Callable[[Value], Value]

# How a result depends on an operand: cell by cell, in any way, or as a part of it.
EACH, WHOLE, PART = range(3)
# The operand's place on the tape, one of those three, and a pull or the part's index.
Link: TypeAlias = tuple[int, int, Pull | Index]


class Tape:
    """Each result's shape and links, in order of computation. The input is first."""

    __slots__ = "branches", "kinks", "steps"

    def __init__(self) -> None:
        self.steps: list[tuple[Shape, Sequence[Link]]] = []
        # The places of the minima and maxima.
        self.kinks: list[int] = []
        # Whether two traced numbers were compared, as Python's min does.
        self.branches = False

    def gradient(self, end: int, careful: bool = False) -> Floats:
        """Return the gradient of a scalar. If ``careful``, 0 times anything is 0."""
        steps = self.steps
        gradients: list[Value] = [None] * end + [np.float64(1)]
        # The gradients that share no memory, and so can be added to in place.
        owned: set[int] = set()
        for place in range(end, 0, -1):
            if (g := gradients.pop()) is None:
                continue
            shape, links = steps[place]
            for parent, kind, pull in links:
                so_far, own_shape = gradients[parent], steps[parent][0]
                if kind == PART:
                    if parent not in owned:
                        gradients[parent] = so_far = _buffer(so_far, own_shape)
                        owned.add(parent)
                    so_far[pull] += g
                    continue
                if kind == WHOLE:
                    term = pull(_spread(g, shape))
                else:
                    term = _carefully(pull, g) if careful else pull(g)
                    if own_shape != shape:
                        term = summed_to(_spread(term, shape), own_shape)
                if parent in owned:
                    so_far += term
                else:
                    gradients[parent] = term if so_far is None else so_far + term
        return gradients[0] if 0 in owned else _buffer(gradients[0], steps[0][0])

    def has_kinks(self, end: int) -> bool:
        """Tell whether a result depends on a minimum or a maximum."""
        reached = {end}
        for place in range(end, 0, -1):
            if place in reached:
                reached.update(link[0] for link in self.steps[place][1])
        return self.branches or not reached.isdisjoint(self.kinks)


def summed_to(term: Array, shape: Shape) -> Value:
    """Undo the broadcasting of an operand of this shape."""
    extra = term.ndim - len(shape)
    axes = *range(extra), *[extra + i for i, n in enumerate(shape) if n == 1]
    return np.add.reduce(term, axes).reshape(shape)


def _spread(g: Value, shape: Shape) -> Value:
    return g if g.shape == shape else _buffer(g, shape)


def _buffer(g: Value, shape: Shape) -> Floats:
    if g is None:
        return np.zeros(shape)
    buffer = np.empty(shape)
    buffer[...] = g
    return buffer


def _carefully(pull: Pull, g: Value) -> Value:
    slope = pull(np.float64(1))
    return np.where((g == 0) | (slope == 0), 0.0, g * slope)
