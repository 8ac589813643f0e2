"""How each of NumPy's operations is traced: its value, and its pullbacks.

Importing this module fills the tracer's table of handlers. Most handlers are written in
terms of a few others. In them, ``a`` and ``b`` are operands, ``x`` and ``y`` are their
plain values, and ``g`` is the gradient in the result.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from skordinal._autodiff._tracer import (
    ELEMENTWISE,
    GENERAL,
    HANDLERS,
    Handler,
    Pullback,
    Shape,
    Tracer,
    Value,
    as_operand,
    call_on_cells,
    concatenate_flat,
    identity,
    unbroadcast,
    value_of,
)
from skordinal._data._types import Traced

Axis: TypeAlias = int | Shape | None

# The slope of each ufunc at x, where its value is y.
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
_COMPARISONS: tuple[np.ufunc, ...] = (
    np.equal,
    np.not_equal,
    np.less,
    np.less_equal,
    np.greater,
    np.greater_equal,
)
_EXTREMES: tuple[np.ufunc, ...] = np.maximum, np.minimum, np.fmax, np.fmin
# The step of a ufunc's central difference. A larger one errs by the curvature, and a
# smaller one by rounding.
_UFUNC_STEP = 1e-5

# These functions have no slope, or are flat between their jumps.
_WITHOUT_SLOPE: tuple[Handler, ...] = (
    *(np.floor, np.ceil, np.rint, np.trunc, np.sign, np.floor_divide, np.heaviside),
    *(np.all, np.any, np.argmax, np.argmin, np.argpartition, np.argsort, np.argwhere),
    *(np.allclose, np.isclose, np.array_equal, np.array_equiv, np.count_nonzero),
    *(np.nonzero, np.flatnonzero, np.searchsorted, np.digitize, np.round, np.around),
    *(np.isneginf, np.isposinf, np.isreal, np.iscomplex, np.iscomplexobj, np.fix),
    *(np.ndim, np.shape, np.size, np.result_type, np.nanargmax, np.nanargmin),
    *(np.zeros_like, np.ones_like, np.empty_like),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
# These only move, repeat or blank the cells of their first argument.
_MOVING: tuple[Handler, ...] = (
    *(np.broadcast_to, np.copy),
    *(np.delete, np.diag, np.diagflat, np.diagonal, np.expand_dims, np.flip),
    *(np.fliplr, np.flipud, np.moveaxis, np.ravel, np.repeat, np.roll, np.rollaxis),
    *(np.rot90, np.squeeze, np.swapaxes, np.take, np.take_along_axis, np.tile),
    *(np.reshape, np.transpose, np.tril, np.triu),
)
# These do the same to each of any number of arguments.
_MOVING_EACH: tuple[Handler, ...] = np.atleast_1d, np.atleast_2d, np.atleast_3d
_JOINING: tuple[Handler, ...] = (
    np.concatenate,
    np.stack,
    np.hstack,
    np.vstack,
    np.dstack,
    np.column_stack,
)


# Arithmetic and other ufuncs


def _record_binary(
    value: Value,
    a: Traced,
    to_a: Pullback,
    b: Traced,
    to_b: Pullback,
    kind: int = ELEMENTWISE,
) -> Traced:
    """Record a result of two operands, given each one's pullback.

    Either of them may be a constant.
    """
    if type(a) is not Tracer:
        return b.record(value, to_b, kind) if type(b) is Tracer else value
    if type(b) is not Tracer:
        return a.record(value, to_a, kind)
    return Tracer(value, a.tape, ((a.position, kind, to_a), (b.position, kind, to_b)))


def _add(a: Traced, b: Traced) -> Traced:
    return _record_binary(value_of(a) + value_of(b), a, identity, b, identity)


def _subtract(a: Traced, b: Traced) -> Traced:
    return _record_binary(value_of(a) - value_of(b), a, identity, b, np.negative)


def _multiply(a: Traced, b: Traced) -> Traced:
    x = value_of(a)
    y = value_of(b)
    return _record_binary(x * y, a, lambda g: g * y, b, lambda g: g * x)


def _divide(a: Traced, b: Traced) -> Traced:
    y = value_of(b)
    z = value_of(a) / y
    return _record_binary(z, a, lambda g: g / y, b, lambda g: -g * z / y)


def _power(a: Traced, b: Traced) -> Traced:
    x = value_of(a)
    y = value_of(b)
    z = x**y

    # The comparisons with 0 keep the slopes of x**0 and of 0**y at 0, and not NaN.
    def to_base(g: Value) -> Value:
        return g * y * x ** (y - 1.0 + (y == 0))

    def to_exponent(g: Value) -> Value:
        return g * z * np.log(x + (x == 0))

    return _record_binary(z, a, to_base, b, to_exponent)


def _elementwise_extreme(ufunc: np.ufunc, a: Traced, b: Traced) -> Traced:
    """Take a maximum or a minimum. Sides that tie share the slope."""
    x = value_of(a)
    y = value_of(b)
    z = ufunc(x, y)
    n_tied = 1.0 + (x == y)
    result = _record_binary(
        z, a, lambda g: g * (x == z) / n_tied, b, lambda g: g * (y == z) / n_tied
    )
    # With one traced side, it is taken for a guard against dividing by zero.
    return result.mark_kink() if type(a) is type(b) is Tracer else result


def _absolute(a: Tracer) -> Traced:
    return _elementwise_extreme(np.maximum, a, -a)


def _where(condition: Traced, *sides: Traced) -> Traced:
    mask = value_of(as_operand(condition))
    if not sides:
        return np.where(mask)
    a, b = map(as_operand, sides)
    return _record_binary(
        np.where(mask, value_of(a), value_of(b)),
        a,
        lambda g: np.where(mask, g, 0.0),
        b,
        lambda g: np.where(mask, 0.0, g),
    )


def _matmul(a: Traced, b: Traced) -> Traced:
    if b.ndim == 1:
        return _matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return _matmul(a[None], b)[..., 0, :]
    x = value_of(a)
    y = value_of(b)
    return _record_binary(
        x @ y,
        a,
        lambda g: unbroadcast(g @ y.swapaxes(-1, -2), x.shape),
        b,
        lambda g: unbroadcast(x.swapaxes(-1, -2) @ g, y.shape),
        GENERAL,
    )


def _unary(ufunc: np.ufunc, a: Tracer) -> Tracer:
    x = a.value
    slope = _SLOPES[ufunc]
    y = ufunc(x)
    return a.record(y, lambda g: g * slope(x, y), ELEMENTWISE)


def _compare(ufunc: np.ufunc, a: Traced, b: Traced) -> Value:
    if type(a) is type(b) is Tracer and a.ndim == b.ndim == 0:
        a.tape.compares_scalars = True
    return ufunc(value_of(a), value_of(b))


def _numerical_ufunc(ufunc: np.ufunc, *operands: Traced) -> Traced:
    """Differentiate a ufunc that has no handler of its own, by central differences.

    A ufunc works cell by cell, so one difference gives the slope of every cell.
    """
    values = list(map(value_of, operands))
    if ufunc.signature or ufunc.nout != 1:
        raise TypeError(f"{ufunc.__name__} has no rule")
    result = ufunc(*values)
    if result.dtype.kind in "biu":
        return result
    if result.dtype.kind != "f":
        raise TypeError(f"{ufunc.__name__} gives {result.dtype}")

    def pullback(i: int, g: Value) -> Value:
        def change(step: Value) -> Value:
            above = ufunc(*values[:i], values[i] + step, *values[i + 1 :])
            below = ufunc(*values[:i], values[i] - step, *values[i + 1 :])
            return above - below

        # A relative step stays on its side of 0, but rounding can swallow it.
        step = _UFUNC_STEP * np.abs(values[i])
        relative = change(step)
        absolute = change(_UFUNC_STEP)
        is_lost = (np.abs(relative) <= 1e-9 * np.abs(result)) & np.isfinite(absolute)
        return g * np.where(
            is_lost, absolute / (2 * _UFUNC_STEP), relative / (2 * step)
        )

    traced = [(i, x) for i, x in enumerate(operands) if type(x) is Tracer]
    edges = [(x.position, ELEMENTWISE, partial(pullback, i)) for i, x in traced]
    return Tracer(result, traced[0][1].tape, edges)


# Functions of whole arrays


def _without_slope(func: Handler, *args: Traced, **kwargs: Traced) -> Value:
    return func(*map(value_of, args), **{k: value_of(v) for k, v in kwargs.items()})


def _move_cells(func: Handler, a: Tracer, *args: object, **kwargs: object) -> Tracer:
    """Number the cells, and apply ``func`` to the numbers to see where they go."""
    return a.pick(func(a.numbers, *args, **kwargs))


def _move_each(func: Handler, *arrays: Traced) -> Traced:
    moved = [_move_cells(func, a) if type(a) is Tracer else func(a) for a in arrays]
    return moved[0] if len(moved) == 1 else tuple(moved)


def _join_arrays(
    func: Handler, arrays: Sequence[Traced], *args: object, **kwargs: object
) -> Tracer:
    """Like `_move_cells`, for a function of several arrays."""
    parts = list(map(as_operand, arrays))
    numbers = []
    start = 1
    for part in parts:
        shape = np.shape(value_of(part))
        numbers.append(np.arange(start, start + math.prod(shape)).reshape(shape))
        start += math.prod(shape)
    return concatenate_flat(parts).pick(func(numbers, *args, **kwargs))


def _with_axes(reduced: Value, axis: Axis, keepdims: bool) -> Value:
    """Return the result of a reduction so that it broadcasts against the operand."""
    return reduced if keepdims or axis is None else np.expand_dims(reduced, axis)


def _sum(
    a: Tracer, axis: Axis = None, dtype: object = None, *, keepdims: bool = False
) -> Tracer:
    value = a.value.sum(axis, keepdims=keepdims)
    return a.record(value, lambda g: _with_axes(g, axis, keepdims))


def _mean(
    a: Tracer, axis: Axis = None, dtype: object = None, *, keepdims: bool = False
) -> Traced:
    total = _sum(a, axis, keepdims=keepdims)
    return total / (a.size // total.size)


def _reduced_extreme(
    ufunc: np.ufunc, a: Tracer, axis: Axis = None, *, keepdims: bool = False
) -> Tracer:
    """Take a maximum or a minimum along axes. Cells that tie share the slope."""
    x = a.value
    value = ufunc.reduce(x, axis, keepdims=keepdims)

    def pullback(g: Value) -> Value:
        ties = x == _with_axes(value, axis, keepdims)
        share = _with_axes(g, axis, keepdims) / ties.sum(axis, keepdims=True)
        return np.where(ties, share, 0.0)

    return a.record(value, pullback).mark_kink()


def _prod(a: Tracer, axis: Axis = None, *, keepdims: bool = False) -> Tracer:
    x = a.value

    def pullback(g: Value) -> Value:
        # A cell's slope is the product of the other cells. It is found by division,
        # with 1 in place of each 0, and is 0 where one of the other cells is 0.
        zero = x == 0
        others = (x + zero).prod(axis, keepdims=True) / (x + zero)
        no_other_is_zero = zero.sum(axis, keepdims=True) == zero
        return _with_axes(g, axis, keepdims) * others * no_other_is_zero

    return a.record(x.prod(axis, keepdims=keepdims), pullback)


def _var(
    a: Tracer, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False
) -> Traced:
    total = _sum((a - _mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (a.size // total.size - ddof)


def _cumsum(a: Tracer, axis: int | None = None) -> Tracer:
    if axis is None:
        return _cumsum(a.reshape(-1), 0)
    return a.record(
        a.value.cumsum(axis), lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis)
    )


def _sort(a: Tracer, axis: int | None = -1, **_: object) -> Tracer:
    order = np.argsort(a.value, axis)
    return _move_cells(np.take_along_axis, a, order, axis).mark_kink()


def _median(a: Tracer, axis: int | None = None) -> Traced:
    ordered = _move_cells(np.moveaxis, _sort(a, axis), axis or 0, 0)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _norm(
    a: Traced, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Traced:
    def over(reduce: Handler, x: Traced) -> Traced:
        return reduce(x, axis, keepdims=keepdims)

    if ord is None or ord == "fro":
        return np.sqrt(over(np.sum, a * a))
    if isinstance(ord, str) or isinstance(axis, tuple) or (axis is None and a.ndim > 1):
        raise TypeError(f"the matrix norm {ord!r} has no rule")
    if math.isinf(ord):
        return over(np.max if ord > 0 else np.min, abs(a))
    if ord == 0:
        return over(np.sum, a != 0)
    return over(np.sum, a**ord if ord % 2 == 0 else abs(a) ** ord) ** (1 / ord)


def _average(a: Traced, axis: Axis = None, weights: Traced = None) -> Traced:
    if weights is None:
        return np.mean(a, axis)
    a = as_operand(a)
    weights = as_operand(weights)
    if weights.ndim < a.ndim:
        return np.moveaxis(a, axis or 0, -1) @ weights / np.sum(weights)
    return np.sum(a * weights, axis) / np.sum(weights, axis)


def _clip(
    a: Traced, a_min: Traced = None, a_max: Traced = None, **named: Traced
) -> Traced:
    low = named.pop("min", a_min)
    high = named.pop("max", a_max)
    raised = a if low is None else np.maximum(a, low, **named)
    return raised if high is None else np.minimum(raised, high, **named)


def _nan_to_num(a: Tracer, *args: Value, **kwargs: Value) -> Tracer:
    x = a.value
    value = np.nan_to_num(np.copy(x), *args, **kwargs)
    return a.record(value, lambda g: np.where(np.isfinite(x), g, 0.0), ELEMENTWISE)


def _skip_nan(
    func: Handler, neutral: float, a: Tracer, *args: object, **kwargs: object
) -> Traced:
    return func(np.where(np.isnan(a.value), neutral, a), *args, **kwargs)


def _nanmean(a: Tracer, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    counts = np.sum(~np.isnan(a.value), axis, keepdims=keepdims)
    return _skip_nan(np.sum, 0, a, axis, keepdims=keepdims) / counts


def _diff(a: Traced, n: int = 1, axis: int = -1) -> Traced:
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _tensordot(a: Traced, b: Traced, axes: int | Sequence[Value] = 2) -> Traced:
    a = as_operand(a)
    b = as_operand(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    axes_a, axes_b = (np.ravel(side).astype(int).tolist() for side in pair)
    n = len(axes_a)
    a = np.moveaxis(a, axes_a, range(-n, 0))
    b = np.moveaxis(b, axes_b, range(n))
    size = math.prod(b.shape[:n])
    product = a.reshape(-1, size) @ b.reshape(size, -1)
    return product.reshape(a.shape[: a.ndim - n] + b.shape[n:])


def _dot(a: Traced, b: Traced, axis_of_b: int = -2) -> Traced:
    a = as_operand(a)
    b = as_operand(b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    return a @ b if b.ndim == 1 else _tensordot(a, b, (-1, axis_of_b))


def _einsum(spec: str, *operands: Traced, optimize: object = False) -> Traced:
    inputs, arrow, output = str(spec).replace(" ", "").partition("->")
    terms = [term.removeprefix("...") for term in inputs.split(",")]
    takes_diagonal = any(len(set(term)) < len(term) for term in terms)
    if not isinstance(spec, str) or takes_diagonal:
        return call_on_cells(np.einsum, spec, *operands)
    if not arrow:
        # NumPy's implicit output is the letters that occur once, in sorted order.
        output = "..." + "".join(
            sorted(c for c in inputs if "".join(terms).count(c) == 1)
        )
    parts = list(map(as_operand, operands))
    values = [np.asarray(value_of(part)) for part in parts]

    def pullback(i: int, g: Value) -> Value:
        # The ones bring in the axes that only this operand has.
        others = [np.ones(v.shape) if j == i else v for j, v in enumerate(values)]
        term = np.einsum(f"{output},{inputs}->...{terms[i]}", g, *others)
        return unbroadcast(term, values[i].shape)

    traced = [(i, x) for i, x in enumerate(parts) if type(x) is Tracer]
    edges = [(x.position, GENERAL, partial(pullback, i)) for i, x in traced]
    return Tracer(np.asarray(np.einsum(spec, *values)), traced[0][1].tape, edges)


_HANDLERS: dict[object, Handler] = {
    **{ufunc: partial(_unary, ufunc) for ufunc in _SLOPES},
    **{ufunc: partial(_compare, ufunc) for ufunc in _COMPARISONS},
    **{ufunc: partial(_elementwise_extreme, ufunc) for ufunc in _EXTREMES},
    np.add: _add,
    np.subtract: _subtract,
    np.multiply: _multiply,
    np.divide: _divide,
    np.power: _power,
    np.float_power: _power,
    np.absolute: _absolute,
    np.fabs: _absolute,
    np.matmul: _matmul,
    np.where: _where,
    np.ufunc: _numerical_ufunc,
    **{func: partial(_without_slope, func) for func in _WITHOUT_SLOPE},
    **{func: partial(_move_cells, func) for func in _MOVING},
    **{func: partial(_move_each, func) for func in _MOVING_EACH},
    **{func: partial(_join_arrays, func) for func in _JOINING},
    **dict.fromkeys([np.max, np.amax], partial(_reduced_extreme, np.maximum)),
    **dict.fromkeys([np.min, np.amin], partial(_reduced_extreme, np.minimum)),
    np.average: _average,
    np.clip: _clip,
    np.cumprod: lambda a, axis=None: as_operand(np.asarray(a).cumprod(axis)),
    np.cumsum: _cumsum,
    np.diff: _diff,
    np.dot: lambda a, b: _dot(a, b),
    np.einsum: _einsum,
    np.full_like: lambda a, fill_value: np.ones(a.shape) * fill_value,
    np.inner: lambda a, b: _dot(a, b, -1),
    np.linalg.norm: _norm,
    np.mean: _mean,
    np.median: _median,
    np.nan_to_num: _nan_to_num,
    np.nanmax: partial(_skip_nan, np.max, -np.inf),
    np.nanmean: _nanmean,
    np.nanmin: partial(_skip_nan, np.min, np.inf),
    np.nansum: partial(_skip_nan, np.sum, 0),
    np.outer: lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, -1),
    np.partition: lambda a, kth, axis=-1: _sort(a, axis),
    np.prod: _prod,
    np.ptp: lambda *args, **kw: np.max(*args, **kw) - np.min(*args, **kw),
    np.sort: _sort,
    np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
    np.sum: _sum,
    np.tensordot: _tensordot,
    np.trace: lambda *args, **kwargs: np.diagonal(*args, **kwargs).sum(-1),
    np.var: _var,
    np.vdot: lambda a, b: np.reshape(a, -1) @ np.reshape(b, -1),
}
HANDLERS.update(_HANDLERS)
