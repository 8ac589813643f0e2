"""An ONNX graph that is written as arithmetic on tensors."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from skordinal._data._messages import import_extra
from skordinal._data._types import Array

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto

# Opset 19 is the first that compares strings. IR version 9 was released with it.
OPSETS = {"": 19, "ai.onnx.ml": 3}
_IR_VERSION = 9
# Protocol buffers stop at 2 GiB. The 16 MiB that are left over hold the nodes.
_MAX_BYTES = 2**31 - 2**24

Operand: TypeAlias = "Tensor | ArrayLike"
Attribute: TypeAlias = int | Sequence[int]
# The values of a model's inputs, by name.
Feeds: TypeAlias = dict[str, Array]


def run(model: "ModelProto", feeds: Feeds) -> list[Array]:
    """Run a model in onnxruntime, on those of the feeds that it takes."""
    runtime = import_extra("onnxruntime", "to_onnx")
    options = runtime.SessionOptions()
    options.log_severity_level = 4  # Fatal errors only: the others are raised.
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    needed = {each.name: feeds[each.name] for each in model.graph.input}
    return [np.asarray(output) for output in session.run(None, needed)]


def _operator(
    op: str, dtype: DTypeLike | None = None, swapped: bool = False
) -> Callable[["Tensor", Operand], "Tensor"]:
    """Return a method of `Tensor` that applies one of ONNX's binary operators."""

    def apply(tensor: "Tensor", other: Operand) -> "Tensor":
        operands = [other, tensor] if swapped else [tensor, other]
        return tensor.graph.apply(op, *tensor.graph.promote(operands), dtype=dtype)

    return apply


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. A constant that meets it takes its dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype[np.generic]

    # NumPy then leaves ``array * tensor`` to this class.
    __array_ufunc__ = None
    __add__ = _operator("Add")
    __radd__ = _operator("Add", swapped=True)
    __sub__ = _operator("Sub")
    __rsub__ = _operator("Sub", swapped=True)
    __mul__ = _operator("Mul")
    __rmul__ = _operator("Mul", swapped=True)
    __truediv__ = _operator("Div")
    __rtruediv__ = _operator("Div", swapped=True)
    __matmul__ = _operator("MatMul")
    __gt__ = _operator("Greater", bool)
    __ge__ = _operator("GreaterOrEqual", bool)
    __lt__ = _operator("Less", bool)
    __le__ = _operator("LessOrEqual", bool)
    __and__ = _operator("And")
    __or__ = _operator("Or")
    equals = _operator("Equal", bool)
    at_least = _operator("Max")
    at_most = _operator("Min")

    def apply(self, op: str, *others: Operand, **attributes: Attribute) -> "Tensor":
        """Apply any of ONNX's operators whose result has this tensor's dtype."""
        return self.graph.apply(op, self, *others, dtype=None, **attributes)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        if np.dtype(dtype) == self.dtype:
            return self
        return self.graph.apply("Cast", self, dtype=dtype, to=self.graph.type_of(dtype))

    def clip(self, lowest: float, highest: float) -> "Tensor":
        return self.at_least(lowest).at_most(highest)

    def exp(self) -> "Tensor":
        return self._in_float64("Exp")

    def log(self) -> "Tensor":
        return self._in_float64("Log")

    def where(self, chosen: Operand, other: Operand) -> "Tensor":
        """Take ``chosen`` where this is true. One of the two must be a tensor."""
        pair = self.graph.promote([chosen, other])
        return self.graph.apply("Where", self, *pair, dtype=pair[0].dtype)

    def columns(self, at: ArrayLike) -> "Tensor":
        """Return ``self[:, at]``."""
        return self.apply("Gather", np.asarray(at, dtype=np.int64), axis=1)

    def as_column(self) -> "Tensor":
        return self.apply("Reshape", [-1, 1])

    def row_sums(self, keepdims: bool = True) -> "Tensor":
        return self.apply("ReduceSum", [1], keepdims=int(keepdims))

    def argmax(self) -> "Tensor":
        """Return the position of each row's largest value; the first one on a tie."""
        return self.graph.apply("ArgMax", self, dtype=np.int64, axis=1, keepdims=0)

    def top_k(self, k: int) -> "Tensor":
        """Return the positions of each row's k largest; the first ones on a tie."""
        # onnxruntime 1.20 crashes on a TopK of no rows, so one row is added.
        padded = self.apply("Pad", [0, 0, 1, 0])
        positions = self.graph.apply("TopK", padded, [k], dtype=np.int64, axis=1)
        return positions.apply("Slice", [0], [-1], [0])

    def sorted(self, width: int) -> "Tensor":
        """Return each row's ``width`` values in rising order."""
        return self.apply("GatherElements", self.apply("Neg").top_k(width), axis=1)

    def is_nan(self) -> "Tensor":
        return self.graph.apply("IsNaN", self, dtype=bool)

    def for_each_row(self, row: Array) -> "Tensor":
        """Return a matrix that has ``row`` in place of each of this tensor's rows."""
        n_rows = self.graph.apply("Shape", self, dtype=np.int64, end=1)
        shape = self.graph.joined([n_rows, [len(row)]], axis=0)
        return self.graph.constant(row[None]).apply("Expand", shape)

    def look_up(self, table: Array) -> "Tensor":
        """Return ``table[self]``."""
        return self.graph.constant(table).apply("Gather", self)

    def _in_float64(self, op: str) -> "Tensor":
        # Each runtime has its own approximation for float32.
        return self.astype(np.float64).apply(op).astype(self.dtype)


