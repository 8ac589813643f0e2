"""Synthetic multi-label problems whose probabilities are known."""

from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_scalar, gen_batches


def make_label_probabilities(
    n_samples: int = 1000,
    n_labels: int = 20,
    *,
    n_stored: int | None = None,
    random_state: Any = None,
) -> tuple[Any, Any]:
    """Draw probabilities for long-tailed labels, and labels from those probabilities.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of rows.
    n_labels : int, default=20
        The number of labels. Their frequencies fall as a power of their index.
    n_stored : int, default=None
        If given, return CSR matrices with up to this many probabilities per row.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the draws.

    Returns
    -------
    y_true, y_proba : ndarray or csr_matrix of shape (n_samples, n_labels)
        The labels, 0 or 1, and their probabilities, both float32.

    Examples
    --------
    >>> from skordinal.datasets import make_label_probabilities
    >>> y_true, y_proba = make_label_probabilities(100, 5000, n_stored=10)
    >>> y_proba.shape, y_proba.nnz <= 1000
    ((100, 5000), True)
    """
    check_scalar(n_samples, "n_samples", Integral, min_val=1)
    check_scalar(n_labels, "n_labels", Integral, min_val=1)
    if n_stored is not None:
        check_scalar(n_stored, "n_stored", Integral, min_val=1)
    rng = np.random.default_rng(random_state)
    batches = gen_batches(n_samples, max(1, 2**22 // (n_stored or n_labels)))
    sizes = [batch.stop - batch.start for batch in batches]
    if n_stored is None:
        parts = [_dense(size, n_labels, rng) for size in sizes]
        stack = np.vstack
    else:
        parts = [_sparse(size, n_labels, n_stored, rng) for size in sizes]
        stack = sp.vstack
    return stack([part[0] for part in parts]), stack([part[1] for part in parts])


def _draw(odds: Any, shape: tuple[int, ...], rng: np.random.Generator) -> Any:
    """Spread the odds log-normally over the rows, and draw labels."""
    odds = odds * np.exp(1.5 * rng.standard_normal(shape, dtype=np.float32))
    proba = (odds / (1 + odds)).astype(np.float32)
    return (rng.random(shape, dtype=np.float32) < proba).astype(np.float32), proba


def _dense(n_rows: int, n_labels: int, rng: np.random.Generator) -> Any:
    return _draw(0.3 / np.arange(1, n_labels + 1) ** 0.8, (n_rows, n_labels), rng)


def _sparse(n_rows: int, n_labels: int, n_stored: int, rng: np.random.Generator) -> Any:
    labels = (n_labels * rng.random((n_rows, n_stored)) ** 3).astype(np.int32)
    indptr = np.arange(n_rows + 1) * n_stored
    proba = sp.csr_matrix(
        (np.ones(labels.size, np.float32), labels.ravel(), indptr), (n_rows, n_labels)
    )
    proba.sum_duplicates()
    true = proba.copy()
    true.data, proba.data = _draw(0.02, (proba.nnz,), rng)
    true.eliminate_zeros()
    return true, proba
