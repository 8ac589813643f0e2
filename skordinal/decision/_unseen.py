"""Classes that the model knows but the tuning rows lack."""

import numpy as np

from skordinal._data import Floats, Mask, Matrix, Sample, warn
from skordinal._solver import GainOracle, Mixture, Problem, Rule
from skordinal._streaming import in_blocks
from skordinal.metrics import LABEL, Form


def unseen_classes(problem: Problem, linked: Sample) -> Mask:
    """Mark the classes with some probability and no row, which tuning would rule out.

    Under constraints they stay ruled out, as the bounds were met without them.
    """
    lacking = linked.row_weights @ linked.truth == 0
    if problem.only_seen and lacking.any():
        lacking &= in_blocks(linked.outputs, None).summed(_column_sums) > 0
        if not problem.bounds:
            return lacking
        if lacking.any():
            warn(
                f"y has no rows of {problem.target.classes[lacking][:20].tolist()}, so "
                "no constraint can be checked on them, and they are never predicted."
            )
    return np.zeros_like(lacking)


def _column_sums(proba: Matrix) -> Floats:
    return np.ravel(proba.sum(axis=0))


def readmitted(
    mixture: Mixture, unseen: Mask, oracle: GainOracle, form: Form
) -> Mixture:
    """Give those classes the gains of a typical one, so their probabilities decide."""
    weights = {
        Rule(_lifted(rule.values, unseen, form)): w
        for rule, w in mixture.weights.items()
    }
    counts = [w * oracle.evaluate(rule).confusion for rule, w in weights.items()]
    return Mixture(weights, np.sum(counts, axis=0))


def _lifted(gains: Floats, unseen: Mask, form: Form) -> Floats:
    gains, seen = gains.copy(), np.flatnonzero(~unseen)
    if form is LABEL:
        gains[..., unseen] = np.median(gains[..., seen], axis=-1, keepdims=True)
        return gains
    gains -= gains[..., seen].min(axis=-1, keepdims=True)
    typical = np.median(gains[..., seen, seen], axis=-1, keepdims=True)
    gains[..., unseen, :] = gains[..., unseen] = 0
    gains[..., np.flatnonzero(unseen), np.flatnonzero(unseen)] = typical + (
        typical == 0
    )
    return gains
