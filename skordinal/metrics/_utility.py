"""A formula as the solver needs it: to be maximised, finite, and with a gradient."""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skordinal.metrics._autodiff import differentiate, has_kinks

Confusion = NDArray[np.float64]
Formula = Callable[[Any], Any]

_TINY = 1e-12
_UNTRACEABLE = AttributeError, NotImplementedError, TypeError, ValueError


@dataclass(frozen=True)
class Utility:
    """A function to maximise, of a confusion array or a stack of them."""

    formula: Formula
    form: str
    name: str

    def __call__(self, confusion: Confusion) -> float:
        """Evaluate it, taking a user's 0 / 0 as 0."""
        with np.errstate(all="ignore"):
            value = self._scalar(confusion)
            if not math.isfinite(value):
                value = self._scalar(self._nudged(confusion))
        if not math.isfinite(value):
            raise ValueError(f"metric {self.name} must be finite, got {value}.")
        return value

    def tangent(
        self, confusion: Confusion, smoothing: float = 1e-9
    ) -> tuple[float, Confusion]:
        """Return the offset and the gradient of a tangent plane.

        It touches at a point moved by ``smoothing`` towards random guessing, where a
        count of zero, at which a slope can be infinite or misleading, is positive.
        """
        point = confusion + smoothing * (self._guessing(confusion) - confusion)
        value, gradient = self._traced(differentiate, point)
        if not math.isfinite(value):
            point = self._nudged(point)
            value, gradient = self._traced(differentiate, point)
        # What is still not finite belongs to a label that has no positives.
        gradient[~np.isfinite(gradient)] = 0
        return value - float(np.sum(gradient * point)), gradient

    def has_kinks(self, confusion: Confusion) -> bool:
        """Tell whether it takes a minimum or maximum, as worst-class metrics do."""
        if self._traced(has_kinks, confusion):
            return True
        # A class picked by argmin, or by Python's min, leaves nothing in the trace.
        # It shows as a bend where all classes tie.
        tie = np.full(confusion.shape, self._even(confusion.shape[-1]).max())
        nudge = 1e-6 * tie * np.random.default_rng(0).random(tie.shape)
        nudge *= 1 + self._is_hit(tie)
        level = self(tie)
        up, down = self(tie + nudge) - level, self(tie - nudge) - level
        return abs(up + down) > 1e-3 * abs(up - down) + 1e-12 * abs(level)

    def unit(self, n_labels: int) -> float:
        """Return its magnitude, to the nearest power of 1,024: 1 for most metrics."""
        even = self._even(n_labels)
        offset, gradient = self.tangent(even)
        size = abs(offset) + np.vdot(np.abs(gradient), even)
        return 1024.0 ** round(math.log(size or 1, 1024))

    def _scalar(self, confusion: Confusion) -> float:
        value = self.formula(confusion)
        if getattr(value, "size", 1) != 1:
            raise ValueError(
                f"metric {self.name} must return a scalar, got shape {value.shape}. "
                "Average over the labels, for example with np.mean."
            )
        return float(value.item() if hasattr(value, "item") else value)

    def _traced(self, apply: Callable[..., Any], point: Confusion) -> Any:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Output seems independent of input")
            try:
                return apply(self.formula, point)
            except _UNTRACEABLE as error:
                raise TypeError(
                    f"metric {self.name} cannot be differentiated: {error}. Write it "
                    "with arithmetic and NumPy functions, without assigning into "
                    "arrays, out=, float(), item() or np.array()."
                ) from error

    def _guessing(self, confusion: Confusion) -> Confusion:
        """Spread each true outcome evenly over the decisions."""
        if self.form == "matrix":
            return confusion.mean(axis=-1, keepdims=True)
        half = (confusion[..., :2, :] + confusion[..., 2:, :]) / 2
        return np.concatenate([half, half], axis=-2)

    def _nudged(self, confusion: Confusion) -> Confusion:
        """Make every count positive, and the hits far the smallest."""
        return confusion + np.where(self._is_hit(confusion), _TINY**2, _TINY)

    def _is_hit(self, confusion: Confusion) -> Confusion:
        return np.eye(confusion.shape[-1]) if self.form == "matrix" else np.eye(4, 1)

    def _even(self, n_labels: int) -> Confusion:
        """Return a stack of one confusion, whose counts are all equal."""
        if self.form == "matrix":
            return np.full((1, n_labels, n_labels), 1 / n_labels**2)
        return np.full((1, 4, n_labels), 0.25)
