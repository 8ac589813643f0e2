"""A formula as the solver needs it: to be maximised, finite, and with a gradient."""

import math
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from skordinal._autodiff import (
    MAX_COUNTS,
    UNTRACEABLE,
    by_autograd,
    by_differences,
    by_tracing,
    has_kinks,
)
from skordinal._data import Floats, Traced
from skordinal.metrics._form import Confusion, Form

Formula = Callable[[Traced], Traced]
_Method = Callable[[Formula, Confusion], tuple[float, Confusion]]
# A point, and the value and the gradient there.
_Touch = tuple[Confusion, float, Confusion]

_TINY = 1e-12
# Differences need counts that are well above the rounding error.
_FLOOR = 1e-4


@dataclass(frozen=True)
class Utility:
    """A function of a confusion array, or of a stack of them.

    If it is ``batched``, its formula is our own: it takes any further leading axes.
    """

    formula: Formula
    form: Form
    name: str
    batched: bool = False

    def of(self, inner: Formula) -> "Utility":
        """Return it as a function of what ``inner`` takes."""
        return replace(self, formula=lambda C: self.formula(inner(C)))

    def scaled(self, factor: float, offset: float = 0.0) -> "Utility":
        if (factor, offset) == (1, 0):
            return self
        return replace(self, formula=lambda C: factor * self.formula(C) + offset)

    def __call__(self, confusion: Confusion) -> float:
        """Evaluate it, taking a user's 0 / 0 as 0."""
        with np.errstate(all="ignore"):
            value = self._scalar(confusion)
            if not math.isfinite(value):
                value = self._scalar(self._nudged(confusion))
        if not math.isfinite(value):
            raise ValueError(f"metric {self.name} must be finite, got {value}.")
        return value

    def each(self, confusions: Confusion) -> Floats:
        """Evaluate it along a first axis."""
        if not self.batched:
            return np.array(list(map(self, confusions)))
        with np.errstate(all="ignore"):
            values = self.formula(confusions)
            undefined = ~np.isfinite(values)
            if undefined.any():
                values[undefined] = self.formula(self._nudged(confusions[undefined]))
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
                point, value, gradient = self._exact(by_tracing, point)
            except UNTRACEABLE as error:
                point, value, gradient = self._untraced(confusion, point, error)
        return value - float(np.vdot(gradient, point)), gradient

    def has_kinks(self, confusion: Confusion) -> bool:
        """Tell whether it takes a minimum or maximum, as worst-class metrics do."""
        with np.errstate(all="ignore"):
            if has_kinks(self.formula, confusion):
                return True
        # A class picked by argmin leaves nothing in the trace. It shows as a bend where
        # all classes tie.
        tie = np.full(confusion.shape, self.form.even(confusion.shape[-1]).max())
        nudge = 1e-6 * tie * np.random.default_rng(0).random(tie.shape)
        nudge *= 1 + self.form.hits(confusion.shape[-1])
        level = self(tie)
        up, down = self(tie + nudge) - level, self(tie - nudge) - level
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
        if isinstance(value, float):
            return float(value)
        if getattr(value, "size", 1) != 1:
            raise ValueError(
                f"metric {self.name} must return a scalar, got shape {value.shape}. "
                "Average over the labels, for example with np.mean."
            )
        return float(value.item() if hasattr(value, "item") else value)

    def _exact(self, differentiate: _Method, smoothed: Confusion) -> _Touch:
        """Differentiate at a smoothed point, or next to it if that is undefined."""
        for is_nudged in False, True:
            point = self._nudged(smoothed) if is_nudged else smoothed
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

    def _untraced(
        self, confusion: Confusion, point: Confusion, error: Exception
    ) -> _Touch:
        """Differentiate what the tracer could not follow, or say why that fails."""
        reason = f"it has more than {MAX_COUNTS:,} counts, {confusion.size:,}"
        if confusion.size <= MAX_COUNTS:
            point = np.maximum(confusion, _FLOOR * self.form.guessing(confusion))
            if touch := by_differences(self, point):
                return touch
            reason = "it is not smooth"
        elif "autograd" in sys.modules:
            with suppress(*UNTRACEABLE):
                return self._exact(by_autograd, point)
        raise TypeError(
            f"metric {self.name} cannot be differentiated: {error}. Finite differences "
            f"do not serve either, as {reason}. Write it with arithmetic and NumPy "
            "functions, without assigning into arrays, out= or float()."
        ) from error

    def _nudged(self, confusion: Confusion) -> Confusion:
        """Make every count positive, and the hits far the smallest."""
        hits = self.form.hits(confusion.shape[-1])
        return confusion + np.where(hits, _TINY**2, _TINY)
