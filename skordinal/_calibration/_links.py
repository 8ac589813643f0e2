"""Links: from each kind of output to first probabilities, a column for each class."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_softmax, logit, softmax

from skordinal._calibration._cumulative import class_probabilities, fit_cumulative
from skordinal._data import Field, Floats, Matrix, Plain, Sample, Target, dense
from skordinal._streaming import gathered

RESPONSES = "proba", "logits", "score"

# Two numbers need no more cells than this. Beyond it, rows are skipped evenly.
_MAX_CELLS = 2**18


class Link(Protocol):
    """Two classes may come as one column. Cuts use ``position`` and ``midpoint``."""

    @property
    def has_position(self) -> bool:
        """Whether the outputs are one number per row: a score, or two classes'."""

    def transform(self, outputs: Matrix) -> Matrix:
        """Return probabilities."""

    def untuned(self, outputs: Matrix) -> Matrix:
        """Return values whose argmax, top k or excess over 0.5 the model would pick."""

    def position(self, outputs: Matrix) -> Floats:
        """Return the one number per row that rises with the classes."""

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        """Return the position half-way between two."""

    def describe(self) -> str | None: ...

    def to_data(self) -> Plain: ...


@dataclass(frozen=True, eq=False)
class _Identity:
    target: Target

    @property
    def has_position(self) -> bool:
        return self.target.is_binary

    def transform(self, outputs: Matrix) -> Matrix:
        if outputs.shape[1] == len(self.target):
            return outputs
        return np.hstack([1 - dense(outputs), dense(outputs)])

    def untuned(self, outputs: Matrix) -> Matrix:
        return self.transform(outputs)

    def position(self, outputs: Matrix) -> Floats:
        return dense(outputs)[:, -1]

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        return below / 2 + above / 2

    def describe(self) -> str | None:
        return None

    def to_data(self) -> Plain:
        return {"kind": "identity"}


@dataclass(frozen=True, eq=False)
class _Margins:
    """A softmax over classes, or a sigmoid for each tag, of ``slope * x + offset``."""

    target: Target
    slope: float = 1.0
    offset: float = 0.0

    @property
    def has_position(self) -> bool:
        return self.target.is_binary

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
        return _difference(outputs)

    def midpoint(self, below: Floats, above: Floats) -> Floats:
        """Halve the probabilities, so that logits get the cut that those would."""
        return logit(expit(below) / 2 + expit(above) / 2)

    def describe(self) -> str | None:
        name = "a sigmoid" if self.target.multilabel else "a softmax"
        return name if self.slope == 1 else f"{name} with a fitted scale"

    def to_data(self) -> Plain:
        return {"kind": "margins", "slope": self.slope, "offset": self.offset}

    def _margins(self, outputs: Matrix) -> Floats:
        margins = outputs.clip(-1e30, 1e30)
        if margins.shape[1] == len(self.target):
            return margins
        return np.hstack([np.zeros_like(margins), margins])


@dataclass(frozen=True, eq=False)
class _Cumulative:
    """``P(class <= j) = sigmoid(thresholds[j] - slope * score)``."""

    slope: float
    thresholds: Floats

    @property
    def has_position(self) -> bool:
        return len(self.thresholds) > 0

    def transform(self, outputs: Matrix) -> Matrix:
        scores = self.position(outputs).astype(np.float64)
        return class_probabilities(scores, self.slope, self.thresholds)

    def untuned(self, outputs: Matrix) -> Matrix:
        return self.transform(outputs)

    def position(self, outputs: Matrix) -> Floats:
        return _difference(outputs)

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
        return _Identity(target)
    if response == "logits":
        return _Margins(target)
    if _is_one_score(target, sample.outputs.shape[1]):
        scores = _tamed(_difference(sample.outputs), sample.row_weights)
        fitted = fit_cumulative(scores, sample.codes, sample.row_weights, len(target))
        return _Cumulative(*fitted)
    rows = sample.take(np.arange(0, len(sample), sample.outputs.size // _MAX_CELLS + 1))
    rows = rows.reading(gathered(rows.outputs))
    if not target.multilabel:
        return _Margins(target, _temperature(rows))
    weights, codes = rows.row_weights.repeat(len(target)), dense(rows.truth).ravel()
    margins = _tamed(rows.outputs.ravel(), weights)
    slope, (threshold,) = fit_cumulative(margins, codes.astype(np.intp), weights, 2)
    return _Margins(target, slope, float(np.clip(-threshold, -1e30, 1e30)))


def link_from_data(data: Field, response: str, target: Target, n_columns: int) -> Link:
    if response == "proba":
        data["kind"].text("identity")
        return _Identity(target)
    if response == "logits" or not _is_one_score(target, n_columns):
        data["kind"].text("margins")
        return _Margins(target, data["slope"].number(), data["offset"].number())
    data["kind"].text("cumulative")
    thresholds = data["thresholds"].array(len(target) - 1, infinite=True)
    data["thresholds"].require((thresholds[:-1] <= thresholds[1:]).all(), "never fall")
    return _Cumulative(data["slope"].number(), thresholds)


def _is_one_score(target: Target, n_columns: int) -> bool:
    return not target.multilabel and n_columns <= 2


def _difference(outputs: Matrix) -> Floats:
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    with np.errstate(invalid="ignore", over="ignore"):
        difference = outputs[:, 1] - outputs[:, 0]
    return np.where(np.isnan(difference), 0, difference)


def _tamed(scores: Floats, weights: Floats) -> Floats:
    """Clip wild extrapolations, one of which would flatten the link for every row."""
    order = np.argsort(scores)
    reach = np.cumsum(weights[order]) / weights.sum()
    low, high = scores[order[reach.searchsorted([0.02, 0.98])]].astype(np.float64)
    room = 3 * (high - low) or np.inf
    return scores.astype(np.float64).clip(low - room, high + room)


def _temperature(sample: Sample) -> float:
    """Return the likeliest slope of a softmax over the margins."""
    weights, rows = sample.row_weights, np.arange(len(sample))
    margins = sample.outputs - sample.outputs.mean(axis=1, keepdims=True)
    margins = _tamed(margins.ravel(), weights.repeat(margins.shape[1])).reshape(
        margins.shape
    )
    spread = np.sqrt(np.average((margins**2).mean(axis=1), weights=weights)) or 1.0

    def loss(log_slope: float) -> float:
        log_proba = log_softmax(margins * (np.exp(log_slope) / spread), axis=1)
        return -float(weights @ log_proba[rows, sample.codes])

    return float(np.exp(minimize_scalar(loss, bounds=(-4, 3)).x) / spread)
