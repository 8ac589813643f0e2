"""How far to tighten a bound on the tuning rows so that it holds on the population."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import betainc, ndtri

from skordinal._data import Floats, Matrix, warn
from skordinal.constraints._bounds import Bound, Proportion
from skordinal.constraints._evidence import Evidence, column

# A quantile of simulated values rests on this many beyond it, within a budget of cells.
_TAIL_DRAWS = 200
_MOST_CELLS = 2**24
_FEWEST_DRAWS = 20
# In simulations a free cut gained up to this multiple of the cube root of a variance.
_OPTIMISM = 1.3
# The gap to expect on new rows draws a warning if it is this far above the tolerance.
_NOTABLE_EXCESS = 0.04


class InfeasibleError(ValueError):
    """No rule that meets the constraints was found."""


class TooFewRowsError(InfeasibleError):
    """The rows are too few to support a confidence."""


@dataclass(frozen=True)
class Promise:
    """A bound that may fail on the population with probability ``risk``.

    ``n_cuts`` cuts of the rule move the quantity. ``scale`` multiplies the number of
    rows, to learn how many would be enough.
    """

    bound: Bound
    risk: float
    n_cuts: int = 1
    scale: float = 1.0

    def at_best(self, evidence: Evidence) -> Bound:
        """Return a tightened bound that any rule needs; the policy is not read."""
        bound, proportion = self.bound, self.bound.proportion
        if proportion is None or self._floor <= 0:
            return bound
        is_fixed = proportion.among != "selected"
        shares = evidence.among(proportion) if is_fixed else evidence.shares
        size = _whole(self.scale * evidence.effective_size(shares))
        self._require_rows(size, proportion)
        count = self._least_count(size)
        return self._at_rate((math.ceil(count) if is_fixed else count) / size)

    def needed(self, evidence: Evidence, proba: Matrix) -> Bound:
        """Return the bound that this rule must meet on these rows."""
        bound, proportion = self.bound, self.bound.proportion
        if proportion is None:
            limit = bound.limit + bound.sign * self._allowance(evidence)
            return replace(bound, limit=limit)
        if self._floor <= 0:
            return bound
        shares = evidence.among(proportion)
        size = evidence.effective_size(shares)
        # Weights that go with the outcome leave fewer rows (Korn and Graubard).
        value, error = evidence.value(bound), evidence.standard_error(bound)
        if 0 < value < 1 and error**2 * size > value * (1 - value) * (1 + 1e-6):
            size = value * (1 - value) / error**2
        size = max(_whole(self.scale * size), self._fewest_rows)
        count = self._least_count(size)
        if proportion.among != "selected":
            return self._at_rate(math.ceil(count) / size)
        scores = column(proba, proportion.label)
        count += self._luck(evidence, proportion, scores, count / size, size)
        return self._at_rate(count / size)

    def is_too_thin(self, evidence: Evidence) -> bool:
        """Tell whether a rule selects so few rows that no value would be enough."""
        proportion = self.bound.proportion
        if proportion is None or self._floor <= 0:
            return False
        size = self.scale * evidence.effective_size(evidence.among(proportion))
        return _whole(size) < self._fewest_rows

    @property
    def _floor(self) -> float:
        """A cap on a proportion is a floor on the rest."""
        return self.bound.limit if self.bound.sign > 0 else 1 - self.bound.limit

    def _at_rate(self, rate: float) -> Bound:
        return replace(self.bound, limit=rate if self.bound.sign > 0 else 1 - rate)

    @property
    def _fewest_rows(self) -> int:
        """With fewer, a rate at the floor too often gives nothing but successes."""
        return math.ceil(math.log(self.risk) / math.log(self._floor))

    def _require_rows(self, size: int, proportion: Proportion) -> None:
        promise = f"{self.bound}, at confidence_level={self.bound.confidence_level:g},"
        if self._floor >= 1:
            raise TooFewRowsError(
                f"{promise} cannot be shown by any number of rows. Loosen the bound or "
                "drop the confidence."
            )
        if size < self._fewest_rows:
            raise TooFewRowsError(
                f"{promise} needs at least {self._fewest_rows} {proportion.rows}, got "
                f"{size}. Rows of unequal weight count for fewer."
            )

    def _least_count(self, size: int) -> float:
        """Solve ``P(Binomial(size, floor) >= count) = risk`` (Clopper and Pearson)."""

        def excess(count: float) -> float:
            return float(betainc(count, size - count + 1, self._floor) - self.risk)

        count = brentq(excess, 1e-12, size) if excess(size) < 0 else size
        return float(count + self._optimism(size * self._floor * (1 - self._floor)))

    def _optimism(self, variance: float) -> float:
        """Return what a count of this variance gains from cuts that follow its noise.

        The bound pins one cut. Each other one settles where its rows happen to look
        good, and gains about the cube root of their variance (Chernoff's rate).
        """
        gain = _OPTIMISM * (variance / self.n_cuts) ** (1 / 3)
        return float((self.n_cuts - 1) * gain)

    def _luck(
        self,
        evidence: Evidence,
        proportion: Proportion,
        scores: Floats,
        rate: float,
        size: int,
    ) -> float:
        """Return the hits that a precision gains by being the best of many cuts.

        As the cut falls, the hits above those needed are a random walk. With variance v
        and a drift of -d a row, it peaks v / 2d above its start, or about 0.6 less in
        whole steps. The drift is read from the next rows, less a standard error.
        """
        if self.bound.sign < 0:
            return 0.0
        order = np.argsort(-scores, kind="stable")
        reach = np.cumsum(evidence.shares[order])
        selected = evidence.among(proportion).sum()
        stop = min(4 * selected, 1)
        first, last = np.searchsorted(reach, [min(selected, stop / 2), stop])
        window, shares = order[first : last + 1], np.zeros(len(order))
        shares[window] = evidence.shares[window]
        beyond = shares @ column(evidence.truth, proportion.label) / shares.sum()
        variance = self._floor * (1 - self._floor)
        noise = math.sqrt(variance / (self.scale * evidence.effective_size(shares)))
        drift = max((self._floor + rate) / 2 - beyond - noise, 1e-9)
        return float(np.clip(variance / (2 * drift) - 0.6, 0, (variance * size) ** 0.5))

    def _allowance(self, evidence: Evidence) -> float:
        """Return how much better than on the population the quantity may look here.

        The simulation knows skew, empty cells and the largest of many gaps. The delta
        method knows that one row moves the counts of several labels.
        """
        bound = self.bound
        n_draws = _affordable(math.ceil(_TAIL_DRAWS / self.risk), evidence)
        values = bound.sign * evidence.simulate(bound, n_draws, 1.0, self.scale)
        worst = values.mean() + ndtri(self.risk) * values.std()
        if n_draws * self.risk >= _FEWEST_DRAWS:
            worst = np.quantile(values, self.risk)
        error = evidence.standard_error(bound) / self.scale**0.5
        noise = max(
            bound.sign * evidence.value(bound) - worst, -ndtri(self.risk) * error
        )
        # The optimism, in standard errors, hardly depends on this guess at a variance.
        variance = self.scale * evidence.effective_size(evidence.shares) / 16
        return float(noise + error * self._optimism(variance) / variance**0.5)


def promises_of(
    bounds: list[Bound], n_groups: int, n_cuts: int, scale: float
) -> dict[int, Promise]:
    """Share the risk among the bounds with a confidence, so that they hold together.

    Each group's rule has ``n_cuts`` cuts.
    """

    def moving(bound: Bound) -> int:
        if bound.gap:
            return 1
        return n_groups * (min(n_cuts, 2) if bound.proportion else n_cuts)

    levels = {i: b.confidence_level for i, b in enumerate(bounds) if b.confidence_level}
    return {
        i: Promise(bounds[i], (1 - level) / len(levels), moving(bounds[i]), scale)
        for i, level in levels.items()
    }


def warn_of_small_groups(bound: Bound, evidence: Evidence) -> None:
    """Warn if sampling error alone will open a gap that is far over its tolerance."""
    if not bound.gap or bound.confidence_level or bound.holds(1 + _NOTABLE_EXCESS):
        return
    expected = evidence.simulate(bound, _affordable(200, evidence), 0.0).mean()
    if expected > bound.limit + max(bound.limit, _NOTABLE_EXCESS):
        warn(
            f"The {bound.quantity.name} is within {bound.limit:g} on the tuning rows, "
            f"but expect about {expected:.2f} on new rows, as the groups are too small "
            "to measure it so finely. Merge groups, add rows, or set a wider tolerance "
            "with confidence_level=."
        )


def _affordable(n_draws: int, evidence: Evidence) -> int:
    return max(min(n_draws, _MOST_CELLS // evidence.stack.size), _FEWEST_DRAWS)


def _whole(size: float) -> int:
    return math.floor(size * (1 + 1e-9))
