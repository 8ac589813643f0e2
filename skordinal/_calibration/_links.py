"""Links, which turn one model's outputs or several models' into probabilities."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.optimize import minimize_scalar, nnls
from scipy.special import expit, log_softmax, logit, softmax

from skordinal._calibration._cumulative import (
    cumulative_link_proba,
    fit_cumulative_link,
)
from skordinal._data._containers import dense, row_slices
from skordinal._data._messages import short
from skordinal._data._plain import Field
from skordinal._data._sample import Sample
from skordinal._data._target import Target
from skordinal._data._types import Floats, Matrix, Plain
from skordinal._streaming._streamed import load_rows

RESPONSES = "proba", "logits", "score"

# Part of the stored format: margins are clipped to this size, so that infinite ones
# give no NaN. It fits in a float32.
MAX_MARGIN = 1e30

# A slope and an offset are known well enough from this many cells, and more would only
# cost time. Beyond it, rows are skipped evenly.
_MAX_CELLS = 2**18

# Each member's errors are held this many cells at a time, which bounds the memory.
_BLOCK_CELLS = 2**18
# A little ridge shares the weight between members that agree, in any order.
_RIDGE = 1e-9


@dataclass(frozen=True, eq=False)
class Link(ABC):
    """The first step from a model's outputs to probabilities.

    The outputs of two classes may come as one column. Rules that are thresholds on one
    number per row use ``position`` and ``midpoint``. Such a column and the position
    rise with the scale, or against it if the target `is_reversed`.
    """

    target: Target

    @property
    def has_position(self) -> bool:
        """Whether the outputs amount to one number per row, as for two classes."""
        return self.target.is_binary

    @abstractmethod
    def transform(self, outputs: Matrix) -> Matrix:
        """Return probabilities."""

    def untuned(self, outputs: Matrix) -> Matrix:
        """Return values from which the model's own decisions can be read.

        Those are the largest value, the k largest, or for tags each one above 0.5.
        """
        return self.transform(outputs)

    def position(self, outputs: Matrix) -> Floats:
        """Return the one number per row that is cut."""
        return dense(self.transform(outputs))[:, 0 if self.target.is_reversed else -1]

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        """Return where to cut between two positions that have no row between them."""
        return cut_between(below, above)

    def describe(self) -> str | None:
        """Return a phrase for the link, or None if it changes nothing."""
        return None

    @abstractmethod
    def to_data(self) -> Plain:
        """Return the plain data that `link_from_data` reads."""


class _IdentityLink(Link):
    """The link for outputs that are probabilities already."""

    def transform(self, outputs: Matrix) -> Matrix:
        if outputs.shape[1] == len(self.target):
            return outputs
        positive = dense(outputs)
        return _two_columns(1 - positive, positive, self.target)

    def to_data(self) -> Plain:
        return {"kind": "identity"}


@dataclass(frozen=True, eq=False)
class _MarginLink(Link):
    """A softmax over classes, or a sigmoid for each tag, of ``slope * x + offset``."""

    slope: float = 1.0
    offset: float = 0.0

    def transform(self, outputs: Matrix) -> Matrix:
        logits = self._margins(outputs) * self.slope + self.offset
        return expit(logits) if self.target.multilabel else softmax(logits, axis=1)

    def untuned(self, outputs: Matrix) -> Matrix:
        if not self.target.multilabel:
            return self.transform(outputs)
        # Unlike a sigmoid, this ties no two large margins.
        margins = self._margins(outputs).astype(np.float64)
        return (1 + margins / (1 + np.abs(margins))) / 2

    def position(self, outputs: Matrix) -> Floats:
        return _single_score(outputs, self.target)

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        """Average as probabilities, so that logits and probabilities cut alike."""
        return logit(cut_between(expit(below), expit(above)))

    def describe(self) -> str | None:
        name = "a sigmoid" if self.target.multilabel else "a softmax"
        return name if self.slope == 1 else f"{name} with a fitted scale"

    def to_data(self) -> Plain:
        return {"kind": "margins", "slope": self.slope, "offset": self.offset}

    def _margins(self, outputs: Matrix) -> Floats:
        """Return a finite margin for each class, which beside one column is 0."""
        margins = outputs.clip(-MAX_MARGIN, MAX_MARGIN)
        if margins.shape[1] == len(self.target):
            return margins
        return _two_columns(np.zeros_like(margins), margins, self.target)


@dataclass(frozen=True, eq=False)
class _CumulativeLink(Link):
    """The link ``P(class <= j) = sigmoid(thresholds[j] - slope * score)``."""

    slope: float
    thresholds: Floats

    @property
    def has_position(self) -> bool:
        return len(self.thresholds) > 0

    def transform(self, outputs: Matrix) -> Matrix:
        scores = self.position(outputs).astype(np.float64)
        return cumulative_link_proba(scores, self.slope, self.thresholds)

    def position(self, outputs: Matrix) -> Floats:
        return _single_score(outputs, self.target)

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        return below / 2 + above / 2

    def describe(self) -> str | None:
        return "a cumulative logit link"

    def to_data(self) -> Plain:
        return {
            "kind": "cumulative",
            "slope": self.slope,
            "thresholds": self.thresholds,
        }


def fit_link(response: str, sample: Sample, target: Target) -> Link:
    """Return the link for a response. Only scores have anything to fit."""
    if response == "proba":
        return _IdentityLink(target)
    if response == "logits":
        return _MarginLink(target)
    if _is_one_score(target, sample.outputs.shape[1]):
        weights = sample.frequency_weights
        scores = _clip_outliers(_single_score(sample.outputs, target), weights)
        sign = -1 if target.is_reversed else 1
        slope, thresholds = fit_cumulative_link(
            sign * scores, sample.codes, weights, len(target)
        )
        return _CumulativeLink(target, sign * slope, thresholds)
    stride = sample.outputs.size // _MAX_CELLS + 1
    subsample = sample.take(np.arange(0, len(sample), stride))
    subsample = subsample.with_outputs(load_rows(subsample.outputs))
    if target.multilabel:
        return _MarginLink(target, *_fit_sigmoid(subsample))
    return _MarginLink(target, _fit_softmax_slope(subsample))


def link_from_data(data: Field, response: str, target: Target, n_columns: int) -> Link:
    """Read the link that `fit_link` gives for such outputs, and refuse any other."""
    if response == "proba":
        data["kind"].text("identity")
        return _IdentityLink(target)
    if response == "logits" or not _is_one_score(target, n_columns):
        data["kind"].text("margins")
        return _MarginLink(target, data["slope"].number(), data["offset"].number())
    data["kind"].text("cumulative")
    thresholds = data["thresholds"].array(len(target) - 1, infinite=True)
    data["thresholds"].require((thresholds[:-1] <= thresholds[1:]).all(), "never fall")
    return _CumulativeLink(target, data["slope"].number(), thresholds)


def cut_between(below: Floats, above: Floats) -> Floats:
    """Return the cut between two probabilities that have no row between them.

    It is the model's own cut of 0.5 if that lies there, as no row speaks against it.
    """
    return np.where((below < 0.5) & (above > 0.5), 0.5, below / 2 + above / 2)


def _is_one_score(target: Target, n_columns: int) -> bool:
    return not target.multilabel and n_columns <= 2


def _two_columns(negative: Floats, positive: Floats, target: Target) -> Floats:
    """Put the columns of two classes in the order of the scale."""
    return np.hstack(
        [positive, negative] if target.is_reversed else [negative, positive]
    )


def _single_score(outputs: Matrix, target: Target) -> Floats:
    """Return the only column, or the positive class's minus the other."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    negative, positive = outputs.T[::-1] if target.is_reversed else outputs.T
    with np.errstate(invalid="ignore", over="ignore"):
        difference = positive - negative
    # Two equal infinities have no difference.
    return np.where(np.isnan(difference), 0, difference)


