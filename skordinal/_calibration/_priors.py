"""Other class frequencies: moving probabilities to them, and estimating them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp
from scipy.optimize import minimize_scalar
from scipy.special import softmax

from skordinal._data._containers import is_sparse
from skordinal._data._plain import Field
from skordinal._data._types import Floats, Indices, Label, Mask, Matrix, Plain

# EM stops after this many steps, or once no frequency moves by the tolerance.
_MAX_EM_STEPS = 1000
_EM_TOLERANCE = 1e-6
# Imaginary rows for each class keep it from vanishing. More would hide a real shift.
_ANCHOR_ROWS = 1.0
# A class has collapsed if its estimate is below this share of its old frequency, and
# the outputs ask for less still by this many standard errors. Looser limits would
# notice smaller drifts, and refuse more real changes in frequency.
_MAX_COLLAPSED_SHARE = 0.1
_MIN_COLLAPSED_ERRORS = 4
# Any drift of the outputs reaches the estimate divided by the model's strength. Below
# this, a drift of one point would move it by more than ten.
_MIN_STRENGTH = 0.1


@dataclass(frozen=True, eq=False)
class PriorShift:
    """Bayes' rule: each class's probability times its new over its old frequency."""

    ratios: Floats

    def transform(self, proba: Matrix) -> Matrix:
        ratios = self.ratios.astype(proba.dtype)
        shifted = proba @ sp.diags_array(ratios) if is_sparse(proba) else proba * ratios
        totals = shifted.sum(axis=1)
        scales = 1 / np.where(totals == 0, 1, totals)
        if is_sparse(shifted):
            return sp.diags_array(scales) @ shifted
        return shifted * scales[:, None]

    def describe(self) -> str:
        return "a shift to class_prior"

    def to_data(self) -> Plain:
        return {"kind": "prior", "ratios": self.ratios}

    @classmethod
    def from_data(cls, data: Field, n_classes: int) -> Self:
        ratios = data["ratios"].array(n_classes)
        data["ratios"].require((ratios >= 0).all(), "be non-negative")
        return cls(ratios)


def strength_of(proba: Matrix, weights: Floats) -> float:
    """Return how far the mean probabilities move when the frequencies move by 1.

    For two classes it is the share of the label's variance that the model explains.
    With more, it is the sum of that over the independent contrasts of the classes.
    """
    means = weights @ proba
    squares = weights @ proba**2
    return float(np.sum(squares[means > 0] / means[means > 0]) - 1)


def check_strength(strength: float) -> None:
    if strength < _MIN_STRENGTH:
        raise ValueError(
            "The model is too weak to estimate frequencies from: it explains "
            f"{strength:.1%} of the variance of the classes, and {_MIN_STRENGTH:.0%} "
            "are needed. Label some of the new rows, and count their classes."
        )


def estimate_prior(
    proba: Matrix, old: Floats, n_old_rows: float, labels: list[Label]
) -> Floats:
    """Return the frequencies behind rows whose probabilities assume ``old`` ones.

    Ordered classes mostly drift up or down together, which is one number and so needs
    few rows. That trend is fitted first, and EM then frees every class from it.
    """
    seen = np.flatnonzero(old)
    proba = proba[:, seen].astype(np.float64)
    nonzero_rows = np.flatnonzero(proba.sum(axis=1))
    batch = _UnlabelledBatch(proba[nonzero_rows], old[seen], n_old_rows)
    prior = batch.old
    if len(seen) > 2:
        prior = batch.shrink(batch.fit_trend(seen), towards=prior, n_free=1)
    n_free = max(len(seen) - 2, 1)
    estimate = np.zeros(len(old))
    estimate[seen] = batch.shrink(batch.fit_em(prior), towards=prior, n_free=n_free)
    collapsed = [labels[j] for j in seen[batch.collapsed(estimate[seen])]]
    if collapsed:
        raise ValueError(
            f"The outputs for {collapsed[:20]} are so low that a change of frequencies "
            "alone does not explain them. If those classes have vanished, say so in "
            "class_prior. Otherwise label some new rows, and tune the rule on them."
        )
    return estimate


@dataclass(frozen=True)
class _UnlabelledBatch:
    """New rows' probabilities, and the frequencies and row count that they assume."""

    proba: Matrix
    old: Floats
    n_old_rows: float

    def log_likelihood(self, prior: Floats) -> float:
        return float(np.log(self.proba @ (prior / self.old)).sum())

    def fit_trend(self, ranks: Indices) -> Floats:
        """Return the likeliest frequencies of the form ``old * exp(slope * rank)``."""
        mean = self.old @ ranks
        standardized = (ranks - mean) / np.sqrt(self.old @ (ranks - mean) ** 2)

        def frequencies(slope: float) -> Floats:
            return softmax(np.log(self.old) + (slope * standardized).clip(-30, 30))

        def loss(slope: float) -> float:
            # The slope has a standard normal prior.
            return slope**2 / 2 - self.log_likelihood(frequencies(slope))

        return frequencies(minimize_scalar(loss, bounds=(-5, 5)).x)

    def fit_em(self, start: Floats) -> Floats:
        """Run EM, with a few imaginary rows at the frequencies of ``start``."""
        anchor = _ANCHOR_ROWS * len(start) * start
        prior = start
        for _ in range(_MAX_EM_STEPS):
            ratios = prior / self.old
            counts = ratios * ((1 / (self.proba @ ratios)) @ self.proba) + anchor
            previous = prior
            prior = counts / counts.sum()
            if np.abs(prior - previous).max() < _EM_TOLERANCE:
                break
        return prior

    def collapsed(self, prior: Floats) -> Mask:
        """Mark the classes whose outputs would need a frequency below 0.

        If only frequencies changed, a class's density over that of all the new rows
        averages 1 on them. Well below 1, the likelihood rises as the class shrinks.
        """
        is_small = prior < _MAX_COLLAPSED_SHARE * self.old
        scales = 1 / (self.proba @ (prior / self.old))
        n_rows = len(scales)
        mean = scales @ self.proba / (n_rows * self.old)
        mean_square = scales**2 @ self.proba**2 / (n_rows * self.old**2)
        variance = (mean_square - mean**2).clip(0) * (1 / n_rows + 1 / self.n_old_rows)
        return is_small & (1 - mean > _MIN_COLLAPSED_ERRORS * np.sqrt(variance))

    def shrink(self, estimate: Floats, towards: Floats, n_free: int) -> Floats:
        """Shrink an estimate, keeping as much as its evidence exceeds mere noise.

        With no shift, twice the log of the likelihood ratio is chi-squared with
        ``n_free`` degrees of freedom, inflated by the noise in the old frequencies.
        """
        evidence = 2 * (self.log_likelihood(estimate) - self.log_likelihood(towards))
        noise = n_free * (1 + self.proba.shape[0] / self.n_old_rows)
        trust = 1 - noise / evidence if evidence > noise else 0.0
        return towards + trust * (estimate - towards)
