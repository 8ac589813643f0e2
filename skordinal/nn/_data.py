"""Rows of X for skorch: loaded, standardised and cast, a batch at a time."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np
import torch
from sklearn.preprocessing import StandardScaler
from skorch.dataset import Dataset
from torch import Tensor

from skordinal._data import Array, Floats, Indices, n_rows_of
from skordinal.nn._inputs import Inputs, load
from skordinal.nn._sampling import draw_rows

Tensors: TypeAlias = Tensor | dict[str, Tensor]

_BLOCK_ENTRIES = 2**22


class Rows(Dataset):
    """Inputs and their class indices, indexed by arrays of rows."""

    ids = False  # For instances that release 0.1.0 pickled.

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
        block = load(self.X, np.atleast_1d(rows))
        y = np.zeros(np.shape(rows)) if self.y is None else self.y[rows]
        target = torch.as_tensor(y, dtype=torch.int64, device="cpu")
        part = slice(None) if np.ndim(rows) else 0
        if isinstance(block, dict):
            return {key: _tensor(values)[part] for key, values in block.items()}, target
        if self.ids:
            return _tensor(_as_ids(block))[part], target
        # Centred in float64, because float32 cannot tell timestamps apart.
        centred = block - self.mean
        centred /= self.scale
        return _tensor(centred)[part], target


class Batches:
    """Batches of nearly equal size, since a short last one has a noisy kappa.

    With ``rng`` they are shuffled, and hold each row as often as ``visits`` says.
    """

    def __init__(
        self,
        dataset: Rows,
        batch_size: int,
        rng: np.random.Generator | None = None,
        visits: Floats | None = None,
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.rng = rng
        self.visits = visits

    def __len__(self) -> int:
        n_rows = len(self.dataset) if self.visits is None else round(self.visits.sum())
        return -(-n_rows // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensors, Tensor]]:
        order: Indices = np.arange(len(self.dataset))
        if self.rng is not None:
            if self.visits is not None:
                order = draw_rows(self.visits, self.rng)
            order = order[self.rng.permutation(len(order))]
        return (self.dataset[rows] for rows in np.array_split(order, len(self)))


def block_rows(n_entries: int) -> int:
    """Return how many rows of this size to handle at once outside a training step."""
    return min(max(_BLOCK_ENTRIES // n_entries, 1), 2048)


def mean_and_scale(X: Inputs, weights: Floats | None) -> tuple[Floats, Floats]:
    """Return the mean and deviation of each column of a table, else of all entries."""
    scaler = StandardScaler()
    rows = np.arange(n_rows_of(X))
    step = block_rows(np.asarray(load(X, rows[:1])).size)
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        block = np.ascontiguousarray(load(X, part), dtype=np.float64)
        shares = None if weights is None else weights[part]
        if block.ndim > 2:
            shares = None if shares is None else shares.repeat(block[0].size)
            block = block.reshape(-1, 1)
        scaler.partial_fit(block, sample_weight=shares)
    return scaler.mean_, scaler.scale_


def order_by_content(rows: Rows) -> Indices:
    """Return an order of the rows that does not depend on the one they came in."""
    inputs, target = rows[np.arange(len(rows))]
    parts = (
        [inputs[k] for k in sorted(inputs)] if isinstance(inputs, dict) else [inputs]
    )
    arrays = [part.numpy() for part in (target, *parts)]
    keys = [[array[row].tobytes() for array in arrays] for row in range(len(rows))]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))


def _tensor(values: Array) -> Tensor:
    """Cast numbers to float32, and integers to the int64 that an embedding takes."""
    dtype = {"f": np.float32, "b": np.bool_}.get(values.dtype.kind, np.int64)
    with np.errstate(over="ignore"):
        return torch.from_numpy(np.ascontiguousarray(values, dtype=dtype))


def _as_ids(values: Array) -> Array:
    if values.dtype.kind == "f" and (values % 1).any():
        raise ValueError(
            f"X must hold integers, as in fit, got {values[values % 1 != 0][0]}."
        )
    return values.astype(np.int64)
