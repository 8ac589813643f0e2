"""Signs that the held-out outputs are not like those of new rows."""

import numpy as np
from sklearn.base import BaseEstimator

from skordinal._data import Csr, Indices, Matrix, Plain, Target, dense, warn
from skordinal._fitting._anatomy import thawed
from skordinal._fitting._validation_sets import split_name

_OFFSETS = "base_margin", "init_score", "baseline"
# Fewer rows than these could show the same signs by chance.
_FEWEST_ADDED = 20
_FEWEST_FLAWLESS = 200
_FEWEST_MATCHED = 50
# Enough for telling a flawless model, and a bound on the memory that it takes.
_MOST_CELLS = 2**20


def warn_of_offsets(params: Plain) -> None:
    for key, value in params.items():
        if split_name(key)[1] in _OFFSETS and value is not None:
            warn(
                f"{key} reaches the base model's fit, but neither the held-out rows "
                "nor predict, so their outputs lack it. Make it a column of X, or fit "
                "a DecisionRule on outputs that include it."
            )


def warn_if_oversampled(codes: Indices, target: Target) -> None:
    """Spot an over-sampler's work: mixed rows, then a block that levels one class."""
    last, counts = codes[-1], np.bincount(codes)
    others = np.flatnonzero(codes != last)
    if not len(others):
        return
    added = len(codes) - 1 - others[-1]
    before = codes[: others[-1] + 1] == last
    n_runs = np.count_nonzero(before[:-1] & ~before[1:])
    largest = np.delete(counts, last).max()
    is_level = abs(counts[last] - largest) <= 0.05 * largest
    # In rows that were sorted or concatenated, the earlier runs are long too.
    is_mixed = n_runs >= 3 and before.sum() <= 3 * n_runs
    if is_level and is_mixed and added >= max(_FEWEST_ADDED, counts[last] / 5):
        warn(
            f"y ends in {added} rows of class {target.labels[last]!r} that bring it "
            "level with the largest, as if it had been over-sampled. Copies then leak "
            "into the held-out rows, and the scores and decisions do not hold on new "
            "data. Put the sampler inside the base model, in an imbalanced-learn "
            "pipeline."
        )


def warn_if_trained_on(frozen: BaseEstimator, outputs: Matrix, truth: Csr) -> None:
    """Spot a frozen model that is too good, the sooner if it saw this many rows."""
    n_rows = truth.shape[0]
    same_size = n_rows >= _FEWEST_MATCHED and _training_size(thawed(frozen)) == n_rows
    if not same_size and n_rows < _FEWEST_FLAWLESS:
        return
    rows = slice(None, None, n_rows * truth.shape[1] // _MOST_CELLS + 1)
    if _agreement(outputs[rows], truth[rows]) >= (0.95 if same_size else 1):
        sign = (
            f"was trained on {n_rows} rows, and is nearly always right on these"
            if same_size
            else "is right on every one of these rows"
        )
        warn(
            f"The frozen model {sign}. If they are its training rows, the scores and "
            "decisions do not hold on new data. Give fit rows that it did not train "
            "on, or pass the model unfrozen."
        )


def warn_of_unknown_classes(frozen: BaseEstimator, truth: Csr, target: Target) -> None:
    """Name the classes in y that a frozen classifier can never give."""
    known = np.asarray(getattr(frozen, "classes_", target.classes)).tolist()
    present = target.classes[np.unique(truth.indices)].tolist()
    if unknown := [label for label in present if label not in set(known)]:
        warn(
            f"y has the labels {present[:20]}, but the frozen model knows "
            f"{known[:20]}, so it gives {unknown[:20]} no probability. If it numbers "
            "the same classes differently, give y in its labels, or fit a DecisionRule "
            "with classes= on its outputs."
        )


def _agreement(outputs: Matrix, truth: Csr) -> float:
    """Return the share of rows that the outputs' order gets right, at its best."""
    values, actual = dense(outputs), truth.toarray()
    if actual.all(axis=0).any() or not actual.any():
        return 0.0
    if values.shape[1] == 1:
        # Ties count against the model, or sorted rows would look like a perfect order.
        codes = actual.argmax(axis=1)
        ranked = codes[np.lexsort([-codes, values[:, 0]])]
        return float(np.mean(ranked == np.sort(codes)))
    lowest_true = np.where(actual, values, np.inf).min(axis=1)
    return float(np.mean(lowest_true > np.where(actual, -np.inf, values).max(axis=1)))


def _training_size(model: BaseEstimator) -> float | None:
    """Return the number of training rows, for the models that record it."""
    members = getattr(model, "estimators_", None)
    if isinstance(members, list) and members and hasattr(members[0], "tree_"):
        model = members[0]
    if hasattr(model, "tree_"):
        return float(model.tree_.weighted_n_node_samples[0])
    return getattr(model, "n_samples_fit_", getattr(model, "shape_fit_", [None])[0])
