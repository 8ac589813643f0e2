"""The classes or labels of y: their scale, the positive one, and their encoding."""

import datetime
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Self

import numpy as np
import scipy.sparse as sp
from sklearn.utils.multiclass import check_classification_targets

from skordinal._data._containers import (
    as_values,
    column_labels,
    declared_order,
    is_sparse,
    shape_of,
)
from skordinal._data._names import check_same_order, check_spellings, is_unnamed
from skordinal._data._plain import Field, plain_label, plain_labels
from skordinal._data._types import Array, Csr, Data, Indices, Label, Matrix, Plain
from skordinal._data._validation import (
    ONE_MODEL_A_COLUMN,
    as_indicator,
    as_labels,
    distinct_labels,
    is_indicator,
    is_interval,
    is_missing,
)

# The most classes of anything that holds classes x classes numbers, or that turns one
# number for a row into a probability for each class.
MAX_CLASSES = 1000
# How a multi-label y can be held: dense, as a sparse array or as a sparse matrix.
_CONTAINERS = "dense", "array", "matrix"
_LIST_BOTH = "list both in classes="
# scikit-learn's ensembles replace the labels by their positions in sorted order.
_RENUMBERED = (
    " If fit was given the right labels, then a voting, stacking or bagging ensemble "
    "or cross_val_predict has renumbered them in sorted order. Give y as ranks from 0 "
    "(such as y.cat.codes) and leave classes= unset, or put the ensemble inside "
    "FrankWolfeMetricClassifier and declare the order there."
)
# New labels in place of as many known ones are a recoding if this share of the rows has
# them. Fewer may be a rare class that the fitted rows happened to lack.
_MIN_RECODED_SHARE = 0.01
_TIME_TYPES = datetime.date, datetime.timedelta, np.datetime64, np.timedelta64


