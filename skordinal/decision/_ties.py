"""How much of a rule is left to chance, and whether equal rows make that a risk."""

from dataclasses import replace

import numpy as np

from skordinal._data import Csr, Floats, Sample, warn
from skordinal._hashing import row_hashes
from skordinal._streaming import gathered
from skordinal.decision._held_out import HeldOut
from skordinal.decision._policy import Policy, Rows
from skordinal.decision._tuned import Tuned

_GLIMPSE_ROWS, _GLIMPSE_CELLS = 2000, 2**20
# The warning needs the share of a decision to vary by this much from seed to seed...
_NOTABLE_SPREAD = 0.005
# ...and by this many times what independent draws would give.
_NOTABLE_RATIO = 3


def glimpse(sample: Sample) -> Sample:
    """Return evenly spaced rows, enough to estimate a share."""
    size = min(_GLIMPSE_ROWS, max(50, _GLIMPSE_CELLS // sample.truth.shape[1]))
    few = sample.take(np.arange(0, len(sample), -(-len(sample) // size)))
    return few.reading(gathered(few.outputs))


def randomized_share(policy: Policy, sample: Sample) -> float:
    """Return the weighted share of rows whose decision depends on the draw."""
    if len(policy.shares) == 1:
        return 0.0
    return float(np.average(_variances(policy, sample) > 0, weights=sample.row_weights))


def warn_of_ties(tuned: Tuned, held_out: HeldOut) -> None:
    """Warn if rows that are served one at a time would share few draws."""
    if not tuned.is_randomized:
        return
    membership = tuned.groups.assign(held_out.columns, "sensitive_features")
    policy, sample = (
        tuned.policy,
        glimpse(replace(held_out.sample, membership=membership)),
    )
    _, kinds, counts = np.unique(
        row_hashes(sample.outputs), return_inverse=True, return_counts=True
    )
    if counts.max() <= _NOTABLE_RATIO**2:
        return
    variances = _variances(policy, sample)
    alone, tied = variances.sum(), variances @ counts[kinds]
    if tied > max(_NOTABLE_RATIO**2 * alone, (_NOTABLE_SPREAD * len(sample)) ** 2):
        warn(
            "Many of the rows that this rule decides at random have equal outputs. "
            "Equal rows that are predicted one at a time all get the same draw, which "
            "shifts the rates. Pass predict a number in [0, 1) for each row as draws=, "
            "such as a hash of its id, or set randomize=False."
        )


def _variances(policy: Policy, sample: Sample) -> Floats:
    return undecided(policy.probabilities(Rows(sample.outputs, sample.membership)))


def undecided(chances: Csr) -> Floats:
    """Return each row's variance in its least certain decision."""
    return (chances - chances.power(2)).max(axis=1).toarray().ravel()
