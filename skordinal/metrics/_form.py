"""The two forms of confusion counts: by label, and as a matrix.

Every method takes any leading axes. The last two are the counts of one confusion.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import scipy.sparse as sp

from skordinal._data._types import Array, Csr, Floats, Traced

# Counts in one of the forms, or a stack of them, as shares of the total weight.
Confusion: TypeAlias = Floats
LabelCounts: TypeAlias = tuple[Traced, Traced, Traced, Traced]


class Form(ABC):
    """How the counts of one confusion are laid out."""

    name: str
    # What a user's metric of this form is called with.
    arguments: tuple[str, ...]

    def __reduce__(self) -> str:
        """Pickle by name, so that ``form is LABEL`` also holds on a Dask worker."""
        return self.name.upper()

    @abstractmethod
    def hits(self, n_labels: int) -> Floats:
        """Return a confusion that is 1 where a decision is a hit, and else 0."""

    @abstractmethod
    def even(self, n_labels: int) -> Confusion:
        """Return the confusion whose counts are all equal."""

    @abstractmethod
    def guessing(self, confusion: Confusion) -> Confusion:
        """Spread each true outcome evenly over the decisions."""

    @abstractmethod
    def label_counts(self, confusion: Traced) -> LabelCounts:
        """Return ``tp, fp, fn, tn``."""

    def of_decisions(self, truth: Csr, decisions: Csr, weights: Floats) -> Confusion:
        """Sum weighted decisions, or their probabilities, against an indicator."""
        return self.counter(truth, decisions)(weights)

    @abstractmethod
    def counter(self, truth: Csr, decisions: Csr) -> Callable[[Floats], Confusion]:
        """Return `of_decisions` as a function of the weights, or of a stack of them."""

    @abstractmethod
    def influence(self, truth: Csr, decisions: Csr, slopes: Confusion) -> Floats:
        """Return each row's own confusion, weighted by the slopes and summed."""

    @abstractmethod
    def shrunk(self, observed: Floats, expected: Floats, shares: Floats) -> Floats:
        """Mix each label's share of expected counts into the observed ones."""


class _LabelForm(Form):
    """Counts are ``tp, fp, fn, tn`` for each label."""

    name = "label"
    arguments = ("tp", "fp", "fn", "tn")

    def hits(self, n_labels: int) -> Floats:
        return np.eye(4, 1).repeat(n_labels, axis=1)

    def even(self, n_labels: int) -> Confusion:
        return np.full((4, n_labels), 0.25)

    def guessing(self, confusion: Confusion) -> Confusion:
        half = (confusion[..., :2, :] + confusion[..., 2:, :]) / 2
        return np.concatenate([half, half], axis=-2)

    def label_counts(self, confusion: Traced) -> LabelCounts:
        tp, fp, fn, tn = (confusion[..., i, :] for i in range(4))
        return tp, fp, fn, tn

    def counter(self, truth: Csr, decisions: Csr) -> Callable[[Floats], Confusion]:
        hits = truth.multiply(decisions)

        def count(weights: Floats) -> Confusion:
            total = weights.sum(axis=-1, keepdims=True)
            return stack_counts(
                weights @ hits, weights @ decisions, weights @ truth, total
            )

        return count

    def influence(self, truth: Csr, decisions: Csr, slopes: Confusion) -> Floats:
        tp, fp, fn, tn = slopes
        by_hit = truth.multiply(decisions) @ (tp - fp - fn + tn)
        return by_hit + decisions @ (fp - tn) + truth @ (fn - tn) + tn.sum()

    def shrunk(self, observed: Floats, expected: Floats, shares: Floats) -> Floats:
        return (1 - shares) * observed + shares * expected


class _MatrixForm(Form):
    """Counts are ``C[true, predicted]``."""

    name = "matrix"
    arguments = ("C",)

    def hits(self, n_labels: int) -> Floats:
        return np.eye(n_labels)

    def even(self, n_labels: int) -> Confusion:
        return np.full((n_labels, n_labels), 1 / n_labels**2)

    def guessing(self, confusion: Confusion) -> Confusion:
        return confusion.mean(axis=-1, keepdims=True)

    def label_counts(self, confusion: Traced) -> LabelCounts:
        diagonal = np.eye(confusion.shape[-1])
        hits = confusion * diagonal
        errors = confusion * (1 - diagonal)
        # Sums of non-negative terms, so that rounding cannot make a count negative.
        others = np.sum(confusion, axis=-1, keepdims=True) - confusion
        parts = hits, errors, others * (1 - diagonal)
        tp, fp, tn = (np.sum(part, axis=-2) for part in parts)
        return tp, fp, np.sum(errors, axis=-1), tn

    def counter(self, truth: Csr, decisions: Csr) -> Callable[[Floats], Confusion]:
        size = truth.shape[1]
        by_row = _flat_matrices(truth, decisions)
        return lambda weights: (weights @ by_row).reshape(
            *weights.shape[:-1], size, size
        )

    def influence(self, truth: Csr, decisions: Csr, slopes: Confusion) -> Floats:
        return _flat_matrices(truth, decisions) @ slopes.ravel()

    def shrunk(self, observed: Floats, expected: Floats, shares: Floats) -> Floats:
        mixed = (1 - shares[:, None]) * observed + shares[:, None] * expected
        totals = (part.sum(axis=(-2, -1), keepdims=True) for part in (observed, mixed))
        return mixed * np.divide(*totals)


LABEL: Form = _LabelForm()
MATRIX: Form = _MatrixForm()
FORMS = {form.name: form for form in (LABEL, MATRIX)}


def _flat_matrices(truth: Csr, decisions: Csr) -> Csr:
    """Return each row's own confusion matrix, flattened."""
    n_rows, size = truth.shape
    classes = truth.indices.astype(np.intp).repeat(np.diff(decisions.indptr))
    cells = classes * size + decisions.indices
    parts = decisions.data.astype(np.float64), cells, decisions.indptr
    return sp.csr_array(parts, shape=(n_rows, size**2))


def stack_counts(
    hits: Array, predicted: Array, positives: Array, total: Floats | float
) -> Floats:
    """Return ``tp, fp, fn, tn`` from the totals that imply them."""
    fp = predicted - hits
    counts = np.stack([hits, fp, positives - hits, total - positives - fp], axis=-2)
    return np.maximum(counts, 0, out=counts)
