"""Rules that cut one number per row, such as a score or a binary probability."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from skordinal._data._containers import dense
from skordinal._data._plain import Field
from skordinal._data._target import Target, one_hot
from skordinal._data._types import Csr, Floats, Indices, Plain
from skordinal._rules._base import Query, Rules
from skordinal._rules._public import drawn
from skordinal.metrics._form import FORMS, Form


@dataclass(frozen=True, eq=False)
class CutRules(Rules):
    """A row's band is the number of cuts below its position.

    ``cuts`` are by rule, group and cut. ``bands`` is the decision in each band: the
    classes in order or, for two classes, those and the actions in any order. ``form``
    is that of the metric's counts, which decides the kind of gains that an estimator's
    ``rule_`` shows.
    """

    form: Form
    cuts: Floats
    shares: Floats
    bands: Indices = field()
    n_classes: int

    @property
    def thresholds(self) -> Floats:
        return self.cuts

    def decide(self, query: Query) -> Csr:
        return one_hot(self.choose(query), len(self.bands))

    def choose(self, query: Query) -> Indices:
        rules = 0 if query.draws is None else drawn(self.shares, query.draws)
        return self._decisions(query.positions(), rules, query.membership)

    def policy(self, query: Query) -> Csr:
        positions = query.positions()

        def decide(rule: int) -> Csr:
            decisions = self._decisions(positions, rule, query.membership)
            return one_hot(decisions, len(self.bands))

        return self._mean_over_rules(decide)

    def rank(self, query: Query, n_labels: int) -> Indices:
        """Rank the others by probability or, with actions, by the nearest band."""
        if len(self.bands) > self.n_classes:
            band_of = np.argsort(self.bands)
            merits = -np.abs(band_of - band_of[self.choose(query), None])
            # A decision whose band is always empty is the best for no row.
            edges = np.pad(
                self.cuts,
                [(0, 0), (0, 0), (1, 1)],
                constant_values=[(0, 0), (0, 0), (-np.inf, np.inf)],
            )
            is_empty = np.all(edges[..., 1:] <= edges[..., :-1], axis=(0, 1))
            merits -= len(self.bands) * is_empty[band_of]
        else:
            proba = dense(query.probabilities())
            merits = np.where(dense(self.decide(query)), np.inf, proba)
        return np.argsort(-merits, axis=1, kind="stable")[:, :n_labels]

    def to_data(self) -> Plain:
        data = {
            "kind": "cuts",
            "form": self.form.name,
            "shares": self.shares,
            "cuts": self.cuts,
        }
        if len(self.bands) > self.n_classes or self.bands[0] != 0:
            data["bands"] = self.bands.tolist()
        return data

    @classmethod
    def from_data(
        cls, data: Field, target: Target, n_groups: int, n_actions: int
    ) -> Self:
        n_bands = len(target) + n_actions
        shares = data["shares"].shares()
        cuts = data["cuts"].array(len(shares), n_groups, n_bands - 1, infinite=True)
        data["cuts"].require((cuts[..., :-1] <= cuts[..., 1:]).all(), "never fall")
        bands = list(range(n_bands))
        if n_actions or target.is_reversed:
            bands = [
                band.integer(0, n_bands - 1) for band in data["bands"].items(n_bands)
            ]
            data["bands"].require(len(set(bands)) == n_bands, "hold each decision once")
        form = FORMS[data["form"].text(*FORMS)]
        return cls(form, cuts, shares, np.array(bands, dtype=np.intp), len(target))

    def _decisions(
        self, positions: Floats, rules: Indices | int, membership: Indices | None
    ) -> Indices:
        groups = 0 if membership is None else membership
        bands = np.zeros(len(positions), dtype=np.intp)
        for cuts in np.moveaxis(self.cuts, -1, 0):
            bands += positions > cuts[rules, groups]
        return self.bands[bands]
