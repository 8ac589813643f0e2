"""Decisions that are not classes, such as "refer".

They are counted as further classes that no row has, so every confusion stays square.
"""

from dataclasses import dataclass

import numpy as np

from skordinal._data import Label, Target


@dataclass(frozen=True, eq=False, kw_only=True)
class _Decisions(Target):
    of_y: Target


def with_actions(target: Target, actions: tuple[Label, ...]) -> Target:
    """Return the target whose classes are the decisions: y's, then the actions."""
    target = without_actions(target)
    if not actions or target.multilabel:
        return target
    if clash := [action for action in actions if action in target.labels]:
        raise ValueError(f"actions must not be classes of y, got {clash}.")
    labels = [*target.labels, *actions]
    decisions = np.fromiter(labels, object, len(labels))
    if len(set(map(type, labels))) == 1 and target.classes.dtype != object:
        decisions = np.concatenate([target.classes, actions])
    return _Decisions(decisions, declared=True, of_y=target)


def without_actions(target: Target) -> Target:
    return target.of_y if isinstance(target, _Decisions) else target
