"""The ``calibration`` part of a rule's document, as ONNX nodes.

Each step has the dtype that it has in ``predict``, so that outputs which tie there also
tie here. The formulas are part of the stored format.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from skordinal._calibration._compiled import (
    HIGH_FLOOR,
    LOW_FLOOR,
    MASS_FLOOR,
    MAX_POOLED_LOGIT,
    SQUASH,
)
from skordinal._calibration._links import MAX_MARGIN
from skordinal._calibration._multinomial import (
    CROSS_LOG_DIVISOR,
    ordinal_feature_matrices,
)
from skordinal._calibration._pooled import MIN_PROBABILITY
from skordinal._data._target import Target
from skordinal._data._types import Floats, Indices, Plain
from skordinal.export._graph import Tensor

# The degree of the polynomial in the normal tail. Each degree costs two nodes, and this
# one brings the relative error below 1e-11.
_TAIL_DEGREE = 20


@dataclass(frozen=True)
class Outputs:
    """One model's outputs, with ``width`` columns for a target's classes or tags."""

    values: Tensor
    width: int
    target: Target


def in_order(values: Tensor, sources: Indices, are_margins: bool) -> Tensor:
    """Return these columns, where one past the last stands for a class that has none.

    Such a class gets a probability of 0, or the lowest margin.
    """
    if are_margins:
        filler = values.apply("ReduceMin", [1]) - 1
    else:
        filler = values.columns([0]) * 0
    return values.graph.joined([values, filler]).columns(sources)


def numbers(values: object) -> Floats:
    """Read a document's list, in which an infinity is text."""
    return np.array(values, dtype=np.float64)


def calibrated(calibration: Plain, members: list[Outputs]) -> Tensor:
    """Return the probabilities after the link and every calibrator."""
    proba = apply_link(calibration["link"], members)
    for step in calibration["calibrators"]:
        proba = _CALIBRATORS[step["kind"]](step, proba, len(members[0].target))
    return proba


def position(link: Plain, members: list[Outputs]) -> Tensor:
    """Return the column that cuts apply to."""
    outputs = members[0]
    column = 0 if outputs.target.is_reversed else 1
    if link["kind"] == "blend":
        return apply_link(link, members).columns([column])
    if outputs.width == 1:
        return outputs.values.columns([0])
    positive = outputs.values.columns([column])
    if link["kind"] == "identity":
        return positive
    negative = outputs.values.columns([1 - column])
    # Two equal infinities have no difference.
    return positive.equals(negative).where(0, positive - negative)


def apply_link(link: Plain, members: list[Outputs]) -> Tensor:
    """Return the probabilities that a link makes of its members' outputs."""
    if link["kind"] != "blend":
        return _LINKS[link["kind"]](link, *members)
    terms = zip(link["weights"], link["links"], members, strict=True)
    first, *rest = (
        weight * apply_link(member_link, [member])
        for weight, member_link, member in terms
    )
    return sum(rest, first)


def _identity(link: Plain, outputs: Outputs) -> Tensor:
    p = outputs.values
    if outputs.width == len(outputs.target):
        return p
    return p.graph.joined([p, 1 - p] if outputs.target.is_reversed else [1 - p, p])


def _margins(link: Plain, outputs: Outputs) -> Tensor:
    margins = outputs.values.clip(-MAX_MARGIN, MAX_MARGIN)
    if outputs.width < len(outputs.target):
        # One column is the positive class's margin, and the other's is 0.
        margins = margins * ([1, 0] if outputs.target.is_reversed else [0, 1])
    logits = margins * link["slope"] + link["offset"]
    return sigmoid(logits) if outputs.target.multilabel else softmax(logits)


def _cumulative(link: Plain, outputs: Outputs) -> Tensor:
    scores = position(link, [outputs]).astype(np.float64) * link["slope"]
    return cumulative_proba(scores, numbers(link["thresholds"]), "logit")


