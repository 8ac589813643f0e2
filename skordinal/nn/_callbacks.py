"""The callbacks of a fit, and how one that ends training differs from Ctrl-C."""

import copy
import dis
from typing import TypeAlias

import numpy as np
from skorch import NeuralNet, NeuralNetClassifier
from skorch.callbacks import Callback, EarlyStopping
from tqdm.auto import tqdm

from skordinal._data import ConvergenceWarning, Plain, warn

Entry: TypeAlias = Callback | type[Callback] | tuple[str, Callback | type[Callback]]


def make_callbacks(params: Plain, has_validation: bool) -> list[Entry]:
    """Return the built-in callbacks and copies of the user's, which keep state."""
    callbacks: list[Entry] = [Watchdog()]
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


class Watchdog(Callback):
    """Report a loss that is not finite, and an interrupt that a bare net swallowed."""

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        loss = net.history[-1, "train_loss"]
        if not np.isfinite(loss):
            raise ValueError(
                f"The training loss is {loss} in epoch {len(net.history)}. Lower "
                f"learning_rate (now {net.lr}), keep standardize=True, or check the "
                "module and the criterion."
            )

    def on_train_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        if not net.history or "train_loss" not in net.history[-1]:
            warn(
                f"Training was interrupted in epoch {len(net.history)} of "
                f"{net.max_epochs}. The network is only partly trained.",
                ConvergenceWarning,
            )


class EpochBar(Callback):
    """One progress bar for the whole fit."""

    def on_train_begin(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        self.bar_ = tqdm(total=net.max_epochs, unit="epoch")

    def on_epoch_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        epoch = net.history[-1]
        losses = {k: epoch[k] for k in ("train_loss", "valid_loss") if k in epoch}
        self.bar_.set_postfix(losses, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: NeuralNetClassifier, **kwargs: object) -> None:
        self.bar_.close()
        del self.bar_


def is_early_stop(interrupt: KeyboardInterrupt) -> bool:
    """Tell whether a callback raised this after an epoch, skorch's way to stop early.

    Ctrl-C may land in a callback too, but not on a ``raise`` statement that has the net
    or the callback at hand. A signal handler would displace other libraries' own.
    """
    frames, step = [], interrupt.__traceback__
    while step is not None:
        frames.append(step.tb_frame)
        position, step = step.tb_lasti, step.tb_next
    source = frames[-1]
    return (
        any(frame.f_code.co_name == "on_epoch_end" for frame in frames)
        and dis.opname[source.f_code.co_code[position]] == "RAISE_VARARGS"
        and any(isinstance(v, Callback | NeuralNet) for v in source.f_locals.values())
    )
