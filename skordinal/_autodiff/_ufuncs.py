"""The slopes of arithmetic, of NumPy's other ufuncs, and of products of matrices."""

from collections.abc import Callable
from functools import partial

import numpy as np

from skordinal._autodiff._tape import EACH, WHOLE, Pull, Value, summed_to
from skordinal._autodiff._tracer import RULES, Tracer, operand, same, value_of
from skordinal._data import Traced

# The slope at x, where the function is y.
_SLOPES: dict[np.ufunc, Callable[[Value, Value], Value]] = {
    np.negative: lambda x, y: -1.0,
    np.positive: lambda x, y: 1.0,
    np.conjugate: lambda x, y: 1.0,
    np.square: lambda x, y: 2 * x,
    np.sqrt: lambda x, y: 0.5 / y,
    np.reciprocal: lambda x, y: -y * y,
    np.exp: lambda x, y: y,
    np.expm1: lambda x, y: y + 1,
    np.log: lambda x, y: 1 / x,
    np.log2: lambda x, y: 1 / (x * np.log(2)),
    np.log10: lambda x, y: 1 / (x * np.log(10)),
    np.log1p: lambda x, y: 1 / (1 + x),
    np.tanh: lambda x, y: 1 - y * y,
    np.arcsin: lambda x, y: 1 / np.sqrt(1 - x * x),
    np.arccos: lambda x, y: -1 / np.sqrt(1 - x * x),
    np.arccosh: lambda x, y: 1 / np.sqrt(x * x - 1),
    np.arctanh: lambda x, y: 1 / (1 - x * x),
}
_STEPS = np.floor, np.ceil, np.rint, np.trunc, np.sign, np.floor_divide, np.heaviside


def _pair(
    value: Value, a: Traced, to_a: Pull, b: Traced, to_b: Pull, kind: int = EACH
) -> Traced:
    """Return a result of two operands, of which either may be a constant."""
    if type(a) is not Tracer:
        return b.then(value, to_b, kind) if type(b) is Tracer else value
    if type(b) is not Tracer:
        return a.then(value, to_a, kind)
    return Tracer(value, a.tape, ((a.place, kind, to_a), (b.place, kind, to_b)))


def _add(a: Traced, b: Traced) -> Traced:
    return _pair(value_of(a) + value_of(b), a, same, b, same)


def _subtract(a: Traced, b: Traced) -> Traced:
    return _pair(value_of(a) - value_of(b), a, same, b, np.negative)


def _multiply(a: Traced, b: Traced) -> Traced:
    x, y = value_of(a), value_of(b)
    return _pair(x * y, a, lambda g: g * y, b, lambda g: g * x)


def _divide(a: Traced, b: Traced) -> Traced:
    y = value_of(b)
    z = value_of(a) / y
    return _pair(z, a, lambda g: g / y, b, lambda g: -g * z / y)


def _power(a: Traced, b: Traced) -> Traced:
    x, y = value_of(a), value_of(b)
    z = x**y

    def to_base(g: Value) -> Value:
        return g * y * x ** (y - 1.0 + (y == 0))

    return _pair(z, a, to_base, b, lambda g: g * z * np.log(x + (x == 0)))


def _mod(a: Traced, b: Traced) -> Traced:
    x, y = value_of(a), value_of(b)
    return _pair(x % y, a, same, b, lambda g: -g * (x // y))


def _absolute(a: Tracer) -> Tracer:
    x = a.value
    return a.then(np.abs(x), lambda g: g * np.sign(x), EACH).as_kink()


def _extreme(ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    """Share the slope between sides that tie."""
    x, y = value_of(a), value_of(b)
    z, shares = ufunc(x, y), 1.0 + (x == y)
    result = _pair(
        z, a, lambda g: g * (x == z) / shares, b, lambda g: g * (y == z) / shares
    )
    # With one traced side, it is a guard against dividing by zero.
    return result.as_kink() if type(a) is type(b) is Tracer else result


def _where(condition: Traced, *sides: Traced) -> Traced:
    mask = value_of(operand(condition))
    if not sides:
        return np.where(mask)
    a, b = map(operand, sides)
    return _pair(
        np.where(mask, value_of(a), value_of(b)),
        *(a, lambda g: np.where(mask, g, 0.0)),
        *(b, lambda g: np.where(mask, 0.0, g)),
    )


def _matmul(a: Traced, b: Traced) -> Traced:
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    x, y = value_of(a), value_of(b)
    return _pair(
        x @ y,
        *(a, lambda g: summed_to(g @ y.swapaxes(-1, -2), x.shape)),
        *(b, lambda g: summed_to(x.swapaxes(-1, -2) @ g, y.shape)),
        WHOLE,
    )


def _unary(ufunc: np.ufunc, a: Tracer) -> Tracer:
    x, slope = a.value, _SLOPES[ufunc]
    y = ufunc(x)
    return a.then(y, lambda g: g * slope(x, y), EACH)


def _step(ufunc: np.ufunc, *operands: Traced) -> Value:
    return ufunc(*map(value_of, operands))


def _any_other(ufunc: np.ufunc, *operands: Traced) -> Traced:
    """A ufunc works cell by cell, so one difference gives every cell's slope."""
    values = list(map(value_of, operands))
    if ufunc.signature or ufunc.nout != 1:
        raise TypeError(f"{ufunc.__name__} has no rule")
    result = ufunc(*values)
    if result.dtype.kind in "biu":
        return result
    if result.dtype.kind != "f":
        raise TypeError(f"{ufunc.__name__} gives {result.dtype}")

    def pull(i: int, g: Value) -> Value:
        def change(step: Value) -> Value:
            before, x, after = values[:i], values[i], values[i + 1 :]
            return ufunc(*before, x + step, *after) - ufunc(*before, x - step, *after)

        # A relative step stays on its side of 0, but rounding can swallow it.
        step = 1e-5 * np.abs(values[i])
        near, far = change(step), change(1e-5)
        is_lost = (np.abs(near) <= 1e-9 * np.abs(result)) & np.isfinite(far)
        return g * np.where(is_lost, far / 2e-5, near / (2 * step))

    traced = [(i, x) for i, x in enumerate(operands) if type(x) is Tracer]
    links = [(x.place, EACH, partial(pull, i)) for i, x in traced]
    return Tracer(result, traced[0][1].tape, links)


RULES.update({ufunc: partial(_unary, ufunc) for ufunc in _SLOPES})
RULES.update({ufunc: partial(_step, ufunc) for ufunc in _STEPS})
RULES.update(
    {u: partial(_extreme, u) for u in (np.maximum, np.minimum, np.fmax, np.fmin)}
)
RULES.update(
    {
        np.add: _add,
        np.subtract: _subtract,
        np.multiply: _multiply,
        np.divide: _divide,
        np.power: _power,
        np.float_power: _power,
        np.mod: _mod,
        np.absolute: _absolute,
        np.fabs: _absolute,
        np.matmul: _matmul,
        np.where: _where,
        np.ufunc: _any_other,
    }
)
