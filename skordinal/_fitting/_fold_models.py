"""The models of the folds: fitting one, and getting outputs from all of them."""

from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import get_tags

from skordinal._data import (
    Array,
    Data,
    Floats,
    Indices,
    Matrix,
    as_array,
    dense,
    indexable,
    n_rows_of,
    stacked,
    take,
)
from skordinal._fitting._base_model import BaseModel
from skordinal._fitting._early_stopping import (
    StopRows,
    choose_stop_rows,
    lacks_stop_rows,
)
from skordinal._fitting._folds import Folds, Split, take_columns
from skordinal._rules import drawn


@dataclass(frozen=True, eq=False)
class FoldModel:
    """A model, and the ``share`` of the held-out rows that it answered for.

    Where the fold gave it nothing to learn, the outputs are ``constant``: all of them
    if there is no model, and else all but the ``varying`` labels. A model of pairwise
    input reads only the ``columns`` of its own training rows.
    """

    model: BaseEstimator | None
    share: float
    constant: Array | None = None
    varying: Indices | None = None
    columns: Indices | None = None

    def outputs(self, base: BaseModel, X: Data) -> Matrix:
        X = take_columns(X, self.columns)
        if self.constant is None:
            return base.outputs(self.model, X)
        outputs = np.tile(self.constant, (n_rows_of(X), 1))
        if self.varying is not None:
            # A lone label is a binary target, whose last column is the one wanted.
            labels = np.arange(max(len(self.varying), 2))
            own = dense(replace(base, labels=labels).outputs(self.model, X))
            outputs[:, self.varying] = own[:, -len(self.varying) :]
        return outputs


def set_aside(
    estimator: BaseEstimator, base: BaseModel, folds: Folds, y: Matrix, rows: Indices
) -> tuple[Indices, StopRows | None]:
    """Return the rows to train on, and those to stop on if the model needs any."""
    multilabel = base.target.multilabel
    strata = np.zeros_like(rows) if multilabel else folds.truth.indices[rows]
    if not lacks_stop_rows(estimator, folds.fit_params, np.bincount(strata)):
        return rows, None
    groups = None if folds.groups is None else as_array(folds.groups)[rows]
    chosen = choose_stop_rows(strata, groups, folds.in_time)
    aside = rows[chosen]
    return rows[~chosen], StopRows(take(folds.X, aside), y[aside], folds.by_row(aside))


def fit_fold(
    estimator: BaseEstimator, base: BaseModel, folds: Folds, y: Matrix, split: Split
) -> FoldModel:
    """Fit a clone on a split's training rows."""
    train, test = split
    columns = train if get_tags(estimator).input_tags.pairwise else None
    train, stop = set_aside(estimator, base, folds, y, train)
    X, params = folds.take(train, columns)
    y, empty = y[train], FoldModel(None, len(test) / len(folds.tested), columns=columns)
    if not base.target.multilabel:
        if base.method != "predict" and (y == y[0]).all():
            # Most classifiers refuse a single class, and all would answer this.
            return replace(empty, constant=base.certain_outputs(y[0]))
        return replace(empty, model=base.fit(estimator, X, y, params, stop))
    try:
        return replace(empty, model=base.fit(estimator, X, y, params, stop))
    except ValueError:
        # A rare label can be constant within a fold, which some models refuse.
        rates = np.asarray(y.sum(axis=0)).ravel() / y.shape[0]
        varying = np.flatnonzero((rates > 0) & (rates < 1))
        if len(varying) in (0, len(rates)):
            raise
        model = base.fit(estimator, X, y[:, varying], params)
        constant = rates if base.response == "proba" else 2 * rates - 1
        return replace(empty, model=model, constant=constant, varying=varying)


def averaged_outputs(models: list[FoldModel], base: BaseModel, X: Data) -> Matrix:
    """Return the mean of the models' outputs."""
    first, *others = (model.share * model.outputs(base, X) for model in models)
    return sum(others, first)


def drawn_outputs(
    models: list[FoldModel], base: BaseModel, X: Data, draws: Floats
) -> Matrix:
    """Give each row the outputs of one model, to spread them as out of fold."""
    X = indexable(X)
    which = drawn(np.array([model.share for model in models]), draws)
    members = {i: np.flatnonzero(which == i) for i in np.unique(which)}
    parts = [models[i].outputs(base, take(X, at)) for i, at in members.items()]
    return stacked(parts)[np.argsort(np.concatenate(list(members.values())))]
