"""The table that a booster learns from, and the number of rounds that it grows on it.

scikit-learn's histogram booster refuses text, more categories than it has bins, and a
column with no value at all, so those are encoded. Each row is then repeated for each
cut. The folds' boosters grow together, in stages, until their loss on all the test rows
has stopped falling. scikit-learn's own early stopping would stop each at a different
round, and its release 1.6 cannot be given the rows to stop on.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice
from typing import Self, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.parallel import Parallel, delayed

from skordinal._data._containers import (
    as_array,
    column_at,
    column_labels,
    is_a,
    is_sparse,
    shape_of,
    take,
)
from skordinal._data._messages import warn
from skordinal._data._types import Array, Data, Floats, Foreign, Indices, Label, Mask
from skordinal._data._validation import is_missing

# How to read the column at each position. A list holds its levels: level i becomes i,
# and any other value becomes the number of levels, so an empty list makes the column 0.
# None is for numbers that are held as objects or as text. Other columns are left alone.
Encodings: TypeAlias = dict[int, list[Label] | None]

# Text may spell this many distinct numbers and still be levels, such as 1, 2 and "3+".
_MAX_NUMBERED_LEVELS = 12


# The boosters grow this far before their loss is first read, and then by this share at
# a time. Each reading costs a restart, and each round past the best one is wasted.
_FIRST_STAGE_ROUNDS = 50
_STAGE_GROWTH = 0.5
# The loss must be level for at least this share of the rounds. A long run gains little
# in a round and much in all, so a fixed number of rounds would end it too soon.
_MIN_PATIENCE_SHARE = 0.05


def learn_encodings(
    booster: HistGradientBoostingClassifier, X: Data
) -> tuple[HistGradientBoostingClassifier, Encodings]:
    """Return a booster that knows which columns hold levels, and how to encode X.

    A booster that was told its ``categorical_features`` encodes those itself.
    """
    if is_sparse(X):
        return booster, {}
    setting = booster.categorical_features
    finds_categories = isinstance(setting, str) and setting == "from_dtype"
    is_categorical = _have_categorical_dtype(X)
    encodings: Encodings = {}
    for position, values in _columns(X, range(len(is_categorical))).items():
        if _is_empty(values):
            encodings[position] = []
        elif not finds_categories:
            continue
        elif is_categorical[position]:
            levels = list(_count_levels(values))
            if len(levels) >= booster.max_bins:
                encodings[position] = levels[: booster.max_bins - 1]
        elif _words(values):
            name = _name_of(X, position)
            encodings[position] = _text_levels(values, booster.max_bins - 1, name)
        elif values.dtype.kind in "OUT":
            encodings[position] = None
        elif values.dtype.kind in "mM" and is_a(X, "pandas", "DataFrame"):
            raise TypeError(
                f"Column {_name_of(X, position)} holds {values.dtype}, which the "
                "booster cannot read. Turn it into numbers, such as days."
            )
    if any(encodings.values()):
        for position, known in encodings.items():
            is_categorical[position] = bool(known)
        # The last feature is the cut.
        mask = [*is_categorical, False]
        booster = clone(booster).set_params(categorical_features=mask)
    return booster, encodings


def _text_levels(values: Array, max_levels: int, name: str) -> list[Label]:
    """Return the most frequent values, and refuse numbers with a few words."""
    counts = _count_levels(values)
    words = _words(values)
    n_words = sum(counts[word] for word in words)
    if len(counts) - len(words) > _MAX_NUMBERED_LEVELS and n_words < counts.total() / 2:
        raise ValueError(
            f"Column {name} holds numbers, but also the text {words[:5]}. If that "
            "means a missing value, make it NaN, as pandas.read_csv does with "
            "na_values=. If the numbers are codes, make the column categorical."
        )
    levels = list(counts)[:max_levels]
    if sum(counts[level] for level in levels) < counts.total() / 2:
        warn(
            f"Column {name} is text, and most of its rows are outside the "
            f"{len(levels)} most frequent values, which are all that the booster tells "
            "apart. Turn it into numbers, encode it or drop it."
        )
    return levels


def refuse_new_text(booster: BaseEstimator, X: Data) -> None:
    """Name a column of encoded rows that has text where the booster reads numbers."""
    if not isinstance(booster, HistGradientBoostingClassifier) or is_sparse(X):
        return
    is_categorical = booster.is_categorical_
    for position, values in _columns(X, range(shape_of(X)[1])).items():
        words = _words(values)
        if words and (is_categorical is None or not is_categorical[position]):
            raise ValueError(
                f"Column {_name_of(X, position)} held numbers in fit, but now has the "
                f"text {words[:5]}. If that means a missing value, make it NaN."
            )


def encode(X: Data, encodings: Encodings) -> Data:
    """Return X with floats in the columns that have an encoding."""
    columns = {}
    for position, values in _columns(X, encodings).items():
        levels = encodings[position]
        try:
            if levels is None:
                columns[position] = np.array(list(map(_as_number, values.tolist())))
            else:
                columns[position] = _as_codes(values, levels)
        except TypeError as error:
            name = _name_of(X, position)
            raise TypeError(f"Column {name} cannot be read: {error}") from error
    return _with_columns(X, columns)


def round_to_bins(X: Data, n_bins: int) -> Data:
    """Round each column of numbers to the nearest of at most ``n_bins`` of its values.

    The booster then puts its thresholds halfway between those values, so new rows need
    no rounding. Left to itself, it would find quantiles of the repeated rows in every
    stage of its growth, and with weights it sorts a column once for each quantile.
    """
    if is_sparse(X):
        return X
    columns = {}
    for position, values in _columns(X, range(shape_of(X)[1])).items():
        if values.dtype.kind not in "iuf":
            continue
        is_finite = np.isfinite(values)
        distinct, counts = np.unique(values[is_finite], return_counts=True)
        if len(distinct) <= n_bins:
            continue
        # A value that many rows share needs one bin, however many they are.
        reach = counts.clip(max=len(values) / n_bins).cumsum()
        # Two bins are left for the infinities.
        shares = (np.arange(n_bins - 2) + 0.5) / (n_bins - 2)
        centres = np.unique(distinct[reach.searchsorted(shares * reach[-1])])
        centres = centres.astype(np.float64)
        thresholds = centres[:-1] / 2 + centres[1:] / 2
        rounded = centres[thresholds.searchsorted(values)]
        columns[position] = np.where(is_finite, rounded, values)
    return _with_columns(X, columns)


def _columns(X: Foreign, positions: Iterable[int]) -> dict[int, Array]:
    return {position: as_array(column_at(X, position)) for position in positions}


def _with_columns(X: Foreign, columns: dict[int, Floats]) -> Data:
    """Return a copy of X in which some columns are replaced, or X if none is."""
    if not columns:
        return X
    if not is_frame(X):
        return np.column_stack([columns.get(i, old) for i, old in enumerate(X.T)])
    frame = with_text_names(X)
    series = [
        nw.new_series(frame.columns[position], values, backend=frame.implementation)
        for position, values in columns.items()
    ]
    return frame.with_columns(series).to_native()


def _have_categorical_dtype(X: Foreign) -> list[bool]:
    if not is_frame(X):
        return [False] * X.shape[1]
    dtypes = with_text_names(X).schema.dtypes()
    return [isinstance(dtype, nw.Categorical | nw.Enum) for dtype in dtypes]


def _name_of(X: Data, position: int) -> str:
    names = column_labels(X)
    return repr(names[position] if names else position)


def _is_empty(values: Array) -> bool:
    if values.dtype.kind == "f":
        return bool(np.isnan(values).all())
    if values.dtype.kind in "UT":
        # This is what NumPy makes of NaN in a list that also holds text.
        return bool((values == "nan").all())
    return values.dtype == object and all(map(is_missing, values))


def _words(values: Array) -> list[str]:
    """Return a column's distinct strings that do not spell a number."""
    if values.dtype.kind not in "OUT":
        return []
    texts = {value for value in values.tolist() if isinstance(value, str)}
    return sorted(text for text in texts if isinstance(_meaning(text), str))


