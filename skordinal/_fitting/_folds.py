"""The training rows, and how they are split into folds."""

from dataclasses import dataclass, field
from numbers import Integral

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils import get_tags

from skordinal._adapters._coding import (
    VALIDATION_PARAMS,
    edit_validation_sets,
    split_prefix,
)
from skordinal._data._containers import indexable, n_rows_of, shape_of, take
from skordinal._data._messages import warn
from skordinal._data._sample import Sample
from skordinal._data._splits import Split, Splitter, split_rows
from skordinal._data._target import Target
from skordinal._data._types import Csr, Data, Floats, Indices, Plain
from skordinal._data._validation import (
    as_groups,
    as_training_labels,
    as_weights,
    check_same_length,
)
from skordinal._fitting._routing import is_in_time_order, splitter_params
from skordinal._hashing._equal_rows import copies_as_groups, number_equal_rows
from skordinal.metrics._contradiction import check_agreement

# Fit parameters whose length may equal the number of rows by chance.
_NOT_BY_ROW = VALIDATION_PARAMS | {
    "callbacks",
    "cat_features",
    "categorical_feature",
    "feature_name",
    "feature_weights",
}
# The sign needs this many rows. Lower limits would catch the mistake on smaller data,
# and would more often refuse what is only chance.
_MIN_OVERSAMPLED_ROWS = 20


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """The checked rows of one call of ``fit``, or some of them.

    ``truth`` is y as an indicator of the classes of ``target``. ``related`` holds each
    row's group as a code. ``given_X`` is the user's own object, which may have been
    converted to an ``X`` whose rows can be taken. A pairwise X, such as a kernel
    matrix, has a column for each row. ``split_params`` are for the user's splitter,
    and ``equal_rows`` gives one number to the rows that are equal in X.
    """

    target: Target
    X: Data
    truth: Csr
    weights: Floats | None = None
    related: Indices | None = None
    in_time_order: bool = False
    given_X: Data = None
    is_pairwise: bool = False
    split_params: Plain = field(default_factory=dict)
    equal_rows: Indices = field(default_factory=lambda: np.empty(0, np.intp))

    @property
    def n_rows(self) -> int:
        return int(self.truth.shape[0])

    def take(self, rows: Indices) -> "TrainingSet":
        """Return some of the rows, with all of X's columns."""
        return TrainingSet(
            self.target,
            take(self.X, rows),
            self.truth[rows],
            None if self.weights is None else self.weights[rows],
            None if self.related is None else self.related[rows],
            self.in_time_order,
        )

    def take_params(self, params: Plain, rows: Indices) -> Plain:
        """Return the keywords of a fit on all rows, as they are for these."""

        def restrict(X: Data, y: Data, name: str) -> tuple[Indices | None, Data]:
            # X as a validation set means the training rows, never the held-out ones.
            if X is self.given_X:
                return rows, take(y, rows)
            return None, y

        return edit_validation_sets(params, restrict) | {
            name: take(value, rows)
            for name, value in params.items()
            if split_prefix(name)[1] not in _NOT_BY_ROW
            and _has_length(value, self.n_rows)
        }


def read_training_set(
    owner: BaseEstimator,
    estimator: BaseEstimator,
    target: Target,
    X: Data,
    y: Data,
    sample_weight: Data,
    params: Plain,
) -> TrainingSet:
    """Check the arguments of ``owner.fit``, which is to fit ``estimator``."""
    truth = target.encode(y if target.multilabel else as_training_labels(y))
    n_rows = truth.shape[0]
    check_same_length(n_rows_of(X), n_rows)
    weights = as_weights(sample_weight, n_rows)
    is_frozen = isinstance(estimator, FrozenEstimator)
    is_pairwise = not is_frozen and get_tags(estimator).input_tags.pairwise
    if is_pairwise and shape_of(X) != (n_rows, n_rows):
        raise ValueError(f"X must be a square matrix, got shape {shape_of(X)}.")
    split_params = {} if is_frozen else splitter_params(owner, weights, params)
    related = as_groups(split_params.get("groups", params.get("groups")), n_rows)
    equal_rows = number_equal_rows(X)
    if related is None and draws_folds_at_random(owner):
        related = copies_as_groups(equal_rows, truth)
    return TrainingSet(
        target,
        # A frozen model reads all the rows at once, so its X needs no conversion.
        X if is_frozen else indexable(X),
        truth,
        weights,
        related,
        is_in_time_order(owner),
        X,
        is_pairwise,
        split_params,
        equal_rows,
    )


def draws_folds_at_random(owner: BaseEstimator) -> bool:
    """Return whether the user left the folds to us, with no order in time."""
    return isinstance(owner.cv, Integral | None) and not is_in_time_order(owner)


def _has_length(value: object, n_rows: int) -> bool:
    if isinstance(value, list | tuple):
        return len(value) == n_rows
    has_shape = hasattr(value, "shape") or hasattr(value, "to_pylist")
    return has_shape and shape_of(value)[:1] == (n_rows,)


