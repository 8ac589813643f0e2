"""Blending several models' probabilities."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import nnls
from sklearn.utils import gen_batches

from skordinal._calibration._links import Link, fit_link, link_from_data
from skordinal._data import Field, Floats, Matrix, Plain, Sample, Target, dense, short

_BATCH_CELLS = 2**18
# A little ridge shares the weight between members that agree, in any order.
_RIDGE = 1e-9


def blend_weights(members: list[Matrix], sample: Sample, loss: str) -> Floats:
    """Return the non-negative weights, summing to 1, that minimise "rps" or "brier".

    With residuals R, that is ``|R w|^2`` on the simplex. Non-negative least squares on
    R with a row of ones below it gives the same weights, up to their sum.
    """
    gram, roots = np.zeros((len(members), len(members))), np.sqrt(sample.row_weights)
    for rows in gen_batches(len(sample), _BATCH_CELLS // sample.truth.shape[1] + 1):
        errors = np.array([dense(m[rows]) for m in members], dtype=np.float64)
        errors -= dense(sample.truth[rows])
        if loss == "rps":
            errors = errors.cumsum(axis=-1)
        flat = (errors * roots[rows, None]).reshape(len(members), -1)
        gram += flat @ flat.T
    gram = gram / (gram.diagonal().max() or 1) + _RIDGE * np.eye(len(gram))
    design = np.vstack([np.linalg.cholesky(gram).T, np.ones(len(gram))])
    weights, _ = nnls(design, np.eye(len(design))[-1])
    return weights / weights.sum()


@dataclass(frozen=True)
class Member:
    """One model's name, its kind of output, and its columns among all the models'."""

    name: str
    response: str
    columns: slice


@dataclass(frozen=True, eq=False)
class BlendLink:
    """A weighted mean of probabilities, from outputs that come side by side."""

    members: list[Member]
    links: list[Link]
    weights: Floats
    has_position: bool

    @classmethod
    def fit(
        cls, members: list[Member], sample: Sample, target: Target, loss: str
    ) -> Self:
        parts = [
            sample.reading(sample.outputs[:, member.columns]) for member in members
        ]
        links = [
            fit_link(m.response, part, target)
            for m, part in zip(members, parts, strict=True)
        ]
        probas = [
            link.transform(part.outputs)
            for link, part in zip(links, parts, strict=True)
        ]
        return cls(
            members, links, blend_weights(probas, sample, loss), target.is_binary
        )

    def transform(self, outputs: Matrix) -> Matrix:
        terms = zip(self.members, self.links, self.weights, strict=True)
        first, *rest = (
            w * link.transform(outputs[:, m.columns]) for m, link, w in terms
        )
        return sum(rest, first)

    def untuned(self, outputs: Matrix) -> Matrix:
        return self.transform(outputs)

    def position(self, outputs: Matrix) -> Floats:
        return self.transform(outputs)[:, -1]

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        return below / 2 + above / 2

    def describe(self) -> str:
        terms = zip(self.members, self.weights, strict=True)
        return "a blend of " + ", ".join(f"{w:.2f} {short(m.name)}" for m, w in terms)

    def to_data(self) -> Plain:
        links = [link.to_data() for link in self.links]
        return {"kind": "blend", "links": links, "weights": self.weights}

    @classmethod
    def from_data(cls, data: Field, members: list[Member], target: Target) -> Self:
        data["kind"].text("blend")
        links = [
            link_from_data(link, m.response, target, m.columns.stop - m.columns.start)
            for m, link in zip(members, data["links"].items(len(members)), strict=True)
        ]
        return cls(
            members, links, data["weights"].shares(len(members)), target.is_binary
        )
