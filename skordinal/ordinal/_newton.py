"""Damped Newton steps on the coefficients and the thresholds together."""

from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np

from skordinal._data import Floats
from skordinal.ordinal._likelihood import Inverse, Likelihood, Point

Outcome: TypeAlias = Literal["converged", "separable", "unfinished"]

# With this many rows for each parameter, the first steps see only every 16th row.
_PLENTY, _STRIDE = 500, 16


@dataclass(frozen=True)
class Solution:
    """``thresholds`` are on the scale of the likelihood's centred scores."""

    coef: Floats
    thresholds: Floats
    n_iter: int
    outcome: Outcome


def minimize(likelihood: Likelihood, max_iter: int, tol: float) -> Solution:
    """Stop with the first step that promises to gain no more than ``tol``."""
    point, gain = _start(likelihood), np.inf
    inverse: Inverse | None = None
    for n_iter in range(1, max_iter + 1):
        gradient = likelihood.gradient(point)
        # Where the Hessian is dear, keep it for as long as it converges fast.
        kept = _step(inverse, gradient) if inverse and _is_tall(likelihood) else None
        if kept is not None and kept[1] < gain / 100:
            step, gain = kept
        else:
            inverse = likelihood.inverse_hessian(point)
            step, gain = _step(inverse, gradient)
        moved = None if gain <= tol else _search(likelihood, point, step, gain)
        if moved is None:
            is_last = gain <= tol and _is_ordered(likelihood, point.x + step)
            x = point.x + step if is_last else point.x
            outcome = _judge(likelihood, step, gain, tol)
            return Solution(*likelihood.split(x), n_iter, outcome)
        point = moved
    return Solution(*likelihood.split(point.x), max_iter, "unfinished")


def _is_tall(likelihood: Likelihood) -> bool:
    n_parameters = len(likelihood.centre) + likelihood.codes.max()
    return bool(len(likelihood.codes) >= _PLENTY * n_parameters)


def _start(likelihood: Likelihood) -> Point:
    """Begin at the classes' shares, or at a rough fit to a sample if that is better."""
    codes, weights = likelihood.codes, likelihood.weights
    shares = np.bincount(codes, weights)
    if _is_tall(likelihood):
        rows = slice(None, None, _STRIDE)
        if np.bincount(codes[rows], minlength=len(shares)).all():
            sample = replace(
                likelihood,
                X=likelihood.X[rows].copy(),
                codes=codes[rows],
                weights=weights[rows] / weights[rows].sum(),
            )
            # So few steps cannot run far along a column that separates the sample.
            rough = minimize(sample, max_iter=4, tol=1e-3)
            point = likelihood.at(np.r_[rough.coef, rough.thresholds])
            if point.loss < -shares @ np.log(shares):
                inverse = sample.inverse_hessian(sample.at(point.x))
                step, gain = _step(inverse, likelihood.gradient(point))
                return _search(likelihood, point, step, gain, halvings=0) or point
    # A class of negligible weight must still start with some room.
    below = np.cumsum(shares + 1e-12)
    cuts = likelihood.distribution.quantile(below[:-1] / below[-1])
    return likelihood.at(np.r_[np.zeros_like(likelihood.centre), cuts])


def _step(inverse: Inverse, gradient: Floats) -> tuple[Floats, float]:
    """Return the Newton step, and the fall in the loss that it promises."""
    step = -inverse(gradient)
    return step, -float(gradient @ step) / 2


def _is_ordered(likelihood: Likelihood, x: Floats) -> bool:
    return bool((np.diff(likelihood.split(x)[1]) > 0).all())


def _search(
    likelihood: Likelihood, point: Point, step: Floats, gain: float, halvings: int = 40
) -> Point | None:
    """Halve the step until the thresholds rise and the loss falls enough."""
    for size in 0.5 ** np.arange(halvings + 1):
        if _is_ordered(likelihood, point.x + size * step):
            trial = likelihood.at(point.x + size * step)
            if trial.loss < point.loss - 1e-4 * size * gain:
                return trial
    return None


def _judge(likelihood: Likelihood, step: Floats, gain: float, tol: float) -> Outcome:
    """A last step that moves rows far, for no gain, is on its way to infinity."""
    if likelihood.alpha == 0:
        moves = likelihood.scores(likelihood.split(step)[0])
        if np.abs(moves).max() > 0.03 and gain < 1e-3 * (likelihood.weights @ moves**2):
            return "separable"
    # Rounding can hide a gain this small from the search.
    return "converged" if gain <= max(tol, 1e-9) else "unfinished"
