"""`DecisionRule`, which is public at the top level, and the parts that others use."""

from skordinal.decision._batch import decide_batch
from skordinal.decision._held_out import HeldOut
from skordinal.decision._inputs import check_draws, read_groups
from skordinal.decision._outputs import Layout, order_by_labels
from skordinal.decision._policy import Rows
from skordinal.decision._rule import DecisionRule, fit_rule, settings_of, tuned_of
from skordinal.decision._settings import Settings
from skordinal.decision._ties import undecided
from skordinal.decision._tuned import Tuned

__all__ = [
    "DecisionRule",
    "HeldOut",
    "Layout",
    "Rows",
    "Settings",
    "Tuned",
    "check_draws",
    "decide_batch",
    "fit_rule",
    "order_by_labels",
    "read_groups",
    "settings_of",
    "tuned_of",
    "undecided",
]
