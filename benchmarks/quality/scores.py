"""Held-out scores and their bootstrap replicates, computed without skordinal."""

import zlib

import numpy as np
import scipy.sparse as sp

N_REPLICATES = 200


def replicates(name, splits, predictions, metric):
    """Return the mean score over the splits, then that of each resample.

    The held-out rows are resampled. The draws depend on the data set alone, so the
    replicates of two methods are paired.
    """
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    scores = []
    for split, predicted in zip(splits, predictions, strict=True):
        n_rows = len(predicted)
        # Dirichlet weights keep a class of one row in every resample.
        weights = np.vstack(
            [np.ones(n_rows), rng.exponential(size=(N_REPLICATES, n_rows))]
        )
        scores.append(_score(split, predicted, weights, metric))
    return np.mean(scores, axis=0)


def confusion_matrix(true, predicted, width):
    return np.bincount(true * width + predicted, minlength=width**2).reshape(
        width, width
    )


def quadratic_kappa(confusion):
    ranks = np.arange(confusion.shape[-1])
    penalty = (ranks[:, None] - ranks) ** 2
    chance = confusion.sum(axis=-1)[..., None] * confusion.sum(axis=-2)[..., None, :]
    total, observed, expected = (
        part.sum(axis=(-2, -1))
        for part in (confusion, penalty * confusion, penalty * chance)
    )
    return 1 - total * observed / expected


def _score(split, predicted, weights, metric):
    true = split.y_test
    if true.ndim == 2:
        hits = weights @ sp.csr_array(true * predicted)
        return _f1(hits, weights @ sp.csr_array(true + predicted)).mean(axis=1)

    width = split.y_train.max() + 1
    cells = sp.eye_array(width**2, format="csr")[true * width + predicted]
    confusion = (weights @ cells).reshape(-1, width, width)
    hits, support = np.diagonal(confusion, axis1=1, axis2=2), confusion.sum(axis=2)
    if metric == "quadratic_kappa":
        return quadratic_kappa(confusion)
    if metric == "gmean":
        return (hits / support).prod(axis=1) ** (1 / width)
    f1 = _f1(hits, support + confusion.sum(axis=1))
    return f1[:, 1] if metric == "f1" else f1.mean(axis=1)


def _f1(hits, true_plus_predicted):
    return 2 * hits / np.maximum(true_plus_predicted, 1e-12)
