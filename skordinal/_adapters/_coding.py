"""The label by which one fit of a base model knows each class.

Users write y, validation sets, scorers and parameters such as ``class_weight`` in their
own labels. Where the model is fitted on other labels, or on a fold that lacks a class,
all of these are recoded together.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer

from skordinal._data._containers import is_a, take
from skordinal._data._messages import warn
from skordinal._data._names import check_spellings
from skordinal._data._target import Target, is_refused_by_sklearn, is_unsorted
from skordinal._data._types import Array, Data, Foreign, Indices, Label, Mask, Plain, T
from skordinal._data._validation import as_labels, distinct_labels
from skordinal.metrics._scorer import with_labels_of

_LABEL_SETTINGS = "pos_label", "labels", "classes"


# From a validation set's X, y and name to the rows to keep (None for all) and their new
# y. The y of a set whose labels are out of reach, such as a file, is None.
SetEditor: TypeAlias = Callable[[Data, Data, str], tuple[Indices | None, Data]]

# The parameters that hold validation labels, and those that hold their features.
_X_PARAM_OF = {"eval_y": "eval_X", "y_val": "X_val"}
# The parameters that hold a value for each row of each set.
_SET_ROW_PARAMS = (
    "sample_weight_eval_set",
    "base_margin_eval_set",
    "eval_sample_weight",
    "eval_init_score",
)
VALIDATION_PARAMS = {
    "eval_set",
    "sample_weight_val",
    *_X_PARAM_OF,
    *_X_PARAM_OF.values(),
    *_SET_ROW_PARAMS,
}


@dataclass(frozen=True, eq=False)
class Coding:
    """The model sees ``codes[i]`` for class i of ``target``, if that is ``usable``.

    A class that the training rows lack is usable only by a regressor or a net.
    ``columns`` lists the class of each output, for a model whose own ``classes_`` do
    not say.
    """

    target: Target
    codes: Array
    usable: Mask
    columns: Indices | None = None

    def counted_from_zero(self) -> Self:
        """Return a coding whose usable codes are 0, 1, 2 and so on."""
        if is_range(self.codes[self.usable]):
            return self
        codes = np.cumsum(self.usable) - 1
        return replace(self, codes=codes, columns=np.flatnonzero(self.usable))

    @property
    def changes_labels(self) -> bool:
        classes = self.target.classes[self.usable]
        return bool(classes.tolist() != self.codes[self.usable].tolist())

    def in_sorted_order(self) -> Self:
        """Return the coding after the model has numbered its sorted labels from 0."""
        codes = np.full(len(self.codes), -1)
        codes[self.usable] = self.codes[self.usable].argsort().argsort()
        return replace(self, codes=codes)

    def knows(self, labels: list[Label]) -> bool:
        """Return whether all of the user's labels are classes of the target."""
        return set(labels) <= set(self.target.classes.tolist())

    def leaves_alone(self, labels: list[Label]) -> bool:
        """Return whether something in these labels goes to the model as it is.

        Where the model sees the user's own labels, it is left to refuse unknown ones.
        """
        if self.changes_labels:
            return False
        return bool(self.usable.all()) or not self.knows(labels)

    def positions(self, labels: list[Label], name: str) -> Indices:
        """Return each of the user's labels' position among the classes, or -1."""
        classes = self.target.classes.tolist()
        position = {label: i for i, label in enumerate(classes)}
        unknown = [label for label in labels if label not in position]
        found = np.array([position.get(label, -1) for label in labels], dtype=np.intp)
        if not unknown:
            return found
        check_spellings(classes + unknown, name, "list both in classes=", len(classes))
        problem = f"{name} has labels {unknown[:10]} that y's, {classes[:20]}, lack"
        could_be_ranks = set(labels) <= set(range(len(classes)))
        if could_be_ranks or len(unknown) == len(labels):
            raise ValueError(f"{problem}. Give it the same labels as y.")
        warn(f"{problem}, which are left out. List every label in classes=.")
        return found

    def recode(self, y: Data, name: str) -> tuple[Indices | None, Data]:
        """Return which rows of a validation set can be used, and their new labels.

        The rows are None if all can be used. Pass None for a y that cannot be read, to
        raise if it would have needed recoding.
        """
        if y is None:
            if self.changes_labels:
                raise ValueError(
                    f"The labels of {name} cannot be recoded with y's. Give it as "
                    "arrays, or give both the classes as ranks from 0."
                )
            return None, y
        labels, inverse = distinct_labels(as_labels(y, name, mixed=True))
        if self.leaves_alone(labels):
            return None, y
        positions = self.positions(labels, name)[inverse]
        is_kept = (positions >= 0) & self.usable[positions]
        rows = None if is_kept.all() else np.flatnonzero(is_kept)
        return rows, self.codes[positions[is_kept]]

    def recode_keys(self, by_label: Mapping[Label, T], name: str) -> Mapping[Label, T]:
        """Return a dict with the model's labels as keys, for the usable classes."""
        labels = list(by_label)
        if self.leaves_alone(labels):
            return by_label
        codes = self.codes.tolist()
        pairs = zip(self.positions(labels, name), by_label.values(), strict=True)
        return {codes[i]: value for i, value in pairs if i >= 0 and self.usable[i]}

    def recode_list(self, labels: list[Label], name: str) -> list[Label]:
        """Return the model's labels for the usable ones among the user's."""
        return list(self.recode_keys(dict.fromkeys(labels), name))


