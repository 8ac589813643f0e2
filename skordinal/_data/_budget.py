"""How many labels a row may get."""

from numbers import Integral
from typing import TypeAlias, TypeGuard

# Exactly k labels; with 0, those with a positive gain; with (fewest, most), those with
# a positive gain, but no fewer and no more of the best. None sets no upper limit.
Budget: TypeAlias = int | tuple[int, int | None]


def check_budget(k: object, n_labels: int) -> Budget:
    """Return the budget as an int, or as a tuple where no int means the same."""
    if _is_integer(k):
        if not 0 <= k <= n_labels:
            raise ValueError(
                f"k must be between 0 and the number of labels ({n_labels}), got {k}."
            )
        return int(k)
    fewest, most = k if isinstance(k, tuple | list) and len(k) == 2 else (None, None)
    if not _is_integer(fewest) or not (most is None or _is_integer(most)):
        raise ValueError(
            f"k must be an integer, got {k!r}. A range is a pair of integers (fewest, "
            "most), where most may be None."
        )
    top = n_labels if most is None else most
    if not (0 <= fewest <= top and 1 <= top <= n_labels):
        raise ValueError(
            "k=(fewest, most) must have 0 <= fewest <= most, with most between 1 and "
            f"the number of labels ({n_labels}), got {k!r}."
        )
    if most is None:
        return (int(fewest), None) if fewest else 0
    return int(most) if fewest == most else (int(fewest), int(most))


def budget_range(k: Budget, n_labels: int) -> tuple[int, int]:
    """Return the fewest and the most labels that a row can get."""
    fewest, most = k if isinstance(k, tuple) else (k, k)
    return fewest, most or n_labels


def _is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, Integral) and not isinstance(value, bool)
