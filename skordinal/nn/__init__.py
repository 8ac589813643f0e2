"""A weighted-kappa loss, a cumulative link and a network classifier for grades."""

from skordinal._stored import pickle_under
from skordinal.nn._classifier import OrdinalNetClassifier
from skordinal.nn._cumulative_link import CumulativeLink
from skordinal.nn._data import Batches, Rows
from skordinal.nn._inputs import Items
from skordinal.nn._network import KeywordSequential
from skordinal.nn._training import EpochBar, LogProbabilityNet, Watchdog, probabilities
from skordinal.nn._wkloss import WKLoss

__all__ = ["CumulativeLink", "OrdinalNetClassifier", "WKLoss"]

pickle_under(__name__, CumulativeLink, OrdinalNetClassifier, WKLoss)
# These are not public, but the pickle of a bare ``net_`` names them.
pickle_under(__name__, Batches, EpochBar, Items, Rows, Watchdog)
pickle_under(__name__, KeywordSequential, LogProbabilityNet)
probabilities.__module__ = __name__