@dataclass(frozen=True, eq=False)
class Target:
    """The scale of y, lowest first, or its columns' indices if it is ``multilabel``.

    ``declared`` is true when the user gave the order, through ``classes=`` or an
    ordered Categorical, and false when the labels were merely sorted. ``pos_label`` is
    the positive class that the user named, as such or as the last of two ``classes``.
    ``names``, ``dtype`` and ``container`` describe a multi-label y, which decisions
    imitate.
    """

    classes: Array
    declared: bool = False
    multilabel: bool = False
    names: list[Label] = field(default_factory=list)
    dtype: np.dtype[np.generic] = field(default_factory=lambda: np.dtype(np.int64))
    container: str = "dense"
    pos_label: Label = None
    # Whether a rule was tuned on the ranks of numbers, as all were up to format 3.
    by_rank: bool = False

    @classmethod
    def of(cls, y: Data, classes: Data = None, name: str = "y") -> Self:
        """Describe a y that has one class per row, or is a multi-label indicator."""
        if not is_indicator(y):
            return cls.of_classes(y, classes, name)
        if classes is not None:
            raise ValueError(
                f"classes must be None for a multi-label {name}, got {classes!r}. "
                f"{ONE_MODEL_A_COLUMN}"
            )
        matrix: Matrix
        if is_sparse(y):
            matrix = y
            container = "matrix" if sp.isspmatrix(y) else "array"
        else:
            matrix = as_values(y, name)
            container = "dense"
        return cls(
            np.arange(matrix.shape[1]),
            multilabel=True,
            names=column_labels(y),
            dtype=matrix.dtype if matrix.dtype.kind in "biuf" else np.dtype(np.int64),
            container=container,
        )

    @classmethod
    def of_classes(cls, y: Data, classes: Data = None, name: str = "y") -> Self:
        """Describe a y that has one class per row.

        The order comes from ``classes``, else from an ordered Categorical, else from
        sorting.
        """
        order = declared_order(y) if classes is None else classes
        if order is None:
            target = cls(_sorted_labels(y, name))
        else:
            labels = as_labels(y, name, mixed=True)
            target = cls(_in_dtype_of(labels, as_classes(order)), declared=True)
        if classes is None:
            check_spellings(target.labels, name, _LIST_BOTH)
        return target.with_implied_positive(classes)

    def with_implied_positive(self, classes: Data) -> Self:
        """Return the target with the ``pos_label`` that ``classes`` alone implies."""
        is_implied = classes is not None and len(self) <= 2
        return replace(self, pos_label=self.labels[-1] if is_implied else None)

    def with_positive(self, pos_label: Label) -> Self:
        """Return the target with the user's ``pos_label``, unless that is None."""
        if pos_label is None:
            return self
        # A small sample may hold the negative class alone.
        target = self.including([pos_label], "pos_label") if len(self) == 1 else self
        if target.multilabel or len(target) > 2:
            got = "is multi-label" if target.multilabel else f"has {len(target)}"
            raise ValueError(
                f"pos_label needs two classes, but y {got}. Leave it out, and name a "
                "class in a Constraint's label=."
            )
        labels = target.labels
        if pos_label not in labels:
            raise ValueError(f"pos_label must be one of {labels}, got {pos_label!r}.")
        return replace(target, pos_label=labels[labels.index(pos_label)])

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def is_binary(self) -> bool:
        """Whether each row has one of two classes."""
        return len(self) == 2 and not self.multilabel

    @property
    def labels(self) -> list[Label]:
        """What users call the classes, or the columns of a multi-label y."""
        return self.names or self.classes.tolist()

    @property
    def values(self) -> Array:
        """The classes themselves if they are undeclared numbers, else their ranks."""
        are_numbers = all(isinstance(label, Real) for label in self.labels)
        if are_numbers and not (self.declared or self.by_rank):
            return self.classes
        return np.arange(len(self))

    @property
    def positive(self) -> int | None:
        """The position of a binary target's positive class, or None if it has none.

        It is ``pos_label``, or else the label 1, unless a Categorical puts that first.
        A target with actions must be stripped of them first.
        """
        labels = self.labels
        if self.pos_label is not None:
            return labels.index(self.pos_label)
        candidates = labels[-1:] if self.declared else labels
        return labels.index(1) if 1 in candidates else None

    def require_positive(self, needed_by: str) -> int:
        """Return `positive`, and refuse a target that has none."""
        if self.positive is None:
            raise ValueError(
                f"{needed_by} cannot tell which of {self.labels} is the positive "
                "class. Name it with pos_label=."
            )
        return self.positive

    @cached_property
    def is_reversed(self) -> bool:
        """Whether one number per row speaks of the first of two classes.

        Such a number rises with the scale, unless ``pos_label`` names its lower end.
        """
        return self.is_binary and self.pos_label is not None and self.positive == 0

    def including(self, y: Data, name: str = "y") -> Self:
        """Return a target that also has the labels of y, unless this one is fixed.

        A declared order and the columns of a multi-label y are fixed.
        """
        if self.declared or self.multilabel:
            return self
        other = _sorted_labels(y, name)
        if _kind(other[0]) != _kind(self.classes[0]):
            raise ValueError(
                f"{name} has labels {other[:10].tolist()}, of another type than the "
                f"classes {self.classes[:10].tolist()}."
            )
        unseen = np.setdiff1d(other, self.classes).tolist()
        check_spellings(self.labels + unseen, name, _LIST_BOTH, len(self))
        union = np.union1d(self.classes, other)
        return replace(self, classes=_in_dtype_of(self.classes, union))

    def including_later(self, y: Data, name: str = "y") -> Self:
        """Do as `including`, for a fitted model, which refuses labels in another code.

        Those are all new to it, or put new labels in the place of as many classes.
        """
        target = self.including(y, name)
        if len(target) == len(self):
            return target
        counts = np.bincount(target.codes(y, name), minlength=len(target))
        n_rows = counts.sum()
        n_new = n_rows - counts[target.codes(self.classes)].sum()
        n_labels = np.count_nonzero(counts)
        are_all_new = n_new == n_rows and n_labels > 1
        are_many_new = n_new >= max(2, _MIN_RECODED_SHARE * n_rows)
        if are_all_new or (are_many_new and n_labels == len(self)):
            raise ValueError(
                f"{name} has the labels {target.classes[counts > 0][:20].tolist()}, "
                f"but the model was fitted on {self.labels[:20]}. Spell and number "
                "them alike. If all are classes, list them in classes=."
            )
        return target

    def including_columns(self, outputs: Data, name: str) -> Self:
        """Add the classes that y lacks, but that a frame has named columns for."""
        names = column_labels(outputs)
        if is_unnamed(names) or not set(self.labels) < set(names):
            return self
        return self.including(names, f"{name}'s columns")

    def codes(self, y: Data, name: str = "y") -> Indices:
        """Return the position of each row's class."""
        distinct, inverse = distinct_labels(as_labels(y, name, mixed=True))
        position = {label: i for i, label in enumerate(self.classes.tolist())}
        unknown = [label for label in distinct if label not in position]
        if unknown:
            check_spellings([*position, *unknown], name, _LIST_BOTH, len(position))
            are_positions = name == "y" and set(distinct) <= set(range(len(self)))
            raise ValueError(
                f"{name} has labels {unknown[:10]} that are not among the classes "
                f"{self.classes[:20].tolist()}. List every label in classes=."
                + (_RENUMBERED if are_positions else "")
            )
        positions = [position[label] for label in distinct]
        return np.array(positions, dtype=np.intp)[inverse]

    def encode(self, y: Data, name: str = "y") -> Csr:
        """Return y as a boolean indicator, with a column for each class or label."""
        if not self.multilabel:
            return one_hot(self.codes(y, name), len(self))
        check_same_order(column_labels(y), self.names, f"The columns of {name}")
        truth = as_indicator(y, name) if is_indicator(y) else None
        if truth is None or truth.shape[1] != len(self):
            raise ValueError(
                f"{name} must be a multi-label indicator of shape (n_samples, "
                f"{len(self)}), got shape {shape_of(y)}."
            )
        return truth

    def decode(self, decisions: Csr) -> Matrix:
        """Return an indicator in the labels, dtype and container of y."""
        if self.multilabel:
            return self.like_y(decisions.astype(self.dtype))
        return self.classes[decisions.indices]

    def like_y(self, matrix: Csr) -> Matrix:
        """Return a CSR array in the container of y: dense, or sparse as y was."""
        if self.container == "dense":
            return matrix.toarray()
        return sp.csr_matrix(matrix) if self.container == "matrix" else matrix

    def position(self, label: Label) -> int:
        """Return the position of a class, or of a tag given by its name or index."""
        labels = self.labels
        if label in labels:
            return labels.index(label)
        if (
            self.multilabel
            and isinstance(label, Integral)
            and 0 <= int(label) < len(self)
        ):
            return int(label)
        raise ValueError(f"label must be one of {labels[:30]}, got {label!r}.")

    def require_few_classes(self) -> None:
        """Refuse a y, such as prices or ids, that has too many values for a scale."""
        if len(self) > MAX_CLASSES and not self.multilabel:
            raise ValueError(
                f"y must have at most {MAX_CLASSES} classes, got {len(self)}. Group "
                "its values into grades, or use a regressor alone."
            )

    def require_order(self, needed_by: str) -> None:
        """Refuse three or more strings whose only order is the alphabet's."""
        if self.is_alphabetical and len(self) > 2:
            raise ValueError(
                f"{needed_by} needs the order of the labels "
                f"{self.classes[:20].tolist()}. Give it, lowest first, with classes= "
                "or make y an ordered Categorical."
            )

    @property
    def is_alphabetical(self) -> bool:
        """Whether the classes are strings that have no declared order."""
        return not self.declared and isinstance(self.classes[0], str | bytes)

    def to_data(self) -> Plain:
        """Return the target as plain data, which `from_data` reads back."""
        if not self.multilabel:
            return {
                "kind": "classes",
                "classes": plain_labels(self.classes),
                "declared": self.declared,
                "by_rank": self.by_rank,
                "positive": None if self.pos_label is None else self.positive,
            }
        return {
            "kind": "multilabel",
            "n_labels": len(self),
            "names": list(map(plain_label, self.names)),
            "dtype": self.dtype.name,
            "container": self.container,
        }

    @classmethod
    def from_data(cls, data: Field, max_labels: int) -> Self:
        """Read and check what `to_data` wrote, which may have this many tags."""
        if data["kind"].text("classes", "multilabel") == "classes":
            classes = data["classes"].labels()
            pos_label = data["positive"].optional(
                lambda place: classes.tolist()[place.integer(0, len(classes) - 1)]
            )
            declared = data["declared"].flag()
            by_rank = data["by_rank"].flag()
            return cls(classes, declared, pos_label=pos_label, by_rank=by_rank)
        n_labels = data["n_labels"].integer(2, max_labels)
        names = [name.label() for name in data["names"].items()]
        data["names"].require(len(names) in (0, n_labels), "name every label or none")
        return cls(
            np.arange(n_labels),
            multilabel=True,
            names=names,
            dtype=data["dtype"].dtype("biuf"),
            container=data["container"].text(*_CONTAINERS),
        )


