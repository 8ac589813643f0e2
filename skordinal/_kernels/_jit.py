"""How kernels are compiled and cached, and when.

Compiling takes seconds, and NumPy does a small fit in milliseconds. So the kernels that
a small fit runs have a second form in NumPy, which serves until it has taken some time.
Both forms write the very same bits, so no result shows which ran.
"""

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, wraps
from types import ModuleType
from typing import TYPE_CHECKING, Any, ParamSpec

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload, register_jitable

from skordinal._data._types import Array, T

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher

P = ParamSpec("P")

# Kernels allocate nothing, so reference counting is off: it would cost an atomic
# operation for each array handed to a helper, on every row.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
# What a cache file that was cut short gives. A full disk gives an OSError. No kernel
# raises any of these.
_DAMAGE_ERRORS = EOFError, pickle.UnpicklingError

_VARIABLE = "SKORDINAL_COMPILE_AFTER"
# More spares larger jobs the compiler, and is lost on each job that needs it anyway.
_DEFAULT_SECONDS = "0.5"

if sys.platform != "win32":
    # A fork waits for any thread that is compiling, or the child would inherit a lock
    # that no thread of its own can release.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(func: Callable[P, T]) -> Callable[P, T]:
    """Compile a function on first use, and cache it on disk where that is possible.

    The result can be called from Python and from other kernels.
    """
    uncached: Callable[P, T] = numba.njit(**_OPTIONS)(func)
    compiled: Callable[P, T]
    try:
        compiled = _cached(func)
    except (OSError, RuntimeError):
        compiled = uncached

    @wraps(func)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        nonlocal compiled
        if compiled is func:
            raise RuntimeError(
                "skordinal's kernels run only when compiled. Unset the environment "
                "variable NUMBA_DISABLE_JIT."
            )
        try:
            try:
                return compiled(*args, **kwargs)
            except _DAMAGE_ERRORS:
                # This empties the function's cache, so the next call writes it anew.
                # It is asked of a copy, as other threads may be running our code.
                _cached(func).recompile()
                return compiled(*args, **kwargs)
        except (OSError, *_DAMAGE_ERRORS):
            compiled = uncached
            return compiled(*args, **kwargs)

    # This lets other kernels call the wrapper, which is plain Python.
    overload(run, jit_options=_OPTIONS, strict=False)(lambda *args: func)  # type: ignore[arg-type]
    return run


def helper(func: Callable[P, T]) -> Callable[P, T]:
    """Compile a function into the kernels that call it. Python calls it as it is."""
    options: dict[str, Any] = _OPTIONS | {
        "forceinline": True,
        "no_cpython_wrapper": True,
    }
    registered: Callable[P, T] = register_jitable(**options)(func)
    return registered


def read_only(array: Array) -> Array:
    """Return a read-only view, so that writable input needs no second compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def _cached(func: Callable[..., object]) -> "Dispatcher":
    """Return numba's dispatcher for a function, with a cache on disk."""
    # numba names a cache file after the function, and watches only its own module.
    func.__qualname__ = f"{func.__name__}_{_fingerprint(func.__module__)}"
    try:
        return numba.njit(cache=True, **_OPTIONS)(func)
    finally:
        func.__qualname__ = func.__name__


@cache
def _fingerprint(module_name: str) -> str:
    """Hash the sources and constants that a module's kernels can inline."""
    digest = hashlib.sha256()
    # The list grows during the loop, by each module of ours that one in it uses.
    names = [module_name]
    for name in names:
        module = sys.modules[name]
        digest.update(module.__loader__.get_data(module.__file__))  # type: ignore[union-attr]
        for value in list(vars(module).values()):
            if isinstance(value, int | float):
                digest.update(repr(value).encode())
            elif isinstance(value, ModuleType) or callable(value):
                key = "__name__" if isinstance(value, ModuleType) else "__module__"
                home = str(getattr(value, key, ""))
                if home.startswith("skordinal.") and home not in names:
                    names.append(home)
    return digest.hexdigest()[:12]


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
    in_numpy: Callable[P, T],
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Make a kernel for which ``in_numpy`` stands in while the allowance lasts.

    The result can be called only from Python.
    """

    def decorate(func: Callable[P, T]) -> Callable[P, T]:
        compiled = kernel(func)

        @wraps(func)
        def run(*args: P.args, **kwargs: P.kwargs) -> T:
            if ALLOWANCE.seconds <= 0:
                return compiled(*args, **kwargs)
            began = time.thread_time()
            # A kernel reports no underflow or overflow either.
            with np.errstate(all="ignore"):
                result = in_numpy(*args, **kwargs)
            spent = time.thread_time() - began
            ALLOWANCE.seconds -= spent
            return result

        return run

    return decorate
