"""The skorch net behind OrdinalNetClassifier: how it is made, trained and saved."""

import copy
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import torch
from skorch import NeuralNet, NeuralNetClassifier, exceptions
from skorch.callbacks import Callback, EarlyStopping
from skorch.helper import predefined_split
from skorch.history import History
from torch import Tensor, nn
from tqdm.auto import tqdm

from skordinal._data._interrupts import stop_on_ctrl_c
from skordinal._data._messages import warn
from skordinal._data._types import Data, Floats, Indices, Plain
from skordinal.exceptions import SkordinalWarning
from skordinal.nn._cumulative_link import CumulativeLink, match_frequencies
from skordinal.nn._data import (
    Batches,
    Rows,
    as_visits,
    draw_rows,
    order_by_content,
    rows_per_block,
)
from skordinal.nn._inputs import TABLE_LAYOUT, InputLayout, Inputs, select_rows
from skordinal.nn._network import (
    Temperature,
    add_head,
    criterion_input,
    make_body,
    make_criterion,
    optimizer_settings,
    output_width,
)

# skorch takes a callback or its class, alone or paired with a name.
CallbackEntry: TypeAlias = (
    Callback | type[Callback] | tuple[str, Callback | type[Callback]]
)

# A smaller fall in the validation loss is no improvement. Waiting for those takes a
# fifth more training on the ordinal benchmark, and gains 0.001 in kappa.
_MIN_IMPROVEMENT = 0.003

# torch's default generator is shared by all threads.
_GENERATOR_LOCK = threading.RLock()


@dataclass(frozen=True)
class Encoding:
    """How inputs become the body's tensors, and how many classes come out."""

    layout: InputLayout
    mean: Floats
    scale: Floats
    n_classes: int

    def dataset(self, X: Inputs, ranks: Indices | None = None) -> Rows:
        return Rows(X, ranks, mean=self.mean, scale=self.scale, ids=self.layout["ids"])


class LabelledRows(NamedTuple):
    """Inputs, their class indices, and their positive weights if they have any."""

    X: Inputs
    ranks: Indices
    weights: Floats | None = None

    def take(self, rows: Indices) -> Self:
        weights = None if self.weights is None else self.weights[rows]
        return type(self)(select_rows(self.X, rows), self.ranks[rows], weights)

    @property
    def visits(self) -> Floats | None:
        return None if self.weights is None else as_visits(self.weights)

    @property
    def n_visits(self) -> float:
        """The length of an epoch."""
        return len(self.ranks) if self.visits is None else self.visits.sum()


class LogProbabilityNet(NeuralNetClassifier):
    """A classifier whose module returns log-probabilities, for every criterion."""

    def get_loss(
        self, y_pred: Tensor, y_true: Tensor, X: Data = None, training: bool = False
    ) -> Tensor:
        # The parent would take a second logarithm for NLLLoss.
        scores = criterion_input(self.criterion_, y_pred)
        return NeuralNet.get_loss(self, scores, y_true, X, training)


def _softmax(log_proba: Tensor) -> Tensor:
    """Turn the network's output into probabilities, for ``predict_proba``."""
    return log_proba.softmax(1)


def _accuracy(net: LogProbabilityNet, X: Rows, ranks: Indices) -> float:
    return float(np.mean(net.predict(X) == ranks))


def make_net(
    params: Plain, network: nn.Sequential, encoding: Encoding, **training: object
) -> LogProbabilityNet:
    """Return an initialised net from raw inputs to class indices.

    ``training`` holds the further arguments of skorch that only a fit needs.
    """
    if encoding.layout == TABLE_LAYOUT:
        prediction_batch_size = rows_per_block(len(encoding.mean))
    else:
        # The activations of an image or a sequence are far larger than the input.
        prediction_batch_size = params["batch_size"]
    net = LogProbabilityNet(
        network,
        criterion=make_criterion(params, encoding.n_classes),
        classes=list(range(encoding.n_classes)),
        predict_nonlinearity=_softmax,
        max_epochs=params["max_epochs"],
        batch_size=params["batch_size"],
        dataset=Rows,
        dataset__mean=encoding.mean,
        dataset__scale=encoding.scale,
        dataset__ids=encoding.layout["ids"],
        iterator_train=Batches,
        iterator_valid=Batches,
        iterator_valid__batch_size=prediction_batch_size,
        device=params["device"],
        verbose=0,
        # skorch's own two would take a fifth of a small network's epoch.
        callbacks__print_log=None,
        callbacks__valid_acc__scoring=_accuracy,
        **optimizer_settings(params, network),
        **{"train_split": None, **training},
    )
    return net.initialize()