def _multinomial(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    seen = np.array(step["seen"])
    shared = step["shared"]
    p = proba.columns(seen).astype(np.float64).clip(0, 1)
    low = (p + LOW_FLOOR).log()
    high = (p + HIGH_FLOOR).log()
    logits = p.graph.joined([p.apply("Sqrt"), low / CROSS_LOG_DIVISOR]) @ step["cross"]
    logits += shared[0] * low + shared[1] * high + step["bias"]
    if step["ordinal"]:
        by_rank, by_distance = ordinal_feature_matrices(n_classes, seen)
        logits += p @ (shared[2] * by_rank + shared[3] * by_distance)
    result = softmax(logits).astype(proba.dtype)
    if len(seen) == n_classes:
        return result
    # Spread the seen classes' columns to their places among all the classes.
    result @= np.eye(n_classes)[seen]
    if not step["keeps_unseen"]:
        return result
    is_unseen = ~np.isin(np.arange(n_classes), seen)
    kept = proba.clip(0, 1) * is_unseen
    total = kept.row_sums()
    return result * (1 - total).at_least(0) + kept / total.at_least(1)


def _pooled(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    by_raw, by_squashed, by_mass = step["slopes"]
    min_complement = float(np.finfo(proba.dtype.name).epsneg)
    odds = proba.clip(MIN_PROBABILITY, 1) / (1 - proba).clip(min_complement, 1)
    raw = odds.astype(np.float32).log()
    squashed = raw / (1 + raw.apply("Abs") / SQUASH)
    mass = _precise_sums(proba).astype(np.float32).at_least(0) + MASS_FLOOR
    shifts = by_mass * mass.log() + step["offsets"]
    logits = by_raw * raw + by_squashed * squashed + shifts
    result = (proba > 0).where(
        sigmoid(logits.clip(-MAX_POOLED_LOGIT, MAX_POOLED_LOGIT)), 0
    )
    return _normalize(result) if step["normalize"] else result


def _prior(step: Plain, proba: Tensor, n_classes: int) -> Tensor:
    return _normalize(proba * step["ratios"])


def softmax(logits: Tensor) -> Tensor:
    return _normalize((logits - logits.apply("ReduceMax", [1])).exp())


def _normalize(values: Tensor) -> Tensor:
    totals = _precise_sums(values)
    return values / totals.equals(0).where(1, totals)


def _precise_sums(values: Tensor) -> Tensor:
    return values.astype(np.float64).row_sums().astype(values.dtype)


_LINKS = {"identity": _identity, "margins": _margins, "cumulative": _cumulative}
_CALIBRATORS = {"multinomial": _multinomial, "pooled": _pooled, "prior": _prior}


def cumulative_proba(scores: Tensor, thresholds: Floats, link: str) -> Tensor:
    """Return the differences of ``F(thresholds - scores)``, for a column of scores."""
    edges = np.r_[-np.inf, thresholds, np.inf] - scores
    cdf, sf = _TAILS[link](edges)
    lower = np.arange(len(thresholds) + 1)
    upper = lower + 1
    # Far up the scale F rounds to 1, but its complement keeps every digit.
    return (edges.columns(lower) > 0).where(
        sf.columns(lower) - sf.columns(upper), cdf.columns(upper) - cdf.columns(lower)
    )


def sigmoid(logits: Tensor) -> Tensor:
    # Runtimes' own Sigmoid is coarse in the tails, and a calibrator takes logs there.
    return 1 / (1 + logits.apply("Neg").exp())


def _logistic_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    return sigmoid(z), sigmoid(z.apply("Neg"))


def _gumbel_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    hazard = z.exp()
    sf = hazard.apply("Neg").exp()
    # ONNX has no expm1. Below 1e-8, 1 - exp(-h) is h to eight digits.
    return (hazard < 1e-8).where(hazard, 1 - sf), sf


def _normal_tails(z: Tensor) -> tuple[Tensor, Tensor]:
    """Return the normal distribution's two tails. Runtimes have Erf in float32 only.

    The smaller tail is ``erfc(u) / 2`` at ``u = |z| / sqrt(2)``. With
    ``t = 2 / (2 + u)``, the ratio ``erfc(u) * exp(u**2) / t`` is smooth in t, from 0 to
    1, so a polynomial can stand for it.
    """
    u = z.apply("Abs") / np.sqrt(2)
    t = 2 / (2 + u)
    series = Chebyshev.interpolate(lambda t: erfcx(2 / t - 2) / t, _TAIL_DEGREE, [0, 1])
    # These are for the powers of 2 t - 1, in which they stay small.
    *coefficients, highest = series.convert(kind=Polynomial, domain=[0, 1]).coef
    centred = 2 * t - 1
    ratio = t.graph.constant(highest)
    for coefficient in reversed(coefficients):
        ratio = ratio * centred + coefficient
    smaller = ratio * t * (u * u).apply("Neg").exp() / 2
    is_low = z < 0
    return is_low.where(smaller, 1 - smaller), is_low.where(1 - smaller, smaller)


# Each gives F(z) and 1 - F(z), and is listed by the name of its link function.
_TAILS = {"logit": _logistic_tails, "probit": _normal_tails, "cloglog": _gumbel_tails}
