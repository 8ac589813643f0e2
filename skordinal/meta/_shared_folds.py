"""Cross-fitting a base model. A blend shares the folds, and draws none of its own."""

from collections.abc import Callable
from functools import partial

from sklearn.base import BaseEstimator

from skordinal._data import Target
from skordinal._fitting import BaseModel, CrossFit, Folds, cross_fit, last_step, refit
from skordinal.meta._blend import BlendClassifier, blend_base, cross_fit_blend


def base_of(estimator: BaseEstimator, target: Target) -> BaseModel:
    last = last_step(estimator)
    if isinstance(last, BlendClassifier):
        return blend_base(last, target)
    return BaseModel.of(estimator, target)


def cross_fit_base(
    estimator: BaseEstimator,
    base: BaseModel,
    folds: Folds,
    n_jobs: int | None,
    keep_models: bool,
) -> tuple[CrossFit, Callable[[], BaseEstimator]]:
    """Return the out-of-fold outputs, and a call that fits the model on all rows."""
    if isinstance(last_step(estimator), BlendClassifier):
        sample, models, refit_blend = cross_fit_blend(
            estimator, base, folds.training, folds.splits, n_jobs, keep_models
        )
        return CrossFit(sample, models), refit_blend
    fitted = cross_fit(estimator, base, folds, n_jobs, keep_models)
    return fitted, partial(refit, estimator, base, folds)
