"""How far each label's counts lean on the probabilities, not the observed labels."""

from numbers import Real

import numpy as np

from skordinal._data import Floats, Sample
from skordinal._solver import Problem

# Under "auto", a label with this many positives counts half against each.
_HALF_SHARE = 300.0
# One rising curve fits two classes well, while the best of many cuts is mostly luck.
_HALF_SHARE_OF_TWO = 3000.0
_PLENTY = 100


def check_shrinkage(shrinkage: object) -> None:
    """Raise unless it is "auto" or a share."""
    is_number = isinstance(shrinkage, Real) and not isinstance(shrinkage, bool)
    if not (is_auto(shrinkage) or (is_number and 0 <= shrinkage <= 1)):  # type: ignore[operator]
        raise ValueError(
            f"shrinkage must be 'auto' or a number from 0 to 1, got {shrinkage!r}."
        )


def is_auto(setting: object) -> bool:
    return isinstance(setting, str) and setting == "auto"


def shares(
    shrinkage: str | float, problem: Problem, sample: Sample, calibrated: bool
) -> Floats:
    """Return each label's share of expected counts."""
    positives = sample.evidence @ sample.truth
    # Expected counts are only as good as the probabilities behind them.
    automatic = calibrated * _HALF_SHARE / (_HALF_SHARE + positives)
    if problem.target.is_binary:
        automatic[:] = (
            calibrated * _HALF_SHARE_OF_TWO / (_HALF_SHARE_OF_TWO + positives.min())
        )
    # A label with no positive is still in the metric, and only its probabilities can
    # guide it. A class that never occurs is not, and constraints see neither.
    guided = problem.target.multilabel and not problem.bounds
    share = automatic if is_auto(shrinkage) else shrinkage
    return np.where((positives > 0) | guided, share, 0.0)


def is_plentiful(sample: Sample) -> bool:
    """Tell whether every label has the positives to make an observed score reliable."""
    positives = sample.evidence @ sample.truth
    return bool(np.all((positives == 0) | (positives >= _PLENTY)))
