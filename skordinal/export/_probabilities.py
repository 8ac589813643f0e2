"""The ``calibration`` part of a rule's document, as nodes.

Each step has the dtype that it has in ``predict``, so that outputs which tie there also
tie here. The numbers in the formulas are part of the stored format.
"""

from dataclasses import dataclass

import numpy as np

from skordinal._calibration import (
    HIGH_FLOOR,
    LEAST_MASS,
    LEAST_PROBABILITY,
    LOW_FLOOR,
    SQUASH,
)
from skordinal._data import Floats, Plain
from skordinal.export._graph import Tensor


@dataclass(frozen=True)
class Outputs:
    """One model's outputs, with ``width`` columns for ``n_classes`` classes or tags."""

    values: Tensor
    width: int
    n_classes: int
    multilabel: bool


def numbers(values: object) -> Floats:
    """Read a document's list, in which an infinity is text."""
    return np.array(values, dtype=np.float64)


def calibrated(calibration: Plain, members: list[Outputs]) -> Tensor:
    proba = _linked(calibration["link"], members)
    for step in calibration["calibrators"]:
        proba = _CALIBRATORS[step["kind"]](step, proba, members[0].n_classes)
    return proba


def position(link: Plain, members: list[Outputs]) -> Tensor:
    """Return the column that cuts apply to."""
    if link["kind"] == "blend":
        return _linked(link, members).columns([1])
    (outputs,) = members
    last = outputs.values.columns([outputs.width - 1])
    if link["kind"] == "identity" or outputs.width == 1:
        return last
    first = outputs.values.columns([0])
    # Two equal infinities have no difference.
    return last.equals(first).where(0, last - first)


def _linked(link: Plain, members: list[Outputs]) -> Tensor:
    if link["kind"] != "blend":
        return _LINKS[link["kind"]](link, *members)
    terms = zip(link["weights"], link["links"], members, strict=True)
    first, *rest = (w * _linked(own, [member]) for w, own, member in terms)
    return sum(rest, first)


def _identity(link: Plain, outputs: Outputs) -> Tensor:
    p = outputs.values
    return p if outputs.width == outputs.n_classes else p.graph.joined([1 - p, p])


def _margins(link: Plain, outputs: Outputs) -> Tensor:
    margins = outputs.values.clip(-1e30, 1e30)
    if outputs.width < outputs.n_classes:
        margins = margins * [0, 1]
    logits = margins * link["slope"] + link["offset"]
    return _sigmoid(logits) if outputs.multilabel else _softmax(logits)


def _cumulative(link: Plain, outputs: Outputs) -> Tensor:
    scores = position(link, [outputs]).astype(np.float64) * link["slope"]
    thresholds = numbers(link["thresholds"])
    lower = np.r_[-np.inf, thresholds] - scores
    upper = np.r_[thresholds, np.inf] - scores
    # Far up the scale two sigmoids both round to 1, but their complements do not.
    sign = (lower > 0).astype(np.float64) * -2 + 1
    return sign * (_sigmoid(sign * upper) - _sigmoid(sign * lower))


def _multinomial(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    seen, shared = np.array(step["seen"]), step["shared"]
    p = proba.columns(seen).astype(np.float64).clip(0, 1)
    low, high = (p + LOW_FLOOR).log(), (p + HIGH_FLOOR).log()
    logits = p.graph.joined([p.apply("Sqrt"), low / 16]) @ step["cross"]
    logits += shared[0] * low + shared[1] * high + step["bias"]
    if step["ordinal"]:
        rank = np.linspace(-2, 2, n_classes)[seen]
        distance = 2 * np.abs(rank[:, None] - rank)
        logits += p @ (shared[2] * np.outer(rank, rank) + shared[3] * distance)
    result = _softmax(logits).astype(proba.dtype)
    if len(seen) == n_classes:
        return result
    result @= np.eye(n_classes)[seen]
    if not step["keeps_unseen"]:
        return result
    own = proba.clip(0, 1) * ~np.isin(np.arange(n_classes), seen)
    total = own.row_sums()
    return result * (1 - total).at_least(0) + own / total.at_least(1)


def _pooled(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    by_raw, by_squashed, by_mass = step["slopes"]
    least_rest = float(np.finfo(proba.dtype.name).epsneg)
    odds = proba.clip(LEAST_PROBABILITY, 1) / (1 - proba).clip(least_rest, 1)
    raw = odds.astype(np.float32).log()
    squashed = raw / (1 + raw.apply("Abs") / SQUASH)
    mass = _precise_sums(proba).astype(np.float32).at_least(0) + LEAST_MASS
    shifts = by_mass * mass.log() + step["offsets"]
    logits = by_raw * raw + by_squashed * squashed + shifts
    result = (proba > 0).where(_sigmoid(logits.clip(-60, 60)), 0)
    return _normalized(result) if step["normalize"] else result


def _prior(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    return _normalized(proba * step["ratios"])


def _sigmoid(logits: Tensor) -> Tensor:
    # Runtimes' own Sigmoid is coarse in the tails, where the logit is read back.
    return 1 / (1 + logits.apply("Neg").exp())


def _softmax(logits: Tensor) -> Tensor:
    return _normalized((logits - logits.apply("ReduceMax", [1])).exp())


def _normalized(values: Tensor) -> Tensor:
    totals = _precise_sums(values)
    return values / totals.equals(0).where(1, totals)


def _precise_sums(values: Tensor) -> Tensor:
    return values.astype(np.float64).row_sums().astype(values.dtype)


_LINKS = {"identity": _identity, "margins": _margins, "cumulative": _cumulative}
_CALIBRATORS = {"multinomial": _multinomial, "pooled": _pooled, "prior": _prior}
