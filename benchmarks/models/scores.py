"""The ranked probability score on held-out rows, with paired resamples."""

import zlib

import numpy as np

from benchmarks.quality.scores import N_REPLICATES


def rps_replicates(name, splits, probas):
    """Return the mean score over the splits, then that of each resample."""
    if probas[0] is None:
        return np.full(N_REPLICATES + 1, np.nan)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = []
    for split, proba in zip(splits, probas, strict=True):
        at_most = split.y_test[:, None] <= np.arange(proba.shape[1] - 1)
        losses = ((proba.cumsum(axis=1)[:, :-1] - at_most) ** 2).mean(axis=1)
        weights = rng.exponential(size=(N_REPLICATES, len(losses)))
        scores.append([losses.mean(), *(weights @ losses / weights.sum(axis=1))])
    return np.mean(scores, axis=0)
