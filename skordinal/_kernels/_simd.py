"""Short vectors for numba kernels.

LLVM does not vectorise a search for the largest entries on its own. These operations
spell it out on LLVM's portable vector type, which it maps to what the processor has.
None checks bounds, and none fuses a multiplication with an addition, so that a gain is
rounded as NumPy and torch round it.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

# Sixteen float32 values fill one cache line. The shuffles below assume this number.
LANES = 16

_INT32 = ir.IntType(32)

# What numba and llvmlite hand around while compiling. Neither declares its types.
Llvm: TypeAlias = Any


class Vector(types.Type):
    """numba's type for ``LANES`` floats in registers."""

    def __init__(self, dtype: Llvm) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Llvm, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _operation(typer: Callable[..., Llvm]) -> Callable[[Llvm], Callable[..., Llvm]]:
    """Let kernels call a function that emits code. ``typer`` gives its signature."""

    def register(emit: Llvm) -> Llvm:
        type_callable(emit)(lambda context: typer)
        return lower_builtin(emit, types.VarArg(types.Any))(emit)

    return register


def _address(
    context: Llvm, builder: Llvm, array_type: Llvm, array: Llvm, at: Llvm
) -> Llvm:
    """Return a pointer to the vector that starts at ``array[at]``."""
    data = context.make_array(array_type)(context, builder, array).data
    vector = context.get_value_type(Vector(array_type.dtype))
    return builder.bitcast(builder.gep(data, [at]), vector.as_pointer())


def _shuffle(builder: Llvm, vector: Llvm, lanes: list[int], other: Llvm = None) -> Llvm:
    """Pick lanes of ``vector``. Numbers from ``LANES`` up pick lanes of ``other``."""
    order = ir.Constant(ir.VectorType(_INT32, LANES), lanes)
    return builder.shuffle_vector(vector, vector if other is None else other, order)


def _splat(builder: Llvm, value: Llvm) -> Llvm:
    empty = ir.Constant(ir.VectorType(value.type, LANES), None)
    first = builder.insert_element(empty, value, _INT32(0))
    return _shuffle(builder, first, [0] * LANES)


def _transposed(builder: Llvm, rows: list[Llvm]) -> list[Llvm]:
    """Transpose a square tile, by swapping ever smaller off-diagonal squares."""
    for size in (8, 4, 2, 1):
        upper = [j + LANES - size if j & size else j for j in range(LANES)]
        lower = [j + size for j in upper]
        rows = [
            _shuffle(
                builder, rows[i & ~size], lower if i & size else upper, rows[i | size]
            )
            for i in range(LANES)
        ]
    return rows


def _larger(builder: Llvm, left: Llvm, right: Llvm) -> Llvm:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Llvm, left: Llvm, right: Llvm) -> Llvm:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


def _insert_sorted(
    builder: Llvm, gain: Llvm, label: Llvm, tops: list[Llvm], top_labels: list[Llvm]
) -> None:
    """Insert a gain and its label into the sorted lists at these addresses."""
    next_gain = gain
    next_label = label
    for top_at, label_at in zip(tops, top_labels, strict=True):
        top = builder.load(top_at)
        top_label = builder.load(label_at)
        beats = builder.fcmp_ordered(">", gain, top)
        # Gains move by maximum and minimum, so the next waits for no comparison.
        builder.store(_larger(builder, next_gain, top), top_at)
        builder.store(builder.select(beats, next_label, top_label), label_at)
        next_gain = _smaller(builder, top, gain)
        next_label = builder.select(beats, top_label, label)


