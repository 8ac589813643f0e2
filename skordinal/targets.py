"""Label encoding and order, shared by every estimator and metric."""

import warnings
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

__all__: list[str] = []

_BINARIZE = "Turn lists of tags into a 0/1 matrix with MultiLabelBinarizer."


@dataclass(frozen=True, eq=False)
class Scale:
    """The classes of a 1-D target, in order.

    ``declared`` is true when the user gave the order, through ``classes=`` or an
    ordered Categorical, and false when the labels were merely sorted.
    """

    classes: NDArray[Any]
    declared: bool

    def encode(self, y: Any, name: str = "y") -> NDArray[np.intp]:
        """Return each label's position on the scale."""
        distinct, inverse = np.unique(as_labels(y, name), return_inverse=True)
        position = {label: i for i, label in enumerate(self.classes.tolist())}
        unknown = [label for label in distinct.tolist() if label not in position]
        if unknown:
            raise ValueError(
                f"{name} has labels {unknown[:10]} that are not among the classes "
                f"{self.classes[:20].tolist()}. List every label in classes=."
            )
        positions = [position[label] for label in distinct.tolist()]
        return np.array(positions, dtype=np.intp)[inverse]

    def including(self, y: Any, name: str = "y") -> "Scale":
        """Add the labels of ``y`` to a scale that was merely sorted."""
        if self.declared:
            return self
        other = infer_scale(as_labels(y, name), name=name).classes
        if isinstance(other[0], str) != isinstance(self.classes[0], str):
            raise ValueError(
                f"{name} has labels {other[:10].tolist()}, of another type than the "
                f"classes {self.classes[:10].tolist()}."
            )
        union = np.union1d(self.classes, other)
        return Scale(_in_dtype_of(self.classes, union), declared=False)

    def require_order(self, needed_by: str) -> None:
        """Refuse strings whose only order is the alphabet's."""
        if self._is_alphabetical:
            raise ValueError(
                f"{needed_by} needs the order of the labels "
                f"{self.classes[:20].tolist()}. Give it, lowest first, with classes= "
                "or make y an ordered Categorical."
            )

    def warn_if_alphabetical(self) -> None:
        """Only warn, as scikit-learn requires classifiers to fit bare strings."""
        # The order of two classes changes nothing.
        if self._is_alphabetical and len(self.classes) > 2:
            warnings.warn(
                "y has no declared order, so its labels are ranked alphabetically: "
                f"{self.classes[:20].tolist()}. Give the order, lowest first, with "
                "classes= or make y an ordered Categorical.",
                stacklevel=3,
            )

    @property
    def _is_alphabetical(self) -> bool:
        return not self.declared and isinstance(self.classes[0], str | bytes)


def infer_scale(y: Any, classes: Any = None, name: str = "y") -> Scale:
    """Take the scale from ``classes``, else an ordered Categorical, else by sorting."""
    labels = as_labels(y, name)
    if classes is None:
        classes = declared_order(y)
    if classes is None:
        distinct = np.unique(labels)
        if has_fractions(distinct):
            raise ValueError(
                f"Unknown label type: {name} is continuous, with values such as "
                f"{distinct[:5].tolist()}. If they are grades, list them in classes=."
            )
        # Repeated, because scikit-learn warns when most labels are unique.
        check_classification_targets(np.repeat(distinct, 2))
        return Scale(distinct, declared=False)

    listed = np.array(classes)
    if listed.ndim != 1 or not 0 < len(listed) == len(set(listed.tolist())):
        raise ValueError(
            f"classes must be a list of distinct labels, lowest first, got {classes!r}."
        )
    return Scale(_in_dtype_of(labels, listed), declared=True)


def warn_if_unsorted(classes: NDArray[Any]) -> None:
    """Warn a caller of ``predict_proba`` whose columns scikit-learn would misread."""
    if (classes[:-1] > classes[1:]).any():
        warnings.warn(
            f"The columns of predict_proba follow classes_, {classes[:20].tolist()}, "
            "but scikit-learn's roc_auc_score and log_loss assume sorted labels. Give "
            "y as ranks to use them.",
            stacklevel=3,
        )


def has_fractions(labels: NDArray[Any]) -> bool:
    """Tell labels that scikit-learn takes for a regression target."""
    return labels.dtype.kind == "f" and bool((labels % 1).any())


def declared_order(y: Any) -> list[Any] | None:
    """Return the categories of an ordered pandas Categorical or a polars Enum."""
    dtype = next(iter(y.dtypes)) if hasattr(y, "columns") else getattr(y, "dtype", None)
    if getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum":
        return list(dtype.categories)  # type: ignore[union-attr]
    return None


