"""The target as the solver, the base model and the user each need it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from skordinal._frames import check_same_order
from skordinal.meta._routing import innermost
from skordinal.rules._jit import Array
from skordinal.targets import (
    Scale,
    as_indicator,
    as_training_labels,
    has_fractions,
    infer_scale,
    is_indicator,
)


@dataclass(frozen=True, eq=False)
class ClassTarget:
    """One class per row. ``base_classes`` are the labels that the base model sees."""

    scale: Scale
    base_classes: Array

    @property
    def classes(self) -> Array:
        return self.scale.classes

    @property
    def labels(self) -> list[Any]:
        return self.classes.tolist()

    def scale_for(self, y: Any) -> Scale:
        """Return the scale on which to score new labels."""
        return self.scale.including(y)

    def decode(self, decisions: sp.csr_array) -> Array:
        return self.classes[decisions.indices]

    def like_y(self, matrix: sp.csr_array) -> Array:
        return matrix.toarray()


@dataclass(frozen=True, eq=False)
class LabelTarget:
    """A multi-label indicator. ``container`` is "dense", "array" or "matrix"."""

    n_labels: int
    names: list[Any] | None
    dtype: np.dtype[Any]
    container: str
    scale = None

    @property
    def classes(self) -> Array:
        return np.arange(self.n_labels)

    @property
    def labels(self) -> list[Any]:
        return self.names or list(range(self.n_labels))

    def scale_for(self, y: Any) -> None:
        """Check the columns of new labels, which have no scale."""
        given = getattr(y, "columns", ())
        check_same_order(given, self.names or (), "The columns of y")

    def decode(self, decisions: sp.csr_array) -> Any:
        return self.like_y(decisions).astype(self.dtype)

    def like_y(self, matrix: sp.csr_array) -> Any:
        if self.container == "dense":
            return matrix.toarray()
        return sp.csr_matrix(matrix) if self.container == "matrix" else matrix


Target = ClassTarget | LabelTarget


def read_target(y: Any, classes: Any, estimator: Any) -> tuple[Target, Any, Any]:
    """Return the target's description, its codes or indicator, and y for the base."""
    if is_indicator(y):
        if classes is not None:
            raise ValueError(
                f"classes must be None for a multi-label y, got {classes!r}."
            )
        return _read_indicator(y)

    labels, scale = as_training_labels(y), infer_scale(y, classes)
    frozen = isinstance(estimator, FrozenEstimator)
    if frozen and hasattr(estimator, "classes_"):
        name = "the frozen estimator's classes_"
        scale = scale.including(estimator.classes_, name)
        scale.encode(estimator.classes_, name)
    codes = scale.encode(labels)
    if not frozen and _needs_ranks(clone(estimator), scale):
        return ClassTarget(scale, np.arange(len(scale.classes))), codes, codes
    return ClassTarget(scale, scale.classes), codes, labels


def ordinal_models(estimator: Any) -> list[Any]:
    """Return skordinal's own models in a clone, at any depth, but no frozen one."""
    return [
        part
        for part in [estimator, *estimator.get_params().values()]
        if type(part).__module__.startswith("skordinal.")
        and hasattr(part, "classes")
        and not hasattr(part, "classes_")
    ]


def _needs_ranks(estimator: Any, scale: Scale) -> bool:
    """Tell whether the labels themselves would mislead the base model.

    Classifiers take half grades for a regression target, and an ensemble numbers the
    labels in sorted order before an ordinal member sees them.
    """
    inner = innermost(estimator)[0]
    in_ensemble = any(model is not inner for model in ordinal_models(estimator))
    return has_fractions(scale.classes) or (scale.declared and in_ensemble)


def _read_indicator(y: Any) -> tuple[LabelTarget, sp.csr_array, Any]:
    truth = as_indicator(y)
    dtype = y.dtype if sp.issparse(y) else np.asarray(y).dtype
    if dtype.kind not in "biuf":
        dtype = np.dtype(np.int64)
    container = "dense"
    if sp.issparse(y):
        container = "matrix" if sp.isspmatrix(y) else "array"
    names = list(y.columns) if hasattr(y, "columns") else None
    target = LabelTarget(truth.shape[1], names, dtype, container)
    # OneVsRestClassifier numbers the labels in y's dtype, where a narrow one overflows.
    wide = dtype if dtype.itemsize >= 4 else np.dtype(np.int64)
    return target, truth, target.like_y(truth.astype(wide))
