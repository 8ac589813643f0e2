"""Rows of X for skorch: standardised, made dense and cast, a batch at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray
from sklearn.preprocessing import StandardScaler
from skorch.dataset import Dataset
from torch import Tensor

_BLOCK_ENTRIES = 2**22


class Rows(Dataset):
    """A dense or CSR matrix and its class indices, indexed by arrays of rows."""

    def __init__(
        self,
        X: Any,
        y: NDArray[np.intp] | None = None,
        *,
        mean: NDArray[np.float64],
        scale: NDArray[np.float64],
    ) -> None:
        super().__init__(X, y, length=X.shape[0])
        self.mean = mean
        self.scale = scale

    def __getitem__(self, rows: Any) -> tuple[Tensor, Tensor]:
        # Centred in float64, because float32 cannot tell timestamps apart.
        block = _dense(self.X[np.atleast_1d(rows)]) - self.mean
        block /= self.scale
        features = torch.from_numpy(block).float().contiguous()
        y = np.zeros(np.shape(rows)) if self.y is None else self.y[rows]
        target = torch.as_tensor(y, dtype=torch.int64, device="cpu")
        return features if np.ndim(rows) else features[0], target


class Batches:
    """Batches of nearly equal size, since a short last one has a noisy kappa."""

    def __init__(
        self, dataset: Any, batch_size: int, rng: np.random.Generator | None = None
    ) -> None:
        self.dataset = dataset
        self.batch_size = batch_size
        self.rng = rng

    def __len__(self) -> int:
        return -(-len(self.dataset) // self.batch_size)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        n_rows = len(self.dataset)
        order = np.arange(n_rows) if self.rng is None else self.rng.permutation(n_rows)
        return (self.dataset[rows] for rows in np.array_split(order, len(self)))


def block_rows(n_features: int) -> int:
    """Return how many rows to handle at once outside a training step."""
    return min(max(_BLOCK_ENTRIES // n_features, 1), 2048)


def mean_and_scale(X: Any) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return each column's mean and deviation, the same for dense and sparse X."""
    scaler = StandardScaler()
    step = block_rows(X.shape[1])
    for start in range(0, X.shape[0], step):
        block = _dense(X[start : start + step])
        scaler.partial_fit(np.ascontiguousarray(block, dtype=np.float64))
    return scaler.mean_, scaler.scale_


def split_rows(
    y: NDArray[np.intp], fraction: float, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return training and validation rows, stratified even where a class has one."""
    n_valid = round(fraction * len(y))
    if not 2 <= n_valid <= len(y) - 2:
        raise ValueError(
            f"validation_fraction={fraction} holds out {n_valid} of n_samples={len(y)} "
            "rows, and each side needs 2. Change it, or train without validation."
        )
    shuffled = rng.permutation(len(y))
    by_class = shuffled[np.argsort(y[shuffled], kind="stable")]
    evenly = ((np.arange(n_valid) + 0.5) * len(y) / n_valid).astype(np.intp)
    # Validation batches are not reshuffled, and kappa needs them mixed.
    return np.delete(by_class, evenly), rng.permutation(by_class[evenly])


def _dense(block: Any) -> NDArray[Any]:
    return block.toarray() if sp.issparse(block) else np.asarray(block)
