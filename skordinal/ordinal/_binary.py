"""Binary models of ``rank <= j``: fitting them, and joining their answers.

The j of such a question is called a cut: it lies between class j and the next.
"""

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import process_routing

from skordinal._data import Data, Floats, Indices, Mask, Plain, Target
from skordinal._fitting import BaseModel, innermost, method_of

# The classes count as declared, so that they replace any ``classes`` that the binary
# model has of its own.
_BINARY_MODEL = BaseModel(Target(np.arange(2), True), np.arange(2), "predict_proba")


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


def binary_params(
    owner: BaseEstimator, weights: Floats | None, params: Plain
) -> tuple[Plain, Plain]:
    """Return the keywords for the binary model's ``fit``, and for ``owner.cv``.

    Weights are passed even if the model takes none. Nothing else would use them, so its
    error is better than ignoring them.
    """
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(owner, "fit", sample_weight=weights, **params)
        for_fit = dict(routed.estimator.fit)
        for_split = dict(routed.splitter.split)
        if owner.estimator is not None:
            return for_fit, for_split
    else:
        for_fit = dict(params)
        for_split = {}
        if "groups" in params and hasattr(owner, "cv"):
            for_split["groups"] = for_fit.pop("groups")
    if weights is not None:
        for_fit[f"{innermost(owner.estimator)[1]}sample_weight"] = weights
    return for_fit, for_split


def fit_binary(
    estimator: BaseEstimator, X: Data, at_most: Mask, params: Plain
) -> BaseEstimator:
    """Return a clone that is fitted on whether each row's rank is at most a cut."""
    return _BINARY_MODEL.fit(estimator, X, at_most.astype(np.int64), params)


def probability_at_most(model: BaseEstimator, X: Data) -> Floats:
    return _BINARY_MODEL.outputs(model, X)[:, 1]


def choose_cuts(shares: Floats, max_cuts: int | None = None) -> Indices:
    """Return each class that has weight, and has another such class above it.

    If there are over ``max_cuts``, keep those that divide the weight most evenly.
    """
    cuts = np.flatnonzero(shares)[:-1]
    if max_cuts is None or len(cuts) <= max_cuts:
        return cuts
    # Merge the lightest pair of neighbouring groups, until few enough are left.
    cumulative = np.r_[0, np.cumsum(shares)[cuts], 1]
    while len(cuts) > max_cuts:
        lightest = int(np.argmin(cumulative[2:] - cumulative[:-2]))
        cuts = np.delete(cuts, lightest)
        cumulative = np.delete(cumulative, lightest + 1)
    return cuts


def proba_from_cuts(
    at_most: list[Floats], cuts: Indices, shares: Floats, n_rows: int
) -> Floats:
    """Turn each cut's ``P(rank <= j)`` into probabilities of the classes.

    Sorting mends answers that cross, and never raises their squared error. Classes
    with no cut between them divide their probability by their ``shares``.
    """
    cumulative = np.column_stack([np.zeros(n_rows), *at_most, np.ones(n_rows)])
    cumulative.sort(axis=1)
    group = cuts.searchsorted(np.arange(len(shares)))
    share_of_group = shares / np.bincount(group, shares)[group]
    return np.diff(cumulative)[:, group] * share_of_group
