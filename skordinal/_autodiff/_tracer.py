"""The object that stands in for an array, and the tape on which it records its uses.

This is reverse-mode differentiation. Each operation on a `Tracer` appends a step to
its `Tape`, and `Tape.gradient` walks back over the steps with the chain rule.
Throughout, ``g`` is the gradient of the final scalar with respect to a step's result.
"""

from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType, NoneType
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from skordinal._data._types import Array, Floats, Plain, Traced

Shape: TypeAlias = tuple[int, ...]
# An array or a NumPy scalar.
Value: TypeAlias = Any
# Anything that may stand between square brackets.
Index: TypeAlias = Any
# Turns the gradient in a result into the gradient in one operand. To save passes over
# memory, a gradient may have any shape that broadcasts to the shape of its value.
Pullback: TypeAlias = Callable[[Value], Value]

# How a result depends on an operand: cell by cell, in any way, or as operand[index].
ELEMENTWISE, GENERAL, INDEXED = range(3)
# The operand's position on the tape, one of those three, and a pullback or the index.
Edge: TypeAlias = tuple[int, int, Pullback | Index]

Handler: TypeAlias = Callable[..., Traced]
# What to call in place of each NumPy function or ufunc; _derivatives.py fills it. The
# key np.ufunc holds the handler for the ufuncs that have none of their own.
HANDLERS: dict[object, Handler] = {}

# Indices that cannot pick one cell twice.
_BASIC_INDICES = int, slice, EllipsisType, NoneType, np.intp
# The methods of an array that a tracer passes on to NumPy's function of that name.
_METHODS = {
    *("all", "any", "argmax", "argmin", "argpartition", "argsort", "clip", "cumprod"),
    *("cumsum", "diagonal", "dot", "flatten", "max", "mean", "min", "nonzero", "prod"),
    *("ptp", "ravel", "repeat", "round", "searchsorted", "squeeze", "std", "swapaxes"),
    *("sum", "take", "trace", "var"),
}


class Tape:
    """The shape and the edges of each result, in order. The input comes first."""

    __slots__ = "compares_scalars", "kinks", "steps"

    def __init__(self) -> None:
        self.steps: list[tuple[Shape, Sequence[Edge]]] = []
        # The positions of the minima and maxima.
        self.kinks: list[int] = []
        # Python's min and max leave no step, but they compare two traced numbers.
        self.compares_scalars = False

    def gradient(self, end: int, guard_zeros: bool = False) -> Floats:
        """Return the gradient of the scalar at position ``end`` in the input.

        With ``guard_zeros``, 0 times an infinite or undefined slope is 0, and not NaN.
        """
        steps = self.steps
        gradients: list[Value] = [None] * end + [np.float64(1)]
        # The gradients that share no memory, and so can be added to in place.
        owned: set[int] = set()
        for position in range(end, 0, -1):
            g = gradients.pop()
            if g is None:
                continue
            shape, edges = steps[position]
            for parent, kind, pullback in edges:
                total = gradients[parent]
                parent_shape = steps[parent][0]
                if kind == INDEXED:
                    index = pullback
                    if parent not in owned:
                        total = _new_buffer(total, parent_shape)
                        gradients[parent] = total
                        owned.add(parent)
                    total[index] += g
                    continue
                if kind == GENERAL:
                    term = pullback(_broadcast(g, shape))
                else:
                    term = (
                        _guarded_pullback(pullback, g) if guard_zeros else pullback(g)
                    )
                    if parent_shape != shape:
                        term = unbroadcast(_broadcast(term, shape), parent_shape)
                if parent in owned:
                    total += term
                else:
                    gradients[parent] = term if total is None else total + term
        return gradients[0] if 0 in owned else _new_buffer(gradients[0], steps[0][0])

    def has_kinks(self, end: int) -> bool:
        """Return whether the result at ``end`` depends on a minimum or a maximum."""
        reached = {end}
        for position in range(end, 0, -1):
            if position in reached:
                _, edges = self.steps[position]
                reached.update(parent for parent, _, _ in edges)
        return self.compares_scalars or not reached.isdisjoint(self.kinks)


def unbroadcast(term: Array, shape: Shape) -> Value:
    """Sum a gradient over the axes along which an operand of this shape was spread."""
    n_added = term.ndim - len(shape)
    stretched = [n_added + axis for axis, length in enumerate(shape) if length == 1]
    return np.add.reduce(term, (*range(n_added), *stretched)).reshape(shape)


def _broadcast(g: Value, shape: Shape) -> Value:
    return g if g.shape == shape else _new_buffer(g, shape)


def _new_buffer(g: Value, shape: Shape) -> Floats:
    """Return a writable copy of a gradient in its full shape, or zeros for None."""
    if g is None:
        return np.zeros(shape)
    buffer = np.empty(shape)
    buffer[...] = g
    return buffer


def _guarded_pullback(pullback: Pullback, g: Value) -> Value:
    slope = pullback(np.float64(1))
    return np.where((g == 0) | (slope == 0), 0.0, g * slope)