def _clip_outliers(scores: Floats, weights: Floats) -> Floats:
    """Clip scores that lie far outside the central 96% of the weight.

    One wild extrapolation would otherwise flatten the link for every row.
    """
    order = np.argsort(scores)
    cumulative = np.cumsum(weights[order]) / weights.sum()
    low, high = scores[order[cumulative.searchsorted([0.02, 0.98])]].astype(np.float64)
    # If nearly all scores are equal, the few others are all that the link can use.
    margin = np.inf if high == low else 3 * (high - low)
    return scores.astype(np.float64).clip(low - margin, high + margin)


def _fit_sigmoid(sample: Sample) -> tuple[float, float]:
    """Return the likeliest slope and offset of one sigmoid for all tags' margins."""
    weights = sample.frequency_weights.repeat(sample.truth.shape[1])
    codes = dense(sample.truth).ravel().astype(np.intp)
    margins = _clip_outliers(sample.outputs.ravel(), weights)
    slope, (threshold,) = fit_cumulative_link(margins, codes, weights, 2)
    return slope, float(np.clip(-threshold, -MAX_MARGIN, MAX_MARGIN))


def _fit_softmax_slope(sample: Sample) -> float:
    """Return the likeliest slope, or inverse temperature, of a softmax of margins."""
    weights = sample.row_weights
    rows = np.arange(len(sample))
    centred = sample.outputs - sample.outputs.mean(axis=1, keepdims=True)
    cell_weights = weights.repeat(centred.shape[1])
    margins = _clip_outliers(centred.ravel(), cell_weights).reshape(centred.shape)
    spread = np.sqrt(np.average((margins**2).mean(axis=1), weights=weights)) or 1.0

    def loss(log_slope: float) -> float:
        log_proba = log_softmax(margins * (np.exp(log_slope) / spread), axis=1)
        return -float(weights @ log_proba[rows, sample.codes])

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 3)).x) / spread)


