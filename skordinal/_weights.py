"""Users' sample weights, checked."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def as_weights(sample_weight: Any, n_rows: int) -> NDArray[np.float64] | None:
    """Return one finite, non-negative float64 weight per row, or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight must have shape ({n_rows},), got {weights.shape}."
        )
    invalid = ~np.isfinite(weights) | (weights < 0)
    if invalid.any():
        raise ValueError(
            f"sample_weight must be finite and non-negative, got {weights[invalid][0]}."
        )
    if not weights.any():
        raise ValueError("sample_weight must have a non-zero weight, got all zeros.")
    return weights


def weights_or_ones(sample_weight: Any, n_rows: int) -> NDArray[np.float64]:
    """Like `as_weights`, with 1 for each row in place of None."""
    weights = as_weights(sample_weight, n_rows)
    return np.ones(n_rows) if weights is None else weights
