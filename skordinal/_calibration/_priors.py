"""Other class frequencies: moving probabilities to them, and estimating them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from skordinal._data import Field, Floats, Indices, Matrix, Plain, is_sparse

_MAX_STEPS, _TOLERANCE = 1000, 1e-6
# Imaginary rows per class, which keep any class from vanishing.
_ANCHOR_ROWS = 1.0


@dataclass(frozen=True, eq=False)
class PriorShift:
    """Bayes' rule: each class's probability times its new over its old frequency."""

    ratios: Floats

    def transform(self, proba: Matrix) -> Matrix:
        ratios = self.ratios.astype(proba.dtype)
        moved = proba @ sp.diags_array(ratios) if is_sparse(proba) else proba * ratios
        totals = moved.sum(axis=1)
        scales = 1 / (totals + (totals == 0))
        return (
            sp.diags_array(scales) @ moved
            if is_sparse(moved)
            else moved * scales[:, None]
        )

    def describe(self) -> str:
        return "a shift to class_prior"

    def to_data(self) -> Plain:
        return {"kind": "prior", "ratios": self.ratios}

    @classmethod
    def from_data(cls, data: Field, n_classes: int) -> Self:
        ratios = data["ratios"].array(n_classes)
        data["ratios"].require((ratios >= 0).all(), "be non-negative")
        return cls(ratios)


def estimate_prior(proba: Matrix, old: Floats, n_old_rows: float) -> Floats:
    """Return the frequencies behind rows whose probabilities assume ``old`` ones.

    Ordered classes mostly drift up or down together, which is one number and so needs
    few rows. That trend is fitted first, and EM then frees every class from it.
    """
    seen = np.flatnonzero(old)
    proba = proba[:, seen].astype(np.float64)
    batch = _Batch(proba[np.flatnonzero(proba.sum(axis=1))], old[seen], n_old_rows)
    prior = batch.old
    if len(seen) > 2:
        prior = batch.shrunk(batch.likeliest_trend(seen), prior, 1)
    estimate = np.zeros(len(old))
    estimate[seen] = batch.shrunk(batch.likeliest(prior), prior, max(len(seen) - 2, 1))
    return estimate


@dataclass(frozen=True)
class _Batch:
    proba: Matrix
    old: Floats
    n_old_rows: float

    def likelihood(self, prior: Floats) -> float:
        return float(np.log(self.proba @ (prior / self.old)).sum())

    def likeliest_trend(self, ranks: Indices) -> Floats:
        mean = self.old @ ranks
        steps = (ranks - mean) / np.sqrt(self.old @ (ranks - mean) ** 2)

        def tilted(slope: float) -> Floats:
            return softmax(np.log(self.old) + (slope * steps).clip(-30, 30))

        def loss(slope: float) -> float:
            return slope**2 / 2 - self.likelihood(tilted(slope))

        return tilted(minimize_scalar(loss, bounds=(-5, 5)).x)

    def likeliest(self, start: Floats) -> Floats:
        """Run EM, with a few imaginary rows at the frequencies of ``start``."""
        prior, anchor = start, _ANCHOR_ROWS * len(start) * start
        for _ in range(_MAX_STEPS):
            ratios = prior / self.old
            counts = ratios * ((1 / (self.proba @ ratios)) @ self.proba) + anchor
            before, prior = prior, counts / counts.sum()
            if np.abs(prior - before).max() < _TOLERANCE:
                break
        return prior

    def shrunk(self, estimate: Floats, prior: Floats, n_free: int) -> Floats:
        """Move towards an estimate by as much as its evidence exceeds mere noise.

        With no shift, twice the log of the likelihood ratio is chi-squared, inflated by
        the noise in the old frequencies themselves.
        """
        evidence = 2 * (self.likelihood(estimate) - self.likelihood(prior))
        noise = n_free * (1 + self.proba.shape[0] / self.n_old_rows)
        trust = 1 - noise / evidence if evidence > noise else 0.0
        return prior + trust * (estimate - prior)
