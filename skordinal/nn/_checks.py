"""Checks of the arguments and tensors that the loss receives."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

# Wide enough for rows rounded to bfloat16, whose sums are off by up to 2**-8.
_SUM_TOLERANCE = 0.01
_NOT_PROBABILITIES = (
    "input must hold probabilities, non-negative and summing to 1 over the classes "
    "(for logits, pass use_logits=True)"
)


def as_non_negative(values: Any, name: str) -> Tensor:
    """Copy an array-like of finite, non-negative numbers into a float tensor."""
    if isinstance(values, Tensor):
        tensor = values.detach().clone()
    else:
        try:
            tensor = torch.from_numpy(np.array(values, dtype=np.float64))
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers, got {values!r}.") from error
    valid = tensor.isfinite() & (tensor >= 0)
    require(valid, tensor, f"{name} must be finite and non-negative")
    if not tensor.any():
        raise ValueError(f"{name} must have a positive entry, got {values!r}.")
    return tensor if tensor.is_floating_point() else tensor.float()


def as_rows(input: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Return N x J scores in float32 or wider, and N indices or N x J soft targets."""
    shape = input.shape
    is_plain = input.dtype is torch.float32 and target.dtype is torch.int64
    if is_plain and len(shape) == 2 and shape[1] > 1 and target.shape == (shape[0],):
        return input, target
    if not input.is_floating_point():
        raise TypeError(f"input must be a float tensor, got {input.dtype}.")
    if len(shape) == 1 and target.shape in ((), shape):
        return as_rows(input.unsqueeze(0), target.unsqueeze(0))
    if len(shape) < 2 or shape[1] < 2:
        raise ValueError(
            "input must have shape (N, J, ...) with a column for each of J >= 2 "
            f"classes, got {tuple(shape)}."
        )
    scores = _classes_last(input.float() if input.itemsize < 4 else input)
    if target.shape == shape:
        return scores, _classes_last(target.to(scores.dtype))

    places = (shape[0], *shape[2:])
    if target.shape != places and target.shape != (shape[0], 1, *shape[2:]):
        raise ValueError(
            f"target must have shape {places} for class indices or {tuple(shape)} for "
            f"soft targets, got {tuple(target.shape)}."
        )
    if target.is_floating_point():
        raise TypeError(
            f"target must hold integer class indices, got {target.dtype}. "
            "Pass target.long()."
        )
    return scores, target.long().flatten()


def check_probabilities(proba: Tensor) -> None:
    """Raise unless each row is a distribution. This waits for the device."""
    proba = proba.detach()
    sums = proba.sum(1)
    if not (torch.compiler.is_compiling() or proba.is_meta or proba.numel() == 0):
        low, high = sums.aminmax()
        if (
            proba.min().item() >= 0
            and low.item() >= 1 - _SUM_TOLERANCE
            and high.item() <= 1 + _SUM_TOLERANCE
        ):
            return
    valid = (proba >= 0).all(1) & ((sums - 1).abs() <= _SUM_TOLERANCE)
    require(valid, proba, _NOT_PROBABILITIES, wait=not proba.is_meta)


def require(valid: Tensor, values: Tensor, message: str, wait: bool = False) -> None:
    """Raise unless ``valid`` is true everywhere.

    Reading a value would stall an accelerator and break a compiled graph, so there
    the check becomes an assertion that the device runs in its own time.
    """
    if torch.compiler.is_compiling() or not (wait or valid.is_cpu):
        torch._assert_async(valid.all(), message)
    elif not valid.all():
        culprit = np.array(values[~valid][0].tolist())
        raise ValueError(f"{message}, got {np.array2string(culprit, threshold=10)}.")


def _classes_last(tensor: Tensor) -> Tensor:
    return tensor if tensor.ndim == 2 else tensor.movedim(1, -1).flatten(end_dim=-2)
