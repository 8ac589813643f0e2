"""Checks of users' parameters: numbers, flags and the budget of labels."""

import math
from numbers import Integral, Real
from typing import Literal, TypeAlias, TypeGuard, TypeVar

from sklearn.utils import check_scalar

T = TypeVar("T")

# How many labels a row gets. An int k means exactly k, and 0 means every label with a
# positive gain. A pair (fewest, most) means the labels with a positive gain, but no
# fewer and no more than that; None for most sets no upper limit.
Budget: TypeAlias = int | tuple[int, int | None]


class ParameterTypeError(TypeError, ValueError):
    """A parameter has the wrong type. As in scikit-learn, either base catches it."""


def check_parameter(
    value: T,
    name: str,
    kind: type | tuple[type, ...] = Real,
    *,
    min_val: float | None = None,
    max_val: float | None = None,
    include_boundaries: Literal["left", "right", "both", "neither"] = "both",
    allow_inf: bool = False,
) -> T:
    """Return a scalar parameter, if it has this type and lies within these limits.

    This is scikit-learn's ``check_scalar``, except that it also refuses NaN, which
    passes every comparison there, and infinity unless ``allow_inf`` is set.
    """
    if isinstance(value, Real) and not isinstance(value, Integral):
        is_valid = not math.isnan(value) if allow_inf else math.isfinite(value)
        if not is_valid:
            expected = "a number" if allow_inf else "a finite number"
            raise ValueError(f"{name} must be {expected}, got {value!r}.")
    try:
        check_scalar(
            value,
            name,
            kind,
            min_val=min_val,
            max_val=max_val,
            include_boundaries=include_boundaries,
        )
    except TypeError as error:
        raise ParameterTypeError(str(error)) from None
    return value


def check_budget(k: object, n_labels: int) -> Budget:
    """Return the budget as an int, or as a pair where no int means the same."""
    if _is_integer(k):
        if not 0 <= k <= n_labels:
            raise ValueError(
                f"k must be between 0 and the number of labels ({n_labels}), got {k}."
            )
        return int(k)
    fewest = most = None
    if isinstance(k, tuple | list) and len(k) == 2:
        fewest, most = k
    if not _is_integer(fewest) or not (most is None or _is_integer(most)):
        raise ValueError(
            f"k must be an integer, got {k!r}. A range is a pair of integers (fewest, "
            "most), where most may be None."
        )
    limit = n_labels if most is None else most
    if not (0 <= fewest <= limit and 1 <= limit <= n_labels):
        raise ValueError(
            "k=(fewest, most) must have 0 <= fewest <= most, with most between 1 and "
            f"the number of labels ({n_labels}), got {k!r}."
        )
    if most is None:
        return 0 if fewest == 0 else (int(fewest), None)
    if fewest == most:
        return int(most)
    return int(fewest), int(most)


def budget_range(k: Budget, n_labels: int) -> tuple[int, int]:
    """Return the fewest and the most labels that a row can get."""
    fewest, most = k if isinstance(k, tuple) else (k, k)
    return fewest, most or n_labels


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)