class Tracer(NDArrayOperatorsMixin):
    """A value and its position on a tape. It cannot become a float or be written to."""

    __slots__ = "position", "tape", "value"
    # Above pandas' own, so that `series * tracer` is left to the tracer.
    __pandas_priority__ = 5000
    __hash__ = object.__hash__

    def __init__(self, value: Value, tape: Tape, edges: Sequence[Edge]) -> None:
        self.value = value
        self.tape = tape
        self.position = len(tape.steps)
        tape.steps.append((value.shape, edges))

    def record(self, value: Value, pullback: Pullback, kind: int = GENERAL) -> "Tracer":
        """Record and return a result that depends on this tracer alone."""
        return Tracer(value, self.tape, ((self.position, kind, pullback),))

    def mark_kink(self) -> "Tracer":
        self.tape.kinks.append(self.position)
        return self

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Traced, **options: Traced
    ) -> Traced:
        # `a += b` passes out=(a,), and binds a to the result, so it need not write.
        allowed = {"dtype", "out"} if options.get("out", [0])[0] is self else {"dtype"}
        if method != "__call__" or options.keys() - allowed:
            raise TypeError(f"{ufunc.__name__} has no rule for {method} {[*options]}")
        handler = HANDLERS.get(ufunc)
        if handler is not None:
            return handler(*map(as_operand, inputs))
        return HANDLERS[np.ufunc](ufunc, *map(as_operand, inputs))

    def __array_function__(
        self, func: Handler, types: object, args: tuple[Traced, ...], kwargs: Plain
    ) -> Traced:
        handler = HANDLERS.get(func)
        if handler is not None:
            return handler(*args, **kwargs)
        return call_on_cells(func, *args, **kwargs)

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
        by_axis = index if type(index) is tuple else [index]
        if not all(type(part) in _BASIC_INDICES for part in by_axis):
            return self.pick(self.numbers[index])
        return Tracer(self.value[index], self.tape, ((self.position, INDEXED, index),))

    @property
    def numbers(self) -> Array:
        """A number for each cell, counting from 1."""
        return np.arange(1, self.size + 1).reshape(self.shape)

    def pick(self, numbers: Value) -> "Tracer":
        """Return the cells with these `numbers`.

        The number 0 marks a cell that was blanked, as by np.triu, and gives 0.
        """
        cells = np.asarray(numbers, np.intp)

        def pullback(g: Value) -> Value:
            sums = np.bincount(cells.ravel(), g.ravel(), self.size + 1)
            return sums[1:].reshape(self.shape)

        values = np.append(self.value.dtype.type(0), self.value)
        return self.record(values[cells], pullback)

    def __len__(self) -> int:
        return len(self.value)

    def __iter__(self) -> Iterator["Tracer"]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.value)

    def __round__(self, digits: int | None = None) -> Value:
        return round(self.value, digits)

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
        return self.value.dtype if self.ndim else _ScalarDtype

    def copy(self, *_: object) -> "Tracer":
        return self

    view = copy
    real = property(copy)

    def astype(self, dtype: DTypeLike, **_: object) -> Traced:
        kind = np.dtype(dtype).kind
        if kind == "f":
            return self.record(self.value.astype(dtype), identity, ELEMENTWISE)
        if kind == "O":
            return self.__array__()
        if kind not in "biu":
            raise TypeError(f"a cast to {np.dtype(dtype)} has no rule")
        return self.value.astype(dtype)

    def item(self) -> Traced:
        return self.reshape(())

    def reshape(self, *shape: int | Shape, **options: Traced) -> "Tracer":
        return self.pick(self.numbers.reshape(*shape, **options))

    def transpose(self, *axes: Traced) -> "Tracer":
        return self.pick(self.numbers.transpose(*axes))

    T = property(transpose)

    def __getattr__(self, name: str) -> Handler:
        """Offer NumPy's functions as methods, which object arrays need for ufuncs."""
        func = getattr(np, "ravel" if name == "flatten" else name, None)
        if name not in _METHODS and not isinstance(func, np.ufunc):
            raise AttributeError(f"a traced array has no {name}")
        assert func is not None
        return lambda *args, **kwargs: func(self, *args, **kwargs)


class _ScalarDtype:
    """The dtype of a traced number, whose ``type`` leaves the number traced.

    np.mean of a list casts its result with ``dtype.type``.
    """

    dtype = np.dtype(np.float64)
    kind = "f"

    @staticmethod
    def type(number: Traced) -> Traced:
        return number


def identity(g: Value) -> Value:
    return g


def value_of(x: Traced) -> Value:
    """Return the plain value of a tracer, or a constant as it is."""
    return x.value if type(x) is Tracer else x


def as_operand(x: Traced) -> Traced:
    """Return a tracer or a constant, joining any traced cells into one tracer.

    A constant is copied, as the function may write to it before a pullback reads it.
    """
    if type(x) in (Tracer, int, float):
        return x
    if isinstance(x, list | tuple) and any(type(part) is Tracer for part in x):
        return HANDLERS[np.stack](x)
    array = np.asarray(x)
    if array.dtype.kind == "c":
        raise TypeError("complex numbers have no rule")
    if array.dtype != object:
        return array.copy()
    if not any(type(cell) is Tracer for cell in array.flat):
        return array.astype(np.float64)
    return concatenate_flat(list(array.flat)).reshape(array.shape)


def concatenate_flat(parts: Sequence[Traced]) -> Tracer:
    """Lay the cells of the parts end to end. At least one part must be traced."""
    values = [np.asarray(value_of(part), dtype=np.float64) for part in parts]
    edges = []
    start = 0
    for part, value in zip(parts, values, strict=True):
        if type(part) is Tracer:
            tape = part.tape
            pullback = _slice_pullback(start, value.size, value.shape)
            edges.append((part.position, GENERAL, pullback))
        start += value.size
    return Tracer(np.concatenate(values, axis=None), tape, edges)


def call_on_cells(func: Handler, *args: Traced, **kwargs: Traced) -> Traced:
    """Run NumPy's own code for a function, which may split tracers into their cells."""
    # An array's own hook runs the function without dispatching to the tracer again.
    result = np.empty(0).__array_function__(func, (), args, kwargs)
    is_split = isinstance(result, np.ndarray) and result.dtype == object
    return as_operand(result) if is_split else result


def _slice_pullback(start: int, size: int, shape: Shape) -> Pullback:
    return lambda g: g[start : start + size].reshape(shape)
