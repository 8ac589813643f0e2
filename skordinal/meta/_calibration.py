"""Choosing a calibrator."""

from typing import Any

from skordinal.meta._calibration_multinomial import (
    MAX_CLASSES,
    MultinomialCalibrator,
    fit_multinomial,
)
from skordinal.meta._calibration_pooled import PooledCalibrator, fit_pooled
from skordinal.meta._problem import Sample
from skordinal.meta._shrinkage import evidence
from skordinal.meta._target import Target

Calibrator = MultinomialCalibrator | PooledCalibrator

_METHODS = "auto", "multinomial", "pooled"


def check_calibration(calibration: Any, target: Target) -> None:
    """Raise unless it names a method that suits the target."""
    if calibration is None:
        return
    if not isinstance(calibration, str) or calibration not in _METHODS:
        raise ValueError(
            f"calibration must be one of {list(_METHODS)} or None, got "
            f"{calibration!r}. For scikit-learn's methods, wrap the estimator in "
            "CalibratedClassifierCV."
        )
    few_classes = target.scale is not None and len(target.classes) <= MAX_CLASSES
    if calibration == "multinomial" and not few_classes:
        got = "is multi-label" if target.scale is None else f"has {len(target.classes)}"
        raise ValueError(
            f"calibration='multinomial' needs one of at most {MAX_CLASSES} classes per "
            f"row, but y {got}. Use 'pooled' or 'auto'."
        )


def fit_calibrator(method: str, sample: Sample, ordinal: bool) -> Calibrator:
    """Fit on held-out rows. With ``ordinal``, neighbours inform each other."""
    proba, weights = sample.proba, evidence(sample)
    few_classes = sample.truth.ndim == 1 and proba.shape[1] <= MAX_CLASSES
    if method != "pooled" and few_classes:
        return fit_multinomial(proba, sample.truth, weights, ordinal)
    return fit_pooled(proba, sample.indicator, weights, sample.truth.ndim == 1)


def calibrated(calibrator: Calibrator | None, proba: Any) -> Any:
    """Return the probabilities that the rule acts on."""
    return proba if calibrator is None else calibrator.transform(proba)
