"""The distributions F of a cumulative link model: logistic, normal and Gumbel.

A row's class lies between two edges, which are its thresholds minus its score. So the
class has the probability ``F(upper) - F(lower)``.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import log_expit, log_ndtr, logit, ndtri

from skordinal._data._types import Floats


class LossTerms(NamedTuple):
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
    def quantile(self, p: Floats) -> Floats:
        """Return the z at which ``F(z) = p``."""

    @abstractmethod
    def log_cdf(self, z: Floats) -> Floats:
        """Return ``log(F(z))``."""

    def log_sf(self, z: Floats) -> Floats:
        """Return ``log(1 - F(z))``. This default is for a symmetric distribution."""
        return self.log_cdf(-z)

    @abstractmethod
    def loss_terms(self, lower: Floats, upper: Floats) -> LossTerms:
        """Return the loss between edges that may be infinite, with its derivatives.

        A loss that is too large for a float is not finite.
        """

    def probabilities(self, edges: Floats) -> Floats:
        """Return the mass between each row's successive edges."""
        with np.errstate(all="ignore"):
            cdf = np.exp(self.log_cdf(edges))
            sf = np.exp(self.log_sf(edges))
        return mass_between(edges, cdf, sf).clip(0)


def mass_between(edges: Floats, cdf: Floats, sf: Floats) -> Floats:
    """Return the mass between successive edges, given F and 1 - F at each."""
    # Far up the scale F rounds to 1, but its complement keeps every digit.
    return np.where(edges[:, :-1] > 0, sf[:, :-1] - sf[:, 1:], np.diff(cdf))


class _Logistic(Distribution):
    quantile = staticmethod(logit)
    log_cdf = staticmethod(log_expit)

    def loss_terms(self, lower: Floats, upper: Floats) -> LossTerms:
        # F(u) - F(l) = F(u) F(-l) / (1 + r), with r = 1 / (exp(u - l) - 1)
        below, lower_loss = _sigmoid_and_softplus(lower)
        above, upper_loss = _sigmoid_and_softplus(-upper)
        r = 1 / np.expm1(upper - lower)
        shared = r * (1 + r)
        return LossTerms(
            loss=np.log1p(r) + lower_loss + upper_loss,
            by_lower=below + r,
            by_upper=-above - r,
            by_lower_twice=below * (1 - below) + shared,
            by_upper_twice=above * (1 - above) + shared,
            by_both=-shared,
        )


def _sigmoid_and_softplus(z: Floats) -> tuple[Floats, Floats]:
    """Return ``1 / (1 + exp(-z))`` and ``log(1 + exp(z))``, from one exponential."""
    # Above 40 they are 1 and z, to the last digit.
    odds = np.exp(z.clip(-700, 40))
    return odds / (1 + odds), np.maximum(np.log1p(odds), z)


class _FromDensity(Distribution):
    """A distribution whose derivatives come from its density, by the general rule."""

    @abstractmethod
    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        """Return log f and its slope."""

    def loss_terms(self, lower: Floats, upper: Floats) -> LossTerms:
        # The mass is a difference of two tails, taken on the side where they are small.
        is_high = lower > 0
        log_larger = np.where(is_high, self.log_sf(lower), self.log_cdf(upper))
        log_smaller = np.where(is_high, self.log_sf(upper), self.log_cdf(lower))
        log_mass = log_larger + np.log(-np.expm1(log_smaller - log_larger))
        lower_ratio, lower_slope = self._density_ratio(lower, log_mass)
        upper_ratio, upper_slope = self._density_ratio(upper, log_mass)
        return LossTerms(
            loss=-log_mass,
            by_lower=lower_ratio,
            by_upper=-upper_ratio,
            by_lower_twice=lower_ratio * (lower_ratio + lower_slope),
            by_upper_twice=upper_ratio * (upper_ratio - upper_slope),
            by_both=-upper_ratio * lower_ratio,
        )

    def _density_ratio(self, z: Floats, log_mass: Floats) -> tuple[Floats, Floats]:
        """Return f / mass and the slope of log f, both 0 where f vanishes."""
        log_density, slope = self.log_density(z)
        ratio = np.exp(log_density - log_mass)
        return np.where(ratio > 0, ratio, 0), np.where(ratio > 0, slope, 0)


class _Normal(_FromDensity):
    quantile = staticmethod(ndtri)
    log_cdf = staticmethod(log_ndtr)

    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        return -(z**2 + np.log(2 * np.pi)) / 2, -z


class _Gumbel(_FromDensity):
    """The distribution ``F(z) = 1 - exp(-exp(z))``."""

    def quantile(self, p: Floats) -> Floats:
        return np.log(-np.log1p(-p))

    def log_cdf(self, z: Floats) -> Floats:
        # Below -40, F(z) is exp(z) to the last digit, and that would underflow.
        return np.where(z < -40, z, np.log(-np.expm1(-np.exp(z))))

    def log_sf(self, z: Floats) -> Floats:
        return -np.exp(z)

    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        return z - np.exp(z), -np.expm1(z)


# Each distribution, by the name of its link function.
DISTRIBUTIONS = {"logit": _Logistic(), "probit": _Normal(), "cloglog": _Gumbel()}
