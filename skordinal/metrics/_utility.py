"""A formula as the solver needs it: to be maximised, finite, and with a gradient."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NoReturn

import numpy as np

from skordinal._autodiff import (
    MAX_COUNTS,
    UNTRACEABLE,
    by_autograd,
    by_differences,
    by_tracing,
    contradicts,
    has_kinks,
)
from skordinal._data._types import Floats, Traced
from skordinal.metrics._form import Confusion, Form

Formula = Callable[[Traced], Traced]
_Differentiator = Callable[[Formula, Confusion], tuple[float, Confusion]]
# A point, and the value and the gradient there.
_Linearization = tuple[Confusion, float, Confusion]

# Added to the counts where a formula is undefined. A larger one shows in the value, and
# a smaller one is lost to rounding beside counts near 1.
_NUDGE = 1e-12
# For finite differences, a count is at least this share of its value under guessing. A
# smaller one drowns in rounding error, and a larger one moves the point further.
_MIN_DIFFERENCED_SHARE = 1e-4


@dataclass(frozen=True)
class Utility:
    """A function of a confusion array, or of a stack of them.

    ``batched`` is true for our own formulas, which take any further leading axes. A
    user's function is called on one confusion at a time. A ``separable`` one is a sum
    over labels, and gives a label's own term when it gets that label's counts alone.
    """

    formula: Formula
    form: Form
    name: str
    batched: bool = False
    separable: bool = False
    # Whether each way to a gradient that was checked gave a wrong one.
    _is_wrong: dict[_Differentiator, bool] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    def of(self, inner: Formula) -> "Utility":
        """Return the composition ``self(inner(C))``."""
        return replace(self, formula=lambda C: self.formula(inner(C)))

    def scaled(self, factor: float, offset: float = 0.0) -> "Utility":
        """Return ``factor * self(C) + offset``."""
        if factor == 1 and offset == 0:
            return self
        return replace(self, formula=lambda C: factor * self.formula(C) + offset)

    def __call__(self, confusion: Confusion) -> float:
        """Evaluate it, taking a user's 0 / 0 as 0."""
        with np.errstate(all="ignore"):
            value = self._scalar(confusion)
            if not math.isfinite(value):
                value = self._scalar(self._nudge(confusion))
        if not math.isfinite(value):
            raise ValueError(f"metric {self.name} must be finite, got {value}.")
        return value

    def each(self, confusions: Confusion) -> Floats:
        """Evaluate it on each confusion along the first axis."""
        if not self.batched:
            return np.array(list(map(self, confusions)))
        with np.errstate(all="ignore"):
            values = self.formula(confusions)
            undefined = ~np.isfinite(values)
            if undefined.any():
                values[undefined] = self.formula(self._nudge(confusions[undefined]))
        return values

    def tangent(
        self, confusion: Confusion, smoothing: float = 1e-9
    ) -> tuple[float, Confusion]:
        """Return the offset and the gradient of a tangent plane.

        It touches at a point moved by ``smoothing`` towards random guessing, where a
        count of zero, at which a slope can be infinite or misleading, is positive.
        """
        point: Confusion = self.form.guessing(confusion) - confusion
        point *= smoothing
        point += confusion
        with np.errstate(all="ignore"):
            try:
                point, value, gradient = self._differentiate_checked(by_tracing, point)
            except UNTRACEABLE as error:
                point, value, gradient = self._differentiate_untraceable(
                    confusion, point, error
                )
        return value - float(np.vdot(gradient, point)), gradient

    def has_kinks(self, confusion: Confusion) -> bool:
        """Return whether it takes a minimum or maximum, as worst-class metrics do."""
        with np.errstate(all="ignore"):
            if has_kinks(self.formula, confusion):
                return True
        return self._bends_where_classes_tie(confusion.shape)

    def _bends_where_classes_tie(self, shape: tuple[int, ...]) -> bool:
        """Return whether its slope changes at the point where all counts are equal.

        This finds a class that is picked by argmin, which leaves nothing in the trace.
        """
        tie = np.full(shape, self.form.even(shape[-1]).max())
        step = 1e-6 * tie * np.random.default_rng(0).random(tie.shape)
        step *= 1 + self.form.hits(shape[-1])
        level = self(tie)
        up = self(tie + step) - level
        down = self(tie - step) - level
        # Where it is smooth, the two changes cancel but for curvature and rounding.
        return abs(up + down) > 1e-3 * abs(up - down) + 1e-12 * abs(level)

    def unit(self, n_labels: int) -> float:
        """Return its magnitude, to the nearest power of 1,024: 1 for most metrics."""
        even = self.form.even(n_labels)
        offset, gradient = self.tangent(even)
        size = abs(offset) + np.vdot(np.abs(gradient), even)
        return 1024.0 ** round(math.log(size or 1, 1024))

    def _scalar(self, confusion: Confusion) -> float:
        # A user's function may write into its arguments.
        value = self.formula(confusion if self.batched else confusion.copy())
        if getattr(value, "size", 1) != 1:
            raise ValueError(
                f"metric {self.name} must return a scalar, got shape {value.shape}. "
                "Average over the labels, for example with np.mean."
            )
        return float(value.item() if hasattr(value, "item") else value)

    def _differentiate_checked(
        self, differentiate: _Differentiator, smoothed: Confusion
    ) -> _Linearization:
        """Differentiate, but first compare a user's function once with a difference."""
        if not self.batched and differentiate not in self._is_wrong:
            # A count of 0, or a tie between two counts, could hide a wrong slope.
            shares = np.random.default_rng(1).uniform(0.25, 0.75, smoothed.shape)
            probe: Confusion = smoothed + shares * (
                self.form.guessing(smoothed) - smoothed
            )
            probe, _, gradient = self._differentiate(differentiate, probe)
            self._is_wrong[differentiate] = contradicts(self, probe, gradient)
        if self._is_wrong.get(differentiate):
            raise ValueError("its traced gradient disagrees with its values")
        return self._differentiate(differentiate, smoothed)

    def _differentiate(
        self, differentiate: _Differentiator, smoothed: Confusion
    ) -> _Linearization:
        """Differentiate at a smoothed point, or next to it if that is undefined."""
        for is_nudged in False, True:
            point = self._nudge(smoothed) if is_nudged else smoothed
            value, gradient = differentiate(self.formula, point)
            if not math.isfinite(value):
                continue
            if not self.batched and not math.isclose(
                value, self._scalar(point), rel_tol=1e-6, abs_tol=1e-9
            ):
                raise ValueError("it gives another value when it is traced")
            if np.isfinite(gradient).all():
                return point, value, gradient
            # A count that smoothing left at 0 has no rows, so no rule can change it.
            undefined = ~np.isfinite(gradient)
            if not smoothed[undefined].any():
                gradient[undefined] = 0
                return point, value, gradient
        raise ValueError("its gradient is not finite")

    def _differentiate_untraceable(
        self, confusion: Confusion, point: Confusion, error: Exception
    ) -> _Linearization:
        """Differentiate what the tracer could not follow, or say why that fails."""
        reason = f"it has more than {MAX_COUNTS:,} counts, {confusion.size:,}"
        if confusion.size <= MAX_COUNTS:
            floor = _MIN_DIFFERENCED_SHARE * self.form.guessing(confusion)
            point = np.maximum(confusion, floor)
            linearization = by_differences(self, point)
            if linearization is not None:
                return linearization
            reason = "it is not smooth"
        elif "autograd" in sys.modules:
            with suppress(*UNTRACEABLE):
                return self._differentiate_checked(by_autograd, point)
        raise TypeError(
            f"metric {self.name} cannot be differentiated: {error}. Finite differences "
            f"do not serve either, as {reason}. Write it with arithmetic and NumPy "
            "functions, without assigning into arrays, out= or float()."
        ) from error

    def _nudge(self, confusion: Confusion) -> Confusion:
        """Make every count positive, so that no ratio is 0 / 0.

        The hits get far less than the other counts, so such a ratio comes out near 0.
        """
        hits = self.form.hits(confusion.shape[-1])
        # A batch with amounts counts them in further rows.
        hits = np.pad(hits, [(0, confusion.shape[-2] - len(hits)), (0, 0)])
        return confusion + np.where(hits, _NUDGE**2, _NUDGE)


def unavailable(message: str) -> Callable[..., NoReturn]:
    """Return a formula that raises this error when it is evaluated.

    A problem is posed, and so checked, before its metric is `informed`, and also for a
    row-wise metric or a function that JSON could not hold. None of those evaluates it.
    """

    def refuse(*counts: Traced) -> NoReturn:
        raise ValueError(message)

    return refuse
