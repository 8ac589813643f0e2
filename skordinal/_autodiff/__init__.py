"""Gradients of functions that are written in plain NumPy.

The function runs on a `Tracer`, which records each operation through NumPy's dispatch
protocols, so no other library is changed.
"""

from skordinal._autodiff._gradients import (
    MAX_COUNTS,
    UNTRACEABLE,
    by_autograd,
    by_differences,
    by_tracing,
    contradicts,
    has_kinks,
)

__all__ = [
    "MAX_COUNTS",
    "UNTRACEABLE",
    "by_autograd",
    "by_differences",
    "by_tracing",
    "contradicts",
    "has_kinks",
]