def _meaning(value: Label) -> float | str:
    """Return the number that a value spells, or else its text in one spelling."""
    try:
        return float(str(value))
    except ValueError:
        return str(value).strip().casefold()


def _count_levels(values: Array) -> Counter[Label]:
    """Count the values that occur, the most frequent first."""
    counts = Counter(values.tolist())
    levels = [level for level in counts if not is_missing(level)]
    levels.sort(key=lambda level: (-counts[level], str(level)))
    return Counter({level: counts[level] for level in levels})


def _as_codes(values: Array, levels: list[Label]) -> Floats:
    """Return each value's level. Another file may hold the level "07" as 7 or 7.0."""
    code_of = {level: code for code, level in enumerate(levels)}
    cells = values.tolist()
    others = [value for value in set(cells) - code_of.keys() if not is_missing(value)]
    if others:
        by_meaning = {_meaning(level): code_of[level] for level in reversed(levels)}
        for value in others:
            code_of[value] = by_meaning.get(_meaning(value), len(levels))
    return np.array([code_of.get(value, len(levels)) for value in cells], np.float64)


def _as_number(value: Foreign) -> float:
    """Return a float. Text that is no number is unknown, as an unseen level is."""
    if is_missing(value):
        return np.nan
    try:
        return float(value)
    except ValueError:
        return np.nan


