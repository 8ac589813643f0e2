"""Whether the labels show that unnamed columns are in another order than declared."""

import numpy as np

from skordinal._data import Floats, Sample, Target, dense, sorted_places, warn
from skordinal._streaming import gathered

# How many standard errors of evidence it takes to doubt the order of the columns.
_DOUBT = 3


def check_direction(sample: Sample, target: Target, response: str) -> None:
    """Speak up where the labels show that unnamed columns are not as declared."""
    if target.multilabel or len(target) < 2:
        return
    step = sample.outputs.shape[0] * sample.outputs.shape[1] // 2**22 + 1
    sample = sample.take(np.arange(0, len(sample), step))
    values = dense(gathered(sample.outputs)).clip(-1e30, 1e30).astype(np.float64)
    values -= values.mean(axis=0)
    places = sorted_places(target.classes) if target.declared else None
    is_sorted = places is None or (places == np.arange(len(target))).all()
    if values.shape[1] == 1:
        against = values[:, 0] * (sample.codes.mean() - sample.codes)
        if not _is_positive(against):
            return
        if is_sorted or len(target) > 2:
            warn(
                f"X falls as the classes rise through {target.labels[:20]}, but a "
                f"single column with response={response!r} must rise with them."
            )
            return
    else:
        rows = np.arange(len(sample))
        if places is None or is_sorted:
            return
        if not _is_positive(
            values[rows, places[sample.codes]] - values[rows, sample.codes]
        ):
            return
    raise ValueError(
        f"The labels show that X's columns are in sorted order, as scikit-learn gives "
        f"them, and not in the declared order {target.labels[:20]}. Pass a DataFrame "
        "whose columns are named after the classes, as in pandas.DataFrame(X, "
        "columns=model.classes_), or reorder the columns."
    )


def _is_positive(values: Floats) -> bool:
    return bool(values.mean() * np.sqrt(len(values)) > _DOUBT * values.std() + 1e-12)
