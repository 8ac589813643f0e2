"""The adapter that trusts scikit-learn's contract, and from which the others derive."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.dummy import DummyClassifier
from sklearn.feature_selection import RFE

from skordinal._adapters._coding import Coding, recode_scoring
from skordinal._data._target import Target, sorted_classes
from skordinal._data._types import Array, Data, Matrix, Plain
from skordinal._data._wrappers import is_search

# The parameters that may hold a dict by label, and a vector in the order of the labels.
_DICT_PARAMS = "class_weight", "class_weights", "sampling_strategy"
_VECTOR_PARAMS = "class_weights", "priors", "class_prior"


@dataclass(frozen=True)
class StopRows:
    """Rows that a booster does not train on, with their share of the fit parameters."""

    X: Data
    y: Matrix
    params: Plain


class Adapter:
    """How to fit and read the models of one ``package``.

    A subclass overrides only what its library does otherwise. Each method is given the
    library's own model, and never a pipeline or a search around it.
    """

    package = ""
    # Whether a classifier's labels must be 0, 1, 2 and so on, with no gap.
    counts_from_zero = False
    # Whether the number of outputs can be a setting, whatever y holds.
    has_set_width = False
    # Whether a multi-label y must be dense.
    needs_dense_tags = False

    def handles(self, model: BaseEstimator) -> bool:
        """Return whether the model's class, or a parent of it, is from the package.

        The package is not imported, as most of them are optional.
        """
        modules = (kind.__module__ for kind in type(model).__mro__)
        return any(module.partition(".")[0] == self.package for module in modules)

    def check(self, model: BaseEstimator) -> None:
        """Refuse a model, as the user gave it, whose clones would not start afresh."""

    # Labels

    def coding(self, model: BaseEstimator, coding: Coding) -> Coding:
        """Return the labels that a classifier is to see, given the usual ones."""
        return coding

    def recode(
        self, model: BaseEstimator, name: str, value: Data, coding: Coding
    ) -> Data:
        """Return a parameter's value in the model's labels, or the very same object."""
        if value is None:
            return None
        if name in _DICT_PARAMS and isinstance(value, Mapping):
            return coding.recode_keys(value, name)
        if name == "scoring" and _is_selector(model):
            return recode_scoring(value, coding)
        is_dummy_constant = name == "constant" and isinstance(model, DummyClassifier)
        if name == "pos_label" or is_dummy_constant:
            recoded = coding.recode_list([value], name)
            return recoded[0] if recoded else value
        is_unchanged = coding.usable.all() and not coding.changes_labels
        if is_unchanged or not isinstance(value, list | tuple | np.ndarray):
            return value
        if name in ("class_names", "sampling_strategy"):
            return coding.recode_list(list(value), name)
        if name in _VECTOR_PARAMS:
            return _recode_vector(model, name, list(value), coding)
        return value

    def two_class_settings(self, model: BaseEstimator) -> Plain:
        """Return the changes that let a model set up for several classes fit two."""
        return {}

    def output_labels(self, known: Array, width: int) -> Array:
        """Return the labels of ``width`` outputs, given a model's ``classes_``."""
        return known

    # Fitting

    def takes_sparse_tags(self, model: BaseEstimator) -> bool:
        # Few of scikit-learn's do, and all answer with dense probabilities as large.
        is_sklearn = type(model).__module__.startswith("sklearn.")
        return not (is_sklearn or self.needs_dense_tags)

    def prepare(self, model: BaseEstimator, y: Matrix) -> Matrix:
        """Make an unfitted copy ready for y, and return y as its ``fit`` takes it."""
        return y

    def fit_params(self, model: BaseEstimator, y: Matrix, params: Plain) -> Plain:
        """Return the keywords that must change among those that ``fit`` is to get."""
        return {}

    def fitting(self, has_params: bool) -> AbstractContextManager[object]:
        """Return the context for any fit that trains one of the library's models."""
        return nullcontext()

    # Early stopping

    def needs_stop_rows(
        self, model: BaseEstimator, params: Plain, counts: Array, are_related: bool
    ) -> bool:
        """Return whether to give it rows to stop on, if ``params`` hold none.

        ``counts`` are the classes' numbers of rows. ``are_related`` says that the rows
        are in groups, or in the order of time.
        """
        return False

    def stop_params(self, model: BaseEstimator, y: Matrix, stop: StopRows) -> Plain:
        """Return the keywords in which ``fit`` takes the rows to stop on."""
        raise NotImplementedError


class Own(Adapter):
    """skordinal's own models, which recode what they hold by themselves."""

    package = "skordinal"

    def recode(
        self, model: BaseEstimator, name: str, value: Data, coding: Coding
    ) -> Data:
        return value


def _is_selector(model: BaseEstimator) -> bool:
    """Return whether a model chooses among fits of a classifier by their scores."""
    chooses = is_search(model) or isinstance(model, RFE)
    return chooses and is_classifier(model.estimator)


def _recode_vector(
    model: BaseEstimator, name: str, values: list[float], coding: Coding
) -> list[float]:
    """Keep the values of the usable classes, in the order that the model reads them."""
    class_names = model.get_params(deep=False).get("class_names")
    if class_names is not None:
        by_label = dict(zip(class_names, values, strict=True))
        return list(coding.recode_keys(by_label, name).values())
    classes = coding.target.classes
    if len(values) != len(classes):
        return values
    # The user lists the values in the order of ``classes_``.
    places = Target(sorted_classes(classes)).codes(classes)
    order = coding.codes[coding.usable].argsort()
    kept = np.array(values, dtype=float)[places[coding.usable][order]]
    if name != "class_weights":
        # Priors must still sum to 1.
        kept = kept / kept.sum()
    return list(kept.tolist())
