"""A fitted mixture of cuts on one output, applied to rows."""

from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
from sklearn.utils import check_scalar

from skordinal._calibration import Calibration
from skordinal._data import Csr, Field, Floats, Indices, Plain, Target, dense, one_hot
from skordinal._rules import Randomized, drawn
from skordinal.decision._policy import Rows
from skordinal.metrics import FORMS, LABEL, MATRIX, Form


@dataclass(frozen=True, eq=False)
class CutPolicy:
    """Each rule counts the cuts, of shape (rule, group, cut), below a row's output."""

    calibration: Calibration
    form: Form
    shares: Floats
    cuts: Floats

    def decide(self, rows: Rows, draws: Floats | None) -> Csr:
        return one_hot(self.choose(rows, draws), self.cuts.shape[-1] + 1)

    def choose(self, rows: Rows, draws: Floats | None) -> Indices:
        which = 0 if draws is None else drawn(self.shares, draws)
        return self._choose(self.calibration.link.position(rows.outputs), which, rows)

    def probabilities(self, rows: Rows) -> Csr:
        x, size = self.calibration.link.position(rows.outputs), self.cuts.shape[-1] + 1
        total: Csr = sum(
            share * one_hot(self._choose(x, i, rows), size)
            for i, share in enumerate(self.shares)
        )
        # A decision that every rule takes is certain, whatever the rounding.
        total.data /= sum(self.shares)
        return total

    def ranking(self, rows: Rows, n_labels: int, draws: Floats | None) -> Indices:
        """Rank the other classes by their probabilities."""
        size = self.cuts.shape[-1] + 1
        check_scalar(n_labels, "n_labels", Integral, min_val=1, max_val=size)
        proba = dense(self.calibration.transform(rows.outputs))
        merits = np.where(dense(self.decide(rows, draws)), np.inf, proba)
        return np.argsort(-merits, axis=1, kind="stable")[:, :n_labels]

    def classifiers(self) -> list[Randomized]:
        """Make a step up from class j gain ``P(class > j)`` less its value at cut j."""
        size, finite = self.cuts.shape[-1] + 1, np.isfinite(self.cuts)
        proba = self.calibration.transform(
            np.where(finite, self.cuts, 0).reshape(-1, 1)
        )
        higher = np.tri(size, size - 1, -1)
        at_cuts = np.einsum(
            "...ji,ij->...j", proba.reshape(*finite.shape, size), higher
        )
        levels = np.where(finite, at_cuts, 2 * np.sign(self.cuts))
        gains = np.zeros((*finite.shape[:2], size, size))
        gains[..., 1:] = np.cumsum(higher - levels[..., None, :], axis=-1)
        form = self.form if size == 2 else MATRIX
        if form is LABEL:
            gains[..., 0, 1], gains[..., 1, 1] = 1, -levels[..., 0]
        return [form.mixture(1, own, self.shares) for own in gains.swapaxes(0, 1)]

    def to_data(self) -> Plain:
        return {
            "kind": "cuts",
            "form": self.form.name,
            "shares": self.shares,
            "cuts": self.cuts,
        }

    @classmethod
    def from_data(
        cls, data: Field, calibration: Calibration, target: Target, n_groups: int
    ) -> Self:
        shares = data["shares"].shares()
        cuts = data["cuts"].array(len(shares), n_groups, len(target) - 1, infinite=True)
        data["cuts"].require((cuts[..., :-1] <= cuts[..., 1:]).all(), "never fall")
        return cls(calibration, FORMS[data["form"].text(*FORMS)], shares, cuts)

    def _choose(self, x: Floats, which: Indices | int, rows: Rows) -> Indices:
        groups = 0 if rows.membership is None else rows.membership
        x, codes = x.astype(np.float64), np.zeros(len(x), dtype=np.intp)
        for cuts in np.moveaxis(self.cuts, -1, 0):
            codes += x > cuts[which, groups]
        return codes


def cuts_between(calibration: Calibration, below: Floats, above: Floats) -> Floats:
    """Return cuts in the gaps. An output that equals a cut is below it."""
    with np.errstate(invalid="ignore"):
        middle = calibration.link.midpoint(below, above)
    cuts = np.where((below <= middle) & (middle < above), middle, below)
    return np.where(np.isnan(above), np.inf, np.where(np.isnan(below), -np.inf, cuts))