def train(
    params: Plain,
    network: nn.Sequential,
    encoding: Encoding,
    training: LabelledRows,
    validation: LabelledRows | None,
) -> LogProbabilityNet:
    """Return a trained net, with a temperature if there are validation rows."""
    rng = np.random.default_rng(params["seed"])
    held_out = None
    if validation is not None:
        # They are shuffled once, since kappa needs batches that mix the classes.
        validation = validation.take(rng.permutation(len(validation.ranks)))
        if validation.visits is not None:
            validation = validation.take(draw_rows(validation.visits, rng))
        held_out = encoding.dataset(validation.X, validation.ranks)

    if training.n_visits <= params["batch_size"]:
        # Order has no meaning within one batch, but it would change the rounding.
        order = order_by_content(encoding.dataset(training.X, training.ranks))
        training = training.take(order)
    X, ranks, _ = training
    visits = training.visits
    if params["head"] == "cumulative":
        # One more row of each class keeps an unused grade's thresholds finite.
        counts = np.bincount(ranks, visits, minlength=encoding.n_classes) + 1.0
        assert isinstance(network.link, CumulativeLink)
        match_frequencies(network.link, torch.from_numpy(counts))
    net = make_net(
        params,
        network,
        encoding,
        train_split=None if held_out is None else predefined_split(held_out),
        callbacks=_make_callbacks(params, has_validation=held_out is not None),
        iterator_train__rng=rng,
        iterator_train__visits=visits,
    )
    _run_epochs(net, X, ranks)
    if held_out is not None:
        assert isinstance(network.temperature, Temperature)
        network.temperature.fit(net.forward(held_out), torch.as_tensor(held_out.y))
    net.module_.eval()
    # These belong to the rows of this fit, which the trained net must not keep.
    net.train_split = None
    net.iterator_train__visits = None
    return net


def _run_epochs(net: LogProbabilityNet, X: Inputs, ranks: Indices) -> None:
    """Train as ``net.partial_fit`` does, but never return an unfinished epoch."""
    with stop_on_ctrl_c():
        net.notify("on_train_begin", X=X, y=ranks)
        try:
            net.fit_loop(X, ranks)
        except KeyboardInterrupt:
            # After an epoch, this is how a skorch callback stops training early.
            if not net.history or "train_loss" not in net.history[-1]:
                raise
        net.notify("on_train_end", X=X, y=ranks)


def _make_callbacks(params: Plain, has_validation: bool) -> list[CallbackEntry]:
    """Return the built-in callbacks and the user's, copied since a fit changes them."""
    callbacks: list[CallbackEntry] = [Watchdog()]
    stops = params["early_stopping"]
    for item in params["callbacks"] or []:
        name, callback = item if isinstance(item, tuple | list) else (None, item)
        monitor = str(getattr(callback, "monitor", None))
        if monitor.startswith("valid_") and not has_validation:
            raise ValueError(
                f"callbacks has a {type(callback).__name__} that monitors {monitor!r}, "
                "but no rows are held out. Set validation_fraction, or pass X_val."
            )
        if stops == "auto" and _chooses_epoch(callback):
            stops = False
        callback = copy.copy(callback)
        callbacks.append(callback if name is None else (name, callback))
    if params["verbose"]:
        callbacks.append(EpochBar())
    if stops and has_validation:
        # skorch's relative threshold has the wrong sign for a negative loss.
        stop = EarlyStopping(
            patience=params["n_iter_no_change"],
            threshold=_MIN_IMPROVEMENT,
            threshold_mode="abs",
            load_best=True,
        )
        callbacks.append(stop)
    return callbacks


def _chooses_epoch(callback: object) -> bool:
    """Return whether a callback, or its class, decides which weights are kept."""
    is_stop = callback is EarlyStopping or isinstance(callback, EarlyStopping)
    return is_stop or getattr(callback, "load_best", False)