def is_range(labels: Array) -> bool:
    """Return whether distinct labels are 0, 1, 2 and so on, in any order."""
    return set(labels.tolist()) == set(range(len(labels)))


def recode_scoring(scoring: Foreign, coding: Coding) -> Foreign:
    """Return a search's ``scoring`` for a y that is a bare array of the codes."""
    if isinstance(scoring, Mapping):
        return {name: recode_scoring(each, coding) for name, each in scoring.items()}
    scoring = with_labels_of(scoring, coding.target)
    if not coding.changes_labels:
        return scoring
    codes, classes = coding.codes[coding.usable], coding.target.classes[coding.usable]
    if callable(scoring):
        if _needs_ranks(scoring, classes):
            return scoring
        return RecodedScorer(scoring, codes, classes)
    # The only label that a scorer's name implies is 1, as the positive one of two.
    if len(classes) != 2 or 1 not in classes.tolist():
        return scoring
    if isinstance(scoring, str):
        return RecodedScorer(get_scorer(scoring), codes, classes)
    return {name: recode_scoring(name, coding) for name in scoring}


def _needs_ranks(scorer: Callable[..., float], classes: Array) -> bool:
    """Return whether a scorer would misread the classes, and names none of them.

    scikit-learn's metrics sort text by the alphabet, and refuse half grades.
    """
    is_text = classes.dtype.kind not in "biuf"
    is_misread = is_refused_by_sklearn(classes) or (is_text and is_unsorted(classes))
    # A plain function has no settings to show, and may hold any label.
    settings = getattr(scorer, "_kwargs", None)
    if settings is None or not is_misread:
        return False
    return all(settings.get(name) is None for name in _LABEL_SETTINGS)


@dataclass(eq=False, repr=False)
class RecodedScorer:
    """Shows a scorer the user's labels, so that its ``pos_label`` keeps its meaning."""

    # Under this name, scikit-learn sees from the signature if it takes weights.
    __wrapped__: Callable[..., float]
    codes: Array
    classes: Array

    def __call__(self, model: BaseEstimator, X: Data, y: Data, **params: Data) -> float:
        decoded = _DecodedModel(model, self.codes, self.classes)
        return self.__wrapped__(decoded, X, decoded.decode(y), **params)

    def __getattr__(self, name: str) -> Foreign:
        """Answer for the scorer, as when it is asked what metadata it requests."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)


@dataclass(eq=False, repr=False)
class _DecodedModel(ClassifierMixin, BaseEstimator):
    """A fitted classifier that answers in the user's labels."""

    model: BaseEstimator
    codes: Array
    classes: Array

    @property
    def classes_(self) -> Array:
        return self.decode(self.model.classes_)

    def decode(self, y: Data) -> Array:
        return self.classes[Target(self.codes).codes(y)]

    def predict(self, X: Data) -> Array:
        return self.decode(self.model.predict(X))

    def __getattr__(self, name: str) -> Foreign:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.model, name)


def split_prefix(key: str) -> tuple[str, str]:
    """Return a fit parameter's prefix, such as ``step__``, and its own name."""
    steps, separator, name = key.rpartition("__")
    return steps + separator, name


def has_validation_set(params: Plain) -> bool:
    return any(
        split_prefix(key)[1] in VALIDATION_PARAMS and value is not None
        for key, value in params.items()
    )


