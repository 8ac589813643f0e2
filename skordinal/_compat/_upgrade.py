"""Bringing a stored state to today's format, one format at a time.

A state has one or more kinds: the names of its class and of that class's bases, or
"document" for what `DecisionRule.to_dict` gives. A pickled rule holds a document too,
which is upgraded when the rule reads it.
"""

from collections.abc import Callable, Collection
from copy import deepcopy
from importlib import import_module
from typing import cast

from skordinal._compat import _format_3
from skordinal._data._plain import Field
from skordinal._data._types import Plain

# The format of today's pickles and documents. Those of release 0.1.0 carry no number,
# and count as format 1.
FORMAT = 4

# For each old format and kind, the keys that the next format added, each with the value
# that keeps the old behaviour. A dot enters a dict, and "*" every item of a collection.
_ADDED: dict[int, dict[str, Plain]] = {
    1: {
        "BaseConstraint": {"confidence_level": None},
        "FrankWolfeMetricClassifier": {
            "class_prior": None,
            "ensemble": "auto",
            "store_outputs": False,
        },
        "OrdinalNetClassifier": {"_layout": {"ndim": 2, "keys": None, "ids": False}},
        "Rows": {"ids": False},
    },
    2: {
        "document": {
            "interval": None,
            "settings.constraints.*.decisions": None,
            "settings.interval_level": None,
            "summary.has_test_rows": False,
        },
        "Constraint": {"decisions": None},
        "DecisionReport": {"score_interval": None, "slices": None, "_notes": ()},
        "DecisionRule": {"interval_level": None},
        "FrankWolfeMetricClassifier": {
            "interval_level": None,
            "_held_out.amount": None,
            "_held_out.amounts": None,
            "_held_out.related": None,
        },
        # The inner models learnt "rank <= j", and the booster read the cut as j.
        "OrdinalBoostingClassifier": {"_label_is_above": False, "_encodings": {}},
        "OrdinalDecompositionClassifier": {"_label_is_above": False},
        "OrdinalNetClassifier": {
            "optimizer": None,
            "optimizer_params": None,
            "_net_params.optimizer": None,
            "_net_params.optimizer_params": None,
        },
        "WKLoss": {"per_target": False},
    },
    3: {
        "document": {
            "inputs.matched_loosely": False,
            "inputs.members.*.matched_loosely": False,
            "inputs.classes": None,
            "inputs.members.*.classes": None,
            "target.by_rank": True,
            "summary.reason": None,
            "summary.strength": None,
        },
        "DecisionRule": {"pos_label": None},
        "FrankWolfeMetricClassifier": {
            "pos_label": None,
            "_held_out.equal_rows": None,
            "_held_out.categories": None,
            "_held_out.by_refit": None,
            "_held_out.by_model": [],
            "_source.deciding": -1,
        },
        "OrdinalBoostingClassifier": {"n_rounds": None, "_floor": 0.0},
        "OrdinalDecompositionClassifier": {"_floor": 0.0},
        "OrdinalNetClassifier": {"_net_params.dropout": 0.0},
        # The input's axes are unknown, so skorch must go on applying no softmax.
        "WKLoss": {"_classes_are_last": False},
    },
}


def _from_format_1(name: str) -> Callable[[Plain], Plain]:
    """Return a function of `_format_1`, which builds objects and so is loaded late."""
    module = "skordinal._compat._format_1"
    return lambda state: getattr(import_module(module), name)(state)


# For each old format and kind, what else the next format changed. A function gets the
# state with its added keys, and returns a new one without changing its input.
_RESHAPED: dict[int, dict[str, Callable[[Plain], Plain]]] = {
    1: {
        "FrankWolfeMetricClassifier": _from_format_1("upgrade_estimator"),
        "Metric": _from_format_1("upgrade_metric"),
    },
    2: {},
    3: {
        "document": _format_3.upgrade_positive,
        "MostProbableClassMixin": _format_3.upgrade_scale,
        "BlendClassifier": _format_3.upgrade_blend,
        "DecisionComparison": _format_3.upgrade_title,
        "DecisionReport": _format_3.upgrade_title,
        "FrankWolfeMetricClassifier": _format_3.upgrade_estimator,
        "OrdinalBoostingClassifier": _format_3.upgrade_booster,
        "OrdinalNetClassifier": _format_3.upgrade_network,
        "SplitsRowsMixin": _format_3.upgrade_time_order,
    },
}


def upgrade(kinds: Collection[str], state: Plain, version: int) -> Plain:
    """Return a state of format ``version`` in today's, and refuse a newer one."""
    if version > FORMAT:
        raise ValueError(
            f"This was stored in format {version} by a newer skordinal, and this one "
            f"reads formats up to {FORMAT}. Upgrade skordinal."
        )
    for old in range(version, FORMAT):
        for kind in kinds:
            for path, value in _ADDED[old].get(kind, {}).items():
                state = cast(Plain, _with_key(state, path.split("."), value))
            if kind in _RESHAPED[old]:
                state = _RESHAPED[old][kind](state)
    return state


def upgrade_document(data: Plain) -> Field:
    """Return a rule's document in today's format, ready to be read and checked."""
    version = Field(data)["format"].integer(2)
    return Field(upgrade(["document"], data, version))


def _with_key(data: object, path: list[str], value: object) -> object:
    """Return a copy that has the last key of the path, wherever the path leads.

    A part that is absent or malformed stays as it is, for its reader to judge.
    """
    key, *rest = path
    if key == "*" and isinstance(data, list):
        return [_with_key(item, rest, value) for item in data]
    if not isinstance(data, dict):
        return data
    if not rest:
        return {key: deepcopy(value)} | data
    names = list(data) if key == "*" else data.keys() & {key}
    return data | {name: _with_key(data[name], rest, value) for name in names}
