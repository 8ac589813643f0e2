"""What OrdinalNetClassifier's parameters may be."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real

import numpy as np
import torch

from skordinal._data import Plain
from skordinal.nn._cumulative_link import LINKS
from skordinal.nn._devices import why_unusable

# Parameters whose own arguments can be set as owner__name.
NESTED = ("module", "criterion")

# Parameters that are saved with the weights, to rebuild the net.
NET_PARAMETERS = (
    "module",
    "module_params",
    "hidden_layer_sizes",
    "head",
    "link",
    "criterion",
    "criterion_params",
    "learning_rate",
    "weight_decay",
    "batch_size",
    "max_epochs",
    "device",
)

_Rule = tuple[str, Callable[[object], bool]]


def _one_of(*options: str) -> _Rule:
    return f"one of {list(options)}", lambda v: isinstance(v, str) and v in options


def _integer_from(low: int) -> _Rule:
    return f"an integer >= {low}", lambda v: isinstance(v, Integral) and int(v) >= low


def _is_between(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low < float(value) < high


_FLAG: _Rule = "True or False", lambda v: isinstance(v, bool | np.bool_)
_MODULE: _Rule = "None, a torch module or its class", lambda v: v is None or callable(v)
_DICT: _Rule = "None or a dict", lambda v: v is None or isinstance(v, Mapping)
_RULES: dict[str, _Rule] = {
    "module": _MODULE,
    "criterion": _MODULE,
    "module_params": _DICT,
    "criterion_params": _DICT,
    "head": _one_of("softmax", "cumulative"),
    "link": _one_of(*LINKS),
    "standardize": _FLAG,
    "early_stopping": _FLAG,
    "learning_rate": (
        "'auto' or a number > 0",
        lambda v: v == "auto" or _is_between(v, 0, math.inf),
    ),
    "weight_decay": ("a number >= 0", lambda v: v == 0 or _is_between(v, 0, math.inf)),
    "validation_fraction": (
        "None or a number strictly between 0 and 1",
        lambda v: v is None or _is_between(v, 0, 1),
    ),
    # Kappa has no gradient on a single row.
    "batch_size": _integer_from(2),
    "max_epochs": _integer_from(1),
    "n_iter_no_change": _integer_from(1),
    "verbose": _integer_from(0),
    "callbacks": (
        "None or a list of skorch callbacks",
        lambda v: v is None or isinstance(v, list | tuple),
    ),
}


def check_parameters(params: Plain) -> Plain:
    """Return the parameters with the learning rate and device resolved, or raise."""
    for name, (wanted, is_valid) in _RULES.items():
        if not is_valid(params[name]):
            raise ValueError(f"{name} must be {wanted}, got {params[name]!r}.")
    reason = why_unusable(params["device"])
    if reason is not None:
        raise ValueError(
            "device must be one that torch can use here, such as 'cpu', got "
            f"{params['device']!r}: {reason}"
        )
    device = torch.device(params["device"])
    rate = params["learning_rate"]
    if rate == "auto":
        # With no hidden units to share the work, each weight has further to go.
        n_hidden = np.size(params["hidden_layer_sizes"])
        rate = 0.03 if params["module"] is None and n_hidden == 0 else 0.003
    return {**params, "learning_rate": float(rate), "device": str(device)}
