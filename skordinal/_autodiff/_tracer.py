"""The object that stands in for an array, and records what is done with it."""

from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType, NoneType
from typing import NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from skordinal._autodiff._tape import (
    EACH,
    PART,
    WHOLE,
    Index,
    Link,
    Pull,
    Shape,
    Tape,
    Value,
)
from skordinal._data import Array, Plain, Traced

Rule: TypeAlias = Callable[..., Traced]
# What to do in place of a NumPy function or ufunc. Under np.ufunc is the rule for the
# ufuncs that have none of their own.
RULES: dict[object, Rule] = {}

_BASIC = int, slice, EllipsisType, NoneType, np.intp


def _operator(ufunc: np.ufunc, reflected: bool = False) -> Rule:
    if reflected:
        return lambda self, other: RULES[ufunc](operand(other), self)
    return lambda self, other: RULES[ufunc](self, operand(other))


def _comparison(ufunc: np.ufunc) -> Rule:
    def compare(self: "Tracer", other: Traced) -> Value:
        other = operand(other)
        if type(other) is Tracer and self.ndim == other.ndim == 0:
            self.tape.branches = True
        return ufunc(self.value, value_of(other))

    return compare


class Tracer:
    """A value, and its place on a tape. It cannot become a float, or be written to."""

    __slots__ = "place", "tape", "value"
    __pandas_priority__ = 5000

    def __init__(self, value: Value, tape: Tape, links: Sequence[Link]) -> None:
        self.value, self.tape, self.place = value, tape, len(tape.steps)
        tape.steps.append((value.shape, links))

    def then(self, value: Value, pull: Pull, kind: int = WHOLE) -> "Tracer":
        """Return a result that depends on this alone."""
        return Tracer(value, self.tape, ((self.place, kind, pull),))

    def as_kink(self) -> "Tracer":
        self.tape.kinks.append(self.place)
        return self

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Traced, **options: object
    ) -> Traced:
        if method != "__call__" or options.keys() - {"dtype"}:
            raise TypeError(f"{ufunc.__name__} has no rule for {method} {[*options]}")
        if rule := RULES.get(ufunc):
            return rule(*map(operand, inputs))
        return RULES[np.ufunc](ufunc, *map(operand, inputs))

    def __array_function__(
        self, func: Rule, types: object, args: tuple[Traced, ...], kwargs: Plain
    ) -> Traced:
        if rule := RULES.get(func):
            return rule(*args, **kwargs)
        return by_cells(func, *args, **kwargs)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> Array:
        """Split it into one traced object for each cell, which is slow but general."""
        if dtype is not None and np.dtype(dtype) != object:
            self.__float__()
        cells = [self[i] for i in np.ndindex(self.shape)] if self.ndim else [self]
        return np.fromiter(cells, object, len(cells)).reshape(self.shape)

    def __float__(self) -> NoReturn:
        raise TypeError("a count that is turned into plain floats loses its gradient")

    def __getitem__(self, index: Index) -> "Tracer":
        value = self.value[index]
        if all(type(i) in _BASIC for i in (index if type(index) is tuple else [index])):
            return Tracer(value, self.tape, ((self.place, PART, index),))
        return self.gather(np.arange(self.size).reshape(self.shape)[index], value)

    def gather(self, cells: Array, value: Value) -> "Tracer":
        """Return ``value``, which holds these cells. A cell past the end is none."""
        size, shape = self.size, self.shape

        def pull(g: Value) -> Value:
            return np.bincount(cells.ravel(), g.ravel(), size)[:size].reshape(shape)

        return self.then(value, pull)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Tracer"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __round__(self, digits: int | None = None) -> Value:
        return round(self.value, digits)

    def __neg__(self) -> "Tracer":
        return self.then(-self.value, np.negative, EACH)

    def __abs__(self) -> Traced:
        return RULES[np.absolute](self)

    __add__, __radd__ = _operator(np.add), _operator(np.add, True)
    __sub__, __rsub__ = _operator(np.subtract), _operator(np.subtract, True)
    __mul__, __rmul__ = _operator(np.multiply), _operator(np.multiply, True)
    __truediv__, __rtruediv__ = _operator(np.divide), _operator(np.divide, True)
    __pow__, __rpow__ = _operator(np.power), _operator(np.power, True)
    __mod__, __rmod__ = _operator(np.mod), _operator(np.mod, True)
    __matmul__, __rmatmul__ = _operator(np.matmul), _operator(np.matmul, True)
    __floordiv__ = _operator(np.floor_divide)
    __rfloordiv__ = _operator(np.floor_divide, True)
    __eq__, __ne__ = _comparison(np.equal), _comparison(np.not_equal)
    __lt__, __le__ = _comparison(np.less), _comparison(np.less_equal)
    __gt__, __ge__ = _comparison(np.greater), _comparison(np.greater_equal)
    __hash__ = object.__hash__

    @property
    def shape(self) -> Shape:
        shape: Shape = self.value.shape
        return shape

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> int:
        return int(self.value.size)

    @property
    def dtype(self) -> object:
        return self.value.dtype if self.ndim else _KeepsTracing

    def copy(self, *_: object) -> "Tracer":
        return self

    __pos__ = view = copy
    real = property(copy)

    def astype(self, dtype: DTypeLike, **_: object) -> Traced:
        value = self.value.astype(dtype)
        return self.then(value, same, EACH) if value.dtype.kind == "f" else value

    def item(self) -> Traced:
        return self.reshape(())

    def reshape(self, *shape: int | Shape, order: str = "C") -> Traced:
        return RULES[np.reshape](self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: int | Shape | None) -> Traced:
        return RULES[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)

    T = property(transpose)

    def sum(self, *args: object, **kwargs: object) -> Traced:
        return RULES[np.sum](self, *args, **kwargs)

    def __getattr__(self, name: str) -> Rule:
        """Offer NumPy's functions as methods. Arrays of objects call ufuncs so."""
        func = getattr(np, "ravel" if name == "flatten" else name, None)
        if name not in _METHODS and not isinstance(func, np.ufunc):
            raise AttributeError(f"a traced array has no {name}")
        assert func is not None
        return lambda *args, **kwargs: func(self, *args, **kwargs)


