"""The default booster, and how many rounds it gets."""

from numbers import Integral

import numpy as np
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import check_cv
from sklearn.utils import check_random_state

from skordinal._data import Data, Indices, Plain
from skordinal._fitting import Splitter
from skordinal.ordinal._base import Grades
from skordinal.ordinal._repeats import Repeats

_ROWS_PER_LEAF = 20
_MOST_ROUNDS = 1000
_FIRST_ROUNDS = 50


def default_booster(
    n_rows: int, n_cuts: int, seed: int
) -> HistGradientBoostingClassifier:
    """A leaf holds the repeats of 20 rows, or of fewer in a very small table."""
    per_leaf = max(min(_ROWS_PER_LEAF, n_rows // 20), 1)
    return HistGradientBoostingClassifier(
        max_iter=_MOST_ROUNDS,
        max_leaf_nodes=15,
        min_samples_leaf=per_leaf * n_cuts,
        l2_regularization=1.0,
        max_features=0.8,
        tol=1e-4,
        random_state=seed,
    )


def draw_splits(
    cv: Splitter, X: Data, grades: Grades, seed: int, params: Plain
) -> list[list[Indices]]:
    """Return each fold's training and test rows, of those that have weight."""
    splitter, rows = check_cv(cv), np.flatnonzero(grades.row_weights)
    if cv is None or isinstance(cv, Integral):
        if params.get("groups") is not None:
            raise ValueError(
                f"groups needs a group splitter such as cv=GroupKFold(), got cv={cv!r}."
            )
        # Dealing rows out in order of class stratifies, however rare a class is.
        rows = check_random_state(seed).permutation(rows)
        rows = rows[grades.codes[rows].argsort(kind="stable")]
        fold = np.arange(len(rows)) % splitter.n_splits
        return [[rows[fold != i], rows[fold == i]] for i in np.unique(fold)]
    everything = np.arange(len(grades.codes))
    splits = [
        [np.intersect1d(everything[part], rows) for part in split]
        for split in splitter.split(X, grades.codes, **params)
    ]
    splits = [split for split in splits if all(map(len, split))]
    if not splits:
        raise ValueError(
            "cv must give a split whose training and test rows both have weight, "
            f"got {cv!r}."
        )
    return splits


def best_round(
    booster: HistGradientBoostingClassifier,
    X: Data,
    grades: Grades,
    cuts: Indices,
    split: list[Indices],
) -> int:
    """Grow a clone until ``n_iter_no_change`` rounds have not lowered the test loss.

    It grows in stages, as scikit-learn 1.6 cannot be given validation rows.
    """
    train, test = (Repeats.of(X, grades, cuts, rows) for rows in split)
    model = clone(booster).set_params(early_stopping=False, warm_start=True)
    signs, n_rounds = np.where(test.at_most, -1, 1), _FIRST_ROUNDS
    losses: list[float] = []
    while True:
        model.set_params(max_iter=min(n_rounds, booster.max_iter))
        model.fit(train.X, train.at_most, sample_weight=train.weights)
        for done, margins in enumerate(model.staged_decision_function(test.X)):
            if done == len(losses):
                by_row = np.logaddexp(0, signs * margins)
                losses.append(np.average(by_row, weights=test.weights))
        # As in the booster itself, a gain below tol does not count.
        best = int(np.argmax(np.array(losses) <= min(losses) + booster.tol)) + 1
        if n_rounds >= min(best + booster.n_iter_no_change, booster.max_iter):
            return best
        n_rounds += max(n_rounds // 3, booster.n_iter_no_change)
