"""From users' labels, probabilities and weights to rows that can be counted."""

from skordinal._data import Data, Held, as_weights, is_dask, to_host
from skordinal._streaming._rows import Counted, Rows, exact_weights


def open_rows(
    truth: Held, proba: Held, sample_weight: Data, n_jobs: int | None
) -> Counted:
    """Check every value once, and return `Rows` or `DaskRows`."""
    if tuple(truth.shape) != tuple(proba.shape):
        raise ValueError(
            "y_true and y_proba must have the same shape, got "
            f"{tuple(truth.shape)} and {tuple(proba.shape)}."
        )
    if is_dask(truth) or is_dask(proba):
        from skordinal._streaming._dask import DaskRows

        return DaskRows(truth, proba, sample_weight)
    weights = None
    if sample_weight is not None:
        weights = as_weights(to_host(sample_weight, "sample_weight"), proba.shape[0])
    return Rows(truth, proba, exact_weights(weights), check=True, n_jobs=n_jobs)
