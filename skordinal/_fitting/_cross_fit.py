"""Out-of-fold outputs, and the model that is fitted on all rows."""

from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

from skordinal._data import Matrix, Sample, stacked, take
from skordinal._fitting._base_model import BaseModel
from skordinal._fitting._fold_models import FoldModel, fit_fold, set_aside
from skordinal._fitting._folds import Folds
from skordinal._fitting._leaks import warn_if_trained_on, warn_of_unknown_classes


@dataclass(frozen=True)
class CrossFit:
    """The held-out rows that have any weight, and the folds' models if kept."""

    sample: Sample
    models: list[FoldModel]


def cross_fit(
    estimator: BaseEstimator,
    base: BaseModel,
    folds: Folds,
    n_jobs: int | None = None,
    keep_models: bool = False,
) -> CrossFit:
    """Get each row's outputs from a model that did not train on it."""
    models = []
    if folds.frozen:
        outputs = base.outputs(estimator, folds.X)
        if base.method != "predict" and not base.target.multilabel:
            warn_of_unknown_classes(estimator, folds.truth, base.target)
        warn_if_trained_on(estimator, outputs, folds.truth)
    else:
        y = base.y(folds.truth)
        results = Parallel(n_jobs=n_jobs)(
            delayed(_run)(estimator, base, folds, y, number, keep_models)
            for number in range(len(folds.splits))
        )
        outputs = stacked([part for part, _ in results])
        models = [model for _, model in results if model is not None]
    if len(folds.rows) < len(folds.tested):
        outputs = outputs[np.flatnonzero(np.isin(folds.tested, folds.rows))]
    weights = None if folds.weights is None else folds.weights[folds.rows]
    return CrossFit(
        Sample(outputs, folds.truth[folds.rows], weights, folds.rows), models
    )


def refit(estimator: BaseEstimator, base: BaseModel, folds: Folds) -> BaseEstimator:
    """Return the model, fitted on all rows unless it is frozen."""
    if folds.frozen:
        return estimator
    y = base.y(folds.truth)
    rows, stop = set_aside(estimator, base, folds, y, np.arange(y.shape[0]))
    if stop is None:
        return base.fit(estimator, folds.X, y, folds.fit_params)
    X, params = folds.take(rows, None)
    return base.fit(estimator, X, y[rows], params, stop)


def _run(
    estimator: BaseEstimator,
    base: BaseModel,
    folds: Folds,
    y: Matrix,
    number: int,
    keep_model: bool,
) -> tuple[Matrix, FoldModel | None]:
    split = folds.splits[number]
    try:
        model = fit_fold(estimator, base, folds, y, split)
        outputs = model.outputs(base, take(folds.X, split[1]))
    except Exception as error:
        _name_the_fold(error, base, folds, number)
        raise
    return outputs, model if keep_model else None


def _name_the_fold(
    error: Exception, base: BaseModel, folds: Folds, number: int
) -> None:
    """Add to the message, and keep the type that callers may be catching."""
    train = folds.splits[number][0]
    note = f"This was in fold {number + 1} of {len(folds.splits)}, with {len(train)} "
    note += "training rows"
    lost = np.setdiff1d(folds.truth.indices, folds.truth[train].indices)[:20]
    if len(lost):
        note += f" and none of {[base.target.labels[i] for i in lost]}"
    if len(error.args) == 1 and isinstance(error.args[0], str):
        error.args = (f"{error.args[0]}\n{note}.",)
    else:
        error.add_note(f"{note}.")
