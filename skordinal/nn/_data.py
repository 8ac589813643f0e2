"""From checked inputs to batches: which rows each holds, standardised and cast."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from skorch.dataset import Dataset
from torch import Tensor

from skordinal._data._containers import n_rows_of, row_slices
from skordinal._data._sample import as_observations
from skordinal._data._types import Array, Floats, Indices
from skordinal._stored import Stored
from skordinal.nn._inputs import Inputs, load_rows

Tensors: TypeAlias = Tensor | dict[str, Tensor]

# Outside a training step, larger blocks of rows need fewer calls and more memory. The
# limit on rows is for the hidden layers, which may be far wider than the input.
_MAX_BLOCK_ENTRIES = 2**22
_MAX_BLOCK_ROWS = 2048


class Rows(Stored, Dataset):
    """A skorch dataset of inputs and class indices, which gives a whole batch at once.

    An array is standardised by ``mean`` and ``scale``, unless it holds ``ids``.
    """

    def __init__(
        self,
        X: Inputs,
        y: Indices | None = None,
        *,
        mean: Floats,
        scale: Floats,
        ids: bool = False,
    ) -> None:
        super().__init__(X, y, length=n_rows_of(X))
        self.mean = mean
        self.scale = scale
        self.ids = ids

    def __getitem__(self, rows: int | Indices) -> tuple[Tensors, Tensor]:
        loaded = load_rows(self.X, np.atleast_1d(rows))
        y = np.zeros(np.shape(rows)) if self.y is None else self.y[rows]
        target = torch.as_tensor(y, dtype=torch.int64, device="cpu")
        # One row that is asked for by its number comes without the axis of rows.
        index = 0 if np.ndim(rows) == 0 else slice(None)
        if isinstance(loaded, dict):
            tensors = {key: _as_tensor(values)[index] for key, values in loaded.items()}
            return tensors, target
        if self.ids:
            return _as_tensor(_as_ids(loaded))[index], target
        # Centred in float64, because float32 cannot tell timestamps apart.
        standardized = loaded - self.mean
        standardized /= self.scale
        return _as_tensor(standardized)[index], target


@dataclass(eq=False)
class Batches:
    """Batches of nearly equal size, since a short last one has a noisy kappa.

    With ``rng`` they are shuffled, and hold each row as often as ``visits`` says.
    """

    dataset: Rows
    batch_size: int
    rng: np.random.Generator | None = None
    visits: Floats | None = None

    def __len__(self) -> int:
        n_rows = len(self.dataset) if self.visits is None else round(self.visits.sum())
        return math.ceil(n_rows / self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensors, Tensor]]:
        order: Indices = np.arange(len(self.dataset))
        if self.rng is not None:
            if self.visits is not None:
                order = draw_rows(self.visits, self.rng)
            order = order[self.rng.permutation(len(order))]
        return (self.dataset[rows] for rows in np.array_split(order, len(self)))


def rows_per_block(n_entries: int) -> int:
    """Return how many rows of this size to handle at once outside a training step."""
    return min(max(_MAX_BLOCK_ENTRIES // n_entries, 1), _MAX_BLOCK_ROWS)


def mean_and_scale(X: Inputs, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the mean and standard deviation of each column of a table.

    An array with more axes has one mean and one deviation for all its entries.
    """
    scaler = StandardScaler()
    all_rows = np.arange(n_rows_of(X))
    block_size = rows_per_block(np.asarray(load_rows(X, all_rows[:1])).size)
    for part in row_slices(len(all_rows), block_size):
        block = np.ascontiguousarray(load_rows(X, all_rows[part]), dtype=np.float64)
        table = block if block.ndim == 2 else block.reshape(-1, 1)
        n_repeats = len(table) // len(block)
        own = None if weights is None else weights[part].repeat(n_repeats)
        scaler.partial_fit(table, sample_weight=own)
    return scaler.mean_, scaler.scale_


def order_by_content(rows: Rows) -> Indices:
    """Return an order of the rows that does not depend on the one they came in."""
    inputs, target = rows[np.arange(len(rows))]
    by_key = inputs if isinstance(inputs, dict) else {"X": inputs}
    arrays = [target.numpy(), *(by_key[key].numpy() for key in sorted(by_key))]
    keys = [[array[row].tobytes() for array in arrays] for row in range(len(rows))]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def as_visits(weights: Floats) -> Floats:
    """Return how often an epoch visits each row, given positive weights.

    Weights that are not repeats keep the epoch at its length, whatever their scale.
    """
    observations = as_observations(weights)
    return observations / min(observations.mean(), 1)


def draw_rows(visits: Floats, rng: np.random.Generator) -> Indices:
    """Repeat each row by its visits, rounded up or down at random and without bias.

    This is systematic sampling: the rows' visits are laid end to end, and evenly spaced
    points pick from them. So every epoch has the same number of rows.
    """
    if not (visits % 1).any():
        return np.repeat(np.arange(len(visits)), visits.astype(np.intp))
    ends = visits.cumsum()
    count = round(visits.sum())
    points = (np.arange(count) + rng.random()) * (ends[-1] / count)
    return np.searchsorted(ends[:-1], points, side="right")


def _as_tensor(values: Array) -> Tensor:
    """Cast floats to float32, and integers to the int64 that an embedding takes."""
    dtype = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int64)
    # A value that overflows is reported later, as a loss or an output that is NaN.
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.ascontiguousarray(values, dtype=dtype))


def _as_ids(values: Array) -> Array:
    if values.dtype.kind == "f" and (values % 1).any():
        raise ValueError(
            f"X must hold integers, as in fit, got {values[values % 1 != 0][0]}."
        )
    return values.astype(np.int64)
