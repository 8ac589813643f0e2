"""Gradients of functions that are written in plain NumPy.

The function runs on a `Tracer`, which records each operation through NumPy's dispatch
protocols, so no other library is changed.
"""

from skordinal._autodiff._differences import MAX_COUNTS, by_differences
from skordinal._autodiff._trace import UNTRACEABLE, by_autograd, by_tracing, has_kinks

__all__ = [
    "MAX_COUNTS",
    "UNTRACEABLE",
    "by_autograd",
    "by_differences",
    "by_tracing",
    "has_kinks",
]
