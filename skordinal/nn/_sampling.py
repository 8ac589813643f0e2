"""Which rows are held out, and how often an epoch visits each of the others."""

import numpy as np

from skordinal._data import Floats, Indices

# Weights in the thousands, as from a survey, must not make an epoch that much longer.
_MAX_MEAN_VISITS = 10


def split_rows(
    y: Indices, fraction: float, rng: np.random.Generator
) -> tuple[Indices, Indices]:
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


def as_visits(weights: Floats) -> Floats:
    """Return positive weights, rescaled if need be to a mean from 1 to the limit."""
    largest = weights.max()
    relative = weights / largest
    mean = relative.mean() * largest
    if 1 <= mean <= _MAX_MEAN_VISITS:
        return weights
    return relative / relative.mean() * np.clip(mean, 1, _MAX_MEAN_VISITS)


def draw_rows(visits: Floats, rng: np.random.Generator) -> Indices:
    """Repeat each row by its visits, rounded up or down at random and without bias.

    Evenly spaced points fall on the rows laid end to end, so their number is fixed.
    """
    if not (visits % 1).any():
        return np.repeat(np.arange(len(visits)), visits.astype(np.intp))
    ends, count = visits.cumsum(), round(visits.sum())
    points = (np.arange(count) + rng.random()) * (ends[-1] / count)
    return np.searchsorted(ends[:-1], points, side="right")
