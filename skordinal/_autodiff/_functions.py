"""Rules for NumPy's functions. Most are written in terms of a few."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import numpy as np

from skordinal._autodiff._tape import EACH, WHOLE, Shape, Value, summed_to
from skordinal._autodiff._tracer import (
    RULES,
    Rule,
    Tracer,
    by_cells,
    joined,
    operand,
    value_of,
)
from skordinal._data import Traced

Axis: TypeAlias = int | Shape | None

# They have no slope.
_CONSTANT = (
    *(np.all, np.any, np.argmax, np.argmin, np.argpartition, np.argsort, np.argwhere),
    *(np.allclose, np.isclose, np.array_equal, np.array_equiv, np.count_nonzero),
    *(np.nonzero, np.flatnonzero, np.searchsorted, np.digitize, np.round, np.around),
    *(np.isneginf, np.isposinf, np.isreal, np.iscomplex, np.iscomplexobj, np.fix),
    *(np.ndim, np.shape, np.size, np.result_type, np.nanargmax, np.nanargmin),
    *(np.zeros_like, np.ones_like, np.empty_like),
    *(np.diag_indices_from, np.tril_indices_from, np.triu_indices_from),
)
# They only move, repeat or blank the cells of their first argument.
_MOVING = (
    *(np.atleast_1d, np.atleast_2d, np.atleast_3d, np.broadcast_to, np.copy),
    *(np.delete, np.diag, np.diagflat, np.diagonal, np.expand_dims, np.flip),
    *(np.fliplr, np.flipud, np.moveaxis, np.ravel, np.repeat, np.roll, np.rollaxis),
    *(np.rot90, np.squeeze, np.swapaxes, np.take, np.take_along_axis, np.tile),
    *(np.tril, np.triu),
)
_JOINING = np.concatenate, np.stack, np.hstack, np.vstack, np.dstack, np.column_stack


def _constant(func: Rule, *args: Traced, **kwargs: Traced) -> Value:
    return func(*map(value_of, args), **{k: value_of(v) for k, v in kwargs.items()})


def _moved(func: Rule, a: Tracer, *args: object, **kwargs: object) -> Tracer:
    """Find where the cells go by moving their numbers."""
    numbers = np.arange(1, a.size + 1).reshape(a.shape)
    return _picked(a, func(numbers, *args, **kwargs))


def _joined(
    func: Rule, arrays: Sequence[Traced], *args: object, **kwargs: object
) -> Tracer:
    parts, numbers, start = list(map(operand, arrays)), [], 1
    for shape in (np.shape(value_of(part)) for part in parts):
        numbers.append(np.arange(start, start + math.prod(shape)).reshape(shape))
        start += math.prod(shape)
    return _picked(joined(parts), func(numbers, *args, **kwargs))


def _picked(a: Tracer, numbers: Value) -> Tracer:
    """Return the cells with these numbers, which count from 1. The number 0 is a 0."""
    cells = np.where(numbers == 0, a.size, numbers - 1).astype(np.intp)
    return a.gather(cells, np.append(a.value, 0.0)[cells])


def _reshape(a: Tracer, shape: int | Shape, order: str = "C") -> Tracer:
    if order != "C":
        return _moved(np.reshape, a, shape, order=order)
    before = a.shape
    return a.then(a.value.reshape(shape), lambda g: g.reshape(before))


def _transpose(a: Tracer, axes: Shape | None = None) -> Tracer:
    back = None if axes is None else np.argsort(np.mod(axes, a.ndim))
    return a.then(a.value.transpose(axes), lambda g: g.transpose(back))


def _kept(shape: Shape, axis: Axis) -> Shape:
    """Return the shape of a reduction that keeps its axes."""
    if axis is None:
        return (1,) * len(shape)
    kept = list(shape)
    for i in axis if isinstance(axis, tuple) else (axis,):
        kept[i] = 1
    return tuple(kept)


def _sum(
    a: Tracer, axis: Axis = None, dtype: object = None, *, keepdims: bool = False
) -> Tracer:
    value = a.value.sum(axis, keepdims=keepdims)
    kept = _kept(a.shape, axis)
    return a.then(value, lambda g: g.reshape(kept))


def _mean(
    a: Tracer, axis: Axis = None, dtype: object = None, *, keepdims: bool = False
) -> Traced:
    total = _sum(a, axis, keepdims=keepdims)
    return total / (a.size // total.size)


def _extreme(
    ufunc: np.ufunc, a: Tracer, axis: Axis = None, *, keepdims: bool = False
) -> Tracer:
    """Share the slope between the cells that tie."""
    x, kept = a.value, _kept(a.shape, axis)
    value = ufunc.reduce(x, axis, keepdims=keepdims)

    def pull(g: Value) -> Value:
        ties = x == value.reshape(kept)
        return np.where(ties, g.reshape(kept) / ties.sum(axis, keepdims=True), 0.0)

    return a.then(value, pull).as_kink()


def _prod(a: Tracer, axis: Axis = None, *, keepdims: bool = False) -> Tracer:
    x, kept = a.value, _kept(a.shape, axis)

    def pull(g: Value) -> Value:
        zero = x == 0
        others = (x + zero).prod(axis, keepdims=True) / (x + zero)
        return g.reshape(kept) * others * (zero.sum(axis, keepdims=True) == zero)

    return a.then(x.prod(axis, keepdims=keepdims), pull)


def _var(
    a: Tracer, axis: Axis = None, *, ddof: float = 0, keepdims: bool = False
) -> Traced:
    total = _sum((a - _mean(a, axis, keepdims=True)) ** 2, axis, keepdims=keepdims)
    return total / (a.size // total.size - ddof)


def _cumsum(a: Tracer, axis: int | None = None) -> Tracer:
    if axis is None:
        return _cumsum(_reshape(a, -1), 0)
    return a.then(
        a.value.cumsum(axis), lambda g: np.flip(np.flip(g, axis).cumsum(axis), axis)
    )


def _sort(a: Tracer, axis: int | None = -1, **_: object) -> Tracer:
    order = np.argsort(a.value, axis)
    return _moved(np.take_along_axis, a, order, axis).as_kink()


def _partition(a: Tracer, kth: int, axis: int | None = -1) -> Tracer:
    order = np.argpartition(a.value, kth, axis)
    return _moved(np.take_along_axis, a, order, axis).as_kink()


def _median(a: Tracer, axis: int | None = None) -> Traced:
    ordered = _moved(np.moveaxis, _sort(a, axis), axis or 0, 0)
    return (ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def _norm(
    a: Traced, ord: float | str | None = None, axis: Axis = None, keepdims: bool = False
) -> Traced:
    def over(reduce: Rule, x: Traced) -> Traced:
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
    a, weights = operand(a), operand(weights)
    if weights.ndim < a.ndim:
        return np.moveaxis(a, axis or 0, -1) @ weights / np.sum(weights)
    return np.sum(a * weights, axis) / np.sum(weights, axis)


def _clip(
    a: Traced, a_min: Traced = None, a_max: Traced = None, **named: Traced
) -> Traced:
    low, high = named.pop("min", a_min), named.pop("max", a_max)
    raised = a if low is None else np.maximum(a, low, **named)
    return raised if high is None else np.minimum(raised, high, **named)


def _nan_to_num(a: Tracer, *args: Value, **kwargs: Value) -> Tracer:
    x = a.value
    value = np.nan_to_num(np.copy(x), *args, **kwargs)
    return a.then(value, lambda g: np.where(np.isfinite(x), g, 0.0), EACH)


def _skipping_nan(
    func: Rule, neutral: float, a: Tracer, *args: object, **kwargs: object
) -> Traced:
    return func(np.where(np.isnan(a.value), neutral, a), *args, **kwargs)


def _nanmean(a: Tracer, axis: Axis = None, *, keepdims: bool = False) -> Traced:
    counts = np.sum(~np.isnan(a.value), axis, keepdims=keepdims)
    return _skipping_nan(np.sum, 0, a, axis, keepdims=keepdims) / counts


def _diff(a: Traced, n: int = 1, axis: int = -1) -> Traced:
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _tensordot(a: Traced, b: Traced, axes: int | Sequence[Value] = 2) -> Traced:
    a, b = operand(a), operand(b)
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    of_a, of_b = (np.ravel(side).astype(int).tolist() for side in pair)
    n = len(of_a)
    a, b = np.moveaxis(a, of_a, range(-n, 0)), np.moveaxis(b, of_b, range(n))
    size = math.prod(b.shape[:n])
    product = a.reshape(-1, size) @ b.reshape(size, -1)
    return product.reshape(a.shape[: a.ndim - n] + b.shape[n:])


def _dot(a: Traced, b: Traced, axis_of_b: int = -2) -> Traced:
    a, b = operand(a), operand(b)
    if np.ndim(a) == 0 or np.ndim(b) == 0:
        return a * b
    return a @ b if b.ndim == 1 else _tensordot(a, b, (-1, axis_of_b))


def _einsum(spec: str, *operands: Traced, optimize: object = False) -> Traced:
    inputs, arrow, output = str(spec).replace(" ", "").partition("->")
    terms = [term.removeprefix("...") for term in inputs.split(",")]
    if not isinstance(spec, str) or any(len(set(t)) < len(t) for t in terms):
        return by_cells(np.einsum, spec, *operands)
    if not arrow:
        output = "..." + "".join(
            sorted(c for c in inputs if "".join(terms).count(c) == 1)
        )
    parts = list(map(operand, operands))
    values = [np.asarray(value_of(part)) for part in parts]

    def pull(i: int, g: Value) -> Value:
        # The ones bring in the axes that only this operand has.
        others = [np.ones(v.shape) if j == i else v for j, v in enumerate(values)]
        term = np.einsum(f"{output},{inputs}->...{terms[i]}", g, *others)
        return summed_to(term, values[i].shape)

    traced = [(i, x) for i, x in enumerate(parts) if type(x) is Tracer]
    links = [(x.place, WHOLE, partial(pull, i)) for i, x in traced]
    return Tracer(np.asarray(np.einsum(spec, *values)), traced[0][1].tape, links)


RULES.update({func: partial(_constant, func) for func in _CONSTANT})
RULES.update({func: partial(_moved, func) for func in _MOVING})
RULES.update({func: partial(_joined, func) for func in _JOINING})
RULES.update(dict.fromkeys([np.max, np.amax], partial(_extreme, np.maximum)))
RULES.update(dict.fromkeys([np.min, np.amin], partial(_extreme, np.minimum)))
RULES.update(
    {
        np.average: _average,
        np.clip: _clip,
        np.cumprod: lambda a, axis=None: operand(np.asarray(a).cumprod(axis)),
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
        np.nanmax: partial(_skipping_nan, np.max, -np.inf),
        np.nanmean: _nanmean,
        np.nanmin: partial(_skipping_nan, np.min, np.inf),
        np.nansum: partial(_skipping_nan, np.sum, 0),
        np.outer: lambda a, b: np.reshape(a, (-1, 1)) * np.reshape(b, -1),
        np.partition: _partition,
        np.prod: _prod,
        np.ptp: lambda *args, **kw: np.max(*args, **kw) - np.min(*args, **kw),
        np.reshape: _reshape,
        np.sort: _sort,
        np.std: lambda *args, **kwargs: np.sqrt(_var(*args, **kwargs)),
        np.sum: _sum,
        np.tensordot: _tensordot,
        np.trace: lambda *args, **kwargs: np.diagonal(*args, **kwargs).sum(-1),
        np.transpose: _transpose,
        np.var: _var,
        np.vdot: lambda a, b: np.reshape(a, -1) @ np.reshape(b, -1),
    }
)