def as_labels(y: Any, name: str = "y") -> NDArray[Any]:
    """Return a 1-D array of labels, none of them missing."""
    if y is None:
        raise ValueError(
            f"This estimator requires {name} to be passed, but the target {name} "
            "is None."
        )
    labels = y.toarray() if sp.issparse(y) else np.asarray(y)
    if labels.ndim != 1 and labels.shape[1:] != (1,):
        raise ValueError(
            f"{name} should be a 1d array with one label per row, got shape "
            f"{labels.shape}."
        )
    labels = labels.reshape(-1)
    if len(labels) == 0:
        raise ValueError(f"{name} must have at least one row, got 0 sample(s).")
    if isinstance(y, list | tuple) and labels.dtype.kind == "U":
        # NumPy would turn a NaN or a number among strings into a string.
        _check_objects(np.array(y, dtype=object).reshape(-1), name)
    if labels.dtype.kind in "OT":
        return _check_objects(labels.astype(object, copy=False), name)
    if labels.dtype.kind in "fc":
        check_array(labels, ensure_2d=False, input_name=name)
    return labels


def as_training_labels(y: Any) -> NDArray[Any]:
    """Like `as_labels`, with scikit-learn's warning about a column vector."""
    labels = as_labels(y)
    if len(shape_of(y)) == 2:
        column_or_1d(labels[:, None], warn=True)
    return labels


def shape_of(data: Any) -> tuple[int, ...]:
    """Return the shape of any array-like."""
    return tuple(data.shape if hasattr(data, "shape") else np.asarray(data).shape)


def is_indicator(y: Any) -> bool:
    """Tell a multi-label target (several columns) from one label per row."""
    try:
        shape = shape_of(y)
    except ValueError as error:
        raise ValueError(f"y has rows of different lengths. {_BINARIZE}") from error
    return len(shape) == 2 and shape[1] > 1


def as_indicator(Y: Any, name: str = "y") -> sp.csr_array:
    """Return a matrix of 0 and 1 as a new canonical boolean CSR array."""
    if sp.issparse(Y):
        matrix = sp.csr_array(Y, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        ones = matrix.data == 1
        _check_zero_one(matrix.data, ones, name)
        return sp.csr_array((ones, matrix.indices, matrix.indptr), shape=matrix.shape)
    return sp.csr_array(as_mask(Y, name))


def one_hot(codes: NDArray[Any], n_classes: int) -> sp.csr_array:
    """Return class codes as a boolean indicator."""
    n_rows = len(codes)
    parts = np.ones(n_rows, dtype=bool), codes, np.arange(n_rows + 1)
    return sp.csr_array(parts, shape=(n_rows, n_classes))


def as_mask(Y: Any, name: str = "y") -> NDArray[np.bool_]:
    """Return a matrix of 0 and 1 as a dense boolean array."""
    if sp.issparse(Y):
        return as_indicator(Y, name).toarray()
    values = np.asarray(Y)
    if values.dtype == bool:
        return values
    if values.dtype.kind not in "iuf":
        try:
            values = values.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"{name} must hold only 0 and 1: {error}. {_BINARIZE}"
            ) from error
    ones = values == 1
    _check_zero_one(values, ones, name)
    return ones


def _check_zero_one(values: NDArray[Any], ones: NDArray[np.bool_], name: str) -> None:
    """Raise unless every value outside the mask ``ones`` is 0."""
    nonzero = values != 0
    if np.count_nonzero(nonzero) != np.count_nonzero(ones):
        raise ValueError(
            f"{name} must be a multi-label indicator that holds only 0 and 1, got "
            f"{values[nonzero & ~ones][0]}."
        )


def label_position(label: Any, labels: list[Any], multilabel: bool) -> int:
    """Find a class, or a multi-label column by its name or index."""
    if label in labels:
        return labels.index(label)
    if multilabel and isinstance(label, Integral) and 0 <= int(label) < len(labels):
        return int(label)
    raise ValueError(f"label must be one of {labels[:30]}, got {label!r}.")


def _check_objects(labels: NDArray[Any], name: str) -> NDArray[Any]:
    """Keep an array of strings, and turn one of numbers into a numeric dtype."""
    if isinstance(labels[0], list | tuple | set | np.ndarray):
        raise ValueError(f"{name} has a collection in each row. {_BINARIZE}")
    distinct = set(labels.tolist())
    if all(isinstance(label, str) for label in distinct):
        return labels
    numbers = (int, float, np.number, np.bool_)
    if all(isinstance(label, numbers) for label in distinct):
        return as_labels(labels.tolist(), name)
    other = next(label for label in distinct if not isinstance(label, str))
    raise ValueError(
        f"Unknown label type: {name} must hold only strings or only numbers, with "
        f"none missing, got {other!r} among {sorted(map(str, distinct))[:10]}. For "
        "the bins of pandas.cut, give it labels=."
    )


def _in_dtype_of(labels: NDArray[Any], classes: NDArray[Any]) -> NDArray[Any]:
    """Cast the classes to the labels' dtype, where that changes none of them."""
    if labels.dtype == object:
        return classes.astype(object)
    if labels.dtype.kind in "biuf" and classes.dtype.kind in "biuf":
        cast = classes.astype(labels.dtype)
        if np.array_equal(cast, classes):
            return cast
    return classes
