"""What all kinds of rule have in common, and the rows that they are given."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, Self

import numpy as np

from skordinal._data._types import Array, Csr, Floats, Indices, Matrix, Plain
from skordinal._streaming._streamed import RowSource, Streamed, load_rows


class Reader(Protocol):
    """Turns a model's outputs into what rules read. A calibration is one."""

    def transform(self, outputs: Matrix) -> Matrix:
        """Return a probability for each class or label."""

    def position(self, outputs: Matrix) -> Floats:
        """Return the one number for each row that rises with the classes."""


class _AsGiven:
    """Reads outputs that are probabilities, or a column of positions, already."""

    def transform(self, outputs: Matrix) -> Matrix:
        return outputs

    def position(self, outputs: Matrix) -> Floats:
        return outputs[:, 0]


_AS_GIVEN = _AsGiven()


@dataclass(frozen=True)
class Query:
    """Checked rows that are to be decided.

    ``membership`` is each row's sensitive group, or None if there is only one.
    ``draws`` is each row's number in [0, 1), or None if there is a single rule.
    ``amounts`` are given for a cost per unit.
    Rules read rows that are in memory, and `map` hands them streamed ones in blocks.
    """

    outputs: RowSource
    reader: Reader = _AS_GIVEN
    membership: Indices | None = None
    draws: Floats | None = None
    n_jobs: int | None = None
    amounts: Floats | None = None

    def __len__(self) -> int:
        return int(self.outputs.shape[0])

    def probabilities(self) -> Matrix:
        return self.reader.transform(self.outputs)

    def positions(self) -> Floats:
        return self.reader.position(self.outputs).astype(np.float64)

    def in_memory(self) -> Self:
        return replace(self, outputs=load_rows(self.outputs))

    def map(self, func: Callable[["Query"], Matrix], lazily: bool = True) -> Matrix:
        """Apply a function that treats each row on its own, lazily on a Dask array."""
        rows = self.outputs
        if not isinstance(rows, Streamed):
            return func(self)
        stack = rows.stack_blocks_lazily if lazily else rows.stack_blocks
        on_block = partial(_on_block, func, self.reader)
        return stack(on_block, self.membership, self.draws, self.amounts)

    def collect(self, func: Callable[["Query"], Matrix]) -> Matrix:
        """Do as `map`, but always return the result in memory."""
        return self.map(func, lazily=False)


def _on_block(
    func: Callable[[Query], Matrix],
    reader: Reader,
    outputs: Matrix,
    membership: Indices | None,
    draws: Floats | None,
    amounts: Floats | None,
) -> Matrix:
    return func(Query(outputs, reader, membership, draws, amounts=amounts))


class Rules(ABC):
    """Deterministic rules, of which a row draws one with the probabilities ``shares``.

    Each sensitive group has its own rules, and all groups have the same shares. The
    arrays are checked when they are made or loaded, and never change afterwards.
    """

    shares: Floats
    # The decision between each pair of cuts, or None for a kind of rule without any.
    bands: Indices | None = None

    @property
    def is_randomized(self) -> bool:
        return len(self.shares) > 1

    @property
    def thresholds(self) -> Floats | None:
        """The cuts, by rule, group and cut, or None for a kind of rule without any."""
        return None

    @abstractmethod
    def decide(self, query: Query) -> Csr:
        """Return the decisions as a boolean indicator."""

    def choose(self, query: Query) -> Indices:
        """Return the position of each row's decision, where it gets exactly one."""
        return self.decide(query).indices

    def mark(self, query: Query, dtype: np.dtype[np.generic]) -> Array:
        """Return the decisions as a dense indicator."""
        return self.decide(query).astype(dtype).toarray()

    @abstractmethod
    def policy(self, query: Query) -> Csr:
        """Return the probability, over the draws, of each decision."""

    @abstractmethod
    def rank(self, query: Query, n_labels: int) -> Indices:
        """Return each row's best columns, beginning with those that it is given."""

    @abstractmethod
    def to_data(self) -> Plain: ...

    def _mean_over_rules(self, decide: Callable[[int], Csr]) -> Csr:
        """Weigh each rule's decisions by its share."""
        total: Csr = sum(share * decide(i) for i, share in enumerate(self.shares))
        # A decision that every rule takes must be exactly 1, whatever the rounding.
        total.data /= sum(self.shares)
        return total


def decision_variances(policy: Csr) -> Floats:
    """Return each row's variance, over the draws, in its least certain decision."""
    return (policy - policy.power(2)).max(axis=1).toarray().ravel()