@_operation(lambda array, at: Vector(array.dtype)(array, types.intp))
def load(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Read ``array[at : at + LANES]``."""
    return builder.load(_address(context, builder, signature.args[0], *args), align=1)


@_operation(lambda array, at, vector: types.void(array, types.intp, vector))
def store(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Write ``array[at : at + LANES]``."""
    builder.store(
        args[2], _address(context, builder, signature.args[0], *args[:2]), align=1
    )


@_operation(lambda array, at: types.void(array, types.intp))
def prefetch(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Start fetching ``array[at]``. An index past the end is harmless."""
    pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [pointer, _INT32, _INT32, _INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    address = builder.bitcast(
        _address(context, builder, signature.args[0], *args), pointer
    )
    # The flags mean: for reading, kept in every level of cache, as data.
    builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])


@_operation(lambda array, value: Vector(array.dtype)(array, array.dtype))
def splat(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Fill a vector of the array's dtype with one value."""
    return _splat(builder, args[1])


@_operation(lambda vector, lane, value: vector(vector, types.intp, vector.dtype))
def insert(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Replace one lane."""
    return builder.insert_element(args[0], args[2], args[1])


@_operation(lambda x, a, b: x(x, x, x))
def multiply_add(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return ``x * a + b``, rounded twice."""
    return builder.fadd(builder.fmul(args[0], args[1]), args[2])


@_operation(lambda left, right: left(left, left))
def maximum(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return the larger value in each lane, or the right one if either is NaN."""
    return _larger(builder, *args)


@_operation(lambda left, right: left(left, left))
def maximum_of_bits(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return, in each lane, the value whose bits make the larger unsigned integer."""
    integers = ir.VectorType(ir.IntType(signature.return_type.dtype.bitwidth), LANES)
    first, second = (builder.bitcast(vector, integers) for vector in args)
    larger = builder.select(builder.icmp_unsigned(">", first, second), first, second)
    return builder.bitcast(larger, args[0].type)


@_operation(lambda vector: vector.dtype(vector))
def largest(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return the largest lane."""
    best = args[0]
    for distance in (8, 4, 2, 1):
        partners = [lane ^ distance for lane in range(LANES)]
        best = _larger(builder, best, _shuffle(builder, best, partners))
    return builder.extract_element(best, _INT32(0))


@_operation(lambda vector, k: vector.dtype(vector, types.intp))
def kth_largest(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return the k-th largest lane, by a bitonic sorting network."""
    values = args[0]
    for run in (2, 4, 8, 16):
        for distance in (d for d in (8, 4, 2, 1) if d < run):
            flip = run - 1 if 2 * distance == run else distance
            other = _shuffle(builder, values, [i ^ flip for i in range(LANES)])
            high = _larger(builder, values, other)
            low = _smaller(builder, values, other)
            order = [i + LANES if i & distance else i for i in range(LANES)]
            values = _shuffle(builder, high, order, low)
    return builder.extract_element(values, builder.sub(args[1], args[1].type(1)))


@_operation(
    lambda tile, first_label, n_labels, best, labels, levels: types.void(
        tile, types.int32, types.int32, best, labels, levels
    )
)
def rank_tile(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Merge a square tile of gains, one data row after another, into running top lists.

    ``best[level, lane]`` and ``labels[level, lane]`` are the lists of the row in that
    lane, best first. The length of the tuple ``levels`` is known when compiling, so the
    lists stay in registers and no comparison is a branch. An equal gain displaces none.
    """
    tile, _, _, best, labels, levels = signature.args

    def addresses(kind: Llvm, array: Llvm, count: int) -> list[Llvm]:
        starts = (context.get_constant(types.intp, i * LANES) for i in range(count))
        return [_address(context, builder, kind, array, at) for at in starts]

    places = addresses(best, args[3], len(levels))
    places += addresses(labels, args[4], len(levels))
    state = [
        cgutils.alloca_once_value(builder, builder.load(place, align=1))
        for place in places
    ]
    tops = state[: len(levels)]
    top_labels = state[len(levels) :]
    rows = [builder.load(row, align=1) for row in addresses(tile, args[0], LANES)]
    columns = _transposed(builder, rows)
    with ExitStack() as branches:
        for j, gain in enumerate(columns):
            label = builder.add(args[1], _INT32(j))
            # Every four columns, skip the rest of the tile if it is only padding.
            if j in (4, 8, 12):
                is_real = builder.icmp_signed("<", label, args[2])
                branches.enter_context(builder.if_then(is_real))
            _insert_sorted(builder, gain, _splat(builder, label), tops, top_labels)
    for place, vector in zip(places, state, strict=True):
        builder.store(builder.load(vector), place, align=1)


@_operation(lambda left, right: types.int64(left, left))
def at_least(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return an integer whose bit i says whether ``left[i] >= right[i]``."""
    bits = builder.bitcast(builder.fcmp_ordered(">=", *args), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@_operation(lambda bits: types.int64(types.int64))
def lowest_bit(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return the position of the lowest set bit."""
    return builder.cttz(args[0], ir.IntType(1)(0))


@_operation(lambda bits: types.int64(types.int64))
def count_bits(context: Llvm, builder: Llvm, signature: Llvm, args: Llvm) -> Llvm:
    """Return the number of set bits."""
    return builder.ctpop(args[0])