_METHODS = {
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "clip", "cumprod"),
    *("cumsum", "diagonal", "dot", "flatten", "max", "mean", "min", "nonzero", "prod"),
    *("ptp", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "swapaxes"),
    *("take", "trace", "var"),
}


class _KeepsTracing:
    """A traced number's dtype, as np.mean of a list casts with ``dtype.type``."""

    dtype, kind = np.dtype(np.float64), "f"

    @staticmethod
    def type(number: Traced) -> Traced:
        return number


def same(g: Value) -> Value:
    return g


def value_of(x: Traced) -> Value:
    return x.value if type(x) is Tracer else x


def operand(x: Traced) -> Traced:
    """Return a tracer or a constant, joining any traced cells into one tracer."""
    if type(x) in (Tracer, int, float):
        return x
    if isinstance(x, list | tuple) and any(type(part) is Tracer for part in x):
        return RULES[np.stack](x)
    array = np.asarray(x)
    if array.dtype != object:
        return array
    if not any(type(cell) is Tracer for cell in array.flat):
        return array.astype(np.float64)
    return joined(list(array.flat)).reshape(array.shape)


def joined(parts: Sequence[Traced]) -> Tracer:
    """Lay operands' cells end to end. At least one of them is traced."""
    values = [np.asarray(value_of(part), dtype=np.float64) for part in parts]
    links, start = [], 0
    for part, value in zip(parts, values, strict=True):
        if type(part) is Tracer:
            tape = part.tape
            links.append((part.place, WHOLE, _piece(start, value.size, value.shape)))
        start += value.size
    return Tracer(np.concatenate(values, axis=None), tape, links)


def by_cells(func: Rule, *args: Traced, **kwargs: Traced) -> Traced:
    """Run NumPy's own code for a function, which splits tracers as it needs."""
    result = np.empty(0).__array_function__(func, (), args, kwargs)
    is_split = isinstance(result, np.ndarray) and result.dtype == object
    return operand(result) if is_split else result


def _piece(start: int, size: int, shape: Shape) -> Pull:
    return lambda g: g[start : start + size].reshape(shape)