def _fit_weights(probas: list[Matrix], sample: Sample, loss: str) -> Floats:
    """Return the non-negative weights, summing to 1, that minimise "rps" or "brier".

    With residuals R, that is ``|R w|^2`` on the simplex. Non-negative least squares on
    R with a row of ones below it gives the same weights, up to their sum.
    """
    n_members = len(probas)
    gram = np.zeros((n_members, n_members))
    roots = np.sqrt(sample.row_weights)
    for rows in row_slices(len(sample), _BLOCK_CELLS // sample.truth.shape[1] + 1):
        errors = np.array([dense(proba[rows]) for proba in probas], dtype=np.float64)
        errors -= dense(sample.truth[rows])
        if loss == "rps":
            errors = errors.cumsum(axis=-1)
        flat = (errors * roots[rows, None]).reshape(n_members, -1)
        gram += flat @ flat.T
    gram = gram / (gram.diagonal().max() or 1) + _RIDGE * np.eye(n_members)
    # The Cholesky factor of R'R stands for R, and has only a row for each member.
    design = np.vstack([np.linalg.cholesky(gram).T, np.ones(n_members)])
    weights, _ = nnls(design, np.eye(len(design))[-1])
    return weights / weights.sum()


@dataclass(frozen=True)
class Member:
    """One model's name, its kind of output, and its columns among all the models'."""

    name: str
    response: str
    columns: slice


@dataclass(frozen=True, eq=False)
class BlendLink(Link):
    """A weighted mean of probabilities, from outputs that come side by side."""

    members: list[Member]
    links: list[Link]
    weights: Floats

    @classmethod
    def fit(
        cls, members: list[Member], sample: Sample, target: Target, loss: str
    ) -> Self:
        """Fit each member's link, then the weights that minimise "rps" or "brier"."""
        links = []
        probas = []
        for member in members:
            outputs = sample.outputs[:, member.columns]
            link = fit_link(member.response, sample.with_outputs(outputs), target)
            links.append(link)
            probas.append(link.transform(outputs))
        return cls(target, members, links, _fit_weights(probas, sample, loss))

    def transform(self, outputs: Matrix) -> Matrix:
        terms = zip(self.members, self.links, self.weights, strict=True)
        first, *rest = (
            weight * link.transform(outputs[:, member.columns])
            for member, link, weight in terms
        )
        return sum(rest, first)

    def describe(self) -> str:
        terms = [
            f"{weight:.2f} {short(member.name)}"
            for member, weight in zip(self.members, self.weights, strict=True)
        ]
        return "a blend of " + ", ".join(terms)

    def to_data(self) -> Plain:
        links = [link.to_data() for link in self.links]
        return {"kind": "blend", "links": links, "weights": self.weights}

    @classmethod
    def from_data(cls, data: Field, members: list[Member], target: Target) -> Self:
        data["kind"].text("blend")
        links = []
        for member, link in zip(
            members, data["links"].items(len(members)), strict=True
        ):
            n_columns = member.columns.stop - member.columns.start
            links.append(link_from_data(link, member.response, target, n_columns))
        weights = data["weights"].shares(len(members))
        return cls(target, members, links, weights)
