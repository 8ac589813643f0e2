"""How far each label's counts lean on the probabilities, not the observed labels."""

from numbers import Real
from typing import Any

import numpy as np

from skordinal.meta._problem import Sample
from skordinal.rules._jit import Array

# Under "auto", a label with this many positives counts half against each.
_HALF_SHARE = 300.0
_PLENTY = 100
# Beyond this total, a prior of half a row would be lost to rounding.
_MOST_EVIDENCE = 1e12


def check_shrinkage(shrinkage: Any) -> None:
    """Raise unless it is "auto" or a share."""
    is_number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (is_auto(shrinkage) or (is_number and 0 <= shrinkage <= 1)):
        raise ValueError(
            f"shrinkage must be 'auto' or a number from 0 to 1, got {shrinkage!r}."
        )


def is_auto(setting: Any) -> bool:
    return isinstance(setting, str) and setting == "auto"


def shares(
    shrinkage: Any, sample: Sample, calibrated: bool, constrained: bool
) -> Array:
    """Return each label's share of expected counts."""
    positives = evidence(sample) @ sample.indicator
    if is_auto(shrinkage):
        # Expected counts are only as good as the probabilities behind them.
        shrinkage = calibrated * _HALF_SHARE / (_HALF_SHARE + positives)
    # A label with no positive is still in the metric, and only its probabilities can
    # guide it. A class that never occurs is not, and constraints see neither.
    guided = sample.truth.ndim == 2 and not constrained
    return np.where((positives > 0) | guided, shrinkage, 0.0)


def is_plentiful(sample: Sample) -> bool:
    """Tell whether every label has the positives to make an observed score reliable."""
    positives = evidence(sample) @ sample.indicator
    return bool(np.all((positives == 0) | (positives >= _PLENTY)))


def evidence(sample: Sample) -> Array:
    """Return how many observations each row is worth.

    A weight counts as that many rows, unless the mean is below 1: weights that were
    scaled to sum to 1 do not make the data any smaller.
    """
    if sample.weights is None:
        return np.ones(len(sample.rows))
    unit = min(sample.weights.mean(), 1)
    return sample.weights / max(unit, sample.weights.sum() / _MOST_EVIDENCE)