def _sorted_labels(y: Data, name: str) -> Array:
    """Return the distinct labels of a y that declares no order."""
    distinct = np.unique(as_labels(y, name))
    if _has_fractions(distinct):
        raise ValueError(
            f"Unknown label type: {name} is continuous, with values such as "
            f"{distinct[:5].tolist()}. If they are grades, list them in classes=."
        )
    if not is_interval(distinct[0]):
        # Repeated, because scikit-learn warns when most labels are unique.
        check_classification_targets(np.repeat(distinct, 2))
    return distinct


def as_classes(classes: Data) -> Array:
    """Return distinct labels as an array, of objects if numbers and text are mixed."""
    listed = np.array(as_values(classes, "classes"))
    if listed.dtype.kind in "US" and isinstance(classes, list | tuple):
        text = str if listed.dtype.kind == "U" else bytes
        if not all(isinstance(label, text) for label in classes):
            listed = np.array(classes, dtype=object)
    labels = listed.tolist() if listed.ndim == 1 else []
    if not 0 < len(labels) == len(set(labels)) or any(map(is_missing, labels)):
        raise ValueError(
            f"classes must be a list of distinct labels, lowest first, got {classes!r}."
        )
    return listed


def one_hot(codes: Array, n_classes: int) -> Csr:
    """Return class codes as a boolean indicator."""
    n_rows = len(codes)
    parts = np.ones(n_rows, dtype=bool), codes, np.arange(n_rows + 1)
    return sp.csr_array(parts, shape=(n_rows, n_classes))


