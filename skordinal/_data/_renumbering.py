"""Noticing that scikit-learn renumbered y before an ordinal model could see it.

Its ensembles and ``cross_val_predict`` replace the labels by their places in sorted
order, which loses a declared order and no longer matches ``classes=``.
"""

import inspect
from collections.abc import Iterator

from sklearn.ensemble import BaggingClassifier, StackingClassifier, VotingClassifier

from skordinal._data._frames import declared_order
from skordinal._data._target import Target, as_classes, is_unsorted
from skordinal._data._types import Data, Label
from skordinal._data._validation import as_labels, distinct_labels
from skordinal._data._warn import warn

_ENSEMBLES = BaggingClassifier, StackingClassifier, VotingClassifier
_CURE = (
    "Give y as ranks from 0 (such as y.cat.codes) and leave classes= unset, or put the "
    "ensemble inside FrankWolfeMetricClassifier and declare the order there."
)


def check_not_renumbered(target: Target, y: Data, needs_order: bool = True) -> None:
    """Refuse numbers that ``classes=`` does not list, and warn of a lost order."""
    if target.multilabel:
        return
    labels = set(distinct_labels(as_labels(y, mixed=True))[0])
    if not labels <= set(range(len(target))):
        return
    classes = target.classes.tolist()
    if strangers := sorted(labels - set(classes), key=str):
        raise ValueError(
            f"y has labels {strangers[:10]} that are not among the "
            f"classes {classes[:20]}. List every label in classes=. If y has the right "
            "labels, then a voting, stacking or bagging ensemble or cross_val_predict "
            f"has renumbered them in sorted order. {_CURE}"
        )
    if needs_order and not target.declared and len(target) > 2:
        for caller, order in _callers_orders():
            if is_unsorted(as_classes(order)):
                warn(
                    f"{caller} has renumbered y in sorted order, so its declared "
                    f"order, {order[:20]}, is lost. {_CURE}"
                )
                return


def _callers_orders() -> Iterator[tuple[str, list[Label]]]:
    """Yield the orders that the renumbering callers in this thread were given.

    The y that arrives holds no trace of them, so only the call stack can tell.
    """
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if not frame.f_globals.get("__name__", "").startswith("sklearn."):
            continue
        # The decorators of fit and of public functions still hold the arguments.
        names = frame.f_locals
        owner = names.get("self", names.get("estimator"))
        args, given = names.get("args"), names.get("y")
        if getattr(names.get("func"), "__name__", "") == "cross_val_predict":
            caller, place = "cross_val_predict", 2
        elif isinstance(owner, _ENSEMBLES):
            caller, place = type(owner).__name__, 1
        else:
            continue
        if given is None and isinstance(args, tuple):
            given = (
                args[place] if len(args) > place else names.get("kwargs", {}).get("y")
            )
        if given is not None and (order := declared_order(given)):
            yield caller, order
