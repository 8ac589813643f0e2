"""`DecisionRule`, which is public at the top level, and the parts that others use."""

from skordinal.decision._inputs import check_draws, read_membership
from skordinal.decision._outputs import Layout
from skordinal.decision._rule import DecisionRule, tuned_of
from skordinal.decision._settings import Settings
from skordinal.decision._tuned import Tuned

__all__ = [
    "DecisionRule",
    "Layout",
    "Settings",
    "Tuned",
    "check_draws",
    "read_membership",
    "tuned_of",
]
