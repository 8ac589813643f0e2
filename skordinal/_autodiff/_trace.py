"""Running a function on a tracer."""

import sys
from collections.abc import Callable

import numpy as np

# These two fill the tracer's tables of rules.
from skordinal._autodiff import _functions, _ufuncs  # noqa: F401
from skordinal._autodiff._tape import Tape
from skordinal._autodiff._tracer import Tracer, operand, value_of
from skordinal._data import Floats, Traced

# What code raises when it is given a tracer where it needs an array.
UNTRACEABLE = AttributeError, LookupError, NotImplementedError, TypeError, ValueError


def by_tracing(func: Callable[[Traced], Traced], point: Floats) -> tuple[float, Floats]:
    """Return a scalar function's value and gradient."""
    tape = Tape()
    end = operand(func(Tracer(point, tape, ())))
    value = float(np.asarray(value_of(end)).item())
    if type(end) is not Tracer:
        return value, np.zeros(point.shape)
    gradient = tape.gradient(end.place)
    if not np.isfinite(gradient).all():
        gradient = tape.gradient(end.place, careful=True)
    return value, gradient


def by_autograd(
    func: Callable[[Traced], Traced], point: Floats
) -> tuple[float, Floats]:
    """Leave a function that calls autograd's own primitives to the user's autograd."""
    pull_back, value = sys.modules["autograd"].make_vjp(func)(point)
    if np.asarray(value).dtype == object:
        raise TypeError("its result was built as an array of objects")
    gradient = np.array(pull_back(np.ones_like(value)), dtype=np.float64)
    return float(np.asarray(value).item()), gradient


def has_kinks(func: Callable[[Traced], Traced], point: Floats) -> bool:
    """Tell whether it is seen to take a minimum or a maximum of its input."""
    tape = Tape()
    try:
        end = operand(func(Tracer(point, tape, ())))
    except UNTRACEABLE:
        return tape.branches or bool(tape.kinks)
    return type(end) is Tracer and tape.has_kinks(end.place)
