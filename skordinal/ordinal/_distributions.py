"""The noise behind each link, and the likelihood of falling between two edges."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_ndtr, logit, ndtri

from skordinal._data import Floats


class Terms(NamedTuple):
    """Each row's loss, ``-log(F(upper) - F(lower))``, and its derivatives."""

    loss: Floats
    by_lower: Floats
    by_upper: Floats
    by_lower_twice: Floats
    by_upper_twice: Floats
    by_both: Floats


class Distribution(ABC):
    """A distribution F with a log-concave density f, which makes the loss convex."""

    @abstractmethod
    def quantile(self, p: Floats) -> Floats: ...

    @abstractmethod
    def log_below(self, z: Floats) -> Floats: ...

    def log_above(self, z: Floats) -> Floats:
        return self.log_below(-z)

    @abstractmethod
    def terms(self, lower: Floats, upper: Floats) -> Terms:
        """Take edges that may be infinite. A loss too large to hold is not finite."""

    def probabilities(self, edges: Floats) -> Floats:
        """Return the mass between each row's successive edges."""
        with np.errstate(all="ignore"):
            below, above = np.exp(self.log_below(edges)), np.exp(self.log_above(edges))
        # Far up the scale F rounds to 1, but its complement keeps every digit.
        high = edges[:, :-1] > 0
        return np.where(high, above[:, :-1] - above[:, 1:], np.diff(below)).clip(0)


class _Logistic(Distribution):
    def quantile(self, p: Floats) -> Floats:
        return logit(p)

    def log_below(self, z: Floats) -> Floats:
        return log_expit(z)

    def terms(self, lower: Floats, upper: Floats) -> Terms:
        # F(u) - F(l) = F(u) F(-l) / (1 + r), with r = 1 / (exp(u - l) - 1)
        (below, low), (above, high) = _sigmoid(lower), _sigmoid(-upper)
        r = 1 / np.expm1(upper - lower)
        shared = r * (1 + r)
        return Terms(
            np.log1p(r) + low + high,
            below + r,
            -above - r,
            below * (1 - below) + shared,
            above * (1 - above) + shared,
            -shared,
        )


def _sigmoid(z: Floats) -> tuple[Floats, Floats]:
    """Return ``1 / (1 + exp(-z))`` and ``log(1 + exp(z))``, from one exponential."""
    # Above 40 they are 1 and z, to the last digit.
    odds = np.exp(z.clip(-700, 40))
    return odds / (1 + odds), np.maximum(np.log1p(odds), z)


class _FromDensity(Distribution):
    @abstractmethod
    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        """Return log f and its slope."""

    def terms(self, lower: Floats, upper: Floats) -> Terms:
        high = lower > 0
        whole = np.where(high, self.log_above(lower), self.log_below(upper))
        excess = np.where(high, self.log_above(upper), self.log_below(lower))
        log_mass = whole + np.log(-np.expm1(excess - whole))
        (b, b_slope), (a, a_slope) = (self._ratio(z, log_mass) for z in (lower, upper))
        return Terms(-log_mass, b, -a, b * (b + b_slope), a * (a - a_slope), -a * b)

    def _ratio(self, z: Floats, log_mass: Floats) -> tuple[Floats, Floats]:
        """Return f / mass and the slope of log f, both 0 where f vanishes."""
        log_density, slope = self.log_density(z)
        ratio = np.exp(log_density - log_mass)
        return np.where(ratio > 0, ratio, 0), np.where(ratio > 0, slope, 0)


class _Normal(_FromDensity):
    def quantile(self, p: Floats) -> Floats:
        return ndtri(p)

    def log_below(self, z: Floats) -> Floats:
        return log_ndtr(z)

    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        return -(z**2 + np.log(2 * np.pi)) / 2, -z


class _Gumbel(_FromDensity):
    """``F(z) = 1 - exp(-exp(z))``."""

    def quantile(self, p: Floats) -> Floats:
        return np.log(-np.log1p(-p))

    def log_below(self, z: Floats) -> Floats:
        # Below -40, F(z) is exp(z) to the last digit, and that would underflow.
        return np.where(z < -40, z, np.log(-np.expm1(-np.exp(z))))

    def log_above(self, z: Floats) -> Floats:
        return -np.exp(z)

    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        return z - np.exp(z), -np.expm1(z)


LINKS = {"logit": _Logistic(), "probit": _Normal(), "cloglog": _Gumbel()}