@dataclass(frozen=True, eq=False)
class Repeats:
    """Rows with their classes' ranks, which are repeated only when they are read."""

    X: Data
    codes: Indices
    row_weights: Floats | None
    cuts: Indices

    def take(self, rows: Indices) -> Self:
        weights = None if self.row_weights is None else self.row_weights[rows]
        return replace(
            self, X=take(self.X, rows), codes=self.codes[rows], row_weights=weights
        )

    @property
    def rows(self) -> Indices:
        """The row that each repeat comes from."""
        return np.arange(len(self.codes)).repeat(len(self.cuts))

    @property
    def is_above(self) -> Mask:
        """Whether each repeat's class is above its cut."""
        return (self.codes[:, None] > self.cuts).ravel()

    @property
    def weights(self) -> Floats | None:
        """Each repeat's weight."""
        return None if self.row_weights is None else self.row_weights[self.rows]

    def table(self) -> Data:
        """Return the repeats' features, of which the last is the cut."""
        values = np.tile(cut_values(len(self.cuts)), len(self.codes))
        return with_cut_column(self.X, self.rows, values)


def cut_values(n_cuts: int, label_is_above: bool = True) -> Indices:
    """Return the number by which the booster knows each cut, from the lowest cut.

    The chance of its label rises with that number. None is negative, since some models
    refuse such a feature, and others take it for a missing category.
    """
    positions = np.arange(n_cuts)
    return positions[::-1] if label_is_above else positions


def is_frame(X: Data) -> bool:
    return bool(nw.dependencies.is_into_dataframe(X))


def with_text_names(X: Foreign) -> nw.DataFrame[Foreign]:
    """Wrap a frame, and name its columns by strings, as scikit-learn requires."""
    frame = nw.from_native(X, eager_only=True)
    return frame.rename({name: str(name) for name in frame.columns})


def with_cut_column(X: Data, rows: Indices, values: Indices) -> Data:
    """Return rows of a frame, an array or a CSR matrix, with ``values`` appended."""
    table: Foreign = take(X, rows)
    if is_frame(table):
        frame = with_text_names(table)
        name = "cut"
        while name in frame.columns:
            name += "_"
        series = nw.new_series(name, values, backend=frame.implementation)
        return frame.with_columns(series).to_native()
    # Stacking with the narrowest dtype leaves floats and signed integers as they are.
    column = values.astype(np.int8)[:, None]
    if is_sparse(table):
        # LightGBM predicts from a sparse matrix, but not from a sparse array.
        return sp.hstack([sp.csr_matrix(table), sp.csr_matrix(column)], format="csr")
    return np.hstack([table, column])


@dataclass(frozen=True, eq=False)
class Fold:
    """A booster, with the rows that it grows on and those that test it."""

    booster: HistGradientBoostingClassifier
    train: Repeats
    test: Repeats


def choose_rounds(folds: list[Fold], n_jobs: int | None) -> int:
    """Grow the boosters, and return the fewest rounds within ``tol`` of the least loss.

    They stop when the last ``n_iter_no_change`` rounds have gained less than that.
    """
    booster = folds[0].booster
    max_rounds = booster.max_iter
    n_rounds = min(_FIRST_STAGE_ROUNDS, max_rounds)
    total_weight = sum(_row_weights(fold.test).sum() for fold in folds)
    losses = np.empty(0)
    while True:
        results = Parallel(n_jobs=n_jobs)(
            delayed(_grow_and_test)(fold, len(losses), n_rounds) for fold in folds
        )
        folds = [fold for fold, _ in results]
        losses = np.r_[losses, sum(sums for _, sums in results) / total_weight]
        if n_rounds == max_rounds or _is_level(losses, booster):
            return int(np.argmax(losses <= losses.min() + booster.tol)) + 1
        n_rounds = min(round(n_rounds * (1 + _STAGE_GROWTH)), max_rounds)


def _grow_and_test(fold: Fold, n_tested: int, n_rounds: int) -> tuple[Fold, Floats]:
    """Return the grown fold, and each new round's log loss, summed over the rows."""
    booster, train, test = fold.booster, fold.train, fold.test
    booster.set_params(early_stopping=False, warm_start=True, max_iter=n_rounds)
    labels = train.is_above.astype(np.int64)
    booster.fit(train.table(), labels, sample_weight=train.weights)
    signs = np.where(test.is_above, -1, 1)
    # A row's loss is the mean over the cuts.
    weights = _row_weights(test)[test.rows] / len(test.cuts)
    stages = islice(booster.staged_decision_function(test.table()), n_tested, None)
    sums = [(weights * np.logaddexp(0, signs * margins)).sum() for margins in stages]
    return fold, np.array(sums)


def _row_weights(test: Repeats) -> Floats:
    return np.ones(len(test.codes)) if test.row_weights is None else test.row_weights


def _is_level(losses: Floats, booster: HistGradientBoostingClassifier) -> bool:
    patience = max(booster.n_iter_no_change, int(_MIN_PATIENCE_SHARE * len(losses)))
    earlier = losses[:-patience]
    return len(earlier) > 0 and earlier.min() <= losses.min() + booster.tol