class Graph:
    """An ONNX graph under construction. Text has the dtype object."""

    def __init__(self) -> None:
        self._onnx = import_extra("onnx", "to_onnx")
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._checks: list[Tensor] = []
        self._opsets = dict(OPSETS)
        self._n_names = 0
        self._n_bytes = 0
        self._n_rows: Tensor | None = None

    def type_of(self, dtype: DTypeLike) -> int:
        """Return ONNX's code for a NumPy dtype."""
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def input(self, name: str, dtype: DTypeLike, *row_shape: int) -> Tensor:
        """Add an input of shape ``(n_rows, *row_shape)``."""
        if not name or name in ("decision", *(known.name for known in self._inputs)):
            raise ValueError(
                f"to_onnx cannot name an input {name!r}, as the graph needs that name "
                "or it is empty. Rename that column of X."
            )
        self._inputs.append(self._value_info(name, dtype, row_shape))
        tensor = Tensor(self, name, np.dtype(dtype))
        n_rows = self.apply("Shape", tensor, dtype=np.int64, end=1)
        if self._n_rows is None:
            self._n_rows = n_rows
        else:
            # A single row would otherwise be broadcast.
            self.require(n_rows.equals(self._n_rows), f"{name} must have every row")
        return tensor

    def constant(self, values: ArrayLike, dtype: DTypeLike | None = None) -> Tensor:
        array = np.asarray(values, dtype=dtype)
        name = self._new_name()
        self._add_size(array.nbytes)
        self._constants.append(self._onnx.numpy_helper.from_array(array, name))
        return Tensor(self, name, array.dtype)

    def promote(self, operands: Sequence[Operand]) -> list[Tensor]:
        """Bring tensors and constants to the tensors' common dtype."""
        dtype = np.result_type(*(o.dtype for o in operands if isinstance(o, Tensor)))
        return [
            o.astype(dtype) if isinstance(o, Tensor) else self.constant(o, dtype)
            for o in operands
        ]

    def joined(self, parts: Sequence[Operand], axis: int = 1) -> Tensor:
        """Concatenate tensors and constants, side by side by default."""
        return self.apply("Concat", *self.promote(parts), dtype=None, axis=axis)

    def apply(
        self,
        op: str,
        *operands: Operand,
        dtype: DTypeLike | None,
        **attributes: Attribute,
    ) -> Tensor:
        """Add a node. Without ``dtype``, the result has the first operand's."""
        inputs = [self._as_tensor(operand) for operand in operands]
        # TopK gives the values, and then the indices, which are wanted.
        outputs = [self._new_name() for _ in range(2 if op == "TopK" else 1)]
        names = [tensor.name for tensor in inputs]
        self._nodes.append(
            self._onnx.helper.make_node(op, names, outputs, outputs[0], **attributes)
        )
        return Tensor(self, outputs[-1], np.dtype(dtype or inputs[0].dtype))

    def require(self, holds: Tensor, message: str) -> None:
        """Make a run fail, in a node that is named ``message``, unless all are true.

        ONNX has no assertion, but no runtime can reshape one number into several.
        """
        failures = holds.apply("Not").astype(np.int64).apply("Reshape", [-1])
        size = self.joined([failures, [1]], axis=0).apply("ReduceSum")
        self._checks.append(self.constant([0], np.int64).apply("Reshape", size))
        self._nodes[-1].name = f"{message} ({self._nodes[-1].name})"

    def inline(self, model: "ModelProto", inputs: Sequence[Tensor]) -> Tensor:
        """Add another model's nodes, and return its last output."""
        self._add_size(model.ByteSize())
        graph = self._onnx.compose.add_prefix_graph(model.graph, self._new_name() + "/")
        for declared, tensor in zip(graph.input, inputs, strict=True):
            self._rename(tensor, declared.name)
        self._nodes.extend(graph.node)
        self._constants.extend(graph.initializer)
        self._opsets = {o.domain: o.version for o in model.opset_import} | self._opsets

        output = graph.output[-1]
        # A converter gives a list of tensors where the model returns a list of arrays.
        is_list = output.type.HasField("sequence_type")
        item_type = output.type.sequence_type.elem_type if is_list else output.type
        type_code = item_type.tensor_type.elem_type
        dtype = np.dtype(self._onnx.helper.tensor_dtype_to_np_dtype(type_code))
        result = Tensor(self, output.name, dtype)
        if is_list:
            return result.apply("ConcatFromSequence", axis=0, new_axis=1)
        return result

    def finish(self, result: Tensor, *row_shape: int) -> "ModelProto":
        """Return the model, whose one output is named ``decision``."""
        # The result depends on every check, so that no optimiser drops one.
        shape = sum(self._checks, self.apply("Shape", result, dtype=np.int64))
        self._rename(result.apply("Reshape", shape, allowzero=1), "decision")
        return self._model([self._value_info("decision", result.dtype, row_shape)])

    def evaluate(self, tensors: Sequence[Tensor], feeds: Feeds) -> list[Array]:
        """Return the values that these tensors take for some inputs."""
        declare = self._onnx.helper.make_tensor_value_info
        copies = [tensor.apply("Identity") for tensor in tensors]
        outputs = [declare(t.name, self.type_of(t.dtype), None) for t in copies]
        return run(self._model(outputs), feeds)

    def _model(self, outputs: list["ValueInfoProto"]) -> "ModelProto":
        helper = self._onnx.helper
        nodes, constants = self._needed_for({output.name for output in outputs})
        domains = {node.domain for node in nodes}
        model: ModelProto = helper.make_model(
            helper.make_graph(nodes, "skordinal", self._inputs, outputs, constants),
            opset_imports=[
                helper.make_opsetid(domain, version)
                for domain, version in self._opsets.items()
                if domain in domains
            ],
            ir_version=_IR_VERSION,
            producer_name="skordinal",
        )
        return model

    def _needed_for(
        self, names: set[str]
    ) -> tuple[list["NodeProto"], list["TensorProto"]]:
        """Return the nodes and the constants on which some values depend.

        The rest are left out of the model, as runtimes warn of unused constants.
        """
        needed_names = set(names)
        nodes = []
        for node in reversed(self._nodes):
            if not needed_names.isdisjoint(node.output):
                nodes.append(node)
                needed_names.update(node.input)
        constants = [each for each in self._constants if each.name in needed_names]
        return nodes[::-1], constants

    def _as_tensor(self, operand: Operand) -> Tensor:
        if isinstance(operand, Tensor):
            return operand
        # Shapes and axes must be int64, but NumPy 1 on Windows makes integers int32.
        is_integer = np.asarray(operand).dtype.kind == "i"
        return self.constant(operand, np.int64 if is_integer else None)

    def _value_info(
        self, name: str, dtype: DTypeLike, row_shape: Sequence[int]
    ) -> "ValueInfoProto":
        declared: ValueInfoProto = self._onnx.helper.make_tensor_value_info(
            name, self.type_of(dtype), ["rows", *row_shape]
        )
        return declared

    def _rename(self, tensor: Tensor, name: str) -> None:
        node = self._onnx.helper.make_node(
            "Identity", [tensor.name], [name], self._new_name()
        )
        self._nodes.append(node)

    def _new_name(self) -> str:
        self._n_names += 1
        return f"skordinal/{self._n_names}"

    def _add_size(self, n_bytes: int) -> None:
        self._n_bytes += n_bytes
        if self._n_bytes > _MAX_BYTES:
            raise ValueError("to_onnx cannot express a model of more than 2 GiB.")
