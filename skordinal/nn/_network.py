"""The torch modules that OrdinalNetClassifier trains: body, head and criterion."""

import copy
import inspect
from collections import OrderedDict
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from skordinal.nn._cumulative_link import CumulativeLink
from skordinal.nn._wkloss import WKLoss

_DEFAULT_CE_WEIGHT = 0.1


def make_network(
    params: Mapping[str, Any], n_features: int, n_classes: int
) -> nn.Sequential:
    """Return a network from features to log-probabilities.

    The names of its layers are the keys of saved weights, so they must not change.
    """
    if params["module"] is None:
        body = _make_mlp(n_features, params)
    else:
        body = _instantiate("module", params, n_features=n_features)
    width = _output_width(body.float(), n_features)
    layers: dict[str, nn.Module] = {"body": body}
    if params["head"] == "softmax":
        layers["linear"] = nn.Linear(width, n_classes)
        layers["link"] = nn.LogSoftmax(dim=1)
    else:
        # The thresholds are the intercepts.
        layers["linear"] = nn.Linear(width, 1, bias=False)
        layers["link"] = CumulativeLink(n_classes, params["link"])
    return nn.Sequential(OrderedDict(layers)).float()


def make_criterion(params: Mapping[str, Any], n_classes: int) -> nn.Module:
    """Return a criterion that accepts log-probabilities."""
    if params["criterion"] is None:
        given = params["criterion_params"] or {}
        criterion: Any = WKLoss(**{"ce_weight": _DEFAULT_CE_WEIGHT, **given})
    else:
        criterion = _instantiate("criterion", params, num_classes=n_classes)
    if hasattr(criterion, "use_logits"):
        criterion.use_logits = True
    return criterion.float()


def _make_mlp(n_features: int, params: Mapping[str, Any]) -> nn.Module:
    if params["module_params"]:
        raise ValueError(
            f"module_params={params['module_params']!r} needs a module. The default "
            "network is set by hidden_layer_sizes."
        )
    sizes = np.atleast_1d(params["hidden_layer_sizes"]).tolist()
    if not all(isinstance(size, int) and size > 0 for size in sizes):
        raise ValueError(
            "hidden_layer_sizes must hold positive integers, or be () for a linear "
            f"model, got {params['hidden_layer_sizes']!r}."
        )
    mlp = nn.Sequential()
    for n_in, n_out in pairwise([n_features, *sizes]):
        mlp.extend([nn.Linear(n_in, n_out), nn.ReLU()])
    return mlp


def _instantiate(name: str, params: Mapping[str, Any], **offered: int) -> nn.Module:
    """Copy an instance, or call a class with the offered arguments that it names."""
    source, given = params[name], params[f"{name}_params"] or {}
    if isinstance(source, nn.Module):
        if given:
            raise ValueError(
                f"{name}_params={given!r} cannot be applied to an instance. Pass the "
                f"class: {name}={type(source).__name__}."
            )
        return copy.deepcopy(source)
    named = inspect.signature(source).parameters
    wanted: dict[str, Any] = {
        key: value for key, value in offered.items() if key in named
    }
    wanted.update(given)
    if name == "criterion" and wanted.get("weight") is not None:
        # torch's own losses take only a tensor.
        wanted["weight"] = torch.as_tensor(wanted["weight"], dtype=torch.float32)
    try:
        built = source(**wanted)
    except TypeError as error:
        raise TypeError(
            f"{name} must be a torch module or its class, with its arguments in "
            f"{name}_params, got {source!r} and {given!r}: {error}"
        ) from error
    if not isinstance(built, nn.Module):
        raise TypeError(f"{name} must make a torch module, got {built!r}.")
    return built


@torch.no_grad()
def _output_width(body: nn.Module, n_features: int) -> int:
    output = body.cpu().eval()(torch.zeros(2, n_features, dtype=torch.float32))
    if not isinstance(output, torch.Tensor) or output.ndim != 2:
        raise ValueError(
            "module must return one tensor of shape (n_rows, width), got "
            f"{getattr(output, 'shape', type(output))} for 2 rows."
        )
    return output.shape[1]