def draw_splits(
    cv: Splitter, estimator: BaseEstimator, training: TrainingSet
) -> list[Split]:
    """Return the splits of ``cv`` as a list, so that a random splitter is drawn once.

    A frozen model has no splits, since every row is held out from it.
    """
    if isinstance(cv, str | float):
        raise ValueError(
            f"cv must be a number, a splitter or splits, got {cv!r}. To use a model "
            "that is already fitted, wrap it in sklearn.frozen.FrozenEstimator."
        )
    if isinstance(estimator, FrozenEstimator):
        return []
    multilabel = training.target.multilabel
    return split_rows(
        cv,
        training.truth if multilabel else training.truth.indices,
        groups=training.related,
        in_time_order=training.in_time_order,
        X=training.X,
        params=training.split_params,
    )


def held_out_rows(training: TrainingSet, splits: list[Split]) -> Indices:
    """Return each split's test rows in turn, without those whose weight is 0."""
    rows = tested_rows(training, splits)
    if training.weights is not None:
        rows = rows[training.weights[rows] > 0]
    if not len(rows):
        raise ValueError("sample_weight is zero on every row that cv holds out.")
    return rows


def fold_numbers(rows: Indices, splits: list[Split]) -> Indices:
    """Return the split that each of `held_out_rows` comes from."""
    sizes = [np.isin(test, rows).sum() for _, test in splits]
    return np.arange(len(splits)).repeat(np.array(sizes, np.intp))


def tested_rows(training: TrainingSet, splits: list[Split]) -> Indices:
    """Return each split's test rows in turn, or all the rows if there are no splits."""
    if not splits:
        return np.arange(training.n_rows)
    return np.concatenate([test for _, test in splits])


def check_held_out(
    sample: Sample, training: TrainingSet, splits: list[Split], cv: Splitter
) -> None:
    """Refuse a frozen model's outputs, or the folds', that contradict the labels.

    When each fold holds another part of a sorted table, its model can be most wrong
    about just those rows. A rule would learn that, and reverse the refitted model.
    """
    target = training.target
    if not splits:
        cure = (
            "Give y the labels that the model was fitted on. A regressor must predict "
            "more for higher classes, or for pos_label if that is given."
        )
        check_agreement(sample, target, "The frozen model's outputs", cure)
        return
    if isinstance(cv, Integral | None) or training.in_time_order:
        # Shuffled folds are alike, and folds in time show what new rows will be like.
        return
    cure = (
        f"The folds of cv={cv!r:.200} hold different kinds of rows, as unshuffled "
        "folds of a sorted table do. Shuffle them, or give cv a number."
    )
    # Splitters that always shuffle have a seed, but no switch.
    shuffled = getattr(cv, "shuffle", hasattr(cv, "random_state"))
    check_agreement(sample, target, "The held-out outputs", cure, len(splits), shuffled)
    folds = fold_numbers(sample.rows, splits)
    for number in np.unique(folds):
        fold = sample.take(np.flatnonzero(folds == number))
        check_agreement(fold, target, f"Fold {number + 1}'s outputs", cure, len(splits))


def warn_of_rare_classes(training: TrainingSet, n_splits: int) -> None:
    """Name the classes that are too small for this many folds."""
    counts = np.bincount(training.truth.indices, minlength=len(training.target))
    rare = training.target.classes[(counts > 0) & (counts < n_splits)].tolist()
    if rare:
        warn(
            f"Classes {rare[:20]} have fewer rows than the {n_splits} folds, so what "
            "is learnt about them is unreliable."
        )


def refuse_oversampling(training: TrainingSet) -> None:
    """Refuse a y that looks like the work of an over-sampler.

    That leaves rows of mixed classes, and then a block of one class that makes it about
    as large as the largest. In time, real rows can end in such a block too.
    """
    codes = training.truth.indices
    last = codes[-1]
    others = np.flatnonzero(codes != last)
    if training.in_time_order or not len(others):
        return
    block_start = others[-1] + 1
    added = len(codes) - block_start
    counts = np.bincount(codes)
    is_long = added >= max(_MIN_OVERSAMPLED_ROWS, counts[last] / 5)
    largest = np.delete(counts, last).max()
    is_level = abs(counts[last] - largest) <= 0.05 * largest
    # In rows that were sorted or concatenated, the class's earlier runs are long too.
    earlier = codes[:block_start] == last
    n_runs = np.count_nonzero(earlier[:-1] & ~earlier[1:])
    is_mixed = n_runs >= 3 and earlier.sum() <= 3 * n_runs
    # Where the classes were level before any such block, it evens nothing out.
    mixed_part = codes[: np.flatnonzero(earlier).max(initial=0) + 1]
    was_rare = earlier.sum() < 0.85 * np.bincount(mixed_part).max()
    if is_long and is_level and is_mixed and was_rare:
        label = training.target.labels[last]
        raise ValueError(
            f"y ends in {added} rows of class {label!r} that bring it "
            "level with the largest, as if it had been over-sampled. Copies would leak "
            "into the held-out rows, and the rule would not hold on new data. Put the "
            "sampler inside the base model, in an imbalanced-learn pipeline. If these "
            "are real rows, shuffle them."
        )
