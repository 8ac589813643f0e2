"""The skorch net behind OrdinalNetClassifier: how it is set up, seeded and saved."""

import copy
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping
from skorch.history import History
from skorch.utils import get_map_location
from tqdm.auto import tqdm

from skordinal.nn._data import Batches, Rows, block_rows
from skordinal.nn._network import make_criterion, make_network

# Adam moves each parameter at about the same pace. The score has many behind it and a
# threshold has one, so at equal rates the thresholds stay too close for argmax.
_THRESHOLD_SPEED = 10

# torch's default generator is shared by all threads.
_GENERATOR_LOCK = threading.RLock()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of one device, and restore them after."""
    devices = [] if device.type == "cpu" else [device]
    with _GENERATOR_LOCK, torch.random.fork_rng(devices, device_type=device.type):
        # torch.manual_seed would also reseed every device that was not forked.
        torch.default_generator.manual_seed(seed)
        if devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


def make_net(
    params: Mapping[str, Any],
    n_classes: int,
    mean: NDArray[np.float64],
    scale: NDArray[np.float64],
    **training: Any,
) -> NeuralNetClassifier:
    """Return an initialised net from raw features to class indices."""
    on_cpu = torch.device(params["device"]).type == "cpu"
    thresholds = {"lr": _THRESHOLD_SPEED * params["learning_rate"], "weight_decay": 0.0}
    net = LogProbabilityNet(
        make_network(params, len(mean), n_classes),
        criterion=make_criterion(params, n_classes),
        classes=list(range(n_classes)),
        predict_nonlinearity=_softmax,
        optimizer=torch.optim.AdamW,
        optimizer__fused=on_cpu or None,
        optimizer__weight_decay=params["weight_decay"],
        optimizer__param_groups=[("link.*", thresholds)],
        lr=params["learning_rate"],
        max_epochs=params["max_epochs"],
        batch_size=params["batch_size"],
        dataset=Rows,
        dataset__mean=mean,
        dataset__scale=scale,
        iterator_train=Batches,
        iterator_valid=Batches,
        iterator_valid__batch_size=block_rows(len(mean)),
        device=params["device"],
        verbose=0,
        **{"train_split": None, **training},
    )
    return net.initialize()


def make_callbacks(params: Mapping[str, Any], has_validation: bool) -> list[Any]:
    """Return the built-in callbacks and copies of the user's, which keep state."""
    callbacks: list[Any] = [Watchdog()]
    for item in params["callbacks"] or []:
        name, callback = item if isinstance(item, tuple | list) else (None, item)
        monitor = str(getattr(callback, "monitor", None))
        if monitor.startswith("valid_") and not has_validation:
            raise ValueError(
                f"callbacks has a {type(callback).__name__} that monitors {monitor!r}, "
                "but no rows are held out. Set validation_fraction."
            )
        callback = copy.copy(callback)
        callbacks.append(callback if name is None else (name, callback))
    if params["verbose"]:
        callbacks.append(EpochBar())
    if params["early_stopping"]:
        patience = params["n_iter_no_change"]
        # skorch's relative threshold has the wrong sign for a negative loss.
        stop = EarlyStopping(patience=patience, threshold_mode="abs", load_best=True)
        callbacks.append(stop)
    return callbacks


def save_net(net: NeuralNetClassifier) -> dict[str, Any]:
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
    saved: Mapping[str, Any],
    params: Mapping[str, Any],
    n_classes: int,
    mean: NDArray[np.float64],
    scale: NDArray[np.float64],
) -> NeuralNetClassifier:
    """Rebuild what `save_net` saved, on the CPU if it came from a missing GPU."""
    device = get_map_location(params["device"])
    # The fit's seed restores what the module drew but keeps out of its state dict.
    with seeded(params["seed"], device):
        net = make_net({**params, "device": str(device)}, n_classes, mean, scale)
    weights = {name: torch.tensor(value) for name, value in saved["weights"].items()}
    net.module_.load_state_dict(weights)
    net.module_.eval()
    net.history = History(saved["history"])
    return net


class LogProbabilityNet(NeuralNetClassifier):
    """A classifier whose module returns log-probabilities, for every criterion."""

    # The parent would take a second logarithm for NLLLoss.
    get_loss = NeuralNet.get_loss


class Watchdog(Callback):
    """Report a loss that is not finite, and an interrupt that skorch swallowed."""

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: Any) -> None:
        loss = net.history[-1, "train_loss"]
        if not np.isfinite(loss):
            raise ValueError(
                f"The training loss is {loss} in epoch {len(net.history)}. Lower "
                f"learning_rate (now {net.lr}), keep standardize=True, or check the "
                "module and the criterion."
            )

    def on_train_end(self, net: NeuralNetClassifier, **kwargs: Any) -> None:
        if not net.history or "train_loss" not in net.history[-1]:
            warnings.warn(
                f"Training was interrupted in epoch {len(net.history)} of "
                f"{net.max_epochs}. The network is only partly trained.",
                ConvergenceWarning,
                stacklevel=2,
            )


class EpochBar(Callback):
    """One progress bar for the whole fit."""

    def on_train_begin(self, net: NeuralNetClassifier, **kwargs: Any) -> None:
        self.bar_ = tqdm(total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: Any) -> None:
        epoch = net.history[-1]
        losses = {k: epoch[k] for k in ("train_loss", "valid_loss") if k in epoch}
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: NeuralNetClassifier, **kwargs: Any) -> None:
        self.bar_.close()
        del self.bar_


def _softmax(log_proba: torch.Tensor) -> torch.Tensor:
    return log_proba.softmax(1)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | torch.Tensor) else value
