"""The label by which one fit of a base model knows each class."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier

from skordinal._data import (
    Array,
    Data,
    Indices,
    Label,
    Mask,
    Target,
    as_labels,
    distinct_labels,
    warn,
)
from skordinal._fitting._anatomy import comes_from, innermost, readers_of_y


@dataclass(frozen=True, eq=False)
class Coding:
    """The model sees ``codes[i]`` for class i of ``target``, if that is ``usable``.

    ``columns`` lists the class of each output, for a model whose own ``classes_`` do
    not say. A class that the training rows lack is usable only by a regressor or a net.
    """

    target: Target
    codes: Array
    usable: Mask
    columns: Indices | None = None

    @classmethod
    def of(
        cls, estimator: BaseEstimator, target: Target, labels: Array, present: Mask
    ) -> Self:
        """Keep ``labels``, unless the classifier can only count its classes from 0."""
        model = innermost(estimator)[0]
        if comes_from(model, "skorch"):
            return cls._of_net(model, target, labels, present)
        counts = any(
            comes_from(part, "xgboost") and is_classifier(part)
            for part in readers_of_y(estimator)
        )
        if counts and not is_range(labels[present]):
            return cls(target, np.cumsum(present) - 1, present, np.flatnonzero(present))
        return cls(target, labels, present)

    @classmethod
    def _of_net(
        cls, net: BaseEstimator, target: Target, labels: Array, present: Mask
    ) -> Self:
        """Number the classes by output, which stays put when a fold lacks a class."""
        listed, everything = getattr(net, "classes", None), np.ones_like(present)
        names = [] if listed is None else np.asarray(listed).tolist()
        weights = vars(net).get("criterion__weight")
        if not names and weights is not None and len(weights) > len(target):
            names = list(range(len(weights)))
        elif not names and is_range(labels):
            names = list(range(len(labels)))
        elif not names and target.declared and is_range(labels[present]):
            names = list(range(present.sum()))
        known = labels if listed is None else target.classes
        output = {name: j for j, name in enumerate(names)}
        codes = np.array([output.get(label, -1) for label in known.tolist()])
        if (codes[present] < 0).any():
            ranks = np.arange(len(target))
            return cls(target, ranks, everything, ranks)
        columns = np.full(len(names), -1)
        columns[codes[codes >= 0]] = np.flatnonzero(codes >= 0)
        return cls(target, codes, codes >= 0, columns)

    @property
    def changes_labels(self) -> bool:
        classes = self.target.classes[self.usable]
        return bool(classes.tolist() != self.codes[self.usable].tolist())

    def in_sorted_order(self) -> Self:
        """Return the numbers that the model itself would give to the codes."""
        codes = np.full(len(self.codes), -1)
        codes[self.usable] = self.codes[self.usable].argsort().argsort()
        return replace(self, codes=codes)

    def knows(self, labels: list[Label]) -> bool:
        return set(labels) <= set(self.target.classes.tolist())

    def positions(self, labels: list[Label], name: str) -> Indices:
        """Find the user's labels among the classes, with -1 for a stranger."""
        classes = self.target.classes.tolist()
        position = {label: i for i, label in enumerate(classes)}
        strangers = [label for label in labels if label not in position]
        found = np.array([position.get(label, -1) for label in labels], dtype=np.intp)
        if not strangers:
            return found
        problem = f"{name} has labels {strangers[:10]} that y's, {classes[:20]}, lack"
        if set(labels) <= set(range(len(classes))):
            warn(
                f"{problem}, so its labels are read as ranks from 0. Give it the same "
                "labels as y."
            )
            return np.array(labels, dtype=np.intp)
        if len(strangers) == len(labels):
            raise ValueError(f"{problem}. Give it the same labels as y.")
        warn(f"{problem}, which are left out. List every label in classes=.")
        return found

    def recode(self, y: Data, name: str) -> tuple[Indices | None, Data]:
        """Return the rows of other labelled data that can be used, and their labels.

        None stands for all the rows, and as ``y`` for labels that cannot be read.
        """
        if y is None:
            if self.changes_labels:
                warn(
                    f"{name} cannot be recoded with y, so its labels must be "
                    f"{self.codes[self.usable][:20].tolist()} for the classes "
                    f"{self.target.classes[self.usable][:20].tolist()}. Or give it as "
                    "arrays."
                )
            return None, y
        labels, inverse = distinct_labels(as_labels(y, name, mixed=True))
        if not self.changes_labels and (self.usable.all() or not self.knows(labels)):
            return None, y
        found = self.positions(labels, name)[inverse]
        kept = (found >= 0) & self.usable[found]
        return None if kept.all() else np.flatnonzero(kept), self.codes[found[kept]]


def is_range(labels: Array) -> bool:
    """Tell distinct labels that are 0, 1, 2 and so on, in any order."""
    return set(labels.tolist()) == set(range(len(labels)))
