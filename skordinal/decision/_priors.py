"""The ``class_prior`` parameter, checked against the classes."""

import numpy as np

from skordinal._data import Data, Floats, Target


def as_prior(class_prior: Data, target: Target) -> Floats | None:
    """Return each class's frequency, from a list, or by label from a dict or Series."""
    if class_prior is None:
        return None
    if target.multilabel:
        raise ValueError("class_prior needs one class per row, but y is multi-label.")
    values = class_prior
    if hasattr(class_prior, "items"):
        by_label = dict(class_prior.items())
        if by_label.keys() != set(target.labels):
            raise ValueError(
                f"class_prior must have the classes {target.labels[:20]} as its keys, "
                f"got {list(by_label)[:20]}."
            )
        values = [by_label[label] for label in target.labels]
    prior = np.array(values, dtype=np.float64)
    is_valid = prior.shape == (len(target),) and (prior >= 0).all()
    if not (is_valid and abs(prior.sum() - 1) <= 0.02):
        raise ValueError(
            f"class_prior must be {len(target)} non-negative frequencies that sum to "
            f"1, one for each of {target.labels[:20]}, got {class_prior!r}."
        )
    return prior / prior.sum()


def ratios_to(prior: Floats, frequencies: Floats, target: Target) -> Floats:
    """Return each class's new over its old frequency."""
    if (missing := (prior > 0) & (frequencies == 0)).any():
        raise ValueError(
            f"class_prior must be 0 for {target.classes[missing][:20].tolist()}, as "
            "there are no rows of theirs to tune on."
        )
    return prior / (frequencies + (frequencies == 0))
