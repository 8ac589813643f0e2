"""What the ordinal models share: their grades, and binary models of ``rank > j``.

The j of such a question is called a cut: it lies between class j and the next.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import accuracy_score

from skordinal._data._containers import n_rows_of
from skordinal._data._sample import as_observations
from skordinal._data._target import (
    MostProbableClassMixin,
    Target,
    one_hot,
)
from skordinal._data._types import Data, Floats, Indices, Mask
from skordinal._data._validation import (
    as_training_labels,
    as_weights,
    check_one_column,
    check_same_length,
)
from skordinal._data._wrappers import SEARCH_GRIDS
from skordinal._fitting._cross_fit import BaseModel
from skordinal._fitting._folds import TrainingSet
from skordinal._fitting._outputs import FittedModel, Response, method_of
from skordinal._stored import Stored

# The classes count as declared, so that they replace any ``classes`` that the binary
# model has of its own.
BINARY = Response(Target(np.arange(2), True), np.arange(2), "predict_proba")
# A higher floor would pull every row of a small table towards the middle of the scale.
_MAX_FLOOR_SHARE = 0.02
# Parameters that list a weight for each label.
_LABEL_WEIGHT_PARAMS = "class_weight", "class_weights", "class_prior", "priors"


class ProbabilityClassifier(
    Stored, MostProbableClassMixin, ClassifierMixin, BaseEstimator
):
    """A classifier that predicts its most probable class."""

    def score(self, X: Data, y: Data, sample_weight: Data = None) -> float:
        """Return the accuracy of ``predict(X)``.

        Parameters
        ----------
        X : object
            Rows of the kind that ``fit`` was given.
        y : array-like of shape (n_samples,)
            The true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row.

        Returns
        -------
        float
            The weighted share of rows that get their own class.
        """
        predicted = self.predict(X)
        target = self._target.including_later(y)
        codes = target.codes(y), target.codes(predicted)
        return float(accuracy_score(*codes, sample_weight=sample_weight))


@dataclass(frozen=True, eq=False)
class Grades:
    """The training rows' classes, as positions in ``target``, and their weights."""

    target: Target
    codes: Indices
    weights: Floats | None

    @classmethod
    def read(cls, X: Data, y: Data, classes: Data, sample_weight: Data) -> Self:
        """Check the arguments of ``fit``, and encode y."""
        check_one_column(y)
        target = Target.of_classes(y, classes)
        target.require_few_classes()
        target.require_order("An ordinal model")
        codes = target.codes(as_training_labels(y))
        check_same_length(n_rows_of(X), len(codes))
        return cls(target, codes, as_weights(sample_weight, len(codes)))

    @property
    def shares(self) -> Floats:
        """Each class's share of the weight."""
        totals = np.bincount(self.codes, self.weights, len(self.target))
        return totals / totals.sum()

    @property
    def row_weights(self) -> Floats:
        """Each row's weight, which is 1 if none were given."""
        return np.ones(len(self.codes)) if self.weights is None else self.weights


def check_binary(estimator: BaseEstimator) -> None:
    """Raise unless the estimator can be fitted anew, and gives probabilities."""
    if isinstance(estimator, FrozenEstimator):
        raise TypeError("estimator is fitted on new labels, so it cannot be frozen.")
    if method_of(estimator) != "predict_proba":
        raise TypeError(
            f"estimator must be a classifier with predict_proba, got {estimator!r}. "
            "Wrap one without it in CalibratedClassifierCV, and a regressor in "
            "OrdinalRegressorClassifier."
        )
    for name, value in settings_of(estimator):
        if _favours_one_label(name, value):
            raise ValueError(
                f"The estimator's {name}={value!r} would weigh its own two labels, "
                "which say whether a row is above a cut, and not the grades. Leave it "
                "unset, and give fit a sample_weight, such as "
                "sklearn.utils.compute_sample_weight(weights_by_grade, y)."
            )


def settings_of(estimator: BaseEstimator) -> Iterator[tuple[str, object]]:
    """Yield the parameters at any depth, and a search's candidates, by bare name."""
    for key, value in estimator.get_params().items():
        name = key.rpartition("__")[2]
        if name in SEARCH_GRIDS:
            yield from _candidates(value)
        else:
            yield name, value


def _candidates(grids: object) -> Iterator[tuple[str, object]]:
    for grid in grids if isinstance(grids, list | tuple) else [grids]:
        if isinstance(grid, Mapping):
            for key, values in grid.items():
                if isinstance(values, list | tuple | np.ndarray):
                    yield from ((key.rpartition("__")[2], value) for value in values)


def _favours_one_label(name: str, value: object) -> bool:
    """Return whether a parameter gives fixed, unequal weights to a model's labels."""
    if name == "scale_pos_weight":
        return value not in (None, 1)
    if name not in _LABEL_WEIGHT_PARAMS:
        return False
    if isinstance(value, Mapping):
        # A label that is left out has the weight 1.
        return len({value.get(0, 1), value.get(1, 1), *value.values()}) > 1
    return isinstance(value, list | tuple | np.ndarray) and len(set(value)) > 1


def fit_binary(
    base: BaseModel, X: Data, is_above: Mask, related: Indices | None, in_time: bool
) -> BaseEstimator:
    """Return a clone that is fitted on whether each row's rank is above a cut.

    If it stops early, its rows to stop on follow ``related`` and ``in_time``.
    """
    truth = one_hot(is_above.astype(np.intp), 2)
    return base.fit(TrainingSet(BINARY.target, X, truth, None, related, in_time)).model


def probability_at_most(model: BaseEstimator, X: Data, label_is_above: bool) -> Floats:
    """Return ``P(rank <= j)`` from a model whose label 1 is ``rank > j``, or is not."""
    return FittedModel(model, BINARY).outputs(X)[:, 0 if label_is_above else 1]


def floor_share(grades: Grades) -> float:
    """Return the part of its frequency below which no class's probability falls.

    Trees can give two cuts one answer, and so the class between them nothing. The floor
    is worth about one row of each class.
    """
    n_rows = as_observations(grades.row_weights).sum()
    return float(min(np.count_nonzero(grades.shares) / n_rows, _MAX_FLOOR_SHARE))


def choose_cuts(shares: Floats, max_cuts: float = np.inf) -> Indices:
    """Return each class that has weight, and has another such class above it.

    If there are over ``max_cuts``, keep those that divide the weight most evenly.
    """
    cuts = np.flatnonzero(shares)[:-1]
    # Merge the lightest pair of neighbouring groups, until few enough are left.
    cumulative = np.r_[0, np.cumsum(shares)[cuts], 1]
    while len(cuts) > max_cuts:
        lightest = int(np.argmin(cumulative[2:] - cumulative[:-2]))
        cuts = np.delete(cuts, lightest)
        cumulative = np.delete(cumulative, lightest + 1)
    return cuts


def proba_from_cuts(
    at_most: list[Floats], cuts: Indices, shares: Floats, floor: float, n_rows: int
) -> Floats:
    """Turn each cut's ``P(rank <= j)`` into probabilities of the classes.

    Sorting mends answers that cross, and never raises their squared error. Classes
    with no cut between them divide their probability by their ``shares``, and none
    gets less than ``floor`` times its share.
    """
    cumulative = np.column_stack([np.zeros(n_rows), *at_most, np.ones(n_rows)])
    cumulative.sort(axis=1)
    group = cuts.searchsorted(np.arange(len(shares)))
    share_of_group = shares / np.bincount(group, shares)[group]
    proba = np.maximum(np.diff(cumulative)[:, group] * share_of_group, floor * shares)
    return proba / proba.sum(axis=1, keepdims=True)
