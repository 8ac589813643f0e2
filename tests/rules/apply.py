"""Apply a public mixture with given draws, as a fitted model applies its rules."""

import numpy as np

from skordinal._rules._base import Query
from skordinal._rules._gains import GainRules
from skordinal.metrics._form import LABEL, MATRIX


def as_rules(mixture):
    if hasattr(mixture, "gains"):
        return GainRules(MATRIX, 1, mixture.gains[None], np.asarray(mixture.p))
    gains = np.stack([mixture.a, mixture.b], axis=1)
    return GainRules(LABEL, mixture.k, gains[None], mixture.p)


def decisions_of(mixture, proba, draws):
    return as_rules(mixture).decide(Query(proba, draws=draws))


def ranking_of(mixture, proba, n_labels, draws):
    return as_rules(mixture).rank(Query(proba, draws=draws), n_labels)
