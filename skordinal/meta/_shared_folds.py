"""Cross-fitting a base model. A blend shares the folds, and draws none of its own."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from skordinal._calibration import BlendLink
from skordinal._data import Indices, Sample, Target
from skordinal._fitting import BaseModel, CrossFit, Folds, cross_fit, fresh, refit
from skordinal.meta._blend import BlendClassifier, finish, members_of, plan
from skordinal.meta._members import Panel, SideBySide, Unblended

# The rows of a lone split are blended in this many parts.
_N_PARTS = 5


def base_of(estimator: BaseEstimator, target: Target) -> BaseModel:
    """A blend gets the user's own labels, and chooses each member's itself."""
    blend = _last_step(estimator)
    if not isinstance(blend, BlendClassifier):
        return BaseModel.of(estimator, target)
    if target.multilabel:
        raise ValueError(
            "BlendClassifier needs one class per row, but y is multi-label."
        )
    target = Panel.of(members_of(blend), target).target
    return BaseModel(target, target.classes, "predict_proba")


def cross_fit_base(
    estimator: BaseEstimator,
    base: BaseModel,
    folds: Folds,
    n_jobs: int | None,
    keep_models: bool,
) -> tuple[CrossFit, Callable[[], BaseEstimator]]:
    """Return the out-of-fold outputs, and a call that fits the model on all rows."""
    blend = _last_step(estimator)
    if not isinstance(blend, BlendClassifier):
        fitted = cross_fit(estimator, base, folds, n_jobs, keep_models)
        return fitted, partial(refit, estimator, base, folds)

    blend = fresh(blend)
    if base.target.declared and blend.classes is None:
        blend.classes = base.labels.tolist()
    panel, loss = plan(blend, base.labels)
    members = _ending_in(estimator, Unblended.of(blend, panel))
    reader = SideBySide(base.target, base.labels, base.method, panel)
    raw = cross_fit(members, reader, folds, n_jobs or blend.n_jobs, keep_models)

    sample = replace(raw.sample, truth=panel.target.encode(base.y(raw.sample.truth)))
    fit_link = partial(panel.fit_link, loss=loss)
    link, columns = fit_link(sample), panel.target.codes(base.labels)
    parts = _parts(sample, folds)
    links = [_fit_without(part, sample, fit_link) or link for part in parts]
    proba = np.empty((len(sample), len(panel.target)))
    for part, own in zip(parts, links, strict=True):
        proba[part] = own.transform(sample.outputs[part])

    models = [
        replace(fold, constant=own.transform(fold.constant[None])[0, columns])
        if fold.constant is not None
        else replace(fold, model=_finished(fold.model, own))
        for fold, own in zip(
            raw.models, links if len(folds.splits) > 1 else [link], strict=False
        )
    ]
    fitted = CrossFit(raw.sample.reading(proba[:, columns]), models)
    return fitted, lambda: _finished(refit(members, reader, folds), link)


def _parts(sample: Sample, folds: Folds) -> list[Indices]:
    """Return the positions in the sample of each fold's rows."""
    if len(folds.splits) == 1:
        return [np.arange(i, len(sample), _N_PARTS) for i in range(_N_PARTS)]
    sizes = [np.isin(test, sample.rows).sum() for _, test in folds.splits]
    return np.split(np.arange(len(sample)), np.cumsum(sizes)[:-1])


def _fit_without(
    part: Indices, sample: Sample, fit_link: Callable[[Sample], BlendLink]
) -> BlendLink | None:
    """Leave out every occurrence of the part's rows, as repeated folds have several."""
    others = np.flatnonzero(~np.isin(sample.rows, sample.rows[part]))
    return fit_link(sample.take(others)) if len(others) else None


def _last_step(estimator: BaseEstimator) -> BaseEstimator:
    return _last_step(estimator[-1]) if isinstance(estimator, Pipeline) else estimator


def _ending_in(estimator: BaseEstimator, last: BaseEstimator) -> BaseEstimator:
    """Return a shallow copy with another last step."""
    if not isinstance(estimator, Pipeline):
        return last
    *steps, (name, old) = estimator.steps
    pipeline = copy(estimator)
    pipeline.steps = [*steps, (name, _ending_in(old, last))]
    return pipeline


def _finished(model: BaseEstimator, link: BlendLink) -> BaseEstimator:
    members = _last_step(model)
    blend = copy(members.blend)
    finish(blend, members, link)
    return _ending_in(model, blend)
