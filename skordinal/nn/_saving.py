"""A trained net as plain data, which loads on any machine."""

import copy
from itertools import chain

import numpy as np
import torch
from skorch import exceptions
from skorch.history import History

from skordinal._data import Plain, warn
from skordinal.exceptions import SkordinalWarning
from skordinal.nn._devices import seeded, why_unusable
from skordinal.nn._layout import TABLE
from skordinal.nn._network import add_head, make_body, output_width
from skordinal.nn._training import Encoding, LogProbabilityNet, make_net


class DeviceWarning(SkordinalWarning, exceptions.DeviceWarning):
    """A stored network's device is missing."""


def save_net(net: LogProbabilityNet) -> Plain:
    """Return the weights and the epochs' records as arrays, lists and numbers."""
    weights = net.module_.state_dict()
    return {
        "weights": {name: value.numpy(force=True) for name, value in weights.items()},
        "history": [
            {key: _plain(value) for key, value in epoch.items()} | {"batches": []}
            for epoch in net.history
        ],
    }


def load_net(
    saved: Plain, params: Plain, encoding: Encoding, n_features: int | None
) -> LogProbabilityNet:
    """Rebuild what `save_net` saved, on the CPU if its device is missing."""
    if why_unusable(params["device"]) is not None:
        warn(
            f"The network was trained on {params['device']!r}, which torch cannot use "
            "here, so it is loaded on the CPU.",
            DeviceWarning,
        )
        params = {**params, "device": "cpu"}
    weights = {name: torch.tensor(value) for name, value in saved["weights"].items()}
    # The fit's seed restores what the module drew but keeps out of its state dict.
    with seeded(params["seed"], torch.device(params["device"])):
        body = make_body(params, n_features)
        if encoding.layout == TABLE:
            # A body may build layers in its first call. Only a table can be made up.
            output_width(body, torch.zeros(2, len(encoding.mean), dtype=torch.float32))
        width = weights["linear.weight"].shape[1]
        network = add_head(body, width, params, encoding.n_classes, encoding.layout)
        network.load_state_dict(weights)
        net = make_net(params, network, encoding)
    net.module_.eval()
    net.history = History(saved["history"])
    return net


def on_cpu(value: object) -> object:
    """Copy a parameter's tensors off their device, where loading would look for it."""
    if isinstance(value, torch.Tensor):
        return value.cpu()
    if isinstance(value, torch.nn.Module):
        tensors = chain(value.parameters(), value.buffers())
        return value if all(t.is_cpu for t in tensors) else copy.deepcopy(value).cpu()
    if type(value) is dict:
        return {key: on_cpu(item) for key, item in value.items()}
    return value


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | torch.Tensor) else value