def _has_fractions(labels: Array) -> bool:
    """Return whether scikit-learn would take these labels for a regression target."""
    return labels.dtype.kind == "f" and bool((labels % 1).any())


def is_unsorted(classes: Array) -> bool:
    """Return whether scikit-learn would put these classes in another order."""
    try:
        return bool((np.diff(np.argsort(classes)) < 0).any())
    except TypeError:
        return False


def sorted_classes(scale: Array) -> Array:
    """Return a classifier's ``classes_``. Labels that do not compare stay put."""
    return np.sort(scale) if is_unsorted(scale) else scale


def in_columns_of(classes: Array, scale: Array, by_scale: Matrix) -> Matrix:
    """Return columns that follow the scale in the order of ``classes``.

    Those are the scale itself, or the result of `sorted_classes`.
    """
    if classes is scale or np.array_equal(classes, scale):
        return by_scale
    return by_scale[:, np.argsort(scale)]


def is_refused_by_sklearn(classes: Array) -> bool:
    """Return whether scikit-learn's classifiers would refuse these classes.

    They take no fractions, and no objects but strings, so no intervals.
    """
    if classes.dtype == object:
        return not all(isinstance(label, str) for label in classes)
    return _has_fractions(classes)


def _kind(label: Label) -> tuple[bool, bool]:
    """Return whether a label is text, and whether it is an interval."""
    return isinstance(label, str), is_interval(label)


def _in_dtype_of(labels: Array, classes: Array) -> Array:
    """Cast the classes to the labels' dtype, where that changes none of them."""
    if labels.dtype == object:
        return classes.astype(object)
    if labels.dtype.kind in "mM" and all(isinstance(c, _TIME_TYPES) for c in classes):
        return classes.astype(labels.dtype)
    if classes.dtype == object and all(isinstance(c, Real) for c in classes):
        classes = np.array(classes.tolist())
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        cast = classes.astype(labels.dtype)
        if np.array_equal(cast, classes):
            return cast
    return classes


class MostProbableClassMixin(ABC):
    """Provide ``predict_proba`` and ``predict``, given ``_probabilities``."""

    classes: Data
    classes_: Array
    scale_: Array

    def predict_proba(self, X: Data) -> Array:
        """Return the probability of each class.

        Parameters
        ----------
        X : object
            Rows of the kind that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            In the order of ``classes_``.
        """
        proba = self._probabilities(X)
        return in_columns_of(self.classes_, self.scale_, proba)

    def predict(self, X: Data) -> Array:
        """Return the most probable class.

        Parameters
        ----------
        X : object
            Rows of the kind that ``fit`` was given.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        most_probable = self._probabilities(X).argmax(axis=1)
        return self.scale_[most_probable]

    def _set_classes(self, target: Target) -> None:
        self.scale_ = target.classes
        self.classes_ = sorted_classes(target.classes)
        self._scale_is_declared = target.declared

    @property
    def _target(self) -> Target:
        """The target of ``fit``, which scorers read."""
        target = Target(self.scale_, self._scale_is_declared)
        return target.with_implied_positive(self.classes)

    @abstractmethod
    def _probabilities(self, X: Data) -> Array:
        """Check that the model is fitted, and return the columns of ``scale_``."""
