"""The torch module that OrdinalNetClassifier trains: a body and a head."""

import copy
import inspect
from collections import OrderedDict
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from skordinal._data import Plain
from skordinal.nn._cumulative_link import CumulativeLink
from skordinal.nn._data import Tensors
from skordinal.nn._inputs import Block
from skordinal.nn._layout import Layout

_NO_SUCH_ID = -(2**40)


class KeywordSequential(nn.Sequential):
    """Layers in turn, of which the first takes keyword arguments."""

    def forward(self, /, **inputs: Tensor) -> Tensor:  # type: ignore[override]
        first, *others = self
        output = first(**inputs)
        for layer in others:
            output = layer(output)
        return output


def make_body(params: Plain, n_features: int | None) -> nn.Module:
    if params["module"] is not None:
        return instantiate("module", params, n_features=n_features).float().cpu()
    assert n_features is not None
    return _make_mlp(n_features, params).float()


def add_head(
    body: nn.Module, width: int, params: Plain, n_classes: int, layout: Layout
) -> nn.Sequential:
    """Return a network from the body's inputs to log-probabilities.

    The names of its layers are the keys of saved weights, so they must not change.
    """
    layers: dict[str, nn.Module] = {"body": body}
    if params["head"] == "softmax":
        layers["linear"] = nn.Linear(width, n_classes)
        layers["link"] = nn.LogSoftmax(dim=1)
    else:
        # The thresholds are the intercepts.
        layers["linear"] = nn.Linear(width, 1, bias=False)
        layers["link"] = CumulativeLink(n_classes, params["link"])
    chain = nn.Sequential if layout["keys"] is None else KeywordSequential
    return chain(OrderedDict(layers)).float()


@torch.no_grad()
def output_width(body: nn.Module, batch: Tensors) -> int:
    body.eval()
    output = body(**batch) if isinstance(batch, dict) else body(batch)
    if not isinstance(output, Tensor) or output.ndim != 2:
        raise ValueError(
            "module must return one tensor of shape (n_rows, width), got "
            f"{getattr(output, 'shape', type(output))} for 2 rows."
        )
    return output.shape[1]


def takes_ids(body: nn.Module, rows: Block) -> bool:
    """Tell whether these are integers that the body needs as they are.

    Integers may be token ids, or counts and pixels. A body that looks them up refuses
    an id that no table has, and any other that needs them refuses floats.
    """
    if isinstance(rows, dict) or rows.dtype.kind not in "iu":
        return False
    ones = torch.ones(rows.shape, dtype=torch.int64)
    return _runs(body, ones) and not (
        _runs(body, ones * _NO_SUCH_ID) and _runs(body, ones.float())
    )


def instantiate(name: str, params: Plain, **offered: int | None) -> nn.Module:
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
    wanted: Plain = {
        key: value
        for key, value in offered.items()
        if key in named and value is not None
    }
    for key, value in given.items():
        # A module among the arguments would be trained or changed in place.
        wanted[key] = copy.deepcopy(value) if isinstance(value, nn.Module) else value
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


def _runs(body: nn.Module, batch: Tensor) -> bool:
    try:
        with torch.no_grad():
            body.eval()(batch)
    # The body is the user's code, and may refuse its input in any way.
    except Exception:
        return False
    return True


def _make_mlp(n_features: int, params: Plain) -> nn.Module:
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
