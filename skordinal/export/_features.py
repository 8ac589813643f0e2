"""Features in a graph, beside the sample that says what they should hold."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np

from skordinal._data._containers import (
    as_array,
    column_at,
    column_labels,
    column_names,
    dense,
    is_sparse,
)
from skordinal._data._types import Array, Data, Foreign, Indices, Label
from skordinal.export._graph import Feeds, Graph, Tensor
from skordinal.export._rounding import Reference

# Some neighbouring columns in the graph, and their number.
Part: TypeAlias = tuple[Tensor, int]


@dataclass(frozen=True)
class Block:
    """Some columns: their name, their tensor, and their values in the sample."""

    name: str
    tensor: Tensor
    values: Array


@dataclass(frozen=True)
class Stage:
    """A step in the graph: the blocks that it reads, its result, and Python's.

    ``has_coarse_splits`` is as in `Disagreement`.
    """

    name: str
    blocks: list[Block]
    result: Tensor
    reference: Reference
    has_coarse_splits: bool


@dataclass(frozen=True)
class Features:
    """The X that reaches a step: its sample rows, and its columns in the graph.

    An array is a single block. A DataFrame has a block for each column. All the
    features of one graph share ``stages``, which lists its steps as they are added.
    """

    sample: Data
    blocks: list[Block]
    stages: list[Stage]

    @classmethod
    def as_inputs(cls, graph: Graph, sample: Data) -> Self:
        """Add an input to the graph for each of the sample's blocks."""
        blocks = [
            Block(name, graph.input(name, values.dtype, *values.shape[1:]), values)
            for name, values in named_blocks(sample)
        ]
        return cls(sample, blocks, [])

    @property
    def graph(self) -> Graph:
        return self.blocks[0].tensor.graph

    @property
    def can_join(self) -> bool:
        """Whether the columns are all numbers or all text."""
        return len({block.values.dtype == object for block in self.blocks}) == 1

    def feeds(self) -> Feeds:
        """Return the sample by block, which is how a graph of these inputs takes it."""
        return {block.name: block.values for block in self.blocks}

    def parts(self) -> list[Part]:
        return [(block.tensor, np.size(block.values[0])) for block in self.blocks]

    def for_each_row(self, row: Array) -> Tensor:
        """Return a matrix that has ``row`` for every row of these features."""
        return self.blocks[0].tensor.for_each_row(row)

    def followed_by(self, parts: list[Part], sample: Data) -> Self:
        """Return the features that are these parts side by side, as in ``sample``."""
        named = named_blocks(sample)
        if len(named) == 1:
            dtype = named[0][1].dtype
            tensors = [self.graph.joined([_cast(part, dtype) for part, _ in parts])]
        else:
            tensors = [
                part if width == 1 else part.columns([j])
                for part, width in parts
                for j in range(width)
            ]
        blocks = [
            Block(name, _cast(tensor, values.dtype), values)
            for (name, values), tensor in zip(named, tensors, strict=True)
        ]
        return replace(self, sample=sample, blocks=blocks)

    def select(self, positions: Indices) -> Self:
        """Return some columns. A position with no dimension gives a series."""
        sample: Foreign = self.sample
        if not column_labels(sample):
            matrix = sample.tocsr() if is_sparse(sample) else as_array(sample)
            tensor = self.blocks[0].tensor.columns(positions)
            return self.followed_by([(tensor, positions.size)], matrix[:, positions])
        if positions.ndim == 0:
            series = column_at(sample, int(positions))
            return replace(self, sample=series, blocks=[self.blocks[positions]])
        frame = nw.from_native(sample, eager_only=True)[:, positions.tolist()]
        blocks = [self.blocks[j] for j in positions]
        return replace(self, sample=frame.to_native(), blocks=blocks)

    def whole(self) -> Block:
        """Join the columns, which must be all numbers or all text."""
        if len(self.blocks) == 1:
            return self.blocks[0]
        if not self.can_join:
            texts = [b.name for b in self.blocks if b.values.dtype == object]
            raise ValueError(
                f"to_onnx cannot join the columns of text {texts[:20]} with numbers. "
                "Encode them in a ColumnTransformer."
            )
        tensors = [block.tensor for block in self.blocks]
        values = np.hstack([block.values for block in self.blocks])
        return Block("X", self.graph.joined(tensors), values)

    def column(self, feature: Label, fitted_names: Sequence[Label]) -> Tensor:
        """Find a column by its name, or by the position that it had in ``fit``."""
        if isinstance(feature, Integral) and fitted_names and column_names(self.sample):
            feature = fitted_names[int(feature)]
        if not isinstance(feature, Integral):
            return self.blocks[column_labels(self.sample).index(feature)].tensor
        if len(self.blocks) > 1:
            return self.blocks[int(feature)].tensor
        return self.blocks[0].tensor.columns([int(feature)])

    def record(
        self,
        name: str,
        result: Tensor,
        reference: Reference,
        has_coarse_splits: bool = False,
    ) -> Tensor:
        """Note a step that reads these features, and return its result."""
        self.stages.append(
            Stage(name, self.blocks, result, reference, has_coarse_splits)
        )
        return result


def _cast(tensor: Tensor, dtype: np.dtype[np.generic]) -> Tensor:
    if dtype.kind == "O" and tensor.dtype != object:
        # A runtime would write the numbers with other digits than Python does.
        raise ValueError(
            "to_onnx cannot express a step that gives text and numbers in one array. "
            "Encode the text in that step, or call its set_output(transform='pandas')."
        )
    return tensor.astype(dtype)


def values_of(data: Data) -> Array:
    """Return dense values in a dtype that the converters take."""
    values = dense(data) if is_sparse(data) else as_array(data)
    if values.dtype == object and not any(isinstance(v, str) for v in values.flat):
        with suppress(TypeError, ValueError):
            # NumPy infers a dtype from Python's numbers. None becomes NaN.
            values = np.array(values.tolist())
            if values.dtype == object:
                values = values.astype(float)
    if values.dtype.kind in "iu":
        return values.astype(np.int64)
    if values.dtype.kind == "f":
        return values.astype(np.float32 if values.itemsize <= 4 else np.float64)
    if values.dtype.kind == "b":
        return values
    return values.astype(str).astype(object)


def named_blocks(sample: Data) -> list[tuple[str, Array]]:
    """Return the name and the values of each block of a sample."""
    names = column_labels(sample)
    if not names:
        return [("X", values_of(sample))]
    return [
        (str(name), values_of(column_at(sample, j)).reshape(-1, 1))
        for j, name in enumerate(names)
    ]


def too_large_for_float32(sample: Data) -> list[Label]:
    """Return the columns where float32 cannot hold a cut between two whole numbers."""
    names = column_labels(sample)
    is_large = np.hstack(
        [
            np.zeros(np.size(values[0]), bool)
            if values.dtype == object
            else (np.abs(values) > 2**23).any(axis=0)
            for _, values in named_blocks(sample)
        ]
    )
    return [names[j] if names else j for j in np.flatnonzero(is_large).tolist()]
