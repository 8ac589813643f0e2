"""Users' own functions as metrics."""

import inspect
from collections.abc import Callable
from typing import Any

from skordinal.metrics._metric import Metric

_ARGUMENTS = {"label": ("tp", "fp", "fn", "tn"), "matrix": ("C",)}


def takes_label_counts(func: Callable[..., Any]) -> bool:
    """Tell ``f(tp, fp, fn, tn)`` from a score function or a scorer."""
    required = [
        parameter
        for parameter in inspect.signature(func).parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
    ]
    return len(required) == len(_ARGUMENTS["label"])


def function_metric(
    func: Callable[..., Any],
    confusion: str,
    greater_is_better: bool,
    argument: str = "func",
) -> Metric:
    """Check that ``func`` takes a confusion array of the given form, and wrap it."""
    if confusion not in _ARGUMENTS:
        raise ValueError(f"confusion must be 'label' or 'matrix', got {confusion!r}.")
    names = _ARGUMENTS[confusion]
    try:
        inspect.signature(func).bind(*names)
    except TypeError as error:
        raise TypeError(
            f"{argument} must be a function of ({', '.join(names)}) that returns a "
            f"scalar, got {func!r}: {error}."
        ) from None
    return Metric(
        name=getattr(getattr(func, "func", func), "__name__", type(func).__name__),
        confusion=confusion,
        greater_is_better=bool(greater_is_better),
        _func=func,
        _any_class=confusion == "matrix",
    )