class Watchdog(Callback):
    """Raise on a loss that is not finite."""

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        loss = net.history[-1, "train_loss"]
        if not np.isfinite(loss):
            raise ValueError(
                f"The training loss is {loss} in epoch {len(net.history)}. Lower "
                f"learning_rate (now {net.lr}), keep standardize=True, or check the "
                "module and the criterion."
            )


class EpochBar(Callback):
    """One progress bar for the whole fit."""

    def on_train_begin(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        self.bar_ = tqdm(total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        epoch = net.history[-1]
        names = ("train_loss", "valid_loss")
        losses = {name: epoch[name] for name in names if name in epoch}
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        self.bar_.close()
        del self.bar_


def device_error(device: str | torch.device) -> str | None:
    """Return why torch cannot put a tensor on the device, or None if it can."""
    try:
        torch.empty(1, device=torch.device(device))
    # A build of torch that lacks a backend reports that in any of these ways.
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        return str(error).partition("\n")[0][:200]
    return None


@contextmanager
def without_autocast(device: torch.device) -> Iterator[None]:
    """Compute in float32 on the CPU and the device, also inside a caller's autocast.

    Autocast caches its casts of the weights until it ends, so a fit inside it would
    never see its own steps. float16 would also need the gradients to be scaled.
    """
    with ExitStack() as stack:
        for kind in filter(torch.amp.is_autocast_available, {"cpu", device.type}):
            # A module that starts an autocast of its own inherits cache_enabled.
            disabled = torch.autocast(kind, enabled=False, cache_enabled=False)
            stack.enter_context(disabled)
        yield


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the generators of the CPU and of one device, and restore them after."""
    devices = [] if device.type == "cpu" else [device]
    with _GENERATOR_LOCK, torch.random.fork_rng(devices, device_type=device.type):
        # torch.manual_seed would also reseed every device that was not forked.
        torch.default_generator.manual_seed(seed)
        if devices:
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        yield


class DeviceWarning(SkordinalWarning, exceptions.DeviceWarning):
    """A stored network's device is missing."""


def save_net(net: LogProbabilityNet) -> Plain:
    """Return the weights and the epochs' records as arrays, lists and numbers."""
    state = net.module_.state_dict()
    weights = {name: value.numpy(force=True) for name, value in state.items()}
    history = []
    for epoch in net.history:
        record = {key: _as_plain(value) for key, value in epoch.items()}
        # The batches' records are large, but skorch expects the key.
        record["batches"] = []
        history.append(record)
    return {"weights": weights, "history": history}


def load_net(
    saved: Plain, params: Plain, encoding: Encoding, n_features: int | None
) -> LogProbabilityNet:
    """Rebuild what `save_net` saved, on the CPU if its device is missing."""
    if device_error(params["device"]) is not None:
        warn(
            f"The network was trained on {params['device']!r}, which torch cannot use "
            "here, so it is loaded on the CPU.",
            DeviceWarning,
        )
        params = {**params, "device": "cpu"}
    weights = {name: torch.tensor(value) for name, value in saved["weights"].items()}
    # The fit's seed restores random tensors that a module keeps out of its state dict.
    with seed_torch(params["seed"], torch.device(params["device"])):
        body = make_body(params, n_features)
        if encoding.layout == TABLE_LAYOUT:
            # A lazy body builds its layers in its first call. Only for a table is the
            # shape of a batch known here.
            output_width(body, torch.zeros(2, len(encoding.mean), dtype=torch.float32))
        width = weights["linear.weight"].shape[1]
        network = add_head(body, width, params, encoding.n_classes, encoding.layout)
        network.load_state_dict(weights)
        net = make_net(params, network, encoding)
    net.module_.eval()
    net.history = History(saved["history"])
    return net


def on_cpu(value: object) -> object:
    """Return the value with its tensors on the CPU, so that it loads without a GPU."""
    if isinstance(value, torch.Tensor):
        return value.cpu()
    if isinstance(value, torch.nn.Module):
        tensors = chain(value.parameters(), value.buffers())
        if all(tensor.is_cpu for tensor in tensors):
            return value
        return copy.deepcopy(value).cpu()
    if type(value) is dict:
        return {key: on_cpu(item) for key, item in value.items()}
    return value


def _as_plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.generic | torch.Tensor) else value
