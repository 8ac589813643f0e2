"""Applying one randomized classifier per group to rows of probabilities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from skordinal.rules._jit import Array


def decisions_of(
    rules: list[Any],
    proba: Any,
    membership: Array | None,
    draws: Array | None,
    n_jobs: int | None,
) -> sp.csr_array:
    """Return boolean decisions. Without ``draws``, each mixture has one rule."""

    def decide(rule: Any, part: Any, rows: Any) -> Any:
        return rule._decide(part, None if draws is None else draws[rows], n_jobs)

    return _by_group(decide, rules, proba, membership)


def policy_of(
    rules: list[Any], proba: Any, membership: Array | None, n_jobs: int | None
) -> sp.csr_array:
    """Return the probability of each decision."""
    return _by_group(
        lambda rule, part, _: rule._policy(part, n_jobs), rules, proba, membership
    )


def _by_group(
    apply: Callable[[Any, Any, Any], Any],
    rules: list[Any],
    proba: Any,
    membership: Array | None,
) -> sp.csr_array:
    if membership is None:
        return apply(rules[0], proba, slice(None))
    members = {g: np.flatnonzero(membership == g) for g in np.unique(membership)}
    parts = [apply(rules[g], proba[rows], rows) for g, rows in members.items()]
    return sp.vstack(parts)[np.argsort(np.concatenate(list(members.values())))]
