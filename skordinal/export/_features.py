"""Features in a graph, beside the sample that says what they should hold."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from skordinal._data import (
    Array,
    Data,
    Label,
    as_array,
    column_at,
    column_labels,
    dense,
    is_sparse,
)
from skordinal.export._graph import Graph, Tensor


@dataclass(frozen=True)
class Block:
    """Some columns: their name, their tensor, and their values in the sample."""

    name: str
    tensor: Tensor
    values: Array


@dataclass(frozen=True)
class Features:
    """The X that reaches a step: its sample rows, and its columns in the graph.

    An array is a single block. A DataFrame has a block for each column.
    """

    sample: Data
    blocks: list[Block]

    @classmethod
    def as_inputs(cls, graph: Graph, sample: Data) -> Self:
        """Add an input to the graph for each of the sample's blocks."""
        blocks = [
            Block(name, graph.input(name, values.dtype, *values.shape[1:]), values)
            for name, values in _named_blocks(sample)
        ]
        return cls(sample, blocks)

    @classmethod
    def of_matrix(cls, matrix: Tensor, sample: Data) -> Self:
        """Divide a transformer's result into the blocks that its sample has."""
        parts = _named_blocks(sample)
        if len(parts) == 1:
            tensors = [matrix]
        else:
            tensors = [matrix.columns([j]) for j in range(len(parts))]
        blocks = [
            Block(name, tensor.astype(values.dtype), values)
            for (name, values), tensor in zip(parts, tensors, strict=True)
        ]
        return cls(sample, blocks)

    @property
    def graph(self) -> Graph:
        return self.blocks[0].tensor.graph

    def whole(self) -> Block:
        """Join the columns, which must be all numbers or all text."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        texts = [block.name for block in self.blocks if block.values.dtype == object]
        if 0 < len(texts) < len(self.blocks):
            raise ValueError(
                f"to_onnx cannot join the columns of text {texts[:20]} with numbers. "
                "Encode them in a ColumnTransformer."
            )
        tensors = [block.tensor for block in self.blocks]
        values = np.hstack([block.values for block in self.blocks])
        return Block("X", self.graph.joined(tensors), values)

    def column(self, feature: Label) -> Tensor:
        """Find a column by its name or its position."""
        if not isinstance(feature, Integral):
            return self.blocks[column_labels(self.sample).index(feature)].tensor
        if len(self.blocks) > 1:
            return self.blocks[int(feature)].tensor
        return self.blocks[0].tensor.columns([int(feature)])


def values_of(data: Data) -> Array:
    """Return dense values in a dtype that the converters take."""
    values = dense(data) if is_sparse(data) else as_array(data)
    if values.dtype == object and not any(isinstance(v, str) for v in values.flat):
        try:
            # NumPy infers a dtype from Python's numbers. None becomes NaN.
            values = np.array(values.tolist())
            if values.dtype == object:
                values = values.astype(float)
        except (TypeError, ValueError):
            return _as_text(values)
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        return values.astype(np.float32 if values.itemsize <= 4 else np.float64)
    if values.dtype.kind == "b":
        return values
    return _as_text(values)


def _as_text(values: Array) -> Array:
    return values.astype(str).astype(object)


def _named_blocks(sample: Data) -> list[tuple[str, Array]]:
    """Return the name and the values of each block of a sample."""
    names = column_labels(sample)
    if not names:
        return [("X", values_of(sample))]
    return [
        (str(name), values_of(column_at(sample, j)).reshape(-1, 1))
        for j, name in enumerate(names)
    ]
