"""A formula as the solver needs it: to be maximised, finite, and with a gradient."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from autograd import make_vjp
from autograd.core import VJPNode
from autograd.tracer import Node, notrace_primitives, trace
from numpy.typing import NDArray

from skordinal.metrics._metric import Formula

Confusion = NDArray[np.float64]

_TINY = 1e-12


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
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Output seems independent of input")
            value, gradient = self._differentiate(point)
            if not math.isfinite(value):
                point = self._nudged(point)
                value, gradient = self._differentiate(point)
        # What is still not finite belongs to a label that has no positives.
        gradient[~np.isfinite(gradient)] = 0
        return value - float(np.sum(gradient * point)), gradient

    def has_kinks(self, confusion: Confusion) -> bool:
        """Tell whether it takes a minimum or maximum, as worst-class metrics do."""
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Output seems independent of input")
            _, last = trace(_KinkNode.new_root(), self.formula, confusion)
        return last is not None and last.has_kinks

    def _scalar(self, confusion: Confusion) -> float:
        value = self.formula(confusion)
        if getattr(value, "size", 1) != 1:
            raise ValueError(
                f"metric {self.name} must return a scalar, got shape {value.shape}. "
                "Average over the labels, for example with np.mean."
            )
        return float(value.item() if hasattr(value, "item") else value)

    def _differentiate(self, point: Confusion) -> tuple[float, Confusion]:
        pull_back, value = make_vjp(self.formula)(point)
        gradient = pull_back(np.ones_like(value))
        return np.asarray(value).item(), np.require(gradient, np.float64, "W")

    def _guessing(self, confusion: Confusion) -> Confusion:
        """Spread each true outcome evenly over the decisions."""
        if self.form == "matrix":
            return confusion.mean(axis=-1, keepdims=True)
        half = (confusion[..., :2, :] + confusion[..., 2:, :]) / 2
        return np.concatenate([half, half], axis=-2)

    def _nudged(self, confusion: Confusion) -> Confusion:
        """Make every count positive, and the hits far the smallest."""
        is_hit = np.eye(confusion.shape[-1]) if self.form == "matrix" else np.eye(4, 1)
        return confusion + np.where(is_hit, _TINY**2, _TINY)


class _KinkNode(Node):
    """Records whether a traced value went through a minimum or a maximum."""

    def __init__(
        self, value: Any, fun: Any, args: Any, kwargs: Any, argnums: Any, parents: Any
    ) -> None:
        name = fun.__name__
        self.has_kinks: bool = (
            any(parent.has_kinks for parent in parents)
            or name in {"min", "max", "amin", "amax", "sort", "abs", "absolute"}
            # With one traced side, it is a guard against dividing by zero.
            or (name in {"minimum", "maximum"} and len(parents) == 2)
        )

    def initialize_root(self) -> None:
        self.has_kinks = False


# Comparisons and shapes must come out as plain values, as they do in a gradient.
notrace_primitives[_KinkNode] = notrace_primitives[VJPNode]
