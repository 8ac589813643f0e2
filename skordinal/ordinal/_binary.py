"""Binary models of ``y <= j``: fitting them, and joining their answers."""

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.utils.metadata_routing import (
    process_routing,
)

from skordinal._data import Data, Floats, Indices, Mask, Plain, Target
from skordinal._fitting import BaseModel, innermost, method_of

# Declared, so that an ordinal model that answers the question forgets any other scale.
_YES_OR_NO = BaseModel(Target(np.arange(2), True), np.arange(2), "predict_proba")


def check_binary(estimator: BaseEstimator) -> None:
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

    The weights would reach nothing else, so a model that takes none is left to refuse.
    """
    if get_config()["enable_metadata_routing"]:
        routed = process_routing(owner, "fit", sample_weight=weights, **params)
        for_fit, for_split = dict(routed.estimator.fit), dict(routed.splitter.split)
        if owner.estimator is not None:
            return for_fit, for_split
    else:
        for_fit, for_split = dict(params), {}
        if "groups" in params and hasattr(owner, "cv"):
            for_split["groups"] = for_fit.pop("groups")
    if weights is not None:
        for_fit[f"{innermost(owner.estimator)[1]}sample_weight"] = weights
    return for_fit, for_split


def fit_binary(
    estimator: BaseEstimator, X: Data, at_most: Mask, params: Plain
) -> BaseEstimator:
    """Return a fitted clone."""
    return _YES_OR_NO.fit(estimator, X, at_most.astype(np.int64), params)


def probability_at_most(model: BaseEstimator, X: Data) -> Floats:
    return _YES_OR_NO.outputs(model, X)[:, 1]


def cuts_between(shares: Floats, most: int | None = None) -> Indices:
    """Return each j that is a class with weight, and has another above it.

    If there are over ``most``, keep those that part the weight most evenly.
    """
    cuts = np.flatnonzero(shares)[:-1]
    if most is None or len(cuts) <= most:
        return cuts
    # Merge the lightest pair of neighbouring groups, until few enough are left.
    reach = np.r_[0, np.cumsum(shares)[cuts], 1]
    while len(cuts) > most:
        lightest = int(np.argmin(reach[2:] - reach[:-2]))
        cuts, reach = np.delete(cuts, lightest), np.delete(reach, lightest + 1)
    return cuts


def joined(at_most: list[Floats], cuts: Indices, shares: Floats, n_rows: int) -> Floats:
    """Turn each cut's ``P(rank <= j)`` into probabilities of the classes.

    Sorting mends answers that cross, and never raises their squared error. Classes
    with no cut between them divide their probability by their ``shares``.
    """
    reach = np.column_stack([np.zeros(n_rows), *at_most, np.ones(n_rows)])
    reach.sort(axis=1)
    group = cuts.searchsorted(np.arange(len(shares)))
    return np.diff(reach)[:, group] * (shares / np.bincount(group, shares)[group])
