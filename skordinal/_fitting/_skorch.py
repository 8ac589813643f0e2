"""Training a plain skorch net: targets that suit its loss, and Ctrl-C that stops it."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import partial
from types import FrameType
from typing import Self

from sklearn.base import BaseEstimator

from skordinal._data import Foreign, is_a, take
from skordinal._fitting._anatomy import comes_from, innermost, parts
from skordinal._fitting._coding import Coding


class _Interrupted(BaseException):
    """Ctrl-C, under a name that skorch does not take for an early stop."""


@contextmanager
def supervised(estimator: BaseEstimator) -> Iterator[None]:
    """Watch over the nets in an unfitted copy for the length of one fit."""
    nets = [part for part in parts(estimator) if _is_net(part)]
    if not nets:
        yield
        return
    given = [net.callbacks for net in nets]
    for net in nets:
        if net.callbacks != "disable":
            own = net.callbacks
            net.callbacks = [_Supervisor(own is None), *(own or [])]
    try:
        with _renamed_interrupts():
            yield
    except _Interrupted:
        raise KeyboardInterrupt from None
    finally:
        for net, callbacks in zip(nets, given, strict=True):
            net.callbacks = callbacks


def recode_split(estimator: BaseEstimator, coding: Coding) -> None:
    """Recode the validation rows that ``skorch.helper.predefined_split`` holds."""
    net = innermost(estimator)[0]
    if not _is_net(net) or not coding.changes_labels:
        return
    split = net.train_split
    if not isinstance(split, partial) or "valid_ds" not in split.keywords:
        return
    rows, name = copy(split.keywords["valid_ds"]), "The net's validation set"
    if is_a(rows, "skorch.dataset", "Dataset") and rows.y is not None:
        kept, y = coding.recode(rows.y, name)
        rows = type(rows)(rows.X if kept is None else take(rows.X, kept), y)
    elif is_a(rows, "torch.utils.data", "TensorDataset") and len(rows.tensors) == 2:
        X, old = rows.tensors
        kept, y = coding.recode(old, name)
        rows.tensors = X if kept is None else take(X, kept), old.new_tensor(y)
    else:
        coding.recode(None, name)
    net.train_split = partial(split, valid_ds=rows)


def _is_net(part: BaseEstimator) -> bool:
    return comes_from(part, "skorch") and hasattr(part, "train_split")


@contextmanager
def _renamed_interrupts() -> Iterator[None]:
    previous = signal.getsignal(signal.SIGINT)
    # Python delivers signals to the main thread only, which then stops its workers.
    if threading.current_thread() is not threading.main_thread() or not callable(
        previous
    ):
        yield
        return

    def handle(number: int, frame: FrameType | None) -> None:
        try:
            previous(number, frame)
        except KeyboardInterrupt:
            raise _Interrupted from None

    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


class _Supervisor(BaseEstimator):
    """A skorch callback that leaves the net when training ends.

    Being a parameter, it follows the net into the clones that a search makes.
    """

    def __init__(self, alone: bool) -> None:
        self.alone = alone

    def initialize(self) -> Self:
        self.in_batch_ = False
        self.broadcasts_: bool | None = None
        self.unhook_: Callable[[], None] = _nothing
        return self

    def on_train_begin(self, net: Foreign, **_: object) -> None:
        criterion: Foreign = getattr(net, "criterion_", None)
        if hasattr(criterion, "register_forward_pre_hook"):
            self.unhook_ = criterion.register_forward_pre_hook(self._match).remove

    def on_batch_begin(self, net: Foreign, **_: object) -> None:
        self.in_batch_ = True

    def on_batch_end(self, net: Foreign, **_: object) -> None:
        self.in_batch_ = False

    def on_train_end(self, net: Foreign, **_: object) -> None:
        self.unhook_()
        # Callbacks stop a net by the same exception, but only between its batches.
        if self.in_batch_:
            raise KeyboardInterrupt
        net.callbacks_ = [pair for pair in net.callbacks_ if pair[1] is not self]
        own = [callback for callback in net.callbacks if callback is not self]
        net.callbacks = None if self.alone else own

    def _ignore(self, net: Foreign, **_: object) -> None:
        pass

    on_epoch_begin = on_epoch_end = on_grad_computed = _ignore

    def _match(self, criterion: Foreign, args: Foreign) -> Foreign:
        """Give the target the shape and the dtype that the loss needs."""
        if len(args) != 2 or not all(is_a(arg, "torch", "Tensor") for arg in args):
            return args
        output, target = args
        if is_a(criterion, "torch.nn", "CrossEntropyLoss", "NLLLoss"):
            return output, target.long() if target.ndim < output.ndim else target
        if output.numel() != target.numel():
            return args
        matched = target.reshape(output.shape).to(output.dtype)
        if type(criterion).__module__.startswith("torch."):
            return output, matched
        if output.shape == target.shape or not target.is_floating_point():
            return args
        if self.broadcasts_ is None and (target != target.roll(1)).any():
            # A loss that pairs every output with every target ignores their order.
            losses = [criterion.forward(matched, t) for t in (target, target.roll(1))]
            self.broadcasts_ = bool(losses[0].sum().isclose(losses[1].sum()))
        return (output, matched) if self.broadcasts_ else args


def _nothing() -> None:
    pass
