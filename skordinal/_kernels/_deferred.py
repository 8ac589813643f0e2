"""Kernels that are compiled only once a process has enough work for them.

Compiling takes seconds, and NumPy does a small fit in milliseconds. So the kernels that
a rule with one class per row runs have a second form in NumPy, which serves until it
has taken some time. Both forms write the very same bits, so no result shows which ran.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec

import numpy as np

from skordinal._kernels._jit import kernel

P = ParamSpec("P")

_VARIABLE = "SKORDINAL_COMPILE_AFTER"
# More spares larger jobs the compiler, and is lost on each job that needs it anyway.
_DEFAULT_SECONDS = "0.5"


@dataclass
class Allowance:
    """The processor time that the NumPy forms may still take, all of them together."""

    seconds: float

    @classmethod
    def from_environment(cls) -> "Allowance":
        text = os.environ.get(_VARIABLE) or _DEFAULT_SECONDS
        try:
            return cls(float(text))
        except ValueError:
            raise ValueError(
                f"The environment variable {_VARIABLE} must be a number of seconds, "
                f"got {text!r}."
            ) from None


ALLOWANCE = Allowance.from_environment()


def deferred_kernel(
    in_numpy: Callable[P, None],
) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """Make a kernel for which ``in_numpy`` stands in while the allowance lasts.

    The result can be called only from Python.
    """

    def decorate(func: Callable[P, None]) -> Callable[P, None]:
        compiled = kernel(func)

        @wraps(func)
        def run(*args: P.args, **kwargs: P.kwargs) -> None:
            if ALLOWANCE.seconds > 0:
                began = time.thread_time()
                # A kernel reports no underflow or overflow either.
                with np.errstate(all="ignore"):
                    in_numpy(*args, **kwargs)
                spent = time.thread_time() - began
                ALLOWANCE.seconds -= spent
            else:
                compiled(*args, **kwargs)

        return run

    return decorate
