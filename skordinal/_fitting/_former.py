"""The former interface, until its callers have moved."""

from collections import namedtuple

from skordinal._fitting import _cross_fit
from skordinal._fitting._folds import draw_splits, held_out_rows, read_training_set
from skordinal._fitting._routing import route

CrossFit = namedtuple("CrossFit", "sample models")


class Folds:
    def __init__(self, owner, estimator, target, X, y, sample_weight, params):  # type: ignore[no-untyped-def]
        training = read_training_set(estimator, target, X, y, sample_weight)
        self.training = route(owner, estimator, training, params)
        self.splits = draw_splits(owner.cv, estimator, self.training)
        self.rows = held_out_rows(self.training, self.splits)
        self.frozen = not self.splits
        vars(self).update(vars(self.training))


def cross_fit(estimator, base, training, *args, **kwargs):  # type: ignore[no-untyped-def]
    given = (
        [training.training, training.splits]
        if isinstance(training, Folds)
        else [training]
    )
    return CrossFit(*_cross_fit.cross_fit(estimator, base, *given, *args, **kwargs))


def refit(estimator, base, training):  # type: ignore[no-untyped-def]
    return _cross_fit.refit(estimator, base, getattr(training, "training", training))
