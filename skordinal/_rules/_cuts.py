"""Rules that cut one number per row, such as a score or a binary probability."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from skordinal._data import Csr, Field, Floats, Indices, Plain, Target, dense, one_hot
from skordinal._rules._base import Query, Reader, Rules
from skordinal._rules._gains import gain_form
from skordinal._rules._public import Randomized, drawn
from skordinal.metrics._form import FORMS, LABEL, MATRIX, Form


@dataclass(frozen=True, eq=False)
class CutRules(Rules):
    """A row's class is the number of cuts below its position.

    ``cuts`` are by rule, group and cut. ``form`` is that of the metric's counts, which
    decides the kind of gains that `as_classifiers` returns.
    """

    form: Form
    cuts: Floats
    shares: Floats

    @property
    def thresholds(self) -> Floats:
        return self.cuts

    def decide(self, query: Query) -> Csr:
        return one_hot(self.choose(query), self._n_classes)

    def choose(self, query: Query) -> Indices:
        rules = 0 if query.draws is None else drawn(self.shares, query.draws)
        return self._classes(query.positions(), rules, query.membership)

    def policy(self, query: Query) -> Csr:
        positions = query.positions()

        def decide(rule: int) -> Csr:
            classes = self._classes(positions, rule, query.membership)
            return one_hot(classes, self._n_classes)

        return self._mean_over_rules(decide)

    def rank(self, query: Query, n_labels: int) -> Indices:
        """Rank the classes that a row is not given by their probabilities."""
        proba = dense(query.probabilities())
        merits = np.where(dense(self.decide(query)), np.inf, proba)
        return np.argsort(-merits, axis=1, kind="stable")[:, :n_labels]

    def as_classifiers(self, reader: Reader) -> list[Randomized]:
        """Return gains that change class exactly at the cuts.

        A step up from class j gains ``P(class > j)`` minus its value at cut j.
        """
        size = self._n_classes
        is_finite = np.isfinite(self.cuts)
        proba = reader.transform(np.where(is_finite, self.cuts, 0).reshape(-1, 1))
        proba = proba.reshape(*self.cuts.shape, size)
        is_higher = np.tri(size, size - 1, -1)
        at_cuts = np.einsum("...ji,ij->...j", proba, is_higher)
        # No probability reaches 2 or falls to -2, as no position passes infinity.
        levels = np.where(is_finite, at_cuts, 2 * np.sign(self.cuts))
        gains = np.zeros((*self.cuts.shape[:2], size, size))
        gains[..., 1:] = np.cumsum(is_higher - levels[..., None, :], axis=-1)
        form = self.form if size == 2 else MATRIX
        if form is LABEL:
            gains[..., 0, 1] = 1
            gains[..., 1, 1] = -levels[..., 0]
        as_classifier = gain_form(form).as_classifier
        return [as_classifier(own, 1, self.shares) for own in gains.swapaxes(0, 1)]

    def to_data(self) -> Plain:
        return {
            "kind": "cuts",
            "form": self.form.name,
            "shares": self.shares,
            "cuts": self.cuts,
        }

    @classmethod
    def from_data(cls, data: Field, target: Target, n_groups: int) -> Self:
        shares = data["shares"].shares()
        cuts = data["cuts"].array(len(shares), n_groups, len(target) - 1, infinite=True)
        data["cuts"].require((cuts[..., :-1] <= cuts[..., 1:]).all(), "never fall")
        return cls(FORMS[data["form"].text(*FORMS)], cuts, shares)

    @property
    def _n_classes(self) -> int:
        return self.cuts.shape[-1] + 1

    def _classes(
        self, positions: Floats, rules: Indices | int, membership: Indices | None
    ) -> Indices:
        groups = 0 if membership is None else membership
        classes = np.zeros(len(positions), dtype=np.intp)
        for cuts in np.moveaxis(self.cuts, -1, 0):
            classes += positions > cuts[rules, groups]
        return classes