def recode_validation_sets(params: Plain, coding: Coding) -> Plain:
    """Return the fit parameters with the validation sets in the model's labels."""
    params = edit_validation_sets(params, lambda X, y, name: coding.recode(y, name))
    for key, by_set in params.items():
        if split_prefix(key)[1] == "eval_class_weight" and isinstance(by_set, list):
            params[key] = [
                coding.recode_keys(weights, key)
                if isinstance(weights, dict)
                else weights
                for weights in by_set
            ]
    return params


def edit_validation_sets(params: Plain, edit: SetEditor) -> Plain:
    """Return the fit parameters with every set edited, each in the form that it had."""
    edited = dict(params)
    for key, value in params.items():
        prefix, name = split_prefix(key)
        x_key = prefix + _X_PARAM_OF.get(name, name)
        X = params.get(x_key)
        if value is None or X is None:
            continue
        if name == "eval_set":
            edited[key], kept = _edit_eval_set(value, key, edit)
        elif name == "eval_y" and isinstance(X, tuple):
            # LightGBM takes tuples of several.
            pairs, kept = _edit_eval_set(list(zip(X, value, strict=True)), key, edit)
            edited[x_key], edited[key] = zip(*pairs, strict=True)
        elif name in _X_PARAM_OF:
            pairs, kept = _edit_eval_set([(X, value)], key, edit)
            edited[x_key], edited[key] = pairs[0]
        else:
            continue
        edited |= _take_set_row_params(params, prefix, kept)
    return edited


def _edit_eval_set(
    value: Foreign, key: str, edit: SetEditor
) -> tuple[Foreign, list[Indices | None]]:
    """Return ``eval_set`` edited, and the rows that each of its sets keeps."""
    # A tuple is one set, unless it holds sets.
    holds_sets = isinstance(value, tuple) and all(_is_set(item) for item in value)
    if not holds_sets and not isinstance(value, list):
        edited, rows = _edit_set(value, key, edit)
        return edited, [rows]
    results = [_edit_set(item, key, edit) for item in value]
    return type(value)([edited for edited, _ in results]), [rows for _, rows in results]


def _is_set(value: object) -> bool:
    is_pair = isinstance(value, tuple) and len(value) == 2
    return is_pair or is_a(value, "catboost", "Pool")


def _edit_set(
    dataset: Foreign, key: str, edit: SetEditor
) -> tuple[Foreign, Indices | None]:
    if is_a(dataset, "catboost", "Pool"):
        return _edit_pool(dataset, key, edit), None
    if not isinstance(dataset, tuple | list) or len(dataset) != 2:
        if dataset is not None:
            # The editor may refuse labels that are out of its reach.
            edit(dataset, None, key)
        return dataset, None
    X, y = dataset
    rows, new_y = edit(X, y, key)
    return (X if rows is None else take(X, rows), new_y), rows


def _edit_pool(pool: Foreign, key: str, edit: SetEditor) -> Foreign:
    """Rebuild a CatBoost Pool if its labels change, as they cannot be set."""
    y = np.asarray(pool.get_label())
    rows, new_y = edit(pool, y, key)
    if rows is not None:
        pool = pool.slice(rows)
        y = y[rows]
    if y.tolist() == np.asarray(new_y).tolist():
        return pool
    if (
        pool.is_quantized()
        or pool.get_cat_feature_indices()
        or pool.get_text_feature_indices()
        or pool.get_embedding_feature_indices()
    ):
        raise ValueError(
            f"The labels of {key} must be recoded with y's, but a Pool gives its "
            f"features back only if they are plain numbers. Pass {key}=(X, y)."
        )
    names = pool.get_feature_names()
    baseline = pool.get_baseline()
    return type(pool)(
        pool.get_features(),
        new_y,
        weight=pool.get_weight(),
        baseline=baseline if baseline.size else None,
        feature_names=names if all(names) else None,
    )


def _take_set_row_params(
    params: Plain, prefix: str, kept: list[Indices | None]
) -> Plain:
    """Return the sets' weights and margins, for the rows that each set keeps."""

    def take_kept(values: Data, i: int) -> Data:
        rows = kept[i] if i < len(kept) else None
        return values if values is None or rows is None else take(values, rows)

    taken: Plain = {}
    for name in _SET_ROW_PARAMS:
        key = prefix + name
        by_set = params.get(key)
        if isinstance(by_set, dict):
            taken[key] = {i: take_kept(values, i) for i, values in by_set.items()}
        elif by_set is not None:
            taken[key] = [take_kept(values, i) for i, values in enumerate(by_set)]
    key = f"{prefix}sample_weight_val"
    if key in params:
        taken[key] = take_kept(params[key], 0)
    return taken
